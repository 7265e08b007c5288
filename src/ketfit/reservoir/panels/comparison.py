"""One backtest and one verdict over the series of a panel."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import clone
lazy import pandas as pd

from ketfit._core.calendar.grids import Grid
from ketfit._core.progress import ProgressCallback, ignore_progress
from ketfit._core.rng import RandomState, create_rng, resolve_seed
from ketfit._core.validation import check_integer
from ketfit.evaluation.comparison import Comparison, ComparisonResult
from ketfit.hardware.fake_backends import load_backend
from ketfit.reservoir.backtesting.execution import ComparisonPlan
from ketfit.reservoir.backtesting.quantum_rows import uses_reservoir
from ketfit.reservoir.comparison import compare, prepare_comparison
from ketfit.reservoir.estimators.forecaster import (
    DEFAULT_MAX_UPDATES,
    MAX_HORIZON,
)
from ketfit.reservoir.estimators.panel import PanelData, PanelForecaster
from ketfit.reservoir.panels.execution import describe_ids, map_series, name_series
from ketfit.reservoir.panels.long_format import Panel, infer_number_grid
from ketfit.reservoir.panels.members import align_rows
from ketfit.reservoir.panels.scores import backtest_series, combine_series

DEFAULT_MAX_SERIES = 100

# From this many series, one repeat has enough seeds, because each series has its own.
_MIN_SINGLE_REPEAT_SERIES = 20
# The origins, over all series, at which a forecaster's intervals are simulated.
_INTERVAL_ORIGINS = 200
_SAMPLE_STREAM = 0
_SERIES_STREAM = 1


@dataclass(frozen=True, repr=False)
class PanelComparison(ComparisonResult):
    """The backtest scores over all series, and each series' forecast.

    Attributes
    ----------
    comparison : Comparison
        The mean over series of the MASE, and of the interval coverage.
    series_scores, series_coverage : DataFrame
        The MASE and the coverage, with a row for each backtested id and a column for each model.
    series : mapping
        From each id to the values that were fitted.
    forecaster : PanelForecaster
        Fitted on all of every series.
    forecasts : DataFrame
        Its ``forecast_frame``.
    """

    comparison: Comparison
    series_scores: pd.DataFrame
    series_coverage: pd.DataFrame
    series: Panel
    forecaster: PanelForecaster
    forecasts: pd.DataFrame
    level: float
    statistic: str


def compare_panel(
    series: PanelData,
    horizon: int = 1,
    *,
    observed: Panel | None = None,
    exog: Panel | None = None,
    id_column: str | Sequence[str] = "id",
    time_column: str | None = "time",
    target_column: str = "value",
    exog_columns: Sequence[str] = (),
    max_series: int | None = DEFAULT_MAX_SERIES,
    max_updates: int | None = None,
    repeats: int | None = None,
    random_state: RandomState = None,
    progress: ProgressCallback = ignore_progress,
    **options: Any,
) -> PanelComparison:
    """Backtest each series as ``compare`` does, give one verdict, and forecast every series.

    A series' mean absolute error is divided by the mean absolute change between its training
    values, which gives its MASE. The test pairs the rows by series, and takes those as independent.

    Parameters
    ----------
    series : DataFrame in long format, or a mapping from ids to series
        In a table, the rows after a series' last value hold its future covariates.
    observed, exog : mapping or None
        For each id of a mapping, the argument of ``compare``.
    id_column, time_column, target_column, exog_columns : as for ``PanelForecaster``
    max_series : int or None
        A larger panel is backtested on a seeded sample of this many series. None is all.
    max_updates : int or None
        None is 300 if ``noise``, ``backend`` or ``model="circuit"`` is given, and else 0, which
        omits the trained circuit and the GRU.
    repeats : int or None
        None is 1 from 20 series, each of which has its own seed, and else 2.
    **options
        The other arguments of ``compare``, such as ``season``, ``level`` and ``baselines``.
    """
    check_integer("horizon", horizon, maximum=MAX_HORIZON)
    if max_series is not None:
        check_integer("max_series", max_series, minimum=2)
    seed = resolve_seed(random_state)
    forecaster = PanelForecaster(
        id_column=id_column,
        time_column=time_column,
        target_column=target_column,
        exog_columns=exog_columns,
        random_state=seed,
    )
    panel, covariates = forecaster._split_panel("series", series, exog)
    if isinstance(series, pd.DataFrame):
        panel, covariates = _remove_future_rows(panel, covariates, horizon)
    panel = _mask_imputed_values(panel, observed)
    past_exog, future_exog = _split_covariates(panel, covariates, horizon)

    arguments = signature(compare).bind(None, horizon, **options)
    arguments.apply_defaults()
    options = {name: value for name, value in arguments.kwargs.items() if name != "progress"}
    options["backend"] = load_backend(options["backend"])
    has_device = options["noise"] is not None or options["backend"] is not None
    if max_updates is None:
        max_updates = DEFAULT_MAX_UPDATES if has_device or options["model"] == "circuit" else 0
    n_sampled = min(len(panel), max_series or len(panel))
    if repeats is None:
        repeats = 1 if n_sampled >= _MIN_SINGLE_REPEAT_SERIES else 2
    options |= {"max_updates": max_updates, "repeats": repeats}
    plans, notes = _prepare_plans(panel, covariates, horizon, options, n_sampled, seed)

    template = next(iter(plans.values())).forecasting_row.forecaster
    forecaster.forecaster = clone(template).set_params(
        usual_season=options["usual_season"], random_state=None
    )
    forecaster._fit_panel(panel, past_exog, progress)
    forecasts = forecaster.forecast_frame(horizon, options["level"], exog=future_exog)
    n_origins = _INTERVAL_ORIGINS // len(plans)
    tasks = {
        key: partial(backtest_series, replace(plan, max_interval_origins=n_origins))
        for key, plan in plans.items()
    }
    backtests = map_series(tasks, None, progress, "Backtesting each series")
    notes += _list_notes(plans, forecaster, horizon, max_updates)
    comparison, scores, coverage = combine_series(backtests, len(panel), notes)
    return PanelComparison(
        comparison,
        scores,
        coverage,
        panel,
        forecaster,
        forecasts,
        options["level"],
        options["statistic"],
    )


def _remove_future_rows(
    panel: Panel, covariates: Panel | None, horizon: int
) -> tuple[Panel, Panel | None]:
    """End each series at its last value, and its covariates ``horizon`` rows later."""
    lengths = {
        key: len(values) - int(values.notna().to_numpy()[::-1].argmax())
        for key, values in panel.items()
    }
    trimmed = {key: values.iloc[: lengths[key]] for key, values in panel.items()}
    if covariates is None:
        return trimmed, None
    return trimmed, {key: rows.iloc[: lengths[key] + horizon] for key, rows in covariates.items()}


def _mask_imputed_values(panel: Panel, observed: Panel | None) -> Panel:
    masked = dict(panel)
    for key, mask in (observed or {}).items():
        if key not in panel or np.shape(mask) != np.shape(panel[key]):
            raise ValueError(f"observed[{key!r}] must have the shape of a series with that id.")
        masked[key] = pd.Series(panel[key]).where(np.asarray(mask, bool))
    return masked


def _split_covariates(
    panel: Panel, covariates: Panel | None, horizon: int
) -> tuple[Panel | None, Panel | None]:
    """Return the covariates at each series' rows, and those at the next ``horizon``."""
    if covariates is None:
        return None, None
    tables = {key: pd.DataFrame(covariates.get(key)) for key in panel}
    if keys := [key for key in panel if len(tables[key]) != len(panel[key]) + horizon]:
        raise ValueError(
            f"{describe_ids(keys)}: the covariates must have one row for each value and "
            f"{horizon:,} more, for the horizon. The first has {len(tables[keys[0]]):,} rows for "
            f"{len(panel[keys[0]]):,} values. In a table, add future rows with an empty value."
        )
    return (
        {key: table.iloc[:-horizon] for key, table in tables.items()},
        {key: table.iloc[-horizon:] for key, table in tables.items()},
    )


