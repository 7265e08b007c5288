"""Density matrices in the Pauli basis, under depolarising noise, for a batch of angles at once."""

from collections.abc import Sequence

import numpy as np

from ketfit._core.arrays import ComplexArray, FloatArray

_PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_PAULI_PAIRS = np.einsum("iab,jcd->ijacbd", _PAULIS, _PAULIS).reshape(16, 4, 4)
_CZ = np.diag([1, 1, 1, -1])
_CZ_TRANSFER = np.einsum("iab,bc,jcd,da->ij", _PAULI_PAIRS, _CZ, _PAULI_PAIRS, _CZ).real / 4
# vec(U P U^†) = (U ⊗ U*) vec(P), so these rows change a superoperator to the Pauli basis.
_PAULI_VECTORS = _PAULIS.reshape(4, 4) / np.sqrt(2)


class PauliSimulator:
    """The expectation values of all Pauli strings, starting from |0...0>.

    One-qubit gates are accumulated, and applied together with the qubit's next CZ. A depolarising
    channel commutes with them, and is given as ``survival`` = 1 - p.
    """

    def __init__(self, n_qubits: int, batch_size: int) -> None:
        self._state = np.ones((batch_size,) + (1,) * n_qubits, np.float32)
        for axis in range(1, n_qubits + 1):
            zeros = np.zeros_like(self._state)
            self._state = np.concatenate([self._state, zeros, zeros, self._state], axis)
        self._unitaries: list[ComplexArray] = [np.eye(2, dtype=complex)] * n_qubits
        self._survivals = [1.0] * n_qubits

    def apply_gate(self, qubit: int, unitary: ComplexArray, survival: float) -> None:
        """Apply a one-qubit gate of shape (2, 2) or (batch, 2, 2)."""
        self._unitaries[qubit] = unitary @ self._unitaries[qubit]
        self._survivals[qubit] *= survival

    def apply_cz(self, qubits: Sequence[int], survival: float) -> None:
        first, second = map(self._pop_transfer_matrix, qubits)
        product = first[:, :, None, :, None] * second[:, None, :, None, :]
        matrix = _CZ_TRANSFER @ product.reshape(-1, 16, 16)
        matrix[:, 1:] *= survival
        self._apply_transfer_matrix(matrix, qubits)

    def measure_z(self, qubit: int) -> FloatArray:
        """Return <Z> for each batch element, without collapsing the state."""
        self._apply_transfer_matrix(self._pop_transfer_matrix(qubit), [qubit])
        paulis = [3 * (index == qubit) for index in range(len(self._unitaries))]
        return np.asarray(np.moveaxis(self._state, 0, -1)[tuple(paulis)], np.float64)

    def _pop_transfer_matrix(self, qubit: int) -> FloatArray:
        unitary = self._unitaries[qubit].reshape(-1, 2, 2)
        superoperator = unitary[:, :, None, :, None] * unitary.conj()[:, None, :, None, :]
        matrix = (_PAULI_VECTORS.conj() @ superoperator.reshape(-1, 4, 4) @ _PAULI_VECTORS.T).real
        matrix[:, 1:] *= self._survivals[qubit]
        self._unitaries[qubit] = np.eye(2, dtype=complex)
        self._survivals[qubit] = 1.0
        return np.asarray(matrix)

    def _apply_transfer_matrix(self, matrix: FloatArray, qubits: Sequence[int]) -> None:
        axes = [qubit + 1 for qubit in qubits]
        leading_axes = list(range(1, len(qubits) + 1))
        state = np.moveaxis(self._state, axes, leading_axes)
        result = matrix.astype(np.float32) @ state.reshape(len(state), matrix.shape[-1], -1)
        self._state = np.moveaxis(result.reshape(state.shape), leading_axes, axes)
