"""The single pass over an entire matrix, for each storage layout.

``column_table`` has three rows: center, precision and probe. With d = x - center, each kernel
writes, for every row, ``norms`` = sum x², ``weights`` = sum precision d² and ``projections`` =
sum probe d. For every column it adds sum d and sum d² to the two rows of ``moments``.
"""

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import summing_kernel
from ketfit._core.simd import (
    FULL_WIDTH,
    SIMD_WIDTH,
    broadcast_scalar,
    load_row,
    prefetch_row,
    reduce_sum,
    store_row,
)

_CACHED_ROWS = 2048
_PREFETCH_BYTES = 384


@summing_kernel
def scan_by_rows(
    data: FloatArray,
    stride: int,
    column_table: FloatArray,
    norms: FloatArray,
    weights: FloatArray,
    projections: FloatArray,
    moments: FloatArray,
) -> None:
    """Scan a multiple of 4 rows, as 4 distant streams, which maximizes memory bandwidth.

    Only every ``stride``-th row counts in the moments and gets a projection.
    """
    # With center 0 and precision 1, two loads fewer let long rows stream at full speed.
    is_unscaled = not column_table[0].any() and (column_table[1, : data.shape[1]] == 1).all()
    quarter = len(data) // 4
    prefetch_distance = _PREFETCH_BYTES // data.itemsize
    for row_0 in range(quarter):
        row_1 = row_0 + quarter
        row_2 = row_0 + 2 * quarter
        row_3 = row_0 + 3 * quarter
        is_measured = row_0 % stride == 0
        zero = broadcast_scalar(0.0, FULL_WIDTH)
        norm_0 = norm_1 = norm_2 = norm_3 = zero
        weight_0 = weight_1 = weight_2 = weight_3 = zero
        projection_0 = projection_1 = projection_2 = projection_3 = zero
        for j in range(0, data.shape[1], SIMD_WIDTH):
            for row in (row_0, row_1, row_2, row_3):
                prefetch_row(data, row, j + prefetch_distance)
            x_0 = load_row(data, row_0, j)
            x_1 = load_row(data, row_1, j)
            x_2 = load_row(data, row_2, j)
            x_3 = load_row(data, row_3, j)
            norm_0 = norm_0 + x_0 * x_0
            norm_1 = norm_1 + x_1 * x_1
            norm_2 = norm_2 + x_2 * x_2
            norm_3 = norm_3 + x_3 * x_3
            center = zero
            precision = broadcast_scalar(1.0, FULL_WIDTH)
            if not is_unscaled:
                center = load_row(column_table, 0, j)
                precision = load_row(column_table, 1, j)
            d_0 = x_0 - center
            d_1 = x_1 - center
            d_2 = x_2 - center
            d_3 = x_3 - center
            square_0 = d_0 * d_0
            square_1 = d_1 * d_1
            square_2 = d_2 * d_2
            square_3 = d_3 * d_3
            weight_0 = weight_0 + precision * square_0
            weight_1 = weight_1 + precision * square_1
            weight_2 = weight_2 + precision * square_2
            weight_3 = weight_3 + precision * square_3
            if is_measured:
                probe = load_row(column_table, 2, j)
                projection_0 = projection_0 + probe * d_0
                projection_1 = projection_1 + probe * d_1
                projection_2 = projection_2 + probe * d_2
                projection_3 = projection_3 + probe * d_3
                store_row(moments, 0, j, load_row(moments, 0, j) + ((d_0 + d_1) + (d_2 + d_3)))
                squares = (square_0 + square_1) + (square_2 + square_3)
                store_row(moments, 1, j, load_row(moments, 1, j) + squares)
        for row, norm, weight, projection in (
            (row_0, norm_0, weight_0, projection_0),
            (row_1, norm_1, weight_1, projection_1),
            (row_2, norm_2, weight_2, projection_2),
            (row_3, norm_3, weight_3, projection_3),
        ):
            norms[row] = reduce_sum(norm)
            weights[row] = reduce_sum(weight)
            projections[row] = reduce_sum(projection)


@summing_kernel
def scan_by_columns(
    transposed: FloatArray,
    first_row: int,
    column_table: FloatArray,
    norms: FloatArray,
    weights: FloatArray,
    projections: FloatArray,
    moments: FloatArray,
) -> None:
    """Scan ``len(norms)`` rows, from ``first_row`` on, of a matrix given as its transpose."""
    for start in range(0, len(norms), _CACHED_ROWS):
        stop = min(start + _CACHED_ROWS, len(norms))
        block_norms = norms[start:stop]
        block_weights = weights[start:stop]
        block_projections = projections[start:stop]
        for i in range(len(block_norms)):
            block_norms[i] = block_weights[i] = block_projections[i] = 0.0
        for j in range(len(transposed)):
            column = transposed[j, first_row + start : first_row + stop]
            center = column_table[0, j]
            precision = column_table[1, j]
            probe = column_table[2, j]
            total = total_square = 0.0
            for i in range(len(column)):
                x = np.float64(column[i])
                d = x - center
                block_norms[i] += x * x
                block_weights[i] += precision * (d * d)
                block_projections[i] += probe * d
                total += d
                total_square += d * d
            moments[0, j] += total
            moments[1, j] += total_square


@summing_kernel
def scan_sparse(
    values: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    centered_columns: IntArray,
    column_table: FloatArray,
    norms: FloatArray,
    weights: FloatArray,
    projections: FloatArray,
    moments: FloatArray,
) -> None:
    """Scan a CSR matrix. ``centered_columns`` lists the columns whose center is not zero."""
    center = column_table[0]
    precision = column_table[1]
    probe = column_table[2]
    dense_row = np.zeros(len(center))  # used in the centered columns only
    for i in range(len(norms)):
        norm = weight = projection = 0.0
        end = indptr[i + 1]
        for k in range(indptr[i], end + len(centered_columns)):
            if k < end:
                j = np.uint64(indices[np.uint64(k)])
                d = np.float64(values[np.uint64(k)])
                norm += d * d
                if center[j] != 0:
                    dense_row[j] = d
                    continue
            else:
                j = np.uint64(centered_columns[k - end])
                d = dense_row[j] - center[j]
                dense_row[j] = 0.0
            weight += precision[j] * (d * d)
            projection += probe[j] * d
            moments[0, j] += d
            moments[1, j] += d * d
        norms[i] = norm
        weights[i] = weight
        projections[i] = projection


@summing_kernel
def gather_block(data: FloatArray, rows: IntArray, columns: IntArray, block: FloatArray) -> None:
    """Write ``data[rows][:, columns]`` to ``block``."""
    for k in range(len(rows)):
        row = rows[k]
        upcoming_row = rows[min(k + 2, len(rows) - 1)]
        for j in range(3, len(columns), 4):
            prefetch_row(data, upcoming_row, columns[j])
        for j in range(len(columns)):
            block[k, j] = data[np.uint64(row), np.uint64(columns[j])]
