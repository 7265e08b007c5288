"""A QuantumReservoir with trained weights, through each of its interfaces."""

from copy import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qiskit.quantum_info import DensityMatrix, Pauli
from qiskit_aer.primitives import SamplerV2
from sklearn.base import clone

from ketfit import QuantumReservoir, ReservoirRegressor
from ketfit._core.errors import ParameterError
from ketfit._core.estimator import ExportRequest
from ketfit.hardware import Device
from ketfit.reservoir import DeviceReservoir, on_device, tasks, train_reservoir, tune
from tests.reservoir.oracle import compute_features

U = np.random.default_rng(0).uniform(0, 4, 30)
# For each copy: three couplings, three fields, a gain and an offset.
VALUES = np.array(
    [[0.3, -0.5, 0.7, 0.2, 0.9, -0.4, 0.6, 0.3], [-0.8, 0.1, 0.4, 0.6, 0.3, 0.5, -0.9, -0.1]]
)


def create_reservoir(**parameters):
    weights = {"values": VALUES, "input_range": np.array([[0.0], [4.0]])}
    reservoir = QuantumReservoir(3, time=2.0, virtual_nodes=2, copies=2, weights=weights)
    return reservoir.set_params(**parameters)


@pytest.mark.parametrize(
    "parameters", [{"input_gain": 0.1}, {"feedback": 0.3}, {"encoding": "field", "damping": 0.2}]
)
def test_features_match_oracle_with_each_copys_gain_and_offset(parameters):
    reservoir = create_reservoir(**parameters).fit(U[:5])
    actual = reservoir.transform(U)
    for index, (gain, offset) in enumerate(VALUES[:, -2:]):
        assert [value for _, value in reservoir.hamiltonians_[index]] == list(VALUES[index, :-2])
        shared = copy(reservoir).set_params(input_gain=gain, input_offset=offset)
        columns = slice(6 * index, 6 * index + 6)
        assert_allclose(
            actual[:, columns], compute_features(shared, U / 2 - 1)[:, columns], atol=1e-10
        )
    first, state = reservoir.stream(U[:10])
    assert_allclose(np.vstack([first, reservoir.stream(U[10:], state)[0]]), actual, atol=1e-10)


def test_trajectories_use_the_weights():
    exact = create_reservoir(trotter_steps=1).fit_transform(U)
    sampled = create_reservoir(trotter_steps=1, method="trajectories", random_state=0)
    features, errors = sampled.set_params(n_trajectories=500).fit(U).transform_with_errors(U)
    assert (np.abs(features - exact) < 5 * errors).all()


def test_exported_circuits_and_device_give_the_simulated_features():
    reservoir = create_reservoir(trotter_steps=1).fit(U)
    expected = reservoir.transform(U[:3])
    request = ExportRequest(U[:3, None], steps=3, measure=False)
    states = map(DensityMatrix, reservoir.export_circuits(request).circuits.values())
    actual = [s.expectation_value(Pauli(p)).real for s in states for p in reservoir.observables_]
    assert_allclose(actual, expected[-1], atol=1e-10)
    device = Device(SamplerV2(seed=0), shots=4000)
    for measured in (
        on_device(reservoir, device, window=3),
        DeviceReservoir(reservoir, device, window=3).fit(U[:9]),
    ):
        assert_allclose(measured.transform(U[:3]), expected, atol=5 / np.sqrt(4000))


def test_input_outside_the_trained_range_is_clipped_with_warning():
    reservoir = create_reservoir().fit(U)
    with pytest.warns(UserWarning, match="clipped"):
        assert_allclose(reservoir.transform([9.0, 1.0]), reservoir.transform([4.0, 1.0]))


def test_control_drops_the_weights_and_tuning_keeps_them():
    control = create_reservoir().without_entanglement().fit(U)
    assert control.input_weights_ is None
    tuned = tune(create_reservoir(), U, np.roll(U, 1), n_candidates=4, random_state=0)
    assert_allclose(tuned.reservoir_.transform(U), create_reservoir().fit_transform(U))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"copies": 3}, "3 copies of 8 weights"),
        ({"connectivity": "line"}, "2 copies of 7 weights"),
        ({"hamiltonian": np.eye(8)}, "SparsePauliOp"),
        ({"weights": VALUES}, "must be None or a dict"),
        ({"weights": {"values": 2 * VALUES, "input_range": [[0], [4]]}}, "gain. . .offset. = 2"),
    ],
)
def test_weights_that_do_not_fit_are_rejected(parameters, message):
    with pytest.raises(ParameterError, match=message):
        create_reservoir(**parameters).fit(U)


def test_training_lowers_the_test_error_under_shots_and_noise():
    u, y = tasks.narma(1500, order=3, random_state=0)
    reservoir = QuantumReservoir(
        3,
        virtual_nodes=4,
        damping=0.02,
        noise_model="layer",
        shots=1000,
        input_range=(0, 0.5),
        random_state=0,
    )
    trained = train_reservoir(reservoir, u[:1000], y[:1000], max_updates=150, random_state=0)
    untrained = ReservoirRegressor(clone(reservoir)).fit(u[:1000], y[:1000])
    errors = [tasks.nmse(y[1000:], model.predict(u)[1000:]) for model in (trained, untrained)]
    assert errors[0] < errors[1] / 2
    assert errors[0] == pytest.approx(trained.history_["loss"][-10:].mean(), rel=0.3)
