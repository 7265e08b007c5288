"""The Lindblad equation, against the exponential of its dense generator."""

import numpy as np
import pytest
from qiskit.quantum_info import SparsePauliOp, random_hermitian

from ketfit import QuantumReservoir
from ketfit.reservoir.core.full_state import selection
from tests.reservoir.oracle import compute_features

LOWERING = SparsePauliOp(["X", "Y"], [0.5, 0.5j])


def embed_lowering(qubit, n_qubits):
    return LOWERING.apply_layout([qubit], n_qubits)


def check_features(n_qubits, n_channels=1, n_steps=4, atol=1e-9, **parameters):
    inputs = np.random.default_rng(1).uniform(-1, 1, (n_steps, n_channels))
    parameters = {"observables": "xyz", "virtual_nodes": 3, "disorder": 0.3} | parameters
    reservoir = QuantumReservoir(n_qubits, input_range=(-1, 1), random_state=0, **parameters)
    features = reservoir.fit_transform(inputs)
    np.testing.assert_allclose(features, compute_features(reservoir, inputs), atol=atol, rtol=0)
    return features


@pytest.mark.parametrize("n_qubits", [1, 3, 4])
@pytest.mark.parametrize("encoding", ["amplitude", "angle", "mixed", "field"])
def test_rates_act_together_with_the_hamiltonian(n_qubits, encoding):
    check_features(n_qubits, encoding=encoding, damping=0.1, dephasing=0.05, depolarising=0.03)


def test_the_layer_is_a_different_model():
    difference = check_features(3, damping=0.1) - check_features(
        3, damping=0.1, noise_model="layer"
    )
    assert np.abs(difference).max() > 0.1


@pytest.mark.parametrize("noise_model", ["lindblad", "layer"])
@pytest.mark.parametrize("encoding", ["amplitude", "field"])
def test_each_qubit_has_its_own_rates(noise_model, encoding):
    check_features(
        4,
        encoding=encoding,
        noise_model=noise_model,
        damping=[0.0, 0.1, 0.4, 0.02],
        dephasing=(0.3, 0.0, 0.0, 0.1),
        depolarising=np.array([0.0, 0.2, 0.0, 0.05]),
    )


@pytest.mark.parametrize("n_qubits", [2, 4])
@pytest.mark.parametrize("encoding", ["amplitude", "field"])
def test_any_jump_operators_with_a_complex_hamiltonian(n_qubits, encoding):
    dimension = 2**n_qubits
    dense = np.random.default_rng(0).normal(size=(dimension, dimension, 2)) @ [1, 1j] / dimension
    collective = 0.2 * sum(embed_lowering(qubit, n_qubits) for qubit in range(n_qubits))
    check_features(
        n_qubits,
        encoding=encoding,
        hamiltonian=random_hermitian(2**n_qubits, seed=0).data / n_qubits,
        jump_operators=[dense, collective, 0.3j * embed_lowering(0, n_qubits).adjoint()],
        dephasing=0.02,
    )


def test_damping_equals_its_jump_operators():
    jumps = [0.1**0.5 * embed_lowering(qubit, 6) for qubit in range(6)]
    inputs = np.sin(np.arange(5))
    by_rate = QuantumReservoir(damping=0.1, random_state=0).fit_transform(inputs)
    by_operators = QuantumReservoir(jump_operators=jumps, random_state=0).fit_transform(inputs)
    np.testing.assert_allclose(by_operators, by_rate, atol=1e-9)


@pytest.mark.parametrize(
    "parameters",
    [
        {"time": 0.0},
        {"time": 300.0, "damping": 1e-3},
        {"damping": 40.0},
        {"dephasing": 300.0, "virtual_nodes": 1},
        {"virtual_nodes": 37},
        {"coupling": 0.0, "field": 0.0, "disorder": 0.0},
        {"damping": 1e-300},
        {"hamiltonian": "rydberg", "coupling": 30.0},
        {"back_action": 0.7, "observables": "zz", "readout_error": 0.1},
        {"feedback": 0.3, "copies": 2, "initial_state": "mixed"},
        {"dtype": "float32", "atol": 1e-5},
        {"dtype": "float32", "atol": 1e-5, "encoding": "field"},
        {"device": "torch:cpu"},
        {"device": "torch:cpu", "encoding": "field", "depolarising": 0.1},
    ],
    ids=str,
)
@pytest.mark.parametrize("is_tabulated", [True, False])
def test_extreme_values_and_other_options(parameters, is_tabulated, monkeypatch):
    if not is_tabulated:
        monkeypatch.setattr(selection, "_MAX_IMMEDIATE_TABLE_WORK", 0)
    check_features(3, **{"damping": 0.1} | parameters)


@pytest.mark.parametrize("encoding", ["amplitude", "field"])
def test_a_long_series_is_chunked_exactly(encoding):
    inputs = np.random.default_rng(0).uniform(-1, 1, 1500)
    reservoir = QuantumReservoir(2, encoding=encoding, damping=0.2, time=2.0, random_state=0)
    features = reservoir.fit_transform(inputs)
    np.testing.assert_allclose(features[-1], reservoir.transform(inputs[-200:])[-1], atol=1e-9)


@pytest.mark.parametrize(("dtype", "atol"), [("float64", 1e-9), ("float32", 1e-4)])
def test_a_table_that_only_a_long_series_repays_gives_the_same_features(dtype, atol, monkeypatch):
    monkeypatch.setattr(selection, "_MAX_IMMEDIATE_TABLE_WORK", 0)
    inputs = np.random.default_rng(0).uniform(-1, 1, 100)
    reservoir = QuantumReservoir(3, damping=0.1, dtype=dtype, random_state=0).fit(inputs)
    (runner,) = reservoir._feature_map.runners
    assert runner.select_runner(50) is runner
    assert runner.select_runner(100) is not runner
    expected = reservoir.transform(inputs[:50])
    np.testing.assert_allclose(reservoir.transform(inputs)[:50], expected, atol=atol)


@pytest.mark.parametrize("encoding", ["amplitude", "field"])
def test_shots_sample_the_exact_features(encoding):
    inputs = np.random.default_rng(0).uniform(-1, 1, 50)
    reservoir = QuantumReservoir(3, encoding=encoding, damping=0.1, random_state=0)
    exact = reservoir.fit_transform(inputs)
    errors = reservoir.set_params(shots=10_000).transform(inputs) - exact
    assert np.std(errors / np.sqrt((1 - exact**2) / 10_000)) == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"damping": [0.1, 0.2]}, "3 numbers, one for each qubit"),
        ({"damping": [0.1, -0.2, 0.1]}, "at least 0"),
        ({"damping": 1e7}, "too stiff"),
        ({"noise_model": "gate"}, "noise_model must be one of"),
        ({"jump_operators": embed_lowering(0, 3)}, r"\[operator\]"),
        ({"jump_operators": [LOWERING]}, r"shape \(8, 8\)"),
        ({"jump_operators": ["XII"]}, "Each operator in jump_operators"),
        ({"jump_operators": [embed_lowering(0, 3)], "noise_model": "layer"}, "noise_model must"),
        ({"jump_operators": [embed_lowering(0, 3)], "trotter_steps": 1}, "trotter_steps must"),
    ],
)
def test_invalid_noise_is_rejected(parameters, message):
    with pytest.raises(ValueError, match=message):
        QuantumReservoir(3, **parameters).fit(np.arange(5.0))
