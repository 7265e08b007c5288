import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Ridge

from benchmarks.sampling import problems
from benchmarks.sampling.problems import compute_squared_error
from ketfit import QuantumInspiredRegressor, SQMatrix
from ketfit.sampling import solve


@pytest.mark.parametrize("kind", problems.HARD_TABLES)
def test_tol_holds(kind):
    X, y = problems.generate_tall_table(kind, 60_000, 18 if "rare" in kind else 10)
    A = SQMatrix(X)
    min_error = problems.compute_least_squared_error(X, y)
    models = [QuantumInspiredRegressor(random_state=seed).fit(A, y) for seed in range(100)]
    assert sum(model.solver_ == "refit" for model in models) >= 90
    assert sum(compute_squared_error(model, X, y) <= 1.01 * min_error for model in models) >= 95


@pytest.mark.parametrize("layout", [np.asarray, np.float32, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_with_several_targets(layout, intercept):
    X, y = problems.generate_tall_table("rare one-hot columns", 30_000, 36)
    Y = np.c_[y, y + 9 * X[:, 0]]
    X = (X + (np.arange(36) < 4) * 5).astype(np.float32).astype(float)
    settings = {"alpha": 3.0, "fit_intercept": intercept}
    oracle = Ridge(**settings).fit(X, Y)
    model = QuantumInspiredRegressor(method="exact", **settings).fit(layout(X), Y)
    assert_allclose(model.coef_, oracle.coef_, atol=1e-7)
    assert_allclose(model.intercept_, oracle.intercept_, atol=1e-7)
    model = QuantumInspiredRegressor(tol=0.05, random_state=0, **settings).fit(layout(X), Y)
    assert model.solver_ == "refit"
    excess = compute_squared_error(model, layout(X), Y) / compute_squared_error(oracle, X, Y) - 1
    assert excess.max() < model.excess_error_ <= 0.05


def test_a_target_without_noise_is_fitted_exactly():
    X, _ = problems.generate_tall_table("gaussian", 40_000, 40)
    model = QuantumInspiredRegressor(random_state=0).fit(X, X @ np.arange(40) + 7)
    assert model.solver_ == "refit"
    assert_allclose(np.append(model.coef_, model.intercept_), [*range(40), 7], atol=1e-8)


@pytest.mark.parametrize(("shift", "log_scale"), [(0, 0), (5, 0), (5, 3)])
def test_low_rank_keeps_tol(shift, log_scale):
    X, y = problems.generate_low_rank_table(3000, 2100, [1, 0.5, 0.3])
    X = (X + shift) * np.logspace(-log_scale, log_scale, 2100)
    A = SQMatrix(X)
    settings = {"rank": 3, "tol": 0.02}
    models = [QuantumInspiredRegressor(random_state=s, **settings).fit(A, y) for s in range(20)]
    exact_model = QuantumInspiredRegressor(method="exact", **settings).fit(A, y)
    assert {model.solver_ for model in models} == {"refit"}
    assert (
        sum(
            compute_squared_error(m, X, y) < 1.02 * compute_squared_error(exact_model, X, y)
            for m in models
        )
        >= 19
    )
    assert_allclose(exact_model.center_, X.mean(axis=0))


@pytest.mark.parametrize("rank", [3, 5])
def test_consistent_low_rank_system_is_solved_exactly(rank):
    X, _ = problems.generate_low_rank_table(3000, 1500, [3, 2, 1], noise=0)
    x = solve(X, X @ X[0], rank=rank, rng=0)
    assert x.solver == "refit"
    assert_allclose(x.to_array(), X[0], atol=1e-8)


def test_no_spectral_gap_means_an_exact_solve():
    X, y = problems.generate_low_rank_table(20_000, 100, [1, 1])
    assert QuantumInspiredRegressor(rank=6, random_state=0).fit(X, y).solver_ == "exact"


def test_a_direction_in_ten_rows_is_found():
    X, y = problems.generate_low_rank_table(4000, 1000, [1, 1], noise=0.01)
    X[:10] += 20 * np.random.default_rng(1).normal(size=1000)
    y[:10] += 500
    A = SQMatrix(X)
    models = [QuantumInspiredRegressor(rank=3, random_state=s).fit(A, y) for s in range(10)]
    assert all(abs(np.mean(model.predict(X[:10]) - y[:10])) < 5 for model in models)


def test_a_wide_fit_that_abandons_sampling_is_the_exact_one():
    """Over 2,048 columns, the means are first estimated from some of the rows."""
    rng = np.random.default_rng(0)
    X = rng.normal(3, size=(2200, 2100))
    X[:, :2] *= 1.5
    y = X[:, 0] + rng.normal(size=len(X))
    refit_model, exact_model = (
        QuantumInspiredRegressor(rank=2, method=method, random_state=0).fit(X, y)
        for method in ("refit", "exact")
    )
    assert refit_model.solver_ == "exact"
    assert_allclose(refit_model.center_, X.mean(axis=0))
    assert_allclose(refit_model.coef_, exact_model.coef_, atol=1e-10)
