"""The baselines of ``compare``. To add one, add an entry to ``BASELINES``."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import has_fit_parameter

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.errors import ParameterError
from ketfit.evaluation.baselines import Baseline, clone_baseline
from ketfit.evaluation.baselines.ets import MAX_ETS_STEPS
from ketfit.evaluation.baselines.intermittent import (
    MedianForecaster,
    TSBForecaster,
    is_intermittent,
)
from ketfit.evaluation.baselines.lags import MAX_KERNEL_STEPS
from ketfit.evaluation.baselines.periods import list_periods
from ketfit.evaluation.baselines.series import (
    Backtester,
    ETSForecaster,
    fit_kernel_ridge,
    fit_lag_regressor,
)
from ketfit.reservoir.backtesting.split import BacktestSplit
from ketfit.reservoir.baselines.echo_state import EchoStateNetwork
from ketfit.reservoir.baselines.forecasters import (
    PersistenceForecaster,
    RecurrentForecaster,
    select_persistence_season,
)
from ketfit.reservoir.core.recurrent.cells import CELLS
from ketfit.reservoir.estimators.forecaster import ReservoirForecaster
from ketfit.reservoir.estimators.forecaster_engine import list_seasons

ABLATION = "readout without reservoir"
ETS = "ETS"
KERNEL_RIDGE = "kernel ridge on lags"


@dataclass(frozen=True)
class BaselineContext:
    """What a baseline is fitted from."""

    split: BacktestSplit  # whose held-out values are not for fitting
    ablation: ReservoirForecaster  # fitted on the training steps, with no reservoir
    seed: int
    n_features: int  # of one quantum reservoir
    requested: Sequence[str]  # the validated ``rivals`` argument

    @property
    def train(self) -> FloatArray:
        return self.split.train

    @property
    def seasons(self) -> list[list[int]]:
        """Each column's detected seasons, or else those that the dates suggest, or else [1]."""
        model = self.ablation
        usual_seasons = list_seasons(model.usual_season) if model.season is None else []
        defaults = [season for season in usual_seasons if season <= len(self.train)] or [1]
        return [list(seasons) or defaults for seasons in model.seasons_]

    @property
    def persistence_seasons(self) -> list[int]:
        return [
            select_persistence_season(values, list_periods(seasons), self.split.horizon)
            for values, seasons in zip(self.train.T, self.seasons, strict=True)
        ]


def _fit_echo_state_network(context: BaselineContext) -> Backtester:
    return context.split.fit_forecaster(
        context.ablation,
        reservoir=EchoStateNetwork(context.n_features),
        n_candidates=None,
        random_state=context.seed,
    )


def _fit_recurrent_network(cell: str, context: BaselineContext) -> Backtester:
    start = max(0, len(context.train) - context.ablation.max_steps)
    covariates = context.split.covariates[start:]
    return RecurrentForecaster(
        context.train[start:], context.seasons, covariates, cell, context.seed
    )


def _fit_kernel_ridge(context: BaselineContext) -> Backtester:
    return fit_kernel_ridge(context.train, context.seasons, context.split.covariates)


def _fit_ets(context: BaselineContext) -> Backtester:
    split = context.split
    return ETSForecaster(split.train, context.seasons, split.horizon, split.covariates)


def _is_intermittent(context: BaselineContext) -> bool:
    return is_intermittent(context.train)


def _is_requested(name: str, context: BaselineContext) -> bool:
    return name in context.requested


_SEEDED_BASELINES: list[Baseline[BaselineContext, Backtester]] = [
    Baseline("echo state network", _fit_echo_state_network),
    *(
        Baseline(cell.upper(), partial(_fit_recurrent_network, cell), partial(_is_requested, cell))
        for cell in CELLS
    ),
]
# These are fitted once, and listed in every repeat.
DETERMINISTIC_BASELINES: list[Baseline[BaselineContext, Backtester]] = [
    Baseline(ABLATION, lambda context: context.ablation),
    Baseline(KERNEL_RIDGE, _fit_kernel_ridge),
    Baseline(ETS, _fit_ets),
    Baseline(
        "persistence",
        lambda context: PersistenceForecaster(context.train, [1] * context.train.shape[1]),
    ),
    Baseline(
        "seasonal persistence",
        lambda context: PersistenceForecaster(context.train, context.persistence_seasons),
        lambda context: max(map(max, context.seasons)) > 1,
    ),
    Baseline("TSB", lambda context: TSBForecaster(context.train), _is_intermittent),
    Baseline("training median", lambda context: MedianForecaster(context.train), _is_intermittent),
]
BASELINES = [*_SEEDED_BASELINES, *DETERMINISTIC_BASELINES]


@dataclass(frozen=True)
class _UserForecaster:
    """Gives the user's forecaster copies of the data, and adds the axis of a single column."""

    estimator: BaseEstimator
    options: Mapping[str, Any]

    def backtest(self, new_values: FloatArray, horizon: int, origins: IntArray) -> FloatArray:
        forecasts = np.asarray(
            self.estimator.backtest(
                new_values.copy(), horizon, origins.copy(), **deepcopy(self.options)
            )
        )
        return forecasts[..., None] if forecasts.ndim == 2 else forecasts


def fit_user_baseline(estimator: BaseEstimator, context: BaselineContext) -> Backtester:
    """Fit a clone of a forecaster with ``backtest``, or else of a regressor on lags.

    A forecaster receives the covariates if its ``fit`` has a parameter ``exog``.
    """
    split = context.split
    model = clone_baseline(estimator, context.seed)
    if not hasattr(model, "backtest"):
        return fit_lag_regressor(model, split.train, context.seasons, split.covariates)
    if isinstance(model, ReservoirForecaster):
        return split.fit_forecaster(model)
    if not split.exog.shape[1] or not has_fit_parameter(model, "exog"):
        model.fit(split.train.copy())
        return _UserForecaster(model, {})
    model.fit(split.train.copy(), exog=split.train_exog.copy())
    return _UserForecaster(model, {"exog": split.test_exog})


def describe_failure(name: str, error: Exception) -> str:
    """Return the note on a baseline that raised ``error``, and so has no score."""
    return f"{name} has no score. {type(error).__name__}: {error!s:.200}"


def check_requested_baselines(rivals: Sequence[str]) -> list[str]:
    """Return the names of the optional baselines in lower case."""
    names = [str(name).lower() for name in rivals]
    for name in names:
        if name not in CELLS:
            raise ParameterError(
                f"Each of rivals must be one of {', '.join(map(repr, CELLS))}, got {name!r}.",
                "rivals",
            )
    return names


def list_baseline_notes(context: BaselineContext) -> list[str]:
    """Return the notes of the comparison that describe its baselines."""
    seasons = context.persistence_seasons
    notes = [f"Seasonal persistence repeats the last {', '.join(map(str, seasons))} steps."]
    if max(seasons) == 1:
        notes = ["No season was found, so seasonal persistence is the same as persistence."]
    limits = {
        ETS: MAX_ETS_STEPS,
        "kernel ridge": MAX_KERNEL_STEPS,
        "each reservoir, readout and network": context.ablation.max_steps,
    }
    budgets = [f"{n:,} for {name}" for name, n in limits.items() if n < len(context.train)]
    if budgets:
        notes.append(f"Only the latest training steps were fitted: {'; '.join(budgets)}.")
    return notes
