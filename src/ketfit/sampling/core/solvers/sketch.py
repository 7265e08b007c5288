"""The sketch of Frieze, Kannan and Vempala (FKV), and the low-rank approximation that it gives."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.memory import check_memory
from ketfit._core.rng import RandomState
from ketfit._core.validation import check_integer
from ketfit.sampling.core.access.combination import RowCombination, combine_rows
from ketfit.sampling.core.access.estimation import (
    DEFAULT_ERROR,
    check_accuracy,
    compute_median_of_means,
    plan_groups,
    resolve_rng,
)
from ketfit.sampling.core.access.sources import Source, StoredSource
from ketfit.sampling.core.access.vector import Vector, as_indices
from ketfit.sampling.core.solvers.wide import find_leading_singular_pairs

_MAX_SKETCH_SIZE = 10**8


@dataclass(frozen=True)
class Sketch:
    """Approximate leading singular values of A, and its right singular vectors.

    The vectors are v_l = A[rows]' weights[:, l]. They are implicit, and are orthonormal only up to
    the sampling error.
    """

    singular_values: FloatArray
    rows: IntArray
    row_scales: FloatArray
    weights: FloatArray
    _source: Source

    def right_vector(self, index: int) -> Vector:
        """Return one right singular vector, to query and sample without forming it."""
        index = check_integer("index", index, 0, len(self.singular_values) - 1)
        return RowCombination(self._source, self.rows, self.weights[:, index])

    def right_vectors(self, columns: ArrayLike) -> FloatArray:
        """Return all the vectors' entries in ``columns``, with shape (columns, rank)."""
        columns = as_indices("columns", columns, self._source.shape[1]).ravel()
        distinct_columns, inverse = np.unique(columns, return_inverse=True)
        return combine_rows(self._source, self.rows, self.weights, distinct_columns)[inverse]

    def reconstruct(
        self,
        row: int,
        *,
        error: float | None = None,
        failure: float = 0.01,
        rng: RandomState = None,
    ) -> RowCombination:
        """Return a row of the low-rank approximation: sum_l (A_row . v_l) v_l.

        The products are exact for a stored matrix unless an ``error`` is given. Otherwise each is
        within ``error`` |A_row| |v_l| (0.1 by default), except with probability ``failure``.
        """
        source = self._source
        rng = resolve_rng(rng)
        rows = np.array([check_integer("row", row, 0, source.shape[0] - 1)])
        if (squared_norm := source.get_squared_norms(rows)[0]) == 0:
            raise ValueError(f"Row {row} is all zero, so nothing is known about it.")
        if error is None and isinstance(source, StoredSource):
            values = source.read_block(rows, np.arange(source.shape[1]))[0]
            support = np.flatnonzero(values)
            products = values[support] @ self.right_vectors(support)
        else:
            error = DEFAULT_ERROR if error is None else error
            check_accuracy(error, failure)
            n_groups, group_size = plan_groups(error, failure)
            columns = source.sample_columns(np.repeat(rows, n_groups * group_size), rng)
            estimates = (
                squared_norm * self.right_vectors(columns) / source.read_block(rows, columns).T
            )
            products = compute_median_of_means(
                estimates.reshape(n_groups, group_size, -1).mean(axis=1)
            )
        return RowCombination(source, self.rows, self.weights @ products)

    def recommend(
        self, user: int, size: int = 1, *, exclude_seen: bool = True, rng: RandomState = None
    ) -> IntArray:
        """Sample independent items by their squared predicted rating, as in Tang's algorithm.

        Rows are users and columns items. An item is seen if the user's entry is not zero.
        """
        rng = resolve_rng(rng)
        size = check_integer("size", size, minimum=0)
        ratings = self.reconstruct(user, rng=rng)
        return ratings.sample_outside(user if exclude_seen else None, size, rng)


def check_sketch_sizes(n_rows: object, n_columns: object) -> None:
    for name, size in (("n_rows", n_rows), ("n_columns", n_columns)):
        if size is not None:
            check_integer(name, size, maximum=_MAX_SKETCH_SIZE)


def sample_scaled_rows(
    source: Source, size: int, rng: np.random.Generator
) -> tuple[IntArray, FloatArray]:
    """Return distinct rows I and scales d such that R = diag(d) A[I] has E[R'R] = A'A."""
    rows, counts = np.unique(source.sample_rows(size, rng), return_counts=True)
    return rows, source.norm * np.sqrt(counts / (size * source.get_squared_norms(rows)))


def sample_scaled_columns(
    source: Source, rows: IntArray, row_scales: FloatArray, size: int, rng: np.random.Generator
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return distinct columns J, scales e, and C = R[:, J] diag(e), which has E[CC'] = RR'."""
    row_weights = row_scales**2 * source.get_squared_norms(rows)
    sampled_rows = rng.choice(rows, size, p=row_weights / row_weights.sum())
    columns, counts = np.unique(source.sample_columns(sampled_rows, rng), return_counts=True)
    subject = f"A sketch of {len(rows):,} x {len(columns):,}"
    check_memory(subject, 40 * len(rows) * len(columns), "Lower n_rows or n_columns.")
    block = row_scales[:, None] * source.read_block(rows, columns)
    column_scales = source.norm * np.sqrt(counts / (size * np.einsum("ij,ij->j", block, block)))
    return columns, column_scales, block * column_scales


def build_sketch(
    source: Source,
    rank: int | None,
    n_rows: int | None,
    n_columns: int | None,
    rng: np.random.Generator,
) -> Sketch:
    """With C = W diag(s) Z', the vectors are v_l = R' W_l / s_l."""
    # Duplicates are merged, so a large sample costs little when one dimension is small.
    default_size = 10_000 if min(source.shape) <= 200 else max(500, 20 * (rank or 0))
    rows, row_scales = sample_scaled_rows(source, n_rows or default_size, rng)
    block = sample_scaled_columns(source, rows, row_scales, n_columns or default_size, rng)[2]
    pairs = None
    if rank and len(block) <= 2 * block.shape[1]:
        pairs = find_leading_singular_pairs(block @ block.T, rank)
    left_vectors, values = pairs or linalg.svd(block, full_matrices=False, check_finite=False)[:2]
    is_float32 = isinstance(source, StoredSource) and source.matrix.data.dtype == np.float32
    values = values[values > (1e-6 if is_float32 else 1e-10) * values[0]][:rank]
    weights = row_scales[:, None] * left_vectors[:, : len(values)] / values
    return Sketch(values, rows, row_scales, weights, source)
