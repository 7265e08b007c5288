"""A forecaster's time axis: the step of each dated row, and the labels of the steps to come."""

import re
import warnings
import zoneinfo
from dataclasses import dataclass, replace
from datetime import timezone
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
lazy import pandas as pd

from ketfit._core.arrays import FloatArray, GenericArray, IntArray
from ketfit._core.calendar.grids import DurationGrid, Grid, NumberGrid, build_grid
from ketfit._core.calendar.inference import (
    find_modal_step,
    find_new_times,
    infer_local_calendar,
    is_clock_change,
)
from ketfit.reservoir.inputs.frames import Dates, Rows

# Dates that leave more of their grid empty are taken to have no regular spacing.
_MAX_ABSENT_FRACTION = 0.5
# More new rows than this fraction that fall between steps show another frequency.
_MAX_OFF_GRID_FRACTION = 0.1
_SECONDS_PER_HOUR = 3600
_WARNING_PREFIXES = (str(Path(__file__).parents[1]),)


class Placement(NamedTuple):
    """The ``rows`` of an argument in time order, and the step of each, counted from 0.

    Steps increase, except where the clocks go back. Only a step's first row is then data.
    """

    rows: IntArray
    steps: IntArray

    @property
    def n_steps(self) -> int:
        return int(self.steps.max(initial=-1)) + 1

    def expand(self, values: FloatArray, n_steps: int) -> FloatArray:
        """Return ``values`` with one row for each step, which is NaN if it has no data."""
        kept_mask = find_new_times(self.steps) & (self.steps >= 0)
        expanded = np.full((n_steps, values.shape[1]), np.nan)
        expanded[self.steps[kept_mask]] = values[self.rows[kept_mask]]
        return expanded


def place_in_order(n_rows: int) -> Placement:
    return Placement(np.arange(n_rows), np.arange(n_rows))


