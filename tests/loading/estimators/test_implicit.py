"""``DistributionLoader`` on grids for which it computes no dense vector."""

import pickle

import numpy as np
import pytest
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import ketfit
from ketfit import DistributionLoader, ExactLoader, QuantumGAN
from ketfit.loading import relative_entropy
from ketfit.loading.estimators import implicit

CORRELATION = 0.6 + 0.4 * np.eye(4)
STUDENT_T = stats.multivariate_t(shape=CORRELATION[:3, :3], df=5)
RETURNS = stats.multivariate_t(shape=1e-4 * CORRELATION, df=8).rvs(2000, random_state=0)


@pytest.fixture
def low_threshold(monkeypatch):
    monkeypatch.setattr(implicit, "MAX_DENSE_QUBITS", 5)


@pytest.fixture(scope="module")
def large_loader():
    distribution = stats.multivariate_normal(cov=0.6 ** np.abs(np.subtract(*np.indices((9, 9)))))
    return DistributionLoader(5, max_two_qubit_gates=510).fit_density(distribution)


@pytest.mark.usefixtures("low_threshold")
@pytest.mark.parametrize(
    ("n_qubits", "parameters", "density"),
    [
        (17, {"max_two_qubit_gates": 4}, stats.lognorm(0.25)),
        (12, {"max_two_qubit_gates": 10, "connectivity": "line"}, stats.lognorm(0.25)),
        (12, {"max_two_qubit_gates": 600, "bounds": (0, 1)}, stats.beta(0.5, 0.5)),
        ([5, 7], {"tol": 1e-3}, [stats.norm(), stats.gamma(3)]),
        (4, {"max_two_qubit_gates": 600}, STUDENT_T),
        (3, {"max_two_qubit_gates": 12}, STUDENT_T),
    ],
)
def test_qiskit_confirms_the_model(n_qubits, parameters, density):
    loader = DistributionLoader(n_qubits, **parameters, random_state=0).fit_density(density)
    circuit = loader.to_qiskit()
    state = Statevector(circuit).data
    assert "probabilities_" not in vars(loader)
    assert set(circuit.count_ops()) == {"ry", "cz"}
    np.testing.assert_allclose(np.abs(state) ** 2, loader.probabilities_, rtol=0, atol=1e-12)
    exact = ExactLoader(n_qubits, bounds=loader.bounds_).fit_density(density)
    error = relative_entropy(exact.target_, loader.probabilities_)
    assert loader.relative_entropy_ == pytest.approx(error, rel=0.1)
    overlap = state.real @ np.sqrt(exact.target_)
    assert overlap > 1 - error - 1e-12
    assert 1 - loader.fidelity_ == pytest.approx(1 - overlap**2, rel=0.1)
    assert error <= parameters.get("tol", np.inf)
    assert loader.n_two_qubit_gates_ <= parameters.get("max_two_qubit_gates", np.inf)
    assert loader.path_["two_qubit_gates"][-1] == loader.n_two_qubit_gates_
    np.testing.assert_array_equal(loader.grid_, exact.grid_)
    np.testing.assert_allclose(loader.target_, exact.target_, rtol=0.02, atol=1e-5)
    if "connectivity" in parameters:
        assert (np.abs(np.diff(loader.gates_[loader.gates_[:, 1] >= 0])) == 1).all()


def test_aer_confirms_45_qubits(large_loader):
    samples = large_loader.sample(20, random_state=0)
    steps = np.diff(large_loader.bounds_).ravel() / 31
    indices = np.round((samples - large_loader.bounds_[:, 0]) / steps).astype(int)
    circuit = large_loader.to_qiskit()
    circuit.save_amplitudes([int(state) for state in indices @ 32 ** np.arange(9)])
    simulator = AerSimulator(
        method="matrix_product_state", matrix_product_state_truncation_threshold=1e-24
    )
    amplitudes = simulator.run(circuit).result().data()["amplitudes"]
    expected = np.sqrt(np.exp(large_loader.score_samples(samples)) * steps.prod())
    np.testing.assert_allclose(amplitudes, expected, rtol=1e-6)


