"""Ridge regression: the one solver behind every readout, forecast and capacity.

With the centered features X = U S V', the solution is w = V (S^2 + penalty)^-1 V' X' y, so one
decomposition serves all penalties and targets. ``RidgeProblem`` holds it, and is built from the
representation of the data that suits the caller:

- A triangular factor R of [1, X, y] takes constant memory and can be updated. Exact quantum
  features carry signal in directions 1e-8 times smaller than the largest, which R preserves.
- A Gram matrix is the fastest, and batches. It squares the condition number, so it needs a penalty.
- The rows themselves also give leave-one-out predictions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.parallel.threads import map_threads
from ketfit._core.svd import compute_svd

# The candidates of cross-validation, relative to the largest squared singular value.
_RELATIVE_PENALTIES = 10.0 ** np.arange(1, -26, -0.5)
_CHUNK_ROWS = 2048


class Readout(NamedTuple):
    coef: FloatArray  # (..., features, targets)
    intercept: FloatArray  # (..., targets)


@dataclass(frozen=True)
class RidgeProblem:
    """Least squares in the eigenbasis of the centered Gram matrix. Leading axes are a batch."""

    basis: FloatArray  # V: (..., features, rank)
    eigenvalues: FloatArray  # S^2: (..., rank)
    moments: FloatArray  # V' X' y: (..., rank, targets)
    feature_means: FloatArray  # (..., features)
    target_means: FloatArray  # (..., targets)

    @classmethod
    def from_gram(
        cls,
        gram: FloatArray,
        moments: FloatArray,
        feature_means: FloatArray,
        target_means: FloatArray,
    ) -> Self:
        """Decompose ``gram`` = X' X, given ``moments`` = X' y, both for centered X."""
        eigenvalues, basis = np.linalg.eigh(gram)
        eigenvalues = np.maximum(eigenvalues, 0)
        return cls(basis, eigenvalues, basis.mT @ moments, feature_means, target_means)

    @classmethod
    def from_factor(cls, factor: FloatArray, n_features: int) -> Self:
        """Decompose the triangular factor of [1, features, targets]."""
        split = 1 + n_features
        # The first row of R holds the means, and the rest is the factor of the centered columns.
        feature_means, target_means = np.split(factor[0, 1:] / factor[0, 0], [n_features])
        features = factor[1:split, 1:split]
        targets = factor[1:split, split:]
        if _is_well_conditioned(features):
            gram = features.T @ features
            problem = cls.from_gram(gram, features.T @ targets, feature_means, target_means)
        else:
            left, singular_values, right = compute_svd(features)
            moments = singular_values[:, None] * (left.T @ targets)
            problem = cls(right.T, singular_values**2, moments, feature_means, target_means)
        # Centering leaves rounding error in proportion to the uncentered columns' norms.
        noise_floor = 4 * np.finfo(float).eps * np.linalg.norm(factor[:, 1:split], axis=0).max()
        null_mask = problem.eigenvalues <= noise_floor**2
        problem.eigenvalues[null_mask] = 0
        problem.moments[null_mask] = 0
        return problem

    @property
    def max_eigenvalue(self) -> float:
        return float(self.eigenvalues.max())

    def solve_ridge(self, penalty: FloatArray | float) -> Readout:
        """Minimize |y - X w - b|^2 + penalty |w|^2. ``penalty`` broadcasts with the targets."""
        return self._solve_filtered(self.eigenvalues[..., None] + penalty, 0.0)

    def solve_truncated(self, min_singular_value: float) -> Readout:
        """Minimize |y - X w - b|^2 over the singular values above ``min_singular_value``."""
        return self._solve_filtered(self.eigenvalues[..., None], min_singular_value**2)

    def _solve_filtered(self, divisors: FloatArray, threshold: float) -> Readout:
        coef = self.basis @ (self.moments / np.where(divisors > threshold, divisors, np.inf))
        intercept = self.target_means - (self.feature_means[..., None, :] @ coef)[..., 0, :]
        return Readout(coef, intercept)


class RowDecomposition:
    """The thin SVD of centered ``features`` (rows, features), which any targets can share."""

    def __init__(self, features: FloatArray) -> None:
        self.feature_means: FloatArray = features.mean(axis=0)
        centered = features - self.feature_means
        self._left, self._singular_values, self._right = compute_svd(centered)

    def build_problem(self, targets: FloatArray) -> RidgeProblem:
        target_means = targets.mean(axis=0)
        moments = self._singular_values[:, None] * (self._left.T @ (targets - target_means))
        return RidgeProblem(
            self._right.T, self._singular_values**2, moments, self.feature_means, target_means
        )

    def predict_leave_one_out(self, targets: FloatArray, penalties: FloatArray) -> FloatArray:
        """Predict each row from a ridge fit on all others. Returns (penalties, rows, targets)."""
        centered = targets - targets.mean(axis=0)
        eigenvalues = self._singular_values**2
        shrinkage = eigenvalues / (eigenvalues + penalties[:, None])
        residuals = centered - self._left @ (shrinkage[..., None] * (self._left.T @ centered))
        leverages = 1 / len(targets) + shrinkage @ (self._left**2).T
        return np.asarray(targets - residuals / (1 - leverages)[..., None])


def extend_factor(
    factor: FloatArray, features: FloatArray, targets: FloatArray, rows: IntArray, is_noisy: bool
) -> FloatArray:
    """Return the triangular factor after adding these ``rows`` of [1, features, targets].

    Noisy features have no tiny singular values, so the faster Cholesky update is tried first.
    """

    def iterate_chunks() -> Iterator[FloatArray]:
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk = rows[start : start + _CHUNK_ROWS]
            yield np.column_stack([np.ones(len(chunk)), features[chunk], targets[chunk]])

    if is_noisy and len(rows) > 2 * len(factor):
        gram = sum(block.T @ block for block in chain([factor], iterate_chunks()))
        cholesky, status = lapack.dpotrf(gram)
        if status == 0 and _is_well_conditioned(cholesky / np.linalg.norm(cholesky, axis=0)):
            return np.asarray(cholesky)
    return reduce(_append_rows, iterate_chunks(), factor)


def merge_factors(factors: Sequence[FloatArray]) -> FloatArray:
    """Return the triangular factor of the rows of all ``factors`` together."""
    merged = factors[0]
    for factor in factors[1:]:
        merged = _append_rows(merged, factor, is_triangular=True)
    return merged


def cross_validate_penalties(
    fold_factors: Sequence[FloatArray], n_features: int, max_eigenvalue: float, n_threads: int
) -> tuple[FloatArray, FloatArray]:
    """Return each target's best penalty and its squared error, holding out one fold at a time.

    ``max_eigenvalue`` is that of all folds together.
    """
    penalties = max_eigenvalue * _RELATIVE_PENALTIES
    split = 1 + n_features

    def compute_fold_errors(fold: int) -> FloatArray:
        training_factor = merge_factors([*fold_factors[:fold], *fold_factors[fold + 1 :]])
        problem = RidgeProblem.from_factor(training_factor, n_features)
        held_out = fold_factors[fold]
        residuals = (
            held_out[:, :split] @ np.vstack([intercept, coef]) - held_out[:, split:]
            for coef, intercept in map(problem.solve_ridge, penalties)
        )
        return np.array([np.sum(residual**2, axis=0) for residual in residuals])

    errors = np.sum(map_threads(compute_fold_errors, range(len(fold_factors)), n_threads), axis=0)
    # Of the penalties within 0.1% of the least error, the largest is the most robust.
    best = np.argmax(errors <= 1.001 * errors.min(axis=0), axis=0)
    return penalties[best], errors[best, np.arange(len(best))]


def _append_rows(factor: FloatArray, rows: FloatArray, is_triangular: bool = False) -> FloatArray:
    """Return the triangular factor of ``factor`` stacked on ``rows``."""
    block_size = min(32, len(factor))
    result: FloatArray = lapack.dtpqrt(len(rows) * is_triangular, block_size, factor, rows)[0]
    return result


def _is_well_conditioned(factor: FloatArray) -> bool:
    """Return whether the Gram matrix, which is several times faster to use, loses no accuracy."""
    return bool(lapack.dtrcon(factor)[0] > 1e-6)
