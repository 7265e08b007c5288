"""The forward-backward recursion, written once for every representation of the operators.

::

    c_t = (x_(t-1) M_t) . trace      x_t = x_(t-1) M_t / c_t      e_(t-1) = e_t M_t^T / c_t

States x are normalized at every step, so nothing underflows. With ``weights``, as in an HMM, the
operator of symbol y is diag(weights[y]) times one shared matrix. An empty array disables the
input or output that it is passed for.

After the step's scratch space, ``work`` holds three temporary rows for each batch element, and
then the history of states.
"""

import math

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import inline_kernel, kernel
from ketfit._core.simd import (
    broadcast_scalar,
    clip_vector,
    load_vector,
    prefetch_element,
    reduce_sum,
    store_vector,
)
from ketfit.markov.core.inference.steps import (
    Transfer,
    backward_step,
    copy_elements,
    forward_step,
    get_width,
)

# A lower probability counts as 0, because its reciprocal would overflow.
_MIN_PROBABILITY = 1e-300
# Probabilities are multiplied until their product would fall below this, to save logarithms.
_MIN_PRODUCT = 1e-250
# The effect on an unreachable state can grow without bound, and infinity times 0 is NaN.
_MAX_EFFECT = 1e200


@inline_kernel
def _compute_dot(
    transfer: Transfer, left: FloatArray, left_offset: int, right: FloatArray, right_offset: int
) -> object:
    simd_width = transfer.simd_width
    sums = load_vector(left, left_offset, simd_width) * load_vector(right, right_offset, simd_width)
    for k in range(len(simd_width), get_width(transfer), len(simd_width)):
        left_values = load_vector(left, left_offset + k, simd_width)
        sums = sums + left_values * load_vector(right, right_offset + k, simd_width)
    return reduce_sum(sums)


@inline_kernel
def _normalize_row(
    transfer: Transfer, work: FloatArray, row: int, dual: FloatArray, dual_offset: int
) -> tuple[float, float]:
    """Scale a row so that its dot product with ``dual`` is 1. Return that product and the scale."""
    simd_width = transfer.simd_width
    product = _compute_dot(transfer, work, row, dual, dual_offset)
    product = product if product > _MIN_PROBABILITY else 0.0
    scale = 1.0 / product if product else 0.0
    for k in range(0, get_width(transfer), len(simd_width)):
        values = load_vector(work, row + k, simd_width)
        store_vector(work, row + k, values * broadcast_scalar(scale, simd_width))
    return product, scale


@inline_kernel
def _apply_weights(
    transfer: Transfer,
    work: FloatArray,
    weights: FloatArray,
    symbols: IntArray,
    n_rows: int,
    source: int,
    target: int,
) -> None:
    simd_width = transfer.simd_width
    width = get_width(transfer)
    for index in range(n_rows):
        for k in range(0, width, len(simd_width)):
            weight = load_vector(weights, symbols[index] * width + k, simd_width)
            values = load_vector(work, source + index * width + k, simd_width)
            store_vector(work, target + index * width + k, values * weight)


@inline_kernel
def _prefetch_history(transfer: Transfer, work: FloatArray, row: int) -> None:
    """Grouping by symbol visits the rows in an order that hardware prefetching cannot predict."""
    if get_width(transfer) > 16:
        for k in range(0, get_width(transfer), 8):
            prefetch_element(work, row + k)


@kernel
def run_forward(
    transfer: Transfer,
    weights: FloatArray,
    trace: FloatArray,
    codes: IntArray,
    starts: IntArray,
    lengths: IntArray,
    states: FloatArray,
    work: FloatArray,
    scales: FloatArray,
    probabilities: FloatArray,
    step_states: FloatArray,
) -> float:
    """Filter a batch, sorted by decreasing length, and return its log-likelihood.

    ``states`` holds the initial states and receives the final ones. If ``scales`` is not empty, it
    receives 1 / c_t, and the entire history stays in ``work`` for :func:`run_backward`.
    """
    batch_size = len(starts)
    width = get_width(transfer)
    stride = batch_size * width
    weighted = transfer.scratch_size
    history = weighted + 3 * stride
    time_mask = -1 if scales.size else 1  # without a history, two buffers alternate
    symbols = np.empty(batch_size, np.intp)
    zeros = np.zeros(batch_size, np.intp)
    products = np.ones(batch_size)
    copy_elements(states, 0, work, history, stride)
    n_active = batch_size
    log_likelihood = 0.0
    for t in range(lengths[0]):
        while lengths[n_active - 1] <= t:
            n_active -= 1
        source = history + (t & time_mask) * stride
        target = history + ((t + 1) & time_mask) * stride
        for index in range(n_active):
            symbols[index] = codes[np.uintp(starts[index] + t)]
        if step_states.size:
            for index in range(n_active):
                offset = (starts[index] + t) * width
                copy_elements(work, source + index * width, step_states, offset, width)
        if weights.size:
            _apply_weights(transfer, work, weights, symbols, n_active, source, weighted)
            forward_step(transfer, work, zeros, n_active, weighted, target)
        else:
            forward_step(transfer, work, symbols, n_active, source, target)
        for index in range(n_active):
            probability, scale = _normalize_row(transfer, work, target + index * width, trace, 0)
            if scales.size:
                _prefetch_history(transfer, work, target + stride + index * width)
                scales[np.uintp(t * batch_size + index)] = scale
            if probabilities.size:
                probabilities[np.uintp(starts[index] + t)] = probability
            if products[index] * probability > _MIN_PRODUCT:
                products[index] *= probability
            else:
                log_likelihood += math.log(products[index]) + math.log(probability)
                products[index] = 1.0
    for index in range(batch_size):
        log_likelihood += math.log(products[index])
        final = history + (lengths[index] & time_mask) * stride
        copy_elements(work, final + index * width, states, index * width, width)
    return log_likelihood


