"""Sample-and-query access to a matrix."""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse, sparray

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.estimator import as_real_matrix
from ketfit._core.parallel.threads import resolve_n_jobs
from ketfit._core.rng import RandomState
from ketfit._core.validation import as_finite, check_integer, check_number
from ketfit.sampling.core.access.estimation import resolve_rng
from ketfit.sampling.core.access.sources import CallbackSource, Source, StoredSource
from ketfit.sampling.core.access.vector import MAX_LENGTH, Sampler, as_indices, compute_squares
from ketfit.sampling.core.storage.statistics import (
    MIN_SAMPLED_ENTRIES,
    MIN_SAMPLED_ROWS,
    MatrixStatistics,
)
from ketfit.sampling.core.storage.stored_matrix import StoredMatrix

type MatrixLike = ArrayLike | sparray | SQMatrix


class SQMatrix:
    """A matrix whose entry (i, j) can be sampled with probability A_ij² / |A|², and read.

    Building reads the matrix once and keeps about 18 bytes per row. The matrix is held by
    reference: change it only through ``update``.

    Parameters
    ----------
    X : array, memory map or sparse matrix
        An array of floats, integers or booleans, in any layout, and a CSR matrix are not
        copied. Other sparse formats are converted to CSR.
    n_jobs : int or None
        Threads. None uses every core, within any limit set on BLAS.

    Examples
    --------
    >>> A = SQMatrix([[3.0, 4.0], [0.0, 0.0]])
    >>> A.norm(), A.sample_rows(3).tolist(), A.query(0, [1, 0]).tolist()
    (5.0, [0, 0, 0], [4.0, 3.0])
    """

    def __init__(self, X: ArrayLike | sparray, *, n_jobs: int | None = None) -> None:
        self._source: Source = resolve_source(X, n_jobs, _is_large_enough_to_sample)

    @classmethod
    def from_callbacks(
        cls,
        shape: tuple[int, int],
        *,
        query: Callable[[IntArray, IntArray], ArrayLike],
        row_norms: Callable[[IntArray], ArrayLike],
        sample_rows: Sampler,
        sample_columns: Callable[[IntArray, np.random.Generator], ArrayLike],
        norm: float,
    ) -> Self:
        """Create an implicit matrix, with up to 2^63 - 1 rows and columns.

        Each callback does what the method of its name does, on int64 arrays. ``query`` must
        broadcast its two arguments, as NumPy's own functions do.
        """
        n_rows, n_columns = (check_integer("shape", size, maximum=MAX_LENGTH) for size in shape)
        norm = check_number("norm", norm, low=1e-150)
        matrix = cls.__new__(cls)
        matrix._source = CallbackSource(
            (n_rows, n_columns), norm, query, row_norms, sample_rows, sample_columns
        )
        return matrix

    @property
    def shape(self) -> tuple[int, int]:
        return self._source.shape

    def __repr__(self) -> str:
        return f"<SQMatrix of {self.shape[0]:,} x {self.shape[1]:,}>"

    def norm(self) -> float:
        """Return the Frobenius norm."""
        return self._source.norm

    def row_norms(self, rows: ArrayLike) -> FloatArray:
        """Return the Euclidean norm of each of ``rows``."""
        rows = as_indices("rows", rows, self.shape[0])
        return np.sqrt(self._source.get_squared_norms(rows.ravel())).reshape(rows.shape)[()]

    def query(self, rows: ArrayLike, columns: ArrayLike) -> FloatArray:
        """Return the entries A[rows, columns]; the two broadcast against each other."""
        rows, columns = self._validate_positions(rows, columns)
        return self._source.read_entries(rows.ravel(), columns.ravel()).reshape(rows.shape)[()]

    def sample_rows(self, size: int, rng: RandomState = None) -> IntArray:
        """Return independent rows, each i with probability |A_i|² / |A|²."""
        return self._source.sample_rows(check_integer("size", size, minimum=0), resolve_rng(rng))

    def sample_columns(self, rows: ArrayLike, rng: RandomState = None) -> IntArray:
        """Return a column for each of ``rows``: j in row i with probability A_ij² / |A_i|²."""
        rows = as_indices("rows", rows, self.shape[0])
        return self._source.sample_columns(rows.ravel(), resolve_rng(rng)).reshape(rows.shape)[()]

    def sample(self, size: int, rng: RandomState = None) -> tuple[IntArray, IntArray]:
        """Return the rows and the columns of independent entries, sampled by their squares."""
        rng = resolve_rng(rng)
        rows = self.sample_rows(size, rng)
        return rows, self._source.sample_columns(rows, rng)

    def update(self, rows: ArrayLike, columns: ArrayLike, values: ArrayLike) -> None:
        """Set A[rows, columns] = values, in the array that this matrix was built from.

        A repeated position takes its last value. Each modified row is read once.
        """
        if not isinstance(self._source, StoredSource):
            raise ValueError("A matrix of callbacks cannot be updated. Change the callbacks.")
        matrix = self._source.matrix
        storage = matrix.original.data if matrix.is_sparse else matrix.original
        if storage.dtype.kind != "f" or not storage.flags.writeable:
            raise ValueError(
                "update writes to X, which is read-only or does not hold floats. "
                "Build the SQMatrix from X.astype(float)."
            )
        arrays = np.broadcast_arrays(
            *self._validate_positions(rows, columns), as_finite("values", values)
        )
        if not arrays[0].size:
            return
        reversed_arrays = [array.flatten()[::-1] for array in arrays]
        flat_positions = reversed_arrays[0] * self.shape[1] + reversed_arrays[1]
        last_occurrences = np.unique(flat_positions, return_index=True)[1]
        row_indices, column_indices, new_values = (
            array[last_occurrences] for array in reversed_arrays
        )
        if compute_squares(new_values).max() ** 0.5 > float(np.finfo(storage.dtype).max):
            raise ValueError(f"values are too large for X, which holds {storage.dtype}.")
        statistics = self._source.statistics
        statistics.ensure_exact_moments()
        old_values = matrix.read_entries(row_indices, column_indices)
        matrix.write_entries(row_indices, column_indices, new_values.astype(storage.dtype))
        stored_values = matrix.read_entries(row_indices, column_indices)
        statistics.record_update(row_indices, column_indices, old_values, stored_values)

    def _validate_positions(self, rows: ArrayLike, columns: ArrayLike) -> tuple[IntArray, IntArray]:
        """Return the indices, broadcast against each other."""
        rows = as_indices("rows", rows, self.shape[0])
        columns = as_indices("columns", columns, self.shape[1])
        shape = np.broadcast_shapes(rows.shape, columns.shape)
        return np.broadcast_to(rows, shape), np.broadcast_to(columns, shape)


def as_stored_matrix(X: ArrayLike | sparray) -> StoredMatrix:
    """Validate everything but the values, which the first pass over them checks."""
    data = as_real_matrix(X, accept_sparse=True)
    if issparse(data) and not data.has_canonical_format:
        data = data.copy()
        data.sum_duplicates()
    return StoredMatrix(data)


def resolve_source(
    X: MatrixLike,
    n_jobs: int | None = None,
    needs_importance: Callable[[StoredMatrix], bool] = lambda _: False,
) -> Source:
    """Return the up-to-date source of an SQMatrix, or build one from data.

    ``needs_importance`` returns whether the data's rows will be sampled by their importance.
    """
    if not isinstance(X, SQMatrix):
        matrix = as_stored_matrix(X)
        return StoredSource(
            MatrixStatistics(matrix, resolve_n_jobs(n_jobs), needs_importance(matrix))
        )
    if isinstance(X._source, StoredSource):
        X._source.statistics.rebuild_if_stale()
    return X._source


def _is_large_enough_to_sample(matrix: StoredMatrix) -> bool:
    return matrix.shape[0] >= MIN_SAMPLED_ROWS or matrix.size >= MIN_SAMPLED_ENTRIES
