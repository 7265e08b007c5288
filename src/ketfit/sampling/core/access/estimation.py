"""Monte Carlo estimates with a stated error and failure probability."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtrc

from ketfit._core.arrays import FloatArray
from ketfit._core.rng import RandomState, create_rng, resolve_seed
from ketfit._core.validation import check_number

# The groups of a median of means when the user gives a sample size and no failure probability.
DEFAULT_N_GROUPS = 9
DEFAULT_ERROR = 0.1


def resolve_rng(rng: RandomState) -> np.random.Generator:
    return rng if isinstance(rng, np.random.Generator) else create_rng(resolve_seed(rng))


def check_accuracy(error: object, failure: object) -> None:
    check_number("error", error, 1e-3, 1)
    check_number("failure", failure, 1e-12, 0.5)


def plan_groups(error: float, failure: float) -> tuple[int, int]:
    """Return the number and size of groups for a median of means within ``error`` deviations.

    By Chebyshev's inequality, the mean of 8 / error² samples fails with probability at most 1/8.
    The median fails only if most groups do.
    """
    n_groups = 1
    while bdtrc(n_groups // 2, n_groups, 1 / 8) > failure:
        n_groups += 2
    return n_groups, math.ceil(8 / error**2)


def compute_stopping_sum(error: float, failure: float) -> float:
    """Return the sum at which to stop sampling values in [0, 1] (Dagum, Karp, Luby and Ross).

    That sum over the number of samples estimates their mean. Whatever the mean is, the relative
    error exceeds ``error`` with probability below ``failure``.
    """
    return 1 + 4 * (math.e - 2) * (1 + error) * math.log(2 / failure) / error**2


def compute_median_of_means(group_means: ArrayLike) -> FloatArray:
    """Return the median over the groups, which run along the first axis."""
    return np.asarray(np.median(np.asarray(group_means), axis=0))
