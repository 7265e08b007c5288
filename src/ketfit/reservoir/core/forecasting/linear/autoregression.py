"""Ridge autoregressions of all columns, fitted before each validation fold.

The regressors are lagged differences, whose penalty grows with the lag. A mean-reverting model
also has the latest level and an intercept. An integrated one has a penalized drift.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import summing_kernel
from ketfit.reservoir.core.forecasting.linear.validation import Validation
from ketfit.reservoir.core.forecasting.rolling import fit_rolling_ridge

MAX_ORDER = 32
MAX_SEASONAL_LAG = 400

_ROWS_PER_LAG = 6
_MAX_SKIPPED_FRACTION = 0.28
_MAX_CROSS_TERMS = 200
_MAX_CROSS_LAGS = 4
_RELATIVE_PENALTIES = np.array([300, 100, 30, 10, 3, 1, 0.1, 1e-3, 1e-5, 1e-7, 1e-9])
_LAG_DECAY = 0.6
_SEASONAL_SCALE = 0.6
_LEVEL_SCALE = 10.0
_DRIFT_SCALE = 1.0


class Autoregression(NamedTuple):
    weights: FloatArray  # (origins, columns, columns, width), newest first
    intercepts: FloatArray  # (origins, columns)


def fit_autoregression(
    windows: FloatArray,
    seasons: Sequence[Sequence[int]],
    validation: Validation,
    is_mean_reverting: bool,
    has_cross_lags: bool,
) -> Autoregression:
    """``windows`` (steps, columns, width) holds the values up to each step, newest first."""
    _, n_columns, width = windows.shape
    origins = validation.origins
    previous = validation.targets - 1
    order = min(MAX_ORDER, max(1, len(previous) // _ROWS_PER_LAG))
    n_cross_lags = min(order, _MAX_CROSS_LAGS, _MAX_CROSS_TERMS // n_columns) * has_cross_lags
    weights = np.zeros((len(origins), n_columns, n_columns, width))
    intercepts = np.empty((len(origins), n_columns))
    for column in range(n_columns):
        steps = windows[validation.targets, column, 0] - windows[previous, column, 0]
        mean_square = max(float(steps @ steps) / len(steps), 1e-20)
        bases = {
            source: _build_basis(
                order if source == column else n_cross_lags,
                seasons[column] if source == column else (),
                is_mean_reverting,
            )
            for source in (range(n_columns) if has_cross_lags else [column])
        }
        terms = [
            windows[previous[:, None], source, lags] @ basis.T
            for source, (lags, basis) in bases.items()
        ]
        drift_term = 0.0 if is_mean_reverting else _DRIFT_SCALE * np.sqrt(mean_square)
        # The first rows read padding instead of lagged values.
        first_row = min(bases[column][0][-1], int(_MAX_SKIPPED_FRACTION * len(steps)))
        coefs, _, _ = fit_rolling_ridge(
            np.column_stack([*terms, np.full(len(steps), drift_term)])[first_row:],
            steps[first_row:, None],
            origins - first_row,
            mean_square * _RELATIVE_PENALTIES,
            fit_intercept=is_mean_reverting,
        )
        start = 0
        for source, (lags, basis) in bases.items():
            weights[:, column, source, lags] = coefs[:, start : start + len(basis)] @ basis
            start += len(basis)
        weights[:, column, column, 0] += 1
        intercepts[:, column] = coefs[:, -1] + drift_term * coefs[:, -2]
    return Autoregression(weights, intercepts)


def forecast_from_origins(
    model: Autoregression, windows: FloatArray, validation: Validation
) -> FloatArray:
    """Return the forecasts (validation steps, leads, columns), each by its fold's fit."""
    terms = np.argwhere(model.weights.any(axis=0))
    coefs = np.ascontiguousarray(model.weights[:, *terms.T][validation.folds].T)
    history = windows[validation.steps - 1].T[::-1]
    buffer = np.empty((len(history) + validation.leads[-1], *history.shape[1:]))
    buffer[: len(history)] = history
    buffer[len(history) :] = model.intercepts[validation.folds].T
    _iterate_autoregression(np.ascontiguousarray(terms), coefs, buffer, len(history))
    return np.moveaxis(buffer[len(history) - 1 + validation.leads], -1, 0)


@summing_kernel
def _iterate_autoregression(
    terms: IntArray, coefs: FloatArray, buffer: FloatArray, start: int
) -> None:
    for t in range(start, len(buffer)):
        for term in range(len(terms)):
            target = buffer[t, terms[term, 0]]
            lagged = buffer[t - 1 - terms[term, 2], terms[term, 1]]
            for path in range(len(target)):
                target[path] += coefs[term, path] * lagged[path]


def _build_basis(
    order: int, seasons: Sequence[int], has_level: bool
) -> tuple[IntArray, FloatArray]:
    """Return the lags that are read, and each regressor's weights (terms, lags) on them."""
    scales = {lag: (1 + lag) ** -_LAG_DECAY for lag in range(order)}
    for season in seasons:
        if season <= MAX_SEASONAL_LAG:
            for lag in (season - 2, season - 1, season):
                scales[lag] = max(scales.get(lag, 0), _SEASONAL_SCALE / (1 + (lag != season - 1)))
    lags = np.array(sorted({0, *scales, *(lag + 1 for lag in scales)}))
    positions = np.searchsorted(lags, list(scales))
    basis = np.zeros((len(scales) + has_level, len(lags)))
    basis[np.arange(len(scales)), positions] = list(scales.values())
    basis[np.arange(len(scales)), positions + 1] = -basis[np.arange(len(scales)), positions]
    basis[len(scales) :, 0] = _LEVEL_SCALE
    return lags, basis
