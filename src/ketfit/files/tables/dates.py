"""Parsing of a text column as wall-clock times, under each format that could apply."""

import re
import warnings
from datetime import date
from itertools import product

import numpy as np
import pandas as pd

from ketfit.files.errors import InputError, Option
from ketfit.files.tables.month_names import translate_month_names

FISCAL_YEAR = "fiscal year"

# After `_normalize_cells`, every separator between the fields of a date is one space.
_DAY_FORMATS = [
    "%Y %m %d",
    "%d %m %Y",
    "%m %d %Y",
    "%d %m %y",
    "%m %d %y",
    "%d %b %Y",
    "%b %d %Y",
    "%d %b %y",
    "%Y %b %d",
]
_PERIOD_FORMATS = ["%Y %m", "%m %Y", "%b %Y", "%Y %b", "%b %y", "%G w%V %u"]
_TIME_FORMATS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_FORMATS = [day + time for day, time in product(_DAY_FORMATS, _TIME_FORMATS)] + _PERIOD_FORMATS
_MONTHS = ("", "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_ISO_PATTERN = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?")
_WORD = re.compile(r"(?!(?<=[\d ])[ap]m$)(?<![^\W\d_])[^\W\d_]{2,}")
_OFFSET = re.compile(
    r"(?<=:\d\d)(\.\d+)? ?(?:(?:UTC|GMT)?([+-])(\d\d):?(\d\d)?|(Z|UTC|GMT)|[A-Z]{2,4}T)$"
)
# A year with a quarter (Q; T or K in other languages), a half-year (H or S) or an ISO week.
_YEAR = r"(?:fy ?)?(?P<year>\d{4})"
_PERIOD = r"(?P<unit>[qtkhs]|k?w)(?P<number>\d\d?)"
_PERIOD_PATTERNS = [
    re.compile(rf"^{_YEAR}[-/: ]?{_PERIOD}(?:-(?P<weekday>[1-7]))?$"),
    re.compile(rf"^{_PERIOD}[-/ ]+{_YEAR}$"),
    re.compile(rf"^(?P<unit>q)(?P<number>\d){_YEAR}$"),
    re.compile(rf"^(?P<number>\d)(?P<unit>[qth])[-/ ]?{_YEAR}$"),
]
_FISCAL_PATTERN = re.compile(r"(fy ?)?(\d{4})(?: ?[-/\u2013] ?(\d\d|\d{4}))?", re.IGNORECASE)
_NUMERIC_DATE = re.compile(
    r"\d{1,4}([-/.]) ?\d{1,2}\1 ?\d{1,4}\.?(?:[t ,]+\d.*)?|\d{4}(?:[-/m]|[- ]m)\d\d?|\d\d?[-/]\d{4}"
    r"|\d{4}[年년] ?\d\d?[月월].*"
)
_SAMPLE_SIZE = 24
_MAX_DATE_LENGTH = 60
_MAX_WORDS = 60
# Two-digit years end no later than this many years from now.
_MAX_YEARS_AHEAD = 5


def is_date(cell: str) -> bool:
    if len(cell) >= _MAX_DATE_LENGTH or not re.search(r"\d\d", cell):
        return False
    text = _OFFSET.sub("", cell).lower()
    if _NUMERIC_DATE.fullmatch(text) or any(pattern.match(text) for pattern in _PERIOD_PATTERNS):
        return True
    if _parse_fiscal_year(text) is not None:
        return True
    words = _WORD.findall(text)
    if not 0 < len(words) <= 4 or re.search(r"[^-/.,:\s\d]", _WORD.sub("", text).rstrip("apm")):
        return False
    return sum(map(bool, (translate_month_names(words) or {}).values())) == 1


def split_offsets(cells: pd.Series) -> tuple[pd.Series, pd.TimedeltaIndex | None]:
    """Separate a trailing time zone. The offsets are None unless some cell states one."""
    if not any(map(_OFFSET.search, _sample_cells(cells))):
        return cells, None
    minutes: list[float] = []
    wall_clock = []
    for cell in cells.tolist():
        match = _OFFSET.search(cell)
        wall_clock.append(cell[: match.start()] + (match[1] or "") if match else cell)
        if match and match[2]:
            minutes.append(int(match[2] + "1") * (60 * int(match[3]) + int(match[4] or 0)))
        else:
            minutes.append(0 if match and match[5] else np.nan)
    offsets = pd.to_timedelta(pd.Series(minutes, dtype=float).ffill().bfill(), unit="min")
    has_offsets = offsets.notna().any()
    return pd.Series(wall_clock, cells.index), pd.TimedeltaIndex(offsets) if has_offsets else None


