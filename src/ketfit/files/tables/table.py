"""A table whose columns become numbers or dates only if all valid parse candidates agree."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import date, timezone, tzinfo
from decimal import Decimal
from functools import cached_property
from numbers import Real
from string.templatelib import Template
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from ketfit._core.arrays import BoolArray, FloatArray
from ketfit.files.errors import InputError, Option
from ketfit.files.tables import dates, numbers
from ketfit.files.tables.file_format import Conventions, FileFormat
from ketfit.files.tables.missing_values import (
    MissingValues,
    find_outlying_codes,
    format_code,
    is_suspected_code,
)

type ColumnKind = Literal["number", "date", "text"]

_SAMPLE_ROWS = 200
_MAX_CODES = 20
_MAX_QUOTED_NAMES = 12
_MAX_QUOTED_LENGTH = 60
_DECIMAL_OPTION = Option("decimal")
_DATE_FORMAT_OPTION = Option("date_format")
_MISSING_OPTION = Option("missing")
_NOT_MISSING_OPTION = Option("not_missing")


class LocalTimes(NamedTuple):
    """Wall-clock times, with each one's offset from UTC if the file states it."""

    times: pd.Index
    offsets: pd.TimedeltaIndex | None = None
    zone: tzinfo | None = None  # of the times that follow the last one

    def to_utc(self) -> pd.Index:
        return self.times if self.offsets is None else self.times - self.offsets


