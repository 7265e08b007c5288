"""Distances between two distributions on the same grid. Logarithms are natural."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr

from ketfit._core.arrays import FloatArray
from ketfit.loading.core.validation import check_weights


def relative_entropy(p: ArrayLike, q: ArrayLike) -> float:
    """KL(p || q) = sum p log(p / q). It is infinite if q is 0 where p is not.

    >>> round(relative_entropy([1, 0], [1, 1]), 4), relative_entropy([1, 1], [1, 0])
    (0.6931, inf)
    """
    return _compute_divergence(*_normalize_pair(p, q))


def total_variation(p: ArrayLike, q: ArrayLike) -> float:
    """sum |p - q| / 2: the maximum error in the probability of any event."""
    return _compute_half_norm(np.subtract(*_normalize_pair(p, q)))


def kolmogorov_smirnov(p: ArrayLike, q: ArrayLike) -> float:
    """The maximum difference between the cumulative distributions. Each axis is a variable."""
    return _compute_max_cumulative_sum(np.subtract(*_normalize_pair(p, q)))


def compute_distances(
    target: FloatArray, model: FloatArray, shape: Sequence[int]
) -> dict[str, float]:
    """Return every distance, for flat distributions on a grid of this ``shape``."""
    target = target / target.sum()
    model = model / model.sum()
    difference = target - model
    return {
        "relative_entropy": _compute_divergence(target, model),
        "reverse_relative_entropy": _compute_divergence(model, target),
        "total_variation": _compute_half_norm(difference),
        "kolmogorov_smirnov": _compute_max_cumulative_sum(difference.reshape(shape, order="F")),
    }


def _normalize_pair(p: ArrayLike, q: ArrayLike) -> tuple[FloatArray, FloatArray]:
    first = check_weights("p", p)
    second = check_weights("q", q)
    if first.shape != second.shape:
        raise ValueError(f"p and q must have one shape, got {first.shape} and {second.shape}.")
    return first / first.sum(), second / second.sum()


def _compute_divergence(p: FloatArray, q: FloatArray) -> float:
    return max(float(rel_entr(p, q).sum()), 0.0)


def _compute_half_norm(difference: FloatArray) -> float:
    return float(np.abs(difference).sum() / 2)


def _compute_max_cumulative_sum(difference: FloatArray) -> float:
    for axis in range(difference.ndim):
        difference = difference.cumsum(axis)
    return float(np.abs(difference).max())
