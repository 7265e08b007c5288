"""Drives with any operators, and inputs and resets on any qubits, against the direct simulation."""

import numpy as np
import pytest
from qiskit.circuit.random import random_circuit
from qiskit.quantum_info import Operator, SparsePauliOp, random_hermitian

from ketfit import QuantumReservoir, ReservoirForecaster
from ketfit.reservoir import memory_capacity
from tests.reservoir.core.test_lindblad import check_features, embed_lowering
from tests.reservoir.oracle import compute_features

NOISE = [
    {},
    {"damping": [0.1, 0.0, 0.3, 0.2], "noise_model": "layer"},
    {"damping": [0.1, 0.0, 0.3, 0.2], "jump_operators": [0.4 * embed_lowering(1, 4)]},
]


def build_detunings(n_qubits):
    occupation = SparsePauliOp(["I", "Z"], [0.5, -0.5])
    return [-occupation.apply_layout([qubit], n_qubits) for qubit in range(n_qubits)]


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize("n_channels", [1, 2, 4, 6])
def test_any_number_of_drive_operators(noise, n_channels):
    drive = [
        SparsePauliOp(["XIYI", "IZIX"]),
        *build_detunings(4),
        random_hermitian(16, seed=0).data,
    ]
    check_features(
        4,
        n_channels,
        hamiltonian="rydberg",
        encoding="field",
        drive=drive[-n_channels:],
        reset_qubits=[2],
        time=1.0,
        **noise,
    )


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize("encoding", ["amplitude", "angle", "mixed", "field"])
@pytest.mark.parametrize(
    ("n_channels", "input_qubits", "reset_qubits"),
    [(1, [2], [1]), (1, [3, 0], [2]), (2, [3, 1, 0], [2]), (1, None, [3, 1]), (2, [2, 1], [0])],
)
def test_inputs_and_resets_on_any_qubits(noise, encoding, n_channels, input_qubits, reset_qubits):
    check_features(
        4,
        n_channels,
        n_steps=3,
        encoding=encoding,
        input_qubits=input_qubits,
        reset_qubits=reset_qubits,
        **noise,
    )


def test_a_matrix_and_a_circuit_are_renumbered_too():
    check_features(3, hamiltonian=random_hermitian(8, seed=0).data, input_qubits=[2, 0])
    circuit = random_circuit(3, 4, seed=0)
    inputs = np.linspace(-1, 1, 5)
    reservoir = QuantumReservoir(3, circuit=circuit, input_qubits=[1], reset_qubits=[2]).fit(inputs)
    expected = compute_features(reservoir, inputs, Operator(circuit).data)
    np.testing.assert_allclose(reservoir.transform(inputs), expected, atol=1e-12)


def test_four_channels_on_six_qubits_need_little_memory():
    inputs = np.random.default_rng(0).uniform(-1, 1, (3, 4))
    reservoir = QuantumReservoir(encoding="field", damping=0.1, noise_model="layer", random_state=0)
    expected = compute_features(reservoir.set_params(input_range=(-1, 1)).fit(inputs), inputs)
    np.testing.assert_allclose(reservoir.transform(inputs), expected, atol=1e-9)


@pytest.mark.parametrize(
    "reservoir",
    [
        QuantumReservoir(3).without_entanglement(),
        QuantumReservoir(3, damping=1e-4).without_entanglement(),
        QuantumReservoir(3, hamiltonian="xxz", dephasing=0.01).without_entanglement(),
        QuantumReservoir(3, encoding="field", damping=0.1),
    ],
)
def test_a_field_distinguishes_the_sign_of_the_input(reservoir):
    options = {"washout": 100, "n_train": 600, "n_test": 300, "max_delay": 10, "random_state": 0}
    assert memory_capacity(reservoir, **options).total > 2


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"drive": build_detunings(3)[:2]}, "need encoding='field'"),
        ({"encoding": "field", "drive": build_detunings(3)}, "3 operators, but X has 2"),
        ({"encoding": "field", "drive": []}, "drive is empty"),
        ({"encoding": "field", "drive": build_detunings(3)[0]}, r"\[operator\]"),
        ({"encoding": "field", "drive": [embed_lowering(0, 3)] * 2}, "drive must be Hermitian"),
        ({"encoding": "field", "drive": [np.eye(8)] * 2, "trotter_steps": 1}, "terms of drive"),
        ({"encoding": "field", "drive": "all", "input_qubits": [0, 1]}, "already selects"),
        ({"input_qubits": [1]}, "a qubit for each of the 2"),
        ({"input_qubits": [1, 1]}, "different qubits from 0 to 2"),
        ({"reset_qubits": [3]}, "different qubits from 0 to 2"),
        ({"reset_qubits": 2}, "list of different qubits"),
        ({"reset_qubits": [1]}, "Qubit 1 receives an input"),
    ],
)
def test_invalid_injection_is_rejected(parameters, message):
    with pytest.raises(ValueError, match=message):
        QuantumReservoir(3, **parameters).fit(np.arange(10.0).reshape(5, 2))


@pytest.mark.parametrize(
    "parameters",
    [
        {"input_qubits": [2]},
        {"reset_qubits": [1]},
        {"encoding": "field", "drive": build_detunings(3)[:1], "reset_qubits": [2]},
    ],
    ids=str,
)
def test_a_forecaster_passes_only_the_channels_that_a_reservoir_takes(parameters):
    series = np.sin(np.arange(150)[:, None] / [2, 3, 5]) ** 3
    reservoir = QuantumReservoir(3, hamiltonian="rydberg", virtual_nodes=2, **parameters)
    forecaster = ReservoirForecaster(reservoir, n_candidates=2, random_state=0).fit(series[:-1])
    np.testing.assert_allclose(forecaster.forecast(1), series[-1:], atol=0.05)
