"""The models of ``compare``: how each is created and fitted for a split, and its rows."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning

from ketfit._core.arrays import FloatArray
from ketfit._core.rng import create_rng
from ketfit.evaluation.baselines import clone_baseline
from ketfit.evaluation.scores import Score
from ketfit.evaluation.timing import time_call
from ketfit.evaluation.uncertainty import compute_fold_values
from ketfit.markov.baselines import ABLATION_NAME, SPLIT_ABLATION_NAME, ModelSpec
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.estimators.base import SequenceModel
from ketfit.markov.estimators.hidden_state import HiddenStateModel
from ketfit.markov.holdout import SequenceSplit
from ketfit.markov.selection import select_size

# The name of each quantum model, and that of its ablation.
ABLATIONS = {"quantum": ABLATION_NAME, "split quantum": SPLIT_ABLATION_NAME}

_SHOT_STREAM = 301
# The iterations of a fit's last stage times the training symbols, for both sides alike.
_MAX_TRAINING_STEPS = 10**8
_MIN_ITERATIONS = 50


def format_shot_name(name: str, shots: int) -> str:
    return f"{name}, {shots:,} shots"


def get_iteration_limit(split: SequenceSplit) -> int:
    return max(_MAX_TRAINING_STEPS // split.train.n_observed, _MIN_ITERATIONS)


@dataclass(frozen=True)
class Repeat:
    """One split, and by name its fitted models, their scores and notes.

    ``probabilities`` holds each quantum model's exact probability of each held-out symbol.
    """

    seed: int
    split: SequenceSplit
    models: dict[str, SequenceModel] = field(default_factory=dict)
    probabilities: dict[str, FloatArray] = field(default_factory=dict)
    scores: list[Score] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_quantum_model(self, name: str, spec: ModelSpec, tokens: str | None, shots: int) -> None:
        """Fit a quantum model, and add its exact row and its row with shots."""
        model, seconds = time_call(partial(self._fit_spec, spec, tokens))
        self.probabilities[name] = self._compute_probabilities(model)
        score = replace(
            self._score_model(name, model, self.probabilities[name], seconds),
            quantum=True,
            ablation=ABLATIONS[name],
            unused=model.get_params()["n_states"] == 1,
        )
        shot_name = format_shot_name(name, shots)
        bits = self.compute_shot_bits(name, shots)
        shot_score = replace(
            score,
            model=shot_name,
            value=float(bits.mean()),
            parts=compute_fold_values(bits, self.split.folds),
            stable_name=f"{name}, with shots",
        )
        self.models.update({name: model, shot_name: model})
        self.scores.extend([replace(score, ideal=True), shot_score])
        self.notes.extend(_describe_convergence(name, model))

    def add_baseline(self, name: str, spec: ModelSpec | BaseEstimator, tokens: str | None) -> None:
        """Fit an entry of the table or a user's estimator. If it raises, its score is NaN."""
        fit = self._fit_spec if isinstance(spec, ModelSpec) else self._fit_user_model
        try:
            model, seconds = time_call(partial(fit, spec, tokens))
            score = self._score_model(name, model, self._compute_probabilities(model), seconds)
        except Exception as error:
            self.scores.append(Score(name, False, np.nan))
            self.notes.append(f"{name} failed: {type(error).__name__}: {error}")
            return
        self.models[name] = model
        self.scores.append(score)
        self.notes.extend(_describe_convergence(name, model))

    def compute_shot_bits(self, name: str, shots: int) -> FloatArray:
        rng = create_rng(self.seed, _SHOT_STREAM, list(ABLATIONS).index(name))
        estimates = self.split.estimate_probabilities(self.probabilities[name], shots, rng)
        return self.split.compute_bits(estimates)

    def _fit_spec(self, spec: ModelSpec, tokens: str | None) -> SequenceModel:
        model: SequenceModel = clone(spec.model)
        model.set_params(tokens=tokens, symbols=self.split.symbols.tolist(), random_state=self.seed)
        if isinstance(model, HiddenStateModel):
            model.set_params(max_iter=min(model.max_iter, get_iteration_limit(self.split)))
        # _describe_convergence reports non-convergence as a note.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            if spec.size_grid:
                return select_size(model, self.split.train, fraction=0.2, **spec.size_grid).model
            return model.fit(self.split.train)

    def _fit_user_model(self, estimator: BaseEstimator, tokens: str | None) -> BaseEstimator:
        model = clone_baseline(estimator, self.seed)
        if isinstance(model, SequenceModel):
            model.set_params(tokens=model.tokens or tokens, symbols=self.split.symbols.tolist())
        model.fit(self._convert_sequences(model, self.split.train))
        return model

    def _convert_sequences(
        self, model: BaseEstimator, data: EncodedSequences
    ) -> EncodedSequences | list[list[object]]:
        """Return lists of labels, with None for a missing step, unless the model takes codes."""
        if isinstance(model, SequenceModel):
            return data
        labels = np.append(self.split.symbols.astype(object), np.array([None]))[data.codes].tolist()
        return [labels[start:end] for start, end in pairwise([0, *data.lengths.cumsum()])]

    def _compute_probabilities(self, model: BaseEstimator) -> FloatArray:
        test = self.split.test
        values = np.concatenate(model.log_probabilities(self._convert_sequences(model, test)))
        if values.shape != test.codes.shape or not (values[test.observed_mask] <= 1e-9).all():
            raise ValueError(
                "log_probabilities must return, for each sequence, one number of at most 0 per step"
            )
        return np.exp(values[self.split.scored_mask])

    def _score_model(
        self, name: str, model: BaseEstimator, probabilities: FloatArray, seconds: float
    ) -> Score:
        bits = self.split.compute_bits(probabilities)
        details: Mapping[str, float | None] = {
            "states": getattr(model, "_memory_size", None),
            "parameters": getattr(model, "n_parameters_", None),
            "seconds": seconds,
        }
        return Score(
            name,
            False,
            float(bits.mean()),
            compute_fold_values(bits, self.split.folds),
            details,
            timing_keys=("seconds",),
            converged=not _describe_convergence(name, model),
        )


def _describe_convergence(name: str, model: BaseEstimator) -> list[str]:
    if isinstance(model, HiddenStateModel) and model._failed_to_converge:
        return [f"{name} had not converged after {model.n_iter_} iterations."]
    return []
