"""Sample, then refit, for matrices of low rank.

A few entire rows give a basis V of the leading directions. Many more rows are then read in a few
columns only, which determines their coordinates in V, and the targets are fitted on those.
"""

from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.sampling.core.solvers.least_squares import RowFit, compute_sample_size, fit_features
from ketfit.sampling.core.solvers.problem import Fit, Problem
from ketfit.sampling.core.solvers.products import gather_weighted_rows
from ketfit.sampling.core.storage.statistics import RowSample, select_all_rows
from ketfit.sampling.core.storage.stored_matrix import BLOCK_SIZE, split_range

# Columns are sampled in blocks, because adjacent entries cost little more to read than one.
_COLUMNS_PER_BLOCK = 16
# The smallest retained eigenvalue must be this many times the next.
_MIN_SPECTRAL_GAP = 4
# Reading more than this fraction of the entries at random is slower than solving exactly.
_MAX_READ_FRACTION = 1 / 3
_MAX_BASIS_ROWS = 2048


class _Basis(NamedTuple):
    """A basis from the sketch R, and an independent sample of rows that validates it."""

    vectors: FloatArray  # V, orthonormal, of shape (columns, rank)
    weights: FloatArray  # Y, such that V = R'Y
    validation_sample: RowSample
    validation_rows: FloatArray  # weighted to represent all rows
    validation_coordinates: FloatArray  # in V
    residual_products: FloatArray  # of the sketch's rows with the validation rows, outside V
    has_spectral_gap: bool


def solve_low_rank(problem: Problem, tol: float, rng: np.random.Generator) -> Fit | None:
    """Grow whichever sample limits the error until it is within ``tol``. None if too large."""
    rank = problem.rank
    assert rank is not None
    n_rows, n_columns = problem.matrix.shape
    max_entries = _MAX_READ_FRACTION * problem.matrix.size
    n_basis_rows = 20 + 2 * rank
    n_blocks = 4 + rank
    n_refit_rows = compute_sample_size(rank + problem.fit_intercept, 0.65 * tol)
    basis = None
    while n_basis_rows <= _MAX_BASIS_ROWS:
        n_refit_entries = min(n_refit_rows, n_rows) * min(_COLUMNS_PER_BLOCK * n_blocks, n_columns)
        if 2 * n_basis_rows * n_columns + n_refit_entries > max_entries:
            break
        basis = basis or _find_basis(problem, rank, n_basis_rows, rng)
        if not basis.has_spectral_gap:
            n_basis_rows *= 3
            basis = None
            continue
        columns, decoder = _sample_columns(basis.vectors, n_blocks, rng)
        rows, inclusion = (
            select_all_rows(n_rows)
            if n_refit_rows >= n_rows
            else _sample_rows(problem, n_refit_rows, rng)
        )
        features = _estimate_coordinates(problem, rows, columns, decoder)
        if features.shape[1] < rank and _has_missing_direction(
            problem, rows, columns, features, basis
        ):
            n_basis_rows *= 3
            basis = None
            continue
        raw_basis = basis.vectors / problem.scale[:, None]
        penalty = problem.alpha * (raw_basis.T @ raw_basis)
        fit = fit_features(
            features, inclusion, problem.targets(rows), penalty, problem.fit_intercept, rng
        )

        column_error = _estimate_column_error(basis, columns, decoder, fit.coef) / fit.squared_error
        subspace_error = _estimate_subspace_error(problem, basis, fit, rng) / fit.squared_error
        if (excess := float((fit.excess + column_error + subspace_error).max())) <= tol:
            coef = raw_basis @ fit.coef
            return Fit(coef, fit.intercept - problem.offset @ coef, "refit", len(rows), excess)
        # The three sources of error get 70%, 15% and 15% of the tolerance.
        n_refit_rows = int(n_refit_rows * _choose_growth(float(fit.excess.max()) / (0.7 * tol)))
        n_blocks = int(n_blocks * _choose_growth(column_error.max() / (0.15 * tol)))
        if (growth := _choose_growth((subspace_error.max() / (0.15 * tol)) ** 2)) > 1:
            n_basis_rows = int(n_basis_rows * growth)
            basis = None
    return None


def _choose_growth(error_ratio: float) -> float:
    return 1.0 if error_ratio <= 1 else min(1.3 * error_ratio, 8.0)


def _sample_rows(problem: Problem, size: int, rng: np.random.Generator) -> RowSample:
    return problem.statistics.deduplicate_rows(problem.statistics.sample_rows(size, rng))


