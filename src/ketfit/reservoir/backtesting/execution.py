"""Fit and backtest every row of ``compare`` on every seed, and forecast."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone

from ketfit._core.arrays import FloatArray
from ketfit._core.parallel.distributed import count_workers
from ketfit._core.parallel.threads import map_threads, resolve_n_jobs
from ketfit._core.progress import ProgressCallback
from ketfit.evaluation.baselines import Baseline, select_baselines
from ketfit.evaluation.baselines.series import Backtester
from ketfit.evaluation.comparison import Comparison
from ketfit.evaluation.scores import combine_scores
from ketfit.reservoir.backtesting.coverage import MAX_INTERVAL_ORIGINS, measure_coverage
from ketfit.reservoir.backtesting.inputs import ComparisonInputs
from ketfit.reservoir.backtesting.quantum_rows import CIRCUIT, QUANTUM, QuantumRow, uses_reservoir
from ketfit.reservoir.backtesting.result import ForecastComparison
from ketfit.reservoir.backtesting.split import Backtest, BacktestSplit
from ketfit.reservoir.baselines.table import (
    ABLATION,
    BASELINES,
    DETERMINISTIC_BASELINES,
    BaselineContext,
    describe_failure,
    fit_user_baseline,
    list_baseline_notes,
)
from ketfit.reservoir.circuit_forecaster import (
    OptionalBackend,
    OptionalCost,
    compute_series_cost,
    describe_circuit,
)
from ketfit.reservoir.core.forecasting.forecasts import Simulation
from ketfit.reservoir.estimators.circuit import CircuitReservoir
from ketfit.reservoir.estimators.forecaster import ReservoirForecaster

COVERAGE = "interval coverage"
_FORECAST_TASK = ("the forecast", None)


@dataclass(frozen=True)
class ComparisonPlan:
    """The validated arguments of ``compare``. Nothing in it is fitted."""

    inputs: ComparisonInputs
    split: BacktestSplit
    horizon: int
    level: float
    statistic: str
    seeds: Sequence[int]  # of each repeat
    ablation: ReservoirForecaster
    quantum_rows: Sequence[QuantumRow]  # the exact one first
    forecasting_row: QuantumRow
    is_refitted: bool  # False if the backtested model forecasts, after observing the test steps
    backend: OptionalBackend
    n_features: int
    requested_baselines: Sequence[str]
    user_baselines: Mapping[str, BaseEstimator]
    notes: Sequence[str]
    max_interval_origins: int = MAX_INTERVAL_ORIGINS

    @property
    def series(self) -> FloatArray:
        return self.inputs.values


class RowRun(NamedTuple):
    """One row's result on one seed."""

    backtest: Backtest
    forecaster: ReservoirForecaster | None = None  # of a quantum row, in the first repeat
    failure: str | None = None  # the note on a baseline that has no score


class _Forecast(NamedTuple):
    forecaster: ReservoirForecaster
    statistics: Simulation


type _Tasks = dict[tuple[str, int | None], Callable[[], Any]]


def run_comparison(plan: ComparisonPlan, progress: ProgressCallback) -> ForecastComparison:
    progress(f"Fitting: {ABLATION}", 0, 1)
    context = fit_context(plan)
    runs, final = _run_rows(plan, context, progress)
    models = {name: row[0].forecaster for name, row in runs.items() if row[0].forecaster}
    comparison = build_comparison(plan.split, runs)
    cost, circuit_notes = _price_circuit(plan, comparison, models[plan.quantum_rows[-1].name])
    notes = [
        *comparison.notes,
        *list_baseline_notes(context),
        *plan.notes,
        *circuit_notes,
        *_list_weight_notes(models[plan.forecasting_row.name], final.forecaster),
    ]
    statistics = final.statistics
    return ForecastComparison(
        replace(comparison, notes=notes),
        plan.series,
        {name: row[0].backtest.one_step for name, row in runs.items()},
        plan.inputs.label_forecaster(final.forecaster),
        getattr(statistics, plan.statistic),
        statistics.lower,
        statistics.upper,
        plan.level,
        cost,
        None if plan.backend is None else plan.backend.name,
        statistic=plan.statistic,
        median=statistics.median,
        mean=statistics.mean,
        horizon_errors={
            name: np.mean([run.backtest.horizon_errors for run in row], axis=0)
            for name, row in runs.items()
        },
        quantum_models=models,
        split=plan.split,
    )


