"""The interface through which the scheduler runs one copy of any reservoir, and its wrappers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import HOST, Array, FloatArray
from ketfit._core.errors import ParameterConflictError, ParameterError
from ketfit.reservoir.core.hamiltonians import as_finite_parameter
from ketfit.reservoir.core.readout import (
    ReadoutStep,
    ReadoutTable,
    bind_tables,
    combine_copies,
    split_batches,
)

type BlockFunction = Callable[
    [Array, FloatArray, np.random.Generator | None], tuple[FloatArray, Array]
]


class Runner(ABC):
    """One copy of a reservoir, and the properties that decide how it is scheduled."""

    initial_state: FloatArray
    distant_state: FloatArray  # another valid state, far from the initial one
    max_batch_size: int  # the batch elements that fit the cache
    block_rows: int  # steps times batch elements in one call of ``run_block``
    tolerance: float  # the distance below which two states are equal; 0 forbids chunking
    step_overhead = 0.0  # the fixed cost of a step, in batch elements
    uses_blas_threads = False  # whether its products are large enough for threaded BLAS
    is_exclusive = False  # whether one batch occupies all cores, or the GPU
    is_random = False
    has_random_states = False  # whether its states are samples, so that every run needs ``rng``
    has_errors = False  # whether features are estimates even without shots
    backend = HOST  # where its states are stored while they run

    @abstractmethod
    def run_block(
        self, states: Array, inputs: FloatArray, rng: np.random.Generator | None
    ) -> tuple[FloatArray, Array]:
        """Apply ``inputs`` (steps, batch, channels) to ``states`` (batch, state size).

        Returns the features, (steps, batch, features), and the states after the last step.
        Without ``rng`` the features are exact. With ``has_errors``, ``rng`` is required, and the
        features have shape (steps, batch, 2, features): the estimates, then their standard errors.
        """

    def select_runner(self, n_steps: int) -> Runner:
        """Return the same simulation in the form that is fastest for ``n_steps`` in one call."""
        return self

    def bind_batch(self, batch_size: int) -> BlockFunction:
        """Return ``run_block`` for one thread and batch size, so that calls can share buffers."""
        return self.run_block

    def tabulate_readout(self, coef: FloatArray) -> ReadoutTable | None:
        """Return the exact step and ``features @ coef`` as one table, if the step is one."""
        return None

    def bind_readout(self, coef: FloatArray) -> ReadoutStep:
        """Return one exact step that outputs ``features @ coef``. Its states are not random."""

        def run_step(states: FloatArray, inputs: FloatArray) -> tuple[FloatArray, FloatArray]:
            features, states = self.run_block(self.backend.to_device(states), inputs[None], None)
            return features[0] @ coef, self.backend.to_host(states)

        return run_step


class _WrappingRunner(Runner):
    """Changes the inputs of another runner, and is scheduled like it."""

    def __init__(self, inner: Runner) -> None:
        self._inner = inner
        self.initial_state = inner.initial_state
        self.distant_state = inner.distant_state
        self.max_batch_size = inner.max_batch_size
        self.block_rows = inner.block_rows
        self.tolerance = inner.tolerance
        self.uses_blas_threads = inner.uses_blas_threads
        self.is_exclusive = inner.is_exclusive
        self.is_random = inner.is_random
        self.has_random_states = inner.has_random_states
        self.has_errors = inner.has_errors
        self.backend = inner.backend


class AffineInputRunner(_WrappingRunner):
    """Applies one copy's ``input_weights``, a gain and an offset for each channel."""

    def __init__(self, inner: Runner, input_weights: FloatArray, limit: float) -> None:
        super().__init__(inner)
        self.step_overhead = inner.step_overhead
        self._map_inputs = partial(apply_input_weights, input_weights, limit)

    def run_block(
        self, states: Array, inputs: FloatArray, rng: np.random.Generator | None
    ) -> tuple[FloatArray, Array]:
        return self._inner.run_block(states, self._map_inputs(inputs), rng)

    def bind_batch(self, batch_size: int) -> BlockFunction:
        run_block = self._inner.bind_batch(batch_size)
        return lambda states, inputs, rng: run_block(states, self._map_inputs(inputs), rng)

    def bind_readout(self, coef: FloatArray) -> ReadoutStep:
        run_step = bind_copies([self._inner], coef)
        return lambda states, inputs: run_step(states, self._map_inputs(inputs))


