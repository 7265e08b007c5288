"""A real 2 x 2 matrix on every bit of the index of float64 values, in place, on the CPU.

Each matrix is factored as diag(d0, d1) [[1, t], [u, 1]], which costs one multiply-add per entry,
and the diagonals of three bits are applied together.
"""

from collections.abc import Mapping
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import inline_kernel, kernel
from ketfit._core.parallel.threads import ThreadPool
from ketfit._core.simd import (
    FULL_WIDTH,
    SIMD_WIDTH,
    broadcast_scalar,
    load_vector,
    store_vector,
    swap_lanes,
)

MIN_BITS = 6
# Threads divide an array by this many of the highest bits.
N_TASK_BITS = 3
# This many values stay in a core's cache while all their low bits are rotated.
_CHUNK_SIZE = 2**15
# Replaces a zero diagonal entry. The product of three inverses does not overflow.
_MIN_DIAGONAL = 1e-30


class ButterflyLayer(NamedTuple):
    # For the three bits within a SIMD vector: t or u by lane for each bit, then the scales.
    lane_coefficients: FloatArray
    strides: IntArray  # of the lowest bit of each triple
    triple_coefficients: FloatArray  # for each triple: t and u of three bits, then eight scales


def build_butterfly_layer(matrices: Mapping[int, FloatArray], n_bits: int) -> ButterflyLayer:
    """Factor a real 2 x 2 matrix for each bit into the arguments of ``apply_butterflies``."""
    remaining = dict(matrices)

    def pop_factors(bits: range) -> tuple[FloatArray, FloatArray]:
        selected = np.array([remaining.pop(bit, np.eye(2)) for bit in bits])
        diagonals = selected[:, [0, 1], [0, 1]]
        diagonals[np.abs(diagonals) < _MIN_DIAGONAL] = _MIN_DIAGONAL
        return selected[:, [0, 1], [1, 0]] / diagonals, reduce(np.kron, diagonals[::-1])

    shears, scales = pop_factors(range(3))
    lane_shears = [shears[bit, np.arange(SIMD_WIDTH) >> bit & 1] for bit in range(3)]
    lanes = np.concatenate([*lane_shears, scales])
    strides = []
    triples = []
    while remaining:
        lowest_bit = min(*remaining, n_bits - 3)
        shears, scales = pop_factors(range(lowest_bit, lowest_bit + 3))
        strides.append(1 << lowest_bit)
        triples.append(np.concatenate([shears.ravel(), scales]))
    return ButterflyLayer(lanes, np.array(strides, np.int64), np.reshape(triples, (-1, 14)))


