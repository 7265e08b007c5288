"""Least squares in the span of a sketch. A solution is weights on the sketch's rows."""

import numpy as np
from scipy import linalg

from ketfit._core.arrays import FloatArray
from ketfit.sampling.core.access.estimation import DEFAULT_N_GROUPS, compute_median_of_means
from ketfit.sampling.core.access.vector import Query
from ketfit.sampling.core.solvers.least_squares import compute_sample_size
from ketfit.sampling.core.solvers.sketch import Sketch, sample_scaled_columns, sample_scaled_rows
from ketfit.sampling.core.storage.stored_matrix import split_range

_BATCH_SIZE = 2**16


def estimate_glt_weights(
    sketch: Sketch, targets: Query, alpha: float, n_draws: int, rng: np.random.Generator
) -> FloatArray:
    """Return the solution of Gilyén, Lloyd and Tang, with shape (sketch rows, targets).

    x = sum_l L_l v_l / (s_l² + alpha), where L_l = b'A v_l is the median of means of
    |A|² b_i v_l(j) / A_ij over entries (i, j) sampled by their squares.
    """
    source = sketch._source
    group_size = -(-n_draws // DEFAULT_N_GROUPS)

    def sum_batch(batch: slice) -> FloatArray:
        rows = source.sample_rows(batch.stop - batch.start, rng)
        columns = source.sample_columns(rows, rng)
        ratios = targets(rows) / source.read_entries(rows, columns)[:, None]
        return sketch.right_vectors(columns).T @ ratios

    batches = split_range(group_size, _BATCH_SIZE)
    means = [
        source.norm**2 * sum(map(sum_batch, batches)) / group_size for _ in range(DEFAULT_N_GROUPS)
    ]
    products = compute_median_of_means(np.array(means))
    return sketch.weights @ (products / (sketch.singular_values**2 + alpha)[:, None])


def refit_implicit(
    sketch: Sketch, targets: Query, alpha: float, tol: float, rng: np.random.Generator
) -> tuple[FloatArray, int]:
    """Refit where rows are too long to read. Return the weights and the number of rows fitted.

    The sketch's vectors are orthonormalized through an estimate of V'V from new columns.
    """
    source = sketch._source
    rank = len(sketch.singular_values)
    sketch_rows = source, sketch.rows, sketch.row_scales
    unscaled_weights = sketch.weights / sketch.row_scales[:, None]
    n_columns = min(int(40 * rank / tol), 2**23 // len(sketch.rows))
    sampled_vectors = sample_scaled_columns(*sketch_rows, n_columns, rng)[2].T @ unscaled_weights
    whitening = linalg.inv(linalg.cholesky(sampled_vectors.T @ sampled_vectors))
    columns, column_scales, block = sample_scaled_columns(*sketch_rows, 30 + 20 * rank, rng)
    decoder = column_scales[:, None] * np.linalg.pinv(block.T @ unscaled_weights @ whitening).T
    n_rows = min(compute_sample_size(rank, tol), 2**24 // len(columns))
    rows, row_scales = sample_scaled_rows(source, n_rows, rng)
    features = row_scales[:, None] * (source.read_block(rows, columns) @ decoder)
    hessian = features.T @ features + alpha * np.eye(rank)
    coef = np.linalg.lstsq(hessian, features.T @ (row_scales[:, None] * targets(rows)))[0]
    return sketch.weights @ whitening @ coef, len(rows)
