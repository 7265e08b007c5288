"""Detection and parsing of the columns that give each row's time."""

import re

import numpy as np
import pandas as pd

from ketfit._core.arrays import FloatArray
from ketfit.files.errors import InputError, Option
from ketfit.files.tables.dates import FISCAL_YEAR, has_year, parse_candidates
from ketfit.files.tables.table import LocalTimes, Table, normalize_name

# Each role, from the coarsest, with its column.
type TimeColumns = dict[str, int]

IGNORE_DATES_HINT = t"or pass {Option('date_column')} none to take the rows as evenly spaced"

_ROLE_NAMES = {
    "year": "year yr yy yyyy jahr année annee año ano anno jaar år rok",
    "quarter": "quarter qtr quartal trimestre kwartaal",
    "month": "month mo mon mm mnth monat mois mes mês mese maand period",
    "week": "week wk woche semaine semana",
    "day": "day dy dd tag jour día dia giorno dag doy",
    "hour": "hour hr hh stunde heure hora",
    "minute": "minute min mn mm",
    "second": "second sec ss",
}
_TIME_WORDS = {
    *("date", "time", "timestamp", "datetime", "epoch", "ts", "ds", "t", "step", "period"),
    *("year", "yr", "quarter", "month", "week", "day", "fiscal", "utc", "datum", "fecha", "zeit"),
    *("periode", "période", "periodo", "jahr", "monat", "année", "mois", "año"),
}
_CLOCK_UNITS = {"hour": "h", "minute": "min", "second": "s"}
_CLOCK = r"(?i)\d\d?[:.]\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_TIME_LIKE_CELL = r"(?<![\d.])(?:1[89]|2[01])\d\d(?![\d.])|\d:\d\d"
_SAMPLE_ROWS = 200
_MIN_YEAR = 1600
_MAX_YEAR = 2200


def find_time_columns(
    table: Table, date_column: str | None, value_columns: list[int]
) -> TimeColumns:
    """Return the one column "date", or the columns that the time is split over, or none.

    ``date_column`` is "none", a name, or names joined by "+" from the coarsest to the finest.
    """
    if date_column is not None:
        return _find_named_columns(table, date_column)
    if len(table.names) == 1:
        return {}
    candidates = [column for column in range(len(table.names)) if column not in value_columns]
    kinds = {column: table.infer_kind(column) for column in candidates}
    roles = _match_roles(table, candidates)
    clock_roles = {role: roles[role] for role in _CLOCK_UNITS if role in roles and "hour" in roles}
    text_columns = [column for column in candidates if kinds[column] == "text"]
    if clock_columns := [column for column in text_columns if _holds_clock_times(table, column)]:
        clock_roles = {"clock": clock_columns[0]}
    if date_columns := [column for column in candidates if kinds[column] == "date"]:
        return _add_clock_columns(table, date_columns[0], clock_roles)
    for fields in (["month", "day"], ["month"], ["week"], ["quarter"], ["day"]):
        if all(role in roles for role in ["year", *fields]):
            date_roles = {role: roles[role] for role in ["year", *fields]}
            return date_roles | clock_roles if "day" in fields else date_roles
    named_columns = [column for column in candidates if _has_time_name(table.names[column])]
    if table.file_format.date_format is not None and candidates:
        return {"date": (named_columns or candidates)[0]}
    if numeric_columns := [column for column in named_columns if kinds[column] == "number"]:
        return _add_clock_columns(table, numeric_columns[0], clock_roles)
    if clock_columns:
        return {"clock": clock_columns[0]}
    for column in text_columns:
        sample = table.read_labels(column).iloc[:_SAMPLE_ROWS]
        is_time_like = sample.str.contains(_TIME_LIKE_CELL).mean() > 0.8 and sample.nunique() > 1
        if is_time_like or (column in named_columns and sample.nunique() > 1):
            table.reject_cell(
                column,
                (sample != "").to_numpy(),
                t"looks like a time, but is in no known format, so the order of the rows is "
                t"unknown. Give the format with {Option('date_format')}, "
                + IGNORE_DATES_HINT
                + t".",
            )
    if kinds.get(0) == "number" and (columns := _find_unnamed_columns(table, candidates)):
        return columns
    if candidates and value_columns:
        table.add_note("No column of times was found, so the rows were taken in order.")
    return {}


