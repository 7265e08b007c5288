"""How a row's components u enter: as the angles of a product state, or as local detunings."""

import numpy as np

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit.reservoir.core.encodings import compute_tensor_product
from ketfit.reservoir.core.hamiltonians import Hamiltonian
from ketfit.reservoir.core.paulis import build_pauli_label

# The components that each qubit can take.
COMPONENTS_PER_QUBIT = {"angle": 1, "dense": 2, "field": 1}


def compute_bloch_angles(
    encoding: str, inputs: FloatArray, n_qubits: int
) -> tuple[FloatArray, FloatArray]:
    """Return each qubit's polar and azimuthal angle, of shape (rows, n_qubits).

    Too few components are repeated, so that every angle depends on the row.
    """
    repeated = np.pi / 2 * inputs[:, np.arange(2 * n_qubits) % inputs.shape[1]]
    zeros = np.zeros((len(inputs), n_qubits))
    return (
        zeros if encoding == "field" else np.pi / 2 - repeated[:, :n_qubits],
        repeated[:, n_qubits:] if encoding == "dense" else zeros,
    )


def prepare_states(encoding: str, inputs: FloatArray, n_qubits: int) -> GenericArray:
    """Return the initial state vectors, which are real unless the encoding is dense."""
    polar, azimuth = compute_bloch_angles(encoding, inputs, n_qubits)
    phases = np.exp(1j * azimuth) if encoding == "dense" else 1
    factors = np.stack([np.cos(polar / 2), phases * np.sin(polar / 2)], axis=-1)
    # Two halves keep the inner loop of the last and largest product long.
    low, high = map(compute_tensor_product, np.split(factors, [n_qubits // 2], axis=1))
    return (high[:, :, None] * low[:, None, :]).reshape(len(inputs), -1)


def build_detuning_operators(n_qubits: int, n_channels: int, strength: float) -> list[Hamiltonian]:
    """Return each channel's -strength * n = strength * Z / 2, up to a constant, on its qubits."""
    return [
        [
            (build_pauli_label(n_qubits, "Z", [qubit]), strength / 2)
            for qubit in range(channel, n_qubits, n_channels)
        ]
        for channel in range(n_channels)
    ]
