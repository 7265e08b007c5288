"""The strong classical forecasters, and the protocol that a comparison scores them by.

Each is fitted once on ``train`` of shape (steps, columns), with the seasons of each column. Its
``exog`` is standardized, and has a row for every step from the first of ``train`` to the last that
is forecast, because covariates are known in advance. Only the rows of ``train`` are fitted.
"""

from typing import Protocol, runtime_checkable

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.evaluation.baselines.ets import ETSForecaster
from ketfit.evaluation.baselines.lags import fit_kernel_ridge, fit_lag_regressor

__all__ = [
    "Backtester",
    "ETSForecaster",
    "IntervalBacktester",
    "fit_kernel_ridge",
    "fit_lag_regressor",
]


class Backtester(Protocol):
    """A fitted forecaster. ``origins`` are the numbers of ``new_values`` that it has observed."""

    def backtest(self, new_values: FloatArray, horizon: int, origins: IntArray, /) -> FloatArray:
        """Return forecasts of shape (origins, horizon, columns)."""


@runtime_checkable
class IntervalBacktester(Protocol):
    def backtest_interval(
        self, new_values: FloatArray, horizon: int, origins: IntArray, level: float, /
    ) -> tuple[FloatArray, FloatArray]:
        """Return lower and upper bounds, each of shape (origins, horizon, columns)."""
