"""``compare``, its validation, and its table of baselines."""

import inspect
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.tree import ExtraTreeRegressor

from ketfit import CircuitReservoir, EchoStateNetwork, QuantumReservoir, ReservoirForecaster
from ketfit._core.errors import ParameterError
from ketfit.evaluation.baselines import Baseline
from ketfit.hardware import DeviceNoise
from ketfit.reservoir import compare
from ketfit.reservoir.backtesting import execution
from ketfit.reservoir.backtesting.split import BacktestSplit
from ketfit.reservoir.baselines.forecasters import PersistenceForecaster, select_persistence_season
from ketfit.reservoir.baselines.table import DETERMINISTIC_BASELINES
from ketfit.reservoir.comparison import prepare_comparison
from ketfit.reservoir.estimators import forecaster_engine

pytestmark = pytest.mark.usefixtures("few_candidates")

STEPS = np.arange(160)
NOISE = 0.5 * np.random.default_rng(0).normal(size=160)
SEASONAL = 50 + 0.5 * STEPS + 8 * np.sin(STEPS * np.pi / 6) + NOISE
CIRCUIT_ROW = "trained circuit, 10,000 noisy shots"
DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(compare).parameters.items()
    if name not in ("series", "progress")
}


def generate_chaos(n_steps):
    values = [0.3]
    for _ in range(n_steps - 1):
        values.append(3.9 * values[-1] * (1 - values[-1]))
    return np.array(values) + 0.003 * np.random.default_rng(0).normal(size=n_steps)


def get_scores(result):
    return {score.model: score for score in result.comparison.scores}


@pytest.fixture
def few_candidates(monkeypatch):
    monkeypatch.setattr(forecaster_engine, "_DEFAULT_CANDIDATES", 2)


@pytest.fixture
def only_ablation(monkeypatch):
    monkeypatch.setattr(execution, "BASELINES", DETERMINISTIC_BASELINES[:1])


class ScaledPersistence:
    def __init__(self, factor):
        self.factor = factor

    def fit(self, train):
        self.last = train[-1, 0]

    def backtest(self, later, horizon, origins):
        values = np.append(self.last, later)[origins]
        return self.factor * values[:, None].repeat(horizon, axis=1)


def test_compare_scores_every_model_on_the_same_held_out_steps():
    result = compare(SEASONAL, 3, max_updates=10, random_state=0)
    scores = get_scores(result)
    origins = np.arange(120, 158)[:, None]
    targets = SEASONAL[origins + np.arange(3)]
    errors = np.abs(targets - SEASONAL[origins - 1])
    assert scores["persistence"].value == pytest.approx(errors.mean())
    assert_allclose(result.horizon_errors["persistence"], errors.mean(axis=0))
    errors = np.abs(targets - SEASONAL[origins + np.arange(3) - 12])
    assert scores["seasonal persistence"].value == pytest.approx(errors.mean())
    for name, score in scores.items():
        assert score.n_repeats == 3
        assert score.ideal == (name == "quantum reservoir")
        assert "persistence" in name or score.value < scores["persistence"].value / 3
    for name in (CIRCUIT_ROW, "ETS", "readout without reservoir"):
        assert 0.8 < scores[name].details["interval coverage"] <= 1
    assert not result.forecaster.train
    assert (result.comparison.contributes_nothing, result.cost) == (True, None)


def test_seeded_rows_differ_between_repeats_and_results_ignore_the_thread_count(monkeypatch):
    results = []
    for n_threads in (1, 3):
        monkeypatch.setattr(execution, "resolve_n_jobs", lambda _, n=n_threads: n)
        results.append(compare(generate_chaos(100), 2, repeats=2, random_state=0))
    assert results[0].comparison.to_dict() == results[1].comparison.to_dict()
    scores = get_scores(results[0])
    for name in ("quantum reservoir, 10,000 shots", "echo state network"):
        first, second = np.split(scores[name].parts, 2)
        assert np.all(first != second)
    curve = results[0].compute_shot_curves()["quantum reservoir, 10,000 shots"]
    model = results[0].quantum_models["quantum reservoir, 10,000 shots"]
    assert curve[10_000] == pytest.approx(results[0].split.compute_error(model))
    assert curve[100] > 1.2 * max(curve[1000], curve[10_000], curve[100_000])


