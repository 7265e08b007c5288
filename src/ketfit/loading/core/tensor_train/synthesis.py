"""Exact circuits of RY and CZ gates for tensor trains, by cosine-sine decompositions.

Each core is an isometry from its left bond to its qubit and its right bond. A bond is stored in
qubits whose own cores come later, so no ancilla is needed. Lists of qubits start with the least
significant.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.linalg import cossin, schur

from ketfit._core.arrays import FloatArray
from ketfit.hardware.multiplexors import compute_control_sequence, compute_gate_angles
from ketfit.loading.core.circuit import RY, Circuit, Gate
from ketfit.loading.core.search.matrix_product import decompose_rotation
from ketfit.loading.core.state_preparation import build_multiplexor
from ketfit.loading.core.tensor_train.distribution import TrainDistribution


@cache
def count_core_gates(left_width: int, right_width: int) -> int:
    """Return the CZ count of a core whose bonds have these numbers of qubits."""
    if right_width < left_width:
        return 0
    return int(2**left_width - 1 + _count_pair_gates(right_width))


def count_train_gates(train: TrainDistribution) -> int:
    """Return the CZ count of :func:`build_train_circuit`."""
    widths = _compute_bond_widths(train.cores)
    return sum(map(count_core_gates, widths, widths[1:], strict=False))


def build_train_circuit(train: TrainDistribution) -> Circuit:
    """Return a circuit whose amplitudes are the train's, signs included."""
    n_qubits = sum(train.qubits)
    widths = _compute_bond_widths(train.cores)
    blocks = [[(qubit, RY, np.pi / 2) for qubit in range(n_qubits) if qubit not in train.sites]]
    bond: list[int] = []
    # An orthogonal matrix on the bond, which the next core leaves for this one to apply.
    gauge: FloatArray = np.ones((1, 1))
    for index in reversed(range(len(train.cores))):
        qubit = int(train.sites[index])
        isometry = gauge @ _pad_isometry(train.cores[index], *widths[index : index + 2])
        if widths[index] > len(bond):
            gauge = isometry.reshape(isometry.shape[2], -1)
            bond = [*bond, qubit]
        else:
            gates, gauge = _decompose_isometry(isometry, qubit, bond)
            blocks.append(gates)
            bond = bond[: widths[index]]
    circuit = Circuit.from_gates(n_qubits, (gate for block in blocks[::-1] for gate in block))
    return circuit.merge_rotations()


def _compute_bond_widths(cores: Sequence[FloatArray]) -> list[int]:
    """Return the qubits of each bond, both ends included. Neighbors differ by at most one."""
    return [0, *((core.shape[2] - 1).bit_length() for core in cores)]


def _count_rotation_gates(width: int) -> int:
    return 2 if width == 2 else int(2 ** (width - 1) - 1 + 2 * _count_pair_gates(width - 1))


def _count_pair_gates(width: int) -> int:
    return width if width < 2 else int(2**width + 2 * _count_rotation_gates(width))


def _pad_isometry(core: FloatArray, left_width: int, right_width: int) -> FloatArray:
    """Return an isometry of shape (2, 2^right_width, 2^left_width) that extends ``core``."""
    padded = np.pad(core, [(0, 0), (0, 0), (0, 2**right_width - core.shape[2])])
    columns = _complete_basis(padded.reshape(len(core), -1).T)[:, : 2**left_width]
    return columns.reshape(2, 2**right_width, -1)


def _complete_basis(columns: FloatArray) -> FloatArray:
    return np.hstack([columns, np.linalg.qr(columns, "complete")[0][:, columns.shape[1] :]])


def _set_determinant(matrix: FloatArray, sign: int = 1) -> None:
    """Negate the first column of an orthogonal matrix if its determinant is not ``sign``."""
    matrix[:, 0] *= sign * np.sign(np.linalg.det(matrix))


