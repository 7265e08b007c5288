"""The noise of a stream is independent between steps, and is repeated only by the same call."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import ketfit
from ketfit import CircuitReservoir, QuantumReservoir, ReservoirForecaster, ReservoirRegressor

SHOTS = 10**6
TRAJECTORIES = {"method": "trajectories", "trotter_steps": 1, "n_trajectories": 2}
CASES = {
    "default": QuantumReservoir(3, shots=SHOTS),
    "float32": QuantumReservoir(3, shots=SHOTS, dtype="float32"),
    "no memory qubit": QuantumReservoir(1, shots=SHOTS, observables="xyz"),
    "mixed": QuantumReservoir(2, shots=SHOTS, encoding="mixed", copies=2),
    "lindblad": QuantumReservoir(2, shots=SHOTS, damping=0.5),
    "trajectories": QuantumReservoir(1, shots=SHOTS, **TRAJECTORIES),
    "circuit": CircuitReservoir(shots=SHOTS, copies=2),
}


def fit_reservoir(template):
    return clone(template).set_params(input_range=(-1, 1), random_state=0).fit([0.0, 0.1])


@pytest.mark.parametrize("period", [[0.3], [0.3, -0.5]])
@pytest.mark.parametrize("name", CASES)
def test_a_periodic_input_gets_new_noise_at_every_step(name, period):
    reservoir = fit_reservoir(CASES[name])
    _, state = reservoir.stream(np.tile(period, 2000))
    rows = []
    for u in np.resize(period, 200):
        features, state = reservoir.stream([u], state)
        rows.append(features[0])
    assert len(np.unique(rows, axis=0)) == 200


@pytest.mark.parametrize("name", CASES)
def test_the_same_call_repeats_its_noise_and_keeps_its_state(name):
    reservoir = fit_reservoir(CASES[name])
    _, state = reservoir.stream(np.zeros((2, 5, 1)))
    state.setflags(write=False)
    first, second = (reservoir.stream(np.ones((2, 3, 1)), state) for _ in range(2))
    assert_array_equal(first[0], second[0])
    assert_array_equal(first[1], second[1])


def test_the_counter_carries_past_the_precision_of_float32():
    reservoir = fit_reservoir(CASES["float32"])
    _, state = reservoir.stream([0.3])
    state[0, -2:] = [4, 2**24 - 1]
    assert reservoir.stream([0.3, 0.3], state)[1][0, -2:].tolist() == [5, 1]
    state[0, -1] = 0.5
    with pytest.raises(ValueError, match="state must have shape"):
        reservoir.stream([0.3], state)


def test_shots_can_change_within_a_stream():
    u = np.linspace(-1, 1, 9)
    reservoir = fit_reservoir(QuantumReservoir(3))
    expected = reservoir.transform(u)
    state = None
    for rows, shots in zip(np.split(np.arange(9), 3), [None, 10**12, None], strict=True):
        features, state = reservoir.set_params(shots=shots).stream(u[rows], state)
        assert_allclose(features, expected[rows], atol=1e-5)


@pytest.mark.parametrize("name", ["no memory qubit", "mixed", "circuit"])
def test_a_saved_regressor_continues_with_new_noise(name, tmp_path):
    u = np.random.default_rng(0).uniform(-1, 1, 100)
    model = ReservoirRegressor(fit_reservoir(CASES[name]), washout=5, alpha=1e-3).fit(u, u)
    model.partial_fit(np.zeros(2000), np.zeros(2000))
    ketfit.save(model, tmp_path / "model.ketfit")
    model = ketfit.load(tmp_path / "model.ketfit")
    features = []
    for _ in range(40):
        features.append(model.reservoir_.stream([0.0], model.state_)[0][0])
        model.partial_fit([0.0], [0.0])
    assert len(np.unique(features, axis=0)) == 40


def test_a_forecaster_counts_the_steps_of_its_updates():
    series = [0.3]
    for _ in range(310):
        series.append(3.9 * series[-1] * (1 - series[-1]))
    model = ReservoirForecaster(QuantumReservoir(2, shots=SHOTS), n_candidates=1, random_state=0)
    count = model.fit(series[:300]).end_["states"][0][0, -1]
    for value in series[300:303]:
        model.update([value])
    assert model.end_["states"][0][0, -1] == count + 3
