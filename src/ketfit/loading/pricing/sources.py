"""The mean of a payoff under the distribution or samples that a loader was fitted to."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import quad

from ketfit._core.arrays import FloatArray
from ketfit.loading.core.discretization.distributions import (
    JointDistribution,
    UnivariateDistribution,
    compute_quantiles,
    get_method,
    is_discrete,
)
from ketfit.loading.core.payoffs.contracts import Ramp, Underlying
from ketfit.loading.core.scenarios import compute_standard_error, generate_sobol_points
from ketfit.loading.core.validation import check_samples
from ketfit.loading.estimators.base import Loader

type Source = (
    ArrayLike | UnivariateDistribution | JointDistribution | Sequence[UnivariateDistribution]
)
# Maps a ramp to its mean and the standard error of that.
type TrueMean = Callable[[Ramp], tuple[float, float]]

_N_JOINT_SAMPLES = 2**20
_MAX_DISCRETE_VALUES = 10**7


def create_true_mean(
    loader: Loader, source: Source | None, underlying: Underlying
) -> TrueMean | None:
    """Without a ``source``, use the loader's continuous model if it has one."""
    if source is None:
        model = loader._get_latent_model()
        return None if model is None else _create_sample_mean(underlying, *model.compute_points())
    if isinstance(source, list | tuple) and source and all(hasattr(item, "cdf") for item in source):
        if len(source) > 1:
            levels = generate_sobol_points(len(source)).T
            columns = [compute_quantiles(*pair) for pair in zip(source, levels, strict=True)]
            return _create_sample_mean(underlying, np.column_stack(columns), is_sampled=True)
        source = source[0]
    if hasattr(source, "support"):
        _check_variable_count(1, underlying)
        distribution = cast(UnivariateDistribution, source)
        if is_discrete(distribution):
            return _create_sample_mean(underlying, *_enumerate_values(distribution))
        return partial(_integrate_payoff, distribution, underlying)
    if hasattr(source, "rvs"):
        samples = cast(JointDistribution, source).rvs(_N_JOINT_SAMPLES, random_state=0)
        return _create_sample_mean(underlying, check_samples(samples)[0], is_sampled=True)
    return _create_sample_mean(underlying, loader._check_new_samples(cast(ArrayLike, source)))


def _check_variable_count(n_variables: int, underlying: Underlying) -> None:
    if n_variables != len(underlying.weights):
        raise ValueError(
            f"source has {n_variables} variable(s), but the loader has {len(underlying.weights)}."
        )


def _create_sample_mean(
    underlying: Underlying,
    samples: FloatArray,
    weights: FloatArray | None = None,
    is_sampled: bool = False,
) -> TrueMean:
    _check_variable_count(samples.shape[1], underlying)
    sums = samples @ underlying.weights
    factors = underlying.compute_barrier_factors(samples)
    factors *= 1 / len(samples) if weights is None else weights

    def compute_mean(ramp: Ramp) -> tuple[float, float]:
        terms = factors * ramp.evaluate(sums)
        return float(terms.sum()), compute_standard_error(terms) if is_sampled else 0.0

    return compute_mean


def _enumerate_values(distribution: UnivariateDistribution) -> tuple[FloatArray, FloatArray]:
    minimum, maximum = compute_quantiles(distribution, np.array([1e-15, 1 - 1e-15]))
    if not maximum - minimum < _MAX_DISCRETE_VALUES:
        raise ValueError(
            f"source takes over {_MAX_DISCRETE_VALUES:,} discrete values. Pass samples of it."
        )
    values = np.arange(minimum, maximum + 1)
    return values[:, None], get_method(distribution, "pmf")(values)


def _integrate_payoff(
    distribution: UnivariateDistribution, underlying: Underlying, ramp: Ramp
) -> tuple[float, float]:
    """Integrate each linear piece of the payoff, from the cdf and the partial mean."""
    (weight,) = underlying.weights
    knots = [ramp.strike / weight, (ramp.strike + ramp.width) / weight]
    if underlying.barrier is not None:
        knots += [underlying.barrier.low, underlying.barrier.high]
    total = 0.0
    for low, high in pairwise(sorted({-math.inf, *knots, math.inf})):
        point = (low + high) / 2
        if math.isinf(point):
            end = min(low, high, key=abs)
            point = end + math.copysign(1 + abs(end), point)
        factor = underlying.compute_barrier_factors(np.array([[point]]))[0]
        payoff = float(ramp.evaluate(np.array(weight * point)))
        mass = float(distribution.cdf(high) - distribution.cdf(low))
        if factor and 0 < weight * point - ramp.strike < ramp.width:
            total += weight * _compute_partial_mean(distribution, low, high) - ramp.strike * mass
        else:
            total += factor * payoff * mass
    return float(total), 0.0


def _compute_partial_mean(distribution: UnivariateDistribution, low: float, high: float) -> float:
    """Return the integral of x from ``low`` to ``high``, over scale-free quantile levels."""
    first, last = distribution.support()
    is_unbounded = math.isinf(max(low, first)) or math.isinf(min(high, last))
    if is_unbounded and not math.isfinite(distribution.mean()):
        raise ValueError("The distribution has no finite mean, so the option has no true price.")
    if high == math.inf == last:
        return float(distribution.mean()) - _compute_partial_mean(distribution, -math.inf, low)
    levels = distribution.cdf([low, high])
    return float(
        quad(
            partial(compute_quantiles, distribution),
            *levels,
            limit=200,
            epsabs=0,
            epsrel=1e-10,
            full_output=True,
        )[0]
    )