def _prepare_plans(
    panel: Panel,
    covariates: Panel | None,
    horizon: int,
    options: Mapping[str, Any],
    n_sampled: int,
    seed: int,
) -> tuple[dict[Hashable, ComparisonPlan], list[str]]:
    """Return the plans of up to ``n_sampled`` series that have the same rows, and notes."""
    keys = list(panel)
    grid = infer_number_grid(panel)
    plans: dict[int, ComparisonPlan] = {}
    errors: dict[Hashable, ValueError] = {}
    for index in create_rng(seed, _SAMPLE_STREAM).permutation(len(keys)).tolist():
        key = keys[index]
        with name_series(key):
            arguments = _select_rows(grid, panel[key], (covariates or {}).get(key), horizon)
        series_seed = int(create_rng(seed, _SERIES_STREAM, index).integers(2**32))
        try:
            with warnings.catch_warnings(action="ignore"):  # fitting the panel repeats them
                plans[index] = prepare_comparison(
                    **{**options, **arguments, "horizon": horizon, "random_state": series_seed}
                )
        except ValueError as error:
            errors[key] = error
        if len(plans) == n_sampled:
            break
    if not plans:  # the longest series shows best whether an argument is at fault
        raise errors[max(errors, key=lambda key: len(panel[key]))]
    notes = []
    if errors:
        notes.append(
            f"{describe_ids(errors)} could not be backtested. For the first: "
            f"{next(iter(errors.values()))}"
        )
    n_rows = max(len(plan.quantum_rows) for plan in plans.values())
    kept = {keys[i]: plans[i] for i in sorted(plans) if len(plans[i].quantum_rows) == n_rows}
    if n_dropped := len(plans) - len(kept):
        notes.append(f"{n_dropped:,} series too short to train a circuit were not backtested.")
    if len(plans) + len(errors) < len(keys):
        notes.append(
            f"The backtest is of a random sample, and all {len(keys):,} series are forecast. "
            "max_series (--max-series) sets its size."
        )
    return kept, notes


