"""Conjugate gradients on a sparse matrix: exact in a few passes, if it is well conditioned."""

from itertools import count

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from ketfit._core.arrays import FloatArray
from ketfit.sampling.core.solvers.problem import Fit, Problem

# The relative residual to reach. A direction with 1e-14 of the largest eigenvalue, the weakest that
# the other solvers resolve, then hides at most 1e-6 of the targets' sum of squares.
_TOLERANCE = 1e-10
_MIN_STEPS = 10


class _SlowConvergenceError(Exception):
    """The residual decreases too slowly to reach the tolerance within the step limit."""


def solve_conjugate_gradients(problem: Problem, max_total_steps: float) -> Fit | None:
    """Return None as soon as the targets together appear to need over ``max_total_steps``."""
    targets, target_offset = problem.read_centered_targets()
    if (max_steps := int(max_total_steps / targets.shape[1])) < _MIN_STEPS:
        return None
    statistics = problem.statistics
    offset = problem.offset
    alpha = float(problem.alpha)
    squared_norms = len(targets) * (statistics.variance + (statistics.mean - offset) ** 2)
    # Without a penalty, the preconditioner selects among equally good solutions.
    preconditioner = (
        1 / (squared_norms + alpha) if alpha else (squared_norms > 0) / problem.scale**2
    )
    # The diagonal gives a lower bound on the condition number, which limits the convergence rate.
    diagonal = (preconditioner * (squared_norms + alpha))[preconditioner > 0]
    root_condition = np.sqrt(diagonal.max() / diagonal.mean()) if len(diagonal) else 1.0
    if ((root_condition - 1) / (root_condition + 1)) ** max_steps > _TOLERANCE:
        return None

    # SciPy tests the unpreconditioned residual, so the system is scaled symmetrically instead.
    factor = np.sqrt(preconditioner)
    matrix = problem.matrix.data.astype(np.float64, copy=False)
    transposed = matrix.T

    def multiply_hessian(vector: FloatArray) -> FloatArray:
        coef = factor * vector
        predictions = matrix @ coef
        predictions -= offset @ coef
        product: FloatArray = transposed @ predictions - predictions.sum() * offset + alpha * coef
        return factor * product

    hessian = LinearOperator((len(factor), len(factor)), multiply_hessian, dtype=np.float64)
    gradients = problem.multiply_transposed(targets).T * (problem.scale * factor)
    try:
        solutions = [_solve_system(hessian, gradient, max_steps) for gradient in gradients]
    except _SlowConvergenceError:
        return None
    return problem.build_exact_fit(factor[:, None] * np.column_stack(solutions), target_offset)


def _solve_system(hessian: LinearOperator, gradient: FloatArray, max_steps: int) -> FloatArray:
    steps = count(1)

    def check_rate(solution: FloatArray) -> None:
        step = next(steps)
        # The residual costs one more product, so it is checked at doubling intervals.
        if step % _MIN_STEPS == 0 and (step // _MIN_STEPS).bit_count() == 1:
            residual = np.linalg.norm(gradient - hessian @ solution)
            # Convergence is superlinear, so half of the required rate suffices.
            if not residual < np.linalg.norm(gradient) * _TOLERANCE ** (0.5 * step / max_steps):
                raise _SlowConvergenceError

    with np.errstate(all="ignore"):  # a breakdown gives NaN, which fails the checks
        solution, status = cg(
            hessian, gradient, rtol=_TOLERANCE, maxiter=max_steps, callback=check_rate
        )
    if status:
        raise _SlowConvergenceError
    return np.asarray(solution)
