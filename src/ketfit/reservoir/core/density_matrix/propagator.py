"""The unitary from the start of a step to each virtual node."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ketfit._core.arrays import ComplexArray, FloatArray, GenericArray, IntArray
from ketfit.reservoir.core.encodings import Encoding
from ketfit.reservoir.core.hamiltonians import Hamiltonian, PauliTerms, build_matrix
from ketfit.reservoir.core.paulis import compute_parity, compute_signed_permutations

# Up to this dimension, one complex product is faster than real ones for each parity block.
_MAX_ASSEMBLED_DIMENSION = 32


class Propagator(Protocol):
    dimension: int
    conserves_parity: bool

    def __call__(self, node: int) -> ComplexArray:
        """Return the unitary up to virtual node ``node``, which counts from 1."""


def list_sectors(dimension: int, split_by_parity: bool) -> IntArray:
    """Return the basis indices of each sector as a row: even and odd parity, or all in one."""
    indices = np.arange(dimension)
    if not split_by_parity:
        return indices[None]
    return np.argsort(compute_parity(indices), stable=True).reshape(2, -1)


def _is_parity_conserving(matrix: GenericArray) -> bool:
    even, odd = list_sectors(len(matrix), split_by_parity=True)
    return not (matrix[even[:, None], odd].any() or matrix[odd[:, None], even].any())


class ExactPropagator:
    """exp(-i H node interval), from one eigendecomposition of each parity block of H."""

    def __init__(self, hamiltonian: GenericArray, interval: float) -> None:
        self.dimension = len(hamiltonian)
        self.conserves_parity = _is_parity_conserving(hamiltonian)
        self.interval = interval
        self.sectors = list_sectors(self.dimension, self.conserves_parity)
        self._blocks = [(sector[:, None], sector) for sector in self.sectors]
        self.spectra = [np.linalg.eigh(hamiltonian[block]) for block in self._blocks]
        is_small = self.dimension <= _MAX_ASSEMBLED_DIMENSION
        self._assembled_spectrum = self.assemble_spectrum() if is_small else None

    def __call__(self, node: int) -> ComplexArray:
        if self._assembled_spectrum is not None:
            energies, vectors = self._assembled_spectrum
            phases = np.exp(-1j * node * self.interval * energies)
            return np.asarray((vectors * phases) @ vectors.conj().T)
        unitary = np.zeros((self.dimension, self.dimension), complex)
        for indices, block in zip(self._blocks, self.compute_blocks(node), strict=True):
            unitary[indices] = block
        return unitary

    def compute_blocks(self, node: int) -> ComplexArray:
        """Return the unitary's block for each of ``sectors``."""
        blocks = np.empty((*self.sectors.shape, self.sectors.shape[1]), complex)
        for block, (energies, vectors) in zip(blocks, self.spectra, strict=True):
            angles = energies * (node * self.interval)
            if np.iscomplexobj(vectors):
                block[...] = (vectors * np.exp(-1j * angles)) @ vectors.conj().T
            else:
                # cos(a) = 2 cos(a / 2)^2 - 1 gives products A A', of which BLAS computes half.
                for part, shift in ((block.real, 0.0), (block.imag, np.pi / 4)):
                    factor = vectors * (np.sqrt(2) * np.cos(angles / 2 + shift))
                    part[...] = factor @ factor.T
                block[np.diag_indices(len(block))] -= 1 + 1j
        return blocks

    def assemble_spectrum(self) -> tuple[FloatArray, GenericArray]:
        """Return the eigenvalues of H, and its eigenvectors as columns."""
        energies, blocks = zip(*self.spectra, strict=True)
        vectors = np.zeros((self.dimension, *self.sectors.shape), blocks[0].dtype)
        for index, sector in enumerate(self.sectors):
            vectors[sector, index] = blocks[index]
        return np.concatenate(energies), vectors.reshape(self.dimension, -1)


class RepeatedPropagator:
    """Powers of the one unitary that acts between consecutive nodes."""

    def __init__(self, unitary: ComplexArray) -> None:
        self.dimension = len(unitary)
        self.conserves_parity = _is_parity_conserving(unitary)
        self._unitary = unitary
        # Nodes are requested in order, so each power takes one product. One attribute holds both
        # values, so that threads see a consistent pair.
        self._cached_power = (1, unitary)

    def __call__(self, node: int) -> ComplexArray:
        cached_node, power = self._cached_power
        if node == cached_node + 1:
            power = self._unitary @ power
        elif node != cached_node:
            power = np.linalg.matrix_power(self._unitary, node)
        self._cached_power = (node, power)
        return power


class StackedPropagator:
    """One propagator for each of several inputs. It returns (inputs, dimension, dimension)."""

    conserves_parity = False

    def __init__(self, propagators: Sequence[Propagator]) -> None:
        self.dimension = propagators[0].dimension
        self._propagators = propagators

    def __call__(self, node: int) -> ComplexArray:
        return np.stack([propagator(node) for propagator in self._propagators])


def compute_parity_blocks(propagator: Propagator, node: int) -> ComplexArray:
    """Return the even and the odd block of a propagator that conserves parity."""
    if isinstance(propagator, ExactPropagator):
        return propagator.compute_blocks(node)
    sectors = list_sectors(propagator.dimension, split_by_parity=True)
    return propagator(node)[sectors[:, :, None], sectors[:, None, :]]


def apply_pauli_rotation(
    matrix: ComplexArray, source: IntArray, phase: ComplexArray, angle: float
) -> None:
    """Multiply ``matrix`` in place by exp(-i angle P), for P as a signed permutation."""
    permuted = matrix[source]
    permuted *= -1j * np.sin(angle) * phase[:, None]
    matrix *= np.cos(angle)
    matrix += permuted


def build_trotter_unitary(terms: PauliTerms, interval: float, n_steps: int) -> ComplexArray:
    """Return the first-order product formula. A step applies each exp(-i c P dt), in order."""
    sources, phases = compute_signed_permutations([label for label, _ in terms])
    unitary = np.eye(sources.shape[1], dtype=complex)
    for (_, coefficient), source, phase in zip(terms, sources, phases, strict=True):
        apply_pauli_rotation(unitary, source, phase, coefficient * interval / n_steps)
    return np.asarray(np.linalg.matrix_power(unitary, n_steps), complex)


def build_propagator(
    hamiltonian: Hamiltonian, encoding: Encoding, interval: float, trotter_steps: int | None
) -> Propagator:
    """Return the propagator for nodes that are ``interval`` apart, exact unless Trotterized."""

    def build_fixed(fixed: Hamiltonian) -> Propagator:
        if trotter_steps is not None and isinstance(fixed, list):
            return RepeatedPropagator(build_trotter_unitary(fixed, interval, trotter_steps))
        return ExactPropagator(build_matrix(fixed), interval)

    if not encoding.drives_hamiltonian:
        return build_fixed(hamiltonian)
    driven = [encoding.add_drive(hamiltonian, inputs) for inputs in encoding.interpolation_nodes]
    return StackedPropagator(list(map(build_fixed, driven)))
