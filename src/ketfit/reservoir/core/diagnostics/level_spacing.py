"""The ratio of consecutive level spacings (Oganesyan and Huse, 2007), within symmetry sectors.

Levels of different sectors do not repel, so their union looks localized whatever the dynamics.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ketfit._core.arrays import BoolArray, ComplexArray, FloatArray, IntArray
from ketfit.reservoir.core.hamiltonians import Hamiltonian, PauliTerms, build_matrix

# Relative to the largest: the matrix entries that are rounding errors, before and after a change
# to the eigenbasis, and the spacings that are degeneracies.
_MIN_ENTRY = 1e-13
_MIN_COUPLING = 1e-6
_MIN_SPACING = 1e-12


def list_energy_sectors(hamiltonian: Hamiltonian, rng: np.random.Generator) -> Iterator[FloatArray]:
    """Yield the eigenvalues of each symmetry sector.

    The first split is into the matrix's own blocks. Then, among the eigenvectors, a sector is a
    set that a random perturbation with the same symmetries couples.
    """
    matrix = build_matrix(hamiltonian)
    perturbation = None
    if isinstance(hamiltonian, list):
        perturbation = build_matrix(_perturb_terms(hamiltonian, rng))
    for block in _list_components(np.abs(matrix) > _MIN_ENTRY * np.abs(matrix).max()):
        energies, vectors = np.linalg.eigh(matrix[np.ix_(block, block)])
        if perturbation is None:
            yield energies
            continue
        couplings = np.abs(vectors.conj().T @ perturbation[np.ix_(block, block)] @ vectors)
        for sector in _list_components(couplings > _MIN_COUPLING * couplings.max()):
            yield energies[sector]


def list_phase_sectors(unitary: ComplexArray) -> Iterator[FloatArray]:
    """Yield the eigenphases of each block of the matrix."""
    for block in _list_components(np.abs(unitary) > _MIN_ENTRY):
        yield np.angle(np.linalg.eigvals(unitary[np.ix_(block, block)]))


def compute_spacing_ratios(levels: FloatArray) -> FloatArray:
    """Return the smaller over the larger of each two consecutive spacings of distinct levels."""
    spacings = np.diff(np.sort(levels))
    spacings = spacings[spacings > _MIN_SPACING * np.abs(levels).max()]
    ratios = spacings[1:] / spacings[:-1]
    return np.asarray(np.minimum(ratios, 1 / ratios))


def _perturb_terms(terms: PauliTerms, rng: np.random.Generator) -> PauliTerms:
    """Return random coefficients that are equal wherever a symmetry could need them to be.

    That is for terms with equal coefficients, equally many Z, and equally many X or Y.
    """
    keys = [(f"{weight:.10e}", label.count("I"), label.count("Z")) for label, weight in terms]
    factors = {key: rng.normal() for key in keys}
    return [
        (label, weight * factors[key]) for (label, weight), key in zip(terms, keys, strict=True)
    ]


def _list_components(adjacency: BoolArray) -> list[IntArray]:
    n_components, labels = connected_components(csr_array(adjacency), directed=False)
    return [np.flatnonzero(labels == label) for label in range(n_components)]
