"""Exact state preparation (Grover and Rudolph): each bit conditioned on all the bits above it."""

from collections.abc import Sequence

import numpy as np

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit.hardware.multiplexors import (
    compute_control_sequence,
    compute_gate_angles,
    compute_tree_angles,
)
from ketfit.loading.core.circuit import RY, Circuit
from ketfit.loading.core.synthesis.euler import apply_global_phase
from ketfit.loading.core.synthesis.multiplexor import build_disentangler


def count_exact_gates(n_qubits: int) -> int:
    """Return the CZ count of :func:`build_exact_circuit`, for sizes too large to build."""
    return int(2**n_qubits - n_qubits - 1)


def build_multiplexor(angles: FloatArray, controls: Sequence[int], target: int) -> Circuit:
    """Map ``target`` from |0> to RY(angles[x])|0> if ``controls``, lowest first, hold x.

    Z RY(a) Z = RY(-a), so a CZ negates the later rotations as a CX would. The last CZ is omitted:
    on |0>, that only negates the upper half of the angles.
    """
    size = len(angles)
    signed_angles = np.where(2 * np.arange(size) < size, angles, -angles)
    gates = np.full((2 * size - 1, 2), (target, RY), dtype=np.int64)
    gates[1::2, 1] = np.array(controls, np.int64)[compute_control_sequence(len(controls))[:-1]]
    return Circuit(max([target, *controls]) + 1, gates, compute_gate_angles(signed_angles))


def build_exact_circuit(probabilities: FloatArray) -> Circuit:
    """Return a circuit with amplitudes sqrt(probabilities), and 2^n - n - 1 CZ gates."""
    return _build_tree(compute_tree_angles(np.sqrt(probabilities), probabilities))


def build_exact_state(amplitudes: GenericArray) -> Circuit:
    """Return a circuit of 2^n - n - 1 CZ gates for a unit vector. A complex one adds RZ gates."""
    if not np.iscomplexobj(amplitudes):
        return _build_tree(compute_tree_angles(amplitudes))
    n = len(amplitudes).bit_length() - 1
    inverse = Circuit.from_gates(n, [])
    for qubit in range(n):
        pairs = amplitudes.reshape(-1, 2)
        multiplexor, matrices = build_disentangler(pairs, range(qubit + 1, n), qubit)
        amplitudes = (matrices[:, 0] * pairs).sum(axis=1)
        inverse = inverse.append_circuit(multiplexor)
    return apply_global_phase(inverse.to_inverse(), amplitudes.item())


def _build_tree(levels: Sequence[FloatArray]) -> Circuit:
    n = len(levels)
    circuit = Circuit.from_gates(n, [])
    for qubit, angles in zip(reversed(range(n)), levels, strict=True):
        circuit = circuit.append_circuit(build_multiplexor(angles, range(qubit + 1, n), qubit))
    return circuit
