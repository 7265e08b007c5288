"""Kernels that sample a column of a row with probability proportional to its squared entry."""

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import kernel
from ketfit._core.simd import SIMD_WIDTH, load_row, prefetch_row, reduce_sum


@kernel
def sample_within_rows(
    values: FloatArray,
    indptr: IntArray,
    request_starts: IntArray,
    uniforms: FloatArray,
    positions: IntArray,
) -> None:
    """Write an index into ``values`` for each uniform number, or -1 for a row of zeros.

    Row k is values[indptr[k]:indptr[k + 1]], and serves the uniform numbers from request_starts[k]
    to request_starts[k + 1].
    """
    cumulative = np.empty(len(values))
    for row in range(len(indptr) - 1):
        total = 0.0
        last_nonzero = -1
        for position in range(indptr[row], indptr[row + 1]):
            square = values[position] ** 2
            total += square
            cumulative[position] = total
            last_nonzero = position if square > 0 else last_nonzero
        for request in range(request_starts[row], request_starts[row + 1]):
            low = indptr[row]
            high = last_nonzero
            point = uniforms[request] * total
            while low < high:
                middle = (low + high) // 2
                low, high = (low, middle) if cumulative[middle] > point else (middle + 1, high)
            positions[request] = high


@kernel
def sample_within_short_rows(
    data: FloatArray, rows: IntArray, points: FloatArray, columns: IntArray
) -> None:
    """Write the column at which each row's cumulative sum of squares passes its point, or -1."""
    n_columns = data.shape[1]
    for k in range(len(rows)):
        row = rows[k]
        upcoming_row = rows[min(k + 8, len(rows) - 1)]
        prefetch_row(data, upcoming_row, n_columns - 1)
        # Find the last non-zero SIMD block that starts before the point.
        block_start = 0
        block_remainder = 0.0
        remainder = points[k]
        for j in range(0, n_columns, SIMD_WIDTH):
            prefetch_row(data, upcoming_row, j)
            x = load_row(data, row, j)
            block_weight = reduce_sum(x * x)
            if (remainder >= 0) & (block_weight > 0):
                block_start = j
                block_remainder = remainder
            remainder -= block_weight
        column = -1
        for j in range(block_start, min(block_start + SIMD_WIDTH, n_columns)):
            square = np.float64(data[row, np.uint64(j)]) ** 2
            column = j if (block_remainder >= 0) & (square > 0) else column
            block_remainder -= square
        columns[k] = column
