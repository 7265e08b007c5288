"""The GAN's convergence, its resumption and its reproduction of the paper."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qiskit.quantum_info import Statevector
from scipy import stats
from scipy.optimize import approx_fprime
from sklearn.base import clone

from ketfit import QuantumGAN
from ketfit.experiments import qgan
from ketfit.loading.circuits.conversion import convert_to_qiskit

TARGETS = [
    stats.lognorm(1, scale=np.e),
    stats.triang(2 / 7, 0, 7),
    stats.Mixture([stats.Normal(mu=0.5, sigma=1), stats.Normal(mu=3.5, sigma=0.5)]),
]


@pytest.mark.parametrize("target", TARGETS)
def test_convergence_on_the_targets_of_the_paper(target):
    def fit_gan(seed, **noise):
        return QuantumGAN(3, bounds=(0, 7), depth=2, random_state=seed, **noise).fit_density(target)

    assert sum(fit_gan(seed).relative_entropy_ < 1e-4 for seed in range(10)) >= 9
    noisy = fit_gan(0, shots=2000, batch_size=2000)
    assert 1e-8 < noisy.relative_entropy_ < 3e-3
    assert noisy.n_two_qubit_gates_ == 6
    assert noisy.history_["generator_loss"][-200:].mean() == pytest.approx(np.log(2), abs=0.01)
    assert fit_gan(0, discriminator="network").relative_entropy_ < 0.02


@pytest.mark.parametrize(("correlation", "error"), [(0, 1e-3), (0.7, 0.02)])
def test_two_normal_variables(correlation, error):
    normal = stats.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]])
    gan = QuantumGAN((3, 3), bounds=(-2, 2), depth=5, random_state=0).fit_density(normal)
    assert gan.relative_entropy_ < error
    assert gan.n_two_qubit_gates_ == 30


@pytest.mark.parametrize(
    ("n_qubits", "n_assets", "noise"),
    [(3, 4, {}), (5, 2, {}), (3, 3, {"batch_size": 200}), (3, 3, {"shots": 500, "n_steps": 300})],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_a_sparse_histogram_of_returns_does_not_collapse(n_qubits, n_assets, noise, seed):
    returns = stats.multivariate_t(shape=0.65 + 0.35 * np.eye(n_assets), df=5, seed=seed)
    gan = QuantumGAN(n_qubits, random_state=seed, **noise).fit(returns.rvs(1000))
    counts = gan._get_grid().count_samples(returns.rvs(5000), None)[0]
    log_loss = -np.average(np.log(gan.probabilities_), weights=counts)
    assert log_loss < 0.8 * n_qubits * n_assets * np.log(2)


def test_the_likelihood_loss_follows_the_gradient_of_the_relative_entropy():
    target = np.array([3, 2, 2, 4, 3, 2, 4, 3]) / 23
    gan = QuantumGAN(3, depth=1, learning_rate=0, n_steps=400, random_state=0).fit_density(target)

    def compute_divergence(angles):
        state = Statevector(convert_to_qiskit(gan._get_circuit().with_angles(angles)))
        return stats.entropy(target, state.probabilities())

    expected = approx_fprime(gan.angles_, compute_divergence)[3:] / 2
    first_moments = gan.training_state_["generator"][1]
    assert_allclose(first_moments, expected, atol=1e-6)
    gan.set_params(generator_loss="non_saturating").fit_density(target)
    assert np.abs(gan.training_state_["generator"][1] - expected).max() > 1e-3


def test_the_generator_learns_only_from_the_discriminator():
    gan = QuantumGAN(3, discriminator_rate=0, n_steps=50, random_state=0)
    angles = gan.fit_density(np.arange(8)).angles_
    assert_array_equal(angles, gan.fit_density(np.arange(8)[::-1] ** 3).angles_)


@pytest.mark.parametrize("first_state", ["uniform", "normal", "shallow_normal", "random"])
def test_initial_state_depends_only_on_the_mean_and_variance(first_state):
    gan = QuantumGAN(3, first_state=first_state, n_steps=0, random_state=0)
    # Both have mean 3 and variance 1.5.
    expected = gan.fit_density([0, 1, 0, 1, 2, 0, 0, 0]).probabilities_
    assert_allclose(expected, gan.fit_density([0, 0, 2, 1, 0, 1, 0, 0]).probabilities_, atol=1e-9)
    if "normal" in first_state:
        assert gan.expectation(lambda x: x) == pytest.approx(3, abs=0.5)


@pytest.mark.parametrize("gan", [QuantumGAN(), QuantumGAN(shots=50), QuantumGAN.paper()])
def test_resuming_equals_one_longer_run(gan):
    gan = clone(gan).set_params(n_steps=30, random_state=1)
    uninterrupted = clone(gan).set_params(n_steps=50).fit_density(TARGETS[0])
    gan.fit_density(TARGETS[0])
    checkpoint_error = gan.relative_entropy_
    assert_array_equal(gan.resume(20).angles_, uninterrupted.angles_)
    assert gan.history_["relative_entropy"][30] == pytest.approx(checkpoint_error)
    for name, values in uninterrupted.history_.items():
        assert_array_equal(gan.history_[name], values)
    with pytest.raises(ValueError, match="cannot resume"):
        gan.set_params(depth=1).resume()


@pytest.mark.parametrize(
    "parameters",
    [
        {"shots": 0},
        {"depth": -1},
        {"betas": 0.9},
        {"gradient_penalty": 1},
        {"first_state": ""},
        {"generator_loss": "minimax"},
    ],
)
def test_invalid_parameter_is_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        QuantumGAN(**parameters).fit([0, 1])


def test_the_experiment_has_every_case(tmp_path):
    recipes = {name: recipe | {"n_steps": 3} for name, recipe in qgan.RECIPES.items()}
    result = qgan.run_experiment(0, n_runs=1, recipes=recipes, n_jobs=1)
    frame = result.to_frame()
    assert len(frame) == 3 * 3 * 3 * len(recipes)
    assert np.isfinite(frame["worst"]).all()
    result.save_plot(tmp_path / "qgan.png")
    assert (tmp_path / "qgan.png").stat().st_size > 10_000