@dataclass(frozen=True)
class Timeline:
    """The times of the ``n_steps`` observed steps and of all later ones.

    A grid of numbers only labels the steps. A grid of dates is on the wall clock of ``zone``, or
    ``utc_offset`` seconds ahead of UTC if that is set. ``period`` is a ``PeriodIndex``'s frequency.
    """

    grid: Grid
    n_steps: int
    name: str | None = None
    period: str | None = None
    zone: str | None = None
    utc_offset: int | None = None
    # After the clocks go back: the steps from the last row's to the latest one. Otherwise None.
    n_behind: int | None = None

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return replace(cls(**record), grid=build_grid(record["grid"]))

    def to_record(self) -> dict[str, Any]:
        return vars(self) | {"grid": self.grid.to_record()}

    @property
    def is_dated(self) -> bool:
        return not isinstance(self.grid, NumberGrid)

    def advance(self, placement: Placement) -> Self:
        """Return the timeline after observing the rows of ``placement``."""
        n_new_steps = placement.n_steps
        last_step = int(placement.steps[-1])
        is_repeat = last_step <= placement.steps[:-1].max(initial=-1)
        n_behind = n_new_steps - 1 - last_step if is_repeat else None
        return replace(self, n_steps=self.n_steps + n_new_steps, n_behind=n_behind)

    def locate_dates(self, dates: Dates) -> FloatArray:
        """Return each date's position in steps, where 0 is the first unobserved step."""
        if isinstance(dates, pd.PeriodIndex):
            dates = dates.to_timestamp()
        if dates.tz is not None:
            if self.utc_offset is not None:
                dates = dates.tz_convert(None) + pd.Timedelta(seconds=self.utc_offset)
            else:
                dates = (dates.tz_convert(self.zone) if self.zone else dates).tz_localize(None)
        return self.grid.locate_times(dates.to_numpy()) - self.n_steps

    def get_labels(self, steps: IntArray) -> pd.Index:
        """Return the index entries of ``steps``, where 0 is the first unobserved step."""
        index = pd.Index(self.grid.get_times(self.n_steps + steps), name=self.name)
        if self.period is not None:
            return index.to_period(self.period)
        if self.utc_offset is not None:
            instants = index - pd.Timedelta(seconds=self.utc_offset)
            return instants.tz_localize("UTC").tz_convert(self.zone)
        if self.zone is not None:
            return index.tz_localize(self.zone, np.ones(len(index), bool), "shift_forward")
        return index

    def list_future_steps(self, count: int) -> IntArray:
        """Return the steps of the next ``count`` times. Clocks skip some, and repeat others."""
        if not self._follows_clock_changes:
            return np.arange(count)
        return np.rint(self.locate_dates(self.list_future_labels(count))).astype(np.int64).clip(0)

    def list_future_labels(self, count: int) -> pd.Index:
        if not self._follows_clock_changes:
            return self.get_labels(np.arange(count))
        assert isinstance(self.grid, DurationGrid)
        # The last time is the second of two with its label if the clocks have gone back.
        wall_time = pd.Timestamp(self.grid.get_times(np.array([self.n_steps - 1]))[0])
        step = pd.Timedelta(self.grid.step, self.grid.unit)
        wall_time -= (self.n_behind or 0) * step
        last_time = wall_time.tz_localize(self.zone, self.n_behind is None, "shift_forward")
        return pd.date_range(last_time + step, periods=count, freq=step, name=self.name)

    def place_new_rows(self, name: str, rows: Rows, n_rows: int) -> Placement:
        """Locate rows that follow the observed steps: by date if both have dates, else in order."""
        if rows.dates is None:
            if self._follows_clock_changes:
                rows = Rows(rows.data, self.list_future_labels(n_rows))
            else:
                return place_in_order(n_rows)
        assert rows.dates is not None
        order, dates = sort_dates(name, rows.dates)
        if not self.is_dated:
            return Placement(order, np.arange(n_rows))
        positions = self.locate_dates(dates)
        steps = np.floor(positions + 0.5).astype(np.int64)
        is_new = steps[0] >= 0
        is_aware = getattr(dates, "tz", None) is not None
        if self._follows_clock_changes and is_aware:
            is_new = dates[0] >= self.list_future_labels(1)[0]
        if not is_new:
            raise ValueError(
                f"{name} starts at {dates[:1].astype(str)[0]}, and the model has observed the "
                f"series up to {self.describe_step(-1)}. Pass only the rows after that, or fit "
                "again."
            )
        shared_mask = np.append(False, np.diff(steps) == 0)
        if shared_mask.any() and not (self._follows_clock_changes or is_clock_change(dates)):
            message = (
                f"{shared_mask.sum():,} row(s) of {name}, the first at "
                f"{dates[shared_mask].astype(str)[0]}, share a step of the fitted calendar with "
                "the row before."
            )
            if shared_mask.mean() > _MAX_OFF_GRID_FRACTION:
                raise ValueError(f"{message} Resample it to the frequency of the fitted series.")
            warn_caller(f"{message} They are not used as data.")
        return Placement(order, steps)

    def describe_step(self, step: int) -> str:
        return str(self.get_labels(np.array([step])).astype(str)[0])

    @property
    def _follows_clock_changes(self) -> bool:
        """Whether the times are even in UTC, and a clock change shifts them by whole steps."""
        if self.zone is None or self.utc_offset is not None:
            return False
        grid = self.grid
        return isinstance(grid, DurationGrid) and not (
            np.timedelta64(_SECONDS_PER_HOUR, "s") % np.timedelta64(grid.step, grid.unit)
        )


