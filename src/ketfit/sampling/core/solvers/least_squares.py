"""Weighted least squares on a sample of rows, and a bound on its excess error on all rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import chdtri, ndtri

from ketfit._core.arrays import FloatArray
from ketfit.sampling.core.access.vector import Query
from ketfit.sampling.core.solvers.sums import (
    Design,
    assign_random_groups,
    compute_gram_matrices,
    compute_residual_sums,
    derive_residual_sums,
)
from ketfit.sampling.core.storage.statistics import RowSample
from ketfit.sampling.core.storage.stored_matrix import StoredMatrix

# The probability that the true excess error is above the reported bound.
_FAILURE_PROBABILITY = 0.01
# Up to this many columns, a Gram matrix for each group is cheaper than reading the rows twice.
_MAX_GROUPED_COLUMNS = 256
# A squared error below this fraction of the targets' sum of squares counts as zero.
_MIN_RELATIVE_ERROR = 1e-10
# From this condition number on, float32 is too coarse and the solution needs refinement.
_ILL_CONDITIONED = 1e4


class RowFit(NamedTuple):
    coef: FloatArray  # (columns, targets)
    intercept: FloatArray
    # For each target, if requested: the squared error on all rows, and a bound on the excess.
    squared_error: FloatArray
    excess: FloatArray


def compute_sample_size(n_parameters: int, tol: float) -> int:
    """With homoscedastic noise, r rows leave an excess of about chi-square(parameters) / r."""
    return int(1.12 * chdtri(n_parameters, _FAILURE_PROBABILITY) / tol + 3 * n_parameters + 200)


def fit_rows(
    design: Design,
    sample: RowSample,
    targets: Query,
    rng: np.random.Generator | None = None,
    use_float32: bool = False,
) -> RowFit:
    """Solve the normal equations, and apply one step of iterative refinement.

    With ``rng`` the error is estimated too. With ``use_float32`` the Gram matrix is formed twice as
    fast. Wherever its rounding could matter, the residuals are computed in float64.
    """
    n_columns = design.matrix.shape[1]
    # An approximate mean keeps the targets' rounding error small.
    target_shift = (
        targets(sample.rows[:: max(1, len(sample.rows) // 512)]).mean(axis=0) * design.fit_intercept
    )
    n_targets = len(target_shift)
    groups = None
    can_group = not design.matrix.is_sparse and 16 < n_columns + n_targets <= _MAX_GROUPED_COLUMNS
    if rng is not None and can_group:
        groups = assign_random_groups(sample.inclusion, rng)
    grams = compute_gram_matrices(
        design, sample, lambda rows: targets(rows) - target_shift, n_targets, use_float32, groups
    )
    # Its blocks are the features, the constant column and the targets.
    gram = grams.sum(axis=0) if len(grams) > 1 else grams[0]
    features = slice(n_columns)
    outputs = slice(n_columns + 1, None)
    total_weight = gram[n_columns, n_columns]
    means = gram[n_columns] / total_weight * design.fit_intercept
    centered_gram = -means[:, None] * gram[n_columns]
    centered_gram += gram
    apply_inverse, condition = _factorize_hessian(
        design, centered_gram[features, features], gram.diagonal()[features]
    )
    is_finite = np.isfinite(gram.trace())  # no product exceeds the squares
    if use_float32 and not (condition < _ILL_CONDITIONED and is_finite):
        return fit_rows(design, sample, targets, rng)
    if not is_finite:
        raise ValueError("The targets are too large to square and sum. Rescale them.")
    factor = design.factor[:, None]
    feature_means = design.center + means[features] / design.factor
    target_means = target_shift + means[outputs]
    coef = factor * apply_inverse(centered_gram[features, outputs])
    if rng is None and not condition > _ILL_CONDITIONED:
        return RowFit(
            coef, target_means - feature_means @ coef, np.zeros(n_targets), np.zeros(n_targets)
        )

    target_squares = gram.diagonal()[outputs]
    rounding_error = (1e-7 if use_float32 else 1e-16) * (1000 + 10 * condition) * target_squares
    sums = None if groups is None else derive_residual_sums(grams, means, design.factor, coef)
    if sums is None or not (sums.squared_errors > rounding_error).all():
        sums = compute_residual_sums(
            design, sample, lambda rows: targets(rows) - target_means, feature_means, coef, rng
        )
    gradients, intercept_gradients, squared_errors = sums
    penalty_gradient = np.dot(design.penalty, coef)
    gradients[0] -= penalty_gradient.T
    # Newton steps: the first refines the solution, and the others sample its noise.
    steps = factor * apply_inverse(factor * gradients.reshape(-1, n_columns).T)
    steps = steps.T.reshape(gradients.shape)
    intercept_steps = intercept_gradients / total_weight * design.fit_intercept
    coef = coef + steps[0].T
    intercept = target_means + intercept_steps[0] - feature_means @ coef

    squared_errors = np.maximum(squared_errors, _MIN_RELATIVE_ERROR * target_squares + 1e-300)
    overlaps = np.einsum("gtj,htj->tgh", gradients[1:], steps[1:], optimize=n_targets > 1)
    overlaps += np.einsum("gt,ht->tgh", intercept_gradients[1:], intercept_steps[1:])
    linear_terms = np.einsum("gtj,jt->tg", steps[1:], penalty_gradient)
    bound = _bound_excess(
        overlaps / squared_errors[:, None, None], linear_terms / squared_errors[:, None]
    )
    # In-sample residuals are too small by about this factor.
    optimism = max(1 - (n_columns + 1) / len(sample.rows), 0.05) ** 2
    return RowFit(coef, intercept, squared_errors, bound / optimism)


def fit_features(
    features: FloatArray,
    inclusion: FloatArray,
    targets: FloatArray,
    penalty: FloatArray,
    fit_intercept: bool,
    rng: np.random.Generator | None = None,
) -> RowFit:
    """Run :func:`fit_rows` on a few derived, nearly centered columns that are held in memory."""
    n_rows, n_columns = features.shape
    matrix = StoredMatrix(np.ascontiguousarray(features))
    ones = np.ones(n_columns)
    design = Design(matrix, np.zeros(n_columns), ones, ones, fit_intercept, penalty)
    return fit_rows(design, RowSample(np.arange(n_rows), inclusion), targets.__getitem__, rng)


def _bound_excess(overlaps: FloatArray, linear_terms: FloatArray) -> FloatArray:
    """Return, for each target, the excess error that is exceeded with the failure probability.

    Sampling perturbs the gradient by a sum of independent terms g_k, one per group of rows, and
    raises the error by g' H⁻¹ g. ``overlaps`` holds g_k' H⁻¹ g_l. Its trace gives the mean of that
    and its other entries the variance, to which a scaled chi-square is matched. Under ridge the
    squared error is not at its minimum, so it also changes by twice ``linear_terms``.
    """
    mean = np.maximum(np.einsum("tgg->t", overlaps), 0)
    off_diagonal = overlaps[:, ~np.eye(overlaps.shape[1], dtype=bool)]
    half_variance = off_diagonal.shape[1] * off_diagonal.var(axis=1) if off_diagonal.size else 0.0
    degrees_of_freedom = np.clip(mean**2 / np.maximum(half_variance, 1e-100), 1, 1e6)
    quadratic = mean * chdtri(degrees_of_freedom, _FAILURE_PROBABILITY) / degrees_of_freedom
    linear = -2 * ndtri(_FAILURE_PROBABILITY) * np.linalg.norm(linear_terms, axis=1)
    return np.asarray(quadratic + linear)


type _Inverse = tuple[Callable[[FloatArray], FloatArray], float]


def _factorize_hessian(
    design: Design, gram: FloatArray, uncentered_diagonal: FloatArray
) -> _Inverse:
    """Return a function that applies the pseudo-inverse of gram + penalty, and its condition."""
    n_columns = len(gram)
    varying_mask = gram.diagonal() > 1e-13 * uncentered_diagonal
    gram[~varying_mask] = 0
    gram[:, ~varying_mask] = 0
    hessian = gram.copy()
    if isinstance(design.penalty, np.ndarray):
        hessian += design.penalty * np.outer(design.factor, design.factor)
    elif design.penalty:
        hessian.flat[:: n_columns + 1] += design.penalty * design.factor**2
    units = design.factor * design.scale
    if design.rank is not None and design.rank < n_columns:
        return _factorize_truncated(hessian, gram, units, design.rank)

    equilibration = np.where(varying_mask, hessian.diagonal(), np.inf)[:, None] ** -0.5
    hessian *= equilibration
    hessian *= equilibration.T
    np.fill_diagonal(hessian, 1.0)
    lower, failed = linalg.lapack.dpotrf(hessian.T, lower=True, clean=False)
    if failed or not (reciprocal_condition := linalg.lapack.dpocon(lower, 1.0, "L")[0]) > 1e-10:
        return _factorize_singular(hessian, equilibration, units[:, None])
    return (
        lambda right: equilibration * linalg.lapack.dpotrs(lower, equilibration * right, 1)[0],
        1 / reciprocal_condition,
    )


def _factorize_truncated(
    hessian: FloatArray, gram: FloatArray, units: FloatArray, rank: int
) -> _Inverse:
    """Invert within the leading principal directions. The result always needs refinement."""
    eigenvalues, eigenvectors = linalg.eigh(
        gram / np.outer(units, units),
        subset_by_index=[len(gram) - rank, len(gram) - 1],
        check_finite=False,
    )
    basis = eigenvectors[:, eigenvalues > 1e-13 * eigenvalues[-1]] / units[:, None]
    return lambda right: basis @ np.linalg.solve(basis.T @ hessian @ basis, basis.T @ right), 1e8


def _factorize_singular(
    hessian: FloatArray, equilibration: FloatArray, units: FloatArray
) -> _Inverse:
    """Of the solutions that fit equally well, select the one of minimum norm."""
    eigenvalues, eigenvectors = linalg.eigh(
        np.nan_to_num(hessian), check_finite=False, driver="evd"
    )
    range_mask = eigenvalues > 1e-14 * eigenvalues[-1]
    basis = equilibration * eigenvectors[:, range_mask]
    null_space = eigenvectors[:, ~range_mask]
    null_space = np.where(np.abs(null_space) > 1e-9, null_space, 0)
    null_space = np.linalg.qr(null_space * equilibration * units)[0]
    projected = basis - null_space @ (null_space.T @ (basis * units)) / units
    # Only float64 resolves the null space, so this never counts as well conditioned.
    condition = max(eigenvalues[-1] / eigenvalues[range_mask][0], _ILL_CONDITIONED)
    return lambda right: projected @ (basis.T @ right / eigenvalues[range_mask, None]), condition
