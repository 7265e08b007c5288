"""Trotter steps on batches of state vectors, without a matrix of the full system."""

from typing import Self

import numpy as np

from ketfit._core.arrays import Array, Backend, FloatArray
from ketfit._core.memory import check_memory
from ketfit.reservoir.core.config import ReservoirConfig
from ketfit.reservoir.core.hamiltonians import PauliTerms
from ketfit.reservoir.core.paulis import TO_Z_BASIS
from ketfit.reservoir.core.trajectories.decomposition import (
    Decomposition,
    PhaseTerm,
    compute_angles,
    decompose_trotter_steps,
)
from ketfit.reservoir.core.trajectories.layers import CompiledLayer

_MIN_DIAGONAL_QUBITS = 8


class Evolution:
    """A unitary, up to a phase, that acts on complex states of shape (batch, 2^n)."""

    def __init__(self, decomposition: Decomposition, backend: Backend) -> None:
        self._n_qubits = decomposition.n_qubits
        self._backend = backend
        (self._multiply,) = backend.get_inplace_functions("multiply")
        decomposition.flush_pending(range(self._n_qubits))
        phase_groups = [terms for (terms,) in decomposition.list_phase_terms()]
        widths = {terms: self._count_diagonal_qubits(terms) for terms in phase_groups if terms}
        check_memory(
            f"A Hamiltonian whose terms form {len(widths)} commuting groups",
            sum(2.0**width for width in widths.values()) * 2 * backend.itemsize,
            "Order its terms so that those with the same letters are consecutive.",
            backend,
        )
        diagonals = {
            terms: backend.to_device(np.exp(-1j * compute_angles(terms, width)))
            for terms, width in widths.items()
        }
        # Bit 0 of an index selects the real or imaginary part, so qubit q is bit q + 1.
        layers = {
            layer: CompiledLayer(layer, (1,), self._n_qubits + 1, backend)
            for layer in {*decomposition.layers, ()}
        }
        self._diagonals = [diagonals.get(terms) for terms in phase_groups]
        self._layers = [layers[layer] for layer in (*decomposition.layers, ())]

    @classmethod
    def from_terms(cls, terms: PauliTerms, interval: float, n_steps: int, backend: Backend) -> Self:
        """Return ``n_steps`` first-order Trotter steps over the time ``interval``."""
        return cls(decompose_trotter_steps(terms, interval, n_steps), backend)

    @classmethod
    def from_basis(cls, basis: str, backend: Backend) -> Self:
        """Return the rotations after which Z measures the letters of ``basis``."""
        decomposition = Decomposition(len(basis))
        for qubit, letter in enumerate(basis[::-1]):
            decomposition.append_unitary(qubit, TO_Z_BASIS["Z" if letter == "I" else letter])
        return cls(decomposition, backend)

    def __call__(self, states: Array, scratch: Array) -> tuple[Array, Array]:
        """Overwrite both arrays. Returns the one that holds the result, and then the other."""
        backend = self._backend
        values = backend.view_as_real(states)
        scratch = backend.view_as_real(scratch)
        for diagonal, apply_layer in zip(self._diagonals, self._layers, strict=True):
            if diagonal is not None:
                rows = backend.xp.reshape(backend.view_as_complex(values), (-1, diagonal.shape[0]))
                self._multiply(rows, diagonal, rows)
            values, scratch = apply_layer(values, scratch)
        return backend.view_as_complex(values), backend.view_as_complex(scratch)

    def _count_diagonal_qubits(self, terms: tuple[PhaseTerm, ...]) -> int:
        """A diagonal is stored only up to its highest qubit, but wide enough for a fast loop."""
        highest_mask = max(terms)[0]
        return max(highest_mask.bit_length(), min(self._n_qubits, _MIN_DIAGONAL_QUBITS))


class NodeEvolution:
    """Maps one step's encoded inputs to the evolution that a node repeats ``n_repeats`` times.

    That is one Trotter step if dissipation follows each, and otherwise all of a node's steps.
    """

    def __init__(self, terms: PauliTerms, config: ReservoirConfig, backend: Backend) -> None:
        assert config.trotter_steps is not None
        self._terms = terms
        self._encoding = config.encoder
        self.n_repeats = config.trotter_steps if config.is_open else 1
        self.interval = config.node_interval / self.n_repeats
        self._arguments = (self.interval, config.trotter_steps // self.n_repeats, backend)
        self._fixed_evolution = None
        if not self._encoding.drives_hamiltonian:
            self._fixed_evolution = Evolution.from_terms(terms, *self._arguments)

    def __call__(self, inputs: FloatArray) -> Evolution:
        if self._fixed_evolution is not None:
            return self._fixed_evolution
        terms = self._encoding.add_drive(self._terms, inputs)
        assert isinstance(terms, list)
        return Evolution.from_terms(terms, *self._arguments)