def test_given_noise_decides_alone_and_each_column_adds_to_the_cost(only_ablation):
    noise = DeviceNoise(readout_error=0.01)
    series = generate_chaos(320).reshape(2, -1).T
    result = compare(series, noise=noise, max_updates=2, repeats=1, random_state=0)
    assert [item.noise for item in result.forecaster.reservoirs_] == [noise] * 2
    assert [score.ideal for score in result.comparison.scores] == [True, True, False, False]
    # One circuit for each of 12 copies runs all 160 steps, with 12 CZs per step.
    assert (result.cost.circuits, result.cost.two_qubit_gates) == (24, 160 * 12)
    assert (result.cost.shots, result.cost.seconds, result.cost.qubits) == (240_000, None, 4)


def test_on_a_long_series_the_backtested_circuit_forecasts_from_the_last_step(only_ablation):
    series = generate_chaos(701)
    reservoir = CircuitReservoir(3, copies=4, depth=1, random_state=0)
    options = {"reservoir": reservoir, "max_updates": 20, "random_state": 0}
    result = compare(series[:-1], model="circuit", **options)
    assert result.comparison.best_quantum.n_repeats == 2
    assert result.forecast[0, 0] == pytest.approx(series[-1], abs=0.05)
    backtested = result.quantum_models["trained circuit, 10,000 shots"]
    assert backtested.forecast()[0, 0] == pytest.approx(series[525], abs=0.05)


@pytest.mark.parametrize(
    "reservoir",
    [
        QuantumReservoir(3, time=2.5, input_gain=0.6, copies=2, observables="zz", shots=500),
        CircuitReservoir(
            3, copies=2, shots=500, noise=DeviceNoise(readout_error=0.01), random_state=7
        ),
    ],
)
def test_the_users_reservoir_keeps_its_parameters(reservoir):
    series = generate_chaos(60)
    expected = reservoir.get_params()
    plan = prepare_comparison(series, **DEFAULTS | {"reservoir": reservoir})
    result = compare(series, reservoir=reservoir, repeats=1, random_state=0)
    exact, sampled = (model.reservoirs_[0] for model in result.quantum_models.values())
    assert plan.n_features == sampled.n_features_out_
    changed = {name for name, value in sampled.get_params().items() if value != expected[name]}
    seed = {"random_state"} if reservoir.random_state is None else set()
    assert changed == {"input_range", "n_jobs"} | seed
    assert (exact.shots, getattr(exact, "noise", None)) == (None, None)
    assert reservoir.get_params() == expected


def test_users_baselines_are_scored_and_a_failed_one_is_nan(only_ablation):
    baselines = {
        "linear": LinearRegression(),
        "last value": ScaledPersistence(1),
        "network": ReservoirForecaster(EchoStateNetwork(10), n_candidates=1),
        "diverging": ScaledPersistence(1e300),
        "invalid": ExtraTreeRegressor(max_depth=-1),
    }
    result = compare(SEASONAL[:100], 2, baselines=baselines, repeats=2, random_state=0)
    scores = get_scores(result)
    origins = np.arange(75, 99)[:, None]
    expected = np.abs(SEASONAL[origins + np.arange(2)] - SEASONAL[origins - 1]).mean()
    assert scores["last value"].value == pytest.approx(expected)
    assert max(scores["linear"].value, scores["network"].value) < expected / 3
    assert np.isnan([scores["diverging"].value, scores["invalid"].value]).all()
    first_note, second_note = result.comparison.notes[:2]
    assert "diverging has no score" in first_note
    assert "max_depth" in second_note


@pytest.mark.parametrize("series", [np.sin(STEPS[:100] / 3), 1e6 + 0.1 * STEPS[:100]])
def test_errors_at_rounding_level_tie(series):
    assert compare(series, 3, random_state=0).comparison.tie_kind == "equivalent"


def test_forecasts_that_all_overlap_decide_nothing():
    comparison = compare(generate_chaos(40), 5, repeats=2, random_state=0).comparison
    assert (comparison.tie_kind, comparison.min_standard_error) == ("undecided", np.inf)


