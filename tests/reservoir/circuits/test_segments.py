"""CircuitReservoir on a device: segments, streaming, placement, mitigation and refitting."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qiskit.primitives import BackendSamplerV2, StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.primitives import SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from typer.testing import CliRunner

import ketfit
from benchmarks.hardware.marginal_sampler import MarginalSampler
from ketfit import CircuitReservoir
from ketfit._core.estimator import ExportRequest
from ketfit.cli import app
from ketfit.hardware import Device, DeviceNoise, cost, load_fake_backend
from ketfit.hardware.transpilation import transpile_for_backend
from ketfit.reservoir import DeviceReservoir, on_device, train_reservoir

U = np.random.default_rng(0).uniform(-1, 1, 2500)
SHOTS = 40_000
FIVE_SIGMA = 5 / np.sqrt(SHOTS)


def create_reservoir(**parameters):
    defaults = {"n_qubits": 3, "depth": 2, "copies": 2, "angle_scale": 0.7, "input_gain": 0.8}
    return CircuitReservoir(**defaults | {"input_range": (-1, 1), "random_state": 0} | parameters)


def create_device(reservoir, **options):
    sampler = MarginalSampler(reservoir.to_aer(), reservoir.n_readout)
    return Device(sampler, **{"shots": SHOTS} | options)


def test_segments_and_streams_continue_a_series():
    u = U[:50]
    reservoir = create_reservoir(noise=DeviceNoise(t1=10e-6, t2=8e-6, measure_reset_time=4e-6)).fit(
        u
    )
    expected = reservoir.transform(u)
    device = create_device(reservoir)
    model = on_device(reservoir, device, max_steps=24)
    assert_allclose(model.transform(u), expected, atol=FIVE_SIGMA)
    assert device.n_circuits_run == cost(reservoir.batches(u, max_steps=24)).circuits > 4
    assert model.window_error_ <= 1e-3 < on_device(reservoir, None, window=3).window_error_
    without_overlap = on_device(reservoir, device, max_steps=24, window=1).transform(u)
    assert np.abs(without_overlap - expected).max() > 2 * FIVE_SIGMA

    state = None
    for rows in np.split(np.arange(50), [1, 3, 45]):
        features, state = model.stream(u[rows], state)
        assert_allclose(features, expected[rows], atol=FIVE_SIGMA)


def test_sequences_of_similar_lengths_share_a_circuit():
    rng = np.random.default_rng(0)
    X = [rng.uniform(-1, 1, (length, 2)) for length in (3, 11, 0, 12, 1)]
    reservoir = create_reservoir().fit(X)
    assert [len(batch.rows()) for batch in reservoir.batches(X)] == [4, 2, 2]
    actual = DeviceReservoir(reservoir, create_device(reservoir)).fit(X).transform(X)
    assert_allclose(np.vstack(actual), np.vstack(reservoir.transform(X)), atol=FIVE_SIGMA)


def test_a_memory_that_does_not_fade_is_not_split_silently():
    reservoir = create_reservoir().fit(U)
    assert cost(reservoir.batches(U[:20], max_steps=20)).circuits == 2
    with pytest.raises(ValueError, match="even window=11"):
        reservoir.batches(U[:21], max_steps=20)
    for settings, message in [
        ({"window": 30, "max_steps": 20}, "at most max_steps"),
        ({"trotter_steps": 2}, "no Trotter steps"),
        ({"max_steps": 0}, "max_steps must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            on_device(reservoir, None, **settings)
    with pytest.raises(ValueError, match="reset or mid-circuit"):
        on_device(reservoir, Device(StatevectorSampler())).transform(U[:3])


@pytest.mark.parametrize("name", ["boston", "sherbrooke"])
def test_circuits_run_on_the_calibrated_qubits_with_their_idle_time(name):
    backend = load_fake_backend(name)
    target = backend.target
    noise = DeviceNoise.from_backend(backend)
    reservoir = create_reservoir(n_qubits=4, noise=noise).fit(U)
    qubits = reservoir._local_noise.physical_qubits
    batches = reservoir.batches(U[:5])
    circuit = transpile_for_backend(batches[0].circuit, backend)
    assert tuple(circuit.layout.final_index_layout()) == qubits
    assert all(
        target.instruction_supported(
            item.name, tuple(circuit.find_bit(q).index for q in item.qubits)
        )
        for item in circuit.data
        if item.name != "barrier"
    )
    measure, reset = ("measure_2", "reset_2") if name == "boston" else ("measure", "reset")
    seconds = max(target[measure][q,].duration + target[reset][q,].duration for q in qubits[:2])
    delays = [item.params[0] * backend.dt for item in circuit.get_instructions("delay")]
    assert delays == pytest.approx([seconds] * 8)
    total = cost(batches, backend)
    assert (total.circuits, total.two_qubit_gates, total.routed_two_qubit_gates) == (2, 30, 30)


def test_another_backend_selects_its_own_qubits_and_never_routes():
    backend = FakeManilaV2()
    foreign = DeviceNoise.from_backend(load_fake_backend("fez"))
    expected = DeviceNoise.from_backend(backend).select_qubits(3, [(0, 1), (1, 2)] * 2, [0, 1])
    for noise in (None, foreign):
        (circuit, _) = create_reservoir(noise=noise).fit(U).to_qiskit(U[:2])
        transpiled = transpile_for_backend(circuit, backend)
        assert tuple(transpiled.layout.final_index_layout()) == expected.physical_qubits
        assert transpiled.get_instructions("delay")[0].params[0] > 0
    batches = create_reservoir(connectivity="ring").fit(U).batches(U[:2])
    line = [[0, 1], [1, 2], [2, 3]]
    for other in (backend, GenericBackendV2(4, coupling_map=line, noise_info=False)):
        with pytest.raises(ValueError, match="sparser connectivity"):
            cost(batches, other)


def test_mitigation_gives_the_readout_errors_of_the_model():
    noise = DeviceNoise(readout_error=(0.02, 0.06))
    reservoir = create_reservoir(copies=1, noise=noise).fit(U)
    drifted = create_reservoir(noise=replace(noise, readout_error=(0.15, 0.01))).fit(U)
    sampler = SamplerV2.from_backend(drifted.to_aer(), seed=0)
    errors = [
        on_device(reservoir, Device(sampler, shots=20_000, mitigate_readout=flag)).transform(U[:2])
        - reservoir.transform(U[:2])
        for flag in (False, True)
    ]
    assert np.abs(errors[1]).max() < 0.035
    assert np.abs(errors[0]).max() > 0.15


def test_a_model_trained_for_a_backend_keeps_its_error_there():
    backend = FakeManilaV2()
    y = U * np.roll(U, 1)
    noise = DeviceNoise.from_backend(backend)
    reservoir = create_reservoir(shots=1000, noise=noise)
    model = train_reservoir(reservoir, U[:1000], y[:1000], max_updates=100, random_state=0)
    sampler = MarginalSampler(AerSimulator.from_backend(backend), n_readout=2)
    predicted = 1 - model.score(U[1000:], y[1000:])
    actual = 1 - on_device(model, Device(sampler, shots=1000)).score(U[1000:1200], y[1000:1200])
    assert actual < 1.5 * predicted < 0.3


def test_qiskits_backend_sampler_runs_a_classical_memory():
    reservoir = create_reservoir(copies=1, memory="classical").fit(U)
    sampler = BackendSamplerV2(backend=AerSimulator(), options={"seed_simulator": 0})
    features = on_device(reservoir, Device(sampler, shots=2500)).transform(U[:4])
    assert_allclose(features, reservoir.transform(U[:4]), atol=0.1)


def test_refitting_repairs_a_readout_and_keeps_the_reservoir():
    u = U[:100]
    y = np.roll(u, 1)
    model = train_reservoir(create_reservoir(shots=4000), u, y, max_updates=50, random_state=0)
    coef = model.coef_.copy()
    noisy = create_reservoir(noise=DeviceNoise(readout_error=(0.3, 0))).fit(u)
    device = create_device(noisy, shots=4000)
    refitted = on_device(model, device, u[:70], y[:70])
    assert refitted.score(U[100:160], U[99:159]) > 0.9
    assert on_device(model, device).score(U[100:160], U[99:159]) < 0.8
    assert_array_equal(refitted.reservoir_.reservoir_.weights_, model.reservoir_.weights_)
    assert_array_equal(model.coef_, coef)
    for arguments, message in [
        ((model, device, None, y), "needs X"),
        ((model, device, u, y[:5]), "one value"),
        ((model.reservoir_, device, u, y), "Omit y"),
    ]:
        with pytest.raises(ValueError, match=message):
            on_device(*arguments)


def test_refitting_a_classifier_of_either_reservoir():
    X = U[:48].reshape(16, 3) / 5 + np.tile([[0.7], [-0.7]], (8, 1))
    y = ["high", "low"] * 8
    device = Device(SamplerV2(seed=0), shots=200)
    hamiltonian = ketfit.QuantumReservoir(2, virtual_nodes=1, time=1, random_state=0)
    for reservoir in (create_reservoir(), hamiltonian):
        model = ketfit.ReservoirClassifier(reservoir).fit(X, y)
        refitted = on_device(model, device, X, y, window=3)
        assert not np.allclose(refitted.coef_, model.coef_)
        assert refitted.predict(X).tolist() == y


def test_forecaster_on_a_device():
    series = np.empty(200)
    series[0] = 0.3
    for t in range(1, 200):
        series[t] = 3.9 * series[t - 1] * (1 - series[t - 1])
    forecaster = ketfit.ReservoirForecaster(
        create_reservoir(shots=SHOTS), n_candidates=1, search={}, random_state=0
    ).fit(series[:190])
    device = create_device(forecaster.reservoirs_[0])
    actual = on_device(forecaster, device).rolling_forecast(series[190:])
    assert device.n_circuits_run == 2
    assert_allclose(actual, forecaster.rolling_forecast(series[190:]), atol=0.05)
    assert len(forecaster.export_circuits(ExportRequest()).circuits) == 2


def test_export_command_writes_one_circuit_for_each_copy(tmp_path):
    ketfit.save(ketfit.ReservoirRegressor(create_reservoir()).fit(U, U), tmp_path / "m.ketfit")
    np.savetxt(tmp_path / "u.csv", U[:30], header="u", comments="")
    arguments = [tmp_path / "m.ketfit", tmp_path / "u.csv", "--qasm", tmp_path / "c.qasm"]
    for options, n_steps in [([], 30), (["--steps", "7"], 7)]:
        result = CliRunner().invoke(app, ["export", *map(str, arguments), *options])
        assert f"2 circuit(s) of up to 3 qubits, {4 * n_steps} two-qubit" in result.output
        assert (tmp_path / "c-reservoir0-copy1.qasm").read_text().count("measure") == 2 * n_steps
