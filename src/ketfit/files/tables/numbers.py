"""Parsing of a text column as numbers, under each decimal separator that could apply."""

import io
import re

import numpy as np
import pandas as pd

from ketfit._core.arrays import BoolArray, FloatArray

# Spaces and apostrophes, which separate thousands under either decimal separator.
_GROUP_SEPARATORS = " \u00a0\u202f\u2009'\u2019"
_UNITS = "$€£¥%"
_UNIT_AFFIX = re.compile(rf"^([+-]?)\s*[{_UNITS}]\s*|\s*[{_UNITS}]$")
_ACCOUNTING_NEGATIVE = re.compile(r"^\((.*)\)$|^(.+)-$")
# Full-width characters, and the Unicode minus sign.
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: ord("-")}


def _get_group_separators(decimal: str) -> str:
    return ("," if decimal == "." else ".") + _GROUP_SEPARATORS


def _compile_number_pattern(decimal: str) -> re.Pattern[str]:
    point = re.escape(decimal)
    group = re.escape(_get_group_separators(decimal))
    integer = rf"(?:[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{2}})*(?:[{group}][0-9]{{3}})+|[0-9]+)"
    return re.compile(rf"[+-]?(?:{integer}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][+-]?[0-9]+)?")


NUMBER_PATTERNS = {decimal: _compile_number_pattern(decimal) for decimal in ".,"}


def _normalize_cell(cell: str) -> str:
    """Remove a currency or percent sign, and rewrite an accounting negative with a minus sign."""
    if cell.isascii() and cell[:1].isdigit() and cell[-1].isdigit():
        return cell
    cell = cell if cell.isascii() else cell.translate(_TO_ASCII)
    return _UNIT_AFFIX.sub(r"\1", _ACCOUNTING_NEGATIVE.sub(r"-\1\2", cell))


def is_number(cell: str) -> bool:
    normalized = _normalize_cell(cell)
    return any(pattern.fullmatch(normalized) for pattern in NUMBER_PATTERNS.values())


def has_signless_percentages(values: FloatArray, percent_mask: BoolArray) -> bool:
    """Return whether the cells without a percent sign resemble 5 beside 5%, and not 0.05."""
    nonzero_mask = np.abs(values) > 0
    groups = [np.abs(values[nonzero_mask & mask]) for mask in (~percent_mask, percent_mask)]
    return all(map(len, groups)) and bool(np.median(groups[0]) > np.median(groups[1]) / 10)


def find_units(cells: pd.Series) -> set[str]:
    text = "".join(cells.tolist()).replace("\N{FULLWIDTH PERCENT SIGN}", "%")
    return {unit for unit in _UNITS if unit in text}


def parse_unformatted(cells: list[str], decimals: str) -> FloatArray | None:
    """Parse unambiguous numbers without units or grouping at pandas' speed, or return None."""
    text = "\n".join(cells).encode(errors="replace")
    separators = [separator for separator in ".," if separator.encode() in text]
    other_characters = text.translate(None, b"0123456789+-eE.,")
    if len(separators) > 1 or other_characters != b"\n" * (len(cells) - 1):
        return None
    decimal = separators[0] if separators else decimals[0]
    alternative = decimals.replace(decimal, "") if separators else ""
    is_ambiguous = alternative and all(map(NUMBER_PATTERNS[alternative].fullmatch, cells))
    if decimal not in decimals or is_ambiguous:
        return None
    try:
        frame = pd.read_csv(
            io.BytesIO(text), sep=";", header=None, decimal=decimal, dtype=np.float64
        )
    except ValueError:
        return None
    return np.asarray(frame[0])


def parse_candidates(cells: pd.Series, decimals: str) -> dict[str, FloatArray]:
    """Return the values under each separator in ``decimals``, with NaN where parsing fails."""
    normalized = list(map(_normalize_cell, cells.tolist()))
    candidates = {}
    for decimal in decimals:
        matches = NUMBER_PATTERNS[decimal].fullmatch
        text = "\n".join([cell if matches(cell) else "nan" for cell in normalized])
        for separator in _get_group_separators(decimal):
            text = text.replace(separator, "")
        literals = np.array(text.replace(decimal, ".").split(), object)
        candidates[decimal] = pd.to_numeric(literals, errors="coerce").astype(np.float64)
    return candidates
