"""The distribution of Fourier shifts against Qiskit, and its large-size algorithms against sums."""

from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qiskit.quantum_info import Statevector
from scipy import stats

from ketfit import GaussianLoader
from ketfit.loading import model_log_prices
from ketfit.loading.core.gaussian import chain, distributions
from ketfit.loading.core.registers import split_states
from tests.loading.reference import simulate_matrix_product


def generate_normal(n_variables, seed):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(n_variables, 3 * n_variables))
    return stats.multivariate_normal(rng.normal(size=n_variables), factor @ factor.T)


def generate_returns(n_variables):
    shape = 0.5 + 0.5 * np.eye(n_variables)
    return stats.multivariate_t(shape=shape, df=4).rvs(2000, random_state=0)


SPARSE = [[1, 0, 0, 0.6], [0, 1, 0.5, 0], [0, 0.5, 1, 0], [0.6, 0, 0, 1]]
LOADERS = {
    "one qubit": lambda: GaussianLoader(1).fit_density(stats.norm()),
    "fine": lambda: GaussianLoader(10).fit_density(stats.norm(3, 2)),
    "uneven": lambda: GaussianLoader((4, 5, 3)).fit_density(generate_normal(3, 0)),
    "sparse": lambda: GaussianLoader(3).fit_density(stats.multivariate_normal(cov=SPARSE)),
    "path": lambda: GaussianLoader(4, marginals="lognormal").fit_density(
        model_log_prices(1, 1, n_dates=3)
    ),
    "residual": lambda: GaussianLoader(4, marginals="normal").fit_density(
        model_log_prices([1] * 3, 1, correlation=0.999)
    ),
    "mixture": lambda: GaussianLoader((4, 6), marginals="empirical", n_components=2).fit(
        generate_returns(2)
    ),
}


@pytest.fixture(params=LOADERS, scope="module")
def loader(request):
    return LOADERS[request.param]()


def test_qiskit_gives_the_probabilities_and_the_root_of_the_target(loader):
    state = Statevector(loader.to_qiskit()).data.reshape(loader.n_components_, -1)
    assert_allclose((np.abs(state) ** 2).sum(axis=0), loader.probabilities_, atol=1e-12)
    assert_allclose(state.imag, 0, atol=1e-12)
    if loader.n_components_ == 1:
        assert state[0].real @ np.sqrt(loader.target_) >= 1 - loader.relative_entropy_ - 1e-12


def test_log_probabilities_and_samples_match_the_dense_vector(loader):
    model = loader._get_model()
    probabilities = loader.probabilities_
    indices = split_states(np.arange(len(probabilities)), model.qubits)
    assert_allclose(np.exp(model.compute_log_probabilities(indices)), probabilities, atol=1e-12)
    samples = model.sample_indices(np.random.default_rng(0).random((100_000, model.uniform_count)))
    counts = np.bincount(
        np.ravel_multi_index(samples.T, 2 ** np.array(model.qubits), order="F"),
        minlength=len(probabilities),
    )
    expected = len(samples) * probabilities
    assert (np.abs(counts - expected) <= 5 * np.sqrt(expected) + 3).all()


def test_product_means_match_dense_sums(loader):
    rng = np.random.default_rng(0)
    factors = [rng.normal(size=(2**n, 3, 2)) @ [1, 1j] for n in loader.qubits_]
    indices = split_states(np.arange(len(loader.target_)), loader.qubits_)
    products = np.prod(
        [factor[column] for factor, column in zip(factors, indices.T, strict=True)], 0
    )
    for distribution in (loader._get_model(), loader._get_target_distribution()):
        expected = distribution.compute_probabilities() @ products
        assert_allclose(distribution.compute_product_means(factors), expected, atol=1e-10)


def test_target_is_the_density_at_the_grid_points():
    normal = generate_normal(3, 1)
    loader = GaussianLoader(4).fit_density(normal)
    densities = normal.pdf(loader.grid_)
    assert_allclose(loader.target_, densities / densities.sum(), rtol=1e-8)


@pytest.mark.parametrize(("max_states", "tolerance"), [(2**12, 1e-6), (0, 0.5)])
@pytest.mark.parametrize("seed", range(3))
def test_divergence_without_a_dense_vector(monkeypatch, max_states, tolerance, seed):
    loader = GaussianLoader(5).fit_density(generate_normal(3, seed))
    expected = loader.distances()["relative_entropy"]
    monkeypatch.setattr(distributions, "_MAX_DENSE_QUBITS", 0)
    monkeypatch.setattr(chain, "_MAX_STATES", max_states)
    loader.fit_density(generate_normal(3, seed))
    assert loader.relative_entropy_ == pytest.approx(expected, rel=tolerance)


def test_a_contraction_confirms_a_path_of_48_qubits():
    loader = GaussianLoader(4, marginals="normal").fit_density(model_log_prices(1, 1, n_dates=12))
    model = loader._get_model()
    indices = model.sample_indices(np.random.default_rng(0).random((20, model.uniform_count)))
    tensors = simulate_matrix_product(loader.to_qiskit(), range(48))
    for row, expected in zip(indices, model.compute_log_probabilities(indices), strict=True):
        bits = (row[:, None] >> np.arange(4) & 1).ravel()
        amplitude = reduce(
            np.matmul, [tensor[:, bit] for tensor, bit in zip(tensors, bits, strict=True)]
        )
        assert amplitude.item() ** 2 == pytest.approx(np.exp(expected), rel=1e-9, abs=0)
