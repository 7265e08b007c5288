"""Exact solutions for a matrix with fewer rows than columns, from the Gram matrix of its rows."""

import numpy as np
from scipy import linalg

from ketfit._core.arrays import FloatArray
from ketfit.sampling.core.solvers.problem import Fit, Problem
from ketfit.sampling.core.solvers.products import gather_weighted_rows
from ketfit.sampling.core.storage.stored_matrix import BLOCK_SIZE, StoredMatrix, split_range

# A Gram matrix squares the condition number, so smaller relative eigenvalues are left to the SVD.
_MIN_RECIPROCAL_CONDITION = 1e-8


def compute_row_gram(problem: Problem, factor: FloatArray) -> FloatArray:
    """Return Z Z' for Z = (X - offset) * factor, forming only a few columns of Z at a time."""
    n_rows, n_columns = problem.matrix.shape
    transform = np.array([problem.offset, factor])
    gram = np.zeros((n_rows, n_rows))
    rows = np.arange(n_rows)
    no_columns = np.empty((n_rows, 0))
    row_scales = np.ones(n_rows)
    for chunk in split_range(n_columns, max(504, BLOCK_SIZE // (8 * n_rows))):
        block = np.empty((n_rows, chunk.stop - chunk.start))
        source = StoredMatrix(problem.matrix.data[:, chunk]).get_contiguous_rows(rows)
        gather_weighted_rows(*source, transform[:, chunk].copy(), no_columns, row_scales, block)
        gram += block @ block.T
    return gram


def solve_wide(problem: Problem) -> Fit | None:
    """Return the full-rank solution Z'(Z Z' + alpha)⁻¹ y, or None if it is ill conditioned."""
    # The ridge solution lies in the span of the raw rows, whatever the columns' units.
    factor = np.ones_like(problem.scale) if problem.alpha else 1 / problem.scale
    gram = compute_row_gram(problem, factor)
    # Centering makes the constant vector a null vector. The centered targets are orthogonal to it,
    # so its eigenvalue can be set freely.
    gram += problem.fit_intercept * gram.trace() / len(gram) ** 2
    gram.flat[:: len(gram) + 1] += problem.alpha
    gram_norm = np.linalg.norm(gram, 1)
    lower, failed = linalg.lapack.dpotrf(gram.T, lower=True, overwrite_a=True, clean=False)
    if failed or not linalg.lapack.dpocon(lower, gram_norm, "L")[0] > _MIN_RECIPROCAL_CONDITION:
        return None
    targets, target_offset = problem.read_centered_targets()
    dual_coef = linalg.lapack.dpotrs(lower, targets, lower=True)[0]
    coef = problem.multiply_transposed(dual_coef) * (problem.scale * factor**2)[:, None]
    return problem.build_exact_fit(coef, target_offset)


def find_leading_singular_pairs(
    gram: FloatArray, rank: int
) -> tuple[FloatArray, FloatArray] | None:
    """From Z Z', return Z's leading left vectors and singular values. None if one is too small."""
    leading = [max(0, len(gram) - rank), len(gram) - 1]
    eigenvalues, left_vectors = linalg.eigh(gram, subset_by_index=leading, check_finite=False)
    if not eigenvalues[0] > _MIN_RECIPROCAL_CONDITION * eigenvalues[-1]:
        return None
    return left_vectors[:, ::-1].copy(), np.sqrt(eigenvalues[::-1])
