"""Trotter steps on packed states, gate by gate and without a matrix of the full system.

A real layer R gives R M R', which is the same layer on the row and the column bits of M. A diagonal
mixes M with its transpose, by factors that are computed from two vectors as they are needed.
"""

from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from ketfit._core.arrays import HOST, Array, Backend, FloatArray
from ketfit._core.parallel.threads import ThreadPool, resolve_n_jobs
from ketfit.reservoir.core.config import ReservoirConfig
from ketfit.reservoir.core.full_state.channels import QubitChannels
from ketfit.reservoir.core.full_state.kernels import BUFFER_SIZE, apply_phases
from ketfit.reservoir.core.full_state.simulator import FullStateSimulator
from ketfit.reservoir.core.full_state.states import append_lowest_qubits
from ketfit.reservoir.core.hamiltonians import PauliTerms
from ketfit.reservoir.core.observables import Observables
from ketfit.reservoir.core.trajectories.decomposition import (
    Decomposition,
    compute_angles,
    count_entangling_groups,
    decompose_trotter_steps,
)
from ketfit.reservoir.core.trajectories.layers import CompiledLayer, is_in_place

# Adjacent steps share a layer if they are decomposed together, which takes time for each.
_MAX_MERGED_GROUPS = 32
# From these sizes, threads can share one state, and they always do, which bounds the memory.
_MIN_THREADED_QUBITS = 11
_MIN_EXCLUSIVE_QUBITS = 12
# A block's Trotter steps times 4^n_qubits, which take a fraction of a second.
_BLOCK_ENTRIES = 2**24


def _decompose_period(config: ReservoirConfig, terms: PauliTerms) -> tuple[Decomposition, int]:
    """Return Trotter steps without noise between them, and how often a node repeats those."""
    n_steps = config.trotter_steps
    assert n_steps is not None
    max_merged = (
        1 if config.is_open else 1 + _MAX_MERGED_GROUPS // (1 + count_entangling_groups(terms))
    )
    n_merged = max(count for count in range(1, max_merged + 1) if n_steps % count == 0)
    n_repeats = n_steps // n_merged
    drives = [each for each in config.encoder.drive_operators if isinstance(each, list)]
    decomposition = decompose_trotter_steps(
        terms, config.node_interval / n_repeats, n_merged, drives
    )
    decomposition.flush_pending(range(config.n_qubits))
    return decomposition, n_repeats


class GateDynamics:
    """Trotter steps, each followed by the dissipation. On the CPU, the arithmetic is in float64."""

    def __init__(self, config: ReservoirConfig, terms: PauliTerms, backend: Backend) -> None:
        n_qubits = config.n_qubits
        self._dtype = getattr(backend.xp, backend.dtype)
        self._backend = backend = HOST if backend.on_host else backend
        self._is_compiled = is_in_place(2 * n_qubits, backend)
        self._is_threaded = backend.on_host and n_qubits >= _MIN_THREADED_QUBITS
        self._n_nodes = config.virtual_nodes
        self._drive_bias = config.drive_bias
        decomposition, self._n_repeats = _decompose_period(config, terms)
        layers = {
            layer: CompiledLayer(layer, (0, n_qubits), 2 * n_qubits, backend)
            for layer in {*decomposition.layers, ()}
        }
        self._layers = [layers[layer] for layer in (*decomposition.layers, ())]
        # Each diagonal's terms: the fixed ones, and then those of each channel.
        keys = decomposition.list_phase_terms()
        indices = {key: index for index, key in enumerate(dict.fromkeys(filter(any, keys)))}
        self._diagonal_indices = list(map(indices.get, keys))
        angles = [[compute_angles(terms, n_qubits) for terms in key] for key in indices]
        self._angles = np.reshape(angles, (len(angles), len(keys[0]), 2**n_qubits))
        self._fixed_phases = None
        if not config.encoder.drives_hamiltonian:
            self._fixed_phases = self._compute_phases(self._angles)
        self._dissipate = QubitChannels(
            config.dissipation, range(n_qubits), config.node_interval / self._n_repeats, backend
        )
        self.working_set = (2 if self._is_compiled else 4) * 4**n_qubits
        # The layer that precedes every diagonal, if there is one.
        self.leading_layer = () if any(keys[0]) else [*decomposition.layers, ()][0]

    def iterate_nodes(
        self, states: Array, inputs: FloatArray, skips_leading_layer: bool = False
    ) -> Iterator[Array]:
        backend = self._backend
        xp = backend.xp
        phases = self._fixed_phases
        if phases is None:
            driven_angles = (inputs + self._drive_bias) @ self._angles[:, 1:]
            phases = self._compute_phases(self._angles[:, :1] + driven_angles)
        states = xp.astype(states, getattr(xp, backend.dtype), copy=False)
        n_threads = resolve_n_jobs(None) if self._is_threaded else 1
        pool = ThreadPool(n_threads) if n_threads > 1 else None
        scratch = backend.empty(*((n_threads, BUFFER_SIZE) if self._is_compiled else states.shape))
        stages = list(zip(self._diagonal_indices, self._layers, strict=True))
        start = int(skips_leading_layer)
        for _ in range(self._n_nodes):
            for _ in range(self._n_repeats):
                for index, apply_layer in stages[start:]:
                    if index is not None:
                        self._apply_diagonal(states, phases[index], scratch, pool)
                    states, scratch = apply_layer(states, scratch, pool)
                start = 0
                self._dissipate(states, pool)
            yield xp.astype(states, self._dtype, copy=False)

    def _compute_phases(self, angles: FloatArray) -> list[Array]:
        """Map (diagonals, batch, d) to the two parts of each exp(-i angles), as (batch, 2, d)."""
        phases = self._backend.to_device(np.stack([np.cos(angles), -np.sin(angles)], axis=2))
        return list(self._backend.xp.unstack(phases))

    def _apply_diagonal(
        self, states: Array, phases: Array, scratch: Array, pool: ThreadPool | None
    ) -> None:
        if self._is_compiled:
            apply_part = partial(apply_phases, states.ravel(), phases)
            if pool is None:
                apply_part(scratch[0], 0, 1)
            else:
                pool.map(lambda k: apply_part(scratch[k], k, len(scratch)), range(len(scratch)))
            return
        cos = phases[:, 0, :, None]
        sin = phases[:, 1, :, None]
        scratch[...] = states.mT
        sin_terms = sin * states
        sin_terms -= cos * scratch
        sin_terms *= sin.mT
        states *= cos
        scratch *= sin
        states += scratch
        states *= cos.mT
        states += sin_terms


