"""The scores of predictions on the test rows of a split."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator
lazy import pandas as pd

from ketfit._core.arrays import FloatArray, GenericArray, IntArray
from ketfit.evaluation.scores import Detail, Score
from ketfit.evaluation.supervised.copies import Matrix
from ketfit.evaluation.supervised.splits import Holdout
from ketfit.evaluation.uncertainty import compute_fold_values

CONTROL_METRIC = "AUC"

_MIN_PROBABILITY = 1e-15
# With more rows times classes, only the predicted labels are scored.
_MAX_CLASS_SCORES = 5 * 10**7


class Prediction(NamedTuple):
    """The predicted ``values``, and for a classifier one score per row and each of ``classes``."""

    values: GenericArray
    classes: GenericArray | None = None
    class_scores: FloatArray | None = None
    has_probabilities: bool = False


def predict_rows(model: BaseEstimator, X: Matrix, predicts_argmax: bool = False) -> Prediction:
    """Apply a fitted model. With ``predicts_argmax``, its class scores give the labels too."""
    classes = getattr(model, "classes_", None)
    has_probabilities = hasattr(model, "predict_proba")
    method = getattr(model, "predict_proba" if has_probabilities else "decision_function", None)
    if classes is None or method is None or X.shape[0] * len(classes) > _MAX_CLASS_SCORES:
        return Prediction(np.asarray(model.predict(X)).reshape(X.shape[0]))
    classes = np.asarray(classes)
    scores = np.asarray(method(X), np.float64).reshape(X.shape[0], -1)
    if scores.shape[1] == 1:
        scores = np.hstack([1 - scores if has_probabilities else -scores, scores])
    values = classes[scores.argmax(axis=1)] if predicts_argmax else model.predict(X)
    values = np.asarray(values).reshape(X.shape[0])
    if scores.shape[1] != len(classes):  # such as one score for each pair of classes
        return Prediction(values)
    return Prediction(values, classes, scores, has_probabilities)


def predict_constant(holdout: Holdout) -> tuple[str, Prediction]:
    """Return the name and the test predictions of the best model that uses no feature."""
    targets = holdout.y[holdout.train]
    n_test = len(holdout.test)
    if holdout.is_regression:
        return "always the mean", Prediction(np.full(n_test, targets.mean()))
    labels, counts = np.unique(targets, return_counts=True)
    values = np.repeat(labels[[counts.argmax()]], n_test)
    probabilities = np.broadcast_to(counts / len(targets), (n_test, len(labels)))
    if probabilities.size > _MAX_CLASS_SCORES:
        return "always the commonest", Prediction(values)
    return "always the commonest", Prediction(values, labels, probabilities, True)


@dataclass(frozen=True)
class Scorer:
    holdout: Holdout

    def score_prediction(self, model: str, quantum: bool, prediction: Prediction) -> Score:
        """Score the test rows, in total and by fold. An invalid prediction scores NaN."""
        compute = self._score_numbers if self.holdout.is_regression else self._score_classes
        with np.errstate(over="ignore", invalid="ignore"):
            value, row_values, details = compute(prediction)
            parts = compute_fold_values(row_values, self.holdout.test_folds)
        if not np.isfinite(value):
            return self.score_failure(model, quantum)
        if np.ptp(row_values) == 0:  # rounding in the mean would give a standard error of 1e-18
            parts[:] = value
        return Score(model, quantum, value, parts, details)

    def score_failure(self, model: str, quantum: bool = False) -> Score:
        parts = np.full(len(np.unique(self.holdout.test_folds)), np.nan)
        return Score(model, quantum, np.nan, parts)

    def compute_min_standard_error(self) -> float:
        """Return the root mean square, over the classes, of what one group adds to the metric."""
        if self.holdout.is_regression:
            return 0.0
        classes = self._test_classes[0]
        if (groups := self.holdout.groups) is not None:
            classes = np.unique(np.c_[classes, groups[self.holdout.test]], axis=0)[:, 0]
        counts = np.bincount(classes)
        return float(np.sqrt(np.mean(1.0 / counts**2)) / len(counts))

    @cached_property
    def _actual(self) -> GenericArray:
        return np.asarray(self.holdout.y[self.holdout.test])

    @cached_property
    def _test_classes(self) -> tuple[IntArray, GenericArray]:
        """Each test row's index among the held-out classes, and those classes."""
        return tuple(pd.factorize(self._actual, sort=True))

    def _score_numbers(self, prediction: Prediction) -> tuple[float, FloatArray, dict[str, Detail]]:
        errors = np.asarray(prediction.values, np.float64) - self._actual
        squares = errors**2
        rmse = float(np.sqrt(squares.mean()))
        variance = self._actual.var()
        details: dict[str, Detail] = {
            "MAE": float(np.abs(errors).mean()),
            "R²": float(1 - squares.mean() / variance) if np.ptp(self._actual) else None,
        }
        # A first-order expansion of the square root keeps the rows' mean equal to the RMSE.
        return rmse, (rmse + squares / rmse) / 2 if rmse else squares, details

    def _score_classes(self, prediction: Prediction) -> tuple[float, FloatArray, dict[str, Detail]]:
        classes = self._test_classes[0]
        correct_mask = prediction.values == self._actual
        counts = np.bincount(classes)
        recalls = np.bincount(classes, correct_mask) / counts
        value = float(recalls.mean())
        details: dict[str, Detail] = {
            "accuracy": float(correct_mask.mean()),
            "log loss": None,
            CONTROL_METRIC: None,
        }
        if prediction.values.dtype.kind == "f" and np.isnan(prediction.values).any():
            value = np.nan
        if prediction.class_scores is not None:
            if np.isnan(prediction.class_scores).any():
                value = np.nan
            details |= self._score_class_scores(prediction.class_scores, prediction)
        # Each row's influence on the mean of the recalls.
        weights = len(classes) / (len(counts) * counts)
        return value, value + weights[classes] * (correct_mask - recalls[classes]), details

    def _score_class_scores(self, scores: FloatArray, prediction: Prediction) -> dict[str, Detail]:
        classes, labels = self._test_classes
        columns = pd.Index(prediction.classes).get_indexer(labels)  # -1 if not trained on
        details: dict[str, Detail] = {}
        if prediction.has_probabilities:
            row_columns = columns[classes]
            probabilities = scores[np.arange(len(classes)), row_columns] * (row_columns >= 0)
            details["log loss"] = float(-np.log(probabilities.clip(_MIN_PROBABILITY)).mean())
        if len(labels) > 1:
            is_binary = scores.shape[1] == len(labels) == 2 and columns.min() >= 0
            areas = [
                _compute_auc(scores[:, column], classes == index) if column >= 0 else 0.5
                for index, column in list(enumerate(columns))[int(is_binary) :]
            ]
            details[CONTROL_METRIC] = float(np.mean(areas))
        return details


def _compute_auc(scores: FloatArray, positive_mask: GenericArray) -> float:
    """Return the Mann-Whitney statistic, without the 2 ms of ``roc_auc_score``'s validation."""
    n_positive = int(positive_mask.sum())
    mean_rank = rankdata(scores)[positive_mask].mean()
    return float((mean_rank - (n_positive + 1) / 2) / (len(scores) - n_positive))
