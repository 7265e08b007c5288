"""The reservoirs' input from each column: its level or its differences, mapped into [-1, 1]."""

from typing import TypedDict

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.reservoir.core.forecasting.preprocessing.power import is_nonstationary

# A correction fades linearly between these multiples of the training data's half range.
_FADE_START = 1.15
_FADE_STOP = 1.5
# The steps for which one input out of range fades it.
FADE_STEPS = 4


class Signal(TypedDict):
    """Model files store these keys. Each array has one entry per column."""

    differenced: FloatArray  # 1 or 0
    centre: FloatArray
    spread: FloatArray
    half_range: FloatArray  # the largest scaled magnitude in the training data


def fit_signal(standardized: FloatArray, tail_fraction: float) -> Signal:
    """The map is linear between the quantiles at ``tail_fraction`` and 1 - ``tail_fraction``."""
    differenced = np.array([is_nonstationary(column) for column in standardized.T], float)
    values = np.sort(standardized[1:] - differenced * standardized[:-1], axis=0)
    n_tail = round(tail_fraction * len(values))
    low, high = values[[n_tail, -1 - n_tail]]
    center = (high + low) / 2
    scale = np.maximum((high - low) / 2, values.std(axis=0)) + 1e-9
    half_range = np.maximum(np.abs(values[[0, -1]] - center).max(axis=0) / scale, 1)
    return Signal(differenced=differenced, centre=center, spread=scale, half_range=half_range)


def scale_signal(signal: Signal, windows: FloatArray, n_lags: int) -> FloatArray:
    """Return the latest ``n_lags`` values, (..., columns, n_lags), before they saturate."""
    values = windows[..., :n_lags] - signal["differenced"][:, None] * windows[..., 1 : n_lags + 1]
    return np.asarray((values - signal["centre"][:, None]) / signal["spread"][:, None])


def saturate_signal(scaled: FloatArray) -> FloatArray:
    """Linear over [-1, 1], and saturating smoothly at 1 beyond it."""
    clipped = np.minimum(np.maximum(scaled, -1), 1)
    return np.asarray(0.75 * clipped + 0.25 * np.tanh(3 * (scaled - clipped)))


def compute_signal_lags(signal: Signal, windows: FloatArray, n_lags: int) -> FloatArray:
    return saturate_signal(scale_signal(signal, windows, n_lags))


def compute_fade(signal: Signal, scaled: FloatArray) -> FloatArray:
    """Map ``scaled`` (..., columns) to 1 within the training range, and to 0 far outside it."""
    fade = (_FADE_STOP - np.abs(scaled) / signal["half_range"]) / (_FADE_STOP - _FADE_START)
    return np.asarray(np.minimum(np.maximum(fade, 0), 1))
