"""An implicit vector x = sum_i y_i A_i, a linear combination of a few rows of a matrix."""

import math

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.rng import RandomState
from ketfit.sampling.core.access.estimation import DEFAULT_ERROR, compute_stopping_sum, resolve_rng
from ketfit.sampling.core.access.sources import Source
from ketfit.sampling.core.access.vector import MAX_EXACT_LENGTH, Vector
from ketfit.sampling.core.storage.stored_matrix import BLOCK_SIZE, split_range

# Rejection sampling fails once this many trials show a lower acceptance rate than the minimum.
_MIN_TRIALS_TO_FAIL = 200_000
_MAX_TRIALS_PER_SAMPLE = 10**5
_MAX_BATCH_SIZE = 2**17


def combine_rows(
    source: Source, rows: IntArray, weights: FloatArray, columns: IntArray
) -> FloatArray:
    """Return A[rows, columns]' weights, one block at a time."""
    result = np.empty((len(columns), *weights.shape[1:]))
    for chunk in split_range(len(columns), BLOCK_SIZE // len(rows)):
        result[chunk] = source.read_block(rows, columns[chunk]).T @ weights
    return result


class RowCombination(Vector):
    """Entries are sums over the rows, and indices come from rejection sampling.

    A trial samples row i with probability |y_i| |A_i| / U, where U is the sum of those products,
    and then column j within it. Accepting with probability

        p_j = x_j² / (U sum_i |y_i| A_ij² / |A_i|)

    gives j with probability x_j² / |x|² exactly. The mean of p_j is |x|² / U², hence the norm.
    """

    def __init__(self, source: Source, rows: IntArray, weights: FloatArray) -> None:
        self.shape = (source.shape[1],)
        self._source = source
        self._rows = rows
        self._weights = weights

    def sample_outside(self, row: int | None, size: int, rng: np.random.Generator) -> IntArray:
        """Sample only among the columns in which ``row`` of the matrix is zero."""
        accepted: list[IntArray] = [np.empty(0, np.int64)]
        n_accepted = 0
        n_trials = 0
        expected_accepted = 0.0
        while n_accepted < size:
            batch_size = _choose_batch_size(size - n_accepted, expected_accepted, n_trials)
            columns, probabilities, _ = self._propose_columns(batch_size, rng)
            if row is not None:
                probabilities[self._source.read_block(np.array([row]), columns)[0] != 0] = 0
            accepted.append(columns[rng.random(batch_size) < probabilities])
            n_accepted += len(accepted[-1])
            n_trials += batch_size
            expected_accepted += float(probabilities.sum())
        return np.concatenate(accepted)[:size]

    def _query_entries(self, indices: IntArray) -> FloatArray:
        return combine_rows(self._source, self._rows, self._weights, indices)

    def _sample_indices(self, size: int, rng: np.random.Generator) -> IntArray:
        return self.sample_outside(None, size, rng)

    def _estimate_norm(self, error: float | None, failure: float, rng: RandomState) -> float:
        if not self._weights.any():
            return 0.0
        if error is None and len(self) <= MAX_EXACT_LENGTH:
            return float(np.linalg.norm(self.to_array()))
        error = DEFAULT_ERROR if error is None else error
        rng = resolve_rng(rng)
        stopping_sum = compute_stopping_sum(error * (2 - error), failure)
        total = 0.0
        n_trials = 0
        while True:
            batch_size = _choose_batch_size(stopping_sum - total, total, n_trials)
            _, probabilities, norm_bound = self._propose_columns(batch_size, rng)
            cumulative = total + np.cumsum(probabilities)
            if cumulative[-1] >= stopping_sum:
                n_trials += 1 + int(np.searchsorted(cumulative, stopping_sum))
                return norm_bound * math.sqrt(stopping_sum / n_trials)
            total = cumulative[-1]
            n_trials += batch_size

    def _propose_columns(
        self, size: int, rng: np.random.Generator
    ) -> tuple[IntArray, FloatArray, float]:
        """Return proposed columns, the acceptance probability of each, and U."""
        row_norms = np.sqrt(self._source.get_squared_norms(self._rows))
        term_norms = np.abs(self._weights) * row_norms
        if (norm_bound := float(term_norms.sum())) == 0:
            raise ValueError("The vector is all zero, so there is nothing to sample.")
        rows = rng.choice(self._rows, size, p=term_norms / norm_bound)
        columns = self._source.sample_columns(rows, rng)
        distinct_columns, inverse = np.unique(columns, return_inverse=True)
        envelope_weights = np.divide(
            norm_bound * np.abs(self._weights),
            row_norms,
            where=term_norms > 0,
            out=np.zeros_like(term_norms),
        )
        probabilities = np.empty(len(distinct_columns))
        for chunk in split_range(len(distinct_columns), BLOCK_SIZE // len(self._rows)):
            block = self._source.read_block(self._rows, distinct_columns[chunk])
            probabilities[chunk] = (self._weights @ block) ** 2 / (envelope_weights @ block**2)
        return columns, probabilities[inverse], norm_bound


def _choose_batch_size(n_remaining: float, expected_accepted: float, n_trials: int) -> int:
    """Return enough trials for ``n_remaining`` acceptances, at the rate observed so far."""
    if n_trials >= _MIN_TRIALS_TO_FAIL and expected_accepted * _MAX_TRIALS_PER_SAMPLE < n_trials:
        raise ValueError(
            f"Rejection sampling failed after {n_trials:,} trials: under 1 in "
            f"{_MAX_TRIALS_PER_SAMPLE:,} is accepted, because the rows nearly cancel or no allowed "
            "column has weight. Lower the rank, or read the entries with query."
        )
    return int(
        min(_MAX_BATCH_SIZE, 64 + 1.1 * n_remaining * (n_trials + 1) / (expected_accepted + 1))
    )
