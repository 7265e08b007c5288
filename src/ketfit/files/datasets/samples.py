"""Samples of one or several variables, from columns of a table."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.files.errors import InputError, Option
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.reader import read_table
from ketfit.files.tables.table import Table

_WEIGHTS_OPTION = Option("weights")


@dataclass(frozen=True)
class Samples:
    names: list[str]
    values: FloatArray  # (samples, columns)
    weights: FloatArray | None
    row_numbers: IntArray  # in the file
    notes: list[str]
    file_format: FileFormat


def read_samples(
    path: str | os.PathLike[str],
    columns: Sequence[str] = (),
    weights: str | None = None,
    file_format: FileFormat | None = None,
) -> Samples:
    """Read ``columns``, without rows that have a missing value. ``weights`` names the counts."""
    table = read_table(path, file_format, [*columns, *filter(None, [weights])])
    return extract_samples(table, columns, weights)


def extract_samples(table: Table, columns: Sequence[str], weights: str | None = None) -> Samples:
    weight_columns = [] if weights is None else [table.find_column(weights)]
    value_columns = [table.find_column(name) for name in columns]
    value_columns = value_columns or [table.find_numeric_column(exclude=weight_columns)]
    all_columns = value_columns + weight_columns
    if len(set(all_columns)) < len(all_columns):
        raise InputError(
            t"A column is named twice in {Option('column')} and {_WEIGHTS_OPTION}. Name each once."
        )
    values = table.read_number_matrix(all_columns)
    if weight_columns and (negative_mask := values[:, -1] < 0).any():
        reason = t"is negative, and {_WEIGHTS_OPTION} are counts."
        table.reject_cell(weight_columns[0], negative_mask, reason)
    complete_mask = ~np.isnan(values).any(axis=1)
    if not complete_mask.any():
        raise ValueError(f"{table.source} has no row with a number in every selected column.")
    notes = list(table.notes)
    if not complete_mask.all():
        notes.append(f"{(~complete_mask).sum():,} row(s) with a missing value were left out.")
    return Samples(
        names=[table.names[column] for column in value_columns],
        values=values[complete_mask, : len(value_columns)],
        weights=values[complete_mask, -1] if weight_columns else None,
        row_numbers=table.frame.index.to_numpy()[complete_mask],
        notes=notes,
        file_format=table.get_resolved_format(),
    )
