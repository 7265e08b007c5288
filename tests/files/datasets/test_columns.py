"""Identifiers, and the independence of every fitted model from the held-out rows."""

import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from ketfit import neuron, sampling
from ketfit.cli import app
from ketfit.evaluation.supervised import trial
from ketfit.files.datasets.supervised import read_dataset
from ketfit.neuron import comparison_rows

N_ROWS = 80
RNG = np.random.default_rng(0)
INDEX = np.arange(N_ROWS)
FRAME = pd.DataFrame({"x": RNG.normal(size=N_ROWS).round(4), "y": np.where(INDEX < 40, "a", "b")})


def read_frame(directory, frame, target="y", header=True, **options):
    frame.to_csv(directory / "table.csv", index=False, header=header)
    return read_dataset(directory / "table.csv", target, **options)


def list_used_columns(data, step=1):
    train = np.flatnonzero(np.arange(len(data.y)) % 4)[::step]
    return [encoding["name"] for encoding in data.X.fit_encodings(train)]


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(
    "values",
    [
        INDEX,
        5000 - 7 * INDEX,
        RNG.permutation(N_ROWS) + 100,
        np.sort(RNG.choice(2 * N_ROWS, N_ROWS, replace=False)),
        RNG.permutation(INDEX + 10**6 * (INDEX // 40)),
        [f"P-{index}" for index in INDEX],
        [f"{index * 977}" if index % 5 else f"K/{index}" for index in INDEX],
    ],
    ids=["counter", "step", "shuffled", "gaps", "ranges", "text", "mixed"],
)
def test_identifier_is_left_out_unless_kept(tmp_path, values, header):
    frame = FRAME.assign(c=values)[["c", "x", "y"]]
    names = ["c", "x", "y"] if header else ["1", "2", "3"]
    for keep in ([], names[:1]):
        data = read_frame(tmp_path, frame, names[2], header, is_classification=True, keep=keep)
        assert list_used_columns(data) == [*keep, names[1]]


@pytest.mark.parametrize(
    ("name", "values", "is_used"),
    [
        ("c", 1940 + INDEX, True),
        ("age", INDEX, True),
        ("c", np.sort(RNG.choice(10**6, N_ROWS, replace=False)), True),
        ("c", np.sort(RNG.integers(N_ROWS, size=N_ROWS)), True),
        ("c", INDEX / 8, True),
        ("number of rooms", RNG.choice(10**6, N_ROWS, replace=False), True),
        ("store_id", INDEX % 9, True),
        ("CustomerID", RNG.choice(10**6, N_ROWS, replace=False), False),
        ("id", 1940 + INDEX, False),
    ],
)
def test_sorted_or_unique_measurement_is_used(tmp_path, name, values, is_used):
    data = read_frame(tmp_path, FRAME.assign(**{name: values}), is_classification=True)
    assert (name in list_used_columns(data)) == is_used


def test_counter_is_found_in_few_training_rows_and_in_copied_rows(tmp_path):
    frame = FRAME.assign(c=INDEX)
    assert list_used_columns(read_frame(tmp_path, frame, is_classification=True), step=8) == ["x"]
    data = read_frame(tmp_path, pd.concat([frame] * 3), is_classification=True)
    assert list_used_columns(data) == ["x"]


def test_typing_error_in_a_unique_column_is_no_identifier(tmp_path):
    frame = FRAME.assign(c=["12O0", *map(str, 977 * INDEX[1:])])
    with pytest.raises(ValueError, match="row 2, column 'c'"):
        read_frame(tmp_path, frame, is_classification=True)


def run_classify(directory, frame, *options):
    frame.to_csv(directory / "table.csv", index=False)
    arguments = ["classify", directory / "table.csv", "--target", "y", "--json", *options]
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_sorted_copies_with_new_identifiers_score_at_chance(tmp_path):
    frame = FRAME.loc[INDEX.repeat(4)].assign(c=np.arange(4 * N_ROWS))
    leak_free, leaking = (
        json.loads(run_classify(tmp_path, frame, "--repeats", 3, *options).stdout)
        for options in ([], ["--keep", "c"])
    )
    assert max(row["value"] for row in leak_free["scores"]) < 0.7
    assert any("'c' numbers the rows" in note for note in leak_free["notes"])
    assert max(row["value"] for row in leaking["scores"]) > 0.95


def test_group_and_time_options_decide_the_held_out_rows(tmp_path):
    days = pd.date_range("2021-01-01", periods=N_ROWS)[RNG.permutation(N_ROWS)]
    frame = FRAME.assign(site=[f"s{index % 16}" for index in INDEX], day=days)
    options = ["--repeats", 1, "--output", tmp_path / "out.csv"]
    result = run_classify(tmp_path, frame, "--group", "site", *options)
    assert json.loads(result.stdout)["features"] == ["x", "day"]
    held_out = frame.iloc[pd.read_csv(tmp_path / "out.csv")["row"] - 2]
    assert set(held_out["site"].value_counts()) == {5}
    run_classify(tmp_path, frame, "--time", "day", *options)
    held_out = frame.iloc[pd.read_csv(tmp_path / "out.csv")["row"] - 2]
    assert set(held_out["day"]) == set(days.sort_values()[-20:])
    for option, column in [("--group", "site"), ("--time", "day")]:
        incomplete = frame.assign(**{column: frame[column].where(INDEX != 3)})
        result = run_classify(tmp_path, incomplete, option, column)
        assert result.exit_code == 2
        assert f"row 5, column '{column}'" in result.stderr


def test_use_does_not_change_the_hash_that_studies_store(tmp_path):
    data = read_frame(tmp_path, FRAME.assign(z=INDEX % 3), "x")
    expected = joblib.hash(data.X)
    sampling.compare(data.X, data.y, repeats=1, random_state=0)
    assert joblib.hash(data.X) == joblib.hash(pickle.loads(pickle.dumps(data.X))) == expected


@pytest.mark.parametrize("family", [sampling, neuron])
@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("source", ["file", "array"])
def test_held_out_cells_change_no_fitted_model(tmp_path, monkeypatch, family, task, source):
    """Stratification reads the labels, so those are changed under a split by time."""
    rng = np.random.default_rng(1)
    is_classification = task == "classification"
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=N_ROWS),
            "incomplete": np.where(INDEX % 7, rng.normal(size=N_ROWS), np.nan),
            "constant": 1.0,
            "counter": INDEX.astype(float),
            "town": rng.choice(["Oslo", "bergen", "Bergen", "Molde"], N_ROWS),
            "y": rng.integers(3, size=N_ROWS) if is_classification else rng.normal(size=N_ROWS),
        }
    )
    replacements = {"y": [0, 1, 7], "town": ["Alta", "", "bergen", "Bergen"]}
    fitted_models = []
    time_fit = trial.time_fit

    def record_fit(model, X, y, warm):
        seconds = time_fit(model, X, y)
        probe = np.random.default_rng(2).normal(size=(50, X.shape[1]))
        methods = [name for name in ("predict_proba", "decision_function") if hasattr(model, name)]
        fitted_models.append(getattr(model, [*methods, "predict"][0])(probe).tolist())
        return seconds

    def fit_models(frame):
        fitted_models.clear()
        if source == "file":
            data = read_frame(tmp_path, frame, is_classification=is_classification)
            X, y = data.X, data.y
        else:
            X, y = frame[["x", "incomplete", "constant"]].fillna(0).to_numpy(), frame["y"]
        times = INDEX if is_classification else None
        settings = {"hidden_layer_sizes": 2, "degree": 5, "gain": 2} if family is neuron else {}
        result = family.compare(X, y, task, repeats=1, times=times, random_state=0, **settings)
        return result, list(fitted_models)

    monkeypatch.setattr(trial, "time_fit", record_fit)
    monkeypatch.setattr(comparison_rows, "time_fit", record_fit)
    original, expected = fit_models(frame)
    assert len(expected) >= 5
    for fraction in (0.1, 1):
        changed = frame.copy()
        for column in frame:
            rows = rng.choice(original.holdout.test, int(20 * fraction), replace=False)
            values = replacements.get(column, [np.nan, 1e6, -3.5])
            if column == "x":  # new copies would change the split
                values = rng.normal(0, 1e3, 10_000)
            changed.loc[rows, column] = rng.choice(values, len(rows))
        result, actual = fit_models(changed)
        assert actual == expected
        assert result.comparison.scores[0].value != original.comparison.scores[0].value
    frame.loc[original.holdout.train[0], "x"] += 1
    assert fit_models(frame)[1] != expected
