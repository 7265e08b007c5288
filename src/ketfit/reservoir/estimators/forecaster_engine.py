"""The forecaster's fit and forecasts on validated arrays, which is all that calls the core."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.errors import NoCircuitError
from ketfit._core.estimator import CircuitExport, Estimator, ExportOption, ExportRequest, Fitted
from ketfit._core.parallel.threads import limit_threads, resolve_n_jobs
from ketfit._core.rng import RandomState, create_rng, resolve_seed
from ketfit._core.schema import Validator
from ketfit.reservoir.circuits.export import export_plans
from ketfit.reservoir.core.forecasting import forecasts
from ketfit.reservoir.core.forecasting.correction.prediction import StreamingReservoir, list_members
from ketfit.reservoir.core.forecasting.correction.search import Candidate
from ketfit.reservoir.core.forecasting.fitting import fit_model
from ketfit.reservoir.core.forecasting.forecasts import Simulation
from ketfit.reservoir.core.forecasting.model import compute_recent_inputs
from ketfit.reservoir.core.forecasting.observation import extend_history
from ketfit.reservoir.core.forecasting.preprocessing.preprocessor import SeasonSettings
from ketfit.reservoir.core.forecasting.selection import SearchSettings
from ketfit.reservoir.core.sequences import as_sequences
from ketfit.reservoir.core.training.optimizer import TrainingSettings
from ketfit.reservoir.estimators.base import Reservoir, SimulatedReservoir
from ketfit.reservoir.estimators.quantum import QuantumReservoir
from ketfit.reservoir.estimators.search_space import SearchSpace, sample_reservoir
from ketfit.reservoir.estimators.trainable import TrainableReservoir, train_weights
from ketfit.reservoir.invariants.forecaster import check_forecaster

MIN_TRAINING_STEPS = 100

_DEFAULT_CANDIDATES = 24
_MAX_CHANNELS = 3
_N_UPDATES_NO_CHANGE = 40

# Stream keys under the forecaster's seed. Saved models depend on their values.
_SEARCH_STREAM = 0
_INTERVAL_STREAM = 1
_JITTER_STREAM = 2
_COVERAGE_STREAM = 3

type Seasons = int | Sequence[int] | None


def list_seasons(seasons: Seasons) -> list[int]:
    """Return the parameter ``season`` or ``usual_season`` as an increasing list."""
    return [] if seasons is None else sorted({int(season) for season in np.ravel(seasons)})


def create_default_reservoir() -> QuantumReservoir:
    """Return the forecaster's default template, which has 100 features from 4 qubits."""
    return QuantumReservoir(4, virtual_nodes=10, observables="zz", encoding="angle", disorder=0.5)


