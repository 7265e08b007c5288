"""The encoding of table columns as a feature matrix, which a model file stores for reuse."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

import numpy as np
import pandas as pd

from ketfit._core.arrays import FloatArray, GenericArray, IntArray
from ketfit._core.memory import check_memory
from ketfit.files.datasets.categories import normalize_category, normalize_spacing, read_categories
from ketfit.files.tables.table import Table

type FeatureKind = Literal["number", "date", "category"]
type ColumnValues = FloatArray | pd.Categorical

# A column keeps its most frequent categories, and the others share one feature.
MAX_LEVELS = 200
_BLOCK_ELEMENTS = 2**17


class ColumnEncoding(TypedDict):
    """How one column becomes features. A model file stores these keys.

    A number or a date (in days since 1970) gives one feature, in which ``fill`` replaces a missing
    value, and an indicator of those values if ``flag_missing``. A category gives one feature for
    each of ``levels`` ("" is a missing value), and one for all other categories if ``other``.
    """

    name: str
    kind: FeatureKind
    fill: NotRequired[float]
    flag_missing: NotRequired[bool]
    levels: NotRequired[list[str]]
    other: NotRequired[bool]


def list_feature_names(encodings: Sequence[ColumnEncoding]) -> list[str]:
    names = []
    for encoding in encodings:
        name = encoding["name"]
        if encoding["kind"] == "category":
            for level in encoding["levels"]:
                names.append(f"{name} = {level}" if level else f"{name} missing")
            if encoding["other"]:
                names.append(f"{name}: other")
        else:
            names.append(name)
            if encoding["flag_missing"]:
                names.append(f"{name} missing")
    return names


def read_column_values(
    table: Table, column: int, kind: FeatureKind, *, merges_cases: bool = True
) -> ColumnValues:
    if kind == "category":
        return read_categories(table, column, merges_cases=merges_cases)
    if kind == "number":
        return table.read_numbers(column)
    days = (table.read_dates(column) - pd.Timestamp("1970-01-01")) / pd.Timedelta(days=1)
    return days.to_numpy(np.float64)


def fit_category_encoding(
    name: str, values: pd.Categorical, notes: list[str]
) -> ColumnEncoding | None:
    """Return the encoding of the training rows ``values``, or None if they are constant."""
    counts = pd.Series(values).value_counts()
    # A category's spelling is its most frequent one in the file, so no order may depend on it.
    counts = counts[counts > 0].sort_index(
        key=lambda index: index.astype(str).map(normalize_category)
    )
    if len(counts) == 1:
        notes.append(f"{name!r} is constant, and was left out.")
        return None
    has_other = len(counts) > MAX_LEVELS
    if has_other:
        notes.append(
            f"{name!r} has {len(counts):,} categories. All but the {MAX_LEVELS} most frequent "
            "count as one."
        )
    levels = sorted(
        counts.nlargest(MAX_LEVELS).index, key=lambda name: (normalize_category(name), name)
    )
    return ColumnEncoding(name=name, kind="category", levels=levels, other=has_other)


def fit_numeric_encoding(
    name: str, values: FloatArray, train: IntArray, kind: FeatureKind, notes: list[str]
) -> ColumnEncoding | None:
    """Return the encoding of ``values[train]``, or None if those are empty or constant."""
    observed = values[train]
    n_missing = np.count_nonzero(np.isnan(values))
    if n_missing:
        observed = observed[~np.isnan(observed)]
    flag_missing = len(observed) < len(train)
    if not len(observed) or (not flag_missing and (observed == observed[0]).all()):
        reason = "constant" if len(observed) else "empty"
        notes.append(f"{name!r} is {reason}, and was left out.")
        return None
    if n_missing:
        notes.append(
            f"{name!r}: {n_missing:,} empty cell(s) were filled with the mean of the training "
            f"rows{', and marked' if flag_missing else ''}."
        )
    if kind == "date":
        notes.append(
            f"{name!r} holds dates, which count as days since 1970. "
            "To score on later dates, and not between known ones, use --time."
        )
    return ColumnEncoding(
        name=name, kind=kind, fill=float(observed.mean()), flag_missing=flag_missing
    )


def encode_table(table: Table, encodings: Sequence[ColumnEncoding]) -> FloatArray:
    """Return a new table's features. Values that the encoding lacks are added to its notes."""
    # The encoding's levels decide whether letter case matters, which a short table cannot show.
    columns = [
        read_column_values(
            table, table.find_column(encoding["name"]), encoding["kind"], merges_cases=False
        )
        for encoding in encodings
    ]
    for encoding, values in zip(encodings, columns, strict=True):
        name = encoding["name"]
        if encoding["kind"] == "category":
            if not encoding["other"] and (
                count := (match_levels(encoding["levels"], values) < 0).sum()
            ):
                table.notes.append(f"{name!r}: {count:,} cell(s) hold a new category.")
        elif not encoding["flag_missing"] and (count := np.isnan(values).sum()):
            table.notes.append(
                f"{name!r}: {count:,} empty cell(s) were taken as {encoding['fill']:g}."
            )
    check_feature_memory(len(table.frame), encodings)
    return build_feature_matrix(encodings, columns)


def match_levels(levels: list[str], values: pd.Categorical) -> IntArray:
    """Return each cell's index in ``levels``, or -1."""
    exact = {normalize_spacing(level): index for index, level in enumerate(levels)}
    # Another letter case matches too, unless it distinguishes levels.
    counts = Counter(map(normalize_category, levels))
    folded = {
        key: i for i, level in enumerate(levels) if counts[key := normalize_category(level)] == 1
    }
    category_codes = [
        exact.get(normalize_spacing(name), folded.get(normalize_category(name), -1))
        for name in values.categories
    ]
    return np.asarray(np.array(category_codes)[values.codes])


def check_feature_memory(n_rows: int, encodings: Sequence[ColumnEncoding]) -> None:
    n_features = len(list_feature_names(encodings))
    check_memory(
        f"A table of {n_rows:,} rows and {n_features:,} features",
        16 * n_rows * n_features,  # a model may copy the matrix
        "Ignore some columns, or pass a sparse or memory-mapped matrix from Python.",
    )


def build_feature_matrix(
    encodings: Sequence[ColumnEncoding], columns: Sequence[ColumnValues]
) -> FloatArray:
    n_rows = len(columns[0])
    n_features = len(list_feature_names(encodings))
    X = np.zeros((n_rows, n_features))
    dense_features: dict[int, GenericArray] = {}
    offset = 0
    for encoding, values in zip(encodings, columns, strict=True):
        if encoding["kind"] == "category":
            codes = match_levels(encoding["levels"], values)
            if encoding["other"]:
                codes[codes < 0] = len(encoding["levels"])
            rows = np.flatnonzero(codes >= 0)
            X[rows, offset + codes[rows]] = 1
        else:
            missing_mask = np.isnan(values)
            dense_features[offset] = (
                np.where(missing_mask, encoding["fill"], values) if missing_mask.any() else values
            )
            if encoding["flag_missing"]:
                dense_features[offset + 1] = missing_mask
        offset += len(list_feature_names([encoding]))
    # Blocks of rows stay in the cache, where writing entire columns would pass over X for each.
    block_rows = max(1024, _BLOCK_ELEMENTS // n_features)
    for start in range(0, n_rows, block_rows):
        for index, feature in dense_features.items():
            X[start : start + block_rows, index] = feature[start : start + block_rows]
    return X
