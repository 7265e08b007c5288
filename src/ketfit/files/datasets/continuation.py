"""Continuation of a saved forecaster's series with the steps of another file."""

import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta, timezone, tzinfo
from typing import NamedTuple, NoReturn, NotRequired, TypedDict

import numpy as np
import pandas as pd

from ketfit._core.arrays import BoolArray, FloatArray, GenericArray
from ketfit._core.calendar.grids import Schedule
from ketfit._core.calendar.inference import infer_calendar
from ketfit.files.datasets.covariates import Exog, build_exog, read_covariates
from ketfit.files.datasets.series import ROW_INDEX_NAME, Series, extract_series
from ketfit.files.datasets.time_columns import TimeColumns, find_time_columns, read_times
from ketfit.files.errors import InputError, Option
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.reader import read_table
from ketfit.files.tables.table import Table, normalize_name
from ketfit.reservoir.inputs.covariates import Covariate, select_rows

_TAIL_STEPS = 50
_JOINED_TIME_COLUMN = "(time)"
# Rows repeat the model's own if they are this unlikely to equal them by chance.
_MAX_COINCIDENCE = 1e-3
_MIN_REVISED_CORRELATION = 0.99
_NEW_ROWS_OPTION = Option("new_rows")


class Tail(TypedDict):
    """The end of a series, which a model file stores under these keys."""

    values: FloatArray
    times: GenericArray  # on the wall clock
    time_name: str
    date_column: str | None
    n_steps: int
    head: NotRequired[FloatArray]  # the first values
    utc_offset: NotRequired[float | None]  # of the last time, in seconds
    schedule: NotRequired[Schedule | None]


class Continuation(NamedTuple):
    series: Series  # the tail and the new steps
    new_values: FloatArray  # with NaN for a missing value
    exog: Exog | None  # from the first new step


def extract_tail(series: Series, date_column: str | None) -> Tail:
    n_steps = len(series.values)
    values = series.values[-_TAIL_STEPS:]
    last_time = series.get_times(n_steps - 1, n_steps)[0]
    return Tail(
        values=values,
        times=series.calendar.get_times(np.arange(n_steps - len(values), n_steps)).to_numpy(),
        time_name=series.time_name,
        date_column=date_column,
        n_steps=n_steps,
        head=series.values[:_TAIL_STEPS],
        utc_offset=None if series.zone is None else last_time.utcoffset().total_seconds(),
        schedule=series.calendar.schedule,
    )


