"""Least squares and the truncated SVD of a matrix with sample-and-query access."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.parallel.threads import resolve_n_jobs
from ketfit._core.rng import RandomState
from ketfit._core.validation import check_integer
from ketfit.sampling.core.access.combination import RowCombination
from ketfit.sampling.core.access.estimation import resolve_rng
from ketfit.sampling.core.access.sources import StoredSource
from ketfit.sampling.core.access.vector import VectorLike, as_query
from ketfit.sampling.core.solvers.dispatch import SolverSettings, solve_implicit, solve_stored
from ketfit.sampling.core.solvers.problem import Fit, Problem
from ketfit.sampling.core.solvers.sketch import Sketch, build_sketch, check_sketch_sizes
from ketfit.sampling.core.solvers.solution import Solution
from ketfit.sampling.matrix import MatrixLike, resolve_source


def solve(
    A: MatrixLike,
    b: VectorLike,
    *,
    rank: int | None = None,
    tol: float = 0.01,
    alpha: float = 0.0,
    method: str = "refit",
    n_rows: int | None = None,
    n_columns: int | None = None,
    n_draws: int = 100_000,
    n_jobs: int | None = None,
    rng: RandomState = None,
) -> Solution | list[Solution]:
    """Return the minimum-norm x that minimizes |A x - b|² + alpha |x|², from a sample of A.

    ``A`` is an SQMatrix, or data to build one from; its columns are not centered or scaled. ``b``
    is an array, an SQVector, or a function of row indices. An array is read once in full, to
    validate it. The other arguments are those of ``QuantumInspiredRegressor``.

    Returns a ``Solution``, or a list of them if ``b`` has a column for each of several targets.

    Examples
    --------
    >>> A = np.random.default_rng(0).normal(size=(100_000, 3))
    >>> x = solve(A, A @ [1.0, 2.0, 3.0], rng=0)
    >>> x.solver, x.query([0, 2]).round(6).tolist()
    ('refit', [1.0, 3.0])
    """
    settings = SolverSettings(method, rank, tol, alpha, n_rows, n_columns, n_draws)
    source = resolve_source(A, n_jobs, settings.should_sample)
    rng = resolve_rng(rng)
    query_b = as_query("b", b, source.shape[0])
    first_row = query_b(np.zeros(1, np.int64))
    if first_row.ndim not in (1, 2) or len(first_row) != 1 or not first_row.size:
        raise ValueError("b must have one value, or one row of values, for each row of A.")
    if not isinstance(source, StoredSource) and (method == "exact" or not rank or not tol):
        raise ValueError(
            "A matrix of callbacks can only be sampled. Give a rank and a tol above zero, "
            'with method="refit" or "glt".'
        )

    def query_targets(rows: IntArray) -> FloatArray:
        return query_b(rows).reshape(len(rows), -1)

    if isinstance(source, StoredSource) and method != "glt":
        problem = Problem(
            source.statistics,
            query_targets,
            scale=np.ones(source.shape[1]),
            rank=rank,
            alpha=alpha,
            fit_intercept=False,
            n_threads=resolve_n_jobs(n_jobs),
        )
        fit = solve_stored(problem, settings, rng)
        warn_if_not_converged(fit, stacklevel=3)
        solutions = [Solution(coef, fit) for coef in fit.coef.T]
    else:
        sketch, fit = solve_implicit(source, query_targets, settings, rng)
        solutions = [
            Solution(RowCombination(source, sketch.rows, weights), fit) for weights in fit.coef.T
        ]
    return solutions if first_row.ndim == 2 else solutions[0]


def low_rank_svd(
    A: MatrixLike,
    rank: int,
    *,
    n_rows: int | None = None,
    n_columns: int | None = None,
    rng: RandomState = None,
) -> Sketch:
    """Sketch a matrix from ``n_rows`` rows and ``n_columns`` columns, sampled by their squares.

    The error of a squared singular value is at most about
    |A|² (1 / sqrt(n_rows) + 1 / sqrt(n_columns)). Fewer than ``rank`` are returned if the sketch
    has lower rank.

    Examples
    --------
    >>> sketch = low_rank_svd(np.outer([1.0, 2.0, 2.0], [3.0, 4.0]), rank=2, rng=0)
    >>> sketch.singular_values.round(6).tolist()
    [15.0]
    """
    rank = check_integer("rank", rank)
    check_sketch_sizes(n_rows, n_columns)
    return build_sketch(resolve_source(A), rank, n_rows, n_columns, resolve_rng(rng))


def warn_if_not_converged(fit: Fit, stacklevel: int) -> None:
    if not fit.converged:
        warnings.warn(
            "The iterative solver on all rows did not converge. Give alpha above zero, or a rank "
            "at which the singular values drop.",
            ConvergenceWarning,
            stacklevel=stacklevel,
        )
