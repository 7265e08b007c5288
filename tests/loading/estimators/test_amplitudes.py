"""Signed and complex amplitudes, against Qiskit's state vector."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qiskit.primitives import StatevectorSampler
from qiskit.quantum_info import Statevector
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import ketfit
from ketfit import DistributionLoader, ExactLoader
from ketfit.loading import choose_depth
from ketfit.loading.core.circuit import RZ

X = np.linspace(-5, 5, 128)
GAUSSIAN = np.exp(-X * X / 4)
STATES = {
    "negative": -GAUSSIAN,
    "third Hermite function": GAUSSIAN * (X**3 - 3 * X),
    "moving Hermite function": GAUSSIAN * X * np.exp(31.3j * X),
    "chirp": GAUSSIAN * np.exp(7.3j * X + 1j * X * X),
    "W state": np.bincount(2 ** np.arange(7), minlength=128) * np.exp(1j * X**3),
}


def generate_state(n_qubits, factor=1j):
    real, imaginary = np.random.default_rng(n_qubits).normal(size=(2, 2**n_qubits))
    return real + factor * imaginary


def assert_matches_qiskit(model, amplitudes):
    state = Statevector(model.to_qiskit()).data
    overlap = np.vdot(amplitudes, state) / np.linalg.norm(amplitudes)
    assert overlap == pytest.approx(np.sqrt(model.fidelity_), abs=1e-9)
    assert_allclose(np.abs(state) ** 2, model.probabilities_, rtol=0, atol=1e-9)


@pytest.mark.parametrize("factor", [0, 1j])
@pytest.mark.parametrize("n", [1, 2, 3, 8])
@pytest.mark.parametrize("stride", [1, 3, 64])
def test_the_exact_loader_prepares_any_state(n, factor, stride):
    amplitudes = generate_state(n, factor) * (np.arange(2**n) % stride == 0)
    model = ExactLoader(n).fit_amplitudes(amplitudes)
    expected = amplitudes / np.linalg.norm(amplitudes)
    assert_allclose(Statevector(model.to_qiskit()).data, expected, rtol=0, atol=1e-12)
    assert model.n_two_qubit_gates_ == 2**n - n - 1


@pytest.mark.parametrize("name", STATES)
def test_structured_states_take_few_gates(name):
    model = DistributionLoader(7, tol=1e-3, random_state=0).fit_amplitudes(STATES[name])
    assert_matches_qiskit(model, STATES[name])
    assert model.fidelity_ >= 1 - 1e-3
    assert model.n_two_qubit_gates_ <= 24
    assert (RZ in model.gates_[:, 1]) == np.iscomplexobj(STATES[name])
    assert (np.diff(model.path_["fidelity"]) > 0).all()


def test_a_linear_phase_takes_no_two_qubit_gate():
    amplitudes = np.exp(2.1j * np.arange(2**12) + 0.4j)
    model = DistributionLoader(12, random_state=0).fit_amplitudes(amplitudes)
    assert model.n_two_qubit_gates_ == 0
    assert model.fidelity_ == pytest.approx(1, abs=1e-12)
    assert_matches_qiskit(model, amplitudes)


@pytest.mark.parametrize("factor", [0, 1j])
@pytest.mark.parametrize(("budget", "connectivity"), [(0, "full"), (5, "line"), (6, "full")])
def test_the_fidelity_of_a_poor_fit_is_true(factor, budget, connectivity):
    amplitudes = generate_state(5, factor)
    model = DistributionLoader((2, 3), max_two_qubit_gates=budget, connectivity=connectivity)
    with pytest.warns(ConvergenceWarning, match="infidelity"):
        model.set_params(tol=1e-6, random_state=0).fit_amplitudes(amplitudes.reshape(8, 4).T)
    assert_matches_qiskit(model, amplitudes)
    pairs = model.gates_[model.gates_[:, 1] >= 0]
    assert len(pairs) <= budget
    assert connectivity == "full" or (np.ptp(pairs, axis=1) == 1).all()


def test_a_complex_state_falls_back_to_the_exact_loader(monkeypatch):
    monkeypatch.setattr("ketfit.loading.core.search.circuit_search.MAX_SEARCHED_GATES", 3)
    model = DistributionLoader(5, tol=1e-9, random_state=0).fit_amplitudes(generate_state(5))
    assert model.n_two_qubit_gates_ == 26
    assert_matches_qiskit(model, generate_state(5))


@pytest.mark.parametrize("estimator", [DistributionLoader, ExactLoader])
def test_a_complex_model_is_saved_priced_and_refitted(estimator, tmp_path):
    ketfit.save(estimator(3, random_state=0).fit_amplitudes(generate_state(3)), tmp_path / "model")
    model = ketfit.load(tmp_path / "model")
    assert_matches_qiskit(model, generate_state(3))
    payoffs = np.linspace(0, 1, 8)
    angle = np.arcsin(np.sqrt(model.expectation(payoffs)))
    flag = Statevector(model.payoff_circuit(payoffs, grover_steps=1)).probabilities([3])
    assert flag[1] == pytest.approx(np.sin(3 * angle) ** 2, abs=1e-9)
    assert model.fit_density(np.arange(8)).target_amplitudes_ is None
    assert_matches_qiskit(model, np.sqrt(np.arange(8)))


def test_depth_selection_keeps_the_amplitudes(monkeypatch):
    model = DistributionLoader(3, random_state=0).fit_amplitudes(generate_state(3))
    # The second candidate is measured without error, and all others with a large one.
    monkeypatch.setattr(
        DistributionLoader,
        "measure",
        lambda self, *_: self.target_ if self.n_two_qubit_gates_ == 1 else np.eye(8)[0],
    )
    selected = choose_depth(model, ketfit.hardware.Device(StatevectorSampler())).loader
    assert selected.n_two_qubit_gates_ == 1
    assert_array_equal(selected.target_amplitudes_, model.target_amplitudes_)
    assert_matches_qiskit(selected, generate_state(3))


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_any_scale_is_normalized(scale):
    model = ExactLoader(1).fit_amplitudes(scale * np.array([3, -4j]))
    assert_allclose(model.target_amplitudes_, [0.6, -0.8j])


@pytest.mark.parametrize(
    ("amplitudes", "error", "message"),
    [
        ([1, -1, 1], ValueError, "needs 4 amplitudes"),
        ([0, 0, 0, 0j], ValueError, "non-zero"),
        ([], ValueError, "non-zero"),
        ([1, 1, 1, complex(0, np.nan)], ValueError, "amplitudes"),
        (list("abcd"), ValueError, "amplitudes"),
        (stats.norm(), TypeError, "fit_density"),
    ],
)
def test_invalid_amplitudes_are_rejected(amplitudes, error, message):
    with pytest.raises(error, match=message):
        DistributionLoader(2).fit_amplitudes(amplitudes)
