"""The accepted layouts of sequences, and the one flat representation that the numerics use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.validation import as_finite, check_not_empty, check_target_present

# (steps,), (steps, channels), (sequences, steps, channels), or a list of sequences of any lengths.
type SequencesLike = ArrayLike
# One row per step, in the layout of the input: a list for a list, and else an array.
type SequenceOutput = FloatArray | list[FloatArray]

# A sampled stream's state ends with its step count, as two digits that are exact in float32.
COUNTER_SIZE = 2
COUNTER_BASE = 2**24


@dataclass(frozen=True)
class Sequences:
    """Concatenated sequences, and the layout in which the caller passed them."""

    steps: FloatArray  # (all steps, channels)
    lengths: IntArray
    layout: Literal["single", "batch", "list"]

    @property
    def n_channels(self) -> int:
        return int(self.steps.shape[1])

    @property
    def starts(self) -> IntArray:
        """The row of each sequence's first step."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def step_indices(self) -> IntArray:
        """Each step's index within its own sequence."""
        return np.arange(len(self.steps)) - np.repeat(self.starts, self.lengths)

    def restore_layout(self, rows: FloatArray) -> SequenceOutput:
        """Arrange one row per step in the layout of the input."""
        if self.layout == "list":
            return np.split(rows, np.cumsum(self.lengths)[:-1])
        if self.layout == "batch":
            return rows.reshape(len(self.lengths), -1, *rows.shape[1:])
        return rows

    def restore_inputs(self) -> SequenceOutput:
        """Return the steps in the layout of the input, without any column names."""
        return self.restore_layout(self.steps)

    def check_single(self) -> None:
        if len(self.lengths) > 1:
            raise ValueError(f"X must be one sequence, got {len(self.lengths)}.")


def is_sequence_list(values: object) -> TypeGuard[Sequence[Any]]:
    """A list of arrays is always several sequences. Nested lists are so only if they are ragged."""
    if not isinstance(values, list | tuple) or not values:
        return False
    if isinstance(values[0], list | tuple):
        return len({len(item) for item in values if hasattr(item, "__len__")}) > 1
    return bool(getattr(values[0], "ndim", 0))


def as_sequences(name: str, values: SequencesLike) -> Sequences:
    """Validate input in any of the layouts of ``SequencesLike``."""
    if is_sequence_list(values):
        sequences = _concatenate_list(name, values)
    else:
        array = as_finite(name, values)
        if array.ndim not in (1, 2, 3):
            raise ValueError(
                f"{name} must have shape (steps,), (steps, channels) or "
                f"(sequences, steps, channels), got {array.shape}."
            )
        if array.ndim == 3:
            n_sequences, length, n_channels = array.shape
            steps = array.reshape(n_sequences * length, n_channels)
            sequences = Sequences(steps, np.full(n_sequences, length), "batch")
        else:
            steps = array[:, None] if array.ndim == 1 else array
            sequences = Sequences(steps, np.array([len(array)]), "single")
    check_not_empty(name, sequences.steps, "step")
    return sequences


def _concatenate_list(name: str, values: Sequence[ArrayLike]) -> Sequences:
    arrays = [as_finite(f"{name}[{index}]", item) for index, item in enumerate(values)]
    arrays = [array[:, None] if array.ndim == 1 else array for array in arrays]
    for index, array in enumerate(arrays):
        if array.ndim != 2 or array.shape[1:] != arrays[0].shape[1:]:
            raise ValueError(
                f"Every sequence in {name} must have shape (steps, channels) with the same "
                f"channels, but the first has {arrays[0].shape} and item {index} {array.shape}."
            )
    return Sequences(np.concatenate(arrays), np.array([len(array) for array in arrays]), "list")


def as_targets(y: SequencesLike, inputs: Sequences) -> FloatArray:
    """Concatenate targets like ``inputs``, to shape (all steps,) or (all steps, targets)."""
    check_target_present(y)
    if inputs.layout == "single":
        arrays = [as_finite("y", y)]
    elif is_sequence_list(y):
        arrays = [as_finite(f"y[{index}]", item) for index, item in enumerate(y)]
    else:
        arrays = list(np.atleast_1d(as_finite("y", y)))
    shapes = [array.shape for array in arrays]
    row_shape = shapes[0][1:2] if shapes else ()
    expected_shapes = [(int(length), *row_shape) for length in inputs.lengths]
    if shapes != expected_shapes or not any(array.size for array in arrays):
        raise ValueError(
            f"y must have one value, or one row of values, for each step of X. X has "
            f"{len(inputs.lengths)} sequence(s) of length {inputs.lengths[:3].tolist()}, and y has "
            f"{len(arrays)} of shape {shapes[:3]} (at most three are shown)."
        )
    return np.concatenate(arrays)


def is_step_counter(digits: FloatArray) -> bool:
    """Return whether the last axis of ``digits`` holds step counts."""
    is_digit = (digits >= 0) & (digits < COUNTER_BASE) & (digits == np.floor(digits))
    return digits.shape[-1] == COUNTER_SIZE and bool(is_digit.all())


def advance_counters(digits: FloatArray, n_steps: IntArray | int) -> FloatArray:
    """Add ``n_steps`` to step counters of shape (sequences, COUNTER_SIZE)."""
    counts = digits @ np.array([COUNTER_BASE, 1.0]) + n_steps
    return np.column_stack(np.divmod(counts, COUNTER_BASE))


def as_states(state: ArrayLike, shape: tuple[int, int], allow_counter: bool = False) -> FloatArray:
    """Validate the ``state`` argument of a ``stream`` method."""
    states = as_finite("state", state)
    n_rows, size = shape
    has_counter = states.shape == (n_rows, size + COUNTER_SIZE)
    if states.shape != shape and not (
        allow_counter and has_counter and is_step_counter(states[:, size:])
    ):
        raise ValueError(
            f"state must have shape {shape}, one row per sequence, got {states.shape}. Pass the "
            "state that this model's stream returned, or None for the initial state."
        )
    return states
