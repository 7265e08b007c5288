"""Selection of the solver for a least-squares problem."""

from dataclasses import dataclass

import numpy as np

from ketfit._core.parallel.threads import limit_threads
from ketfit._core.validation import check_choice, check_integer, check_number
from ketfit.sampling.core.access.combination import combine_rows
from ketfit.sampling.core.access.sources import ColumnTransform, Source, StoredSource
from ketfit.sampling.core.access.vector import Query
from ketfit.sampling.core.solvers.exact import solve_exactly
from ketfit.sampling.core.solvers.low_rank import solve_low_rank
from ketfit.sampling.core.solvers.problem import Fit, Problem
from ketfit.sampling.core.solvers.sketch import Sketch, build_sketch, check_sketch_sizes
from ketfit.sampling.core.solvers.sketch_regression import estimate_glt_weights, refit_implicit
from ketfit.sampling.core.solvers.tall import is_tall_enough, solve_tall
from ketfit.sampling.core.storage.statistics import MIN_SAMPLED_ENTRIES
from ketfit.sampling.core.storage.stored_matrix import StoredMatrix


@dataclass(frozen=True)
class SolverSettings:
    """The arguments that ``solve`` and the estimators share. Construction validates them."""

    method: str
    rank: int | None
    tol: float
    alpha: float
    n_rows: int | None
    n_columns: int | None
    n_draws: int

    def __post_init__(self) -> None:
        check_choice("method", self.method, ("refit", "glt", "exact"))
        if self.rank is not None:
            check_integer("rank", self.rank)
        check_number("tol", self.tol, 0, 1)
        check_number("alpha", self.alpha, low=0)
        check_sketch_sizes(self.n_rows, self.n_columns)
        check_integer("n_draws", self.n_draws)

    def is_full_rank(self, matrix: StoredMatrix) -> bool:
        return self.rank is None or self.rank >= matrix.shape[1]

    def should_sample(self, matrix: StoredMatrix) -> bool:
        """Return whether to try an importance sample of ``matrix`` before solving on all of it."""
        if self.method != "refit" or self.tol <= 1e-12:
            return False
        if self.is_full_rank(matrix):
            return is_tall_enough(matrix, self.tol)
        return matrix.size >= MIN_SAMPLED_ENTRIES


def solve_stored(problem: Problem, settings: SolverSettings, rng: np.random.Generator) -> Fit:
    """Return explicit coefficients for a stored matrix."""
    if settings.method == "glt":
        return _solve_standardized_glt(problem, settings, rng)
    if settings.should_sample(problem.matrix):
        solve_sampled = solve_tall if settings.is_full_rank(problem.matrix) else solve_low_rank
        # The products of a sample are too small to gain from BLAS's own threads.
        with problem.matrix.disable_readahead(), limit_threads(1):
            if (fit := solve_sampled(problem, settings.tol, rng)) is not None:
                return fit
    problem.statistics.ensure_exact_moments()
    with limit_threads(problem.n_threads):
        return solve_exactly(problem)


def solve_implicit(
    source: Source, targets: Query, settings: SolverSettings, rng: np.random.Generator
) -> tuple[Sketch, Fit]:
    """Return a sketch, and a fit whose ``coef`` holds weights on the sketch's rows."""
    if settings.method == "glt":
        sketch = build_sketch(source, settings.rank, settings.n_rows, settings.n_columns, rng)
        weights = estimate_glt_weights(sketch, targets, settings.alpha, settings.n_draws, rng)
        n_fitted = len(sketch.rows)
    else:
        assert settings.rank is not None
        n_rows = settings.n_rows or 50 * settings.rank
        n_columns = settings.n_columns or 50 * settings.rank
        sketch = build_sketch(source, settings.rank, n_rows, n_columns, rng)
        weights, n_fitted = refit_implicit(sketch, targets, settings.alpha, settings.tol, rng)
    return sketch, Fit(weights, np.zeros(weights.shape[1]), settings.method, n_fitted, None)


def _solve_standardized_glt(
    problem: Problem, settings: SolverSettings, rng: np.random.Generator
) -> Fit:
    problem.statistics.ensure_exact_moments()
    source = StoredSource(problem.statistics, ColumnTransform(problem.offset, 1 / problem.scale))
    if source.norm == 0:  # every column is constant
        return solve_exactly(problem)
    targets, target_offset = problem.read_centered_targets()
    sketch, fit = solve_implicit(source, targets.__getitem__, settings, rng)
    coef = combine_rows(source, sketch.rows, fit.coef, np.arange(source.shape[1]))
    coef /= problem.scale[:, None]
    return fit._replace(coef=coef, intercept=target_offset - problem.offset @ coef)
