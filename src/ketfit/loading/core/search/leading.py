"""A target as the search sees it: approximated on its most significant qubits.

The qubits are relabeled so that the most significant is qubit 0. A *leading circuit* entangles only
the first m, and each other qubit is rotated on its own, so only 2^m amplitudes are simulated.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit.loading.core.circuit import RY, RZ, Circuit, Gate
from ketfit.loading.core.statevector.losses import Loss


class LeadingTarget(ABC):
    """A target in the relabeled qubits. With ``on_line``, CZs connect only qubits i and i + 1.

    Attributes
    ----------
    order : list of int
        The original label of each qubit.
    residuals : list of length n + 1
        For each m, the minimum error of a leading circuit on m qubits.
    """

    loss: Loss
    # Whether leading circuits have RZ gates.
    is_complex = False
    residuals: list[float]
    # The RY angle of each qubit while it is unentangled, and its RZ angle if ``is_complex``.
    _bit_angles: list[float]
    _bit_phases: list[float]

    def __init__(self, qubits_per_variable: Sequence[int], on_line: bool) -> None:
        self.qubits_per_variable = qubits_per_variable
        self.on_line = on_line
        self.order = _order_by_significance(qubits_per_variable, on_line)
        self.n_qubits = len(self.order)

    @abstractmethod
    def get_state(self, m: int) -> GenericArray:
        """Return the state of the first ``m`` qubits that has the minimum error."""

    @abstractmethod
    def get_weights(self, m: int) -> FloatArray:
        """Return the weights of ``loss`` for the simulated state of ``m`` leading qubits."""

    @abstractmethod
    def convert_loss(self, value: float, m: int) -> float:
        """Return the error over all qubits, from the ``loss`` on the first ``m``."""

    @abstractmethod
    def compute_error(self, state: GenericArray) -> float:
        """Return the error that ``tol`` limits, from the state of a leading circuit."""

    def widen_circuit(self, circuit: Circuit, m: int) -> Circuit:
        """Extend a leading circuit to ``m`` qubits, each new one rotated on its own."""
        gates: list[Gate] = []
        for qubit in range(circuit.n_qubits, m):
            gates.append((qubit, RY, self._bit_angles[qubit]))
            if self.is_complex:
                gates.append((qubit, RZ, self._bit_phases[qubit]))
        return circuit.append_circuit(Circuit.from_gates(m, gates))

    def to_full_circuit(self, circuit: Circuit) -> Circuit:
        """Return a leading circuit on all qubits, under their original labels."""
        return self.widen_circuit(circuit, self.n_qubits).relabel_qubits(self.order)

    def to_full_state(self, state: GenericArray) -> GenericArray:
        """Return the state of the full circuit, from that of a leading circuit."""
        n = self.n_qubits
        for qubit in range(len(state).bit_length() - 1, n):
            state = np.outer(self._compute_bit_state(qubit), state).ravel()
        axes = [n - 1 - self.order.index(qubit) for qubit in reversed(range(n))]
        return state.reshape([2] * n).transpose(axes).ravel()

    def _compute_bit_state(self, qubit: int) -> GenericArray:
        half_angle = self._bit_angles[qubit] / 2
        state = np.array([np.cos(half_angle), np.sin(half_angle)])
        if self.is_complex:
            state = state * np.exp(0.5j * self._bit_phases[qubit] * np.array([-1, 1]))
        return state

    def _relabel_vector(self, vector: GenericArray) -> GenericArray:
        n = self.n_qubits
        axes = [n - 1 - qubit for qubit in reversed(self.order)]
        return vector.reshape([2] * n).transpose(axes).ravel()


def _order_by_significance(qubits_per_variable: Sequence[int], on_line: bool) -> list[int]:
    """Return every variable's leading bit, then its second, and so on; or else the line's order."""
    if on_line:
        return list(reversed(range(sum(qubits_per_variable))))
    stops = np.cumsum(qubits_per_variable).tolist()
    return [
        stop - 1 - bit
        for bit in range(max(qubits_per_variable))
        for stop, n_qubits in zip(stops, qubits_per_variable, strict=True)
        if bit < n_qubits
    ]
