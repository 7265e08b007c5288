"""The metrics against scikit-learn's, and the folds' standard error against simulation."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, RidgeClassifier

from ketfit.evaluation.supervised.metrics import Prediction, Scorer, predict_rows
from ketfit.evaluation.supervised.splits import Holdout


def score_all_rows(task, y, prediction):
    rows = np.arange(len(y))
    return Scorer(Holdout(task, y, rows, rows)).score_prediction("model", False, prediction)


@pytest.mark.parametrize("weights", [[0.9, 0.1], [0.6, 0.3, 0.1]])
def test_classification_metrics(weights):
    X, y = make_classification(
        450, n_informative=4, n_classes=len(weights), weights=weights, random_state=0
    )
    model = LogisticRegression().fit(X, y)
    score = score_all_rows("classification", y, predict_rows(model, X))
    probabilities = model.predict_proba(X)
    assert score.value == pytest.approx(metrics.balanced_accuracy_score(y, model.predict(X)))
    assert score.parts.mean() == pytest.approx(score.value)
    assert score.details == pytest.approx(
        {
            "accuracy": model.score(X, y),
            "log loss": metrics.log_loss(y, probabilities),
            "AUC": metrics.roc_auc_score(np.eye(len(weights))[y], probabilities),
        }
    )


def test_decision_scores_give_an_auc_and_no_log_loss():
    X, y = make_classification(200, random_state=0)
    model = RidgeClassifier().fit(X, y)
    details = score_all_rows("classification", y, predict_rows(model, X)).details
    assert details["log loss"] is None
    assert details["AUC"] == pytest.approx(metrics.roc_auc_score(y, model.decision_function(X)))


def test_a_class_that_was_not_trained_on_counts_as_missed():
    y = np.array(list("aabbcc"))
    prediction = Prediction(y[[0, 0, 2, 2, 2, 2]], y[[0, 2]], np.eye(2)[[0, 0, 1, 1, 1, 1]], True)
    score = score_all_rows("classification", y, prediction)
    assert score.value == pytest.approx(2 / 3)
    assert score.details["AUC"] == pytest.approx((1 + 0.75 + 0.5) / 3)
    assert score.details["log loss"] == pytest.approx(-np.log(1e-15) / 3)


def test_regression_metrics():
    y, values = np.random.default_rng(0).normal(size=(2, 450))
    score = score_all_rows("regression", y, Prediction(values))
    assert score.value == pytest.approx(metrics.root_mean_squared_error(y, values))
    assert score.parts.mean() == pytest.approx(score.value)
    assert score.details == pytest.approx(
        {"MAE": metrics.mean_absolute_error(y, values), "R²": metrics.r2_score(y, values)}
    )


def test_standard_error_of_balanced_accuracy_matches_its_spread():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1], [270, 30])
    scores = [
        score_all_rows("classification", y, Prediction(y ^ (rng.random(300) < 0.1 + 0.3 * y)))
        for _ in range(400)
    ]
    spread = np.std([score.value for score in scores])
    assert np.mean([score.standard_error for score in scores]) == pytest.approx(spread, rel=0.15)
