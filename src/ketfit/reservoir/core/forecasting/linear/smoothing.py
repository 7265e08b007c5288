"""Exponential smoothers with a damped trend, two seasons and an autoregressive error::

    r = y - (level + trend + season_1 + season_2)
    level += trend + alpha r
    trend = drift + phi (trend - drift) + beta r
    season_i += gamma_i r
    next forecast = level + trend + season_1 + season_2 + rho r

A batch of smoothers has parameters (N_PARAMETERS, batch) and a state (state size, batch). After
its first three rows the state holds each season's values, indexed by time modulo its length.
An absent season has length 1 and gamma = 0.
"""

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import inline_no_refcount_kernel, kernel

ALPHA, BETA, PHI, DRIFT, RHO, GAMMA_1, GAMMA_2, WEIGHT = range(8)
N_PARAMETERS = 8
LEVEL, TREND, ERROR = range(3)
N_SCALAR_STATES = 3


@inline_no_refcount_kernel
def get_season_rows(seasons: IntArray, step: int) -> tuple[int, int]:
    return N_SCALAR_STATES + step % seasons[0], N_SCALAR_STATES + seasons[0] + step % seasons[1]


@inline_no_refcount_kernel
def predict_smoothers(
    parameters: FloatArray, seasons: IntArray, state: FloatArray, step: int, out: FloatArray
) -> None:
    first, second = get_season_rows(seasons, step)
    for i in range(len(out)):
        base = state[LEVEL, i] + state[TREND, i] + state[first, i] + state[second, i]
        out[i] = base + parameters[RHO, i] * state[ERROR, i]


@inline_no_refcount_kernel
def update_smoothers(
    parameters: FloatArray, seasons: IntArray, state: FloatArray, step: int, errors: FloatArray
) -> None:
    """Advance by one step, given each smoother's one-step error. ``errors`` is overwritten."""
    first, second = get_season_rows(seasons, step)
    for i in range(len(errors)):
        errors[i] += parameters[RHO, i] * state[ERROR, i]
        state[ERROR, i] = errors[i]
    for i in range(len(errors)):
        state[LEVEL, i] += state[TREND, i] + parameters[ALPHA, i] * errors[i]
    for i in range(len(errors)):
        damped = parameters[PHI, i] * (state[TREND, i] - parameters[DRIFT, i])
        state[TREND, i] = parameters[DRIFT, i] + damped + parameters[BETA, i] * errors[i]
    for i in range(len(errors)):
        state[first, i] += parameters[GAMMA_1, i] * errors[i]
    for i in range(len(errors)):
        state[second, i] += parameters[GAMMA_2, i] * errors[i]


def compute_losses(
    parameters: FloatArray,
    seasons: IntArray,
    state: FloatArray,
    values: FloatArray,
    leads: IntArray,
    weights: FloatArray,
    is_squared: bool,
) -> FloatArray:
    """Return the sums (leads, batch) of the absolute or squared errors, ``leads`` steps ahead.

    ``weights[t]`` weights the forecasts that are made before ``values[t]``, which may be NaN.
    """
    factors = _compute_lead_factors(parameters, seasons, leads)
    losses = np.zeros((len(leads), parameters.shape[1]))
    _accumulate_losses(
        parameters, seasons, state.copy(), values, leads, factors, weights, is_squared, losses
    )
    return losses


@kernel
def _compute_lead_factors(parameters: FloatArray, seasons: IntArray, leads: IntArray) -> FloatArray:
    """Return each forecast's factor of the trend, its constant, and its factor of the error."""
    factors = np.empty((len(leads), 3, parameters.shape[1]))
    for i in range(parameters.shape[1]):
        trend_sum = 0.0
        error_sum = 1.0
        index = 0
        for lead in range(1, leads[-1] + 1):
            trend_sum = 1 + parameters[PHI, i] * trend_sum
            error_sum *= parameters[RHO, i]
            if lead == leads[index]:
                factors[index, 0, i] = trend_sum
                factors[index, 1, i] = (lead - trend_sum) * parameters[DRIFT, i]
                factors[index, 2, i] = error_sum
                index += 1
            # The decaying error goes on updating the other states.
            error_sum += parameters[ALPHA, i] + parameters[BETA, i] * trend_sum
            error_sum += parameters[GAMMA_1, i] * (lead % seasons[0] == 0)
            error_sum += parameters[GAMMA_2, i] * (lead % seasons[1] == 0)
    return factors


@kernel
def _accumulate_losses(
    parameters: FloatArray,
    seasons: IntArray,
    state: FloatArray,
    values: FloatArray,
    leads: IntArray,
    factors: FloatArray,
    weights: FloatArray,
    is_squared: bool,
    losses: FloatArray,
) -> None:
    errors = np.empty(state.shape[1])
    for t in range(len(values)):
        for j in range(len(leads)):
            target_step = t + leads[j] - 1
            if weights[t] == 0 or target_step >= len(values) or np.isnan(values[target_step]):
                continue
            first, second = get_season_rows(seasons, target_step)
            target = values[target_step]
            weight = weights[t]
            for i in range(len(errors)):
                forecast = state[LEVEL, i] + state[first, i] + state[second, i] + factors[j, 1, i]
                forecast += factors[j, 0, i] * state[TREND, i] + factors[j, 2, i] * state[ERROR, i]
                errors[i] = abs(target - forecast)
            for i in range(len(errors)):
                losses[j, i] += weight * errors[i] * (errors[i] if is_squared else 1.0)
        predict_smoothers(parameters, seasons, state, t, errors)
        value = values[t]
        for i in range(len(errors)):
            errors[i] = 0.0 if np.isnan(value) else value - errors[i]
        update_smoothers(parameters, seasons, state, t, errors)
