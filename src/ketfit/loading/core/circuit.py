"""Circuits of RY, RZ and CZ gates on |0...0>. The simulators take those without RZ gates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray

# The sentinels in place of the second qubit of a rotation.
RY = -1
RZ = -2
# (qubit, RY or RZ, angle) is a rotation, and (qubit, other qubit, 0.0) is a CZ.
type Gate = tuple[int, int, float]


@dataclass(frozen=True)
class Circuit:
    """``gates`` has a row (qubit, other qubit or axis) per gate; ``angles``, one per rotation."""

    n_qubits: int
    gates: IntArray
    angles: FloatArray

    @classmethod
    def from_gates(cls, n_qubits: int, gates: Iterable[Gate]) -> Circuit:
        table = np.array(list(gates), dtype=np.float64).reshape(-1, 3)
        return cls(n_qubits, table[:, :2].astype(np.int64), table[table[:, 1] < 0, 2])

    @property
    def n_two_qubit_gates(self) -> int:
        return len(self.gates) - len(self.angles)

    @property
    def cz_pairs(self) -> IntArray:
        """The two qubits of each CZ, with shape (n_two_qubit_gates, 2)."""
        return np.asarray(self.gates[self.gates[:, 1] >= 0])

    def to_list(self) -> list[Gate]:
        angles = iter(self.angles.tolist())
        return [(a, b, next(angles) if b < 0 else 0.0) for a, b in self.gates.tolist()]

    def with_angles(self, angles: FloatArray) -> Circuit:
        return Circuit(self.n_qubits, self.gates, angles)

    def append_circuit(self, other: Circuit) -> Circuit:
        """Return a new circuit that applies this one and then ``other``."""
        return Circuit(
            max(self.n_qubits, other.n_qubits),
            np.concatenate([self.gates, other.gates]),
            np.concatenate([self.angles, other.angles]),
        )

    def to_inverse(self) -> Circuit:
        return Circuit(self.n_qubits, self.gates[::-1], -self.angles[::-1])

    def relabel_qubits(self, qubits: Sequence[int]) -> Circuit:
        """Return the same gates, with qubit i replaced by ``qubits[i]``."""
        labels = np.array([*qubits, RZ, RY], dtype=np.int64)
        return Circuit(len(qubits), labels[self.gates], self.angles)

    def merge_rotations(self) -> Circuit:
        """Return an equivalent circuit, with consecutive rotations about one axis merged."""
        gates: list[Gate] = []
        # The index of each qubit's last gate, if that is a rotation.
        last_rotation: dict[int, int] = {}
        for a, b, angle in self.to_list():
            if b >= 0:
                last_rotation.pop(a, None)
                last_rotation.pop(b, None)
            elif a in last_rotation and gates[last_rotation[a]][1] == b:
                gates[last_rotation[a]] = (a, b, gates[last_rotation[a]][2] + angle)
                continue
            else:
                last_rotation[a] = len(gates)
            gates.append((a, b, angle))
        return Circuit.from_gates(self.n_qubits, gates)


def build_rotation_layer(angles: Iterable[float], first_qubit: int = 0) -> list[Gate]:
    return [(qubit, RY, angle) for qubit, angle in enumerate(angles, first_qubit)]
