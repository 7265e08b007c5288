"""Many series in one table, in long format: a row for each id and time."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.calendar.inference import is_clock_change
from ketfit.files.datasets.categories import read_categories
from ketfit.files.datasets.covariates import read_covariate, read_covariates
from ketfit.files.datasets.series import ROW_INDEX_NAME
from ketfit.files.datasets.time_columns import IGNORE_DATES_HINT, find_time_columns, read_times
from ketfit.files.errors import InputError, Option
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.reader import read_table
from ketfit.files.tables.table import Table
from ketfit.reservoir.inputs.covariates import (
    Columns,
    Covariate,
    encode_covariates,
    fit_covariates,
)
from ketfit.reservoir.panels.long_format import LongFormat

_ID_OPTION = Option("id")


class PanelReading(TypedDict):
    """How a panel's file was read, which a model file stores under these keys."""

    date_column: str | None
    has_times: bool
    is_utc: bool  # False if the times are those of the local clock
    covariates: list[Covariate]  # each becomes one or more numeric columns


@dataclass(frozen=True)
class PanelTable:
    """``frame`` has the typed columns of ``layout``, and is indexed by position in ``table``."""

    table: Table
    frame: pd.DataFrame
    layout: LongFormat
    reading: PanelReading

    def find_future_rows(self) -> pd.Series:
        """Return whether each row is later than the last value of its series."""
        frame = self.frame
        observed_times = frame[self.layout.time_column].where(
            frame[self.layout.target_column].notna()
        )
        keys = [frame[name] for name in self.layout.id_columns]
        return ~(frame[self.layout.time_column] <= observed_times.groupby(keys).transform("max"))

    def count_future_rows(self) -> int:
        """Return the number of future rows that every series has."""
        keys = [self.frame[name] for name in self.layout.id_columns]
        return int(self.find_future_rows().groupby(keys).sum().min())


def read_panel(
    path: str | os.PathLike[str],
    id_columns: Sequence[str],
    columns: Sequence[str] = (),
    exog_columns: Sequence[str] = (),
    date_column: str | None = None,
    file_format: FileFormat | None = None,
) -> PanelTable:
    """Read the one column to forecast, or the only numeric one that has no other role."""
    if len(columns) > 1:
        raise InputError(
            t"With {_ID_OPTION}, one {Option('column')} is forecast at a time, got {len(columns)}."
        )
    names = [*id_columns, *columns, *exog_columns]
    table = read_table(path, file_format, names)
    indices = list(map(table.find_column, names))
    for index in indices:
        if indices.count(index) > 1:
            raise ValueError(f"{table.names[index]!r} is named twice. Give each column one role.")
    exog_indices = indices[len(id_columns) + len(columns) :]
    exog: Columns = [(table.names[index], read_covariate(table, index)) for index in exog_indices]
    target = indices[len(id_columns)] if columns else None
    reading = PanelReading(
        date_column=date_column, has_times=True, is_utc=False, covariates=fit_covariates(exog)
    )
    id_indices = indices[: len(id_columns)]
    ids = {index: np.asarray(read_categories(table, index), object) for index in id_indices}
    return _extract_panel(table, ids, target, exog, reading, is_new=True)


def read_later_panel(
    path: str | os.PathLike[str],
    layout: LongFormat,
    reading: PanelReading,
    known_ids: Sequence[tuple[str, ...]],
    file_format: FileFormat,
) -> PanelTable:
    """Read another file as a saved panel's was read, and spell its ids as ``known_ids``."""
    table = read_table(path, file_format, [*layout.id_columns, layout.target_column])
    ids = {}
    for name, labels in zip(layout.id_columns, zip(*known_ids, strict=True), strict=True):
        levels = [*dict.fromkeys(labels)]
        [(_, matched)] = read_covariates(table, [Covariate(name=name, levels=levels)])
        ids[table.find_column(name)] = matched
    target = table.find_column(layout.target_column)
    exog = read_covariates(table, reading["covariates"])
    return _extract_panel(table, ids, target, exog, reading, is_new=False)


