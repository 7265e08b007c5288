"""Compiled loops over the steps of small states, where array calls cost more than the arithmetic.

``states`` is (steps + 1, batch, state size), and is filled from its first row.
"""

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import create_kernel_decorator, inline_no_refcount_kernel
from ketfit._core.simd import FULL_WIDTH, SIMD_WIDTH, broadcast_scalar, load_vector, store_vector

_kernel = create_kernel_decorator("contract")


@_kernel
def apply_transfer_steps(states: FloatArray, weights: FloatArray, matrix: FloatArray) -> None:
    """Run ``TransferStep`` on one sequence, with ``weights`` (steps, 1, components, 1)."""
    weighted = np.empty((weights.shape[2], states.shape[2]), states.dtype)
    for t in range(len(weights)):
        for component in range(len(weighted)):
            for i in range(states.shape[2]):
                weighted[component, i] = weights[t, 0, component, 0] * states[t, 0, i]
        np.dot(weighted.reshape(-1), matrix, states[t + 1, 0])


@_kernel
def apply_kraus_steps(
    states: FloatArray,
    amplitudes: FloatArray,
    terms: FloatArray,
    term_amplitudes: IntArray,
    blocks: IntArray,
    buffer: FloatArray,
) -> None:
    """Run the products of ``KrausSum``, for a block dimension h that is a multiple of 8.

    Operator k maps block ``blocks[k, 0]`` to ``blocks[k, 1]``, and is sorted by the former. It is
    the sum over j of ``terms[k, j]``, which is P' and Q', times amplitude ``term_amplitudes[k, j]``
    of ``amplitudes`` (steps, batch, amplitudes). ``buffer`` has 9 h^2 entries, and a state's.
    """
    h = terms.shape[-1]
    size = h * h
    p, q, q_minus_p, m, m_sum, m_difference, shared, x, y, result = (
        0, size, 2 * size, 3 * size, 4 * size, 5 * size, 6 * size, 7 * size, 8 * size, 9 * size
    )  # fmt: skip
    zero = broadcast_scalar(0.0, FULL_WIDTH)
    for row in range(states.shape[1]):
        for t in range(len(amplitudes)):
            buffer[result:] = 0
            for k in range(len(terms)):
                if k == 0 or blocks[k, 0] != blocks[k - 1, 0]:
                    source = blocks[k, 0] * size
                    for i in range(np.uint64(h)):
                        for j in range(np.uint64(h)):
                            entry = states[t, row, np.uint64(source + i * h + j)]
                            buffer[np.uint64(m + j * h + i)] = entry
                            buffer[np.uint64(x + i * h + j)] = entry
                    for i in range(0, size, SIMD_WIDTH):
                        transposed = load_vector(buffer, m + i, FULL_WIDTH)
                        entries = load_vector(buffer, x + i, FULL_WIDTH)
                        store_vector(buffer, m_sum + i, entries + transposed)
                        store_vector(buffer, m_difference + i, entries - transposed)
                for i in range(0, size, SIMD_WIDTH):
                    real = imaginary = zero
                    for j in range(terms.shape[1]):
                        weight = amplitudes[t, row, np.uint64(term_amplitudes[k, j])]
                        weights = broadcast_scalar(weight, FULL_WIDTH)
                        offset = 2 * size * (k * terms.shape[1] + j) + i
                        real += weights * load_vector(terms, offset, FULL_WIDTH)
                        imaginary += weights * load_vector(terms, offset + size, FULL_WIDTH)
                    store_vector(buffer, p + i, real)
                    store_vector(buffer, q + i, imaginary)
                    store_vector(buffer, q_minus_p + i, imaginary - real)
                target = result + blocks[k, 1] * size
                # x and y receive the transposes of X and Y.
                _add_product(buffer, h, m, q_minus_p, -1, shared)
                _add_product(buffer, h, m_sum, p, shared, x)
                _add_product(buffer, h, m_difference, q, shared, y)
                _add_product(buffer, h, x, p, target, target)
                _add_product(buffer, h, y, q, target, target)
            for i in range(np.uint64(states.shape[2])):
                states[t + 1, row, i] = buffer[np.uint64(result) + i]


@inline_no_refcount_kernel
def _add_product(buffer: FloatArray, h: int, left: int, right: int, addend: int, out: int) -> None:
    """Compute out = left' right + addend, for h x h matrices at these offsets. -1 adds nothing."""
    for column in range(0, h, SIMD_WIDTH):
        for row in range(0, h, 4):
            offset = row * h + column
            a = b = c = d = broadcast_scalar(0.0, FULL_WIDTH)
            if addend >= 0:
                a = load_vector(buffer, addend + offset, FULL_WIDTH)
                b = load_vector(buffer, addend + offset + h, FULL_WIDTH)
                c = load_vector(buffer, addend + offset + 2 * h, FULL_WIDTH)
                d = load_vector(buffer, addend + offset + 3 * h, FULL_WIDTH)
            for k in range(h):
                entries = load_vector(buffer, right + k * h + column, FULL_WIDTH)
                index = np.uint64(left + k * h + row)
                a += entries * broadcast_scalar(buffer[index], FULL_WIDTH)
                b += entries * broadcast_scalar(buffer[index + np.uint64(1)], FULL_WIDTH)
                c += entries * broadcast_scalar(buffer[index + np.uint64(2)], FULL_WIDTH)
                d += entries * broadcast_scalar(buffer[index + np.uint64(3)], FULL_WIDTH)
            store_vector(buffer, out + offset, a)
            store_vector(buffer, out + offset + h, b)
            store_vector(buffer, out + offset + 2 * h, c)
            store_vector(buffer, out + offset + 3 * h, d)
