"""Run a fitted model in closed loop, on its own predictions."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.reservoir.core.forecasting.correction.prediction import (
    Correction,
    CorrectionLoop,
    is_active,
)
from ketfit.reservoir.core.forecasting.correction.signal import Signal
from ketfit.reservoir.core.forecasting.linear.filter import Filter, FilterBank
from ketfit.reservoir.core.forecasting.model import History, Model


class LoopState(NamedTuple):
    """The fields of a ``History`` that the dynamics of z depend on."""

    n_steps: IntArray
    windows: FloatArray
    smoothers: FloatArray
    states: list[FloatArray]


class Rollout:
    """``n_repeats`` consecutive paths from each origin of ``state``.

    It holds only the current state, so its memory does not grow with the steps.
    ``is_exact`` omits the reservoirs' shot noise.
    """

    def __init__(
        self,
        filters: Sequence[Filter],
        signal: Signal,
        corrections: Sequence[Correction],
        state: LoopState,
        n_repeats: int,
        is_exact: bool,
    ) -> None:
        self._filters = filters
        self._bank = FilterBank(filters, len(state.n_steps) * n_repeats)
        smoothers = self._bank.arrange_states(state.smoothers, state.n_steps)
        self._smoothers = smoothers.repeat(n_repeats, axis=-1)
        self._latest = np.asarray(state.windows, float).T[::-1].repeat(n_repeats, axis=-1)
        self._step = 0
        self._corrections = None
        if is_active(corrections):
            states = [rows.repeat(n_repeats, axis=0) for rows in state.states]
            self._corrections = CorrectionLoop(
                signal, corrections, self._latest[::-1].T, states, is_exact
            )

    @classmethod
    def from_history(cls, model: Model, history: History, n_repeats: int, is_exact: bool) -> Self:
        state = LoopState(
            history["n_steps"], history["windows"], history["smoothers"], history["states"]
        )
        return cls(
            model["filters"], model["signal"], model["corrections"], state, n_repeats, is_exact
        )

    def advance_paths(self, innovations: FloatArray) -> FloatArray:
        """Return the next z, each prediction plus its innovation: (steps, columns, paths)."""
        width = len(self._latest)
        buffer = np.empty((width + len(innovations), *innovations.shape[1:]))
        buffer[:width] = self._latest
        state = self._smoothers.reshape(*self._smoothers.shape[:2], -1)
        if self._corrections is None:
            self._bank.run_closed_loop(buffer, state, self._step, innovations)
        else:
            for t in range(len(innovations)):
                rows = buffer[t : width + t + 1]
                inputs = innovations[t : t + 1].copy()
                inputs += self._corrections.predict_step(rows[-2:-4:-1].T).T
                self._bank.run_closed_loop(rows, state, self._step + t, inputs)
        self._step += len(innovations)
        self._latest = buffer[-width:].copy()
        return buffer[width:]

    def truncate_paths(self, n_paths: int) -> None:
        """Continue only the first ``n_paths``."""
        self._bank = FilterBank(self._filters, n_paths)
        self._smoothers = self._smoothers[..., :n_paths].copy()
        self._latest = self._latest[..., :n_paths]
        if self._corrections is not None:
            self._corrections.truncate_paths(n_paths)


def run_point_forecast(model: Model, history: History, n_steps: int) -> FloatArray:
    """Return z without innovations, of shape (steps, columns, origins)."""
    innovations = np.zeros((n_steps, *history["lowest"].T.shape))
    return Rollout.from_history(model, history, 1, is_exact=False).advance_paths(innovations)
