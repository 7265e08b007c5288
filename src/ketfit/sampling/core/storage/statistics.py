"""The build: one pass that validates the values, measures the columns and weights the rows.

Each row gets two weights. Sample-and-query access needs its squared norm. Least squares needs its
importance q_i = sum_j (A_ij - mean_j)² / variance_j, which does not depend on the columns' units.
The pass takes means and variances from a pilot sample and computes the true ones along the way.
Afterwards only the outlying rows are reweighted.
"""

from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.sampling.core.storage.pilot import (
    CONSTANT_PRECISION,
    estimate_column_scales,
    find_probe,
    has_homogeneous_columns,
    read_reference_row,
    take_pilot,
)
from ketfit.sampling.core.storage.stored_matrix import (
    BLOCK_SIZE,
    Moments,
    StoredMatrix,
    split_range,
)
from ketfit.sampling.core.storage.sum_tree import SumTree

# Below this many rows, or entries if a rank is given, solving exactly is as fast as sampling.
MIN_SAMPLED_ROWS = 5000
MIN_SAMPLED_ENTRIES = 2**18

_MAX_CACHED_COLUMNS = 2048
# A row is an outlier if its weight is this many times the median.
_OUTLIER_RATIO = 10


class RowSample(NamedTuple):
    """Distinct sorted rows, and each one's probability of inclusion in the sample."""

    rows: IntArray
    inclusion: FloatArray


def select_all_rows(n_rows: int) -> RowSample:
    return RowSample(np.arange(n_rows), np.broadcast_to(1.0, n_rows))


