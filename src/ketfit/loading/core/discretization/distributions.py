"""The quantiles of SciPy's distributions, and their mass in the bins of a grid."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.loading.core.coordinates import Coordinates
from ketfit.loading.core.discretization.bin_rules import (
    MASS_TOLERANCE,
    BinRule,
    DensityFunction,
    check_total_mass,
    select_bin_rule,
)
from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.registers import split_states

_MAX_QUADRATURE_NODES = 2**26
_CHUNK_BINS = 2**18
_QUADRATURE_TOLERANCE = 1e-6
# Gauss-Legendre rules rarely agree to that tolerance below this order.
_TYPICAL_ORDER = 6


class CumulativeDistribution(Protocol):
    """A distribution of one variable. It also has ``sf`` or ``ccdf``, and ``pdf`` if continuous."""

    def cdf(self, x: ArrayLike, /) -> FloatArray: ...

    def median(self) -> float: ...


class UnivariateDistribution(CumulativeDistribution, Protocol):
    """The methods that SciPy's frozen distributions and its random variables have in common."""

    def support(self) -> tuple[float, float]: ...

    def mean(self) -> float: ...


class JointDistribution(Protocol):
    """One of SciPy's frozen multivariate distributions."""

    def pdf(self, x: ArrayLike, /) -> FloatArray: ...

    def rvs(self, size: int, /, random_state: int) -> FloatArray: ...


def get_method(
    distribution: CumulativeDistribution, *names: str
) -> Callable[[ArrayLike], FloatArray]:
    """Return the first of the named methods. SciPy's two class families use different names."""
    name = next((name for name in names if hasattr(distribution, name)), names[-1])
    method: Callable[[ArrayLike], FloatArray] = getattr(distribution, name)
    return method


def is_discrete(distribution: CumulativeDistribution) -> bool:
    if not hasattr(distribution, "pdf"):
        return True
    return bool(np.isinf(distribution.pdf(distribution.median())))


def compute_quantiles(distribution: UnivariateDistribution, levels: ArrayLike) -> FloatArray:
    return np.clip(get_method(distribution, "ppf", "icdf")(levels), *distribution.support())


def compute_bin_masses(
    distribution: CumulativeDistribution, edges: FloatArray
) -> tuple[FloatArray, float]:
    """Return the mass in each bin [left, right), and the mass outside all of them.

    ``edges`` increase along their last axis. If that is the only one, the last bin is closed.
    """
    if is_discrete(distribution):
        last_edge = edges[-1] if edges.ndim == 1 else np.nan
        edges = np.where(edges == last_edge, np.floor(edges), np.ceil(edges) - 1)
    below = distribution.cdf(edges)
    above = get_method(distribution, "sf", "ccdf")(edges)
    if not np.isfinite(below + above).all():
        raise ValueError("The distribution's cdf is NaN on the grid. Check its parameters.")
    # Differences of numbers near 1 would lose the upper tail to cancellation.
    masses = np.where(below[..., 1:] < 0.5, np.diff(below), -np.diff(above))
    return np.maximum(masses, 0), float(below.flat[0] + above.flat[-1])


def compute_joint_bin_masses(
    distribution: JointDistribution, grid: Grid, samples: FloatArray
) -> tuple[FloatArray, float]:
    """Return the mass in each bin and outside, by quadrature of rising order until two agree.

    If that takes too many nodes, a cheaper rule is selected. ``samples`` are the distribution's.
    """
    indices, sampled_mass_outside = locate_inside(grid, samples)
    n_variables = len(grid.qubits)
    if n_variables < 4 or grid.size * _TYPICAL_ORDER**n_variables <= _MAX_QUADRATURE_NODES:
        masses = integrate_bins(distribution.pdf, grid, order=1)
        order = 2
        while grid.size * order**n_variables <= _MAX_QUADRATURE_NODES:
            previous_masses = masses
            masses = integrate_bins(distribution.pdf, grid, order)
            total = float(masses.sum())
            converged = np.abs(masses - previous_masses).sum() <= _QUADRATURE_TOLERANCE * total
            # Two rules also agree if both miss a narrow peak, which samples do not miss.
            if converged and abs(1 - total - sampled_mass_outside) < MASS_TOLERANCE:
                return masses, max(1 - total, 0.0)
            order += max(1, order // 2)
    max_nodes = _MAX_QUADRATURE_NODES // grid.size
    rule = select_bin_rule(distribution.pdf, grid, indices, max_nodes)[0]
    masses = _apply_rule(rule, distribution.pdf, grid)
    check_total_mass(float(masses.sum()), sampled_mass_outside)
    return masses, sampled_mass_outside


def locate_inside(grid: Grid, samples: FloatArray) -> tuple[IntArray, float]:
    """Return the indices of the samples that are on the grid, and the fraction of the others."""
    indices, log_volumes = Coordinates.from_bounds(grid.qubits, grid.bounds).encode_samples(samples)
    is_outside = np.isinf(log_volumes)
    return indices[~is_outside], float(is_outside.mean())


def integrate_bins(compute_densities: DensityFunction, grid: Grid, order: int) -> FloatArray:
    """Apply Gauss-Legendre quadrature with ``order`` nodes along each dimension of each bin."""
    rule = BinRule.create_gauss_legendre(len(grid.qubits), order)
    return _apply_rule(rule, compute_densities, grid)


def _apply_rule(rule: BinRule, compute_densities: DensityFunction, grid: Grid) -> FloatArray:
    chunks = np.array_split(np.arange(grid.size), -(-grid.size // _CHUNK_BINS))
    return np.concatenate(
        [rule.compute_masses(compute_densities, grid, split_states(c, grid.qubits)) for c in chunks]
    )
