"""The task that forecasts a series with a reservoir, beside the baselines of a series."""

from functools import partial

import joblib
import numpy as np
from sklearn.base import BaseEstimator

from ketfit._core.arrays import BoolArray, FloatArray
from ketfit._core.validation import as_columns, check_integer
from ketfit.evaluation.baselines import check_user_baselines, select_baselines
from ketfit.evaluation.baselines.covariates import standardize_covariates
from ketfit.evaluation.uncertainty import compute_fold_values
from ketfit.reservoir import ReservoirForecaster, ReservoirRegressor, tasks
from ketfit.reservoir.backtesting.split import count_folds, create_split
from ketfit.reservoir.baselines.table import (
    ABLATION,
    BASELINES,
    DETERMINISTIC_BASELINES,
    KERNEL_RIDGE,
    BaselineContext,
    describe_failure,
    fit_user_baseline,
)
from ketfit.reservoir.estimators.forecaster import MIN_STEPS, check_series_shape
from ketfit.reservoir.estimators.trainable import TrainableReservoir
from ketfit.studies.tasks.base import Data, Run, RunResult
from ketfit.studies.tasks.reservoirs import (
    Experiment,
    Measurement,
    Reservoir,
    ReservoirTask,
    Supervision,
)

_SERIES_GENERATORS = {"mackey-glass": tasks.mackey_glass, "lorenz": tasks.lorenz}
_GENERATED_STEPS = 3000
_MAX_HELD_OUT_STEPS = 5000
_MAX_HORIZON = 1000
# Of held-out steps times the horizon. Above it, kernel ridge would take minutes.
_MAX_KERNEL_PREDICTIONS = 200_000
_MAX_CACHED_PROBLEMS = 1000
# The baselines that depend on no setting are fitted once in each process, by data and horizon.
_CACHED_RESULTS: dict[str, RunResult] = {}


class ForecastTask(ReservoirTask):
    """A readout predicts the value ``horizon`` steps ahead from the reservoir's features alone.

    The self-tuning forecaster would hide a weak reservoir behind its linear filter. The first three
    fifths of the series are for training, the next fifth for validation, and the last for testing.
    """

    metric = "NMSE"
    problem_parameters = ("horizon",)
    data_kind = "series"
    ablation_name: str = "linear forecaster"
    generators = tuple(_SERIES_GENERATORS)

    def create_reservoir(self) -> TrainableReservoir:
        return self._model.create_for_forecast()

    def prepare_experiment(
        self,
        reservoir: Reservoir,
        data: Data,
        seed: int,
        *,
        horizon: int = 1,
        alpha: float | None = None,
    ) -> Experiment:
        series = _get_series(data, seed)
        train, held_out = _split_series(series, horizon)
        if data.season is not None:
            check_series_shape(train[horizon - 1 :], data.season)
        # Each input is a value, and the covariates of the step that is predicted from it.
        inputs = series[:-horizon]
        if data.exog is not None:
            covariates = standardize_covariates(data.exog[horizon:], len(train) - horizon)
            inputs = np.hstack([inputs, covariates])
        train_inputs, held_out_inputs = np.split(inputs, [len(train) - horizon])
        model = ReservoirRegressor(reservoir, alpha=alpha, random_state=seed)
        model.validate_parameters()

        supervision = Supervision(
            train_inputs,
            train[horizon:],
            held_out_inputs,
            partial(_score_forecast, held_out, observed=data.observed, horizon=horizon),
        )

        def measure_error() -> Measurement:
            model.fit(supervision.inputs, supervision.targets)
            predictions, _ = model.stream(supervision.test_inputs, model.state_)
            value, details, parts = supervision.score_predictions(np.asarray(predictions))
            n_features = model.reservoir_.n_features_out_
            return Measurement(value, {"features": n_features, **details}, parts)

        return Experiment(reservoir, train_inputs, measure_error, supervision)

    def validate_run(self, run: Run, data: Data) -> None:
        _check_baselines(data)
        super().validate_run(run, data)

    def score_run(self, run: Run, data: Data) -> RunResult:
        data = data._replace(X=_get_series(data, run.seed), generator=None)
        result = super().score_run(run, data)
        horizon = run.setting.get("horizon", 1)
        key = joblib.hash((tuple(data), horizon, run.seed if data.baselines else None))
        if key not in _CACHED_RESULTS:
            if len(_CACHED_RESULTS) == _MAX_CACHED_PROBLEMS:
                _CACHED_RESULTS.clear()
            _CACHED_RESULTS[key] = _score_series_baselines(data, horizon, run.seed)
        scores, notes, _ = _CACHED_RESULTS[key]
        return result._replace(scores=[*result.scores, *scores], notes=[*result.notes, *notes])


