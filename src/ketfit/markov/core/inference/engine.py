"""Likelihoods, gradients, filtering, smoothing and sampling for any ``Process``.

A long sequence is split into chunks that run in parallel. The state and the effect at each chunk
boundary are estimated by a warm-up over the adjacent steps, long enough to lose the dependence on
its starting point. Every boundary is verified afterwards. If one fails, the chunks run
sequentially, so the result is exact for any model.
"""

from dataclasses import dataclass

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.core.inference.batching import (
    NO_OUTPUTS,
    BatchRunner,
    InferenceResult,
    StepOutputs,
)
from ketfit.markov.core.inference.kernels import sample_batch
from ketfit.markov.core.inference.process import EMPTY, Process, allocate_aligned

_MAX_UNSPLIT_LENGTH = 4096
_CHUNK_LENGTH = 2048
_WARM_UP_LENGTHS = (32, 64, 128, 256, 512, 1024)
# Doubling the warm-up squares its error, so the longer of two that agree to this is exact.
_WARM_UP_TOLERANCE = 1e-8
_BOUNDARY_TOLERANCE = 1e-11


def run_inference(
    process: Process,
    data: EncodedSequences,
    *,
    backward: bool = False,
    outputs: StepOutputs = NO_OUTPUTS,
    n_threads: int = 1,
) -> InferenceResult:
    """Filter every sequence, and with ``backward`` compute the effects and the gradient too."""
    runner = BatchRunner(process, data, n_threads)
    if data.lengths.max() <= _MAX_UNSPLIT_LENGTH:
        effect = process.trace[None] if backward else None
        return runner.run_segments(
            data.starts, data.lengths, process.initial[None], effect, outputs
        )
    counts = np.where(data.lengths > _MAX_UNSPLIT_LENGTH, -(-data.lengths // _CHUNK_LENGTH), 1)
    first_chunks = np.cumsum(counts) - counts
    chunked = _ChunkedInference(
        runner,
        chunks=data.split_into_chunks(counts),
        counts=counts,
        first_chunks=first_chunks,
        states=np.tile(process.initial, (counts.sum(), 1)),
        effects=np.tile(process.trace, (counts.sum(), 1)) if backward else None,
        outputs=outputs,
    )
    result = chunked.run_in_parallel() or chunked.run_sequentially()
    return result._replace(
        states=result.states[first_chunks + counts - 1],
        effects=result.effects[first_chunks] if backward else EMPTY,
    )


def sample_codes(
    process: Process, readout: FloatArray, shape: tuple[int, int], rng: np.random.Generator
) -> IntArray:
    """Sample codes of ``shape`` (sequences, steps). ``readout[y] @ state`` is p(y)."""
    n_sequences, n_steps = shape
    codes = np.empty(shape, np.int32)
    cumulative_readout = readout.cumsum(axis=0)
    batch_size = min(n_sequences, process.choose_batch_size(n_steps))
    work = allocate_aligned(process.compute_work_size(batch_size, 0))
    for first_row in range(0, n_sequences, batch_size):
        batch = codes[first_row : first_row + batch_size]
        states = process.initial[None].repeat(len(batch), axis=0)
        for start in range(0, n_steps, _MAX_UNSPLIT_LENGTH):
            block = batch[:, start : start + _MAX_UNSPLIT_LENGTH]
            uniforms = rng.random(block.shape[::-1])
            block[:] = sample_batch(
                process.transfer,
                process.weights,
                process.trace,
                cumulative_readout,
                states,
                work,
                uniforms,
            )
    return codes


@dataclass(frozen=True)
class _ChunkedInference:
    """One pass over chunked sequences. Its results have one row for each chunk."""

    runner: BatchRunner
    chunks: EncodedSequences
    counts: IntArray  # each sequence's number of chunks
    first_chunks: IntArray  # the index of each sequence's first chunk
    states: FloatArray  # before each chunk
    effects: FloatArray | None  # after each chunk; None without a backward pass
    outputs: StepOutputs

    def run_in_parallel(self) -> InferenceResult | None:
        """Run all chunks from estimated boundaries. Return None if an estimate is inaccurate."""
        successors = np.delete(np.arange(len(self.states)), self.first_chunks)
        predecessors = successors - 1
        boundaries = self.chunks.starts[successors]
        if (states := self._estimate_boundaries(boundaries, backward=False)) is None:
            return None
        self.states[successors] = states
        effects = None
        if self.effects is not None:
            if (effects := self._estimate_boundaries(boundaries, backward=True)) is None:
                return None
            self.effects[predecessors] = effects
        result = self.runner.run_segments(
            self.chunks.starts, self.chunks.lengths, self.states, self.effects, self.outputs
        )
        is_accurate = self._are_proportional(states, result.states[predecessors]) and (
            effects is None or self._are_proportional(effects, result.effects[successors])
        )
        return result if is_accurate else None

    def run_sequentially(self) -> InferenceResult:
        """Run each chunk from its neighbor's result. Different sequences still share a batch."""
        # For each position within a sequence: its chunks, and which of them have a successor.
        rounds = [
            (self.first_chunks[self.counts > k] + k, self.counts[self.counts > k] > k + 1)
            for k in range(self.counts.max())
        ]
        final_states = np.empty_like(self.states)
        log_likelihood = 0.0
        for indices, has_successor in rounds:
            result = self._run_chunks(indices, None)
            log_likelihood += result.log_likelihood
            final_states[indices] = result.states
            self.states[indices[has_successor] + 1] = result.states[has_successor]
        if self.effects is None:
            return InferenceResult(log_likelihood, final_states, EMPTY, EMPTY)
        initial_effects = np.empty_like(self.states)
        gradient = np.zeros(self.runner.process.gradient_size)
        for indices, has_successor in reversed(rounds):
            self.effects[indices[has_successor]] = initial_effects[indices[has_successor] + 1]
            result = self._run_chunks(indices, self.effects[indices])
            initial_effects[indices] = result.effects
            gradient += result.gradient
        return InferenceResult(log_likelihood, final_states, initial_effects, gradient)

    def _run_chunks(self, indices: IntArray, effects: FloatArray | None) -> InferenceResult:
        starts = self.chunks.starts[indices]
        lengths = self.chunks.lengths[indices]
        return self.runner.run_segments(
            starts, lengths, self.states[indices], effects, self.outputs
        )

    def _estimate_boundaries(self, boundaries: IntArray, backward: bool) -> FloatArray | None:
        """Return the states or effects at ``boundaries``, or None if the model mixes too slowly."""
        trace = self.runner.process.trace
        mixed = np.tile(trace / trace.sum(), (len(boundaries), 1))
        previous = None
        for length in _WARM_UP_LENGTHS:
            lengths = np.full(len(boundaries), length)
            if backward:
                estimate = self.runner.run_segments(boundaries, lengths, mixed, mixed).effects
            else:
                estimate = self.runner.run_segments(
                    boundaries - length, lengths, mixed, None
                ).states
            if previous is not None and self._are_proportional(
                previous, estimate, _WARM_UP_TOLERANCE
            ):
                return estimate
            previous = estimate
        return None

    def _are_proportional(
        self, first: FloatArray, second: FloatArray, tolerance: float = _BOUNDARY_TOLERANCE
    ) -> bool:
        """Return whether corresponding rows are equal up to a positive factor."""
        process = self.runner.process
        first_traces = first @ process.trace
        second_traces = second @ process.trace
        if not ((first_traces > 0).all() and (second_traces > 0).all()):
            return False
        first = first / first_traces[:, None]
        second = second / second_traces[:, None]
        return bool(
            (np.abs(first - second) <= tolerance * (np.abs(first) + process.is_signed)).all()
        )
