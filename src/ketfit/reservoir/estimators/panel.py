"""One forecaster for each of many series."""

import math
from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted
lazy import pandas as pd

from ketfit._core.arrays import IntArray
from ketfit._core.calendar.grids import Grid, build_grid
from ketfit._core.errors import NoCircuitError, ParameterError
from ketfit._core.estimator import (
    CircuitExport,
    Columns,
    Estimator,
    ExportRequest,
    Fitted,
    InputKind,
    PredictionRequest,
)
from ketfit._core.memory import check_memory
from ketfit._core.parallel.threads import check_n_jobs
from ketfit._core.progress import ProgressCallback, ignore_progress
from ketfit._core.rng import RandomState, check_random_state, resolve_seed
from ketfit._core.schema import Validator
from ketfit._core.validation import check_integer
from ketfit.reservoir.core.forecasting.forecasts import Simulation
from ketfit.reservoir.estimators.forecaster import (
    DEFAULT_LEVEL,
    MAX_HORIZON,
    MIN_STEPS,
    ReservoirForecaster,
    check_level,
)
from ketfit.reservoir.inputs.timeline import warn_caller
from ketfit.reservoir.invariants.panel import check_panel
from ketfit.reservoir.panels.execution import describe_ids, map_series, name_series
from ketfit.reservoir.panels.long_format import (
    LongFormat,
    Panel,
    as_builtin,
    index_by_step,
    infer_number_grid,
)
from ketfit.reservoir.panels.members import (
    Member,
    fit_member,
    forecast_member,
    get_timeline,
    locate_times,
    score_member,
    update_member,
)
from ketfit.reservoir.panels.short_series import ShortSeries, fit_short_series

type PanelData = pd.DataFrame | Panel


