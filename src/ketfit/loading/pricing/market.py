"""Geometric Brownian motion, as the normal distribution of log prices that a loader takes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.stats import multivariate_normal

from ketfit._core.validation import as_finite, check_integer, check_number
from ketfit.loading.core.discretization.distributions import JointDistribution
from ketfit.loading.core.gaussian.layout import MAX_VARIABLES

_MAX_VOLATILITY = 3.0
_MAX_RATE = 1.0


def model_log_prices(
    spot: ArrayLike,
    volatility: ArrayLike,
    *,
    maturity: float = 1.0,
    rate: ArrayLike = 0.0,
    correlation: ArrayLike | None = None,
    n_dates: int = 1,
) -> JointDistribution:
    """Return the risk-neutral distribution of log prices. A ``GaussianLoader`` loads the prices.

    log S(t) = log spot + (rate - volatility^2 / 2) t + volatility W(t), at ``n_dates`` evenly
    spaced dates that end at ``maturity``. ``spot``, ``volatility`` and ``rate``, the interest rate
    less the dividend yield, are each one number or one for each asset. ``correlation`` is a matrix,
    one number for all pairs, or None for 0. The variables are each date's assets in turn.
    pandas arguments are matched by label, in the order of the first.

    >>> paths = model_log_prices(100, 0.2, n_dates=2)
    >>> paths.cov.round(2).tolist()
    [[0.02, 0.02], [0.02, 0.04]]
    """
    if not check_number("maturity", maturity, low=0):
        raise ValueError("maturity must be above 0, got 0.")
    spot, volatility, rate, correlation = _align_labels(
        spot, volatility, rate, 0 if correlation is None else correlation
    )
    matrix = as_finite("correlation", correlation)
    arrays = [as_finite("spot", spot), as_finite("volatility", volatility), as_finite("rate", rate)]
    n_assets = max(len(np.atleast_1d(array)) for array in [*arrays, matrix])
    if any(array.shape not in [(), (1,), (n_assets,)] for array in arrays):
        raise ValueError(
            f"spot, volatility and rate must each be one number or one for each of {n_assets} "
            f"assets, got the shapes {[array.shape for array in arrays]}."
        )
    check_integer("n_dates", n_dates, maximum=MAX_VARIABLES // n_assets)
    spots, volatilities, rates = (np.broadcast_to(array, n_assets) for array in arrays)
    if min(spots.min(), volatilities.min()) <= 0:
        raise ValueError(f"spot and volatility must be above 0, got {spot!r} and {volatility!r}.")
    if volatilities.max() > _MAX_VOLATILITY or np.abs(rates).max() >= _MAX_RATE:
        raise ValueError(
            f"volatility and rate are fractions per year, at most {_MAX_VOLATILITY:g} and below "
            f"{_MAX_RATE:g}, got {volatilities.max():g} and {np.abs(rates).max():g}. 20% is 0.2."
        )
    if not matrix.ndim:
        matrix = np.where(np.eye(n_assets), 1, matrix)
    is_valid = matrix.shape == (n_assets, n_assets) and np.allclose(matrix, matrix.T)
    if not (
        is_valid and np.allclose(matrix.diagonal(), 1) and np.linalg.eigvalsh(matrix)[0] > -1e-12
    ):
        raise ValueError(
            f"correlation must be a symmetric, positive semidefinite {n_assets} x {n_assets} "
            f"matrix with 1 on its diagonal, or a number that gives one, got {correlation!r}."
        )
    times = maturity * np.arange(1, n_dates + 1) / n_dates
    mean = np.log(spots) + np.outer(times, rates - volatilities**2 / 2)
    covariance = np.kron(
        np.minimum.outer(times, times), matrix * np.outer(volatilities, volatilities)
    )
    distribution: JointDistribution = multivariate_normal(
        mean.ravel(), covariance, allow_singular=True
    )
    vars(distribution)["marginals"] = "lognormal"
    return distribution


def _align_labels(*arguments: Any) -> list[Any]:
    """Reorder every axis of each Series or DataFrame to the labels of the first."""
    axes = [axis for argument in arguments for axis in getattr(argument, "axes", [])]
    if any(set(axis) != set(axes[0]) or axis.has_duplicates for axis in axes):
        raise ValueError(
            "spot, volatility, rate and correlation must have the same distinct labels, got "
            f"{[list(axis) for axis in axes]}. To match them by position, pass arrays."
        )
    return [
        argument.loc[(axes[0],) * argument.ndim].to_numpy()
        if hasattr(argument, "axes")
        else argument
        for argument in arguments
    ]
