"""Fit each column's linear filter: a mean of smoothers and autoregressions.

Each is weighted by its prior and by its validation errors up to the horizon. Models that the data
cannot distinguish share the weight, which beats selecting one of them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ketfit._core.arrays import BoolArray, FloatArray, IntArray
from ketfit.reservoir.core.forecasting.linear import smoothing
from ketfit.reservoir.core.forecasting.linear.autoregression import (
    MAX_ORDER,
    MAX_SEASONAL_LAG,
    fit_autoregression,
    forecast_from_origins,
)
from ketfit.reservoir.core.forecasting.linear.filter import Filter, FilterBank
from ketfit.reservoir.core.forecasting.linear.smoother_search import (
    FAMILIES,
    GAMMA_ROWS,
    estimate_optimism,
    fit_smoothers,
    validate_smoothers,
)
from ketfit.reservoir.core.forecasting.linear.validation import Validation, compute_scores

# A longer season's pattern stays fixed: a smoother's state holds a value for each of its steps.
MAX_SMOOTHED_SEASON = 2016

_YEAR_DAYS = 365
# A Laplace likelihood gives an exponent of 1 per validation row, which is overconfident.
_EXPONENT_PER_ROW = 0.2
_MEAN_REVERTING_PRIOR = -0.8
_INTEGRATED_PRIOR = 0.0


class LinearFit(NamedTuple):
    filters: list[Filter]
    initial_state: FloatArray  # of the smoothers: (columns, state size, smoothers)
    residuals: FloatArray  # (columns, rows, origins): one-step errors of the fit before each origin


def compute_window_width(seasons: Sequence[Sequence[int]]) -> int:
    lags = [season for column in seasons for season in column if season <= MAX_SEASONAL_LAG]
    return max([MAX_ORDER - 1, *lags]) + 2


def build_windows(values: FloatArray, width: int) -> FloatArray:
    """Return the latest values at each step of (steps, columns), padded with the first."""
    padded = np.concatenate([values[:1].repeat(width - 1, axis=0), values])
    return sliding_window_view(padded, width, axis=0)[..., ::-1]


def fit_filters(
    values: FloatArray,
    observed_mask: BoolArray,
    seasons: Sequence[Sequence[int]],
    pattern_sizes: Sequence[Mapping[int, float]],
    validation: Validation,
    intermittent_mask: Sequence[bool],
) -> LinearFit:
    """Fit on ``values`` (steps, columns). An intermittent column is scored by squared errors."""
    n_steps, n_columns = values.shape
    windows = build_windows(values, compute_window_width(seasons))
    observed = np.where(observed_mask, values, np.nan)
    variants = [
        (is_mean_reverting, has_cross_lags)
        for has_cross_lags in ((False, True) if n_columns > 1 else (False,))
        for is_mean_reverting in (True, False)
    ]
    models = [fit_autoregression(windows, seasons, validation, *variant) for variant in variants]
    padded = np.concatenate([observed, np.full((validation.leads[-1], n_columns), np.nan)])
    actual = padded[validation.steps[:, None] + validation.leads - 1]
    with np.errstate(over="ignore", invalid="ignore"):
        errors = np.abs([forecast_from_origins(m, windows, validation) - actual for m in models])
        errors = np.where(intermittent_mask, errors**2, errors)
        model_losses = np.sum(errors, axis=1, where=~np.isnan(actual)).T
    priors = [family.log_prior for family in FAMILIES]
    priors += [_MEAN_REVERTING_PRIOR if reverts else _INTEGRATED_PRIOR for reverts, _ in variants]
    trend_mask = [family.max_beta > 0 for family in FAMILIES] + [
        not reverts for reverts, _ in variants
    ]
    n_rows = _EXPONENT_PER_ROW * (validation.origins[-1] - validation.origins[0])

    smoothed_seasons = [_select_smoothed_seasons(column, n_steps) for column in seasons]
    state_size = smoothing.N_SCALAR_STATES + max(pair.sum() for pair in smoothed_seasons)
    state = np.zeros((n_columns, state_size, len(FAMILIES)))
    filters = []
    residuals = np.empty((n_columns, len(validation.targets), len(validation.origins)))
    for column, (pair, is_intermittent) in enumerate(
        zip(smoothed_seasons, intermittent_mask, strict=True)
    ):
        series = np.ascontiguousarray(observed[:, column])
        leverages = np.array([pattern_sizes[column].get(n, 0.0) for n in pair]) / n_steps
        smoothers = fit_smoothers(series, pair, leverages, validation.leads, is_intermittent)
        losses = np.hstack(
            [
                validate_smoothers(smoothers, series, pair, validation, is_intermittent),
                model_losses[column],
            ]
        )
        gammas = np.pad(smoothers.parameters[GAMMA_ROWS], ((0, 0), (0, len(models))))
        losses *= estimate_optimism(gammas, pair, leverages, n_steps) ** (1 + is_intermittent)
        scores = priors + compute_scores(losses, validation.leads, n_rows / (1 + is_intermittent))
        if is_intermittent:  # a trend would soon take its mean to zero
            scores[trend_mask] = -np.inf
        mixture = np.exp(scores - scores.max())
        mixture /= mixture.sum()
        smoothers.parameters[smoothing.WEIGHT], model_weights = np.split(mixture, [len(FAMILIES)])
        weights = np.tensordot(model_weights, [model.weights[:, column] for model in models], 1)
        intercepts = model_weights @ [model.intercepts[:, column] for model in models]
        filters.append(
            Filter(
                weights=weights[-1],
                intercept=float(intercepts[-1]),
                smoothers=smoothers.parameters,
                seasons=pair,
            )
        )
        state[column, : len(smoothers.initial_state)] = smoothers.initial_state
        # The smoothers' part is the same at each origin, so only the difference is applied here.
        sources, lags = np.nonzero(weights.any(axis=0))
        lagged = windows[validation.targets[:, None] - 1, sources, lags]
        residuals[column] = lagged @ (weights[-1] - weights)[:, sources, lags].T
        residuals[column] += intercepts[-1] - intercepts

    buffer = np.ascontiguousarray(np.concatenate([windows[0].T, observed]))[..., None]
    predictions = FilterBank(filters, 1).observe_values(buffer, state, 0, np.arange(0))[0]
    residuals += (values - predictions)[validation.targets].T[..., None]
    return LinearFit(filters, state, residuals)


def fit_first_order_filters(
    values: FloatArray, seasons: Sequence[Sequence[int]], validation: Validation
) -> LinearFit:
    """Regress each column on its last value alone, without smoothers."""
    n_columns = values.shape[1]
    previous = values[validation.targets - 1]
    targets = values[validation.targets]
    slopes = np.clip(
        np.vecdot(previous.T, targets.T) / (np.vecdot(previous.T, previous.T) + 1e-300), -1, 1
    )
    weights = np.zeros((n_columns, n_columns, compute_window_width(seasons)))
    weights[..., 0] = np.diag(slopes)
    filters = [
        Filter(
            weights=column_weights,
            intercept=0.0,
            smoothers=np.empty((smoothing.N_PARAMETERS, 0)),
            seasons=np.ones(2, np.int64),
        )
        for column_weights in weights
    ]
    state = np.empty((n_columns, smoothing.N_SCALAR_STATES + 2, 0))
    residuals = (targets - slopes * previous).T[..., None].repeat(len(validation.origins), axis=2)
    return LinearFit(filters, state, residuals)


def _select_smoothed_seasons(seasons: Sequence[int], n_steps: int) -> IntArray:
    lengths = [
        season
        for season in seasons
        if season <= min(MAX_SMOOTHED_SEASON, n_steps // 2) and season != _YEAR_DAYS
    ]
    return np.array([*lengths, 1, 1][:2], np.int64)
