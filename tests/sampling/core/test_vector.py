import numpy as np
import pytest
from scipy import stats

from benchmarks.sampling import problems
from ketfit import SQVector
from ketfit.sampling import solve
from ketfit.sampling.core.storage.sum_tree import SumTree
from tests.sampling.helpers import assert_sampled_from, generate_with_zeros


@pytest.mark.parametrize("length", [2, 8, 9, 65, 3000])
@pytest.mark.parametrize("table", ["tree", "alias"])
def test_vector_samples_follow_the_squares(length, table):
    values = np.append([1.0, 2.0], generate_with_zeros(length - 2))
    rng = np.random.default_rng(1)
    vector = SQVector(values)
    samples = (
        vector.sample(10**5, rng)
        if table == "alias"
        else vector._tree.find_quantiles(rng.random(10**5))
    )
    assert_sampled_from(samples, values**2)


def test_the_ends_of_the_range_avoid_zero_weights():
    tree = SumTree(100)
    tree.weights[[17, 40]] = 0.1, 0.2
    tree.rebuild_sums()
    assert tree.find_quantiles(np.array([0, 1 - 2**-53, 1])).tolist() == [17, 40, 40]


def test_vector_is_exact_after_a_million_updates():
    rng = np.random.default_rng(0)
    final = generate_with_zeros(1000)
    vector = SQVector(np.ones(1000))
    vector.sample(5000, rng)
    vector.update(rng.integers(1000, size=10**6), 10 ** rng.uniform(-30, 30, 10**6))
    vector.update(np.arange(1000), final)
    assert vector.norm() == SQVector(final).norm() == np.linalg.norm(final)
    assert_sampled_from(vector.sample(10**5, rng), final**2)
    assert_sampled_from(np.concatenate([vector.sample(200, rng) for _ in range(200)]), final**2)


@pytest.fixture(scope="module")
def implicit_solution():
    X, y = problems.generate_low_rank_table(300, 60, [2, 1])
    X[:, 7] = 0
    return solve(X, y, rank=2, method="glt", n_rows=30, n_draws=1000, rng=0)


def test_rejection_sampling_is_exact(implicit_solution):
    assert_sampled_from(implicit_solution.sample(10**5, rng=0), implicit_solution.to_array() ** 2)


def assert_failure_rate(failures, failure):
    assert stats.binom.sf(np.sum(failures) - 1, len(failures), failure) > 1e-3


def test_norm_estimates_keep_their_bound(implicit_solution):
    exact = np.linalg.norm(implicit_solution.to_array())
    actual = np.array(
        [implicit_solution.norm(error=0.1, failure=0.05, rng=seed) for seed in range(200)]
    )
    assert actual.std() > 0
    assert_failure_rate(np.abs(actual / exact - 1) > 0.1, 0.05)
    assert implicit_solution.norm() == pytest.approx(exact)


@pytest.mark.parametrize("is_stored", [True, False])
def test_inner_products_keep_their_bound(implicit_solution, is_stored):
    x = implicit_solution.to_array()
    vector = SQVector(x) if is_stored else implicit_solution
    other = np.sign(x) + generate_with_zeros(60) / 4
    actual = np.array([vector.dot(other, error=0.3, failure=0.05, rng=seed) for seed in range(60)])
    assert actual.std() > 0
    assert_failure_rate(
        np.abs(actual - x @ other) > 0.3 * np.linalg.norm(x) * np.linalg.norm(other), 0.05
    )
    assert actual.mean() == pytest.approx(x @ other, rel=0.05)
    assert vector.dot(other) == pytest.approx(x @ other)


def test_vector_of_callbacks():
    signs = SQVector.from_callbacks(
        2**50,
        query=lambda i: 1.0 - 2 * (i & 1),
        sample=lambda size, rng: rng.integers(2**50, size=size),
        norm=2**25,
    )
    assert signs.dot(lambda i: i & 1, rng=0) == pytest.approx(-(2**49), rel=0.1)
    with pytest.raises(ValueError, match="Use query or sample"):
        signs.to_array()
