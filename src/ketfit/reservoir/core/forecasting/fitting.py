"""Fit the complete forecasting model."""

from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.reservoir.core.forecasting.linear.validation import plan_validation
from ketfit.reservoir.core.forecasting.model import History, Model
from ketfit.reservoir.core.forecasting.preprocessing import outliers
from ketfit.reservoir.core.forecasting.preprocessing.covariates import expand_covariates, fit_basis
from ketfit.reservoir.core.forecasting.preprocessing.preprocessor import (
    Preprocessor,
    SeasonSettings,
    fit_preprocessor,
    resolve_horizon,
)
from ketfit.reservoir.core.forecasting.selection import SearchSettings, Series, select_dynamics
from ketfit.reservoir.core.forecasting.volatility import fit_volatility

_MIN_ADAPTIVE_CYCLES = 5
# Residuals understate new errors, by Akaike's final prediction error for this many parameters, the
# covariates' regressors, and a fraction of the seasonal parameters beyond a monthly pattern's.
_N_DYNAMIC_PARAMETERS = 3.0
_N_FREE_SEASONAL_PARAMETERS = 12
_SEASONAL_FRACTION = 0.7
_MAX_PARAMETERS_PER_ROW = 0.6


class FitResult(NamedTuple):
    model: Model
    history: History  # at the end of the training data
    residuals: FloatArray  # (validation rows, columns): one-step errors


def fit_model(
    values: FloatArray, exog: FloatArray, seasons: SeasonSettings, settings: SearchSettings
) -> FitResult:
    """Fit on ``values`` (steps, columns), with NaN where they are missing, and their covariates."""
    basis = fit_basis(exog)
    regressors = expand_covariates(basis, exog)
    columns = [
        fit_preprocessor(column, regressors, seasons, settings.horizon) for column in values.T
    ]
    preprocessors = [column.preprocessor for column in columns]
    observed_mask = ~np.isnan(values)
    column_seasons = [
        _list_filter_seasons(column, seasons, len(values)) for column in preprocessors
    ]
    horizon = max(resolve_horizon(settings.horizon, column["seasons"]) for column in preprocessors)
    series = Series(
        np.column_stack([column.states[:, outliers.CLEANED] for column in columns]),
        observed_mask,
        column_seasons,
        [column.n_parameters for column in columns],
        [preprocessor["occurrence"] is not None for preprocessor in preprocessors],
        plan_validation(observed_mask, horizon),
    )
    dynamics = select_dynamics(series, settings)
    volatilities = []
    volatility_states = []
    for column, residuals, n_rows in zip(
        columns, dynamics.residuals.T, observed_mask.sum(axis=0), strict=True
    ):
        n_parameters = _N_DYNAMIC_PARAMETERS + regressors.shape[1]
        n_parameters += _SEASONAL_FRACTION * max(
            sum(column.n_parameters.values()) - _N_FREE_SEASONAL_PARAMETERS, 0
        )
        fraction = min(n_parameters / n_rows, _MAX_PARAMETERS_PER_ROW)
        inflation = float(np.sqrt((1 + fraction) / (1 - fraction)))
        volatility, state = fit_volatility(residuals, inflation)
        volatilities.append(volatility)
        volatility_states.append(state)
    model = Model(
        covariates=basis,
        preparations=preprocessors,
        filters=dynamics.filters,
        signal=dynamics.signal,
        corrections=dynamics.corrections,
        volatilities=volatilities,
    )
    history = History(
        n_steps=np.array([len(values)]),
        windows=dynamics.end.windows,
        lowest=np.nanmin(values, axis=0, keepdims=True),
        highest=np.nanmax(values, axis=0, keepdims=True),
        outliers=np.array([[column.states[-1] for column in columns]]),
        smoothers=dynamics.end.smoothers,
        volatility=np.array([volatility_states]),
        states=dynamics.end.states,
    )
    return FitResult(model, history, dynamics.residuals)


def _list_filter_seasons(
    preprocessor: Preprocessor, settings: SeasonSettings, n_steps: int
) -> list[int]:
    """Omit a detected cycle without a fixed phase, and add the calendar's week to a lone day.

    Smoothers can follow that week if its shape drifts.
    """
    if settings.required is not None:
        return preprocessor["seasons"]
    found = [round(period) for period in preprocessor["periods"][1:]]
    if len(found) != 1:
        return found
    max_length = n_steps // _MIN_ADAPTIVE_CYCLES
    return (
        found + [n for n in settings.usual if found[0] < n <= max_length and n % found[0] == 0][:1]
    )
