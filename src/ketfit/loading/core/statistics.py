"""The moments, tail quantiles and correlations of a distribution on a grid."""

import math
from itertools import combinations

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.loading.core.discretization.grid import Grid

# By name, one value for each variable, or for each pair of variables. Lengths are in bins.
type Statistics = dict[str, FloatArray]

_QUANTILE_LEVELS = {"1% quantile": 0.01, "99% quantile": 0.99}
_LENGTHS = ("mean", "standard deviation", *_QUANTILE_LEVELS)
# In bins. A smaller standard deviation is the rounding error of a constant.
_MIN_DEVIATION = 1e-6


def compute_statistics(grid: Grid, probabilities: FloatArray) -> Statistics:
    """Return the statistics. Those that divide by a standard deviation of 0 are NaN."""
    table = grid.reshape_by_variable(probabilities)
    axes = set(range(table.ndim))
    rows = []
    standard_values = []
    for variable, size in enumerate(grid.shape):
        marginal = table.sum(axis=tuple(axes - {variable}))
        bins = np.arange(size)
        mean = marginal @ bins
        deviation = math.sqrt(marginal @ (bins - mean) ** 2)
        values = (bins - mean) / (deviation if deviation > _MIN_DEVIATION else math.nan)
        standard_values.append(values)
        quantiles = [_compute_quantile(marginal, level) for level in _QUANTILE_LEVELS.values()]
        rows.append([mean, deviation, marginal @ values**3, marginal @ values**4, *quantiles])
    names = ["mean", "standard deviation", "skewness", "kurtosis", *_QUANTILE_LEVELS]
    statistics = dict(zip(names, np.array(rows).T, strict=True))
    if correlations := [
        standard_values[i] @ table.sum(axis=tuple(axes - {i, j})) @ standard_values[j]
        for i, j in combinations(range(table.ndim), 2)
    ]:
        statistics["correlation"] = np.array(correlations)
    return statistics


def compute_errors(actual: Statistics, expected: Statistics) -> dict[str, float]:
    """Return the mean absolute errors, with lengths in the standard deviations of ``expected``."""
    deviations = expected["standard deviation"]
    units = np.where(deviations > _MIN_DEVIATION, deviations, np.nan)
    return {
        name: float(np.mean(np.abs(actual[name] - values) / (units if name in _LENGTHS else 1)))
        for name, values in expected.items()
    }


def _compute_quantile(marginal: FloatArray, level: float) -> float:
    """Return the quantile in bins, with each bin's mass uniform within the bin."""
    cumulative = marginal.cumsum()
    index = int(cumulative.searchsorted(level))
    return float(index + 0.5 - (cumulative[index] - level) / marginal[index])
