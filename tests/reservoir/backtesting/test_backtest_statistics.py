"""The folds of a backtest, and the coverage of intervals at its origins."""

import numpy as np
import pytest

from ketfit import ReservoirForecaster
from ketfit.evaluation.baselines.series import ETSForecaster
from ketfit.evaluation.decision import DecisionRule
from ketfit.reservoir.backtesting.coverage import measure_coverage
from ketfit.reservoir.backtesting.split import split_series
from ketfit.reservoir.baselines.forecasters import PersistenceForecaster


class RandomWalkErrors:
    """Forecasts zero with errors that accumulate over the horizon, as those of any model do."""

    def __init__(self, rng):
        self.innovations = rng.normal(size=1000)

    def backtest(self, new_values, horizon, origins):
        return self.innovations[origins[:, None] + np.arange(horizon)].cumsum(axis=1)[..., None]


@pytest.mark.parametrize("horizon", [1, 8, 20])
def test_overlapping_forecasts_do_not_inflate_false_wins(horizon):
    rng = np.random.default_rng(0)
    split = split_series(np.append([1.0], np.zeros(399))[:, None], None, horizon)
    n_wins = 0
    for _ in range(600):
        scores = [split.run_backtest("", RandomWalkErrors(rng)).score for _ in range(2)]
        n_wins += DecisionRule().is_ahead(*scores)
    assert n_wins < 600 * 0.045  # the nominal rate is 0.025


def test_imputed_values_are_not_scored():
    series = np.arange(40.0)[:, None] ** 2
    observed = np.arange(40) != 35
    split = split_series(series, observed, 1)
    score = split.run_backtest("", PersistenceForecaster(split.train, [1])).score
    expected = np.diff(series[29:, 0])[observed[30:]].mean()
    assert [score.value, score.parts.mean()] == pytest.approx([expected] * 2)


def test_coverage_falls_when_the_noise_grows_unless_the_intervals_adapt():
    series = np.random.default_rng(0).normal(size=(2000, 1))
    adaptive = ReservoirForecaster(n_candidates=0, random_state=0).fit(series[:1500])
    fixed = ETSForecaster(series[:1500], [1])
    split = split_series(series, None, 2)
    for model in (adaptive, fixed):
        assert measure_coverage(split, model, 0.9) == pytest.approx(0.9, abs=0.05)
    series[1500:] *= 1.645 / 0.674  # the fixed 90% bounds are then the quartiles
    split = split_series(series, None, 2)
    assert measure_coverage(split, fixed, 0.9) == pytest.approx(0.5, abs=0.07)
    assert measure_coverage(split, adaptive, 0.9) == pytest.approx(0.9, abs=0.05)