class MatrixStatistics:
    """The row weights and column statistics of a stored matrix.

    ``center`` is near ``mean``, but is zero in the mostly empty columns of a sparse matrix.
    ``is_well_conditioned`` states that the pilot's columns were far from collinear.

    The moments of thousands of columns do not fit in the L1 cache and would slow the pass. They
    are estimated from about 1,000 rows, until a caller needs :meth:`ensure_exact_moments`.

    Without ``with_importance`` there is no pilot and no importance, which is most of a small build.
    """

    def __init__(self, matrix: StoredMatrix, n_threads: int, with_importance: bool = True) -> None:
        self.matrix = matrix
        self.n_threads = n_threads
        self.squared_norms = SumTree(matrix.shape[0])
        self.importance = SumTree(matrix.shape[0])
        self._with_importance = with_importance
        self._run_build()

    @property
    def precision(self) -> FloatArray:
        """1 / variance, and zero in constant columns."""
        variance = self.variance
        return np.asarray(np.divide(1, variance, out=np.zeros_like(variance), where=variance > 0))

    def rebuild_if_stale(self) -> None:
        """Rebuild if updates have changed a column's variance enough to outdate the importance."""
        if self._is_stale:
            self._run_build()

    def ensure_exact_moments(self) -> None:
        if self._moments.n_rows < self.matrix.shape[0]:
            self._set_moments(self.matrix.scan_rows(self.center, n_threads=self.n_threads)[1])

    def sample_rows(self, size: int, rng: np.random.Generator) -> IntArray:
        """Sample with replacement: half of the rows uniformly, and half by importance."""
        n_weighted = size // 2 if self.importance.total > 0 else 0
        uniform_rows = rng.integers(self.matrix.shape[0], size=size - n_weighted)
        weighted_rows = self.importance.find_quantiles(np.sort(rng.random(n_weighted)))
        return np.concatenate([uniform_rows, weighted_rows])

    def deduplicate_rows(self, sampled_rows: IntArray) -> RowSample:
        """Keep each row of :meth:`sample_rows` once.

        Weighting by 1 / inclusion is unbiased, and has less variance than weighting by the count:
        a row that is certain to be sampled gets exactly 1.
        """
        sorted_rows = np.sort(sampled_rows)
        rows = sorted_rows[np.append(True, sorted_rows[1:] != sorted_rows[:-1])]
        probabilities = np.full(len(rows), 1 / self.matrix.shape[0])
        if (total := self.importance.total) > 0:
            probabilities = (probabilities + self.importance.weights[rows] / total) / 2
        log_exclusion = len(sampled_rows) * np.log1p(-np.minimum(probabilities, 1 - 1e-16))
        return RowSample(rows, -np.expm1(log_exclusion))

    def record_update(
        self, rows: IntArray, columns: IntArray, old_values: FloatArray, new_values: FloatArray
    ) -> None:
        """Account for distinct entries that have already been written to the matrix."""
        n_columns = self.matrix.shape[1]
        old_deviations = old_values - self.center[columns]
        new_deviations = new_values - self.center[columns]
        sums, squares, n_measured = self._moments
        sums = sums + np.bincount(columns, new_deviations - old_deviations, n_columns)
        squares = squares + np.bincount(columns, new_deviations**2 - old_deviations**2, n_columns)
        self._set_moments(Moments(sums, squares, n_measured))
        has_grown = self.variance > 4 * self._variance_at_build
        self._is_stale |= bool((has_grown | (self._variance_at_build > 4 * self.variance)).any())
        changed_rows = np.unique(rows)
        norms, weights = self._compute_row_weights(changed_rows)
        self.squared_norms.update_weights(changed_rows, norms)
        self.importance.update_weights(changed_rows, norms if self._is_homogeneous else weights)

    def _run_build(self) -> None:
        self.is_well_conditioned = False
        self._is_stale = False
        self._is_homogeneous = False
        if self._with_importance:
            self._build_with_importance()
        else:
            self._build_without_importance()
        self._variance_at_build: FloatArray = self.variance

    def _build_with_importance(self) -> None:
        n_rows, n_columns = self.matrix.shape
        is_wide = n_columns > _MAX_CACHED_COLUMNS
        is_tall = n_rows >= 100 * n_columns and not is_wide
        pilot = take_pilot(self.matrix, is_tall)
        with np.errstate(all="ignore"):
            center, precision = estimate_column_scales(pilot)
            probe: FloatArray = np.zeros(n_columns)
            if is_tall:
                probe, self.is_well_conditioned = find_probe(pilot, center)
            self._is_homogeneous = is_wide and has_homogeneous_columns(pilot, center)
            if self._is_homogeneous:
                center = np.zeros(n_columns)
                precision = np.ones(n_columns)
            projections, moments = self.matrix.scan_rows(
                center,
                precision,
                probe,
                norms=self.squared_norms.weights,
                weights=self.importance.weights,
                n_threads=self.n_threads,
                stride=-(-n_rows // 1024) if is_wide else 1,
            )
        self._finish_norms()
        self.center: FloatArray = center
        self._set_moments(moments)
        if not self._is_homogeneous:
            self._correct_importance(precision)
        if is_tall:
            self._upweight_outliers(projections, pilot.multiply_right(probe) - center @ probe)
        self.importance.rebuild_sums()

    def _build_without_importance(self) -> None:
        """Take the moments about one row, and then move the center to the mean."""
        reference = read_reference_row(self.matrix)
        _, (sums, squares, n_rows) = self.matrix.scan_rows(
            reference, norms=self.squared_norms.weights, n_threads=self.n_threads
        )
        self._finish_norms()
        shift = sums / n_rows * (reference != 0 if self.matrix.is_sparse else 1)
        self.center = reference + shift
        self._set_moments(Moments(sums - n_rows * shift, squares - shift * sums, n_rows))

    def _finish_norms(self) -> None:
        """Sum the squared norms, whose total reveals invalid values."""
        self.squared_norms.rebuild_sums()
        if not self.squared_norms.total < 1e300:
            self.matrix.check_finite()
            raise ValueError("X has values too large to square and sum. Rescale it.")
        if self.squared_norms.total == 0:
            raise ValueError(
                "X is all zero (or below 1e-160), so there is nothing to sample or to learn from."
            )

    def _set_moments(self, moments: Moments) -> None:
        self._moments: Moments = moments
        shift = moments.sums / moments.n_rows
        mean_squares = moments.squares / moments.n_rows
        variance = mean_squares - shift**2
        self.mean: FloatArray = self.center + shift
        is_significant = variance > np.maximum(1e-14 * mean_squares, 1e-300)
        self.variance: FloatArray = np.where(is_significant, variance, 0.0)

    def _compute_row_weights(self, rows: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the squared norms and the importance of ``rows``, by the current moments."""
        norms = np.empty(len(rows))
        weights = np.empty(len(rows))
        precision = self.precision
        for chunk in split_range(len(rows), self.matrix.rows_per_block):
            block = self.matrix.take_rows(rows[chunk])
            block.scan_rows(self.center, precision, norms=norms[chunk], weights=weights[chunk])
        return norms, weights

    def _correct_importance(self, pilot_precision: FloatArray) -> None:
        """Reweight the rows that the pilot's precision misjudged."""
        weights = self.importance.weights
        median = np.median(weights[:: max(1, len(weights) // 1024)])
        outliers = np.flatnonzero(weights > min(_OUTLIER_RATIO * median, CONSTANT_PRECISION**0.5))
        if len(outliers):
            self.ensure_exact_moments()
        precision = self.precision
        is_underweighted = (4 * pilot_precision < precision).any()
        if (
            is_underweighted
            or 4 * len(outliers) > len(weights)
            or self.matrix.size < BLOCK_SIZE // 8
        ):
            self.matrix.scan_rows(self.center, precision, weights=weights, n_threads=self.n_threads)
        elif len(outliers):
            outlier_weights = self._compute_row_weights(outliers)[1]
            weights[outliers] = 0
            # The true total is known, so the other rows can be rescaled to their true sum.
            if (inlier_total := weights.sum()) > 0:
                true_total = float(self._moments.squares @ precision - outlier_weights.sum())
                weights *= max(0.0, true_total) / inlier_total
            weights[outliers] = outlier_weights

    def _upweight_outliers(self, projections: FloatArray, pilot_projections: FloatArray) -> None:
        """Favor the rows that violate a linear relation which holds in the pilot.

        No single column reveals them. One example is a rare level that one-hot encoding dropped.
        """
        mean = pilot_projections.mean()
        radius = 8 * pilot_projections.std()
        if radius > 0 and max(mean - projections.min(), projections.max() - mean) > radius:
            outliers = np.flatnonzero((projections < mean - radius) | (projections > mean + radius))
            weights = self.importance.weights
            weights[outliers] += weights.sum() / max(4 * len(outliers), self.matrix.shape[1])
