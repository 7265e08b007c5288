"""Classification of entire sequences, with one model per class."""

from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, clone
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.errors import ParameterError
from ketfit._core.estimator import (
    CircuitExport,
    Columns,
    Estimator,
    ExportOption,
    ExportRequest,
    Fitted,
    InputKind,
    PredictionRequest,
    build_probability_columns,
)
from ketfit._core.parallel.threads import check_n_jobs
from ketfit._core.rng import RandomState, check_random_state, create_rng, resolve_seed
from ketfit._core.schema import Validator
from ketfit._core.validation import check_choice, check_not_masked, check_target_present
from ketfit.markov.core.encoding.encoder import Sequences
from ketfit.markov.estimators.base import SequenceModel
from ketfit.markov.estimators.invariants import check_classifier
from ketfit.markov.estimators.operators import OperatorModel, export_models
from ketfit.markov.estimators.quantum import HiddenQuantumMarkovModel


class SequenceClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Bayes' rule over one sequence model per class: p(c | x) is proportional to p(c) p_c(x).

    Parameters
    ----------
    estimator : a sequence model or None
        Cloned for each class. All clones share one alphabet. None is a quantum model with four
        states and two operators per symbol.
    priors : {"empirical", "uniform"}
    tokens, n_jobs, random_state
        If given, they replace the estimator's own.

    Attributes
    ----------
    classes_, class_prior_ : arrays
    estimators_ : list, in the order of ``classes_``

    Examples
    --------
    >>> sequences, labels = ["abababab", "babababa", "aaaabbbb", "bbbbaaaa"], ["x", "x", "y", "y"]
    >>> from ketfit import NGramModel
    >>> classifier = SequenceClassifier(NGramModel(2), tokens="characters").fit(sequences, labels)
    >>> classifier.predict(["ababa", "aaabb"]).tolist()
    ['x', 'y']
    """

    input_kind = InputKind.SEQUENCES
    export_options = ExportOption.STEPS

    def __init__(
        self,
        estimator: SequenceModel | None = None,
        *,
        priors: str = "empirical",
        tokens: str | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.estimator = estimator
        self.priors = priors
        self.tokens = tokens
        self.n_jobs = n_jobs
        self.random_state = random_state

    def validate_parameters(self) -> None:
        check_choice("priors", self.priors, ("empirical", "uniform"))
        check_n_jobs(self.n_jobs)
        check_random_state(self.random_state)
        if not isinstance(self.estimator, SequenceModel | None):
            raise ParameterError(
                f"estimator must be a sequence model or None, got {self.estimator!r}.", "estimator"
            )
        self._create_template().validate_parameters()

    def fit(self, sequences: Sequences, y: ArrayLike) -> Self:
        """Fit one model per class. ``y`` holds one label per sequence."""
        self.validate_parameters()
        check_target_present(y)
        check_not_masked("y", y)
        template = self._create_template()
        data, symbols = template._encode_training_data(sequences)
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        if len(labels) != len(data.lengths):
            raise ValueError(f"There are {len(data.lengths)} sequences but {len(labels)} labels.")
        classes, class_indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
        seed = resolve_seed(
            template.random_state if self.random_state is None else self.random_state
        )
        models: list[SequenceModel] = []
        for index, label in enumerate(classes.tolist()):
            class_data = data.take_sequences(np.flatnonzero(class_indices == index))
            if not class_data.n_observed:
                raise ValueError(f"Class {label!r} has no symbols. Remove it or give it some.")
            class_seed = int(create_rng(seed, index).integers(2**63))
            model = clone(template).set_params(symbols=symbols.tolist(), random_state=class_seed)
            models.append(model.fit(class_data))
        weights = counts if self.priors == "empirical" else np.ones_like(counts)
        self.classes_ = classes
        self.class_prior_ = weights / weights.sum()
        self.estimators_ = models
        return self

    def predict_log_proba(self, sequences: Sequences) -> FloatArray:
        """Return the natural logarithm of ``predict_proba``, which does not underflow."""
        check_is_fitted(self, "estimators_")
        data = self.estimators_[0]._encode_sequences(sequences)
        scores = np.array([model.score_samples(data) for model in self.estimators_])
        scores += np.log(self.class_prior_)[:, None]
        max_scores = scores.max(axis=0)
        if max_scores.min() == -np.inf:
            raise ValueError(
                f"Sequence {max_scores.argmin()} is impossible in every class. Raise smoothing."
            )
        scores -= max_scores
        return np.asarray(scores - np.log(np.exp(scores).sum(axis=0))).T.copy()

    def predict_proba(self, sequences: Sequences) -> FloatArray:
        """Return probabilities of shape (sequences, classes), in the order of ``classes_``."""
        return np.exp(self.predict_log_proba(sequences))

    def predict(self, sequences: Sequences) -> GenericArray:
        """Return the most probable class of each sequence."""
        class_indices = self.predict_log_proba(sequences).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def predict_columns(self, request: PredictionRequest) -> Columns:
        log_probabilities = self.predict_log_proba(
            self.estimators_[0]._parse_symbols(request.sequences)
        )
        probability_columns = build_probability_columns(self.classes_, np.exp(log_probabilities))
        return {"prediction": self.classes_[log_probabilities.argmax(axis=1)]} | probability_columns

    def export_circuits(self, request: ExportRequest) -> CircuitExport:
        if not isinstance(self.estimators_[0], OperatorModel):
            return super().export_circuits(request)
        return export_models(cast(list[OperatorModel], self.estimators_), request)

    def _validate_state(self, state: Validator) -> None:
        check_classifier(state, Fitted(SequenceModel))

    def _create_template(self) -> SequenceModel:
        """Return the unfitted model of each class, with this classifier's overrides."""
        template: SequenceModel = (
            HiddenQuantumMarkovModel(4, 2) if self.estimator is None else clone(self.estimator)
        )
        for name in {"tokens", "n_jobs"} & set(template.get_params()):
            if getattr(self, name) is not None:
                setattr(template, name, getattr(self, name))
        return template

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        tags.input_tags.allow_nan = True
        return tags
