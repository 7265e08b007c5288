"""The baselines' bin probabilities, against the distributions that generated their samples."""

import numpy as np
import pytest
from scipy import stats

from ketfit.loading import relative_entropy
from ketfit.loading.baselines import BASELINES, MAX_FITTED_SAMPLES, BaselineContext, resample_rows
from ketfit.loading.core.discretization.grid import Grid


def fit_baseline(name, grid, samples):
    context = BaselineContext(
        grid, grid.count_samples(samples, None)[0], samples, np.random.default_rng(0)
    )
    return next(entry for entry in BASELINES if entry.name == name).create(context)


@pytest.mark.parametrize(
    ("name", "distribution"),
    [("normal", stats.norm(3.3, 0.4)), ("Student t", stats.t(3, 3.3, 0.3))],
)
def test_densities_are_integrated_over_coarse_bins(name, distribution):
    grid = Grid((3,), np.array([[0.0, 7.0]]))
    expected = np.diff(distribution.cdf(np.arange(9) - 0.5))
    actual = fit_baseline(name, grid, distribution.rvs((5000, 1), random_state=0))
    assert relative_entropy(expected, actual) < 0.002


def test_the_copula_fits_dependent_variables_with_different_marginals():
    normal = stats.multivariate_normal([0, 0], [[1, -0.8], [-0.8, 1]])
    values = normal.rvs(200_000, random_state=0)
    samples = np.column_stack([stats.norm.cdf(values[:, 0]), np.exp(values[:, 1] / 2)])
    grid = Grid((2, 3), np.array([[0.125, 0.875], [0.3, 4.0]]))
    expected = grid.count_samples(samples, None)[0]
    errors = {
        name: relative_entropy(expected, fit_baseline(name, grid, samples[:4000]))
        for name in ("t copula", "Student t")
    }
    assert errors["t copula"] < 0.01 < errors["Student t"] / 2


def test_resampling_follows_the_weights_within_the_budget():
    rows = np.arange(3.0)[:, None]
    for scale, expected in [(1, 10), (10**6, MAX_FITTED_SAMPLES)]:
        samples = resample_rows(rows, scale * np.array([3.0, 0, 7]), np.random.default_rng(0))
        assert np.bincount(samples.ravel().astype(int)).tolist() == [
            3 * expected // 10,
            0,
            7 * expected // 10,
        ]
