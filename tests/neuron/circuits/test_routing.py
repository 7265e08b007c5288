"""The noisy simulation of a routed circuit, against Qiskit's density matrices."""

import numpy as np
from qiskit.quantum_info import DensityMatrix, Kraus, pauli_basis

from ketfit.hardware import DeviceNoise
from ketfit.neuron import approximate
from ketfit.neuron.circuits.noisy import route_neuron


def create_depolarising_channel(error, n_qubits):
    weights = np.full(4**n_qubits, error / 4**n_qubits)
    weights[0] += 1 - error
    return Kraus(
        list(np.sqrt(weights)[:, None, None] * pauli_basis(n_qubits).to_matrix(array=True))
    )


def test_simulation_matches_kraus_operators():
    line = [(0, 1), (1, 2), (2, 3)]
    noise = DeviceNoise(two_qubit_error=0.03, one_qubit_error=0.01, coupling_map=line)
    template = route_neuron(tuple(approximate("tanh", gain=3, degree=3).chebyshev), 2, noise)
    angles = np.random.default_rng(0).normal(size=(2, template.circuit.num_parameters))
    pulse_channel = create_depolarising_channel(1 - np.sqrt(0.99), 1)
    channels = {"cz": create_depolarising_channel(0.03, 2), "sx": pulse_channel, "x": pulse_channel}
    expected = []
    for row in angles:
        circuit = template.circuit.assign_parameters(row)
        state = DensityMatrix.from_int(0, 2**circuit.num_qubits)
        for instruction in circuit.data:
            qubits = [circuit.find_bit(qubit).index for qubit in instruction.qubits]
            if instruction.name == "measure":
                expected.append(2 * state.probabilities(qubits)[0] - 1)
                continue
            state = state.evolve(instruction.operation, qubits)
            if instruction.name in channels:
                state = state.evolve(channels[instruction.name], qubits)
    np.testing.assert_allclose(template.simulate_z(angles)[0], expected, atol=1e-5)
