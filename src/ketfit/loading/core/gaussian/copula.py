"""A copula of samples: each variable is its own quantile function of a latent normal variable.

The latent vector is normal, or a mixture of two normals that differ only in scale. The mixture has
joint extremes more often.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import factorial, logsumexp, ndtr

from ketfit._core.arrays import FloatArray
from ketfit.loading.core.coordinates import TabulatedAxis
from ketfit.loading.core.gaussian.layout import convert_to_correlation, raise_eigenvalues

# Quantile functions are tabulated at these normal scores.
SCORES = np.linspace(-6.5, 6.5, 1301)

_LEVELS = ndtr(SCORES)
_N_HERMITE_TERMS = 60
# The candidates for a mixture: the ratio of the scales, and the wider component's probability.
_SCALE_RATIOS = (1.25, 1.5, 1.75, 2.0, 2.5)
_WIDE_WEIGHTS = (0.1, 0.2, 0.3, 0.45)
_MAX_LIKELIHOOD_VALUES = 100_000
# In nats over all samples: Akaike's penalty for two parameters.
_MIXTURE_PENALTY = 2.0


@dataclass(frozen=True)
class ScaleMixture:
    """A normal variable of standard deviation ``scales[c]`` with probability ``weights[c]``."""

    scales: FloatArray
    weights: FloatArray

    def compute_levels(self, latent: FloatArray) -> FloatArray:
        return np.asarray(ndtr(latent[..., None] / self.scales) @ self.weights)

    def compute_log_densities(self, squared_norms: FloatArray, n_variables: int) -> FloatArray:
        """Return the log density of uncorrelated variables, without the terms in 2 pi."""
        constants = np.log(self.weights) - n_variables * np.log(self.scales)
        exponents = constants - squared_norms[..., None] / (2 * self.scales**2)
        return np.asarray(logsumexp(exponents, axis=-1))


SINGLE_NORMAL = ScaleMixture(np.ones(1), np.ones(1))


def tabulate_quantiles(column: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the quantile at each of ``SCORES``, and each sample's level, its mid-rank.

    Beyond the extreme samples, each tail is exponential, with the mean excess of the outer sqrt(n).
    """
    values, inverse = np.unique(column, return_inverse=True)
    counts = np.bincount(inverse, weights)
    total = counts.sum()
    ends = counts.cumsum()
    margins = np.minimum(counts, 1) / 2
    knots = np.column_stack([ends - counts + margins, ends - margins]).ravel() / total
    quantiles = np.interp(_LEVELS, knots, values.repeat(2))
    tail_level = min(1 / math.sqrt(total), 0.25)
    low, high = np.interp([tail_level, 1 - tail_level], knots, values.repeat(2))
    for sign, threshold, last_level in [(-1, low, margins[0]), (1, high, margins[-1])]:
        mean_excess = np.maximum(sign * (values - threshold), 0) @ counts / (total * tail_level)
        log_ratios = np.log(last_level / total / _LEVELS[::-sign])
        quantiles += sign * mean_excess * np.maximum(log_ratios, 0)
    return quantiles, (ends - counts / 2)[inverse] / total


def evaluate_quantiles(quantiles: FloatArray, levels: FloatArray) -> FloatArray:
    return np.asarray(np.interp(levels, _LEVELS, quantiles))


def select_mixture(levels: FloatArray, weights: FloatArray) -> ScaleMixture:
    """Return the mixture whose copula gives the samples' ``levels`` the highest likelihood."""
    stride = math.ceil(levels.size / _MAX_LIKELIHOOD_VALUES)
    levels = levels[::stride]
    weights = weights[::stride]

    def compute_score(mixture: ScaleMixture) -> float:
        latent = np.interp(levels, mixture.compute_levels(SCORES), SCORES)
        correlation = raise_eigenvalues(convert_to_correlation((latent.T * weights) @ latent), 1e-6)
        squared_norms = (latent * np.linalg.solve(correlation, latent.T).T).sum(axis=1)
        log_densities = mixture.compute_log_densities(squared_norms, len(correlation))
        log_densities -= mixture.compute_log_densities(latent**2, 1).sum(axis=1)
        log_densities -= np.linalg.slogdet(correlation)[1] / 2
        return float(weights @ log_densities) - _MIXTURE_PENALTY * (len(mixture.scales) - 1)

    mixtures = [
        ScaleMixture(np.array([1 / ratio, 1]), np.array([1 - weight, weight]))
        for ratio, weight in itertools.product(_SCALE_RATIOS, _WIDE_WEIGHTS)
    ]
    return max([SINGLE_NORMAL, *mixtures], key=compute_score)


def match_correlation(
    correlation: FloatArray, quantiles: FloatArray, mixture: ScaleMixture
) -> FloatArray:
    """Return the latent correlation at which the variables have this Pearson ``correlation``.

    By Mehler's formula, a covariance is a power series in the latent correlation, whose
    coefficients are products of the two variables' Hermite coefficients.
    """
    densities = np.exp(-(SCORES**2) / 2)
    densities /= densities.sum()
    orders = np.arange(_N_HERMITE_TERMS + 1)
    hermite = np.polynomial.hermite_e.hermevander(SCORES, orders[-1]) / np.sqrt(factorial(orders))
    levels = mixture.compute_levels(np.outer(mixture.scales, SCORES))
    # The shape is (components, variables, scores).
    values = np.stack([evaluate_quantiles(row, levels) for row in quantiles], axis=1)
    values -= (mixture.weights @ (values @ densities))[:, None]
    values /= np.sqrt(mixture.weights @ (values**2 @ densities))[:, None]
    expansions = (values * densities) @ hermite
    series = np.einsum("c,cin,cjn->nij", mixture.weights, expansions, expansions)
    # The last term takes the omitted ones too, so that the series is exact at a correlation of 1.
    comonotone = np.tensordot(mixture.weights, (values * densities) @ values.mT, 1)
    series[-1] += comonotone - series.sum(axis=0)
    latent = np.zeros_like(correlation)
    for step in 0.5 ** np.arange(1, 31):
        matched = np.polynomial.polynomial.polyval(latent, series, tensor=False)
        latent += np.where(matched < correlation, step, -step)
    np.fill_diagonal(latent, 1)
    return (latent + latent.T) / 2


def tabulate_axis(
    quantiles: FloatArray, latent: FloatArray, mixture: ScaleMixture
) -> TabulatedAxis:
    """Give each latent point its probability's range of levels, and the mean quantile in it."""
    probabilities = np.exp(mixture.compute_log_densities(latent**2, 1))
    edges = np.append(0, probabilities.cumsum()) / probabilities.sum()
    knots = np.union1d(edges, _LEVELS)
    values = evaluate_quantiles(quantiles, knots)
    bins = (edges.searchsorted(knots[:-1], side="right") - 1).clip(0, len(latent) - 1)
    widths = np.diff(knots)
    areas = np.bincount(bins, widths * (values[1:] + values[:-1]) / 2, len(latent))
    means = areas / np.maximum(np.bincount(bins, widths, len(latent)), 1e-300)
    value_edges = evaluate_quantiles(quantiles, edges)
    return TabulatedAxis(means.clip(value_edges[:-1], value_edges[1:]), value_edges)
