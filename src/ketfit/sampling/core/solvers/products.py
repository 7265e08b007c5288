"""The kernels over sampled rows that least squares needs."""

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import inline_kernel, summing_kernel
from ketfit._core.simd import (
    FULL_WIDTH,
    SIMD_WIDTH,
    broadcast_scalar,
    load_row,
    prefetch_element,
    prefetch_row,
    reduce_sum,
    store_row,
)

_PREFETCH_ENTRIES = 400


@summing_kernel
def gather_weighted_rows(
    data: FloatArray,
    rows: IntArray,
    transform: FloatArray,
    extra_columns: FloatArray,
    row_scales: FloatArray,
    result: FloatArray,
) -> None:
    """Write result[k] = row_scales[k] [(data[rows[k]] - center) factor, extra_columns[k]].

    The rows of ``transform`` are the center and the factor. The rows of ``data`` are contiguous.
    """
    n_columns = data.shape[1]
    for k in range(len(rows)):
        row = rows[k]
        upcoming_row = rows[min(k + 1 + _PREFETCH_ENTRIES // n_columns, len(rows) - 1)]
        scale = broadcast_scalar(row_scales[k], FULL_WIDTH)
        prefetch_row(data, upcoming_row, n_columns - 1)
        prefetch_row(data, rows[min(k + 16, len(rows) - 1)], 0)  # a TLB miss takes longer still
        for j in range(0, n_columns, SIMD_WIDTH):
            prefetch_row(data, upcoming_row, j)
            centered = load_row(data, row, j) - load_row(transform, 0, j)
            store_row(result, k, j, centered * load_row(transform, 1, j) * scale)
        for j in range(extra_columns.shape[1]):
            result[k, n_columns + j] = extra_columns[k, j] * row_scales[k]


@summing_kernel
def add_sparse_gram(
    values: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    rows: IntArray,
    transform: FloatArray,
    extra_columns: FloatArray,
    row_scales: FloatArray,
    half_gram: FloatArray,
) -> None:
    """Add the Gram matrix of :func:`gather_weighted_rows`'s result to half_gram + half_gram'."""
    center = transform[0]
    factor = transform[1]
    n_columns = len(half_gram) - extra_columns.shape[1]
    centered_columns = np.flatnonzero(center)
    row_columns = np.empty(len(half_gram), np.uint64)
    row_values = np.empty(len(half_gram))
    dense_row = np.zeros(n_columns)  # used in the centered columns only
    for k in range(len(rows)):
        _prefetch_sparse_row(values, indices, indptr, rows, k)
        count = 0
        for position in range(indptr[rows[k]], indptr[rows[k] + 1]):
            j = indices[position]
            if center[j] != 0:
                dense_row[j] = values[position]
            else:
                row_values[count] = values[position] * factor[j]
                row_columns[count] = j
                count += 1
        for j in centered_columns:
            row_values[count] = (dense_row[j] - center[j]) * factor[j]
            row_columns[count] = j
            dense_row[j] = 0.0
            count += 1
        for j in range(extra_columns.shape[1]):
            row_values[count] = extra_columns[k, j]
            row_columns[count] = n_columns + j
            count += 1
        for a in range(count):
            column = row_columns[a]
            scaled = row_values[a] * row_scales[k] ** 2
            half_gram[column, column] += scaled * row_values[a] / 2
            for b in range(a + 1, count):
                half_gram[column, row_columns[np.uint64(b)]] += scaled * row_values[np.uint64(b)]


@summing_kernel
def add_gradients(
    data: FloatArray,
    rows: IntArray,
    center: FloatArray,
    coef: FloatArray,
    residuals: FloatArray,
    weights: FloatArray,
    noise_weights: FloatArray,
    gradients: FloatArray,
) -> None:
    """Subtract coef . d from ``residuals``, where d = x - center, and accumulate residual times d.

    ``center`` has shape (1, columns), ``coef`` (targets, columns), and ``gradients``
    ((1 + groups) * targets, columns). The first sum is over all rows, with ``weights``. Each other
    sum is over one interleaved group of rows, with ``noise_weights``.
    """
    n_columns = data.shape[1]
    n_targets = len(coef)
    n_groups = len(gradients) // n_targets - 1
    group = 0
    for k in range(len(rows)):
        row = rows[k]
        upcoming_row = rows[min(k + 1 + _PREFETCH_ENTRIES // n_columns, len(rows) - 1)]
        group = 1 if group == n_groups else group + 1
        prefetch_row(data, upcoming_row, n_columns - 1)
        for target in range(n_targets):
            group_row = group * n_targets + target
            prediction = broadcast_scalar(0.0, FULL_WIDTH)
            for j in range(0, n_columns, SIMD_WIDTH):
                prefetch_row(data, upcoming_row, j)
                d = load_row(data, row, j) - load_row(center, 0, j)
                prediction = prediction + d * load_row(coef, target, j)
            residual = residuals[k, target] - reduce_sum(prediction)
            residuals[k, target] = residual
            weighted = broadcast_scalar(weights[k] * residual, FULL_WIDTH)
            noise = broadcast_scalar(noise_weights[k] * residual, FULL_WIDTH)
            for j in range(0, n_columns, SIMD_WIDTH):
                d = load_row(data, row, j) - load_row(center, 0, j)
                store_row(gradients, target, j, load_row(gradients, target, j) + weighted * d)
                store_row(gradients, group_row, j, load_row(gradients, group_row, j) + noise * d)


@summing_kernel
def add_sparse_gradients(
    values: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    rows: IntArray,
    coef: FloatArray,
    residuals: FloatArray,
    weights: FloatArray,
    noise_weights: FloatArray,
    gradients: FloatArray,
) -> None:
    """Run :func:`add_gradients` on a CSR matrix, with a center of zero."""
    n_targets = len(coef)
    n_groups = len(gradients) // n_targets - 1
    group = 0
    for k in range(len(rows)):
        _prefetch_sparse_row(values, indices, indptr, rows, k)
        positions = range(np.uint64(indptr[rows[k]]), np.uint64(indptr[rows[k] + 1]))
        group = 1 if group == n_groups else group + 1
        for target in range(n_targets):
            group_row = group * n_targets + target
            residual = residuals[k, target]
            for position in positions:
                residual -= values[position] * coef[target, np.uint64(indices[position])]
            residuals[k, target] = residual
            weighted = weights[k] * residual
            noise = noise_weights[k] * residual
            for position in positions:
                gradients[target, np.uint64(indices[position])] += weighted * values[position]
                gradients[group_row, np.uint64(indices[position])] += noise * values[position]


@inline_kernel
def _prefetch_sparse_row(
    values: FloatArray, indices: IntArray, indptr: IntArray, rows: IntArray, k: int
) -> None:
    upcoming_row = rows[min(k + 8, len(rows) - 1)]
    for position in (indptr[upcoming_row], indptr[upcoming_row + 1]):
        prefetch_element(values, position)
        prefetch_element(indices, position)
