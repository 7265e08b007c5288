"""Circuit reservoirs, device noise and training in a study."""

from pathlib import Path

import pytest

import ketfit
from ketfit.hardware import DeviceNoise
from ketfit.report.study import StudyReport
from ketfit.report.terminal import record_output
from ketfit.reservoir import memory_capacity
from ketfit.studies import read_study
from ketfit.studies.execution.store import build_run_specs, hash_run

STORED_RUN = Path(__file__).parents[1] / "version-1" / "76ac354d7e76082d1739fad32ef8fa0b.json"
STUDY = """
task = "memory"
model = "circuit"
seeds = [3]

[fixed]
copies = 2
shots = 1e4
noise.readout_error = [0.01, 0.03]

[random.noise]
two_qubit_error = {low = 0.01, high = 0.3}
"""


@pytest.mark.parametrize("model", [{}, {"model": "hamiltonian"}])
def test_default_reservoir_has_the_keys_of_version_1_runs(model):
    study = {"task": "narma", "seeds": 1, "fixed": {"shots": "none"}, "rival": {"leak_rate": 1}}
    (run_spec,) = build_run_specs(read_study(study | model))
    assert hash_run(run_spec | {"ketfit": "0.1.0"}) == STORED_RUN.stem


def test_noise_table_reaches_the_circuit_reservoir(tmp_path):
    (tmp_path / "study.toml").write_text("draws = 2" + STUDY)
    table = ketfit.sweep(tmp_path / "study.toml", n_jobs=1).table.query("quantum")
    assert table["model"].tolist() == ["circuit reservoir"] * 2
    for error, value in zip(table["noise.two_qubit_error"], table["value"], strict=True):
        noise = DeviceNoise(two_qubit_error=error, readout_error=(0.01, 0.03))
        reservoir = ketfit.CircuitReservoir(copies=2, shots=10_000, noise=noise)
        assert value == pytest.approx(memory_capacity(reservoir, random_state=3).total)


@pytest.mark.parametrize(
    ("study", "fixed"),
    [
        ({"task": "narma"}, {"order": 2, "washout": 50, "n_train": 400, "virtual_nodes": 2}),
        ({"task": "forecast", "model": "circuit", "data": {"generator": "mackey-glass"}}, {}),
    ],
)
def test_training_lowers_the_error_and_adds_a_recurrent_baseline(study, fixed):
    fixed = fixed | {"n_qubits": 3, "copies": 2, "shots": 1000, "training": {"max_updates": 60}}
    study = study | {"seeds": 1, "fixed": fixed, "grid": {"train": [False, True]}}
    table = ketfit.sweep(study, n_jobs=1).table
    untrained, trained = table.query("quantum")["value"]
    assert trained < untrained / 2
    recurrent = table.query("model == 'GRU'")
    assert recurrent["train"].tolist() == [True]
    assert recurrent["value"].item() < 0.2


def test_classical_memory_is_the_ablation_and_not_on_the_quantum_side():
    study = {
        "task": "memory",
        "model": "circuit",
        "seeds": 2,
        "fixed": {"shots": 1000, "copies": 1},
    }
    result = ketfit.sweep(study | {"grid": {"memory": ["quantum", "classical"]}}, n_jobs=1)
    assert result.table.query("quantum")["memory"].tolist() == ["quantum"] * 2
    contribution = result.choices[0].comparison.contribution
    assert contribution.ablation == "circuit reservoir, classical memory"
    with record_output() as blocks:
        StudyReport(result).print()
    assert contribution.ablation in blocks[1].headings
