"""Sobol Monte Carlo against closed forms, and the queries that the comparison states."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from ketfit import ExactLoader, GaussianLoader
from ketfit.loading import compare_pricing, model_log_prices
from ketfit.loading.core.gaussian.fitting import create_normal_model
from ketfit.loading.pricing.monte_carlo import (
    PayoffSampler,
    SobolConvergence,
    estimate_with_sobol,
    measure_convergence,
)

CALL_PRICE = 100 * (2 * stats.norm.cdf(0.1) - 1)


def fit_prices(n_qubits=None, **market):
    loader = GaussianLoader(n_qubits, marginals="lognormal", random_state=0)
    return loader.fit_density(model_log_prices(100, 0.2, **market))


@pytest.fixture(scope="module")
def call():
    return compare_pricing(fit_prices(), 100)


def test_a_call_matches_black_scholes(call):
    assert call.sobol.half_width <= call.precision == pytest.approx(CALL_PRICE / 1000, rel=0.01)
    assert call.sobol.estimate == pytest.approx(CALL_PRICE, abs=2 * call.precision)
    assert call.bias == pytest.approx(call.price.encoded - CALL_PRICE, abs=1e-6)
    assert call.convergence.rate == pytest.approx(1, abs=0.15)


def test_the_crossover_is_where_plain_sampling_needs_as_many_queries(call):
    second_moment = stats.lognorm(0.2, scale=100 * np.exp(-0.02)).expect(
        lambda spot: (spot - 100) ** 2, lb=100
    )
    precision = call.monte_carlo_crossover.precision
    expected = 1.96**2 * (second_moment - CALL_PRICE**2) / precision**2
    assert call.price.count_queries(precision) == pytest.approx(expected, rel=0.6)
    assert call.sobol_crossover is None
    assert [row.is_below_bias for row in call.query_counts] == [
        row.precision < abs(call.bias) for row in call.query_counts
    ]


def test_a_slowly_converging_baseline_has_an_extrapolated_crossover(call):
    sizes = 2.0 ** np.arange(4, 12)
    convergence = SobolConvergence(sizes, 13 / sizes**0.6, 13, 0.95, 1e-7)
    result = replace(call, convergence=convergence)
    crossover = result.sobol_crossover
    expected = 8 * (13 * stats.t.ppf(0.975, 7) / 8**0.5 / crossover.precision) ** (1 / 0.6)
    assert convergence.count_points(crossover.precision) == pytest.approx(expected)
    assert call.price.count_queries(crossover.precision) == pytest.approx(expected, rel=0.6)
    assert crossover.is_extrapolated
    assert "(an extrapolation)" in result.verdict_lines[2]


def test_the_outcome_follows_the_times_and_the_bias(call):
    slow = replace(call, sobol=replace(call.sobol, seconds=2 * call.device_seconds, half_width=0))
    assert call.outcome == "classical"
    assert slow.outcome == "classical"  # as Sobol needs fewer queries
    slow = replace(
        slow, convergence=replace(call.convergence, errors=1e4 * call.convergence.errors)
    )
    assert slow.outcome == "quantum"
    assert replace(slow, sobol=replace(slow.sobol, seconds=0)).outcome == "classical"
    assert replace(slow, precision=abs(call.bias) / 2).outcome == "classical"
    assert compare_pricing(fit_prices(), 1e4).outcome == "tie"


def test_sobol_intervals_cover_a_geometric_asian_call():
    paths = model_log_prices(100, 0.2, n_dates=8)
    mean = paths.mean.mean()
    deviation = paths.cov.mean() ** 0.5
    score = (mean - np.log(100)) / deviation
    expected = np.exp(mean + deviation**2 / 2) * stats.norm.cdf(score + deviation)
    expected -= 100 * stats.norm.cdf(score)
    sampler = PayoffSampler(
        create_normal_model("lognormal", paths.mean, paths.cov),
        lambda prices: np.maximum(stats.gmean(prices, axis=1) - 100, 0),
    )
    rng = np.random.default_rng(0)
    convergence = measure_convergence(sampler, 0.95, rng)
    assert convergence.rate > 0.9
    runs = [estimate_with_sobol(sampler, convergence, 0.02, rng) for _ in range(40)]
    assert np.mean([abs(run.estimate - expected) <= run.half_width for run in runs]) > 0.8
    assert 1 <= np.median([run.n_points for run in runs]) / convergence.count_points(0.02) <= 4


def test_a_mixture_copula_is_sampled_as_it_is_loaded():
    returns = stats.multivariate_t(shape=[[1, 0.3], [0.3, 1]], df=3, seed=0).rvs(2000)
    loader = GaussianLoader(marginals="empirical", n_components=2, random_state=0).fit(returns)
    result = compare_pricing(loader, -3, "digital_put", weights=[1, 1], precision=2e-4)
    assert loader.n_components_ == 2
    assert result.sobol.estimate == pytest.approx(result.price.true, abs=6e-4)


def test_a_loader_without_a_continuous_model_is_rejected():
    with pytest.raises(ValueError, match="GaussianLoader"):
        compare_pricing(ExactLoader(2).fit([0, 1, 2]), 1)
