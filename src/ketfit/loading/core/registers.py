"""Distributions of a circuit's registers, at sizes where no dense vector exists.

Each variable has one register, and the first takes the lowest qubits. An *index* is the integer in
one register, so a basis state is a row of one index per variable.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ketfit._core.arrays import ComplexArray, FloatArray, GenericArray, IntArray
from ketfit.loading.core.measurement import sample_states


class RegisterWeights(Protocol):
    """A probability for each basis state, as a loader's target has."""

    @property
    def qubits(self) -> tuple[int, ...]: ...

    def compute_log_probabilities(self, indices: IntArray) -> FloatArray: ...

    def compute_probabilities(self, n_dropped_qubits: int = 0) -> FloatArray:
        """Return the dense vector, summed over the first variable's lowest ``n_dropped_qubits``."""

    def compute_product_means(self, factors: Sequence[ComplexArray]) -> ComplexArray | None:
        """Return E[prod_k factors[k][index_k]] exactly, or None if that is intractable.

        ``factors[k]`` has shape (2^qubits[k], products), and the result (products,).
        """


class RegisterDistribution(RegisterWeights, Protocol):
    """Probabilities that can also be sampled, as a circuit's measurements."""

    @property
    def uniform_count(self) -> int:
        """The uniform numbers that one sample takes."""

    def sample_indices(self, uniforms: FloatArray) -> IntArray:
        """Invert cumulative distributions: shape (rows, uniform_count) to (rows, variables)."""


@dataclass(frozen=True)
class DenseDistribution:
    """A ``RegisterDistribution`` with one stored probability per basis state."""

    qubits: tuple[int, ...]
    probabilities: FloatArray
    uniform_count: int = 1

    def sample_indices(self, uniforms: FloatArray) -> IntArray:
        return split_states(sample_states(self.probabilities, uniforms[:, 0]), self.qubits)

    def compute_log_probabilities(self, indices: IntArray) -> FloatArray:
        states = (indices << compute_offsets(self.qubits)).sum(axis=1)
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.probabilities[states]))

    def compute_probabilities(self, n_dropped_qubits: int = 0) -> FloatArray:
        return np.asarray(self.probabilities.reshape(-1, 2**n_dropped_qubits).sum(axis=1))

    def compute_product_means(self, factors: Sequence[ComplexArray]) -> None:
        return None


def compute_offsets(qubits: Sequence[int]) -> IntArray:
    """Return the lowest qubit of each register."""
    return np.cumsum([0, *qubits[:-1]], dtype=np.int64)


def split_states(states: IntArray, qubits: Sequence[int]) -> IntArray:
    """Return the indices, of shape (rows, variables), of basis states given as integers."""
    return np.asarray((states[:, None] >> compute_offsets(qubits)) & (2 ** np.array(qubits) - 1))


def convert_bits_to_indices(bits: GenericArray, qubits: Sequence[int]) -> IntArray:
    """Return the indices of measured bits, of shape (rows, qubits). Further bits are ignored."""
    weights = np.concatenate([2 ** np.arange(count) for count in qubits])
    return np.add.reduceat(bits[:, : len(weights)] * weights, compute_offsets(qubits), axis=1)
