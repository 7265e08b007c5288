"""--save, ketfit predict and --report, for every command."""

import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import ketfit
from ketfit.cli import app
from ketfit.hardware import cost

EXAMPLES = Path(__file__).parents[3] / "examples"
MARKUP = "<script>[bold]$x_{$"


@pytest.fixture
def run_command(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def invoke_command(*arguments):
        words = [str(argument) for argument in (*arguments, "--json")]
        monkeypatch.setattr("sys.argv", ["ketfit", *words])
        result = CliRunner().invoke(app, words)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return invoke_command


class HtmlReport(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = set()
        self.text = ""
        self.links = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def check_report(result):
    report = HtmlReport(Path("page.html").read_text("utf-8"))
    assert "script" not in report.tags
    assert [link[:11] for link in report.links] == ["data:image/"]
    for words in (result["verdict"], "--report page.html", f"ketfit {ketfit.__version__}"):
        assert words in report.text
    return report.text


@pytest.mark.parametrize("dated", [True, False])
def test_forecaster_continues_from_its_saved_state(dated, run_command):
    values = 10 + np.sin(np.arange(64)) + np.random.default_rng(0).normal(size=64) / 9
    frame = pd.DataFrame({MARKUP: values}, pd.date_range("2020-01-31", periods=64, freq="ME"))
    for name, rows in [("old", frame[:63]), ("new", frame[63:]), ("all", frame)]:
        rows.to_csv(f"{name}.csv", index=dated)
    saved = run_command(
        "forecast", "old.csv", "--horizon", 3, "--save", "m", "--report", "page.html"
    )
    assert MARKUP in check_report(saved)
    for files in ([], ["old.csv"]):
        assert run_command("predict", "m", *files)["forecast"] == saved["forecast"]
    expected = ketfit.load("m").update(values[63:]).forecast(2)[:, 0]
    for file in ("new.csv", "all.csv"):
        result = run_command("predict", "m", file, "--horizon", 2)
        assert result["forecast"] == pytest.approx(expected)
        assert next(iter(result.values())) == (["2025-05-31", "2025-06-30"] if dated else [65, 66])


def test_classifier_reads_new_rows_with_the_saved_encoding(run_command):
    iris = pd.read_csv(EXAMPLES / "iris.csv")
    iris["species"] = iris["species"].replace("setosa", "=" + MARKUP)
    iris.to_csv("old.csv", index=False)
    iris.iloc[:, -2::-1].to_csv("new.csv", index=False, sep=";", decimal=",")
    arguments = ["--save", "m", "--report", "page.html", "--output", "held.csv"]
    check_report(run_command("classify", "old.csv", "--target", "species", *arguments))
    run_command("predict", "m", "new.csv", "--output", "new-out.csv")
    held_out = pd.read_csv("held.csv")
    result = pd.read_csv("new-out.csv", index_col="row")
    assert result["prediction"][held_out["row"]].tolist() == held_out.iloc[:, 2].tolist()
    assert result["prediction"].iloc[0] == "'=" + MARKUP


def test_loader_scores_rows(run_command):
    values = np.random.default_rng(0).normal(size=300).round(4)
    pd.DataFrame({MARKUP: values}).to_csv("a.csv", index=False)
    text = check_report(
        run_command("distribution", "a.csv", "--qubits", 3, "--save", "m", "--report", "page.html")
    )
    assert MARKUP in text
    assert "two-qubit gates" in text
    expected = ketfit.load("m").score_samples(values)
    assert np.array(run_command("predict", "m", "a.csv")["log density"], float)[
        np.isfinite(expected)
    ] == pytest.approx(expected[np.isfinite(expected)])


def test_sequence_model_reads_new_file_with_the_saved_tokens(run_command):
    rng = np.random.default_rng(0)
    Path("a.txt").write_text("\n".join(" ".join(rng.choice([MARKUP, "b"], 40)) for _ in range(5)))
    Path("b.txt").write_text(MARKUP)
    assert MARKUP in check_report(
        run_command("sequences", "a.txt", "--save", "m", "--report", "page.html")
    )
    expected = ketfit.load("m").score_samples([[MARKUP]])
    assert run_command("predict", "m", "b.txt")["log likelihood"] == pytest.approx(expected)


def test_report_states_the_cost_of_the_exported_circuit(run_command):
    Path("a.txt").write_text("".join(np.random.default_rng(0).choice(list("abcde"), 200)))
    result = run_command("sequences", "a.txt", "--kraus", 3, "--save", "m", "--report", "page.html")
    expected = cost(ketfit.load("m").to_qiskit(10, measure=True))
    table = f"qubits{expected.qubits}two-qubit gates{expected.two_qubit_gates:,}depth"
    assert table in check_report(result)


def test_report_of_a_network_states_the_cost_of_its_export(run_command):
    options = ["--model", "neuron", "--layers", "9,3", "--save", "m", "--report", "page.html"]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    frame.assign(label=frame["a"] * frame["b"] > 0).to_csv("xor.csv", index=False)
    result = run_command("classify", "xor.csv", "--target", "label", "--repeats", 1, *options)
    expected = run_command("export", "m")
    table = "circuits{circuits}qubits{qubits}two-qubit gates{two_qubit_gates:,}".format(**expected)
    assert table in check_report(result)


@pytest.mark.parametrize("options", [("--decimal", ",", "--date-format", "%d/%m/%Y"), ()])
def test_predict_reads_a_file_as_the_models_own_was_read(options, run_command):
    rng = np.random.default_rng(0)
    weights = rng.integers(1000, 9000, 40)
    days = rng.integers(0, 12 if options else 28, 40)
    rows = [
        f"{weight // 1000}.{weight % 1000:03};{day + 1:02}/03/2020;{2 * weight + 100 * day}\n"
        for weight, day in zip(weights, days, strict=True)
    ]
    unambiguous_row = "" if options else "1.000,0;01/03/2020;2000\n"
    Path("old.csv").write_text("weight;date;price\n" + "".join(rows) + unambiguous_row)
    run_command("regress", "old.csv", "--target", "price", "--repeats", 1, "--save", "m", *options)
    Path("new.csv").write_text("weight;date\n2.500;04/03/2020\n")
    assert run_command("predict", "m", "new.csv")["prediction"] == pytest.approx([5300])
