"""``ketfit regress``, ``ketfit classify`` and ``ketfit reproduce iris``."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import ketfit
from ketfit.cli import app

EXAMPLES = Path(__file__).parents[3] / "examples"


def run_command(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def get_scores(*arguments):
    result = run_command(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return {row["model"]: row for row in json.loads(result.stdout)["scores"]}


def test_regress_writes_the_rows_it_scored(tmp_path):
    output = tmp_path / "out.csv"
    plot = tmp_path / "plot.png"
    source = EXAMPLES / "houses.csv"
    options = ["--repeats", 1, "--output", output, "--plot", plot]
    scores = get_scores("regress", source, "--target", "price", *options)
    written = pd.read_csv(output)
    assert (pd.read_csv(source)["price"].to_numpy()[written["row"] - 2] == written["actual"]).all()
    for model, row in scores.items():
        assert row["value"] == pytest.approx(
            np.mean((written[model] - written["actual"]) ** 2) ** 0.5
        )
    assert scores["quantum-inspired sampling"]["value"] < scores["always the mean"]["value"] / 3
    assert plot.stat().st_size > 10_000


@pytest.mark.parametrize("suffix", [".parquet", ".npy"])
def test_large_tables_are_sampled(tmp_path, suffix):
    table = np.random.default_rng(0).normal(size=(30_000, 4))
    table[:, 3] += table[:, :3].sum(axis=1)
    np.save(tmp_path / "table.npy", table)
    pd.DataFrame(table, columns=list("1234")).to_parquet(tmp_path / "table.parquet")
    scores = get_scores(
        "regress", tmp_path / f"table{suffix}", "--target", "4", "--model", "sampling"
    )
    sampled, exact, uniform, *_ = scores.values()
    assert sampled["rows fitted"] == uniform["rows fitted"] < exact["rows fitted"] / 10
    assert sampled["value"] == pytest.approx(exact["value"], rel=0.01)
    assert sampled["fit ms"] > 0


@pytest.mark.parametrize("method", ["refit", "glt"])
def test_classify_keeps_labels_as_text(tmp_path, method):
    frame = pd.read_csv(EXAMPLES / "iris.csv").replace({"setosa": "=1+1", "virginica": "$\\x$[b]"})
    frame.to_csv(tmp_path / "in.csv", index=False)
    files = ["--output", tmp_path / "out.csv", "--plot", tmp_path / "plot.svg"]
    result = run_command(
        "classify",
        tmp_path / "in.csv",
        "--target",
        "species",
        "--method",
        method,
        "--repeats",
        1,
        *files,
    )
    assert result.exit_code == 0
    assert "logistic regression" in result.stdout
    assert set(pd.read_csv(tmp_path / "out.csv")["actual"]) == {"'=1+1", "versicolor", "$\\x$[b]"}


def test_bad_input_exits_with_one_message(tmp_path):
    pd.read_csv(EXAMPLES / "iris.csv").head(50).to_csv(tmp_path / "one.csv", index=False)
    for target, message in [("species", "one class, 'setosa'"), ("specis", "Did you mean")]:
        result = run_command("classify", tmp_path / "one.csv", "--target", target)
        assert (result.exit_code, result.stdout) == (2, "")
        assert message in result.stderr


def test_reproduce_iris(tmp_path):
    result = run_command("reproduce", "iris", "--json", "--plot", tmp_path / "iris.png")
    rows = next(iter(json.loads(result.stdout)["tables"].values()))
    accuracy = {row["model"]: row["accuracy"] for row in rows}
    assert accuracy["exact"] == 0.92
    assert 0.8 < accuracy["GLT, r = c = 100"] < accuracy["GLT, r = c = 1,600"]
    assert (tmp_path / "iris.png").exists()


def test_unpredictable_target_is_flagged():
    X, noise = np.random.default_rng(0).normal(size=(2, 400, 2))
    for y, flagged in [(noise[:, 0], True), (X[:, 0], False)]:
        result = ketfit.sampling.compare(X, y, random_state=0)
        assert any("always the mean" in note for note in result.comparison.notes) == flagged
        assert repr(result) == f"<SupervisedComparison: {result.comparison.verdict}>"