def parse_candidates(
    cells: pd.Series, date_format: str | None, preferred_format: str | None = None
) -> dict[str, pd.DatetimeIndex]:
    """Return the times under each plausible format, with NaT where parsing fails.

    ``cells`` have no offsets, and missing values are "". A fiscal year is its first January.
    """
    if date_format is not None:
        date_format = re.sub(r"\s*(%:?[zZ]|Z)$", "", date_format)
        try:
            return {date_format: _parse_dates(cells, date_format)}
        except (ValueError, re.PatternError) as error:
            raise InputError(
                t"{Option('date_format')} must be a format such as %d/%m/%Y, got "
                t"{date_format!r}: {error}."
            ) from None
    sample = _sample_cells(cells)
    if sum(bool(_ISO_PATTERN.fullmatch(cell)) for cell in sample) > len(sample) / 2:
        dates = _parse_dates(cells, "ISO8601")
        return {"ISO8601": dates.where(dates.year > 0)}  # pandas takes "-60" and ".5" for dates
    # One cell such as 2011-12 is more probably a month.
    could_be_fiscal = sample.nunique() > 1 or preferred_format == FISCAL_YEAR
    if could_be_fiscal and all(_parse_fiscal_year(cell) for cell in sample):
        return {FISCAL_YEAR: _parse_dates(cells.map(_parse_fiscal_year), "%Y")}
    codes, unique_cells = pd.factorize(cells)
    normalized = _normalize_cells(pd.Series(unique_cells))
    normalized_sample = _sample_cells(normalized)
    # No locale writes the month first in a dot-separated date.
    is_dotted = sample.str.match(r"\d\d?\. ?\d\d?\.").all()
    candidates: dict[str, pd.DatetimeIndex] = {}
    for candidate_format in _FORMATS:
        if is_dotted and candidate_format.startswith("%m %d"):
            continue
        if _parse_dates(normalized_sample, candidate_format).isna().all():
            continue
        # Spreadsheets omit the time at midnight, so one day format may have several time formats.
        day_format = re.split(" %[HI]", candidate_format)[0]
        dates = _parse_dates(normalized, candidate_format)
        previous_dates = candidates.get(day_format, dates)
        candidates[day_format] = previous_dates.where(previous_dates.notna(), dates)
    # In "Jan 01, Jan 02", the numbers are more probably days than years.
    if (
        "%b %y" in candidates
        and 2 * np.count_nonzero(np.diff(candidates["%b %y"].month)) < len(normalized) - 1
    ):
        candidates["%b %d"] = _parse_dates(normalized, "%b %d")
    return {name: dates[codes] for name, dates in candidates.items()}


def _sample_cells(cells: pd.Series) -> pd.Series:
    filled = cells[cells != ""]
    return filled.iloc[:: max(1, len(filled) // _SAMPLE_SIZE)]


def _parse_fiscal_year(cell: str) -> str | None:
    """Return the first year of FY2019, 2019/20 or 2019-2020."""
    if match := re.fullmatch(r"fy ?(\d\d)", cell, re.IGNORECASE):
        return ("20" if match[1] < "50" else "19") + match[1]
    match = _FISCAL_PATTERN.fullmatch(cell)
    if match and (str(int(match[2]) + 1).endswith(match[3]) if match[3] else match[1]):
        return match[2]
    return None


def _format_period(match: re.Match[str]) -> str:
    number = int(match["number"])
    if match["unit"].endswith("w"):
        return f"{match['year']} w{number:02} {match.groupdict().get('weekday') or 1}"
    n_months = 6 if match["unit"] in "hs" else 3
    return f"{match['year']} {n_months * (number - 1) + 1 if number else 0}"


def _normalize_cells(cells: pd.Series) -> pd.Series:
    text = cells.astype(object).str.lower().str.normalize("NFC")
    for pattern in _PERIOD_PATTERNS:
        if any(map(pattern.match, _sample_cells(text))):
            return text.str.replace(pattern, _format_period, regex=True)
    words = set(_WORD.findall("\n".join(text.str.replace(r"[ap]m$", "", regex=True))))
    if 0 < len(words) <= _MAX_WORDS:
        # If one word is misspelt, the others are translated so that the error names its row.
        months = translate_month_names(words) or {
            word: month
            for word in words
            for month in (translate_month_names([word]) or {}).values()
        }
        names = {word: f" {_MONTHS[month]} " for word, month in months.items()}
        text = text.str.replace(_WORD, lambda match: names.get(match[0], match[0]), regex=True)
    for separator, replacement in [
        (r"^(\d{4})(\d\d)(\d\d)?$", r"\1 \2 \3"),
        (r"(?<=\d)(?=[ap]m$)|(?<=\d)[- ]?[tm](?=\d)|(?:[-/,\s年月日년월일]|(?<!:\d\d)\.)+", " "),
    ]:
        text = text.str.replace(separator, replacement, regex=True)
    return text.str.strip()


def has_year(date_format: str) -> bool:
    return bool(re.search("%[YyGcxF]|ISO8601", date_format))


def _parse_dates(cells: pd.Series, date_format: str) -> pd.DatetimeIndex:
    if not has_year(date_format):  # 1900 stands for any year, and 1904 for a leap year
        candidates = (
            _parse_dates(f"{year} " + cells, f"%Y {date_format}") for year in (1900, 1904)
        )
        return min(candidates, key=lambda dates: dates.isna().sum())
    with warnings.catch_warnings(action="ignore"):
        # pandas reads these two words as the current time, under any format.
        cells = cells.mask(cells.isin(["now", "today"]))
        parsed = pd.to_datetime(cells, format=date_format, errors="coerce", utc=True)
    dates = pd.DatetimeIndex(parsed).tz_localize(None).as_unit("us")
    return _assign_century(dates) if "%y" in date_format and dates.notna().any() else dates


def _assign_century(dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Place two-digit years in their shortest span, and that in the latest plausible century."""
    years = np.unique(dates.dropna().year % 100)
    last_year = years[np.diff(years, append=years[0] + 100).argmax()]
    limit = date.today().year + _MAX_YEARS_AHEAD
    last_year = limit - (limit - last_year) % 100
    shifts = last_year - (last_year - dates.year) % 100 - dates.year
    for shift in (-100, 100):
        dates = dates.where(shifts != shift, dates + pd.DateOffset(years=shift))
    return dates
