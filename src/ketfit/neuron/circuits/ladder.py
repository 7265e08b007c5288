"""The ladder of Maronese, Destri and Prati (arXiv:2201.03700), with one ancilla per degree.

Its circuit G encodes the powers of z in the ancillas and sums them with rotations, so that
<0|G|0> = p(z) / K. A Hadamard test measures that amplitude.
"""

import warnings
from collections.abc import Iterable

import numpy as np
lazy from qiskit import QuantumCircuit, QuantumRegister

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterError
from ketfit.hardware.multiplexors import compute_gate_angles, compute_tree_angles
from ketfit.neuron.circuits.base import CircuitDesign
from ketfit.neuron.circuits.rotations import Angle, append_conditional_rotation, append_multiplexor
from ketfit.neuron.core.approximation.polynomials import Approximation, NeuronWarning

_REMEDY = 'Use method="qsp", whose shots do not grow with the degree, or a lower degree.'
# Above this ratio of K to the polynomial's range, even an exact run loses half of its digits.
_MAX_SCALE_RATIO = 1e8
# Every polynomial above this degree exceeds that ratio, and its monomials might overflow.
_MAX_DEGREE = 64
_MAX_FEASIBLE_SHOTS = 10**9


def compute_summation_angles(monomials: FloatArray) -> tuple[FloatArray, float]:
    """Return the angles t and the signed norm C for which f_d = p / C.

    Here f_0 = 1 and f_j = f_(j-1) cos t_(j-1) - z^j sin t_(j-1).
    """
    magnitudes = np.abs(monomials)
    lowest_power = int(np.argmax(magnitudes > 1e-15 * magnitudes.max()))
    sign = np.sign(monomials[lowest_power])
    partial_norms = np.sqrt(np.cumsum(monomials**2))
    angles = np.arctan2(-sign * monomials[1:], partial_norms[:-1])
    angles[:lowest_power] = -np.pi / 2
    return angles, float(sign * partial_norms[-1])


class LadderDesign(CircuitDesign):
    """p(z) = K (2 sqrt(P0) - 1), where K is ``scale`` and P0 the probability of all zeros."""

    cx_per_amplitude = 4.0

    def __init__(self, polynomial: Approximation) -> None:
        super().__init__(polynomial)
        degree = polynomial.degree
        if degree <= _MAX_DEGREE:
            self._summation_angles, norm = compute_summation_angles(polynomial.monomials)
            self.scale: float = 2 ** (degree / 2) * norm
        if degree > _MAX_DEGREE or abs(self.scale) > _MAX_SCALE_RATIO * (self.high - self.low):
            raise ParameterError(
                f"At degree {degree} the ladder divides the activation by more than "
                f"{_MAX_SCALE_RATIO:.0e}, so no number of shots can resolve it. {_REMEDY}",
                "method",
                "degree",
            )
        self.noisiest_value = -self.scale

    def warn_if_unresolvable(self, shots: int | None) -> None:
        required_shots = self.count_shots(0.005 * (self.high - self.low))
        # With 1 in 10,000 of those shots, the standard error is half the activation's range.
        if required_shots > (_MAX_FEASIBLE_SHOTS if shots is None else max(shots, 100) * 10_000):
            warnings.warn(
                f"The ladder divides the activation by K = {abs(self.scale):.3g}, so estimating "
                f"it to 1% takes {required_shots:.1e} shots. {_REMEDY}",
                NeuronWarning,
                stacklevel=3,
            )

    def compute_probability(self, values: FloatArray) -> FloatArray:
        return np.square(1 + values / self.scale) / 4

    def decode_probability(self, probabilities: FloatArray) -> FloatArray:
        return np.asarray(self.scale * (2 * np.sqrt(probabilities) - 1))

    def compute_variance(self, values: FloatArray) -> FloatArray:
        return self.scale**2 * (1 - self.compute_probability(values))

    def count_qubits(self, n: int) -> int:
        return n + self.polynomial.degree + 1

    def get_measured_qubits(self, n: int) -> range:
        return range(self.count_qubits(n))

    def compute_angles(self, u: FloatArray, v: FloatArray) -> FloatArray:
        levels = list(zip(compute_tree_angles(v), compute_tree_angles(u), strict=True))
        controlled_angles = [compute_gate_angles(*level) for level in levels]
        weight_angles = [compute_gate_angles(np.broadcast_arrays(*level)[0]) for level in levels]
        return np.concatenate(controlled_angles + weight_angles, axis=-1)

    def build_circuit(self, n: int, angles: Iterable[Angle]) -> QuantumCircuit:
        return self.build_amplitude_circuit(n, angles, hadamard_test=True)

    def build_amplitude_circuit(
        self, n: int, angles: Iterable[Angle], hadamard_test: bool = False
    ) -> QuantumCircuit:
        """Return G, or its Hadamard test, which controls only the X gates and the summation."""
        degree = self.polynomial.degree
        circuit = QuantumCircuit(QuantumRegister(n, "q"), QuantumRegister(degree, "a"))
        data = list(range(n))
        ancillas = range(n, n + degree)
        controls = [n + degree] if hadamard_test else []

        def flip_data_qubits() -> None:
            if hadamard_test:
                circuit.cx(controls * n, data)
            else:
                circuit.x(data)

        if hadamard_test:
            circuit.add_register(QuantumRegister(1, "l"))
            circuit.h(controls)
        flip_data_qubits()
        inner_product = _build_controlled_inner_product(n, angles)
        for ancilla in ancillas:
            # On |0>, this rotation equals a Hadamard gate.
            append_conditional_rotation(circuit, np.pi / 2, data, 2**n - 1, ancilla)
            circuit.compose(inner_product, [*data, ancilla], inplace=True)
        # The control value for which the test qubit, if any, is 1 and the ancilla is 0.
        control_value = len(controls)
        for ancilla, angle in zip(ancillas[1:], self._summation_angles[:-1], strict=True):
            append_conditional_rotation(
                circuit, 2 * angle, [*controls, ancilla], control_value, ancillas[0]
            )
            circuit.cx(ancillas[0], ancilla)
        last_angle = 2 * self._summation_angles[-1]
        append_conditional_rotation(circuit, last_angle, controls, control_value, ancillas[0])
        flip_data_qubits()
        if hadamard_test:
            circuit.h(controls)
        return circuit


def _build_controlled_inner_product(n: int, angles: Iterable[Angle]) -> QuantumCircuit:
    """If qubit n is 1, apply X to the data and then U_z = X P_v^† P_u, with <1..1|U_z|0..0> = z.

    If it is 0, P_v replaces P_u and all gates cancel, so no other gate needs the control.
    """
    circuit = QuantumCircuit(n + 1)
    weight_preparation = QuantumCircuit(n + 1)
    remaining_angles = iter(angles)
    circuit.x(range(n))
    for target in reversed(range(n)):
        append_multiplexor(circuit, remaining_angles, range(target + 1, n + 1), target)
    for target in reversed(range(n)):
        append_multiplexor(weight_preparation, remaining_angles, range(target + 1, n), target)
    circuit.compose(weight_preparation.inverse(), inplace=True)
    circuit.x(range(n))
    return circuit
