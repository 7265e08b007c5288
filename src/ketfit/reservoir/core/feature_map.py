"""The map from sequences to features: input scaling, then each copy of the reservoir."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray
from ketfit._core.memory import check_memory
from ketfit._core.parallel.threads import limit_threads, resolve_n_jobs
from ketfit._core.rng import create_rng
from ketfit.reservoir.core.readout import ReadoutStep
from ketfit.reservoir.core.runner import Runner, bind_copies
from ketfit.reservoir.core.scaling import InputScaling
from ketfit.reservoir.core.scheduler import Scheduler
from ketfit.reservoir.core.sequences import COUNTER_SIZE, Sequences, advance_counters, as_states

# Stream keys under a reservoir's seed. Saved models depend on their values.
SETTINGS_STREAM = 0
SHOT_STREAM = 1

_CURVE_BLOCK_STEPS = 32


class _Result(NamedTuple):
    features: FloatArray
    errors: FloatArray | None  # if the runners estimate them


@dataclass(frozen=True)
class FeatureMap:
    """Computes one row of ``n_features`` per step. The copies' columns are concatenated."""

    scaling: InputScaling
    runners: Sequence[Runner]
    n_features: int
    seed: int
    n_jobs: int | None
    # The shots, and the variance that a weak measurement adds to one shot of each feature.
    shots: int | None = None
    added_variance: FloatArray | float = 0.0

    @property
    def _state_size(self) -> int:
        return len(self.runners) * self.runners[0].initial_state.size

    def compute_features(self, sequences: Sequences) -> FloatArray:
        """Return features of shape (all steps, features), each sequence from the initial state."""
        return self._run_copies(sequences, None).features

    def estimate_features(
        self, sequences: Sequences, min_trajectory_error: float = 0.0
    ) -> tuple[FloatArray, FloatArray]:
        """Return the features and their standard errors, from trajectories or shots."""
        features, errors = self._run_copies(sequences, None)
        if errors is not None:
            return features, np.maximum(errors, min_trajectory_error)
        variances = np.maximum(1 - features**2, 0) + self.added_variance
        return features, np.sqrt(variances / (self.shots or np.inf))

    def stream_features(
        self, sequences: Sequences, state: ArrayLike | None
    ) -> tuple[FloatArray, FloatArray]:
        """Return the features from ``state``, which has a row per sequence, and the final state.

        A reservoir's state can converge or cycle, and the noise that it keys would then repeat. So
        a sampled state ends with a step counter, which is zero if ``state`` has none.
        """
        runner = self.runners[0]
        dtype = runner.initial_state.dtype
        n_sequences = len(sequences.lengths)
        size = self._state_size
        if state is None:
            state = np.concatenate([copy.initial_state for copy in self.runners])[None]
        else:
            state = as_states(state, (n_sequences, size), allow_counter=True)
        has_counter = runner.is_random or state.shape[1] > size
        states = np.zeros((n_sequences, size + has_counter * COUNTER_SIZE), dtype)
        states[:, : state.shape[1]] = state
        features, _ = self._run_copies(sequences, states)
        if has_counter:
            states[:, size:] = advance_counters(states[:, size:], sequences.lengths)
        return features, states

    def bind_readout(self, coef: FloatArray, is_exact: bool) -> ReadoutStep | None:
        """Return one step that outputs ``features @ coef``, or None if it needs random numbers."""
        runner = self.runners[0]
        if runner.has_random_states or (runner.is_random and not is_exact):
            return None
        run_copies = bind_copies(self.runners, coef)
        size = self._state_size

        def run_step(states: FloatArray, inputs: FloatArray) -> tuple[FloatArray, FloatArray]:
            if states.shape[1] != size + COUNTER_SIZE:
                return run_copies(states, self.scaling(inputs))
            outputs, new_states = run_copies(states[:, :size], self.scaling(inputs))
            return outputs, np.hstack([new_states, advance_counters(states[:, size:], 1)])

        return run_step

    def compute_forgetting_curve(self, steps: FloatArray, floor: float) -> FloatArray:
        """Return each step's largest feature difference between two distant initial states."""
        inputs = np.repeat(self.scaling(steps)[:, None], 2, axis=1)
        states = [
            runner.backend.to_device(np.stack([runner.initial_state, runner.distant_state]))
            for runner in self.runners
        ]
        curve = np.zeros(len(inputs))
        first_runner = self.runners[0]
        rng = create_rng(self.seed, SHOT_STREAM) if first_runner.has_errors else None
        is_threaded = first_runner.uses_blas_threads or first_runner.is_exclusive
        block_steps = min(_CURVE_BLOCK_STEPS, first_runner.block_rows)
        with limit_threads(resolve_n_jobs(self.n_jobs) if is_threaded else 1):
            for start in range(0, len(inputs), block_steps):
                block = slice(start, start + block_steps)
                for copy, runner in enumerate(self.runners):
                    features, states[copy] = runner.run_block(states[copy], inputs[block], rng)
                    differences = np.abs(features[:, 0] - features[:, 1])
                    if runner.has_errors:
                        errors = np.linalg.norm(features[:, :, 1], axis=1)
                        differences = differences[:, 0] - 5 * errors
                    curve[block] = np.maximum(curve[block], differences.max(axis=1))
                if curve[block].max() < floor:
                    return curve[: block.stop]
        return curve

    def _run_copies(self, sequences: Sequences, states: FloatArray | None) -> _Result:
        """Run from the initial state, or else from ``states``, which are updated in place."""
        inputs = self.scaling(sequences.steps)
        first_runner = self.runners[0]
        initial_state = first_runner.initial_state
        n_outputs = 2 if first_runner.has_errors else 1
        check_memory(
            f"A result of {len(inputs):,} steps by {self.n_features:,} features",
            n_outputs * len(inputs) * self.n_features * initial_state.itemsize,
            "Pass the steps to stream in chunks, or use fewer features.",
        )
        outputs = np.empty((n_outputs, len(inputs), self.n_features), initial_state.dtype)
        outputs_by_step = outputs.swapaxes(0, 1) if first_runner.has_errors else outputs[0]
        digest = _hash_inputs(inputs, states, self._state_size) if first_runner.is_random else None
        width = self.n_features // len(self.runners)
        state_size = initial_state.size
        for copy, runner in enumerate(self.runners):
            features = outputs_by_step[..., copy * width : (copy + 1) * width]
            noise_key = None if digest is None else (self.seed, SHOT_STREAM, digest, copy)
            columns = slice(copy * state_size, (copy + 1) * state_size)
            scheduler = Scheduler(
                runner.select_runner(len(inputs)), inputs, features, noise_key, self.n_jobs
            )
            scheduler.run_sequences(
                sequences.lengths, None if states is None else states[:, columns]
            )
        return _Result(outputs[0], outputs[1] if first_runner.has_errors else None)


def count_washout_steps(forgetting_curve: FloatArray, tolerance: float) -> int:
    """Return the number of steps after which the curve stays within ``tolerance``."""
    return int(np.max(np.flatnonzero(forgetting_curve > tolerance), initial=-1)) + 1


def _hash_inputs(inputs: FloatArray, states: FloatArray | None, state_size: int) -> int:
    """Return a stream key, so that a call repeats its noise but other data get other noise."""
    digest = hashlib.blake2b(np.ascontiguousarray(inputs).data, digest_size=8)
    if states is not None:
        is_counted = states[:, state_size:].any()
        digest.update(np.ascontiguousarray(states if is_counted else states[:, :state_size]).data)
    return int.from_bytes(digest.digest())
