"""Automatic exponential smoothing (ETS), with covariates, and with MSTL for long seasons."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri
lazy from statsmodels.tsa.seasonal import MSTL

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.evaluation.baselines.covariates import list_regressor_bases
from ketfit.evaluation.baselines.periods import ColumnSeasons, list_periods
from ketfit.evaluation.baselines.power_transform import PowerTransform, list_power_transforms
from ketfit.evaluation.baselines.smoothing import Form, Smoothing, fit_smoothing

# The parameters are estimated on this many of the latest steps.
MAX_ETS_STEPS = 2000

_MAX_STATE_SEASON = 13
_MAX_DECOMPOSED_PERIODS = 12
_VALIDATION_ORIGINS = 100
_TRENDS = ((False, False), (True, False), (True, True))


@dataclass(frozen=True)
class _ColumnModel:
    """transform(y) = the sum of the repeated ``patterns`` + center + scale * ``smoothing``."""

    transform: PowerTransform
    patterns: list[FloatArray]  # the last period of each seasonal component
    center: float
    scale: float
    adjusted: FloatArray  # the steps that the ETS was fitted on
    regressors: FloatArray  # from the first of those steps to the last that can be forecast
    smoothing: Smoothing
    variance: float
    aicc: float

    def compute_training_error(self, horizon: int) -> float:
        """Return the MAE of ``adjusted``, up to ``horizon`` steps ahead."""
        n_steps = len(self.adjusted)
        values = self.adjusted - self.regressors[:n_steps] @ self.smoothing.coef
        horizon = min(horizon, n_steps // 4)
        first_origin = self.smoothing.form.season
        origins = np.linspace(first_origin, n_steps - horizon, _VALIDATION_ORIGINS).astype(int)
        forecasts = self.smoothing.forecast(values, origins, horizon)
        return float(np.abs(forecasts - values[origins[:, None] + np.arange(horizon)]).mean())

    def backtest(
        self, new_values: FloatArray, horizon: int, origins: IntArray, z_score: float = 0.0
    ) -> FloatArray:
        """Return the quantile at ``z_score`` of each forecast: (origins, horizon)."""
        n_fitted = len(self.adjusted)
        steps = np.arange(max(len(new_values), origins[-1] + horizon))
        offsets = np.full(len(steps), self.center)
        for pattern in self.patterns:
            offsets += pattern[steps % len(pattern)]
        fitted = self.adjusted
        if self.smoothing.coef.size:
            effects = self.regressors @ self.smoothing.coef
            fitted = fitted - effects[:n_fitted]
            offsets += self.scale * effects[n_fitted + steps]
        adjusted = (self.transform.apply(new_values) - offsets[: len(new_values)]) / self.scale
        forecasts = self.smoothing.forecast(
            np.append(fitted, adjusted), n_fitted + origins, horizon
        )
        variances = self.variance * self.smoothing.compute_variance_factors(horizon)
        forecasts += z_score * np.sqrt(variances)
        targets = origins[:, None] + np.arange(horizon)
        return self.transform.invert(offsets[targets] + self.scale * forecasts)


class ETSForecaster:
    """For each column, the additive ETS of the values or their logarithms with the least AICc.

    A season of over 13 steps is removed by STL instead, and its last period is repeated. So are
    several seasons, by MSTL. AICc cannot compare those, so the last fifth of ``train`` selects
    among them, by the error up to ``horizon`` steps ahead.

    With ``exog`` it is a regression with ETS errors: linear, or on splines of continuous columns.
    """

    def __init__(
        self,
        train: FloatArray,
        seasons: ColumnSeasons,
        horizon: int = 1,
        exog: FloatArray | None = None,
    ) -> None:
        exog = np.empty((len(train), 0)) if exog is None else exog
        self._models = [
            _fit_column(values, exog, list_periods(season), horizon)
            for values, season in zip(train.T, seasons, strict=True)
        ]

    def backtest(self, new_values: FloatArray, horizon: int, origins: IntArray) -> FloatArray:
        return self._compute_quantile(new_values, horizon, origins, 0.0)

    def backtest_interval(
        self, new_values: FloatArray, horizon: int, origins: IntArray, level: float
    ) -> tuple[FloatArray, FloatArray]:
        z_score = float(ndtri((1 + level) / 2))
        return (
            self._compute_quantile(new_values, horizon, origins, -z_score),
            self._compute_quantile(new_values, horizon, origins, z_score),
        )

    def _compute_quantile(
        self, new_values: FloatArray, horizon: int, origins: IntArray, z_score: float
    ) -> FloatArray:
        columns = [
            model.backtest(values, horizon, origins, z_score)
            for model, values in zip(self._models, new_values.T, strict=True)
        ]
        return np.stack(columns, axis=-1)


def _fit_column(
    values: FloatArray, exog: FloatArray, periods: Sequence[int], horizon: int
) -> _ColumnModel:
    state_season = periods[0] if periods[0] <= _MAX_STATE_SEASON else 1
    if periods == [state_season]:
        return _select_form(values, exog, state_season, (), horizon)
    start = max(0, len(values) - max(MAX_ETS_STEPS, _MAX_DECOMPOSED_PERIODS * periods[-1]))
    values = values[start:]
    exog = exog[start:]
    n_validation = len(values) // 5
    fitted, validation = values[:-n_validation], values[-n_validation:]
    horizon = min(horizon, n_validation // 2 + 1)
    origins = np.unique(np.linspace(0, n_validation - horizon, _VALIDATION_ORIGINS).astype(int))
    actual = validation[origins[:, None] + np.arange(horizon)]

    def compute_error(candidate: Sequence[int]) -> float:
        model = _select_form(fitted, exog, state_season, candidate, horizon)
        return float(np.abs(model.backtest(validation, horizon, origins) - actual).mean())

    periods = [period for period in periods if 2 * period < len(values)]
    # Too few periods leave no steps to validate on, and the given season is then trusted.
    testable = [period for period in periods if 2 * period < len(fitted)]
    if testable:
        candidates = [testable[:count] for count in range(len(testable) + 1)]
        if state_season > 1 and len(testable) > 1:
            candidates[1] = testable[1:]  # a short season is better as a state than by STL alone
        periods = min(candidates, key=compute_error)
    return _select_form(values, exog, state_season, periods, horizon)


def _select_form(
    values: FloatArray, exog: FloatArray, season: int, periods: Sequence[int], horizon: int
) -> _ColumnModel:
    """Return the model with the least AICc. ``season`` is a state's, and ``periods`` are MSTL's."""
    n_steps = min(len(values), MAX_ETS_STEPS)
    bases = list_regressor_bases(exog[len(values) - n_steps :], n_steps)
    seasons = sorted({1, season if 2 * season <= n_steps and season not in periods else 1})
    models = []
    for transform in list_power_transforms(values):
        if transform.power not in (0, 1):
            continue
        transformed = transform.apply(values)
        components = _decompose(transformed, exog, periods)
        patterns = [row[-period:] for row, period in zip(components, periods, strict=True)]
        adjusted = (transformed - components.sum(axis=0))[-n_steps:]
        center = float(adjusted.mean())
        scale = float(adjusted.std()) or 1.0
        adjusted = (adjusted - center) / scale
        log_jacobian = -n_steps * math.log(scale)
        if not transform.power:
            log_jacobian -= float(transformed[-n_steps:].sum())
        for basis, trend, state_season in itertools.product(bases, _TRENDS, seasons):
            form = Form(*trend, state_season)
            n_parameters = form.count_parameters() + basis.shape[1]
            if n_steps < n_parameters + 2:
                continue
            smoothing = fit_smoothing(form, adjusted, basis[:n_steps])
            aicc = smoothing.deviance - 2 * log_jacobian
            aicc += 2 * n_parameters * n_steps / (n_steps - n_parameters - 1)
            variance = smoothing.variance * n_steps / (n_steps - n_parameters + 1)
            models.append(
                _ColumnModel(
                    transform, patterns, center, scale, adjusted, basis, smoothing, variance, aicc
                )
            )
    best = min(models, key=lambda model: np.nan_to_num(model.aicc, nan=math.inf))
    # AICc judges one step ahead. On a smooth cycle it favors a trend that then overshoots.
    without_trend = next(
        model
        for model in models
        if model.adjusted is best.adjusted
        and model.regressors is best.regressors
        and model.smoothing.form == Form(False, False, best.smoothing.form.season)
    )
    if horizon == 1 or without_trend is best:
        return best
    return min(best, without_trend, key=lambda model: model.compute_training_error(horizon))


def _decompose(values: FloatArray, exog: FloatArray, periods: Sequence[int]) -> FloatArray:
    """Return the seasonal components that ``exog`` does not explain, as (periods, steps)."""
    if not periods:
        return np.empty((0, len(values)))
    if exog.shape[1]:
        # Differences over the longest period have no season, so they give the regression.
        basis = list_regressor_bases(exog[: len(values)], len(values))[-1]
        rows = np.column_stack([basis, values])
        changes = rows[periods[-1] :] - rows[: -periods[-1]]
        changes -= changes.mean(axis=0)
        values = values - basis @ np.linalg.lstsq(changes[:, :-1], changes[:, -1], rcond=1e-3)[0]
    # As in R's stl, each smoother is evaluated at a tenth of its window and interpolated.
    jump = math.ceil(periods[0] / 10)
    options = {"seasonal_deg": 0, "trend_jump": jump, "low_pass_jump": jump, "inner_iter": 2}
    seasonal = MSTL(values, periods=periods, stl_kwargs=options).fit().seasonal
    return np.asarray(seasonal).reshape(len(values), -1).T
