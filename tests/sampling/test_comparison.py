import numpy as np
import pytest
import sklearn
from scipy import sparse
from sklearn.linear_model import Lasso

from ketfit._core.errors import ParameterError
from ketfit.evaluation.baselines import Baseline
from ketfit.evaluation.supervised.trial import ModelSpec
from ketfit.sampling import comparison

X = np.random.default_rng(0).normal(size=(200, 2))
Y = X @ [1.0, 2.0]


def test_a_table_entry_becomes_a_row(monkeypatch):
    spec = ModelSpec(Lasso(1e-3, max_iter=1, tol=0), np.arange(50))
    monkeypatch.setattr(comparison, "BASELINES", [Baseline("lasso", lambda _: spec)])
    result = comparison.compare(X, Y, random_state=0).comparison
    _, lasso, constant = result.scores
    assert (lasso.model, lasso.quantum, lasso.details["rows fitted"]) == ("lasso", False, 50)
    assert lasso.value < constant.value / 3
    assert result.notes == ["Stopped before it converged: lasso."]


def test_sparse_classification_works_with_pandas_output():
    with sklearn.config_context(transform_output="pandas"):
        result = comparison.compare(
            sparse.csr_array(X), Y > 0, "classification", repeats=1, random_state=0
        )
    scores = {score.model: score.value for score in result.comparison.scores}
    assert (
        min(scores[name] for name in ("logistic regression", "gradient boosting", "kernel ridge"))
        > 0.85
    )


def test_preparation_validates_and_fits_nothing(monkeypatch):
    monkeypatch.delattr(comparison.QuantumInspiredRegressor, "fit")
    options = {"test_size": 0.25, "random_state": 0}
    prepared = comparison.prepare_comparison(X, Y, "regression", **options)
    assert len(prepared.holdout.test) == 50
    with pytest.raises(ParameterError, match="rank"):
        comparison.prepare_comparison(X, Y, "regression", rank=0, **options)
    with pytest.raises(ValueError, match="y is continuous"):
        comparison.prepare_comparison(X, Y, "classification", **options)