def normalize_name(name: str) -> str:
    """Fold letter case, Unicode forms and whitespace."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def quote_names(names: Sequence[str]) -> str:
    quoted = ", ".join(repr(name[:_MAX_QUOTED_LENGTH]) for name in names[:_MAX_QUOTED_NAMES])
    return f"{quoted}, ..." if len(names) > _MAX_QUOTED_NAMES else quoted


def format_cell(cell: object) -> str:
    """Return a cell as a label. A typed 2.0 is "2", as it would be in a text file."""
    if isinstance(cell, float | np.floating):
        return str(cell).removesuffix(".0")
    return "" if cell is None else str(cell).strip()


def _as_text(cells: pd.Series) -> pd.Series:
    values = cells.astype(object).where(cells.notna(), "").tolist()
    labels = [cell.strip() if type(cell) is str else format_cell(cell) for cell in values]
    return pd.Series(labels, cells.index, object)


def _find_typed_cells(cells: pd.Series, types: tuple[type, ...]) -> BoolArray:
    if pd.api.types.infer_dtype(cells) in ("string", "empty"):
        return np.zeros(len(cells), bool)
    return np.asarray([isinstance(cell, types) for cell in cells] & cells.notna().to_numpy())


@dataclass
class Table:
    """Columns are addressed by index, which :meth:`find_column` returns for a name.

    ``frame`` is indexed by each row's number in the file. A cell that is already a number or a
    date is never parsed again, even beside cells of text.
    """

    source: str
    names: list[str]
    frame: pd.DataFrame
    file_format: FileFormat = field(default_factory=FileFormat)
    # The decimal separator if both are valid: in a comma-separated file, 1.234 is not 1234.
    default_decimal: str | None = None
    # Returns the text of a column that was parsed as numbers.
    read_original_text: Callable[[int], pd.Series] | None = None
    # What was skipped or changed, for the user to read.
    notes: list[str] = field(default_factory=list)
    # The decimal separator of the columns that are already parsed, if they settle it.
    parsed_decimal: str | None = None
    # By column, the message about a cell that has no value. Reading that column raises it.
    column_errors: dict[int, Template] = field(default_factory=dict)
    # Whether a value such as -9999, far from the others, counts as missing.
    detects_codes: bool = True

    @cached_property
    def missing_values(self) -> MissingValues:
        return MissingValues(self.file_format)

    @cached_property
    def conventions(self) -> Conventions:
        """Those of ``file_format``, and what reading the columns has settled since."""
        conventions = deepcopy(self.file_format.conventions)
        if self.parsed_decimal:
            conventions["decimal"] = self.parsed_decimal
        return conventions

    def get_resolved_format(self) -> FileFormat:
        """Return the format under which another file is read as this one was."""
        return replace(self.file_format, conventions=self.conventions)

    def add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def find_column(self, name: str) -> int:
        for key in (str, normalize_name, lambda text: normalize_name(text.lstrip("#%"))):
            matches = [index for index, other in enumerate(self.names) if key(other) == key(name)]
            if len(matches) > 1:
                raise ValueError(
                    f"{self.source} has several columns named {name!r}. Give the number of one: "
                    f"{', '.join(str(index + 1) for index in matches[:_MAX_QUOTED_NAMES])}."
                )
            if matches:
                return matches[0]
        if len(set(self.names)) < len(self.names) and name in map(
            str, range(1, len(self.names) + 1)
        ):
            return int(name) - 1
        originals = {normalize_name(other): other for other in self.names}
        close_matches = difflib.get_close_matches(normalize_name(name), originals)
        if close_matches:
            hint = t"Did you mean {quote_names([originals[key] for key in close_matches])}?"
        else:
            hint = (
                t"It has {quote_names(self.names)}. If that is not its header, use "
                t"{Option('header')} ROW or none, or {Option('separator')}."
            )
        raise InputError(t"{self.source} has no column {name!r}. " + hint)

    def find_missing_cells(self, text: pd.Series) -> BoolArray:
        """Return which cells of a column of numbers or dates hold a marker."""
        return np.asarray(text.str.lower().isin(self.missing_values.value_markers))

    def infer_kind(self, column: int) -> ColumnKind:
        """Return the kind of most non-missing cells. A few codes, as in 2, 3, 5more, are text."""
        cells = self.frame.iloc[:, column]
        if cells.dtype.kind in "iufM":
            return "date" if cells.dtype.kind == "M" else "number"
        filled_cells = cells.dropna()
        sample = _as_text(filled_cells.iloc[:: max(1, len(filled_cells) // _SAMPLE_ROWS)])
        sample = sample[~self.find_missing_cells(sample)]
        if sum(map(numbers.is_number, sample)) <= len(sample) / 2:
            return "date" if sum(map(dates.is_date, sample)) > len(sample) / 2 else "text"
        if sample.nunique() > min(_MAX_CODES, len(sample) / 3):
            return "number"
        counts = _as_text(filled_cells).value_counts()
        # A word that occurs once is more probably a typo.
        codes = pd.Series(counts.index[counts > 1], dtype=object)
        codes = codes[~self.find_missing_cells(codes)]
        has_words = not all(map(numbers.is_number, codes))
        return "text" if has_words and len(counts) <= _MAX_CODES else "number"

    def find_numeric_column(self, exclude: Sequence[int] = ()) -> int:
        """Return the only numeric column, for when the user names none."""
        columns = [index for index in range(len(self.names)) if index not in exclude]
        candidates = [index for index in columns if self.infer_kind(index) == "number"] or columns
        if len(candidates) != 1:
            names = quote_names([self.names[index] for index in candidates] or self.names)
            raise InputError(
                t"Choose a column of {self.source} with {Option('column')}: it has {names}."
            )
        return candidates[0]

    def read_labels(self, column: int) -> pd.Series:
        """Return the cells as written, without surrounding spaces. An empty cell is ""."""
        cells = self._get_cells(column)
        if cells.dtype.kind != "O" and self.read_original_text is not None:
            cells = self.read_original_text(column).loc[cells.index]
        return _as_text(cells)

    def read_numbers(self, column: int) -> FloatArray:
        """Return the cells as float64, with NaN for a missing value. 5% is 0.05."""
        cells = self._get_cells(column)
        if cells.dtype.kind in "iufb":
            values: FloatArray = cells.to_numpy(np.float64, na_value=np.nan)
        else:
            typed_mask = _find_typed_cells(cells, (Real, Decimal))
            values = self._parse_numbers(column, self.read_labels(column).mask(typed_mask, ""))
            values[typed_mask] = cells[typed_mask].to_numpy(np.float64)
        return self._mask_missing_codes(column, values)

    def read_number_matrix(self, columns: Sequence[int]) -> FloatArray:
        """Return :meth:`read_numbers` of several columns, of shape (rows, columns)."""
        return np.column_stack([self.read_numbers(column) for column in columns])

    def read_dates(self, column: int) -> pd.DatetimeIndex:
        """Return the cells as dates, with NaT for a missing value. Offsets become UTC."""
        return self.read_local_times(column).to_utc()

    def read_local_times(self, column: int) -> LocalTimes:
        cells = self._get_cells(column)
        if cells.dtype.kind == "M":
            aware = pd.DatetimeIndex(cells)
            times = aware.tz_localize(None)
            offsets = None if aware.tz is None else times - aware.tz_convert(None)
            local = LocalTimes(times, offsets, aware.tz)
        else:
            typed_mask = _find_typed_cells(cells, (date,))
            text = self.read_labels(column)
            text, offsets = dates.split_offsets(
                text.mask(typed_mask | self.find_missing_cells(text), "")
            )
            times = (
                pd.DatetimeIndex(cells.where(typed_mask, pd.NaT).tolist())
                if typed_mask.any()
                else None
            )
            if times is None or (text != "").any():
                parsed = self._parse_dates(column, text)
                times = parsed if times is None else times.where(typed_mask, parsed)
            local = LocalTimes(times, offsets)
            if offsets is not None and abs(offsets).max() < pd.Timedelta(days=1):
                local = local._replace(zone=timezone(offsets[local.to_utc().argmax()]))
        return LocalTimes(local.to_utc()) if self.conventions.get("converts_to_utc") else local

    def reject_cell(self, column: int, invalid_mask: BoolArray, reason: Template) -> NoReturn:
        """Raise an error that names the first invalid cell, followed by ``reason``."""
        index = int(invalid_mask.argmax())
        cell = self.read_labels(column).iloc[index][:_MAX_QUOTED_LENGTH]
        row = self.frame.index[index]
        raise InputError(
            t"{self.source}, row {row}, column {self.names[column]!r}: {cell!r} " + reason
        )

    def _get_cells(self, column: int) -> Any:
        if column in self.column_errors:
            raise InputError(self.column_errors[column])
        return self.frame.iloc[:, column]

    def _mask_missing_codes(self, column: int, values: FloatArray) -> FloatArray:
        name = self.names[column]
        stored_codes = self.conventions.get("missing_codes", {}).get(name, [])
        kept_codes = self.missing_values.removed_codes
        if codes := [
            c for c in self.missing_values.added_codes + stored_codes if c not in kept_codes
        ]:
            values = np.where(np.isin(values, codes), np.nan, values)
        extremes = [float(np.fmin.reduce(values)), float(np.fmax.reduce(values))]
        if np.isinf(extremes).any():
            self.reject_cell(
                column, np.isinf(values), t"is not finite. Correct it or leave it empty."
            )
        if not self.detects_codes:
            return values
        codes = [code for code in find_outlying_codes(values, extremes) if code not in kept_codes]
        for code in codes:
            if 0 < code < 1e20:  # which may be a real outlier
                self._reject_code(column, values, code)
            code_mask = values == code
            self.add_note(
                f"{name!r}: {code_mask.sum():,} cell(s) hold {format_code(code)}, far from the "
                f"other values, and were read as missing. --not-missing {format_code(code)} keeps "
                "them."
            )
            values = np.where(code_mask, np.nan, values)
            self.conventions.setdefault("missing_codes", {}).setdefault(name, []).append(code)
        minimum = float(np.fmin.reduce(values)) if codes else extremes[0]
        if minimum not in kept_codes and is_suspected_code(values, minimum):
            self._reject_code(column, values, minimum)
        return values

    def _reject_code(self, column: int, values: FloatArray, code: float) -> NoReturn:
        text = format_code(code)
        self.reject_cell(
            column,
            values == code,
            t"is apart from the other values, and looks like a code for a missing value. Use "
            t"{_MISSING_OPTION} {text} if it is one, or else {_NOT_MISSING_OPTION} {text}.",
        )

    def _parse_dates(self, column: int, text: pd.Series) -> pd.DatetimeIndex:
        name = self.names[column]
        filled_mask = (text != "").to_numpy()
        preferred_format = self.conventions.get("date_formats", {}).get(name)
        candidates = dates.parse_candidates(text, self.file_format.date_format, preferred_format)
        failures = {key: filled_mask & parsed.isna() for key, parsed in candidates.items()}
        valid_formats = [key for key in candidates if not failures[key].any()]
        if not valid_formats:
            self.reject_cell(
                column,
                min(failures.values(), key=np.count_nonzero, default=filled_mask),
                t"is not a date in the same format as the others. Correct it, leave its row out "
                t"with {Option('skip_rows')}, or give the format with {_DATE_FORMAT_OPTION}, such "
                t"as %d/%m/%Y.",
            )
        if preferred_format in valid_formats:
            valid_formats = [preferred_format]
        parsed_dates = candidates[valid_formats[0]]
        if not all(candidates[key].equals(parsed_dates) for key in valid_formats):
            ambiguous_mask = filled_mask & (parsed_dates != candidates[valid_formats[-1]])
            separator = re.findall(r"\W|$", text.iloc[int(ambiguous_mask.argmax())])[0]
            first, second = (key.replace(" ", separator) for key in valid_formats[:2])
            if separator == " ":
                first, second = repr(first), repr(second)
            time_hint = " (followed by the time's format)" if text.str.contains(":").any() else ""
            self.reject_cell(
                column,
                ambiguous_mask,
                t"is ambiguous: every date is valid in two formats. Use {_DATE_FORMAT_OPTION} "
                t"{first} or {_DATE_FORMAT_OPTION} {second}{time_hint}.",
            )
        if "%y" in valid_formats[0] and filled_mask.any():
            self.add_note(
                f"{name!r}: its two-digit years were read as {parsed_dates.min().year} to "
                f"{parsed_dates.max().year}."
            )
        self.conventions.setdefault("date_formats", {})[name] = valid_formats[0]
        return parsed_dates

    def _parse_numbers(self, column: int, text: pd.Series) -> FloatArray:
        decimals = self.file_format.decimal or ".,"
        filled_mask = ~self.find_missing_cells(text)
        filled_values = numbers.parse_unformatted(text[filled_mask].tolist(), decimals)
        if filled_values is not None:
            values = np.full(len(text), np.nan)
            values[filled_mask] = filled_values
            return values
        text = text.where(filled_mask, "")
        values = self._select_candidate(
            column, numbers.parse_candidates(text, decimals), filled_mask
        )
        if len(units := numbers.find_units(text)) > 1:
            raise ValueError(
                f"{self.source}, column {self.names[column]!r} mixes the units "
                f"{' and '.join(sorted(units))}. Convert it to one."
            )
        factor = self.conventions.get("percent_factor", 0.01)
        if units != {"%"} or factor == 1:
            return values
        percent_mask = text.str.contains("[%\N{FULLWIDTH PERCENT SIGN}]").to_numpy(bool)
        if numbers.has_signless_percentages(values, percent_mask):
            self.reject_cell(
                column,
                ~percent_mask & (np.abs(values) > 0),
                t"has no percent sign, unlike other cells of its size. Write 5% or 0.05.",
            )
        self.add_note(f"{self.names[column]!r} holds percentages: 5% was read as 0.05.")
        return np.where(percent_mask, values / (1 / factor), values)

    def _select_candidate(
        self, column: int, candidates: dict[str, FloatArray], filled_mask: BoolArray
    ) -> FloatArray:
        failures = {key: filled_mask & np.isnan(values) for key, values in candidates.items()}
        valid_decimals = [decimal for decimal in candidates if not failures[decimal].any()]
        if not valid_decimals:
            self.reject_cell(
                column,
                min(failures.values(), key=np.count_nonzero),
                t"is not a number like the others. Correct it, name it with {_MISSING_OPTION} if "
                t"it marks a missing value, or leave its row out with {Option('skip_rows')}.",
            )
        if len(valid_decimals) == 2 and np.array_equal(
            candidates["."], candidates[","], equal_nan=True
        ):
            return candidates["."]
        decimal = valid_decimals[0] if len(valid_decimals) == 1 else self._infer_decimal(column)
        if decimal is None:
            self.reject_cell(
                column,
                filled_mask & (candidates["."] != candidates[","]),
                t"is ambiguous: it could have a decimal separator or a thousands separator. Name "
                t"the file's decimal separator with {_DECIMAL_OPTION} . or {_DECIMAL_OPTION} ,",
            )
        self.conventions["decimal"] = decimal
        return candidates[decimal]

    def _infer_decimal(self, column: int) -> str | None:
        """Return the separator that the other columns agree on, or else the file's default."""
        decimals = {self.parsed_decimal} - {None}
        for other in range(len(self.names)):
            cells = self.frame.iloc[:_SAMPLE_ROWS, other]
            if other == column or cells.dtype.kind != "O" or self.infer_kind(other) != "number":
                continue
            text = _as_text(cells).mask(_find_typed_cells(cells, (Real, Decimal)), "")
            candidates = numbers.parse_candidates(text, ".,")
            counts = {key: int(np.sum(~np.isnan(values))) for key, values in candidates.items()}
            if counts["."] != counts[","]:
                decimals.add(max(counts, key=counts.__getitem__))
        if len(decimals) == 1:
            return decimals.pop()
        return self.default_decimal or self.file_format.conventions.get("decimal")
