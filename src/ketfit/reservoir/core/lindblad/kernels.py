"""The two operations of the generator on batches (batch, d, d) of float64, for d >= 16."""

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import create_kernel_decorator, inline_no_refcount_kernel
from ketfit._core.simd import (
    FULL_WIDTH,
    SIMD_WIDTH,
    broadcast_scalar,
    load_vector,
    store_vector,
    swap_lanes,
)

# The columns that are multiplied together. They are copied, so that they share the first cache.
PANEL_WIDTH = 2 * SIMD_WIDTH

_kernel = create_kernel_decorator("contract", _nrt=False)


@inline_no_refcount_kernel
def _multiply_panel(
    columns: IntArray, values: FloatArray, panel: FloatArray, out: FloatArray
) -> None:
    """Two rows at a time give enough independent sums to hide the latency of an addition."""
    for row in range(0, len(columns), 2):
        a0 = a1 = b0 = b1 = broadcast_scalar(0.0, FULL_WIDTH)
        for k in range(columns.shape[1]):
            value = broadcast_scalar(values[row, k], FULL_WIDTH)
            offset = columns[row, k] * PANEL_WIDTH
            a0 = a0 + value * load_vector(panel, offset, FULL_WIDTH)
            a1 = a1 + value * load_vector(panel, offset + SIMD_WIDTH, FULL_WIDTH)
            value = broadcast_scalar(values[row + 1, k], FULL_WIDTH)
            offset = columns[row + 1, k] * PANEL_WIDTH
            b0 = b0 + value * load_vector(panel, offset, FULL_WIDTH)
            b1 = b1 + value * load_vector(panel, offset + SIMD_WIDTH, FULL_WIDTH)
        for index, vector in enumerate((a0, a1, b0, b1)):
            store_vector(out, row * PANEL_WIDTH + index * SIMD_WIDTH, vector)


@_kernel
def add_sparse_product(
    columns: IntArray,
    values: FloatArray,
    source: FloatArray,
    transposes_source: bool,
    out: FloatArray,
    transposes_out: bool,
    panels: FloatArray,
) -> None:
    """Add A S to O, where S and O are ``source`` and ``out``, or their transposes.

    Row i of A has ``values[:, i]`` at ``columns[i]``, for each batch element or once for all.
    ``panels`` is a scratch buffer of shape (2, d, PANEL_WIDTH).
    """
    dimension = len(columns)
    panel = panels[0]
    product = panels[1]
    for element in range(len(source)):
        matrix = source[element]
        result = out[element]
        for start in range(0, dimension, PANEL_WIDTH):
            if transposes_source:
                for row in range(0, dimension, SIMD_WIDTH):
                    for j in range(PANEL_WIDTH):
                        for i in range(SIMD_WIDTH):
                            panel[np.uintp(row + i), j] = matrix[
                                np.uintp(start + j), np.uintp(row + i)
                            ]
            else:
                for row in range(dimension):
                    for j in range(0, PANEL_WIDTH, SIMD_WIDTH):
                        vector = load_vector(matrix, row * dimension + start + j, FULL_WIDTH)
                        store_vector(panel, row * PANEL_WIDTH + j, vector)
            _multiply_panel(columns, values[element % len(values)], panel, product)
            if transposes_out:
                for row in range(0, dimension, SIMD_WIDTH):
                    for j in range(PANEL_WIDTH):
                        for i in range(SIMD_WIDTH):
                            result[np.uintp(start + j), np.uintp(row + i)] += product[
                                np.uintp(row + i), j
                            ]
            else:
                for row in range(dimension):
                    for j in range(0, PANEL_WIDTH, SIMD_WIDTH):
                        offset = row * dimension + start + j
                        vector = load_vector(product, row * PANEL_WIDTH + j, FULL_WIDTH)
                        store_vector(
                            result, offset, vector + load_vector(result, offset, FULL_WIDTH)
                        )


@inline_no_refcount_kernel
def _add_flipped_row(source: FloatArray, rates: FloatArray, bit: int, out: FloatArray) -> None:
    """Add ``rates[j] * source[j ^ bit]`` to ``out[j]``."""
    for j in range(0, len(out), SIMD_WIDTH):
        flipped = swap_lanes(load_vector(source, j ^ (bit & -SIMD_WIDTH), FULL_WIDTH), bit)
        total = load_vector(out, j, FULL_WIDTH) + load_vector(rates, j, FULL_WIDTH) * flipped
        store_vector(out, j, total)


@_kernel
def apply_local_terms(
    decay: FloatArray,
    flip_rates: FloatArray,
    source: FloatArray,
    weight: float,
    previous: FloatArray,
    out: FloatArray,
) -> None:
    """Write ``weight * previous + decay * source``, plus the bit flips, into ``out``.

    ``flip_rates[q, b, j]`` is the rate at which qubit q flips to b, if bit q of j is b, or else 0.
    """
    n_qubits, _, dimension = flip_rates.shape
    for element in range(len(source)):
        for i in range(dimension):
            row = out[element, i]
            for j in range(dimension):
                row[j] = weight * previous[element, i, j] + decay[i, j] * source[element, i, j]
            for qubit in range(n_qubits):
                bit = 1 << qubit
                rates = flip_rates[qubit, i >> qubit & 1]
                if not rates[i]:
                    continue
                partner = source[element, i ^ bit]
                # A constant selects the permutation of the lanes at compile time.
                if bit == 1:
                    _add_flipped_row(partner, rates, 1, row)
                elif bit == 2:
                    _add_flipped_row(partner, rates, 2, row)
                elif bit == 4:
                    _add_flipped_row(partner, rates, 4, row)
                else:
                    _add_flipped_row(partner, rates, bit & -SIMD_WIDTH, row)
