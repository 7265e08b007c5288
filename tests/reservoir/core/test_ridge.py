"""The ridge solver, from each representation of the data, against scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from ketfit.reservoir.core.forecasting.rolling import compute_origins, fit_rolling_ridge
from ketfit.reservoir.core.ridge import RidgeProblem, RowDecomposition, extend_factor

RNG = np.random.default_rng(0)
X = 3 + RNG.normal(size=(60, 5))
Y = X @ RNG.normal(size=(5, 2)) + RNG.normal(size=(60, 2))


def build_from_factor(features, targets, is_noisy=False):
    size = 1 + features.shape[1] + targets.shape[1]
    rows = np.arange(len(features))
    factor = extend_factor(np.zeros((size, size)), features, targets, rows, is_noisy)
    return RidgeProblem.from_factor(factor, features.shape[1])


def build_from_cholesky(features, targets):
    return build_from_factor(features, targets, is_noisy=True)


def build_from_gram(features, targets):
    centered = features - features.mean(axis=0)
    means = (features.mean(axis=0), targets.mean(axis=0))
    return RidgeProblem.from_gram(centered.T @ centered, centered.T @ targets, *means)


def build_from_rows(features, targets):
    return RowDecomposition(features).build_problem(targets)


@pytest.mark.parametrize("n_rows", [4, 60])
@pytest.mark.parametrize(
    "build_problem", [build_from_factor, build_from_cholesky, build_from_gram, build_from_rows]
)
def test_every_representation_gives_the_ridge_solution(build_problem, n_rows):
    penalties = np.array([0.1, 20.0])
    coef, intercept = build_problem(X[:n_rows], Y[:n_rows]).solve_ridge(penalties)
    expected = Ridge(penalties).fit(X[:n_rows], Y[:n_rows])
    assert_allclose(coef.T, expected.coef_, atol=1e-10)
    assert_allclose(intercept, expected.intercept_, atol=1e-10)


@pytest.mark.parametrize("build_problem", [build_from_factor, build_from_rows])
def test_a_direction_that_the_gram_matrix_would_lose_is_recovered(build_problem):
    features = np.column_stack([X[:, 0], X[:, 0] + 1e-10 * X[:, 1]])
    coef, intercept = build_problem(features, X[:, 1:2]).solve_truncated(1e-12)
    assert_allclose(features @ coef + intercept, X[:, 1:2], atol=1e-3)


def test_leave_one_out_predictions_match_refitting():
    penalties = np.array([0.1, 20.0])
    predictions = RowDecomposition(X).predict_leave_one_out(Y, penalties)
    expected = [cross_val_predict(Ridge(penalty), X, Y, cv=LeaveOneOut()) for penalty in penalties]
    assert_allclose(predictions, expected, atol=1e-10)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_rolling_fit_uses_only_the_rows_before_each_origin(fit_intercept):
    origins = compute_origins(len(X))
    fit = fit_rolling_ridge(X, Y[:, :1], origins, np.array([2.0]), fit_intercept=fit_intercept)
    for origin, coef in zip(origins, fit.coefs, strict=True):
        expected = Ridge(2.0, fit_intercept=fit_intercept).fit(X[:origin], Y[:origin, 0])
        assert_allclose(coef, [*expected.coef_, expected.intercept_], atol=1e-10)
