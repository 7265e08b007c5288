"""Classical density estimators. Each returns a probability for every bin of the grid."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import numpy as np
from scipy.special import xlogy
from scipy.stats import rankdata
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from ketfit._core.arrays import FloatArray
from ketfit._core.parallel.threads import limit_threads
from ketfit.evaluation.baselines import Baseline, clone_baseline
from ketfit.evaluation.baselines.densities import StudentCopula, StudentT
from ketfit.evaluation.pseudocounts import add_pseudocount
from ketfit.loading.core.discretization.distributions import integrate_bins
from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.discretization.smoothing import select_smoother

MAX_FITTED_SAMPLES = 20_000

_MAX_ORDER = 16
_MAX_NODES = 2**18
# A user's estimator may take time in proportion to the training samples at every node.
_MAX_USER_NODES = 2**15
_MAX_SIZES_NO_CHANGE = 2
# Below this, 1 - p is too imprecise for a quantile function.
_MIN_PROBABILITY = 1e-12


@dataclass(frozen=True)
class BaselineContext:
    """The training data, and a random stream.

    ``counts`` is the histogram of all training samples. ``samples`` holds at most
    ``MAX_FITTED_SAMPLES`` of them, unweighted, with shape (rows, variables).
    """

    grid: Grid
    counts: FloatArray
    samples: FloatArray
    rng: np.random.Generator

    @cached_property
    def unit_grid(self) -> Grid:
        """The grid in units of bins, in which no fit depends on the data's scale."""
        return Grid(self.grid.qubits, np.array([(0.0, size - 1) for size in self.grid.shape]))

    @cached_property
    def positions(self) -> FloatArray:
        """The samples on ``unit_grid``, without outliers over a grid's width beyond its bounds."""
        with np.errstate(over="ignore"):
            positions = (self.samples - self.grid.bounds[:, 0]) / self.grid.steps
        sizes = np.array(self.grid.shape)
        return np.asarray(positions[(np.abs(positions - sizes / 2) <= 1.5 * sizes).all(axis=1)])

    @property
    def min_variance(self) -> float:
        """The narrowest peak that the quadrature resolves, in squared bins."""
        return min(1 / 12, 1 / _select_order(self.grid, _MAX_NODES) ** 2)


def resample_rows(samples: FloatArray, weights: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Repeat each row by its weight, scaled to a total of at most ``MAX_FITTED_SAMPLES``."""
    order = rng.permutation(len(samples))
    cumulative = np.cumsum(weights[order])
    n_rows = min(max(round(cumulative[-1]), 2), MAX_FITTED_SAMPLES)
    levels = (np.arange(n_rows) + rng.random()) * (cumulative[-1] / n_rows)
    return np.asarray(samples[order[np.searchsorted(cumulative[:-1], levels, side="right")]])


def fit_kernel_density(context: BaselineContext) -> FloatArray:
    """Smooth the histogram with a cross-validated bandwidth, which may be 0."""
    return select_smoother(context.grid, context.counts, context.rng)(context.counts)


def fit_gaussian_mixture(context: BaselineContext, max_components: int) -> FloatArray:
    """Fit the mixture whose bin probabilities minimize Akaike's information criterion.

    That estimates the held-out log loss, where the Bayesian criterion selects too few components.
    """
    positions = context.positions
    n_variables = positions.shape[1]
    n_samples = len(positions)
    frequencies = context.counts / context.counts.sum()
    # Each component has a weight, a mean and a covariance.
    penalty = (n_variables + 1) * (n_variables + 2) / 2 / n_samples
    seed = int(context.rng.integers(2**32))
    min_criterion = np.inf
    best_size = 0
    # Threads gain nothing on so few points, and their barriers are slow on a loaded machine.
    with (
        limit_threads(1),
        threadpool_limits(1, user_api="openmp"),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        for size in range(1, min(max_components, len(np.unique(positions, axis=0))) + 1):
            mixture = GaussianMixture(
                size, reg_covar=context.min_variance, tol=3e-4, random_state=seed
            ).fit(positions)
            probabilities = _integrate_density(mixture.score_samples, context.unit_grid, _MAX_NODES)
            smoothed = add_pseudocount(probabilities, n_samples, len(probabilities))
            criterion = size * penalty - xlogy(frequencies, smoothed).sum()
            if criterion < min_criterion:
                min_criterion = criterion
                best_probabilities = probabilities
                best_size = size
            elif size >= best_size + _MAX_SIZES_NO_CHANGE:
                break
    return best_probabilities


def fit_student_t(context: BaselineContext) -> FloatArray:
    model = StudentT(context.min_variance).fit(context.positions)
    return _integrate_density(model.score_samples, context.unit_grid, _MAX_NODES)


def fit_copula(context: BaselineContext) -> FloatArray:
    """Join each variable's kernel density by a t copula, which is fitted to the samples' ranks."""
    grid = context.unit_grid
    table = grid.reshape_by_variable(context.counts)
    marginals = []
    for variable, size in enumerate(grid.shape):
        counts = table.swapaxes(0, variable).reshape(size, -1).sum(axis=1)
        axis = Grid(grid.qubits[variable : variable + 1], grid.bounds[variable : variable + 1])
        marginal = select_smoother(axis, counts, context.rng)(counts)
        marginals.append(np.maximum(marginal, _MIN_PROBABILITY))
    ranks = rankdata(context.positions, axis=0)
    copula = StudentCopula().fit(ranks / (len(ranks) + 1))

    def compute_log_densities(points: FloatArray) -> FloatArray:
        levels = [
            np.interp(points[:, i], grid.compute_bin_edges(i), np.append(0, marginal.cumsum()))
            for i, marginal in enumerate(marginals)
        ]
        return copula.score_samples(np.column_stack(levels))

    masses = _integrate_density(compute_log_densities, grid, _MAX_NODES)
    masses *= reduce(np.kron, reversed(marginals))
    return np.asarray(masses / masses.sum())


def fit_user_density(estimator: BaseEstimator, context: BaselineContext) -> FloatArray:
    """Fit a clone to the samples in their own units. Its ``score_samples`` is a log density."""
    model = clone_baseline(estimator, int(context.rng.integers(2**32)))
    model.fit(context.samples.copy())
    return _integrate_density(model.score_samples, context.grid, _MAX_USER_NODES)


def _select_order(grid: Grid, max_nodes: int) -> int:
    """Return the number of quadrature nodes along each dimension of a bin."""
    order = (max_nodes / grid.size) ** (1 / len(grid.qubits))
    return int(np.clip(order + 1e-9, 1, _MAX_ORDER))


def _integrate_density(
    compute_log_densities: Callable[[FloatArray], FloatArray], grid: Grid, max_nodes: int
) -> FloatArray:
    """Return the probability of each bin, given that a sample is on the grid."""
    masses = integrate_bins(
        lambda points: np.exp(compute_log_densities(points)), grid, _select_order(grid, max_nodes)
    )
    if not 0 < (total := masses.sum()) < np.inf:
        raise ValueError(f"the density integrates to {total} over the grid")
    return np.asarray(masses / total)


BASELINES: tuple[Baseline[BaselineContext, FloatArray], ...] = (
    Baseline("kernel density", fit_kernel_density),
    Baseline("Gaussian mixture", partial(fit_gaussian_mixture, max_components=8)),
    Baseline("normal", partial(fit_gaussian_mixture, max_components=1)),
    Baseline("Student t", fit_student_t),
    Baseline("t copula", fit_copula, applies=lambda context: len(context.grid.qubits) > 1),
)
