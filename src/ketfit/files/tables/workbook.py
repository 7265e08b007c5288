"""Reading of one sheet of an .xlsx workbook. Its numbers and dates stay typed."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
lazy import openpyxl

from ketfit.files.errors import InputError, Option
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.footer import TRAILING_ROWS, find_footer
from ketfit.files.tables.header import LEADING_ROWS, LeadingRows, Row, find_header
from ketfit.files.tables.missing_values import MissingValues
from ketfit.files.tables.table import Table, format_cell, normalize_name, quote_names

MAX_CELLS = 50_000_000


class _InvalidCell(str):
    """An error value, or a formula whose result the file does not hold."""

    __slots__ = ()


def read_workbook(path: Path, file_format: FileFormat, expected_names: Sequence[str]) -> Table:
    missing_values = MissingValues(file_format)
    source, cells_by_row, notes = _read_sheet(path, file_format.sheet, missing_values)
    ranges = file_format.list_skipped_ranges()
    rows = {
        index: cells
        for index, cells in cells_by_row.items()
        if not any(start <= index < stop for start, stop in ranges)
    }
    if not rows:
        raise InputError(t"{source} is empty. Select another sheet with {Option('sheet')}.")
    # A table need not start in column A.
    first_column = min(
        next(i for i, cell in enumerate(cells) if cell is not None) for cells in rows.values()
    )
    width = max(map(len, rows.values())) - first_column
    rows = {i: [*cells[first_column:], *[None] * width][:width] for i, cells in rows.items()}
    leading_rows = {i: _format_row(cells) for i, cells in islice(rows.items(), LEADING_ROWS)}
    leading = LeadingRows(source, leading_rows, missing_values.value_markers)
    names, body_index, header_notes = find_header(leading, expected_names, file_format.header, {})
    trailing_indices = range(body_index, max(rows) + 1)[-TRAILING_ROWS:]
    n_footer_rows, footer_notes = find_footer(
        leading, [_format_row(rows.get(index, ())) for index in trailing_indices]
    )
    body = _select_rows(rows, body_index, max(rows) + 1 - n_footer_rows)
    frame = pd.DataFrame(list(body.values()), list(body), range(width), dtype=object)
    if frame.iloc[:, len(names) :].notna().any(axis=None):
        notes.append("Cells to the right of the table were ignored.")
    frame = frame.iloc[:, : len(names)].dropna(how="all").infer_objects()
    table = Table(source, names, frame, file_format, notes=notes + header_notes + footer_notes)
    for row_number, cells in reversed(body.items()):
        for column, cell in enumerate(cells[: len(names)]):
            if isinstance(cell, _InvalidCell):
                remedy = t"is an error value. Correct it, or pass {Option('missing')} '{cell}'."
                if cell.startswith("="):
                    remedy = (
                        t"is a formula whose result was not saved. Open the workbook in a "
                        t"spreadsheet program and save it again."
                    )
                location = t"{source}, row {row_number}, column {names[column]!r}: {cell[:60]!r} "
                table.column_errors[column] = location + remedy
    return table


def _select_rows(rows: dict[int, list[Any]], start: int, stop: int) -> dict[int, list[Any]]:
    """Return the rows in [start, stop), by their number in the sheet."""
    return {index + 1: cells for index, cells in rows.items() if start <= index < stop}


def _format_row(cells: Sequence[object]) -> Row:
    """Return the text that the header and the footer are recognized by."""
    return [
        format_cell(cell).removesuffix(" 00:00:00")
        if isinstance(cell, datetime)
        else format_cell(cell)
        for cell in cells
    ]


@contextmanager
def _open_workbook(path: Path, data_only: bool) -> Iterator[Any]:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            with closing(openpyxl.load_workbook(file, True, data_only=data_only)) as workbook:
                yield workbook
        except InputError:
            raise
        except Exception as error:  # damage can surface as any error of ZIP, XML or openpyxl
            raise ValueError(
                f"{path} is not an .xlsx workbook, or it is damaged ({str(error)[:100]}). Save it "
                "again, or as CSV."
            ) from None


def _read_sheet(
    path: Path, name: str | None, missing_values: MissingValues
) -> tuple[str, dict[int, list[Any]], list[str]]:
    """Return the sheet's description, the cells of each row that is not blank, and notes."""
    rows: dict[int, dict[int, Any]] = {}
    empty_cells = set()  # stored in the file, so styled or a formula without a result
    with _open_workbook(path, data_only=True) as workbook:
        sheet, notes = _select_sheet(path, workbook.worksheets, name)
        for row_index, column, cell in _iterate_cells(path, sheet):
            value = cell.value.strip() or None if isinstance(cell.value, str) else cell.value
            if cell.data_type == "e" and str(value).lower() not in missing_values.value_markers:
                value = _InvalidCell(value)
            if value is not None:
                rows.setdefault(row_index, {})[column] = value
            elif cell.data_type == "n":  # a formula whose result is "" has the type of a string
                empty_cells.add((row_index, column))
    if empty_cells:
        with _open_workbook(path, data_only=False) as workbook:
            for row_index, column, cell in _iterate_cells(path, workbook[sheet.title]):
                if cell.data_type == "f" and (row_index, column) in empty_cells:
                    formula = cell.value if isinstance(cell.value, str) else "="
                    rows.setdefault(row_index, {})[column] = _InvalidCell(formula)
    cells_by_row = {
        index: [cells.get(column) for column in range(max(cells) + 1)]
        for index, cells in sorted(rows.items())
    }
    return str(path) if name is None else f"{path}, sheet {sheet.title!r}", cells_by_row, notes


def _iterate_cells(path: Path, sheet: Any) -> Iterator[tuple[int, int, Any]]:
    """Yield the row index, the column index and the cell, for each cell that the file stores."""
    sheet.reset_dimensions()  # some programs state a wrong size
    n_cells = 0
    for row_index, cells in enumerate(sheet.iter_rows()):
        n_cells += len(cells) + 1
        if n_cells > MAX_CELLS:
            raise InputError(t"{path} is over the limit of {MAX_CELLS:,} cells. Save it as CSV.")
        for column, cell in enumerate(cells):
            if hasattr(cell, "row"):
                yield row_index, column, cell


def _select_sheet(path: Path, sheets: Sequence[Any], name: str | None) -> tuple[Any, list[str]]:
    titles = [sheet.title for sheet in sheets]
    if name is None:
        sheet = next((sheet for sheet in sheets if sheet.sheet_state == "visible"), sheets[0])
        note = f"The sheet {sheet.title!r} was read. --sheet selects from {quote_names(titles)}."
        return sheet, [note] if len(sheets) > 1 else []
    for keys in (map(normalize_name, titles), map(str, range(1, len(sheets) + 1))):
        if sheet := dict(zip(keys, sheets, strict=True)).get(normalize_name(name)):
            return sheet, []
    raise InputError(
        t"{path} has no sheet {name!r}. Give {Option('sheet')} one of {quote_names(titles)}."
    )
