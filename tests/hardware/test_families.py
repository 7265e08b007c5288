"""Every family on Aer against ketfit's simulator, on cases that a reversed bit order would fail."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.primitives import SamplerV2

import ketfit
from ketfit.hardware import Device, cost
from ketfit.reservoir import DeviceReservoir, on_device

WEIGHTS = [1, 9, 2, 0.5, 4, 0.2, 3, 6]


def create_aer_device(shots, **options):
    # A density matrix lets Aer run the resets once, and not once per shot.
    settings = {"backend_options": {"method": "density_matrix", "max_parallel_threads": 1}}
    return Device(SamplerV2(seed=1, options=settings), shots=shots, **options)


def assert_frequencies(actual, exact, shots):
    assert np.all(np.abs(actual - exact) <= 5 * np.sqrt((exact * (1 - exact) + 1 / shots) / shots))


def build_entangling_circuit():
    circuit = QuantumCircuit(3)
    circuit.ry(0.7, 1)
    circuit.cx(0, 1)
    circuit.crx(1.1, 1, 2)
    return circuit


CUSTOM_HAMILTONIAN = SparsePauliOp(["XYZ", "IXY", "ZII", "IIX"], [0.4, 0.7, 0.3, 0.2])


@pytest.mark.parametrize(
    "settings",
    [
        {"observables": "xyz", "disorder": 0.4},
        {"encoding": "mixed", "initial_state": "mixed", "hamiltonian": "xxz", "copies": 2},
        {"encoding": "angle", "hamiltonian": CUSTOM_HAMILTONIAN.to_matrix(), "observables": "zz"},
        {"encoding": "field", "damping": 0.3, "hamiltonian": "rydberg", "readout_error": 0.1},
        {"dephasing": 0.2, "damping": 0.2, "depolarising": 0.2, "observables": "xyz"},
        {"back_action": 0.8},
        {"circuit": build_entangling_circuit()},
    ],
)
def test_reservoir_features(settings):
    u = np.random.default_rng(0).uniform(-1, 1, (3, 1 + ("copies" in settings)))
    reservoir = ketfit.QuantumReservoir(3, time=2, virtual_nodes=2, random_state=0, **settings)
    measured = DeviceReservoir(reservoir, create_aer_device(8000), window=3, trotter_steps=2).fit(u)
    exact = measured.reservoir_.transform(u)
    assert_frequencies((1 + measured.transform(u)) / 2, (1 + exact) / 2, 8000)


def test_window_replays_latest_inputs_and_reports_errors():
    u = np.random.default_rng(0).uniform(-1, 1, 60)
    reservoir = ketfit.QuantumReservoir(2, virtual_nodes=2, coupling=1, random_state=0).fit(u)
    measured = on_device(reservoir, create_aer_device(8000), u, window=2)
    first, state = measured.stream(u[:3])
    actual = np.vstack([first, measured.stream(u[3:6], state)[0]])
    exact = np.array(
        [measured.reservoir_.transform(u[max(0, t - 1) : t + 1])[-1] for t in range(6)]
    )
    assert_frequencies((1 + actual) / 2, (1 + exact) / 2, 8000)
    change = measured.reservoir_.transform(u) - reservoir.transform(u)
    assert 0 < measured.trotter_error_ == pytest.approx(np.sqrt(np.mean(change**2)))
    assert on_device(reservoir, None, u).window_error_ <= 0.02 < measured.window_error_
    assert cost(measured.batches(u)).circuits == 120


def test_readout_is_fitted_on_device_data():
    u = np.random.default_rng(0).uniform(-1, 1, 60)
    reservoir = ketfit.QuantumReservoir(2, time=2, virtual_nodes=2, coupling=1, random_state=0)
    device = create_aer_device(1000)
    model = ketfit.ReservoirRegressor(DeviceReservoir(reservoir, device, window=2)).fit(u, u)
    assert device.n_circuits_run == 120
    assert model.score(u[:20], u[:20]) > 0.9


@pytest.mark.filterwarnings("ignore:This readout magnifies")
def test_forecaster_continues_from_its_last_inputs():
    series = [0.3]
    for _ in range(199):
        series.append(3.9 * series[-1] * (1 - series[-1]))
    reservoir = ketfit.QuantumReservoir(2, virtual_nodes=2, encoding="angle", damping=0.5)
    model = ketfit.ReservoirForecaster(
        reservoir, n_candidates=1, search={"time": [2.0]}, shots=10_000, random_state=0
    ).fit(series)
    device_model = on_device(model, create_aer_device(20_000), tol=0.002)
    assert device_model.reservoirs_
    for device_reservoir, simulated_reservoir, device_state, state in zip(
        device_model.reservoirs_,
        model.reservoirs_,
        device_model.end_["states"],
        model.end_["states"],
        strict=True,
    ):
        step = simulated_reservoir.input_range_.mean(axis=0)[None, None]
        assert device_reservoir.stream(step, device_state)[0] == pytest.approx(
            simulated_reservoir.stream(step, state)[0], abs=0.06
        )
    before = device_model.reservoirs_[0].device.n_circuits_run
    assert np.isfinite(device_model.rolling_forecast(series[50:53], 2)).all()
    assert device_model.reservoirs_[0].device.n_circuits_run > before


def test_simulator_readout_predicts_on_device_or_warns():
    u = np.random.default_rng(0).uniform(-1, 1, 300)
    reservoir = ketfit.QuantumReservoir(2, time=2, virtual_nodes=4, coupling=1, random_state=0)
    with pytest.warns(UserWarning, match="magnifies"):
        on_device(
            ketfit.ReservoirRegressor(reservoir).fit(u, np.roll(u, 2)), create_aer_device(1000)
        )
    model = ketfit.ReservoirRegressor(reservoir.set_params(shots=1000)).fit(u, u)
    assert on_device(model, create_aer_device(1000)).predict(u[:3]) == pytest.approx(
        u[:3], abs=0.25
    )


def test_loader_samples_and_amplitude_estimation():
    loader = ketfit.ExactLoader(3, bounds=(0, 7)).fit_density(WEIGHTS)
    assert_frequencies(loader.measure(create_aer_device(20_000)), loader.probabilities_, 20_000)
    samples = loader.sample(5000, device=create_aer_device(1)).astype(int)
    assert_frequencies(np.bincount(samples) / 5000, loader.probabilities_, 5000)
    device = create_aer_device(1)
    actual = loader.estimate(np.square, precision=0.5, confidence=0.9999, device=device)
    assert actual.interval[0] < loader.expectation(np.square) < actual.interval[1]
    assert actual.method == "likelihood"
    assert max(actual.rounds)[0] > 0


def test_gan_trains_by_parameter_shift():
    gan = ketfit.QuantumGAN(2, depth=1, n_steps=0, random_state=0).fit_density(WEIGHTS[:4])
    before = gan.relative_entropy_
    device = create_aer_device(500)
    gan.resume(90, device=device)  # the loss oscillates for about 70 steps
    assert gan.relative_entropy_ < before / 10
    assert (device.n_jobs_run, device.n_circuits_run) == (90, 90 * cost(gan.batches()).circuits)


def sample_kraus(*shape):
    rng = np.random.default_rng(3)
    d = shape[-1]
    stacked = rng.normal(size=(np.prod(shape), d, 2)) @ [1, 1j]
    return np.linalg.qr(stacked * rng.uniform(0, 1, (len(stacked), 1)) ** 2)[0].reshape(*shape, d)


@pytest.mark.parametrize(
    "model",
    [
        ketfit.HiddenQuantumMarkovModel.from_kraus(
            sample_kraus(3, 2, 3), [[0.7, 0.2j, 0], [-0.2j, 0.2, 0], [0, 0, 0.1]]
        ),
        ketfit.HiddenQuantumMarkovModel.from_kraus(sample_kraus(2, 1, 2), np.diag([0.0, 1])),
        ketfit.SplitHiddenQuantumMarkovModel(2, 3, tokens="characters", n_init=1, random_state=0),
    ],
)
def test_markov_sequences(model):
    if not hasattr(model, "symbols_"):
        model.fit(["aaab" * 10, "abaa" * 10])
    device = Device(SamplerV2(seed=1))
    counts = Counter(map(tuple, model.sample(3, 1000, device=device)))
    words = list(product(model.symbols_.tolist(), repeat=3))
    exact = np.exp(model.score_samples([list(word) for word in words]))
    assert_frequencies(np.array([counts[word] for word in words]) / 1000, exact, 1000)


@pytest.mark.parametrize("method", ["qsp", "ladder"])
def test_neuron_activations(method):
    neuron = ketfit.QuantumNeuron([0.9, -0.4], 0.3, degree=3, method=method)
    x = np.array([[0.8, -0.6], [-0.6, 0.8], [0.1, 0.9]])
    actual = neuron(x, device=Device(SamplerV2(seed=1), shots=20_000))
    sigma = 1e-3 * np.sqrt(neuron.shots_for(1e-3, x) / 20_000)
    assert np.abs(actual - neuron(x)).max() < 5 * sigma


def test_network_predictions():
    X = np.random.default_rng(0).normal(size=(80, 2))
    model = ketfit.QuantumMLPRegressor(3, degree=5, shots=4000, random_state=0)
    model.fit(X, X[:, 0] - 0.3 * X[:, 1])
    device = Device(SamplerV2(seed=1), shots=4000)
    actual = model.predict(X[:4], device=device)
    repeats = model.predict(np.tile(X[:4], (500, 1))).reshape(500, 4)
    assert np.all(np.abs(actual - repeats.mean(axis=0)) < 5 * repeats.std(axis=0))
    assert (device.n_jobs_run, device.n_circuits_run) == (2, cost(model.batches(X[:4])).circuits)


def test_a_device_without_shots_takes_those_of_a_neuron():
    device = create_aer_device(None)
    ketfit.QuantumNeuron([0.5, -0.5], degree=3, shots=123)([0.2, 0.4], device=device)
    assert device.n_shots_run == 123


def test_a_network_for_a_noisy_device_is_not_rescaled_on_a_noiseless_one():
    X = np.random.default_rng(0).uniform(-1, 1, (60, 2))
    noise = ketfit.hardware.DeviceNoise(two_qubit_error=0.02, readout_error=0.05)
    model = ketfit.QuantumMLPRegressor(2, noise=noise, random_state=0).fit(X, X[:, 0])
    expected = model.predict(X[:6])
    assert np.abs(model.predict(X[:6], device=create_aer_device(50_000)) - expected).max() < 0.05
    with pytest.raises(ValueError, match=r"must be a ketfit\.hardware\.Device, got a str"):
        model.predict(X, device="manila")
