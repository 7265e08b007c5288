"""Mitigation of readout errors that are independent between qubits."""

from typing import NamedTuple

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, transpile
from qiskit.circuit import Measure
from qiskit.providers import BackendV2

from ketfit._core.arrays import FloatArray
from ketfit.hardware.transpilation import REGISTER

_MIN_CONTRAST = 0.1


class Readout(NamedTuple):
    """A qubit and the instruction that measures it. Each pair has its own errors."""

    qubit: int
    name: str


def map_readouts(circuit: QuantumCircuit) -> dict[int, Readout]:
    """Map each classical bit that is written to the last measurement into it."""
    return {
        circuit.find_bit(item.clbits[0]).index: Readout(
            circuit.find_bit(item.qubits[0]).index, item.name
        )
        for item in circuit.data
        if item.name in ("measure", "measure_2")
    }


def build_calibration_circuits(
    n_qubits: int, qubits: list[int], name: str, backend: BackendV2 | None
) -> list[QuantumCircuit]:
    """Return circuits that apply the measurement ``name`` to ``qubits`` in |0>, and in |1>."""
    measurement = Measure() if backend is None else backend.target.operation_from_name(name)
    circuits = [QuantumCircuit(n_qubits), QuantumCircuit(n_qubits)]
    circuits[1].x(qubits)
    for circuit in circuits:
        circuit.add_register(ClassicalRegister(len(qubits), REGISTER))
        for bit, qubit in enumerate(qubits):
            circuit.append(measurement, [qubit], [bit])
    if backend is None:
        return circuits
    layout = list(range(n_qubits))
    return [
        transpile(circuit, backend, optimization_level=0, initial_layout=layout)
        for circuit in circuits
    ]


def compute_correction(qubit: int, one_given_zero: float, one_given_one: float) -> FloatArray:
    """Invert the confusion matrix P(outcome | state), given P(1 | 0) and P(1 | 1)."""
    if one_given_one - one_given_zero < _MIN_CONTRAST:
        raise ValueError(
            f"Qubit {qubit} reads 1 in {one_given_zero:.0%} of shots from |0> and "
            f"{one_given_one:.0%} from |1>, which cannot be corrected. Set mitigate_readout=False."
        )
    one_probabilities = np.array([one_given_zero, one_given_one])
    return np.linalg.inv(np.stack([1 - one_probabilities, one_probabilities]))


def apply_corrections(frequencies: FloatArray, corrections: dict[int, FloatArray]) -> FloatArray:
    """Apply each bit's 2 x 2 correction to ``frequencies``, of shape (rows, 2^bits)."""
    for bit, matrix in corrections.items():
        frequencies = (matrix @ frequencies.reshape(-1, 2, 2**bit)).reshape(frequencies.shape)
    return frequencies


def project_to_distribution(frequencies: FloatArray) -> FloatArray:
    """Return the distribution nearest to corrected frequencies, some of which may be negative."""
    descending = np.sort(frequencies)[::-1]
    shift = np.max((np.cumsum(descending) - 1) / np.arange(1, len(descending) + 1))
    return np.asarray(np.maximum(frequencies - max(shift, 0), 0))
