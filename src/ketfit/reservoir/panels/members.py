"""The calls on one series of a panel. ``grid`` is the panel's, if its times are numbers."""

from copy import copy
from typing import Any

import numpy as np
from sklearn.base import clone
lazy import pandas as pd

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.calendar.grids import Grid
from ketfit.reservoir.estimators.forecaster import MIN_STEPS, ReservoirForecaster
from ketfit.reservoir.estimators.forecaster_engine import list_seasons
from ketfit.reservoir.inputs.frames import as_values, split_dates
from ketfit.reservoir.inputs.timeline import Timeline, warn_caller
from ketfit.reservoir.panels.long_format import has_numeric_times, index_by_step
from ketfit.reservoir.panels.short_series import ShortSeries

type Member = ReservoirForecaster | ShortSeries


def get_timeline(member: Member) -> Timeline:
    assert member.timeline_ is not None  # only a version-1 file lacks it
    return Timeline.from_record(member.timeline_)


def _restore_times(labels: pd.Index, grid: Grid | None) -> pd.Index:
    return labels if grid is None else pd.Index(grid.get_times(labels.to_numpy(np.int64)))


def locate_times(member: Member, grid: Grid | None, times: pd.Index) -> IntArray:
    """Return the nearest step of each time, where 0 is the first unobserved step."""
    timeline = get_timeline(member)
    if timeline.is_dated != (times.dtype.kind == "M"):
        raise ValueError("The times are not of the kind that the model was fitted on.")
    if timeline.is_dated:
        positions = timeline.locate_dates(times)
    else:
        steps = times.to_numpy(float) if grid is None else grid.locate_times(times.to_numpy(float))
        positions = timeline.grid.locate_times(steps) - timeline.n_steps
    return np.floor(positions + 0.5).astype(np.int64)


def align_rows(grid: Grid | None, values: Any, exog: Any, start: int | None) -> tuple[Any, Any]:
    """Give numeric times a row for each step. A forecaster does that itself for dates."""
    if grid is None or not has_numeric_times(values):
        return values, exog
    if start is not None and grid.locate_times(values.index.to_numpy(float)).min() < start:
        raise ValueError(
            f"The rows start at {values.index.min()}, and the model has observed the series up to "
            f"{grid.get_times(np.array([start - 1]))[0]}. Pass only later rows, or fit again."
        )
    if exog is not None and not has_numeric_times(exog):
        exog = pd.DataFrame(exog).set_axis(values.index)
    values = index_by_step(values, grid, start)
    return values, None if exog is None else index_by_step(exog, grid).reindex(values.index)


def _get_next_step(member: Member, grid: Grid | None) -> int | None:
    return None if grid is None else int(get_timeline(member).get_labels(np.array([0]))[0])


def fit_member(
    template: ReservoirForecaster, grid: Grid | None, series: Any, exog: Any
) -> ReservoirForecaster | None:
    """Return None for a series that is too short."""
    series, exog = align_rows(grid, series, exog, None)
    data = split_dates("The series", series).data
    if np.ndim(data) != 1:
        raise ValueError(f"A series of a panel must be 1-D, got shape {np.shape(data)}.")
    observed_steps = np.flatnonzero(~np.isnan(as_values("The series", data)))
    if len(observed_steps) < MIN_STEPS:
        return None
    model: ReservoirForecaster = clone(template)
    if 2 * max(list_seasons(model.season), default=1) > np.ptp(observed_steps) + 1:
        warn_caller(f"season={model.season} needs two full seasons, so the season is detected.")
        model.set_params(season=None, usual_season=model.season)
    return model.fit(series, exog=exog)


def update_member(member: Member, grid: Grid | None, later: Any, exog: Any) -> Member:
    """Update a copy, so that an error in any series leaves the panel unchanged."""
    later, exog = align_rows(grid, later, exog, _get_next_step(member, grid))
    return copy(member).update(later, exog=exog)


def score_member(member: ReservoirForecaster, grid: Grid | None, later: Any, exog: Any) -> float:
    later, exog = align_rows(grid, later, exog, _get_next_step(member, grid))
    return member.score(later, exog=exog)


def forecast_member(
    member: Member, grid: Grid | None, steps: int, level: float, exog: Any
) -> tuple[pd.Index, FloatArray]:
    exog = index_by_step(exog, grid, _get_next_step(member, grid))
    frame = member.forecast_frame(steps, level, exog=exog)
    return _restore_times(frame.index, grid), frame.to_numpy()
