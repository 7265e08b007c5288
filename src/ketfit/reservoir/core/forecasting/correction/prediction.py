"""Apply fitted corrections, to a run of observed values or one step at a time in closed loop.

A window is the latest values of every column, newest first, with shape (..., columns, width).
A reservoir's state lags its window by the newest value.
"""

import math
from collections.abc import Sequence
from typing import Protocol, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.reservoir.core.forecasting.correction.signal import (
    FADE_STEPS,
    Signal,
    compute_fade,
    compute_signal_lags,
    saturate_signal,
    scale_signal,
)
from ketfit.reservoir.core.readout import ReadoutStep
from ketfit.reservoir.core.sequences import Sequences


class StreamingReservoir(Protocol):
    """The methods of a reservoir estimator that forecasting calls."""

    n_features_out_: int

    def fit(self, X: FloatArray) -> object: ...

    def fit_transform(self, X: FloatArray) -> ArrayLike: ...

    def _is_valid_state(self, row: FloatArray) -> bool | None: ...

    def _stream_features(
        self, sequences: Sequences, state: FloatArray | None
    ) -> tuple[FloatArray, FloatArray]: ...

    def _bind_readout(self, coef: FloatArray, is_exact: bool) -> ReadoutStep: ...


# Model files store the keys of the next two classes.
class Member(TypedDict):
    reservoir: StreamingReservoir
    channels: list[int]  # the columns of the series that it receives
    coef: FloatArray


class Correction(TypedDict):
    members: list[Member]
    lag_coef: FloatArray
    intercept: float
    limit: float
    weight: float  # the shrinkage weight, which the coefficients already include


def list_members(corrections: Sequence[Correction]) -> list[Member]:
    """Return the members of every column's correction, in the order of a history's states."""
    return [member for correction in corrections for member in correction["members"]]


def is_active(corrections: Sequence[Correction]) -> bool:
    return any(correction["weight"] for correction in corrections)


def create_initial_states(corrections: Sequence[Correction]) -> list[FloatArray]:
    """Return each reservoir's state after one input at the center of its range."""
    return [
        _stream_member(member, np.zeros((1, max(member["channels"]) + 1)), np.ones(1, int), None)[1]
        for member in list_members(corrections)
    ]


def predict_corrections(
    signal: Signal,
    corrections: Sequence[Correction],
    windows: FloatArray,
    states: Sequence[FloatArray],
) -> tuple[FloatArray, list[FloatArray]]:
    """Return the correction after each of one path's consecutive windows, and the new states."""
    offsets = np.zeros(windows.shape[:2])
    new_states = list(states)
    if not (is_active(corrections) and len(windows)):
        return offsets, new_states
    lags = compute_signal_lags(signal, windows, len(corrections[0]["lag_coef"]))
    fades = compute_fade(signal, scale_signal(signal, windows, FADE_STEPS).mT).min(axis=1)
    for index, column, member in _list_active_members(corrections):
        lengths = np.array([len(windows)])
        features, new_states[index] = _stream_member(member, lags[..., 0], lengths, states[index])
        offsets[:, column] += features @ member["coef"]
    return _Combiner(corrections).combine_terms(offsets, lags, fades), new_states


def compute_states_at(
    signal: Signal,
    corrections: Sequence[Correction],
    windows: FloatArray,
    states: Sequence[FloatArray],
    counts: IntArray,
) -> list[FloatArray]:
    """Return each reservoir's state after each number ``counts`` of ``windows``, as rows."""
    inputs = compute_signal_lags(signal, windows, 1)[..., 0]
    results = [state.repeat(len(counts), axis=0) for state in states]
    # A reservoir's call takes longer than its steps. So every stride-th count is reached in turn,
    # and those then advance to the others as one batch.
    stride = math.isqrt(len(counts))
    for index, _, member in _list_active_members(corrections):
        result = results[index]
        state = states[index]
        position = 0
        for row in range(0, len(counts), stride):
            if counts[row] > position:
                lengths = counts[row : row + 1] - position
                state = _stream_member(member, inputs[position : counts[row]], lengths, state)[1]
            position = counts[row]
            result[row] = state[0]
        for offset in range(1, stride):
            rows = np.arange(offset, len(counts), stride)
            steps = np.concatenate(
                list(map(np.arange, counts[rows - 1], counts[rows], strict=True))
            )
            lengths = counts[rows] - counts[rows - 1]
            result[rows] = _stream_member(member, inputs[steps], lengths, result[rows - 1])[1]
    return results


