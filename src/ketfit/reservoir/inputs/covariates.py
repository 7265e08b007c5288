"""The encoding of covariates as a finite matrix, and the handling of their missing values."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

import numpy as np
lazy import pandas as pd

from ketfit._core.arrays import BoolArray, FloatArray, IntArray
from ketfit._core.validation import as_columns, as_finite

# The limit on the columns of the encoded matrix.
MAX_COVARIATES = 100
MAX_FILLED_FRACTION = 0.2
_MAX_LISTED = 12

# Each column's name, if that is a string, and its NumPy or pandas array.
type Columns = list[tuple[str | None, Any]]


class Covariate(TypedDict):
    """A column of ``exog``. A model file stores these keys.

    A number is one feature. A category has an indicator for each of its ``levels`` but the first,
    which is the most frequent. The level "" is a missing value, as in a column of holidays' names.
    """

    name: str | None
    levels: list[str] | None


def fit_covariates(columns: Columns) -> list[Covariate]:
    covariates = []
    for name, column in columns:
        levels = None
        if _is_categorical(column):
            counts = Counter(_read_labels(column))
            levels = sorted(counts, key=lambda level: (-counts[level], level))
        covariates.append(Covariate(name=name, levels=levels))
    if (n_features := sum(map(count_features, covariates))) > MAX_COVARIATES:
        largest = max(range(len(covariates)), key=lambda index: count_features(covariates[index]))
        levels = covariates[largest]["levels"]
        cause = f" {_describe(covariates, largest)} has {len(levels):,} of them." if levels else ""
        raise ValueError(
            f"There can be at most {MAX_COVARIATES} covariates, got {n_features:,}, where "
            f"categories count one each.{cause} Use fewer, or merge rare categories."
        )
    return covariates


def select_rows(columns: Columns, rows: IntArray) -> Columns:
    return [(name, column[rows]) for name, column in columns]


def count_features(covariate: Covariate) -> int:
    return 1 if covariate["levels"] is None else max(len(covariate["levels"]) - 1, 1)


def describe_covariates(covariates: Sequence[Covariate]) -> str:
    names = [covariate["name"] for covariate in covariates]
    return f"{len(names)} covariate(s)" + ("" if None in names else f" ({_quote(names)})")


def encode_covariates(covariates: Sequence[Covariate], columns: Columns) -> FloatArray:
    """Return the features of each row, with NaN for a missing number.

    Columns are matched by name if both sides have names.
    """
    blocks = []
    for index, column in enumerate(_select_columns(covariates, columns)):
        levels = covariates[index]["levels"]
        subject = _describe(covariates, index)
        if levels is None:
            if column.dtype.kind == "O" or not isinstance(column.dtype, np.dtype):
                column = np.where(pd.isna(column), np.nan, np.asarray(column, object))
            blocks.append(as_finite(subject, column, allow_nan=True))
            continue
        labels = _read_labels(column)
        codes = pd.Index(levels, dtype=object).get_indexer(labels)
        if (codes < 0).any():
            label = labels[codes.argmin()]
            found = f"the category {label!r}" if label else "a missing value"
            raise ValueError(
                f"{subject} has {found}, which the training steps lack, so its effect is unknown. "
                f"Replace it by one of {_quote(levels)}."
            )
        blocks.append(codes[:, None] == np.arange(1, count_features(covariates[index]) + 1))
    return np.column_stack(blocks).astype(np.float64)


def fill_covariates(
    covariates: Sequence[Covariate],
    features: FloatArray,
    observed_mask: BoolArray,
    forecast_mask: BoolArray,
    describe_step: Callable[[int], str],
) -> tuple[FloatArray, list[str]]:
    """Interpolate the missing values of ``features`` (steps, features), and return notes on it.

    None may be missing at a step of ``forecast_mask``, and few where the series is observed.
    Covariates are known in advance, so interpolation leaks nothing.
    """
    missing_mask = np.isnan(features)
    if not missing_mask.any():
        return features, []
    owners = np.repeat(np.arange(len(covariates)), list(map(count_features, covariates)))
    filled = features.copy()
    notes = []
    for feature in np.flatnonzero(missing_mask.any(axis=0)):
        subject = _describe(covariates, owners[feature])
        column_mask = missing_mask[:, feature]
        required_mask = column_mask & forecast_mask
        if required_mask.any() or column_mask.all():
            raise ValueError(
                f"{subject} has no value at {describe_step(int(required_mask.argmax()))}. Give its "
                "known or expected value at every step to forecast."
            )
        if count := int((column_mask & observed_mask).sum()):
            first = describe_step(int((column_mask & observed_mask).argmax()))
            summary = (
                f"{subject} has no value at {count:,} of {observed_mask.sum():,} observed steps, "
                f"the first at {first}."
            )
            if count > max(MAX_FILLED_FRACTION * observed_mask.sum(), 1):
                raise ValueError(
                    f"{summary} Over {MAX_FILLED_FRACTION:.0%} is too many to interpolate. Fill "
                    "them in, with 0 for an event that did not occur, or leave the covariate out."
                )
            notes.append(f"{summary} Those values were interpolated.")
        known_steps = np.flatnonzero(~column_mask)
        filled[column_mask, feature] = np.interp(
            np.flatnonzero(column_mask), known_steps, features[known_steps, feature]
        )
    return filled, list(dict.fromkeys(notes))


def list_columns(data: Any) -> Columns:
    """Return the columns of a table, a dict, a Series or an array."""
    if type(data) is dict or (hasattr(data, "columns") and not isinstance(data, pd.DataFrame)):
        data = pd.DataFrame(
            {name: np.asarray(data[name], object) for name in getattr(data, "columns", data)}
        )
    if isinstance(data, pd.Series | pd.DataFrame):
        items = [(data.name, data)] if isinstance(data, pd.Series) else data.items()
        return [(name if isinstance(name, str) else None, column.values) for name, column in items]
    array = np.asarray(data)
    if array.dtype.kind in "OUT" and array.ndim in (1, 2):
        frame = pd.DataFrame(np.asarray(data, object))
        return [(None, column.values) for _, column in frame.items()]
    return [(None, column) for column in as_columns("exog", data, "step", allow_nan=True).T]


def _select_columns(covariates: Sequence[Covariate], columns: Columns) -> list[Any]:
    names = [covariate["name"] for covariate in covariates]
    columns_by_name = dict(columns)
    is_named = None not in names and None not in columns_by_name
    if is_named and len(columns_by_name) == len(columns) and len(set(names)) == len(names):
        if absent_names := [name for name in names if name not in columns_by_name]:
            raise ValueError(
                f"exog lacks the column(s) {_quote(absent_names)}. The model was fitted with "
                f"{describe_covariates(covariates)}, and exog has {_quote(list(columns_by_name))}."
            )
        return [columns_by_name[name] for name in names]
    if len(columns) != len(covariates):
        raise ValueError(
            f"exog has {len(columns)} column(s), and the model was fitted with "
            f"{describe_covariates(covariates)}. Pass one column for each, and one row per step."
        )
    return [column for _, column in columns]


def _is_categorical(column: Any) -> bool:
    return column.dtype.kind not in "biuf" and pd.api.types.infer_dtype(column) in (
        "categorical",
        "string",
    )


def _read_labels(column: Any) -> list[str]:
    """Return the categories as text, in which 2.0 is "2" and a missing value is ""."""
    codes, categories = pd.factorize(np.asarray(column, object))
    labels = [str(x).removesuffix(".0") if isinstance(x, float) else str(x) for x in categories]
    return list(np.array([*labels, ""], object)[codes])


def _describe(covariates: Sequence[Covariate], index: int) -> str:
    name = covariates[index]["name"]
    return f"Column {index} of exog" if name is None else f"The covariate {name!r}"


def _quote(names: Sequence[str | None]) -> str:
    quoted = ", ".join(map(repr, names[:_MAX_LISTED]))
    return f"{quoted}, ..." if len(names) > _MAX_LISTED else quoted