class ForecasterEngine(Estimator):
    """The numerical half of ``ReservoirForecaster``, which validates every argument first.

    ``values`` has shape (steps, columns), with NaN for a missing value. ``exog`` is finite and has
    shape (steps, covariates), with no columns if there are none. In a backtest it has
    ``max(len(values), origins[-1] + horizon)`` rows.
    """

    export_options = ExportOption.STEPS

    reservoir: SimulatedReservoir | None
    n_candidates: int | None
    search: SearchSpace
    train: bool
    max_updates: int
    shots: int | None
    season: Seasons
    horizon: int | None
    n_jobs: int | None
    random_state: RandomState
    is_flat_: bool

    @property
    def reservoirs_(self) -> list[Reservoir]:
        return [
            cast(Reservoir, member["reservoir"])
            for member in list_members(self.model_["corrections"])
        ]

    @property
    def reservoir_weight_(self) -> Any:
        weights = [correction["weight"] for correction in self.model_["corrections"]]
        return weights[0] if self.is_flat_ else weights

    @property
    def season_(self) -> Any:
        seasons = [min(column["seasons"], default=1) for column in self.model_["preparations"]]
        return seasons[0] if self.is_flat_ else seasons

    @property
    def seasons_(self) -> Any:
        seasons = [list(column["seasons"]) for column in self.model_["preparations"]]
        return seasons[0] if self.is_flat_ else seasons

    def export_circuits(self, request: ExportRequest) -> CircuitExport:
        """Return the circuits of the next forecast, whose window is at most the stored inputs."""
        check_is_fitted(self, "model_")
        if not self.reservoirs_:
            raise NoCircuitError(
                "This forecaster has no reservoir, so it has no circuit to export."
            )
        inputs = compute_recent_inputs(self.model_, self.end_)
        plans = []
        for reservoir, steps in zip(self.reservoirs_, inputs, strict=True):
            plan = reservoir._plan_circuits(request.steps)
            plans.append(
                plan if plan.window <= len(steps) else reservoir._plan_circuits(len(steps))
            )
        return export_plans(plans, inputs, request.measure)

    def _validate_state(self, state: Validator) -> None:
        check_forecaster(state, Fitted(SimulatedReservoir))

    def _create_template(self) -> SimulatedReservoir:
        template = create_default_reservoir() if self.reservoir is None else clone(self.reservoir)
        template.set_params(input_range=(-1, 1), n_jobs=1)
        if self.shots is not None:
            template.set_params(shots=self.shots)
        return template

    def _iterate_candidates(
        self, seed: int, shape: tuple[int, ...], n_threads: int, column: int, is_joint: bool
    ) -> Iterator[Candidate]:
        """Yield one column's reservoirs. With ``is_joint``, each receives several columns."""
        template = self._create_template()
        n_steps, n_columns = shape
        n_candidates = self.n_candidates
        if n_candidates is None:
            n_candidates = 1 if self.train else _DEFAULT_CANDIDATES
        search = (self.search or {}) if self.train else self.search
        train = None
        if self.train and n_steps >= MIN_TRAINING_STEPS:
            # Several candidates run on a thread each.
            train = partial(
                _train_reservoir, self.max_updates, n_threads if n_candidates == 1 else 1
            )
        # Given weights fit one number of channels. Training learns to ignore a useless channel.
        weights = getattr(template, "weights", None)
        drive = getattr(template, "drive", "one")
        max_channels = int(min(n_columns, _count_input_slots(template)))
        n_channels = None
        if weights is not None:
            n_channels = np.shape(weights["input_range"])[-1]
        elif not isinstance(drive, str):
            n_channels = len(drive)
        elif train:
            n_channels = min(max_channels, _MAX_CHANNELS)
        elif is_joint:
            n_channels = min(max_channels, _count_joint_channels(template))
        for index in range(n_candidates):
            channels = [column]
            if n_channels is not None:
                # With more columns than channels, the candidates take the other columns in turn.
                first = 0 if weights is not None else index * (n_channels - 1)
                others = [(first + k) % max(n_columns - 1, 1) for k in range(n_channels - 1)]
                channels += [(column + 1 + other) % n_columns for other in others]
            elif index % 2 and max_channels > 1:
                # Every second candidate also receives one other column, cycling through them.
                channels.append((column + 1 + index // 2 % (n_columns - 1)) % n_columns)
            rng = create_rng(seed, _SEARCH_STREAM, column, index)
            yield Candidate(sample_reservoir(template, search, rng), channels, train)

    def _fit_arrays(self, values: FloatArray, exog: FloatArray, usual_seasons: list[int]) -> None:
        """Fit. The first row of ``values`` is observed in at least one column."""
        if self.train and len(values) < MIN_TRAINING_STEPS:
            warnings.warn(
                f"train=True needs {MIN_TRAINING_STEPS} steps, got {len(values)}, so the reservoir "
                "keeps its initial weights.",
                UserWarning,
                stacklevel=3,
            )
        seed = resolve_seed(self.random_state)
        n_threads = resolve_n_jobs(self.n_jobs)
        required_seasons = None if self.season is None else list_seasons(self.season)
        settings = SearchSettings(
            partial(self._iterate_candidates, seed, values.shape, n_threads),
            self.horizon,
            is_screened=self.n_candidates is None and not self.train,
            is_trained=self.train,
            n_threads=n_threads,
            rng=create_rng(seed, _JITTER_STREAM),
        )
        with limit_threads(1):
            self.model_, self.end_, self.residuals_ = fit_model(
                values, exog, SeasonSettings(required_seasons, usual_seasons), settings
            )
        self.seed_ = seed

    def _forecast_arrays(self, steps: int, exog: FloatArray) -> FloatArray:
        """Return the median forecast, of shape (steps, columns)."""
        with limit_threads(1):
            values, diagnostics = forecasts.forecast_median(self.model_, self.end_, exog[:steps])
        _warn_about_forecast(diagnostics)
        return values

    def _simulate_arrays(self, steps: int, level: float, exog: FloatArray) -> Simulation:
        rng = create_rng(self.seed_, _INTERVAL_STREAM)
        with limit_threads(1):
            result, diagnostics = forecasts.simulate_forecast(
                self.model_, self.end_, self.residuals_, exog[:steps], level, rng
            )
        _warn_about_forecast(diagnostics)
        return result

    def _backtest_arrays(
        self, values: FloatArray, horizon: int, origins: IntArray, exog: FloatArray
    ) -> FloatArray:
        """Return the median forecasts, of shape (origins, horizon, columns)."""
        with limit_threads(1):
            return forecasts.run_backtest(self.model_, self.end_, values, exog, origins, horizon)

    def _backtest_interval_arrays(
        self, values: FloatArray, horizon: int, origins: IntArray, level: float, exog: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the lower and upper bounds, each of shape (origins, horizon, columns)."""
        rng = create_rng(self.seed_, _COVERAGE_STREAM)
        with limit_threads(1):
            result = forecasts.simulate_backtest(
                self.model_, self.end_, self.residuals_, values, exog, origins, horizon, level, rng
            )
        return result.lower, result.upper

    def _update_arrays(self, values: FloatArray, exog: FloatArray) -> None:
        with limit_threads(1):
            self.end_ = extend_history(self.model_, self.end_, values, exog)


def _warn_about_forecast(diagnostics: forecasts.Diagnostics) -> None:
    clipped_mask, outlier_mask = diagnostics
    messages = []
    if clipped_mask.any():
        messages.append(
            f"At step {clipped_mask.any(axis=1).argmax() + 1} the forecast reaches its bound, "
            "far beyond the range and the trend of the data, and is clipped."
        )
    if outlier_mask.any():
        subject = "" if len(outlier_mask) == 1 else f" of column {outlier_mask.argmax()}"
        messages.append(
            f"The last value{subject} is far from those before it. The median discounts it as an "
            "outlier until a further value confirms it, and the interval allows for both."
        )
    for message in messages:
        warnings.warn(message, UserWarning, stacklevel=4)


def _count_joint_channels(template: SimulatedReservoir) -> int:
    """Return the columns that a reservoir can receive at once, with a qubit left for memory."""
    if not isinstance(template, QuantumReservoir):
        return _MAX_CHANNELS
    return min(_MAX_CHANNELS, max(template.n_qubits - 1, 1))


def _count_input_slots(template: SimulatedReservoir) -> float:
    """Return the most channels that ``input_qubits`` and ``reset_qubits`` allow."""
    if not isinstance(template, QuantumReservoir):
        return np.inf
    config = template._create_config(n_channels=None)
    if config.input_qubits is not None:
        return len(config.encoder.input_qubits)
    reset_qubits = config.encoder.reset_qubits if config.encoder.prepared_qubits else ()
    return min(reset_qubits, default=config.n_qubits)


def _train_reservoir(
    max_updates: int,
    n_threads: int,
    reservoir: StreamingReservoir,
    inputs: FloatArray,
    targets: FloatArray,
    covariates: FloatArray,
) -> StreamingReservoir:
    if np.ptp(targets) < 1e-9:  # the linear filter is exact
        return reservoir
    template: TrainableReservoir = clone(reservoir).set_params(n_jobs=n_threads)
    trained, _ = train_weights(
        template,
        as_sequences("X", inputs),
        targets,
        TrainingSettings(max_updates, n_iter_no_change=_N_UPDATES_NO_CHANGE),
        resolve_seed(template.random_state),
        covariates=covariates,
    )
    return cast(TrainableReservoir, trained.set_params(n_jobs=1))
