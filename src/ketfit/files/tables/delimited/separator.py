"""The separator of delimited text, and the splitting of lines by it."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import clevercsv

from ketfit.files.errors import InputError, Option
from ketfit.files.tables.dates import is_date
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.header import Row, is_value
from ketfit.files.tables.missing_values import MissingValues
from ketfit.files.tables.numbers import NUMBER_PATTERNS, is_number
from ketfit.files.tables.table import normalize_name

# Any run of spaces and tabs.
WHITESPACE = " "
# The separator of a file with one column.
NO_SEPARATOR = "\x1f"

_SNIFFED_CHARACTERS = 2**12
_MIN_SNIFFED_LINES = 5
_ALIGNMENT_SAMPLE_LINES = 40
_SEPARATORS = ",;\t|"
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": WHITESPACE, "none": NO_SEPARATOR}
_SEPARATOR_OPTION = Option("separator")


def split_lines(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Yield the stripped cells of each row. A quoted cell may continue on the next line."""
    if separator == WHITESPACE:
        lines = (line.replace("\t", " ").strip(" \n") for line in lines)
    for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        yield [cell.strip() for cell in row]


def split_line(line: str, separator: str) -> Row:
    """Split one line, in which a quote may be unbalanced."""
    try:
        return next(split_lines([line], separator), [])
    except csv.Error:  # a cell is over the limit of csv
        return [line]


def resolve_separator(
    source: str, lines: list[str], file_format: FileFormat, expected_names: Sequence[str]
) -> str:
    """Return the separator that the user named, or else detect it in the file's first ``lines``."""
    if file_format.separator is not None:
        separator = _SEPARATOR_NAMES.get(file_format.separator, file_format.separator)
        if len(separator) != 1 or not separator.isascii() or separator in '"\n\r\0':
            raise InputError(
                t"{_SEPARATOR_OPTION} must be one ASCII character other than a quote, or tab, "
                t"space or none, got {separator!r}."
            )
        return separator
    if not lines:
        return NO_SEPARATOR
    if _has_aligned_columns(source, lines, expected_names):
        return WHITESPACE
    separator = _sniff_separator(lines, expected_names)
    if separator == "," and _is_one_column(source, lines, file_format):
        return NO_SEPARATOR
    return separator


def _sniff_separator(lines: list[str], expected_names: Sequence[str]) -> str:
    # Commas in dates and numbers can outnumber the separator, but not in the header.
    name_patterns = [
        re.compile(rf'(^|[,;\t|])[ "]*{re.escape(name.strip())}[ "]*($|[,;\t|])', re.IGNORECASE)
        for name in expected_names
        if not name.strip().isdecimal()
    ]
    for index, line in enumerate(lines):
        if name_patterns and all(pattern.search(line) for pattern in name_patterns):
            lines = lines[index:]
            candidates = [separator for separator in _SEPARATORS if separator in line]
            break
    else:
        # Titles and notes above the table would mislead the sniffer.
        lines = lines[len(lines) // 3 :] if len(lines) > 30 else lines
        candidates = [s for s in _SEPARATORS if 2 * sum(s in line for line in lines) >= len(lines)]
    if len(candidates) <= 1:
        return candidates[0] if candidates else NO_SEPARATOR
    n_lines = max(_MIN_SNIFFED_LINES, _SNIFFED_CHARACTERS // len(lines[-1]))
    sample = "\n".join(line[:_SNIFFED_CHARACTERS] for line in lines[:n_lines])
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=candidates)
    return (dialect and dialect.delimiter) or NO_SEPARATOR


def _has_aligned_columns(source: str, lines: list[str], expected_names: Sequence[str]) -> bool:
    """Return whether whitespace separates columns, and not thousands or the words of a label."""
    sample = lines[len(lines) // 3 :][:_ALIGNMENT_SAMPLE_LINES]
    if any(_separates_most_lines(separator, sample) for separator in _SEPARATORS):
        return False
    widths = Counter(map(_count_aligned_cells, sample))
    width, n_lines = widths.most_common(1)[0]
    if width < 2 or n_lines < 0.7 * len(sample):
        return False
    body_index = next(i for i, line in enumerate(lines) if _count_aligned_cells(line) == width)
    heading = lines[body_index - 1] if body_index else ""
    if heading and normalize_name(heading) in map(normalize_name, expected_names):
        return False
    if not all(is_number(line.strip()) for line in lines[body_index:]):
        # Under "a,b", the row "1 234,5" has a thousands separator.
        return "," not in heading or heading.count(",") != lines[body_index].count(",")
    if heading:
        return len(heading.split()) == width
    raise InputError(
        t"{source} is ambiguous: {lines[0]!r} could be several columns or one number. Use "
        t"{_SEPARATOR_OPTION} space or {_SEPARATOR_OPTION} none."
    )


def _separates_most_lines(separator: str, lines: list[str]) -> bool:
    """Return whether ``separator`` is in nearly every line, outside quotes and numbers."""
    lines = [re.sub('"[^"]*"', "text", line) for line in lines]
    if separator == "\t":  # which may only pad columns, with or without spaces
        counts = {line.count("\t") for line in lines}
        cells = [cell.strip() for cell in lines[0].split("\t")]
        is_padding = (len(counts) > 1 and "" in cells) or any(
            _count_aligned_cells(cell) > 1
            and not is_number(cell)
            and all(map(is_number, cell.split()))
            for cell in cells
        )
        return 0 not in counts and not is_padding
    n_separated = sum(
        any(separator in word and not is_number(word) for word in line.split()) for line in lines
    )
    return n_separated >= 0.7 * len(lines)


def _count_aligned_cells(line: str) -> int:
    """Return the number of cells between whitespace, or 0 for text or a single date."""
    row = split_line(line, WHITESPACE)
    if not any(map(is_value, row)):
        return 0
    is_one_date = is_date(line.strip()) and (not is_date(row[0]) or not is_number(row[-1]))
    return 0 if is_one_date else len(row)


def _is_one_column(source: str, lines: list[str], file_format: FileFormat) -> bool:
    """Return whether the commas are decimal or thousands separators within a single column."""
    rows = [row for line in lines if any(row := split_line(line, ","))]
    body_index = next((index for index, row in enumerate(rows) if is_number(row[0])), len(rows))
    lines = [",".join(row) for row in rows[body_index:]]
    markers = MissingValues(file_format).value_markers
    if not lines or not all(is_number(line) or line.lower() in markers for line in lines):
        return False
    if body_index:
        return len(rows[body_index - 1]) == 1
    if file_format.decimal is not None:
        return all(map(NUMBER_PATTERNS[file_format.decimal].fullmatch, lines))
    if len({len(row) for row in rows}) > 1:
        return True
    raise InputError(
        t"{source} is ambiguous: {lines[0]!r} could be two columns or one number. Use "
        t"{Option('decimal')} , for one number or {_SEPARATOR_OPTION} , for two columns, "
        t"or add a header."
    )
