"""A fitted forecasting model, and its state at the end of a series."""

from typing import TypedDict

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.reservoir.core.forecasting.correction.prediction import Correction, list_members
from ketfit.reservoir.core.forecasting.correction.signal import Signal, compute_signal_lags
from ketfit.reservoir.core.forecasting.linear.filter import Filter
from ketfit.reservoir.core.forecasting.preprocessing.covariates import CovariateBasis
from ketfit.reservoir.core.forecasting.preprocessing.preprocessor import Preprocessor
from ketfit.reservoir.core.forecasting.volatility import Volatility


# Model files store the keys of both classes.
class Model(TypedDict):
    """Each list has an entry for each column."""

    covariates: CovariateBasis
    preparations: list[Preprocessor]
    filters: list[Filter]
    signal: Signal
    corrections: list[Correction]
    volatilities: list[Volatility]


class History(TypedDict):
    """The state at one or more origins. The reservoirs lag it by the newest value."""

    n_steps: IntArray  # (origins,)
    windows: FloatArray  # (origins, columns, width): the latest z, newest first
    lowest: FloatArray  # (origins, columns): the minimum of the observed values
    highest: FloatArray
    outliers: FloatArray  # (origins, columns, state size)
    smoothers: FloatArray  # (origins, columns, state size, smoothers)
    volatility: FloatArray  # (origins, columns, state size)
    states: list[FloatArray]  # of each reservoir, with one row per origin


def select_origins(history: History, indices: IntArray) -> History:
    return History(
        n_steps=history["n_steps"][indices],
        windows=history["windows"][indices],
        lowest=history["lowest"][indices],
        highest=history["highest"][indices],
        outliers=history["outliers"][indices],
        smoothers=history["smoothers"][indices],
        volatility=history["volatility"][indices],
        states=[state[indices] for state in history["states"]],
    )


def compute_recent_inputs(model: Model, history: History) -> list[FloatArray]:
    """Return each member's inputs that ``history`` retains: (steps, channels), oldest first."""
    (window,) = history["windows"]
    signal = np.flip(compute_signal_lags(model["signal"], window, window.shape[1] - 1).T, axis=0)
    return [signal[:, member["channels"]] for member in list_members(model["corrections"])]