class GateSimulator(FullStateSimulator):
    """Applies the leading layer to the memory and the input separately, which are smaller."""

    def __init__(
        self,
        dynamics: GateDynamics,
        config: ReservoirConfig,
        observables: Observables,
        backend: Backend,
        split_by_parity: bool,
    ) -> None:
        super().__init__(dynamics, config, observables, backend, split_by_parity)
        n_qubits = config.n_qubits
        n_replaced = config.encoder.n_replaced
        self._gate_dynamics = dynamics
        self.uses_blas_threads = n_qubits >= _MIN_THREADED_QUBITS
        self.is_exclusive |= n_qubits >= _MIN_EXCLUSIVE_QUBITS
        n_steps = config.virtual_nodes * (config.trotter_steps or 1)
        self.block_rows = max(self.max_batch_size, _BLOCK_ENTRIES // (n_steps * 4**n_qubits))

        matrices = dict(dynamics.leading_layer)
        n_memory = n_qubits - n_replaced
        self._rotate_memory = None
        if matrices and n_replaced and is_in_place(2 * n_memory, backend):
            layer = tuple((q - n_replaced, each) for q, each in matrices.items() if q >= n_replaced)
            self._rotate_memory = CompiledLayer(layer, (0, n_memory), 2 * n_memory, backend)
            factors = [np.reshape(matrices.get(q, np.eye(2)), (2, 2)) for q in range(n_replaced)]
            self._input_rotation = reduce(np.kron, factors[::-1])

    def _iterate_nodes(
        self, memory: Array, injected: FloatArray, inputs: FloatArray, buffer: Array
    ) -> Iterator[Array]:
        if self._rotate_memory is None:
            return super()._iterate_nodes(memory, injected, inputs, buffer)
        rotated = HOST.empty(*memory.shape)
        rotated[...] = memory
        self._rotate_memory(rotated, None)
        injected = self._input_rotation @ injected @ self._input_rotation.T
        product = append_lowest_qubits(rotated, injected, HOST, buffer)
        return self._gate_dynamics.iterate_nodes(product, inputs, skips_leading_layer=True)


def estimate_peak_bytes(config: ReservoirConfig, n_qubits: int) -> float:
    """Return an upper estimate of the memory for building and running all copies."""
    backend = config.resolve_backend()
    memory_fraction = 0.25**config.encoder.n_replaced
    # One batch element's matrices in float64: the state with its scratch space or its conversions,
    # the contractions of a measurement along X or Y, and the memory before and after a step.
    n_matrices = (1 if backend == HOST else 2.5 if backend.on_host else 5) + 3 * memory_fraction
    n_matrices += 0.75 * any(label.strip("IZ") for label in config.labels)
    # A forgetting curve runs two states at once, and each thread runs its own batch.
    n_elements = 2 if n_qubits >= _MIN_EXCLUSIVE_QUBITS else max(2, resolve_n_jobs(config.n_jobs))
    # Each copy stores two start states, and a stream holds three more.
    stored_states = 5 * config.copies * memory_fraction
    return 8 * 4.0**n_qubits * (n_elements * n_matrices + stored_states)
