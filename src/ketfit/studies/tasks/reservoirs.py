"""The tasks that score a quantum reservoir beside an echo state network of as many features.

A trained reservoir is also scored beside a trained recurrent network.
"""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.base import clone
from sklearn.linear_model import Ridge

from ketfit._core.arrays import FloatArray
from ketfit._core.validation import check_integer
from ketfit.evaluation.comparison import Comparison
from ketfit.evaluation.scores import Details, Score
from ketfit.reservoir import (
    EchoStateNetwork,
    RecurrentRegressor,
    ReservoirRegressor,
    tasks,
)
from ketfit.reservoir.core.diagnostics import capacity_targets
from ketfit.reservoir.core.sequences import as_sequences
from ketfit.reservoir.core.training.optimizer import TrainingSettings
from ketfit.reservoir.diagnostics import capacities
from ketfit.reservoir.estimators.trainable import TrainableReservoir, train_weights
from ketfit.studies.tasks.base import (
    Data,
    Parameters,
    Run,
    RunResult,
    Setting,
    Task,
    collect_parameters,
)
from ketfit.studies.tasks.reservoir_models import (
    MODELS,
    apply_setting,
    extract_training,
    get_training_parameters,
)

type Reservoir = TrainableReservoir | EchoStateNetwork

_BASELINE_NAME = "echo state network"
_SIZE_PARAMETERS = ("n_qubits", "n_readout", "virtual_nodes", "copies", "observables")
_RECURRENT_UNITS = 16
_MAX_LAGS = 50
_CLASSICAL_MEMORY_SUFFIX = ", classical memory"


class Measurement(NamedTuple):
    value: float
    details: Details
    parts: FloatArray | None = None  # needed where the seeds share the data

    def to_score(self, model: str, details: Details = frozendict()) -> Score:
        """Return a classical model's row, with further ``details``."""
        return Score(model, False, self.value, self.parts, {**self.details, **details})


class Supervision(NamedTuple):
    """What a trained model may learn from, and how its predictions are scored."""

    inputs: FloatArray
    targets: FloatArray
    test_inputs: FloatArray  # which continue ``inputs``
    score_predictions: Callable[[FloatArray], Measurement]


class Experiment(NamedTuple):
    """A validated measurement that has not started."""

    reservoir: Reservoir
    # The training inputs, which decide the reservoir's channels and so its memory.
    inputs: FloatArray
    run: Callable[[], Measurement]
    supervision: Supervision | None = None


