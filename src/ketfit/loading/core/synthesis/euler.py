"""Single-qubit gates in SU(2), each given by its first column (alpha, beta), as RZ RY RZ."""

import cmath
import math

import numpy as np

from ketfit._core.arrays import ComplexArray, FloatArray
from ketfit.loading.core.circuit import RY, RZ, Circuit, Gate


def compute_euler_angles(columns: ComplexArray) -> FloatArray:
    """Return (a, b, c) along the last axis, such that each gate is RZ(c) RY(b) RZ(a)."""
    phases = np.angle(columns)
    moduli = np.abs(columns)
    a = -phases[..., 0] - phases[..., 1]
    c = -phases[..., 0] + phases[..., 1]
    return np.stack([a, 2 * np.arctan2(moduli[..., 1], moduli[..., 0]), c], axis=-1)


def fuse_rotations(circuit: Circuit) -> Circuit:
    """Return an equal circuit with RZ and RY on each qubit before a CZ, and RZ RY RZ at the end.

    Those angles reach every choice of single-qubit gates, because an RZ commutes with a CZ.
    """
    # The gates, with the index of a fused gate in place of its angles.
    schedule: list[tuple[int, int, int]] = []
    columns: list[tuple[complex, complex]] = []
    pending = [(1 + 0j, 0j)] * circuit.n_qubits

    def flush_qubit(qubit: int) -> None:
        schedule.append((qubit, RY, len(columns)))
        columns.append(pending[qubit])
        pending[qubit] = (1 + 0j, 0j)

    for a, b, angle in circuit.to_list():
        alpha, beta = pending[a]
        if b == RY:
            cos = math.cos(angle / 2)
            sin = math.sin(angle / 2)
            pending[a] = (cos * alpha - sin * beta, sin * alpha + cos * beta)
        elif b == RZ:
            phase = cmath.exp(0.5j * angle)
            pending[a] = (alpha / phase, beta * phase)
        else:
            flush_qubit(a)
            flush_qubit(b)
            schedule.append((a, b, 0))
    for qubit in range(circuit.n_qubits):
        flush_qubit(qubit)
    angles = compute_euler_angles(np.array(columns)).tolist()
    deferred_angles = [0.0] * circuit.n_qubits
    gates: list[Gate] = []
    for a, b, index in schedule:
        if b == RY:
            first, middle, last = angles[index]
            gates += [(a, RZ, deferred_angles[a] + first), (a, RY, middle)]
            deferred_angles[a] = last
        else:
            gates.append((a, b, 0.0))
    gates += [(qubit, RZ, angle) for qubit, angle in enumerate(deferred_angles)]
    return Circuit.from_gates(circuit.n_qubits, gates)


def apply_global_phase(circuit: Circuit, overlap: complex) -> Circuit:
    """Multiply the prepared state by the phase of ``overlap``. A float adds no RZ gate."""
    if isinstance(overlap, complex):
        gate = (0, RZ, -2 * cmath.phase(overlap))
    else:
        gate = (0, RY, 2 * math.pi * (overlap < 0))
    return Circuit.from_gates(circuit.n_qubits, [gate]).append_circuit(circuit)
