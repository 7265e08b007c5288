import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import ketfit
from ketfit.cli import app
from ketfit.experiments import hqmm, transport
from ketfit.markov import published_process


def run_command(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def test_quantum_model_beats_hmms_on_a_quantum_process(tmp_path):
    rows = published_process("clock").sample(300, 20, random_state=0)
    (tmp_path / "in.txt").write_text("\n".join("".join(map(str, row)) for row in rows))
    files = "--output", tmp_path / "out.csv", "--plot", tmp_path / "out.png"
    result = json.loads(run_command("sequences", tmp_path / "in.txt", "--json", *files).stdout)
    scores = {row["model"]: row["value"] for row in result["scores"]}
    assert scores["quantum"] < scores["HMM, equal parameters"] < scores["HMM, equal states"]
    assert result["equal_memory"]["outcome"] == "quantum"
    assert result["equal_memory"]["winner"] == "quantum, 1,000 shots"
    assert result["outcome"] == "tie"
    assert result["symbols"] == ["0", "1"]
    table = pd.read_csv(tmp_path / "out.csv")
    assert table["bits_a_symbol"].tolist() == pytest.approx(list(scores.values()))
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_classical_win_is_reported_and_labels_are_escaped(tmp_path):
    cycle = ["[red]"] * 6 + ["\x1b[0m"]
    (tmp_path / "in.txt").write_text(" ".join(cycle * 300))
    output = run_command("sequences", tmp_path / "in.txt", "--states", 1).stdout
    assert "The classical side wins: n-gram" in output
    assert "[red]" in output
    assert "\x1b" not in output


@pytest.mark.parametrize(("text", "message"), [("abab", "at least 50"), ("a" * 99, "Every symbol")])
def test_bad_input_exits_with_one_message(tmp_path, text, message):
    (tmp_path / "in.txt").write_text(text)
    result = run_command("sequences", tmp_path / "in.txt")
    assert result.exit_code == 2
    assert message in result.stderr


def test_reproduce_hqmm_is_near_the_published_values(monkeypatch, tmp_path):
    monkeypatch.setattr(hqmm, "_N_REPEATS", 2)
    result = run_command("reproduce", "hqmm", "--json", "--plot", tmp_path / "out.svg")
    for rows in json.loads(result.stdout)["tables"].values():
        for row in rows:
            assert row["ours"] == pytest.approx(row["published"], abs=0.015)


def test_reproduce_transport_recovers_the_dot_statistics(monkeypatch, tmp_path):
    monkeypatch.setattr(transport, "_N_TRAIN", 30)
    result = run_command("reproduce", "transport", "--json", "--plot", tmp_path / "out.svg")
    for closed, master, exact, learnt, *_ in json.loads(result.stdout)["tables"].values():
        for statistic in ("current", "Fano factor"):
            assert [master[statistic], exact[statistic]] == pytest.approx([closed[statistic]] * 2)
            assert learnt[statistic] == pytest.approx(closed[statistic], rel=0.1)


def test_unpredictable_symbols_are_flagged():
    noise = np.random.default_rng(0).integers(4, size=(10, 30))
    for symbols, flagged in [(noise, True), (np.tile([0, 1], (10, 15)), False)]:
        notes = ketfit.markov.compare(list(symbols), 2, random_state=0).comparison.notes
        assert any("better than the uniform" in note for note in notes) == flagged


def test_no_device_is_priced_without_coherence(tmp_path):
    (tmp_path / "in.txt").write_text("aab" * 100)
    options = "--states", 1, "--repeats", 2, "--shots", 50, "--report", tmp_path / "out.html"
    output = run_command("sequences", tmp_path / "in.txt", *options).stdout
    for text in ["over 2 seed(s)", "quantum, 50 shots (unused)", "At equal memory"]:
        assert text in output
    assert "cost on a device" not in (tmp_path / "out.html").read_text()


def test_saved_model_knows_a_symbol_that_is_only_held_out(tmp_path):
    file = tmp_path / "in.txt"
    file.write_text("aab" * 40 + "c")
    run_command("sequences", file, "--repeats", 1, "--save", tmp_path / "model.ketfit")
    assert ketfit.load(tmp_path / "model.ketfit").symbols_.tolist() == ["a", "b", "c"]
    assert run_command("predict", tmp_path / "model.ketfit", file).exit_code == 0
