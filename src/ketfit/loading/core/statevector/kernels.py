"""RY and CZ gates, applied one by one to a real state that fits in the cache.

A state has at least ``SIMD_WIDTH`` amplitudes. A program has one row per gate: its qubit, its other
qubit or -1 for an RY, the index of its angle, and the number of leading amplitudes that it acts on.
"""

import math

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import inline_no_refcount_kernel, kernel, summing_kernel
from ketfit._core.simd import (
    FULL_WIDTH,
    SIMD_WIDTH,
    broadcast_scalar,
    load_vector,
    reduce_sum,
    store_vector,
    swap_lanes,
)
from ketfit.loading.core.statevector.losses import MIN_AMPLITUDE_RATIO, PROBABILITY_EPSILON, Loss

_EXPECTATION = int(Loss.EXPECTATION)
_OVERLAP = int(Loss.OVERLAP)
# The vector at SIMD_WIDTH * mask is -1 in the lanes whose index has all bits of mask, else 1.
_SIGNS = np.array(
    [-1.0 if i & mask == mask else 1.0 for mask in range(8) for i in range(SIMD_WIDTH)]
)


@inline_no_refcount_kernel
def _apply_cz(state: FloatArray, size: int, a: int, b: int) -> None:
    mask = (1 << a) | (1 << b)
    signs = load_vector(_SIGNS, SIMD_WIDTH * (mask % SIMD_WIDTH), FULL_WIDTH)
    high_bits = mask & -SIMD_WIDTH
    i = high_bits
    while i < size:
        store_vector(state, i, signs * load_vector(state, i, FULL_WIDTH))
        i = (i + SIMD_WIDTH) | high_bits


@inline_no_refcount_kernel
def _apply_ry(state: FloatArray, size: int, stride: int, angle: float) -> None:
    sine = math.sin(angle / 2)
    cos = broadcast_scalar(math.cos(angle / 2), FULL_WIDTH)
    sin = broadcast_scalar(sine, FULL_WIDTH)
    minus_sin = broadcast_scalar(-sine, FULL_WIDTH)
    if stride < SIMD_WIDTH:
        signed_sin = minus_sin * load_vector(_SIGNS, SIMD_WIDTH * stride, FULL_WIDTH)
        for i in range(0, size, SIMD_WIDTH):
            x = load_vector(state, i, FULL_WIDTH)
            store_vector(state, i, signed_sin * swap_lanes(x, stride) + cos * x)
        return
    i = stride
    while i < size:
        x0 = load_vector(state, i - stride, FULL_WIDTH)
        x1 = load_vector(state, i, FULL_WIDTH)
        store_vector(state, i - stride, minus_sin * x1 + cos * x0)
        store_vector(state, i, sin * x0 + cos * x1)
        i = (i + SIMD_WIDTH) | stride


@inline_no_refcount_kernel
def _undo_ry(state: FloatArray, adjoint: FloatArray, size: int, stride: int, angle: float) -> float:
    """Undo an RY on both vectors, and return the derivative of the loss by its angle."""
    sine = math.sin(angle / 2)
    cos = broadcast_scalar(math.cos(angle / 2), FULL_WIDTH)
    sin = broadcast_scalar(sine, FULL_WIDTH)
    minus_sin = broadcast_scalar(-sine, FULL_WIDTH)
    positive_sum = broadcast_scalar(0.0, FULL_WIDTH)
    negative_sum = broadcast_scalar(0.0, FULL_WIDTH)
    if stride < SIMD_WIDTH:
        signs = load_vector(_SIGNS, SIMD_WIDTH * stride, FULL_WIDTH)
        signed_sin = sin * signs
        for i in range(0, size, SIMD_WIDTH):
            x = load_vector(state, i, FULL_WIDTH)
            y = load_vector(adjoint, i, FULL_WIDTH)
            swapped = swap_lanes(x, stride)
            negative_sum = y * swapped + negative_sum
            store_vector(state, i, signed_sin * swapped + cos * x)
            store_vector(adjoint, i, signed_sin * swap_lanes(y, stride) + cos * y)
        return float(-0.5 * reduce_sum(signs * negative_sum))
    i = stride
    while i < size:
        x0 = load_vector(state, i - stride, FULL_WIDTH)
        x1 = load_vector(state, i, FULL_WIDTH)
        y0 = load_vector(adjoint, i - stride, FULL_WIDTH)
        y1 = load_vector(adjoint, i, FULL_WIDTH)
        positive_sum = y1 * x0 + positive_sum
        negative_sum = y0 * x1 + negative_sum
        store_vector(state, i - stride, sin * x1 + cos * x0)
        store_vector(state, i, minus_sin * x0 + cos * x1)
        store_vector(adjoint, i - stride, sin * y1 + cos * y0)
        store_vector(adjoint, i, minus_sin * y0 + cos * y1)
        i = (i + SIMD_WIDTH) | stride
    return float(0.5 * (reduce_sum(positive_sum) - reduce_sum(negative_sum)))


