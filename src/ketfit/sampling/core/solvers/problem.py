"""A least-squares problem, and a solver's result."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.sampling.core.access.vector import Query
from ketfit.sampling.core.storage.statistics import MatrixStatistics
from ketfit.sampling.core.storage.stored_matrix import StoredMatrix


class Fit(NamedTuple):
    coef: FloatArray  # (columns, targets)
    intercept: FloatArray
    solver: str
    n_rows: int
    excess_error: float | None
    converged: bool = True


@dataclass(frozen=True)
class Problem:
    """Minimize |X coef + intercept - y|² + alpha |coef|², for each target.

    ``targets(rows)`` has shape (rows, targets). ``scale`` gives the columns' units: the leading
    ``rank`` directions, and the minimum-norm solution, are those of Z = (X - offset) / scale.
    """

    statistics: MatrixStatistics
    targets: Query
    scale: FloatArray
    rank: int | None
    alpha: float
    fit_intercept: bool
    n_threads: int

    @property
    def matrix(self) -> StoredMatrix:
        return self.statistics.matrix

    @property
    def offset(self) -> FloatArray:
        return self.statistics.mean if self.fit_intercept else np.zeros_like(self.scale)

    def multiply_right(self, right: FloatArray) -> FloatArray:
        """Return Z @ right."""
        unscaled = (right.T / self.scale).T
        return self.matrix.multiply_right(unscaled) - self.offset @ unscaled

    def multiply_transposed(self, right: FloatArray) -> FloatArray:
        """Return Z' @ right."""
        product = self.matrix.multiply_transposed(right).T
        return np.asarray((product - np.multiply.outer(right.sum(0), self.offset)) / self.scale).T

    def read_centered_targets(self) -> tuple[FloatArray, FloatArray]:
        """Return the targets of all rows less their offset, and that offset."""
        targets = self.targets(np.arange(self.matrix.shape[0]))
        target_offset = targets.mean(axis=0) * self.fit_intercept
        return targets - target_offset, target_offset

    def build_exact_fit(
        self, coef: FloatArray, target_offset: FloatArray, converged: bool = True
    ) -> Fit:
        """Return the result of a fit to the centered columns of all rows."""
        intercept = target_offset - self.offset @ coef
        return Fit(coef, intercept, "exact", self.matrix.shape[0], 0.0, converged)
