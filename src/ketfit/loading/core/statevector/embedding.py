"""Complex states as real ones on one more qubit, so that the real simulators can run RZ gates.

The new qubit 0 selects an amplitude's real part or its negated imaginary part. An RZ is then an RY
of that qubit between two CZs, by the same angle.
"""

import numpy as np

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit.loading.core.circuit import RY, RZ, Circuit


def embed_circuit(circuit: Circuit) -> Circuit:
    """Return the circuit of RY and CZ gates that prepares the embedded state."""
    gates = np.where(circuit.gates >= 0, circuit.gates + 1, circuit.gates)
    gates = np.repeat(gates, np.where(gates[:, 1] == RZ, 3, 1), axis=0)
    rows = np.flatnonzero(gates[:, 1] == RZ)
    gates[rows, 1] = 0
    gates[rows[1::3]] = (0, RY)
    return Circuit(circuit.n_qubits + 1, gates, circuit.angles)


def embed_state(state: GenericArray) -> FloatArray:
    return np.stack([state.real, -state.imag], axis=1).ravel()


def extract_state(embedded: FloatArray) -> GenericArray:
    return embedded[::2] - 1j * embedded[1::2]
