"""Run the linear filters of all columns, on observed values or in closed loop.

A filter's forecast is a weighted sum of the latest values, plus the weighted forecasts of its
smoothers. Values are held in a buffer (steps, columns, paths), oldest first.
"""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import kernel
from ketfit.reservoir.core.forecasting.linear.smoothing import (
    N_SCALAR_STATES,
    WEIGHT,
    predict_smoothers,
    update_smoothers,
)

# An unstable filter's values stop here, far beyond the bounds of a forecast.
_MAX_VALUE = 1e30


class Filter(TypedDict):
    """Model files store these keys."""

    weights: FloatArray  # (columns, width), newest first
    intercept: float
    smoothers: FloatArray  # (N_PARAMETERS, smoothers)
    seasons: IntArray  # (2,), of the smoothers


class FilterBank:
    """The filters of all columns, as arrays for ``n_paths`` paths."""

    def __init__(self, filters: Sequence[Filter], n_paths: int) -> None:
        weights = np.array([column["weights"] for column in filters], float)
        self.width = weights.shape[2]
        self._terms = np.ascontiguousarray(np.argwhere(weights))
        self._coefs = weights[weights != 0]
        self._intercepts = np.array([column["intercept"] for column in filters], float)
        self._seasons = np.array([column["seasons"] for column in filters], np.int64)
        smoothers = np.array([column["smoothers"] for column in filters], float)
        self._parameters = smoothers.repeat(n_paths, axis=2)

    def observe_values(
        self, buffer: FloatArray, state: FloatArray, step: int, snapshot_steps: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Run one path over ``buffer[width:]``, whose NaN are replaced by their predictions.

        ``state`` (columns, state size, smoothers) is that at time ``step``. Returns the
        predictions (steps, columns), and the state after each number ``snapshot_steps`` of values.
        """
        inputs = buffer[self.width :]
        predictions = np.empty(inputs.shape)
        snapshots = np.empty((len(snapshot_steps), *state.shape))
        arrays = (buffer, np.array(state, float, order="C"), inputs, predictions)
        self._run(*arrays, step, False, snapshot_steps, snapshots)
        return predictions[..., 0], snapshots

    def run_closed_loop(
        self, buffer: FloatArray, state: FloatArray, step: int, innovations: FloatArray
    ) -> None:
        """Fill ``buffer[width:]`` with each prediction plus its innovation, and update ``state``.

        ``state`` is from ``arrange_states``, and has advanced by ``step`` steps since.
        """
        arrays = (buffer, state, innovations, np.empty(innovations.shape))
        self._run(*arrays, step, True, np.empty(0, np.int64), np.empty((0, *state.shape)))

    def arrange_states(self, states: FloatArray, n_steps: IntArray) -> FloatArray:
        """Return ``states`` (paths, columns, state size, smoothers) for ``run_closed_loop``.

        The paths are at the times ``n_steps``, so their seasons are rotated to a common phase.
        """
        n_paths, n_columns, state_size, _ = states.shape
        rows = np.tile(np.arange(state_size), (n_paths, n_columns, 1))
        for column, seasons in enumerate(self._seasons):
            for start, season in zip(
                N_SCALAR_STATES + np.array([0, seasons[0]]), seasons, strict=True
            ):
                phases = (n_steps[:, None] + np.arange(season)) % season
                rows[:, column, start : start + season] = start + phases
        rotated = states[np.arange(n_paths)[:, None, None], np.arange(n_columns)[:, None], rows]
        return np.ascontiguousarray(np.moveaxis(rotated, 0, -1), float)

    def _run(self, *arguments: object) -> None:
        _run_filters(
            self._terms, self._coefs, self._intercepts, self._parameters, self._seasons, *arguments
        )


@kernel
def _run_filters(
    terms: IntArray,
    coefs: FloatArray,
    intercepts: FloatArray,
    parameters: FloatArray,
    seasons: IntArray,
    buffer: FloatArray,
    state: FloatArray,
    inputs: FloatArray,
    predictions: FloatArray,
    step: int,
    is_closed_loop: bool,
    snapshot_steps: IntArray,
    snapshots: FloatArray,
) -> None:
    n_steps, n_columns, n_paths = inputs.shape
    width = len(buffer) - n_steps
    forecasts = np.empty((n_columns, state.shape[2]))
    n_snapshots = 0
    for t in range(n_steps + 1):
        while n_snapshots < len(snapshot_steps) and snapshot_steps[n_snapshots] == t:
            snapshot = snapshots[n_snapshots].ravel()
            for index, entry in enumerate(state.ravel()):
                snapshot[index] = entry
            n_snapshots += 1
        if t == n_steps:
            break
        for column in range(n_columns):
            prediction = predictions[t, column]
            prediction[:] = intercepts[column]
            predict_smoothers(
                parameters[column], seasons[column], state[column], step + t, forecasts[column]
            )
            for start in range(0, state.shape[2], n_paths):
                weight = parameters[column, WEIGHT, start]
                forecast = forecasts[column, start:]
                for path in range(n_paths):
                    prediction[path] += weight * forecast[path]
        for term in range(len(coefs)):
            prediction = predictions[t, terms[term, 0]]
            lagged = buffer[width + t - 1 - terms[term, 2], terms[term, 1]]
            coef = coefs[term]
            for path in range(n_paths):
                prediction[path] += coef * lagged[path]
        for column in range(n_columns):
            prediction = predictions[t, column]
            values = buffer[width + t, column]
            for path in range(n_paths):
                value = inputs[t, column, path]
                if is_closed_loop:
                    value += prediction[path]
                value = prediction[path] if np.isnan(value) else value
                values[path] = min(max(value, -_MAX_VALUE), _MAX_VALUE)
            for start in range(0, state.shape[2], n_paths):
                errors = forecasts[column, start:]
                for path in range(n_paths):
                    errors[path] = values[path] - errors[path]
            update_smoothers(
                parameters[column], seasons[column], state[column], step + t, forecasts[column]
            )
