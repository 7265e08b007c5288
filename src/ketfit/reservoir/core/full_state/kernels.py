"""Compiled operations on packed float64 states (batch, d, d)."""

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit._core.jit.decorators import inline_no_refcount_kernel, no_refcount_kernel
from ketfit._core.simd import (
    FULL_WIDTH,
    SIMD_WIDTH,
    broadcast_scalar,
    exchange_lanes,
    load_vector,
    prefetch_element,
    store_vector,
    swap_lanes,
)

type _Tile = tuple[FloatArray, FloatArray, FloatArray, FloatArray]
# An array, the offset of a submatrix in it, and the distance between its rows.
type _Submatrix = tuple[FloatArray, int, int]

_TILE_WIDTH = (0,) * 4
_BLOCK_SIZE = 256
# A block's rows are padded in the buffer, because a stride of 2^k maps them to one cache set.
BUFFER_SIZE = _BLOCK_SIZE * (_BLOCK_SIZE + SIMD_WIDTH)
_PREFETCHED_ROWS = 4


@inline_no_refcount_kernel
def _load_tile(x: FloatArray, offset: int, stride: int) -> _Tile:
    return (
        load_vector(x, offset, _TILE_WIDTH),
        load_vector(x, offset + stride, _TILE_WIDTH),
        load_vector(x, offset + 2 * stride, _TILE_WIDTH),
        load_vector(x, offset + 3 * stride, _TILE_WIDTH),
    )


@inline_no_refcount_kernel
def _transpose_tile(rows: _Tile) -> _Tile:
    a, b = exchange_lanes(rows[0], rows[1], 1)
    c, d = exchange_lanes(rows[2], rows[3], 1)
    a, c = exchange_lanes(a, c, 2)
    b, d = exchange_lanes(b, d, 2)
    return a, b, c, d


@inline_no_refcount_kernel
def _rotate_tiles(
    upper: _Submatrix, lower: _Submatrix, cos: FloatArray, sin: FloatArray, i: int, j: int
) -> None:
    """Update the 4 x 4 tile at row ``i`` and column ``j``, and the one at the transposed index."""
    rows = _load_tile(*upper)
    columns = _transpose_tile(_load_tile(*lower))
    column_cos = load_vector(cos, j, _TILE_WIDTH)
    column_sin = load_vector(sin, j, _TILE_WIDTH)

    def rotate_row(k: int) -> FloatArray:
        row_cos = broadcast_scalar(cos[np.uint64(i + k)], _TILE_WIDTH)
        row_sin = broadcast_scalar(sin[np.uint64(i + k)], _TILE_WIDTH)
        c = row_cos * column_cos + row_sin * column_sin
        s = row_sin * column_cos - row_cos * column_sin
        store_vector(upper[0], upper[1] + k * upper[2], c * rows[k] + s * columns[k])
        rotated: FloatArray = c * columns[k] - s * rows[k]
        return rotated

    rotated_rows = _transpose_tile((rotate_row(0), rotate_row(1), rotate_row(2), rotate_row(3)))
    for k in range(4):
        store_vector(lower[0], lower[1] + k * lower[2], rotated_rows[k])


@inline_no_refcount_kernel
def _copy_block(source: _Submatrix, target: _Submatrix, size: int) -> None:
    for row in range(size):
        for column in range(0, size, SIMD_WIDTH):
            offset = source[1] + row * source[2] + column
            prefetch_element(source[0], offset + _PREFETCHED_ROWS * source[2])
            values = load_vector(source[0], offset, FULL_WIDTH)
            store_vector(target[0], target[1] + row * target[2] + column, values)


