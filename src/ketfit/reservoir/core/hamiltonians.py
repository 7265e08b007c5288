"""The named families of random Hamiltonians, and matrices from Pauli terms."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, pairwise
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.errors import ParameterConflictError, ParameterError
from ketfit._core.validation import as_finite, check_choice, check_number
from ketfit.reservoir.core.paulis import (
    build_pauli_label,
    compute_signed_permutations,
    permute_label,
)

FAMILIES = ("ising", "xxz", "rydberg")

type PauliTerms = list[tuple[str, float]]
type Hamiltonian = PauliTerms | GenericArray
# A jump operator need not be Hermitian.
type Operator = Hamiltonian | list[tuple[str, complex]]
type Connectivity = str | Iterable[tuple[int, int]]


def as_finite_parameter(name: str, value: ArrayLike) -> FloatArray:
    """Like ``as_finite``, but raise a ``ParameterError`` for the parameter ``name``."""
    try:
        return as_finite(name, value)
    except (TypeError, ValueError) as error:
        raise ParameterError(str(error), name) from None


@dataclass(frozen=True)
class HamiltonianFamily:
    """The validated parameters of a named family, as ``QuantumReservoir`` documents them."""

    name: str
    n_qubits: int
    coupling: ArrayLike
    field: ArrayLike
    disorder: float
    connectivity: Connectivity
    anisotropy: float
    detuning: float

    def __post_init__(self) -> None:
        n = self.n_qubits
        check_choice("hamiltonian", self.name, FAMILIES)
        check_number("anisotropy", self.anisotropy)
        check_number("detuning", self.detuning)
        check_number("disorder", self.disorder, low=0)
        field = as_finite_parameter("field", self.field)
        if field.shape not in ((), (n,)):
            raise ParameterConflictError(
                f"field must be a number or {n} numbers, got shape {field.shape}.", "field"
            )
        coupling = as_finite_parameter("coupling", self.coupling)
        if coupling.ndim and (coupling.shape != (n, n) or not np.allclose(coupling, coupling.T)):
            raise ParameterConflictError(
                f"coupling must be a number or a symmetric {n} x {n} matrix, "
                f"got an array of shape {coupling.shape} that is neither.",
                "coupling",
            )
        list_connectivity_edges(self.connectivity, n)

    def sample_terms(self, rng: np.random.Generator) -> PauliTerms:
        """Return one random member of the family, as Pauli labels with their coefficients."""
        n = self.n_qubits
        perturbations = self.disorder * rng.uniform(-1, 1, n)
        couplings = self._sample_couplings(rng)
        fields = np.broadcast_to(np.asarray(self.field, float), n)
        pairs = [pair for pair in combinations(range(n), 2) if couplings[pair]]

        def build_fields(letter: str, weights: FloatArray) -> PauliTerms:
            return [(build_pauli_label(n, letter, [i]), float(weights[i])) for i in range(n)]

        def build_interactions(letter: str, factor: float = 1.0) -> PauliTerms:
            return [
                (build_pauli_label(n, letter, pair), float(factor * couplings[pair]))
                for pair in pairs
            ]

        if self.name == "ising":
            return build_interactions("X") + build_fields("Z", fields + perturbations)
        if self.name == "xxz":
            return [
                *build_interactions("X"),
                *build_interactions("Y"),
                *build_interactions("Z", self.anisotropy),
                *build_fields("Z", fields + perturbations),
            ]
        # Rydberg, with n = (I - Z) / 2 expanded and the constant term dropped.
        z_fields = (self.detuning + perturbations) / 2 - couplings.sum(axis=1) / 4
        return [
            *build_fields("X", fields / 2),
            *build_fields("Z", z_fields),
            *build_interactions("Z", 1 / 4),
        ]

    def _sample_couplings(self, rng: np.random.Generator) -> FloatArray:
        """Return a symmetric matrix that is zero except on the edges of ``connectivity``."""
        n = self.n_qubits
        couplings = np.asarray(self.coupling, float)
        is_fully_connected = isinstance(self.connectivity, str) and self.connectivity == "full"
        if not couplings.ndim and self.name != "rydberg":
            couplings = couplings * rng.uniform(-1, 1, (n, n))
        elif not couplings.ndim and is_fully_connected:
            distances = np.abs(np.subtract.outer(np.arange(n), np.arange(n)))
            couplings = couplings / np.maximum(distances, 1) ** 6.0
        adjacency = np.zeros((n, n))
        for i, j in list_connectivity_edges(self.connectivity, n):
            adjacency[int(i), int(j)] = adjacency[int(j), int(i)] = 1
        upper = np.triu(couplings * adjacency, 1)
        return np.asarray(upper + upper.T)


def list_connectivity_edges(connectivity: Connectivity, n_qubits: int) -> list[tuple[int, int]]:
    """Expand a named graph, or validate explicit pairs of qubits."""
    qubits = range(n_qubits)
    if isinstance(connectivity, str):
        graphs: dict[str, Iterable[tuple[int, int]]] = {
            "full": combinations(qubits, 2),
            "line": pairwise(qubits),
            "ring": [*pairwise(qubits), (0, qubits[-1])],
            "none": [],
        }
        return list(graphs[check_choice("connectivity", connectivity, graphs)])
    # An iterator would be exhausted by validation, which would silently leave no edges.
    is_reusable = np.iterable(connectivity) and not isinstance(connectivity, Iterator)
    edges = list(connectivity) if is_reusable else None
    if edges is None or any(
        np.shape(edge) != (2,) or len(set(edge) & set(qubits)) != 2 for edge in edges
    ):
        raise ParameterConflictError(
            "connectivity must be 'full', 'line', 'ring', 'none' or a list of pairs of "
            f"different qubits from 0 to {qubits[-1]}, got {connectivity!r}.",
            "connectivity",
        )
    return edges


def check_terms(purpose: str, name: str, operator: Operator, *others: str) -> None:
    """Require the parameter ``name`` to hold Pauli terms, because ``others`` or a method do."""
    if isinstance(operator, np.ndarray):
        raise ParameterConflictError(
            f"{purpose} needs the terms of {name}, got a matrix. Pass it as a SparsePauliOp, for "
            "instance SparsePauliOp.from_operator(matrix).",
            *others,
            name,
        )


def build_matrix(hamiltonian: Hamiltonian) -> GenericArray:
    """Return the dense matrix, with a real dtype if every entry is real."""
    if isinstance(hamiltonian, np.ndarray):
        return hamiltonian
    sources, phases = compute_signed_permutations([label for label, _ in hamiltonian])
    entries = as_real_if_possible(phases * np.array([[weight] for _, weight in hamiltonian]))
    rows = np.arange(sources.shape[1])
    matrix = np.zeros((rows.size, rows.size), entries.dtype)
    np.add.at(matrix, (rows, sources), entries)
    return matrix


def build_sparse_matrix(operator: Operator) -> csr_array:
    """Like ``build_matrix``, but without the zero entries."""
    if isinstance(operator, np.ndarray):
        return csr_array(operator)
    sources, phases = compute_signed_permutations([label for label, _ in operator])
    entries = as_real_if_possible(phases * np.array([[weight] for _, weight in operator]))
    dimension = sources.shape[1]
    rows = np.tile(np.arange(dimension), len(sources))
    matrix = csr_array((entries.ravel(), (rows, sources.ravel())), shape=(dimension, dimension))
    matrix.eliminate_zeros()
    return matrix


def bound_norm(operator: Operator) -> float:
    """Return an upper bound of the spectral norm, without building a matrix from terms."""
    if isinstance(operator, np.ndarray):
        return float(np.sqrt(np.linalg.norm(operator, 1) * np.linalg.norm(operator, np.inf)))
    return float(sum(abs(weight) for _, weight in operator))


def bound_spectrum(matrix: csr_array) -> tuple[float, float]:
    """Return Gershgorin's bounds on the eigenvalues of a Hermitian matrix."""
    diagonal = matrix.diagonal().real
    radii = abs(matrix).sum(axis=1) - np.abs(diagonal)
    return float(np.min(diagonal - radii)), float(np.max(diagonal + radii))


