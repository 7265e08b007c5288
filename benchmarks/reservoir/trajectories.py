"""Time a Trotter step of method="trajectories" beside the same gates in three simulators.

    python -m benchmarks.reservoir.trajectories [speed] [memory] [--qubits 20]

Everything runs in complex128 on one thread. ketfit's time is that of ``transform``, with the
encoding, the measurement and the jump. The peers' circuits are built and optimized beforehand.
"""

import argparse
import os
import sys

os.environ["OMP_NUM_THREADS"] = os.environ["QULACS_NUM_THREADS"] = "1"

import numpy as np
from threadpoolctl import threadpool_limits
lazy import qulacs
lazy from pennylane_lightning.lightning_qubit_ops import StateVectorC128
lazy from qiskit import QuantumCircuit
lazy from qiskit_aer import AerSimulator
lazy from qiskit_aer.library import SaveStatevector
lazy from qulacs.circuit import QuantumCircuitOptimizer

from benchmarks.harness.peers import create_available_peers
from benchmarks.harness.timing import measure_best_times, measure_process
from ketfit import QuantumReservoir

STEPS = 16


def list_gates(reservoir, n_steps):
    """Return (letter, qubits, angle) of every rotation exp(-i angle P / 2) in one Trotter step."""
    return [
        (
            max(label),
            [q for q, letter in enumerate(label[::-1]) if letter != "I"],
            2 * weight * reservoir.time / n_steps,
        )
        for label, weight in reservoir.hamiltonians_[0]
    ]


def create_qulacs_runs(gates, n):
    state = qulacs.QuantumState(n)
    for block in (0, 2, 4):
        circuit = qulacs.QuantumCircuit(n)
        for letter, qubits, angle in gates:
            paulis = ["IXYZ".index(letter)] * len(qubits)
            circuit.add_multi_Pauli_rotation_gate(qubits, paulis, -angle)
        if block:
            QuantumCircuitOptimizer().optimize(circuit, block)

        def run_circuit(circuit=circuit):
            state.set_zero_state()
            for _ in range(STEPS):
                circuit.update_quantum_state(state)
            return state.get_vector()

        yield run_circuit


def create_aer_runs(gates, n):
    circuit = QuantumCircuit(n)
    for letter, qubits, angle in gates * STEPS:
        getattr(circuit, "r" + letter.lower() * len(qubits))(angle, *qubits)
    circuit.append(SaveStatevector(n), range(n))
    for width in (3, 5):
        aer = AerSimulator(method="statevector", max_parallel_threads=1, fusion_max_qubit=width)
        yield lambda aer=aer: aer.run(circuit).result().get_statevector().data


def create_lightning_runs(gates, n):
    """Its compiled state vector, called directly: no tape and no transforms."""
    state = StateVectorC128(n)
    vector = np.empty(2**n, complex)

    def run_circuit():
        state.resetStateVector()
        for letter, qubits, angle in gates * STEPS:
            gate = state.RZ if letter == "Z" else state.IsingXX
            gate([n - 1 - qubit for qubit in qubits], False, [angle])
        state.getState(vector)
        return vector

    yield run_circuit


def compute_z_values(vector, n):
    probabilities = np.abs(vector) ** 2
    return np.array(
        [probabilities.reshape(-1, 2, 2**q).sum(axis=(0, 2)) @ [1, -1] for q in range(n)]
    )


def measure_speed(n):
    print(
        "| Pairs | Gates | ketfit, ms per step | Measured at every step "
        "| Qulacs | Aer | Lightning | Gain |"
    )
    print("| --- " * 8 + "|")
    for connectivity in ("full", "line"):
        parameters = {
            "method": "trajectories",
            "n_trajectories": 2,
            "connectivity": connectivity,
            "time": 1.0,
            "input_range": (-1, 1),
            "n_jobs": 1,
            "random_state": 0,
        }
        # An input of 1 leaves every qubit in |0>, where the peers start.
        one_node = QuantumReservoir(n, virtual_nodes=1, trotter_steps=STEPS, **parameters).fit([1])
        many_nodes = QuantumReservoir(n, virtual_nodes=STEPS, trotter_steps=1, **parameters).fit(
            [1]
        )
        gates = list_gates(one_node, STEPS)
        factories = {
            "Qulacs": lambda: list(create_qulacs_runs(gates, n)),
            "Aer": lambda: list(create_aer_runs(gates, n)),
            "Lightning": lambda: list(create_lightning_runs(gates, n)),
        }
        peers = create_available_peers(factories)
        for runs in peers.values():
            difference = np.abs(compute_z_values(runs[0](), n) - one_node.transform([1])[0]).max()
            if not difference < 1e-10:
                sys.exit(f"The features differ from a peer's by {difference:.1e}.")
        inputs = np.ones(2)
        ketfit_time, measured_time, *peer_times = measure_best_times(
            lambda: one_node.transform(inputs),
            lambda: many_nodes.transform(inputs),
            *(run for runs in peers.values() for run in runs),
            rounds=2,
        )
        ketfit_time, measured_time = (
            1e3 * seconds / (2 * len(inputs) * STEPS) for seconds in (ketfit_time, measured_time)
        )
        fastest = {
            name: min(peer_times.pop(0) for _ in runs) * 1e3 / STEPS for name, runs in peers.items()
        }
        cells = " | ".join(f"{fastest[name]:.0f}" if name in fastest else "" for name in factories)
        print(
            f"| {connectivity} | {len(gates)} | {ketfit_time:.1f} | {measured_time:.1f} "
            f"| {cells} | {min(fastest.values()) / ketfit_time:.1f}x |",
            flush=True,
        )


def measure_memory(n):
    """The default 64 trajectories and 10 nodes, and a noise layer; ``stream`` holds the most."""
    seconds, peak = measure_process(
        f"""
import ketfit
reservoir = ketfit.QuantumReservoir(
    {n}, method="trajectories", trotter_steps=1, damping=0.01, dephasing=0.01,
    noise_model="layer", random_state=0
).fit([0, 1])
reservoir.stream([0.3], reservoir.stream([0.7])[1])
"""
    )
    print(f"\n{n} qubits, two inputs: {seconds:.0f} s, at most {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=["speed", "memory"])
    parser.add_argument("--qubits", type=int, default=20)
    arguments = parser.parse_args()
    if "speed" in arguments.sections:
        with threadpool_limits(1):
            measure_speed(arguments.qubits)
    if "memory" in arguments.sections:
        del os.environ["OMP_NUM_THREADS"]
        measure_memory(arguments.qubits)
