"""A table's feature columns, whose encoding is fitted on each split's training rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ketfit._core.arrays import FloatArray, GenericArray, IntArray
from ketfit.evaluation.supervised.copies import hash_rows
from ketfit.evaluation.supervised.features import EncodedSplit, Features
from ketfit.evaluation.supervised.identifiers import is_mostly_distinct, is_row_counter
from ketfit.files.datasets.features import (
    ColumnEncoding,
    ColumnValues,
    FeatureKind,
    build_feature_matrix,
    check_feature_memory,
    fit_category_encoding,
    fit_numeric_encoding,
    list_feature_names,
)
from ketfit.files.errors import InputError, Option

_KEEP_OPTION = Option("keep")
# With fewer categories, a text column is a feature even if none repeats.
_MIN_IDENTIFIER_LEVELS = 11


@dataclass(frozen=True)
class FeatureColumn:
    """One column's parsed cells. ``is_kept`` exempts it from the detection of identifiers."""

    name: str
    kind: FeatureKind
    values: ColumnValues
    is_kept: bool = False

    def is_identifier(self, rows: IntArray) -> bool:
        if self.is_kept or self.kind == "date":
            return False
        if isinstance(self.values, np.ndarray):
            return is_row_counter(self.values[rows], rows, self.name)
        n_levels = int(np.count_nonzero(np.bincount(self.values.codes[rows])))
        return n_levels >= _MIN_IDENTIFIER_LEVELS and is_mostly_distinct(n_levels, len(rows))


class FeatureTable(Features):
    """The ``X`` that a command or a study passes to ``compare``, with ``y`` as its target."""

    def __init__(
        self,
        source: str,
        columns: Sequence[FeatureColumn],
        y: GenericArray,
        groups: GenericArray | None = None,
        times: GenericArray | None = None,
    ) -> None:
        self.source = source
        self.columns = columns
        self.groups = groups
        self.times = times
        # An identifier repeats where entire rows do, so each set of equal rows counts once. That
        # would make an identifier of any single column that determines the target.
        self._distinct_row_ids = None
        if len(columns) > 1:
            target_values = y if y.dtype.kind == "f" else pd.factorize(y)[0]
            hashes = hash_rows(np.array([*map(_get_cell_values, columns), target_values]).T)
            if not np.diff(np.sort(hashes)).all():
                self._distinct_row_ids = hashes

    def get_cell_values(self) -> FloatArray:
        return np.array(list(map(_get_cell_values, self.columns)), np.float64).T

    def find_identifiers(self) -> list[int]:
        return self._find_identifiers(np.arange(len(self.columns[0].values)))

    def count_features(self, train: IntArray) -> int:
        return len(list_feature_names(self.fit_encodings(train)))

    def fit_encodings(self, train: IntArray) -> list[ColumnEncoding]:
        """Return the encodings of the columns that are used when training on these rows."""
        return list(self._fit_columns(train, []).values())

    def encode_split(self, train: IntArray, test: IntArray) -> EncodedSplit:
        notes: list[str] = []
        fitted = self._fit_columns(train, notes)
        encodings = list(fitted.values())
        check_feature_memory(len(train) + len(test), encodings)
        X_train, X_test = (
            build_feature_matrix(encodings, [self.columns[index].values[rows] for index in fitted])
            for rows in (train, test)
        )
        return EncodedSplit(X_train, X_test, notes)

    def _find_identifiers(self, rows: IntArray) -> list[int]:
        if self._distinct_row_ids is not None:
            rows = rows[~pd.Index(self._distinct_row_ids[rows]).duplicated()]
        return [index for index, column in enumerate(self.columns) if column.is_identifier(rows)]

    def _fit_columns(self, train: IntArray, notes: list[str]) -> dict[int, ColumnEncoding]:
        identifiers = self._find_identifiers(train)
        encodings = {}
        for index, column in enumerate(self.columns):
            if index in identifiers:
                reason = "numbers the rows" if column.kind == "number" else "rarely repeats"
                notes.append(
                    f"{column.name!r} {reason}, and was left out as an identifier. To use it, "
                    "name it with --keep."
                )
                continue
            if column.kind == "category":
                encoding = fit_category_encoding(column.name, column.values[train], notes)
            else:
                encoding = fit_numeric_encoding(
                    column.name, column.values, train, column.kind, notes
                )
            if encoding is not None:
                encodings[index] = encoding
        if not encodings:
            raise InputError(
                t"{self.source} has no column besides the target to learn from: in the training "
                t"rows, the others are empty, constant or identifiers. To use a column that "
                t"numbers the rows, name it with {_KEEP_OPTION}."
            )
        return encodings


def _get_cell_values(column: FeatureColumn) -> GenericArray:
    if not isinstance(column.values, np.ndarray):
        return np.asarray(column.values.codes)
    return np.where(np.isnan(column.values), np.inf, column.values)  # NaNs differ in their bits