def _check_baselines(data: Data) -> dict[str, BaseEstimator]:
    reserved_names = [ForecastTask.ablation_name, *(baseline.name for baseline in BASELINES)]
    return check_user_baselines(data.baselines, reserved_names, ["predict", "backtest"])


def _score_series_baselines(data: Data, horizon: int, seed: int) -> RunResult:
    """Score the baselines of ``compare`` that have no reservoir, and the user's."""
    train, held_out = _split_series(data.X, horizon)
    # The first held-out step is predicted from ``horizon`` steps before it.
    n_fitted = len(train) - horizon + 1
    origins = np.arange(len(held_out))
    split = create_split(data.X, data.observed, data.exog, n_fitted, origins, horizon)
    linear_model = split.fit_forecaster(_create_linear_model(data, horizon))
    context = BaselineContext(split, linear_model, seed, n_features=0, requested=())
    factories = {
        baseline.name: baseline.create
        for baseline in select_baselines(DETERMINISTIC_BASELINES, context)
        if baseline.name != KERNEL_RIDGE or len(held_out) * horizon <= _MAX_KERNEL_PREDICTIONS
    }
    for name, estimator in _check_baselines(data).items():
        factories[name] = partial(fit_user_baseline, estimator)
    scores = []
    notes = []
    for name, create_model in factories.items():
        row_name = ForecastTask.ablation_name if name == ABLATION else name
        try:
            with np.errstate(over="ignore", invalid="ignore"):  # divergence raises
                predictions = split.compute_forecasts(create_model(context))[:, -1]
        except Exception as error:  # a user's estimator can raise anything
            predictions = np.full(held_out.shape, np.nan)
            notes.append(describe_failure(row_name, error))
        measurement = _score_forecast(held_out, predictions, data.observed, horizon)
        scores.append(measurement.to_score(row_name))
    return RunResult(scores, notes)


def _create_linear_model(data: Data, horizon: int) -> ReservoirForecaster:
    return ReservoirForecaster(
        n_candidates=0,
        season=data.season,
        usual_season=data.usual_season,
        horizon=horizon,
        random_state=0,
    )


def _get_series(data: Data, seed: int) -> FloatArray:
    if data.generator is None:
        return as_columns("The series", data.X, "step")
    series = _SERIES_GENERATORS[data.generator](_GENERATED_STEPS, random_state=seed)
    return as_columns("The series", series, "step")


def _split_series(series: FloatArray, horizon: int) -> tuple[FloatArray, FloatArray]:
    """Return the training steps, and the validation and test steps joined."""
    check_integer("horizon", horizon, maximum=_MAX_HORIZON)
    min_steps = max(2 * MIN_STEPS, 10 * horizon)
    if len(series) < min_steps:
        raise ValueError(
            f"The series has {len(series):,} steps, and horizon={horizon} needs {min_steps:,}."
        )
    n_held_out = 2 * min(len(series) // 5, _MAX_HELD_OUT_STEPS)
    train, held_out = np.split(series, [-n_held_out])
    if not all(np.ptp(segment, axis=0).all() for segment in (train, *np.split(held_out, 2))):
        raise ValueError(
            "The series is constant over the training, validation or test steps, so its NMSE is "
            "undefined. Choose another column or another segment."
        )
    return train, held_out


def _score_forecast(
    held_out: FloatArray, predictions: FloatArray, observed: BoolArray | None, horizon: int
) -> Measurement:
    """Return the columns' mean NMSE on the second half, with the first half's as "validation"."""
    scale = np.abs(held_out).max(axis=0)  # divided out before squaring, to avoid overflow
    mask = np.ones(held_out.shape, bool) if observed is None else observed[-len(held_out) :]
    actual = np.where(mask, held_out / scale, np.nan)
    squared_errors = np.where(mask, (actual - predictions.reshape(actual.shape) / scale) ** 2, 0)

    def compute_step_errors(steps: slice) -> FloatArray:
        """Return one error per step, whose mean is the NMSE."""
        weights = 1 / (np.nanvar(actual[steps], axis=0) * mask[steps].mean(axis=0))
        return np.asarray((squared_errors[steps] * weights).mean(axis=1))

    test_start = len(held_out) // 2
    validation_error = float(compute_step_errors(slice(test_start)).mean())
    errors = compute_step_errors(slice(test_start, None))
    n_folds = count_folds(len(errors), horizon)
    parts = compute_fold_values(errors, np.arange(len(errors)) * n_folds // len(errors))
    return Measurement(float(errors.mean()), {"validation": validation_error}, parts)