@pytest.mark.parametrize(("seed", "horizon"), [(0, 1), (1, 3)])
def test_a_held_out_value_changes_no_model_and_no_earlier_forecast(seed, horizon, monkeypatch):
    rng = np.random.default_rng(seed)
    series = 3 + generate_chaos(136) + seed * np.sin(STEPS[:136] * np.pi / 2)
    index = rng.integers(5, 25)
    changed = series.copy()
    changed[102 + index] = rng.choice([-100, 100])
    records = []
    run_backtest = BacktestSplit.run_backtest

    def record_backtest(split, name, model):
        state = model.model_ if isinstance(model, ReservoirForecaster) else model
        # Fitted attributes and arrays pickle by value, but shared objects pickle by reference.
        pickler = pickle.Pickler(stream := io.BytesIO())
        pickler.fast = True
        pickler.dump(state)
        forecasts = model.backtest(split.test, horizon, split.origins)
        records[-1][name] = (stream.getvalue(), forecasts)
        return run_backtest(split, name, model)

    monkeypatch.setattr(BacktestSplit, "run_backtest", record_backtest)
    # Shot noise is seeded by a hash of all inputs of a call, so it must be negligible here.
    options = {"shots": 10**15, "max_updates": 2, "repeats": 1, "random_state": seed}
    for values in (series, changed):
        records.append({})
        compare(values, horizon, baselines=[ExtraTreeRegressor()], **options)
    assert len(records[0]) >= 10
    for name, (expected_model, expected) in records[0].items():
        model, forecasts = records[1][name]
        assert model == expected_model, name
        earlier = slice(index + 1)
        assert_allclose(forecasts[earlier], expected[earlier], atol=1e-3 * ("shots" in name) + 1e-9)
        assert np.abs(forecasts - expected).max() > 2e-3, name


def test_forecasters_receive_the_horizon_and_no_imputed_value(monkeypatch):
    calls = []
    fit = ReservoirForecaster.fit

    def record_fit(model, X, exog):
        calls.append((model.horizon, np.flatnonzero(np.isnan(X)).tolist(), len(exog) - len(X)))
        return fit(model, X, exog=exog)

    monkeypatch.setattr(ReservoirForecaster, "fit", record_fit)
    series = np.where(STEPS[:60] == 50, np.nan, SEASONAL[:60])
    compare(series, 3, observed=STEPS[:60] != 7, exog=NOISE[:63], repeats=1, random_state=0)
    assert sorted(calls) == [(3, [7], 0)] * 4 + [(3, [7, 50], 0)]


class CovariateEcho:
    def fit(self, train, exog):
        assert len(exog) == len(train)

    def backtest(self, later, horizon, origins, exog):
        return 5.0 * exog[origins[:, None] + np.arange(horizon), 0]


def test_every_regression_baseline_receives_the_covariates():
    rng = np.random.default_rng(0)
    exog = pd.DataFrame({"promotion": rng.random(162) < 0.5, "price": rng.normal(size=162)})
    series = 5.0 * exog["promotion"][:160] + 0.2 * NOISE
    baselines = [LinearRegression(), CovariateEcho(), ScaledPersistence(1)]
    options = {"baselines": baselines, "rivals": ["gru"], "max_updates": 0, "repeats": 1}
    scores = get_scores(compare(series, 2, exog=exog, random_state=0, **options))
    for name in ("ETS", "kernel ridge on lags", "GRU", "LinearRegression", "CovariateEcho"):
        assert scores[name].value < 0.2, name
    assert scores["ScaledPersistence"].value == pytest.approx(scores["persistence"].value)


def test_a_dated_series_is_sorted_and_its_forecaster_keeps_dates_and_categories(only_ablation):
    dates = pd.date_range("2001-01-01", periods=62, freq="MS")
    # The held-out steps have a category that the training steps lack.
    events = np.where(STEPS[:62] % 5, "none", "sale")
    events[55] = "fair"
    exog = pd.DataFrame({"event": events}, dates)
    series = pd.Series(SEASONAL[:60], dates[:60]).drop(dates[20])[::-1]
    result = compare(series, 2, exog=exog, repeats=1, random_state=0)
    assert_array_equal(result.series[:, 0], SEASONAL[[*range(20), 19, *range(21, 60)]])
    assert result.forecaster.usual_season == [12]
    frame = result.forecaster.forecast_frame(2, exog=exog)
    assert frame.index.equals(dates[60:])
    assert_allclose(frame["median"], result.forecast)


