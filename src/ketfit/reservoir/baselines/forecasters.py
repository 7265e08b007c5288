"""Forecasters without a reservoir, with the ``backtest`` method of ``ReservoirForecaster``."""

from collections.abc import Sequence

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.evaluation.baselines.adjustment import fit_adjustment, has_drifting_level
from ketfit.evaluation.baselines.periods import ColumnSeasons, list_periods
from ketfit.reservoir.baselines.recurrent import RecurrentRegressor


class PersistenceForecaster:
    """Repeats the last season of each column. A season of 1 repeats the last value."""

    def __init__(self, train: FloatArray, seasons: Sequence[int]) -> None:
        self._train = train
        self._seasons = np.array(seasons)

    def backtest(self, new_values: FloatArray, horizon: int, origins: IntArray) -> FloatArray:
        offsets = np.arange(horizon)[:, None] % self._seasons - self._seasons
        steps = len(self._train) + origins[:, None, None] + offsets
        series = np.vstack([self._train, new_values])
        return np.asarray(series[steps, np.arange(series.shape[1])])


def select_persistence_season(values: FloatArray, periods: Sequence[int], horizon: int) -> int:
    """Return the period whose repetition has the least MAE on ``values``, up to ``horizon``."""
    periods = [periods[0], *(period for period in periods[1:] if 2 * period <= len(values))]
    if len(periods) == 1:
        return periods[0]
    ahead = np.arange(min(horizon, len(values) // 4))
    start = max(period * (ahead[-1] // period + 1) for period in periods)

    def compute_error(period: int) -> float:
        lags, counts = np.unique(period * (ahead // period + 1), return_counts=True)
        errors = [np.abs(values[start:] - values[start - lag : -lag]).mean() for lag in lags]
        return float(np.average(errors, weights=counts))

    return min(periods, key=compute_error)


class RecurrentForecaster:
    """A trained network in closed loop, on transformed and seasonally adjusted values.

    A column whose level drifts is differenced. ``exog`` has a row for every step from the first of
    ``train`` to the last that is forecast, and the network receives that of the step it predicts.
    """

    def __init__(
        self, train: FloatArray, seasons: ColumnSeasons, exog: FloatArray, cell: str, seed: int
    ) -> None:
        self._train = train
        self._exog = exog
        self._adjustments = [
            fit_adjustment(values, list_periods(season))
            for values, season in zip(train.T, seasons, strict=True)
        ]
        adjusted = self._adjust_values(train)
        self._differenced_mask = np.array([has_drifting_level(column) for column in adjusted.T])
        signal = self._compute_signal(adjusted)
        inputs = self._append_covariates(signal[:-1], np.arange(2, len(train)))
        self._network = RecurrentRegressor(
            cell, 16, validation_fraction=0.2, random_state=seed
        ).fit(inputs, signal[1:])

    def _adjust_values(self, values: FloatArray) -> FloatArray:
        columns = zip(self._adjustments, values.T, strict=True)
        return np.column_stack([adjustment.apply(column) for adjustment, column in columns])

    def _compute_signal(self, adjusted: FloatArray) -> FloatArray:
        return np.asarray(adjusted[1:] - self._differenced_mask * adjusted[:-1])

    def _append_covariates(self, signal: FloatArray, predicted_steps: IntArray) -> FloatArray:
        if not self._exog.shape[1]:
            return signal
        return np.concatenate([signal, self._exog[predicted_steps]], axis=-1)

    def backtest(self, new_values: FloatArray, horizon: int, origins: IntArray) -> FloatArray:
        n_observed = len(self._train) + origins
        steps = n_observed[:, None] + np.arange(horizon)
        adjusted = self._adjust_values(np.vstack([self._train, new_values[: origins[-1]]]))
        inputs = self._append_covariates(
            self._compute_signal(adjusted), np.arange(2, len(adjusted) + 1)
        )
        state = None
        states = []
        first_predictions = []
        for segment in np.split(inputs, n_observed[:-1] - 1):
            predictions, state = self._network.stream(segment, state)
            states.append(state)
            first_predictions.append(predictions[-1:])

        state = np.concatenate(states)
        signal_by_step = [np.stack(first_predictions)]
        for ahead in range(1, horizon):
            inputs = self._append_covariates(signal_by_step[-1], steps[:, ahead, None])
            predictions, state = self._network.stream(inputs, state)
            signal_by_step.append(np.asarray(predictions))
        signal = np.concatenate(signal_by_step, axis=1)
        integrated = adjusted[n_observed - 1, None] + signal.cumsum(axis=1)
        forecasts = np.where(self._differenced_mask, integrated, signal)
        columns = zip(self._adjustments, np.unstack(forecasts, axis=-1), strict=True)
        return np.stack([adjustment.invert(column, steps) for adjustment, column in columns], -1)
