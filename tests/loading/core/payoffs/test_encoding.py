"""Every payoff circuit against Qiskit's state vector, and the three ways to sum a payoff."""

import math

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit_aer import AerSimulator
from scipy import stats

from ketfit import DistributionLoader, ExactLoader, GaussianLoader
from ketfit.loading import estimate_value_at_risk, model_log_prices, price_option
from ketfit.loading.core import scenarios
from ketfit.loading.core.gaussian import chain
from ketfit.loading.core.payoffs import encoding
from tests.loading.reference import simulate_matrix_product

# Circuits that a state vector can hold are too coarse to be accurate.
pytestmark = pytest.mark.filterwarnings("ignore:The circuit encodes")

KINDS = ["call", "put", "digital_call", "digital_put"]


def simulate_flag(circuit, flag=-1):
    circuit = circuit.copy()
    circuit.save_probabilities([flag % circuit.num_qubits])
    return AerSimulator(method="statevector").run(circuit).result().data()["probabilities"][1]


def assert_circuit_encodes(result):
    assert result.circuit.num_qubits <= 22
    mean = result.offset + result.scale * simulate_flag(result.circuit)
    assert mean == pytest.approx(result.encoded, abs=1e-9)


def compute_payoffs(values, strike, kind):
    if np.ndim(strike):
        low, high = strike
        return np.clip(values - low if kind == "call" else high - values, 0, high - low)
    return np.maximum(values - strike if kind == "call" else strike - values, 0)


@pytest.mark.parametrize("seed", range(40))
def test_carry_chains_are_exact(monkeypatch, seed):
    monkeypatch.setattr(encoding, "_CARRY_GATES_PER_QUBIT", 0)
    rng = np.random.default_rng(seed)
    n_qubits = int(rng.integers(1, 5))
    loader = ExactLoader(n_qubits, bounds=(2, 2 ** (n_qubits + 1)))
    loader.fit_density(rng.random(2**n_qubits))
    strikes = np.sort(rng.uniform(-1, 2 ** (n_qubits + 1) + 3, 2))
    if seed % 3 == 0:
        strikes = np.floor(strikes) + np.array([0, 1])
    for strike in (strikes[0], tuple(strikes)):
        kind = KINDS[seed % 2]
        price = price_option(loader, strike, kind, discount=0.9)
        expected = 0.9 * compute_payoffs(loader.grid_, strike, kind) @ loader.probabilities_
        assert price.encoded == pytest.approx(expected, abs=1e-12)
        assert_circuit_encodes(price)


@pytest.mark.parametrize("strike", [-5, 0.3, 4, 7.77, 10.2, 50])
def test_digitals_split_the_bin_of_the_strike(strike):
    loader = ExactLoader(4, bounds=(0, 10)).fit_density(np.arange(1, 17))
    edges = np.linspace(-1 / 3, 10 + 1 / 3, 17)
    below = np.interp(strike, edges, np.append(0, loader.probabilities_.cumsum()))
    for kind, expected in [("digital_put", below), ("digital_call", 1 - below)]:
        price = price_option(loader, strike, kind)
        assert price.encoded == pytest.approx(expected, abs=1e-12)
        assert_circuit_encodes(price)


def test_integers_are_exact_values():
    die = ExactLoader(3, bounds=(1, 8)).fit([1, 2, 3, 4, 5, 6])
    assert price_option(die, 4, "digital_call").encoded == pytest.approx(3 / 6)
    assert price_option(die, 4, "digital_put").encoded == pytest.approx(4 / 6)
    assert price_option(die, 0, barrier=(2, 3)).encoded == pytest.approx(5 / 6)


@pytest.mark.parametrize("marginals", ["normal", "lognormal"])
@pytest.mark.parametrize(
    ("strike", "kind"), [(0.8, kind) for kind in KINDS] + [((0.5, 1), "call"), ((0.5, 1), "put")]
)
def test_accumulators_encode_baskets(marginals, strike, kind):
    normal = stats.multivariate_normal([0.3, 0.2, 0.1], 0.02 * (1 + np.eye(3)))
    weights = [1, -0.6, 0.4] if marginals == "lognormal" else [3, -2, 1.3]
    loader = GaussianLoader((3, 3, 4), marginals=marginals).fit_density(normal)
    assert_circuit_encodes(
        price_option(loader, strike, kind, weights=weights, accumulator_qubits=4)
    )
    price = price_option(
        loader.set_params(n_qubits=5).fit_density(normal), strike, kind, weights=weights
    )
    assert price.encoded == pytest.approx(price.true, rel=1e-3, abs=4 * price.standard_error)


@pytest.mark.parametrize("volatility", [0.6, 1])
@pytest.mark.parametrize("weights", [[0.5, 0.5], [1, -0.9], [0.25] * 4])
def test_the_largest_payoffs_of_volatile_assets_do_not_leak(volatility, weights):
    prices = model_log_prices([100] * len(weights), volatility, correlation=0.6)
    loader = GaussianLoader(marginals="lognormal").fit_density(prices)
    price = price_option(loader, 100 * sum(weights), weights=weights)
    assert price.encoded == pytest.approx(price.loaded, rel=3e-4)


