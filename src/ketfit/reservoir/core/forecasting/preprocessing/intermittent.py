"""The distribution of an intermittent series: zero, or else a size like those observed.

The models forecast the mean. At r times the historical mean, a value is positive with probability
1 - (1 - p)^r, for the historical probability p, and the sizes are scaled to give that mean.
"""

from typing import TypedDict

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.reservoir.core.forecasting.preprocessing.seasonality import (
    compute_autoregression_residuals,
)

_MIN_ZERO_FRACTION = 0.2
# The fraction of the variance of "is zero" that the past and the season leave unexplained.
_MIN_UNEXPLAINED_FRACTION = 0.5
_N_SIZE_QUANTILES = 101


class Occurrence(TypedDict):
    """Model files store these keys."""

    probability: float  # of a positive value
    sizes: FloatArray  # evenly spaced quantiles of the positive values
    mean_size: float
    is_integer: bool


def fit_occurrence(values: FloatArray, season: int) -> Occurrence | None:
    """Return None unless many of ``values`` (NaN if missing) are zero, at unpredictable times."""
    observed = values[~np.isnan(values)]
    probability = float(np.mean(observed > 0))
    if observed.min() != 0 or not 0 < probability <= 1 - _MIN_ZERO_FRACTION:
        return None
    indicator = np.where(np.isnan(values), probability, values > 0)
    residuals = compute_autoregression_residuals(indicator[None], 1, season)
    variance = np.sum(residuals**2) / (residuals.size - season)
    if variance < _MIN_UNEXPLAINED_FRACTION * indicator[1:].var():
        return None
    sizes = np.sort(observed[observed > 0])
    mean_size = float(sizes.mean())
    if is_integer := bool(np.all(sizes == np.rint(sizes))):
        # Each count k is spread over (k - 1, k], which interpolates the distribution function.
        first = np.searchsorted(sizes, sizes)
        sizes -= 1 - (np.arange(len(sizes)) - first + 0.5) / (
            np.searchsorted(sizes, sizes, "right") - first
        )
    return Occurrence(
        probability=probability,
        sizes=np.quantile(sizes, np.linspace(0, 1, _N_SIZE_QUANTILES)),
        mean_size=mean_size,
        is_integer=is_integer,
    )


def compute_median(occurrence: Occurrence, means: FloatArray) -> FloatArray:
    median = _compute_quantile(occurrence, means, 0.5)
    return np.ceil(median) if occurrence["is_integer"] else median


def compute_interval(
    occurrence: Occurrence, means: FloatArray, level: float
) -> tuple[FloatArray, FloatArray]:
    """Return bounds whose coverage is nearest to ``level``. No value falls below a bound of 0."""
    tail = (1 - level) / 2
    lower = _compute_quantile(occurrence, means, tail)
    upper = _compute_quantile(occurrence, means, np.where(lower > 0, 1 - tail, level))
    return (np.ceil(lower), np.rint(upper)) if occurrence["is_integer"] else (lower, upper)


def _compute_quantile(
    occurrence: Occurrence, means: FloatArray, probability: FloatArray | float
) -> FloatArray:
    ratios = np.maximum(means / (occurrence["probability"] * occurrence["mean_size"]), 1e-12)
    positive_probability = -np.expm1(ratios * np.log1p(-occurrence["probability"]))
    ranks = 1 - (1 - probability) / positive_probability
    sizes = np.interp(ranks, np.linspace(0, 1, len(occurrence["sizes"])), occurrence["sizes"])
    relative_means = ratios * occurrence["probability"]
    max_sizes = occurrence["sizes"][-1] * np.maximum(relative_means, 1)
    return np.where(
        ranks > 0, np.minimum(sizes * relative_means / positive_probability, max_sizes), 0
    )
