"""Run a ``CircuitReservoir`` on a device, with long sequences split into overlapping segments."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterError
from ketfit._core.memory import check_memory
from ketfit._core.validation import check_integer
from ketfit.reservoir.circuits.dynamic import DynamicCircuitBuilder
from ketfit.reservoir.core.feature_map import FeatureMap, count_washout_steps
from ketfit.reservoir.core.sequences import Sequences
lazy from ketfit.hardware import Batch, Device
lazy from ketfit.hardware.readout_mitigation import apply_corrections

DEFAULT_MAX_STEPS = 1000
# A tenth of the standard error of 10,000 shots.
DEFAULT_SEGMENT_TOLERANCE = 1e-3

_PROBE_LENGTHS = (32, 128, 512)
_N_PROBE_SEGMENTS = 16
# A segment is padded to the length of another, whose circuit it shares, from this fraction of it.
_MIN_LENGTH_FRACTION = 0.9


class _Segment(NamedTuple):
    inputs: FloatArray  # (steps, channels), scaled
    n_overlapping: int  # the first steps, whose outcomes are discarded
    first_row: int  # in the features, of the step after those


@dataclass(frozen=True)
class SegmentPlan:
    """Circuits of at most ``max_steps``, in which each kept step follows ``window - 1`` others."""

    builder: DynamicCircuitBuilder
    exact_map: FeatureMap  # without shots
    probe: FloatArray  # inputs on which to measure the window's error
    fixed_window: int | None = None
    max_steps: int = DEFAULT_MAX_STEPS
    tol: float = DEFAULT_SEGMENT_TOLERANCE

    def __post_init__(self) -> None:
        check_integer("max_steps", self.max_steps)
        if (self.fixed_window or 0) > self.max_steps:
            raise ParameterError(
                f"window can be at most max_steps={self.max_steps}, got {self.fixed_window}.",
                "window",
                "max_steps",
            )

    @property
    def window(self) -> int:
        if self.fixed_window:
            return self.fixed_window
        return min(count_washout_steps(self._error_curve, self.tol) + 1, self._max_window)

    @property
    def window_error(self) -> float:
        """The RMS change of the features if only the last ``window`` inputs are applied."""
        return float(self._error_curve[min(self.window, len(self._error_curve)) - 1])

    def list_batches(self, sequences: Sequences, histories: FloatArray | None) -> list[Batch]:
        """Return one batch for each circuit length, with rows by copy and then segment."""
        return self._build_batches(self._group_segments(sequences, histories))

    def count_circuits(self, sequences: Sequences) -> dict[int, int]:
        """Return the number of circuits in ``list_batches``, by their number of steps."""
        groups = self._group_segments(sequences, None)
        return {len(group[0].inputs): len(group) * len(self.builder.weights) for group in groups}

    def measure_features(
        self, sequences: Sequences, histories: FloatArray | None, device: Device, shots: int | None
    ) -> FloatArray:
        """``histories`` has each sequence's earlier scaled inputs, after NaN for missing ones."""
        instrument = self.builder.instrument
        n_copies = len(self.builder.weights)
        groups = self._group_segments(sequences, histories)
        results = device.marginal_frequencies(
            self._build_batches(groups), instrument.n_readout, shots
        )
        features = np.empty((len(sequences.steps), n_copies, len(instrument.labels)))
        for segments, frequencies in zip(groups, results, strict=True):
            if device.mitigate_readout:  # the readout was fitted with the model's readout errors
                frequencies = apply_corrections(frequencies, self._list_confusion_matrices())
            values = frequencies @ instrument.outcome_values.T
            values = values.reshape(n_copies, len(segments), *values.shape[1:])
            for index, (inputs, n_overlapping, first_row) in enumerate(segments):
                kept = values[:, index, n_overlapping : len(inputs)].swapaxes(0, 1)
                features[first_row : first_row + len(kept)] = kept
        return features.reshape(len(features), -1)

    @property
    def _max_window(self) -> int:
        return min(self.max_steps // 2 + 1, _PROBE_LENGTHS[-1])

    @cached_property
    def _error_curve(self) -> FloatArray:
        """Return the RMS feature error at each step of a segment that starts within a sequence."""
        for length in _PROBE_LENGTHS:
            steps = self.probe[np.arange(4 * length) % len(self.probe)]
            expected = self.exact_map.compute_features(
                Sequences(steps, np.array([len(steps)]), "single")
            )
            starts = np.linspace(length, 3 * length, _N_PROBE_SEGMENTS).astype(int)
            rows = starts[:, None] + np.arange(length)
            actual = self.exact_map.compute_features(
                Sequences(steps[rows.ravel()], np.full(len(starts), length), "batch")
            )
            squares = (actual.reshape(*rows.shape, -1) - expected[rows]) ** 2
            curve: FloatArray = np.sqrt(squares.mean(axis=(0, 2)))
            if length >= (self.fixed_window or self._max_window):
                break
            if not self.fixed_window and curve[-1] <= self.tol:
                break
        return curve

    def _list_confusion_matrices(self) -> dict[int, FloatArray]:
        instrument = self.builder.instrument
        errors = instrument.noise.readout_error[: instrument.n_readout]
        return {
            bit: np.array([[1 - false_one, false_zero], [false_one, 1 - false_zero]])
            for bit, (false_one, false_zero) in enumerate(errors)
        }

    def _check_window_error(self) -> None:
        if not self.fixed_window and self.window_error > self.tol:
            raise ParameterError(
                f"The series must be split or resumed, but even window={self.window} changes the "
                f"features by {self.window_error:.2g}, above tol={self.tol:g}, because the memory "
                "fades slowly. Increase max_steps or tol, or set window explicitly.",
                "window",
                "max_steps",
                "tol",
            )

    def _split_sequence(
        self, inputs: FloatArray, history: FloatArray, first_row: int
    ) -> Iterator[_Segment]:
        """Yield the fewest segments, of equal lengths, that cover ``inputs``."""
        if not len(history) and len(inputs) <= self.max_steps:
            yield _Segment(inputs, 0, first_row)
            return
        overlap = self.window - 1
        if len(history) > overlap or len(history) + len(inputs) > self.max_steps:
            self._check_window_error()
        history = history[max(0, len(history) - overlap) :]
        steps = np.concatenate([history, inputs])
        n_segments = max(1, -(-(len(steps) - overlap) // (self.max_steps - overlap)))
        stride = -(-(len(steps) - overlap) // n_segments)
        for start in (index * stride for index in range(n_segments)):
            n_overlapping = overlap if start else len(history)
            row = first_row + start + n_overlapping - len(history)
            yield _Segment(steps[start : start + stride + overlap], n_overlapping, row)

    def _group_segments(
        self, sequences: Sequences, histories: FloatArray | None
    ) -> list[list[_Segment]]:
        """Return groups of segments that share a circuit. The first of each is the longest."""
        inputs = np.split(self.exact_map.scaling(sequences.steps), sequences.starts[1:])
        segments: list[_Segment] = []
        for index in np.flatnonzero(sequences.lengths):
            history = inputs[index][:0] if histories is None else histories[index]
            history = history[np.isfinite(history[:, 0])]
            segments += self._split_sequence(inputs[index], history, sequences.starts[index])
        groups: list[list[_Segment]] = []
        for segment in sorted(segments, key=lambda segment: -len(segment.inputs)):
            if not groups or len(segment.inputs) < _MIN_LENGTH_FRACTION * len(groups[-1][0].inputs):
                groups.append([])
            groups[-1].append(segment)
        return groups

    def _build_batches(self, groups: list[list[_Segment]]) -> list[Batch]:
        builder = self.builder
        n_copies = len(builder.weights)
        n_steps = sum(len(segments) * len(segments[0].inputs) for segments in groups)
        check_memory(
            f"Storing the angles of {n_steps:,} steps in {n_copies:,} copies",
            20.0 * n_steps * n_copies * builder.n_angles,
            "Pass the steps to stream in chunks.",
        )
        batches = []
        for segments in groups:
            inputs = np.zeros((len(segments), *segments[0].inputs.shape))
            for padded, segment in zip(inputs, segments, strict=True):
                padded[: len(segment.inputs)] = segment.inputs
            values = np.empty((n_copies, len(segments), inputs.shape[1] * builder.n_angles))
            for copy in range(n_copies):
                values[copy] = builder.compute_pulse_angles(copy, inputs)
            rows = values.reshape(n_copies * len(segments), -1)
            batches.append(Batch(builder.build_template(inputs.shape[1]), rows))
        return batches
