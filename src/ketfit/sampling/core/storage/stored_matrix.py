"""A matrix as the user holds it: dense in any layout, sparse or memory-mapped. Never copied."""

import mmap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ketfit._core.arrays import FloatArray, GenericArray, IntArray, as_read_only, pad_with_zeros
from ketfit._core.parallel.threads import map_threads
from ketfit._core.simd import SIMD_WIDTH
from ketfit.sampling.core.storage.passes import (
    gather_block,
    scan_by_columns,
    scan_by_rows,
    scan_sparse,
)

# The number of entries that are converted or gathered at a time.
BLOCK_SIZE = 2**19

_CACHED_BLOCK_SIZE = 2**15
_MAX_TASKS = 32


def split_range(length: int, max_size: int) -> list[slice]:
    """Return consecutive slices of at most ``max_size`` that cover ``range(length)``."""
    max_size = max(1, max_size)
    return [slice(start, min(start + max_size, length)) for start in range(0, length, max_size)]


def align_rows(rows: FloatArray) -> FloatArray:
    """Return a copy whose rows start on a cache line, and are zero-padded to the next."""
    return pad_with_zeros(rows, SIMD_WIDTH)


class Moments(NamedTuple):
    """Each column's sum of x - center and of its square, over ``n_rows`` rows."""

    sums: FloatArray
    squares: FloatArray
    n_rows: int