def test_a_40_qubit_log_normal():
    distribution = stats.lognorm(0.25)
    loader = DistributionLoader(40, max_two_qubit_gates=110).fit_density(distribution)
    assert loader.relative_entropy_ < 1e-5
    assert loader.n_two_qubit_gates_ <= 110
    points = distribution.ppf(np.linspace(0.01, 0.99, 50))
    np.testing.assert_allclose(loader.score_samples(points), distribution.logpdf(points), atol=0.01)
    assert stats.kstest(loader.sample(20_000, random_state=0), distribution.cdf).pvalue > 1e-3


def test_a_narrow_density_is_resolved():
    distribution = stats.norm(0.3, 1e-7)
    loader = DistributionLoader(40, bounds=(-1, 1)).fit_density(distribution)
    assert loader.relative_entropy_ < 1e-5
    assert loader.sample(10_000, random_state=0).std() == pytest.approx(1e-7, rel=0.04)


@pytest.mark.parametrize("n_qubits", [4, 6])
def test_default_fit_keeps_correlations(n_qubits, tmp_path):
    loader = DistributionLoader(n_qubits, random_state=0).fit(RETURNS)
    low, high = loader.bounds_.T
    steps = (high - low) / (2**n_qubits - 1)
    indices = np.round((RETURNS - low) / steps)
    indices = indices[((indices >= 0) & (indices < 2**n_qubits)).all(axis=1)]
    samples = loader.sample(50_000, random_state=0)
    np.testing.assert_allclose(np.corrcoef(samples.T), np.corrcoef(indices.T), atol=0.03)
    ketfit.save(loader, tmp_path / "model")
    assert loader.n_samples_ == len(indices)
    assert loader.mass_outside_ == pytest.approx(1 - len(indices) / len(RETURNS))


@pytest.mark.parametrize(("correlation", "uses_train"), [(0.0, False), (0.7, True)])
def test_default_budget_is_exceeded_only_for_dependence(correlation, uses_train, tmp_path):
    distribution = stats.multivariate_normal(cov=correlation + (1 - correlation) * np.eye(5))
    loader = DistributionLoader(2, bounds=(-1.5, 1.5), random_state=0).fit_density(distribution)
    state = Statevector(loader.to_qiskit()).data.real
    assert (loader.n_two_qubit_gates_ > 40) == uses_train
    assert loader.relative_entropy_ < 0.02
    np.testing.assert_allclose(state**2, loader.probabilities_, atol=1e-12)
    assert state @ np.sqrt(loader.target_) == pytest.approx(np.sqrt(loader.fidelity_))
    ketfit.save(loader, tmp_path / "model")


def test_eight_assets_of_three_qubits():
    distribution = stats.multivariate_normal(cov=0.5 + 0.5 * np.eye(8))
    loader = DistributionLoader(3, bounds=(-3.5, 3.5)).fit_density(distribution)
    correlations = np.corrcoef(loader.sample(50_000, random_state=0).T)[np.triu_indices(8, 1)]
    # Rounding to steps of 1 adds 1/12 to each variance.
    np.testing.assert_allclose(correlations, 0.5 / (1 + 1 / 12), atol=0.025)


@pytest.mark.parametrize("n_qubits", [4, 12])
def test_a_plain_function(n_qubits):
    def compute_banana(x):
        return 7 * np.exp(-(x[:, 0] ** 2) / 2 - (x[:, 1] - x[:, 0] ** 2 / 2) ** 2 / 2)

    bounds = [(-5, 5), (-5, 13)]
    loader = DistributionLoader(n_qubits, bounds=bounds, max_two_qubit_gates=1000)
    if n_qubits == 4:
        loader = ExactLoader(n_qubits, bounds=bounds)
    loader.fit_density(compute_banana)
    assert loader.expectation(lambda x: x[:, 1]) == pytest.approx(0.5, abs=0.01)
    assert loader.mass_outside_ == 0
    with pytest.raises(ValueError, match="non-negative"):
        loader.fit_density(lambda x: x[:, 0])
    with pytest.raises(TypeError, match="explicit bounds"):
        loader.set_params(bounds=None).fit_density(compute_banana)


