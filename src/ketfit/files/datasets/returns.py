"""Assets' returns in chronological order, from a table of prices or of returns."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from ketfit._core.arrays import BoolArray, FloatArray, IntArray
from ketfit.files.datasets.series import sort_by_time
from ketfit.files.datasets.time_columns import IGNORE_DATES_HINT, find_time_columns, read_times
from ketfit.files.errors import InputError, Option
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.reader import read_table
from ketfit.files.tables.table import Table, quote_names

type Quantity = Literal["prices", "returns", "log-returns"]

MIN_RETURNS = 20
_TRADING_DAYS = 252
_DAYS_PER_YEAR = 365.25
# A return is of one period if it spans at most this many median intervals, or a long weekend.
_MAX_INTERVAL_RATIO = 1.5
_MAX_CLOSURE_YEARS = 5.5 / _DAYS_PER_YEAR
# Numeric times in this range are years, such as 1991.496.
_YEAR_RANGE = (1600, 2200)
# The lag-1 autocorrelation is near 1 for prices, and near 0 for returns.
_MIN_PRICE_AUTOCORRELATION = 0.5
# Annual volatilities above which returns may be, and must be, in another unit than fractions.
_MAX_DETECTED_VOLATILITY = 1.0
_MAX_VOLATILITY = 3.0
_MAX_CORRELATION = 1 - 1e-6
# A log return beyond both of these, the second in median absolute returns, gets a note.
_JUMP_SIZE = 0.35
_JUMP_RATIO = 25
_INPUT_OPTION = Option("input")
_PERCENT_OPTION = Option("percent")


@dataclass(frozen=True)
class AssetReturns:
    names: list[str]
    log_returns: FloatArray  # (periods, assets), oldest first
    quantity: Quantity  # what the file holds
    last_prices: FloatArray | None
    periods_per_year: float
    notes: list[str]
    file_format: FileFormat

    @property
    def volatilities(self) -> FloatArray:
        """The annualized standard deviation of each asset's log returns."""
        return np.asarray(self.log_returns.std(axis=0, ddof=1) * np.sqrt(self.periods_per_year))

    @property
    def correlation(self) -> FloatArray:
        return np.atleast_2d(np.corrcoef(self.log_returns.T))


def read_returns(
    path: str | os.PathLike[str],
    columns: Sequence[str] = (),
    *,
    quantity: Quantity | None = None,
    is_percent: bool = False,
    periods_per_year: float | None = None,
    date_column: str | None = None,
    file_format: FileFormat | None = None,
) -> AssetReturns:
    """Read one column per asset. ``quantity`` None is detected, or rejected if it is ambiguous."""
    table = read_table(path, file_format, columns)
    value_columns = [table.find_column(name) for name in columns]
    if len(set(value_columns)) < len(value_columns):
        raise InputError(t"A column is named twice in {Option('column')}. Name each once.")
    time_columns = find_time_columns(table, date_column, value_columns)
    value_columns = value_columns or [table.find_numeric_column(list(time_columns.values()))]
    names = [table.names[column] for column in value_columns]
    values = table.read_number_matrix(value_columns)
    _check_return_count(table, int((~np.isnan(values).any(axis=1)).sum()))
    rows, years = _select_rows(table, time_columns, values)
    for name, column in zip(names, values[rows].T, strict=True):
        if (column == column[0]).all():
            raise ValueError(f"Column {name!r} is constant, so it has no volatility. Leave it out.")

    is_detected = quantity is None and not is_percent
    quantity = quantity or _detect_quantity(names, values[rows])
    if is_percent and quantity == "prices":
        raise InputError(
            t"{_PERCENT_OPTION} is for returns, but the columns look like prices or are given as "
            t"those. Omit it, or give {_INPUT_OPTION} returns."
        )
    intervals = np.diff(rows if years is None else years)
    max_interval = _MAX_INTERVAL_RATIO * np.median(intervals)
    regular_mask = intervals <= max(max_interval, _MAX_CLOSURE_YEARS)
    if periods_per_year is None:
        periods_per_year = _infer_periods(table, None if years is None else intervals[regular_mask])
    if quantity == "prices":
        log_returns = _convert_prices(table, value_columns, values, rows, regular_mask)
    else:
        if is_percent:
            _reject_percent_signs(table, value_columns)
            values = values / 100
        limit = _MAX_DETECTED_VOLATILITY if is_detected else _MAX_VOLATILITY
        _check_return_unit(names, values[rows], periods_per_year, limit)
        log_returns = values[rows]
        if quantity == "returns":
            _reject_at_most(table, value_columns, values, -1, "is a loss of 100% or more")
            log_returns = np.log1p(log_returns)
    _check_return_count(table, len(log_returns))
    returns = AssetReturns(
        names,
        log_returns,
        quantity,
        values[rows[-1]] if quantity == "prices" else None,
        periods_per_year,
        table.notes,
        table.get_resolved_format(),
    )
    _check_covariance(returns)
    return returns


def _check_return_count(table: Table, count: int) -> None:
    if count < MIN_RETURNS:
        raise ValueError(
            f"{table.source} gives at most {count} return(s) with a value in every selected "
            f"column, and a volatility needs {MIN_RETURNS} or more."
        )


