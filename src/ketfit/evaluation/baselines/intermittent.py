"""Forecasters of intermittent demand: non-negative values of which many are zero."""

import itertools

import numpy as np
lazy from scipy.signal import lfilter

from ketfit._core.arrays import FloatArray, IntArray

# The cutoff of Syntetos, Boylan and Croston (2005) on the mean interval between demands.
_MIN_DEMAND_INTERVAL = 1.32
_SMOOTHING_WEIGHTS = (0.0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)


def is_intermittent(train: FloatArray) -> bool:
    """Return whether any column of ``train`` (steps, columns) is intermittent."""
    is_sparse = _MIN_DEMAND_INTERVAL * np.count_nonzero(train, axis=0) < len(train)
    return bool(np.any(is_sparse & (train.min(axis=0) >= 0)))


class MedianForecaster:
    """Forecasts each column's training median, the constant with the least absolute error."""

    def __init__(self, train: FloatArray) -> None:
        self._medians = np.median(train, axis=0)

    def backtest(self, new_values: FloatArray, horizon: int, origins: IntArray) -> FloatArray:
        return np.tile(self._medians, (len(origins), horizon, 1))


class TSBForecaster:
    """The method of Teunter, Syntetos and Babai (2011): P(demand) times its size, each smoothed.

    The two weights minimize the squared one-step error on ``train``.
    """

    def __init__(self, train: FloatArray) -> None:
        self._train = train
        self._weights = [_select_weights(values) for values in train.T]

    def backtest(self, new_values: FloatArray, horizon: int, origins: IntArray) -> FloatArray:
        n_steps = len(self._train)
        columns = [
            _smooth_probability(values, n_steps, weights[0])
            * _smooth_size(values, n_steps, weights[1])
            for values, weights in zip(
                np.vstack([self._train, new_values]).T, self._weights, strict=True
            )
        ]
        return np.column_stack(columns)[n_steps + origins, None].repeat(horizon, axis=1)


def _select_weights(values: FloatArray) -> tuple[float, float]:
    values = values / np.abs(values).max()  # a square could overflow
    probabilities = {w: _smooth_probability(values, len(values), w) for w in _SMOOTHING_WEIGHTS}
    sizes = {w: _smooth_size(values, len(values), w) for w in _SMOOTHING_WEIGHTS}

    def compute_loss(weights: tuple[float, float]) -> float:
        return float(np.sum((values - (probabilities[weights[0]] * sizes[weights[1]])[:-1]) ** 2))

    return min(itertools.product(probabilities, sizes), key=compute_loss)


def _smooth_probability(values: FloatArray, n_training_steps: int, weight: float) -> FloatArray:
    """Return the estimate after 0, 1, ... of ``values``. So does ``_smooth_size``."""
    occurrences = (values != 0).astype(float)
    return _smooth(occurrences, occurrences[:n_training_steps].mean(), weight)


def _smooth_size(values: FloatArray, n_training_steps: int, weight: float) -> FloatArray:
    n_demands = np.append(0, np.cumsum(values != 0))
    sizes = values[values != 0]
    smoothed = _smooth(sizes, sizes[: n_demands[n_training_steps]].mean(), weight)
    return np.asarray(smoothed[n_demands])


def _smooth(values: FloatArray, initial: float, weight: float) -> FloatArray:
    return initial + np.asarray(lfilter([weight], [1, weight - 1], np.append(0, values - initial)))
