"""The self-tuning forecaster."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
lazy import pandas as pd

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.calendar.grids import Grid, NumberGrid
from ketfit._core.errors import ParameterError
from ketfit._core.estimator import Columns, InputKind, PredictionRequest, check_input_features
from ketfit._core.parallel.threads import check_n_jobs
from ketfit._core.rng import RandomState, check_random_state
from ketfit._core.schema import Validator
from ketfit._core.validation import (
    check_boolean,
    check_choice,
    check_integer,
    check_number,
)
from ketfit.reservoir.core.forecasting.forecasts import Simulation
from ketfit.reservoir.core.forecasting.preprocessing.seasonality import MAX_SEASON, MAX_SEASONS
from ketfit.reservoir.core.training.optimizer import TrainingSettings
from ketfit.reservoir.estimators.base import SimulatedReservoir, check_reservoir
from ketfit.reservoir.estimators.forecaster_engine import (
    ForecasterEngine,
    Seasons,
    list_seasons,
)
from ketfit.reservoir.estimators.search_space import SearchSpace, check_search_space
from ketfit.reservoir.estimators.trainable import TrainableReservoir
from ketfit.reservoir.inputs.alignment import Steps, align_exog, fit_exog
from ketfit.reservoir.inputs.frames import Rows, as_values, resolve_arguments, split_dates
from ketfit.reservoir.inputs.origins import Backtest, check_origins, run_backtest
from ketfit.reservoir.inputs.timeline import Placement, Timeline, fit_timeline
from ketfit.reservoir.inputs.training_series import (
    compute_error_scale,
    find_fitted_range,
    warn_if_constant,
)
from ketfit.reservoir.invariants.series_inputs import check_series_inputs

MIN_STEPS = 12
MAX_COLUMNS = 100
MAX_HORIZON = 100_000
DEFAULT_MAX_UPDATES = 300
DEFAULT_LEVEL = 0.9
STATISTICS = ("median", "mean")

# New rows may skip this many steps, or as many as were observed. More suggests a mistyped date.
_MIN_ABSENT_LIMIT = 400


class Interval(NamedTuple):
    lower: FloatArray
    upper: FloatArray


class ReservoirForecaster(ForecasterEngine):
    """Forecast a series from its own past, with automatic tuning.

    The next value is a linear filter of the latest ones plus a bounded correction::

        z[t+1] = filter(z[t], z[t-1], ...) + sum_m w_m . features_m[t]

    where z is the series after a power transform, without its fixed seasonal patterns, covariate
    effects, outliers and level shifts. The filter, a mean of smoothers and autoregressions,
    the reservoirs m and every penalty are selected within the training data, on forecasts up to
    ``horizon``. Further steps feed the predictions back in.

    Parameters
    ----------
    reservoir : QuantumReservoir, CircuitReservoir, EchoStateNetwork or None
        The template for the candidates. None is four qubits with 100 features.
    n_candidates : int or None
        Reservoirs tried for each column, of which up to six are averaged. The search stops after
        eight if they show no gain. 0 gives the same readout without a reservoir. None is 24, or 1
        with ``train``; up to 500 steps, it tries none unless a quick test finds nonlinearity.
    search : dict or None
        For each parameter of the reservoir to tune, a list or a SciPy distribution. None tunes
        the evolution time, the field and the input's gain and offset; {} changes only the seed,
        as does None with ``train``.
    train : bool
        Train each quantum reservoir by gradient for its shots and noise, as ``train_reservoir``
        does. It is trained on the first 40% of the steps and validated on the others, and then,
        if it helps, trained further on all. A series of under 100 steps is too short to train on.
    max_updates : int
        The limit on the updates of each of those two stages.
    shots : int or None
        Tune, fit and forecast under this sampling noise. None uses the shots of ``reservoir``.
    season : int, list of up to three, or None
        Steps in each season, or 1 for none. None detects them.
    usual_season : int, list of up to three, or None
        Seasons to try first, such as 12 for months. Each is used only if the data support it.
        None takes them from the dates of the series.
    horizon : int or None
        The number of steps ahead that models are selected on. None derives it from the data.
    max_steps : int
        Only this many of the latest steps are fitted.
    n_jobs : int or None
    random_state : int, Generator or None

    Attributes
    ----------
    reservoirs_ : list of the fitted reservoirs that were selected
    reservoir_weight_ : float, or one per column
        From 0 to 1: the fraction of the correction that validation supported, and that is applied.
    season_ : int, or one per column
    seasons_ : list of int, or one list per column
    covariates_ : list of dict
        The name of each column of ``exog``, and its levels if it is a category.
    timeline_ : dict
        The calendar of the series' index, and the number of steps observed.
    error_scale_ : array of shape (columns,)
        The mean absolute one-step change of the training series, by which ``score`` divides.
    residuals_ : array of shape (steps, columns)
        One-step errors on the last 60% of the steps, on the standardized scale.

    Examples
    --------
    >>> series = 10 + np.arange(120) / 10 + np.sin(np.arange(120) * np.pi / 6)
    >>> forecaster = ReservoirForecaster(random_state=0).fit(series)
    >>> forecaster.season_, forecaster.forecast(4).round(1).tolist()
    (12, [22.0, 22.6, 23.1, 23.3])
    """

    input_kind = InputKind.SERIES

    # Both are None in a model from a file of version 1.
    timeline_: dict[str, Any] | None
    error_scale_: FloatArray | None

    def __init__(
        self,
        reservoir: SimulatedReservoir | None = None,
        *,
        n_candidates: int | None = None,
        search: SearchSpace = None,
        train: bool = False,
        max_updates: int = DEFAULT_MAX_UPDATES,
        shots: int | None = None,
        season: Seasons = None,
        usual_season: Seasons = None,
        horizon: int | None = None,
        max_steps: int = 20_000,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.reservoir = reservoir
        self.n_candidates = n_candidates
        self.search = search
        self.train = train
        self.max_updates = max_updates
        self.shots = shots
        self.season = season
        self.usual_season = usual_season
        self.horizon = horizon
        self.max_steps = max_steps
        self.n_jobs = n_jobs
        self.random_state = random_state

    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for an invalid parameter, including those of the reservoir."""
        if self.n_candidates is not None:
            check_integer("n_candidates", self.n_candidates, minimum=0)
        check_boolean("train", self.train)
        TrainingSettings(self.max_updates)
        check_integer("max_steps", self.max_steps, minimum=MIN_STEPS)
        for name in ("season", "usual_season"):
            check_seasons(name, getattr(self, name))
        if self.horizon is not None:
            check_integer("horizon", self.horizon, maximum=MAX_HORIZON)
        check_n_jobs(self.n_jobs)
        check_random_state(self.random_state)
        if self.reservoir is not None:
            check_reservoir(self.reservoir, SimulatedReservoir)
            is_quantum = isinstance(self.reservoir, TrainableReservoir)
            if not is_quantum and (self.shots is not None or self.train):
                name = "train" if self.train else "shots"
                raise ParameterError(
                    f"{name} needs a quantum reservoir, got {type(self.reservoir).__name__}.",
                    name,
                    "reservoir",
                )
        if any(value is not None for value in (self.reservoir, self.shots, self.search)):
            check_search_space(self._create_template(), self.search)

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, *, exog: ArrayLike | None = None
    ) -> Self:
        """Tune and fit on a series of shape (steps,) or (steps, columns).

        NaN is a missing value. A pandas object with dates is sorted, and the dates that it lacks
        are missing values. Any other series is taken in order, oldest first. ``exog`` holds
        covariates that are known in advance: numbers, booleans or categories, matched to the series
        by date if both have dates, and else by row. ``fit(X, y)`` is ``fit(y, exog=X)``.
        """
        self.validate_parameters()
        series, exog_rows = resolve_arguments(X, y, exog)
        rows = as_values("The series", series.data)
        timeline, placement = fit_timeline(series, len(rows))
        values = placement.expand(rows, placement.n_steps)
        start, stop = find_fitted_range(values, self.max_steps)
        check_series_shape(values[start:stop], self.season)
        warn_if_constant(values[start:stop])
        observed_mask = ~np.isnan(values).all(axis=1)
        observed_mask[:start] = False
        covariates, features = fit_exog(
            exog_rows,
            Steps(timeline, placement, observed_mask, np.zeros(len(values), bool), series.dates),
        )
        usual_seasons = list_seasons(self.usual_season) or suggest_seasons(timeline.grid)
        self._fit_arrays(values[start:stop], features[start:stop], usual_seasons)
        check_input_features(self, series.data, values.shape[1], reset=True)
        self.is_flat_ = np.ndim(series.data) == 1
        self.timeline_ = timeline.advance(placement).to_record()
        self.covariates_ = covariates
        self.error_scale_ = compute_error_scale(values)
        if stop < len(values):
            self._update_arrays(values[stop:], features[stop:])
        return self

    def forecast(
        self, steps: int = 1, *, exog: ArrayLike | None = None, statistic: str = "median"
    ) -> FloatArray:
        """Return the next ``steps`` values: (steps,) for a 1-D series, else (steps, columns).

        ``exog`` holds the covariates at those steps. ``statistic`` is "median", which minimizes
        the absolute error, or "mean", which minimizes the squared error and can be summed.
        """
        if check_choice("statistic", statistic, STATISTICS) == "mean":
            return self._restore_shape(self._simulate(steps, DEFAULT_LEVEL, exog).mean)
        row_steps, features = self._prepare_forecast(steps, exog)
        return self._restore_shape(self._forecast_arrays(len(features), features)[row_steps])

    def forecast_interval(
        self, steps: int = 1, level: float = DEFAULT_LEVEL, *, exog: ArrayLike | None = None
    ) -> Interval:
        """Return bounds that contain each of the next values with probability ``level``."""
        result = self._simulate(steps, level, exog)
        return Interval(self._restore_shape(result.lower), self._restore_shape(result.upper))

    def forecast_frame(
        self, steps: int = 1, level: float = DEFAULT_LEVEL, *, exog: ArrayLike | None = None
    ) -> pd.DataFrame:
        """Return the columns median, mean, lower and upper, indexed by the series' next times.

        For a 2-D series each of the four holds one column for each of the series' columns.
        """
        result = self._simulate(steps, level, exog)
        columns = pd.Index(result._fields)
        if not self.is_flat_:
            names = getattr(self, "feature_names_in_", range(self.n_features_in_))
            columns = pd.MultiIndex.from_product([columns, names])
        return pd.DataFrame(np.hstack(result), self._timeline.list_future_labels(steps), columns)

    def score(
        self, X: ArrayLike, y: ArrayLike | None = None, *, exog: ArrayLike | None = None
    ) -> float:
        """Forecast the given steps from the end of the data, and return minus the MASE.

        The arguments are those of :meth:`fit`. Each column's mean absolute error is divided by
        ``error_scale_``, which no parameter changes, so scores of different settings compare.
        """
        check_is_fitted(self, "model_")
        if self.error_scale_ is None:
            raise ValueError("This model's file lacks the scale that score needs. Fit it again.")
        series, exog_rows = resolve_arguments(X, y, exog, has_covariates=bool(self.covariates_))
        values, steps = self._place_values("The series to score", series)
        check_integer("The number of steps to score", len(values), maximum=MAX_HORIZON)
        if not steps.observed_mask.any():
            raise ValueError("The series to score has only missing values.")
        features = align_exog(self.covariates_, exog_rows, steps)
        errors = np.abs(self._forecast_arrays(len(values), features) - values)
        return -float(np.nanmean(errors / self.error_scale_))

    def rolling_forecast(
        self, later: ArrayLike, horizon: int = 1, *, exog: ArrayLike | None = None
    ) -> FloatArray:
        """Predict each row of ``later``, which follows the training data, without refitting.

        Each is predicted from ``horizon`` rows before it. For the first ``horizon - 1`` rows
        that origin lies inside the training data, so they are predicted from its end.
        """
        horizon = self._check_horizon("horizon", horizon)
        values, steps = self._place_values("later", split_dates("later", later))
        rows = steps.placement.rows
        backtest = self._prepare_backtest(values, steps, min(horizon, len(rows)), None, exog)
        forecasts = run_backtest(backtest, self._backtest_arrays)
        predictions = np.concatenate([forecasts[0, :-1], forecasts[:, -1]])
        return self._restore_shape(predictions[np.argsort(rows)])

    def backtest(
        self,
        later: ArrayLike,
        horizon: int,
        origins: ArrayLike | None = None,
        *,
        exog: ArrayLike | None = None,
    ) -> FloatArray:
        """Forecast the next 1 to ``horizon`` rows of ``later``, after observing its first rows.

        ``origins`` are the numbers of rows observed, strictly increasing, and by default all that
        leave ``horizon`` rows. ``exog`` covers ``later`` and any forecast beyond it. The result has
        shape (origins, horizon), and a last axis of columns for a 2-D series.
        """
        horizon = self._check_horizon("horizon", horizon)
        values, steps = self._place_values("later", split_dates("later", later))
        backtest = self._prepare_backtest(values, steps, horizon, origins, exog)
        return self._restore_shape(run_backtest(backtest, self._backtest_arrays))

    def backtest_interval(
        self,
        later: ArrayLike,
        horizon: int,
        origins: ArrayLike | None = None,
        level: float = DEFAULT_LEVEL,
        *,
        exog: ArrayLike | None = None,
    ) -> Interval:
        """Return the interval at each origin of :meth:`backtest`, in the shape of its result."""
        horizon = self._check_horizon("horizon", horizon)
        level = check_level(level)
        values, steps = self._place_values("later", split_dates("later", later))

        def compute_bounds(
            values: FloatArray, horizon: int, origins: IntArray, exog: FloatArray
        ) -> FloatArray:
            bounds = self._backtest_interval_arrays(values, horizon, origins, level, exog)
            return np.stack(bounds, axis=-1)

        backtest = self._prepare_backtest(values, steps, horizon, origins, exog)
        bounds = run_backtest(backtest, compute_bounds)
        return Interval(self._restore_shape(bounds[..., 0]), self._restore_shape(bounds[..., 1]))

    def update(self, later: ArrayLike, *, exog: ArrayLike | None = None) -> Self:
        """Append ``later`` to the observed series, without refitting, to forecast from its end."""
        check_is_fitted(self, "model_")
        values, steps = self._place_values("later", split_dates("later", later))
        if len(values):  # a repeated hour has no new step
            self._update_arrays(values, align_exog(self.covariates_, _split_exog(exog), steps))
        if self.timeline_ is not None:
            self.timeline_ = steps.timeline.advance(steps.placement).to_record()
        return self

    def predict_columns(self, request: PredictionRequest) -> Columns:
        """Return the forecast and its interval after the new rows. The model is not modified."""
        model = copy(self)
        n_rows = len(request.rows)
        exog = request.exog
        if n_rows:
            rows = self._attach_feature_names(request.rows)
            model.update(rows, exog=None if exog is None else exog[:n_rows])
        future_exog = None if exog is None else exog[n_rows:]
        columns = model._simulate(request.horizon, request.level, future_exog)._asdict()
        return {"forecast": columns[request.statistic]} | columns

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @cached_property
    def _timeline(self) -> Timeline:
        if self.timeline_ is None:
            return Timeline(NumberGrid(1.0, 1.0), 0, "steps ahead")
        return Timeline.from_record(self.timeline_)

    def _validate_state(self, state: Validator) -> None:
        check_series_inputs(state)
        super()._validate_state(state)

    def _simulate(self, steps: int, level: float, exog: ArrayLike | None) -> Simulation:
        row_steps, features = self._prepare_forecast(steps, exog)
        result = self._simulate_arrays(len(features), check_level(level), features)
        return Simulation(*(statistic[row_steps] for statistic in result))

    def _prepare_forecast(self, steps: int, exog: ArrayLike | None) -> tuple[IntArray, FloatArray]:
        """Return the step of each of the next times, and the covariates at every step."""
        steps = self._check_horizon("steps", steps)
        row_steps = self._timeline.list_future_steps(steps)
        placement = Placement(np.arange(steps), row_steps)
        forecast_mask = np.bincount(row_steps) > 0
        required = Steps(self._timeline, placement, np.zeros_like(forecast_mask), forecast_mask)
        return row_steps, align_exog(self.covariates_, _split_exog(exog), required)

    def _place_values(self, name: str, series: Rows) -> tuple[FloatArray, Steps]:
        """Return new values with one row for each step after the observed ones."""
        rows = as_values(name, series.data)
        check_input_features(self, series.data, rows.shape[1], reset=False)
        placement = self._timeline.place_new_rows(name, series, len(rows))
        max_absent = min(max(self._timeline.n_steps, _MIN_ABSENT_LIMIT), MAX_HORIZON)
        if (n_absent := placement.n_steps - len(rows)) > max_absent:
            raise ValueError(
                f"{name} skips {n_absent:,} steps, and at most {max_absent:,} can be missing. "
                "Check its dates, or fit again."
            )
        values = placement.expand(rows, placement.n_steps)
        observed_mask = ~np.isnan(values).all(axis=1)
        forecast_mask = np.zeros_like(observed_mask)
        return values, Steps(self._timeline, placement, observed_mask, forecast_mask, series.dates)

    def _prepare_backtest(
        self,
        values: FloatArray,
        steps: Steps,
        horizon: int,
        origins: ArrayLike | None,
        exog: ArrayLike | None,
    ) -> Backtest:
        n_rows = len(steps.placement.rows)
        indices = check_origins(origins, horizon, n_rows)
        steps = steps.extend(int(indices[-1]) + horizon - n_rows)
        features = align_exog(self.covariates_, _split_exog(exog), steps, is_exact=False)
        return Backtest(values, features, steps.placement.steps, indices, horizon)

    def _restore_shape(self, values: FloatArray) -> FloatArray:
        return values[..., 0] if self.is_flat_ else values

    def _check_horizon(self, name: str, value: object) -> int:
        check_is_fitted(self, "model_")
        return check_integer(name, value, maximum=MAX_HORIZON)


