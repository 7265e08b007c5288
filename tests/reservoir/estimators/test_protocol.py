"""The guarantees that every estimator of the family gives."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qiskit import QuantumCircuit
from qiskit.circuit.library import real_amplitudes
from qiskit.quantum_info import SparsePauliOp
from sklearn import config_context
from sklearn.base import clone

import ketfit
from ketfit import (
    CircuitReservoir,
    EchoStateNetwork,
    QuantumReservoir,
    RecurrentRegressor,
    ReservoirClassifier,
    ReservoirForecaster,
    ReservoirRegressor,
)
from ketfit._core.errors import ParameterError
from ketfit._core.estimator import PredictionRequest
from ketfit.hardware import Device, DeviceNoise
from ketfit.reservoir import DeviceReservoir, memory_capacity
from tests.hardware.repeating_sampler import RepeatingSampler

U = np.random.default_rng(0).uniform(-1, 1, (60, 1))
Y = np.roll(U[:, 0], 1)
BATCH = U.reshape(6, 10, 1)
RESERVOIR = QuantumReservoir(3, virtual_nodes=2, damping=0.01, random_state=0)
NETWORK = EchoStateNetwork(8, random_state=0)

# Each estimator, the arguments of its fit, and another value for every parameter.
CASES = [
    (
        RESERVOIR,
        (U, None),
        {
            "n_qubits": 4,
            "hamiltonian": "xxz",
            "coupling": 1.0,
            "field": 1.0,
            "disorder": 0.3,
            "connectivity": "line",
            "anisotropy": 1.0,
            "detuning": 1.0,
            "circuit": QuantumCircuit(3),
            "trotter_steps": 1,
            "time": 1.0,
            "virtual_nodes": 3,
            "copies": 2,
            "encoding": "mixed",
            "drive_strength": 0.1,
            "drive": "all",
            "drive_bias": 0.5,
            "input_qubits": [1],
            "reset_qubits": [1],
            "jump_operators": [SparsePauliOp(["XI", "YI"], [0.1, 0.1j])],
            "noise_model": "layer",
            "input_range": (-2, 2),
            "input_gain": 0.5,
            "input_offset": 0.5,
            "observables": "xyz",
            "initial_state": "mixed",
            "dephasing": 0.1,
            "damping": 0.1,
            "depolarising": 0.1,
            "readout_error": 0.1,
            "back_action": 1.0,
            "feedback": 0.1,
            "weights": {"values": np.full((1, 8), 0.5), "input_range": np.array([[-2.0], [2.0]])},
            "shots": 10,
            "method": "trajectories",
            "n_trajectories": 4,
            "device": "torch:cpu",
            "dtype": "float32",
            "n_jobs": 2,
            "random_state": 1,
        },
    ),
    (
        CircuitReservoir(copies=2, depth=1, random_state=0),
        (U, None),
        {
            "n_qubits": 3,
            "n_readout": 1,
            "depth": 2,
            "copies": 3,
            "connectivity": "ring",
            "circuit": real_amplitudes(4, reps=1, parameter_prefix="input"),
            "input_name": "u",
            "memory": "classical",
            "input_range": (-2, 2),
            "angle_scale": 0.1,
            "input_gain": 1.0,
            "weights": {"values": np.ones((2, 32)), "input_range": np.array([[-2.0], [2.0]])},
            "shots": 10,
            "noise": DeviceNoise(two_qubit_error=0.1),
            "method": "trajectories",
            "n_jobs": 2,
            "random_state": 1,
        },
    ),
    (
        NETWORK,
        (U, None),
        {
            "n_units": 5,
            "spectral_radius": 0.1,
            "leak_rate": 0.5,
            "input_scale": 1.0,
            "bias_scale": 1.0,
            "sparsity": 0.1,
            "input_range": (-2, 2),
            "n_jobs": 2,
            "random_state": 1,
        },
    ),
    (
        ReservoirRegressor(RESERVOIR, alpha=0.1),
        (U, Y),
        {
            "reservoir": NETWORK,
            "solver": "pinv",
            "alpha": None,
            "cutoff": 0.5,
            "washout": 3,
            "random_state": 1,
        },
    ),
    (
        ReservoirClassifier(RESERVOIR),
        (U.reshape(6, 10), np.arange(6) % 2),
        {"reservoir": NETWORK, "n_segments": 3, "alpha": 5.0, "random_state": 1},
    ),
    (
        ReservoirForecaster(RESERVOIR, n_candidates=1, random_state=0),
        (U, None),
        {
            "reservoir": NETWORK,
            "n_candidates": 2,
            "search": {},
            "train": True,
            "max_updates": 5,
            "shots": 10,
            "season": 4,
            "usual_season": 4,
            "horizon": 3,
            "max_steps": 20,
            "n_jobs": 2,
            "random_state": 1,
        },
    ),
    (
        RecurrentRegressor(n_epochs=1, random_state=0),
        (U, Y),
        {
            "cell": "gru",
            "n_units": 3,
            "window": 5,
            "n_epochs": 2,
            "batch_size": 2,
            "learning_rate": 0.1,
            "validation_fraction": 0.2,
            "washout": 3,
            "random_state": 1,
        },
    ),
]
DEVICE_RESERVOIR = DeviceReservoir(
    QuantumReservoir(2, virtual_nodes=1, random_state=0),
    Device(RepeatingSampler(), shots=10),
    window=1,
    trotter_steps=1,
)
FITS = [*((model, data) for model, data, _ in CASES), (DEVICE_RESERVOIR, (U[:5], None))]
FIT_IDS = [type(model).__name__ for model, _ in FITS]


def predict_or_describe_error(model, rows):
    try:
        return model.predict_columns(PredictionRequest(rows))
    except ValueError as error:
        return str(error)


@pytest.mark.parametrize(("template", "data", "changes"), CASES, ids=FIT_IDS[:-1])
def test_a_model_is_the_same_before_and_after_saving_whichever_parameter_changed(
    template, data, changes, tmp_path
):
    assert changes.keys() == template.get_params(deep=False).keys()
    path = tmp_path / "model.ketfit"
    for name, value in changes.items():
        model = clone(template).fit(*data)
        ketfit.save(model.set_params(**{name: value}), path)
        loaded = ketfit.load(path, value if name == "device" else "cpu")
        actual, expected = (predict_or_describe_error(m, data[0]) for m in (loaded, model))
        np.testing.assert_equal(actual, expected, err_msg=name)


@pytest.mark.parametrize(("template", "data"), FITS, ids=FIT_IDS)
def test_pandas_output_does_not_change_predictions(template, data):
    request = PredictionRequest(data[0])
    expected = clone(template).fit(*data).predict_columns(request)
    with config_context(transform_output="pandas"):
        actual = clone(template).fit(*data).predict_columns(request)
    assert actual.keys() == expected.keys()
    assert_allclose(list(actual.values()), list(expected.values()), atol=1e-9)


@pytest.mark.parametrize("X", [BATCH, list(BATCH)], ids=["batch", "list"])
def test_pandas_output_applies_to_a_single_sequence_only(X):
    model = ReservoirRegressor(RESERVOIR)
    predictions = model.fit(X, X).predict(X)
    features = clone(RESERVOIR).fit_transform(X)
    capacity = memory_capacity(NETWORK, max_delay=3, random_state=0).total
    with config_context(transform_output="pandas"):
        assert_array_equal(model.fit(X, X).predict(X), predictions)
        assert_array_equal(clone(RESERVOIR).fit_transform(X), features)
        assert memory_capacity(NETWORK, max_delay=3, random_state=0).total == pytest.approx(
            capacity
        )
        assert isinstance(clone(NETWORK).fit_transform(U), pd.DataFrame)
    frame = clone(RESERVOIR).set_output(transform="pandas").fit_transform(U)
    assert frame.columns[0] == "copy0_node1_IIZ"


def mask_first_value(values):
    return np.ma.masked_array(values, np.arange(values.size).reshape(values.shape) == 0)


@pytest.mark.parametrize(("template", "data"), FITS, ids=FIT_IDS)
def test_masked_arrays_are_rejected(template, data):
    X, y = data
    with pytest.raises(ValueError, match="masked"):
        clone(template).fit(mask_first_value(X), y)
    if y is not None:
        with pytest.raises(ValueError, match="masked"):
            clone(template).fit(X, mask_first_value(y))
    with pytest.raises(ValueError, match="masked"):
        clone(template).fit(X, y).predict_columns(PredictionRequest(mask_first_value(X)))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (QuantumReservoir(40), "n_qubits"),
        (QuantumReservoir(40, method="trajectories", trotter_steps=1), "n_qubits"),
        (QuantumReservoir(field=[1, 2]), "field"),
        (QuantumReservoir(coupling="strong"), "coupling"),
        (QuantumReservoir(feedback=np.ones((1, 5))), "feedback"),
        (QuantumReservoir(encoding="field", drive_strength=1000), "drive_strength"),
        (QuantumReservoir(input_range=(1, 0)), "input_range"),
        (EchoStateNetwork(n_jobs=0), "n_jobs"),
        (RecurrentRegressor(random_state="seed"), "random_state"),
        (ReservoirRegressor(washout="long"), "washout"),
        (ReservoirRegressor(RecurrentRegressor()), "reservoir"),
        (ReservoirRegressor(QuantumReservoir(time=-1)), "time"),
        (ReservoirClassifier(EchoStateNetwork(leak_rate=2)), "leak_rate"),
        (ReservoirForecaster(shots=0), "shots"),
        (ReservoirForecaster(EchoStateNetwork(), shots=10), "shots"),
        (ReservoirForecaster(search={"time": []}), "search"),
        (ReservoirForecaster(search={"duration": [1]}), "search"),
        (DeviceReservoir(window=0), "window"),
        (DeviceReservoir(EchoStateNetwork()), "reservoir"),
    ],
)
def test_validation_without_data_names_the_parameter(model, name):
    with pytest.raises(ParameterError) as raised:
        model.validate_parameters()
    assert name in raised.value.parameters


@pytest.mark.parametrize("template", [model for model, _ in FITS], ids=FIT_IDS)
def test_validation_does_not_advance_a_generator(template):
    rng = np.random.default_rng(0)
    clone(template).set_params(random_state=rng).validate_parameters()
    assert rng.random() == np.random.default_rng(0).random()


def test_a_forecasters_columns_follow_the_new_rows_without_modifying_it():
    model = ReservoirForecaster(n_candidates=0, random_state=0).fit(U[:50, 0])
    forecast = model.forecast(2)
    columns = model.predict_columns(PredictionRequest(U[50:], horizon=2, level=0.5))
    assert_array_equal(model.forecast(2), forecast)
    model.update(U[50:, 0])
    assert_array_equal(columns["forecast"], model.forecast(2)[:, None])
    assert_array_equal(columns["upper"], model.forecast_interval(2, 0.5).upper[:, None])


def test_fitting_imports_no_optional_library():
    program = (
        "import sys, ketfit\n"
        "ketfit.ReservoirRegressor().fit(range(20), range(20))\n"
        "ketfit.ReservoirForecaster(n_candidates=1).fit(range(20))\n"
        "print(*{'qiskit', 'torch', 'matplotlib'} & sys.modules.keys())"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert process.stdout.split() == []