class StoredMatrix:
    """Reads a two-dimensional array or a canonical CSR matrix, as float64."""

    def __init__(self, data: GenericArray | sparse.csr_array) -> None:
        self.original: Any = data
        self.is_sparse: bool = sparse.issparse(data)
        self.shape = int(data.shape[0]), int(data.shape[1])
        self._update_view()

    def _update_view(self) -> None:
        self.size = int(self.original.size)  # of a sparse matrix, its stored entries
        self.data = (
            sparse.csr_array(self.original) if self.is_sparse else as_read_only(self.original)
        )

    @property
    def has_contiguous_rows(self) -> bool:
        return not self.is_sparse and self.data.strides[1] == self.data.itemsize

    @property
    def rows_per_block(self) -> int:
        return BLOCK_SIZE * self.shape[0] // max(1, self.size)

    def get_contiguous_rows(self, rows: IntArray) -> tuple[FloatArray, IntArray]:
        """Return a dense array with contiguous rows, and the indices of ``rows`` in it."""
        if self.has_contiguous_rows:
            return self.data, rows
        return as_read_only(self.read_block(rows, np.arange(self.shape[1]))), np.arange(len(rows))

    def get_csr_arrays(self) -> tuple[FloatArray, IntArray, IntArray]:
        """Return a sparse matrix's ``data``, ``indices`` and ``indptr``."""
        matrix = self.data
        return as_read_only(matrix.data), as_read_only(matrix.indices), as_read_only(matrix.indptr)

    def take_rows(self, rows: IntArray) -> StoredMatrix:
        return StoredMatrix(
            self.data[rows] if self.is_sparse else np.ascontiguousarray(self.data[rows])
        )

    def read_rows(self, rows: IntArray | slice = slice(None)) -> FloatArray:
        selected = self.data[rows]
        return np.asarray(selected.toarray() if self.is_sparse else selected, np.float64)

    def read_block(self, rows: IntArray, columns: IntArray) -> FloatArray:
        if self.is_sparse:
            return np.asarray(self.data[rows][:, columns].toarray(), np.float64)
        block = np.empty((len(rows), len(columns)))
        gather_block(self.data, rows, columns, block)
        return block

    def read_entries(self, rows: IntArray, columns: IntArray) -> FloatArray:
        if not self.is_sparse and self.data.flags.c_contiguous:  # faster than two index arrays
            return np.asarray(self.data.take(rows * self.shape[1] + columns), np.float64)
        return np.asarray(self.data[rows, columns] if len(rows) else [], np.float64)

    def write_entries(self, rows: IntArray, columns: IntArray, values: FloatArray) -> None:
        """Modify the user's own matrix. A new entry in a sparse one moves those after it."""
        with warnings.catch_warnings(action="ignore", category=sparse.SparseEfficiencyWarning):
            self.original[rows, columns] = values
        self._update_view()

    def multiply_right(self, right: FloatArray) -> FloatArray:
        """Return X @ right. Other dtypes go by blocks, since NumPy would convert all of X."""
        if self.is_sparse:
            return np.asarray(self.data @ right)
        if self._is_blas_compatible():  # a column-major result, which BLAS fills faster
            return np.asarray((right.T @ self.data.T).T)
        # A matrix-vector product is limited by memory, so its blocks should stay in the cache.
        block_size = _CACHED_BLOCK_SIZE if right.size == len(right) else BLOCK_SIZE
        chunks = split_range(self.shape[0], block_size // self.shape[1])
        return np.concatenate([self.read_rows(chunk) @ right for chunk in chunks])

    def multiply_transposed(self, right: FloatArray) -> FloatArray:
        """Return X' @ right."""
        if self.is_sparse:
            return np.asarray(self.data.T @ right)
        if self._is_blas_compatible():
            return np.asarray((right.T @ self.data).T)
        chunks = split_range(self.shape[0], self.rows_per_block)
        return np.asarray(sum(right[chunk].T @ self.read_rows(chunk) for chunk in chunks)).T

    def _is_blas_compatible(self) -> bool:
        return bool(self.data.dtype == np.float64 and self.data.flags.forc)

    def scan_rows(
        self,
        center: FloatArray,
        precision: FloatArray | float = 0.0,
        probe: FloatArray | float = 0.0,
        *,
        norms: FloatArray | None = None,
        weights: FloatArray | None = None,
        n_threads: int = 1,
        stride: int = 1,
    ) -> tuple[FloatArray, Moments]:
        """Run the pass of :mod:`passes`, and return the projections and the moments.

        ``norms`` and ``weights`` receive those results. A ``stride`` allows the moments to be taken
        from fewer rows, where that is faster.
        """
        n_rows, n_columns = self.shape
        column_table: FloatArray = np.empty((3, n_columns))
        for table_row, values in zip(column_table, (center, precision, probe), strict=True):
            table_row[:] = values
        column_table = align_rows(column_table)
        projections = np.empty(n_rows)
        row_outputs = [np.empty(n_rows) if array is None else array for array in (norms, weights)]

        def scan_chunk(chunk: slice) -> tuple[FloatArray, int]:
            n_measured = chunk.stop - chunk.start
            moments = align_rows(np.zeros((2, n_columns)))
            outputs = row_outputs[0][chunk], row_outputs[1][chunk], projections[chunk], moments
            if self.is_sparse:
                values, indices, indptr = self.get_csr_arrays()
                indptr = indptr[chunk.start : chunk.stop + 1]
                scan_sparse(values, indices, indptr, np.flatnonzero(center), column_table, *outputs)
            elif n_measured % 4 == 0 and self.has_contiguous_rows:
                scan_by_rows(self.data[chunk], stride, column_table, *outputs)
                n_measured = 4 * len(range(0, n_measured // 4, stride))
            elif self.data.flags.f_contiguous:
                scan_by_columns(self.data.T, chunk.start, column_table, *outputs)
            else:
                block = as_read_only(np.asfortranarray(self.data[chunk]))
                scan_by_columns(block.T, 0, column_table, *outputs)
            return moments[:, :n_columns], n_measured

        # The chunks do not depend on the number of threads, so neither do the sums.
        n_tasks = min(_MAX_TASKS, 1 + self.size // max(4 * BLOCK_SIZE, 1024 * n_columns))
        n_streamed = n_rows - n_rows % 4
        chunks = split_range(n_streamed, 4 * -(-n_streamed // (4 * n_tasks)))
        if n_streamed < n_rows:
            chunks.append(slice(n_streamed, n_rows))
        results = (
            map_threads(scan_chunk, chunks, n_threads) if n_tasks > 1 else map(scan_chunk, chunks)
        )
        chunk_moments, counts = zip(*results, strict=True)
        with np.errstate(invalid="ignore", over="ignore"):
            sums, squares = sum(chunk_moments[1:], chunk_moments[0])
        return projections, Moments(sums, squares, sum(counts))

    def check_finite(self) -> None:
        """Raise ``ValueError``, naming the first value that is not finite."""
        for chunk in split_range(self.shape[0], self.rows_per_block):
            block = self.data[chunk]
            if not np.isfinite(block.data if self.is_sparse else block).all():
                entries = sparse.coo_array(block)
                first = int(np.isfinite(entries.data).argmin())
                description = "NaN" if np.isnan(entries.data[first]) else "infinity"
                raise ValueError(
                    f"X contains {description} at row {chunk.start + entries.row[first]}, column "
                    f"{entries.col[first]}. Fill or remove the values that are not finite."
                )

    @contextmanager
    def disable_readahead(self) -> Iterator[None]:
        """Advise random access to a memory map, since readahead would load most of the file."""
        base = self.data
        while isinstance(base, np.ndarray):
            base = base.base
        if not (isinstance(base, mmap.mmap) and hasattr(base, "madvise")):
            yield
            return
        base.madvise(mmap.MADV_RANDOM)
        try:
            yield
        finally:
            base.madvise(mmap.MADV_NORMAL)
