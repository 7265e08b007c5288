import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from typer.testing import CliRunner

import ketfit
from ketfit.cli import app
from ketfit.evaluation.scores import Score
from ketfit.reservoir import memory_capacity, tasks
from ketfit.studies import read_runs, read_study
from ketfit.studies.execution.runner import build_failure_record
from ketfit.studies.execution.store import build_run_specs, encode_score
from ketfit.studies.results import StudyResult
from ketfit.studies.tasks.base import RunResult
from ketfit.studies.tasks.reservoirs import NarmaTask

ROOT = Path(__file__).parents[2]
SMALL = {"n_qubits": 2, "washout": 50, "n_train": 200, "n_test": 100}


def compute_values(study, X=None, y=None):
    return ketfit.sweep({"seeds": [3]} | study, X, y, n_jobs=1).table["value"].tolist()


def test_narma_and_memory_match_the_estimators():
    u, y = tasks.narma(350, random_state=3)
    reservoirs = ketfit.QuantumReservoir(2), ketfit.EchoStateNetwork(20)
    sizes = {name: value for name, value in SMALL.items() if name != "n_qubits"}
    capacities = [
        memory_capacity(reservoir, random_state=3, **sizes).total for reservoir in reservoirs
    ]
    assert compute_values({"task": "memory", "fixed": SMALL}) == pytest.approx(capacities)
    errors = []
    for reservoir in reservoirs:
        model = ketfit.ReservoirRegressor(
            reservoir.set_params(input_range=(0, u.max())), washout=50
        )
        actual = model.set_params(random_state=3).fit(u[:250], y[:250]).predict(u)
        errors.append(tasks.nmse(y[250:], actual[250:]))
    lags = np.column_stack([np.ones(350), *(np.roll(u, lag) for lag in range(40))])
    weights = np.linalg.lstsq(lags[89:250], y[89:250])[0]
    errors.append(tasks.nmse(y[250:], lags[250:] @ weights))
    assert compute_values({"task": "narma", "fixed": SMALL}) == pytest.approx(errors, rel=1e-5)


def test_forecast_uses_horizon_and_no_future_values():
    study = {"task": "forecast", "fixed": {"horizon": 2, "n_qubits": 3}}
    noise = np.random.default_rng(0).uniform(size=500)
    actual = compute_values(study, noise)
    assert min(actual) > 0.9
    assert actual[-1] == pytest.approx(tasks.nmse(noise[400:], noise[398:-2]))
    assert max(compute_values(study, np.sin(np.arange(500)))[:3]) < 0.01


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_family_tasks_match_compare():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 2))
    text = ["".join(rng.choice(["a", "b"], 80))]
    y = X @ [1, 2] + rng.normal(size=60)
    small = {"hidden_layer_sizes": [2], "max_updates": 5}
    for family, study, data, options in [
        ("sampling", {"task": "regress", "fixed": {"rank": 1}}, (X, y), {}),
        (
            "neuron",
            {"task": "classify", "model": "neuron", "fixed": small},
            (X, y > 0),
            {"task": "classification"},
        ),
        (
            "markov",
            {"task": "sequences", "fixed": {"n_states": 1}},
            (text,),
            {"tokens": "characters"},
        ),
        ("loading", {"task": "distribution", "fixed": {"n_qubits": 1}}, (y,), {}),
    ]:
        compare = getattr(ketfit, family).compare
        scores = compare(
            *data, repeats=1, random_state=3, **study["fixed"], **options
        ).comparison.scores
        assert compute_values(study, *data) == pytest.approx([score.value for score in scores])


def build_synthetic_result(study, quantum, X=None, validation=None):
    """Return a result in which the baseline always scores 1, and None is a run that failed."""
    study = read_study({"seeds": 2} | study, X)
    records = []
    for index, (run_spec, value) in enumerate(zip(build_run_specs(study), quantum, strict=True)):
        details = {"validation": validation[index]} if validation else {}
        is_ideal = run_spec["setting"].get("shots", 1) is None
        scores = [
            encode_score(Score("quantum", True, value, details=details, ideal=is_ideal)),
            encode_score(Score("baseline", False, 1.0, details=details)),
        ]
        record = build_failure_record(run_spec, "broken")
        records.append(record if value is None else record | {"scores": scores, "error": None})
    return StudyResult(study, records, 0, None)


