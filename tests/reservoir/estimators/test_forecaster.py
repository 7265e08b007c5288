"""The self-tuning forecaster."""

from copy import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from ketfit import EchoStateNetwork, ReservoirForecaster
from ketfit.reservoir import tasks

RNG = np.random.default_rng(0)
STEPS = np.arange(160)
SEASONAL = 50 + 0.5 * STEPS + 8 * np.sin(STEPS * np.pi / 6) + RNG.normal(size=160) * 0.5


def generate_logistic_map(n_steps):
    values = [0.3]
    while len(values) < n_steps:
        values.append(3.9 * values[-1] * (1 - values[-1]))
    return np.array(values)


def create_forecaster(**parameters):
    return ReservoirForecaster(**{"n_candidates": 3, "random_state": 0} | parameters)


@pytest.fixture(scope="module")
def chaotic_forecaster():
    return create_forecaster().fit(generate_logistic_map(300))


@pytest.mark.parametrize("scale", [1, 1e-200, -1e200])
def test_trend_and_season_continue_beyond_the_training_range(scale):
    model = create_forecaster().fit(scale * SEASONAL[:136])
    assert model.season_ == 12
    assert np.abs(model.forecast(24) / scale - SEASONAL[136:]).mean() < 1.5
    assert (
        np.abs(model.rolling_forecast(scale * SEASONAL[136:]) / scale - SEASONAL[136:]).mean() < 1
    )


@pytest.mark.parametrize("reservoir", [None, EchoStateNetwork()])
def test_the_reservoir_learns_what_the_readout_alone_cannot(reservoir):
    train, test = np.split(generate_logistic_map(400), [300])
    errors = [
        np.std(
            create_forecaster(reservoir=reservoir, n_candidates=n).fit(train).rolling_forecast(test)
            - test
        )
        for n in (3, 0)
    ]
    assert errors[0] < errors[1] / 5


def test_rolling_forecasts_use_only_the_past_and_agree_with_forecast(chaotic_forecaster):
    new_values = generate_logistic_map(330)[300:]
    changed_values = np.where(np.arange(30) < 20, new_values, 0.5)
    for horizon in (1, 4):
        actual = chaotic_forecaster.rolling_forecast(new_values, horizon)
        assert_allclose(actual[:horizon], chaotic_forecaster.forecast(horizon), atol=1e-8)
        changed_forecasts = chaotic_forecaster.rolling_forecast(changed_values, horizon)
        assert_allclose(changed_forecasts[: 20 + horizon], actual[: 20 + horizon], atol=1e-8)
        assert abs(changed_forecasts[20 + horizon] - actual[20 + horizon]) > 1e-4
    assert_allclose(
        chaotic_forecaster.backtest(new_values, 3, [5, 9])[:, 0],
        chaotic_forecaster.rolling_forecast(new_values)[[5, 9]],
    )


def test_a_backtest_equals_updating_and_forecasting_at_each_origin(chaotic_forecaster):
    new_values = generate_logistic_map(330)[300:]
    origins = [1, 2, 3, 7, 8, 12, 13, 14, 21, 29, 30]
    expected = [copy(chaotic_forecaster).update(new_values[:n]).forecast(2) for n in origins]
    assert_allclose(chaotic_forecaster.backtest(new_values, 2, origins), expected, atol=1e-6)


def test_long_forecasts_stay_bounded(chaotic_forecaster):
    assert np.abs(chaotic_forecaster.forecast(500) - 0.5).max() < 1.5
    with pytest.warns(UserWarning, match="reaches its bound"):
        assert np.isfinite(create_forecaster().fit(1.05 ** np.arange(60)).forecast(20_000)).all()


def test_a_noiseless_chaotic_system_stays_on_its_attractor():
    train, test = np.split(tasks.lorenz(900, random_state=1), [800])
    errors = np.abs(create_forecaster(n_candidates=4).fit(train).forecast(100) - test)
    assert errors[:20].max() < 2
    assert errors.max() < np.ptp(train)


def test_intervals_cover_at_their_level():
    rng = np.random.default_rng(1)
    covered = []
    for _ in range(60):
        series = lfilter([1], [1, -0.7], rng.normal(size=156))
        lower, upper = (
            create_forecaster(n_candidates=0).fit(series[:150]).forecast_interval(6, level=0.8)
        )
        covered.append((lower < series[150:]) & (series[150:] < upper))
    assert 0.72 < np.mean(covered) < 0.92


def test_one_column_helps_to_forecast_another():
    leader = np.random.default_rng(2).normal(size=300)
    frame = pd.DataFrame({"leader": leader, "follower": 100 + 5 * np.roll(leader, 1)})
    model = create_forecaster().fit(frame[:250])
    assert model.forecast(3).shape == model.forecast_interval(3).lower.shape == (3, 2)
    assert np.abs(model.rolling_forecast(frame[250:]) - frame[250:])["follower"].max() < 0.1


def test_threads_do_not_change_the_forecast():
    one, two = (
        create_forecaster(n_jobs=n, shots=1000).fit(generate_logistic_map(150)).forecast(5)
        for n in (1, 2)
    )
    assert_array_equal(one, two)


@pytest.mark.parametrize("seed", range(40))
def test_degenerate_series_give_finite_ordered_forecasts(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([12, 13, 17, 30, 90]))
    series = [
        rng.standard_cauchy(n),
        np.append(rng.poisson(0.1, n - 1), 1),
        np.arange(n) % 2,
        np.arange(n) > n - 3,
        1e12 + rng.random(n),
        np.arange(n, 0, -1),
        np.exp(5 * rng.normal(size=n)),
        np.append(1, np.zeros(n - 1)),
    ][seed % 8]
    model = create_forecaster(n_candidates=2).fit(series)
    lower, upper = model.forecast_interval(4)
    assert np.all(lower <= upper)
    assert np.isfinite([lower, upper, model.rolling_forecast([-1e6, 0, 1e6, 1], 2)]).all()


def test_a_constant_is_forecast_and_reported():
    with pytest.warns(UserWarning, match="constant"):
        assert_array_equal(create_forecaster().fit(np.full(30, 2.5)).forecast(3), 2.5)


@pytest.mark.parametrize(
    ("series", "message"),
    [(np.arange(5), "too short"), ([1.0] * 20 + [np.inf], "infinity at index 20"), ([], "shape")],
)
def test_invalid_series_are_rejected(series, message):
    with pytest.raises(ValueError, match=message):
        create_forecaster().fit(series)


@pytest.mark.parametrize("origins", [[5, 3], np.array([5, 3], np.uint8), [0.5], [-1], [11], []])
def test_invalid_origins_are_rejected(chaotic_forecaster, origins):
    with pytest.raises(ValueError, match=r"strictly increasing integers in \[0, 10\]"):
        chaotic_forecaster.backtest(np.full(10, 0.5), 2, origins)


def test_a_chaotic_cycle_gets_no_fixed_pattern_but_a_season_does():
    noise = np.random.default_rng(0).normal(size=1500)
    cycle = tasks.mackey_glass(6000, random_state=100)[::4] + 0.003 * noise
    seasonal = lfilter([1], [1, -0.8], noise) + np.resize(noise[:25], 1500)
    for series, periods in [(cycle, [1]), (seasonal, [1, 25])]:
        model = create_forecaster(n_candidates=0).fit(series)
        assert (model.season_, model.model_["preparations"][0]["periods"]) == (25, periods)
