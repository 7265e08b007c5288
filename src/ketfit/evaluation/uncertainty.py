"""The standard error of a score, or of a paired difference, over held-out data and repeats."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray, IntArray


class StandardError(NamedTuple):
    value: float
    degrees_of_freedom: float


def compute_fold_values(row_values: ArrayLike, fold_indices: IntArray) -> FloatArray:
    """Return one value per fold, whose mean is that of ``row_values``.

    Equal folds give their means. For unequal ones, each fold's deviation is weighted by its size,
    so the values' standard error is the cluster-robust one. Empty folds are omitted.
    """
    values = np.asarray(row_values, float)
    mean = values.mean()
    with np.errstate(invalid="ignore"):
        sums = np.bincount(fold_indices, values - mean)[np.bincount(fold_indices) > 0]
    return np.asarray(mean + sums * len(sums) / len(values))


def estimate_standard_error(
    parts: FloatArray, repeat_indices: IntArray | None, overlap: float
) -> StandardError | None:
    """Return the standard error of the mean of ``parts``, or None if they give no estimate.

    The arguments are those of ``Score``. The variance is the sum of a term for the held-out data
    and one for the repeats, with Satterthwaite's degrees of freedom. For repeats on different
    splits it is the corrected resampled variance of Nadeau and Bengio (2003), bounded from below
    by the variance that the folds imply.
    """
    if len(parts) < 2 or not np.isfinite(parts).all():
        return None
    if np.ptp(parts) == 0:  # rounding in the mean would give 1e-17
        return StandardError(0.0, len(parts) - 1)
    scale = np.abs(parts).max()  # divided out before squaring, to avoid overflow
    indices = np.zeros(len(parts), int) if repeat_indices is None else repeat_indices
    repeats = np.split(parts / scale, np.flatnonzero(np.diff(indices)) + 1)
    n_repeats = len(repeats)
    repeat_variance = _compute_variance(np.array([folds.mean() for folds in repeats]))
    n_folds = min(map(len, repeats))
    if overlap == 1 or n_repeats == 1:
        data_term = _compute_variance(np.mean(repeats, axis=0)) / n_folds
        repeat_term = repeat_variance / n_repeats
    else:
        split_variance = np.mean([_compute_variance(folds) / len(folds) for folds in repeats])
        factor = 1 / n_repeats + overlap / (1 - overlap)
        data_term = factor * (1 - overlap) * float(split_variance)
        repeat_term = max(0.0, factor * repeat_variance - data_term)
    variance = data_term + repeat_term
    if variance == 0:
        return StandardError(0.0, len(parts) - 1)
    inverse_freedom = (data_term / variance) ** 2 / max(n_folds - 1, 1)
    inverse_freedom += (repeat_term / variance) ** 2 / max(n_repeats - 1, 1)
    return StandardError(float(scale * np.sqrt(variance)), 1 / inverse_freedom)


def _compute_variance(values: FloatArray) -> float:
    return float(values.var(ddof=1)) if len(values) > 1 else 0.0