def fit_context(plan: ComparisonPlan) -> BaselineContext:
    """Fit the ablation, whose seasons the other baselines use."""
    ablation = plan.split.fit_forecaster(plan.ablation)
    return BaselineContext(
        plan.split, ablation, plan.seeds[0], plan.n_features, plan.requested_baselines
    )


def backtest_rows(plan: ComparisonPlan, context: BaselineContext) -> dict[str, list[RowRun]]:
    """Return each row's run in each repeat, on this thread and without the final forecast."""
    tasks = _list_tasks(plan, context)
    return _group_runs(plan, {key: task() for key, task in tasks.items()})


def build_comparison(split: BacktestSplit, runs: Mapping[str, Sequence[RowRun]]) -> Comparison:
    """Return the table of ``runs``, whose notes are the failures of its baselines."""
    return Comparison(
        split.title,
        split.metric,
        [combine_scores([run.backtest.score for run in row], overlap=1) for row in runs.values()],
        notes=[*dict.fromkeys(run.failure for row in runs.values() for run in row if run.failure)],
        quantum_part="reservoir",
        min_difference=split.min_difference,
        min_standard_error=0.0 if split.has_independent_folds else math.inf,
    )


def _list_tasks(plan: ComparisonPlan, context: BaselineContext) -> _Tasks:
    """Return a task for each row and repeat. The slowest are first, so threads finish together."""
    baselines = select_baselines(BASELINES, context) + [
        Baseline(name, partial(fit_user_baseline, estimator))
        for name, estimator in plan.user_baselines.items()
    ]
    repeats = range(len(plan.seeds))
    tasks: _Tasks = {}
    for row in plan.quantum_rows[::-1]:
        # An ideal row cannot decide the verdict, so it has one seed.
        for repeat in repeats[: 1 if row.ideal else None]:
            tasks[row.name, repeat] = partial(_run_quantum_row, plan, row, repeat)
    for baseline in baselines:
        for repeat in repeats[: 1 if baseline in DETERMINISTIC_BASELINES else None]:
            tasks[baseline.name, repeat] = partial(_run_baseline, plan, baseline, context, repeat)
    return tasks


def _group_runs(
    plan: ComparisonPlan, results: Mapping[tuple[str, int | None], RowRun]
) -> dict[str, list[RowRun]]:
    names = [row.name for row in plan.quantum_rows] + [name for name, _ in results]
    return {
        name: [results.get((name, repeat), results[name, 0]) for repeat in range(len(plan.seeds))]
        for name in names
    }


def _run_rows(
    plan: ComparisonPlan, context: BaselineContext, progress: ProgressCallback
) -> tuple[dict[str, list[RowRun]], _Forecast]:
    """Return each row's run in each repeat, and the final forecast."""
    tasks: _Tasks = {_FORECAST_TASK: partial(_refit_and_forecast, plan)} if plan.is_refitted else {}
    tasks |= _list_tasks(plan, context)
    counter = count()

    def run_task(key: tuple[str, int | None]) -> Any:
        progress(f"Fitting: {key[0]}", next(counter), len(tasks) + 1)
        return tasks[key]()

    # A joblib backend is selected for this thread only, and each fit then distributes its own work.
    n_threads = 1 if count_workers() > 1 else resolve_n_jobs(None)
    results = dict(zip(tasks, map_threads(run_task, list(tasks), n_threads), strict=True))
    progress("Forecasting", len(tasks), len(tasks) + 1)
    if plan.is_refitted:
        final = results.pop(_FORECAST_TASK)
    else:
        forecaster = copy(results[plan.forecasting_row.name, 0].forecaster)
        forecaster.update(plan.split.observed_test, exog=plan.split.test_exog)
        final = _compute_forecast(plan, forecaster)
    return _group_runs(plan, results), final