def bind_copies(runners: Sequence[Runner], coef: FloatArray) -> ReadoutStep:
    """Return one exact step of all copies, which outputs ``features @ coef``."""
    by_copy = list(zip(runners, coef.reshape(len(runners), -1), strict=True))
    tables = [table for runner, row in by_copy if (table := runner.tabulate_readout(row))]
    if len(tables) == len(runners):
        return bind_tables(tables)
    return combine_copies(
        [split_batches(runner.bind_readout(row), runner.max_batch_size) for runner, row in by_copy]
    )


def apply_input_weights(input_weights: FloatArray, limit: float, inputs: FloatArray) -> FloatArray:
    """Return gain * inputs + offset for inputs (..., channels), without rounding past ``limit``."""
    gains, offsets = input_weights
    return np.asarray(np.clip(gains * inputs + offsets, -limit, limit))


class FeedbackRunner(_WrappingRunner):
    """Replaces each input u by clip(u + matrix @ previous features, -1, 1).

    The pending feedback, one value per channel, is stored at the end of each state.
    """

    def __init__(self, inner: Runner, matrix: FloatArray) -> None:
        super().__init__(inner)
        self._matrix = matrix
        no_feedback = np.zeros(len(matrix), inner.initial_state.dtype)
        self.initial_state = np.concatenate([inner.initial_state, no_feedback])
        self.distant_state = np.concatenate([inner.distant_state, no_feedback])
        # A closed loop can amplify a difference that had become tiny, so it is never chunked.
        self.tolerance = 0.0

    def run_block(
        self, states: Array, inputs: FloatArray, rng: np.random.Generator | None
    ) -> tuple[FloatArray, Array]:
        backend = self.backend
        n_channels = len(self._matrix)
        feedback = backend.to_host(states[:, -n_channels:])
        states = states[:, :-n_channels]
        run_step = self._inner.bind_batch(states.shape[0])
        outputs = []
        for step in inputs:
            step_inputs = np.clip(step + feedback, -1, 1)[None]
            features, states = run_step(states, step_inputs, rng)
            feedback = (features[0, :, 0] if self.has_errors else features[0]) @ self._matrix.T
            outputs.append(features)
        states = backend.xp.concat([states, backend.to_device(feedback)], axis=1)
        return np.concatenate(outputs), states


def check_feedback(feedback: ArrayLike, n_features: int) -> None:
    """Require a number, or a matrix with a column for each feature of one copy."""
    values = as_finite_parameter("feedback", feedback)
    if values.ndim and values.shape[1:] != (n_features,):
        raise ParameterConflictError(
            f"feedback must be a number or have shape (channels, {n_features}), "
            f"got {values.shape}.",
            "feedback",
        )


def sample_feedback(
    feedback: ArrayLike, shape: tuple[int, int, int], rng: np.random.Generator
) -> FloatArray | None:
    """Return matrices of ``shape`` (copies, channels, features), or None if ``feedback`` is 0."""
    values = np.asarray(feedback, float)
    if values.shape not in ((), shape[1:]):
        raise ParameterError(
            f"feedback must be a number or have shape {shape[1:]}, got {values.shape}.", "feedback"
        )
    if not values.any():
        return None
    if values.ndim:
        return np.stack([values] * shape[0])
    rows = rng.normal(size=shape)
    return np.asarray(values * rows / np.linalg.norm(rows, axis=-1, keepdims=True))