def test_selection_is_held_out_or_reported():
    times = {"grid": {"time": [1, 2]}}
    quantum_values = [0.1, 0.9, 0.8, 0.4]
    (choice,) = build_synthetic_result({"task": "narma"} | times, quantum_values).choices
    assert choice.held_out
    assert choice.comparison.scores[0].parts.tolist() == [0.8, 0.9]
    (choice,) = build_synthetic_result(
        {"task": "forecast"} | times, quantum_values, [1, 2], [2, 2, 1, 1]
    ).choices
    assert choice.held_out
    assert choice.comparison.scores[0].parts.tolist() == [0.8, 0.4]
    (choice,) = build_synthetic_result(
        {"task": "distribution", "grid": {"shots": [1, 2]}}, quantum_values, [1, 2]
    ).choices
    assert not choice.held_out
    assert "chosen on these same data" in choice.verdict


def test_verdict_rests_on_the_settings_with_shots():
    study = {"task": "narma", "seeds": 3, "grid": {"shots": ["none", 100]}}
    (choice,) = build_synthetic_result(study, [0.1, 0.11, 0.12, 3.0, 3.1, 3.2]).choices
    labels = list(map(choice.comparison.format_label, choice.comparison.scores))
    assert labels == ["quantum (ideal limit)", "quantum, with shots", "baseline"]
    assert choice.comparison.outcome == "classical"
    study = {"task": "narma", "seeds": 3, "fixed": {"shots": "none"}}
    (choice,) = build_synthetic_result(study, [0.1, 0.11, 0.12]).choices
    assert "only in the ideal limit" in choice.verdict


