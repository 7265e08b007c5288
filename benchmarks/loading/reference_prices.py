"""Call prices by quadrature, independent of ketfit.

The basket and the Asian call have spot 100, volatility 0.2, maturity 1 and rate 0.
"""

import numpy as np
from scipy import stats


def compute_call(spot, strike):
    """Black and Scholes's formula, for a frozen ``lognorm``."""
    (sigma,) = spot.args
    d2 = np.log(spot.median() / strike) / sigma
    return spot.mean() * stats.norm.cdf(d2 + sigma) - strike * stats.norm.cdf(d2)


def compute_basket_call(strike):
    """Condition ten assets of correlation 0.5 on their common factor."""
    z = np.linspace(-8, 8, 81)
    weights = stats.norm.pdf(z) / stats.norm.pdf(z).sum()
    terms = 10 * np.exp(0.2 * np.sqrt(0.5) * (z[:, None] + z) - 0.02)
    harmonics = [
        weights @ (np.exp(-2j * np.pi * k * terms / 500) @ weights) ** 10 for k in range(90)
    ]
    return np.fft.irfft(harmonics, 2**18) @ np.maximum(np.arange(2**18) * 500 / 2**18 - strike, 0)


def compute_asian_call(strike):
    """Propagate the density of the sum of 16 prices, S(t) (1 + the later sum), backwards."""
    x = np.linspace(-1.5, 5, 1301)
    drift = -0.02 / 16
    density = stats.norm.pdf(x, drift, 0.05)
    transition = stats.norm.pdf(x[:, None], np.log1p(np.exp(x)) + drift, 0.05) * (x[1] - x[0])
    for _ in range(14):
        density = transition @ density
    forward = 100 / 16 * (1 + np.exp(x))
    d1 = np.log(forward / strike) / 0.05 + 0.025
    calls = forward * stats.norm.cdf(d1) - strike * stats.norm.cdf(d1 - 0.05)
    return density @ calls / density.sum()
