"""Estimate a mean payoff by sampling the loader alone, extrapolated to zero gate noise.

Repeating each gate ``scale`` times keeps the state and multiplies its errors. With a gate fidelity
g, the mean is then E_inf + (E - E_inf) g^scale, so two scales give E.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from ketfit._core.arrays import FloatArray
from ketfit.loading.core.estimation.iterative import AmplitudeEstimate

# Maps a noise scale and the shots to frequencies that are corrected for readout errors.
type FrequencyMeter = Callable[[int, int], FloatArray]

NOISE_SCALES = (5, 9, 13, 17)

_PILOT_SHOTS = 2000
_MAX_SHOTS = 1_000_000
_MIN_SCALED_FIDELITY = 0.75
# Of the extrapolation, as a fraction of its size, and of errors that it does not scale, such as
# idle relaxation, as a fraction of the payoff's standard deviation times the infidelity.
_EXTRAPOLATION_ERROR = 0.2
_UNSCALED_ERROR = 0.15


def estimate_by_sampling(
    measure_frequencies: FrequencyMeter,
    payoffs: FloatArray,
    gate_fidelity: float,
    readout_infidelity: float,
    calibration_shots: int,
    precision: float,
    confidence: float,
) -> AmplitudeEstimate:
    """Take the shots that reach ``precision``, or beyond which the device's errors dominate."""
    quantile = float(ndtri((1 + confidence) / 2))
    gate_fidelity = min(max(gate_fidelity, 1e-3), 1 - 1e-9)
    infidelity = 1 - gate_fidelity
    feasible = [s for s in NOISE_SCALES if gate_fidelity**s >= _MIN_SCALED_FIDELITY]
    scale = max(feasible, default=NOISE_SCALES[0])
    weight = infidelity / (gate_fidelity - gate_fidelity**scale)
    # Correcting readout errors amplifies the shot noise.
    amplification = 1 / max(1 - readout_infidelity, 0.1)

    def compute_moments(frequencies: FloatArray, shots: int) -> tuple[float, float]:
        mean = float(frequencies @ payoffs)
        squares = (payoffs - mean) ** 2
        # Misread outcomes add noise even after their correction. The last term allows for a
        # payoff too rare to have been sampled at its true rate.
        variance = np.maximum(frequencies, 0) @ squares + readout_infidelity * squares.mean()
        variance += quantile**2 / shots
        return mean, amplification * math.sqrt(variance)

    frequencies = measure_frequencies(1, _PILOT_SHOTS)
    mean, deviation = compute_moments(frequencies, _PILOT_SHOTS)
    # A misread bit changes the payoff by about its range, however rarely it is positive.
    sensitivity = max(deviation, float(payoffs.std()))
    calibration_error = sensitivity * math.sqrt(2 * readout_infidelity / calibration_shots)
    unscaled_error = _UNSCALED_ERROR * infidelity * sensitivity
    relative_error = _EXTRAPOLATION_ERROR + infidelity
    expected_shift = infidelity * abs(payoffs.mean() - mean)
    floor = math.hypot(calibration_error, unscaled_error, relative_error * expected_shift)
    shot_error = math.sqrt(max((precision / quantile) ** 2 - floor**2, floor**2 / 2))
    # These shares of the shots minimize the variance of the extrapolation.
    total = min((1.05 * deviation * (1 + 2 * weight) / shot_error) ** 2, _MAX_SHOTS)
    scaled_shots = max(math.ceil(total * weight / (1 + 2 * weight)), _PILOT_SHOTS // 4)
    shots = max(math.ceil(total) - scaled_shots, _PILOT_SHOTS)
    rounds = [(0, _PILOT_SHOTS)]
    if extra_shots := shots - _PILOT_SHOTS:
        frequencies += extra_shots / shots * (measure_frequencies(1, extra_shots) - frequencies)
        rounds.append((0, extra_shots))
    mean, deviation = compute_moments(frequencies, shots)
    scaled_mean, scaled_deviation = compute_moments(
        measure_frequencies(scale, scaled_shots), scaled_shots
    )
    rounds.append((0, scaled_shots))
    shift = weight * (mean - scaled_mean)
    half_width = quantile * math.hypot(
        (1 + weight) * deviation / math.sqrt(shots),
        weight * scaled_deviation / math.sqrt(scaled_shots),
        calibration_error,
        unscaled_error,
        relative_error * shift,
    )
    value, low, high = np.clip(mean + shift + np.array([0, -half_width, half_width]), 0, 1).tolist()
    return AmplitudeEstimate(value, (low, high), confidence, tuple(rounds), "sampling")
