"""The feature columns and the target from a table, for regression and classification."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ketfit._core.arrays import BoolArray, GenericArray, IntArray
from ketfit.evaluation.supervised.identifiers import has_identifier_name, is_mostly_distinct
from ketfit.files.datasets.categories import read_categories
from ketfit.files.datasets.columns import FeatureColumn, FeatureTable
from ketfit.files.datasets.features import FeatureKind, read_column_values
from ketfit.files.datasets.time_columns import read_times
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.footer import ends_with_total
from ketfit.files.tables.numbers import is_number
from ketfit.files.tables.reader import read_table
from ketfit.files.tables.table import Table

_MAX_CLASSES = 200
_SAMPLE_ROWS = 2000
# Fewer codes among numbers are typing errors, which are reported.
_MIN_CODES = 3


@dataclass(frozen=True)
class Dataset:
    """``X`` and ``y`` are the arguments of either family's ``compare``."""

    X: FeatureTable
    y: GenericArray  # numbers, or class labels as text
    target: str
    row_numbers: IntArray  # in the file
    notes: list[str]
    file_format: FileFormat


def read_dataset(
    path: str | os.PathLike[str],
    target: str,
    *,
    is_classification: bool = False,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    keep: Sequence[str] = (),
    group: str | None = None,
    time: str | None = None,
    file_format: FileFormat | None = None,
) -> Dataset:
    """Read the column ``target``, and parse the others. ``compare`` encodes them for each split.

    The columns ``group`` and ``time`` determine the splits. They and identifiers are no features,
    unless ``keep`` names them. Rows without a target are dropped, with a note.
    """
    split_names = [name for name in (group, time) if name is not None]
    table = read_table(path, file_format, [target, *ignore, *categorical, *keep, *split_names])
    target_column = table.find_column(target)
    target_name = table.names[target_column]
    categorical_columns = set(map(table.find_column, categorical))
    kept_columns = set(map(table.find_column, keep)) | categorical_columns
    excluded_columns = {target_column, *map(table.find_column, ignore)}
    excluded_columns |= set(map(table.find_column, split_names)) - kept_columns
    read_target = _read_class_labels if is_classification else _read_numeric_target
    y, row_mask = read_target(table, target_column)
    if not row_mask.all():
        table.notes.append(f"{(~row_mask).sum():,} row(s) without a target were left out.")

    kinds = {
        column: "category" if column in categorical_columns else _infer_feature_kind(table, column)
        for column in range(len(table.names))
        if column not in excluded_columns
    }
    if not kinds:
        raise ValueError(f"{table.source} has no column besides {target_name!r} to learn from.")
    raw_values = {column: read_column_values(table, column, kind) for column, kind in kinds.items()}
    numeric_values = [raw_values[column] for column, kind in kinds.items() if kind == "number"]
    if not is_classification:
        numeric_values.append(y)
    if row_mask[-1] and any(map(ends_with_total, numeric_values)):
        table.notes.append(f"Row {table.frame.index[-1]} holds totals, and was left out.")
        row_mask[-1] = False
    if not row_mask.any():
        raise ValueError(f"{table.source} has no row with a target.")

    rows = slice(None) if row_mask.all() else row_mask
    columns = [
        FeatureColumn(table.names[column], kind, raw_values[column][rows], column in kept_columns)
        for column, kind in kinds.items()
    ]
    used_table = replace(table, frame=table.frame[rows]) if split_names else table
    groups = None if group is None else _read_groups(used_table, table.find_column(group))
    times = None if time is None else _read_times(used_table, table.find_column(time))
    X = FeatureTable(table.source, columns, y[rows], groups, times)
    return Dataset(
        X,
        y[rows],
        target_name,
        table.frame.index.to_numpy()[rows],
        table.notes,
        table.get_resolved_format(),
    )


def _infer_feature_kind(table: Table, column: int) -> FeatureKind:
    kind = table.infer_kind(column)
    if kind == "text" or (kind == "number" and _is_mixed_identifier(table, column)):
        return "category"
    return kind


def _is_mixed_identifier(table: Table, column: int) -> bool:
    """Return whether the cells rarely repeat, and are digits or codes such as "K/70304"."""
    if table.frame.dtypes.iloc[column].kind != "O":
        return False
    sample = replace(table, frame=table.frame[:: max(1, len(table.frame) // _SAMPLE_ROWS)])
    cells = sample.read_labels(column)
    cells = cells[~table.find_missing_cells(cells)]
    codes = [cell for cell in cells if not cell.isdecimal()]
    if not codes or any(map(is_number, codes)):
        return False
    return has_identifier_name(table.names[column]) or (
        len(codes) >= _MIN_CODES and is_mostly_distinct(cells.nunique(), len(cells))
    )


def _read_groups(table: Table, column: int) -> IntArray:
    cells = read_categories(table, column)
    if (missing_mask := np.asarray(cells == "")).any():
        table.reject_cell(column, missing_mask, t"names no group. Fill it in, or remove the row.")
    return np.asarray(cells.codes, np.intp)


def _read_times(table: Table, column: int) -> GenericArray:
    times = read_times(table, {"date": column}).to_utc()
    if (missing_mask := times.isna()).any():
        table.reject_cell(column, missing_mask, t"is not a time. Fill it in, or remove the row.")
    return np.asarray(times)


def _read_numeric_target(table: Table, column: int) -> tuple[GenericArray, BoolArray]:
    if table.infer_kind(column) != "number" and table.frame.dtypes.iloc[column].kind != "b":
        raise ValueError(
            f"{table.source}, column {table.names[column]!r} does not hold numbers. "
            "To predict labels, use ketfit classify."
        )
    values = table.read_numbers(column)
    return values, ~np.isnan(values)


def _read_class_labels(table: Table, column: int) -> tuple[GenericArray, BoolArray]:
    cells = read_categories(table, column, is_target=True)
    labels = np.asarray(cells.categories, dtype=str)
    if len(labels) > min(_MAX_CLASSES, max(10, len(cells) / 2)):
        raise ValueError(
            f"{table.source}, column {table.names[column]!r} has {len(labels):,} different values "
            f"in {len(cells):,} rows, too many for classes (at most {_MAX_CLASSES}, with a few "
            "rows each). To predict a quantity, use ketfit regress."
        )
    return labels[cells.codes], (labels != "")[cells.codes]