def _refit_and_forecast(plan: ComparisonPlan) -> _Forecast:
    split = plan.split
    forecaster = clone(plan.forecasting_row.forecaster)
    forecaster.fit(split.observed_series, exog=split.exog[: len(plan.series)])
    return _compute_forecast(plan, forecaster)


def _compute_forecast(plan: ComparisonPlan, forecaster: ReservoirForecaster) -> _Forecast:
    exog = plan.split.exog[len(plan.series) :]
    frame = forecaster.forecast_frame(plan.horizon, plan.level, exog=exog)
    statistics = (frame[name].to_numpy(copy=True) for name in Simulation._fields)
    return _Forecast(forecaster, Simulation(*(a.reshape(plan.horizon, -1) for a in statistics)))


def _run_quantum_row(plan: ComparisonPlan, row: QuantumRow, repeat: int) -> RowRun:
    model = plan.split.fit_forecaster(row.forecaster, random_state=plan.seeds[repeat])
    backtest = _backtest_model(plan, row.name, model, repeat)
    score = replace(
        backtest.score,
        quantum=True,
        ideal=row.ideal,
        ablation=ABLATION,
        unused=not uses_reservoir(model),
        stable_name=row.stable_name,
    )
    return RowRun(backtest._replace(score=score), None if repeat else model)


def _run_baseline(
    plan: ComparisonPlan,
    baseline: Baseline[BaselineContext, Backtester],
    context: BaselineContext,
    repeat: int,
) -> RowRun:
    try:
        with np.errstate(over="ignore", invalid="ignore"):  # divergence is reported below
            model = baseline.create(replace(context, seed=plan.seeds[repeat]))
            return RowRun(_backtest_model(plan, baseline.name, model, repeat))
    except Exception as error:  # a user's estimator can raise anything
        failure = describe_failure(baseline.name, error)
        return RowRun(plan.split.create_failed_backtest(baseline.name), failure=failure)


def _backtest_model(plan: ComparisonPlan, name: str, model: Backtester, repeat: int) -> Backtest:
    backtest = plan.split.run_backtest(name, model)
    coverage = (
        None
        if repeat
        else measure_coverage(plan.split, model, plan.level, plan.max_interval_origins)
    )
    details = {**backtest.score.details, COVERAGE: coverage}
    return backtest._replace(score=replace(backtest.score, details=details))


def _price_circuit(
    plan: ComparisonPlan, comparison: Comparison, model: ReservoirForecaster
) -> tuple[OptionalCost, list[str]]:
    """Return the cost of the last quantum row's ``model`` if it is a useful circuit, and notes."""
    if not isinstance(model.reservoir, CircuitReservoir):
        return None, []
    notes = [describe_circuit(model)]
    contribution = comparison.measure_contribution(comparison.scores[len(plan.quantum_rows) - 1])
    if comparison.contributes_nothing or contribution is None or contribution.effect == "none":
        return None, [*notes, "The circuit adds nothing to the readout, so no device is priced."]
    fitted_start = max(0, len(plan.split.train) - model.max_steps)
    cost, cost_notes = compute_series_cost(model, plan.series[fitted_start:], plan.backend)
    return cost, notes + cost_notes


def _list_weight_notes(backtested: ReservoirForecaster, final: ReservoirForecaster) -> list[str]:
    weights = [np.max(model.reservoir_weight_) for model in (backtested, final)]
    weight_text = (
        f"From 0 (unused) to 1, its weight is {weights[0]:.2f} in the backtest and "
        f"{weights[1]:.2f} in the forecast"
    )
    name = CIRCUIT if final.train else QUANTUM
    if max(weights) < 0.5:
        return [f"Tuning found little gain from the {name}. {weight_text}."]
    if min(weights) < 0.5:
        return [
            f"Tuning is undecided about the {name}. {weight_text}, which is tuned on "
            "all the data. So the backtest says little about this forecast's reservoir."
        ]
    return []
