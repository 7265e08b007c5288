"""Products of a stored matrix's rows with coefficients: exact, or estimated by sampling."""

import numpy as np

from ketfit._core.argmax import compute_row_argmax
from ketfit._core.arrays import FloatArray, IntArray
from ketfit.sampling.core.access.estimation import DEFAULT_N_GROUPS, compute_median_of_means
from ketfit.sampling.core.access.vector import SQVector
from ketfit.sampling.core.storage.stored_matrix import BLOCK_SIZE, StoredMatrix, split_range

# Class scores are computed this many at a time, so that they stay in the cache.
_BLOCK_SCORES = 2**16


def compute_row_products(
    matrix: StoredMatrix, coef: FloatArray, rows: slice | None = None
) -> FloatArray:
    """Return X[rows] coef', for ``coef`` of shape (targets, columns). X must be finite."""
    block = matrix if rows is None else StoredMatrix(matrix.data[rows])
    with np.errstate(invalid="ignore", over="ignore"):
        products = block.multiply_right(coef.T)
        # A non-finite value propagates to the product, unless BLAS skips a zero coefficient.
        indicator = products[:, 0] if block.is_sparse or coef[0].all() else block.data
        if not np.isfinite(indicator.sum()):
            matrix.check_finite()
    return products


def predict_class_indices(
    matrix: StoredMatrix, coef: FloatArray, intercept: FloatArray
) -> IntArray:
    """Return the argmax of each row of X coef' + intercept."""
    class_indices = np.empty(matrix.shape[0], np.intp)
    for rows in split_range(matrix.shape[0], max(512, _BLOCK_SCORES // len(coef))):
        scores = compute_row_products(matrix, coef, rows)
        scores += intercept
        class_indices[rows] = compute_row_argmax(scores)
    return class_indices


def estimate_row_products(
    matrix: StoredMatrix,
    coef: FloatArray,
    center: FloatArray,
    scale: FloatArray,
    n_draws: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Estimate (X - center) coef as a median of means of |x|² z_j / x_j.

    z is a standardized row, and x = coef * scale. All rows share the sampled columns j, so a row's
    estimate does not depend on the other rows.
    """
    if not coef.any():
        return np.zeros(matrix.shape[0])
    vector = SQVector(coef * scale)
    group_size = -(-n_draws // DEFAULT_N_GROUPS)
    columns, inverse = np.unique(
        vector.sample(DEFAULT_N_GROUPS * group_size, rng), return_inverse=True
    )
    groups = inverse.reshape(-1, group_size)
    counts = np.array([np.bincount(group, minlength=len(columns)) for group in groups])
    weights = vector.norm() ** 2 * counts / (group_size * (coef * scale**2)[columns])
    estimates = np.empty(matrix.shape[0])
    for chunk in split_range(len(estimates), BLOCK_SIZE // len(columns)):
        block = matrix.read_block(np.arange(chunk.start, chunk.stop), columns) - center[columns]
        estimates[chunk] = compute_median_of_means(weights @ block.T)
    return estimates
