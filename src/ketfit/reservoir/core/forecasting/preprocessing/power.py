"""The Box-Cox transform of a column, and the choice of its power."""

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.reservoir.core.forecasting.preprocessing.seasonality import (
    compute_autoregression_residuals,
)

_POWERS = np.array([0, 0.25, 0.5, 0.75, 1])
# A lower power is replaced by the logarithm, and a power this close to 1 by no transform.
_POWER_TOLERANCE = 0.08
_NOISELESS_FRACTION = 0.03
_LIKELIHOOD_EXPONENT = 0.7
# The log-prior of the logarithm relative to no transform.
_LOGARITHM_PRIOR = -1.0
_LOGARITHM_PRIOR_SEASONAL = 0.0


def apply_power(values: FloatArray, power: float, knee: float) -> FloatArray:
    """Return values ** power, or for power 0 a logarithm that is linear below ``knee``."""
    if power == 1:
        return values
    if power == 0:
        return np.asarray(np.log(np.maximum(values, knee)) + np.minimum(values / knee - 1, 0))
    return np.asarray(np.sign(values) * np.abs(values) ** power)


def invert_power(transformed: FloatArray, power: float, knee: float) -> FloatArray:
    if power == 1:
        return transformed
    if power == 0:
        excess = transformed - np.log(knee)
        return np.asarray(knee * (np.exp(np.clip(excess, 0, 600)) + np.minimum(excess, 0)))
    return np.asarray(np.sign(transformed) * np.abs(transformed) ** (1 / power))


def select_power(values: FloatArray, season: int) -> float:
    """Return the posterior mean of the power, given an autoregression with Laplace errors."""
    if values.min() < 0 or np.ptp(values) == 0:
        return 1.0
    # A low power suits growth. Otherwise it only amplifies the noise in values near zero.
    has_trend = is_nonstationary(values)
    powers = _POWERS if values.min() > 0 and has_trend else _POWERS[2:]
    order = min(3, len(values) // 8)
    positive = np.sort(values[values > 0])
    floor = positive[len(positive) // 50]
    mean_log = np.log(np.maximum(values[order:], floor)).mean()
    transformed = np.stack([apply_power(values, p, floor / 2) / (p or 1) for p in powers])
    residuals = compute_autoregression_residuals(transformed, order, season)
    losses = np.abs(residuals).mean(axis=1) + 1e-9 * transformed.std(axis=1)
    if not has_trend and losses[-1] < _NOISELESS_FRACTION * values.std():
        return 1.0  # there is no variance to stabilize, and a power would distort the dynamics
    log_likelihoods = -(len(values) - order) * (np.log(losses) + (1 - powers) * mean_log)
    prior = _LOGARITHM_PRIOR_SEASONAL if season > 1 else _LOGARITHM_PRIOR
    scores = _LIKELIHOOD_EXPONENT * log_likelihoods + prior * (1 - powers)
    weights = np.exp(scores - scores.max())
    power = float(weights @ powers / weights.sum())
    return float(round(power)) if abs(power - round(power)) < _POWER_TOLERANCE else power


def is_nonstationary(values: FloatArray) -> bool:
    """Return whether the level drifts: it rarely crosses between the outer quartiles."""
    ordered = np.sort(values)
    low, high = ordered[[len(values) // 4, -1 - len(values) // 4]]
    signs = (values >= high).astype(int) - (values <= low)
    return bool(np.count_nonzero(np.diff(signs[signs != 0])) < 8)
