"""Gradient boosting and kernel ridge: their tuning, their budgets and their determinism."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from threadpoolctl import threadpool_limits

from ketfit.evaluation.baselines import tables
from ketfit.evaluation.baselines.table_models import GradientBoosting, KernelRidgeModel
from ketfit.sampling import compare


def create_table(n_rows):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (n_rows, 2))
    return X, np.sin(2 * X[:, 0]) * X[:, 1] + rng.normal(0, 0.1, n_rows)


@pytest.mark.parametrize("n_rows", [80, 400])
def test_cross_validation_agrees_with_refitting_kernel_ridge(n_rows):
    X, y = create_table(n_rows)
    folds = np.arange(n_rows) % 4
    errors = KernelRidgeModel(True, folds, 0)._cross_validate(X, y[:, None], folds, 0.5)
    for alpha, error in list(zip(KernelRidgeModel._ALPHAS, errors, strict=True))[2:]:
        model = KernelRidge(alpha, kernel="rbf", gamma=0.5)
        residuals = cross_val_predict(model, X, y, cv=PredefinedSplit(folds)) - y
        assert error == pytest.approx(np.sum(residuals**2), rel=0.01)


@pytest.mark.parametrize("model_class", [GradientBoosting, KernelRidgeModel])
def test_large_fit_is_accurate_at_any_scale_and_thread_count(model_class):
    X, y = create_table(12_000)
    predictions = []
    for n_threads in (1, 2):
        with threadpool_limits(n_threads):
            model = model_class(True, np.arange(2500) % 4, 0).fit(X[:2500], 1e-6 * y[:2500])
            predictions.append(1e6 * model.predict(X[2500:]))
    assert (predictions[0] == predictions[1]).all()
    assert np.std(predictions[0] - y[2500:]) < 0.16


def test_tuning_keeps_copies_together():
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(100), 5)
    result = compare(rng.normal(size=(100, 5))[rows], rng.normal(size=100)[rows], random_state=0)
    values = {score.model: score.value for score in result.comparison.scores}
    for name in ("gradient boosting", "kernel ridge"):  # memorizing would cost 15% or more
        assert values[name] < 1.07 * values["always the mean"]


@pytest.mark.parametrize("layout", ["sparse", "memory-mapped"])
def test_budget_bounds_rows_and_columns_and_is_stated(layout, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_MAX_STORED_VALUES", 1000)
    monkeypatch.setattr(GradientBoosting, "max_columns", 5)
    monkeypatch.setattr(KernelRidgeModel, "max_columns", 5)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 40)) * (rng.random((2000, 40)) < 0.5)
    y = np.tanh(3 * X[:, 30])
    np.save(tmp_path / "X.npy", X)
    X = sparse.csr_matrix(X) if layout == "sparse" else np.load(tmp_path / "X.npy", mmap_mode="r")
    comparison = compare(X, y, repeats=1, random_state=0).comparison
    budgets = [note for note in comparison.notes if note.startswith("Budget")]
    assert len(budgets) == 2
    assert all("1,000 of 1,500 training rows, 5 of 40 features" in note for note in budgets)
    assert comparison.winner.model == "gradient boosting"
    assert comparison.winner.details["rows fitted"] == 1000
