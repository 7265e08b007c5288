"""The forward-backward kernels on independent segments, in batches and on several threads.

The division into batches does not depend on the number of threads, so the results do not either.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.parallel.threads import map_threads
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.core.inference.kernels import run_backward, run_forward
from ketfit.markov.core.inference.process import EMPTY, Process, allocate_aligned
from ketfit.markov.core.inference.steps import KrausFactors

_MAX_HISTORY_BYTES = 2**26
_MIN_TASK_NANOSECONDS = 1e6
_MAX_TASKS = 64
# The limit on the gradients of all tasks together.
_MAX_GRADIENT_ELEMENTS = 2**25


class StepOutputs(NamedTuple):
    """Flat arrays that receive one probability, or the padded row before the step, per step."""

    probabilities: FloatArray = EMPTY
    states: FloatArray = EMPTY
    effects: FloatArray = EMPTY


class InferenceResult(NamedTuple):
    """The result of a pass. ``effects`` and ``gradient`` are empty without a backward pass."""

    log_likelihood: float
    states: FloatArray  # (sequences, width), after the last step
    effects: FloatArray  # (sequences, width): the gradient with respect to the initial state
    gradient: FloatArray  # flat, in the layout that the backward step accumulates


NO_OUTPUTS = StepOutputs()


@dataclass(frozen=True)
class BatchRunner:
    """Runs ``process`` on segments of ``data.codes``."""

    process: Process
    data: EncodedSequences
    n_threads: int

    def run_segments(
        self,
        starts: IntArray,
        lengths: IntArray,
        initial_states: FloatArray,
        final_effects: FloatArray | None,
        outputs: StepOutputs = NO_OUTPUTS,
    ) -> InferenceResult:
        """Run forward from ``initial_states``, and backward from ``final_effects`` if given.

        Both have one row for each segment, or one row for all.
        """
        process = self.process
        backward = final_effects is not None
        is_sorted = not (lengths[1:] > lengths[:-1]).any()
        order = None if is_sorted else (-lengths).argsort(stable=True)
        if order is not None:
            starts = starts[order]
            lengths = lengths[order]
        states = _copy_rows(initial_states, order, len(starts))
        effects = EMPTY if final_effects is None else _copy_rows(final_effects, order, len(starts))
        history_length = int(lengths[0]) + 1 if backward else 2
        batches, n_tasks = self._plan_batches(lengths, history_length, backward)
        batch_size = math.ceil(len(starts) / len(batches))

        def run_task(task_index: int) -> tuple[float, FloatArray]:
            work = self._acquire_buffer(process.compute_work_size(batch_size, history_length))
            scales = np.empty(history_length * batch_size) if backward else EMPTY
            gradient = allocate_aligned(process.gradient_size) if backward else EMPTY
            gradient.fill(0)
            log_likelihood = 0.0
            for batch in batches[task_index::n_tasks]:
                segments = self.data.codes, starts[batch], lengths[batch]
                log_likelihood += run_forward(
                    process.transfer,
                    process.weights,
                    process.trace,
                    *segments,
                    states[batch],
                    work,
                    scales,
                    outputs.probabilities,
                    outputs.states,
                )
                if backward:
                    run_backward(
                        process.transfer,
                        process.weights,
                        *segments,
                        effects[batch],
                        work,
                        scales,
                        gradient,
                        outputs.effects,
                    )
            self.data.buffer_pool.append(work)
            return log_likelihood, gradient

        # Training runs thousands of single tasks. Only KrausFactors needs the pool's BLAS limit.
        if n_tasks == 1 and not isinstance(process.transfer, KrausFactors):
            results = [run_task(0)]
        else:
            results = map_threads(run_task, range(n_tasks), self.n_threads)
        log_likelihoods, gradients = zip(*results, strict=True)
        if order is not None:
            inverse_order = np.empty_like(order)
            inverse_order[order] = np.arange(len(order))
            states = states.take(inverse_order, axis=0)
            effects = effects.take(inverse_order, axis=0) if backward else EMPTY
        gradient = sum(gradients[1:], gradients[0])
        return InferenceResult(sum(log_likelihoods), states, effects, gradient)

    def _plan_batches(
        self, lengths: IntArray, history_length: int, backward: bool
    ) -> tuple[list[slice], int]:
        """Return nearly equal batches of the sorted segments, and the number of tasks."""
        process = self.process
        n_segments = len(lengths)
        max_batch_size = max(1, _MAX_HISTORY_BYTES // (8 * process.width * history_length))
        batch_size = min(process.choose_batch_size(int(lengths[0])), max_batch_size)
        # Each task clears and adds its own gradient, which is long for a large alphabet.
        task_nanoseconds = max(_MIN_TASK_NANOSECONDS, 20 * process.gradient_size * backward)
        n_tasks = math.ceil(lengths.sum() * process.step_nanoseconds / task_nanoseconds)
        n_tasks = max(1, min(n_tasks, _MAX_TASKS, _MAX_GRADIENT_ELEMENTS // process.gradient_size))
        n_batches = math.ceil(n_segments / batch_size)
        if n_tasks > 1:
            n_batches = min(n_segments, n_batches + n_batches % 2)  # balances two cores
        bounds = [n_segments * index // n_batches for index in range(n_batches + 1)]
        return [slice(*pair) for pair in pairwise(bounds)], min(n_tasks, n_batches)

    def _acquire_buffer(self, size: int) -> FloatArray:
        try:
            buffer = self.data.buffer_pool.pop()
        except IndexError:  # a check beforehand would race with other threads
            return allocate_aligned(size)
        return buffer if len(buffer) >= size else allocate_aligned(size)


def _copy_rows(rows: FloatArray, order: IntArray | None, n_rows: int) -> FloatArray:
    """Return ``n_rows`` writable rows in ``order``. A single row is broadcast."""
    if order is not None and len(rows) > 1:
        return rows.take(order, axis=0)
    copy = np.empty((n_rows, rows.shape[1]))
    copy[:] = rows
    return copy
