"""A Gaussian mixture on a grid, in units of bins."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import norm

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.loading.core.discretization.distributions import locate_inside
from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.tensor_train.divergence import TrainTarget
from ketfit.loading.core.tensor_train.joint import BinnedDensity, JointTarget
from ketfit.loading.core.tensor_train.univariate import UnivariateTarget

_N_SAMPLES = 2**17
_CHUNK_ROWS = 2**13
# The variance of a uniform distribution on one bin.
_BIN_VARIANCE = 1 / 12


@dataclass(frozen=True)
class BinMixture:
    """A mixture whose coordinates are fractional indices."""

    weights: FloatArray
    means: FloatArray
    covariances: FloatArray

    @property
    def n_parameters(self) -> int:
        n_components, n_variables = self.means.shape
        return int(n_components * (n_variables + 1) * (n_variables + 2) // 2 - 1)

    def create_target(self, qubits: tuple[int, ...], tol: float) -> TrainTarget:
        grid = Grid(qubits, np.array([(0.0, 2**n - 1) for n in qubits]))
        if len(qubits) == 1:
            return UnivariateTarget(_UnivariateMixture(self), grid)
        rng = np.random.default_rng(0)
        components = rng.choice(len(self.weights), _N_SAMPLES, p=self.weights)
        samples = rng.standard_normal((_N_SAMPLES, len(qubits)))
        for index, factor in enumerate(np.linalg.cholesky(self.covariances)):
            rows = components == index
            samples[rows] = samples[rows] @ factor.T + self.means[index]
        density = BinnedDensity(qubits, self.compute_masses, *locate_inside(grid, samples))
        return JointTarget(density, tol)

    def compute_masses(self, indices: IntArray) -> FloatArray:
        """Return bin masses, as the density at the centers after adding the variance of a bin.

        That matches the first three moments of the exact integral, at one evaluation per bin.
        """
        covariances = self.covariances + _BIN_VARIANCE * np.eye(self.means.shape[1])
        factors = np.linalg.cholesky(covariances)
        # By Poisson summation, a narrow component's densities at the integers do not sum to 1.
        aliases = 2 * np.exp(-2 * np.pi**2 * covariances.diagonal(0, 1, 2))
        sums = 1 + aliases * np.cos(2 * np.pi * self.means)
        log_norms = np.log(np.sqrt(2 * np.pi) * factors.diagonal(0, 1, 2) * sums).sum(axis=1)
        components = list(zip(self.means, np.linalg.inv(factors), log_norms, strict=True))
        masses = np.zeros(len(indices))
        for start in range(0, len(indices), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            columns = np.ascontiguousarray(indices[chunk].T, np.float64)
            for weight, (mean, inverse, log_norm) in zip(self.weights, components, strict=True):
                scores = inverse @ (columns - mean[:, None])
                distances = np.einsum("ij,ij->j", scores, scores)
                masses[chunk] += weight * np.exp(-distances / 2 - log_norm)
        return masses


class _UnivariateMixture:
    """A ``CumulativeDistribution``."""

    def __init__(self, mixture: BinMixture) -> None:
        self._weights = mixture.weights
        self._components = norm(mixture.means.ravel(), np.sqrt(mixture.covariances.ravel()))

    def pdf(self, x: ArrayLike) -> FloatArray:
        return np.asarray(self._components.pdf(np.expand_dims(x, -1)) @ self._weights)

    def cdf(self, x: ArrayLike) -> FloatArray:
        return np.asarray(self._components.cdf(np.expand_dims(x, -1)) @ self._weights)

    def sf(self, x: ArrayLike) -> FloatArray:
        return np.asarray(self._components.sf(np.expand_dims(x, -1)) @ self._weights)

    def median(self) -> float:
        """Return the weighted median of the components' means, which lies in the bulk."""
        means = self._components.mean()
        return float(np.quantile(means, 0.5, method="inverted_cdf", weights=self._weights))
