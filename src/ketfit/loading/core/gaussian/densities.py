"""SciPy's normal and log-normal distributions, as a latent model."""

from typing import Any

import numpy as np
lazy from scipy import stats

from ketfit._core.arrays import FloatArray
from ketfit._core.validation import as_finite
from ketfit.loading.core.gaussian.fitting import LatentModel, create_normal_model
from ketfit.loading.core.gaussian.layout import MAX_VARIABLES

# Beyond this, most of a log-normal's mean lies outside the registers' range.
_MAX_LOG_DEVIATION = 5.0


def read_density(density: Any, marginals: str | None) -> LatentModel:
    """With None, use the ``marginals`` that ``model_log_prices`` attaches to its result."""
    marginals = marginals or getattr(density, "marginals", "normal")
    if _is_frozen(density, stats.lognorm) and not np.any(density.support()[0]):
        marginals = "lognormal"
        log_median = np.log(density.median())
        density = stats.norm(log_median, np.log(density.ppf(stats.norm.cdf(1))) - log_median)
    model = create_normal_model(marginals, *_read_normal(density))
    if marginals == "lognormal" and model.scales.max() > _MAX_LOG_DEVIATION:
        raise ValueError(
            f"A logarithm has the standard deviation {model.scales.max():g}, and at most "
            f'{_MAX_LOG_DEVIATION:g} is loaded. With marginals="lognormal", a density is of '
            "logarithms, and a volatility of 20% is 0.2."
        )
    return model


def _read_normal(density: Any) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the covariance of one of SciPy's normal distributions."""
    if isinstance(density, type(stats.multivariate_normal())):
        mean, covariance = density.mean, density.cov
    elif _is_frozen(density, stats.norm):
        mean, covariance = density.mean(), np.diag(np.atleast_1d(density.var()))
    elif isinstance(density, stats.Normal):
        mean, covariance = density.mean(), np.diag(np.atleast_1d(density.variance()))
    else:
        raise TypeError(
            "density must be a frozen SciPy norm, multivariate_normal, or lognorm with loc=0, "
            f"got {type(density).__name__}. For several log-normals, pass the normal of their "
            'logarithms with marginals="lognormal". For others, use DistributionLoader.'
        )
    means = np.atleast_1d(as_finite("The density's mean", mean))
    covariance = as_finite("The density's covariance", covariance)
    check_variable_count(len(means))
    if covariance.diagonal().min() <= 0:
        raise ValueError(f"Variable {covariance.diagonal().argmin()} has no variance. Remove it.")
    # SciPy reads only the lower triangle.
    return means, np.tril(covariance) + np.tril(covariance, -1).T


def check_variable_count(n_variables: int) -> None:
    if n_variables > MAX_VARIABLES:
        raise ValueError(
            f"A GaussianLoader takes at most {MAX_VARIABLES} variables, got {n_variables:,}. "
            "The rows of X are samples."
        )


def _is_frozen(density: object, family: object) -> bool:
    return isinstance(getattr(density, "dist", None), type(family))
