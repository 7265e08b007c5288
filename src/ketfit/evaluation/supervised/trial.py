"""One repeat of a comparison: every model fitted and scored on one split."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from ketfit._core.arrays import GenericArray, IntArray
from ketfit._core.estimator import Estimator
from ketfit.evaluation.baselines import Baseline, clone_baseline, select_baselines
from ketfit.evaluation.scores import Score
from ketfit.evaluation.supervised.copies import Matrix
from ketfit.evaluation.supervised.metrics import Scorer, predict_constant, predict_rows
from ketfit.evaluation.supervised.splits import Holdout
from ketfit.evaluation.timing import time_fit

ROWS_KEY = "rows fitted"
_TIMING_KEY = "fit ms"
_MAX_MESSAGE_LENGTH = 200


@dataclass(frozen=True)
class FitResult:
    """A fitted model, its held-out score and the duration of its fit."""

    model: BaseEstimator
    score: Score
    seconds: float


@dataclass(frozen=True)
class ModelSpec:
    """An unfitted model, and how to fit and score it.

    Attributes
    ----------
    rows : array or None
        The indices of the training rows that it is fitted on. None selects all of them.
    describe : callable
        Returns notes on the result.
    warm : bool
        Whether a short first fit is timed again, because it may include imports.
    predicts_argmax : bool
        Whether its class scores give its labels, which saves a pass over the test rows.
    """

    model: BaseEstimator
    rows: IntArray | None = None
    describe: Callable[[FitResult], list[str]] = lambda result: []
    warm: bool = False
    predicts_argmax: bool = False


# What a baseline's ``create`` returns. None omits the row.
type BaselineModel = ModelSpec | BaseEstimator | None


@dataclass
class Trial:
    """The data of one split, and the rows that have been scored on it."""

    holdout: Holdout
    X_train: Matrix
    X_test: Matrix
    seed: int
    is_first: bool
    # Called with a model's name, and the fraction of this trial's models that precede it.
    report_progress: Callable[[str, float], None]
    user_baselines: Mapping[str, BaseEstimator]
    scores: dict[str, Score] = field(default_factory=dict)
    predictions: dict[str, GenericArray] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.y_train = self.holdout.y[self.holdout.train]
        self.scorer = Scorer(self.holdout)

    def fit_quantum_model(self, name: str, model: Estimator) -> FitResult:
        self.report_progress(name, 0)
        return self._fit_model(name, ModelSpec(model, warm=True), quantum=True)

    def score_model(
        self, name: str, spec: ModelSpec, seconds: float, *, quantum: bool
    ) -> FitResult:
        """Add the row of a model that is already fitted."""
        prediction = predict_rows(spec.model, self.X_test, spec.predicts_argmax)
        score = self.scorer.score_prediction(name, quantum, prediction)
        n_rows = len(self.y_train if spec.rows is None else spec.rows)
        self.predictions[name] = prediction.values
        self.scores[name] = replace(
            score,
            details={**score.details, ROWS_KEY: n_rows, _TIMING_KEY: round(1e3 * seconds, 1)},
            timing_keys=(_TIMING_KEY,),
            converged=bool(getattr(spec.model, "converged_", True)),
        )
        if not math.isfinite(score.value):
            self.failures[name] = "its predictions are not finite"
        return FitResult(spec.model, self.scores[name], seconds)

    def fit_baselines[Context](
        self, table: Iterable[Baseline[Context, BaselineModel]], context: Context
    ) -> None:
        """Add the rows of ``table``, of the user's baselines and of the constant model."""
        factories: dict[str, Callable[[], BaselineModel]] = {
            baseline.name: partial(baseline.create, context)
            for baseline in select_baselines(table, context)
        }
        for name, estimator in self.user_baselines.items():
            factories[name] = partial(clone_baseline, estimator, self.seed)
        for index, (name, create) in enumerate(factories.items(), 1):
            self.report_progress(name, index / (len(factories) + 1))
            try:
                self._fit_baseline(name, create())
            except Exception as error:  # the other rows are still a result
                message = " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH].rstrip(".")
                self.failures[name] = f"it raised {type(error).__name__}: {message}"
                self.scores[name] = self.scorer.score_failure(name)
        name, prediction = predict_constant(self.holdout)
        self.predictions[name] = prediction.values
        self.scores[name] = self.scorer.score_prediction(name, False, prediction)

    def _fit_baseline(self, name: str, model: BaselineModel) -> None:
        if model is None:
            return
        spec = model if isinstance(model, ModelSpec) else ModelSpec(model)
        with warnings.catch_warnings(record=True, action="always") as caught_warnings:
            result = self._fit_model(name, spec, quantum=False)
        if any(issubclass(warning.category, ConvergenceWarning) for warning in caught_warnings):
            self.scores[name] = replace(result.score, converged=False)
        self.notes += spec.describe(result)

    def _fit_model(self, name: str, spec: ModelSpec, *, quantum: bool) -> FitResult:
        X = self.X_train if spec.rows is None else self.X_train[spec.rows]
        y = self.y_train if spec.rows is None else self.y_train[spec.rows]
        if name in self.user_baselines:  # it may modify its input
            X = X.copy()
            y = y.copy()
        seconds = time_fit(spec.model, X, y, warm=spec.warm and self.is_first)
        return self.score_model(name, spec, seconds, quantum=quantum)