def test_error_on_a_file_covers_its_held_out_steps():
    noise = np.random.default_rng(0).normal(size=300)
    study = {"task": "forecast", "seeds": 3, "fixed": {"n_qubits": 2, "shots": 1000}}
    result = ketfit.sweep(study, noise, baselines={"mean": DummyRegressor()}, n_jobs=1)
    scores = {score.model: score for score in result.choices[0].comparison.scores}
    assert {"ETS", "kernel ridge on lags", "mean"} <= set(scores)
    errors = np.diff(noise[-61:]) ** 2 / noise[-60:].var()
    # As in compare, the folds have about sqrt(60) steps.
    sums = np.bincount(np.arange(60) * 8 // 60, errors - errors.mean())
    expected = sums.std(ddof=1) * np.sqrt(8) / 60
    assert scores["persistence"].standard_error == pytest.approx(expected)
    assert result.choices[0].comparison.outcome != "quantum"


def test_a_failing_forecast_baseline_has_no_score_and_the_run_continues():
    study = {"task": "forecast", "seeds": 1, "fixed": {"n_qubits": 2}}
    series = np.random.default_rng(0).normal(size=100)
    baselines = {"invalid": DummyRegressor(strategy="quantile")}
    (choice,) = ketfit.sweep(study, series, baselines=baselines, n_jobs=1).choices
    scores = {score.model: score.value for score in choice.comparison.scores}
    assert np.isnan(scores.pop("invalid"))
    assert np.isfinite(list(scores.values())).all()


def test_forecast_reads_covariates_and_seasons(tmp_path):
    rng = np.random.default_rng(0)
    promotion = rng.integers(2, size=200)
    sales = 5 * promotion + 0.1 * rng.normal(size=200)
    table = np.column_stack([sales, promotion])
    np.savetxt(tmp_path / "in.csv", table, "%g", ",", header="sales,promotion", comments="")
    data = {"file": str(tmp_path / "in.csv"), "column": "sales", "exog": ["promotion"]}
    study = {"task": "forecast", "seeds": 1, "fixed": {"horizon": 2, "n_qubits": 3}}
    (choice,) = ketfit.sweep(study | {"data": data | {"season": [4, 8]}}, n_jobs=1).choices
    scores = {score.model: score.value for score in choice.comparison.scores}
    for name in ("quantum reservoir", "echo state network", "ETS", "kernel ridge on lags"):
        assert scores[name] < 0.05, name
    assert scores["seasonal persistence"] > 1
    with pytest.raises(ValueError, match=r"data\.season"):
        ketfit.sweep(study | {"data": data | {"season": 0}})


def test_users_baselines_reach_a_table_and_identify_its_runs(tmp_path):
    X = np.random.default_rng(0).normal(size=(80, 2))
    study = {"task": "regress", "seeds": 1}
    for constant, n_reused in [(0.0, 0), (1.0, 0), (0.0, 1)]:
        baselines = [DummyRegressor(strategy="constant", constant=constant)]
        result = ketfit.sweep(study, X, X[:, 0], baselines=baselines, n_jobs=1, store=tmp_path)
        assert result.n_reused == n_reused
        assert "DummyRegressor" in result.table["model"].tolist()
    with pytest.raises(ValueError, match="takes no baselines"):
        ketfit.sweep({"task": "narma"}, baselines=baselines)


def test_problems_are_ranked_separately_and_failed_setting_is_not_selected():
    study = {"task": "narma", "grid": {"order": [2, 10], "time": [1, 2]}}
    result = build_synthetic_result(study, [0.0, None, 0.2, 0.2, np.inf, np.inf, 0.6, 0.6])
    actual = [(choice.problem, choice.comparison.scores[0].value) for choice in result.choices]
    assert actual == [({"order": 2}, 0.2), ({"order": 10}, 0.6)]
    assert result.summary["seeds"].tolist()[:3] == [1, 1, 2]
    assert "1 run(s) failed: broken" in result.notes


def test_format_version_1_opens(tmp_path):
    table = read_runs(Path(__file__).parent / "version-1")
    assert table["value"].dropna().tolist() == [0.25, np.inf]
    assert table["shots"].dropna().tolist() == ["none", "none"]
    assert table["error"].dropna().tolist() == ["ValueError: no"]
    (tmp_path / f"{'0' * 32}.json").write_text('{"format": "ketfit-run", "version": 3}')
    with pytest.raises(ValueError, match="Upgrade ketfit"):
        read_runs(tmp_path)


def run_sweep(*arguments):
    return CliRunner().invoke(app, ["sweep", *map(str, arguments), "--jobs", "1"])


def test_command_reads_relative_path_and_writes_each_format(tmp_path):
    series = pd.DataFrame({"x": np.sin(np.arange(100))})
    series.to_csv(data := tmp_path / "in.csv", index=False)
    text = 'task = "forecast"\nseeds = 2\n[data]\nfile = "in.csv"\n[grid]\nshots = [100, "none"]\n'
    (study := tmp_path / "a.toml").write_text(text, "utf-8-sig", newline="\r\n")
    output = tmp_path / "out.csv"
    page = tmp_path / "out.html"
    result = json.loads(run_sweep(study, "--json", "--output", output, "--report", page).stdout)
    assert (result["n_runs"], result["choices"][0]["chosen_on"]) == (4, "validation")
    table = pd.read_csv(output)
    assert table["value"].tolist() == pytest.approx([row["value"] for row in result["runs"]])
    assert "data:image/png" in page.read_text("utf-8")
    assert "4 runs: 4 reused" in run_sweep(study).stdout
    assert "is the input file" in run_sweep(study, "--output", data).stderr
    (series + 1).to_csv(data, index=False)
    assert "4 runs: 0 reused" in run_sweep(study).stdout
    study.write_text(text.replace('"none"', "none"))
    assert (run_sweep(study).exit_code, "line 6" in run_sweep(study).stderr) == (2, True)


def test_example_has_200_runs():
    assert len(read_study(ROOT / "examples/study.toml").runs) == 200


def test_unconverged_model_is_reported_from_its_score(monkeypatch):
    scores = [Score("quantum", True, 1.0, converged=False), Score("baseline", False, 2.0)]
    monkeypatch.setattr(NarmaTask, "score_run", lambda *_: RunResult(scores, ["It converged."]))
    result = ketfit.sweep({"task": "narma", "seeds": 2, "fixed": SMALL}, n_jobs=1)
    assert result.notes == ["2 run(s) warned: quantum did not converge."]
