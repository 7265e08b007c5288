"""The effect of covariates that are known in advance: a regression with autoregressive errors."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.reservoir.core.forecasting.preprocessing.patterns import compute_phases
from ketfit.reservoir.core.ridge import RowDecomposition

_KNOT_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_MIN_SPLINE_STEPS = 60
_MIN_SPLINE_VALUES = 10
# Hinges are scaled by this, which penalizes them more than the linear terms.
_HINGE_SCALE = 0.7
_RELATIVE_PENALTIES = 10.0 ** np.arange(1, -9, -0.5)
_MAX_ERROR_ORDER = 3
_N_ITERATIONS = 3
_MIN_CYCLES = 4
_MAX_LEAD = 30
_MIN_ROWS_PER_LEAD = 20
# Its fit is noisier, and more easily confounded, so it needs clear evidence.
_LONG_LEAD_PRIOR = -5.0
_TRAINING_FRACTION = 0.65


class CovariateBasis(TypedDict):
    """A linear spline in each continuous covariate. Model files store these keys."""

    means: FloatArray  # (covariates,)
    scales: FloatArray
    hinge_columns: IntArray  # (hinges,)
    knots: FloatArray  # (hinges,), standardized


def fit_basis(covariates: FloatArray) -> CovariateBasis:
    means = covariates.mean(axis=0)
    scales = np.abs(covariates - means).mean(axis=0)
    # A constant covariate has no effect, whatever its later values.
    scales[np.ptp(covariates, axis=0) == 0] = np.inf
    columns = []
    knots: list[float] = []
    for index, values in enumerate(((covariates - means) / scales).T):
        if len(values) >= _MIN_SPLINE_STEPS and len(np.unique(values)) >= _MIN_SPLINE_VALUES:
            column_knots = np.unique(np.quantile(values, _KNOT_QUANTILES))
            columns += [index] * len(column_knots)
            knots.extend(column_knots)
    return CovariateBasis(
        means=means,
        scales=np.where(np.isinf(scales), 1.0, scales),
        hinge_columns=np.array(columns, np.int64),
        knots=np.array(knots, float),
    )


def expand_covariates(basis: CovariateBasis, covariates: FloatArray) -> FloatArray:
    """Map (..., covariates) to the regressors (..., covariates + hinges)."""
    linear = (covariates - basis["means"]) / basis["scales"]
    hinges = np.abs(linear[..., basis["hinge_columns"]] - basis["knots"])
    return np.concatenate([linear, _HINGE_SCALE * hinges], axis=-1)


def fit_effects(
    values: FloatArray, regressors: FloatArray, periods: Sequence[float], lead: int
) -> FloatArray:
    """Return the coefficients, by generalized least squares within each phase of the seasons.

    Errors that are whitened for one step ahead show only a covariate's immediate effect. So the fit
    is blended with one for ``lead`` steps ahead, by their errors at that lead on the last rows.
    """
    rows = np.column_stack([regressors - regressors[0], values])
    is_varying = np.ptp(regressors, axis=0) > 0
    if not is_varying.any():
        return np.zeros(regressors.shape[1])
    leads = sorted({1, min(lead, _MAX_LEAD, len(rows) // _MIN_ROWS_PER_LEAD) or 1})
    weights = np.ones(1)
    if len(leads) > 1:
        n_training_rows = int(_TRAINING_FRACTION * len(rows))
        losses = []
        for candidate in leads:
            coef = _fit_for_lead(rows[:n_training_rows], periods, candidate)
            errors = _whiten_errors(rows @ np.append(-coef, 1), periods, leads[-1])[1]
            losses.append(np.abs(errors[n_training_rows - len(rows) :]).mean() + 1e-300)
        scores = -(len(rows) - n_training_rows) / np.sqrt(leads[-1]) * np.log(losses)
        scores[1] += _LONG_LEAD_PRIOR
        weights = np.exp(scores - scores.max())
    coefs = [_fit_for_lead(rows, periods, candidate) for candidate in leads]
    return np.asarray(np.average(coefs, axis=0, weights=weights) * is_varying)


def _fit_for_lead(rows: FloatArray, periods: Sequence[float], lead: int) -> FloatArray:
    """Minimize the error of the last column, given the errors from ``lead`` steps earlier."""
    # The first fit is on differences, so that common trends are not mistaken for an effect.
    error_coef: FloatArray = np.ones(1)
    for _ in range(_N_ITERATIONS):
        lagged = sliding_window_view(rows[:-lead], len(error_coef), axis=0)
        whitened = _subtract_phase_means(rows[-len(lagged) :] - lagged @ error_coef, periods)
        coef = _fit_ridge(whitened[:, :-1], whitened[:, -1:])
        error_coef = _whiten_errors(rows @ np.append(-coef, 1), periods, lead)[0]
    return coef


def _whiten_errors(
    errors: FloatArray, periods: Sequence[float], lead: int
) -> tuple[FloatArray, FloatArray]:
    """Regress ``errors`` on those from ``lead`` steps earlier, and also return residuals."""
    order = min(_MAX_ERROR_ORDER, max(1, len(errors) // 20))
    lagged = sliding_window_view(errors[:-lead], order)
    rows = _subtract_phase_means(np.column_stack([lagged, errors[-len(lagged) :]]), periods)
    coef = np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]
    return coef, rows @ np.append(-coef, 1)


def _fit_ridge(design: FloatArray, targets: FloatArray) -> FloatArray:
    decomposition = RowDecomposition(design)
    problem = decomposition.build_problem(targets)
    penalties = len(design) * _RELATIVE_PENALTIES
    errors = (decomposition.predict_leave_one_out(targets, penalties) - targets) ** 2
    # An event that occurs once cannot be validated, so of equal errors the least penalty is used.
    losses = errors.sum(axis=(1, 2))
    best = np.flatnonzero(losses <= losses.min() * (1 + 0.5 / len(design)))[-1]
    return np.asarray(problem.solve_ridge(penalties[best]).coef[:, 0])


def _subtract_phase_means(rows: FloatArray, periods: Sequence[float]) -> FloatArray:
    for period in [1, *(period for period in periods if _MIN_CYCLES * period <= len(rows))]:
        phases = compute_phases(np.arange(len(rows)), period)
        sums = np.stack([np.bincount(phases, column) for column in rows.T], axis=1)
        rows = rows - (sums / np.maximum(np.bincount(phases), 1)[:, None])[phases]
    return rows
