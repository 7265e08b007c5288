"""The shallow loader's accuracy, budget and size selection."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qiskit.quantum_info import Statevector
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from ketfit import DistributionLoader, ExactLoader
from ketfit.loading import relative_entropy

LOG_NORMAL = stats.lognorm(1, scale=np.e)
BIMODAL = stats.Mixture([stats.Normal(mu=0.5, sigma=1), stats.Normal(mu=3.5, sigma=0.5)])


@pytest.mark.parametrize(("density", "error"), [(LOG_NORMAL, 1e-5), (BIMODAL, 3e-4)])
def test_ten_qubits_with_36_gates(density, error):
    model = DistributionLoader(10, bounds=(0, 7), max_two_qubit_gates=36, random_state=0)
    assert model.fit_density(density).relative_entropy_ < error
    assert model.n_two_qubit_gates_ <= 36
    assert (np.diff(model.path_["relative_entropy"]) < 0).all()


@pytest.mark.parametrize("connectivity", ["full", "line"])
@pytest.mark.parametrize(
    "density",
    [BIMODAL, stats.uniform(2, 3), np.repeat([0, 3, 0, 1, 0], [9, 30, 50, 21, 18])],
    ids=["bimodal", "empty tails", "separated modes"],
)
def test_the_state_is_the_positive_root_of_the_target(density, connectivity):
    model = DistributionLoader(7, bounds=(0, 7), connectivity=connectivity, random_state=0)
    model.set_params(max_two_qubit_gates=16).fit_density(density)
    overlap = Statevector(model.to_qiskit()).data @ np.sqrt(model.target_)
    assert overlap == pytest.approx(np.sqrt(model.fidelity_), abs=1e-9)
    assert 1 - model.fidelity_ <= 1.1 * model.relative_entropy_ + 1e-12 < 0.1


def test_the_state_fitted_to_samples_is_positive():
    model = DistributionLoader(5, bounds=(0, 7), random_state=0)
    state = Statevector(model.fit(LOG_NORMAL.rvs(20_000, random_state=0)).to_qiskit()).data
    assert state.real.min() > 0
    assert model.fidelity_ == pytest.approx((state @ np.sqrt(model.target_)) ** 2, abs=1e-9)


def test_a_call_three_deviations_out_keeps_its_value():
    low, strike, high = 100 * np.exp(0.25 * np.array([-5, 3, 5]))
    model = DistributionLoader(8, bounds=(low, high), random_state=0)
    payoffs = np.maximum(model.fit_density(stats.lognorm(0.25, scale=100)).grid_ - strike, 0)
    assert model.expectation(payoffs) == pytest.approx(payoffs @ model.target_, rel=0.01)


@pytest.mark.parametrize("budget", [0, 1, 2, 11])
def test_budget_and_line_connectivity_are_respected(budget):
    model = DistributionLoader((3, 3), max_two_qubit_gates=budget, connectivity="line")
    model.set_params(random_state=0).fit_density(np.random.default_rng(0).random(64))
    pairs = model.gates_[model.gates_[:, 1] >= 0]
    assert budget - 1 <= len(pairs) <= budget
    assert (np.abs(pairs[:, 0] - pairs[:, 1]) == 1).all()


@pytest.mark.parametrize(("budget", "n_gates"), [(12, 6), (26, 26)])
def test_only_exact_loaders_are_tried_above_the_search_limit(monkeypatch, budget, n_gates):
    monkeypatch.setattr("ketfit.loading.core.search.circuit_search.MAX_SEARCHED_GATES", 6)
    model = DistributionLoader(5, max_two_qubit_gates=budget, random_state=0)
    model.fit_density(np.random.default_rng(0).random(32))
    assert n_gates <= model.n_two_qubit_gates_ <= budget
    assert (model.relative_entropy_ < 1e-12) == (budget == 26)
    assert_allclose(
        Statevector(model.to_qiskit()).probabilities(), model.probabilities_, atol=1e-10
    )


def test_a_tolerance_stops_at_the_first_circuit_that_meets_it():
    model = DistributionLoader(7, bounds=(0, 7), tol=1e-3, random_state=0).fit_density(BIMODAL)
    assert model.converged_
    assert model.relative_entropy_ <= 1e-3 < model.path_["relative_entropy"][-2]
    with pytest.warns(ConvergenceWarning, match="Raise tol"):
        model.set_params(max_two_qubit_gates=2).fit_density(BIMODAL)
    assert not model.converged_


def test_simple_targets_take_few_gates():
    assert DistributionLoader(8).fit_density(stats.expon()).n_two_qubit_gates_ == 0
    spikes = np.bincount([0, 63, 63])
    model = DistributionLoader(6, random_state=0).fit_density(spikes)
    assert model.n_two_qubit_gates_ <= 10
    assert_allclose(model.probabilities_, spikes / 3, atol=1e-9)


def test_the_noise_of_a_histogram_is_not_fitted():
    truth = ExactLoader(7, bounds=(0, 7), random_state=0).fit_density(LOG_NORMAL)
    model = DistributionLoader(7, bounds=(0, 7), max_two_qubit_gates=120, random_state=0)
    model.fit(truth.sample(1000))
    assert model.n_two_qubit_gates_ < 40
    # A histogram is about (bins - 1) / (2 samples) from the truth.
    assert relative_entropy(truth.target_, model.probabilities_) < 127 / 2000 / 4


@pytest.mark.parametrize("seed", range(3))
def test_smoothing_does_not_inflate_the_tails_of_samples(seed):
    X = stats.t(4).rvs(20_000, random_state=seed)
    loader = DistributionLoader(random_state=0).fit(X)
    threshold = np.quantile(X, 0.99)
    excess = loader.expectation(lambda x: np.maximum(x - threshold, 0))
    assert threshold + excess / 0.01 == pytest.approx(X[threshold < X].mean(), rel=0.03)


def test_weights_are_counts():
    values = np.linspace(0, 1, 20)
    counts = np.arange(20) * 3
    model = DistributionLoader(4, random_state=0)
    weighted = model.fit(values, sample_weight=counts).probabilities_
    assert_array_equal(weighted, model.fit(np.repeat(values, counts)).probabilities_)


def test_grid_search_prefers_a_circuit_to_none():
    samples = np.random.default_rng(0).normal(size=600)
    model = DistributionLoader(4, bounds=(-3, 3), random_state=0)
    search = GridSearchCV(model, {"max_two_qubit_gates": [0, 6]}, cv=2).fit(samples)
    assert search.best_params_ == {"max_two_qubit_gates": 6}
    assert search.best_score_ == pytest.approx(-stats.norm().entropy(), abs=0.15)
