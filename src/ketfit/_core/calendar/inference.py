"""Inference of the grid that a series' times lie on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd

from ketfit._core.arrays import BoolArray, FloatArray, GenericArray, IntArray
from ketfit._core.calendar.grids import (
    DurationGrid,
    Grid,
    MonthGrid,
    NumberGrid,
    Schedule,
    ScheduleGrid,
)

_DAY = np.timedelta64(1, "D")
_HOUR = np.timedelta64(1, "h")
_SECOND = np.timedelta64(1, "s")
_THURSDAY = 3  # the weekday of 1970-01-01


@dataclass(frozen=True)
class Calendar:
    """``offsets`` are the times in steps from the first, and are integers if they are regular."""

    offsets: FloatArray
    grid: Grid

    @property
    def seasons(self) -> list[int]:
        return self.grid.suggest_seasons()

    @property
    def schedule(self) -> Schedule | None:
        return self.grid.schedule if isinstance(self.grid, ScheduleGrid) else None

    def get_times(self, steps: IntArray) -> pd.Index:
        return pd.Index(self.grid.get_times(steps))

    def find_irregular_times(self) -> BoolArray:
        repeated_mask = np.diff(self.offsets, prepend=-1) == 0
        return np.asarray((self.offsets != np.rint(self.offsets)) | repeated_mask)


def infer_calendar(times: pd.Index | GenericArray, schedule: Schedule | None = None) -> Calendar:
    """Return the grid of increasing dates or numbers. ``schedule`` is inferred unless given."""
    values = np.asarray(times)
    is_dated = values.dtype.kind == "M"
    grid = _infer_date_grid(values, schedule) if is_dated else _infer_number_grid(values)
    return Calendar(grid.locate_times(values), grid)


def infer_local_calendar(
    times: GenericArray, instants: GenericArray | None, schedule: Schedule | None = None
) -> tuple[Calendar, BoolArray, bool]:
    """Return the calendar of wall-clock ``times``, sorted by their UTC ``instants``.

    Also return which times it has offsets for, as a repeated hour is left out, and whether it is
    on the clock of the last time's UTC offset. Readings at fixed times of UTC are even only there.
    """
    kept_mask = find_new_times(times)
    calendar = infer_calendar(times[kept_mask], schedule)
    if instants is not None and calendar.find_irregular_times().any():
        fixed_calendar = infer_calendar(instants + (times[-1] - instants[-1]))
        if not fixed_calendar.find_irregular_times().any():
            return fixed_calendar, np.ones(len(times), bool), True
    return calendar, kept_mask, False


def find_new_times(times: GenericArray) -> BoolArray:
    """Return which of at least one time are later than all before them."""
    return np.append(True, times[1:] > np.maximum.accumulate(times)[:-1])


def is_clock_change(times: pd.Index) -> bool:
    """Return whether sorted ``times`` repeat only one hour of the night, once a year."""
    if not isinstance(times, pd.DatetimeIndex) or times.is_unique or times.nunique() < 3:
        return False
    step = find_modal_step(times.unique().to_numpy())
    repeated = times[times.duplicated()]
    counts = repeated.normalize().value_counts()
    return bool(
        step <= _HOUR
        and (counts == _HOUR // step).all()
        and counts.index.year.is_unique
        and repeated.hour.isin([23, 0, 1, 2, 3]).all()
        and repeated.month.isin([3, 4, 9, 10, 11]).all()
    )


def find_modal_step(times: GenericArray) -> Any:
    steps, counts = np.unique(np.diff(times), return_counts=True)
    return steps[counts.argmax()]


def _infer_number_grid(times: GenericArray) -> NumberGrid:
    if np.all(times == np.rint(times)) and np.abs(times).max() < 2**53:
        return NumberGrid(float(times[0]), float(find_modal_step(times)))
    # Rounded times, such as 1999.917, scatter around the true grid.
    differences = np.diff(times)
    n_steps = np.maximum(np.rint(differences / np.median(differences)), 1).sum()
    return NumberGrid(float(times[0]), float((times[-1] - times[0]) / n_steps))


def _infer_date_grid(dates: GenericArray, schedule: Schedule | None) -> Grid:
    step = find_modal_step(dates)
    days = dates.astype("datetime64[D]")
    if step >= 28 * _DAY:
        days_of_month = (days - days.astype("datetime64[M]")).astype(np.int64) + 1
        if ((dates - dates[0]) % step).any() or not np.ptp(days_of_month):
            return _infer_month_grid(days, days_of_month)
    if schedule := schedule or _infer_schedule(dates, days, step):
        first_slot = np.searchsorted(schedule["slots"], (dates[0] - days[0]) / _SECOND)
        return ScheduleGrid(int(days[0].astype(np.int64)), int(first_slot), schedule)
    unit: Any = np.datetime_data(dates.dtype)[0]
    return DurationGrid(int(dates[0].astype(np.int64)), int(step.astype(np.int64)), unit)


def _infer_schedule(
    dates: GenericArray, days: GenericArray, step: np.timedelta64
) -> Schedule | None:
    """Return the weekdays and times of day that occur, if the others never do."""
    n_days = np.count_nonzero(np.diff(days)) + 1
    if step > _DAY or _DAY % step or n_days < 3:
        return None
    weekmask = np.bincount((days.astype(np.int64) + _THURSDAY) % 7, minlength=7) > 0
    # Under two weeks show no pattern, unless it is the weekend that is absent.
    if dates[-1] - dates[0] < 14 * _DAY:
        n_weekdays = np.busday_count(days[0], days[-1])
        has_weekend = weekmask[5:].any() or n_weekdays == (days[-1] - days[0]) // _DAY
        weekmask = np.arange(7) < (7 if has_weekend else 5)
    slots, counts = np.unique((dates - days) / _SECOND, return_counts=True)
    is_continuous = weekmask.all() and len(slots) == _DAY // step
    # A time of day that is rare is an irregular time, and not part of the schedule.
    if is_continuous or counts.min() < 0.7 * (n_days - 2):
        return None
    return Schedule(weekmask=weekmask.tolist(), slots=slots.tolist())


def _infer_month_grid(days: GenericArray, days_of_month: IntArray) -> MonthGrid:
    months = days.astype("datetime64[M]").astype(np.int64)
    start = int(months[0])
    step = max(1, int(find_modal_step(months)))
    if not np.ptp(days_of_month):
        return MonthGrid(start, step, int(days_of_month[0]))
    # The last days of their months, their last weekdays, or their first weekdays.
    for day, roll in [(31, 0), (31, -1), (1, 1)]:
        if (MonthGrid(0, 1, day, roll).get_times(months) == days).all():
            return MonthGrid(start, step, day, roll)
    # Other dates that vary near the end of the month, such as last trading days, continue there.
    is_late = days_of_month.min() > 24
    return MonthGrid(start, step, int(days_of_month.max() if is_late else np.median(days_of_month)))
