"""Log prices against simulated paths."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ketfit.loading import model_log_prices


def test_log_prices_are_sums_of_correlated_increments():
    volatility = np.array([0.2, 0.5])
    normal = model_log_prices(
        [50, 100], volatility, maturity=1.5, rate=0.1, correlation=-0.4, n_dates=3
    )
    shocks = np.random.default_rng(0).multivariate_normal(
        [0, 0], [[1, -0.4], [-0.4, 1]], (200_000, 3)
    )
    increments = 0.5 * (0.1 - volatility**2 / 2) + np.sqrt(0.5) * volatility * shocks
    paths = (np.log([50, 100]) + increments.cumsum(axis=1)).reshape(-1, 6)
    assert_allclose(normal.mean, paths.mean(axis=0), atol=0.006)
    assert_allclose(normal.cov, np.cov(paths.T), atol=0.006)


def test_pandas_arguments_are_matched_by_label():
    spot = pd.Series({"a": 100, "b": 50, "c": 20})
    volatility = pd.Series({"a": 0.1, "b": 0.2, "c": 0.4})
    correlation = pd.DataFrame([[1, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 1]], spot.index, spot.index)
    expected = model_log_prices(spot.values, volatility.values, correlation=correlation.values)
    actual = model_log_prices(spot, volatility[::-1], correlation=correlation.iloc[::-1, [1, 2, 0]])
    assert_allclose(actual.mean, expected.mean)
    assert_allclose(actual.cov, expected.cov)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"spot": [1, 2]}, "one for each of 3"),
        ({"spot": -1}, "must be above 0"),
        ({"volatility": 20}, "20% is 0.2"),
        ({"rate": 3}, "20% is 0.2"),
        ({"spot": pd.Series({"a": 1}), "volatility": pd.Series({"b": 1})}, "same distinct labels"),
        ({"maturity": 0}, "maturity must be above 0"),
        ({"correlation": -0.9}, "positive semidefinite 3 x 3"),
        ({"correlation": 0.04 * np.eye(3)}, "1 on its diagonal"),
        ({"n_dates": 1000}, "n_dates can be at most 170"),
    ],
)
def test_invalid_markets_are_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        model_log_prices(**{"spot": 100, "volatility": [0.1, 0.2, 0.3]} | arguments)