@inline_kernel
def _apply_shear(
    a: FloatArray, b: FloatArray, t: FloatArray, u: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Multiply a pair of SIMD vectors by [[1, t], [u, 1]]."""
    return a + t * b, b + u * a


@inline_kernel
def _rotate_triple(
    x: FloatArray, start: int, stop: int, stride: int, width: int, c: FloatArray
) -> None:
    """Apply the coefficients ``c`` of three consecutive bits to ``x[start:stop]``.

    Only the first ``width`` of every ``stride`` values change.
    """
    t0 = broadcast_scalar(c[0], FULL_WIDTH)
    u0 = broadcast_scalar(c[1], FULL_WIDTH)
    t1 = broadcast_scalar(c[2], FULL_WIDTH)
    u1 = broadcast_scalar(c[3], FULL_WIDTH)
    t2 = broadcast_scalar(c[4], FULL_WIDTH)
    u2 = broadcast_scalar(c[5], FULL_WIDTH)
    scales = (c[6], c[7], c[8], c[9], c[10], c[11], c[12], c[13])
    for block in range(start, stop, 8 * stride):
        for i in range(block, block + width, SIMD_WIDTH):
            v0 = load_vector(x, i, FULL_WIDTH)
            v1 = load_vector(x, i + stride, FULL_WIDTH)
            v2 = load_vector(x, i + 2 * stride, FULL_WIDTH)
            v3 = load_vector(x, i + 3 * stride, FULL_WIDTH)
            v4 = load_vector(x, i + 4 * stride, FULL_WIDTH)
            v5 = load_vector(x, i + 5 * stride, FULL_WIDTH)
            v6 = load_vector(x, i + 6 * stride, FULL_WIDTH)
            v7 = load_vector(x, i + 7 * stride, FULL_WIDTH)

            v0, v1 = _apply_shear(v0, v1, t0, u0)
            v2, v3 = _apply_shear(v2, v3, t0, u0)
            v4, v5 = _apply_shear(v4, v5, t0, u0)
            v6, v7 = _apply_shear(v6, v7, t0, u0)

            v0, v2 = _apply_shear(v0, v2, t1, u1)
            v1, v3 = _apply_shear(v1, v3, t1, u1)
            v4, v6 = _apply_shear(v4, v6, t1, u1)
            v5, v7 = _apply_shear(v5, v7, t1, u1)

            v0, v4 = _apply_shear(v0, v4, t2, u2)
            v1, v5 = _apply_shear(v1, v5, t2, u2)
            v2, v6 = _apply_shear(v2, v6, t2, u2)
            v3, v7 = _apply_shear(v3, v7, t2, u2)

            vectors = (v0, v1, v2, v3, v4, v5, v6, v7)
            for j in range(8):
                scaled = vectors[j] * broadcast_scalar(scales[j], FULL_WIDTH)
                store_vector(x, i + j * stride, scaled)


@kernel
def apply_butterflies(
    x: FloatArray, lane_coefficients: FloatArray, strides: IntArray, triple_coefficients: FloatArray
) -> None:
    """Apply a ``ButterflyLayer`` to ``x``, which holds concatenated states."""
    first_shears = load_vector(lane_coefficients, 0, FULL_WIDTH)
    second_shears = load_vector(lane_coefficients, 8, FULL_WIDTH)
    third_shears = load_vector(lane_coefficients, 16, FULL_WIDTH)
    scales = load_vector(lane_coefficients, 24, FULL_WIDTH)
    for start in range(0, len(x), _CHUNK_SIZE):
        stop = min(start + _CHUNK_SIZE, len(x))
        for i in range(start, stop, SIMD_WIDTH):
            v = load_vector(x, i, FULL_WIDTH)
            v = v + first_shears * swap_lanes(v, 1)
            v = v + second_shears * swap_lanes(v, 2)
            store_vector(x, i, (v + third_shears * swap_lanes(v, 4)) * scales)
        for k in range(len(strides)):
            # A triple that spans several chunks is applied after the last of them.
            span = 8 * strides[k]
            if span <= _CHUNK_SIZE or stop % span == 0:
                first = min(start, stop - span)
                _rotate_triple(x, first, stop, strides[k], strides[k], triple_coefficients[k])


@kernel
def _apply_triple_part(x: FloatArray, stride: int, coefficients: FloatArray, task: int) -> None:
    width = stride >> N_TASK_BITS
    _rotate_triple(x, task * width, len(x), stride, width, coefficients)


def apply_threaded_butterflies(
    x: FloatArray, n_bits: int, layer: ButterflyLayer, pool: ThreadPool
) -> None:
    """Like ``apply_butterflies``, with the same arithmetic, for a large array."""
    block_size = 2 ** (n_bits - N_TASK_BITS)
    n_inner = np.count_nonzero(8 * layer.strides <= block_size)
    inner = (layer.lane_coefficients, layer.strides[:n_inner], layer.triple_coefficients[:n_inner])
    pool.map(lambda block: apply_butterflies(block, *inner), list(x.reshape(-1, block_size)))
    for stride, coefficients in zip(*(each[n_inner:] for each in layer[1:]), strict=True):
        pool.map(partial(_apply_triple_part, x, stride, coefficients), range(2**N_TASK_BITS))
