"""Default sizes give the right value where the payoff needs finer circuits than the loader has."""

import numpy as np
import pytest
from scipy import stats

from ketfit import DistributionLoader, GaussianLoader
from ketfit.loading import estimate_value_at_risk, model_log_prices, price_option


def fit_pair(correlation, n_qubits=None):
    market = model_log_prices([100, 100], 0.2, correlation=correlation)
    return GaussianLoader(n_qubits, random_state=0).fit_density(market)


@pytest.mark.parametrize("correlation", [0.95, 0.99, 0.9999])
def test_exchange_options_agree_with_margrabe(correlation):
    loader = fit_pair(correlation)
    qubits = loader.qubits_
    price = price_option(loader, 0, weights=[1, -1])
    expected = 100 * (2 * stats.norm.cdf(0.1 * np.sqrt(2 - 2 * correlation)) - 1)
    assert price.estimate == pytest.approx(expected, rel=0.003)
    assert loader.qubits_ == qubits
    assert price.cost.loader_two_qubit_gates == price.loader.n_two_qubit_gates_


def test_a_barrier_near_the_spot():
    edges = np.linspace(np.log(0.9), 1.2, 1501)
    x = (edges[1:] + edges[:-1]) / 2
    increment = stats.norm(-0.02 / 12, 0.2 / np.sqrt(12))
    transition = np.diff(increment.cdf(edges[:, None] - x), axis=0)
    masses = np.diff(increment.cdf(edges))
    for _ in range(11):
        masses = transition @ masses
    loader = GaussianLoader(random_state=0).fit_density(model_log_prices(100, 0.2, n_dates=12))
    price = price_option(loader, 100, "put", barrier=(90, None))
    assert price.estimate == pytest.approx(masses @ np.maximum(100 - 100 * np.exp(x), 0), rel=0.02)


@pytest.mark.parametrize("n_assets", [2, 5])
def test_far_tail_of_a_long_short_portfolio(n_assets):
    shape = 0.85 + 0.15 * np.eye(n_assets)
    returns = stats.multivariate_t(shape=shape, df=4).rvs(2000, random_state=0)
    loader = GaussianLoader(marginals="empirical", n_components=2, random_state=0).fit(returns)
    risk = estimate_value_at_risk(loader, 0.999, weights=np.eye(n_assets)[0] - np.eye(n_assets)[-1])
    for result in (risk.value_at_risk, risk.conditional_value_at_risk):
        assert result.estimate == pytest.approx(result.true, rel=0.05)
        assert result.interval[0] <= result.encoded <= result.interval[1]


def test_fixed_sizes_are_kept_and_their_bias_is_stated():
    with pytest.warns(UserWarning, match=r"continuous model gives 1\.128.*Raise n_qubits"):
        price = price_option(fit_pair(0.99, n_qubits=6), 0, weights=[1, -1])
    assert price.loader.qubits_ == (6, 6)
    loader = DistributionLoader(max_two_qubit_gates=1, random_state=0).fit_density(stats.norm())
    with pytest.warns(UserWarning, match="target gives.*more gates"):
        price_option(loader, 2)


def test_a_payoff_beyond_the_size_limits_is_rejected():
    with pytest.raises(ValueError, match="No registers within the size limits"):
        price_option(fit_pair(1 - 1e-7), 0, weights=[1, -1])
