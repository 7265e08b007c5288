"""Least squares on every row, for when sampling would not be faster."""

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, lsqr

from ketfit._core.arrays import FloatArray
from ketfit._core.rng import create_rng
from ketfit.sampling.core.solvers.conjugate import solve_conjugate_gradients
from ketfit.sampling.core.solvers.least_squares import fit_features, fit_rows
from ketfit.sampling.core.solvers.problem import Fit, Problem
from ketfit.sampling.core.solvers.tall import MAX_GRAM_SIZE, build_design
from ketfit.sampling.core.solvers.wide import (
    compute_row_gram,
    find_leading_singular_pairs,
    solve_wide,
)
from ketfit.sampling.core.storage.statistics import select_all_rows
from ketfit.sampling.core.storage.stored_matrix import StoredMatrix

# A wide matrix of up to this many entries is copied and factorized.
_MAX_COPIED_ENTRIES = 2**24
# Up to this size, a direct eigensolver is faster than subspace iteration.
_MAX_EIGENSOLVER_SIZE = 1024
_MAX_SUBSPACE_ITERATIONS = 30
_MAX_KRYLOV_STEPS = 5000


def solve_exactly(problem: Problem) -> Fit:
    """Use the fastest method that applies and is accurate enough for this matrix."""
    matrix = problem.matrix
    rank = problem.rank
    n_rows, n_columns = matrix.shape
    fit = None
    if matrix.is_sparse and rank is None:
        fit = solve_conjugate_gradients(problem, _count_break_even_steps(matrix))
    if fit is None and n_rows < n_columns:
        fit = _solve_by_row_gram(problem) or _solve_by_svd(problem)
    if fit is not None:
        return fit
    if n_columns <= (MAX_GRAM_SIZE if rank is None else max(_MAX_EIGENSOLVER_SIZE, 4 * rank)):
        row_fit = fit_rows(build_design(problem), select_all_rows(n_rows), problem.targets)
        return Fit(row_fit.coef, row_fit.intercept, "exact", n_rows, 0.0)
    if rank is None:
        return _solve_by_lsqr(problem)
    basis, converged = _find_leading_directions(problem, rank)
    return _fit_in_basis(problem, basis)._replace(converged=converged)


def _count_break_even_steps(matrix: StoredMatrix) -> float:
    """Return how many conjugate-gradient steps take as long as solving by a Gram matrix."""
    n_rows, n_columns = matrix.shape
    gram_size = min(matrix.shape)
    if gram_size > MAX_GRAM_SIZE or _is_too_large_to_densify(matrix):
        return _MAX_KRYLOV_STEPS
    # All times are estimates in nanoseconds.
    if n_rows < n_columns:
        gram_time = gram_size**2 * n_columns / 50
    else:
        gram_time = 0.7 * n_rows * (matrix.size / n_rows + 2) ** 2
    factorization_time = gram_size**3 / 150 + 3 * gram_size**2
    step_time = 1.1 * matrix.size + 3 * (n_rows + n_columns)
    return (gram_time + factorization_time) / step_time


def _is_too_large_to_densify(matrix: StoredMatrix) -> bool:
    n_rows, n_columns = matrix.shape
    return n_rows < n_columns and n_rows * n_columns > max(_MAX_COPIED_ENTRIES, 20 * matrix.size)


def _solve_by_row_gram(problem: Problem) -> Fit | None:
    n_rows = problem.matrix.shape[0]
    if n_rows > MAX_GRAM_SIZE or _is_too_large_to_densify(problem.matrix):
        return None
    if problem.rank is None:
        return solve_wide(problem)
    if n_rows > _MAX_EIGENSOLVER_SIZE:
        return None
    pairs = find_leading_singular_pairs(compute_row_gram(problem, 1 / problem.scale), problem.rank)
    if pairs is None:
        return None
    left_vectors, singular_values = pairs
    return _fit_in_basis(problem, problem.multiply_transposed(left_vectors) / singular_values)


def _solve_by_svd(problem: Problem) -> Fit | None:
    n_rows, n_columns = problem.matrix.shape
    if n_rows * n_columns > _MAX_COPIED_ENTRIES:
        return None
    scaled = (problem.matrix.read_rows() - problem.offset) / problem.scale
    # The ridge solution lies in the span of the raw rows, whatever the columns' units.
    units = problem.scale**2 if problem.alpha and problem.rank is None else 1.0
    _, values, right_vectors = linalg.svd(scaled * units, full_matrices=False, check_finite=False)
    numerical_rank = max(1, np.sum(values > 1e-12 * values[0]))
    return _fit_in_basis(problem, right_vectors[:numerical_rank][: problem.rank].T)


def _fit_in_basis(problem: Problem, basis: FloatArray) -> Fit:
    rows, inclusion = select_all_rows(problem.matrix.shape[0])
    raw_basis = basis / problem.scale[:, None]
    penalty = problem.alpha * (raw_basis.T @ raw_basis)
    features = problem.multiply_right(basis)
    fit = fit_features(features, inclusion, problem.targets(rows), penalty, problem.fit_intercept)
    return problem.build_exact_fit(raw_basis @ fit.coef, fit.intercept)


def _find_leading_directions(problem: Problem, rank: int) -> tuple[FloatArray, bool]:
    """Run subspace iteration, and return the directions and whether their values converged."""
    vectors = create_rng(0).standard_normal((len(problem.scale), rank + 10))
    previous_values = np.zeros(1)
    converged = False
    for _ in range(_MAX_SUBSPACE_ITERATIONS):
        left_vectors = np.linalg.qr(problem.multiply_right(vectors))[0]
        vectors, values, _ = linalg.svd(
            problem.multiply_transposed(left_vectors), full_matrices=False
        )
        values = values[:rank]
        if converged := np.allclose(values, previous_values, rtol=1e-3, atol=1e-12 * values[0]):
            break
        previous_values = values
    return vectors[:, : max(1, np.sum(values > 1e-7 * values[0]))], converged


def _solve_by_lsqr(problem: Problem) -> Fit:
    """Run LSQR, with the ridge term as additional rows."""
    n_rows, n_columns = problem.matrix.shape
    damping = np.sqrt(problem.alpha) / problem.scale
    operator = LinearOperator(
        (n_rows + n_columns, n_columns),
        matvec=lambda x: np.append(problem.multiply_right(x), damping * x),
        rmatvec=lambda u: problem.multiply_transposed(u[:n_rows]) + damping * u[n_rows:],
        dtype=np.float64,
    )
    targets, target_offset = problem.read_centered_targets()
    limits = {"atol": 1e-12, "btol": 1e-12, "conlim": 0, "iter_lim": _MAX_KRYLOV_STEPS}
    results = [lsqr(operator, np.append(b, np.zeros(n_columns)), **limits)[:3] for b in targets.T]
    solutions, _, iteration_counts = zip(*results, strict=True)
    coef = np.column_stack(solutions) / problem.scale[:, None]
    return problem.build_exact_fit(coef, target_offset, max(iteration_counts) < _MAX_KRYLOV_STEPS)
