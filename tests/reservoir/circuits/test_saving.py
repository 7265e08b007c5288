"""A model that was fitted on device data is saved without its device."""

import numpy as np
import pytest
from qiskit_aer.primitives import SamplerV2

import ketfit
from ketfit.hardware import Device
from ketfit.reservoir import DeviceReservoir, on_device

U = np.random.default_rng(0).uniform(-1, 1, 60)
RESERVOIRS = [
    ketfit.QuantumReservoir(2, time=2, virtual_nodes=1, shots=20, random_state=0),
    ketfit.CircuitReservoir(2, n_readout=1, depth=1, copies=1, shots=20, random_state=0),
]


def create_device():
    return Device(SamplerV2(seed=0))


@pytest.mark.parametrize("reservoir", RESERVOIRS)
@pytest.mark.parametrize("kind", ["regressor", "refitted", "classifier"])
def test_loaded_model_predicts_the_same_on_a_device(tmp_path, reservoir, kind):
    measured = DeviceReservoir(reservoir, device := create_device(), window=2)
    X = U[:6]
    if kind == "classifier":
        X = U[:24].reshape(6, 4, 1)
        model = ketfit.ReservoirClassifier(measured).fit(X, [0, 1] * 3)
    elif kind == "refitted":
        simulated = ketfit.ReservoirRegressor(reservoir, washout=2).fit(U, U)
        model = on_device(simulated, device, U, U, window=2)
    else:
        model = ketfit.ReservoirRegressor(measured, washout=2).fit(U, U)
    assert device.n_shots_run == 20 * device.n_circuits_run > 0
    ketfit.save(model, tmp_path / "model.ketfit")
    loaded = ketfit.load(tmp_path / "model.ketfit")
    with pytest.raises(ValueError, match=r"on_device\(model, device\)"):
        loaded.predict(X)
    assert loaded.reservoir_.to_qiskit(U[:5]) == model.reservoir_.to_qiskit(U[:5])
    expected, actual = (on_device(item, create_device()) for item in (model, loaded))
    method = "predict_proba" if kind == "classifier" else "predict"
    np.testing.assert_array_equal(getattr(actual, method)(X), getattr(expected, method)(X))
