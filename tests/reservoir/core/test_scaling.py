"""The learned input range admits the continuation of a series that is not stationary."""

import numpy as np
import pytest

from ketfit import CircuitReservoir, QuantumReservoir, ReservoirClassifier, ReservoirRegressor

TIME = np.arange(1001)
NOISE = np.random.default_rng(0).normal(size=len(TIME))


@pytest.mark.parametrize(
    "series",
    [
        0.001 * TIME + 0.2 * np.sin(TIME / 4),
        1e6 - 3.0 * TIME + 100 * np.sin(TIME / 5),
        0.0002 * TIME + np.sin(TIME / 5),
        np.exp(TIME / 400) * (1 + 0.1 * np.sin(TIME / 2)),
        TIME * np.sin(TIME / 3),
    ],
    ids=["trend", "decline", "weak trend", "growth", "amplitude"],
)
@pytest.mark.parametrize(
    "reservoir", [None, CircuitReservoir(shots=None)], ids=["default", "circuit"]
)
def test_a_trend_is_followed_beyond_the_training_range(series, reservoir):
    model = ReservoirRegressor(reservoir, random_state=0).fit(series[:700], series[1:701])
    errors = (model.predict(series[:-1]) - series[1:])[700:]
    assert np.sqrt(np.mean(errors**2)) < 0.005 * np.ptp(series[:700])


def test_a_short_trend_is_followed_too():
    series = np.arange(21.0) ** 1.2
    model = ReservoirRegressor(random_state=0).fit(series[:14], series[1:15])
    np.testing.assert_allclose(model.predict(series[:-1])[14:], series[15:], rtol=0.05)


def test_only_the_drifting_channel_is_widened():
    steps = np.column_stack([NOISE.cumsum(), NOISE, np.sin(TIME / 3), NOISE**5])
    bounds = QuantumReservoir(4, virtual_nodes=1).fit(steps).input_range_
    np.testing.assert_array_equal(bounds[:, 1:], [steps.min(0)[1:], steps.max(0)[1:]])
    assert np.ptp(bounds[:, 0]) > 3 * np.ptp(steps[:, 0])


def test_the_order_of_several_sequences_is_no_trend():
    levels = np.arange(20.0)
    sequences = levels[:, None] + NOISE[:1000].reshape(20, 50)
    model = ReservoirClassifier(QuantumReservoir(2), random_state=0).fit(sequences, levels > 9)
    assert model.reservoir_.input_range_.ravel().tolist() == [sequences.min(), sequences.max()]


def test_the_margin_does_not_overflow():
    reservoir = QuantumReservoir(2).fit(np.linspace(-1, 1, 100) * 1e308)
    assert np.isfinite(reservoir.transform([0.0, 1e308])).all()
