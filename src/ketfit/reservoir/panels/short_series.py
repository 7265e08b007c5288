"""The naive forecast of a series that has too few values to fit."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
lazy import pandas as pd
lazy from scipy import stats

from ketfit._core.arrays import FloatArray
from ketfit._core.calendar.grids import NumberGrid
from ketfit.reservoir.core.forecasting.forecasts import Simulation
from ketfit.reservoir.inputs.frames import as_values, split_dates
from ketfit.reservoir.inputs.timeline import Timeline, fit_timeline


@dataclass
class ShortSeries:
    """A random walk from the last value, with the methods of a forecaster that a panel calls.

    Covariates are ignored. The interval is Student's t for the root mean square of the changes,
    and is NaN for one value. Without any value, every statistic is NaN.
    """

    values: FloatArray  # the observed ones
    timeline_: dict[str, Any]

    def update(self, later: Any, *, exog: object = None) -> Self:
        rows = split_dates("later", later)
        values = as_values("later", rows.data)
        timeline = Timeline.from_record(self.timeline_)
        placement = timeline.place_new_rows("later", rows, len(values))
        ordered = values[placement.rows, 0]
        self.values = np.append(self.values, ordered[~np.isnan(ordered)])
        self.timeline_ = timeline.advance(placement).to_record()
        return self

    def forecast_frame(self, steps: int, level: float, *, exog: object = None) -> pd.DataFrame:
        center = np.full(steps, self.values[-1] if len(self.values) else np.nan)
        width = np.full(steps, np.nan)
        if n_changes := len(changes := np.diff(self.values)):
            quantile = stats.t.ppf((1 + level) / 2, n_changes)
            width = (
                quantile * np.hypot.reduce(changes) * np.sqrt((1 + np.arange(steps)) / n_changes)
            )
        floor = 0.0 if (self.values >= 0).all() else -np.inf
        statistics = Simulation(center, center, np.maximum(center - width, floor), center + width)
        times = Timeline.from_record(self.timeline_).list_future_labels(steps)
        return pd.DataFrame(statistics._asdict(), times)


def fit_short_series(series: Any, reference: Timeline) -> ShortSeries:
    """So few dates may not show a calendar, so the series prefers that of ``reference``."""
    rows = split_dates("The series", series)
    values = as_values("The series", rows.data)[:, 0]
    with warnings.catch_warnings(action="ignore"):  # about uneven dates
        timeline, placement = fit_timeline(rows, len(values))
    timeline = timeline.advance(placement)
    if rows.dates is not None and reference.is_dated:
        positions = reference.n_steps + reference.locate_dates(rows.dates)
        is_on_grid = (positions == np.rint(positions)).all()
        if (is_on_grid or not timeline.is_dated) and positions.max() >= 0:
            timeline = replace(reference, n_steps=round(positions.max()) + 1, n_behind=None)
    elif isinstance(series, pd.Series) and series.index.dtype.kind in "iu" and len(values) == 1:
        timeline = Timeline(NumberGrid(float(series.index[0]), 1.0), 1)
    ordered = values[placement.rows]
    return ShortSeries(ordered[~np.isnan(ordered)], timeline.to_record())