def _find_basis(problem: Problem, rank: int, n_rows: int, rng: np.random.Generator) -> _Basis:
    sketch = _sample_rows(problem, n_rows, rng)
    validation = _sample_rows(problem, n_rows // 2 + 8, rng)
    rows = np.append(sketch.rows, validation.rows)
    row_scales = 1 / np.sqrt(np.append(sketch.inclusion, validation.inclusion))
    transform = np.array([problem.offset, 1 / problem.scale])
    block = np.empty((len(rows), len(problem.scale)))
    no_columns = np.empty((len(rows), 0))
    gather_weighted_rows(
        *problem.matrix.get_contiguous_rows(rows), transform, no_columns, row_scales, block
    )
    gram = block @ block.T
    n_sketch = len(sketch.rows)
    sketch_gram = gram[:n_sketch, :n_sketch]
    eigenvalues, eigenvectors = np.linalg.eigh(sketch_gram)
    leading = np.flatnonzero(eigenvalues > 1e-12 * eigenvalues[-1])[-rank:]
    weights = eigenvectors[:, leading] / np.sqrt(eigenvalues[leading])
    coordinates = gram[n_sketch:, :n_sketch] @ weights
    can_validate = 0 < len(leading) < len(coordinates)
    return _Basis(
        vectors=(weights.T @ block[:n_sketch]).T,
        weights=weights,
        validation_sample=validation,
        validation_rows=block[n_sketch:],
        validation_coordinates=coordinates,
        residual_products=gram[:n_sketch, n_sketch:] - sketch_gram @ weights @ coordinates.T,
        has_spectral_gap=can_validate
        and _has_spectral_gap(gram[n_sketch:, n_sketch:], coordinates),
    )


def _has_spectral_gap(gram: FloatArray, coordinates: FloatArray) -> bool:
    """Return whether the validation rows vary far more in each basis direction than in any other.

    Isotropic noise adds a diagonal to the rows' Gram matrix, although it is small in any one
    direction, so its median is subtracted.
    """
    left_vectors, singular_values, _ = np.linalg.svd(coordinates)
    complement = left_vectors[:, coordinates.shape[1] :]
    residual = gram - coordinates @ coordinates.T
    residual -= np.diag(np.minimum(residual.diagonal(), np.median(residual.diagonal())))
    eigenvalues = np.linalg.eigvalsh(complement.T @ residual @ complement)
    return bool(singular_values[-1] ** 2 > _MIN_SPECTRAL_GAP * np.abs(eigenvalues).max())


def _sample_columns(
    vectors: FloatArray, n_blocks: int, rng: np.random.Generator
) -> tuple[IntArray, FloatArray]:
    """Return columns J, sampled by leverage in V, and the matrix that maps A[i, J] to A_i V."""
    n_columns = len(vectors)
    if _COLUMNS_PER_BLOCK * n_blocks >= n_columns:
        return np.arange(n_columns), vectors
    leverages = np.einsum("jl,jl->j", vectors, vectors)
    probabilities = np.add.reduceat(leverages, range(0, n_columns, _COLUMNS_PER_BLOCK))
    probabilities /= probabilities.sum()
    sampled_blocks = rng.choice(len(probabilities), n_blocks, p=probabilities)
    blocks, counts = np.unique(sampled_blocks, return_counts=True)
    columns = (_COLUMNS_PER_BLOCK * blocks[:, None] + np.arange(_COLUMNS_PER_BLOCK)).ravel()
    scales = np.repeat(np.sqrt(counts / probabilities[blocks]), _COLUMNS_PER_BLOCK)
    scales = scales[columns < n_columns, None]
    columns = columns[columns < n_columns]
    return columns, scales * np.linalg.pinv(scales * vectors[columns]).T


def _estimate_coordinates(
    problem: Problem, rows: IntArray, columns: IntArray, decoder: FloatArray
) -> FloatArray:
    raw_decoder = decoder / problem.scale[columns, None]
    chunks = split_range(len(rows), BLOCK_SIZE // (8 * len(columns)))
    coordinates = np.concatenate(
        [problem.matrix.read_block(rows[chunk], columns) @ raw_decoder for chunk in chunks]
    )
    coordinates -= problem.offset[columns] @ raw_decoder
    return coordinates


def _has_missing_direction(
    problem: Problem, rows: IntArray, columns: IntArray, features: FloatArray, basis: _Basis
) -> bool:
    """Return whether ``rows`` have a direction that a basis below the requested rank lacks."""
    block = problem.matrix.read_block(rows, columns) - problem.offset[columns]
    block /= problem.scale[columns]
    residual = block - features @ basis.vectors[columns].T
    return bool(np.linalg.norm(residual) > 1e-5 * np.linalg.norm(block))


def _estimate_column_error(
    basis: _Basis, columns: IntArray, decoder: FloatArray, coef: FloatArray
) -> FloatArray:
    """Return the squared change in the predictions that comes from reading only ``columns``.

    It is the component of the features' error, on the validation rows, in the features' span.
    """
    features = basis.validation_rows[:, columns] @ decoder
    projected = np.linalg.qr(features)[0].T @ (features - basis.validation_coordinates) @ coef
    return np.asarray(1.5 * (projected**2).sum(axis=0))


def _estimate_subspace_error(
    problem: Problem, basis: _Basis, fit: RowFit, rng: np.random.Generator
) -> FloatArray:
    """Return the change in the squared error that resampling the basis could cause.

    The solution is a sum of the sketch's rows. With random signs that sum is a sample of its noise,
    of which the refit compensates the component in the basis. The residuals need not be orthogonal
    to the remainder, so there is a first-order term, taken at two standard deviations.
    """
    row_weights = basis.weights @ fit.coef
    signed_weights = rng.choice([-1.0, 1.0], (32, 1, len(row_weights))) * row_weights.T
    changes = signed_weights @ basis.residual_products
    rows, inclusion = basis.validation_sample
    residuals = (problem.targets(rows) - fit.intercept) / np.sqrt(inclusion[:, None])
    residuals -= basis.validation_coordinates @ fit.coef
    first_order = 2 * np.einsum("stq,qt->st", changes, residuals)
    return np.asarray((changes**2).sum(axis=2).mean(axis=0) + 2 * first_order.std(axis=0))
