"""Map forecasts of z back to the units of the data, within bounds that follow the trend."""

import numpy as np

from ketfit._core.arrays import BoolArray, FloatArray, IntArray
from ketfit.reservoir.core.forecasting.model import History, Model
from ketfit.reservoir.core.forecasting.preprocessing.covariates import expand_covariates
from ketfit.reservoir.core.forecasting.preprocessing.intermittent import compute_median
from ketfit.reservoir.core.forecasting.preprocessing.outliers import OFFSET, PENDING
from ketfit.reservoir.core.forecasting.preprocessing.power import invert_power
from ketfit.reservoir.core.forecasting.preprocessing.preprocessor import (
    compute_baseline,
    transform_values,
)

# The bounds start this many times the data's range beyond it, and widen by ``max_slope`` per step.
BOUND_MARGIN = 3
_MAX_VALUE = np.finfo(float).max / 2**16


class Restorer:
    """For the forecasts from each origin of ``history``, of shape (steps, columns, origins, paths).

    The covariates of origin i start at the row ``first_rows[i]`` of ``exog``.
    """

    def __init__(
        self, model: Model, history: History, exog: FloatArray, first_rows: IntArray
    ) -> None:
        self._model = model
        self._history = history
        self._exog = exog
        self._first_rows = first_rows
        # The fraction of a pending step that a point forecast keeps: (columns, 1).
        self.persistences = np.array(
            [[column["outlier_rule"]["persistence"]] for column in model["preparations"]]
        )
        self.pending_steps = history["outliers"][..., PENDING].T
        # A larger step is an outlier or a level shift, and no value in between is plausible.
        rules = [column["outlier_rule"] for column in model["preparations"]]
        self.max_steps = np.array([[rule["shift_threshold"] * rule["min_scale"]] for rule in rules])

    def restore_values(self, values: FloatArray, first_lead: int) -> tuple[FloatArray, BoolArray]:
        """Restore z plus any pending step. Also returns which values reached a bound."""
        history = self._history
        leads = first_lead + np.arange(len(values))[:, None]
        regressors = expand_covariates(
            self._model["covariates"], self._exog[self._first_rows + leads]
        )
        restored = np.empty(values.shape)
        clipped_mask = np.empty(values.shape, bool)
        for column, preprocessor in enumerate(self._model["preparations"]):
            scale = preprocessor["scale"]
            lowest = history["lowest"][:, column]
            highest = history["highest"][:, column]
            margin = BOUND_MARGIN * (highest - lowest)
            # Covariates can move the series beyond its range.
            widening = scale * preprocessor["max_slope"] * (leads + 1)
            widening = widening + np.abs(regressors @ preprocessor["effects"])
            low = transform_values(preprocessor, lowest - margin) - widening
            high = transform_values(preprocessor, highest + margin) + widening
            baseline = compute_baseline(preprocessor, history["n_steps"] + leads, regressors)
            baseline += scale * history["outliers"][:, column, OFFSET]
            transformed = scale * values[:, column] + baseline[..., None]
            bounded = np.minimum(np.maximum(transformed, low[..., None]), high[..., None])
            with np.errstate(over="ignore"):
                result = invert_power(bounded, preprocessor["power"], preprocessor["knee"])
                result = result * preprocessor["unit"]
            floor = np.where(lowest >= 0, 0, -np.inf)[:, None]
            ceiling = np.maximum(_MAX_VALUE, np.maximum(highest, -lowest) + margin)[:, None]
            clipped_mask[:, column] = (np.abs(bounded - transformed) > 1e-9) & (result > floor)
            clipped_mask[:, column] |= np.abs(result) > ceiling
            restored[:, column] = np.minimum(
                np.maximum(result, np.maximum(floor, -ceiling)), ceiling
            )
        return restored, clipped_mask

    def restore_points(self, values: FloatArray) -> tuple[FloatArray, BoolArray]:
        """Restore z (steps, columns, origins). An intermittent column's result is its mean."""
        shifted = values + self.persistences * np.clip(
            self.pending_steps, -self.max_steps, self.max_steps
        )
        restored, clipped_mask = self.restore_values(shifted[..., None], 0)
        return restored[..., 0], clipped_mask[..., 0]

    def compute_medians(self, points: FloatArray) -> FloatArray:
        """Return the medians for a result of ``restore_points``."""
        medians = points.copy()
        for column, preprocessor in enumerate(self._model["preparations"]):
            if (occurrence := preprocessor["occurrence"]) is not None:
                medians[:, column] = compute_median(occurrence, points[:, column])
        return medians