def _find_unnamed_columns(table: Table, candidates: list[int]) -> TimeColumns:
    """Recognize leading columns by their values: steps, years, or a year, a month and a day."""
    values = pd.Index(pd.to_numeric(table.read_labels(0), errors="coerce")).dropna()
    is_sorted = values.is_monotonic_increasing or values.is_monotonic_decreasing
    if not (len(values) and is_sorted and values.min() >= _MIN_YEAR and values.max() <= _MAX_YEAR):
        return {"date": 0} if _has_regular_step(table, 0) else {}
    if values.is_unique:
        return {"date": 0}
    columns = {"year": 0}
    for column, (role, template) in enumerate([("month", "2000 {} 01"), ("day", "2000 01 {}")], 1):
        if column not in candidates:
            break
        dates = pd.Series([template.format(label) for label in table.read_labels(column).unique()])
        if not any(parsed.notna().all() for parsed in parse_candidates(dates, None).values()):
            break
        columns[role] = column
        if not table.frame.iloc[:, : column + 1].duplicated().any():
            return columns
    return {}


def _find_named_columns(table: Table, date_column: str) -> TimeColumns:
    if normalize_name(date_column) == "none":
        return {}
    names = [date_column] if date_column in table.names else date_column.split("+")
    columns = [table.find_column(name) for name in names]
    if len(columns) == 1:
        return {"clock" if _holds_clock_times(table, columns[0]) else "date": columns[0]}
    if len(named_roles := _match_roles(table, columns)) == len(columns) and "year" in named_roles:
        return named_roles
    roles = ["year", "month", "day", *_CLOCK_UNITS]
    if table.infer_kind(columns[0]) == "date" or np.nanmax(table.read_numbers(columns[0])) > 9999:
        roles = ["date", *_CLOCK_UNITS]
    if _holds_clock_times(table, columns[-1]):
        roles[len(columns) - 1 :] = ["clock"]
    if len(columns) > len(roles):
        raise InputError(t"{Option('date_column')} joins more columns than a time has fields.")
    return dict(zip(roles, columns, strict=False))


def _match_roles(table: Table, columns: list[int]) -> TimeColumns:
    """Match names to roles. Of two columns "MM" and "mm", the first is the month."""
    names = {column: normalize_name(table.names[column].lstrip("#")) for column in columns}
    roles = {}
    for role, spellings in _ROLE_NAMES.items():
        matches = [column for column, name in names.items() if name in spellings.split()]
        if matches:
            roles[role] = matches[0]
            del names[matches[0]]
    return roles