def test_intermittent_counts_add_their_baselines_and_the_mean_can_be_selected():
    rng = np.random.default_rng(0)
    series = (rng.random(100) < 0.3) * rng.poisson(4, 100)
    result = compare(series, 4, statistic="mean", repeats=1, random_state=0)
    scores = get_scores(result)
    targets = series[np.arange(75, 97)[:, None] + np.arange(4)]
    assert scores["training median"].value == pytest.approx(targets.mean())
    assert scores["TSB"].value == pytest.approx(np.abs(targets - series[:75].mean()).mean(), 0.2)
    assert result.comparison.outcome != "quantum"
    assert (result.statistic, result.median.shape) == ("mean", (4, 1))
    assert_array_equal(result.forecast, result.mean)
    assert_allclose(result.median, result.forecaster.forecast(4))
    assert result.mean.mean() > result.median.mean()


@pytest.mark.parametrize(("weekly_scale", "expected"), [(0.0, 4), (5.0, 28)])
def test_seasonal_persistence_repeats_the_best_season(weekly_scale, expected):
    rng = np.random.default_rng(0)
    series = np.resize([0, 5, 2, -4], 160) + weekly_scale * np.resize(rng.normal(size=28), 160)
    series += NOISE.cumsum()
    assert select_persistence_season(series, [4, 28], 3) == expected


def test_the_circuit_and_its_baseline_can_be_omitted():
    plan = prepare_comparison(SEASONAL, **DEFAULTS | {"max_updates": 0, "rivals": ["RNN"]})
    assert (len(plan.quantum_rows), plan.requested_baselines) == (2, ["rnn"])
    with pytest.raises(ValueError, match="100 steps before the backtest"):
        prepare_comparison(SEASONAL[:100], **DEFAULTS | {"model": "circuit"})


def test_a_new_baseline_is_scored_as_classical_whatever_its_name(monkeypatch):
    name = "quantum reservoir imitation"
    baseline = Baseline(name, lambda context: PersistenceForecaster(context.train, [2]))
    monkeypatch.setattr(execution, "BASELINES", [baseline])
    scores = compare(SEASONAL[:40], shots=2000, random_state=0).comparison.scores
    assert [(score.model, score.quantum, score.stable_name) for score in scores] == [
        ("quantum reservoir", True, None),
        ("quantum reservoir, 2,000 shots", True, "quantum reservoir, with shots"),
        (name, False, None),
    ]
    assert scores[-1].value == pytest.approx(np.abs(SEASONAL[30:40] - SEASONAL[28:38]).mean())


def test_preparation_splits_the_series_and_fits_nothing(monkeypatch):
    monkeypatch.delattr(ReservoirForecaster, "fit")
    plan = prepare_comparison(SEASONAL, **DEFAULTS)
    assert_array_equal(plan.split.train[:, 0], SEASONAL[:120])
    assert (len(plan.split.test), plan.n_features) == (40, 100)


@pytest.mark.parametrize(
    ("name", "value"), [("shots", 7), ("n_qubits", 5), ("noise", DeviceNoise(readout_error=0.01))]
)
def test_an_argument_that_contradicts_the_reservoir_is_rejected(name, value):
    arguments = {"reservoir": QuantumReservoir(3, shots=100), name: value}
    with pytest.raises(ParameterError) as raised:
        prepare_comparison(SEASONAL, **DEFAULTS | arguments)
    assert raised.value.parameters == (name, "reservoir")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("horizon", 0),
        ("season", 61),
        ("usual_season", 0),
        ("level", 1),
        ("statistic", "mode"),
        ("exog", STEPS),
        ("exog", ["open"] * 160 + ["closed"]),
        ("exog", np.append(STEPS, np.nan)),
        ("shots", 10**16),
        ("rivals", ["arima"]),
        ("noise", 0.1),
        ("backend", 3),
        ("max_updates", -1),
        ("model", "best"),
        ("n_qubits", 15),
        ("device", "gpu"),
        ("random_state", -1),
        ("repeats", 0),
        ("reservoir", EchoStateNetwork()),
        ("baselines", {"ETS": LinearRegression()}),
    ],
)
def test_preparation_names_an_invalid_argument(name, value):
    with pytest.raises(ParameterError) as raised:
        prepare_comparison(SEASONAL, **DEFAULTS | {name: value})
    assert raised.value.parameters == (name,)
