import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import ketfit
from ketfit.cli import app
from ketfit.experiments import echo, fujii_nakajima
from ketfit.files.datasets.series import read_series

SUNSPOTS = Path(__file__).parents[3] / "examples" / "sunspots.csv"


def run_command(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def test_sunspots_as_json_csv_and_a_plot(tmp_path):
    table = tmp_path / "f.csv"
    plot = tmp_path / "f.png"
    arguments = ["--column", "sunspots", "--horizon", 11, "--output", table, "--plot", plot]
    arguments += ["--repeats", 2, "--max-updates", 20]
    result = json.loads(run_command("forecast", SUNSPOTS, *arguments, "--json").stdout)
    assert (result["repeats"], result["cost"]) == (2, None)
    assert result["times"] == list(range(2009, 2020))
    best = min(result["scores"], key=lambda row: (row["value"], row["quantum"]))
    assert result["winner"] == best["model"]
    assert np.mean(result["horizon_errors"][best["model"]]) == pytest.approx(best["value"])
    assert 2011 <= result["times"][np.argmax(result["forecast"])] <= 2014
    assert pd.read_csv(table)["forecast"].tolist() == pytest.approx(result["forecast"])
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_a_backend_trains_prices_and_saves_the_circuit(tmp_path):
    model = tmp_path / "model.ketfit"
    page = tmp_path / "page.html"
    values = np.full(140, 0.3)
    for step in range(1, 140):
        values[step] = 1 - 1.9 * values[step - 1] ** 2
    pd.DataFrame({"x": values}).to_csv(tmp_path / "a.csv", index=False)
    arguments = ["--backend", "fez", "--max-updates", 3, "--save", model, "--report", page]
    arguments += ["--repeats", 1]
    result = json.loads(run_command("forecast", tmp_path / "a.csv", *arguments, "--json").stdout)
    assert (result["model"], result["backend"]) == ("circuit", "fake_fez")
    cost = result["cost"]
    assert (cost["circuits"], cost["routed_two_qubit_gates"]) == (12, 140 * 12)
    # Each step takes a few microseconds.
    assert 1e-6 < cost["seconds"] / cost["shots"] / 140 < 2e-5
    assert "over the series on fake_fez" in page.read_text("utf-8")
    assert ketfit.load(model).reservoirs_[0].noise.backend_name == "fake_fez"
    predicted = json.loads(run_command("predict", model, "--json").stdout)
    assert predicted["forecast"] == result["forecast"]


def test_an_unused_reservoir_is_neither_credited_nor_priced(tmp_path):
    values = np.random.default_rng(6).normal(size=60)
    pd.DataFrame({"x": values}).to_csv(tmp_path / "a.csv", index=False)
    arguments = ["--report", tmp_path / "a.html", "--plot", tmp_path / "a.svg", "--repeats", 1]
    output = run_command("forecast", tmp_path / "a.csv", *arguments).stdout
    assert "The reservoir contributes nothing." in output
    assert "The linear filter's median forecast of x (the reservoir's weight is 0)" in output
    assert "forecast of the linear filter" in (tmp_path / "a.svg").read_text("utf-8")
    assert "cost on a device" not in (tmp_path / "a.html").read_text("utf-8")


def test_column_names_are_escaped(tmp_path):
    name = "[red]$x_{$\x1b[2J"
    values = np.random.default_rng(0).normal(size=(30, 2))
    frame = pd.DataFrame(values, pd.date_range("2020-01-31", periods=30, freq="ME"), [name, "b"])
    frame.to_csv(tmp_path / "a.csv")
    columns = ["--column", name, "--column", "b", "--repeats", 1]
    result = run_command("forecast", tmp_path / "a.csv", *columns, "--plot", tmp_path / "a.svg")
    assert result.exit_code == 0
    assert "[red]$x_{$\\x1b[2J" in result.stdout
    assert "2022-07-31" in result.stdout


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("x\n" + "1\n2\n" * 20, ["--column", "y"], "no column 'y'"),
        ("x\n" + "1\n" * 40, [], "constant"),
        ("x\n1\n2\n3\n", [], "too short"),
        ("x\n" + "1\n2\n" * 20, ["--level", 90], "0.9 for 90%"),
        ("x\n" + "1\n2\n" * 20, ["--plot", "a.txt"], ".png"),
        ("x\n" + "1\n2\n" * 20, ["--rival", "arima"], "'lstm'"),
        ("x\n" + "1\n2\n" * 20, ["--backend", "nowhere"], "fez, "),
        ("x\n" + "1\n2\n" * 20, ["--model", "circuit"], "100 steps"),
        (None, [], "No such file"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(text, arguments, message, tmp_path):
    if text is not None:
        (tmp_path / "a.csv").write_text(text)
    result = run_command("forecast", tmp_path / "a.csv", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


def test_help_imports_no_numerical_library():
    code = "import sys, ketfit.cli; sys.exit(any(m in sys.modules for m in ('numpy', 'pandas')))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_reproduce_lists_and_runs_the_reservoir_experiments(monkeypatch, tmp_path):
    assert "fujii-nakajima" in run_command("reproduce").stdout
    assert run_command("reproduce", "nothing").exit_code == 2
    monkeypatch.setattr(fujii_nakajima, "N_REPEATS", 2)
    monkeypatch.setattr(fujii_nakajima, "NODES", (1, 5))
    monkeypatch.setattr(fujii_nakajima, "UNITS", (5, 10, 20))
    for name, value in [("N_SEQUENCES", 6), ("N_HAMILTONIANS", 2), ("N_CANDIDATES", 1)]:
        monkeypatch.setattr(echo, name, value)
    monkeypatch.setattr(echo, "RecurrentRegressor", partial(echo.RecurrentRegressor, n_epochs=1))
    tables = []
    for name in ("fujii-nakajima", "echo"):
        result = run_command("reproduce", name, "--json", "--plot", tmp_path / "a.png")
        tables += json.loads(result.stdout)["tables"].values()
    assert tables[0][0]["memory"] == pytest.approx(4.5, abs=0.5)
    assert tables[0][1]["memory"] > 8
    assert len(tables[1]) == 7


def test_missing_values_do_not_leak_the_future(tmp_path):
    rng = np.random.default_rng(0)
    walk = pd.DataFrame({"step": np.arange(4000), "x": rng.normal(size=4000).cumsum()})
    observed_mask = rng.random(4000) > 0.15
    observed_mask[[0, -1]] = True
    walk[observed_mask].to_csv(tmp_path / "walk.csv", index=False)
    series = read_series(tmp_path / "walk.csv")
    assert (series.observed[:, 0] == observed_mask).all()
    result = run_command(
        "forecast", tmp_path / "walk.csv", "--repeats", 1, "--max-updates", 5, "--json"
    )
    scores = {row["model"]: row["value"] for row in json.loads(result.stdout)["scores"]}
    # Nothing forecasts a random walk better than its last known value.
    best_error = walk[observed_mask]["x"].diff().loc[3000:].abs().mean()
    assert scores["persistence"] == pytest.approx(best_error)
    assert min(scores.values()) > 0.99 * best_error

    study = {"task": "forecast", "seeds": 1, "data": {"file": str(tmp_path / "walk.csv")}}
    table = ketfit.sweep(study, n_jobs=1, store=tmp_path / "runs").table.set_index("model")
    tested = walk[observed_mask]["x"].loc[3200:]
    expected = (walk[observed_mask]["x"].diff().loc[3200:] ** 2).mean() / tested.var(ddof=0)
    assert table.loc["persistence", "value"] == pytest.approx(expected)


def test_longer_horizon_only_extends_the_interval():
    model = ketfit.ReservoirForecaster(random_state=0).fit(np.random.default_rng(0).random(60))
    short = model.forecast_interval(2)
    long = model.forecast_interval(7)
    np.testing.assert_allclose(short, np.array(long)[:, :2])