def test_sample_weights_are_counts():
    loader = DistributionLoader(30).fit([0, 1, 2], sample_weight=[100, 0, 300])
    assert loader.sample(10_000, random_state=0).mean() == pytest.approx(1.5, abs=0.05)
    with pytest.raises(ValueError, match="holds counts"):
        loader.fit([0, 1, 2], sample_weight=[0.25, 0, 0.75])


def test_an_unmet_tolerance_warns():
    loader = DistributionLoader(8, max_two_qubit_gates=600, tol=1e-4)
    with pytest.warns(ConvergenceWarning, match="above tol=0.0001"):
        loader.fit_density(STUDENT_T)
    assert not loader.converged_


def test_dense_arrays_are_rejected_above_32_qubits(large_loader):
    for name in ["grid_", "target_", "probabilities_"]:
        assert not hasattr(large_loader, name)
        with pytest.raises(ValueError, match="at most 32 qubits"):
            getattr(large_loader, name)


@pytest.mark.parametrize(
    ("loader", "density", "message"),
    [
        (DistributionLoader(51), stats.norm(), "50 for each"),
        (DistributionLoader(40), [stats.norm()] * 7, "256 in all"),
        (DistributionLoader(40), np.ones(4), "at most 32"),
        (DistributionLoader(12, connectivity="line"), STUDENT_T, "connectivity='full'"),
        (DistributionLoader(12, bounds=(1e6, 2e6)), STUDENT_T, "within bounds"),
        (DistributionLoader(30, bounds=(-2, -1)), stats.expon(), "within bounds"),
        (ExactLoader(40), stats.norm(), "at most 32"),
        (QuantumGAN(12), STUDENT_T, "at most 32"),
    ],
)
def test_limits(loader, density, message):
    with pytest.raises(ValueError, match=message):
        loader.fit_density(density)


@pytest.mark.usefixtures("low_threshold")
def test_refitting_leaves_no_stale_attributes():
    loader = DistributionLoader(max_two_qubit_gates=2, random_state=0)
    names = {}
    for n_qubits in [4, 7, 4, 8, 7]:
        loader.set_params(n_qubits=n_qubits).fit_density(stats.norm())
        assert len(loader.grid_) == len(loader.target_) == len(loader.probabilities_) == 2**n_qubits
        attributes = set(loader._get_fitted_attributes())
        assert names.setdefault(n_qubits > 5, attributes) == attributes
    assert names[True] - names[False] == {"target_train_", "model_train_"}
    assert names[False] - names[True] == {"grid_", "target_", "probabilities_"}


def test_save_and_load(large_loader, tmp_path):
    ketfit.save(large_loader, tmp_path / "model")
    samples = large_loader.sample(50, random_state=0)
    for copy in [ketfit.load(tmp_path / "model"), pickle.loads(pickle.dumps(large_loader))]:
        np.testing.assert_array_equal(copy.sample(50, random_state=0), samples)
        assert copy.score(samples) == large_loader.score(samples)
        assert copy.to_qiskit() == large_loader.to_qiskit()


@pytest.mark.parametrize("name", ["target_train_", "model_train_"])
@pytest.mark.parametrize(
    ("key", "corrupt", "message"),
    [
        ("sites", lambda sites: sites[::-1].copy(), "decreasing"),
        ("sites", lambda sites: sites + 5, "lie in"),
        ("cores", lambda cores: cores[1:], "shape"),
        ("cores", lambda cores: [*cores[1:], cores[0]], "matching ranks"),
        ("cores", lambda cores: [cores[0] / 2, *cores[1:]], "orthonormal"),
        ("cores", lambda cores: [cores[0] * np.nan, *cores[1:]], "lie in"),
    ],
)
def test_corrupted_trains_are_rejected(
    large_loader, name, key, corrupt, message, tmp_path, monkeypatch
):
    train = getattr(large_loader, name)
    with monkeypatch.context() as patch:
        patch.setitem(train, key, corrupt(train[key]))
        patch.setattr(DistributionLoader, "_validate_state", lambda _, s: s._unchecked.clear())
        ketfit.save(large_loader, tmp_path / "model")
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        ketfit.load(tmp_path / "model")
