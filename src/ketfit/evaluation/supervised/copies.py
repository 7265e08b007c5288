"""Detection of copied rows, as distinct from rows that coincide by chance."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
lazy import pandas as pd

from ketfit._core.arrays import FloatArray, GenericArray, IntArray

type Matrix = GenericArray | sparse.csr_array
type Hashes = NDArray[np.uint64]

_BLOCK_ELEMENTS = 2**15
_MAX_TESTED_COLUMNS = 32
# Fewer distinct rows are the levels of a factor, and could not be split.
_MIN_DISTINCT_ROWS = 8
# Equal rows are copies if they are this many times as frequent as chance explains.
_MIN_EXCESS_RATIO = 2
_MIN_NEAR_COPY_COLUMNS = 4
_MIN_NEAR_COPY_FRACTION = 0.05
# The search takes one pass over the table for each column.
_MAX_NEAR_COPY_CELLS = 2_000_000


def hash_rows(matrix: Matrix, excluded_columns: Sequence[int] = ()) -> Hashes:
    """Return the sum of each row's cell hashes, which is the same for any storage format."""
    n_rows, n_columns = matrix.shape
    keys = _create_column_keys(n_columns)[:-1]
    keys[list(excluded_columns)] = 0
    if isinstance(matrix, sparse.csr_array):
        sums = np.zeros(matrix.nnz + 1, np.uint64)
        np.cumsum(_hash_cells(matrix.data, keys[matrix.indices]), out=sums[1:])
        return np.asarray(np.diff(sums[matrix.indptr]))
    hashes = np.empty(n_rows, np.uint64)
    block_rows = max(1, _BLOCK_ELEMENTS // max(1, n_columns))
    for start in range(0, n_rows, block_rows):
        block = slice(start, start + block_rows)
        hashes[block] = _hash_cells(matrix[block], keys).sum(axis=1)
    return hashes


def find_near_copies(
    matrix: Matrix, targets: GenericArray, excluded_columns: Sequence[int], is_regression: bool
) -> IntArray | None:
    """As :func:`find_copies`, but copies may differ in one column, such as a date of export."""
    groups = find_copies(matrix, targets, excluded_columns, is_regression)
    columns = _select_tested_columns(matrix, excluded_columns)
    if (
        groups is not None
        or len(columns) < _MIN_NEAR_COPY_COLUMNS
        or matrix.size > _MAX_NEAR_COPY_CELLS
    ):
        return groups
    for column in columns:
        groups = find_copies(matrix, targets, [*excluded_columns, column], is_regression)
        # A few such pairs occur in any rounded data.
        if groups is not None and groups.max() < (1 - _MIN_NEAR_COPY_FRACTION) * len(groups):
            return groups
    return None


def find_copies(
    matrix: Matrix, targets: GenericArray, excluded_columns: Sequence[int], is_regression: bool
) -> IntArray | None:
    """Return a group index per row that copies share, or None if no row is a copy.

    ``targets`` are numbers or class indices. Where rows coincide by chance, rows that differ in one
    column are frequent too, and give the expected number of equal ones. Copies have no such
    neighbors.
    """
    n_rows, n_columns = matrix.shape
    keys = _create_column_keys(n_columns)
    feature_hashes = hash_rows(matrix, excluded_columns)
    target_hashes = _hash_cells(targets, keys[-1])
    hashes = feature_hashes + target_hashes
    if np.diff(np.sort(hashes)).all():
        return None
    row_groups, distinct_hashes = pd.factorize(hashes)
    if len(distinct_hashes) < _MIN_DISTINCT_ROWS:
        return None
    counts = np.bincount(row_groups)
    representatives = np.empty(len(counts), np.intp)
    representatives[row_groups] = np.arange(n_rows)

    def iterate_cell_hashes() -> Iterator[Hashes]:
        yield target_hashes[representatives]
        for column in _select_tested_columns(matrix, excluded_columns):
            cells = matrix[:, [column]]
            values = cells.toarray() if isinstance(cells, sparse.csr_array) else cells
            yield _hash_cells(values[representatives, 0], keys[column])

    n_repeated = counts[counts > 1].sum()
    for cell_hashes in iterate_cell_hashes():
        n_expected = _estimate_chance_repeats(distinct_hashes, cell_hashes, counts)
        if n_repeated <= _MIN_EXCESS_RATIO * n_expected:
            return None
    # Separating equal features by their class would train on the opposite of each held-out label.
    return np.asarray(row_groups if is_regression else pd.factorize(feature_hashes)[0])


def _estimate_chance_repeats(row_hashes: Hashes, cell_hashes: Hashes, counts: IntArray) -> float:
    """Return how many rows would have an equal if one column were independent of the others.

    The arguments have one entry per distinct row, whose own repeats are not counted as evidence.
    """
    n_neighbors = _sum_by_key(row_hashes - cell_hashes, counts) - counts
    n_with_value = _sum_by_key(cell_hashes, counts)
    odds = (n_with_value - counts) / np.maximum(counts.sum() - n_with_value, 1)
    return float(counts @ np.minimum(n_neighbors * odds, 1))


def _sum_by_key(keys: Hashes, counts: IntArray) -> FloatArray:
    codes = pd.factorize(keys)[0]
    return np.asarray(np.bincount(codes, counts)[codes])


def _select_tested_columns(matrix: Matrix, excluded_columns: Sequence[int]) -> list[int]:
    columns = np.setdiff1d(np.arange(matrix.shape[1]), excluded_columns)
    return list(columns[:: max(1, -(-len(columns) // _MAX_TESTED_COLUMNS))])


def _create_column_keys(n_columns: int) -> Hashes:
    """Return an odd multiplier for each column, and a last one for the target."""
    keys = np.random.default_rng(0).integers(2**64, size=n_columns + 1, dtype=np.uint64)
    return keys | np.uint64(1)


def _hash_cells(values: GenericArray, keys: Hashes) -> Hashes:
    """Mix each value's bits with its column's key. A value or key of zero gives zero."""
    bits: Hashes = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # -0.0 becomes 0.0
    for _ in range(2):
        bits ^= bits >> np.uint64(32)
        bits *= keys
    return bits
