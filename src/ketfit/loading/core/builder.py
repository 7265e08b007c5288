"""Construction of circuits from higher-level operations, as RY, RZ and CZ gates."""

import math
from collections.abc import Sequence

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.loading.core.circuit import RY, RZ, Circuit, Gate
from ketfit.loading.core.state_preparation import build_multiplexor

_RIGHT_ANGLE = math.pi / 2


class CircuitBuilder:
    """A growing circuit on |0...0>. Operations are exact, including their global phase."""

    def __init__(self, n_qubits: int) -> None:
        self.n_qubits = n_qubits
        self._gates: list[Gate] = []
        # The operations equal exp(i phase) times the gates.
        self._phase = 0.0

    def allocate_qubit(self) -> int:
        self.n_qubits += 1
        return self.n_qubits - 1

    def apply_rotation(self, qubit: int, axis: int, angle: float) -> None:
        if angle:
            self._gates.append((qubit, axis, angle))

    def apply_cz(self, a: int, b: int) -> None:
        self._gates.append((a, b, 0.0))

    def apply_cx(self, control: int, target: int) -> None:
        self.apply_rotation(target, RY, -_RIGHT_ANGLE)
        self.apply_cz(control, target)
        self.apply_rotation(target, RY, _RIGHT_ANGLE)

    def apply_phase(self, qubit: int, angle: float) -> None:
        """Multiply the qubit's |1> by exp(i angle)."""
        self.apply_rotation(qubit, RZ, angle)
        self._phase += angle / 2

    def apply_hadamard(self, qubit: int) -> None:
        self.apply_phase(qubit, math.pi)
        self.apply_rotation(qubit, RY, _RIGHT_ANGLE)

    def apply_parity_walk(
        self, target: int, controls: Sequence[int], angles: Sequence[float]
    ) -> None:
        """Apply RZ(angles[0]), a CX from controls[0], RZ(angles[1]), and so on, to ``target``.

        In the basis that the outer rotations select, RY acts as RZ, and CZ as CX.
        """
        self.apply_rotation(target, RY, -_RIGHT_ANGLE)
        self.apply_rotation(target, RZ, -_RIGHT_ANGLE)
        self.apply_rotation(target, RY, angles[0])
        for control, angle in zip(controls, angles[1:], strict=True):
            self.apply_cz(control, target)
            self.apply_rotation(target, RY, angle)
        self.apply_rotation(target, RZ, _RIGHT_ANGLE)
        self.apply_rotation(target, RY, _RIGHT_ANGLE)

    def apply_multiplexor(self, angles: FloatArray, controls: Sequence[int], target: int) -> None:
        """Map ``target`` from |0> to RY(angles[x])|0> if ``controls``, lowest first, hold x."""
        self._gates += build_multiplexor(np.ravel(angles), controls, target).to_list()

    def apply_fourier_transform(
        self, qubits: Sequence[int], n_input_bits: int, sign: int = 1
    ) -> None:
        """Map |l> to the normalized sum of exp(sign 2 pi i l j / 2^m) |j>, on m qubits.

        Bit a of l is on ``qubits[-1 - a]``, and is 0 from a = ``n_input_bits`` up. Bit i of j is
        on ``qubits[i]``.
        """
        m = len(qubits)
        for i, target in enumerate(qubits):
            self.apply_hadamard(target)
            controls: list[int] = []
            angles = [0.0]
            for a in range(min(m - 1 - i, n_input_bits)):
                # A controlled phase is one rotation of each qubit, and one of their parity.
                half_angle = sign * math.pi * 2.0 ** (i + a - m)
                self.apply_phase(qubits[-1 - a], half_angle)
                angles[0] += half_angle
                controls += [qubits[-1 - a]] * 2
                angles += [-half_angle, 0.0]
            if controls:
                self.apply_parity_walk(target, controls, angles)

    def to_circuit(self) -> Circuit:
        return Circuit.from_gates(self.n_qubits, self._gates).merge_rotations()

    def to_state_preparation(self) -> Circuit:
        """Return the circuit after an RZ on the initial state, which supplies the global phase."""
        angle = math.remainder(-2 * self._phase, 4 * math.pi)
        return Circuit.from_gates(self.n_qubits, [(0, RZ, angle), *self._gates]).merge_rotations()