def read_continuation(
    tail: Tail,
    columns: Sequence[str],
    path: str | os.PathLike[str] | None,
    file_format: FileFormat,
    n_new_rows: int | None = None,
    covariates: Sequence[Covariate] = (),
    horizon: int | None = None,
) -> Continuation:
    """Join ``tail`` to the file's subsequent steps. With ``covariates``, future rows follow those.

    The file may repeat earlier steps, which are recognized by their dates, or else their values.
    If it revises them it is rejected, unless ``n_new_rows`` says how many of its last rows to use.
    """
    times = pd.Index(tail["times"])
    values = tail["values"]
    utc_offset = tail.get("utc_offset")
    zone: tzinfo | None = None if utc_offset is None else timezone(timedelta(seconds=utc_offset))
    source = "The model's series"
    notes = []
    exog_columns = []
    has_times = tail["time_name"] != ROW_INDEX_NAME
    if path is not None:
        table = read_table(path, file_format, columns)
        if covariates:
            _require_series_columns(table, columns, covariates)
        value_columns = [table.find_column(name) for name in columns]
        file_values = table.read_number_matrix(value_columns)
        observed_mask = ~np.isnan(file_values).any(axis=1)
        # Future rows, which only a model with covariates reads, do not count as new rows.
        n_rows = len(file_values)
        if covariates:
            n_rows = int(np.flatnonzero(observed_mask).max(initial=-1)) + 1
        if n_new_rows is not None and n_new_rows > n_rows:
            raise InputError(
                t"{_NEW_ROWS_OPTION} is {n_new_rows:,}, but {table.source} has {n_rows:,} rows."
            )
        time_columns = has_times and find_time_columns(table, tail["date_column"], value_columns)
        if time_columns:
            file_times, file_zone = _read_wall_clock_times(table, time_columns, tail)
            counted_mask = np.ones(len(file_times), bool)
            if covariates:
                counted_mask = np.asarray(file_times <= file_times[observed_mask].max())
            new_mask = _find_new_rows(
                table, value_columns[0], file_times, file_values, tail, n_new_rows, counted_mask
            )
            new_rows = np.flatnonzero(new_mask)
            new_times = file_times[new_rows]
            zone = (len(new_rows) and file_zone) or zone
        else:
            if n_new_rows is None:
                n_new_rows = n_rows - _count_repeated_rows(table, file_values[:n_rows], tail)
            new_rows = np.arange(n_rows - n_new_rows, len(file_values))
            calendar = infer_calendar(times, tail.get("schedule"))
            new_times = calendar.get_times(len(times) + np.arange(len(new_rows)))
        times = times.append(new_times)
        values = np.vstack([values, file_values[new_rows]])
        exog_columns = select_rows(read_covariates(table, covariates), new_rows)
        source = table.source
        notes = table.notes
    # The values were checked for codes in their own files, where more rows show their spread.
    joined_table = Table(
        f"{source}, joined to the model's last steps",
        [_JOINED_TIME_COLUMN, *columns],
        pd.concat([pd.Series(times), pd.DataFrame(values)], axis=1),
        notes=notes,
        detects_codes=False,
    )
    series = extract_series(
        joined_table, columns, _JOINED_TIME_COLUMN, tail.get("schedule"), [] if covariates else None
    )
    series = replace(series, time_name=tail["time_name"], zone=zone)
    n_stored = len(tail["values"])
    exog = None
    if covariates:
        exog = build_exog(source, series, list(covariates), exog_columns, horizon, n_stored)
    return Continuation(series, np.where(series.observed, series.values, np.nan)[n_stored:], exog)


def _read_wall_clock_times(
    table: Table, time_columns: TimeColumns, tail: Tail
) -> tuple[pd.Index, tzinfo | None]:
    """Return the file's times on the model's clock, and their zone if it is the model's too."""
    local = read_times(table, time_columns)
    if isinstance(local.times, pd.DatetimeIndex) != (tail["times"].dtype.kind == "M"):
        raise ValueError(
            f"The times in {table.source} are not of the kind the model was fitted on."
        )
    if local.offsets is not None and (seconds := tail.get("utc_offset")) is not None:
        offset = pd.Timedelta(seconds=seconds)
        is_utc = not local.offsets.total_seconds().to_numpy().any() and seconds != 0
        if is_utc or abs(local.offsets - offset).max() > pd.Timedelta(hours=1):
            return local.to_utc() + offset, None
    return local.times, local.zone


def _find_new_rows(
    table: Table,
    column: int,
    times: pd.Index,
    values: FloatArray,
    tail: Tail,
    n_new_rows: int | None,
    counted_mask: BoolArray,
) -> BoolArray:
    tail_times = pd.Index(tail["times"])
    new_mask = ~np.asarray(times <= tail_times[-1])
    n_later = (new_mask & counted_mask).sum()
    if n_new_rows is not None and n_new_rows != n_later:
        raise InputError(
            t"{_NEW_ROWS_OPTION} is {n_new_rows:,}, but {n_later:,} rows of {table.source} "
            t"are later than the model's last step."
        )
    indices = tail_times.get_indexer(times)
    is_repeat = (indices >= 0) & ~times.duplicated(keep=False)
    revised_mask = is_repeat & ~_compare_rows(values, tail["values"][indices])
    if revised_mask.any() and n_new_rows is None:
        old_values = ", ".join(f"{x:g}" for x in tail["values"][indices[revised_mask.argmax()]])
        table.reject_cell(
            column,
            revised_mask,
            t"is in a revised row: the model was fitted on {old_values}. Fit it again on this "
            t"file, or keep its old values with {_NEW_ROWS_OPTION} {n_later}.",
        )
    return new_mask


