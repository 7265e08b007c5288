"""A series' covariates in a table, whose future rows leave the series empty."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit.files.datasets.categories import read_categories
from ketfit.files.datasets.features import match_levels
from ketfit.files.datasets.series import MAX_FILLED_FRACTION, Series, extract_series
from ketfit.files.errors import InputError, Option
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.reader import read_table
from ketfit.files.tables.table import Table
from ketfit.reservoir.inputs.covariates import (
    Columns,
    Covariate,
    encode_covariates,
    fill_covariates,
    fit_covariates,
    select_rows,
)
from ketfit.reservoir.inputs.timeline import Placement

_EXOG_OPTION = Option("exog")
_HORIZON_OPTION = Option("horizon")


class Exog(NamedTuple):
    """The encoded covariates of the series' steps, and then of ``horizon`` further steps."""

    covariates: list[Covariate]
    features: FloatArray
    horizon: int


def read_series_with_exog(
    path: str | os.PathLike[str],
    columns: Sequence[str],
    exog_columns: Sequence[str],
    date_column: str | None,
    file_format: FileFormat | None,
    horizon: int | None,
) -> tuple[Series, Exog | None]:
    """Read a series and any covariates. ``horizon`` is by default the number of future steps."""
    table = read_table(path, file_format, [*columns, *exog_columns])
    indices = list(dict.fromkeys(map(table.find_column, exog_columns)))
    for index in set(indices).intersection(map(table.find_column, columns)):
        raise InputError(
            t"{table.names[index]!r} is forecast, so it is not known in advance. Leave it out of "
            t"{_EXOG_OPTION}."
        )
    raw_columns: Columns = [(table.names[index], read_covariate(table, index)) for index in indices]
    series = extract_series(table, columns, date_column, exog_columns=indices or None)
    if not indices:
        return series, None
    covariates = fit_covariates(select_rows(raw_columns, series.rows))
    exog = build_exog(table.source, series, covariates, raw_columns, horizon)
    for name, values in select_rows(raw_columns, series.rows):
        if len(set(values[values == values])) == 1:
            series.notes.append(f"{name!r} is constant in the past, so its effect is unknown.")
    return series, exog


def read_covariates(table: Table, covariates: Sequence[Covariate]) -> Columns:
    """Read a model's covariates from another table, with its categories spelled as the model's."""
    columns: Columns = []
    for covariate in covariates:
        if (name := covariate["name"]) is None:
            raise ValueError(
                "The model's covariates have no names, so a file cannot supply them. Fit it with "
                "a DataFrame as exog."
            )
        index = table.find_column(name)
        if (levels := covariate["levels"]) is None:
            columns.append((name, _read_numbers(table, index)))
            continue
        categories = read_categories(table, index, merges_cases=False)
        codes = match_levels(levels, categories)
        columns.append((name, np.where(codes < 0, categories, np.array(levels, object)[codes])))
    return columns


def build_exog(
    source: str,
    series: Series,
    covariates: list[Covariate],
    columns: Columns,
    horizon: int | None,
    first_step: int = 0,
) -> Exog:
    """Return the features from ``first_step`` on, and add notes to ``series``.

    ``columns`` lacks the first ``first_step`` rows of the series' table, which hold those steps.
    """
    n_steps = len(series.values)
    is_used = series.calendar.offsets >= first_step
    future = _select_future_rows(source, series, columns, horizon, first_step)
    horizon = horizon or future.n_steps
    rows = np.append(series.rows[is_used], future.rows) - first_step
    steps = np.append(series.calendar.offsets[is_used], n_steps + future.steps) - first_step
    placement = Placement(np.arange(len(rows)), steps.astype(np.int64))
    observed_mask = np.append(series.observed[first_step:].any(axis=1), np.zeros(horizon, bool))
    forecast_mask = np.isin(np.arange(first_step - n_steps, horizon), future.steps)
    try:
        features = encode_covariates(covariates, select_rows(columns, rows))
        features, notes = fill_covariates(
            covariates,
            placement.expand(features, len(observed_mask)),
            observed_mask,
            forecast_mask,
            lambda step: series.describe_step(first_step + step),
        )
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    series.notes.extend(notes)
    return Exog(covariates, features, horizon)


def _select_future_rows(
    source: str, series: Series, columns: Columns, horizon: int | None, first_row: int
) -> Placement:
    """Return the rows within the horizon, whose steps count from the end of the series."""
    rows, steps = series.future
    # An empty category is a value, but rows without any number only pad the table.
    numbers = [values[rows - first_row] for _, values in columns if values.dtype.kind == "f"]
    if numbers:
        steps = steps[: np.flatnonzero(~np.isnan(numbers).all(axis=0)).max(initial=-1) + 1]
    n_future = int(steps.max(initial=-1)) + 1
    if n_future < (horizon or 1):
        required = "them at the steps to forecast" if horizon is None else f"{horizon:,}"
        alternative = t", or lower {_HORIZON_OPTION}." if n_future else t"."
        raise InputError(
            t"{source} has covariates for {n_future:,} step(s) after the last value of "
            t"{' and '.join(map(repr, series.names))}, and the forecast needs {required}. Add a "
            t"row for each step, with the covariates filled in and the series empty" + alternative
        )
    horizon = horizon or n_future
    indices = np.flatnonzero(steps < horizon)
    if n_absent := horizon - len(indices):
        first_absent = np.append(steps[indices] == np.arange(len(indices)), False).argmin()
        first = series.describe_step(len(series.values) + int(first_absent))
        summary = f"{n_absent:,} of {horizon:,} future steps have no row, the first at {first}"
        if n_absent > max(MAX_FILLED_FRACTION * horizon, 1) or not len(indices):
            raise ValueError(f"{source}: {summary}. Add a row with the covariates for each.")
        series.notes.append(f"{summary}. Their covariates were interpolated.")
    return Placement(rows[indices], steps[indices])


def read_covariate(table: Table, column: int) -> GenericArray:
    match table.infer_kind(column):
        case "date":
            raise InputError(
                t"{table.source}, column {table.names[column]!r} holds dates, and a covariate is a "
                t"number or a category. Leave it out of {_EXOG_OPTION}."
            )
        case "text":
            return np.asarray(read_categories(table, column), object)
    return table.read_numbers(column)


def _read_numbers(table: Table, column: int) -> FloatArray:
    """Read a column that the model has as numbers, which it may have had as booleans."""
    if table.infer_kind(column) == "text":
        flags = table.read_labels(column).str.lower().map({"false": 0, "true": 1, "": -1})
        if flags.notna().all():
            return np.where(flags < 0, np.nan, flags)
    return table.read_numbers(column)
