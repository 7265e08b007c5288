"""Covariates that are known in advance, as the numbers that a classical forecaster takes."""

import numpy as np
lazy from sklearn.preprocessing import SplineTransformer

from ketfit._core.arrays import FloatArray

_SPLINE_KNOTS = 4
# A covariate with fewer distinct training values enters a regression linearly.
_MIN_SPLINE_VALUES = 6


def standardize_covariates(exog: FloatArray, n_training_steps: int) -> FloatArray:
    """Standardize on the training steps, and drop each column that is constant on them."""
    columns = exog[:, np.ptp(exog[:n_training_steps], axis=0) > 0]
    columns = columns / np.abs(columns[:n_training_steps]).max(axis=0)  # a square could overflow
    train = columns[:n_training_steps]
    return np.asarray((columns - train.mean(axis=0)) / train.std(axis=0))


def list_regressor_bases(exog: FloatArray, n_training_steps: int) -> list[FloatArray]:
    """Return nested alternatives: no regressors, ``exog``, and it with splines of each column."""
    bases = [exog[:, :0]]
    # A covariate can be constant on the latest steps, which are all that is fitted.
    exog = exog[:, np.ptp(exog[:n_training_steps], axis=0) > 0]
    if not exog.shape[1]:
        return bases
    train = exog[:n_training_steps]
    bases.append(exog)
    is_continuous = np.array([len(np.unique(column)) >= _MIN_SPLINE_VALUES for column in train.T])
    if is_continuous.any():
        splines = SplineTransformer(
            _SPLINE_KNOTS, degree=2, extrapolation="linear", include_bias=False
        ).fit(train[:, is_continuous])
        bases.append(
            np.hstack([exog[:, ~is_continuous], splines.transform(exog[:, is_continuous])])
        )
    return bases
