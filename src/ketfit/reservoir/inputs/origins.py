"""A backtest's origins, from rows of the new values to steps, of which some may have no row."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray, IntArray


class Backtest(NamedTuple):
    """``origins`` count rows. ``row_steps`` also cover the forecasts beyond the last row."""

    values: FloatArray  # (steps, columns)
    exog: FloatArray
    row_steps: IntArray
    origins: IntArray
    horizon: int


def check_origins(origins: ArrayLike | None, horizon: int, n_rows: int) -> IntArray:
    """Return the origins, which by default are all that leave ``horizon`` rows."""
    if origins is None and horizon > n_rows:
        raise ValueError(
            f"later must have at least horizon={horizon} steps if origins is None, got {n_rows}."
        )
    indices = np.arange(n_rows - horizon + 1) if origins is None else np.asarray(origins)
    if not (
        indices.ndim == 1
        and indices.size
        and indices.dtype.kind in "iu"
        and np.all(indices[1:] > indices[:-1])
        and indices[0] >= 0
        and indices[-1] <= n_rows
    ):
        raise ValueError(
            f"origins must be strictly increasing integers in [0, {n_rows}], "
            f"got {np.array2string(indices, threshold=10, separator=', ')}."
        )
    return indices.astype(np.int64)


def run_backtest(
    backtest: Backtest, forecast: Callable[[FloatArray, int, IntArray, FloatArray], FloatArray]
) -> FloatArray:
    """Return the forecasts of the next ``horizon`` rows at each origin.

    ``forecast`` takes the values, a horizon and origins in steps, and the covariates. It returns
    an array of shape (origins, horizon, ...).
    """
    values, exog, row_steps, origins, horizon = backtest
    if (row_steps == np.arange(len(row_steps))).all():
        return forecast(values, horizon, origins, exog)
    origin_steps = np.maximum.accumulate(np.append(0, row_steps + 1))[origins]
    leads = (row_steps[origins[:, None] + np.arange(horizon)] - origin_steps[:, None]).clip(0)
    # Origins before a long gap run separately, so that the others keep a short horizon.
    groups = np.ceil(np.log2((leads.max(axis=1) + 1) / horizon)).clip(0)
    results = []
    for group in np.unique(groups):
        group_leads = leads[groups == group]
        starts, indices = np.unique(origin_steps[groups == group], return_inverse=True)
        n_ahead = int(group_leads.max()) + 1
        # No selected forecast depends on the rows that repeat the last one.
        rows = np.arange(max(len(values), starts[-1] + n_ahead))
        forecasts = forecast(values, n_ahead, starts, exog[rows.clip(max=len(exog) - 1)])
        results.append(forecasts[indices[:, None], group_leads])
    return np.concatenate(results).take(np.argsort(np.argsort(groups, stable=True)), axis=0)
