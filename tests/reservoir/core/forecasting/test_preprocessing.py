"""The outlier filter, seasonal patterns, power transform and covariate effects."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from ketfit.reservoir.core.forecasting.preprocessing import covariates, intermittent, outliers
from ketfit.reservoir.core.forecasting.preprocessing.patterns import (
    estimate_pattern,
    evaluate_pattern,
)
from ketfit.reservoir.core.forecasting.preprocessing.power import (
    apply_power,
    invert_power,
    select_power,
)
from ketfit.reservoir.core.forecasting.preprocessing.seasonality import find_seasons

NOISE = np.random.default_rng(0).normal(size=3000)
STEPS = np.arange(len(NOISE))


def test_an_outlier_is_discarded_and_a_level_shift_joins_the_offset():
    values = NOISE[:100] + 50 * (STEPS[:100] >= 60) + 80 * (STEPS[:100] == 30)
    _, states = outliers.fit_outlier_rule(values)
    cleaned, offsets, pending_steps = states[:, :3].T
    assert_allclose(cleaned + offsets + pending_steps, values)
    assert_array_equal(np.flatnonzero(pending_steps), [30, 60])
    assert_array_equal(np.flatnonzero(np.diff(offsets)), [60])
    assert np.ptp(cleaned) < 12


def test_the_outlier_filter_is_causal_and_resumes_from_its_state():
    rule, states = outliers.fit_outlier_rule(NOISE[:50])
    values = np.array([0, 40, np.nan, 41, 39, -100, 40.0])
    expected = outliers.filter_outliers(rule, states[-1], values)
    for n_steps in range(1, len(values)):
        assert_array_equal(
            outliers.filter_outliers(rule, states[-1], values[:n_steps]), expected[:n_steps]
        )
        actual = outliers.filter_outliers(rule, expected[n_steps - 1], values[n_steps:])
        assert_array_equal(actual, expected[n_steps:])


def test_recurring_bursts_are_not_level_shifts():
    values = lfilter([1], [1, -0.9], 0.1 * NOISE + 10.0 * (STEPS % 97 == 50))
    assert not outliers.fit_outlier_rule(values)[1][:, outliers.OFFSET].any()


@pytest.mark.parametrize("period", [4, 12, 365.25 / 7, 365.25])
def test_a_pattern_is_recovered_under_a_trend(period):
    expected = 3 * np.sin(2 * np.pi * STEPS / period)
    pattern = estimate_pattern(expected + 0.05 * STEPS + NOISE, period)
    assert np.abs(evaluate_pattern(period, pattern.values, STEPS) - expected).mean() < 0.25


@pytest.mark.parametrize("feedback", [0, 0.9, 1])
def test_suggested_seasons_are_rarely_found_in_noise(feedback):
    rng = np.random.default_rng(1)
    series = lfilter([1], [1, -feedback], rng.normal(size=(40, 800)))
    assert np.mean([bool(find_seasons(values, [7, 365]).periods) for values in series]) <= 0.15


@pytest.mark.parametrize("usual_seasons", [[], [24], [24, 168, 8766]])
def test_a_day_and_a_week_are_both_found(usual_seasons):
    values = np.sin(STEPS * np.pi / 12) * np.where(STEPS // 24 % 7 < 5, 4, 2) + 0.3 * NOISE
    assert find_seasons(values, usual_seasons).lengths == [24, 168]


@pytest.mark.parametrize("power", [0, 0.3, 1])
def test_the_power_is_recovered_and_inverted(power):
    latent = 1 + STEPS[:400] / 100 + 0.05 * NOISE[:400]
    values = latent ** (1 / power) if power else np.exp(latent)
    assert select_power(values, 1) == pytest.approx(power, abs=0.15)
    probes = np.linspace(-2, 5, 15)
    assert_allclose(invert_power(apply_power(probes, power, 0.5), power, 0.5), probes, atol=1e-12)


def test_an_effect_is_separated_from_a_season_and_a_random_walk():
    rng = np.random.default_rng(2)
    season = np.sin(STEPS * np.pi / 12)
    temperature = 3 * season + rng.normal(size=len(STEPS))
    values = np.abs(temperature) + 5 * season + 0.1 * NOISE.cumsum()
    basis = covariates.fit_basis(temperature[:, None])
    regressors = covariates.expand_covariates(basis, temperature[:, None])
    effect = regressors @ covariates.fit_effects(values, regressors, [24], 12)
    assert np.std(effect - np.abs(temperature)) < 0.2


def test_zeros_are_intermittent_only_if_they_are_unpredictable():
    assert intermittent.fit_occurrence(np.maximum(np.sin(STEPS * np.pi / 12), 0), 24) is None
    assert intermittent.fit_occurrence(5.0 * (STEPS % 7 < 5), 7) is None
    assert intermittent.fit_occurrence(np.maximum(NOISE, 0), 1)["probability"] == np.mean(NOISE > 0)


def test_intermittent_quantiles_at_the_historical_mean_are_those_of_the_data():
    values = np.maximum(NOISE + 0.5, 0)
    occurrence = intermittent.fit_occurrence(values, 1)
    means = np.array([values.mean()])
    actual = [
        intermittent.compute_median(occurrence, means),
        *intermittent.compute_interval(occurrence, means, 0.9),
    ]
    assert_allclose(np.ravel(actual), [np.median(values), 0, np.quantile(values, 0.9)], atol=0.02)
