"""Networks and the variational classifier under device noise, against Aer."""

import numpy as np
import pytest
from qiskit.primitives import StatevectorSampler
from sklearn import datasets

import ketfit
from ketfit import QuantumMLPClassifier, QuantumMLPRegressor, VariationalClassifier
from ketfit._core.errors import ParameterError
from ketfit.hardware import Device, DeviceNoise, cost, load_fake_backend

X, LABELS = datasets.make_moons(200, noise=0.15, random_state=0)
LINE = [(qubit, qubit + 1) for qubit in range(7)]


@pytest.fixture(scope="module")
def backend():
    pytest.importorskip("qiskit_ibm_runtime")
    return load_fake_backend("manila")


def create_device(backend, **options):
    sampler_class = pytest.importorskip("qiskit_aer.primitives").SamplerV2
    method = {"backend_options": {"method": "density_matrix"}}
    return Device(sampler_class.from_backend(backend, seed=0, options=method), **options)


def get_degrees(model):
    return [len(polynomial["chebyshev"]) - 1 for polynomial in model.polynomials_]


@pytest.mark.parametrize("mitigate_readout", [False, True])
def test_regressor_on_aer_matches_its_simulation(backend, mitigate_readout):
    noise = DeviceNoise.from_backend(backend)
    model = QuantumMLPRegressor(3, degree=3, shots=20_000, noise=noise, random_state=0)
    model.fit(X, X[:, 0])
    rows = X[np.argsort(X[:, 0])[[5, 60, 140, 195]]]
    device = create_device(backend, shots=20_000, mitigate_readout=mitigate_readout)
    expected = model.predict(rows)
    np.testing.assert_allclose(model.predict(rows, device=device), expected, atol=0.12)
    if not mitigate_readout:
        assert (
            np.abs(model.set_params(noise=None).predict(rows, device=device) - expected).max() > 0.3
        )


def test_variational_classifier_on_aer_matches_its_simulation(backend):
    noise = DeviceNoise.from_backend(backend)
    model = VariationalClassifier(3, 5, noise=noise, random_state=0).fit(X, LABELS)
    measured = model._measure_z(X[:8], create_device(backend, shots=50_000))
    exact = model.set_params(noise=None)._simulate_z(X[:8])
    assert np.sum(measured * exact) / np.sum(exact**2) == pytest.approx(1, abs=0.03)
    assert np.abs(measured - exact).max() < 0.06


def test_routed_circuits_use_the_requested_qubits_and_need_no_further_swaps(backend):
    noise = DeviceNoise.from_backend(backend, qubits=[4, 2, 3, 1])
    model = QuantumMLPClassifier(noise=noise, random_state=0).fit(X, LABELS)
    assert model.weights_[0].shape == (3, 3)
    batches = model.batches(X[:1])
    assert set(batches[0].circuit.metadata["ketfit_placement"]["physical_qubits"]) == {1, 2, 3, 4}
    routed = cost(batches, backend)
    assert routed.routed_two_qubit_gates == routed.two_qubit_gates


def test_routing_preserves_the_noiseless_output():
    model = QuantumMLPRegressor(3, degree=3, noise=DeviceNoise(coupling_map=LINE), random_state=0)
    model.fit(X, X[:, 0])
    device = Device(StatevectorSampler(seed=np.random.default_rng(0)), shots=20_000)
    actual = model.predict(X[:2], device=device)
    np.testing.assert_allclose(actual, model.set_params(noise=None).predict(X[:2]), atol=0.08)


def test_architecture_shrinks_with_the_error_rate_unless_it_is_fixed():
    def fit_model(error, **parameters):
        noise = DeviceNoise(two_qubit_error=error)
        return QuantumMLPClassifier(noise=noise, random_state=0, **parameters).fit(X, LABELS)

    assert get_degrees(fit_model(1e-4)) == [13, 13, 7]
    noisy = fit_model(0.03)
    assert get_degrees(noisy) == [5, 1]
    assert noisy.weights_[0].shape[1] == 7
    fixed = fit_model(0.03, hidden_layer_sizes=(2, 2), degree=5, gain=2.5)
    assert (get_degrees(fixed)[:2], fixed.gain_, fixed.weights_[1].shape) == ([5, 5], 2.5, (3, 2))


def test_simulated_variance_grows_as_the_inverse_square_of_the_attenuation():
    noise = DeviceNoise(readout_error=0.25)
    model = QuantumMLPRegressor((), shots=1000, noise=noise, random_state=0).fit(X, X[:, 0])
    rows = np.tile(X.mean(axis=0), (20_000, 1))
    noisy = model.predict(rows)
    noiseless = model.set_params(noise=None).predict(rows)
    assert noisy.mean() == pytest.approx(noiseless.mean(), abs=0.01)
    assert noisy.std() / noiseless.std() == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("activation", ["relu", np.arctan])
def test_saved_model_predicts_the_same(tmp_path, activation):
    noise = DeviceNoise(two_qubit_error=0.02, readout_error=(0.01, 0.03), coupling_map=LINE)
    model = QuantumMLPClassifier(None, activation, shots=500, noise=noise, random_state=0)
    ketfit.save(model.fit(X, LABELS), tmp_path / "model")
    actual = ketfit.load(tmp_path / "model").predict_proba(X)
    np.testing.assert_array_equal(actual, model.predict_proba(X))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"noise": "fez"}, "must be a ketfit.hardware.DeviceNoise"),
        ({"noise": DeviceNoise(), "method": "ladder"}, "requires method='qsp'"),
        ({"noise": DeviceNoise(coupling_map=LINE[:2])}, "needs 4 connected qubits"),
        ({"noise": DeviceNoise(two_qubit_error=0.2), "degree": 13}, "of its signal"),
    ],
)
def test_unusable_noise_is_rejected(parameters, message):
    with pytest.raises(ParameterError, match=message):
        QuantumMLPClassifier(**parameters).fit(X, LABELS)
