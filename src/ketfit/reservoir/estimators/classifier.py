"""Classify complete sequences from a reservoir's response to them."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from ketfit._core.arrays import FloatArray, GenericArray, IntArray
from ketfit._core.estimator import (
    CircuitExport,
    Columns,
    Estimator,
    ExportOption,
    ExportRequest,
    Fitted,
    PredictionRequest,
    build_prediction_columns,
    build_probability_columns,
    check_input_features,
)
from ketfit._core.rng import RandomState, check_random_state, resolve_seed
from ketfit._core.schema import Validator
from ketfit._core.validation import (
    as_finite,
    check_integer,
    check_not_masked,
    check_number,
    check_target_present,
)
from ketfit.reservoir.core.classification import fit_ridge_classifier, summarize_sequences
from ketfit.reservoir.core.sequences import Sequences, SequencesLike, as_sequences, is_sequence_list
from ketfit.reservoir.estimators.base import Reservoir, check_reservoir, clone_with_seed
from ketfit.reservoir.estimators.quantum import QuantumReservoir
from ketfit.reservoir.invariants.readouts import check_classifier


class ReservoirClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Label each sequence by ridge regression on a summary of its features.

    The summary is the features' last value, their standard deviation, and their mean over each of
    ``n_segments`` equal segments of the sequence. ``X`` is (sequences, steps), (sequences, steps,
    channels) or a list of sequences of any lengths.

    Parameters
    ----------
    reservoir : QuantumReservoir, CircuitReservoir, EchoStateNetwork or None
        It is cloned, and None is the default quantum reservoir.
    n_segments : int
    alpha : float or None
        The penalty on standardized summaries. None selects it by leave-one-out cross-validation.
    random_state : int, Generator or None
        Seeds the reservoir if its ``random_state`` is None.

    Attributes
    ----------
    classes_, reservoir_, alpha_
    coef_, intercept_ : one row per class, scaled so that their softmax is calibrated

    Examples
    --------
    >>> waves = [np.sin(np.arange(30 + i) * (0.3, 1.0)[i % 2]) for i in range(20)]
    >>> model = ReservoirClassifier(random_state=0).fit(waves, ["slow", "fast"] * 10)
    >>> model.predict([0.9 * np.sin(np.arange(40))]).tolist()
    ['fast']
    """

    export_options = ExportOption.INPUTS | ExportOption.STEPS

    def __init__(
        self,
        reservoir: Reservoir | None = None,
        *,
        n_segments: int = 2,
        alpha: float | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.reservoir = reservoir
        self.n_segments = n_segments
        self.alpha = alpha
        self.random_state = random_state

    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for an invalid parameter, including those of the reservoir."""
        check_integer("n_segments", self.n_segments, maximum=1000)
        if self.alpha is not None:
            check_number("alpha", self.alpha, low=1e-12)
        check_random_state(self.random_state)
        if self.reservoir is not None:
            check_reservoir(self.reservoir)
            self.reservoir.validate_parameters()

    def fit(self, X: SequencesLike, y: ArrayLike) -> Self:
        """``X`` holds several sequences, of any lengths, and ``y`` one label for each."""
        self.validate_parameters()
        sequences, classes, class_indices = as_labeled_sequences(X, y)
        self.__dict__.pop("history_", None)  # train_reservoir sets it after its own fit
        template = QuantumReservoir() if self.reservoir is None else self.reservoir
        reservoir = clone_with_seed(template, resolve_seed(self.random_state)).fit(
            sequences.restore_inputs()
        )
        return self._fit_readout(reservoir, sequences, classes, class_indices)

    def _refit_readout(self, X: SequencesLike, y: ArrayLike) -> None:
        """Fit the readout from the start, keeping ``reservoir_``."""
        self._fit_readout(self.reservoir_, *as_labeled_sequences(X, y))

    def _fit_readout(
        self,
        reservoir: Reservoir,
        sequences: Sequences,
        classes: GenericArray,
        class_indices: IntArray,
    ) -> Self:
        summaries = summarize_sequences(reservoir._compute_features, sequences, self.n_segments)
        self.coef_, self.intercept_, self.alpha_ = fit_ridge_classifier(
            summaries, class_indices, self.alpha
        )
        self.reservoir_: Reservoir = reservoir
        self.classes_: GenericArray = classes
        return self

    def predict_proba(self, X: SequencesLike) -> FloatArray:
        """Return one row per sequence, and one column for each of ``classes_``."""
        check_is_fitted(self, "classes_")
        reservoir = self.reservoir_
        sequences = _as_samples(X)
        check_input_features(reservoir, sequences.steps, sequences.n_channels, reset=False)
        n_segments = self.coef_.shape[1] // reservoir.n_features_out_ - 2  # as it was fitted
        summaries = summarize_sequences(reservoir._compute_features, sequences, n_segments)
        return np.asarray(softmax(summaries @ self.coef_.T + self.intercept_, axis=1))

    def predict(self, X: SequencesLike) -> GenericArray:
        """Return the most probable class of each sequence."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def predict_columns(self, request: PredictionRequest) -> Columns:
        """Return the class and the class probabilities, with each row as one sequence."""
        probabilities = self.predict_proba(request.rows)
        columns = build_prediction_columns(self.classes_[probabilities.argmax(axis=1)])
        return columns | build_probability_columns(self.classes_, probabilities)

    def export_circuits(self, request: ExportRequest) -> CircuitExport:
        """Return the circuits of the fitted reservoir."""
        check_is_fitted(self, "classes_")
        return self.reservoir_.export_circuits(request)

    def _validate_state(self, state: Validator) -> None:
        check_classifier(state, Fitted(Reservoir))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def as_labeled_sequences(
    X: SequencesLike, y: ArrayLike
) -> tuple[Sequences, GenericArray, IntArray]:
    """Return the sequences, the sorted classes, and each sequence's index among them."""
    sequences = _as_samples(X)
    check_target_present(y)
    check_not_masked("y", y)
    labels = column_or_1d(y, warn=True)
    check_classification_targets(labels)
    classes, class_indices = np.unique(labels, return_inverse=True)
    if len(labels) != len(sequences.lengths) or len(classes) < 2:
        raise ValueError(
            f"y must hold one label for each of the {len(sequences.lengths)} sequences, and at "
            f"least two classes; got {len(labels)} labels of {len(classes)} class(es)."
        )
    return sequences, classes, class_indices


def _as_samples(X: SequencesLike) -> Sequences:
    """Like ``as_sequences``, but the rows of a matrix are sequences, and none may be empty."""
    if not is_sequence_list(X):
        X = as_finite("X", X)
        if X.ndim < 2:
            raise ValueError("X must hold several sequences. Reshape your data: pass one as [X].")
        X = X[..., None] if X.ndim == 2 else X
    sequences = as_sequences("X", X)
    if not sequences.lengths.all():
        raise ValueError(f"Sequence {sequences.lengths.argmin()} of X is empty. Remove it.")
    return sequences
