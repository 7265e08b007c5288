"""Run a fitted model over observed values, without refitting."""

from collections.abc import Iterator
from enum import Flag, auto
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.reservoir.core.forecasting.correction.prediction import (
    compute_states_at,
    predict_corrections,
)
from ketfit.reservoir.core.forecasting.linear.filter import FilterBank
from ketfit.reservoir.core.forecasting.linear.mixture import build_windows
from ketfit.reservoir.core.forecasting.model import History, Model, select_origins
from ketfit.reservoir.core.forecasting.preprocessing import outliers
from ketfit.reservoir.core.forecasting.preprocessing.covariates import expand_covariates
from ketfit.reservoir.core.forecasting.preprocessing.preprocessor import standardize_values
from ketfit.reservoir.core.forecasting.volatility import track_volatility

_MAX_CHUNK_STEPS = 4096
_MAX_CHUNK_ENTRIES = 2**22


class Needs(Flag):
    """What a backtest reads. Each takes a pass of the reservoirs over the values."""

    STATES = auto()  # the reservoirs' states at each origin
    ERRORS = auto()  # the one-step predictions, and the volatility


class Chunk(NamedTuple):
    """The part of a backtest whose origins are ``origins[indices]``."""

    indices: slice
    history: History  # at each of them
    predictions: FloatArray  # (origins, columns): of z, one step ahead


def extend_history(model: Model, history: History, values: FloatArray, exog: FloatArray) -> History:
    """Return the history after observing ``values`` (steps, columns)."""
    for start in range(0, len(values), _MAX_CHUNK_STEPS):
        rows = slice(start, start + _MAX_CHUNK_STEPS)
        history = _observe_values(
            model, history, values[rows], exog[rows], np.arange(0), Needs.ERRORS
        )[0]
    return history


def iterate_origins(
    model: Model,
    history: History,
    values: FloatArray,
    exog: FloatArray,
    origins: IntArray,
    needs: Needs,
) -> Iterator[Chunk]:
    """Yield the history after each number ``origins`` of ``values``, in chunks."""
    n_entries = history["smoothers"].size + history["windows"].size
    chunk_steps = min(_MAX_CHUNK_STEPS, 1 + _MAX_CHUNK_ENTRIES // n_entries)
    # The step after the last origin is predicted, but not observed.
    values = np.vstack([values[: origins[-1]], np.full(values.shape[1], np.nan)])
    for start in range(0, len(values), chunk_steps):
        rows = slice(start, min(start + chunk_steps, len(values)))
        indices = slice(*np.searchsorted(origins, [rows.start, rows.stop]))
        counts = origins[indices] - start
        history, histories, predictions = _observe_values(
            model, history, values[rows], exog[rows], counts, needs
        )
        if len(counts):
            yield Chunk(indices, histories, predictions[counts])


def _observe_values(
    model: Model,
    history: History,
    values: FloatArray,
    exog: FloatArray,
    counts: IntArray,
    needs: Needs,
) -> tuple[History, History, FloatArray]:
    """Return the history at the end, that after each of ``counts``, and each step's prediction."""
    step = int(history["n_steps"][0])
    standardized = _standardize_columns(model, values, exog, step)
    outlier_states = _filter_columns(model, history["outliers"][0], standardized)
    cleaned = np.where(np.isnan(values), np.nan, outlier_states[1:, :, outliers.CLEANED])

    bank = FilterBank(model["filters"], 1)
    buffer = np.concatenate([history["windows"][0].T[::-1], cleaned], dtype=float)
    buffer = np.ascontiguousarray(buffer)
    rows = np.append(counts, len(values))
    predictions, smoothers = bank.observe_values(
        buffer[..., None], history["smoothers"][0], step, rows
    )
    windows = build_windows(buffer, bank.width)[bank.width - 1 :]
    arguments = (model["signal"], model["corrections"], windows[:-1], history["states"])
    states = compute_states_at(*arguments, rows) if Needs.STATES in needs else []
    final_states = [state[-1:] for state in states]
    if Needs.ERRORS in needs:
        offsets, final_states = predict_corrections(*arguments)
        predictions += offsets

    errors = (cleaned - predictions).T
    by_column = zip(model["volatilities"], history["volatility"][0], errors, strict=True)
    volatility = np.stack([track_volatility(*items) for items in by_column], axis=1)
    histories = History(
        n_steps=step + rows,
        windows=windows[rows],
        lowest=np.fmin.accumulate(np.vstack([history["lowest"], values]))[rows],
        highest=np.fmax.accumulate(np.vstack([history["highest"], values]))[rows],
        outliers=outlier_states[rows],
        smoothers=smoothers,
        volatility=volatility[rows],
        states=states,
    )
    final_history = select_origins(histories, np.array([-1]))
    final_history["states"] = final_states
    return final_history, select_origins(histories, np.arange(len(counts))), predictions


def _standardize_columns(
    model: Model, values: FloatArray, exog: FloatArray, first_step: int
) -> FloatArray:
    steps = first_step + np.arange(len(values))
    regressors = expand_covariates(model["covariates"], exog)
    return np.column_stack(
        [
            standardize_values(preprocessor, column, steps, regressors)
            for preprocessor, column in zip(model["preparations"], values.T, strict=True)
        ]
    )


def _filter_columns(model: Model, states: FloatArray, standardized: FloatArray) -> FloatArray:
    """Return the outlier filters' states (steps + 1, columns, state size), from ``states``."""
    by_column = zip(model["preparations"], states, standardized.T, strict=True)
    new_states = [
        outliers.filter_outliers(preprocessor["outlier_rule"], state, column)
        for preprocessor, state, column in by_column
    ]
    return np.concatenate([states[None], np.stack(new_states, axis=1)])
