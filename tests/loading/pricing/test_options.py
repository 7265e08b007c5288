"""Option prices against closed forms."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.loading.reference_prices import (
    compute_asian_call,
    compute_basket_call,
    compute_call,
)
from ketfit import DistributionLoader, ExactLoader, GaussianLoader
from ketfit.loading import model_log_prices, price_option


@pytest.mark.parametrize(("kind", "sign"), [("call", 1), ("put", -1)])
def test_prices_agree_with_black_and_scholes(kind, sign):
    spot = stats.lognorm(0.2, scale=100)
    strike = 105
    discount = 0.97
    d2 = np.log(100 / strike) / 0.2
    forward_term = spot.mean() * stats.norm.cdf(sign * (d2 + 0.2))
    expected = discount * sign * (forward_term - strike * stats.norm.cdf(sign * d2))
    model = DistributionLoader(7, tol=1e-4, random_state=0).fit_density(spot)
    price = price_option(model, strike, kind, source=spot, discount=discount, precision=0.005)
    assert price.true == pytest.approx(expected, abs=1e-7)
    assert price.interval[0] <= price.loaded <= price.interval[1]
    errors = [price.grid_error, price.loader_error, price.estimation_error]
    assert sum(errors) == pytest.approx(price.estimate - expected, abs=1e-7)
    assert 0 < np.abs(errors).min() <= np.abs(errors).max() < 0.05


def test_true_prices_of_samples_and_discrete_and_heavy_tailed_distributions():
    model = ExactLoader(3).fit([1, 2, 3, 4, 5, 6])
    assert price_option(model, 4, source=[1, 2, 3, 4, 5, 6]).true == pytest.approx(0.5)
    assert price_option(model, 4, source=stats.randint(1, 7)).true == pytest.approx(0.5)
    with pytest.raises(ValueError, match="no finite mean"):
        price_option(model, 4, source=stats.cauchy())


def test_true_prices_of_spreads_digitals_and_barriers():
    spot = stats.lognorm(0.2, scale=100)
    model = ExactLoader(4).fit_density(spot)
    spread = compute_call(spot, 90) - compute_call(spot, 120)
    capped = spread - 30 * spot.sf(120)
    for contract, expected in [
        ({"strike": (90, 120)}, spread),
        ({"strike": (90, 120), "kind": "put"}, 30 - spread),
        ({"strike": 110, "kind": "digital_call"}, spot.sf(110)),
        ({"strike": 220, "kind": "digital_put", "weights": 2}, spot.cdf(110)),
        ({"strike": 90, "barrier": (None, 120)}, capped),
        ({"strike": 90, "barrier": (None, 120), "knock": "in"}, compute_call(spot, 90) - capped),
    ]:
        assert price_option(model, source=spot, **contract).true == pytest.approx(
            expected, abs=1e-7
        )


def test_call_on_20_qubits_takes_160_gates_without_bias():
    loader = DistributionLoader(20, bounds=(20, 400), max_two_qubit_gates=40, random_state=0)
    spot = stats.lognorm(0.25, scale=100)
    price = price_option(loader.fit_density(spot), 105, source=spot)
    assert price.cost.two_qubit_gates <= 160
    assert price.payoff_error == 0
    assert price.true == pytest.approx(9.466733, abs=1e-6)
    assert price.encoded == pytest.approx(price.true, rel=1e-3)


@pytest.mark.parametrize(
    ("market", "compute_expected", "check_value"),
    [
        ({"spot": [100] * 10, "correlation": 0.5}, compute_basket_call, 5.91427),
        ({"spot": 100, "n_dates": 16}, compute_asian_call, 4.81731),
    ],
)
def test_baskets_and_asian_calls_at_desk_size(market, compute_expected, check_value):
    loader = GaussianLoader(5, marginals="lognormal", random_state=0)
    n_variables = len(loader.fit_density(model_log_prices(volatility=0.2, **market)).qubits_)
    assert compute_expected(100) == pytest.approx(check_value, abs=1e-5)
    for strike, tolerance in [(100, 1e-5), (80, 1e-3), (140, 1e-3)]:
        price = price_option(loader, strike, weights=np.full(n_variables, 1 / n_variables))
        assert price.circuit.count_ops()["cz"] <= 4000
        assert price.encoded == pytest.approx(compute_expected(strike), rel=tolerance)
        assert price.true == pytest.approx(compute_expected(strike), abs=5 * price.standard_error)
        assert price.estimate == pytest.approx(price.encoded, rel=1e-3)


@pytest.mark.parametrize("volatility", [0.1, 0.25, 0.5])
def test_default_gaussian_loader_prices_far_calls(volatility):
    spot = stats.lognorm(volatility, scale=100)
    loader = GaussianLoader(random_state=0).fit_density(spot)
    for strike in 100 * np.exp(volatility * np.linspace(-3, 3, 14)):
        price = price_option(loader, strike)
        assert price.true == pytest.approx(compute_call(spot, strike), rel=1e-6)
        assert price.estimate == pytest.approx(price.true, rel=0.01)


def test_barrier_on_a_path_converges_and_knocks_sum_to_the_plain_call():
    loader = GaussianLoader(7, marginals="lognormal")
    loader.fit_density(model_log_prices(100, 0.2, n_dates=8))
    knocked = [
        price_option(loader, 100, barrier=(None, 130), knock=knock) for knock in ("out", "in")
    ]
    plain = price_option(loader, 100, weights=np.eye(8)[-1])
    assert sum(price.encoded for price in knocked) == pytest.approx(plain.encoded, abs=1e-9)
    assert knocked[0].encoded == pytest.approx(knocked[0].true, rel=0.01)


def test_named_weights_follow_the_columns_and_results_can_be_pickled():
    frame = pd.DataFrame(np.random.default_rng(0).normal([1, 5], size=(100, 2)), columns=["a", "b"])
    loader = GaussianLoader(4, random_state=0).fit(frame)
    price = pickle.loads(
        pickle.dumps(price_option(loader, 3, weights=pd.Series({"b": 1, "a": 0.1})))
    )
    assert price == price_option(loader, 3, weights=[0.1, 1])
    assert 25 < price.count_queries(1e-5) / price.count_queries(1e-3) < 400
    with pytest.raises(ValueError, match="has the labels"):
        price_option(loader, 3, weights={"a": 1, "c": 1})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": None}, "has 2 variables. Pass weights"),
        ({"weights": [1, 1, 1]}, "one number for each of the loader's 2"),
        ({"weights": pd.Series({"b": 0, "a": 1})}, "but the loader has none"),
        ({"weights": [0, 0]}, "not all 0"),
        ({"strike": (2, 1)}, "low below high"),
        ({"strike": (1, 2), "kind": "digital_call"}, "call or put spread"),
        ({"barrier": 130}, r"\(None, 130\) for an upper"),
        ({"knock": "in"}, "requires barrier"),
        ({"barrier": (0, 9)}, "hold residuals"),
        ({"source": stats.norm()}, "source has 1 variable"),
        ({"accumulator_qubits": 13}, "at most 12"),
        ({"precision": 0}, "precision must be at least"),
    ],
)
def test_invalid_contracts_are_explained(arguments, message):
    loader = GaussianLoader(4, marginals="normal").fit_density(
        model_log_prices([2, 3], 1, correlation=0.999)
    )
    with pytest.raises(ValueError, match=message):
        price_option(loader, **{"strike": 1, "weights": [1, 1]} | arguments)
