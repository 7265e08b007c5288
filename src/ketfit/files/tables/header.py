"""Detection of the header and the first data row among the leading rows of a file."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile
from typing import NamedTuple

from ketfit.files.errors import InputError, Option
from ketfit.files.tables.dates import is_date
from ketfit.files.tables.numbers import is_number
from ketfit.files.tables.table import normalize_name

type Row = Sequence[str]

LEADING_ROWS = 200

_MAX_INSPECTED_COLUMNS = 50
_MAX_HEADER_ROWS = 5
_MAX_COMMENTED_HEADER_ROWS = 2
_MIN_YEAR_COLUMNS = 4
_SENTENCE_END = re.compile(r"\w{4}\.$|[:,;]$")
_UNIT = re.compile(r"[(\[].*[)\]]|.{0,4}[%°/].{0,4}|deg ?\w?|[kcm]?[gms]|yyyy.*", re.IGNORECASE)
_HEADER_OPTION = Option("header")


class Header(NamedTuple):
    names: list[str]  # a column without a name has its number
    body_index: int
    notes: list[str]


def get_filled_width(row: Row) -> int:
    """Return the number of cells up to the last non-empty one."""
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def has_year_columns(names: Row) -> bool:
    """Return whether several adjacent cells are evenly spaced years, as in a wide table."""
    years = [int(name) if re.fullmatch("(1[89]|2[01])[0-9]{2}", name) else 0 for name in names]
    steps = [second - first for first, second in pairwise(years) if first and second]
    return len(steps) + 1 >= _MIN_YEAR_COLUMNS and set(steps) in ({1}, {-1}, {5}, {10})


@dataclass(frozen=True)
class LeadingRows:
    """The first rows that are not blank, by index in the file, as stripped cells."""

    source: str
    rows: Mapping[int, Row]
    markers: Collection[str]  # of a missing value, in lowercase

    @cached_property
    def body_sample(self) -> list[Row]:
        """Rows that are probably data: the later half, without any of a different length."""
        rows = list(self.rows.values())[len(self.rows) // 3 :]
        lengths = Counter(len(row) for row in rows if any(map(is_value, row[:3])))
        length = (lengths or Counter(map(len, rows))).most_common(1)[0][0]
        return [row for row in rows if len(row) == length]

    @cached_property
    def width(self) -> int:
        return Counter(map(get_filled_width, self.body_sample)).most_common(1)[0][0]

    @cached_property
    def value_columns(self) -> list[int]:
        """The columns of numbers or dates, and only failing those, of identifiers like K/703."""
        columns: list[int] = []
        identifier_columns: list[int] = []
        for column in range(min(self.width, _MAX_INSPECTED_COLUMNS)):
            cells = [row[column] for row in self.body_sample[-40:]]
            cells = [cell for cell in cells if cell.lower() not in self.markers]
            if 2 * sum(map(is_value, cells)) >= max(len(cells), 1):
                n_codes = sum(
                    bool(re.search(r"\d", cell)) and not is_value(cell) for cell in {*cells}
                )
                (identifier_columns if n_codes > 2 else columns).append(column)
        return columns or identifier_columns

    def is_recurring(self, row: Row, column: int) -> bool:
        """Return whether other rows have the same cell, so that it is a label and no heading."""
        cell = list(row[column : column + 1])
        return any(
            list(other[column : column + 1]) == cell and list(other) != list(row)
            for other in self.rows.values()
        )

    def count_cells(self, row: Row) -> tuple[int, int]:
        """Return how many cells of the value columns hold a value, and how many a unique word."""
        columns = [
            c for c in self.value_columns if c < len(row) and row[c].lower() not in self.markers
        ]
        word_columns = [column for column in columns if not is_value(row[column])]
        n_words = sum(not self.is_recurring(row, column) for column in word_columns)
        return len(columns) - n_words, n_words

    def is_data_row(self, row: Row) -> bool:
        n_values, n_words = self.count_cells(row)
        return n_values > n_words and not has_year_columns(row)


def find_header(
    leading: LeadingRows,
    expected_names: Sequence[str],
    header_option: str | None,
    comments: Mapping[int, Row],
) -> Header:
    """Locate the header. ``comments`` are the leading comment lines, split like the rows."""
    rows = dict(sorted({**comments, **leading.rows}.items()))
    column_numbers = {str(index + 1) for index in range(leading.width)}
    names = {normalize_name(name.lstrip("#%")) for name in expected_names} - column_numbers
    if header_option is None:
        # A comment with as many words as there are columns is no header if they are numbered.
        usable_comments = comments if names or not expected_names else {}
        index = _detect_header_index(leading, usable_comments, names)
    else:
        index = None if header_option == "none" else int(header_option) - 1
        if index is not None and index not in rows:
            raise InputError(
                t"{leading.source}, row {index + 1} is empty, skipped or too far down, so it "
                t"cannot be the {_HEADER_OPTION}."
            )
    if index is None:
        return _build_numbered_header(leading, is_detected=header_option is None)
    later_indices = [i for i in leading.rows if i > index][:_MAX_HEADER_ROWS]
    extra_indices = list(takewhile(lambda i: is_heading(leading, rows[i]), later_indices))
    body_index = max([index, *extra_indices]) + 1
    notes = [
        f"Row {i + 1} continues the header, and was skipped: {', '.join(rows[i])[:60]!r}."
        for i in extra_indices
    ]
    if n_skipped := sum(i < index for i in leading.rows):
        notes.insert(0, f"{n_skipped} row(s) above the table were skipped.")
    if index in comments:
        notes.append(f"The column names were taken from the comment in row {index + 1}.")
    header_row = _align_header(leading, index, rows[index], body_index)
    return Header(_complete_names(header_row, [rows[i] for i in extra_indices]), body_index, notes)


def is_heading(leading: LeadingRows, row: Row) -> bool:
    n_values, n_words = leading.count_cells(row)
    return n_words > 0 and not n_values


def _detect_header_index(
    leading: LeadingRows, comments: Mapping[int, Row], names: set[str]
) -> int | None:
    width = leading.width
    # Only the last comments can name the columns, and a sentence never does.
    comments = {
        index: row
        for index, row in list(comments.items())[-_MAX_COMMENTED_HEADER_ROWS:]
        if get_filled_width(row) == width and not _SENTENCE_END.search(row[width - 1])
    }
    rows = {**leading.rows, **comments}
    # A title is shorter than the data, but a header may lack one name.
    indices = [
        i for i, row in rows.items() if get_filled_width(row) >= max(width - 1, min(width, 2))
    ]
    full_indices = [i for i in leading.rows if get_filled_width(rows[i]) >= width]
    first_index = full_indices[0]
    first_row = rows[first_index]

    # An expected name marks the header, unless it could be a data value.
    for index in indices if names else ():
        matches = names & {normalize_name(cell.lstrip("#%")) for cell in rows[index]}
        accepts_values = (index == first_index and len(rows) > 1) or has_year_columns(rows[index])
        if any(accepts_values or not is_value(match) for match in matches):
            return index

    numbering = [str(index) for index in range(len(first_row))]
    if width > 1 and list(first_row) in (numbering, ["", *numbering[:-1]]):  # pandas' default
        return first_index
    if not leading.value_columns:
        return _detect_header_of_labels(leading, first_index, max(comments, default=None))

    data_index = next(
        (i for i in leading.rows if leading.is_data_row(rows[i]) and i in indices), None
    )
    candidates = [
        index
        for index in indices
        if index not in comments
        and (data_index is None or index < data_index)
        and (leading.count_cells(rows[index])[1] or has_year_columns(rows[index]))
    ]
    if not candidates:
        candidates = [i for i, row in comments.items() if not any(map(is_value, row))]
        candidates = [i for i in candidates if width > 1 or " " not in rows[i][0]]
    # Of the adjacent rows above the data, the one that has the most names and the fewest units.
    block = [
        index for count, index in enumerate(candidates[::-1]) if index == candidates[-1] - count
    ]
    return max(block, key=lambda index: _count_names(rows[index]), default=None)


def _count_names(row: Row) -> int:
    return len({cell for cell in row if cell and not _UNIT.fullmatch(cell) and not is_value(cell)})


def _detect_header_of_labels(
    leading: LeadingRows, first_index: int, comment_index: int | None
) -> int | None:
    """In a table without numbers, a first row whose cells recur in their columns is data."""
    first_row = leading.rows[first_index]
    later_rows = [row for index, row in leading.rows.items() if index > first_index]
    recurs = [
        any(list(row[column : column + 1]) == [cell] for row in later_rows)
        for column, cell in enumerate(first_row)
        if cell
    ]
    if 2 * sum(recurs) > len(recurs):
        return comment_index if leading.width > 1 else None
    if any(recurs):
        raise InputError(
            t"{leading.source}, row {first_index + 1} is ambiguous: it could be the header or "
            t"data. Use {_HEADER_OPTION} {first_index + 1} or {_HEADER_OPTION} none."
        )
    return first_index


def _build_numbered_header(leading: LeadingRows, is_detected: bool) -> Header:
    """Skip the titles: rows that are shorter than the data and hold no value."""

    def is_title(index: int) -> bool:
        row = leading.rows[index]
        return get_filled_width(row) < leading.width and not leading.is_data_row(row)

    n_titles = len(list(takewhile(is_title, leading.rows))) if is_detected else 0
    body_indices = list(leading.rows)[n_titles:]
    width = max(get_filled_width(row) for row in leading.body_sample)
    notes = [f"{n_titles} row(s) above the table were skipped."] if n_titles else []
    return Header([str(index + 1) for index in range(width)], body_indices[0], notes)


def _align_header(leading: LeadingRows, index: int, row: Row, body_index: int) -> Row:
    """Return a cell for each column. R writes row numbers without a cell in the header."""
    n_missing = leading.width - len(row)
    if n_missing <= 0:
        return row[: max(get_filled_width(row), leading.width)]
    first_cells = [cells[0] for i, cells in leading.rows.items() if i >= body_index]
    if n_missing == 1 and first_cells == [str(i + 1) for i in range(len(first_cells))]:
        return ["", *row]
    raise InputError(
        t"{leading.source}, row {index + 1}: the header has {len(row)} names, {n_missing} fewer "
        t"than the rows have cells, so they cannot be matched. Complete it, check "
        t"{Option('separator')}, or number the columns with {_HEADER_OPTION} none "
        t"{Option('skip_rows')} {index + 1}."
    )


def _complete_names(row: Row, extra_rows: Sequence[Row]) -> list[str]:
    """Extend each empty or repeated name by the cells below it in the header."""
    counts = Counter(row)
    names = []
    for column, name in enumerate(row):
        if not name or counts[name] > 1:
            cells = [cell for extra in extra_rows for cell in extra[column : column + 1]]
            name = " ".join(filter(None, [name, *cells]))
        names.append(name or str(column + 1))
    return names
