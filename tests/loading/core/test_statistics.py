import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.statistics import compute_errors, compute_statistics

GRID = Grid((2, 3), np.array([[0.0, 3.0], [0.0, 7.0]]))


def test_statistics_match_those_of_the_samples():
    rng = np.random.default_rng(0)
    first = rng.binomial(3, 0.3, 100_000)
    samples = np.column_stack([first, first + rng.binomial(4, 0.6, 100_000)]).astype(float)
    actual = compute_statistics(GRID, GRID.count_samples(samples, None)[0] / len(samples))
    assert_allclose(actual["mean"], samples.mean(axis=0))
    assert_allclose(actual["standard deviation"], samples.std(axis=0))
    assert_allclose(actual["skewness"], stats.skew(samples))
    assert_allclose(actual["kurtosis"], stats.kurtosis(samples, fisher=False))
    assert_allclose(actual["correlation"], np.corrcoef(samples.T)[0, 1])
    jittered = samples + rng.uniform(-0.5, 0.5, samples.shape)
    for name, level in [("1% quantile", 0.01), ("99% quantile", 0.99)]:
        assert_allclose(actual[name], np.quantile(jittered, level, axis=0), atol=0.03)


def test_errors_of_lengths_are_in_standard_deviations():
    grid = Grid((3,), np.array([[0.0, 7.0]]))
    expected = compute_statistics(grid, np.array([0.5, 0, 0, 0, 0.5, 0, 0, 0]))
    actual = compute_statistics(grid, np.array([0, 0.5, 0, 0, 0, 0.5, 0, 0]))
    assert list(compute_errors(actual, expected).values()) == pytest.approx(
        [0.5, 0, 0, 0, 0.5, 0.5]
    )


def test_transfer_to_another_grid_matches_rebinned_samples():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(GRID.size))
    samples = GRID.compute_points()[rng.choice(GRID.size, 200_000, p=probabilities)]
    samples += rng.uniform(-0.5, 0.5, samples.shape)
    other = Grid((2, 3), np.array([[0.4, 2.2], [-1.0, 9.0]]))
    counts = other.count_samples(samples, None)[0]
    actual = GRID.transfer_probabilities(probabilities, other)
    assert_allclose(actual, counts / counts.sum(), atol=0.003)
