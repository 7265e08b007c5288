"""The scale of a column's one-step errors, which adapts to the recent ones.

An error is unit * s * noise, where s follows a GARCH recursion on absolute values::

    s <- 1 + persistence (s - 1) + gain (|error| / unit - s)

An adaptive conformal factor then widens the intervals after each miss, and narrows them after each
hit, so that their coverage tends to its level even where that model is wrong.
"""

from typing import TypedDict

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit._core.jit.decorators import inline_kernel, kernel

# The entries of the state.
SCALE = 0
LOG_FACTOR = 1
N_MISSING = 2  # the steps since the last observed value
INITIAL_STATE = (1.0, 0.0, 0.0)

_GAINS = np.repeat([0.01, 0.03, 0.06, 0.12, 0.25], 3)
_PERSISTENCES = np.tile([0.9, 0.98, 0.997], 5)
_LIKELIHOOD_EXPONENT = 0.7
# One error raises the scale as if it were at most this many times the current scale.
_MAX_RELATIVE_ERROR = 8.0
_CONFORMAL_LEVEL = 0.9
_CONFORMAL_RATE = 0.04
MAX_LOG_FACTOR = 1.5


class Volatility(TypedDict):
    """Model files store these keys."""

    unit: float  # the mean absolute error
    gain: float
    persistence: float
    threshold: float  # the quantile of |noise| that the conformal factor tracks
    conformal_rate: float
    inflation: float  # of new errors over the residuals, for the parameters fitted to them


def fit_volatility(residuals: FloatArray, inflation: float) -> tuple[Volatility, FloatArray]:
    """Return the posterior mean of the recursion, and its state after ``residuals``."""
    unit = max(float(np.abs(residuals).mean()), 1e-12)
    magnitudes = np.abs(residuals) / unit
    scores = _LIKELIHOOD_EXPONENT * _compute_log_likelihoods(magnitudes, _GAINS, _PERSISTENCES)
    weights = np.exp(scores - scores.max())
    weights /= weights.sum()
    volatility = Volatility(
        unit=unit,
        gain=float(weights @ _GAINS),
        persistence=float(1 - np.exp(weights @ np.log(1 - _PERSISTENCES))),
        threshold=1.0,
        conformal_rate=_CONFORMAL_RATE,
        inflation=inflation,
    )
    noise = np.sort(np.abs(normalize_residuals(volatility, residuals)))
    volatility["threshold"] = float(noise[int(_CONFORMAL_LEVEL * len(noise))]) * inflation
    return volatility, track_volatility(
        volatility, np.array(INITIAL_STATE), residuals * inflation, inflation
    )[-1]


def track_volatility(
    volatility: Volatility, state: FloatArray, errors: FloatArray, inflation: float | None = None
) -> FloatArray:
    """Return the state before each of ``errors``, which may be NaN, and after the last."""
    states = np.empty((len(errors) + 1, len(INITIAL_STATE)))
    states[0] = state
    inflation = inflation or volatility["inflation"]
    _track_states(
        np.abs(errors) / (volatility["unit"] * inflation),
        float(volatility["gain"]),
        float(volatility["persistence"]),
        volatility["threshold"] / inflation,
        float(volatility["conformal_rate"]),
        states,
    )
    return states


def normalize_residuals(volatility: Volatility, residuals: FloatArray) -> FloatArray:
    """Return the noise of each residual."""
    scales = track_volatility(volatility, np.array(INITIAL_STATE), residuals, 1.0)[:-1, SCALE]
    return np.asarray(residuals / (volatility["unit"] * scales))


@kernel
def scale_noise(
    gains: FloatArray, persistences: FloatArray, scales: FloatArray, noise: FloatArray
) -> None:
    """Multiply ``noise`` (steps, columns, paths) by ``scales`` (columns, paths), as they evolve."""
    for t in range(len(noise)):
        for column in range(len(gains)):
            values = noise[t, column]
            scale = scales[column]
            for path in range(len(values)):
                values[path] *= scale[path]
                scale[path] = _advance_scale(
                    scale[path], abs(values[path]), gains[column], persistences[column]
                )


@inline_kernel
def _advance_scale(scale: float, magnitude: float, gain: float, persistence: float) -> float:
    magnitude = min(magnitude, _MAX_RELATIVE_ERROR * scale)
    return min(1 + persistence * (scale - 1) + gain * (magnitude - scale), 1e30)


@kernel
def _track_states(
    magnitudes: FloatArray,
    gain: float,
    persistence: float,
    threshold: float,
    rate: float,
    states: FloatArray,
) -> None:
    scale = states[0, SCALE]
    log_factor = states[0, LOG_FACTOR]
    for t in range(len(magnitudes)):
        states[t + 1, N_MISSING] = states[t, N_MISSING] + 1
        if not np.isnan(magnitudes[t]):
            states[t + 1, N_MISSING] = 0
            is_miss = magnitudes[t] > threshold * scale * np.exp(log_factor)
            log_factor += rate * (is_miss - (1 - _CONFORMAL_LEVEL))
            log_factor = min(max(log_factor, -MAX_LOG_FACTOR), MAX_LOG_FACTOR)
            scale = _advance_scale(scale, magnitudes[t], gain, persistence)
        states[t + 1, SCALE] = scale
        states[t + 1, LOG_FACTOR] = log_factor


@kernel
def _compute_log_likelihoods(
    magnitudes: FloatArray, gains: FloatArray, persistences: FloatArray
) -> FloatArray:
    """Return the Laplace log-likelihood of each pair of parameters."""
    totals = np.zeros(len(gains))
    for index in range(len(gains)):
        scale = 1.0
        for magnitude in magnitudes:
            totals[index] -= np.log(scale) + magnitude / scale
            scale = _advance_scale(scale, magnitude, gains[index], persistences[index])
    return totals
