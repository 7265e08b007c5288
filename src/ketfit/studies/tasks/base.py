"""The protocol of a task, and its unit of work: a run."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ketfit._core.arrays import BoolArray, FloatArray
from ketfit.evaluation.baselines import UserBaselines
from ketfit.evaluation.comparison import Comparison
from ketfit.evaluation.scores import Score

type Setting = Mapping[str, Any]
type Parameters = Mapping[str, inspect.Parameter]
type DataKind = Literal["series", "samples", "symbols", "regression", "classification"]

# A study sets these itself.
_RESERVED_PARAMETERS = ("random_state", "n_jobs", "progress", "repeats", "baselines")


@dataclass(frozen=True)
class Run:
    """One setting at one seed: the quantum model and all its baselines, on the same data.

    A stored run has these fields as keys. ``rival`` holds the baseline's parameters.
    """

    setting: Setting
    rival: Setting
    seed: int


class Data(NamedTuple):
    """A file's content, the user's arrays, or the name of a generator that each seed runs."""

    X: Any = None
    y: Any = None
    generator: str | None = None
    observed: BoolArray | None = None  # of a series: False where a missing value was filled
    baselines: UserBaselines = ()
    # Of a series: its covariates at each step, its seasons, and those that its dates suggest.
    exog: FloatArray | None = None
    season: Sequence[int] | None = None
    usual_season: Sequence[int] | None = None


class RunResult(NamedTuple):
    scores: Sequence[Score]
    notes: Sequence[str] = ()
    criteria: Mapping[str, Any] = frozendict()  # the keyword-only fields of a ``Comparison``


class Task(ABC):
    metric: str
    lower_is_better = True
    # Parameters that change the problem, so that scores at different values are not comparable.
    problem_parameters: tuple[str, ...] = ()
    # How its file is read, or None if it takes none, and the generators that can replace a file.
    data_kind: DataKind | None = None
    generators: tuple[str, ...] = ()

    @abstractmethod
    def get_parameters(self) -> Parameters:
        """Return the parameters that a study can set."""

    def get_baseline_parameters(self) -> Parameters:
        """Return the parameters that a study can set under ``[rival]``."""
        return {}

    def sample_baseline_settings(
        self, settings: Sequence[Setting], rngs: Iterable[np.random.Generator]
    ) -> list[Setting]:
        """Return the baseline's parameters for each setting, if the study gives none."""
        return [{}] * len(settings)

    def refine_comparison(self, comparison: Comparison) -> Comparison:
        """Adjust a closing table, whose rows come from different settings."""
        return comparison

    @abstractmethod
    def validate_run(self, run: Run, data: Data) -> None:
        """Raise what :meth:`score_run` would for invalid parameters or data, without training."""

    @abstractmethod
    def score_run(self, run: Run, data: Data) -> RunResult:
        """Fit and score the quantum model and its baselines."""


def collect_parameters(
    *functions: Callable[..., object], exclude: Sequence[str] = ()
) -> Parameters:
    """Return the parameters that have defaults. A later function overrides an earlier one."""
    return {
        name: parameter
        for function in functions
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.default is not parameter.empty
        and name not in (*_RESERVED_PARAMETERS, *exclude)
    }
