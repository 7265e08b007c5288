import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import ketfit
from ketfit.report.study_plots import plot_study
from ketfit.studies import read_runs, read_study
from ketfit.studies.execution.store import build_run_specs, hash_run

SMALL = {"n_qubits": 3, "virtual_nodes": 2, "n_train": 300, "n_test": 200, "washout": 50}
STORED_RUN = Path(__file__).parent / "version-1" / "76ac354d7e76082d1739fad32ef8fa0b.json"


def run_narma(fixed, grid, **options):
    study = {"task": "narma", "seeds": 1, "fixed": SMALL | fixed, "grid": grid}
    return ketfit.sweep(study, n_jobs=1, **options)


def list_quantum_scores(result):
    assert not result.n_failed
    return result.table.query("quantum")["value"].tolist()


def test_fixed_list_is_one_setting_and_a_grid_takes_lists_of_them():
    rates = [0, 0.05, 0.3]
    fixed = {"damping": rates, "reset_qubits": [2]}
    lindblad, layer = list_quantum_scores(run_narma(fixed, {"noise_model": ["lindblad", "layer"]}))
    assert lindblad != layer
    grid = {"damping": [rates, 0.05, [0.05] * 3], "reset_qubits": [[2], "none"]}
    scores = list_quantum_scores(run_narma({}, grid))
    assert scores[0] == lindblad != scores[1]
    assert scores[2:4] == pytest.approx(scores[4:])


def test_heat_map_holds_the_mean_of_each_setting():
    result = run_narma({}, {"time": [4, 1, 2], "damping": [[0, 0, 0.2], 0.1]})
    plot_study(figure := Figure(), result)
    (axes,) = (axes for axes in figure.axes if axes.images)
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("time", "damping")
    assert [label.get_text() for label in axes.get_yticklabels()] == ["0.1", "[0, 0, 0.2]"]
    expected = np.reshape(list_quantum_scores(result), (3, 2))[[1, 2, 0], ::-1].T
    np.testing.assert_array_equal(axes.images[0].get_array(), expected)


def test_released_runs_keep_their_physics_and_are_not_reused(tmp_path):
    fixed = SMALL | {"damping": 0.1, "encoding": "field"}
    study = {"task": "narma", "seeds": 1, "fixed": fixed}
    (run_spec,) = build_run_specs(read_study(study))
    record = json.loads(STORED_RUN.read_text()) | {
        key: run_spec[key] for key in ("setting", "rival")
    }
    (tmp_path / f"{hash_run(record)}.json").write_text(json.dumps(record))
    assert ketfit.sweep(study, n_jobs=1, store=tmp_path).n_reused == 0
    table = read_runs(tmp_path).query("quantum").set_index("ketfit")
    assert table.loc["0.1.0", ["noise_model", "drive_bias", "value"]].tolist() == ["layer", 0, 0.25]
    assert table.loc[ketfit.__version__, ["noise_model", "drive_bias"]].isna().all()
