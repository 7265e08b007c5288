"""Parsing of delimited text, such as CSV, into a table."""

import io
import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from ketfit._core.arrays import BoolArray
from ketfit.files.errors import InputError, Option
from ketfit.files.tables.delimited.lines import (
    UNCLOSED_QUOTE,
    find_body_end,
    get_head,
    read_leading_rows,
    remove_comments,
    remove_skipped_rows,
)
from ketfit.files.tables.delimited.separator import WHITESPACE, resolve_separator, split_line
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.header import LeadingRows, Row, find_header, is_heading, is_value
from ketfit.files.tables.missing_values import MissingValues
from ketfit.files.tables.numbers import NUMBER_PATTERNS
from ketfit.files.tables.table import Table
lazy from ketfit.files.tables.delimited import grouping

# In a smaller body, parsing thousands separators cell by cell is as fast as loading the kernel.
_MIN_GROUPED_BYTES = 2**21
_MAX_REMARK_WORDS = 3
_MAX_INSPECTED_BLOCKS = 100
_TOO_MANY_CELLS = (
    t"it has more cells than the header. Put quotes around cells that hold the separator, name "
    t"the right one with {Option('separator')}, or leave the row out with {Option('skip_rows')}."
)


@dataclass(frozen=True)
class _Body:
    """The rows in ``data[start:]``, which is not copied, and the first one's index in the file."""

    source: str
    data: bytes
    start: int
    separator: str
    first_index: int
    n_fields: int

    def parse(self, **options: Any) -> pd.DataFrame:
        stream = io.BytesIO(self.data if self.start < len(self.data) else b"\n" * (self.start + 1))
        stream.seek(self.start)
        try:
            # A column of mixed types is parsed again, as text.
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                frame = pd.read_csv(
                    stream,
                    sep=r"\s+" if self.separator == WHITESPACE else self.separator,
                    header=None,
                    names=range(self.n_fields),
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    keep_default_na=False,
                    **{"na_values": [""]} | options,
                )
        except pd.errors.ParserError as error:
            # pandas reports the position and the cause in its message only. Its lines count from
            # 1, and its rows from 0.
            match = re.search(r"(line|row) (\d+)", str(error))
            row = match and int(match[2]) + self.first_index + (match[1] == "row")
            cause = UNCLOSED_QUOTE if "EOF" in str(error) else _TOO_MANY_CELLS
            raise InputError(t"{self.source}{f', row {row}' if row else ''}: " + cause) from None
        return frame.set_axis(pd.RangeIndex(len(frame)) + self.first_index + 1)


def parse_delimited(
    source: str, data: bytes, file_format: FileFormat, expected_names: Sequence[str]
) -> Table:
    data, comment_lines = remove_comments(remove_skipped_rows(data, file_format))
    separator = resolve_separator(source, get_head(data), file_format, expected_names)
    missing_values = MissingValues(file_format)
    rows, offsets = read_leading_rows(source, data, separator)
    leading = LeadingRows(source, rows, missing_values.value_markers)
    comments = {index: split_line(line, separator) for index, line in comment_lines.items()}
    names, body_index, notes = find_header(leading, expected_names, file_format.header, comments)
    start = offsets[min(body_index, len(offsets) - 1)]
    stop, footer_notes = find_body_end(data, start, separator, leading)
    sample_rows = [row for i, row in rows.items() if i >= body_index and offsets[i] < stop]
    # Fields beyond the header are read too: they must be empty, or the row is misaligned.
    width = len(names)
    body = _Body(
        source,
        data[:stop],
        start,
        separator,
        body_index,
        max([width + _MAX_REMARK_WORDS * (separator == WHITESPACE), *map(len, sample_rows)]),
    )
    read_text = cache(lambda: body.parse(dtype=object))
    default_decimal = "." if separator == "," else None
    frame, parsed_decimal = _parse_body(
        body, sample_rows, file_format.decimal or default_decimal, missing_values.spellings
    )
    for column in frame:
        if frame[column].dtype.kind not in "iuf" and pd.api.types.infer_dtype(
            frame[column]
        ) not in ("string", "empty"):
            frame[column] = read_text()[column]
    filled_cells = frame.notna().to_numpy()
    filled_rows = filled_cells.any(axis=1)
    if not filled_rows.all() or (separator == WHITESPACE and not filled_cells[:, :width].all()):
        filled_cells = read_text().notna().to_numpy()  # a row of markers is not blank
        filled_rows = filled_cells.any(axis=1)
        _reject_second_table(leading, read_text(), filled_rows)
    if separator == WHITESPACE and width - 1 in leading.value_columns:
        remarks = frame[width].dropna().astype(str)
        if len(remarks) and not any(map(is_value, remarks.unique())):
            notes.append(
                f"Remarks after the last column, such as {remarks.iloc[0]!r}, were ignored."
            )
            filled_cells = filled_cells[:, :width]
    _check_row_lengths(body, filled_cells, width)
    if width == 1 and (n_blank := int((~np.trim_zeros(filled_rows)).sum())):
        notes.append(f"{n_blank} blank row(s) were skipped. Write NA where a value is missing.")
    return Table(
        source,
        names,
        frame.iloc[:, :width] if filled_rows.all() else frame.iloc[filled_rows, :width],
        file_format,
        default_decimal,
        read_original_text=lambda column: read_text()[column],
        notes=notes + footer_notes,
        parsed_decimal=parsed_decimal,
    )


