"""The tasks that are one call of a family's ``compare``."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Literal, Protocol

import numpy as np

from ketfit.evaluation.comparison import ComparisonResult
from ketfit.evaluation.scores import Score
from ketfit.studies.tasks.base import Data, Parameters, Run, RunResult, Task, collect_parameters
lazy from ketfit import markov, neuron, sampling
lazy from ketfit.loading import comparison as loading_comparison
lazy from ketfit.markov import comparison as markov_comparison
lazy from ketfit.markov.reference_processes import PUBLISHED
lazy from ketfit.neuron import comparison as neuron_comparison
lazy from ketfit.sampling import comparison as sampling_comparison

_GENERATED_SEQUENCES = 20
_GENERATED_STEPS = 500


class _ComparisonModule(Protocol):
    """A family's ``comparison.py``. Both functions take the same arguments, but ``progress``."""

    @property
    def compare(self) -> Callable[..., ComparisonResult]: ...

    @property
    def prepare_comparison(self) -> Callable[..., object]: ...


class _ComparisonTask(Task):
    excluded_parameters: tuple[str, ...] = ()

    def __init__(self, module: _ComparisonModule) -> None:
        self._module = module

    @abstractmethod
    def get_data_arguments(self, data: Data, seed: int) -> dict[str, object]:
        """Return the arguments of ``compare`` that depend on the data."""

    def get_parameters(self) -> Parameters:
        return collect_parameters(self._module.compare, exclude=self.excluded_parameters)

    def validate_run(self, run: Run, data: Data) -> None:
        arguments = inspect.signature(self._module.compare).bind(**self._get_arguments(run, data))
        arguments.apply_defaults()
        keywords = {name: value for name, value in arguments.kwargs.items() if name != "progress"}
        self._module.prepare_comparison(*arguments.args, **keywords)

    def score_run(self, run: Run, data: Data) -> RunResult:
        comparison = self._module.compare(**self._get_arguments(run, data)).comparison
        stable_names = {score.model: score.stable_name for score in comparison.scores}
        scores = [_make_reproducible(score, stable_names) for score in comparison.scores]
        criteria = {
            field.name: getattr(comparison, field.name)
            for field in fields(comparison)
            if field.kw_only
        }
        return RunResult(scores, comparison.notes, criteria)

    def _get_arguments(self, run: Run, data: Data) -> dict[str, object]:
        # The study's seeds are the repeats.
        reserved = {"random_state": run.seed, "repeats": 1, "baselines": data.baselines}
        return {**self.get_data_arguments(data, run.seed), **run.setting, **reserved}


def _make_reproducible(score: Score, stable_names: Mapping[str, str | None]) -> Score:
    """Drop timings, and use the model names that do not change with the setting."""
    details = {key: value for key, value in score.details.items() if key not in score.timing_keys}
    ablation = score.ablation and (stable_names.get(score.ablation) or score.ablation)
    return replace(
        score, model=score.stable_name or score.model, details=details, ablation=ablation
    )


class DistributionTask(_ComparisonTask):
    metric = "log loss"
    data_kind = "samples"
    problem_parameters = ("n_qubits", "bounds")
    excluded_parameters = ("sample_weight",)

    def __init__(self) -> None:
        super().__init__(loading_comparison)

    def get_data_arguments(self, data: Data, seed: int) -> dict[str, object]:
        n_columns = np.shape(data.X)[1] if np.ndim(data.X) == 2 else 1
        n_qubits = 6 if n_columns == 1 else [3] * n_columns
        return {"X": data.X, "sample_weight": data.y, "n_qubits": n_qubits}


class SequenceTask(_ComparisonTask):
    metric = "bits a symbol"
    data_kind = "symbols"
    problem_parameters = ("test_size",)
    excluded_parameters = ("tokens",)

    def __init__(self) -> None:
        super().__init__(markov_comparison)
        self.generators = tuple(PUBLISHED)

    def get_data_arguments(self, data: Data, seed: int) -> dict[str, object]:
        if data.generator is None:
            return {"sequences": data.X, "tokens": "characters"}
        process = markov.published_process(data.generator)
        sequences = process.sample(_GENERATED_STEPS, _GENERATED_SEQUENCES, random_state=seed)
        return {"sequences": sequences}


class SupervisedTask(_ComparisonTask):
    problem_parameters = ("test_size",)

    def __init__(self, task: Literal["regression", "classification"], model: str | None) -> None:
        is_regression = task == "regression"
        classes: tuple[type, type]
        if model == "neuron":
            super().__init__(neuron_comparison)
            classes = neuron.QuantumMLPRegressor, neuron.QuantumMLPClassifier
        else:
            super().__init__(sampling_comparison)
            classes = sampling.QuantumInspiredRegressor, sampling.QuantumInspiredClassifier
        self._estimator_class = classes[0] if is_regression else classes[1]
        self.data_kind = task
        self.metric = "RMSE" if is_regression else "balanced accuracy"
        self.lower_is_better = is_regression

    def get_parameters(self) -> Parameters:
        return collect_parameters(
            self._estimator_class,
            self._module.compare,
            exclude=["task", "groups", "times", "noise"],
        )

    def get_data_arguments(self, data: Data, seed: int) -> dict[str, object]:
        return {"X": data.X, "y": data.y, "task": self.data_kind}
