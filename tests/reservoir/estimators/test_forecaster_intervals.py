"""The forecaster's intervals and means."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.signal import lfilter

from ketfit import ReservoirForecaster


def fit_forecaster(series, **parameters):
    return ReservoirForecaster(**{"n_candidates": 0, "random_state": 0} | parameters).fit(series)


def measure_coverage(model, later, horizon=1):
    lower, upper = model.backtest_interval(later, horizon)
    actual = later[horizon - 1 :]
    return (lower[:, -1] <= actual) & (actual <= upper[:, -1])


@pytest.fixture(scope="module")
def noisy_map():
    rng = np.random.default_rng(0)
    values = [0.3]
    while len(values) < 1500:
        values.append(1 - 1.6 * min(abs(values[-1]), 1.05) ** 2 + 0.02 * rng.normal())
    return np.array(values)


def test_intervals_equal_those_of_a_known_autoregression():
    series = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=5000))
    lower, upper = fit_forecaster(series, horizon=20).forecast_interval(20)
    deviations = np.sqrt(np.cumsum(0.64 ** np.arange(20)))
    assert_allclose((upper - lower) / 2, stats.norm.ppf(0.95) * deviations, rtol=0.2)


@pytest.mark.parametrize("factor", [0.25, 4])
def test_intervals_adapt_to_a_change_of_volatility(factor):
    noise = np.random.default_rng(1).normal(size=1100)
    series = np.cumsum(noise * np.where(np.arange(1100) < 500, 1, factor))
    assert 0.85 < measure_coverage(fit_forecaster(series[:500]), series[500:]).mean() < 0.95


def test_intervals_with_a_reservoir_cover_at_short_and_pooled_leads(noisy_map):
    model = fit_forecaster(noisy_map[:500], n_candidates=3)
    assert model.reservoir_weight_ > 0.9
    assert 0.85 < measure_coverage(model, noisy_map[500:], 2).mean() < 0.95
    lower, upper = model.forecast_interval(400)
    actual = [lower[150:].mean(), upper[150:].mean()]
    assert_allclose(actual, np.quantile(noisy_map, [0.05, 0.95]), atol=0.1)


def test_a_longer_horizon_extends_the_same_interval(noisy_map):
    for n_candidates in (0, 3):
        model = fit_forecaster(noisy_map[:300], n_candidates=n_candidates)
        expected = np.array(model.forecast_interval(300))
        assert_allclose(model.forecast_interval(131), expected[:, :131], atol=1e-9)


def test_memory_does_not_grow_with_horizon_times_paths(noisy_map):
    model = fit_forecaster(noisy_map[:100])
    model.forecast_interval(1)
    tracemalloc.start()
    model.forecast_interval(10_000)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20e6  # the paths alone would take 80 MB


def test_the_mean_of_a_skewed_series_exceeds_its_median():
    series = (5 + np.random.default_rng(2).normal(size=3000)) ** 2
    model = fit_forecaster(series)
    assert_allclose(model.forecast(20).mean(), 25, rtol=0.02)
    # The difference is the variance of the root, 1, times the square of the current scale.
    assert 0.7 < np.mean(model.forecast(20, statistic="mean") - model.forecast(20)) < 1.5


def test_intermittent_counts_have_their_own_mean_median_and_bounds():
    rng = np.random.default_rng(3)
    series = (rng.random(2000) < 0.3) * (1 + rng.poisson(9, 2000))
    model = fit_forecaster(series[:1000])
    frame = model.forecast_frame(10)
    assert_array_equal(frame[["median", "lower"]], 0)
    assert_allclose(frame["mean"], 3, rtol=0.25)
    assert 0.86 < measure_coverage(model, series[1000:]).mean() < 0.94


def test_only_non_negative_data_get_non_negative_bounds():
    series = np.linspace(30, 2, 40) + np.random.default_rng(4).random(40)
    assert fit_forecaster(series).forecast_frame(30).to_numpy().min() == 0
    assert fit_forecaster(series - 10).forecast(30)[-1] < -20


@pytest.mark.parametrize("feedback", [0, 0.8, 1])
def test_missing_last_values_widen_the_interval_as_a_longer_horizon_does(feedback):
    series = lfilter([1], [1, -feedback], np.random.default_rng(5).normal(size=1000))
    model = fit_forecaster(series)
    expected = np.diff(model.forecast_interval(25), axis=0)[0, 20:]
    actual = np.diff(model.update(np.full(20, np.nan)).forecast_interval(5), axis=0)[0]
    assert_allclose(actual, expected, rtol=0.25)
