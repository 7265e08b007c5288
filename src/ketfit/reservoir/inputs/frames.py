"""The separation of a pandas object, or any array, into its data and its dates."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from ketfit._core.arrays import FloatArray
from ketfit._core.validation import as_columns

type Dates = pd.DatetimeIndex | pd.PeriodIndex

_DATE_TEXT = re.compile(r"\d{4}-\d\d\b|\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}")


class Rows(NamedTuple):
    """An argument's data, and the date of each row if it has dates."""

    data: Any
    dates: Dates | None = None


def split_dates(name: str, data: Any) -> Rows:
    """Take the dates from the index, or from a table's one column of dates, which is removed."""
    if isinstance(data, np.ndarray) and data.dtype.kind != "M":
        return Rows(data)
    if isinstance(data, np.ndarray | pd.Index | pd.Series) and _is_date_dtype(data.dtype):
        data = pd.DataFrame(data)
    if not isinstance(data, pd.Series | pd.DataFrame):
        return Rows(data)
    index = data.index
    if isinstance(data, pd.DataFrame):
        date_mask = np.array([_is_date_dtype(dtype) for dtype in data.dtypes], bool)
        if date_mask.sum() > 1:
            raise ValueError(
                f"{name} has several columns of dates, {list(data.columns[date_mask])}. Keep only "
                "the one that gives each row's time."
            )
        if date_mask.any():
            index = pd.Index(data.iloc[:, date_mask.argmax()])
            data = data.loc[:, ~date_mask]
    if index.inferred_type in ("date", "datetime", "datetime64") and not _is_date_dtype(
        index.dtype
    ):
        index = pd.DatetimeIndex(index)
    if index.inferred_type == "string" and len(index) and _DATE_TEXT.match(str(index[0])):
        index = _parse_dates(name, index)
    if not isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        return Rows(data)
    if index.hasnans:
        raise ValueError(
            f"{name} has no date in row {index.isna().argmax()}. Fill it in, or remove the row."
        )
    return Rows(data, index)


def _parse_dates(name: str, index: pd.Index) -> pd.Index:
    try:
        return pd.to_datetime(index, format="ISO8601")
    except ValueError:
        raise ValueError(
            f"The index of {name} holds dates as text, such as {index[0]!r}, and not all are in "
            "one ISO 8601 format. Convert it with pandas.to_datetime, or drop it with reset_index."
        ) from None


def as_values(name: str, data: Any) -> FloatArray:
    """Return a series as a matrix (steps, columns), with NaN for a missing value."""
    if isinstance(data, pd.Series | pd.DataFrame):
        array = data.to_numpy()
        data = np.where(pd.isna(array), np.nan, array) if array.dtype == object else array
    return as_columns(name, data, "step", allow_nan=True)


def resolve_arguments(
    X: ArrayLike, y: ArrayLike | None, exog: ArrayLike | None, *, has_covariates: bool = False
) -> tuple[Rows, Rows | None]:
    """Return the series and its covariates: ``X`` and ``exog``, or else ``y`` and ``X``.

    Beside ``y``, an ``X`` that is only dates, or that equals ``y``, holds no covariates. If the
    model ``has_covariates`` they are not compared, since a few steps may be equal by chance.
    """
    series = split_dates("X" if y is None else "y", X if y is None else y)
    covariates = None if exog is None else split_dates("exog", exog)
    if y is None:
        return series, covariates
    inputs = split_dates("X", X)
    values = as_values("y", series.data)
    if series.dates is None and inputs.dates is not None and len(inputs.dates) == len(values):
        series = Rows(series.data, inputs.dates)
    if has_covariates and exog is None:
        return series, inputs
    n_columns, n_repeated = _count_repeated_columns(inputs.data, values)
    if n_repeated == n_columns:
        return series, covariates
    if n_repeated and (np.fmin.reduce(values) < np.fmax.reduce(values)).all():
        raise ValueError(
            "X holds the covariates of y, and one of its columns is y itself, which is not known "
            "in advance. Remove that column, or forecast all columns together with fit(X)."
        )
    if np.ndim(inputs.data) == 1 and values.shape[1] > 1:
        raise ValueError(
            f"fit(X, y) forecasts y from the covariates X, but X is one series and y has "
            f"{values.shape[1]} columns. Pass fit(series, exog=covariates)."
        )
    if exog is not None:
        raise ValueError(
            "With y, X holds the covariates, so exog must be None. Pass fit(X, y) or "
            "fit(y, exog=X)."
        )
    return series, inputs


def _count_repeated_columns(data: Any, values: FloatArray) -> tuple[int, int]:
    """Return the number of columns of ``data``, and of those that equal one of ``values``."""
    array = np.asarray(data)
    if array.ndim not in (1, 2) or len(array) != len(values):
        return 1, 0
    columns = array[None] if array.ndim == 1 else array.T
    if array.dtype.kind not in "biuf":
        columns = np.where(pd.isna(columns), np.nan, columns.astype(object))
    n_repeated = sum(
        any(((column == target) | np.isnan(target)).all() for target in values.T)
        for column in columns
    )
    return len(columns), n_repeated


def _is_date_dtype(dtype: Any) -> bool:
    return dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype)
