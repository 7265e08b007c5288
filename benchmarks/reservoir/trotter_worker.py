# /// script
# requires-python = "==3.12.*"
# dependencies = ["qulacs==0.6.14"]
# ///
"""Qulacs's side of ``trotter.py``: one JSON request and one response per line."""

import json
import sys
import time

import qulacs
from qulacs.circuit import QuantumCircuitOptimizer


def run_step(n_qubits, gates, fusion_width):
    circuit = qulacs.QuantumCircuit(n_qubits)
    for letter, qubits, angle in gates:
        circuit.add_multi_Pauli_rotation_gate(qubits, ["IXYZ".index(letter)] * len(qubits), -angle)
    if fusion_width:
        QuantumCircuitOptimizer().optimize(circuit, fusion_width)
    state = qulacs.DensityMatrix(n_qubits)
    start_time = time.process_time()
    circuit.update_quantum_state(state)
    seconds = time.process_time() - start_time
    return seconds, [2 * state.get_zero_probability(qubit) - 1 for qubit in range(n_qubits)]


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(run_step(*json.loads(line))), flush=True)
