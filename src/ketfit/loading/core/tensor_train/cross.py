"""Tensor cross interpolation: a tensor train from a few fibers of a function of many indices."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.svd import compute_svd
from ketfit.loading.core.tensor_train.train import Cores

# Maps indices of shape (rows, modes) to one value per row.
type TensorFunction = Callable[[IntArray], FloatArray]

# Pivots for each basis function. Least squares on more pivots is more stable than interpolation.
_OVERSAMPLING = 1.5
_MIN_SINGULAR_VALUE = 1e-6


@dataclass(frozen=True)
class _Pivots:
    """Indices of the modes on one side of a bond, and an orthonormal basis's values at them.

    The values are multiplied by the weights of least squares.
    """

    indices: IntArray
    weights: FloatArray
    values: FloatArray


class CrossInterpolation:
    """Sweeps over one mode at a time, in alternating directions.

    The bases on both sides of a bond are orthonormal, so each SVD truncates in the Euclidean norm
    of the whole tensor. Ranks grow by the fibers through points that the caller supplies.
    """

    def __init__(self, mode_sizes: Sequence[int]) -> None:
        self._mode_sizes = list(mode_sizes)
        self._is_reversed = False
        self._rng = np.random.default_rng(0)
        # The pivots beyond each bond in the direction of the next sweep, nearest mode last.
        self._pivots = [
            _Pivots(np.empty((0, len(mode_sizes) - mode), np.int64), np.empty(0), np.empty((0, 0)))
            for mode in range(1, len(mode_sizes))
        ]

    def run_sweep(self, function: TensorFunction, points: IntArray, max_rank: int) -> Cores:
        """Return a train, after adding up to one basis function to each bond for each point."""
        order = slice(None, None, -1 if self._is_reversed else 1)
        left = end = _Pivots(np.empty((1, 0), np.int64), np.ones(1), np.ones((1, 1)))
        cores: Cores = []
        new_pivots = []
        for mode, size in enumerate(self._mode_sizes[order]):
            is_last = mode == len(self._pivots)
            right = end if is_last else self._pivots[mode]
            prefixes = _combine_indices(left.indices, np.arange(size)[:, None])
            suffixes = right.indices[:, ::-1]
            if not is_last:
                suffixes = np.vstack([suffixes, np.unique(points[:, order][:, mode + 1 :], axis=0)])
            values = function(_combine_indices(prefixes, suffixes)[:, order])
            fibers = (
                np.linalg.pinv(left.values) * left.weights @ values.reshape(len(left.indices), -1)
            )
            fibers = fibers.reshape(-1, len(suffixes))
            basis = fibers if is_last else _select_basis(fibers, right, max_rank)
            cores.append(basis.reshape(-1, size, basis.shape[1]))
            if not is_last:
                candidates = np.tensordot(left.values, cores[-1], 1).reshape(len(prefixes), -1)
                rows, factors = _sample_rows(candidates, self._rng)
                weights = factors * left.weights[rows // size]
                left = _Pivots(prefixes[rows], weights, factors[:, None] * candidates[rows])
                new_pivots.append(left)
        self._pivots = new_pivots[::-1]
        self._is_reversed = not self._is_reversed
        return cores if self._is_reversed else [core.T for core in cores[::-1]]


def _combine_indices(first: IntArray, second: IntArray) -> IntArray:
    return np.hstack([np.repeat(first, len(second), axis=0), np.tile(second, (len(first), 1))])


def _select_basis(fibers: FloatArray, pivots: _Pivots, max_rank: int) -> FloatArray:
    """Return orthonormal columns that span the pivots' fibers, and then the new points' fibers."""
    n_pivots = len(pivots.indices)
    coefficients = fibers[:, :n_pivots] * pivots.weights @ np.linalg.pinv(pivots.values).T
    new_fibers = fibers[:, n_pivots:]
    # A new fiber counts as much as one of many samples would.
    new_fibers = new_fibers / np.maximum(np.linalg.norm(new_fibers, axis=0), 1e-300) / 30
    columns = np.hstack([coefficients / (np.linalg.norm(coefficients) or 1), new_fibers])
    basis, values, _ = compute_svd(columns)
    rank = np.count_nonzero(values > _MIN_SINGULAR_VALUE * values[0])
    return np.asarray(basis[:, : np.clip(rank, 1, max_rank)])


def _sample_rows(matrix: FloatArray, rng: np.random.Generator) -> tuple[IntArray, FloatArray]:
    """Return rows and weights whose weighted sums of squares estimate those over all rows.

    Each round samples rows in proportion to the volume that they span, which includes each with a
    probability equal to its leverage. Rows of maximum volume would all lie near the peaks, and
    would amplify the errors there in every tail.
    """
    basis = np.linalg.qr(matrix)[0]
    rank = basis.shape[1]
    n_rows = math.ceil(_OVERSAMPLING * rank)
    leverages = np.einsum("ij,ij->i", basis, basis)
    rows = []
    for step in range(n_rows):
        if step % rank == 0:
            residuals = basis.copy()
        cumulative = np.einsum("ij,ij->i", residuals, residuals).cumsum()
        rows.append(int(cumulative.searchsorted(rng.random() * cumulative[-1], side="right")))
        direction = residuals[rows[-1]] / np.linalg.norm(residuals[rows[-1]])
        residuals -= np.outer(residuals @ direction, direction)
    distinct_rows, counts = np.unique_counts(rows)
    return distinct_rows, np.sqrt(counts * rank / n_rows / leverages[distinct_rows])
