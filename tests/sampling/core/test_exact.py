import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from benchmarks.sampling import problems
from benchmarks.sampling.problems import compute_squared_error
from ketfit import QuantumInspiredRegressor
from ketfit.sampling import solve
from ketfit.sampling.core.solvers import exact


@pytest.mark.parametrize("shape", [(200, 12), (20, 50)])
@pytest.mark.parametrize("alpha", [0, 2.0])
@pytest.mark.parametrize("iterative", [False, True])
def test_exact_solution_has_minimum_norm(shape, alpha, iterative, monkeypatch):
    if iterative:
        monkeypatch.setattr(exact, "MAX_GRAM_SIZE", 0)
        monkeypatch.setattr(exact, "_MAX_COPIED_ENTRIES", 0)
    X, y = problems.generate_low_rank_table(*shape, [3, 2, 1], noise=0)
    stacked = np.vstack([X, np.sqrt(alpha) * np.eye(shape[1])])
    expected = np.linalg.pinv(stacked, 1e-10)[:, : len(y)] @ y
    assert_allclose(solve(X, y, alpha=alpha).to_array(), expected, atol=1e-8)
    X = X * np.logspace(-1, 1, shape[1]) + 3
    model = QuantumInspiredRegressor(alpha=1.0, standardize=True)
    oracle = Ridge(1.0)
    assert_allclose(model.fit(X, y).coef_, oracle.fit(X, y).coef_, atol=1e-6)


@pytest.mark.parametrize("shape", [(400, 60), (30, 80)])
@pytest.mark.parametrize("alpha", [0, 2.0])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("n_steps", [0, 2000])
def test_sparse_solvers_match_the_pseudo_inverse(shape, alpha, standardize, n_steps, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) * (rng.random(shape) < 0.2)
    Y = rng.normal(size=(shape[0], 2))
    X[:, 0] += 1e5
    X[:, 1] = 7
    X[:, 2] = 0
    X[:, 3] = 3 * X[:, 4]
    monkeypatch.setattr(exact, "_count_break_even_steps", lambda matrix: n_steps)
    monkeypatch.setattr(exact, "_MAX_COPIED_ENTRIES", 1e9 * (not n_steps))
    monkeypatch.setattr(exact, "_solve_by_lsqr", None)
    monkeypatch.setattr(exact, "_fit_in_basis", None)
    if n_steps:  # conjugate gradients must not fall back to another solver
        monkeypatch.setattr(exact, "MAX_GRAM_SIZE", 0)
    model = QuantumInspiredRegressor(alpha=alpha, standardize=standardize)
    model.fit(sparse.csr_array(X), Y)
    units = np.where(X.std(axis=0) > 0, X.std(axis=0), 1) ** (standardize and not alpha)
    stacked = np.vstack([(X - X.mean(axis=0)) / units, np.sqrt(alpha) * np.eye(shape[1])])
    expected = np.linalg.pinv(stacked, 1e-9)[:, : len(Y)] @ (Y - Y.mean(axis=0))
    assert_allclose(model.coef_, expected.T / units, atol=1e-6)
    assert_allclose(model.predict(X).mean(axis=0), Y.mean(axis=0), atol=1e-6)


def test_a_weak_sparse_direction_is_not_lost():
    rng = np.random.default_rng(0)
    X = sparse.random_array((3000, 600), density=0.02, rng=rng).toarray()
    hidden = rng.normal(size=3000) * (X[:, 0] != 0)
    X[:, 1] = X[:, 0] + 1e-4 * hidden
    y = hidden + X @ rng.normal(size=600)
    model = QuantumInspiredRegressor().fit(sparse.csr_array(X), y)
    assert compute_squared_error(model, X, y) < 1e-6 * np.mean(hidden**2)


@pytest.mark.parametrize("shape", [(300, 20), (40, 100), (1100, 1030)])
def test_exact_rank_is_principal_components(shape):
    X, y = problems.generate_low_rank_table(*shape, [3, 2, 1])
    settings = {"rank": 2, "alpha": 5.0, "method": "exact", "standardize": False}
    oracle = make_pipeline(PCA(2, random_state=0), Ridge(5.0)).fit(X + 4, y)
    model = QuantumInspiredRegressor(**settings).fit(X + 4, y)
    assert_allclose(model.predict(X + 4), oracle.predict(X + 4), atol=1e-5)