class ReservoirTask(Task):
    excluded_parameters: tuple[str, ...] = ()
    is_supervised = True
    ablation_name: str | None = None  # the row that is the model without its reservoir

    def __init__(self, model: str | None) -> None:
        self._model = MODELS[model]

    @abstractmethod
    def prepare_experiment(self, reservoir: Reservoir, data: Data, seed: int) -> Experiment:
        """Validate the task's options, which an override adds as keywords, and build the data."""

    def create_reservoir(self) -> TrainableReservoir:
        return self._model.reservoir_class()

    def get_options(self) -> Parameters:
        """Return the parameters of the task, as opposed to the reservoir."""
        return collect_parameters(self.prepare_experiment)

    def get_parameters(self) -> Parameters:
        parameters = self._model.get_parameters(exclude=self.excluded_parameters)
        training_parameters = get_training_parameters() if self.is_supervised else {}
        return {**parameters, **training_parameters, **self.get_options()}

    def get_baseline_parameters(self) -> Parameters:
        return collect_parameters(EchoStateNetwork, exclude=self.excluded_parameters)

    def sample_baseline_settings(
        self, settings: Sequence[Setting], rngs: Iterable[np.random.Generator]
    ) -> list[Setting]:
        """Sample one candidate per quantum setting. The first of each size has the defaults."""
        network = EchoStateNetwork()
        seen_sizes = set()
        candidates: list[Setting] = []
        for setting, rng in zip(settings, rngs, strict=True):
            size = repr(
                [setting.get(name) for name in (*_SIZE_PARAMETERS, *self.problem_parameters)]
            )
            candidate = network.draw_settings(rng)
            if size not in seen_sizes:
                candidate = {name: getattr(network, name) for name in candidate}
            candidates.append({name: float(f"{value:.3g}") for name, value in candidate.items()})
            seen_sizes.add(size)
        return candidates

    def validate_run(self, run: Run, data: Data) -> None:
        reservoir, training, options = self._split_setting(run)
        for model in (reservoir, EchoStateNetwork(**{"n_units": 2, **run.rival})):
            model.validate_parameters()
            experiment = self.prepare_experiment(model, data, run.seed, **options)
            # A reservoir's fit simulates no step. It checks the input channels and the memory.
            fitted = clone(experiment.reservoir).fit(experiment.inputs)
            if training is not None and model is reservoir:
                fitted._build_differentiable()  # rejects what cannot be trained

    def score_run(self, run: Run, data: Data) -> RunResult:
        reservoir, training, options = self._split_setting(run)
        experiment = self.prepare_experiment(reservoir, data, run.seed, **options)
        trained_baselines = []
        if training is not None and (supervision := experiment.supervision) is not None:
            reservoir = train_weights(
                cast(TrainableReservoir, experiment.reservoir),
                as_sequences("X", supervision.inputs),
                supervision.targets,
                training,
                run.seed,
            ).reservoir
            experiment = self.prepare_experiment(reservoir, data, run.seed, **options)
            trained_baselines.append(_score_recurrent_network(supervision, run.seed))
        quantum = experiment.run()
        network = EchoStateNetwork(**{"n_units": quantum.details["features"], **run.rival})
        baseline = self.prepare_experiment(network, data, run.seed, **options).run()
        if run.setting.get("memory") == "classical":
            score = quantum.to_score(self._model.name + _CLASSICAL_MEMORY_SUFFIX)
        else:
            score = replace(
                quantum.to_score(self._model.name),
                quantum=True,
                ideal=reservoir.shots is None,
                ablation=self.ablation_name,
            )
        scores = [
            score,
            baseline.to_score(_BASELINE_NAME, run.rival),
            *trained_baselines,
            *self.score_other_baselines(run, data, experiment),
        ]
        return RunResult(scores, criteria={"quantum_part": "reservoir"})

    def score_other_baselines(self, run: Run, data: Data, experiment: Experiment) -> list[Score]:
        """Score the baselines that depend on no parameter of the reservoir."""
        return []

    def refine_comparison(self, comparison: Comparison) -> Comparison:
        """Use the classical memory as the ablation, if the study has that setting too."""
        control_name = self._model.name + _CLASSICAL_MEMORY_SUFFIX
        if all(score.model != control_name for score in comparison.scores):
            return comparison
        scores = [
            replace(score, ablation=control_name) if score.quantum else score
            for score in comparison.scores
        ]
        return replace(comparison, scores=scores, quantum_part="quantum memory")

    def _split_setting(
        self, run: Run
    ) -> tuple[TrainableReservoir, TrainingSettings | None, dict[str, Any]]:
        parameters = dict(run.setting)
        options = {name: parameters.pop(name) for name in self.get_options() if name in parameters}
        training = extract_training(parameters)
        return apply_setting(self.create_reservoir(), parameters), training, options


def _score_recurrent_network(supervision: Supervision, seed: int) -> Score:
    inputs, targets, test_inputs, score_predictions = supervision
    network = RecurrentRegressor("gru", _RECURRENT_UNITS, random_state=seed).fit(inputs, targets)
    predictions = np.asarray(network.predict(np.concatenate([inputs, test_inputs])))
    return score_predictions(predictions[len(inputs) :]).to_score("GRU")


