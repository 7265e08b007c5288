"""The compiled linear filter, against a scalar implementation of its equations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ketfit.reservoir.core.forecasting.linear import smoothing
from ketfit.reservoir.core.forecasting.linear.autoregression import (
    fit_autoregression,
    forecast_from_origins,
)
from ketfit.reservoir.core.forecasting.linear.filter import FilterBank
from ketfit.reservoir.core.forecasting.linear.mixture import build_windows
from ketfit.reservoir.core.forecasting.linear.validation import plan_validation

WIDTH = 4
SEASONS = ([3, 5], [2, 1])
STATE_SIZE = 11


class ScalarSmoother:
    def __init__(self, parameters, seasons, state):
        self.alpha, self.beta, self.phi, self.drift, self.rho, *self.gammas, self.weight = (
            parameters
        )
        self.level, self.trend, self.error = state[:3]
        self.seasons = [list(state[3:][: seasons[0]]), list(state[3 + seasons[0] :][: seasons[1]])]
        self.time = 0

    def compute_base(self):
        return self.level + self.trend + sum(s[self.time % len(s)] for s in self.seasons)

    def predict(self):
        return self.compute_base() + self.rho * self.error

    def update(self, value):
        self.error = value - self.compute_base()
        self.level += self.trend + self.alpha * self.error
        self.trend = self.drift + self.phi * (self.trend - self.drift) + self.beta * self.error
        for gamma, season in zip(self.gammas, self.seasons, strict=True):
            season[self.time % len(season)] += gamma * self.error
        self.time += 1


def create_filters(rng):
    filters = [
        {
            "weights": 0.1 * rng.normal(size=(2, WIDTH)) * (rng.random((2, WIDTH)) < 0.7),
            "intercept": rng.normal(),
            "smoothers": 0.4 * rng.random((smoothing.N_PARAMETERS, 2)),
            "seasons": np.array(seasons),
        }
        for seasons in SEASONS
    ]
    return filters, rng.normal(size=(2, STATE_SIZE, 2)), rng.normal(size=(WIDTH, 2))


def run_oracle(filters, state, initial_values, observed, innovations):
    """Return the values and predictions. After ``observed``, the loop is closed."""
    smoothers = [
        [ScalarSmoother(f["smoothers"][:, k], f["seasons"], state[c, :, k]) for k in range(2)]
        for c, f in enumerate(filters)
    ]
    values = list(initial_values)
    predictions = []
    for t in range(len(observed) + len(innovations)):
        window = np.array(values[: -WIDTH - 1 : -1]).T
        prediction = np.array(
            [
                f["intercept"]
                + np.sum(f["weights"] * window)
                + sum(s.weight * s.predict() for s in column)
                for f, column in zip(filters, smoothers, strict=True)
            ]
        )
        if t < len(observed):
            values.append(np.where(np.isnan(observed[t]), prediction, observed[t]))
        else:
            values.append(prediction + innovations[t - len(observed)])
        predictions.append(prediction)
        for value, column in zip(values[-1], smoothers, strict=True):
            for smoother in column:
                smoother.update(value)
    return np.array(values), np.array(predictions)


@pytest.mark.parametrize("seed", range(3))
def test_observing_and_then_closing_the_loop_at_several_origins(seed):
    rng = np.random.default_rng(seed)
    filters, state, initial_values = create_filters(rng)
    observed = np.where(rng.random((20, 2)) < 0.2, np.nan, rng.normal(size=(20, 2)))
    origins = np.array([0, 7, 13, 20])
    buffer = np.vstack([initial_values, observed])[..., None]
    predictions, states = FilterBank(filters, 1).observe_values(buffer, state, 0, origins)
    assert_allclose(predictions, run_oracle(filters, state, initial_values, observed, [])[1])

    bank = FilterBank(filters, len(origins))
    innovations = rng.normal(size=(12, 2, len(origins)))
    paths = np.empty((WIDTH + 12, 2, len(origins)))
    paths[:WIDTH] = np.concatenate([buffer[n : n + WIDTH] for n in origins], axis=-1)
    path_states = bank.arrange_states(states, origins).reshape(2, STATE_SIZE, -1)
    bank.run_closed_loop(paths[: WIDTH + 5], path_states, 0, innovations[:5])
    bank.run_closed_loop(paths[5:], path_states, 5, innovations[5:])
    for path, n in enumerate(origins):
        expected = run_oracle(filters, state, initial_values, observed[:n], innovations[..., path])
        assert_allclose(paths[WIDTH:, :, path], expected[0][-12:])


@pytest.mark.parametrize("is_squared", [False, True])
def test_losses_at_each_lead_equal_those_of_iterated_forecasts(is_squared):
    rng = np.random.default_rng(0)
    parameters = rng.random((smoothing.N_PARAMETERS, 1))
    state = rng.normal(size=(STATE_SIZE, 1))
    values = np.where(np.arange(15) == 9, np.nan, rng.normal(size=15))
    weights = rng.random(15)
    leads = np.array([1, 4, 7])
    expected = np.zeros(len(leads))
    for origin in range(15):
        for index, lead in enumerate(leads[origin + leads <= 15]):
            smoother = ScalarSmoother(parameters[:, 0], SEASONS[0], state[:, 0])
            # Without an observation, a smoother's error decays and still updates its states.
            for value in [*values[:origin], *[np.nan] * (lead - 1)]:
                smoother.update(smoother.predict() if np.isnan(value) else value)
            error = abs(values[origin + lead - 1] - smoother.predict())
            expected[index] += weights[origin] * np.nan_to_num(error) ** (1 + is_squared)
    actual = smoothing.compute_losses(
        parameters, np.array(SEASONS[0]), state, values, leads, weights, is_squared
    )
    assert_allclose(actual[:, 0], expected)


def test_a_vector_autoregression_is_recovered_and_iterated():
    rng = np.random.default_rng(0)
    matrix = np.array([[0.5, 0.3], [-0.4, 0.6]])
    values = np.zeros((4000, 2))
    for t in range(1, len(values)):
        values[t] = matrix @ values[t - 1] + rng.normal(size=2)
    windows = build_windows(values, 33)
    validation = plan_validation(np.ones(values.shape, bool), 3)
    model = fit_autoregression(windows, [[], []], validation, True, True)
    forecasts = forecast_from_origins(model, windows, validation)
    for index, lead in enumerate(validation.leads):
        expected = values[validation.steps - 1] @ np.linalg.matrix_power(matrix, lead).T
        assert np.abs(forecasts[:, index] - expected).mean() < 0.12
