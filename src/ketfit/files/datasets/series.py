"""An evenly spaced time series from a table, with a note on every repair."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from string.templatelib import Template

import numpy as np
import pandas as pd

from ketfit._core.arrays import BoolArray, FloatArray, IntArray
from ketfit._core.calendar.grids import DurationGrid, Schedule
from ketfit._core.calendar.inference import (
    Calendar,
    find_new_times,
    infer_calendar,
    infer_local_calendar,
    is_clock_change,
)
from ketfit.files.datasets.time_columns import IGNORE_DATES_HINT, find_time_columns, read_times
from ketfit.files.errors import InputError, Option
from ketfit.files.tables.dates import is_date
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.footer import ends_with_total
from ketfit.files.tables.header import has_year_columns
from ketfit.files.tables.reader import read_table
from ketfit.files.tables.table import LocalTimes, Table
from ketfit.reservoir.inputs.timeline import Placement, place_in_order

MAX_FILLED_FRACTION = 0.2
# The time_name of a series without a time column.
ROW_INDEX_NAME = "row"
_REPEATED_TIME = (
    t"occurs twice. If the file has several series, name the column that tells them apart with "
    t"ketfit forecast --id. Otherwise keep one row for each time, "
)


@dataclass(frozen=True)
class Series:
    names: list[str]
    values: FloatArray  # (steps, columns)
    observed: BoolArray  # (steps, columns): False where a missing value was filled
    time_name: str
    calendar: Calendar  # of wall-clock times
    zone: tzinfo | None  # of the steps after the last one
    notes: list[str]
    file_format: FileFormat
    rows: IntArray  # of the table, at the calendar's offsets
    # With covariates: the rows after the last value, and their steps from the end of the series.
    future: Placement

    def describe_step(self, step: int) -> str:
        time = self.get_times(step, step + 1).astype(str)[0]
        return f"step {time}" if self.time_name == ROW_INDEX_NAME else str(time)

    def get_times(self, start: int, stop: int) -> pd.Index:
        """Return the times of the steps in [start, stop), which may extend past the last one."""
        times = self.calendar.get_times(np.arange(start, stop))
        if self.zone is None:
            return times
        is_summer_time = np.ones(len(times), bool)
        return times.tz_localize(self.zone, is_summer_time, nonexistent="shift_forward")


def read_series(
    path: str | os.PathLike[str],
    columns: Sequence[str] = (),
    date_column: str | None = None,
    file_format: FileFormat | None = None,
) -> Series:
    """Read ``columns`` in chronological order. ``date_column="none"`` uses the row order."""
    return extract_series(read_table(path, file_format, columns), columns, date_column)


def extract_series(
    table: Table,
    columns: Sequence[str],
    date_column: str | None,
    schedule: Schedule | None = None,
    exog_columns: Sequence[int] | None = None,
) -> Series:
    """With ``exog_columns``, which are neither values nor the time, it also finds future rows."""
    value_columns = list(dict.fromkeys(table.find_column(name) for name in columns))
    _reject_wide_layout(table, value_columns)
    time_columns = find_time_columns(table, date_column, value_columns)
    if exog_columns and set(time_columns.values()) <= set(exog_columns):
        time_columns = find_time_columns(table, date_column, [*value_columns, *exog_columns])
    other_columns = [*time_columns.values(), *(exog_columns or ())]
    value_columns = value_columns or [table.find_numeric_column(other_columns)]
    names = [table.names[column] for column in value_columns]
    values = table.read_number_matrix(value_columns)

    complete_rows = np.flatnonzero(~np.isnan(values).any(axis=1))
    if len(complete_rows) < 2:
        raise ValueError(
            f"{table.source} has {len(complete_rows)} value(s) in "
            f"{' and '.join(map(repr, names))}: too few."
        )
    zone = None
    future = place_in_order(0)
    if time_columns:
        first_column, *finer_columns = time_columns.values()
        time_name = "date" if finer_columns else table.names[first_column]
        local = read_times(table, time_columns)
        zone = local.zone
        rows, later_rows = sort_by_time(table, first_column, local.to_utc(), values)
        later_rows = later_rows[: 0 if exog_columns is None else None]
        _note_trimmed_rows(table, len(rows) + len(later_rows))
        rows, calendar, future = _fit_calendar(
            table, first_column, local, rows, later_rows, schedule
        )
    else:
        time_name = ROW_INDEX_NAME
        rows = np.arange(complete_rows[0], complete_rows[-1] + 1)
        if exog_columns is not None:
            later_rows = np.arange(rows[-1] + 1, len(values))
            future = Placement(later_rows, np.arange(len(later_rows)))
        _note_trimmed_rows(table, len(rows) + len(future.rows))
        if not len(future.rows) and ends_with_total(values[rows, 0]):
            table.notes.append(
                f"Row {table.frame.index[rows[-1]]} holds a total, and was left out."
            )
            rows = rows[:-1]
        calendar = infer_calendar(pd.Index(rows + 1.0))
    filled_values, observed_mask = _fill_missing_steps(table, values[rows], calendar)
    return Series(
        names,
        filled_values,
        observed_mask,
        time_name,
        calendar,
        zone,
        table.notes,
        table.get_resolved_format(),
        rows,
        future,
    )


def _reject_wide_layout(table: Table, value_columns: list[int]) -> None:
    """Reject a table whose time runs across its columns, unless another column was selected."""
    selected_names = [table.names[column] for column in value_columns]
    period = None
    if has_year_columns(table.names) and all(name.isdecimal() for name in selected_names):
        period = "year"
    elif not value_columns and sum(is_date(f"{name} 2000") for name in table.names) >= 12:
        period = "month"
    elif not value_columns and sum(map(is_date, table.names)) >= 4:
        period = "date"
    if period:
        raise ValueError(
            f"{table.source} is in a wide layout, with one column per {period}, and a series needs "
            f"one row per {period}. Transpose it, or reshape it with pandas.melt."
        )


def _note_trimmed_rows(table: Table, n_rows: int) -> None:
    if n_trimmed := len(table.frame) - n_rows:
        table.notes.append(f"{n_trimmed} row(s) without a value at the start or end were left out.")


def sort_by_time(
    table: Table, column: int, times: pd.Index, values: FloatArray
) -> tuple[IntArray, IntArray]:
    """Return the rows from the first complete one to the last, and those after, in time order."""
    missing_mask = np.isnan(values)
    undated_mask = np.asarray(times.isna())
    if (invalid_mask := undated_mask & ~missing_mask.all(axis=1)).any():
        reason = t"is not a date. Fill it in, leave its row out with {Option('skip_rows')}, "
        table.reject_cell(column, invalid_mask, reason + IGNORE_DATES_HINT + t".")
    rows = np.flatnonzero(~undated_mask)
    if times[rows[0]] > times[rows[-1]]:
        rows = rows[::-1]  # which keeps the order within a repeated hour
    sorted_rows = rows[times[rows].argsort(kind="stable")]
    if (np.diff(sorted_rows) < 0).any():
        table.notes.append("The rows were not oldest first, and were put in order of time.")
    complete_indices = np.flatnonzero(~missing_mask[sorted_rows].any(axis=1))
    stop = complete_indices[-1] + 1
    return sorted_rows[complete_indices[0] : stop], sorted_rows[stop:]


def _fit_calendar(
    table: Table,
    column: int,
    local: LocalTimes,
    rows: IntArray,
    later_rows: IntArray,
    schedule: Schedule | None,
) -> tuple[IntArray, Calendar, Placement]:
    """Return ``rows`` without an hour that repeats, their grid, and ``later_rows`` on it."""

    def reject_any(rows: IntArray, invalid_mask: BoolArray, reason: Template) -> None:
        if invalid_mask.any():
            row_mask = np.arange(len(local.times)) == rows[invalid_mask.argmax()]
            table.reject_cell(column, row_mask, reason + IGNORE_DATES_HINT + t".")

    all_rows = np.append(rows, later_rows)
    instants = local.to_utc()[all_rows]
    if local.offsets is not None or not is_clock_change(instants):
        reject_any(all_rows, instants.duplicated(), _REPEATED_TIME)
    instants, later_instants = instants[: len(rows)], instants[len(rows) :]
    times = local.times[rows]
    if times.max() == times[0]:
        reject_any(rows, rows != rows[0], _REPEATED_TIME)
    calendar, kept_mask, is_fixed_offset = infer_local_calendar(
        times.to_numpy(), None if local.offsets is None else instants.to_numpy(), schedule
    )
    if not kept_mask.all():
        table.notes.append(
            f"The clocks went back, so {(~kept_mask).sum():,} row(s) repeat a local time and were "
            f"left out, the first at {times[~kept_mask][0]}."
        )
    rows = rows[kept_mask]
    reason = t"breaks the even spacing of the times. Resample the series, "
    reject_any(rows, calendar.find_irregular_times(), reason)
    later_times = local.times[later_rows]
    if is_fixed_offset:
        later_times = later_instants + (times[-1] - instants[-1])
    steps = calendar.grid.locate_times(later_times.to_numpy()) - calendar.offsets[-1] - 1
    reject_any(later_rows, steps != np.rint(steps), reason)
    new_mask = find_new_times(np.append(-1, steps))[1:]
    if not isinstance(calendar.grid, DurationGrid):  # which alone has repeated hours
        reject_any(later_rows, ~new_mask, reason)
    return rows, calendar, Placement(later_rows[new_mask], steps[new_mask].astype(np.int64))


def _fill_missing_steps(
    table: Table, values: FloatArray, calendar: Calendar
) -> tuple[FloatArray, BoolArray]:
    """Fill forward. Interpolation would leak the next observed value to a forecaster."""
    observed_mask = ~np.isnan(values)
    complete_offsets = calendar.offsets[observed_mask.all(axis=1)]
    n_steps = int(calendar.offsets[-1]) + 1
    n_missing = n_steps - len(complete_offsets)
    if not n_missing:
        return values, observed_mask
    first_step = int(complete_offsets[np.argmax(np.diff(complete_offsets) > 1)]) + 1
    first_time = calendar.get_times(np.array([first_step])).astype(str)[0]
    summary = f"{n_missing:,} of {n_steps:,} steps have no value, the first at {first_time}"
    if n_missing > MAX_FILLED_FRACTION * n_steps:
        raise InputError(
            t"{table.source}: {summary}. Over {MAX_FILLED_FRACTION:.0%} is too many to fill. Use a "
            t"complete segment or a coarser step, "
            + IGNORE_DATES_HINT
            + t" if entire rows are missing."
        )
    table.notes.append(f"{summary}. They are missing values, and are never scored.")
    steps = pd.DataFrame(values, calendar.offsets.astype(int)).reindex(range(n_steps))
    return steps.ffill().to_numpy(), steps.notna().to_numpy()