def _select_rows(
    table: Table, time_columns: dict[str, int], values: FloatArray
) -> tuple[IntArray, FloatArray | None]:
    """Return the complete rows, oldest first, and their times in years if the file gives those."""
    complete_mask = ~np.isnan(values).any(axis=1)
    if n_incomplete := int((~complete_mask).sum()):
        table.notes.append(f"{n_incomplete:,} row(s) with a missing value were left out.")
    if not time_columns:
        return np.flatnonzero(complete_mask), None
    column = next(iter(time_columns.values()))
    times = read_times(table, time_columns).to_utc()
    rows = sort_by_time(table, column, times, values)[0]
    rows = rows[complete_mask[rows]]
    if (repeated_mask := times[rows].duplicated()).any():
        table.reject_cell(
            column,
            np.isin(np.arange(len(times)), rows[repeated_mask]),
            t"occurs twice. Keep one row for each time, with one column for each asset, "
            + IGNORE_DATES_HINT
            + t".",
        )
    times = times[rows]
    if isinstance(times, pd.DatetimeIndex):
        return rows, ((times - times[0]) / pd.Timedelta(days=_DAYS_PER_YEAR)).to_numpy()
    is_year = _YEAR_RANGE[0] <= times[0] and times[-1] <= _YEAR_RANGE[1]
    return rows, times.to_numpy(float) if is_year else None


def _infer_periods(table: Table, intervals: FloatArray | None) -> float:
    if intervals is None:
        table.notes.append(
            f"The file has no dates, so each row is taken as one of {_TRADING_DAYS} trading days "
            "in a year. Otherwise, give --periods-per-year."
        )
        return _TRADING_DAYS
    frequency = 1 / float(intervals.mean())
    return round(frequency) if frequency > 0.9 else frequency


def _detect_quantity(names: Sequence[str], values: FloatArray) -> Quantity:
    quantities: list[Quantity] = []
    for name, column in zip(names, values.T, strict=True):
        # Ranks, so that one mistyped value does not decide.
        is_persistent = pd.Series(column).rank().autocorr() > _MIN_PRICE_AUTOCORRELATION
        negative_fraction = np.mean(column < 0)
        if is_persistent and negative_fraction < 0.05:
            quantities.append("prices")
        elif not is_persistent and 0.05 <= negative_fraction <= 0.95:
            quantities.append("returns")
        else:
            raise InputError(
                t"Column {name!r} looks like neither prices, which are positive and near their "
                t"previous value, nor returns, which vary about 0. Check the order of the rows, "
                t"and give {_INPUT_OPTION} prices, returns or log-returns."
            )
    if len(set(quantities)) > 1:
        raise InputError(
            t"Column {names[quantities.index('prices')]!r} looks like prices, and "
            t"{names[quantities.index('returns')]!r} like returns. Select columns of one kind, or "
            t"give {_INPUT_OPTION}."
        )
    return quantities[0]


def _convert_prices(
    table: Table, columns: list[int], values: FloatArray, rows: IntArray, regular_mask: BoolArray
) -> FloatArray:
    """Return the log returns between consecutive ``rows``, where ``regular_mask`` is true."""
    _reject_at_most(table, columns, values, 0, "is not a positive price")
    if n_irregular := int((~regular_mask).sum()):
        table.notes.append(f"{n_irregular:,} return(s) span missing periods, and were left out.")
    log_returns: FloatArray = np.diff(np.log(values[rows]), axis=0)[regular_mask]
    for column, sizes in zip(columns, np.abs(log_returns).T, strict=True):
        if sizes.max() > max(_JUMP_SIZE, _JUMP_RATIO * np.median(sizes)):
            row = table.frame.index[rows[1:][regular_mask][sizes.argmax()]]
            table.notes.append(
                f"{table.names[column]!r} jumps by a factor of {np.exp(sizes.max()):.3g} at row "
                f"{row}. If that is a split or a typo, correct it: it inflates the volatility."
            )
    return log_returns


def _reject_at_most(
    table: Table, columns: list[int], values: FloatArray, limit: float, reason: str
) -> None:
    for column, invalid_mask in zip(columns, limit >= values.T, strict=True):
        if invalid_mask.any():
            table.reject_cell(
                column,
                invalid_mask,
                t"{reason}. Correct it, name it with {Option('missing')} if it marks a missing "
                t"value, or say what the column holds with {_INPUT_OPTION}.",
            )


def _reject_percent_signs(table: Table, columns: list[int]) -> None:
    for column in columns:
        if (sign_mask := table.read_labels(column).str.contains("%").to_numpy(bool)).any():
            reason = t"has a percent sign, and is converted already. Omit {_PERCENT_OPTION}."
            table.reject_cell(column, sign_mask, reason)


def _check_return_unit(
    names: Sequence[str], values: FloatArray, periods_per_year: float, max_volatility: float
) -> None:
    volatilities = values.std(axis=0) * np.sqrt(periods_per_year)
    if volatilities.max() > max_volatility:
        remedy = t"check {_INPUT_OPTION} and {Option('periods_per_year')}"
        if volatilities.max() <= _MAX_VOLATILITY:
            remedy = t"confirm that they are fractions with {_INPUT_OPTION} returns"
        raise InputError(
            t"As returns, column {names[volatilities.argmax()]!r} has an annual volatility of "
            t"{volatilities.max():.0%}. If 1.5 means 1.5%, give {_PERCENT_OPTION}. Otherwise, "
            + remedy
            + t"."
        )


def _check_covariance(returns: AssetReturns) -> None:
    for name, volatility in zip(returns.names, returns.volatilities, strict=True):
        if volatility < 1e-9:
            raise ValueError(f"Column {name!r} has constant returns. Leave it out.")
    correlations = np.abs(np.triu(returns.correlation, 1))
    if correlations.max() > _MAX_CORRELATION:
        pair = np.unravel_index(correlations.argmax(), correlations.shape)
        raise ValueError(
            f"Columns {quote_names([returns.names[index] for index in pair])} have perfectly "
            "correlated returns, so they are one asset. Select one of them."
        )