def _reject_second_table(leading: LeadingRows, text: pd.DataFrame, filled_rows: BoolArray) -> None:
    """Reject headings that follow a blank row within the data."""
    starts = np.flatnonzero(filled_rows[1:] & ~filled_rows[:-1]) + 1
    for start in starts[starts > filled_rows.argmax()][:_MAX_INSPECTED_BLOCKS]:
        row = text.iloc[start].fillna("").str.strip().tolist()
        if leading.width > 1 and is_heading(leading, row):
            number = text.index[start]
            raise InputError(
                t"{leading.source}, row {number}: a second table starts after a blank row. Read "
                t"the first with {Option('skip_rows')} {number}- or leave out the rows that repeat "
                t"its header, as with {number}-{number}."
            )


def _check_row_lengths(body: _Body, filled_cells: BoolArray, width: int) -> None:
    if (long_mask := filled_cells[:, width:].any(axis=1)).any():
        row = body.first_index + 1 + long_mask.argmax()
        raise InputError(t"{body.source}, row {row}: " + _TOO_MANY_CELLS)
    if (
        body.separator == WHITESPACE
        and (short_mask := filled_cells[:, 0] & ~filled_cells[:, width - 1]).any()
    ):
        raise InputError(
            t"{body.source}, row {body.first_index + 1 + short_mask.argmax()}: it has fewer cells "
            t"than the {width} columns, and spaces do not show which one is empty. Write NA "
            t"there, or leave the row out with {Option('skip_rows')}."
        )


def _parse_body(
    body: _Body, sample_rows: Sequence[Row], known_decimal: str | None, markers: Sequence[str]
) -> tuple[pd.DataFrame, str | None]:
    """Have pandas parse the columns whose sample it cannot misread, and keep the others as text.

    Also return the decimal separator, if those columns show it.
    """
    columns = [
        {row[index] for row in sample_rows if index < len(row)} - {*markers}
        for index in range(body.n_fields)
    ]
    styles = [
        _NumberStyle(decimal) for decimal in known_decimal or ".," if decimal != body.separator
    ]
    if len(body.data) >= _MIN_GROUPED_BYTES:
        styles += [
            replace(style, group=group)
            for style in styles
            for group in ",.' "
            if group != style.decimal
        ]
    # Without a gain in columns, the first style is selected, which has no grouping.
    masks = [[style.accepts(cells, bool(known_decimal)) for cells in columns] for style in styles]
    for style, mask in sorted(zip(styles, masks, strict=True), key=lambda pair: -sum(pair[1])):
        if style.group is None or grouping.has_valid_grouping(
            np.frombuffer(body.data, np.uint8, offset=body.start),
            ord(body.separator),
            ord(style.group),
            np.array(mask),
        ):
            frame = body.parse(
                dtype={index: object for index, is_parsed in enumerate(mask) if not is_parsed},
                na_values={
                    index: markers if is_parsed else [""] for index, is_parsed in enumerate(mask)
                },
                decimal=style.decimal,
                thousands=style.group,
            )
            cells = set().union(
                *(cells for cells, is_parsed in zip(columns, mask, strict=True) if is_parsed)
            )
            return frame, style.decimal if any(style.decimal in cell for cell in cells) else None
    return body.parse(dtype=object), None


@dataclass(frozen=True)
class _NumberStyle:
    decimal: str
    group: str | None = None

    def accepts(self, cells: Collection[str], is_decimal_known: bool) -> bool:
        """Return whether all cells are numbers in this style, and could be in no other."""
        point = re.escape(self.decimal)
        groups = rf"(?:{re.escape(self.group)}[0-9]{{3}})*" if self.group else ""
        pattern = re.compile(
            rf"[+-]?(?:[0-9]+{groups}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][+-]?[0-9]+)?"
        )
        if not cells or not all(map(pattern.fullmatch, cells)):
            return False
        alternative = NUMBER_PATTERNS["," if self.decimal == "." else "."]
        return is_decimal_known or not all(map(alternative.fullmatch, cells))
