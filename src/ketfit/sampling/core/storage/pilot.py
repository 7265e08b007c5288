"""Column statistics from a small uniform sample of rows, before the pass over all rows."""

import numpy as np
from scipy import linalg, sparse

from ketfit._core.arrays import FloatArray
from ketfit._core.rng import create_rng
from ketfit.sampling.core.storage.stored_matrix import StoredMatrix, split_range

# The precision of a column that is constant in the pilot, so that any deviation is an outlier.
CONSTANT_PRECISION = 1e200


def take_pilot(matrix: StoredMatrix, is_tall: bool) -> StoredMatrix:
    """Return the same rows every time, so that the build needs no seed."""
    n_rows, n_columns = matrix.shape
    size = max(32, min(2048, 2**18 // n_columns), 8 * n_columns * is_tall)
    with matrix.disable_readahead():
        return matrix.take_rows(create_rng(0).choice(n_rows, min(size, n_rows), replace=False))


def read_reference_row(matrix: StoredMatrix) -> FloatArray:
    """Return the first row. If sparse, keep only the columns that most of the first rows fill."""
    if not matrix.is_sparse:
        return matrix.read_rows(slice(1)).ravel()
    values, indices, indptr = matrix.get_csr_arrays()
    n_rows = min(64, matrix.shape[0])
    row = np.bincount(indices[: indptr[1]], values[: indptr[1]], matrix.shape[1])
    counts = np.bincount(indices[: indptr[n_rows]], minlength=len(row))
    return np.where(2 * counts > n_rows, row, 0.0)


def has_homogeneous_columns(pilot: StoredMatrix, center: FloatArray) -> bool:
    """Return whether columns are so centered and equally scaled that norms serve as importance."""
    if pilot.is_sparse:
        return False
    rows = pilot.read_rows()
    variance = np.einsum("ij,ij->j", rows, rows) / len(rows) - center**2
    median = np.median(variance)
    return bool(
        center @ center < variance.sum()
        and median / 1000 < variance.min() <= variance.max() < 30 * median
    )


def estimate_column_scales(pilot: StoredMatrix) -> tuple[FloatArray, FloatArray]:
    """Return each column's center, and a precision that is biased upwards.

    Overweighted rows are easy to find and correct, and underweighted ones are not. The variance is
    therefore the minimum over four chunks of the pilot.
    """
    n_rows, n_columns = pilot.shape
    data = pilot.data
    if pilot.is_sparse:
        dense_columns = np.flatnonzero(2 * np.bincount(data.indices, minlength=n_columns) > n_rows)
        center = np.zeros(n_columns)
        center[dense_columns] = np.median(
            sparse.csr_array(data[:, dense_columns]).toarray(), axis=0
        )
    else:
        # A mean can differ from a constant column's value by rounding.
        minimum = data.min(axis=0)
        center = np.where(minimum == data.max(axis=0), minimum, data.mean(axis=0, dtype=np.float64))
    min_variance = np.full(n_columns, np.inf)
    for chunk in split_range(n_rows, -(-n_rows // 4)):
        moments = StoredMatrix(data[chunk]).scan_rows(center)[1]
        min_variance = np.minimum(min_variance, moments.squares / moments.n_rows)
    return center, 1 / np.maximum(min_variance, 1 / CONSTANT_PRECISION)


def find_probe(pilot: StoredMatrix, center: FloatArray) -> tuple[FloatArray, bool]:
    """Return a direction of low variance, and whether the columns are far from collinear.

    The direction is the result of one inverse iteration.
    """
    rows = pilot.data.astype(np.float64) if pilot.is_sparse else pilot.read_rows() - center
    products = rows.T @ rows
    if isinstance(products, sparse.sparray):
        products = products.toarray()
    sums = rows.sum(axis=0)
    gram = products - np.outer(sums, sums / rows.shape[0])
    varying_mask = gram.diagonal() > 1e-10 * products.diagonal()
    inverse_norms = np.where(varying_mask, gram.diagonal(), np.inf) ** -0.5
    gram *= np.outer(inverse_norms, inverse_norms)
    np.fill_diagonal(gram, 1 + 1e-8)
    cholesky, failed = linalg.lapack.dpotrf(gram)
    if failed or not np.isfinite(gram).all():
        return np.zeros(len(gram)), False
    start = create_rng(0).standard_normal(len(gram))
    probe = inverse_norms * linalg.cho_solve((cholesky, False), start)
    return probe, bool(cholesky.diagonal().min() > 0.1)
