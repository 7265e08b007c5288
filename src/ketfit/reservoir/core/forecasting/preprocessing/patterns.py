"""A fixed seasonal pattern, each of whose harmonics is shrunk by its own noise.

The pattern is estimated from differences, so trends do not affect it. A harmonic's noise is the
spectrum of the residuals near its frequency. A long smooth season thus costs few parameters.
"""

from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray

_MIN_SPECTRUM_BINS = 6
# The weight of a harmonic's own power, beside that of its neighbors, in its shrinkage.
_OWN_POWER_WEIGHT = 0.35
_NOISE_FACTOR = 1.4
_POWER_PER_HARMONIC = 2.0
_MAX_SPARSE_HARMONICS = 12


class Pattern(NamedTuple):
    period: float  # in steps, which need not be an integer
    values: FloatArray  # at evenly spaced phases
    evidence: float  # a penalized log-likelihood ratio against no pattern
    n_parameters: float  # effective


def estimate_pattern(values: FloatArray, period: float) -> Pattern:
    differences = np.diff(values)
    n_phases = round(period)
    phases = compute_phases(np.arange(1, len(values)), period)
    counts = np.maximum(np.bincount(phases, minlength=n_phases), 1)
    means = np.bincount(phases, differences, n_phases) / counts
    harmonics = np.arange(1, n_phases // 2 + 1)
    coefficients = np.fft.rfft(means)
    noise = _estimate_noise(differences - means[phases], period, harmonics)
    power = np.abs(coefficients[1:]) ** 2 / (noise * np.sum(1 / counts) + 1e-300)
    power = np.minimum(power, 1e30)
    pooled_power = _average_neighbors(power, harmonics - 1, 2 + harmonics // 3)
    signal = _OWN_POWER_WEIGHT * power + (1 - _OWN_POWER_WEIGHT) * pooled_power
    shrinkage = 1 - _NOISE_FACTOR / np.maximum(signal, _NOISE_FACTOR)
    # The pattern has no more harmonics than improve the penalized likelihood, unless they are few.
    gains = np.cumsum(power - _POWER_PER_HARMONIC)
    if len(harmonics) > _MAX_SPARSE_HARMONICS:
        shrinkage[max(2 * gains.argmax() + 2, 0) :] = 0
    coefficients[0] = 0
    coefficients[1:] *= shrinkage / (1 - np.exp(-2j * np.pi * harmonics / n_phases))
    pattern = np.fft.irfft(coefficients, n_phases)
    n_parameters = min(2 * float(shrinkage.sum()), n_phases - 1)
    return Pattern(period, pattern, float(gains.max()), n_parameters)


def evaluate_pattern(period: float, pattern: FloatArray, steps: IntArray) -> FloatArray:
    """Return the pattern at these time indices, interpolated if ``period`` is no integer."""
    if period == len(pattern):
        return pattern[steps % len(pattern)]
    positions = steps % period * (len(pattern) / period)
    return np.interp(positions, np.arange(len(pattern) + 1), np.append(pattern, pattern[0]))


def compute_phases(steps: IntArray, period: float) -> IntArray:
    """Return the nearest of round(period) evenly spaced phases."""
    n_phases = round(period)
    return np.asarray(np.rint(steps * (n_phases / period)).astype(int) % n_phases)


def _estimate_noise(residuals: FloatArray, period: float, harmonics: IntArray) -> FloatArray:
    """Return the spectral density of ``residuals`` around each harmonic."""
    n_rows = len(residuals)
    periodogram = np.abs(np.fft.rfft(residuals)) ** 2 / max(n_rows - period, 1)
    n_cycles = n_rows / period
    centers = np.minimum(np.rint(harmonics * n_cycles).astype(int), len(periodogram) - 1)
    return _average_neighbors(periodogram, centers, max(round(n_cycles), _MIN_SPECTRUM_BINS))


def _average_neighbors(values: FloatArray, centers: IntArray, radius: IntArray | int) -> FloatArray:
    sums = np.concatenate([[0], np.cumsum(values)])
    starts = np.maximum(centers - radius, 0)
    stops = np.minimum(centers + radius + 1, len(values))
    return np.asarray((sums[stops] - sums[starts]) / (stops - starts))
