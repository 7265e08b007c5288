"""The rows, origins and leads on which a forecaster's candidates are compared."""

from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import BoolArray, FloatArray, IntArray
from ketfit.reservoir.core.forecasting.rolling import compute_origins

_MIN_ROWS = 11
_N_LEADS = 4
_MAX_LEAD = 400
_STEPS_PER_LEAD = 4
_MAX_STEPS = 400
_OVERLAP_EXPONENT = 0.5
_HORIZON_WEIGHT = 0.5


class Validation(NamedTuple):
    targets: IntArray  # the step that each regression row predicts from the steps before it
    origins: IntArray  # the first row of each validation fold, and the number of rows
    leads: IntArray  # increasing, from 1 to the horizon
    steps: IntArray  # the first steps of the multi-step forecasts
    folds: IntArray  # of each of ``steps``


def plan_validation(observed_mask: BoolArray, horizon: int) -> Validation:
    """``observed_mask`` has shape (steps, columns). Rows with a missing target are left out."""
    targets = 1 + np.flatnonzero(observed_mask[1:].all(axis=1))
    if len(targets) < _MIN_ROWS:
        targets = np.arange(1, len(observed_mask))
    origins = compute_origins(len(targets))
    max_lead = max(1, min(horizon, _MAX_LEAD, len(targets) // _STEPS_PER_LEAD))
    leads = np.unique(np.rint(max_lead ** np.linspace(0, 1, _N_LEADS)).astype(int))
    n_rows = len(targets) - origins[0]
    rows = origins[0] + np.arange(min(n_rows, _MAX_STEPS)) * n_rows // min(n_rows, _MAX_STEPS)
    folds = np.searchsorted(origins, rows, side="right") - 1
    return Validation(targets, origins, leads, targets[rows], folds)


def compute_scores(losses: FloatArray, leads: IntArray, n_rows: float) -> FloatArray:
    """Map sums of errors (leads, candidates) to log-likelihoods.

    They blend the mean error up to the horizon, which far leads dominate, with each lead's own.
    Forecasts from neighboring origins overlap, so a longer horizon has fewer effective rows.
    """
    edges = np.concatenate([[0.5], (leads[1:] + leads[:-1]) / 2, [leads[-1] + 0.5]])
    losses = np.minimum(np.nan_to_num(losses, nan=np.inf), 1e300) + 1e-12
    horizon_scores = np.log(np.diff(edges) @ losses) / leads[-1] ** _OVERLAP_EXPONENT
    lead_scores = leads**-_OVERLAP_EXPONENT @ np.log(losses) / len(leads)
    return np.asarray(
        -n_rows * (_HORIZON_WEIGHT * horizon_scores + (1 - _HORIZON_WEIGHT) * lead_scores)
    )
