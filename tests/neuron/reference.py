"""The reference neuron, and Qiskit's simulation as the oracle."""

import numpy as np
from qiskit.quantum_info import Statevector

X = np.array([0.5, -0.3, 0.8, 0.1])
W = np.array([0.9, -0.7, 0.6, 0.2])
B = 0.4


def simulate_probabilities(circuit):
    return Statevector(circuit).probabilities_dict()
