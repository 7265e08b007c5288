import pickle
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qiskit_aer.primitives import SamplerV2
from sklearn.base import clone

from ketfit import (
    CircuitReservoir,
    EchoStateNetwork,
    RecurrentRegressor,
    ReservoirClassifier,
    ReservoirRegressor,
)
from ketfit._core.progress import ignore_progress
from ketfit.experiments import trained_reservoir
from ketfit.hardware import Device, cost
from ketfit.reservoir import memory_capacity, on_device, shot_curve, tasks, train_reservoir, tune
from ketfit.reservoir.circuit_forecaster import DEFAULT_NOISE
from ketfit.reservoir.core.training.windows import TrainingData
from ketfit.reservoir.estimators import regressor

U = np.random.default_rng(0).uniform(-1, 1, 1200)
Y = np.roll(U, 1) * np.roll(U, 2)
RESERVOIR = CircuitReservoir(copies=3, shots=1000, noise=DEFAULT_NOISE)


def train(reservoir=RESERVOIR, X=U[:800], y=Y[:800], **settings):
    return train_reservoir(reservoir, X, y, **{"max_updates": 100, "random_state": 0} | settings)


@pytest.fixture(scope="module")
def model():
    return train()


def test_training_beats_random_angles_and_predicts_its_own_test_error(model):
    untrained = ReservoirRegressor(RESERVOIR, random_state=0).fit(U[:800], Y[:800])
    u = U.clip(U[:800].min(), U[:800].max())
    error, untrained_error = (tasks.nmse(Y[800:], m.predict(u)[800:]) for m in (model, untrained))
    assert error < 0.1 * untrained_error
    assert error == pytest.approx(model.history_["loss"][-5:].mean(), rel=0.3)
    assert RESERVOIR.weights is None


def test_the_default_model_reaches_the_documented_level_on_narma10():
    u, y = tasks.narma(5000, random_state=0)
    reservoir = CircuitReservoir(input_range=(0, 0.5), shots=10_000, noise=DEFAULT_NOISE)
    model = train(reservoir, u[:4000], y[:4000], max_updates=500)
    assert tasks.nmse(y[4000:], model.predict(u)[4000:]) < 0.05


def test_clones_keep_the_weights_and_the_input_range(model):
    refitted = clone(model).fit(U[:300] / 2, Y[:300])
    assert_array_equal(refitted.reservoir_.weights_, model.reservoir_.weights_)
    assert_array_equal(refitted.reservoir_.input_range_, model.reservoir_.input_range_)
    with pytest.warns(UserWarning, match="clipped"):
        refitted.predict([0.0, 3.0])


def test_training_resumes_from_trained_weights(model):
    resumed = train(model, max_updates=1)
    assert resumed.history_["validation_loss"][0] < 0.2 * model.history_["validation_loss"][0]


def test_the_result_is_independent_of_threads_and_of_units():
    expected = train(clone(RESERVOIR).set_params(n_jobs=1), max_updates=15).reservoir_.weights_
    threaded = train(clone(RESERVOIR).set_params(n_jobs=3), max_updates=15)
    assert_array_equal(threaded.reservoir_.weights_, expected)
    rescaled = train(X=1e6 * U[:800] + 5e6, y=1e-9 * Y[:800] + 1e-6, max_updates=15)
    assert_allclose(rescaled.reservoir_.weights_, expected, atol=1e-3)


def test_several_channels_targets_and_sequences():
    rng = np.random.default_rng(1)
    X = [rng.uniform(-1, 1, (length, 2)) for length in (300, 4, 150, 200)]
    y = [np.column_stack([np.roll(u[:, 0], 1), 100 * u[:, 0] * u[:, 1]]) for u in X]
    model = train(X=X, y=y)
    errors = np.mean((model.predict(X[0]) - y[0])[10:] ** 2, axis=0) / y[0].var(axis=0)
    assert errors.max() < 0.05


def test_a_data_frame_keeps_its_column_names():
    model = train(X=pd.DataFrame({"u": U}), y=pd.Series(Y), max_updates=2)
    assert list(model.feature_names_in_) == ["u"]
    with pytest.raises(ValueError, match="feature names"):
        train(model, pd.DataFrame({"v": U}), Y)
    assert not hasattr(model.fit(U, U), "history_")


def test_a_used_model_can_be_pickled(model):
    expected = model.predict(U[:50])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(U[:50]), expected)


def test_cost_and_devices_use_the_trained_shots(model):
    reservoir = clone(model.reservoir_).set_params(shots=7000).fit(U[:9])
    assert cost(reservoir.batches(U[:9])).shots == 3 * 7000
    with pytest.warns(UserWarning, match="trained for 7,000 shots, and the device takes 1,000"):
        on_device(reservoir, Device(SamplerV2(), shots=1000))
    assert on_device(reservoir, Device(SamplerV2())).shots == 7000
    with pytest.raises(ValueError, match=r"Device\(sampler\)"):
        on_device(model, SamplerV2())


def test_a_refit_on_too_few_steps_is_rejected_before_any_job(model):
    device = Device(SamplerV2())
    with pytest.raises(ValueError, match="at least 20 steps"):
        on_device(model, device, U[: model.washout_ + 19], Y[: model.washout_ + 19])
    assert device.n_jobs_run == 0


