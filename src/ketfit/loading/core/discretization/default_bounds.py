"""The bounds of a grid, selected from samples or from a distribution."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.loading.core.discretization.distributions import (
    UnivariateDistribution,
    compute_quantiles,
    is_discrete,
)
from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.discretization.grid_parameters import (
    Bounds,
    QubitCounts,
    check_qubits,
    create_grid,
)

# Tail probabilities from 1/4 down to 1e-9, eight per octave. Each is a candidate for a bound.
_TAIL_LEVELS = 2.0 ** -np.linspace(2, 30, 225)
# The default tail is n_values to this power: 1e-6 on 6 qubits, where it balances truncation and
# rounding for a call struck three standard deviations out.
_TAIL_EXPONENT = -10 / 3
_MAX_TAIL = 0.01
# Indices into _TAIL_LEVELS of the central ranges that define the scale: 25% down to 0.8%.
_SCALE_INDICES = np.arange(0, 41, 8)
# Widths in units of scale * sqrt(n_values), so that more qubits improve both range and resolution.
_PREFERRED_WIDTH = 2.7
_MAX_WIDTH = 6.4
# In units of scale. It applies from _MIN_RESOLVED_VALUES values up.
_MAX_STEP = 0.8
_MIN_RESOLVED_VALUES = 8
# The tail probability whose expected shortfall is preserved, and its tolerance in steps.
_SHORTFALL_LEVEL = 1e-3
_SHORTFALL_TOLERANCE = 0.6


def select_default_bounds(
    compute_quantiles: Callable[[FloatArray], FloatArray],
    n_values: int,
    is_integer: bool,
    n_samples: float = math.inf,
) -> tuple[float, float]:
    """Return bounds that lose the least mass within a width that still resolves the bulk.

    The width exceeds ``_PREFERRED_WIDTH`` only as far as the 99.9% expected shortfalls require, and
    never exceeds ``_MAX_WIDTH``. A finite ``n_samples`` marks the quantiles as those of samples.
    """
    levels = np.append(_TAIL_LEVELS, 0)
    lower, upper = compute_quantiles(np.concatenate([levels, 1 - levels])).reshape(2, -1)
    low = minimum = float(lower[-1])
    high = maximum = float(upper[-1])
    if not (is_integer and maximum - minimum < n_values):
        with np.errstate(over="ignore", invalid="ignore"):
            low, high = _select_quantiles(lower[:-1], upper[:-1], n_values, n_samples)
        # An end of the range is included if that costs at most one bin.
        margin = (high - low) / n_values
        low = minimum if low - minimum <= margin else low
        high = maximum if maximum - high <= margin else high
    if is_integer and max(-low, high) < 2**48:
        # Every bin must hold equally many integers, or the histogram would show aliasing.
        step = math.ceil((math.ceil(high) - math.floor(low) + 1) / n_values)
        if step < n_values:
            low = math.floor(low) + (step - 1) / 2
            return low, low + step * (n_values - 1)
    return low, high if high > low else low + max(abs(low), 1.0)


def _select_quantiles(
    lower: FloatArray, upper: FloatArray, n_values: int, n_samples: float
) -> tuple[float, float]:
    """Return one of ``lower`` and one of ``upper``, which are the quantiles at ``_TAIL_LEVELS``."""
    scale = _compute_scale(upper - lower, n_samples)
    if not 0 < scale < math.inf:
        return float(lower[-1]), float(upper[-1])
    max_width = scale * min(
        _MAX_WIDTH * math.sqrt(n_values), _MAX_STEP * max(n_values, _MIN_RESOLVED_VALUES)
    )
    widths = upper - lower[:, np.newaxis]
    errors = np.maximum.outer(_compute_shortfall_errors(-lower), _compute_shortfall_errors(upper))
    required_width = widths[errors <= _SHORTFALL_TOLERANCE * widths / n_values].min(initial=np.inf)
    width = min(max(scale * _PREFERRED_WIDTH * math.sqrt(n_values), required_width), max_width)

    tail = min(float(n_values) ** _TAIL_EXPONENT, _MAX_TAIL)
    lost_masses = np.maximum(_TAIL_LEVELS, tail)
    losses = np.where(widths <= width, np.add.outer(lost_masses, lost_masses), np.inf)
    # Of equal losses, argmin returns the first, which is the narrowest range.
    low_index, high_index = np.unravel_index(losses.argmin(), losses.shape)
    if lower[low_index] == upper[high_index]:
        return float(lower[-1]), float(upper[-1])
    return float(lower[low_index]), float(upper[high_index])


def _compute_scale(ranges: FloatArray, n_samples: float) -> float:
    """Return the interquartile range of the narrowest Cauchy whose central ranges contain these.

    That is the distribution's own, unless a point mass or a distant mode makes it misleadingly
    small. A range that a single sample determines is ignored.
    """
    levels = _TAIL_LEVELS[_SCALE_INDICES]
    scales = ranges[_SCALE_INDICES] * np.tan(np.pi * levels)
    return float(scales[levels * n_samples > 1].max(initial=scales[0]))


def _compute_shortfall_errors(quantiles: FloatArray) -> FloatArray:
    """Return how much the upper tail's expected shortfall falls if it is cut at each quantile."""
    levels = _TAIL_LEVELS[::-1]
    excesses = quantiles[::-1] - quantiles[0]
    # The outer end of each interval is used, so that a single extreme sample counts in full.
    integrals = np.append(0, np.cumsum(excesses[:-1] * np.diff(levels)))
    shortfalls = (
        np.interp(levels + _SHORTFALL_LEVEL, levels, integrals) - integrals
    ) / _SHORTFALL_LEVEL
    return np.asarray(shortfalls[0] - shortfalls[::-1])


def create_grid_for_samples(
    n_qubits: QubitCounts, bounds: Bounds, samples: FloatArray, weights: FloatArray | None
) -> Grid:
    def select_bounds(variable: int, n_values: int) -> tuple[float, float]:
        column = samples[:, variable]
        if weights is None:
            values = np.sort(column)
            ranks = np.arange(1.0, len(values) + 1)
        else:
            order = np.argsort(column)
            order = order[weights[order] > 0]
            values = column[order]
            ranks = weights[order].cumsum()
        return select_default_bounds(
            lambda levels: values[np.searchsorted(ranks, levels * ranks[-1])],
            n_values,
            is_integer=bool((values == np.round(values)).all()),
            n_samples=float(ranks[-1]),
        )

    return create_grid(check_qubits(n_qubits, samples.shape[1]), bounds, select_bounds)


def create_grid_for_marginals(
    n_qubits: QubitCounts, bounds: Bounds, marginals: Sequence[UnivariateDistribution]
) -> Grid:
    def select_bounds(variable: int, n_values: int) -> tuple[float, float]:
        marginal = marginals[variable]
        is_integer = is_discrete(marginal)
        low, high = select_default_bounds(
            partial(compute_quantiles, marginal), n_values, is_integer
        )
        # The end of a density's support falls on a bin edge, so that no bin is half empty.
        inset = 0 if is_integer else (high - low) / (2 * n_values)
        return low + inset, high - inset

    return create_grid(check_qubits(n_qubits, len(marginals)), bounds, select_bounds)