@pytest.mark.parametrize("knock", ["out", "in"])
@pytest.mark.parametrize(
    ("barrier", "weights", "accumulator_qubits"),
    [((None, 130), None, None), ((80, 140), None, None), ((90, None), [0.5, 0.5], 3)],
)
def test_barriers(knock, barrier, weights, accumulator_qubits):
    paths = model_log_prices(100, 0.2, n_dates=2)
    loader = GaussianLoader((2, 2) if all(barrier) else 3, marginals="lognormal").fit_density(paths)
    price = price_option(
        loader,
        95,
        weights=weights,
        barrier=barrier,
        knock=knock,
        accumulator_qubits=accumulator_qubits,
    )
    assert price.encoded > 0.1
    assert_circuit_encodes(price)


def test_risk_circuits_of_a_mixture():
    returns = stats.multivariate_t(shape=0.2 + 0.8 * np.eye(2), df=6).rvs(1000, random_state=0)
    loader = GaussianLoader(5, marginals="empirical", n_components=2).fit(returns)
    assert loader.n_components_ == 2
    risk = estimate_value_at_risk(
        loader, 0.95, weights=[1, 1], accumulator_qubits=5, random_state=0
    )
    assert_circuit_encodes(risk.conditional_value_at_risk)
    quantile = risk.value_at_risk
    tail = quantile.offset + quantile.scale * simulate_flag(quantile.circuit)
    assert tail == pytest.approx(0.05, abs=2e-4)


def test_a_lattice_of_sums_does_not_alias():
    loader = GaussianLoader(4).fit_density(stats.multivariate_normal(np.zeros(3)))
    for strike in (-1, 0, 1):
        price = price_option(loader, strike, weights=[0.1, 0.1, 1])
        assert abs(price.payoff_error) < 3e-3


def test_grover_operator_amplifies_the_flag():
    price = price_option(GaussianLoader(5).fit_density(stats.norm()), 1)
    circuit = QuantumCircuit(price.grover_operator.num_qubits)
    for part in (price.circuit, price.grover_operator, price.grover_operator):
        circuit.compose(part, range(part.num_qubits), inplace=True)
    theta = math.asin(math.sqrt((price.encoded - price.offset) / price.scale))
    probability = simulate_flag(circuit.decompose(["rccx", "rccx_dg", "circuit*"]), flag=-2)
    assert probability == pytest.approx(math.sin(5 * theta) ** 2, abs=1e-9)
    assert (
        price.cost.grover_two_qubit_gates <= 2 * price.cost.two_qubit_gates + 6 * price.cost.qubits
    )


def test_a_contraction_confirms_a_whole_call_of_over_40_qubits():
    loader = DistributionLoader(14, bounds=(20, 400), max_two_qubit_gates=6, random_state=0)
    price = price_option(loader.fit_density(stats.lognorm(0.25, scale=100)), 105)
    circuit = price.circuit
    # Each ancilla goes next to the highest bit that it depends on, to keep the bonds small.
    positions = np.arange(circuit.num_qubits, dtype=float)
    positions[14:] = 0
    for gate in circuit.data:
        control, target = sorted(circuit.find_bit(gate.qubits[i]).index for i in (0, -1))
        if target >= 14:
            positions[target] = max(positions[target], positions[control])
    ranks = positions.argsort(kind="stable").argsort()
    tensors = simulate_matrix_product(circuit, ranks)
    tensors[ranks[-1]][:, 0] = 0
    environment = np.ones((1, 1))
    for tensor in tensors:
        environment = np.einsum("ab,asc,bsd->cd", environment, tensor, tensor.conj(), optimize=True)
    probability = environment.real.item()
    assert circuit.num_qubits > 40
    assert price.offset + price.scale * probability == pytest.approx(price.encoded, abs=1e-9)


@pytest.mark.parametrize(
    "contract",
    [
        {"strike": 100, "weights": [0.3, 0.3, 0.4]},
        {"strike": 105, "kind": "digital_put", "weights": [0, 1, 0]},
        {"strike": 100, "barrier": (None, 130)},
        {
            "strike": 100,
            "kind": "put",
            "weights": [0.3, 0.3, 0.4],
            "barrier": (90, 150),
            "knock": "in",
        },
    ],
)
def test_contraction_and_sampling_match_enumeration(monkeypatch, contract):
    loader = GaussianLoader(5, marginals="lognormal")
    paths = model_log_prices(100, 0.2, n_dates=3)
    expected = price_option(loader.fit_density(paths), **contract)
    monkeypatch.setattr(scenarios, "MAX_ENUMERATED_QUBITS", 0)
    contracted = price_option(loader, **contract)
    monkeypatch.setattr(chain, "_MAX_STATES", 0)
    sampled = price_option(loader.fit_density(paths), **contract)
    assert contracted.encoded == pytest.approx(expected.encoded, abs=1e-9)
    assert sampled.standard_error > contracted.standard_error
    for name in ("on_grid", "loaded", "encoded"):
        value = getattr(expected, name)
        assert getattr(contracted, name) == pytest.approx(value, rel=3e-5)
        assert getattr(sampled, name) == pytest.approx(value, abs=5 * sampled.standard_error)
