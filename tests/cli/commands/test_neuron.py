"""``--model neuron`` and ``ketfit reproduce activation``."""

import json
from pathlib import Path

import pandas as pd
import pytest
from sklearn.datasets import make_circles
from typer.testing import CliRunner

import ketfit
from ketfit.cli import app

EXAMPLES = Path(__file__).parents[3] / "examples"
IRIS = ["classify", EXAMPLES / "iris.csv", "--target", "species"]


def run_as_json(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_classify_applies_layers_and_shots(tmp_path):
    options = ["--layers", "6, 4", "--shots", 200, "--activation", "sin", "--degree", 7]
    X, y = make_circles(200, noise=0.05, factor=0.4, random_state=0)
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}).to_csv(tmp_path / "in.csv", index=False)
    options += ["--repeats", 2, "--save", tmp_path / "model", "--plot", tmp_path / "plot.svg"]
    arguments = ["classify", tmp_path / "in.csv", "--target", "y", "--model", "neuron"]
    result_json = run_as_json(*arguments, *options)
    assert result_json["repeats"] == 2
    assert "trained for 200 shots" in (tmp_path / "plot.svg").read_text()
    scores = {row["model"]: row["value"] for row in result_json["scores"]}
    assert scores["quantum network, 200 shots"] > 0.8
    assert {"quantum network, exact", "scikit-learn MLP", "logistic regression"} < set(scores)
    assert "11 circuits in 3 rounds and 2,200 shots" in result_json["notes"][-2]
    model = ketfit.load(tmp_path / "model")
    assert (model.hidden_layer_sizes, model.train_shots, model.activation) == ((6, 4), 200, "sin")


def test_saved_regressor_predicts_what_was_scored(tmp_path):
    houses = EXAMPLES / "houses.csv"
    saved = tmp_path / "model"
    output = tmp_path / "out.csv"
    options = ["--model", "neuron", "--repeats", 2, "--save", saved, "--output", output]
    result_json = run_as_json("regress", houses, "--target", "price", *options)
    scores = {row["model"]: row["value"] for row in result_json["scores"]}
    assert scores["quantum network, 1,000 shots"] < scores["always the mean"] / 2
    prediction_json = run_as_json("predict", saved, houses)
    scored = pd.read_csv(output, index_col="row")
    predictions = pd.Series(prediction_json["prediction"], prediction_json["row"])[scored.index]
    assert predictions.to_numpy() == pytest.approx(scored["quantum network, exact"].to_numpy())


def test_backend_adds_a_noisy_row_and_its_routed_cost(tmp_path):
    pytest.importorskip("qiskit_ibm_runtime")
    X, y = make_circles(200, noise=0.05, factor=0.4, random_state=0)
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}).to_csv(tmp_path / "in.csv", index=False)
    options = ["--model", "neuron", "--backend", "manila", "--repeats", 1]
    result_json = run_as_json("classify", tmp_path / "in.csv", "--target", "y", *options)
    rows = {row["model"]: row for row in result_json["scores"]}
    assert rows["quantum network, 1,000 shots"]["role"] == "ideal limit"
    assert rows["quantum network, 1,000 shots, fake_manila noise"]["value"] > 0.8
    assert "On fake_manila" in result_json["notes"][-2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--shots", "10"], "--shots is for --model neuron"),
        (["--backend", "fez"], "--backend is for --model neuron"),
        (["--model", "neuron", "--rank", "2"], "--rank is for --model sampling"),
        (["--model", "neuron", "--layers", "8,x"], "as in 32,16"),
        (["--model", "neuron", "--activation", "soft"], "must be one of 'tanh'"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    result = CliRunner().invoke(app, [*map(str, IRIS), *options])
    assert result.exit_code == 2
    assert message in result.output


def test_reproduce_activation(tmp_path):
    result_json = run_as_json("reproduce", "activation", "--plot", tmp_path / "curves.svg")
    errors, costs = result_json["tables"].values()
    assert errors[0]["degree 9"] > errors[0]["degree 3"] > errors[1]["degree 3"]
    published, _, qsp = costs[:3]
    assert published["shots"] == pytest.approx(7.6e7, rel=0.01)
    assert published["shots"] > 1000 * qsp["shots"]
    assert (tmp_path / "curves.svg").stat().st_size > 10_000
