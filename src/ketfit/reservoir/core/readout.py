"""One step of a reservoir and a linear readout together, for closed loops."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit._core.jit.decorators import create_kernel_decorator

# Maps states (batch, state size) and inputs (batch, channels) to outputs (batch,) and new states.
type ReadoutStep = Callable[[FloatArray, FloatArray], tuple[FloatArray, FloatArray]]

_kernel = create_kernel_decorator("contract")
# The product of this many states with a table stays in the cache.
_CHUNK_ROWS = 64


class FoldedReadout(NamedTuple):
    """features @ coef, as sum_k compute_weights(u)[k] * state @ effects[k]."""

    effects: FloatArray  # (components, state size)
    compute_weights: Callable[[FloatArray], FloatArray]


class ReadoutTable(NamedTuple):
    """One copy's step, as sum_k compute_weights(u)[k] * state @ matrices[k].

    The last axis of ``matrices`` holds the next state, then the output, then that state's trace.
    Copies differ only in how many components they need: their weights share a prefix.
    """

    matrices: FloatArray  # (components, state size, state size + 2)
    compute_weights: Callable[[FloatArray], FloatArray]


def bind_tables(tables: Sequence[ReadoutTable]) -> ReadoutStep:
    """Return the step of all copies, whose states are concatenated and whose outputs are summed."""
    largest = max(tables, key=lambda table: len(table.matrices))
    n_components, state_size, width = largest.matrices.shape
    stacked = np.zeros((len(tables), state_size, n_components, width))
    for copy, table in enumerate(tables):
        stacked[copy, :, : len(table.matrices)] = table.matrices.swapaxes(0, 1)
    matrices = stacked.reshape(len(tables), state_size, -1)

    def run_step(states: FloatArray, inputs: FloatArray) -> tuple[FloatArray, FloatArray]:
        states = np.ascontiguousarray(states, np.float64)
        weights = np.ascontiguousarray(largest.compute_weights(inputs), np.float64)
        if states.shape != (len(weights), len(tables) * state_size):
            raise ValueError(
                f"states must have shape {(len(weights), len(tables) * state_size)}, got "
                f"{states.shape}."
            )
        outputs = np.zeros(len(states))
        new_states = np.empty_like(states)
        _apply_tables(matrices, weights, states, outputs, new_states)
        return outputs, new_states

    return run_step


def combine_copies(steps: Sequence[ReadoutStep]) -> ReadoutStep:
    """Like ``bind_tables``, for copies that each have their own step."""
    if len(steps) == 1:
        return steps[0]

    def run_step(states: FloatArray, inputs: FloatArray) -> tuple[FloatArray, FloatArray]:
        by_copy = zip(steps, np.hsplit(states, len(steps)), strict=True)
        outputs, new_states = zip(*(step(state, inputs) for step, state in by_copy), strict=True)
        return np.sum(outputs, axis=0), np.hstack(new_states)

    return run_step


def split_batches(step: ReadoutStep, max_batch_size: int) -> ReadoutStep:
    """Run a larger batch in chunks, which bounds the buffers of ``step``."""

    def run_step(states: FloatArray, inputs: FloatArray) -> tuple[FloatArray, FloatArray]:
        if len(states) <= max_batch_size:
            return step(states, inputs)
        outputs = np.empty(len(states))
        new_states = np.empty_like(states)
        for start in range(0, len(states), max_batch_size):
            rows = slice(start, start + max_batch_size)
            outputs[rows], new_states[rows] = step(states[rows], inputs[rows])
        return outputs, new_states

    return run_step


@_kernel
def _apply_tables(
    matrices: FloatArray,
    weights: FloatArray,
    states: FloatArray,
    outputs: FloatArray,
    new_states: FloatArray,
) -> None:
    n_copies, state_size, n_columns = matrices.shape
    width = state_size + 2
    sources = np.empty((min(_CHUNK_ROWS, len(states)), state_size))
    products = np.empty((len(sources), n_columns))
    total = np.empty(width)
    for copy in range(n_copies):
        offset = copy * state_size
        for start in range(0, len(states), _CHUNK_ROWS):
            n_rows = min(_CHUNK_ROWS, len(states) - start)
            for row in range(n_rows):
                source = states[start + row, offset:]
                for i in range(state_size):
                    sources[row, i] = source[i]
            np.dot(sources[:n_rows], matrices[copy], products[:n_rows])
            for row in range(n_rows):
                total[:] = 0
                for component in range(weights.shape[1]):
                    weight = weights[start + row, component]
                    product = products[row, component * width :]
                    for i in range(width):
                        total[i] += weight * product[i]
                # The trace is conserved, so its rounding errors would accumulate.
                scale = 1 / total[state_size + 1]
                outputs[start + row] += scale * total[state_size]
                destination = new_states[start + row, offset:]
                for i in range(state_size):
                    destination[i] = scale * total[i]