def _decompose_isometry(
    isometry: FloatArray, qubit: int, bond: list[int]
) -> tuple[list[Gate], FloatArray]:
    """Factor the two halves as U0 C W and U1 S W. Return the gates of all but W, and W."""
    size = isometry.shape[2]
    bases, triangles = np.linalg.qr(isometry, "complete")
    gauge = np.ones((1, 1))
    if size > 1:
        square = _complete_basis(triangles[:, :size].reshape(-1, size))
        lefts, _, (gauge, _) = cossin(square, size, size, separate=True)
        bases[:, :, :size] = bases[:, :, :size] @ np.stack(lefts)
    _set_determinant(bases[0])
    _set_determinant(bases[1], -1 if len(bond) == 1 else 1)
    cosines, sines = np.einsum("hij,hij->hj", bases[:, :, :size], isometry @ gauge.T)
    controls = bond[: size.bit_length() - 1]
    gates = build_multiplexor(2 * np.arctan2(sines, cosines), controls, qubit).to_list()
    return gates + _decompose_pair(bases[0], bases[1], qubit, bond), gauge


def _decompose_pair(
    first: FloatArray, second: FloatArray, control: int, qubits: list[int]
) -> list[Gate]:
    """Apply ``first`` if ``control`` is 0, and else ``second``, as A R B and A R^T B.

    R rotates the lowest qubit. Both determinants are 1, except that of ``second`` on one qubit.
    """
    if not qubits:
        return []
    if len(qubits) == 1:
        total = float(np.arctan2(first[1, 0], first[0, 0]))
        difference = float(np.arctan2(second[1, 0], second[0, 0]))
        return [
            (qubits[0], RY, total - difference),
            (control, qubits[0], 0.0),
            (qubits[0], RY, total + difference),
        ]
    ratio = first @ second.T
    basis = _find_rotation_planes(ratio)
    blocks = basis.T @ ratio @ basis
    angles = np.arctan2(blocks.diagonal(-1)[::2], blocks.diagonal()[::2])
    cosines = np.diag(np.cos(angles / 2))
    sines = np.diag(np.sin(angles / 2))
    root = np.kron(cosines, np.eye(2)) + np.kron(sines, [[0, -1], [1, 0]])
    return [
        *_decompose_orthogonal(root.T @ basis.T @ first, qubits),
        *_build_rotations(np.concatenate([angles, -angles]), [*qubits[1:], control], qubits[0]),
        *_decompose_orthogonal(basis, qubits),
    ]


def _find_rotation_planes(matrix: FloatArray) -> FloatArray:
    """Return a basis of determinant 1 in which a special orthogonal matrix has 2 x 2 blocks."""
    blocks, basis = schur(matrix)
    starts_block = blocks.diagonal(-1) != 0
    in_block = np.append(starts_block, False) | np.append(False, starts_block)
    # The real eigenvalues, 1 and -1, each occur an even number of times.
    keys = np.where(in_block, 0, np.sign(blocks.diagonal()))
    planes: FloatArray = basis[:, np.argsort(keys, kind="stable")]
    _set_determinant(planes)
    return planes


def _decompose_orthogonal(matrix: FloatArray, qubits: list[int]) -> list[Gate]:
    """Return the gates of a matrix of determinant 1 on at least two qubits."""
    if len(qubits) == 2:
        return decompose_rotation(matrix, qubits[1], qubits[0])
    half = len(matrix) // 2
    lefts, _, rights = cossin(matrix, half, half, separate=True)
    for factor in (*lefts, rights[0].T, rights[1].T):
        _set_determinant(factor)
    columns = matrix[:, :half] @ rights[0].T
    cosines = np.einsum("ij,ij->j", lefts[0], columns[:half])
    sines = np.einsum("ij,ij->j", lefts[1], columns[half:])
    *lower, top = qubits
    # The multiplexor's last CZ is absorbed into the second left factor.
    signs = np.repeat([1, -1], half // 2)
    return [
        *_decompose_pair(rights[0], rights[1], top, lower),
        *_build_rotations(2 * np.arctan2(sines, cosines), lower, top)[:-1],
        *_decompose_pair(lefts[0], lefts[1] * signs, top, lower),
    ]


def _build_rotations(angles: FloatArray, controls: list[int], target: int) -> list[Gate]:
    """Apply RY(angles[x]) to any state of ``target`` if ``controls`` hold x."""
    steps = zip(compute_gate_angles(angles), compute_control_sequence(len(controls)), strict=True)
    return [
        gate
        for angle, index in steps
        for gate in [(target, RY, angle), (target, controls[index], 0.0)]
    ]