def _split_exog(exog: ArrayLike | None) -> Rows | None:
    return None if exog is None else split_dates("exog", exog)


def suggest_seasons(grid: Grid) -> list[int]:
    """Return the calendar's seasons that are valid as ``usual_season``."""
    return [season for season in grid.suggest_seasons() if season <= MAX_SEASON]


def check_seasons(name: str, seasons: object) -> None:
    """Require None, a number of steps, or a sequence of up to three."""
    if seasons is None:
        return
    if isinstance(seasons, np.ndarray):
        seasons = seasons.tolist()
    periods = (
        seasons if isinstance(seasons, Sequence) and not isinstance(seasons, str) else [seasons]
    )
    if not 1 <= len(periods) <= MAX_SEASONS:
        raise ParameterError(
            f"{name} must list 1 to {MAX_SEASONS} seasons, got {len(periods)}.", name
        )
    for period in periods:
        check_integer(name, period, maximum=MAX_SEASON)


def check_series_shape(values: FloatArray, season: Seasons) -> None:
    """Require a series (steps, columns) that is long enough, and narrow enough, to fit."""
    n_steps, n_columns = values.shape
    if n_steps < MIN_STEPS:
        raise ValueError(
            f"The series is too short: it has n_samples={n_steps} steps, and at least "
            f"{MIN_STEPS} are needed. Steps run along the first axis."
        )
    counts = np.count_nonzero(~np.isnan(values), axis=0)
    if counts.min() < MIN_STEPS:
        subject = "The series" if n_columns == 1 else f"Column {counts.argmin()}"
        raise ValueError(
            f"{subject} has too many missing values (NaN): {counts.min()} of the {n_steps} steps "
            f"to fit are observed, and at least {MIN_STEPS} are needed."
        )
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"The number of columns can be at most {MAX_COLUMNS}, got {n_columns}.")
    if 2 * max(list_seasons(season), default=1) > n_steps:
        raise ParameterError(
            f"season={season} needs two full seasons to fit on, and there are {n_steps} steps. "
            "Use a longer series, or leave season unset to detect it.",
            "season",
        )


def check_level(level: object) -> float:
    value = check_number("level", level)
    if not 0 < value < 1:
        raise ParameterError(
            f"level must lie between 0 and 1, such as 0.9 for 90%, got {level!r}.", "level"
        )
    return value