@kernel
def run_backward(
    transfer: Transfer,
    weights: FloatArray,
    codes: IntArray,
    starts: IntArray,
    lengths: IntArray,
    effects: FloatArray,
    work: FloatArray,
    scales: FloatArray,
    gradient: FloatArray,
    step_effects: FloatArray,
) -> None:
    """Propagate ``effects`` in place from the last step to the first, over the forward history.

    Adds to ``gradient``, which holds the weights' gradient and then the matrices'.
    """
    simd_width = transfer.simd_width
    batch_size = len(starts)
    width = get_width(transfer)
    stride = batch_size * width
    weighted = transfer.scratch_size
    current = weighted + stride
    scaled = weighted + 2 * stride
    history = weighted + 3 * stride
    symbols = np.empty(batch_size, np.intp)
    zeros = np.zeros(batch_size, np.intp)
    matrix_gradient = gradient[weights.size :]
    low = broadcast_scalar(-_MAX_EFFECT, simd_width)
    high = broadcast_scalar(_MAX_EFFECT, simd_width)
    copy_elements(effects, 0, work, current, stride)
    for index in range(batch_size):
        final = history + lengths[index] * stride
        _normalize_row(transfer, work, current + index * width, work, final + index * width)
    n_active = 0
    for t in range(lengths[0] - 1, -1, -1):
        while n_active < batch_size and lengths[n_active] > t:
            n_active += 1
        source = history + t * stride
        for index in range(n_active):
            symbols[index] = codes[np.uintp(starts[index] + t)]
            _prefetch_history(transfer, work, source - stride + index * width)
            scale = broadcast_scalar(scales[np.uintp(t * batch_size + index)], simd_width)
            for k in range(0, width, len(simd_width)):
                effect = load_vector(work, current + index * width + k, simd_width) * scale
                store_vector(work, scaled + index * width + k, clip_vector(effect, low, high))
        if weights.size:
            _apply_weights(transfer, work, weights, symbols, n_active, source, weighted)
            backward_step(
                transfer, work, zeros, n_active, weighted, scaled, current, matrix_gradient
            )
            for index in range(n_active):
                for k in range(0, width, len(simd_width)):
                    offset = symbols[index] * width + k
                    row = index * width + k
                    effect = load_vector(work, current + row, simd_width)
                    increment = load_vector(work, source + row, simd_width) * effect
                    total = load_vector(gradient, offset, simd_width) + increment
                    store_vector(gradient, offset, total)
                    weight = load_vector(weights, offset, simd_width)
                    store_vector(work, current + row, effect * weight)
        else:
            backward_step(
                transfer, work, symbols, n_active, source, scaled, current, matrix_gradient
            )
        if step_effects.size:
            for index in range(n_active):
                offset = (starts[index] + t) * width
                copy_elements(work, current + index * width, step_effects, offset, width)
    copy_elements(work, current, effects, 0, stride)


@kernel
def sample_batch(
    transfer: Transfer,
    weights: FloatArray,
    trace: FloatArray,
    cumulative_readout: FloatArray,
    states: FloatArray,
    work: FloatArray,
    uniforms: FloatArray,
) -> IntArray:
    """Return codes of shape (batch, steps) for ``uniforms`` (steps, batch). Updates ``states``.

    Row y of ``cumulative_readout`` times a state is the probability of a code of at most y.
    """
    n_steps, batch_size = uniforms.shape
    width = get_width(transfer)
    stride = batch_size * width
    weighted = transfer.scratch_size
    source = weighted + stride
    target = weighted + 2 * stride
    codes = np.empty((batch_size, n_steps), np.int32)
    symbols = np.empty(batch_size, np.intp)
    zeros = np.zeros(batch_size, np.intp)
    copy_elements(states, 0, work, source, stride)
    for t in range(n_steps):
        for index in range(batch_size):
            symbols[index] = 0
        # A branch-free binary search, interleaved across the batch to hide its latency.
        span = len(cumulative_readout)
        while span > 1:
            half = span // 2
            for index in range(batch_size):
                row = (symbols[index] + half - 1) * width
                state = source + index * width
                cumulative = _compute_dot(transfer, work, state, cumulative_readout, row)
                symbols[index] += half * (cumulative <= uniforms[t, index])
            span -= half
        for index in range(batch_size):
            codes[index, t] = symbols[index]
        if weights.size:
            _apply_weights(transfer, work, weights, symbols, batch_size, source, weighted)
            forward_step(transfer, work, zeros, batch_size, weighted, target)
        else:
            forward_step(transfer, work, symbols, batch_size, source, target)
        for index in range(batch_size):
            _normalize_row(transfer, work, target + index * width, trace, 0)
        source, target = target, source
    copy_elements(work, source, states, 0, stride)
    return codes


@kernel
def sum_log_probabilities(
    probabilities: FloatArray,
    codes: IntArray,
    lengths: IntArray,
    missing_code: int,
    burn_in: int,
    totals: FloatArray,
    counts: IntArray,
) -> None:
    """Write each sequence's log-likelihood and count of observed steps, both after ``burn_in``."""
    end = 0
    for sequence in range(len(lengths)):
        start = end + min(burn_in, lengths[sequence])
        end += lengths[sequence]
        total = 0.0
        product = 1.0
        count = 0
        for step in range(start, end):
            if codes[step] != missing_code:
                count += 1
                if product * probabilities[step] > _MIN_PRODUCT:
                    product *= probabilities[step]
                else:
                    total = total + math.log(product) + math.log(probabilities[step])
                    product = 1.0
        totals[sequence] = total + math.log(product)
        counts[sequence] = count