def scale_hamiltonian(hamiltonian: Hamiltonian, factor: float) -> Hamiltonian:
    if isinstance(hamiltonian, np.ndarray):
        return factor * hamiltonian
    return [(label, factor * weight) for label, weight in hamiltonian]


def add_hamiltonians(*hamiltonians: Hamiltonian) -> Hamiltonian:
    """Return all terms in order, or a matrix if any of ``hamiltonians`` is one."""
    if any(isinstance(hamiltonian, np.ndarray) for hamiltonian in hamiltonians):
        return reduce(np.add, map(build_matrix, hamiltonians))
    return [term for terms in hamiltonians for term in terms]


def permute_qubits[T: Operator](operator: T, order: Sequence[int]) -> T:
    """Return the same operator, or stack of matrices, with qubit ``order[k]`` renumbered k."""
    if isinstance(operator, list):
        return cast(T, [(permute_label(label, order), weight) for label, weight in operator])
    matrix = np.asarray(operator)
    axes = [len(order) - 1 - qubit for qubit in reversed(order)]
    indices = np.arange(matrix.shape[-1]).reshape([2] * len(order)).transpose(axes).ravel()
    return cast(T, matrix[..., indices[:, None], indices])


def as_real_if_possible(values: GenericArray) -> GenericArray:
    return values if values.imag.any() else np.ascontiguousarray(values.real)
