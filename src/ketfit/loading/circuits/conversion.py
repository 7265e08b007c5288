"""Conversion of circuits of rotations and CZ gates to Qiskit."""

from collections.abc import Iterable

lazy from qiskit import QuantumCircuit
lazy from qiskit.circuit import ParameterExpression

from ketfit.loading.core.circuit import RY, RZ, Circuit


def convert_to_qiskit(
    circuit: Circuit,
    measure: bool = False,
    angles: Iterable[float | ParameterExpression] | None = None,
) -> QuantumCircuit:
    """Return the Qiskit circuit, with ``angles`` in place of the circuit's own if given."""
    result = QuantumCircuit(circuit.n_qubits)
    qubits = result.qubits
    remaining_angles = iter(circuit.angles.tolist() if angles is None else angles)
    for a, b in circuit.gates.tolist():
        if b == RY:
            result.ry(next(remaining_angles), qubits[a])
        elif b == RZ:
            result.rz(next(remaining_angles), qubits[a])
        else:
            result.cz(qubits[a], qubits[b])
    if measure:
        result.measure_all()
    return result
