import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from benchmarks.sampling import problems
from benchmarks.sampling.problems import compute_squared_error
from ketfit import QuantumInspiredRegressor
from ketfit.sampling import low_rank_svd, solve
from tests.sampling.helpers import assert_sampled_from


def test_sketch_approximates_the_svd():
    X, _ = problems.generate_low_rank_table(1000, 300, [3, 1])
    _, values, right = np.linalg.svd(X, full_matrices=False)
    sketch = low_rank_svd(X, 2, rng=0)
    assert_allclose(sketch.singular_values, values[:2], rtol=0.2)
    vectors = sketch.right_vectors(np.arange(300))
    assert_allclose(np.abs(right[:2] @ vectors), np.eye(2), atol=0.2)
    assert_allclose(sketch.right_vector(1).to_array(), vectors[:, 1])


def test_recommendations_follow_the_reconstructed_row():
    preferences = np.arange(400)[:, None] % 2 == np.arange(60) % 2
    ratings = preferences * (np.random.default_rng(0).random(preferences.shape) < 0.5) * 1.0
    sketch = low_rank_svd(sparse.csr_array(ratings), 2, rng=0)
    vectors = sketch.right_vectors(np.arange(60))
    row = vectors @ (ratings[0] @ vectors)
    items = sketch.recommend(0, 20_000, rng=0)
    assert_sampled_from(items, row**2 * (ratings[0] == 0))
    assert preferences[0, items].mean() > 0.99
    sampled = sketch.reconstruct(0, error=0.05, rng=0).to_array()
    assert 0 < np.linalg.norm(sampled - row) < 0.1 * np.linalg.norm(row)
    with pytest.raises(ValueError, match="Rejection sampling failed"):
        low_rank_svd(np.ones((5, 5)), 1).recommend(0)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_glt_approaches_the_exact_solution(layout):
    X, y = problems.generate_tall_table("gaussian", 2000, 4)
    X = X * [1, 100, 1, 0.01] * (-np.array([9, 9, -0.5, -0.5]) < X) + [50, 0, 0, 0]
    model = QuantumInspiredRegressor(method="glt", random_state=0).fit(layout(X), y)
    assert (
        1 < compute_squared_error(model, X, y) / problems.compute_least_squared_error(X, y) < 1.02
    )


def test_glt_solution_has_the_correct_scale():
    X, _ = problems.generate_low_rank_table(500, 100, [3, 2], noise=0)
    first, second = solve(X, X @ X[:2].T, rank=2, method="glt", rng=0)
    assert np.linalg.norm([first.to_array(), second.to_array()] - X[:2]) < 0.1 * np.linalg.norm(
        X[:2]
    )


def test_implicit_system():
    A, b, solution = problems.create_parity_system(50, seed=0)
    x = solve(A, b, rank=3, rng=0)
    columns = np.random.default_rng(0).integers(2**50, size=100)
    assert np.linalg.norm(x.query(columns) - solution(columns)) < 0.05 * np.linalg.norm(
        solution(columns)
    )
    assert x.norm(rng=0) == pytest.approx(np.sqrt(3 / 2**50), rel=0.15, abs=0)
    # A quarter of the entries have three equal signs, and hold three quarters of the squares.
    assert np.mean(np.abs(solution(x.sample(1000, rng=0))) > 2 / 2**50) == pytest.approx(
        0.75, abs=0.07
    )
    with pytest.raises(ValueError, match="Give a rank"):
        solve(A, b)
