"""Maximum-likelihood amplitude estimation under noise, with a fitted decay.

After k Grover steps the preparation has run m = 2k + 1 times, and the last qubit is 1 with
probability (1 - exp(-decay m) cos(2 m theta)) / 2, for a = sin^2(theta). That is exact for
depolarizing noise. Real errors leave the qubit only near 1/2, so each depth also has a model error
in proportion to its infidelity, which no number of shots reduces.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, xlogy

from ketfit._core.arrays import FloatArray
from ketfit.loading.core.estimation.iterative import AmplitudeEstimate, OnesCounter

# The standard deviation of the probability of 1, given that an error occurred.
_MODEL_ERROR = 0.15
# No deeper circuit is run: its signal per query has fallen too far.
_MIN_FIDELITY = 0.35
# The decay is fitted within these multiples of the predicted one, and up to _MAX_DECAY.
_DECAY_FACTORS = np.append(0, np.geomspace(0.1, 1000, 80))
_MAX_DECAY = 1.0
_N_ANGLES = 1001
# Angles whose deviance exceeds the best by this are dropped from the search.
_MAX_DEVIANCE = 40.0
# Widens the interval, because the depths and the stopping time depend on the data.
_SEQUENTIAL_FACTOR = 1.15
_MIN_IMPROVEMENT = 0.93
_MAX_ITERATIONS = 60


class _Fit(NamedTuple):
    theta: float
    interval: tuple[float, float]  # of theta
    search_range: tuple[float, float]
    decay: float


def compute_min_half_width(decay: float, confidence: float) -> float:
    """Return the half-width that the model error leaves, or infinity if no Grover step helps."""
    if math.exp(-3 * decay) < _MIN_FIDELITY:
        return math.inf
    return _compute_quantile(confidence) * _MODEL_ERROR * math.expm1(decay)


def estimate_noisy_amplitude(
    count_ones: OnesCounter, decay: float, precision: float, confidence: float, shots: int
) -> AmplitudeEstimate:
    """Deepen the circuits, or add shots, until the half-width is ``precision`` or stops falling.

    ``decay`` is the predicted -log(fidelity) of one preparation, with its share of a reflection.
    """
    counts: dict[int, list[int]] = {}  # the ones and the shots, by Grover steps
    rounds = []

    def measure_depth(steps: int, n_shots: int) -> None:
        totals = counts.setdefault(steps, [0, 0])
        totals[0] += count_ones(steps, n_shots)
        totals[1] += n_shots
        rounds.append((steps, n_shots))

    measure_depth(0, shots)
    search_range = (0.0, math.pi / 2)
    previous_width = math.inf
    for _ in range(_MAX_ITERATIONS):
        fit = _fit_likelihood(counts, decay, search_range, _compute_quantile(confidence))
        search_range = fit.search_range
        low, high = (math.sin(theta) ** 2 for theta in fit.interval)
        if high - low <= 2 * precision:
            break
        depth = max(counts)
        next_depth = max(2 * depth, 1)
        factor = 2 * next_depth + 1
        has_signal = math.exp(-max(decay, fit.decay) * factor) >= _MIN_FIDELITY
        # Over a wider interval, the deeper circuit's probability would repeat.
        if has_signal and factor * (fit.interval[1] - fit.interval[0]) < math.pi:
            measure_depth(next_depth, shots)
            previous_width = math.inf
            continue
        if high - low > _MIN_IMPROVEMENT * previous_width and counts[depth][1] >= 8 * shots:
            break
        previous_width = high - low
        # A second depth resolves what the first cannot, near a peak of its curve.
        n_shots = counts[depth][1]
        for steps in sorted({depth, 3 * depth // 4}):
            measure_depth(steps, n_shots)
    value = math.sin(fit.theta) ** 2
    return AmplitudeEstimate(value, (low, high), confidence, tuple(rounds), "likelihood")


def _compute_quantile(confidence: float) -> float:
    return _SEQUENTIAL_FACTOR * float(ndtri((1 + confidence) / 2))


def _fit_likelihood(
    counts: dict[int, list[int]], decay: float, search_range: tuple[float, float], quantile: float
) -> _Fit:
    """Profile the binomial deviance over the decay, on a grid of angles."""
    factors = 2.0 * np.array(list(counts)) + 1
    ones, shots = np.array(list(counts.values()), float).T
    thetas = np.linspace(*search_range, _N_ANGLES)
    decays = np.unique(np.minimum(decay * _DECAY_FACTORS, _MAX_DECAY))
    # One depth cannot tell a decay from an amplitude, so a wide log-normal prior holds the decay.
    priors = np.log(np.maximum(decays / decay, 0.1)) ** 2
    fidelities = np.exp(-decays[:, None] * factors)
    signals = fidelities[:, None] * np.cos(2 * thetas[:, None] * factors)
    probabilities = np.clip((1 - signals) / 2, 1e-15, 1 - 1e-15)
    frequencies = ones / shots
    deviances = 2 * (
        xlogy(frequencies, frequencies / probabilities)
        + xlogy(1 - frequencies, (1 - frequencies) / (1 - probabilities))
    )
    model_variances = (_MODEL_ERROR * -np.expm1(-decay * factors)) ** 2
    smoothed = (ones + 1) / (shots + 2)
    effective_shots = 1 / (1 / shots + model_variances / (smoothed * (1 - smoothed)))
    totals = deviances @ effective_shots + priors[:, None]
    profile = totals.min(axis=0)
    best = int(profile.argmin())
    return _Fit(
        float(thetas[best]),
        _find_range(thetas, profile, quantile**2),
        _find_range(thetas, profile, quantile**2 + _MAX_DEVIANCE),
        float(decays[totals[:, best].argmin()]),
    )


def _find_range(thetas: FloatArray, profile: FloatArray, max_excess: float) -> tuple[float, float]:
    """Return the angles just outside all whose deviance is within ``max_excess`` of the least."""
    indices = np.flatnonzero(profile <= profile.min() + max_excess)
    return float(thetas[max(indices[0] - 1, 0)]), float(
        thetas[min(indices[-1] + 1, len(thetas) - 1)]
    )
