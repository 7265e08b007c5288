"""The threshold that a loss reaches with a given probability, by bisection."""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import bisect

from ketfit.loading.core.estimation.iterative import AmplitudeEstimate
from ketfit.loading.core.estimation.simulation import EncodedMean

_RELATIVE_TOLERANCE = 1e-7


def expand_bracket(
    compute_tail: Callable[[float], float], probability: float, low: float, high: float
) -> tuple[float, float]:
    """Widen [low, high] until the falling ``compute_tail`` crosses ``probability`` within it."""
    while compute_tail(low) <= probability:
        low -= high - low
    while compute_tail(high) > probability:
        high += high - low
    return low, high


def find_threshold(
    compute_tail: Callable[[float], float], probability: float, low: float, high: float
) -> float:
    """Return where the falling ``compute_tail`` crosses ``probability``, near [low, high]."""
    tolerance = _RELATIVE_TOLERANCE * (high - low)
    low, high = expand_bracket(compute_tail, probability, low, high)

    def compute_excess(threshold: float) -> float:
        # A tail that equals the probability, up to rounding, is beyond the quantile.
        return compute_tail(threshold) - probability * (1 + 1e-9)

    # These are the midpoints of ``estimate_threshold``, so both find the same one of any roots.
    return float(bisect(compute_excess, low, high, xtol=tolerance))


def estimate_threshold(
    encode_tail: Callable[[float], EncodedMean],
    probability: float,
    bracket: tuple[float, float],
    confidence: float,
    precision: float,
    rng: np.random.Generator,
) -> AmplitudeEstimate:
    """Bisect ``bracket``. Each step estimates a tail until its interval excludes ``probability``.

    A threshold very near the quantile would take too many queries. So a step stops at a resolution
    at which the quantile is within half of ``precision``, unless the tail is flat there.
    """
    low, high = bracket
    max_steps = max(math.ceil(math.log2((high - low) / precision)), 1)
    step_confidence = 1 - (1 - confidence) / max_steps
    resolution = probability * precision / (4 * (high - low))
    rounds: list[tuple[int, int]] = []
    while high - low > 2 * precision:
        middle = (low + high) / 2
        result = encode_tail(middle).simulate_estimation(
            resolution, step_confidence, rng, is_sufficient=lambda a, b: not a <= probability <= b
        )
        rounds += result.rounds
        if result.interval[0] > probability:
            low = middle
        else:
            high = middle if result.interval[1] < probability else middle + precision / 2
    return AmplitudeEstimate((low + high) / 2, (low, high), confidence, tuple(rounds))
