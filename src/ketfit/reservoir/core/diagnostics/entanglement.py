"""Entropy and negativity of density matrices (rows, d, d), for a subset of their qubits."""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr

from ketfit._core.arrays import ComplexArray, FloatArray
from ketfit.reservoir.core.hamiltonians import permute_qubits


def compute_entropies(states: ComplexArray, qubits: Sequence[int]) -> FloatArray:
    """Return the von Neumann entropy of ``qubits``, in bits."""
    reduced = np.einsum("raiaj->rij", _split_qubits(states, qubits))
    return np.asarray(entr(np.linalg.eigvalsh(reduced).clip(0, 1)).sum(axis=1) / np.log(2))


def compute_negativities(states: ComplexArray, qubits: Sequence[int]) -> FloatArray:
    """Return log2 of the trace norm, after transposing ``qubits``."""
    transposed = _split_qubits(states, qubits).swapaxes(2, 4).reshape(states.shape)
    return np.asarray(np.log2(np.abs(np.linalg.eigvalsh(transposed)).sum(axis=1)).clip(0))


def _split_qubits(states: ComplexArray, qubits: Sequence[int]) -> ComplexArray:
    """Return the shape (rows, others, qubits, others, qubits)."""
    dimension = states.shape[-1]
    others = [qubit for qubit in range(dimension.bit_length() - 1) if qubit not in qubits]
    sizes = (2 ** len(others), 2 ** len(qubits))
    return permute_qubits(states, [*qubits, *others]).reshape(-1, *sizes, *sizes)
