"""Validation on rolling origins, where every row is predicted from earlier rows only."""

from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.reservoir.core.ridge import RidgeProblem

_N_FOLDS = 5


class RollingFit(NamedTuple):
    coefs: FloatArray  # (origins, terms + 1): the fit on the rows before each, intercept last
    errors: FloatArray  # of the rows from the first origin on
    penalty: float


def compute_origins(n_rows: int) -> IntArray:
    """Return the first row of each validation fold, in the last 60% of the rows, and ``n_rows``."""
    return np.unique(np.linspace(0.4 * n_rows, n_rows, _N_FOLDS + 1).round().astype(int))


def select_held_out(by_origin: FloatArray, origins: IntArray) -> FloatArray:
    """From shape (rows, origins), select each validation row's entry for the preceding origin."""
    rows = np.arange(origins[0], origins[-1])
    return by_origin[rows, np.searchsorted(origins, rows, side="right") - 1]


def fit_rolling_ridge(
    design: FloatArray,
    targets: FloatArray,
    origins: IntArray,
    penalties: FloatArray,
    *,
    fit_intercept: bool,
) -> RollingFit:
    """Fit at each origin, with the one penalty that minimizes the validation error.

    ``targets`` has one column, or one for each origin. The intercept is not penalized.
    """
    n_terms = design.shape[1]
    fit_indices = np.arange(len(origins))
    target_columns = n_terms + fit_indices % targets.shape[1]
    # The shift only keeps the sums small. Each fit is centered on its own rows below.
    shift = design.mean(axis=0) * fit_intercept
    rows = np.column_stack([design - shift, targets, np.ones(len(design))])
    blocks = np.split(rows, origins[:-1])
    sums = np.cumsum([block.T @ block for block in blocks], axis=0)
    means = sums[:, -1] / sums[:, -1, -1:] * fit_intercept
    grams = sums - means[:, :, None] * sums[:, None, -1]
    problem = RidgeProblem.from_gram(
        grams[:, :n_terms, :n_terms],
        grams[fit_indices, :n_terms, target_columns, None],
        means[:, :n_terms],
        means[fit_indices, target_columns, None],
    )
    coefs, intercepts = problem.solve_ridge(penalties)
    errors = np.concatenate(
        [
            block[:, target_columns[k], None] - block[:, :n_terms] @ coefs[k] - intercepts[k]
            for k, block in enumerate(blocks[1:])
        ]
    )
    best = np.argmin(np.sum(errors**2, axis=0))
    best_coefs = coefs[..., best]
    best_intercepts = intercepts[:, best] - best_coefs @ shift
    return RollingFit(
        np.column_stack([best_coefs, best_intercepts]), errors[:, best], float(penalties[best])
    )
