"""The data re-uploading circuit in Qiskit. Its ``shape`` is (layers, rotations, qubits)."""

import math
from functools import lru_cache

import numpy as np
lazy from qiskit import ClassicalRegister, QuantumCircuit
lazy from qiskit.circuit import ParameterVector

from ketfit.hardware.noise import DeviceNoise
from ketfit.neuron.circuits.routing import RoutedTemplate, route_template
from ketfit.neuron.core.attenuation import Attenuation
from ketfit.neuron.core.reuploading import Simulation

_N_CALIBRATION_INPUTS = 32


def build_template(shape: tuple[int, ...], measure: bool) -> QuantumCircuit:
    """Return the circuit with one parameter for each angle, in row-major order."""
    n_layers, n_rotations, n_qubits = shape
    angles = iter(ParameterVector("angle", math.prod(shape)))
    circuit = QuantumCircuit(n_qubits)
    for layer in range(n_layers):
        if layer:
            for qubit in [*range(0, n_qubits - 1, 2), *range(1, n_qubits - 1, 2)]:
                circuit.cz(qubit, qubit + 1)
        for rotation, qubit in np.ndindex(n_rotations, n_qubits):
            (circuit.rz if rotation % 2 else circuit.ry)(next(angles), qubit)
    if measure:
        circuit.add_register(ClassicalRegister(n_qubits, "meas"))
        circuit.measure(range(n_qubits), range(n_qubits))
    return circuit


@lru_cache(maxsize=16)
def route_classifier(shape: tuple[int, ...], noise: DeviceNoise) -> RoutedTemplate:
    return route_template(build_template(shape, measure=True), noise)


@lru_cache(maxsize=16)
def fit_attenuations(shape: tuple[int, ...], noise: DeviceNoise) -> tuple[Attenuation, ...]:
    """Return each qubit's attenuation, from a simulation at random angles."""
    angles = np.random.default_rng(0).normal(scale=0.5, size=(*shape, _N_CALIBRATION_INPUTS))
    rows = angles.reshape(-1, _N_CALIBRATION_INPUTS).T
    return tuple(route_classifier(shape, noise).fit_attenuations(rows, Simulation(angles).z_values))
