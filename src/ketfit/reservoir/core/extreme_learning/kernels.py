"""Chebyshev's series of a real sparse H(u), for one state vector in each SIMD lane."""

from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import ComplexArray, FloatArray, GenericArray
from ketfit._core.jit.decorators import inline_no_refcount_kernel, no_refcount_kernel
from ketfit._core.simd import FULL_WIDTH, SIMD_WIDTH, broadcast_scalar, load_vector, store_vector

# The terms that one pass adds to the sums. A series is padded to a multiple of this.
N_BUFFERED_TERMS = 8


class OffDiagonal(NamedTuple):
    """The CSR arrays of the off-diagonal parts of H_0, H_1, ..., with their rows interleaved."""

    row_starts: GenericArray
    offsets: GenericArray  # the column indices times SIMD_WIDTH
    values: FloatArray


@inline_no_refcount_kernel
def _compute_next_term(
    matrices: OffDiagonal, diagonal: FloatArray, weights: FloatArray, terms: FloatArray, order: int
) -> None:
    """T_k = 2 H T_k-1 - T_k-2, and T_1 = H T_0."""
    source = terms[(order - 1) % N_BUFFERED_TERMS]
    previous = terms[max(order - 2, 0) % N_BUFFERED_TERMS]
    target = terms[order % N_BUFFERED_TERMS]
    zero = broadcast_scalar(0.0, FULL_WIDTH)
    row_starts, offsets, values = matrices
    entry = np.uint64(0)
    matrix_row = np.uint64(0)
    for offset in range(0, diagonal.size, SIMD_WIDTH):
        total = load_vector(diagonal, offset, FULL_WIDTH) * load_vector(source, offset, FULL_WIDTH)
        for matrix in range(len(weights)):
            matrix_row += np.uint64(1)
            stop = np.uint64(row_starts[matrix_row])
            # Two sums hide the latency of a fused multiply-add.
            first = zero
            second = zero
            while entry + np.uint64(1) < stop:
                other = entry + np.uint64(1)
                first += broadcast_scalar(values[entry], FULL_WIDTH) * load_vector(
                    source, offsets[entry], FULL_WIDTH
                )
                second += broadcast_scalar(values[other], FULL_WIDTH) * load_vector(
                    source, offsets[other], FULL_WIDTH
                )
                entry += np.uint64(2)
            if entry < stop:
                first += broadcast_scalar(values[entry], FULL_WIDTH) * load_vector(
                    source, offsets[entry], FULL_WIDTH
                )
                entry += np.uint64(1)
            total += (first + second) * load_vector(weights, matrix * SIMD_WIDTH, FULL_WIDTH)
        if order > 1:
            total += total - load_vector(previous, offset, FULL_WIDTH)
        store_vector(target, offset, total)


@inline_no_refcount_kernel
def _add_terms(terms: FloatArray, coefficients: FloatArray, parity: int, sums: FloatArray) -> None:
    """Add the buffered terms of even or of odd order."""
    size = sums.size
    c0 = broadcast_scalar(coefficients[parity], FULL_WIDTH)
    c1 = broadcast_scalar(coefficients[parity + 2], FULL_WIDTH)
    c2 = broadcast_scalar(coefficients[parity + 4], FULL_WIDTH)
    c3 = broadcast_scalar(coefficients[parity + 6], FULL_WIDTH)
    stride = terms.shape[1]
    for offset in range(0, size, SIMD_WIDTH):
        start = parity * stride + offset
        total = load_vector(sums, offset, FULL_WIDTH)
        total += c0 * load_vector(terms, start, FULL_WIDTH)
        total += c1 * load_vector(terms, start + 2 * stride, FULL_WIDTH)
        total += c2 * load_vector(terms, start + 4 * stride, FULL_WIDTH)
        total += c3 * load_vector(terms, start + 6 * stride, FULL_WIDTH)
        store_vector(sums, offset, total)


@no_refcount_kernel
def sum_series(
    matrices: OffDiagonal,
    diagonals: FloatArray,
    weights: FloatArray,
    states: FloatArray,
    coefficients: FloatArray,
    terms: FloatArray,
    sums: FloatArray,
    results: FloatArray,
) -> None:
    """Write sum_k coefficients[v, k] T_k(H) state, with even and odd k apart, for each node v.

    ``diagonals`` and ``states`` have shape (groups, d, lanes), ``weights`` of the matrices
    (groups, matrices, lanes), and ``results`` (groups * lanes, nodes, d, 2). ``terms``
    (N_BUFFERED_TERMS, at least d * lanes) and ``sums`` (nodes, 2, d, lanes) are scratch buffers.
    ``diagonals`` and ``weights`` may have a single group, which all share.
    """
    n_nodes, n_terms = coefficients.shape
    for group in range(len(states)):
        shared = group % len(diagonals)
        for offset in range(0, states[group].size, SIMD_WIDTH):
            store_vector(terms, offset, load_vector(states[group], offset, FULL_WIDTH))
        for offset in range(0, sums.size, SIMD_WIDTH):
            store_vector(sums, offset, broadcast_scalar(0.0, FULL_WIDTH))
        for start in range(0, n_terms, N_BUFFERED_TERMS):
            for order in range(max(start, 1), start + N_BUFFERED_TERMS):
                _compute_next_term(matrices, diagonals[shared], weights[shared], terms, order)
            for parity in range(2):
                for node in range(n_nodes):
                    # An early node's series is shorter. No two consecutive terms vanish within it.
                    if coefficients[node, start] or coefficients[node, start + 1]:
                        _add_terms(terms, coefficients[node, start:], parity, sums[node, parity])
        for node in range(n_nodes):
            for lane in range(SIMD_WIDTH):
                result = results[group * SIMD_WIDTH + lane, node]
                for index in range(len(result)):
                    result[index, 0] = sums[node, 0, index, lane]
                    result[index, 1] = sums[node, 1, index, lane]


@no_refcount_kernel
def square_magnitudes(amplitudes: ComplexArray, out: FloatArray) -> None:
    """Write the probabilities of a matrix of amplitudes, in one pass."""
    for row in range(len(out)):
        for index in range(out.shape[1]):
            amplitude = amplitudes[row, index]
            out[row, index] = amplitude.real**2 + amplitude.imag**2
