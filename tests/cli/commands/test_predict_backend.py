"""ketfit predict --backend, for each family that has circuits."""

import json
from itertools import accumulate

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import ketfit
from ketfit.cli import app
from ketfit.hardware import DeviceNoise, load_fake_backend

RNG = np.random.default_rng(0)
U = RNG.uniform(-1, 1, 200)


@pytest.fixture
def predict(tmp_path):
    def invoke_command(model, text, *options):
        ketfit.save(model, tmp_path / "model.ketfit")
        (tmp_path / "data.csv").write_text(text)
        paths = [tmp_path / "model.ketfit", *([tmp_path / "data.csv"] if text else [])]
        result = CliRunner().invoke(app, ["predict", *map(str, [*paths, *options]), "--json"])
        return result.stderr if result.exit_code == 2 else json.loads(result.stdout or result)

    return invoke_command


@pytest.fixture
def compare(predict):
    def compare_with_simulator(model, text, column, tolerance, *options):
        expected = predict(model, text)
        actual = predict(model, text, "--backend", "manila", "--seed", 0, *options)
        assert actual.keys() == expected.keys()
        assert actual[column] != expected[column]
        np.testing.assert_allclose(actual[column], expected[column], atol=tolerance)
        return " ".join(actual["notes"])

    return compare_with_simulator


def format_rows(rows):
    return pd.DataFrame(rows).add_prefix("x").to_csv(index=False)


def create_reservoir():
    noise = DeviceNoise.from_backend(load_fake_backend("manila"))
    return ketfit.CircuitReservoir(3, depth=2, copies=2, shots=4000, noise=noise, random_state=0)


@pytest.mark.parametrize("model", [ketfit.ExactLoader(2, bounds=(0, 3)), ketfit.GaussianLoader(2)])
def test_loader(compare, model):
    loader = model.fit([0, 1, 1, 2, 2, 2, 3, 3, 3, 3])
    notes = compare(loader, format_rows([1.0, 2.0, 3.0]), "log density", 0.3, "--shots", 4000)
    assert "1 circuit(s) and 4,000 shots" in notes


def test_reservoir_takes_its_own_shots(compare):
    model = ketfit.ReservoirRegressor(create_reservoir()).fit(U, U)
    assert "2 circuit(s) and 8,000 shots" in compare(model, format_rows(U[:6]), "prediction", 0.3)


def test_markov_model(compare):
    model = ketfit.HiddenQuantumMarkovModel(2, random_state=0).fit(
        [list("ab" * 40), list("ba" * 40)]
    )
    notes = compare(model, "abab\nbaba\n", "its probability", 0.3, "--shots", 100)
    assert "n-gram" in notes


def test_network_and_the_fidelity_limit(predict):
    X = np.repeat([[-1.0], [1.0]], 20, axis=0) + RNG.normal(0, 0.1, (40, 1))
    model = ketfit.QuantumMLPClassifier((1,), degree=3, random_state=0).fit(X, X[:, 0] > 0)
    arguments = (model, format_rows(X[[0, -1]]), "--backend", "manila", "--seed", 0)
    assert predict(*arguments)["prediction"] == [False, True]
    assert "--min-fidelity 0" in predict(*arguments, "--min-fidelity", 0.99)


def test_bad_options_name_their_remedy(predict):
    model = ketfit.NGramModel().fit([list("abab")])
    assert "is classical" in predict(model, "ab\n", "--backend", "manila")
    assert "boston" in predict(model, "ab\n", "--backend", "bostn")
    assert "--shots needs --backend" in predict(model, "ab\n", "--shots", 5)


@pytest.mark.parametrize("is_panel", [False, True])
def test_forecaster(predict, is_panel):
    series = np.array(list(accumulate(range(300), lambda x, _: 3.9 * x * (1 - x), initial=0.3)))
    model = ketfit.ReservoirForecaster(create_reservoir().set_params(shots=40), random_state=0)
    if is_panel:
        model = ketfit.PanelForecaster(model)
    model.fit({"a": series} if is_panel else series)
    expected = predict(model, "")
    actual = predict(model, "", "--backend", "manila", "--seed", 0)
    n_circuits = int(actual["notes"][-1].split()[1].replace(",", ""))
    assert 0 < n_circuits <= 24  # two for each copy of each member, and not one for each path
    np.testing.assert_allclose(actual["forecast"], expected["forecast"], atol=0.25)
