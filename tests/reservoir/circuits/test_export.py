"""``export_circuits`` of every model that contains a reservoir."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from qiskit.quantum_info import DensityMatrix, Pauli, SparsePauliOp
from qiskit_aer import AerSimulator

from ketfit import (
    EchoStateNetwork,
    QuantumReservoir,
    RecurrentRegressor,
    ReservoirClassifier,
    ReservoirForecaster,
    ReservoirRegressor,
)
from ketfit._core.errors import NoCircuitError
from ketfit._core.estimator import ExportRequest
from ketfit.reservoir import DeviceReservoir, on_device
from tests.reservoir import oracle

U = np.random.default_rng(0).uniform(-1, 1, (60, 1))
NAMES = ["reservoir0-copy0-node1-ZZ", "reservoir0-copy0-node2-ZZ"]


def create_reservoir(**parameters):
    defaults = {"virtual_nodes": 2, "trotter_steps": 1, "input_range": (-1, 1), "random_state": 0}
    return QuantumReservoir(2, coupling=1.0, damping=0.2, **defaults | parameters)


@pytest.mark.parametrize(
    "fit_model",
    [
        lambda: create_reservoir().fit(pd.DataFrame(U, columns=["u"])),
        lambda: DeviceReservoir(create_reservoir()).fit(U),
        lambda: ReservoirRegressor(create_reservoir()).fit(U, U),
        lambda: ReservoirClassifier(create_reservoir()).fit(U.reshape(6, 10), [0, 1] * 3),
    ],
)
def test_circuits_compute_the_features_of_the_last_window(fit_model):
    export = fit_model().export_circuits(ExportRequest(U, steps=3, measure=False))
    assert list(export.circuits) == NAMES
    features = [
        DensityMatrix(circuit).expectation_value(Pauli("Z"), [qubit]).real
        for circuit in export.circuits.values()
        for qubit in range(2)
    ]
    expected = oracle.compute_features(create_reservoir().fit(U), U[-3:])[-1]
    assert_allclose(features, expected, atol=1e-10)


@pytest.mark.parametrize("noise_model", ["lindblad", "layer"])
@pytest.mark.parametrize(
    "parameters",
    [
        {"depolarising": 0.1, "dephasing": 0.2, "encoding": "mixed"},
        {"input_qubits": [2, 1], "reset_qubits": [0], "encoding": "angle"},
        {"input_qubits": [1], "initial_state": "mixed", "back_action": 0.6},
        {"input_qubits": [2], "reset_qubits": [1], "encoding": "field"},
        {"drive": [SparsePauliOp(["XYI", "IIZ"], [0.7, -0.4])], "encoding": "field"},
    ],
)
def test_circuits_give_the_features_of_the_oracle_on_aer(parameters, noise_model):
    reservoir = QuantumReservoir(
        3,
        trotter_steps=2,
        virtual_nodes=2,
        damping=[0.2, 0.1, 0.3],
        noise_model=noise_model,
        input_range=(-1, 1),
        random_state=0,
        **parameters,
    ).fit(U)
    features = []
    for circuit in reservoir.export_circuits(
        ExportRequest(U, steps=3, measure=False)
    ).circuits.values():
        decomposed = circuit.decompose(["xx_plus_yy", "cry"])
        decomposed.save_density_matrix()
        state = (
            AerSimulator(method="density_matrix").run(decomposed).result().data()["density_matrix"]
        )
        features += [state.expectation_value(Pauli("Z"), [qubit]).real for qubit in range(3)]
    assert_allclose(features, oracle.compute_features(reservoir, U[-3:])[-1], atol=1e-10)


def test_a_default_request_measures_a_central_input():
    export = create_reservoir().fit(U).export_circuits(ExportRequest())
    assert "center of the input range" in export.notes[0]
    assert [circuit.count_ops()["measure"] for circuit in export.circuits.values()] == [2, 2]


def test_a_forecasters_window_is_limited_to_its_stored_inputs():
    model = ReservoirForecaster(create_reservoir(), n_candidates=1, random_state=0).fit(U)
    export = model.export_circuits(ExportRequest(steps=50))
    assert list(export.circuits) == NAMES
    assert on_device(model, None, window=50).reservoirs_[0].window_ == 32
    assert "a window of 32 " in export.notes[0]


@pytest.mark.parametrize(
    "model",
    [
        EchoStateNetwork(5),
        RecurrentRegressor(n_epochs=1),
        ReservoirRegressor(EchoStateNetwork(5)),
        ReservoirForecaster(EchoStateNetwork(5), n_candidates=1),
        ReservoirForecaster(n_candidates=0),
        create_reservoir(feedback=0.1),
    ],
)
def test_a_model_without_circuits_says_so(model):
    with pytest.raises(NoCircuitError):
        model.fit(U, U).export_circuits(ExportRequest())
