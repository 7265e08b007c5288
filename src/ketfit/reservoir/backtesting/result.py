"""The result of ``compare``."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field
from functools import partial

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit._core.parallel.threads import map_threads, resolve_n_jobs
from ketfit.evaluation.comparison import Comparison, ComparisonResult
from ketfit.reservoir.backtesting.quantum_rows import uses_reservoir
from ketfit.reservoir.backtesting.split import BacktestSplit
from ketfit.reservoir.circuit_forecaster import OptionalCost
from ketfit.reservoir.estimators.forecaster import ReservoirForecaster

_SHOT_FACTORS = (0.01, 0.1, 1, 10)
_MAX_SHOTS = 10**15
_create_empty = partial(np.empty, (0, 0))


@dataclass(frozen=True, repr=False)
class ForecastComparison(ComparisonResult):
    """The backtest scores and the final forecast. Arrays have shape (steps, columns).

    Attributes
    ----------
    backtests : mapping
        Each row's one-step forecasts of the held-out steps, in the first repeat.
    forecaster : ReservoirForecaster
        The selected ``model``, which has observed the full series.
    forecast : array
        ``median`` or ``mean``, as ``statistic`` says. The backtest always scores medians.
    cost : Cost or None
        Of running the circuit's row once over the series. None if that row is absent, or no better
        than the readout without a reservoir.
    horizon_errors : mapping
        Each row's metric at 1, 2, ... steps ahead, averaged over the repeats.
    quantum_models : mapping
        The backtested forecaster of each quantum row, in the first repeat.
    """

    comparison: Comparison
    series: FloatArray
    backtests: Mapping[str, FloatArray]
    forecaster: ReservoirForecaster
    forecast: FloatArray
    lower: FloatArray
    upper: FloatArray
    level: float
    cost: OptionalCost = None
    backend_name: str | None = None
    _: KW_ONLY
    statistic: str = "median"
    median: FloatArray = field(default_factory=_create_empty)
    mean: FloatArray = field(default_factory=_create_empty)
    horizon_errors: Mapping[str, FloatArray] = field(default_factory=dict)
    quantum_models: Mapping[str, ReservoirForecaster] = field(default_factory=dict)
    split: BacktestSplit | None = None

    def compute_shot_curves(self) -> dict[str, dict[int, float]]:
        """Return the metric by number of shots, for each quantum row that the verdict rests on.

        The first repeat's model is backtested again with other shots, and is not refitted for them.
        """
        split = self.split
        if split is None:
            return {}
        rows = {row.model: row for row in self.comparison.scores if row.quantum and not row.ideal}
        tasks = [
            (name, min(max(1, round(factor * (self.quantum_models[name].shots or 1))), _MAX_SHOTS))
            for name in rows
            for factor in _SHOT_FACTORS
        ]

        def compute_error(task: tuple[str, int]) -> float:
            name, shots = task
            model = self.quantum_models[name]
            parts = rows[name].parts
            if parts is not None and (shots == model.shots or not uses_reservoir(model)):
                return float(parts[rows[name].repeat_indices == 0].mean())
            model = deepcopy(model)
            for reservoir in model.reservoirs_:
                reservoir.set_params(shots=shots)
            return split.compute_error(model)

        curves: dict[str, dict[int, float]] = {name: {} for name in rows}
        errors = map_threads(compute_error, tasks, resolve_n_jobs(None))
        for (name, shots), error in zip(tasks, errors, strict=True):
            curves[name][shots] = error
        return curves
