"""Forecasts in the units of the data, from the end of a history or from a backtest's origins."""

from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import BoolArray, FloatArray, IntArray
from ketfit.reservoir.core.forecasting.correction.prediction import is_active
from ketfit.reservoir.core.forecasting.model import History, Model, select_origins
from ketfit.reservoir.core.forecasting.observation import Needs, iterate_origins
from ketfit.reservoir.core.forecasting.preprocessing.intermittent import compute_interval
from ketfit.reservoir.core.forecasting.restoration import Restorer
from ketfit.reservoir.core.forecasting.rollout import run_point_forecast
from ketfit.reservoir.core.forecasting.simulation import count_paths, simulate_statistics

# The simulated steps of all paths in a backtest, with a reservoir and without one.
_RESERVOIR_BUDGET = 40_000
_LINEAR_BUDGET = 4_000_000
_MIN_PATHS_PER_TAIL = 2

_FIRST_ROW = np.zeros(1, np.int64)


class Simulation(NamedTuple):
    """Statistics of the forecast distribution, each of shape (..., steps, columns)."""

    median: FloatArray
    mean: FloatArray
    lower: FloatArray
    upper: FloatArray


class Diagnostics(NamedTuple):
    clipped_mask: BoolArray  # (steps, columns): where the median reached its bound
    outlier_mask: BoolArray  # (columns,): whether the last value is discounted as an outlier


def forecast_median(
    model: Model, history: History, exog: FloatArray
) -> tuple[FloatArray, Diagnostics]:
    """Return the median for each row of ``exog``."""
    restorer = Restorer(model, history, exog, _FIRST_ROW)
    points, clipped_mask = restorer.restore_points(run_point_forecast(model, history, len(exog)))
    return restorer.compute_medians(points)[..., 0], _diagnose_forecast(restorer, clipped_mask)


def simulate_forecast(
    model: Model,
    history: History,
    residuals: FloatArray,
    exog: FloatArray,
    level: float,
    rng: np.random.Generator,
) -> tuple[Simulation, Diagnostics]:
    restorer = Restorer(model, history, exog, _FIRST_ROW)
    statistics, clipped_mask = _simulate_origins(
        model, history, residuals, restorer, len(exog), level, count_paths(level), rng
    )
    return Simulation(*statistics[:, 0]), _diagnose_forecast(restorer, clipped_mask)


def run_backtest(
    model: Model,
    history: History,
    values: FloatArray,
    exog: FloatArray,
    origins: IntArray,
    horizon: int,
) -> FloatArray:
    """Forecast after each number ``origins`` of ``values``: (origins, horizon, columns)."""
    forecasts = np.empty((len(origins), horizon, values.shape[1]))
    needs = Needs.STATES if horizon > 1 else Needs.ERRORS
    for chunk in iterate_origins(model, history, values, exog, origins, needs):
        predictions = chunk.predictions.T[None]
        if horizon > 1:
            predictions = run_point_forecast(model, chunk.history, horizon)
        restorer = Restorer(model, chunk.history, exog, origins[chunk.indices])
        medians = restorer.compute_medians(restorer.restore_points(predictions)[0])
        forecasts[chunk.indices] = np.moveaxis(medians, -1, 0)
    return forecasts


def simulate_backtest(
    model: Model,
    history: History,
    residuals: FloatArray,
    values: FloatArray,
    exog: FloatArray,
    origins: IntArray,
    horizon: int,
    level: float,
    rng: np.random.Generator,
) -> Simulation:
    """Like ``simulate_forecast`` at each origin, with fewer paths if there are many origins."""
    budget = _RESERVOIR_BUDGET if is_active(model["corrections"]) else _LINEAR_BUDGET
    max_paths = count_paths(level)
    min_paths = round(2 * _MIN_PATHS_PER_TAIL / (1 - level))
    n_paths = min(max(budget // (horizon * len(origins)), min_paths), max_paths) // 2 * 2
    statistics = np.empty((len(Simulation._fields), len(origins), horizon, values.shape[1]))
    # A batch takes no more memory than one forecast's interval.
    batch_size = max_paths // n_paths
    for chunk in iterate_origins(
        model, history, values, exog, origins, Needs.STATES | Needs.ERRORS
    ):
        indices = np.arange(len(origins))[chunk.indices]
        for batch in np.split(indices, range(batch_size, len(indices), batch_size)):
            histories = select_origins(chunk.history, batch - indices[0])
            restorer = Restorer(model, histories, exog, origins[batch])
            statistics[:, batch] = _simulate_origins(
                model, histories, residuals, restorer, horizon, level, n_paths, rng
            )[0]
    return Simulation(*statistics)


def _simulate_origins(
    model: Model,
    history: History,
    residuals: FloatArray,
    restorer: Restorer,
    n_steps: int,
    level: float,
    n_paths: int,
    rng: np.random.Generator,
) -> tuple[FloatArray, BoolArray]:
    """Return a ``Simulation`` as (fields, origins, steps, columns), and the clipped medians."""
    points, clipped_mask = restorer.restore_points(run_point_forecast(model, history, n_steps))
    medians = restorer.compute_medians(points)
    means, lower, upper = simulate_statistics(
        model, history, residuals, restorer, n_steps, level, n_paths, rng
    )
    for column, preprocessor in enumerate(model["preparations"]):
        if (occurrence := preprocessor["occurrence"]) is not None:
            means[:, column] = points[:, column]
            lower[:, column], upper[:, column] = compute_interval(
                occurrence, points[:, column], level
            )
    statistics = [medians, means, np.minimum(lower, medians), np.maximum(upper, medians)]
    return np.moveaxis(np.array(statistics), -1, 1), clipped_mask


def _diagnose_forecast(restorer: Restorer, clipped_mask: BoolArray) -> Diagnostics:
    outlier_mask = np.abs(restorer.pending_steps) > restorer.max_steps
    return Diagnostics(clipped_mask[..., 0], outlier_mask[:, 0])
