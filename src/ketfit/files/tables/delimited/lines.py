"""The lines of delimited text in UTF-8: skipped rows, comments, and the first and last rows."""

import csv
import io
import re
from itertools import islice

from ketfit.files.errors import InputError
from ketfit.files.tables.delimited.separator import split_line, split_lines
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.footer import TRAILING_ROWS, find_footer
from ketfit.files.tables.header import LEADING_ROWS, LeadingRows, Row

UNCLOSED_QUOTE = t"a quote is never closed."

_TRAILING_BYTES = 2**18
_LEADING_COMMENTS = re.compile(rb"(?:(?:[ \t]*(?:#(?!N/A)|%|//).*|[ \t]*)\n)*+")
_INNER_COMMENT = re.compile(rb"\n#+[ \t].*")
_COMMENT_MARKS = "#%/ \t"


def remove_skipped_rows(data: bytes, file_format: FileFormat) -> bytes:
    """Empty the lines of ``skip_rows``, so that the others keep their numbers."""
    if not (ranges := file_format.list_skipped_ranges()):
        return data
    lines = data.split(b"\n")
    for start, stop in ranges:
        rows = slice(start, int(min(stop, len(lines))))
        lines[rows] = [b""] * len(lines[rows])
    return b"\n".join(lines)


def remove_comments(data: bytes) -> tuple[bytes, dict[int, str]]:
    """Empty the comment lines, and return the leading ones without their mark, by index."""
    block = match[0] if (match := _LEADING_COMMENTS.match(data)) else b""
    comments = {}
    # If every line has the mark, as colors such as #FF0000 do, it is part of the data.
    if block.strip() and data[len(block) : len(block) + 1] not in (b"", block.lstrip()[:1]):
        lines = [line.lstrip(_COMMENT_MARKS) for line in block.decode().split("\n")]
        comments = {index: line for index, line in enumerate(lines) if line}
        data = b"\n" * (len(lines) - 1) + data[len(block) :]
    return _INNER_COMMENT.sub(b"\n", data) if b"#" in data else data, comments


def get_head(data: bytes) -> list[str]:
    """Return the first lines that are not blank."""
    lines = islice(filter(bytes.strip, io.BytesIO(data)), LEADING_ROWS)
    return [line.decode().rstrip("\n") for line in lines]


def read_leading_rows(source: str, data: bytes, separator: str) -> tuple[dict[int, Row], list[int]]:
    """Return the first rows that are not blank, by index, and the offsets of all up to them."""
    stream = io.BytesIO(data)
    offsets = [0]
    rows = {}
    try:
        for index, row in enumerate(split_lines(map(bytes.decode, stream), separator)):
            offsets.append(stream.tell())
            if any(row):
                rows[index] = row
            if len(rows) == LEADING_ROWS:
                break
    except csv.Error:
        raise InputError(t"{source}, row {len(offsets)}: " + UNCLOSED_QUOTE) from None
    if not rows:
        raise ValueError(f"{source} is empty.")
    return rows, offsets


def find_body_end(
    data: bytes, start: int, separator: str, leading: LeadingRows
) -> tuple[int, list[str]]:
    """Return the offset of the footer or of the final blank lines, and a note on the footer."""
    offset = max(start, len(data) - _TRAILING_BYTES)
    tail = data[offset:].rstrip(b"\n")
    lines = tail.split(b"\n")[-TRAILING_ROWS:]
    rows = [split_line(line.decode(errors="replace"), separator) for line in lines]
    n_rows, notes = find_footer(leading, rows)
    footer = lines[len(lines) - n_rows :]
    if sum(line.count(b'"') for line in footer) % 2:  # these lines end a quoted cell of the data
        return len(data), []
    return offset + len(tail) + 1 - sum(len(line) + 1 for line in footer), notes
