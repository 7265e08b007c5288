"""``ketfit price`` against closed forms and plain simulation."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from qiskit import qasm3
from qiskit.quantum_info import Statevector
from scipy.stats import norm
from typer.testing import CliRunner

import ketfit
from ketfit.cli import app

FILE = Path(__file__).parents[3] / "examples/prices.csv"
PRICES = pd.read_csv(FILE, index_col=0)
COVARIANCE = 261 * np.log(PRICES).diff().cov()


def run_price(options, file=FILE):
    return CliRunner().invoke(app, ["price", str(file), *options.split()])


def run_json(options):
    result = run_price(f"{options} --json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def compute_call(forward, strike, variance):
    score = (np.log(forward / strike) + variance / 2) / variance**0.5
    return forward * norm.cdf(score) - strike * norm.cdf(score - variance**0.5)


def assert_price(output, expected, tolerance=4e-3):
    assert output["price"]["estimate"] == pytest.approx(expected, rel=tolerance)
    assert output["sobol"]["estimate"] == pytest.approx(expected, rel=tolerance)


def test_a_put_at_the_last_price_matches_black_scholes():
    output = run_json(
        "--column B --spot last --strike 200 --kind put --rate 0.04 --dividend 0.01 --maturity 2"
    )
    forward = PRICES["B"].iloc[-1] * np.exp(0.06)
    call = compute_call(forward, 200, 2 * COVARIANCE.loc["B", "B"])
    assert_price(output, np.exp(-0.08) * (call - forward + 200))
    assert (output["outcome"], output["input"], output["n_returns"]) == (
        "classical",
        "prices",
        1249,
    )


def test_an_exchange_option_matches_margrabe_and_its_risk_matches_history():
    output = run_json("--column A --column B --weights 1,-1 --strike 0 --level 0.95")
    weights = np.array([1, -1, 0])
    assert_price(output, compute_call(100, 100, weights @ COVARIANCE @ weights))
    losses = np.sort(-100 * PRICES.pct_change().iloc[1:] @ weights)
    for key, expected in [
        ("value_at_risk", losses[-63]),
        ("conditional_value_at_risk", (losses[-62:].sum() + 0.45 * losses[-63]) / 62.45),
    ]:
        assert output[key]["historical"] == pytest.approx(expected)
        assert output[key]["estimate"] == pytest.approx(expected, rel=0.08)


@pytest.mark.parametrize(
    ("options", "compute_payoffs"),
    [
        ("--strike 105", lambda paths: (paths.mean(1) - 105).clip(0)),
        ("--barrier 130", lambda paths: (paths[:, -1] - 100).clip(0) * (paths.max(1) < 130)),
        (
            "--barrier 90 --knock in --kind digital-put",
            lambda paths: (paths[:, -1] < 100) * (paths.min(1) < 90),
        ),
    ],
)
def test_path_options_match_plain_simulation(options, compute_payoffs):
    steps = np.random.default_rng(0).normal(-0.02 / 3, 0.2 / 3**0.5, (10**6, 3))
    expected = compute_payoffs(100 * np.exp(steps.cumsum(1))).mean()
    assert_price(run_json(f"--column A --volatility 0.2 --dates 3 {options}"), expected, 0.01)


def test_the_circuit_grows_until_a_far_or_skewed_option_is_resolved():
    far = run_json("--column A --volatility 0.2 --strike 220")
    assert far["price"]["estimate"] == pytest.approx(compute_call(100, 220, 0.04), rel=0.01)
    skewed = run_json("--column A --column B --volatility 0.9")
    assert skewed["price"]["estimate"] == pytest.approx(skewed["sobol"]["estimate"], rel=0.005)


def test_the_written_circuit_encodes_a_spread(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = run_json(
        "--column A --volatility 0.2 --strike 110 --strike 100 --qasm c.qasm --output out.csv "
        "--save m.ketfit"
    )
    assert_price(output, compute_call(100, 100, 0.04) - compute_call(100, 110, 0.04))
    price = output["price"]
    circuit = qasm3.loads(Path("c.qasm").read_text())
    probability = Statevector(circuit).probabilities([circuit.num_qubits - 1])[1]
    encoded = price["estimate"] - price["estimation_error"]
    assert price["offset"] + price["scale"] * probability == pytest.approx(encoded)
    assert circuit.num_nonlocal_gates() == price["cost"]["two_qubit_gates"]
    table = pd.read_csv("out.csv", index_col="quantity")
    assert table.loc["CVaR", "classical"] == pytest.approx(
        output["conditional_value_at_risk"]["historical"]
    )
    assert ketfit.load("m.ketfit").expectation(lambda x: x) == pytest.approx(100, rel=1e-4)


def test_the_tables_and_the_report_keep_names_as_text(tmp_path):
    PRICES.rename(columns={"A": "<b>$[red]"}).to_csv(file := tmp_path / "prices.csv")
    result = run_price(f"--column <b>$[red] --strike 100 --report {tmp_path}/r.html", file)
    assert "A call on <b>$[red], struck at 100" in result.stdout
    assert "rebased to 100" in result.stdout
    assert "Against Sobol" in result.stdout
    assert "&lt;b&gt;$[red]" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Choose a column"),
        ("--column A --strike 12000", "--spot last"),
        ("--column B --strike 150", "ambiguous"),
        ("--column A --strike 90 --strike 100 --kind digital-put", "--strike once"),
        ("--column A --rate 5", "give 0.05"),
        ("--column A --volatility 20", "give 0.2"),
        ("--column A --maturity 0", "--maturity"),
        ("--column A --maturity 365", "unit of --maturity"),
        ("--column A --dates 252", "at most 64"),
        ("--column A --barrier 100", "below the spot"),
        ("--column A --knock in", "needs a --barrier"),
        ("--column A --column B --barrier 130", "one asset"),
        ("--column A --column B --weights 1", "each of 2"),
        ("--column A --spot -1", "--spot must be above 0"),
        ("--column A --precision 0", "--precision"),
        ("--column A --input returns", "--percent"),
    ],
)
def test_invalid_options_name_their_cause(options, message):
    result = run_price(options)
    assert result.exit_code == 2
    assert message in result.stderr


def test_risk_of_a_hedged_pair_follows_its_history(tmp_path):
    rng = np.random.default_rng(0)
    returns = 0.007 * rng.standard_t(3, (2000, 1)) + rng.normal(0, 2e-3 / 7, (2000, 2))
    file = tmp_path / "pair.csv"
    np.savetxt(file, 100 * np.cumprod(1 + returns, 0), delimiter=",", header="A,B", comments="")
    result = run_price("--column A --column B --weights 1,-1 --json", file)
    output = json.loads(result.stdout)
    assert "nearly cancel" in " ".join(output["notes"])
    risk = output["value_at_risk"]
    assert risk["estimate"] == pytest.approx(risk["historical"], rel=0.03)
