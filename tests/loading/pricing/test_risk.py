"""Value at risk and conditional value at risk against closed forms and samples."""

import numpy as np
import pytest
from scipy import stats

from ketfit import DistributionLoader, ExactLoader, GaussianLoader
from ketfit.loading import estimate_value_at_risk, model_log_prices, price_option


@pytest.mark.parametrize("level", [0.95, 0.999])
@pytest.mark.parametrize(("n_assets", "correlation"), [(1, None), (6, 0.3), (3, 0.9999)])
def test_normal_portfolios(level, n_assets, correlation):
    normal = model_log_prices(
        np.linspace(1, 2, n_assets), np.linspace(0.1, 0.3, n_assets), correlation=correlation
    )
    weights = np.linspace(1, 3, n_assets)
    loss = stats.norm(-weights @ normal.mean, np.sqrt(weights @ normal.cov @ weights))
    risk = estimate_value_at_risk(
        GaussianLoader(marginals="normal", random_state=0).fit_density(normal),
        level,
        weights=weights,
    )
    tail_mean = loss.mean() + loss.std() * stats.norm.pdf(stats.norm.ppf(level)) / (1 - level)
    for result, expected in [
        (risk.value_at_risk, loss.ppf(level)),
        (risk.conditional_value_at_risk, tail_mean),
    ]:
        assert result.true == pytest.approx(expected, abs=0.005 * loss.std())
        assert result.estimate == pytest.approx(expected, abs=0.01 * loss.std())
        errors = [
            result.grid_error,
            result.loader_error,
            result.payoff_error,
            result.estimation_error,
        ]
        assert sum(errors) == pytest.approx(result.estimate - result.true)
        assert result.cost.total_two_qubit_gates > result.n_queries * result.cost.two_qubit_gates


def test_intervals_cover_at_the_stated_rate():
    loader = ExactLoader(6, bounds=(-9, 9)).fit_density(stats.t(3))
    results = [
        estimate_value_at_risk(
            loader, precision=0.05, confidence=0.9, random_state=seed
        ).value_at_risk
        for seed in range(40)
    ]
    assert sum(r.interval[0] <= r.encoded <= r.interval[1] for r in results) >= 36
    assert max(np.ptp(r.interval) for r in results) <= 0.1


def test_discrete_losses_and_a_tail_that_equals_the_level():
    losses = np.arange(1, 11)
    loader = ExactLoader(4, bounds=(0, 15), random_state=0).fit(losses)
    for level, quantile, tail_mean in [(0.75, 8, 9.2), (0.8, 8, 9.5)]:
        risk = estimate_value_at_risk(loader, level, weights=[-1], source=losses)
        for name in ("true", "loaded", "estimate"):
            assert getattr(risk.value_at_risk, name) == pytest.approx(quantile, abs=0.02)
            assert getattr(risk.conditional_value_at_risk, name) == pytest.approx(
                tail_mean, abs=0.02
            )


def test_integer_sums_keep_the_probability_at_the_threshold():
    loader = ExactLoader(1, random_state=0).fit_density([stats.bernoulli(0.1)] * 12)
    defaults = stats.binom(12, 0.1)
    price = price_option(loader, 2, "digital_call", weights=np.ones(12))
    assert price.encoded == pytest.approx(defaults.sf(1), rel=1e-3)
    risk = estimate_value_at_risk(loader, weights=-np.ones(12))
    assert risk.value_at_risk.estimate == pytest.approx(defaults.ppf(0.99), abs=0.01)


def test_a_constant_portfolio():
    loader = ExactLoader(6).fit(np.ones((5, 2)))
    risk = estimate_value_at_risk(loader, weights=[1, 1], random_state=0)
    assert risk.conditional_value_at_risk.estimate == pytest.approx(-2, abs=0.01)


def test_a_grid_that_cuts_the_tail_shows_in_the_grid_error():
    loader = ExactLoader(5, bounds=(-4, 4)).fit_density(stats.t(3))
    result = estimate_value_at_risk(loader, 0.999, source=stats.t(3)).value_at_risk
    assert result.true == pytest.approx(stats.t(3).ppf(0.999), abs=1e-4)
    assert result.grid_error < -6


def test_heavy_tailed_assets_with_joint_extremes():
    returns = stats.multivariate_t(shape=0.65 + 0.35 * np.eye(4), df=5).rvs(20_000, random_state=0)
    loader = GaussianLoader(marginals="empirical", n_components=2, random_state=0).fit(returns)
    risk = estimate_value_at_risk(loader, weights=np.full(4, 0.25), source=returns)
    losses = np.sort(-returns.mean(axis=1))
    assert risk.value_at_risk.true == pytest.approx(losses[-201], abs=1e-5)
    assert risk.value_at_risk.estimate == pytest.approx(losses[-201], rel=0.03)
    assert risk.conditional_value_at_risk.estimate == pytest.approx(losses[-200:].mean(), rel=0.05)


def test_mass_in_the_lowest_bits_of_a_fine_grid():
    loader = DistributionLoader(30, random_state=0).fit([0, 1, 2], sample_weight=[100, 0, 300])
    assert loader.expectation(lambda x: x) == pytest.approx(1.5, abs=1e-3)
    assert price_option(loader, 1).encoded == pytest.approx(0.75, abs=1e-3)
    risk = estimate_value_at_risk(loader, weights=[-1])
    assert risk.value_at_risk.estimate == pytest.approx(2, abs=0.01)


def test_a_fine_grid_of_40_qubits():
    spot = stats.lognorm(0.25, scale=100)
    loader = DistributionLoader(40, max_two_qubit_gates=110).fit_density(spot)
    price = price_option(loader, 105, source=spot)
    assert price.encoded == pytest.approx(price.true, rel=1e-4)
    assert price.circuit.count_ops()["cz"] <= 110 + 6 * 40
    result = estimate_value_at_risk(loader, weights=[-1], source=spot, random_state=0).value_at_risk
    assert result.estimate == pytest.approx(spot.ppf(0.99), rel=1e-3)


def test_a_tensor_train_of_heavy_tailed_assets():
    student_t = stats.multivariate_t(shape=0.5 + 0.5 * np.eye(4), df=8)
    loader = DistributionLoader(6, max_two_qubit_gates=1500, random_state=0).fit_density(student_t)
    # So few gates lose 5% of CVaR.
    with pytest.warns(UserWarning, match="more gates"):
        result = estimate_value_at_risk(loader, weights=np.ones(4), source=student_t).value_at_risk
    expected = np.sqrt(10) * stats.t(8).ppf(0.99)
    assert result.true == pytest.approx(expected, abs=5 * result.standard_error)
    assert result.on_grid == pytest.approx(expected, rel=0.02)
    assert result.estimate == pytest.approx(expected, rel=0.03)