@kernel
def compute_light_cones(gates: IntArray) -> IntArray:
    """Return the highest qubit in each gate's past light cone. All above it are still |0>."""
    # For each qubit, the result of its last gate and of its last rotation.
    after_gate = np.arange(64)
    after_rotation = np.arange(64)
    highest = np.empty(len(gates), np.int64)
    for g in range(len(gates)):
        a = gates[g, 0]
        b = gates[g, 1]
        if b < 0:
            highest[g] = after_rotation[a] = after_gate[a]
        else:  # CZs commute, so a CZ depends only on rotations
            highest[g] = max(after_rotation[a], after_rotation[b])
            after_gate[a] = max(after_gate[a], highest[g])
            after_gate[b] = max(after_gate[b], highest[g])
    return highest


def build_program(gates: IntArray, sizes: IntArray) -> IntArray:
    """Return the program of a circuit's ``gates``, stably sorted by their numbers of amplitudes."""
    rows = np.column_stack([gates, np.cumsum(gates[:, 1] < 0) - 1, np.maximum(sizes, SIMD_WIDTH)])
    return rows[np.argsort(rows[:, 3], kind="stable")]


@kernel
def apply_program(program: IntArray, angles: FloatArray, state: FloatArray) -> None:
    for g in range(len(program)):
        a = program[g, 0]
        b = program[g, 1]
        angle_index = program[g, 2]
        size = program[g, 3]
        if b < 0:
            _apply_ry(state, size, 1 << a, angles[angle_index])
        else:
            _apply_cz(state, size, a, b)


@kernel
def prepare_state(program: IntArray, angles: FloatArray, state: FloatArray) -> None:
    state[:] = 0.0
    state[0] = 1.0
    apply_program(program, angles, state)


@kernel
def run_adjoint_pass(
    program: IntArray, angles: FloatArray, state: FloatArray, adjoint: FloatArray, out: FloatArray
) -> None:
    """Compute out <- d loss / d angles, from the final ``state`` and d loss / d state."""
    for g in range(len(program) - 1, -1, -1):
        a = program[g, 0]
        b = program[g, 1]
        angle_index = program[g, 2]
        size = program[g, 3]
        if b < 0:
            out[angle_index] = _undo_ry(state, adjoint, size, 1 << a, angles[angle_index])
        else:
            _apply_cz(state, size, a, b)
            _apply_cz(adjoint, size, a, b)


@summing_kernel
def compute_loss_and_gradient(
    program: IntArray,
    angles: FloatArray,
    loss: int,
    weights: FloatArray,
    scratch: FloatArray,
    out: FloatArray,
) -> float:
    """Return a ``Loss``, and write its gradient to ``out``. ``scratch`` has three rows."""
    state = scratch[0]
    adjoint = scratch[1]
    prepare_state(program, angles, state)
    adjoint[len(weights) :] = 0.0
    value = 0.0
    if loss == _EXPECTATION:
        for i in range(len(weights)):
            value += weights[i] * state[i] * state[i]
            adjoint[i] = 2 * weights[i] * state[i]
    elif loss == _OVERLAP:
        for i in range(len(weights)):
            value += weights[i] * state[i]
            adjoint[i] = weights[i]
    else:
        for i in range(len(weights)):
            threshold = MIN_AMPLITUDE_RATIO * math.sqrt(weights[i] + PROBABILITY_EPSILON)
            clipped = scratch[2, i] = max(state[i], threshold)
            adjoint[i] = -2 * weights[i] / clipped
            value += adjoint[i] * (state[i] - clipped)
        for i in range(len(weights)):
            value -= 2 * weights[i] * math.log(scratch[2, i])
    run_adjoint_pass(program, angles, state, adjoint, out)
    return value


@kernel
def prepare_shifted_states(
    program: IntArray, angles: FloatArray, first_angle: int, out: FloatArray
) -> None:
    """Write the state with pi added to angle ``first_angle + j`` to row j of ``out``."""
    state = np.zeros(out.shape[1])
    state[0] = 1.0
    for g in range(len(program)):
        apply_program(program[g : g + 1], angles, state)
        if program[g, 1] < 0 and first_angle <= program[g, 2] < first_angle + len(out):
            row = out[program[g, 2] - first_angle]
            for i in range(len(state)):
                row[i] = state[i]
            _apply_ry(row, program[g, 3], 1 << program[g, 0], math.pi)
            apply_program(program[g + 1 :], angles, row)
