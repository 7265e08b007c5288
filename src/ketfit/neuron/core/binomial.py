"""Exact binomial sampling with a new probability per sample, where NumPy's set-up dominates."""

from functools import lru_cache

import numpy as np
from scipy.special import gammaln

from ketfit._core.arrays import FloatArray
from ketfit._core.jit.decorators import summing_kernel

_MAX_TABLE_SHOTS = 10**5


def sample_frequencies(
    probabilities: FloatArray, shots: int, rng: np.random.Generator
) -> FloatArray:
    """Return Binomial(shots, p) / shots for each p of ``probabilities``."""
    values = np.clip(np.ravel(probabilities), 0.0, 1.0)
    if shots > _MAX_TABLE_SHOTS:
        values = rng.binomial(shots, values) / shots
    else:
        _sample_in_place(values, _compute_log_binomials(shots), rng)
    return values.reshape(np.shape(probabilities))


@lru_cache(maxsize=8)
def _compute_log_binomials(n: int) -> FloatArray:
    """Return log(n choose k) for k = 0..n, up to a constant."""
    log_factorials = gammaln(np.arange(1.0, n + 2))
    return np.asarray(-log_factorials - log_factorials[::-1])


@summing_kernel
def _sample_in_place(
    values: FloatArray, log_binomials: FloatArray, rng: np.random.Generator
) -> None:
    """Replace each probability by a frequency. The rarer of the two outcomes is counted."""
    n = len(log_binomials) - 1
    for i in range(len(values)):
        p = min(values[i], 1 - values[i])
        odds = p / (1 - p)
        k = 0
        if np.isnan(p):
            continue
        if n * p < 10:  # inversion
            remainder = rng.random()
            mass = np.exp(n * np.log1p(-p))
            while remainder > mass > 0:
                remainder -= mass
                k += 1
                mass *= odds * (n + 1 - k) / k
            k = min(k, n)
        else:  # Hörmann's transformed rejection with a squeeze (BTRS)
            deviation = np.sqrt(n * p * (1 - p))
            mode = int((n + 1) * p)
            b = 1.15 + 2.53 * deviation
            a = 0.0248 * b + 0.01 * p - 0.0873
            while True:
                u = rng.random() - 0.5
                v = rng.random()
                margin = 0.5 - abs(u)
                proposal = (2 * a / margin + b) * u + n * p + 0.5
                if not 0 <= proposal < n + 1:
                    continue
                k = int(proposal)
                if margin >= 0.07 and v * b <= 0.92 * b - 4.2:
                    break
                height = v * (2.83 + 5.1 / b) * deviation / (a / (margin * margin) + b)
                log_ratio = log_binomials[k] - log_binomials[mode] + (k - mode) * np.log(odds)
                if np.log(height) <= log_ratio:
                    break
        values[i] = (k if values[i] <= 0.5 else n - k) / n