def fit_timeline(rows: Rows, n_rows: int) -> tuple[Timeline, Placement]:
    """Return the timeline before the first row, and the rows' steps on it."""
    if rows.dates is None or n_rows < 2:
        return _number_rows(rows.data, n_rows), place_in_order(n_rows)
    order, dates = sort_dates("The series", rows.dates)
    period = dates.freqstr if isinstance(dates, pd.PeriodIndex) else None
    stamps = dates.to_timestamp() if period else dates
    instants = None if stamps.tz is None else stamps.tz_convert(None).to_numpy()
    times = (stamps if instants is None else stamps.tz_localize(None)).to_numpy()
    calendar, kept_mask, is_fixed_offset = infer_local_calendar(times, instants)
    irregular_mask = calendar.find_irregular_times()
    if irregular_mask.any() or n_rows < (1 - _MAX_ABSENT_FRACTION) * calendar.offsets[-1]:
        index = irregular_mask.argmax() if irregular_mask.any() else np.diff(times).argmax() + 1
        warn_caller(
            f"The dates of the series are not evenly spaced, as at "
            f"{dates[kept_mask].astype(str)[min(index, kept_mask.sum() - 1)]}, so its rows are "
            "taken as consecutive steps and forecasts have no dates. Resample it to keep them."
        )
        return Timeline(NumberGrid(0.0, 1.0), 0), Placement(order, np.arange(n_rows))
    timeline = Timeline(calendar.grid, 0, _get_name(dates), period)
    if instants is not None:
        offset = int((times[-1] - instants[-1]) / np.timedelta64(1, "s"))
        utc_offset = offset if is_fixed_offset else None
        timeline = replace(timeline, zone=_name_zone(stamps), utc_offset=utc_offset)
    offsets = calendar.offsets if kept_mask.all() else calendar.grid.locate_times(times)
    return timeline, Placement(order, offsets.astype(np.int64))


def is_zone_name(name: str) -> bool:
    """Return whether ``name`` is an offset from UTC, or a key of the time zone database."""
    if re.fullmatch(r"UTC([+-]([01]\d|2[0-3]):[0-5]\d)?", name):
        return True
    try:
        zoneinfo.ZoneInfo(name)
    except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
        return False
    return True


def warn_caller(message: str) -> None:
    """Issue a warning that names the line of the user's call."""
    warnings.warn(message, UserWarning, skip_file_prefixes=_WARNING_PREFIXES)


def sort_dates(name: str, dates: Dates) -> tuple[IntArray, Dates]:
    """Return the rows in time order and their dates, none of which may repeat."""
    order = np.arange(len(dates))
    if not dates.is_monotonic_increasing:
        order = order[::-1] if dates[0] > dates[-1] else order  # keeps a repeated hour's order
        order = order[dates[order].argsort(kind="stable")]
        dates = dates[order]
    if not dates.is_unique and not (
        isinstance(dates, pd.DatetimeIndex) and dates.tz is None and is_clock_change(dates)
    ):
        raise ValueError(
            f"{name} has several rows for {dates[dates.duplicated()].astype(str)[0]}. Keep one row "
            "for each time, use PanelForecaster for several series in one table, or pass "
            ".to_numpy() to take the rows as consecutive steps."
        )
    return order, dates


def _number_rows(data: Any, n_rows: int) -> Timeline:
    """Continue an increasing integer index, and else count the rows from 0."""
    index = data.index if isinstance(data, pd.Series | pd.DataFrame) else None
    if index is None or index.dtype.kind not in "iu" or n_rows < 2:
        return Timeline(NumberGrid(0.0, 1.0), 0)
    labels: GenericArray = index.to_numpy(np.float64, na_value=np.nan)
    if not (np.diff(labels) > 0).all():
        return Timeline(NumberGrid(0.0, 1.0), 0)
    step = float(find_modal_step(labels))
    grid = NumberGrid(float(labels[-1] - (n_rows - 1) * step), step)
    return Timeline(grid, 0, _get_name(index))


def _get_name(index: pd.Index) -> str | None:
    return index.name if isinstance(index.name, str) else None


def _name_zone(dates: pd.DatetimeIndex) -> str:
    """Return the zone's key, which dateutil states as a path, or else the last offset from UTC."""
    name = str(dates.tz).rpartition("zoneinfo/")[2].removesuffix("')")
    return name if is_zone_name(name) else str(timezone(dates[-1].utcoffset()))
