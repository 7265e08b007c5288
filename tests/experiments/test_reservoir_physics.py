import json
from itertools import combinations

import numpy as np
import pytest
from scipy.linalg import expm
from typer.testing import CliRunner

from ketfit.cli import app
from ketfit.experiments import phase_transition, santa_fe


def run_experiment(name, directory):
    path = directory / "plot.png"
    result = CliRunner().invoke(app, ["reproduce", name, "--json", "--plot", str(path)])
    assert path.stat().st_size > 1000
    return json.loads(result.stdout)


def test_rydberg_chain_has_the_published_hamiltonian(monkeypatch):
    monkeypatch.setattr(santa_fe, "N_ATOMS", 4)
    window = np.array([0.4, -0.2, 0.1, 0.7])
    indices = np.arange(16)
    n = indices[:, None] >> np.arange(4) & 1
    pairs = list(combinations(range(4), 2))
    interactions = sum(
        2 * np.pi * 862_690 * n[:, i] * n[:, j] / (10 * (j - i)) ** 6 for i, j in pairs
    )
    H = np.diag(interactions - 6 * n @ window) + np.pi * (
        np.bitwise_count(indices[:, None] ^ indices) == 1
    )
    z = 1 - 2 * n
    values = np.column_stack([z, *(z[:, i] * z[:, j] for i, j in pairs)])
    expected = [np.abs(expm(-0.5j * node * H)[:, 0]) ** 2 @ values for node in range(1, 9)]
    actual = santa_fe.create_rydberg_chain().fit_transform([window])
    np.testing.assert_allclose(actual[0], np.ravel(expected), atol=1e-9)


def test_no_window_spans_the_split():
    inputs, targets, n_training_rows = santa_fe.cut_windows(np.arange(2000.0))
    assert (n_training_rows, len(targets)) == (1390, 1390 + 590)
    assert 255 * targets[1389:1391] == pytest.approx([1399, 1410])
    assert inputs[:1390].mean() == pytest.approx(0)


@pytest.mark.parametrize("has_laser", [False, True])
def test_santa_fe_shows_published_errors_only_beside_the_recording(
    has_laser, monkeypatch, tmp_path
):
    replacements = {
        "load_laser": santa_fe.simulate_laser if has_laser else lambda: None,
        "N_ATOMS": 4,
        "N_REPEATS": 1,
        "_GAMMAS": (1.0,),
    }
    for name, value in replacements.items():
        monkeypatch.setattr(santa_fe, name, value)
    ((title, rows),) = run_experiment("santa-fe", tmp_path)["tables"].items()
    assert title == (santa_fe.LASER if has_laser else santa_fe.SIMULATED)
    assert rows[0].get("published") == (0.00595 if has_laser else None)
    errors = {row["model"]: row["test NMSE"] for row in rows}
    assert errors[santa_fe.EXACT] < errors[santa_fe.SAMPLED] < errors[santa_fe.LINEAR]


def test_ergodic_reservoirs_have_the_lower_error(monkeypatch, tmp_path):
    monkeypatch.setattr(phase_transition, "STRENGTHS", (1.0, 100.0))
    monkeypatch.setattr(phase_transition, "N_REPEATS", 1)
    ergodic, localized = run_experiment("phase-transition", tmp_path)["tables"]["By phase"]
    assert ergodic["median level-spacing ratio"] == pytest.approx(0.53, abs=0.06)
    assert localized["median level-spacing ratio"] < 0.42
    assert ergodic["median NARMA10 NMSE"] < localized["median NARMA10 NMSE"]
