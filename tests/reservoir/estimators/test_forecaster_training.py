"""The forecaster with a circuit reservoir, and with training by gradient."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ketfit import CircuitReservoir, EchoStateNetwork, QuantumReservoir, ReservoirForecaster
from ketfit.reservoir import tasks
from ketfit.reservoir.circuit_forecaster import DEFAULT_NOISE, compute_series_cost
from ketfit.reservoir.estimators import forecaster_engine

RNG = np.random.default_rng(0)
LORENZ = tasks.lorenz(700, 0.1, random_state=100)[:, 0] + 0.05 * RNG.normal(size=700)
NOISE = RNG.normal(size=500)
CIRCUIT = CircuitReservoir(depth=2, copies=4, noise=DEFAULT_NOISE)


def create_forecaster(reservoir=CIRCUIT, **parameters):
    defaults = {"shots": 10_000, "train": True, "max_updates": 100, "horizon": 1, "random_state": 0}
    return ReservoirForecaster(reservoir, **defaults | parameters)


def compute_test_error(model):
    return tasks.nmse(LORENZ[500:], model.rolling_forecast(LORENZ[500:]))


@pytest.fixture(scope="module")
def trained_model():
    return create_forecaster().fit(LORENZ[:500])


def test_training_beats_tuning_under_shots_and_noise(trained_model):
    untrained_model = create_forecaster(train=False, n_candidates=4).fit(LORENZ[:500])
    assert untrained_model.reservoirs_[0].shots == 10_000
    assert compute_test_error(trained_model) < compute_test_error(untrained_model) / 10


def test_residuals_do_not_understate_the_test_error(trained_model):
    scale = trained_model.model_["preparations"][0]
    residual_variance = np.mean((trained_model.residuals_ * scale["scale"] * scale["unit"]) ** 2)
    assert residual_variance > 0.7 * compute_test_error(trained_model) * LORENZ[500:].var()


def test_closed_loop_stays_on_the_attractor(trained_model):
    forecast = trained_model.forecast(500)
    assert np.abs(forecast).max() < 1.5 * np.abs(LORENZ).max()
    assert forecast[-200:].std() > LORENZ.std() / 4


def test_validation_rows_reach_training_only_after_validation(monkeypatch):
    lengths = []

    def record_training(reservoir, sequences, *arguments, **keywords):
        lengths.append(len(sequences.steps))
        return train_weights(reservoir, sequences, *arguments, **keywords)

    train_weights = forecaster_engine.train_weights
    monkeypatch.setattr(forecaster_engine, "train_weights", record_training)
    model = create_forecaster(max_updates=20).fit(LORENZ[:500])
    assert lengths[:2] == [499 - len(model.residuals_), 499]
    lengths.clear()
    model = create_forecaster().fit(NOISE)
    assert lengths == [200]
    assert model.reservoir_weight_ < 0.5
    assert model.residuals_.var() > 0.85


def test_a_trained_reservoir_reads_another_column():
    series = np.column_stack([np.roll(np.abs(NOISE), 1), NOISE])
    model = create_forecaster(max_updates=40).fit(series[:400])
    assert tasks.nmse(series[400:, 0], model.rolling_forecast(series[400:])[:, 0]) < 0.2


def test_a_result_does_not_depend_on_threads():
    models = [create_forecaster(max_updates=5, n_jobs=n).fit(LORENZ[:150]) for n in (1, 2)]
    assert_array_equal(*(model.forecast(3) for model in models))


def test_a_quantum_reservoir_can_be_trained():
    reservoir = QuantumReservoir(3, virtual_nodes=2, encoding="angle")
    model = create_forecaster(reservoir, max_updates=5).fit(LORENZ[:150])
    assert model.reservoirs_[0].weights is not None


@pytest.mark.parametrize(
    ("series", "message"), [(LORENZ[:99], "needs 100 steps"), (np.ones(150), "is constant")]
)
def test_a_short_or_constant_series_is_not_trained_on(series, message):
    with pytest.warns(UserWarning, match=message):
        assert create_forecaster().fit(series).reservoirs_[0].weights is None


def test_a_classical_reservoir_cannot_be_trained():
    with pytest.raises(ValueError, match="train needs a quantum reservoir"):
        create_forecaster(EchoStateNetwork(), shots=None).fit(NOISE)


def test_a_long_series_is_priced_even_if_the_memory_fades_slowly():
    # Small angles and no noise leave the memory nearly unitary.
    reservoir = CircuitReservoir(2, n_readout=1, depth=1, copies=1, angle_scale=0.1)
    model = create_forecaster(reservoir, train=False, n_candidates=1, search={}).fit(NOISE)
    cost, (note,) = compute_series_cost(model, np.tile(NOISE, 3)[:, None], None)
    assert "overlap by 500 steps" in note
    assert (cost.circuits, cost.two_qubit_gates, cost.shots) == (2, 1000, 20_000)
