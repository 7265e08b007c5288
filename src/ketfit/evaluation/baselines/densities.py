"""Density estimators that scikit-learn lacks: the Student t and its copula."""

from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import gammaln, stdtrit

from ketfit._core.arrays import FloatArray

# At the upper bound the t is indistinguishable from a normal.
_DEGREES_BOUNDS = (0.5, 1000.0)
_COPULA_DEGREES = (2.0, 3.0, 5.0, 8.0, 15.0, 30.0, 1000.0)
_COPULA_ITERATIONS = 8
_MAX_ITERATIONS = 200
_TOLERANCE = 1e-6


class StudentT:
    """A multivariate t, fitted by maximum likelihood with the ECME algorithm.

    ``reg_covar`` is added to the diagonal of the shape matrix, which repeated values would
    otherwise make singular.
    """

    def __init__(self, reg_covar: float = 1e-9) -> None:
        self.reg_covar = reg_covar

    def fit(self, X: FloatArray) -> Self:
        """Fit samples of shape (rows, variables)."""
        n_variables = X.shape[1]
        weights = np.ones(len(X))
        previous_loss = np.inf
        for _ in range(_MAX_ITERATIONS):
            self.location_ = weights @ X / weights.sum()
            deviations = X - self.location_
            self.shape_ = _compute_scatter(deviations, weights, self.reg_covar)
            distances = _compute_distances(deviations, self.shape_)
            self.degrees_, loss = _fit_degrees(distances, self.shape_)
            weights = (self.degrees_ + n_variables) / (self.degrees_ + distances)
            if abs(previous_loss - loss) < _TOLERANCE:
                break
            previous_loss = loss
        return self

    def score_samples(self, X: FloatArray) -> FloatArray:
        """Return the log density of each row."""
        distances = _compute_distances(X - self.location_, self.shape_)
        return _compute_log_densities(distances, self.shape_, self.degrees_)


class StudentCopula:
    """The dependence of a multivariate t, on variables that are each uniform on (0, 1).

    The degrees of freedom are selected by likelihood. The largest give the Gaussian copula.
    ``reg_covar`` keeps the correlation matrix invertible.
    """

    def __init__(self, reg_covar: float = 1e-4) -> None:
        self.reg_covar = reg_covar

    def fit(self, U: FloatArray) -> Self:
        """Fit values of the marginal distribution functions, of shape (rows, variables)."""
        candidates = []
        for degrees in _COPULA_DEGREES:
            quantiles = _compute_quantiles(U, degrees)
            correlation = self._fit_correlation(quantiles, degrees)
            likelihood = _compute_copula_log_densities(quantiles, correlation, degrees).sum()
            candidates.append((likelihood, degrees, correlation))
        _, self.degrees_, self.correlation_ = max(candidates, key=lambda candidate: candidate[0])
        return self

    def score_samples(self, U: FloatArray) -> FloatArray:
        """Return the log density of each row."""
        quantiles = _compute_quantiles(U, self.degrees_)
        return _compute_copula_log_densities(quantiles, self.correlation_, self.degrees_)

    def _fit_correlation(self, quantiles: FloatArray, degrees: float) -> FloatArray:
        weights = np.ones(len(quantiles))
        for _ in range(_COPULA_ITERATIONS):
            scatter = _compute_scatter(quantiles, weights, self.reg_covar)
            scales = np.sqrt(scatter.diagonal())
            correlation = scatter / np.outer(scales, scales)
            weights = 1 / (degrees + _compute_distances(quantiles, correlation))
        return np.asarray(correlation)


def _compute_scatter(deviations: FloatArray, weights: FloatArray, reg_covar: float) -> FloatArray:
    scatter = (deviations.T * weights) @ deviations / weights.sum()
    return np.asarray(scatter + reg_covar * np.eye(len(scatter)))


def _compute_distances(deviations: FloatArray, shape: FloatArray) -> FloatArray:
    """Return the squared Mahalanobis distance of each row."""
    whitened = deviations @ np.linalg.inv(np.linalg.cholesky(shape)).T
    return np.asarray(np.einsum("ij,ij->i", whitened, whitened))


def _compute_log_densities(distances: FloatArray, shape: FloatArray, degrees: float) -> FloatArray:
    exponent = (degrees + len(shape)) / 2
    log_volume = np.linalg.slogdet(np.pi * degrees * shape).logabsdet / 2
    constant = gammaln(exponent) - gammaln(degrees / 2) - log_volume
    return np.asarray(constant - exponent * np.log1p(distances / degrees))


def _fit_degrees(distances: FloatArray, shape: FloatArray) -> tuple[float, float]:
    """Return the most likely degrees of freedom, and the mean negative log density there."""
    result = minimize_scalar(
        lambda log_degrees: -_compute_log_densities(distances, shape, np.exp(log_degrees)).mean(),
        bounds=np.log(_DEGREES_BOUNDS),
        options={"xatol": 1e-3},
    )
    return float(np.exp(result.x)), float(result.fun)


def _compute_quantiles(levels: FloatArray, degrees: float) -> FloatArray:
    # The quantile function is slow, and ranks and quadrature nodes repeat.
    unique_levels, indices = np.unique(levels.clip(1e-12, 1 - 1e-12), return_inverse=True)
    return np.asarray(stdtrit(degrees, unique_levels)[indices])


def _compute_copula_log_densities(
    quantiles: FloatArray, correlation: FloatArray, degrees: float
) -> FloatArray:
    joint = _compute_log_densities(_compute_distances(quantiles, correlation), correlation, degrees)
    return np.asarray(joint - _compute_log_densities(quantiles**2, np.eye(1), degrees).sum(axis=1))
