"""Trotter steps and circuits on the state of all qubits, against the oracle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qiskit.circuit.random import random_circuit
from qiskit.quantum_info import Operator, SparsePauliOp

from ketfit import QuantumReservoir
from ketfit.reservoir.core.full_state import cost_model
from ketfit.reservoir.core.full_state.gates import GateSimulator
from tests.reservoir import oracle

U = np.random.default_rng(0).uniform(-1, 1, (4, 2))
NOISE = {"damping": 0.2, "dephasing": 0.1, "depolarising": 0.05}
DRIVES = [SparsePauliOp(["IXYI", "ZIIZ"], [0.7, -0.4]), SparsePauliOp(["IIIY", "XIIX"], [0.5, 0.2])]


def create_reservoir(n_qubits=4, **parameters):
    defaults = {
        "trotter_steps": 2,
        "virtual_nodes": 2,
        "time": 2.0,
        "disorder": 0.5,
        "observables": "xyz",
        "input_range": (-1, 1),
        "random_state": 0,
    }
    return QuantumReservoir(n_qubits, **defaults | parameters)


@pytest.mark.parametrize("device", ["cpu", "torch:cpu"])
@pytest.mark.parametrize(
    "parameters",
    [
        {"n_qubits": 2},
        {"n_qubits": 3, "encoding": "angle", "copies": 2},
        {"n_qubits": 7, "encoding": "mixed", "trotter_steps": 1},
        {"hamiltonian": "xxz", "initial_state": "mixed", "readout_error": 0.05},
        {"hamiltonian": "rydberg", "encoding": "field", "drive": "all"},
        {"encoding": "field", "drive": DRIVES, "reset_qubits": [2]},
        {"encoding": "field", "drive": DRIVES, "noise_model": "layer", "trotter_steps": 34},
        {"input_qubits": [3, 1], "reset_qubits": [0], "damping": [0.1, 0, 0.5, 0.3]},
        {"back_action": 0.7, "observables": "zz", "feedback": 0.3},
    ],
)
def test_noisy_trotter_steps_match_the_oracle(parameters, device):
    reservoir = create_reservoir(device=device, **NOISE | parameters).fit(U)
    assert_allclose(reservoir.transform(U), oracle.compute_features(reservoir, U), atol=1e-11)


@pytest.mark.parametrize(("n_qubits", "device"), [(2, "cpu"), (4, "torch:cpu"), (7, "cpu")])
def test_noise_follows_every_application_of_a_circuit(n_qubits, device):
    circuit = random_circuit(n_qubits, 3, max_operands=2, seed=0)
    reservoir = create_reservoir(
        n_qubits, circuit=circuit, trotter_steps=None, device=device, input_qubits=[1], **NOISE
    ).fit(U[:, 0])
    expected = oracle.compute_features(reservoir, U[:, 0], Operator(circuit).data)
    assert_allclose(reservoir.transform(U[:, 0]), expected, atol=1e-11)


@pytest.fixture
def set_gate_time(monkeypatch):
    return lambda time: monkeypatch.setattr(cost_model, "estimate_gate_time", lambda *_: time)


@pytest.mark.parametrize("device", ["cpu", "torch:cpu"])
@pytest.mark.parametrize(
    "parameters",
    [
        {"trotter_steps": 51},
        {"encoding": "mixed", "noise_model": "layer", **NOISE},
        {"encoding": "mixed", "n_qubits": 3, "reset_qubits": [2]},
        {"encoding": "mixed", "hamiltonian": "rydberg"},
        {"encoding": "field", "hamiltonian": "xxz", "reset_qubits": [1]},
        {"input_qubits": [4, 2], "observables": ["XYZIYY", "YIIZZI", "IZXZII"]},
        {"hamiltonian": "xxz", **NOISE},
    ],
)
def test_gates_and_dense_matrices_give_the_same_features_and_state(
    parameters, device, set_gate_time
):
    results = []
    for time in (-np.inf, np.inf):
        set_gate_time(time)
        reservoir = create_reservoir(**{"n_qubits": 6, "device": device} | parameters).fit(U[:, 0])
        _, state = reservoir.stream(U[:2, 0])
        results.append(reservoir.stream(U[2:, 0], state))
    for actual, expected in zip(*results, strict=True):
        assert_allclose(actual, expected, atol=1e-11)
    assert_allclose(results[0][0], oracle.compute_features(reservoir, U[:, 0])[2:], atol=1e-11)


def test_gates_sample_shots_and_compute_in_float32(set_gate_time):
    set_gate_time(-np.inf)
    expected = create_reservoir(6).fit_transform(U)
    single = create_reservoir(6, dtype="float32").fit_transform(U)
    assert single.dtype == np.float32
    assert_allclose(single, expected, atol=1e-5)
    sampled, errors = create_reservoir(6, shots=10_000).fit(U).transform_with_errors(U)
    assert np.std((sampled - expected) / errors) == pytest.approx(1, abs=0.25)


def test_threads_share_a_large_state_without_changing_the_result():
    parameters = {"trotter_steps": 1, "virtual_nodes": 1, **NOISE}
    one, two = (create_reservoir(11, n_jobs=n, **parameters).fit_transform(U[:2]) for n in (1, 2))
    assert np.array_equal(one, two)
    on_torch = create_reservoir(9, device="torch:cpu", **parameters).fit_transform(U[:2])
    assert_allclose(create_reservoir(9, **parameters).fit_transform(U[:2]), on_torch, atol=1e-12)


@pytest.mark.parametrize(
    ("n_qubits", "trotter_steps", "expected"), [(6, 1, False), (9, 1, True), (9, 100, False)]
)
def test_gates_are_selected_for_large_states_and_few_steps(n_qubits, trotter_steps, expected):
    reservoir = create_reservoir(
        n_qubits, trotter_steps=trotter_steps, virtual_nodes=1, observables="z"
    ).fit(U[:, 0])
    assert isinstance(reservoir._feature_map.runners[0], GateSimulator) == expected


def test_a_field_with_four_channels_is_evolved_per_input():
    u = U.reshape(2, 4)
    reservoir = create_reservoir(5, encoding="field", reset_qubits=[4]).fit(u)
    assert_allclose(reservoir.transform(u), oracle.compute_features(reservoir, u), atol=1e-11)


def test_the_noise_models_coincide_only_for_one_trotter_step_and_one_node():
    def compute_difference(**parameters):
        lindblad, layer = (
            create_reservoir(noise_model=model, **NOISE, **parameters).fit_transform(U)
            for model in ("lindblad", "layer")
        )
        return np.abs(lindblad - layer).max()

    assert compute_difference(trotter_steps=1, virtual_nodes=1) < 1e-12
    assert compute_difference(trotter_steps=2, virtual_nodes=1) > 0.01
