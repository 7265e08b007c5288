"""Compile products of Pauli rotations into alternating diagonals and real one-qubit layers.

Consecutive qubit-wise commuting terms are together one diagonal, between two layers of one-qubit
rotations. One-qubit terms join those layers. Each rotation is then factored as Rz (real) Rz, and
the Rz factors join the diagonals. So an Ising step is one diagonal and one real layer, however
many pairs interact.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ketfit._core.arrays import ComplexArray, FloatArray
from ketfit.reservoir.core.hamiltonians import PauliTerms
from ketfit.reservoir.core.paulis import TO_Z_BASIS, compute_parity

# exp(-i angle Z...Z) on the qubits of a bit mask, as (mask, angle).
type PhaseTerm = tuple[int, float]
# Qubits with their flattened real 2 x 2 matrices. It is hashable, so equal layers are shared.
type RealLayer = tuple[tuple[int, tuple[float, ...]], ...]
# exp(-i angle P), as the letter of P on each qubit of its support, and the angle.
type _Rotation = tuple[dict[int, str], float]

_NEGLIGIBLE_ANGLE = 1e-15


class Decomposition:
    """The product diagonals[0], layers[0], diagonals[1], ..., followed by pending rotations.

    A diagonal has a list of fixed terms, and then one for each drive, whose input scales them.
    """

    def __init__(self, n_qubits: int, n_drives: int = 0) -> None:
        self.n_qubits = n_qubits
        self._diagonals: list[list[list[PhaseTerm]]] = [[[] for _ in range(1 + n_drives)]]
        self.layers: list[RealLayer] = []
        self._pending: list[ComplexArray] = [np.eye(2, dtype=complex)] * n_qubits

    def append_unitary(self, qubit: int, unitary: ComplexArray) -> None:
        self._pending[qubit] = unitary @ self._pending[qubit]

    def append_commuting_group(self, group: list[_Rotation], source: int) -> None:
        """``source`` is 0 for fixed angles, or the number of their drive, from 1."""
        basis: dict[int, str] = {}
        phases = []
        for letters, angle in group:
            if len(letters) == 1 and not source:
                ((qubit, letter),) = letters.items()
                to_z = TO_Z_BASIS[letter]
                self.append_unitary(qubit, to_z.conj().T @ _build_z_rotation(angle) @ to_z)
            elif letters:
                basis |= letters
                phases.append((sum(1 << qubit for qubit in letters), angle))
        for qubit, letter in basis.items():
            self.append_unitary(qubit, TO_Z_BASIS[letter])
        self.flush_pending(sorted(basis))
        self._diagonals[-1][source] += phases
        for qubit, letter in basis.items():
            self.append_unitary(qubit, TO_Z_BASIS[letter].conj().T)

    def flush_pending(self, qubits: Iterable[int]) -> None:
        """Move the pending rotations of ``qubits`` into the diagonals and a new layer."""
        layer = []
        next_diagonal = []
        for qubit in qubits:
            angle_after, real, angle_before = _factor_unitary(self._pending[qubit])
            self._pending[qubit] = np.eye(2, dtype=complex)
            self._diagonals[-1][0].append((1 << qubit, angle_before))
            if real is not None:
                layer.append((qubit, tuple(real.ravel().tolist())))
                next_diagonal.append((1 << qubit, angle_after))
        if layer:
            self.layers.append(tuple(layer))
            self._diagonals.append([next_diagonal, *([] for _ in self._diagonals[0][1:])])

    def list_phase_terms(self) -> list[tuple[tuple[PhaseTerm, ...], ...]]:
        """Return the diagonals without their negligible terms, as hashable values."""
        return [
            tuple(
                tuple(term for term in terms if abs(term[1]) > _NEGLIGIBLE_ANGLE)
                for terms in diagonal
            )
            for diagonal in self._diagonals
        ]


def decompose_trotter_steps(
    terms: PauliTerms, interval: float, n_steps: int, drives: Sequence[PauliTerms] = ()
) -> Decomposition:
    """Decompose the first-order product formula, which applies each exp(-i c P dt) in order."""
    decomposition = Decomposition(len(terms[0][0]), len(drives))
    groups = [
        (group, source)
        for source, operator in enumerate([terms, *drives])
        for group in _group_consecutive_terms(operator, interval / n_steps)
    ]
    for group, source in groups * n_steps:
        decomposition.append_commuting_group(group, source)
    return decomposition


def count_entangling_groups(terms: PauliTerms) -> int:
    """Return the number of diagonals that one Trotter step needs for its many-qubit terms."""
    groups = _group_consecutive_terms(terms, 1.0)
    return sum(any(len(letters) > 1 for letters, _ in group) for group in groups)


def compute_angles(terms: Sequence[PhaseTerm], n_qubits: int) -> FloatArray:
    """A string's sign is that on the high qubits times that on the low, so one product sums all."""
    masks = np.array([mask for mask, _ in terms], int)[:, None]
    angles = np.array([angle for _, angle in terms])[:, None]
    n_low = n_qubits // 2
    low_signs = 1.0 - 2 * compute_parity(masks & np.arange(2**n_low))
    high_signs = 1.0 - 2 * compute_parity(masks >> n_low & np.arange(2 ** (n_qubits - n_low)))
    return np.asarray(high_signs.T @ (angles * low_signs)).ravel()


def _group_consecutive_terms(terms: PauliTerms, interval: float) -> list[list[_Rotation]]:
    groups: list[list[_Rotation]] = [[]]
    basis: dict[int, str] = {}
    for label, coefficient in terms:
        letters = {qubit: letter for qubit, letter in enumerate(label[::-1]) if letter != "I"}
        if any(basis.get(qubit, letter) != letter for qubit, letter in letters.items()):
            groups.append([])
            basis = {}
        basis |= letters
        groups[-1].append((letters, coefficient * interval))
    return groups


def _build_z_rotation(angle: float) -> ComplexArray:
    """Return exp(-i angle Z)."""
    return np.diag(np.exp([-1j * angle, 1j * angle]))


def _factor_unitary(unitary: ComplexArray) -> tuple[float, FloatArray | None, float]:
    """Return a, R and b with unitary = exp(-i a Z) R exp(-i b Z) up to a phase.

    R is real, or None for the identity.
    """
    x, y = unitary[:, 0] / np.sqrt(np.linalg.det(unitary))
    if abs(y) < _NEGLIGIBLE_ANGLE:
        return 0.0, None, -float(np.angle(x))
    angles = np.array([np.angle(y) - np.angle(x), -np.angle(y) - np.angle(x)]) / 2
    # Multiples of pi / 2 are only signs, which R absorbs, so a real unitary needs no diagonal.
    angle_after, angle_before = angles - np.pi / 2 * np.round(angles / (np.pi / 2))
    real = _build_z_rotation(-angle_after) @ unitary @ _build_z_rotation(-angle_before)
    pivot = real.flat[np.abs(real).argmax()]
    return angle_after, (real * abs(pivot) / pivot).real, angle_before
