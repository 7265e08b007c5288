"""Splitting of lines or cells into symbols, and detection of what one symbol is."""

import re
from collections.abc import Collection
from typing import Literal

from ketfit.files.errors import InputError, Option

# A string is a sequence of characters. In a list of labels, None is an unobserved step.
type SymbolSequence = str | list[str | None]
type TextUnit = Literal["line", "cell"]

TOKENS = ("characters", "words", "cells")
TOKENS_OPTION = Option("tokens")
# More distinct words than this, most of them rare, is prose and not a list of labels.
MAX_LABEL_COUNT = 30

_MAX_LABEL_LENGTH = 32
_LIST_SEPARATORS = re.compile(r"[,;\t|]")
_INTEGER_WITH_DECIMALS = re.compile(r"^(-?\d+)\.0+$")
_DECIMAL_NUMBER = re.compile(r"[+-]?\d*[.,]\d+")


def normalize_labels(cells: list[str], markers: Collection[str]) -> list[str | None]:
    """Convert missing values to None, and 2.0, as pandas writes 2 beside a NaN, to 2."""
    labels = {
        cell: None if cell in markers else _INTEGER_WITH_DECIMALS.sub(r"\1", cell)
        for cell in set(cells)
    }
    return [labels[cell] for cell in cells]


def split_words(cells: list[str]) -> list[list[str]]:
    """Split at list separators if the cells have them, so that labels may contain spaces."""
    if not _has_list_separators(cells):
        return [cell.split() for cell in cells]
    # A spreadsheet pads short rows with separators.
    rows = (_LIST_SEPARATORS.split(cell.rstrip(",;\t| ")) for cell in cells)
    return [[word.strip().strip('"') for word in row] for row in rows]


def _has_list_separators(cells: list[str]) -> bool:
    sample = "\n".join(cell[:2000] for cell in cells[:200])
    return 4 * len(_LIST_SEPARATORS.findall(sample)) > len(sample.split())


def infer_tokens(source: str, cells: list[str], unit: TextUnit) -> str:
    """Return the one of ``TOKENS`` that repeats: a symbol that never recurs cannot be learnt."""
    sample = [cell[:20_000] for cell in cells[:5000]]
    rows = split_words(sample)
    max_length = max(map(len, sample))
    resembles_labels = max_length <= _MAX_LABEL_LENGTH and max(map(len, rows)) <= 3
    cells_repeat = len(sample) >= 10 and len(set(sample)) <= len(sample) / 2
    if max_length == 1 or (resembles_labels and cells_repeat):
        return "cells"
    if all(len(row) == 1 for row in rows):
        if sum(bool(_DECIMAL_NUMBER.fullmatch(cell)) for cell in sample) > len(rows) / 2:
            raise ValueError(
                f"{source} holds measurements such as {sample[-1]!r}, not symbols. Put them into "
                "bins first, or use ketfit forecast."
            )
        return "characters"
    words = [word for row in rows for word in row]
    if len(set(words)) <= min(max(MAX_LABEL_COUNT, len(words) / 20), len(words) / 2):
        return "words"
    message = (
        t"{source} is ambiguous: a symbol could be a character or a word. Say which with "
        t"{TOKENS_OPTION} characters or {TOKENS_OPTION} words, or use {TOKENS_OPTION} cells if "
        t"each {unit} is one symbol."
    )
    if unit == "line":
        message += t" If it is a table, name the column with {Option('column')}."
    raise InputError(message)
