"""ETS and regression on lags, against statsmodels' and scikit-learn's own forecasts."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import toeplitz
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression
from sklearn.metrics.pairwise import rbf_kernel
from statsmodels.tsa.exponential_smoothing.ets import ETSModel

from ketfit.evaluation.baselines.adjustment import fit_adjustment
from ketfit.evaluation.baselines.covariates import standardize_covariates
from ketfit.evaluation.baselines.intermittent import TSBForecaster
from ketfit.evaluation.baselines.lags import KernelRegressor, compute_rolling_errors
from ketfit.evaluation.baselines.series import ETSForecaster, fit_kernel_ridge, fit_lag_regressor
from ketfit.evaluation.baselines.smoothing import Form, fit_smoothing
from ketfit.reservoir.baselines.forecasters import RecurrentForecaster

FITS = [
    ETSForecaster,
    fit_kernel_ridge,
    lambda train, seasons: fit_lag_regressor(LinearRegression(), train, seasons),
]


def generate_seasonal(n_steps, periods, slope=0.0, noise=0.3):
    rng = np.random.default_rng(0)
    values = slope * np.arange(n_steps) + noise * rng.normal(size=n_steps)
    for period in periods:
        values += np.resize(2 * rng.normal(size=period), n_steps)
    return values[:, None]


def compute_error(fit, series, seasons, horizon):
    train, test = np.split(series, [len(series) * 3 // 4])
    origins = np.arange(len(test) - horizon + 1)
    forecasts = fit(train, seasons).backtest(test, horizon, origins)
    return np.abs(forecasts - test[origins[:, None] + np.arange(horizon)]).mean()


def create_reference(form, values):
    return ETSModel(
        values,
        trend="add" if form.has_trend else None,
        damped_trend=form.is_damped,
        seasonal="add" if form.season > 1 else None,
        seasonal_periods=form.season,
    )


def build_innovation_matrix(parameters, season, n_steps):
    """Return L such that a series from a zero state is L @ innovations."""
    alpha, beta, gamma, phi = parameters
    lags = np.arange(1, n_steps)
    response = alpha + beta * np.cumsum(phi**lags) + gamma * (lags % season == 0)
    return np.tril(toeplitz(np.append(1, response)))


def compute_restricted_loss(form, parameters, values):
    """Return the loss and the variance by generalized least squares on the initial state."""
    steps = np.arange(len(values))
    design = np.eye(form.season)[steps % form.season]
    if form.has_trend:
        design = np.column_stack([design, np.cumsum(parameters[3] ** (steps + 1))])
    whitening = np.linalg.inv(build_innovation_matrix(parameters, form.season, len(values)))
    design = whitening @ design
    targets = whitening @ values
    variance = np.mean((targets - design @ np.linalg.lstsq(design, targets)[0]) ** 2)
    log_determinant = np.linalg.slogdet(design.T @ design)[1]
    return np.log(variance) + log_determinant / (len(values) - design.shape[1]), variance


def generate_with_covariates(n_steps, periods):
    """Return a series that depends on a flag and, quadratically, on a temperature."""
    rng = np.random.default_rng(1)
    exog = np.column_stack([rng.uniform(-1.7, 1.7, n_steps), rng.choice([-1.0, 1.0], n_steps)])
    effects = 2 * exog[:, :1] ** 2 + 1.5 * exog[:, 1:]
    return generate_seasonal(n_steps, periods) + effects, exog


@pytest.mark.parametrize("trend", [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("season", [1, 12])
def test_smoothing_maximizes_the_restricted_likelihood(trend, season):
    rng = np.random.default_rng(season)
    values = generate_seasonal(100, [season], 0.1)[:, 0] + 0.2 * rng.normal(size=100).cumsum()
    values = (values - values.mean()) / values.std()
    form = Form(*trend, season)
    model = fit_smoothing(form, values, np.empty((100, 0)))
    loss, variance = compute_restricted_loss(form, model.parameters, values)
    assert model.variance == pytest.approx(variance)
    for alpha, beta, gamma, phi in rng.uniform([0, 0, 0, 0.8], [1, 0.15, 1, 0.98], (40, 4)):
        sample = [alpha, alpha * beta * form.has_trend, (1 - alpha) * gamma * (season > 1)]
        sample = np.append(sample, phi if form.is_damped else 1)
        nearby = model.parameters + 0.05 * (sample - model.parameters)
        for parameters in (sample, nearby):
            assert loss < compute_restricted_loss(form, parameters, values)[0] + 1e-5


def test_smoothing_of_a_fast_trend_beside_a_season_stays_stable():
    rng = np.random.default_rng(0)
    innovations = rng.normal(size=2060)
    # These parameters lie within the searched bounds, but their filter diverges.
    values = build_innovation_matrix([0.6, 0.5, 0.39, 1], 12, 2060) @ innovations / 100
    model = fit_smoothing(Form(True, False, 12), values[:60], np.empty((60, 0)))
    errors = model.forecast(values, np.arange(60, 2060), 1)[:, 0] - values[60:]
    assert errors.std() < 0.1


@pytest.mark.parametrize(
    ("fit", "periods", "max_error"),
    [
        (lambda train, seasons, exog: ETSForecaster(train, seasons, 4, exog), [7], 0.3),
        (lambda train, seasons, exog: ETSForecaster(train, seasons, 4, exog), [4, 32], 0.4),
        (fit_kernel_ridge, [], 0.4),
        (partial(fit_lag_regressor, HistGradientBoostingRegressor(min_samples_leaf=5)), [], 0.4),
        (partial(RecurrentForecaster, cell="gru", seed=0), [], 0.4),
    ],
)
def test_covariates_of_each_target_are_used(fit, periods, max_error):
    series, exog = generate_with_covariates(500, periods)
    # The noise alone gives 0.24, and ignoring the covariates gives 1.9.
    assert compute_error(partial(fit, exog=exog), series, [periods or 1], 4) < max_error


def test_covariates_are_standardized_on_the_training_steps():
    exog = np.array([[1e200, 1, 0], [3e200, 0, 0], [5e200, 1, 1]])
    assert_allclose(standardize_covariates(exog, 2), [[-1, 1], [1, -1], [3, 1]])


def test_kernel_regressor_equals_that_of_scikit_learn():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(40, 3))
    targets = rng.normal(size=30)
    expected = KernelRidge(0.1, kernel="rbf", gamma=0.2).fit(design[:30], targets).predict(design)
    assert_allclose(KernelRegressor(design[:30], targets, 0.6, 0.1).predict(design), expected)


def test_tsb_equals_its_recurrence():
    rng = np.random.default_rng(0)
    values = (rng.random(200) < np.linspace(0.1, 0.8, 200)) * rng.poisson(np.arange(200) / 10 + 1)
    model = TSBForecaster(values[:150, None])
    ((probability_weight, size_weight),) = model._weights
    assert min(probability_weight, size_weight) > 0
    probability = np.mean(values[:150] > 0)
    size = values[:150].mean() / probability
    expected = []
    for value in values:
        expected.append(probability * size)
        probability += probability_weight * ((value > 0) - probability)
        size += size_weight * (value - size) * (value > 0)
    forecasts = model.backtest(values[150:, None], 2, np.arange(50))
    assert_allclose(forecasts[:, 1, 0], expected[150:])


def test_adjustment_finds_a_multiplicative_season_and_ignores_a_useless_one():
    steps = np.arange(144)
    noise = 0.02 * np.random.default_rng(0).normal(size=144)
    values = np.exp(0.02 * steps + np.resize([0.3, -0.2, 0.1, 0, -0.4, 0.2], 144) + noise)
    adjustment = fit_adjustment(values, [6, 35])
    assert (adjustment.transform.power, list(map(len, adjustment.patterns))) == (0, [6])
    assert_allclose(adjustment.invert(adjustment.apply(values), steps), values)


def test_ets_forecasts_and_intervals_equal_those_of_statsmodels_at_each_origin():
    rng = np.random.default_rng(0)
    series = generate_seasonal(140, [7], slope=0.5) + 0.3 * rng.normal(size=(140, 1)).cumsum(0) - 20
    forecaster = ETSForecaster(series[:120], [7])
    (model,) = forecaster._models
    form, parameters, state, *_ = model.smoothing
    # statsmodels lists the seasonal states from the newest to the oldest.
    parameters = [*parameters[: 3 + form.is_damped], *state[:2], *state[:1:-1]]
    assert (form.has_trend, form.season, model.transform.power) == (True, 7, 1)
    origins = np.array([0, 7, 20])
    forecasts = forecaster.backtest(series[120:], 9, origins)[..., 0]
    upper = forecaster.backtest_interval(series[120:], 9, origins, 0.9)[1][..., 0]
    scale = model.transform.unit * model.scale
    shift = model.transform.unit * model.center
    for row, origin in enumerate(origins):
        observed = (series[: 120 + origin, 0] - shift) / scale
        result = create_reference(form, observed).smooth(parameters)
        assert_allclose(forecasts[row], shift + scale * result.forecast(9))
        variances = model.variance * result._relative_forecast_variance(np.arange(1, 10))
        assert_allclose(upper[row] - forecasts[row], 1.644854 * scale * variances**0.5, rtol=1e-5)


def test_ets_drops_a_trend_that_overshoots_at_the_horizon():
    series = np.sin(np.arange(200) / 3)[:, None]
    for horizon, has_trend in [(1, True), (10, False)]:
        (model,) = ETSForecaster(series, [1], horizon)._models
        assert model.smoothing.form.has_trend == has_trend


def test_rolling_errors_equal_those_of_refitting_on_each_prefix():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(30, 3))
    targets = rng.normal(size=30)
    model = KernelRidge(0.1, kernel="rbf", gamma=0.2)
    expected = [
        targets[row] - model.fit(design[:row], targets[:row]).predict(design[row : row + 1])[0]
        for row in range(1, 30)
    ]
    assert_allclose(
        compute_rolling_errors(rbf_kernel(design, gamma=0.2), targets, 0.1)[1:], expected
    )


@pytest.mark.parametrize("fit", FITS)
def test_a_trend_and_a_season_are_extrapolated(fit):
    assert compute_error(fit, generate_seasonal(160, [6], slope=0.5), [6], 6) < 0.8


@pytest.mark.parametrize("fit", FITS[:2])
def test_a_weekly_season_is_found_from_the_daily_one(fit):
    assert compute_error(fit, generate_seasonal(1400, [24, 168]), [24], 24) < 0.5


def test_kernel_ridge_learns_a_chaotic_map_and_a_column_that_follows_it():
    values = [0.3]
    for _ in range(300):
        values.append(3.9 * values[-1] * (1 - values[-1]))
    assert compute_error(fit_kernel_ridge, np.array(values)[:, None], [1], 2) < 1e-3
    noise = np.random.default_rng(0).uniform(-1, 1, 301)
    series = np.column_stack([noise[1:], noise[:-1] ** 2])
    forecasts = fit_kernel_ridge(series[:250], [1, 1]).backtest(series[250:], 1, np.arange(50))
    assert np.abs(forecasts[:, 0, 1] - series[250:, 1]).mean() < 0.02


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("season", [1, 6, 24])
def test_a_forecast_ignores_the_values_after_its_origin(fit, season):
    train, test = np.split(20 + generate_seasonal(130, [season]), [100])
    model = fit(train, [season])
    changed = test.copy()
    changed[10] = -50
    origins = np.arange(25)
    expected = model.backtest(test, 5, origins)
    assert_array_equal(model.backtest(changed, 5, origins)[:11], expected[:11])


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_shortest_series_is_forecast_at_any_scale(fit, unit):
    series = np.arange(16.0)[:, None] - 4
    assert compute_error(fit, unit * series, [6], 2) < 1e-3 * unit