def _has_time_name(name: str) -> bool:
    """Match "Date", "time (s)" and "trade_date", but not "travel time"."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"[(\[].*", "", normalize_name(name)))
    is_qualified = bool({"date", "timestamp", "datetime", "unix"} & set(words))
    return is_qualified or (len(words) > 0 and set(words) <= _TIME_WORDS)


def _holds_clock_times(table: Table, column: int) -> bool:
    if table.infer_kind(column) != "text":
        return False
    return bool(table.read_labels(column).iloc[:_SAMPLE_ROWS].str.fullmatch(_CLOCK).mean() > 0.8)


def _add_clock_columns(table: Table, column: int, clock_roles: TimeColumns) -> TimeColumns:
    """Add the time of day if dates repeat. Otherwise it is data, such as the time of sunrise."""
    if column in clock_roles.values() or not table.frame.iloc[:, column].duplicated().any():
        return {"date": column}
    return {"date": column} | clock_roles


def _has_regular_step(table: Table, column: int) -> bool:
    values = pd.to_numeric(table.read_labels(column), errors="coerce").to_numpy(float)
    with np.errstate(all="ignore"):
        differences = np.diff(values)
    if not differences.size or not np.isfinite(differences).all():
        return False
    step = np.median(differences)
    return bool(step and np.isclose(differences, step).mean() > 0.8)


def read_times(table: Table, columns: TimeColumns) -> LocalTimes:
    """Return the times in the columns of :func:`find_time_columns`, as dates or numbers."""
    if list(columns) == ["clock"]:
        return _read_times_of_one_day(table, columns["clock"])
    local = (
        _read_column(table, columns["date"]) if "date" in columns else _join_fields(table, columns)
    )
    if not isinstance(local.times, pd.DatetimeIndex):
        return local
    times = local.times
    if "clock" in columns:
        times += _read_clock(table, columns["clock"])
    for role, unit in _CLOCK_UNITS.items():
        if role in columns:
            values = _read_field(table, columns[role], 2400 if role == "hour" else 60)
            if role == "hour" and np.nanmax(values, initial=0) > 24:  # 0930
                values = values // 100 + values % 100 / 60
            times += pd.to_timedelta(values, unit=unit).round("ms")
    return local._replace(times=times)


def _read_field(table: Table, column: int, maximum: int) -> FloatArray:
    values = table.read_numbers(column)
    if (invalid_mask := (values < 0) | (values > maximum)).any():
        table.reject_cell(
            column, invalid_mask, t"is out of range. Correct it, " + IGNORE_DATES_HINT + t"."
        )
    return values


def _read_clock(table: Table, column: int) -> pd.TimedeltaIndex:
    text = table.read_labels(column).str.lower()
    fields = text.str.extract(r"^(\d\d?)[:.]([0-5]\d)(?:[:.]([0-5]\d(?:\.\d+)?))? ?([ap]m)?$")
    if (invalid_mask := fields[0].isna().to_numpy() & ~table.find_missing_cells(text)).any():
        table.reject_cell(column, invalid_mask, t"is not a time of day. Correct it.")
    hours, minutes, seconds = (fields[index].astype(float) for index in range(3))
    hours = hours.where(fields[3].isna(), hours % 12 + 12 * (fields[3] == "pm"))
    return pd.TimedeltaIndex(pd.to_timedelta(3600 * hours + 60 * minutes + seconds.fillna(0), "s"))


def _read_times_of_one_day(table: Table, column: int) -> LocalTimes:
    seconds = _read_clock(table, column).total_seconds()
    _check_monotonic(table, column, seconds, "date")
    table.add_note(f"{table.names[column]!r} has no dates, and was read as seconds from midnight.")
    return LocalTimes(seconds)


def _check_monotonic(table: Table, column: int, times: pd.Index, absent_field: str) -> None:
    """Reject times that cannot be sorted, because they start again without ``absent_field``."""
    if not (times.dropna().is_monotonic_increasing or times.dropna().is_monotonic_decreasing):
        raise InputError(
            t"{table.source}, column {table.names[column]!r} has no {absent_field} and is not in "
            t"order, so the order of the rows is unknown. Add the {absent_field}, "
            + IGNORE_DATES_HINT
            + t"."
        )


def _join_fields(table: Table, columns: TimeColumns) -> LocalTimes:
    """Read a year with a month and a day, a week, a quarter or a day of the year."""
    fields = {role: table.read_labels(column) for role, column in columns.items()}
    fields = {role: text.str.removesuffix(".0") for role, text in fields.items()}
    year = fields["year"]
    if "month" in fields:
        joined = year + " " + fields["month"] + (" " + fields["day"] if "day" in fields else "")
    elif "week" in fields:
        joined = year + "-W" + fields["week"].str.lstrip("KWkw")
    elif "quarter" in fields:
        joined = year + "-Q" + fields["quarter"].str.lstrip("QTKqtk")
    else:
        joined = year + "-01-01"
    name = "+".join(table.names[column] for column in columns.values())
    times = Table(table.source, [name], joined.mask(year == "", "").to_frame()).read_dates(0)
    if "day" in fields and "month" not in fields:
        times += pd.to_timedelta(_read_field(table, columns["day"], 366) - 1, unit="D")
    return LocalTimes(times)


def _read_column(table: Table, column: int) -> LocalTimes:
    name = table.names[column]
    date_format = table.file_format.date_format
    if table.infer_kind(column) == "number" and date_format is None:
        return LocalTimes(_interpret_numbers(table, column))
    local = table.read_local_times(column)
    if date_format is not None and not has_year(date_format):
        _check_monotonic(table, column, local.times, "year")
    if table.conventions.get("date_formats", {}).get(name) == FISCAL_YEAR:
        table.add_note(f"{name!r} holds fiscal years, each of which is named by its first number.")
        return LocalTimes(local.times.year.astype(float))
    return local


def _interpret_numbers(table: Table, column: int) -> pd.Index:
    """Return dates if the numbers encode them, and else the numbers."""
    values = table.read_numbers(column)
    name = table.names[column]
    low = np.fmin.reduce(values)
    high = np.fmax.reduce(values)
    # Numbers such as 20240131 and 202401 are dates if all of them are valid ones.
    for date_format in ["%Y%m", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"]:
        century = 10 ** len(date_format)
        if 15 * century <= low and high < 22 * century:
            labels = table.read_labels(column)
            dates = pd.to_datetime(labels, format=date_format, errors="coerce")
            if (dates.notna() | np.isnan(values)).all():
                return pd.DatetimeIndex(dates)
    for exponent, unit in enumerate(["s", "ms", "us", "ns"]):
        if low / 1000**exponent >= 1e8 and high / 1000**exponent < 5e9:
            table.add_note(f"{name!r} was read as Unix time, in UTC.")
            return pd.to_datetime(values, unit=unit).round("ms")
    if "date" in normalize_name(name) and low > 1e4 and high < 8e4:
        table.add_note("The dates are numbers, and were read as a spreadsheet's day counts.")
        return pd.to_datetime(values, unit="D", origin="1899-12-30").round("s")
    return pd.Index(values)
