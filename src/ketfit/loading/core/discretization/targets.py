"""A loader's target: samples, weights or a SciPy distribution, as probabilities on a grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeGuard, cast

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterError
from ketfit.loading.core.discretization.default_bounds import (
    create_grid_for_marginals,
    create_grid_for_samples,
)
from ketfit.loading.core.discretization.distributions import (
    JointDistribution,
    UnivariateDistribution,
    compute_bin_masses,
    compute_joint_bin_masses,
)
from ketfit.loading.core.discretization.functions import FunctionDensity
from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.discretization.grid_parameters import (
    Bounds,
    QubitCounts,
    check_implicit_qubits,
    check_qubits,
    create_grid,
    parse_bounds,
)
from ketfit.loading.core.validation import check_weights

type Density = (
    ArrayLike
    | UnivariateDistribution
    | JointDistribution
    | Sequence[UnivariateDistribution]
    | Callable[[FloatArray], ArrayLike]
)

# Samples of a joint distribution, which select its bounds and check its quadrature.
_N_PILOT_SAMPLES = 20_000


@dataclass(frozen=True)
class Target:
    grid: Grid
    probabilities: FloatArray
    mass_outside: float
    # The total weight of the samples on the grid, or None for an exact target.
    n_samples: float | None = None


def create_sample_target(
    n_qubits: QubitCounts, bounds: Bounds, samples: FloatArray, weights: FloatArray | None
) -> Target:
    check_counts(weights)
    grid = create_grid_for_samples(n_qubits, bounds, samples, weights)
    counts, mass_outside = grid.count_samples(samples, weights)
    return _normalize_target(grid, counts, mass_outside, n_samples=float(counts.sum()))


def create_density_target(n_qubits: QubitCounts, bounds: Bounds, density: Density) -> Target:
    density = normalize_function(n_qubits, bounds, density)
    if marginals := list_marginals(density):
        return _create_product_target(n_qubits, bounds, marginals)
    if is_joint(density):
        return _create_joint_target(n_qubits, bounds, density)
    if callable(density) or hasattr(density, "rvs"):
        raise TypeError(
            "density must be weights, a frozen SciPy distribution, or a function with explicit "
            f"bounds, got {type(density).__name__} with bounds={bounds!r}."
        )
    weights = check_weights("density", cast(ArrayLike, density))
    n_variables = weights.ndim if weights.ndim > 1 and min(weights.shape) > 1 else None
    qubits = check_qubits(n_qubits, n_variables)
    grid = create_grid(qubits, bounds, lambda _, n_values: (0, n_values - 1))
    if weights.squeeze().shape not in [(grid.size,), grid.shape]:
        raise ValueError(
            f"n_qubits={n_qubits!r} needs {grid.size:,} weights, one per basis state, got shape "
            f"{weights.shape}. If these are samples, use fit."
        )
    return _normalize_target(grid, weights.ravel(order="F"), 0.0)


def normalize_function(n_qubits: QubitCounts, bounds: Bounds, density: Density) -> Density:
    """Return a plain function with explicit ``bounds`` as a distribution, and else ``density``."""
    if not callable(density) or hasattr(density, "rvs"):
        return density
    pairs = parse_bounds(bounds)
    if np.isnan(pairs).any():
        return density
    qubits = check_implicit_qubits(n_qubits, len(pairs) if pairs.ndim > 1 else None)
    return FunctionDensity(density, create_grid(tuple(qubits), bounds, lambda *_: (0, 1)))


def list_marginals(density: Density) -> Sequence[UnivariateDistribution]:
    """Return the independent variables that ``density`` consists of, or nothing."""
    marginals: Sequence[UnivariateDistribution] = []
    if hasattr(density, "support"):
        marginals = [cast(UnivariateDistribution, density)]
    elif isinstance(density, list | tuple) and all(hasattr(d, "cdf") for d in density):
        marginals = density
    for marginal in marginals:
        if np.shape(support := marginal.support()) != (2,) or np.isnan(support).any():
            raise ValueError(
                "The distribution's parameters must be valid scalars. "
                "For several independent variables, pass a list of distributions."
            )
    return marginals


def is_joint(density: Density) -> TypeGuard[JointDistribution]:
    return hasattr(density, "pdf") and hasattr(density, "rvs")


def sample_pilot(distribution: JointDistribution, count: int = _N_PILOT_SAMPLES) -> FloatArray:
    return np.reshape(distribution.rvs(count, random_state=0), (count, -1))


def check_counts(weights: FloatArray | None) -> None:
    if weights is not None and not (weights.max() <= 1e15 and weights.sum() <= 1e15):
        raise ValueError("sample_weight holds counts, which must sum to at most 1e15.")


def check_mass_inside(grid: Grid, masses: FloatArray) -> None:
    if not masses.any():
        raise ParameterError(
            f"Nothing lies within bounds={grid.bounds.tolist()}. "
            "Widen them, or leave bounds as None to select them from the data.",
            "bounds",
        )


def _normalize_target(
    grid: Grid, masses: FloatArray, mass_outside: float, n_samples: float | None = None
) -> Target:
    check_mass_inside(grid, masses)
    scaled = masses / masses.max()  # so that the sum cannot overflow
    return Target(grid, scaled / scaled.sum(), mass_outside, n_samples)


def _create_product_target(
    n_qubits: QubitCounts, bounds: Bounds, marginals: Sequence[UnivariateDistribution]
) -> Target:
    """Return the target of independent variables."""
    grid = create_grid_for_marginals(n_qubits, bounds, marginals)
    binned = [
        compute_bin_masses(marginal, grid.compute_bin_edges(variable))
        for variable, marginal in enumerate(marginals)
    ]
    masses = reduce(np.kron, [masses for masses, _ in reversed(binned)])
    mass_outside = reduce(lambda a, b: a + b - a * b, [outside for _, outside in binned])
    return _normalize_target(grid, masses, mass_outside)


def _create_joint_target(
    n_qubits: QubitCounts, bounds: Bounds, distribution: JointDistribution
) -> Target:
    samples = sample_pilot(distribution)
    grid = create_grid_for_samples(n_qubits, bounds, samples, None)
    masses, mass_outside = compute_joint_bin_masses(distribution, grid, samples)
    is_confined = isinstance(distribution, FunctionDensity)
    return _normalize_target(grid, masses, 0.0 if is_confined else mass_outside)
