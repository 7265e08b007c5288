"""The series and the covariates of ``compare``, as arrays with one row for each step."""

from copy import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from ketfit._core.arrays import BoolArray, FloatArray
from ketfit._core.errors import ParameterError
from ketfit.reservoir.estimators.forecaster import ReservoirForecaster
from ketfit.reservoir.inputs.alignment import Steps, fit_exog
from ketfit.reservoir.inputs.covariates import Covariate, count_features
from ketfit.reservoir.inputs.frames import as_values, split_dates
from ketfit.reservoir.inputs.timeline import Timeline, fit_timeline


class ComparisonInputs(NamedTuple):
    values: FloatArray  # (steps, columns): a missing value is the one before it
    observed: BoolArray
    exog: FloatArray  # (steps + horizon, encoded covariates)
    covariates: list[Covariate]
    timeline: Timeline  # after the last step

    def label_forecaster(self, forecaster: ReservoirForecaster) -> ReservoirForecaster:
        """Return a copy of a model of these arrays that takes the user's dates and covariates."""
        labeled = copy(forecaster)
        labeled.timeline_ = self.timeline.to_record()
        labeled.covariates_ = self.covariates
        return labeled


def read_inputs(
    series: ArrayLike, observed: ArrayLike | None, exog: ArrayLike | None, horizon: int
) -> ComparisonInputs:
    """Place the rows in time as ``ReservoirForecaster.fit`` does, and encode the covariates."""
    rows = split_dates("The series", series)
    row_values = as_values("The series", rows.data)
    timeline, placement = fit_timeline(rows, len(row_values))
    values = placement.expand(row_values, placement.n_steps)
    observed_mask = ~np.isnan(values)
    for column in np.flatnonzero(~observed_mask.any(axis=0)):
        raise ValueError(f"Column {column + 1} of the series is NaN at every step. Drop it.")
    if not observed_mask.all():
        values = pd.DataFrame(values).ffill().bfill().to_numpy()
    if observed is not None:
        if np.shape(observed) not in (row_values.shape, np.shape(rows.data)):
            raise ValueError(
                f"observed must have the series' shape, {np.shape(rows.data)}, got "
                f"{np.shape(observed)}."
            )
        row_mask = np.asarray(observed, bool).reshape(row_values.shape)
        observed_mask &= placement.expand(row_mask.astype(float), len(values)) == 1
    end = timeline.advance(placement)
    if exog is None:
        return ComparisonInputs(
            values, observed_mask, np.empty((len(values) + horizon, 0)), [], end
        )
    steps = Steps(timeline, placement, observed_mask.any(axis=1), np.zeros(len(values), bool))
    try:
        covariates, features = fit_exog(split_dates("exog", exog), steps.extend(horizon))
    except ValueError as error:
        raise ParameterError(
            f"{error} exog covers the series and then horizon={horizon} steps.", "exog"
        ) from None
    past = features[: len(values)]
    _check_categories(covariates, past)
    future = features[len(values) + end.list_future_steps(horizon)]
    return ComparisonInputs(values, observed_mask, np.vstack([past, future]), covariates, end)


def _check_categories(covariates: list[Covariate], past: FloatArray) -> None:
    """Reject a category that occurs only at the steps to forecast."""
    start = 0
    for covariate in covariates:
        for offset, level in enumerate((covariate["levels"] or [])[1:]):
            if not past[:, start + offset].any():
                raise ParameterError(
                    f"exog has the category {level!r} only after the series, so its effect is "
                    "unknown. Replace it by one that occurs in the past.",
                    "exog",
                )
        start += count_features(covariate)
