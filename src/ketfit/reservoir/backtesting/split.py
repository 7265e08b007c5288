"""The held-out steps and origins of a backtest, and the score of a model on them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.evaluation.baselines.covariates import standardize_covariates
from ketfit.evaluation.baselines.series import Backtester
from ketfit.evaluation.scores import Score
from ketfit.evaluation.uncertainty import compute_fold_values
from ketfit.reservoir.estimators.forecaster import MIN_STEPS, ReservoirForecaster

_MAX_TEST_STEPS = 5000
_MAX_ORIGINS = 250
_MAX_FORECASTS = 20_000
_MAX_FOLDS = 20
# Forecasts from origins within a horizon of each other share targets, so their errors correlate.
_HORIZONS_PER_FOLD = 3
# In standard deviations of the series. The solvers' least penalties leave smaller errors.
_ROUNDING_ERROR = 1e-5
# A forecast has diverged if its error is this many times the series' largest magnitude.
_MAX_RELATIVE_ERROR = 1e6


class Backtest(NamedTuple):
    score: Score
    one_step: FloatArray  # (test steps, columns): the forecast of each from the step before
    horizon_errors: FloatArray  # (horizon,): the metric at each number of steps ahead


@dataclass(frozen=True)
class BacktestSplit:
    """Arrays have shape (steps, columns). Every model is fitted on ``train`` alone.

    A ``ReservoirForecaster`` receives NaN for each imputed value, and other models the value.
    """

    train: FloatArray
    test: FloatArray
    observed_test: FloatArray  # ``test``, with NaN at the values that were imputed
    origins: IntArray  # the number of test steps that each forecast has seen
    horizon: int
    observed_train: FloatArray
    exog: FloatArray  # from the first step to at least the last, and possibly without columns
    covariates: FloatArray  # ``exog`` for the baselines: standardized, without constant columns

    @property
    def observed_series(self) -> FloatArray:
        return np.vstack([self.observed_train, self.observed_test])

    @property
    def train_exog(self) -> FloatArray:
        return self.exog[: len(self.train)]

    @property
    def test_exog(self) -> FloatArray:
        return self.exog[len(self.train) :][: len(self.test)]

    @property
    def metric(self) -> str:
        return "MAE" if self.train.shape[1] == 1 else "MAE / deviation"

    @property
    def title(self) -> str:
        steps = f"1 to {self.horizon} steps" if self.horizon > 1 else "1 step"
        return (
            f"Backtest {steps} ahead, from {len(self.origins):,} origins in the last "
            f"{len(self.test):,} of {len(self.train) + len(self.test):,} steps"
        )

    @property
    def min_difference(self) -> float:
        """The difference in the metric that rounding errors can cause."""
        errors = _ROUNDING_ERROR * self._deviations + 100 * np.spacing(self._magnitudes)
        return float(np.mean(errors / self._units))

    @property
    def has_independent_folds(self) -> bool:
        """Whether the origins span two folds of one horizon, without which no test is valid."""
        return bool(np.ptp(self.origins) + 1 >= 2 * self.horizon)

    @cached_property
    def actual(self) -> FloatArray:
        """The targets (origins, horizon, columns), with NaN where they were imputed."""
        return np.asarray(self.observed_test[self.origins[:, None] + np.arange(self.horizon)])

    def fit_forecaster(self, template: ReservoirForecaster, **changes: Any) -> ReservoirForecaster:
        """Return a clone of ``template`` with these parameters, fitted on the training steps."""
        model: ReservoirForecaster = clone(template).set_params(**changes)
        return model.fit(self.observed_train, exog=self.train_exog)

    def compute_error(self, model: Backtester) -> float:
        return float(np.nanmean(self._compute_errors(self.compute_forecasts(model))))

    def run_backtest(self, name: str, model: Backtester) -> Backtest:
        """Score ``model`` as a classical row. A forecast that diverges is a ``ValueError``."""
        forecasts = self.compute_forecasts(model)
        if self.horizon == 1:
            return self._score_forecasts(name, forecasts, forecasts[:, 0])
        one_step = self._call_backtest(model, 1, np.arange(len(self.test)))[:, 0]
        return self._score_forecasts(name, forecasts, one_step)

    def create_failed_backtest(self, name: str) -> Backtest:
        forecasts = np.full(self.actual.shape, np.nan)
        backtest = self._score_forecasts(name, forecasts, np.full(self.test.shape, np.nan))
        return backtest._replace(score=replace(backtest.score, details={"1-step NMSE": None}))

    @cached_property
    def _magnitudes(self) -> FloatArray:
        return np.asarray(np.abs(self.train).max(axis=0))

    @cached_property
    def _deviations(self) -> FloatArray:
        # Dividing by the magnitude before squaring avoids overflow and underflow at any scale.
        return np.asarray(self._magnitudes * (self.train / self._magnitudes).std(axis=0))

    @property
    def _units(self) -> FloatArray:
        return np.ones(1) if self.train.shape[1] == 1 else self._deviations

    @cached_property
    def _fold_indices(self) -> IntArray:
        """The fold of each observed target. A fold is a run of consecutive origins."""
        origin_indices = np.nonzero(~np.isnan(self.actual))[0]
        scored, ranks = np.unique(origin_indices, return_inverse=True)
        n_steps = int(np.ptp(self.origins[scored])) + 1
        n_folds = min(count_folds(n_steps, self.horizon), len(scored))
        return np.asarray(ranks * n_folds // len(scored))

    def _call_backtest(self, model: Backtester, horizon: int, origins: IntArray) -> FloatArray:
        if isinstance(model, ReservoirForecaster):
            return model.backtest(self.observed_test, horizon, origins, exog=self.test_exog)
        return model.backtest(self.test, horizon, origins)

    def compute_forecasts(self, model: Backtester) -> FloatArray:
        """Return the forecasts of ``actual``. If they diverge, raise ``ValueError``."""
        forecasts = self._call_backtest(model, self.horizon, self.origins)
        if forecasts.shape != self.actual.shape:
            raise ValueError(
                f"backtest must return the shape (origins, horizon, columns) = "
                f"{self.actual.shape}, got {forecasts.shape}."
            )
        magnitudes = np.maximum(self._magnitudes, np.abs(self.test).max(axis=0))
        if not np.all(np.abs(forecasts) / _MAX_RELATIVE_ERROR < magnitudes):
            raise ValueError("The forecasts diverge, or are NaN.")
        return forecasts

    def _compute_errors(self, forecasts: FloatArray) -> FloatArray:
        return np.asarray(np.abs(forecasts - self.actual) / self._units)

    def _score_forecasts(self, name: str, forecasts: FloatArray, one_step: FloatArray) -> Backtest:
        observed_mask = ~np.isnan(self.actual)
        errors = self._compute_errors(forecasts)
        with np.errstate(invalid="ignore"):  # a step ahead may have no observed target
            horizon_errors = errors.sum((0, 2), where=observed_mask) / observed_mask.sum((0, 2))
        variance = np.nanvar(self.observed_test / self._magnitudes, axis=0)
        squared_errors = ((one_step - self.observed_test) / self._magnitudes) ** 2
        nmse = None
        if variance.all():
            nmse = float(np.mean(squared_errors / variance, where=~np.isnan(self.observed_test)))
        errors = errors[observed_mask]
        parts = compute_fold_values(errors, self._fold_indices)
        score = Score(name, False, float(errors.mean()), parts, {"1-step NMSE": nmse})
        return Backtest(score, one_step, horizon_errors)


def split_series(
    values: FloatArray, observed: ArrayLike | None, horizon: int, exog: FloatArray | None = None
) -> BacktestSplit:
    """Hold out the last quarter of ``values``. ``observed`` is False at imputed values."""
    min_length = MIN_STEPS * 4 // 3
    if len(values) < min_length:
        raise ValueError(
            f"The series is too short: it has {len(values)} steps, and a backtest needs "
            f"{min_length}."
        )
    n_test_steps = min(len(values) // 4, _MAX_TEST_STEPS)
    train = values[:-n_test_steps]
    for column in np.flatnonzero(np.ptp(train, axis=0) == 0):
        subject = "The series" if values.shape[1] == 1 else f"Column {column + 1} of the series"
        raise ValueError(
            f"{subject} is constant ({train[0, column]:g}) over the {len(train):,} steps before "
            "the backtest, so no model can be fitted. Choose another column or a later period."
        )
    horizon = min(horizon, n_test_steps // 2)
    origins = _select_origins(n_test_steps, horizon)
    split = create_split(values, observed, exog, len(train), origins, horizon)
    if np.isnan(split.observed_test).all(axis=0).any():
        raise ValueError(f"A column has no observed value in the last {n_test_steps:,} steps.")
    return split


def create_split(
    values: FloatArray,
    observed: ArrayLike | None,
    exog: FloatArray | None,
    n_training_steps: int,
    origins: IntArray,
    horizon: int,
) -> BacktestSplit:
    """Split the finite ``values`` after ``n_training_steps``, without validating either segment."""
    train, test = np.split(values, [n_training_steps])
    if observed is not None:
        values = np.where(np.reshape(observed, values.shape), values, np.nan)
    observed_train, observed_test = np.split(values, [n_training_steps])
    exog = np.empty((len(values), 0)) if exog is None else exog
    covariates = standardize_covariates(exog[: len(values)], n_training_steps)
    return BacktestSplit(
        train, test, observed_test, origins, horizon, observed_train, exog, covariates
    )


def count_folds(n_steps: int, horizon: int) -> int:
    """Return the number of folds for origins that span ``n_steps``.

    As for batch means, a fold's length grows as the square root of the steps, because the
    difference between two models' errors can persist for longer than the horizon.
    """
    fold_steps = max(_HORIZONS_PER_FOLD * horizon, math.isqrt(n_steps))
    return min(max(2, n_steps // fold_steps), _MAX_FOLDS)


def select_evenly(n_available: int, n_selected: int) -> IntArray:
    """Return up to ``n_selected`` evenly spaced indices in [0, ``n_available``)."""
    if n_selected >= n_available:
        return np.arange(n_available)
    return np.unique(np.linspace(0, n_available - 1, n_selected).astype(int))


def _select_origins(n_test_steps: int, horizon: int) -> IntArray:
    """One-step forecasts are cheap, so they use every origin."""
    n_origins = max(4, min(_MAX_ORIGINS, _MAX_FORECASTS // horizon))
    return select_evenly(n_test_steps - horizon + 1, n_origins if horizon > 1 else n_test_steps)
