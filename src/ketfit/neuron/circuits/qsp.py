"""Folded quantum signal processing: any polynomial of z on n + 2 qubits, at any degree d.

The signal operator A prepares a flag qubit whose 0 branch has norm a = sqrt((1 + z) / 2). Since
T_k(z) = T_2k(a), p is an even polynomial of degree 2d in a, whose phase sequence is a palindrome
V^T V. The two values of a readout qubit apply V with opposite phases, and measuring that qubit
gives their overlap. This takes d applications of A instead of 2d.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
lazy from qiskit import QuantumCircuit, QuantumRegister

from ketfit._core.arrays import FloatArray
from ketfit.hardware.multiplexors import compute_gate_angles, compute_tree_angles
from ketfit.neuron.circuits.base import CircuitDesign
from ketfit.neuron.circuits.rotations import Angle, append_conditional_rotation, append_multiplexor
from ketfit.neuron.core.approximation.polynomials import Approximation
from ketfit.neuron.core.qsp_phases import solve_phases

DEFAULT_PEAK = 0.99
# From this many controls, Qiskit's linear-size construction has fewer CX than a multiplexor.
_MIN_MCRZ_CONTROLS = 6


class QspDesign(CircuitDesign):
    """p(z) = offset + scale <Z> on the last qubit, with |<Z>| at most ``peak``."""

    cx_per_amplitude = 1.5

    def __init__(self, polynomial: Approximation, peak: float = DEFAULT_PEAK) -> None:
        super().__init__(polynomial)
        self.offset = (self.high + self.low) / 2
        self.scale = (self.high - self.low) / 2 / peak
        self.noisiest_value = self.offset

    @cached_property
    def _phases(self) -> FloatArray:
        coefficients = self.polynomial.chebyshev.copy()
        coefficients[0] -= self.offset
        return solve_phases(coefficients / self.scale)

    def compute_probability(self, values: FloatArray) -> FloatArray:
        return np.asarray((1 + (values - self.offset) / self.scale) / 2)

    def decode_probability(self, probabilities: FloatArray) -> FloatArray:
        return self.offset + self.scale * (2 * probabilities - 1)

    def compute_variance(self, values: FloatArray) -> FloatArray:
        return np.asarray(self.scale**2 - (values - self.offset) ** 2)

    def count_qubits(self, n: int) -> int:
        return n + 2

    def get_measured_qubits(self, n: int) -> range:
        return range(n + 1, n + 2)

    def compute_angles(self, u: FloatArray, v: FloatArray) -> FloatArray:
        # Each multiplexor's last CX is omitted. On a target in |0>, that maps t to pi - t for v.
        levels = [
            compute_gate_angles(u_angles, np.pi - v_angles)
            for u_angles, v_angles in zip(
                compute_tree_angles(u), compute_tree_angles(v), strict=True
            )
        ]
        levels[-1] = levels[-1][..., : v.shape[-1] // 2]
        return np.concatenate(levels, axis=-1)

    def build_circuit(self, n: int, angles: Iterable[Angle]) -> QuantumCircuit:
        registers = [QuantumRegister(n, "q"), QuantumRegister(1, "f"), QuantumRegister(1, "r")]
        circuit = QuantumCircuit(*registers)
        flag = n
        readout = n + 1
        degree = self.polynomial.degree
        signal = _build_signal_operator(n, angles)
        inverse_signal = signal.inverse()
        gate_phases = self._phases - np.pi / 2
        gate_phases[0] = self._phases[0] - np.pi / 4
        gate_phases[-1] = self._phases[-1] / 2 - np.pi / 4
        circuit.h(readout)
        circuit.rz(-2 * gate_phases[0], readout)
        for step in range(1, degree + 1):
            circuit.compose(signal if step % 2 else inverse_signal, range(n + 1), inplace=True)
            if step % 2 == 0:
                _append_reflection_phase(circuit, n, gate_phases[step])
            elif step < degree and abs(self._phases[step]) < 1e-14:
                # exp(i g ZZ) is then two Z gates, as at every odd step of an odd polynomial.
                circuit.z([flag, readout])
            else:
                circuit.cx(flag, readout)
                circuit.rz(-2 * gate_phases[step], readout)
                circuit.cx(flag, readout)
        (circuit.sdg if degree % 2 else circuit.s)(readout)  # (-1)^(d + 1) Y becomes Z
        circuit.h(readout)
        return circuit


def _build_signal_operator(n: int, angles: Iterable[Angle]) -> QuantumCircuit:
    """Return A: between two H gates on the flag, prepare u if it is 0 and v if it is 1.

    The gates after the flag's last CX are omitted. They would act equally on u and v, and cancel
    against the inverse that follows.
    """
    circuit = QuantumCircuit(n + 1)
    remaining_angles = iter(angles)
    circuit.h(n)
    for level, target in enumerate(reversed(range(n))):
        n_steps = 2 ** (level + 1) - 1 if target else 2**level
        controls = range(target + 1, n + 1)
        append_multiplexor(circuit, remaining_angles, controls, target, n_steps=n_steps)
        if target:
            circuit.ry(next(remaining_angles), target)
    circuit.h(n)
    return circuit


def _append_reflection_phase(circuit: QuantumCircuit, n: int, phase: float) -> None:
    """Append exp(i phase S Z) on the readout, where S is +1 if all other qubits are 0, else -1."""
    controls = list(range(n + 1))
    readout = n + 1
    circuit.rz(2 * phase, readout)
    if len(controls) < _MIN_MCRZ_CONTROLS:
        append_conditional_rotation(circuit, -4 * phase, controls, 0, readout, "rz")
    else:
        circuit.x(controls)
        circuit.mcrz(-4 * phase, controls, readout)
        circuit.x(controls)
