"""One time step of a batch, for three representations of the transfer operators.

A state is a real row x, and a symbol's transfer operator maps it to x M. A batch's rows are
consecutive in ``work``, starting at an offset, and ``symbols`` selects each row's operator::

    forward_step:   work[target] = work[source] M
    backward_step:  work[target] = work[effect] M^T
                    gradient[symbol] += work[source]^T work[effect]

The first ``scratch_size`` elements of ``work`` are reserved for the step.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import Kernel, inline_kernel, inner_kernel, overload_by_type
from ketfit._core.simd import load_vector, store_vector
from ketfit.markov.core.inference.products import (
    WIDTH_4,
    SimdWidth,
    add_outer_products,
    broadcast_element,
    multiply_row,
    multiply_rows,
)


class SmallMatrices(NamedTuple):
    """For a state that fits one SIMD vector: each row is multiplied by its own matrix."""

    simd_width: SimdWidth
    matrices: FloatArray
    transposed: FloatArray
    scratch_size: int = 0


class GroupedMatrices(NamedTuple):
    """For medium states: rows are grouped by symbol, and each group is one matrix product."""

    simd_width: SimdWidth
    matrices: FloatArray
    transposed: FloatArray
    scratch_size: int = 0


class KrausFactors(NamedTuple):
    """For large states: K rho K† as two real products per link, with no d^2 x d^2 matrix."""

    simd_width: SimdWidth
    forward: tuple[FloatArray, FloatArray]
    backward: tuple[FloatArray, FloatArray]
    links: IntArray
    width: int
    scratch_size: int


type Transfer = SmallMatrices | GroupedMatrices | KrausFactors


@inline_kernel
def copy_elements(
    source: FloatArray, source_offset: int, target: FloatArray, target_offset: int, size: int
) -> None:
    """Copy ``size`` elements, a multiple of 4, between flat offsets."""
    for k in range(0, size, 4):
        store_vector(target, target_offset + k, load_vector(source, source_offset + k, WIDTH_4))


def _forward_small(
    transfer: SmallMatrices,
    work: FloatArray,
    symbols: IntArray,
    n_rows: int,
    source: int,
    target: int,
) -> None:
    simd_width = transfer.simd_width
    size = len(simd_width)
    for index in range(n_rows):
        row = index * size
        offset = symbols[index] * size * size
        product = multiply_row(work, source + row, transfer.matrices, offset, size, simd_width)
        store_vector(work, target + row, product)


def _backward_small(
    transfer: SmallMatrices,
    work: FloatArray,
    symbols: IntArray,
    n_rows: int,
    source: int,
    effect: int,
    target: int,
    gradient: FloatArray,
) -> None:
    simd_width = transfer.simd_width
    size = len(simd_width)
    for index in range(n_rows):
        row = index * size
        offset = symbols[index] * size * size
        effect_row = load_vector(work, effect + row, simd_width)
        product = multiply_row(work, effect + row, transfer.transposed, offset, size, simd_width)
        store_vector(work, target + row, product)
        for i in range(size):
            increment = broadcast_element(work, source + row + i, simd_width) * effect_row
            total = load_vector(gradient, offset + i * size, simd_width) + increment
            store_vector(gradient, offset + i * size, total)


@inner_kernel
def _group_by_symbol(
    symbols: IntArray, n_rows: int, n_matrices: int, size: int
) -> tuple[IntArray, IntArray]:
    """Return the row offsets in a counting sort by symbol, and where each symbol's rows start."""
    buffer = np.zeros(n_rows + n_matrices + 2, np.intp)
    rows = buffer[:n_rows]
    starts = buffer[n_rows:]
    if n_matrices == 1:
        for index in range(n_rows):
            rows[index] = index * size
        starts[1] = n_rows
        return rows, starts
    for index in range(n_rows):
        starts[symbols[index] + 2] += 1
    for symbol in range(n_matrices):
        starts[symbol + 2] += starts[symbol + 1]
    for index in range(n_rows):
        rows[starts[symbols[index] + 1]] = index * size
        starts[symbols[index] + 1] += 1
    return rows, starts


def _forward_grouped(
    transfer: GroupedMatrices,
    work: FloatArray,
    symbols: IntArray,
    n_rows: int,
    source: int,
    target: int,
) -> None:
    n_matrices, size, _ = transfer.matrices.shape
    rows, starts = _group_by_symbol(symbols, n_rows, n_matrices, size)
    for symbol in range(n_matrices):
        if starts[symbol + 1] > starts[symbol]:
            group = rows[starts[symbol] : starts[symbol + 1]]
            offset = symbol * size * size
            multiply_rows(work, group, source, target, transfer.matrices, offset, size)