class CorrectionLoop:
    """The corrections of a batch of paths in closed loop. ``is_exact`` omits shot noise."""

    def __init__(
        self,
        signal: Signal,
        corrections: Sequence[Correction],
        windows: FloatArray,
        states: Sequence[FloatArray],
        is_exact: bool,
    ) -> None:
        self._signal = signal
        self._combiner = _Combiner(corrections)
        members = _list_active_members(corrections)
        self._states = [states[index] for index, _, _ in members]
        self._readouts = [
            (
                column,
                member["channels"],
                member["reservoir"]._bind_readout(member["coef"], is_exact),
            )
            for _, column, member in members
        ]
        # Both lack the newest value, which the first step adds.
        earlier = windows[..., 1:]
        self._lags = compute_signal_lags(signal, earlier, len(corrections[0]["lag_coef"]) - 1)
        self._fades = list(
            compute_fade(signal, scale_signal(signal, earlier, FADE_STEPS - 1).mT).swapaxes(0, 1)
        )

    def predict_step(self, windows: FloatArray) -> FloatArray:
        """Receive the newest of ``windows`` (paths, columns, 2). Returns (paths, columns)."""
        scaled = scale_signal(self._signal, windows, 1)
        lags = np.concatenate([saturate_signal(scaled), self._lags], axis=-1)
        fades = [compute_fade(self._signal, scaled[..., 0]), *self._fades]
        self._lags = lags[..., :-1]
        self._fades = fades[:-1]
        inputs = lags[..., 0]
        offsets = np.zeros(inputs.shape)
        for index, (column, channels, run_step) in enumerate(self._readouts):
            outputs, self._states[index] = run_step(self._states[index], inputs[:, channels])
            offsets[:, column] += outputs
        return self._combiner.combine_terms(offsets, lags, np.minimum.reduce(fades))

    def truncate_paths(self, n_paths: int) -> None:
        self._states = [state[:n_paths] for state in self._states]
        self._lags = self._lags[:n_paths]
        self._fades = [fade[:n_paths] for fade in self._fades]


class _Combiner:
    def __init__(self, corrections: Sequence[Correction]) -> None:
        self._lag_coefs = np.array([correction["lag_coef"] for correction in corrections])
        self._intercepts = np.array([correction["intercept"] for correction in corrections])
        self._limits = np.array([correction["limit"] for correction in corrections])
        self._sources = [
            sorted({column}.union(*(member["channels"] for member in correction["members"])))
            for column, correction in enumerate(corrections)
        ]

    def combine_terms(self, outputs: FloatArray, lags: FloatArray, fades: FloatArray) -> FloatArray:
        """Add the lags' terms to ``outputs`` (rows, columns), then limit and fade the sum."""
        offsets = outputs + np.vecdot(lags, self._lag_coefs) + self._intercepts
        offsets = np.minimum(np.maximum(offsets, -self._limits), self._limits)
        if fades.min() < 1:
            offsets *= np.column_stack([fades[:, sources].min(axis=1) for sources in self._sources])
        return np.asarray(offsets)


def _list_active_members(corrections: Sequence[Correction]) -> list[tuple[int, int, Member]]:
    """Return each member's index and column. One with zero weight is never run."""
    members = [
        (column, member)
        for column, correction in enumerate(corrections)
        for member in correction["members"]
    ]
    return [
        (index, column, member)
        for index, (column, member) in enumerate(members)
        if corrections[column]["weight"]
    ]


def _stream_member(
    member: Member, inputs: FloatArray, lengths: IntArray, states: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    sequences = Sequences(inputs[:, member["channels"]], lengths, "list")
    return member["reservoir"]._stream_features(sequences, states)
