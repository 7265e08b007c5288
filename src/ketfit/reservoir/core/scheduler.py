"""Run many sequences, or one long one, in batches that fit the cache, on every core.

The sequences are concatenated in one array of steps, and each batch element is a contiguous range
of it. A long sequence is split into chunks that start from an approximate state. Each chunk is then
rerun from the final state of the preceding chunk, until it converges to its previous run. Every
chunk boundary is therefore verified, and a reservoir without fading memory is still exact: its
chunks run sequentially.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import count, pairwise
from threading import Event

import numpy as np

from ketfit._core.arrays import Array, BoolArray, FloatArray, IntArray
from ketfit._core.parallel.threads import limit_threads, map_threads, resolve_n_jobs
from ketfit._core.rng import create_rng
from ketfit.reservoir.core.runner import Runner

_PROBE_STEPS = 96
# The fraction of repeated steps that is acceptable for a second batch, and for further batches.
_MAX_REPEATS_FOR_TWO_BATCHES = 0.15
_MAX_REPEATS_FOR_MORE_BATCHES = 0.04
_MAX_BATCHES = 16
_MAX_BATCHED_RERUNS = 3
# BLAS runs products this small on one thread anyway. A limit slows a forecast by a fifth.
_MAX_UNTHREADED_PRODUCT = 2**16
# The steps at which a rerun is compared with the previous run, in units of the memory time.
_CHECKPOINT_TIMES = (0.8, 1, 1.25, 1.6, 2.2, 3.2, 5)


class Scheduler:
    """One runner's pass over ``inputs`` (steps, channels), which fills ``features``.

    ``noise_key`` is the seed and stream key of the random numbers, or None for an exact run.
    """

    def __init__(
        self,
        runner: Runner,
        inputs: FloatArray,
        features: FloatArray,
        noise_key: Sequence[int] | None,
        n_jobs: int | None,
    ) -> None:
        self._runner = runner
        self._inputs = inputs
        self._features = features
        self._noise_key = noise_key
        self._n_jobs = n_jobs
        self._round_counter = count()

    def run_sequences(self, lengths: IntArray, states: FloatArray | None) -> None:
        """Run sequences of these lengths from the initial state, or update ``states`` in place."""
        runner = self._runner
        is_one_block = len(lengths) == 1 and lengths[0] <= runner.block_rows
        is_serial = not (runner.uses_blas_threads or runner.is_exclusive)
        if is_one_block and is_serial and not self._can_chunk(lengths):
            self._run_single_block(states)
            return
        starts = np.cumsum(lengths) - lengths
        chunk_counts = np.ones_like(lengths)
        memory_time = 0.0
        if self._can_chunk(lengths):
            longest_sequence = self._inputs[starts[lengths.argmax()] :][: lengths.max()]
            memory_time = self._estimate_memory_time(longest_sequence)
            n_chunks = self._count_chunks(len(self._inputs) / memory_time)
            chunk_counts = np.maximum(1, lengths * n_chunks // len(self._inputs))
        self._run_ranges(np.flatnonzero(chunk_counts == 1), starts, lengths, states)
        chunked = np.flatnonzero(chunk_counts > 1)
        if chunked.size:
            initial_states = (
                np.tile(runner.initial_state, (chunked.size, 1))
                if states is None
                else states[chunked]
            )
            chunked_states = self._run_chunked(
                starts[chunked],
                lengths[chunked],
                chunk_counts[chunked],
                initial_states,
                memory_time,
            )
            if states is not None:
                states[chunked] = chunked_states

    def _run_single_block(self, states: FloatArray | None) -> None:
        """Run without planning, which would dominate a short series or a closed loop's step."""
        initial_states = self._runner.initial_state[None] if states is None else states
        is_unthreaded = len(self._inputs) * initial_states.size**2 <= _MAX_UNTHREADED_PRODUCT
        with nullcontext() if is_unthreaded else limit_threads(1):
            features, final_states = self._runner.run_block(
                initial_states, self._inputs[:, None], self._create_batch_rng(0, 0)
            )
        self._features[...] = features[:, 0]
        if states is not None:
            states[...] = final_states

    def _create_batch_rng(self, round_index: int, batch_index: int) -> np.random.Generator | None:
        key = self._noise_key
        return None if key is None else create_rng(*key, round_index, batch_index)

    def _can_chunk(self, lengths: IntArray) -> bool:
        """Return whether the batches have spare capacity, and the steps amortize the probe."""
        runner = self._runner
        return bool(
            runner.tolerance
            and not runner.uses_blas_threads
            and lengths.max() >= (10 if runner.step_overhead > 1 else 40) * _PROBE_STEPS
            and lengths.max() * runner.max_batch_size * _MAX_BATCHES >= 2 * lengths.sum()
        )

    def _estimate_memory_time(self, inputs: FloatArray) -> float:
        """Extrapolate the steps until two distant states converge. Only speed depends on it."""
        runner = self._runner
        states = runner.backend.to_device(np.stack([runner.initial_state, runner.distant_state]))
        start = 0
        stop = _PROBE_STEPS
        previous_distance = math.inf
        while True:
            with limit_threads(1):
                for step in range(start, stop, _PROBE_STEPS):
                    block = np.repeat(inputs[step : step + _PROBE_STEPS, None], 2, axis=1)
                    states = runner.run_block(states, block, None)[1]
            distance = float(np.linalg.norm(runner.backend.to_host(states[0, :] - states[1, :])))
            if not distance > runner.tolerance:
                return stop
            decay_rate = max(math.log(previous_distance / distance), 1e-9) / (stop - start)
            estimate = stop + math.log(distance / runner.tolerance) / decay_rate
            # The slowest mode dominates last, so a slow reservoir is probed for longer.
            if start and (estimate < 6 * stop or 100 * stop > len(inputs)):
                return estimate
            start = stop
            stop *= 2
            previous_distance = distance

    def _count_chunks(self, n_memory_times: float) -> int:
        """Return the number of chunks for steps that span ``n_memory_times``.

        Each boundary repeats one memory time, and the batch elements share a step's overhead. The
        plan ignores the number of threads, so that the result does too.
        """
        batch_size = self._runner.max_batch_size
        optimum = round(math.sqrt(n_memory_times * self._runner.step_overhead))
        for_two_batches = min(
            2 * batch_size, 1 + int(_MAX_REPEATS_FOR_TWO_BATCHES * n_memory_times)
        )
        n_batch_pairs = int(_MAX_REPEATS_FOR_MORE_BATCHES * n_memory_times / (2 * batch_size))
        return max(
            1,
            min(batch_size, optimum),
            for_two_batches if for_two_batches > batch_size else 1,
            min(_MAX_BATCHES, 2 * n_batch_pairs) * batch_size,
        )

    def _run_chunked(
        self,
        sequence_starts: IntArray,
        sequence_lengths: IntArray,
        chunk_counts: IntArray,
        initial_states: FloatArray,
        memory_time: float,
    ) -> FloatArray:
        """Run each sequence as ``chunk_counts`` chunks, and return its final state."""
        boundaries = [
            start + length * np.arange(n_chunks + 1) // n_chunks
            for start, length, n_chunks in zip(
                sequence_starts, sequence_lengths, chunk_counts, strict=True
            )
        ]
        starts = np.concatenate([steps[:-1] for steps in boundaries])
        lengths = np.concatenate([np.diff(steps) for steps in boundaries])
        max_length = int(lengths.max())
        early_steps = [int(memory_time * factor) for factor in _CHECKPOINT_TIMES]
        checkpoint_steps = [0, *(step for step in early_steps if step < max_length), max_length]
        start_states = np.repeat(initial_states, chunk_counts, axis=0)
        checkpoints = np.full(
            (len(checkpoint_steps) - 1, *start_states.shape), np.inf, start_states.dtype
        )

        def run_until_converged(chunks: IntArray) -> None:
            """Run from ``start_states``, dropping each chunk once it matches its previous run."""
            states = start_states.copy()
            for previous, (begin, end) in zip(checkpoints, pairwise(checkpoint_steps), strict=True):
                segment_lengths = np.clip(lengths - begin, 0, end - begin)
                self._run_ranges(chunks, starts + begin, segment_lengths, states)
                chunks = chunks[self._find_mismatches(states[chunks], previous[chunks])]
                previous[chunks] = states[chunks]

        run_until_converged(np.arange(len(starts)))
        last_chunks = np.cumsum(chunk_counts) - 1
        successors = np.setdiff1d(np.arange(len(starts)), last_chunks + 1 - chunk_counts)
        end_states: FloatArray = checkpoints[-1]
        for attempt in count():
            mismatches = self._find_mismatches(start_states[successors], end_states[successors - 1])
            stale = successors[mismatches]
            if not stale.size:
                break
            if attempt >= _MAX_BATCHED_RERUNS:
                # Only a sequence's earliest stale chunk is certain to get an exact start state.
                stale = stale[np.unique(np.searchsorted(last_chunks, stale), return_index=True)[1]]
            start_states[stale] = end_states[stale - 1]
            run_until_converged(stale)
        return end_states[last_chunks]

    def _find_mismatches(self, states: FloatArray, others: FloatArray) -> BoolArray:
        return np.asarray(np.linalg.norm(states - others, axis=1) > self._runner.tolerance)

    def _run_ranges(
        self, indices: IntArray, starts: IntArray, lengths: IntArray, states: FloatArray | None
    ) -> None:
        """Run the ranges of steps that ``indices`` selects, updating ``states`` in place."""
        indices = indices[np.argsort(-lengths[indices], stable=True)]
        indices = indices[lengths[indices] > 0]
        if not indices.size:
            return
        runner = self._runner
        n_batches = math.ceil(indices.size / runner.max_batch_size)
        if indices.size > max(n_batches, 0.6 * runner.max_batch_size):
            n_batches += n_batches % 2  # so that two cores finish together
        tasks = list(enumerate(np.array_split(indices, n_batches)))
        round_index = next(self._round_counter)
        cancelled = Event()

        def run_task(task: tuple[int, IntArray]) -> None:
            batch_index, batch = task
            rng = self._create_batch_rng(round_index, batch_index)
            batch_states = runner.backend.empty(batch.size, runner.initial_state.size)
            batch_states[...] = runner.backend.to_device(
                runner.initial_state if states is None else states[batch]
            )
            self._run_batch(starts[batch], lengths[batch], batch_states, rng, cancelled)
            if states is not None:
                states[batch] = runner.backend.to_host(batch_states)

        n_threads = resolve_n_jobs(self._n_jobs)
        if runner.is_exclusive or (runner.uses_blas_threads and n_batches < n_threads):
            with limit_threads(n_threads):
                for task in tasks:
                    run_task(task)
        else:
            map_threads(run_task, tasks, n_threads, on_error=cancelled.set)

    def _run_batch(
        self,
        starts: IntArray,
        lengths: IntArray,
        states: Array,
        rng: np.random.Generator | None,
        cancelled: Event,
    ) -> None:
        """Update ``states`` on the backend. ``lengths`` decreases, so a prefix is always active."""
        runner = self._runner
        step = 0
        while (n_active := int(np.count_nonzero(lengths > step))) and not cancelled.is_set():
            n_steps = int(
                min(lengths[n_active - 1] - step, math.ceil(runner.block_rows / n_active))
            )
            rows = np.arange(step, step + n_steps)[:, None] + starts[:n_active]
            self._features[rows], states[:n_active, :] = runner.run_block(
                states[:n_active, :], self._inputs[rows], rng
            )
            step += n_steps
