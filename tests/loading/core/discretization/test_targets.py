"""Samples and densities on the grid, and invalid input."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ketfit import DistributionLoader, ExactLoader, QuantumGAN


def test_samples_go_to_the_nearest_value_and_the_rest_are_reported():
    model = ExactLoader(2, bounds=(0, 3)).fit([-0.6, -0.4, 0.4, 0.6, 3.4, 3.5, 3.6, 1e308])
    assert_allclose(model.target_, np.array([2, 1, 0, 2]) / 5)
    assert (model.mass_outside_, model.n_samples_) == (3 / 8, 5)


def test_the_first_variable_takes_the_lowest_qubits():
    frame = pd.DataFrame({"a": [1.0], "b": [30.0]})
    model = ExactLoader((1, 2), bounds=[(0, 1), (10, 40)]).fit(frame)
    assert model.target_.argmax() == 0b101
    assert model.grid_[0b101].tolist() == [1, 30] == model.sample(1)[0].tolist()
    assert list(model.feature_names_in_) == ["a", "b"]
    table = np.zeros((2, 4))
    table[1, 2] = 7
    assert model.fit_density(table).target_.argmax() == 0b101


def test_a_distribution_gives_each_bin_its_mass():
    spot = stats.lognorm(1, scale=np.e)
    model = ExactLoader(3, bounds=(0, 7)).fit_density(spot)
    assert model.expectation(lambda x: np.maximum(x - 2, 0)) == pytest.approx(1.0622, abs=5e-5)
    assert model.mass_outside_ == pytest.approx(spot.sf(7.5))
    tails = ExactLoader(4, bounds=(-15, 15)).fit_density(stats.norm()).target_
    assert_allclose(tails, tails[::-1], rtol=1e-9)


def test_joint_density_matches_the_product_of_its_marginals():
    model = ExactLoader((2, 3), bounds=[(-2, 2), (-1, 4)])
    joint = model.fit_density(stats.multivariate_normal([0, 1], [[0.3, 0], [0, 4]]))
    target = joint.target_
    outside = joint.mass_outside_
    model.fit_density([stats.norm(0, 0.3**0.5), stats.norm(1, 2)])
    assert_allclose(target, model.target_, atol=1e-7)
    assert outside == pytest.approx(model.mass_outside_, abs=1e-7)


def test_bins_align_with_integers():
    assert ExactLoader(3).fit([1, 2, 3, 4, 5, 6]).grid_.tolist() == list(range(1, 9))
    assert_allclose(ExactLoader(3).fit(np.arange(24)).target_, 1 / 8)
    model = ExactLoader(3).fit_density(stats.binom(7, 0.3))
    assert_allclose(model.target_, stats.binom(7, 0.3).pmf(range(8)))


def test_default_bounds_ignore_far_outliers():
    samples = np.append(np.random.default_rng(0).normal(size=999), 1e12)
    model = ExactLoader(5).fit(samples)
    assert np.abs(model.bounds_).max() < 5
    assert 0.001 <= model.mass_outside_ < 0.005
    assert ExactLoader(5, bounds=(-9, None)).fit(samples).bounds_[0].tolist() == [
        -9,
        model.bounds_[0, 1],
    ]


@pytest.mark.parametrize("estimator", [DistributionLoader, ExactLoader, QuantumGAN])
@pytest.mark.parametrize(
    ("samples", "error"),
    [
        ([2.5] * 50, 1e-3),
        ([-1e300], 1e-3),
        ([0.0] * 90 + [9.5] * 10, 1e-2),
        (np.random.default_rng(0).standard_cauchy(3000), 0.03),
    ],
)
def test_degenerate_and_heavy_tailed_samples(estimator, samples, error):
    model = estimator(4, random_state=0).fit(samples)
    assert model.probabilities_.sum() == pytest.approx(1)
    assert model.relative_entropy_ < error
    assert model.mass_outside_ < 0.05
    assert not np.isnan(list(model.distances().values())).any()


@pytest.mark.parametrize(
    ("parameters", "method", "data", "message"),
    [
        ({}, "fit", [1, np.nan], "NaN at index 1"),
        ({}, "fit", [], "X is empty"),
        ({}, "fit_density", [1, -1, 1, 1], "must not be negative"),
        ({}, "fit_density", [0, 0, 0, 0], "above zero"),
        ({}, "fit_density", [1, 2, 3], "needs 4 weights"),
        ({}, "fit_density", stats.norm(0, -1), "parameters"),
        ({"bounds": (3, 0)}, "fit", [1], "low below high"),
        ({"bounds": (0, np.inf)}, "fit", [1], "infinity"),
        ({"bounds": (0, 1, 2)}, "fit", [1], "bounds must be"),
        ({"bounds": (0, 1)}, "fit", [50], "Nothing lies within"),
        ({"bounds": (1e17, 1e17 + 16)}, "fit", [1e17], "float64"),
        ({"n_qubits": 64}, "fit", [1], "too many"),
        ({"n_qubits": 0}, "fit", [1], "at least 1"),
        ({"n_qubits": (2, 2)}, "fit", [1], "2 variable"),
    ],
)
def test_invalid_input_names_its_cause(parameters, method, data, message):
    with pytest.raises(ValueError, match=message):
        getattr(DistributionLoader(**{"n_qubits": 2} | parameters), method)(data)


@pytest.mark.parametrize(
    ("weights", "message"), [([1, -1], "negative"), ([1], "each of the 2"), ([0.5, 0.5], "counts")]
)
def test_invalid_sample_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        DistributionLoader(2).fit([0, 1], sample_weight=weights)
