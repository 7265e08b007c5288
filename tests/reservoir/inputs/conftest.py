import numpy as np
import pytest

from ketfit import ReservoirForecaster


@pytest.fixture
def forecaster():
    return ReservoirForecaster(n_candidates=0, random_state=0)


@pytest.fixture
def make_values():
    def make(n_steps, season=7, seed=0):
        noise = np.random.default_rng(seed).normal(0, 0.1, n_steps)
        return 20 + 3 * np.sin(2 * np.pi * np.arange(n_steps) / season) + noise

    return make


@pytest.fixture
def engine_calls(monkeypatch):
    """The arguments of the last call of each array-level method."""
    calls = {}

    def record_calls(name):
        method = getattr(ReservoirForecaster, name)

        def record_call(self, *arguments):
            calls[name] = arguments
            return method(self, *arguments)

        monkeypatch.setattr(ReservoirForecaster, name, record_call)

    for name in ("_fit_arrays", "_forecast_arrays", "_update_arrays", "_backtest_arrays"):
        record_calls(name)
    return calls