def _select_rows(grid: Grid | None, series: Any, exog: Any, horizon: int) -> dict[str, Any]:
    """Return the data arguments of ``compare`` for one series, from its first value on."""
    values = pd.Series(series)
    start = int(values.notna().to_numpy().argmax())
    if exog is None:
        return {"series": align_rows(grid, values.iloc[start:], None, None)[0], "exog": None}
    table = pd.DataFrame(exog)
    values, past = align_rows(grid, values.iloc[start:], table.iloc[start:-horizon], None)
    return {"series": values, "exog": pd.concat([past, table.iloc[-horizon:]])}


def _list_notes(
    plans: Mapping[Hashable, ComparisonPlan],
    forecaster: PanelForecaster,
    horizon: int,
    max_updates: int,
) -> list[str]:
    notes = []
    if n_short := sum(plan.split.horizon < horizon for plan in plans.values()):
        notes.append(f"{n_short:,} series are too short to backtest all {horizon:,} steps ahead.")
    if max_updates:
        notes.append("No device is priced for a panel. Compare one series for its cost.")
    else:
        notes.append(
            "The trained circuit and the GRU are omitted, because they take seconds for each "
            "series. max_updates=300 (--max-updates 300) adds them."
        )
    n_using = sum(map(uses_reservoir, forecaster.forecasters_.values()))
    notes.append(
        f"The forecasts of {n_using:,} of {len(forecaster.ids_):,} series use a reservoir. In the "
        "backtest, each series has its own seed."
    )
    return notes
