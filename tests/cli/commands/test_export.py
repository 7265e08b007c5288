"""Every export is loaded in Qiskit, PennyLane and Cirq."""

import json
from importlib.util import find_spec

import cirq
import numpy as np
import pennylane as qml
import pytest
from cirq.contrib.qasm_import import circuit_from_qasm
from qiskit import qasm2, qasm3, qpy
from qiskit.quantum_info import DensityMatrix
from typer.testing import CliRunner

import ketfit
from ketfit.cli import app

X = np.random.default_rng(0).uniform(-1, 1, (60, 2))
SMALL = ketfit.QuantumReservoir(2, time=1, virtual_nodes=1, trotter_steps=1, random_state=0)
MODELS = {
    "loader": lambda: ketfit.ExactLoader(3).fit_density([1, 9, 2, 0.5, 4, 0.2, 3, 6]),
    "neuron": lambda: ketfit.QuantumNeuron([0.9, -0.4], 0.3, degree=3),
    "network": lambda: ketfit.QuantumMLPRegressor(1, degree=3, random_state=0).fit(X, X[:, 0]),
    "markov": lambda: ketfit.HiddenQuantumMarkovModel(random_state=0).fit([list("aabaabab")]),
    "reservoir": lambda: ketfit.ReservoirRegressor(SMALL).fit(X[:, 0], X[:, 1]),
}


@pytest.fixture
def run_export(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def export_model(model, *arguments):
        ketfit.save(model, "model.ketfit")
        return CliRunner().invoke(app, ["export", "model.ketfit", *arguments])

    return export_model


def simulate_in_pennylane(text, n):
    """Indexed as in Qiskit, where qubit 0 is the least significant bit."""
    if "OPENQASM 3" in text:
        load = qml.from_qasm3(text, {f"q{i}": i for i in range(n)})
    else:
        load = qml.from_qasm(text)

    @qml.qnode(qml.device("default.qubit"))
    def run_circuit():
        load()
        return qml.probs(wires=list(reversed(range(n))))

    return run_circuit()


@pytest.mark.parametrize("option", ["--qasm", "--qasm2"])
@pytest.mark.parametrize("name", MODELS)
def test_exports_load_and_give_the_same_probabilities(run_export, tmp_path, name, option):
    arguments = [option, "a.qasm", "--qpy", "c.qpy", "--draw", "d.txt", "--json"]
    result = run_export(
        MODELS[name](), *arguments, *["--steps", "2"] * (name in ("markov", "reservoir"))
    )
    assert result.exit_code == 0, result.output
    paths = json.loads(result.stdout)["files"][:-2]
    with (tmp_path / "c.qpy").open("rb") as stream:
        circuits = qpy.load(stream)
    assert circuits[0].name in (tmp_path / "d.txt").read_text("utf-8")
    for path, circuit in zip(paths, circuits, strict=True):
        text = (tmp_path / path).read_text()
        loaded = (qasm3 if option == "--qasm" else qasm2).loads(text)
        assert loaded.count_ops()["measure"] == circuit.count_ops()["measure"]
        exact = simulate_in_qiskit(circuit)
        assert simulate_in_qiskit(loaded) == pytest.approx(exact, abs=1e-9)
        if option == "--qasm2" and not find_spec("pennylane_qiskit"):
            continue  # PennyLane reads version 2 through this plugin, which pins an older Qiskit
        if option == "--qasm2" and "reset" in text:
            with pytest.warns(UserWarning, match="Reset instruction is not supported"):
                simulate_in_pennylane(text, circuit.num_qubits)
        else:
            actual = simulate_in_pennylane(text, circuit.num_qubits)
            assert actual == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize("name", MODELS)
def test_stdgates_load_in_cirq_and_qpy_has_the_oldest_format(run_export, tmp_path, name):
    arguments = ["--qasm", "a.qasm", "--stdgates", "--qpy", "c.qpy", "--json"]
    result = run_export(
        MODELS[name](), *arguments, *["--steps", "2"] * (name in ("markov", "reservoir"))
    )
    assert (tmp_path / "c.qpy").read_bytes()[:7] == b"QISKIT\x0d"
    with (tmp_path / "c.qpy").open("rb") as stream:
        circuits = qpy.load(stream)
    for path, circuit in zip(json.loads(result.stdout)["files"][:-1], circuits, strict=True):
        text = (tmp_path / path).read_text()
        exact = simulate_in_qiskit(circuit)
        assert simulate_in_qiskit(qasm3.loads(text)) == pytest.approx(exact, abs=1e-9)
        operations = list(circuit_from_qasm(text).all_operations())
        assert sum(map(cirq.is_measurement, operations)) == circuit.count_ops()["measure"]
        gates = cirq.Circuit(item for item in operations if not cirq.is_measurement(item))
        order = [cirq.NamedQubit(f"q{i}_0") for i in reversed(range(circuit.num_qubits))]
        state = cirq.DensityMatrixSimulator(dtype=np.complex128).simulate(gates, qubit_order=order)
        assert state.final_density_matrix.diagonal().real == pytest.approx(exact, abs=1e-9)


def simulate_in_qiskit(circuit):
    """Each measurement here is last or is followed by a reset, so it changes no probability."""
    unmeasured = circuit.copy()
    unmeasured.data = [instruction for instruction in circuit.data if instruction.name != "measure"]
    return DensityMatrix(unmeasured).probabilities()


def test_file_provides_the_circuit_input(run_export, tmp_path):
    (tmp_path / "x.csv").write_text("a,b\n0.1,0.2\n0.8,-0.6\n")
    neuron = MODELS["neuron"]()
    assert run_export(neuron, "x.csv", "--qasm", "a.qasm", "--no-measure").exit_code == 0
    actual = simulate_in_qiskit(qasm3.load(tmp_path / "a.qasm"))
    assert actual == pytest.approx(simulate_in_qiskit(neuron.to_qiskit([0.8, -0.6])), abs=1e-9)


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        (ketfit.NGramModel().fit([[0, 1, 0, 1]]), [], "no circuit"),
        (ketfit.ExactLoader(), [], "before it was fitted"),
        (MODELS["loader"](), ["--steps", "3"], "--steps is for"),
        (ketfit.ExactLoader(), ["--qasm", "model.ketfit"], "would be lost"),
    ],
)
def test_bad_input_exits_with_one_message(run_export, model, arguments, cause):
    result = run_export(model, *arguments)
    assert result.exit_code == 2
    assert cause in result.stderr