class NarmaTask(ReservoirTask):
    metric = "NMSE"
    problem_parameters = ("order", "n_train", "n_test")
    ablation_name: str = "linear readout on lags"

    def prepare_experiment(
        self,
        reservoir: Reservoir,
        data: Data,
        seed: int,
        *,
        order: int = 10,
        washout: int = 1000,
        n_train: int = 3000,
        n_test: int = 1000,
        alpha: float | None = None,
    ) -> Experiment:
        test_start = check_integer("washout", washout, 0) + check_integer("n_train", n_train, 10)
        u, y = tasks.narma(test_start + check_integer("n_test", n_test, 10), order, seed)
        if reservoir.input_range is None:
            reservoir = clone(reservoir).set_params(input_range=(0, u.max()))
        model = ReservoirRegressor(reservoir, alpha=alpha, washout=washout, random_state=seed)
        model.validate_parameters()

        def score_predictions(predictions: FloatArray) -> Measurement:
            return Measurement(tasks.nmse(y[test_start:], predictions), {})

        def measure_error() -> Measurement:
            model.fit(u[:test_start], y[:test_start])
            predictions, _ = model.stream(u[test_start:], model.state_)
            details = {"features": model.reservoir_.n_features_out_}
            return Measurement(score_predictions(np.asarray(predictions)).value, details)

        training = slice(washout, test_start)
        supervision = Supervision(u[training], y[training], u[test_start:], score_predictions)
        return Experiment(reservoir, u, measure_error, supervision)

    def score_other_baselines(self, run: Run, data: Data, experiment: Experiment) -> list[Score]:
        inputs, targets, test_inputs, score_predictions = cast(Supervision, experiment.supervision)
        n_lags = min(_MAX_LAGS, len(inputs) // 5)
        lags = sliding_window_view(np.concatenate([inputs, test_inputs]), n_lags)
        n_rows = len(inputs) - n_lags + 1
        model = Ridge(alpha=1e-6).fit(lags[:n_rows], targets[-n_rows:])
        return [score_predictions(model.predict(lags[n_rows:])).to_score(self.ablation_name)]


class _CapacityTask(ReservoirTask):
    lower_is_better = False
    excluded_parameters = ("input_range",)
    is_supervised = False
    problem_parameters = ("max_delay", "max_delays", "inputs", "n_train", "n_test", "significance")

    def __init__(
        self,
        model: str | None,
        metric: str,
        compute_capacity: Callable[..., capacities.Capacity],
        list_targets: Callable[..., list[capacity_targets.Delays]],
    ) -> None:
        super().__init__(model)
        self.metric = metric
        self._compute_capacity = compute_capacity
        self._list_targets = list_targets

    def get_options(self) -> Parameters:
        shared_options = collect_parameters(capacities.capacity, exclude=["inputs"])
        return {**shared_options, **collect_parameters(self._compute_capacity)}

    def prepare_experiment(
        self, reservoir: Reservoir, data: Data, seed: int, **options: object
    ) -> Experiment:
        defaults = {name: option.default for name, option in self.get_options().items()}
        values: dict[str, Any] = {"inputs": "uniform", **defaults, **options}
        (delay_option,) = inspect.signature(self._list_targets).parameters
        capacity_targets.plan_capacity(self._list_targets(values.pop(delay_option)), **values)

        def measure_capacity() -> Measurement:
            capacity = self._compute_capacity(reservoir, random_state=seed, **options)
            return Measurement(capacity.total, {"features": capacity.n_features})

        return Experiment(reservoir, np.array([-1.0, 1.0]), measure_capacity)


class MemoryTask(_CapacityTask):
    def __init__(self, model: str | None) -> None:
        super().__init__(
            model,
            "memory capacity",
            capacities.memory_capacity,
            capacity_targets.list_memory_targets,
        )


class ParityTask(_CapacityTask):
    def __init__(self, model: str | None) -> None:
        super().__init__(
            model,
            "parity capacity",
            capacities.parity_capacity,
            capacity_targets.list_parity_targets,
        )


class TotalCapacityTask(_CapacityTask):
    def __init__(self, model: str | None) -> None:
        super().__init__(
            model,
            "total capacity",
            capacities.information_processing_capacity,
            capacity_targets.list_polynomial_targets,
        )
