"""Sample, then refit, for tables with many more rows than columns."""

import numpy as np

from ketfit.sampling.core.solvers.least_squares import compute_sample_size, fit_rows
from ketfit.sampling.core.solvers.problem import Fit, Problem
from ketfit.sampling.core.solvers.sums import Design
from ketfit.sampling.core.storage.statistics import MIN_SAMPLED_ROWS
from ketfit.sampling.core.storage.stored_matrix import StoredMatrix

MAX_GRAM_SIZE = 4096
# With a sample above this fraction of the rows, solving exactly is as fast.
MAX_SAMPLE_FRACTION = 1 / 3
# A sparse row is so short that fetching it takes longer than using it.
_MAX_SPARSE_SAMPLE_FRACTION = 1 / 5


def build_design(problem: Problem) -> Design:
    statistics = problem.statistics
    center = statistics.center * problem.fit_intercept
    rms = np.sqrt(statistics.variance + (statistics.mean - center) ** 2)
    return Design(
        matrix=problem.matrix,
        center=center,
        factor=1 / np.where(rms > 0, rms, 1.0),
        scale=problem.scale,
        fit_intercept=problem.fit_intercept,
        penalty=problem.alpha,
        rank=problem.rank,
        n_threads=problem.n_threads,
    )


def is_tall_enough(matrix: StoredMatrix, tol: float) -> bool:
    """Return whether a sample that reaches ``tol`` is expected to be faster than all rows."""
    n_rows, n_columns = matrix.shape
    if n_rows < MIN_SAMPLED_ROWS or n_columns > MAX_GRAM_SIZE:
        return False
    max_fraction = _MAX_SPARSE_SAMPLE_FRACTION if matrix.is_sparse else MAX_SAMPLE_FRACTION
    return compute_sample_size(n_columns, tol) <= max_fraction * n_rows


def solve_tall(problem: Problem, tol: float, rng: np.random.Generator) -> Fit | None:
    """Grow the sample until the estimated excess error is within ``tol``. None if too large."""
    statistics = problem.statistics
    n_rows, n_columns = problem.matrix.shape
    design = build_design(problem)
    use_float32 = (
        statistics.is_well_conditioned and not problem.matrix.is_sparse and n_columns >= 32
    )
    rows = np.empty(0, np.int64)
    sample_size = compute_sample_size(n_columns + problem.fit_intercept, tol)
    while sample_size <= MAX_SAMPLE_FRACTION * n_rows:
        rows = np.append(rows, statistics.sample_rows(sample_size - len(rows), rng))
        sample = statistics.deduplicate_rows(rows)
        fit = fit_rows(design, sample, problem.targets, rng, use_float32)
        if (excess := float(fit.excess.max())) <= tol:
            return Fit(fit.coef, fit.intercept, "refit", len(sample.rows), excess)
        sample_size = int(sample_size * min(1.3 * excess / tol, 8))
    return None
