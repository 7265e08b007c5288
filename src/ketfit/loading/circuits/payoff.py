"""The circuits of amplitude estimation: a preparation with a flag qubit, and Grover steps."""

import numpy as np
lazy from qiskit import ClassicalRegister, QuantumCircuit
lazy from qiskit.synthesis import synth_mcx_1_clean_kg24

from ketfit._core.arrays import FloatArray
from ketfit._core.memory import check_memory
from ketfit.loading.circuits.conversion import convert_to_qiskit
from ketfit.loading.core.circuit import Circuit
from ketfit.loading.core.state_preparation import build_multiplexor

_BYTES_PER_GATE = 200
# From this many qubits, one clean ancilla shortens the reflection about |0...0>.
_MIN_ANCILLA_QUBITS = 5


def append_payoff_table(loader: Circuit, payoffs: FloatArray) -> Circuit:
    """Add a flag qubit, whose probability for basis state x is ``payoffs[x]``, scaled to [0, 1]."""
    controls = range(len(payoffs).bit_length() - 1)
    angles = 2 * np.arcsin(np.sqrt((payoffs - payoffs.min()) / (np.ptp(payoffs) or 1)))
    return loader.append_circuit(build_multiplexor(angles, controls, loader.n_qubits))


def build_estimation_circuit(
    preparation: Circuit, grover_steps: int, measure: bool, allows_ancilla: bool = True
) -> QuantumCircuit:
    """Return the preparation and ``grover_steps`` Grover steps, and measure the flag if asked."""
    n_gates = (2 * grover_steps + 1) * len(preparation.gates)
    check_memory(
        f"A circuit of {n_gates:,} gates", _BYTES_PER_GATE * n_gates, "Use fewer Grover steps."
    )
    circuit = convert_to_qiskit(preparation)
    if grover_steps:
        step = build_grover_operator(preparation, allows_ancilla)
        circuit = QuantumCircuit(step.num_qubits).compose(circuit, range(preparation.n_qubits))
        for _ in range(grover_steps):
            circuit.compose(step, inplace=True, copy=False)
    if measure:
        circuit.add_register(ClassicalRegister(1, "meas"))
        circuit.measure(preparation.n_qubits - 1, 0)
    return circuit


def build_grover_operator(preparation: Circuit, allows_ancilla: bool = True) -> QuantumCircuit:
    """Reflect about the flag's |0>, and then about the prepared state. An ancilla comes last."""
    *controls, flag = qubits = range(preparation.n_qubits)
    has_ancilla = allows_ancilla and len(qubits) >= _MIN_ANCILLA_QUBITS
    step = QuantumCircuit(len(qubits) + has_ancilla)
    step.z(flag)
    step.compose(convert_to_qiskit(preparation.to_inverse()), qubits, inplace=True, copy=False)
    step.x(qubits)
    step.h(flag)
    if has_ancilla:
        step.compose(synth_mcx_1_clean_kg24(len(controls)), inplace=True)
    else:
        step.mcx(controls, flag)
    step.h(flag)
    step.x(qubits)
    step.compose(convert_to_qiskit(preparation), qubits, inplace=True, copy=False)
    return step
