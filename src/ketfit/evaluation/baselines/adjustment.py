"""A power transform and fixed seasonal patterns, which prepare a column for a neural network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
lazy from statsmodels.tsa.seasonal import seasonal_decompose

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.evaluation.baselines.power_transform import PowerTransform, list_power_transforms

_MAX_ORDER = 8
# From this length the autoregression is quadratic. A chaotic cycle resembles a fixed pattern only
# to a linear one, and subtracting that pattern would hide its dynamics.
_MIN_QUADRATIC_STEPS = 300
# Twice the log-likelihood that the logarithm must gain. The square root must gain half of it.
_TRANSFORM_PENALTY = 6.0
_MIN_STATIONARY_CROSSINGS = 8


@dataclass(frozen=True)
class Adjustment:
    """z = transform(y) - the sum of the repeated ``patterns``. ``steps`` count from the first."""

    transform: PowerTransform
    patterns: list[FloatArray]

    def apply(self, values: FloatArray) -> FloatArray:
        return self.transform.apply(values) - self._sum_patterns(np.arange(len(values)))

    def invert(self, adjusted: FloatArray, steps: IntArray) -> FloatArray:
        return self.transform.invert(adjusted + self._sum_patterns(steps))

    def _sum_patterns(self, steps: IntArray) -> FloatArray:
        return np.asarray(sum(pattern[steps % len(pattern)] for pattern in self.patterns))


def fit_adjustment(values: FloatArray, periods: Sequence[int]) -> Adjustment:
    """Return the transform and the first ``periods`` that give an autoregression the least AIC."""
    periods = [period for period in periods if 2 < 2 * period <= len(values)]
    candidates = []
    for transform in list_power_transforms(values):
        # The logarithm suits growth. Otherwise it amplifies the noise in values near zero.
        if not transform.power and not has_drifting_level(values):
            continue
        candidates.append(Adjustment(transform, []))
        for period in periods:
            previous = candidates[-1]
            pattern = _estimate_pattern(previous.apply(values), period)
            candidates.append(Adjustment(transform, [*previous.patterns, pattern]))
    return min(candidates, key=lambda adjustment: _compute_aic(adjustment, values))


def has_drifting_level(values: FloatArray) -> bool:
    """Return whether ``values`` rarely cross between their outer quartiles."""
    low, high = np.quantile(values, [0.25, 0.75])
    is_high = (values >= high)[(values <= low) | (values >= high)]
    return bool(np.count_nonzero(np.diff(is_high)) < _MIN_STATIONARY_CROSSINGS)


def _estimate_pattern(values: FloatArray, period: int) -> FloatArray:
    """Return the classical decomposition's pattern, less the fraction that noise explains."""
    decomposition = seasonal_decompose(values, period=period)
    pattern = decomposition.seasonal[:period]
    residuals = decomposition.resid[~np.isnan(decomposition.resid)]
    noise = residuals @ residuals / max(1, len(residuals) - period) * period / len(residuals)
    return np.asarray(pattern * max(0, 1 - noise / (pattern.var() + 1e-300)))


def _compute_aic(adjustment: Adjustment, values: FloatArray) -> float:
    adjusted = adjustment.apply(values)
    scale = float(adjusted.std()) or 1e-12
    order = min(_MAX_ORDER, max(3, len(values) // 25))
    rows = sliding_window_view((adjusted - adjusted.mean()) / scale, order + 1)
    design = np.column_stack([rows[:, :-1], np.ones(len(rows))])
    if len(values) >= _MIN_QUADRATIC_STEPS:
        first, second = np.triu_indices(order + 1)
        design = design[:, first] * design[:, second]
    residuals = rows[:, -1] - design @ np.linalg.lstsq(design, rows[:, -1])[0]
    power, unit, _ = adjustment.transform
    log_slope = 0.0
    if power != 1:
        floor = np.quantile(values[values > 0], 0.02)  # the slope is infinite at zero
        mean_log = np.log(np.maximum(values[order:], floor) / unit).mean()
        log_slope = math.log(power or 1) + (power - 1) * mean_log
    loss = math.log(np.mean(residuals**2) + 1e-20) + 2 * (math.log(scale) - log_slope)
    n_parameters = sum(len(pattern) - 1 for pattern in adjustment.patterns)
    return len(rows) * loss + 2 * n_parameters + _TRANSFORM_PENALTY * (1 - power)
