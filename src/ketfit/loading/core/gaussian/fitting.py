"""From a normal distribution or samples to the registers, their values and their distribution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from ketfit._core.arrays import FloatArray
from ketfit.loading.core.coordinates import Axis, Coordinates, EvenAxis, TabulatedAxis
from ketfit.loading.core.gaussian import copula
from ketfit.loading.core.gaussian.layout import Layout, convert_to_correlation
from ketfit.loading.core.scenarios import generate_sobol_points

MARGINALS = ("normal", "lognormal", "empirical")

_N_QUADRATURE_NODES = 2**18
_MAX_SCORE = 9.0


@dataclass(frozen=True)
class LatentModel:
    """Each variable is an increasing function of one of correlated latent normal variables.

    That function is means + scales z for "normal", its exponential for "lognormal", and a row of
    ``quantiles`` at the level of z for "empirical".
    """

    marginals: str
    means: FloatArray
    scales: FloatArray
    correlation: FloatArray
    mixture: copula.ScaleMixture = copula.SINGLE_NORMAL
    quantiles: FloatArray | None = None

    def transform_latent(self, variable: int, latent: FloatArray) -> FloatArray:
        if self.quantiles is not None:
            levels = self.mixture.compute_levels(latent)
            return copula.evaluate_quantiles(self.quantiles[variable], levels)
        values: FloatArray = self.means[variable] + self.scales[variable] * latent
        return np.exp(values) if self.marginals == "lognormal" else values

    @property
    def uniform_count(self) -> int:
        """The uniform numbers that one sample takes."""
        return len(self.means) + len(self.mixture.weights) - 1

    def transform_uniforms(self, uniforms: FloatArray) -> FloatArray:
        """Return one sample per row. The first columns select the largest principal components."""
        is_mixture = len(self.mixture.weights) > 1
        latent = self._principal_factor @ ndtri(uniforms.T[is_mixture:])
        if is_mixture:
            latent *= np.where(uniforms[:, 0] < self.mixture.weights[0], *self.mixture.scales)
        return np.array([self.transform_latent(*item) for item in enumerate(latent)]).T

    def compute_points(self) -> tuple[FloatArray, FloatArray | None, bool]:
        """Return points for expectations, their weights, and whether they are Sobol samples."""
        if len(self.means) > 1:
            return self.transform_uniforms(generate_sobol_points(self.uniform_count)), None, True
        latent = np.linspace(-_MAX_SCORE, _MAX_SCORE, _N_QUADRATURE_NODES)
        densities = np.exp(-(latent**2) / 2)
        return self.transform_latent(0, latent)[:, None], densities / densities.sum(), False

    @cached_property
    def _principal_factor(self) -> FloatArray:
        # Variables of very different scales would lose the smaller ones to rounding.
        scales = np.maximum(self.scales / self.scales.max(), 0.01)
        eigenvalues, vectors = np.linalg.eigh(self.correlation * np.outer(scales, scales))
        return np.asarray((vectors * np.sqrt(eigenvalues.clip(0)) / scales[:, None])[:, ::-1])


def create_normal_model(marginals: str, means: FloatArray, covariance: FloatArray) -> LatentModel:
    scales = np.sqrt(np.diag(covariance))
    return LatentModel(marginals, means, scales, convert_to_correlation(covariance))


def fit_latent_model(
    samples: FloatArray, weights: FloatArray | None, marginals: str, n_components: int
) -> LatentModel:
    """Match the samples' moments, or for "lognormal" those of their logarithms."""
    counts = np.ones(len(samples)) if weights is None else weights
    samples = samples[counts > 0]
    counts = counts[counts > 0]
    if len(samples) < 2:
        raise ValueError("X must have at least 2 samples of positive weight, got 1 sample.")
    if marginals == "lognormal":
        if samples.min() <= 0:
            raise ValueError(
                f'marginals="lognormal" requires positive samples, got {samples.min():g}. For '
                'returns, use "normal" or "empirical".'
            )
        samples = np.log(samples)
    if (constant_mask := np.ptp(samples, axis=0) == 0).any():
        raise ValueError(f"Column {constant_mask.argmax()} of X is constant. Remove it.")
    means = np.average(samples, axis=0, weights=counts)
    covariance = np.atleast_2d(np.cov(samples.T, aweights=counts, ddof=0))
    if not (np.isfinite(covariance).all() and covariance.diagonal().all()):
        raise ValueError("The variance of X is outside the range of float64. Rescale X.")
    model = create_normal_model(marginals, means, covariance)
    if marginals != "empirical":
        return model
    if counts.sum() < 2 - 1e-9:
        raise ValueError(
            f"sample_weight holds counts, but these sum to {counts.sum():.3g}. Scale them to the "
            "number of samples that they represent."
        )
    tables = [copula.tabulate_quantiles(column, counts) for column in samples.T]
    quantiles, levels = (np.array(arrays) for arrays in zip(*tables, strict=True))
    mixture = copula.SINGLE_NORMAL
    if n_components > 1 and len(means) > 1:
        mixture = copula.select_mixture(levels.T, counts)
    correlation = copula.match_correlation(model.correlation, quantiles, mixture)
    return LatentModel(marginals, means, model.scales, correlation, mixture, quantiles)


def create_coordinates(model: LatentModel, layout: Layout) -> Coordinates:
    steps = layout.basis.diagonal()
    mixing = layout.basis / steps * model.scales[:, None] / model.scales
    np.fill_diagonal(mixing, 1)
    centers = np.linalg.solve(mixing, model.means)
    axes: list[Axis] = []
    for k, step in enumerate(steps):
        latent = step * layout.chain.compute_points(k)
        if model.quantiles is not None:
            axes.append(copula.tabulate_axis(model.quantiles[k], latent, model.mixture))
        elif model.marginals == "lognormal":
            edges = np.append(latent - step / 2, latent[-1] + step / 2)
            axes.append(TabulatedAxis(*(model.transform_latent(k, z) for z in (latent, edges))))
        else:
            ends = centers[k] + model.scales[k] * latent[[0, -1]]
            axes.append(EvenAxis(layout.chain.qubits[k], *ends.tolist()))
    return Coordinates(axes, mixing)


def compute_mass_outside(model: LatentModel, layout: Layout) -> float:
    """Return Šidák's bound on the mass beyond any register's range: as if independent."""
    tails = 2 * ndtr(-np.outer(1 / model.mixture.scales, layout.half_widths))
    return float(model.mixture.weights @ -np.expm1(np.log1p(-tails).sum(axis=1)))