class PanelForecaster(Estimator):
    """Forecast many series, each with its own ``ReservoirForecaster``, on every core.

    The data are a DataFrame in long format, with one row for each series and time, or a mapping
    from ids to series. Covariates are the table's ``exog_columns``, or a second mapping, ``exog``.
    Each series is forecast from its own last row. One with under 12 values gets the naive forecast,
    with a warning.

    Parameters
    ----------
    forecaster : ReservoirForecaster or None
        The template that is cloned for each series. None has the default parameters.
    id_column : str or list of str
        With a list, each id is a tuple.
    time_column : str or None
        Dates or evenly spaced numbers. A time that a series lacks is a missing value. None takes
        each series' rows in order.
    target_column : str
    exog_columns : list of str
    n_jobs : int or None
        Worker processes, which start only if the work takes several seconds.
    random_state : int, Generator or None
        The seed of every series' forecaster. None uses that of ``forecaster``.

    Attributes
    ----------
    ids_ : list of every series' id, in order of appearance
    forecasters_ : dict from an id to its fitted ``ReservoirForecaster``
    short_series_ : dict whose keys are the other ids, which get the naive forecast

    Examples
    --------
    >>> import pandas as pd
    >>> months = pd.date_range("2020-01-01", periods=36, freq="MS")
    >>> sales = pd.DataFrame({"month": months, "north": range(50, 86), "south": 20.0})
    >>> sales.loc[::2, "south"] = 30.0
    >>> table = sales.melt("month", var_name="store", value_name="sales")
    >>> panel = PanelForecaster(id_column="store", time_column="month", target_column="sales")
    >>> panel.fit(table).forecast_frame(1)[["store", "month", "median"]].round({"median": 0})
       store      month  median
    0  north 2023-01-01    86.0
    1  south 2023-01-01    30.0
    """

    input_kind = InputKind.PANEL

    def __init__(
        self,
        forecaster: ReservoirForecaster | None = None,
        *,
        id_column: str | Sequence[str] = "id",
        time_column: str | None = "time",
        target_column: str = "value",
        exog_columns: Sequence[str] = (),
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.forecaster = forecaster
        self.id_column = id_column
        self.time_column = time_column
        self.target_column = target_column
        self.exog_columns = exog_columns
        self.n_jobs = n_jobs
        self.random_state = random_state

    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for an invalid parameter, including those of the forecaster."""
        if not isinstance(self.forecaster, ReservoirForecaster | None):
            raise ParameterError(
                "forecaster must be a ReservoirForecaster or None, got a "
                f"{type(self.forecaster).__name__}.",
                "forecaster",
            )
        self._get_template().validate_parameters()
        check_n_jobs(self.n_jobs)
        check_random_state(self.random_state)
        self._get_format()

    def fit(self, X: PanelData, y: None = None, *, exog: Panel | None = None) -> Self:
        """Fit a forecaster on each series of a table in long format, or of a mapping."""
        _reject_target(y)
        return self._fit_panel(X, exog, ignore_progress)

    def forecast_frame(
        self, steps: int = 1, level: float = DEFAULT_LEVEL, *, exog: PanelData | None = None
    ) -> pd.DataFrame:
        """Return each series' next ``steps`` rows: the id, time, median, mean, lower and upper.

        ``exog`` holds the covariates at those steps, in long format or as a mapping.
        """
        check_is_fitted(self, "ids_")
        steps = check_integer("steps", steps, maximum=MAX_HORIZON)
        level = check_level(level)
        n_rows = steps * len(self.ids_)
        check_memory(f"A forecast of {n_rows:,} rows", 200 * n_rows, "Forecast fewer steps.")
        layout = self._get_format()
        covariates = layout.split_exog(exog) if isinstance(exog, pd.DataFrame) else exog
        grid = self._get_grid()
        tasks = {
            key: partial(forecast_member, member, grid, steps, level, _get_exog(covariates, key))
            for key, member in self._list_members().items()
        }
        return layout.join_series(map_series(tasks, self.n_jobs), Simulation._fields)

    def update(self, later: PanelData, *, exog: Panel | None = None) -> Self:
        """Append new rows to some or all series, without refitting. A new id is fitted."""
        check_is_fitted(self, "ids_")
        series, covariates = self._split_panel("later", later, exog)
        members = self._list_members()
        grid = self._get_grid()
        tasks = {
            key: partial(update_member, members[key], grid, values, _get_exog(covariates, key))
            for key, values in series.items()
            if key in members
        }
        new_series = {key: values for key, values in series.items() if key not in members}
        members |= map_series(tasks, self.n_jobs)
        self._store_members(self._fit_members(members, new_series, covariates, grid, self.seed_))
        return self

    def score(self, X: PanelData, y: None = None, *, exog: Panel | None = None) -> float:
        """Forecast the given rows from each series' end, and return minus the mean of their MASEs.

        Series that get the naive forecast have no scale, and are left out with a warning.
        """
        check_is_fitted(self, "ids_")
        _reject_target(y)
        series, covariates = self._split_panel("X", X, exog)
        grid = self._get_grid()
        tasks = {
            key: partial(score_member, member, grid, series[key], _get_exog(covariates, key))
            for key, member in self.forecasters_.items()
            if key in series
        }
        if other_keys := [key for key in series if key not in tasks]:
            message = f"{describe_ids(other_keys)}: no forecaster was fitted, so there is no score."
            if not tasks:
                raise ValueError(f"{message} Score later rows of the series that were fitted.")
            warn_caller(message)
        return math.fsum(map_series(tasks, self.n_jobs).values()) / len(tasks)

    def predict_columns(self, request: PredictionRequest) -> Columns:
        """Return ``forecast_frame`` after the new rows, by column. The model is not modified."""
        model = copy(self)
        if request.panel is not None and len(request.panel):
            model.update(request.panel)
        frame = model.forecast_frame(request.horizon, request.level, exog=request.exog)
        return {name: cells.array for name, cells in frame.items()}

    def export_circuits(self, request: ExportRequest) -> CircuitExport:
        raise NoCircuitError(
            "A panel has a forecaster for each series. Save one of its forecasters_ with "
            "ketfit.save, and export that."
        )

    def _validate_state(self, state: Validator) -> None:
        check_panel(state, Fitted(ReservoirForecaster))

    def _fit_panel(self, X: PanelData, exog: Panel | None, progress: ProgressCallback) -> Self:
        self.validate_parameters()
        series, covariates = self._split_panel("X", X, exog)
        template_state = self._get_template().random_state
        seed = resolve_seed(template_state if self.random_state is None else self.random_state)
        grid = infer_number_grid(series)
        self._store_members(self._fit_members({}, series, covariates, grid, seed, progress))
        self.time_grid_ = None if grid is None else grid.to_record()
        self.seed_ = seed
        return self

    def _fit_members(
        self,
        members: dict[Hashable, Member],
        series: Panel,
        covariates: Panel | None,
        grid: Grid | None,
        seed: int,
        progress: ProgressCallback = ignore_progress,
    ) -> dict[Hashable, Member]:
        """Return ``members`` and those of ``series``."""
        template = clone(self._get_template()).set_params(random_state=seed)
        tasks = {
            key: partial(fit_member, template, grid, values, _get_exog(covariates, key))
            for key, values in series.items()
        }
        fitted = members | map_series(tasks, self.n_jobs, progress, "Fitting each series")
        timelines = {
            key: get_timeline(member)
            for key, member in fitted.items()
            if isinstance(member, ReservoirForecaster)
        }
        if not timelines:
            raise ValueError(
                f"Every series is too short: one of {MIN_STEPS} values or more is needed. Check "
                "that the ids identify series, and not rows."
            )
        reference = max(timelines.values(), key=lambda timeline: timeline.n_steps)
        result: dict[Hashable, Member] = {}
        for key, member in fitted.items():
            with name_series(key):
                result[key] = member or fit_short_series(
                    index_by_step(series[key], grid), reference
                )
        if short_keys := [key for key in series if key not in timelines]:
            warn_caller(
                f"{describe_ids(short_keys)}: under {MIN_STEPS} values are too few to fit, so the "
                "forecast is the last value, with the interval of a random walk."
            )
        undated_keys = [key for key, member in result.items() if not get_timeline(member).is_dated]
        if 0 < len(undated_keys) < len(result):
            raise ValueError(
                f"{describe_ids(undated_keys)}: the dates are absent, uneven or mostly missing, "
                "unlike those of the other series. Add a row for each date, with 0 or an empty "
                "value, or remove these series."
            )
        return result

    def _store_members(self, members: Mapping[Hashable, Member]) -> None:
        self.ids_ = list(members)
        self.forecasters_ = {
            key: member for key, member in members.items() if not isinstance(member, ShortSeries)
        }
        self.short_series_ = {
            key: vars(member) for key, member in members.items() if isinstance(member, ShortSeries)
        }

    def _list_members(self) -> dict[Hashable, Member]:
        return {
            key: self.forecasters_.get(key) or ShortSeries(**self.short_series_[key])
            for key in self.ids_
        }

    def _locate_times(self, key: Hashable, times: pd.Index) -> IntArray:
        """Return the step of each time in a series, where 0 is its first unobserved step."""
        member = self.forecasters_.get(key) or ShortSeries(**self.short_series_[key])
        with name_series(key):
            return locate_times(member, self._get_grid(), times)

    def _split_panel(
        self, name: str, data: PanelData, exog: Panel | None
    ) -> tuple[Panel, Panel | None]:
        if not isinstance(data, pd.DataFrame | Mapping) or not len(data):
            raise ValueError(
                f"{name} must be a DataFrame in long format or a mapping from ids to series, and "
                f"not empty, got {data!r:.60}."
            )
        if isinstance(data, Mapping):
            n_id_columns = len(self._get_format().id_columns)
            for key in data if n_id_columns > 1 else ():
                if not isinstance(key, tuple) or len(key) != n_id_columns:
                    raise ValueError(f"Each id must be a tuple of {n_id_columns}, got {key!r}.")
            return {as_builtin(key): values for key, values in data.items()}, exog
        if exog is not None:
            raise ValueError(
                f"{name} is a table, so exog must be None. Name its covariates in exog_columns."
            )
        return self._get_format().split_series(data)

    def _get_template(self) -> ReservoirForecaster:
        return ReservoirForecaster() if self.forecaster is None else self.forecaster

    def _get_grid(self) -> Grid | None:
        return None if self.time_grid_ is None else build_grid(self.time_grid_)

    def _get_format(self) -> LongFormat:
        return LongFormat.from_parameters(
            self.id_column, self.time_column, self.target_column, self.exog_columns
        )


def _reject_target(y: object) -> None:
    if y is not None:
        raise ValueError("y must be None: the values to forecast are target_column of X.")


def _get_exog(covariates: Panel | None, key: Hashable) -> Any:
    if covariates is not None and not isinstance(covariates, Mapping):
        raise ValueError(f"exog must be a mapping from ids, got a {type(covariates).__name__}.")
    return None if covariates is None else covariates.get(key)
