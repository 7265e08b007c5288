"""The base class of both circuits, whose probability of measuring all zeros gives p(z)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
lazy from qiskit import ClassicalRegister, QuantumCircuit
lazy from qiskit.circuit import ParameterVector

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterError
from ketfit.neuron.circuits.rotations import Angle
from ketfit.neuron.core.approximation.polynomials import Approximation
from ketfit.neuron.core.approximation.series import find_series_range
from ketfit.neuron.core.binomial import sample_frequencies
lazy from ketfit.hardware import Cost, cost

MAX_CX = 10**7


class CircuitDesign(ABC):
    """A circuit that computes a polynomial p of z = u.v, for unit vectors on ``n`` data qubits.

    Attributes
    ----------
    low, high : float
        The range of p on [-1, 1].
    noisiest_value : float
        The value with the most shot noise, which may lie outside that range.
    residual : float
        The standard deviation of the error that remains with infinitely many shots.
    cx_per_amplitude : float
        The leading term of the CX count over 2^n times the degree. It only enforces size limits.
    """

    noisiest_value: float
    residual = 0.0
    cx_per_amplitude: float

    def __init__(self, polynomial: Approximation) -> None:
        self.polynomial = polynomial
        self.low, self.high = find_series_range(polynomial.chebyshev)
        self._templates: dict[int, QuantumCircuit] = {}
        self._costs: dict[int, Cost] = {}
        if self.high - self.low <= 1e-14 * abs(self.high):
            raise ParameterError(
                f"At degree {polynomial.degree} the polynomial is the constant {self.high:.6g}, "
                "which needs no circuit. Raise the degree or the gain, or lower tol.",
                "degree",
                "gain",
            )

    @abstractmethod
    def compute_probability(self, values: FloatArray) -> FloatArray:
        """Return the probability that every measured qubit is 0, where p(z) = ``values``."""

    @abstractmethod
    def decode_probability(self, probabilities: FloatArray) -> FloatArray:
        """Invert :meth:`compute_probability`."""

    @abstractmethod
    def compute_variance(self, values: FloatArray) -> FloatArray:
        """Return the variance of the decoded value, times the number of shots."""

    @abstractmethod
    def count_qubits(self, n: int) -> int:
        """Return the number of qubits, ancillas included."""

    @abstractmethod
    def get_measured_qubits(self, n: int) -> range:
        """Return the measured qubits, which are always the highest."""

    @abstractmethod
    def compute_angles(self, u: FloatArray, v: FloatArray) -> FloatArray:
        """Return the template's angles for states of shape (..., 2^n), whose axes broadcast."""

    @abstractmethod
    def build_circuit(self, n: int, angles: Iterable[Angle]) -> QuantumCircuit:
        """Return the circuit without its measurements."""

    def estimate_cx_count(self, n: int) -> int:
        """Return the approximate CX count, without building the circuit."""
        return round(self.cx_per_amplitude * self.polynomial.degree * (1 << n))

    def check_circuit_size(self, n: int) -> None:
        if (cx_count := self.estimate_cx_count(n)) > MAX_CX:
            raise ValueError(
                f"The circuit would have about {cx_count:,} CX gates, and at most {MAX_CX:,} are "
                "built. Use fewer inputs or a lower degree."
            )

    def bind_template(self, n: int, angles: FloatArray | None, measure: bool) -> QuantumCircuit:
        """Return a copy of the cached template, with ``angles`` bound unless they are None.

        Binding parameters is much faster than building the circuit again.
        """
        if n not in self._templates:
            self.check_circuit_size(n)
            n_angles = len(self.compute_angles(*np.ones((2, 2**n))))
            self._templates[n] = self.build_circuit(n, ParameterVector("angle", n_angles))
        template = self._templates[n]
        circuit = template.copy() if angles is None else template.assign_parameters(angles)
        if measure:
            qubits = self.get_measured_qubits(n)
            circuit.add_register(ClassicalRegister(len(qubits), "meas"))
            circuit.measure(qubits, range(len(qubits)))
        return circuit

    def get_device_template(self, n: int) -> QuantumCircuit:
        """Return the parameterized, measured circuit that a device runs."""
        return self.bind_template(n, None, measure=True)

    def decode_frequencies(self, frequencies: FloatArray, is_mitigated: bool) -> FloatArray:
        """Decode a device's frequencies, from which its readout errors may have been removed."""
        return self.decode_probability(frequencies)

    def compute_cost(self, n: int) -> Cost:
        """Return ``hardware.cost`` of the circuit for generic u and v, where no angle is 0."""
        if n not in self._costs:
            self.check_circuit_size(n)
            angles = self.compute_angles(*np.random.default_rng(0).normal(size=(2, 2**n)))
            self._costs[n] = cost(self.build_circuit(n, angles.tolist()))
        return self._costs[n]

    def sample_values(self, values: FloatArray, shots: int, rng: np.random.Generator) -> FloatArray:
        """Return what ``shots`` runs decode to, for circuits whose exact results are ``values``."""
        frequencies = sample_frequencies(self.compute_probability(values), shots, rng)
        return np.asarray(self.decode_probability(frequencies))

    def count_shots(self, error: float, values: FloatArray | None = None) -> int:
        """Return the shots for a standard error, at the worst of ``values`` or else of all z."""
        if values is None:
            values = np.clip([self.noisiest_value], self.low, self.high)
        return max(1, math.ceil(np.max(self.compute_variance(values)) / error**2))