def _backward_grouped(
    transfer: GroupedMatrices,
    work: FloatArray,
    symbols: IntArray,
    n_rows: int,
    source: int,
    effect: int,
    target: int,
    gradient: FloatArray,
) -> None:
    n_matrices, size, _ = transfer.matrices.shape
    rows, starts = _group_by_symbol(symbols, n_rows, n_matrices, size)
    for symbol in range(n_matrices):
        if starts[symbol + 1] > starts[symbol]:
            group = rows[starts[symbol] : starts[symbol + 1]]
            offset = symbol * size * size
            multiply_rows(work, group, effect, target, transfer.transposed, offset, size)
            add_outer_products(work, group, source, effect, gradient, offset, size)


@inner_kernel
def _view_as_matrix(work: FloatArray, offset: int, n_rows: int, n_columns: int) -> FloatArray:
    return work[offset : offset + n_rows * n_columns].reshape(n_rows, n_columns)


@inline_kernel
def _add_elements(
    source: FloatArray, source_offset: int, target: FloatArray, target_offset: int, size: int
) -> None:
    for k in range(size):
        target[np.uintp(target_offset + k)] += source[np.uintp(source_offset + k)]


@inline_kernel
def _stack_with_transpose(work: FloatArray, offset: int, d: int) -> None:
    """Write the (d, d) block at ``offset``, and then its transpose, to the start of ``work``."""
    for i in range(d):
        for j in range(d):
            value = work[np.uintp(offset + i * d + j)]
            work[np.uintp(i * d + j)] = value
            work[np.uintp((d + j) * d + i)] = value


@inner_kernel
def _apply_channel(
    transfer: KrausFactors,
    work: FloatArray,
    code: int,
    source: int,
    target: int,
    state: int,
    gradient: FloatArray,
) -> None:
    """Apply the channel of ``code`` to one row.

    If ``state`` is an offset and not -1, apply the adjoint channel, and add to ``gradient``.
    """
    is_adjoint = state >= 0
    left, right = transfer.backward if is_adjoint else transfer.forward
    n_symbols, n_links, height, d = right.shape
    output = 2 * d * d + height * d
    stacked = _view_as_matrix(work, 0, 2 * d, d)
    product = _view_as_matrix(work, 2 * d * d, height, d)
    wide_product = product.reshape(d, height)
    result = _view_as_matrix(work, output, d, d)
    outer = _view_as_matrix(work, output, 2 * d, height)
    for k in range(transfer.width):
        work[np.uintp(target + k)] = 0.0
    is_missing = code == n_symbols
    for symbol in range(0 if is_missing else code, n_symbols if is_missing else code + 1):
        for link in range(n_links):
            from_block = transfer.links[link, 0] * d * d
            to_block = transfer.links[link, 1] * d * d
            _stack_with_transpose(work, source + (to_block if is_adjoint else from_block), d)
            np.dot(left[symbol, link], stacked, product)
            np.dot(wide_product, right[symbol, link], result)
            _add_elements(
                work, output, work, target + (from_block if is_adjoint else to_block), d * d
            )
            if is_adjoint:
                _stack_with_transpose(work, state + from_block, d)
                np.dot(stacked, wide_product, outer)
                offset = (symbol * n_links + link) * outer.size
                _add_elements(work, output, gradient, offset, outer.size)


def _forward_factored(
    transfer: KrausFactors,
    work: FloatArray,
    symbols: IntArray,
    n_rows: int,
    source: int,
    target: int,
) -> None:
    for index in range(n_rows):
        row = index * transfer.width
        _apply_channel(
            transfer, work, symbols[index], source + row, target + row, np.intp(-1), work
        )


def _backward_factored(
    transfer: KrausFactors,
    work: FloatArray,
    symbols: IntArray,
    n_rows: int,
    source: int,
    effect: int,
    target: int,
    gradient: FloatArray,
) -> None:
    for index in range(n_rows):
        row = index * transfer.width
        _apply_channel(
            transfer, work, symbols[index], effect + row, target + row, source + row, gradient
        )


def _dispatch_on_transfer(small: Kernel, grouped: Kernel, factored: Kernel) -> Kernel:
    """Return a kernel that compiles to the implementation for its first argument's class."""
    implementations = {SmallMatrices: small, GroupedMatrices: grouped, KrausFactors: factored}

    def select_implementation(*arguments: types.NamedTuple) -> Kernel:
        return implementations[arguments[0].instance_class]

    return overload_by_type(select_implementation)


forward_step = _dispatch_on_transfer(_forward_small, _forward_grouped, _forward_factored)
backward_step = _dispatch_on_transfer(_backward_small, _backward_grouped, _backward_factored)
get_width = _dispatch_on_transfer(
    lambda transfer: len(transfer.simd_width),
    lambda transfer: transfer.matrices.shape[1],
    lambda transfer: transfer.width,
)