@pytest.mark.parametrize("layout", ["list", "array", "classifier"])
def test_classification(layout):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1000, 8))
    labels = (X[:, -2] * X[:, -4] > 0).astype(int)
    reservoir = clone(RESERVOIR).set_params(input_range=(-1, 1), shots=100)
    untrained = ReservoirClassifier(reservoir, random_state=0)
    if layout == "list":
        model = train(reservoir, list(X[:800]), labels[:800])
    elif layout == "array":
        labels = np.array(["same", "opposite"])[labels]
        model = train(reservoir, X[:800, :, None], labels[:800])
    else:
        model = train(untrained, X[:800], labels[:800])
    assert isinstance(model, ReservoirClassifier)
    assert untrained.fit(X[:800], labels[:800]).score(X[800:], labels[800:]) < 0.65
    assert model.score(X[800:], labels[800:]) > 0.8


def test_training_stops_early_on_noise_and_reports_progress():
    calls = []
    noise = np.random.default_rng(1).normal(size=800)
    model = train(
        y=noise, max_updates=5000, n_iter_no_change=40, progress=lambda *call: calls.append(call)
    )
    assert len(model.history_["loss"]) < 200
    completed = [call[1] for call in calls]
    assert completed == sorted(completed)
    assert calls[-1] == ("Training", 5000, 5000)


def test_a_trained_reservoir_works_in_the_diagnostics(model):
    assert memory_capacity(model.reservoir_, max_delay=10, random_state=0).total > 0.5
    data = (U[:800], Y[:800])
    curve = shot_curve(model.reservoir_, data, data, shots=[10, 1000])
    assert curve.errors[0, 0] > curve.errors[1, 0] > curve.exact_error


@pytest.mark.parametrize("seed", range(20))
def test_windows_score_each_step_once_and_stay_within_their_sequence(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 400, rng.choice([1, 3, 30])) + seed % 2
    rows = np.arange(lengths.sum(), dtype=float)[:, None]
    split = TrainingData(rows, lengths, rows, rows).split_windows(0.2, 10, 200, rng)
    sequence_indices = np.repeat(np.arange(len(lengths)), lengths)
    step_indices = np.concatenate([np.arange(length) for length in lengths])
    expected = np.flatnonzero(step_indices >= np.minimum(10, lengths // 5)[sequence_indices])
    for windows in (split.complete, np.vstack([split.training, split.validation])):
        scored = np.concatenate([np.arange(first, stop) for _, first, stop in windows])
        assert_array_equal(np.sort(scored), expected)
        starts, first_rows, stops = windows.T
        assert_array_equal(sequence_indices[starts], sequence_indices[stops - 1])
        assert_array_equal(first_rows - starts, np.minimum(10, step_indices[first_rows]))


def test_a_long_series_is_fitted_in_chunks_with_the_same_result(monkeypatch):
    u = np.random.default_rng(0).uniform(-1, 1, 20_000)
    y = np.roll(u, 1)
    template = ReservoirRegressor(CircuitReservoir(copies=12, depth=1, random_state=0), alpha=1)
    expected = clone(template).fit(u, y).predict(u)
    monkeypatch.setattr(regressor, "_CHUNK_VALUES", 0)
    monkeypatch.setattr(regressor, "_MIN_CHUNK_STEPS", 1700)
    tracemalloc.start()
    actual = template.fit(u, y).predict(u)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(actual, expected, atol=1e-8)
    assert peak_bytes < 0.7 * 8 * len(u) * template.reservoir_.n_features_out_


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reservoir": EchoStateNetwork()}, "Use tune"),
        ({"reservoir": "circuit"}, "must be a CircuitReservoir"),
        ({"y": np.ones(800)}, "y is constant"),
        ({"y": Y}, "for each step of X"),
        ({"y": None}, "target y is None"),
        ({"y": np.where(U[:800] > 0.9, np.nan, 0)}, "NaN"),
        ({"X": U[:6], "y": Y[:6]}, "at least 8 steps"),
        ({"X": U.reshape(-1, 2), "y": U[:600] > 0}, "sequences or steps"),
        ({"X": U.reshape(-1, 2), "y": np.where(U[:600] > 0, "up", "down")}, "sequences or steps"),
        ({"y": np.where(U[:800] > 0, "up", "down")}, "one 0/1 column for each class"),
        ({"X": U.reshape(-1, 10, 1), "y": U[:120]}, "one real value for each sequence"),
        ({"progress": True}, "such as print"),
        ({"max_updates": 0}, "max_updates"),
        ({"validation_fraction": 0.9}, "validation_fraction"),
        ({"learning_rate": -1}, "learning_rate"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        train(**arguments)


def test_the_experiment_reports_every_model_on_every_task(monkeypatch, tmp_path):
    problems = {"product": trained_reservoir.Problem(U[:500], Y[:500], 400)}
    monkeypatch.setattr(trained_reservoir, "create_problems", lambda seed: problems)
    monkeypatch.setattr(
        trained_reservoir, "train_reservoir", partial(train_reservoir, max_updates=30)
    )
    monkeypatch.setattr(trained_reservoir, "tune", partial(tune, n_candidates=1))
    monkeypatch.setattr(
        trained_reservoir, "RecurrentRegressor", partial(RecurrentRegressor, n_epochs=5)
    )
    result = trained_reservoir.run_experiment(0, ignore_progress)
    errors = result.to_frame().set_index("model")["product"]
    assert list(errors.index) == list(trained_reservoir.MODELS)
    assert errors["circuit, trained"] < errors["circuit, random angles, tuned"] / 2
    assert errors.idxmin() in result.notes[1]
    result.save_plot(tmp_path / "errors.svg")
    assert "test NMSE" in (tmp_path / "errors.svg").read_text()
