"""Staircases of two-qubit gates, from a state's matrix product state of bond dimension 2."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag, cossin

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit.loading.core.circuit import RY, Circuit, Gate
from ketfit.loading.core.synthesis.euler import apply_global_phase, fuse_rotations
from ketfit.loading.core.synthesis.multiplexor import build_disentangler, build_unitary_multiplexor

_I = np.eye(2)
_J = np.array([[0.0, -1.0], [1.0, 0.0]])
_Z = np.diag([1.0, -1.0])


def _build_quaternion_basis(i: FloatArray, j: FloatArray) -> FloatArray:
    return np.stack([np.eye(4), i, j, i @ j])


# Every element of SO(4) is a product of two commuting unit quaternions. Their i generates an RY on
# one qubit, and their j an RY on the other qubit between two CZs.
_BASIS_PRODUCTS = (
    _build_quaternion_basis(np.kron(_J, _I), np.kron(_Z, _J))[:, None]
    @ _build_quaternion_basis(np.kron(_I, _J), np.kron(_J, _Z))[None, :]
)


def build_staircases(amplitudes: GenericArray, chain: Sequence[int], n_layers: int) -> Circuit:
    """Approximate a state with 2 (n - 1) CZs per layer, between neighbors in ``chain``.

    Each layer is undone on the state, and the next layer approximates the residual state.
    """
    n = len(chain)
    state = amplitudes.reshape([2] * n).transpose([n - 1 - q for q in reversed(chain)]).ravel()
    is_complex = np.iscomplexobj(state)
    gates: list[Gate] = []
    for _ in range(n_layers):
        # The bond-2 truncation, on the qubits that this layer has not yet disentangled.
        remainder = state
        for step in range(n - 1):
            rows = remainder.reshape(4, -1)
            basis = np.linalg.eigh(rows @ rows.conj().T)[1][:, ::-1]
            qubits = (chain[n - 1 - step], chain[n - 2 - step])
            if is_complex:
                step_gates, inverse = _decompose_isometry(basis, *qubits)
            else:
                basis[:, 3] *= np.sign(np.linalg.det(basis))
                step_gates, inverse = decompose_rotation(basis, *qubits), basis.T
            gates[:0] = step_gates
            state = (inverse @ state.reshape(2**step, 4, -1)).ravel()
            remainder = (inverse[:2] @ rows).ravel()
    circuit = apply_global_phase(Circuit.from_gates(n, gates), state[0].item())
    return fuse_rotations(circuit) if is_complex else circuit.merge_rotations()


def decompose_rotation(rotation: FloatArray, high: int, low: int) -> list[Gate]:
    """Return two CZs and six RYs for a matrix in SO(4), whose index is 2 * high bit + low bit."""
    left, _, right = np.linalg.svd(np.tensordot(_BASIS_PRODUCTS, rotation, 2))
    first_high, middle_low, last_high = _compute_euler_angles(left[:, 0])
    first_low, middle_high, last_low = _compute_euler_angles(right[0])
    return [
        *[(high, RY, first_high), (low, RY, first_low), (high, low, 0.0)],
        *[(high, RY, middle_high), (low, RY, middle_low), (high, low, 0.0)],
        *[(high, RY, last_high), (low, RY, last_low)],
    ]


def _compute_euler_angles(quaternion: FloatArray) -> tuple[float, float, float]:
    """Return (a, b, c) such that the quaternion is exp(i c/2) exp(j b/2) exp(i a/2)."""
    w, x, y, z = quaternion
    half_sum = np.arctan2(x, w)
    half_difference = np.arctan2(z, y)
    b = 2 * np.arctan2(np.hypot(y, z), np.hypot(w, x))
    return half_sum - half_difference, b, half_sum + half_difference


def _decompose_isometry(
    basis: GenericArray, high: int, low: int
) -> tuple[list[Gate], GenericArray]:
    """Return gates with two CZs that map |00> and |01> to the first two columns, up to phases.

    Also returns the matrix of their inverse, which undoes the cosine-sine decomposition.
    """
    left, angles, _ = cossin(basis, p=2, q=2, separate=True)
    first, matrices = build_unitary_multiplexor(np.conj(left).mT, [high], low)
    phases = np.diagonal(matrices @ np.array(left), axis1=1, axis2=2)
    pairs = (phases * [np.cos(angles), np.sin(angles)]).T
    second, second_matrices = build_disentangler(pairs, [low], high)
    swap = [0, 2, 1, 3]
    inverse = block_diag(*second_matrices)[swap][:, swap] @ block_diag(*matrices)
    third, (matrix,) = build_disentangler((inverse[:2] @ basis[:, 0])[None], [], low)
    gates = first.append_circuit(second).append_circuit(third).to_inverse().to_list()
    return gates, np.kron(_I, matrix) @ inverse
