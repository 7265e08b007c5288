"""The folded circuit on a noisy device: routed, with its attenuation divided out."""

from functools import lru_cache

import numpy as np
lazy from qiskit import QuantumCircuit

from ketfit._core.arrays import FloatArray
from ketfit.hardware.noise import DeviceNoise
from ketfit.neuron.circuits.qsp import QspDesign
from ketfit.neuron.circuits.routing import RoutedTemplate, route_template
from ketfit.neuron.core.approximation.polynomials import Approximation
from ketfit.neuron.core.attenuation import Attenuation
from ketfit.neuron.core.encoding import count_data_qubits

_N_CALIBRATION_INPUTS = 16


class NoisyDesign(QspDesign):
    """A design whose probabilities are those of a device with ``noise``."""

    def __init__(
        self, polynomial: Approximation, noise: DeviceNoise, attenuation: Attenuation
    ) -> None:
        super().__init__(polynomial)
        self.noise = noise
        self.attenuation = attenuation
        self.residual = self.scale * attenuation.residual

    def get_device_template(self, n: int) -> QuantumCircuit:
        return route_neuron(tuple(self.polynomial.chebyshev), n, self.noise).circuit.copy()

    def decode_frequencies(self, frequencies: FloatArray, is_mitigated: bool) -> FloatArray:
        attenuation = self.attenuation.remove_readout_error() if is_mitigated else self.attenuation
        return self.offset + self.scale * attenuation.restore_values(2 * frequencies - 1)

    def compute_variance(self, values: FloatArray) -> FloatArray:
        z_values = (values - self.offset) / self.scale
        return self.scale**2 * self.attenuation.compute_variance(z_values)

    def sample_values(self, values: FloatArray, shots: int, rng: np.random.Generator) -> FloatArray:
        z_values = (values - self.offset) / self.scale
        return self.offset + self.scale * self.attenuation.sample_values(z_values, shots, rng)


@lru_cache(maxsize=64)
def route_neuron(chebyshev: tuple[float, ...], n: int, noise: DeviceNoise) -> RoutedTemplate:
    design = QspDesign(Approximation(np.array(chebyshev)))
    return route_template(design.bind_template(n, None, measure=True), noise)


@lru_cache(maxsize=64)
def fit_attenuation(chebyshev: tuple[float, ...], n_inputs: int, noise: DeviceNoise) -> Attenuation:
    """Simulate a neuron for random inputs and weights whose cosines are evenly spaced."""
    design = QspDesign(Approximation(np.array(chebyshev)))
    n = count_data_qubits(n_inputs, "cosine")
    z = np.linspace(-0.9, 0.9, _N_CALIBRATION_INPUTS)
    bases = np.zeros((len(z), 2**n, 2))
    samples = np.random.default_rng(0).normal(size=(len(z), n_inputs + 1, 2))
    bases[:, : n_inputs + 1] = np.linalg.qr(samples).Q
    bases *= np.where(bases[:, n_inputs, :1] < 0, -1, 1)[:, None]  # the constant input is positive
    u = bases[..., 0]
    v = z[:, None] * u + np.sqrt(1 - z**2)[:, None] * bases[..., 1]
    exact_z = 2 * design.compute_probability(design.polynomial(z)) - 1
    template = route_neuron(chebyshev, n, noise)
    return template.fit_attenuations(design.compute_angles(u, v), exact_z[None])[0]
