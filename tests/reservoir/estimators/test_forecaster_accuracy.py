"""The forecaster's point forecasts on irregular series: outliers, seasons, covariates and chaos."""

from copy import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from ketfit import ReservoirForecaster
from ketfit.reservoir import tasks


def fit_forecaster(series, exog=None, **parameters):
    return ReservoirForecaster(random_state=0, **parameters).fit(series, exog=exog)


def generate_level(seed):
    rng = np.random.default_rng(seed)
    return 50 + 2 * rng.normal(size=rng.integers(30, 200))


@pytest.mark.filterwarnings("ignore:The last value is far")
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("value", [400, 0])
def test_a_final_outlier_keeps_the_forecast_between_itself_and_the_level(seed, value):
    series = generate_level(seed)
    fitted = fit_forecaster(np.append(series, value))
    updated = fit_forecaster(series).update([value])
    for model in (fitted, updated):
        assert np.all(np.abs(model.forecast(24) - 50) < 5 + abs(value - 50) / 2)
        lower, upper = model.forecast_interval(1)
        assert lower[0] < 50 < upper[0]


@pytest.mark.parametrize("seed", range(8))
def test_an_earlier_outlier_is_ignored_and_a_level_shift_is_followed(seed):
    series = generate_level(seed)
    steps = np.arange(len(series))
    for change, level in [(steps == steps[-3], 50), (steps >= steps[-4], 400)]:
        changed = series + 350 * change
        for model in (fit_forecaster(changed), fit_forecaster(changed[:-6]).update(changed[-6:])):
            assert_allclose(model.forecast(24), level, rtol=0.15)


@pytest.mark.parametrize("index", [5, 40, 70])
def test_an_outlier_does_not_enter_the_seasonal_pattern(index):
    expected = 100 + 20 * np.sin(np.arange(96) * np.pi / 6)
    series = expected[:72] + np.random.default_rng(index).normal(size=72)
    series[index] = 1500
    assert_allclose(fit_forecaster(series).forecast(24), expected[72:], atol=6)


def test_a_seasonal_peak_is_not_an_outlier():
    expected = 100 + 300.0 * (np.arange(84) % 12 == 11)
    series = expected[:72] + np.random.default_rng(0).normal(size=72)
    assert_allclose(fit_forecaster(series).forecast(12), expected[72:], rtol=0.05)


@pytest.mark.parametrize("expected", [1.05 ** np.arange(160), np.arange(1.0, 1000)])
def test_steady_growth_continues_far_beyond_the_range(expected):
    series = expected[:60] * (1 + 1e-4 * np.random.default_rng(0).normal(size=60))
    model = fit_forecaster(series)
    steps = len(expected) - 60
    assert_allclose(model.forecast(steps), expected[60:], rtol=0.15)
    lower, upper = model.forecast_interval(steps)
    assert np.all(lower < upper)


def test_a_daily_and_a_weekly_season_are_found_and_forecast():
    steps = np.arange(168 * 7)
    expected = 100 + np.sin(steps * np.pi / 12) * np.where(steps // 24 % 7 < 5, 30, 10)
    series = expected + np.random.default_rng(0).normal(size=len(steps))
    model = fit_forecaster(series[:-168], n_candidates=0)
    assert (model.season_, model.seasons_) == (24, [24, 168])
    assert np.abs(model.forecast(168) - expected[-168:]).mean() < 1


@pytest.mark.filterwarnings("ignore:The last value is far")
def test_a_backtest_equals_updating_with_covariates_seasons_gaps_and_outliers():
    rng = np.random.default_rng(0)
    exog = rng.normal(size=(140, 1))
    series = 50 + 5 * exog[:, 0] + 8 * np.sin(np.arange(140) * np.pi / 6) + rng.normal(size=140)
    series[[30, 105, 106]] = np.nan
    series[112] = 300
    series[120:] += 200
    model = fit_forecaster(series[:100], exog[:100])
    origins = np.arange(1, 30)
    expected = [
        copy(model).update(series[100:n], exog=exog[100:n]).forecast(3, exog=exog[n : n + 3])
        for n in 100 + origins
    ]
    assert_allclose(model.backtest(series[100:], 3, origins, exog=exog[100:]), expected)
    assert_allclose(
        model.backtest(series[100:], 1, origins, exog=exog[100:]), np.array(expected)[:, :1]
    )
    assert np.abs(model.forecast(5, exog=exog[100:105]) - series[100:105]).max() < 4


def test_the_correction_fades_outside_the_training_range():
    values = [0.3]
    while len(values) < 300:
        values.append(3.9 * values[-1] * (1 - values[-1]))
    model = fit_forecaster(values, n_candidates=3, horizon=1)
    linear_model = fit_forecaster(values, n_candidates=0, horizon=1)
    linear_model.model_["corrections"][0]["weight"] = 0
    differences = model.rolling_forecast([2.5, 2.5]) - linear_model.rolling_forecast([2.5, 2.5])
    assert abs(differences[0]) > 0.01
    assert differences[1] == pytest.approx(0, abs=1e-12)


def test_selecting_on_the_horizon_predicts_lorenz_for_several_lyapunov_times():
    train, test = np.split(tasks.lorenz(1300, random_state=200), [1000])
    errors = fit_forecaster(train, n_candidates=4, horizon=300).forecast(300) - test
    assert np.abs(errors / train.std(axis=0)).max() < 0.4


def test_a_mistyped_last_value_barely_moves_a_random_walk_and_is_reported():
    series = 200 + np.random.default_rng(0).normal(size=200).cumsum()
    model = fit_forecaster(np.append(series, 10 * series[-1]))
    with pytest.warns(UserWarning, match="discounts it as an outlier"):
        frame = model.forecast_frame(3)
    assert_allclose(frame["median"], series[-1], rtol=0.05)
    assert frame["upper"].min() > 5 * series[-1]


def test_a_slow_effect_of_a_covariate_is_found_at_a_high_frequency():
    rng = np.random.default_rng(0)
    temperature = lfilter([1], [1, -0.99], rng.normal(size=3048))
    series = lfilter([0.2], [1, -0.8], temperature) + 0.1 * rng.normal(size=3048)
    model = fit_forecaster(series[:3000], temperature[:3000], n_candidates=0, horizon=48)
    changed, unchanged = (model.forecast(48, exog=temperature[3000:] + x) for x in (3, 0))
    assert np.mean(changed - unchanged) > 0.7 * 3


def test_the_mean_of_intermittent_counts_has_no_trend():
    rates = np.linspace(3, 0.3, 300)
    series = np.random.default_rng(0).poisson(rates)
    means = fit_forecaster(series).forecast(200, statistic="mean")
    assert 0.15 < means.min() <= means.max() < 2


def test_an_index_of_date_strings_is_read_as_dates():
    series = pd.Series(np.arange(50.0), pd.date_range("2020-01-01", periods=50).astype(str))
    frame = fit_forecaster(series[::-1]).forecast_frame(1)
    assert frame["median"].to_dict() == {pd.Timestamp("2020-02-20"): pytest.approx(50)}
    with pytest.raises(ValueError, match="dates as text"):
        fit_forecaster(series.set_axis(pd.to_datetime(series.index).strftime("%d/%m/%Y")))
    with pytest.raises(ValueError, match="Check its dates"):
        fit_forecaster(series).update(pd.Series([50.0], ["2041-02-20"]))


def test_swapped_arguments_are_rejected():
    values = np.random.default_rng(0).normal(size=(50, 3))
    with pytest.raises(ValueError, match=r"fit\(series, exog=covariates\)"):
        ReservoirForecaster().fit(values[:, 0], values[:, 1:])
