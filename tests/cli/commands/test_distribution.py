import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector
from typer.testing import CliRunner

from ketfit.cli import app

MARKUP = "[red]$y$"


@pytest.fixture
def file(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    frame = pd.DataFrame({"x": x, MARKUP: x + rng.normal(size=400), "count": 2, "sign": -1})
    frame.loc[7, "x"] = np.nan
    frame.to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"


def run_distribution(*arguments):
    return CliRunner().invoke(app, ["distribution", *map(str, arguments)])


def test_json_circuit_reproduces_the_probabilities(file, tmp_path):
    options = ["--qubits", 3, "--low", -1, "--gates", 3, "--line", "--weights", "count"]
    result = run_distribution(
        file, "--column", "X", *options, "--json", "--output", tmp_path / "out.csv"
    )
    output = json.loads(result.stdout)
    circuit = QuantumCircuit(3)
    for gate in output["circuit"]:
        getattr(circuit, gate["gate"])(*[gate["angle"]] if "angle" in gate else [], *gate["qubits"])
    assert_allclose(Statevector(circuit).probabilities(), output["probabilities"], atol=1e-10)
    assert_allclose(pd.read_csv(tmp_path / "out.csv")["probability"], output["probabilities"])
    assert output["mass_outside"] == pytest.approx(0.11, abs=0.05)
    assert "1 row(s) with a missing value" in output["notes"][0]
    assert all(row["two-qubit gates"] <= 3 for row in output["scores"][:3])
    assert [row["quantum"] for row in output["scores"]] == [True] * 5 + [False] * 5
    assert output["repeats"] == 3
    assert output["statistic_errors"]["normal"]["mean"] < 0.5


def test_tables_circuit_and_plot_of_two_columns(file, tmp_path):
    plot = tmp_path / "plot.svg"
    result = run_distribution(
        file, "--column", "x", "--column", MARKUP, "--qubits", 2, "--plot", plot
    )
    assert result.exit_code == 0
    for text in [f"{MARKUP}: 4 values", "outside the grid", "held-out log loss", "q_3", "Seed: 0"]:
        assert text in result.stdout
    assert "two-qubit gates" in plot.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Choose a column"),
        (["--column", "x", "--qubits", 60], "too many"),
        (["--column", "x", "--qubits", 2, "--qubits", 3], "given 2 times"),
        (["--column", "x", "--low", 2, "--high", 1], "low below high"),
        (["--column", "x", "--low", 2.5, "--high", 9], "too few samples"),
        (["--column", "x", "--weights", "sign"], "row 2, column 'sign'"),
        (["--column", "x", "--column", "x"], "named twice"),
    ],
)
def test_bad_input_exits_with_one_message(file, arguments, message):
    result = run_distribution(file, *arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_predict_drops_the_same_rows_as_fit(tmp_path):
    file, model, output = (str(tmp_path / name) for name in ("a.csv", "a.ketfit", "out.csv"))
    Path(file).write_text("id,x\n1,\n" + "".join(f"{i},{i % 7}\n" for i in range(2, 60)))
    for line in (
        ["distribution", file, "--column", "x", "--qubits", "2", "--save", model],
        ["predict", model, file, "--output", output],
    ):
        assert "1 row(s) with a missing value" in CliRunner().invoke(app, line).stdout
    assert Path(output).read_text().splitlines()[1].startswith("3,")


@pytest.mark.parametrize(("gates", "is_priced"), [(0, False), (4, True)])
def test_a_device_is_priced_only_if_entanglement_contributes(file, tmp_path, gates, is_priced):
    options = ["--qubits", 3, "--gates", gates, "--repeats", 1, "--report", tmp_path / "out.html"]
    output = run_distribution(file, "--column", "x", *options).stdout
    assert ("The entanglement contributes nothing" not in output) == is_priced
    assert ("cost on a device" in (tmp_path / "out.html").read_text()) == is_priced


def test_a_drawing_longer_than_a_screen_is_omitted(file):
    options = ["--column", "x", "--column", MARKUP, "--qubits", 5, "--repeats", 1]
    output = run_distribution(file, *options).stdout
    assert "too many to draw" in output
    assert "q_0" not in output


@pytest.mark.parametrize(("n_columns", "options"), [(8, ["--qubits", 5]), (12, [])])
def test_a_grid_that_is_too_large_names_the_alternatives(tmp_path, n_columns, options):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, n_columns))).add_prefix("c")
    frame.to_csv(tmp_path / "wide.csv", index=False)
    columns = [f"--column={name}" for name in frame]
    result = run_distribution(tmp_path / "wide.csv", *columns, *options)
    assert result.exit_code == 2
    assert "ketfit price, or GaussianLoader" in result.stderr
