"""The two implementations of sample-and-query access to a matrix: stored data and callbacks."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray, GenericArray, IntArray, as_read_only
from ketfit._core.validation import as_finite
from ketfit.sampling.core.access.column_sampling import sample_within_rows, sample_within_short_rows
from ketfit.sampling.core.access.vector import Sampler, as_indices
from ketfit.sampling.core.storage.statistics import MatrixStatistics
from ketfit.sampling.core.storage.stored_matrix import BLOCK_SIZE, split_range
from ketfit.sampling.core.storage.sum_tree import SumTree

type Source = StoredSource | CallbackSource

_MAX_SHORT_ROW_LENGTH = 128


class ColumnTransform(NamedTuple):
    """The map x -> (x - offset) * factor, with one entry of each per column."""

    offset: FloatArray
    factor: FloatArray


class StoredSource:
    """A stored matrix, optionally under a ``transform`` that is applied as entries are read."""

    def __init__(
        self, statistics: MatrixStatistics, transform: ColumnTransform | None = None
    ) -> None:
        self.statistics = statistics
        self.matrix = statistics.matrix
        self.shape = statistics.matrix.shape
        self._transform = transform
        self._squared_norms = statistics.squared_norms
        if transform is not None:
            self._squared_norms = _compute_transformed_norms(statistics, transform)

    @property
    def norm(self) -> float:
        return math.sqrt(self._squared_norms.total)

    def get_squared_norms(self, rows: IntArray) -> FloatArray:
        return self._squared_norms.weights[rows]

    def read_entries(self, rows: IntArray, columns: IntArray) -> FloatArray:
        with self.matrix.disable_readahead():
            return self._apply_transform(self.matrix.read_entries(rows, columns), columns)

    def read_block(self, rows: IntArray, columns: IntArray) -> FloatArray:
        with self.matrix.disable_readahead():
            return self._apply_transform(self.matrix.read_block(rows, columns), columns)

    def sample_rows(self, size: int, rng: np.random.Generator) -> IntArray:
        if self._squared_norms.total == 0:
            raise ValueError("The matrix is all zero, so there is nothing to sample.")
        return self._squared_norms.sample_indices(size, rng)

    def sample_columns(self, rows: IntArray, rng: np.random.Generator) -> IntArray:
        """Read a short row for each sample, and a long one once. No table of squares is stored."""
        is_short = self.matrix.has_contiguous_rows and self.shape[1] <= _MAX_SHORT_ROW_LENGTH
        with self.matrix.disable_readahead():
            if is_short and self._transform is None:
                return self._sample_short_rows(rows, rng.random(len(rows)))
            return self._sample_long_rows(rows, rng.random(len(rows)))

    def _sample_short_rows(self, rows: IntArray, uniforms: FloatArray) -> IntArray:
        columns = np.empty(len(rows), np.int64)
        uniforms *= self._squared_norms.weights.take(rows)
        sample_within_short_rows(self.matrix.data, as_read_only(rows), uniforms, columns)
        _check_nonzero_rows(columns, rows)
        return columns

    def _sample_long_rows(self, rows: IntArray, uniforms: FloatArray) -> IntArray:
        n_rows, n_columns = self.shape
        order = np.argsort(rows)
        sorted_rows = rows[order]
        distinct_rows, first_requests = np.unique(sorted_rows, return_index=True)
        request_starts = np.append(first_requests, len(rows))
        positions = np.empty(len(rows), np.int64)
        columns = np.empty(len(rows), np.int64)
        stays_sparse = self.matrix.is_sparse and self._transform is None
        row_size = 1 + self.matrix.size // n_rows if stays_sparse else n_columns
        for chunk in split_range(len(distinct_rows), BLOCK_SIZE // row_size):
            block = self.matrix.take_rows(distinct_rows[chunk])
            if stays_sparse:
                values = block.data.data.astype(np.float64)
                indptr = block.data.indptr.astype(np.int64)
            else:
                values = self._apply_transform(block.read_rows(), slice(None)).flatten()
                indptr = np.arange(0, len(values) + 1, n_columns)
            chunk_starts = request_starts[chunk.start : chunk.stop + 1]
            sample_within_rows(values, indptr, chunk_starts, uniforms, positions)
            requests = slice(chunk_starts[0], chunk_starts[-1])
            sampled = positions[requests]
            _check_nonzero_rows(sampled, sorted_rows[requests])
            columns[order[requests]] = (
                block.data.indices[sampled] if stays_sparse else sampled % n_columns
            )
        return columns

    def _apply_transform(self, values: FloatArray, columns: IntArray | slice) -> FloatArray:
        if self._transform is None:
            return values
        return (values - self._transform.offset[columns]) * self._transform.factor[columns]


def _check_nonzero_rows(sampled: IntArray, rows: IntArray) -> None:
    if sampled.min(initial=0) < 0:
        raise ValueError(
            f"Row {rows[sampled.argmin()]} is all zero, so no column can be sampled from it."
        )


def _compute_transformed_norms(statistics: MatrixStatistics, transform: ColumnTransform) -> SumTree:
    matrix = statistics.matrix
    # Centering a mostly empty column would visit every row, so its square is expanded instead.
    center = np.where(matrix.is_sparse & (statistics.center == 0), 0.0, transform.offset)
    remainder = transform.offset - center
    precision = transform.factor**2
    tree = SumTree(matrix.shape[0])
    projections, _ = matrix.scan_rows(
        center,
        precision,
        remainder * precision,
        weights=tree.weights,
        n_threads=statistics.n_threads,
    )
    tree.weights[:] = np.maximum(tree.weights - 2 * projections + remainder**2 @ precision, 0)
    tree.rebuild_sums()
    return tree


@dataclass(frozen=True)
class CallbackSource:
    """The user's functions, with their results validated."""

    shape: tuple[int, int]
    norm: float
    query: Callable[[IntArray, IntArray], ArrayLike]
    row_norms: Callable[[IntArray], ArrayLike]
    row_sampler: Sampler
    column_sampler: Callable[[IntArray, np.random.Generator], ArrayLike]

    def get_squared_norms(self, rows: IntArray) -> FloatArray:
        return _validate_numbers("row_norms(rows)", self.row_norms(rows), rows.shape) ** 2

    def read_entries(self, rows: IntArray, columns: IntArray) -> FloatArray:
        shape = np.broadcast_shapes(rows.shape, columns.shape)
        return _validate_numbers("query(rows, columns)", self.query(rows, columns), shape)

    def read_block(self, rows: IntArray, columns: IntArray) -> FloatArray:
        return self.read_entries(rows[:, None], columns[None, :])

    def sample_rows(self, size: int, rng: np.random.Generator) -> IntArray:
        rows = self.row_sampler(size, rng)
        return _validate_indices("sample_rows(size, rng)", rows, size, self.shape[0])

    def sample_columns(self, rows: IntArray, rng: np.random.Generator) -> IntArray:
        columns = self.column_sampler(rows, rng)
        return _validate_indices("sample_columns(rows, rng)", columns, len(rows), self.shape[1])


def _validate_numbers(name: str, result: ArrayLike, shape: tuple[int, ...]) -> FloatArray:
    return _check_shape(name, as_finite(name, result), shape)


def _validate_indices(name: str, result: ArrayLike, size: int, length: int) -> IntArray:
    return _check_shape(name, as_indices(name, result, length), (size,))


def _check_shape(name: str, result: GenericArray, shape: tuple[int, ...]) -> GenericArray:
    if result.shape != shape:
        raise ValueError(f"{name} must return an array of shape {shape}, got {result.shape}.")
    return result
