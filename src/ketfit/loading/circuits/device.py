"""A simulated noisy device, and a GAN's generator on any device."""

from typing import Any

import numpy as np
lazy from qiskit.circuit import ParameterVector
lazy from qiskit.providers import BackendV2

from ketfit._core.arrays import FloatArray
from ketfit._core.optional_dependencies import import_optional
from ketfit.loading.circuits.conversion import convert_to_qiskit
from ketfit.loading.core.circuit import Circuit
lazy from ketfit.hardware import Batch, Device
lazy from ketfit.hardware.readout_mitigation import project_to_distribution


def create_noisy_device(backend: BackendV2, seed: int, **options: Any) -> Device:
    """Return a device that transpiles for ``backend``, and samples in Aer with its noise model."""
    aer = import_optional(
        "qiskit_aer.primitives", extra="aer", purpose="Simulating a backend's noise"
    )
    return Device(aer.SamplerV2.from_backend(backend, seed=seed), backend, **options)


class DeviceGenerator:
    """A ``Generator`` that submits all of a step's circuits together, so that they queue once."""

    def __init__(self, circuit: Circuit, n_fixed_angles: int, device: Device) -> None:
        self._circuit = circuit
        self._n_fixed_angles = n_fixed_angles
        self._device = device

    def measure_frequencies(self, angles: FloatArray, probabilities: FloatArray) -> FloatArray:
        batch = build_parameter_shift_batch(self._circuit.with_angles(angles), self._n_fixed_angles)
        frequencies = self._device.frequencies(batch)[0]
        self._shifted_frequencies = frequencies[1:].reshape(2, -1, frequencies.shape[1])
        return project_to_distribution(frequencies[0])

    def compute_gradient(self, angles: FloatArray, costs: FloatArray) -> FloatArray:
        raised, lowered = self._shifted_frequencies @ costs
        return np.asarray((raised - lowered) / 2)


def build_parameter_shift_batch(circuit: Circuit, n_fixed_angles: int) -> Batch:
    """Return runs at the circuit's angles, then with each trained one +pi/2, and then -pi/2."""
    trained = circuit.angles[n_fixed_angles:]
    parameters = [
        *circuit.angles[:n_fixed_angles].tolist(),
        *ParameterVector("angle", len(trained)),
    ]
    shifts = np.pi / 2 * np.eye(len(trained))
    values = np.vstack([trained, trained + shifts, trained - shifts])
    return Batch(convert_to_qiskit(circuit, measure=True, angles=parameters), values)
