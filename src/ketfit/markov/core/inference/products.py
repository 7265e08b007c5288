"""Matrix products over selected rows of a flat array, in tiles that stay in registers.

BLAS would need those rows copied together first, and cannot accumulate into a result from Numba.
At these sizes that costs as much as the product. ``rows`` holds offsets into ``work``, and the
matrix at ``offset`` has shape (size, size), where ``size`` is a multiple of 4.
"""

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import Kernel, inline_kernel, inner_kernel
from ketfit._core.simd import broadcast_scalar, load_vector, store_vector

# A tuple whose length, known at compile time, is the number of SIMD lanes.
type SimdWidth = tuple[int, ...]

WIDTH_4 = (0,) * 4
_WIDTH_8 = (0,) * 8
_WIDTH_16 = (0,) * 16


@inline_kernel
def broadcast_element(array: FloatArray, offset: int, simd_width: SimdWidth) -> object:
    """Return ``array[offset]`` in every lane. An unsigned index needs no wraparound check."""
    return broadcast_scalar(array[np.uintp(offset)], simd_width)


@inline_kernel
def multiply_row(
    work: FloatArray, row: int, matrices: FloatArray, offset: int, size: int, simd_width: SimdWidth
) -> object:
    """Return a row times one vector of columns. Two accumulators hide the addition's latency."""
    even = broadcast_element(work, row, simd_width) * load_vector(matrices, offset, simd_width)
    factor = broadcast_element(work, row + 1, simd_width)
    odd = factor * load_vector(matrices, offset + size, simd_width)
    for i in range(2, size, 2):
        factor = broadcast_element(work, row + i, simd_width)
        even = even + factor * load_vector(matrices, offset + i * size, simd_width)
        factor = broadcast_element(work, row + i + 1, simd_width)
        odd = odd + factor * load_vector(matrices, offset + (i + 1) * size, simd_width)
    return even + odd


@inline_kernel
def _multiply_tile(
    work: FloatArray,
    rows: IntArray,
    source: int,
    target: int,
    matrices: FloatArray,
    offset: int,
    size: int,
    simd_width: SimdWidth,
) -> None:
    n_tiled_rows = len(rows) - len(rows) % 4
    for index in range(0, n_tiled_rows, 4):
        row_0 = rows[index]
        row_1 = rows[index + 1]
        row_2 = rows[index + 2]
        row_3 = rows[index + 3]
        sum_0 = sum_1 = sum_2 = sum_3 = broadcast_scalar(0.0, simd_width)
        for i in range(size):
            entries = load_vector(matrices, offset + i * size, simd_width)
            sum_0 = sum_0 + broadcast_element(work, source + row_0 + i, simd_width) * entries
            sum_1 = sum_1 + broadcast_element(work, source + row_1 + i, simd_width) * entries
            sum_2 = sum_2 + broadcast_element(work, source + row_2 + i, simd_width) * entries
            sum_3 = sum_3 + broadcast_element(work, source + row_3 + i, simd_width) * entries
        store_vector(work, target + row_0, sum_0)
        store_vector(work, target + row_1, sum_1)
        store_vector(work, target + row_2, sum_2)
        store_vector(work, target + row_3, sum_3)
    for index in range(n_tiled_rows, len(rows)):
        product = multiply_row(work, source + rows[index], matrices, offset, size, simd_width)
        store_vector(work, target + rows[index], product)


@inline_kernel
def _add_outer_tile(
    work: FloatArray,
    rows: IntArray,
    left: int,
    right: int,
    sums: FloatArray,
    offset: int,
    size: int,
    simd_width: SimdWidth,
) -> None:
    for i in range(0, size, 4):
        offset_0 = offset + i * size
        offset_1 = offset + (i + 1) * size
        offset_2 = offset + (i + 2) * size
        offset_3 = offset + (i + 3) * size
        sum_0 = load_vector(sums, offset_0, simd_width)
        sum_1 = load_vector(sums, offset_1, simd_width)
        sum_2 = load_vector(sums, offset_2, simd_width)
        sum_3 = load_vector(sums, offset_3, simd_width)
        for index in range(len(rows)):
            entries = load_vector(work, right + rows[index], simd_width)
            start = left + rows[index] + i
            sum_0 = sum_0 + broadcast_element(work, start, simd_width) * entries
            sum_1 = sum_1 + broadcast_element(work, start + 1, simd_width) * entries
            sum_2 = sum_2 + broadcast_element(work, start + 2, simd_width) * entries
            sum_3 = sum_3 + broadcast_element(work, start + 3, simd_width) * entries
        store_vector(sums, offset_0, sum_0)
        store_vector(sums, offset_1, sum_1)
        store_vector(sums, offset_2, sum_2)
        store_vector(sums, offset_3, sum_3)


def _create_tiled_kernel(tile: Kernel) -> Kernel:
    """Return a kernel that covers all columns with the widest tiles that fit."""

    def apply_tiles(
        work: FloatArray,
        rows: IntArray,
        first: int,
        second: int,
        matrices: FloatArray,
        offset: int,
        size: int,
    ) -> None:
        column = size - size % 16
        for start in range(0, column, 16):
            tile(work, rows, first, second + start, matrices, offset + start, size, _WIDTH_16)
        if size - column >= 8:
            tile(work, rows, first, second + column, matrices, offset + column, size, _WIDTH_8)
            column += 8
        if column < size:
            tile(work, rows, first, second + column, matrices, offset + column, size, WIDTH_4)

    return inner_kernel(apply_tiles)


# For each row, with x = work[first + row] and y = work[second + row]: y = x @ matrix.
multiply_rows = _create_tiled_kernel(_multiply_tile)
# With the same x and y: matrix += x^T y.
add_outer_products = _create_tiled_kernel(_add_outer_tile)