def _extract_panel(
    table: Table,
    ids: dict[int, GenericArray],
    target: int | None,
    exog: Columns,
    reading: PanelReading,
    *,
    is_new: bool,
) -> PanelTable:
    # A marker of a missing value, such as NA for North America, is an id like any other.
    ids = {
        column: np.where(labels == "", table.read_labels(column), labels)
        for column, labels in ids.items()
    }
    id_columns = list(ids)
    exog_columns = [table.find_column(str(name)) for name, _ in exog]
    used_columns = [*id_columns, *exog_columns, *([] if target is None else [target])]
    time_columns = {}
    if reading["has_times"]:
        time_columns = find_time_columns(table, reading["date_column"], used_columns)
    if set(time_columns.values()) & set(used_columns):
        raise ValueError("The column of dates is named twice. Give each column one role.")
    if target is None:
        target = table.find_numeric_column([*used_columns, *time_columns.values()])
    values = table.read_numbers(target)
    blank_mask = np.zeros(len(values), bool)
    for column, labels in ids.items():
        blank_mask |= labels == ""
        if (invalid_mask := (labels == "") & ~np.isnan(values)).any():
            reason = t"is an empty id. Fill it in, or leave its row out with {Option('skip_rows')}."
            table.reject_cell(column, invalid_mask, reason)
    frame = pd.DataFrame({table.names[column]: labels for column, labels in ids.items()})
    id_names = list(frame)
    reading = reading | {"has_times": bool(time_columns)}
    if time_columns:
        first_column, *other_columns = time_columns.values()
        time_name = "date" if other_columns else table.names[first_column]
        times, order, reading["is_utc"] = _read_panel_times(table, time_columns, reading, is_new)
        if (invalid_mask := np.asarray(times.isna()) & ~np.isnan(values)).any():
            reason = t"is not a date. Fill it in, leave its row out with {Option('skip_rows')}, "
            table.reject_cell(first_column, invalid_mask, reason + IGNORE_DATES_HINT + t".")
        blank_mask |= times.isna()
    else:
        time_name = ROW_INDEX_NAME
        times = frame.groupby(id_names).cumcount() + 1
        order = np.arange(len(frame))
    features = _encode_features(table, reading["covariates"], exog)
    layout = LongFormat.from_parameters(id_names, time_name, table.names[target], list(features))
    frame = frame.assign(**{time_name: times, layout.target_column: values}, **features)
    # Series stay in order of appearance, and each one's rows are put in order of time.
    series_numbers = frame.groupby(id_names, sort=False).ngroup().to_numpy()
    order = order[np.argsort(series_numbers[order], kind="stable")]
    frame = frame.iloc[order[~blank_mask[order]]]
    if frame.empty:
        raise ValueError(f"{table.source} has no row with an id and a time.")
    if time_columns:
        _reject_repeated_times(table, first_column, frame, layout)
    return PanelTable(table, frame, layout, reading)


def _read_panel_times(
    table: Table, time_columns: dict[str, int], reading: PanelReading, is_new: bool
) -> tuple[pd.Index, Any, bool]:
    """Return the times, the rows in time order, and whether the times are in UTC."""
    local = read_times(table, time_columns)
    instants = local.to_utc()
    order = np.argsort(instants.to_numpy(), kind="stable")
    if local.offsets is None:
        return local.times, order, reading["is_utc"]
    is_utc = reading["is_utc"]
    if is_new:  # readings at fixed times of UTC are uneven on a wall clock, and the reverse
        utc_count, local_count = ((t - t.normalize()).nunique() for t in (instants, local.times))
        is_utc = utc_count < local_count
    table.add_note(f"Times are {'in UTC' if is_utc else 'local, without their offset from UTC'}.")
    return instants if is_utc else local.times, order, is_utc


def _encode_features(
    table: Table, covariates: list[Covariate], exog: Columns
) -> dict[str, FloatArray]:
    """Categories are encoded for all series at once, because one series may lack some."""
    if not covariates:
        return {}
    names = []
    for covariate in covariates:
        name = str(covariate["name"])
        names += [f"{name}={level}" for level in (covariate["levels"] or [])[1:]] or [name]
    try:
        return dict(zip(names, encode_covariates(covariates, exog).T, strict=True))
    except ValueError as error:
        raise ValueError(f"{table.source}: {error}") from None


def _reject_repeated_times(
    table: Table, column: int, frame: pd.DataFrame, layout: LongFormat
) -> None:
    ids = list(layout.id_columns)
    repeated_mask = frame.duplicated([*ids, layout.time_column])
    if not repeated_mask.any():
        return
    for _, rows in frame.groupby(ids, sort=False):
        times = pd.Index(rows[layout.time_column])
        if not times.is_unique and not is_clock_change(times.sort_values()):
            table.reject_cell(
                column,
                np.arange(len(table.frame)) == rows.index[times.duplicated().argmax()],
                t"occurs twice in the series {', '.join(rows[ids].iloc[0])!r}. Keep one row for "
                t"each time, or repeat {_ID_OPTION} with the column that tells the rows apart.",
            )
