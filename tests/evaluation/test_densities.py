import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ketfit.evaluation.baselines.densities import StudentCopula, StudentT

SHAPE = np.array([[1, 0.6], [0.6, 1]])


def test_univariate_t_is_as_likely_as_scipys_fit():
    samples = stats.t(2.5, 10, 3).rvs(1000, random_state=0)
    actual = StudentT().fit(samples[:, None]).score_samples(samples[:, None]).mean()
    expected = stats.t(*stats.t.fit(samples, 2.5, loc=10, scale=3)).logpdf(samples).mean()
    assert actual == pytest.approx(expected, abs=1e-5)


def test_multivariate_t_recovers_its_parameters():
    samples = stats.multivariate_t([1, -2], SHAPE, 4).rvs(5000, random_state=0)
    model = StudentT().fit(samples)
    assert model.degrees_ == pytest.approx(4, abs=0.5)
    assert_allclose(model.shape_, SHAPE, atol=0.08)
    expected = stats.multivariate_t(model.location_, model.shape_, model.degrees_).logpdf(samples)
    assert_allclose(model.score_samples(samples), expected)


@pytest.mark.parametrize(("degrees", "low", "high"), [(3, 3, 3), (1e6, 30, 1000)])
def test_copula_recovers_its_parameters(degrees, low, high):
    samples = stats.multivariate_t([0, 0], SHAPE, degrees).rvs(3000, random_state=0)
    levels = stats.t(degrees).cdf(samples)
    model = StudentCopula().fit(levels)
    assert low <= model.degrees_ <= high
    assert_allclose(model.correlation_, SHAPE, atol=0.04)
    marginal = stats.t(model.degrees_)
    quantiles = marginal.ppf(levels)
    joint = stats.multivariate_t([0, 0], model.correlation_, model.degrees_).logpdf(quantiles)
    expected = joint - marginal.logpdf(quantiles).sum(axis=1)
    assert_allclose(model.score_samples(levels), expected, atol=1e-7)
