"""The sums over a sample of rows from which least squares is solved and its error estimated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.parallel.threads import map_threads
from ketfit.sampling.core.access.vector import Query
from ketfit.sampling.core.solvers.products import (
    add_gradients,
    add_sparse_gradients,
    add_sparse_gram,
    gather_weighted_rows,
)
from ketfit.sampling.core.storage.statistics import RowSample
from ketfit.sampling.core.storage.stored_matrix import StoredMatrix, align_rows, split_range

# The variation between this many groups of the sample gives the error estimate.
_N_ERROR_GROUPS = 32


@dataclass(frozen=True)
class Design:
    """A design matrix, read as (x - center) * factor only to keep rounding errors small.

    ``penalty`` is the ridge term's matrix on the raw coefficients, or a multiple of the identity.
    ``scale`` and ``rank`` are as in ``Problem``.
    """

    matrix: StoredMatrix
    center: FloatArray
    factor: FloatArray
    scale: FloatArray
    fit_intercept: bool
    penalty: FloatArray | float = 0.0
    rank: int | None = None
    n_threads: int = 1


class ResidualSums(NamedTuple):
    """Sums of residual times column. Entry 0 is the total, and the others sample its noise."""

    gradients: FloatArray  # (1 + groups, targets, columns)
    intercept_gradients: FloatArray  # (1 + groups, targets)
    squared_errors: FloatArray  # (targets,)


def _split_tasks(matrix: StoredMatrix, n_rows: int, result_size: int) -> list[slice]:
    """Return chunks of the sample, independent of the threads, with little memory in results."""
    n_entries = n_rows * (matrix.size // matrix.shape[0])
    n_tasks = max(1, min(16, n_entries // max(2**19, 2 * result_size), 2**23 // result_size))
    return split_range(n_rows, -(-n_rows // n_tasks))


def compute_gram_matrices(
    design: Design,
    sample: RowSample,
    targets: Query,
    n_targets: int,
    use_float32: bool,
    groups: list[IntArray] | None,
) -> FloatArray:
    """Return weighted Gram matrices of the design's columns, a column of ones, and the targets.

    There is one for each of ``groups`` of the sample, or else for each parallel task.
    """
    matrix = design.matrix
    width = matrix.shape[1] + 1 + n_targets
    transform = np.array([design.center, design.factor])
    block_rows = 2**14 if matrix.is_sparse else max(1024, 2**16 // width)
    all_targets = targets(sample.rows) if groups else None  # one lookup, not one for each group

    def compute_gram(task: slice | IntArray) -> FloatArray:
        rows = sample.rows[task]
        inclusion = sample.inclusion[task]
        gram = np.zeros((width, width))
        extra_columns = np.ones((min(block_rows, len(rows)), 1 + n_targets))
        buffer = np.empty((len(extra_columns), width), np.float32 if use_float32 else np.float64)
        for chunk in split_range(len(rows), block_rows):
            size = chunk.stop - chunk.start
            extra_columns[:size, 1:] = (
                targets(rows[chunk]) if all_targets is None else all_targets[task][chunk]
            )
            inputs = transform, extra_columns, 1 / np.sqrt(inclusion[chunk])
            if matrix.is_sparse:
                add_sparse_gram(*matrix.get_csr_arrays(), rows[chunk], *inputs, gram)
            else:
                gather_weighted_rows(*matrix.get_contiguous_rows(rows[chunk]), *inputs, buffer)
                with np.errstate(all="ignore"):
                    gram += buffer[:size].T @ buffer[:size]
        return gram + gram.T if matrix.is_sparse else gram

    tasks: Sequence[slice | IntArray] = groups or _split_tasks(matrix, len(sample.rows), width**2)
    if len(tasks) == 1:  # outside the pool, so that BLAS keeps its threads
        return compute_gram(tasks[0])[None]
    n_threads = design.n_threads if len(sample.rows) * width > 2**19 else 1
    return np.array(map_threads(compute_gram, tasks, n_threads))


def compute_residual_sums(
    design: Design,
    sample: RowSample,
    targets: Query,
    center: FloatArray,
    coef: FloatArray,
    rng: np.random.Generator | None,
) -> ResidualSums:
    """Read the sampled rows again, in float64. Without ``rng`` the noise samples are zero.

    A row with inclusion probability p adds (1 - p) / p² times its squared term to the variance. Its
    noise weight is the square root of that factor, with a random sign.
    """
    matrix = design.matrix
    n_columns, n_targets = coef.shape
    n_groups = 1 if rng is None else _N_ERROR_GROUPS
    aligned_coef = align_rows(coef.T)
    aligned_center = align_rows(center[None])
    block_rows = 2**15 if matrix.is_sparse else min(2**15, 256 + 2**20 // n_columns)
    signs = np.zeros(len(sample.rows), np.int8)
    if rng is not None:
        signs = 2 * rng.integers(2, size=len(signs), dtype=np.int8) - 1

    def compute_sums(task: slice) -> ResidualSums:
        aligned_gradients = align_rows(np.zeros(((1 + n_groups) * n_targets, n_columns)))
        gradients = aligned_gradients.reshape(1 + n_groups, n_targets, -1)[..., :n_columns]
        intercept_gradients = np.zeros((1 + n_groups, n_targets))
        squared_errors = np.zeros(n_targets)
        for chunk in split_range(task.stop - task.start, block_rows):
            rows = sample.rows[task][chunk]
            weights = 1 / sample.inclusion[task][chunk]
            noise_weights = signs[task][chunk] * np.sqrt(np.maximum(weights * (weights - 1), 0))
            residuals = np.ascontiguousarray(targets(rows))
            arguments = aligned_coef, residuals, weights, noise_weights, aligned_gradients
            if matrix.is_sparse:
                residuals += center @ coef
                add_sparse_gradients(*matrix.get_csr_arrays(), rows, *arguments)
            else:
                add_gradients(*matrix.get_contiguous_rows(rows), aligned_center, *arguments)
            groups = np.arange(len(rows)) % n_groups
            for target, residual in enumerate(residuals.T):
                weighted = weights * residual
                group_noise = np.bincount(groups, noise_weights * residual, n_groups)
                totals = np.append(weighted.sum(), group_noise)
                intercept_gradients[:, target] += totals
                squared_errors[target] += weighted @ residual
                if matrix.is_sparse:
                    gradients[:, target] -= np.outer(totals, center)
        return ResidualSums(gradients, intercept_gradients, squared_errors)

    tasks = _split_tasks(matrix, len(sample.rows), n_groups * coef.size)
    results = map_threads(compute_sums, tasks, design.n_threads)
    return ResidualSums(*(np.asarray(sum(terms)) for terms in zip(*results, strict=True)))


def assign_random_groups(inclusion: FloatArray, rng: np.random.Generator) -> list[IntArray]:
    """Partition the indices of a sample into a noise-free group and the error groups.

    A row joins the first with its inclusion probability, because a certain row adds no variance.
    """
    labels = rng.integers(1, 1 + _N_ERROR_GROUPS, size=len(inclusion), dtype=np.uint8)
    labels[rng.random(len(inclusion)) < inclusion] = 0
    ends = np.cumsum(np.bincount(labels, minlength=1 + _N_ERROR_GROUPS))
    return np.split(np.argsort(labels, kind="stable"), ends[:-1])


def derive_residual_sums(
    grams: FloatArray, means: FloatArray, factor: FloatArray, coef: FloatArray
) -> ResidualSums:
    """Compute the sums from the Gram matrices of random groups, without reading the rows again."""
    n_columns, n_targets = coef.shape
    scaled_coef = coef / factor[:, None]
    column_means = means[:n_columns]
    # The residuals are the Gram matrix's columns combined with these weights.
    constant_weights = column_means @ scaled_coef - means[n_columns + 1 :]
    weights = np.vstack([-scaled_coef, constant_weights, np.eye(n_targets)])
    group_sums = grams @ weights
    total = group_sums.sum(axis=0)
    noise = group_sums[1:] - group_sums[1:].mean(axis=0)
    sums = np.concatenate([total[None], noise * np.sqrt(_N_ERROR_GROUPS / (_N_ERROR_GROUPS - 1))])
    intercept_gradients = sums[:, n_columns]
    gradients = sums[:, :n_columns] - column_means[:, None] * intercept_gradients[:, None]
    gradients /= factor[:, None]
    return ResidualSums(
        gradients.transpose(0, 2, 1).copy(), intercept_gradients, (weights * total).sum(axis=0)
    )
