"""Fit one smoother of each family, as the posterior mean of its parameters.

Each family maps a unit cube to its parameters, which defines its prior. The likelihood is a
tempered power of the errors at several leads. On a short series the mean is far less noisy than
the best sample, and on a long one the samples contract around the optimum.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.reservoir.core.forecasting.linear import smoothing
from ketfit.reservoir.core.forecasting.linear.validation import Validation, compute_scores

GAMMA_ROWS = [smoothing.GAMMA_1, smoothing.GAMMA_2]

_N_SAMPLES = 64
_N_DIMENSIONS = 6
_MAX_ROUNDS = 6
_MIN_EFFECTIVE_SAMPLES = 3
_CONTRACTION = 0.55
_MIN_SEARCH_STEPS = 3000
_SEARCH_CYCLES = 6
_INITIAL_STEPS = 100
_INITIAL_SLOPE_STEPS = 10

_EXPONENT = 0.35
_RECENCY = 4.0
_ALPHA_POWER = 0.9
_RHO_POWER = 2.0
_GAMMA_POWER = 1.0
_MAX_GAMMA = 0.8
# Each value of an intermittent series says little, so its prior favors slow adaptation.
_INTERMITTENT_POWER = 3


class Family(NamedTuple):
    drift: float  # what the trend reverts to, as a fraction of the mean slope
    initial_trend: float  # its excess over the drift, as a fraction of the initial slope's
    max_beta: float  # relative to alpha
    min_phi: float
    max_phi: float
    log_prior: float
    is_stationary: bool = False  # its level barely moves, and its error decays slowly


FAMILIES = (
    Family(0.0, 0.0, 0.0, 0.0, 0.0, 0.0),  # a local level
    Family(0.9, 0.0, 0.0, 0.0, 0.0, 0.3),  # with drift
    Family(0.3, 0.7, 0.5, 0.8, 0.95, 0.0),  # a damped trend
    Family(1.0, 0.5, 0.25, 0.95, 1.0, -0.5),  # a local trend
    Family(0.0, 0.0, 0.0, 0.0, 0.0, -1.0, is_stationary=True),
)


class Smoothers(NamedTuple):
    parameters: FloatArray  # (N_PARAMETERS, families)
    initial_state: FloatArray  # (state size, families)


def fit_smoothers(
    values: FloatArray,
    seasons: IntArray,
    leverages: FloatArray,
    leads: IntArray,
    is_intermittent: bool,
) -> Smoothers:
    """``values`` has NaN where it is missing. Only its latest steps select the parameters."""
    recent = values[-max(_MIN_SEARCH_STEPS, _SEARCH_CYCLES * int(seasons.max())) :]
    trend = _estimate_trend(recent, is_intermittent)
    weights = np.linspace(1, 1 + _RECENCY, len(recent))
    n_rows = _EXPONENT * len(recent) / (1 + is_intermittent)
    power = _INTERMITTENT_POWER if is_intermittent else 1
    centers = np.full((len(FAMILIES), 1, _N_DIMENSIONS), 0.5)
    widths = np.ones((len(FAMILIES), 1, 1))
    for _ in range(_MAX_ROUNDS):
        points = np.clip(centers + widths * _create_offsets(), 0, 1)
        parameters, state = _create_smoothers(points**power, seasons, trend)
        losses = smoothing.compute_losses(
            parameters, seasons, state, recent, leads, weights, is_intermittent
        )
        optimism = estimate_optimism(parameters[GAMMA_ROWS], seasons, leverages, len(recent))
        losses *= optimism ** (1 + is_intermittent)
        scores = compute_scores(losses, leads, n_rows).reshape(len(FAMILIES), 1, -1)
        posterior = np.exp(scores - scores.max(axis=2, keepdims=True))
        posterior /= posterior.sum(axis=2, keepdims=True)
        means = posterior @ points
        is_coarse = np.sum(posterior**2, axis=2, keepdims=True) > 1 / _MIN_EFFECTIVE_SAMPLES
        if not is_coarse.any():
            break
        centers = np.where(is_coarse, means, centers)
        widths = np.where(is_coarse, _CONTRACTION * widths, widths)
    if len(recent) < len(values):
        trend = _estimate_trend(values, is_intermittent)._replace(slope=trend.slope)
    return Smoothers(*_create_smoothers(means**power, seasons, trend))


def estimate_optimism(
    gammas: FloatArray, seasons: IntArray, leverages: FloatArray, n_steps: int
) -> FloatArray:
    """Return the ratio of new errors to training errors, for smoothers with ``gammas`` (2, batch).

    A fixed pattern contains each training value with the weight ``leverages``. That flatters the
    smoothers that keep relying on it, and not those whose own seasons soon replace it.
    """
    rates = np.maximum(gammas, 1e-9) * (n_steps / seasons)[:, None]
    reliances = -np.expm1(-rates) / rates
    return np.asarray(1 / (1 - np.minimum(leverages @ reliances, 0.5)))


def validate_smoothers(
    smoothers: Smoothers,
    values: FloatArray,
    seasons: IntArray,
    validation: Validation,
    is_intermittent: bool,
) -> FloatArray:
    """Return the sums (leads, families) of the errors from the validation origins."""
    weights = np.zeros(len(values))
    weights[validation.steps] = 1
    return smoothing.compute_losses(
        smoothers.parameters,
        seasons,
        smoothers.initial_state,
        values,
        validation.leads,
        weights,
        is_intermittent,
    )


class _Trend(NamedTuple):
    slope: float
    initial_slope: float
    initial_steps: IntArray  # of the first observed values
    initial_values: FloatArray


def _estimate_trend(values: FloatArray, is_flat: bool) -> _Trend:
    steps = np.flatnonzero(~np.isnan(values))
    observed = values[steps]

    def fit_slope(n_rows: int) -> float:
        centered = steps[:n_rows] - steps[:n_rows].mean()
        return 0.0 if is_flat else float(centered @ observed[:n_rows] / (centered @ centered))

    return _Trend(
        fit_slope(len(steps)),
        fit_slope(_INITIAL_SLOPE_STEPS),
        steps[:_INITIAL_STEPS],
        observed[:_INITIAL_STEPS],
    )


@cache
def _create_offsets() -> FloatArray:
    """Return evenly spread points in a cube of side 1 around 0: a rank-1 lattice."""
    generator = np.array([1, 19, 27, 11, 23, 5])
    return np.asarray(
        (np.outer(np.arange(_N_SAMPLES), generator) % _N_SAMPLES + 0.5) / _N_SAMPLES - 0.5
    )


def _create_smoothers(
    points: FloatArray, seasons: IntArray, trend: _Trend
) -> tuple[FloatArray, FloatArray]:
    """Map ``points`` (families, samples, dimensions) to parameters and initial states."""
    drift, initial_trend, max_beta, min_phi, max_phi, _, is_stationary = np.array(FAMILIES).T[
        ..., None
    ]
    u_alpha, u_beta, u_phi, u_rho, *u_gammas = np.moveaxis(points, -1, 0)
    alpha = np.clip(
        np.where(is_stationary, 0.15 * u_alpha**3, 1.1 * u_alpha**_ALPHA_POWER), 1e-3, 1
    )
    parameters = np.zeros((smoothing.N_PARAMETERS, *alpha.shape))
    parameters[smoothing.ALPHA] = alpha
    parameters[smoothing.BETA] = max_beta * alpha * u_beta**2
    parameters[smoothing.PHI] = min_phi + (max_phi - min_phi) * u_phi
    parameters[smoothing.DRIFT] = drift * trend.slope
    parameters[smoothing.RHO] = np.where(
        is_stationary, 1 - 0.7 * 0.01**u_rho, 0.98 * u_rho**_RHO_POWER
    )
    for row, u_gamma, season in zip(GAMMA_ROWS, u_gammas, seasons, strict=True):
        parameters[row] = (season > 1) * _MAX_GAMMA * (1 - alpha) * u_gamma**_GAMMA_POWER
    state = np.zeros((smoothing.N_SCALAR_STATES + seasons.sum(), *alpha.shape))
    slopes = drift * trend.slope + initial_trend * (trend.initial_slope - drift * trend.slope)
    # The level before the first step is the smoothed mean of the series run backward.
    decay = np.exp(np.log1p(1e-9 - alpha)[..., None] * np.arange(len(trend.initial_steps)))
    detrended = trend.initial_values - slopes * (trend.initial_steps + 1)
    state[smoothing.LEVEL] = np.matvec(decay, detrended) / decay.sum(axis=-1)
    state[smoothing.TREND] = slopes
    return parameters.reshape(len(parameters), -1), state.reshape(len(state), -1)