def _compare_rows(values: FloatArray, stored: FloatArray) -> BoolArray:
    """Return which rows are equal. A missing value was filled before the model was fitted."""
    return np.asarray((np.isnan(values) | np.isclose(values, stored, 1e-9, 0)).all(axis=-1))


def _count_repeated_rows(table: Table, values: FloatArray, tail: Tail) -> int:
    """Return how many leading rows of a file without times the model has already seen."""
    if not len(values):
        return 0
    stored = tail["values"]
    n_stored = len(stored)
    n_steps = tail["n_steps"]
    # The chance that an unrelated row equals a given one. Rows that never repeat have many digits.
    counts = np.unique(stored, axis=0, return_counts=True)[1]
    collision = max((counts * (counts - 1)).sum() / n_stored**2, _MAX_COINCIDENCE / 10)

    # For each end, the number of rows before it that are compared with the tail, and that match.
    ends = np.arange(1, len(values) + 1)
    n_compared = np.zeros(len(values))
    n_equal = np.zeros(len(values))
    for lag in range(min(n_stored, len(values))):
        rows = values[: len(values) - lag]
        observed_mask = ~np.isnan(rows).any(axis=1)
        n_compared[lag:] += observed_mask
        n_equal[lag:] += observed_mask & _compare_rows(rows, stored[-1 - lag])
    n_leading = int(np.isnan(values).any(axis=1).argmin())  # which fitting left out
    is_exact = (n_equal == n_compared) & (n_equal > 0) & (ends <= n_steps + n_leading)
    full_end = n_steps + n_leading
    if full_end in ends[is_exact]:
        return full_end
    certain_ends = ends[is_exact & (collision**n_equal <= _MAX_COINCIDENCE)]
    if len(certain_ends) == 1:
        return int(certain_ends[0])
    if is_exact.any():
        _reject_overlap(table, "may start with the model's last rows, or equal them by chance")

    head = tail.get("head", stored)[: len(values) - n_leading]
    head_mask = _compare_rows(values[n_leading : n_leading + len(head)], head)
    is_similar = n_equal > np.maximum(2, (1 + collision) / 2 * n_compared)
    is_similar &= collision**n_equal * len(values) <= _MAX_COINCIDENCE
    starts_alike = head_mask.all() and collision ** len(head) <= _MAX_COINCIDENCE
    if is_similar.any() or starts_alike or _is_rescaled(values[:full_end], tail, full_end):
        _reject_overlap(
            table, "repeats rows that the model was fitted on, but revises or omits some"
        )
    return 0


def _is_rescaled(values: FloatArray, tail: Tail, full_end: int) -> bool:
    """Return whether the rows in the tail's position follow it closely, as after rebasing."""
    if len(values) < full_end:
        return False
    changes = np.diff([values[-len(tail["values"]) :, 0], tail["values"][:, 0]])
    with np.errstate(all="ignore"):
        return bool(np.corrcoef(changes)[0, 1] > _MIN_REVISED_CORRELATION)


def _reject_overlap(table: Table, cause: str) -> NoReturn:
    raise InputError(
        t"{table.source} has no times, and {cause}. Fit the model again on the whole series, or "
        t"say how many of the file's last rows are new with {_NEW_ROWS_OPTION}."
    )


def _require_series_columns(
    table: Table, columns: Sequence[str], covariates: Sequence[Covariate]
) -> None:
    """Name the remedy for a file that holds only the future covariates."""
    names = set(map(normalize_name, table.names))
    has_covariates = any(covariate["name"] in table.names for covariate in covariates)
    if has_covariates and names.isdisjoint(map(normalize_name, columns)):
        raise ValueError(
            f"{table.source} has the covariates, but no column {columns[0]!r}. Add it, and leave "
            "it empty in the rows to forecast."
        )
