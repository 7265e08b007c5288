"""``GaussianLoader`` at the sizes and on the kinds of data that users bring."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from qiskit.primitives import StatevectorSampler
from scipy import stats

import ketfit
from ketfit import GaussianLoader
from ketfit.loading import model_log_prices

LAGS = np.abs(np.subtract.outer(np.arange(10), np.arange(10)))
RETURNS = stats.multivariate_t(shape=0.65 + 0.35 * np.eye(4), df=4).rvs(3000, random_state=0) / 100


def generate_correlations():
    for value in [-0.11, 0.5, 0.9, 0.96, 0.965, 0.97, 0.975, 0.98, 0.983, 0.99, 1]:
        yield np.where(LAGS, value, 1)
        yield value**LAGS
    rng = np.random.default_rng(0)
    for n_samples in [5, 11, 11, 12, 14, 30]:
        yield np.corrcoef(rng.normal(size=(10, n_samples)))


@pytest.mark.parametrize("correlation", list(generate_correlations()))
def test_ten_normals_of_any_correlation(correlation):
    normal = stats.multivariate_normal(np.arange(10), 4 * correlation, allow_singular=True)
    loader = GaussianLoader(5, random_state=0).fit_density(normal)
    assert loader.n_two_qubit_gates_ <= 1700
    assert loader.relative_entropy_ <= 1e-3
    samples = loader.sample(20_000)
    assert_allclose(samples.mean(axis=0), normal.mean, atol=0.07)
    assert_allclose(np.cov(samples.T), normal.cov, atol=0.2)


def test_brownian_path_of_96_qubits():
    paths = model_log_prices(100, 0.2, n_dates=16)
    loader = GaussianLoader(6, marginals="lognormal").fit_density(paths)
    assert loader.to_qiskit().num_qubits == 96
    assert loader.n_two_qubit_gates_ <= 1500
    assert loader.relative_entropy_ <= 1e-3
    assert loader.expectation(lambda x: x[:, -1]) == pytest.approx(100, abs=0.01)
    with pytest.raises(AttributeError, match="this loader has 96"):
        _ = loader.probabilities_


@pytest.mark.parametrize("correlation", [0.5, 0.9999])
def test_scores_are_log_densities(correlation):
    normal = model_log_prices([1, 2, 3], [0.03, 0.3, 3], correlation=correlation)
    loader = GaussianLoader(8, marginals="normal").fit_density(normal)
    X = normal.rvs(100, random_state=0)
    assert_allclose(loader.score_samples(X), normal.logpdf(X), atol=0.3)
    assert loader.score_samples(X[:1] + 1000) == -np.inf
    assert -np.inf < loader.score(X + 1000) < loader.score(X) - 10


def test_lognormal_samples_and_their_density():
    spot = stats.lognorm(0.3, scale=50)
    X = spot.rvs(20_000, random_state=0)
    loader = GaussianLoader(marginals="lognormal").fit(X)
    assert loader.expectation(lambda x: x) == pytest.approx(spot.mean(), rel=0.01)
    assert loader.score(X) == pytest.approx(spot.logpdf(X).mean(), abs=0.002)


@pytest.mark.parametrize("n_components", [1, 2])
def test_copula_keeps_means_correlations_and_heavy_tails(n_components):
    loader = GaussianLoader(5, marginals="empirical", n_components=n_components, random_state=0)
    samples = loader.fit(RETURNS).sample(400_000)
    assert loader.n_components_ == n_components
    assert_allclose(np.corrcoef(samples.T), np.corrcoef(RETURNS.T), atol=0.01)
    assert_allclose(samples.mean(axis=0), RETURNS.mean(axis=0), atol=1e-4)
    assert_allclose(samples.std(axis=0), RETURNS.std(axis=0), rtol=0.04)
    assert (stats.kurtosis(samples) > 3).all()


def test_mixture_is_used_only_for_joint_extremes():
    loader = GaussianLoader(marginals="empirical", n_components=2)
    held_out = stats.multivariate_t(shape=0.65 + 0.35 * np.eye(4), df=4).rvs(3000, random_state=1)
    single = GaussianLoader(marginals="empirical").fit(RETURNS)
    assert loader.fit(RETURNS).score(held_out / 100) > single.score(held_out / 100) + 0.05
    normal = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 3000)
    assert loader.fit(np.exp(normal)).n_components_ == 1
    assert loader.set_params(n_qubits=4).fit(RETURNS).n_components_ == 1


@pytest.mark.parametrize("marginals", ["normal", "empirical"])
def test_weights_are_counts(marginals):
    counts = np.random.default_rng(0).integers(0, 4, 200)
    loader = GaussianLoader(4, marginals=marginals)
    expected = loader.fit(RETURNS[:200, :2].repeat(counts, axis=0)).values_
    assert_allclose(
        loader.fit(RETURNS[:200, :2], sample_weight=counts).values_, expected, atol=1e-9
    )


def test_default_qubits_resolve_nearly_equal_assets():
    prices = model_log_prices([100] * 4, 0.2, correlation=0.998)
    loader = GaussianLoader(marginals="lognormal").fit_density(prices)
    assert loader.correlation_[0, 1] == pytest.approx(0.998)
    with pytest.warns(UserWarning, match=r"0\.9980, which loads as 0\.9.*n_qubits=\(5, 7, 7, 7\)"):
        loader.set_params(n_qubits=5).fit_density(prices)
    assert loader.relative_entropy_ < 2e-3


def test_device_samples_are_decoded():
    loader = GaussianLoader((4, 6), marginals="empirical", n_components=2).fit(RETURNS[:, :2])
    assert loader.n_components_ == 2
    device = ketfit.hardware.Device(StatevectorSampler(seed=0))
    samples = loader.sample(4000, device=device)
    assert np.isin(samples[:, 1], loader.values_[1]).all()
    assert np.corrcoef(samples.T)[0, 1] == pytest.approx(0.65, abs=0.07)
    assert_allclose(loader.measure(device, 4000), loader.probabilities_, atol=0.015)


def test_a_large_model_is_saved_whole(tmp_path):
    frame = pd.DataFrame(np.hstack([RETURNS, RETURNS[::-1]]), columns=list("abcdefgh"))
    loader = GaussianLoader(marginals="empirical", n_components=2, random_state=0).fit(frame)
    ketfit.save(loader, tmp_path / "model")
    loaded = ketfit.load(tmp_path / "model")
    assert_allclose(loaded.sample(10), loader.sample(10))
    assert loaded.score(frame) == loader.score(frame)
    assert loaded.to_qiskit() == loader.to_qiskit()


@pytest.mark.parametrize(
    ("parameters", "data", "message"),
    [
        ({"n_qubits": 13}, RETURNS, "n_qubits can be at most 12"),
        ({"n_qubits": (5, 5)}, RETURNS, "one number for each of the 4"),
        ({"n_components": 2}, RETURNS, 'requires marginals="empirical"'),
        ({"marginals": "lognormal"}, RETURNS, "requires positive samples"),
        ({}, RETURNS.T, "at most 512 variables"),
        ({}, RETURNS * [1, 0, 1, 1], "Column 1 of X is constant"),
        ({}, RETURNS[:1], "at least 2 samples"),
        ({"marginals": "empirical"}, stats.norm(), "needs samples"),
        ({"marginals": "lognormal"}, stats.norm(1000, 20), "a density is of logarithms"),
        ({}, stats.t(3), "use DistributionLoader"),
    ],
)
def test_invalid_input_is_explained(parameters, data, message):
    loader = GaussianLoader(**parameters)
    fit = loader.fit_density if hasattr(data, "rvs") else loader.fit
    with pytest.raises((ValueError, TypeError), match=message):
        fit(data)
