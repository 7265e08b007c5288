"""The closed-loop step of each reservoir equals ``stream`` followed by the readout."""

import numpy as np
import pytest
from sklearn.base import clone

from ketfit import CircuitReservoir, QuantumReservoir
from ketfit.hardware import DeviceNoise
from ketfit.reservoir import EchoStateNetwork

NOISE = {"damping": 0.05, "readout_error": 0.02}
CASES = {
    "angle": (QuantumReservoir(4, encoding="angle", observables="zz", input_gain=0.6), 1),
    "three channels": (QuantumReservoir(4, encoding="angle", input_offset=0.3), 3),
    "copies": (QuantumReservoir(3, copies=3, observables="xyz", shots=50, **NOISE), 2),
    "mixed": (QuantumReservoir(4, encoding="mixed"), 1),
    "field": (QuantumReservoir(2, encoding="field", damping=0.1), 1),
    "kraus": (QuantumReservoir(6, virtual_nodes=2, copies=2), 1),
    "parity table": (QuantumReservoir(6, encoding="angle", trotter_steps=2), 1),
    "small parity table": (QuantumReservoir(4, virtual_nodes=100), 1),
    "kraus with shots": (QuantumReservoir(5, virtual_nodes=2, shots=50, **NOISE), 1),
    "feedback": (QuantumReservoir(3, feedback=0.2, shots=50), 1),
    "float32": (QuantumReservoir(3, dtype="float32"), 1),
    "circuit": (CircuitReservoir(shots=50, noise=DeviceNoise(readout_error=0.02)), 1),
    "circuit gates": (CircuitReservoir(copies=2), 2),
    "network": (EchoStateNetwork(30), 2),
}


def fit_reservoir(template, n_channels, **changes):
    reservoir = clone(template).set_params(input_range=(-2, 3), random_state=0, **changes)
    return reservoir.fit(np.zeros((2, n_channels)))


def check_steps(run_step, reference, coef, tolerance):
    rng = np.random.default_rng(1)
    for batch_size in (1, 150, 3):
        inputs = rng.uniform(-2, 3, (batch_size, 4, reference.n_features_in_))
        states = reference.stream(inputs[:, :3])[1]
        states.setflags(write=False)
        inputs.setflags(write=False)
        features, expected_states = reference.stream(inputs[:, 3:], states)
        outputs, new_states = run_step(states, inputs[:, 3])
        np.testing.assert_allclose(outputs, features[:, 0] @ coef, rtol=0, atol=tolerance)
        np.testing.assert_allclose(new_states, expected_states, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("is_exact", [True, False])
def test_step_equals_stream(name, is_exact):
    template, n_channels = CASES[name]
    reference = reservoir = fit_reservoir(template, n_channels)
    if is_exact and getattr(template, "shots", None):
        reference = fit_reservoir(template, n_channels, shots=None)
    coef = np.random.default_rng(0).normal(size=reservoir.n_features_out_)
    tolerance = 1e-4 if name == "float32" else 1e-11
    check_steps(reservoir._bind_readout(coef, is_exact), reference, coef, tolerance)


@pytest.mark.parametrize(
    "template",
    [
        QuantumReservoir(3, method="trajectories", trotter_steps=1, n_trajectories=4),
        CircuitReservoir(copies=2, method="trajectories", shots=5),
    ],
)
def test_trajectories_are_sampled_as_in_stream(template):
    reservoir = fit_reservoir(template, 1)
    coef = np.ones(reservoir.n_features_out_)
    check_steps(reservoir._bind_readout(coef, True), reservoir, coef, 1e-12)


def test_an_exact_step_advances_the_step_counter():
    reservoir = fit_reservoir(QuantumReservoir(3, shots=50), 1)
    _, state = reservoir.stream([0.1, 0.2])
    _, actual = reservoir._bind_readout(np.ones(30), True)(state, np.array([[0.3]]))
    np.testing.assert_allclose(actual, reservoir.stream([0.3], state)[1], rtol=0, atol=1e-12)


def test_trained_input_weights_apply_to_each_copy():
    reservoir = fit_reservoir(QuantumReservoir(3, copies=2), 1)
    reservoir.input_weights_ = np.array([[[0.5], [0.1]], [[0.2], [-0.4]]])
    coef = np.ones(reservoir.n_features_out_)
    check_steps(reservoir._bind_readout(coef, True), reservoir, coef, 1e-11)
