"""Measurements of density matrices in random Pauli bases."""

import numpy as np
from scipy.linalg import hadamard

from ketfit._core.arrays import ComplexArray, FloatArray, IntArray

# Tr(P rho) for P = I, X, Y and Z, from one qubit's entries 00, 01, 10 and 11.
_TO_PAULI_BASIS = np.array([[1, 0, 0, 1], [0, 1, 1, 0], [0, 1j, -1j, 0], [1, 0, 0, -1]])
_MAX_CHUNK_ENTRIES = 2**18


def sample_snapshots(
    states: ComplexArray, n_snapshots: int, readout_error: float, rng: np.random.Generator
) -> IntArray:
    """Return (rows, 2, snapshots, qubits): the basis, 0 to 2 for X, Y and Z, and then the bit."""
    dimension = states.shape[-1]
    n_qubits = dimension.bit_length() - 1
    qubits = np.arange(n_qubits)
    signs = hadamard(dimension, float) / dimension
    # For each subset of the qubits, the weight of each qubit's letter in a Pauli string's index.
    weights = (np.arange(dimension) >> qubits[:, None] & 1) * 4.0 ** qubits[:, None]
    coefficients = _compute_pauli_coefficients(states, n_qubits)
    n_samples = len(states) * n_snapshots
    bases = rng.integers(3, size=(n_samples, n_qubits), dtype=np.int8)
    variates = rng.random((n_samples, 1))
    outcomes = np.empty((n_samples, 1), int)
    for rows in np.array_split(
        np.arange(n_samples), 1 + n_samples * dimension // _MAX_CHUNK_ENTRIES
    ):
        # A distribution is the Walsh-Hadamard transform of the strings that its basis measures.
        strings = ((bases[rows] + 1.0) @ weights).astype(int)
        probabilities = coefficients[rows[:, None] // n_snapshots, strings] @ signs
        outcomes[rows, 0] = np.sum(probabilities.cumsum(axis=1)[:, :-1] <= variates[rows], axis=1)
    bits = (outcomes >> qubits & 1).astype(np.int8)
    if readout_error:
        bits ^= rng.random(bits.shape) < readout_error
    return np.stack([bases, bits]).reshape(2, len(states), n_snapshots, -1).swapaxes(0, 1)


def _compute_pauli_coefficients(states: ComplexArray, n_qubits: int) -> FloatArray:
    """Return Tr(P rho) for all strings, whose index has qubit 0 as its lowest base-4 digit."""
    values = states
    for n_remaining in reversed(range(n_qubits)):
        size = 2**n_remaining
        pairs = values.reshape(-1, 2, size, 2, size).swapaxes(2, 3)
        values = _TO_PAULI_BASIS @ pairs.reshape(-1, 4, size**2)
    return values.real.reshape(len(states), -1)
