"""The features of all rows, from which each split takes its training and test matrices."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ketfit._core.arrays import GenericArray, IntArray
from ketfit.evaluation.supervised.copies import Matrix
from ketfit.evaluation.supervised.identifiers import is_row_counter

_SCREENING_ROWS = 64
_MAX_TESTED_COLUMNS = 32


class EncodedSplit(NamedTuple):
    X_train: Matrix
    X_test: Matrix
    notes: Sequence[str]


class Features(ABC):
    """What ``compare`` needs of ``X``. ``groups`` and ``times`` are defaults for its arguments."""

    groups: GenericArray | None = None
    times: GenericArray | None = None

    @abstractmethod
    def get_cell_values(self) -> Matrix:
        """Return one number per row and column, which is equal where the cells are."""

    @abstractmethod
    def find_identifiers(self) -> list[int]:
        """Return the columns of :meth:`get_cell_values` in which copies of a row may differ."""

    @abstractmethod
    def count_features(self, train: IntArray) -> int:
        """Return the number of columns that :meth:`encode_split` gives."""

    @abstractmethod
    def encode_split(self, train: IntArray, test: IntArray) -> EncodedSplit:
        """Return the features of both sets, in an encoding that depends on ``train`` alone."""


@dataclass
class MatrixFeatures(Features):
    """A validated matrix from Python, all of whose columns are used."""

    matrix: Matrix
    names: Sequence[object] | None = None

    def get_cell_values(self) -> Matrix:
        return self.matrix

    def find_identifiers(self) -> list[int]:
        return self._counter_columns

    def count_features(self, train: IntArray) -> int:
        return int(self.matrix.shape[1])

    def encode_split(self, train: IntArray, test: IntArray) -> EncodedSplit:
        notes = [
            f"Column {column if self.names is None else self.names[column]!r} of X seems to number "
            "the rows. If they are sorted it reveals the target, so remove it unless it is a "
            "measurement."
            for column in self._counter_columns
        ]
        return EncodedSplit(self._take_rows(train), self._take_rows(test), notes)

    def _take_rows(self, rows: IntArray) -> Matrix:
        selected = self.matrix[rows]
        return selected if sparse.issparse(selected) else np.ascontiguousarray(selected)

    @cached_property
    def _counter_columns(self) -> list[int]:
        sample = self.matrix[:: max(1, self.matrix.shape[0] // _SCREENING_ROWS)]
        if isinstance(sample, sparse.csr_array):
            columns, counts = np.unique(sample.indices, return_counts=True)
            columns = columns[2 * counts > sample.shape[0]]
            sample = sample[:, columns].toarray()
        else:
            columns = np.arange(sample.shape[1])
        sample = np.sort(sample.astype(np.float64), axis=0)
        n_distinct = np.count_nonzero(np.diff(sample, axis=0), axis=0) + 1
        candidate_mask = (sample == np.rint(sample)).all(axis=0) & (n_distinct >= 0.8 * len(sample))
        candidates = columns[candidate_mask][:_MAX_TESTED_COLUMNS].tolist()
        return list(filter(self._is_counter, candidates))

    def _is_counter(self, column: int) -> bool:
        values = as_dense(self.matrix[:, [column]]).ravel()
        name = "" if self.names is None else str(self.names[column])
        return is_row_counter(values, np.arange(len(values)), name)


def as_dense(matrix: Matrix) -> GenericArray:
    dense = matrix.toarray() if isinstance(matrix, sparse.csr_array) else matrix
    return np.asarray(dense, np.float64)