@no_refcount_kernel
def apply_phases(
    states: FloatArray, phases: FloatArray, buffer: FloatArray, task: int, n_tasks: int
) -> None:
    """Conjugate by the diagonals whose real and imaginary parts are ``phases`` (batch or 1, 2, d).

    A packed entry becomes cos M[i, j] + sin M[j, i], for the difference of the angles of i and j.
    ``states`` is flat. A block below the diagonal is read by columns, from a copy in ``buffer``.
    """
    d = phases.shape[2]
    size = min(d, _BLOCK_SIZE)
    stride = size + SIMD_WIDTH
    count = 0
    for index in range(len(states) // d**2):
        cos = phases[index % len(phases), 0]
        sin = phases[index % len(phases), 1]
        for top in range(0, d, size):
            for left in range(top, d, size):
                count += 1
                if count % n_tasks != task:
                    continue
                lower_block = (states, (index * d + left) * d + top, d)
                _copy_block(lower_block, (buffer, 0, stride), size)
                x, start, row_stride = buffer, 0, stride
                if left != top:
                    x, start, row_stride = states, (index * d + top) * d + left, d
                for i in range(0, size, 4):
                    for j in range(i if left == top else 0, size, 4):
                        offset = start + i * row_stride + j
                        # Two tiles share a cache line, so each prefetches two of the next rows.
                        ahead = offset + (4 + (j >> 1 & 2)) * row_stride
                        prefetch_element(x, ahead)
                        prefetch_element(x, ahead + row_stride)
                        lower = (buffer, j * stride + i, stride)
                        _rotate_tiles((x, offset, row_stride), lower, cos, sin, top + i, left + j)
                _copy_block((buffer, 0, stride), lower_block, size)


@no_refcount_kernel
def multiply_kronecker(memory: FloatArray, injected: FloatArray, out: FloatArray) -> None:
    size = injected.shape[1]
    for index in range(len(out)):
        for row in range(out.shape[1]):
            source = memory[index, row // size]
            weights = injected[index, row % size]
            target = out[index, row]
            if size == 2:  # a constant stride vectorizes
                first, second = weights[0], weights[1]
                for j in range(len(source)):
                    target[2 * j] = first * source[j]
                    target[2 * j + 1] = second * source[j]
                continue
            for column in range(size):
                weight = weights[column]
                for j in range(len(source)):
                    target[np.uint64(size * j + column)] = weight * source[j]


@no_refcount_kernel
def sum_partial_trace(states: FloatArray, out: FloatArray) -> None:
    size = states.shape[1] // out.shape[1]
    for index in range(len(out)):
        for row in range(out.shape[1]):
            target = out[index, row]
            target[:] = 0
            for traced in range(size):
                source = states[index, size * row + traced]
                for j in range(len(target)):
                    target[j] += source[np.uint64(size * j + traced)]


@inline_no_refcount_kernel
def _mix_rows(x: FloatArray, start: int, d: int, qubit: int, c: FloatArray) -> None:
    """Apply one qubit's channel to the rows at ``start`` that differ in its bit."""
    stride = 1 << qubit
    offset = stride * d
    if stride < SIMD_WIDTH:
        keep_upper = load_vector(c, 0, FULL_WIDTH)
        to_upper = load_vector(c, SIMD_WIDTH, FULL_WIDTH)
        keep_lower = load_vector(c, 2 * SIMD_WIDTH, FULL_WIDTH)
        to_lower = load_vector(c, 3 * SIMD_WIDTH, FULL_WIDTH)
        for i in range(start, start + offset, SIMD_WIDTH):
            upper = load_vector(x, i, FULL_WIDTH)
            lower = load_vector(x, i + offset, FULL_WIDTH)
            store_vector(x, i, keep_upper * upper + to_upper * swap_lanes(lower, stride))
            store_vector(x, i + offset, keep_lower * lower + to_lower * swap_lanes(upper, stride))
        return
    keep_zero = broadcast_scalar(c[0, 0], FULL_WIDTH)
    to_zero = broadcast_scalar(c[1, 0], FULL_WIDTH)
    coherence = broadcast_scalar(c[2, 0], FULL_WIDTH)
    keep_one = broadcast_scalar(c[2, -1], FULL_WIDTH)
    to_one = broadcast_scalar(c[3, -1], FULL_WIDTH)
    for block in range(start, start + offset, 2 * stride):
        for i in range(block, block + stride, SIMD_WIDTH):
            zero = load_vector(x, i, FULL_WIDTH)
            one = load_vector(x, i + offset + stride, FULL_WIDTH)
            store_vector(x, i, keep_zero * zero + to_zero * one)
            store_vector(x, i + offset + stride, keep_one * one + to_one * zero)
            store_vector(x, i + stride, coherence * load_vector(x, i + stride, FULL_WIDTH))
            store_vector(x, i + offset, coherence * load_vector(x, i + offset, FULL_WIDTH))


@no_refcount_kernel
def apply_channels(rows: FloatArray, coefficients: FloatArray, first: int, last: int) -> None:
    """Apply the channels of qubits ``first`` to ``last`` to ``rows`` (batch * d, d).

    ``coefficients`` (qubits, 4, SIMD_WIDTH) weight an entry and the one with both bits flipped, in
    a row with bit 0 and then 1. The first lane has column bit 0 and the last has 1. A block of rows
    is finished while it is in the cache.
    """
    d = rows.shape[1]
    for stop in range(2, len(rows) + 1, 2):
        for qubit in range(first, last + 1):
            n_rows = 2 << qubit
            if stop & (n_rows - 1):
                break
            _mix_rows(rows, (stop - n_rows) * d, d, qubit, coefficients[qubit])
