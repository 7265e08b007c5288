"""The fraction of held-out values that lie within a model's prediction intervals."""

import numpy as np

from ketfit.evaluation.baselines.series import Backtester, IntervalBacktester
from ketfit.reservoir.backtesting.quantum_rows import uses_reservoir
from ketfit.reservoir.backtesting.split import BacktestSplit, select_evenly
from ketfit.reservoir.estimators.forecaster import ReservoirForecaster

# Origins times the horizon, for a forecaster whose paths run a reservoir and for one whose do not.
_MAX_RESERVOIR_FORECASTS = 200
_MAX_LINEAR_FORECASTS = 2000
_MIN_ORIGINS = 4
MAX_INTERVAL_ORIGINS = 250


def measure_coverage(
    split: BacktestSplit, model: Backtester, level: float, max_origins: int = MAX_INTERVAL_ORIGINS
) -> float | None:
    """Return the coverage at the scored horizons, or None for a model without intervals."""
    actual = split.actual
    if isinstance(model, ReservoirForecaster):
        budget = _MAX_RESERVOIR_FORECASTS if uses_reservoir(model) else _MAX_LINEAR_FORECASTS
        n_origins = max(min(budget // split.horizon, max_origins), _MIN_ORIGINS)
        indices = select_evenly(len(split.origins), n_origins)
        actual = actual[indices]
        lower, upper = model.backtest_interval(
            split.observed_test, split.horizon, split.origins[indices], level, exog=split.test_exog
        )
    elif isinstance(model, IntervalBacktester):
        lower, upper = model.backtest_interval(split.test, split.horizon, split.origins, level)
    else:
        return None
    covered = ((lower <= actual) & (actual <= upper))[~np.isnan(actual)]
    return float(covered.mean()) if covered.size else None
