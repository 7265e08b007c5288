"""A quantum Markov model as a circuit that emits one symbol per step.

A step is the isometry V |psi> = sum_(y,a) K_ya |psi> |y> |a>. The lowest qubits hold the memory.
Above them are the symbol y, which is measured, and the operator index a. Both are reset and reused.
"""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit.library import Isometry, UnitaryGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Statevector
from scipy.linalg import block_diag, null_space, polar

from ketfit._core.arrays import ComplexArray, IntArray
from ketfit._core.memory import check_memory
from ketfit.hardware import Device
from ketfit.hardware.device import check_device
from ketfit.hardware.transpilation import REGISTER, decompose_circuit

_MAX_QUBITS = 11
_BASIS_GATES = ("u", "cx")
_BYTES_PER_GATE = 200
# Measured synthesis times on one core, per element of the matrix.
_ISOMETRY_SECONDS_PER_ELEMENT = 4.6e-4
_UNITARY_SECONDS_PER_ELEMENT = 1.8e-5


def _count_register_qubits(n_operators: int, n_symbols: int, n_states: int) -> tuple[int, int, int]:
    """Return the qubit counts of a step's operator, symbol and memory registers."""
    return (n_operators - 1).bit_length(), _count_qubits(n_symbols), _count_qubits(n_states)


def build_sequence_circuit(
    kraus: ComplexArray,
    moves: Sequence[int],
    initial_blocks: ComplexArray,
    n_steps: int,
    measure: bool,
    max_seconds: float = math.inf,
) -> QuantumCircuit:
    """Return the circuit of ``n_steps`` steps, for ``kraus`` as in :func:`build_step_isometry`.

    Raise ``ValueError`` rather than start a synthesis that would exceed ``max_seconds``.
    """
    isometry = build_step_isometry(kraus, moves)
    n_memory_qubits = _count_qubits(isometry.shape[-1])
    n_symbol_qubits = _count_qubits(isometry.shape[1])
    step = _synthesize_isometry(isometry.reshape(-1, isometry.shape[-1]), max_seconds)
    n_bytes = _BYTES_PER_GATE * n_steps * len(step)
    check_memory(f"A circuit of {n_steps:,} steps", n_bytes, "Use fewer steps.")
    circuit = QuantumCircuit(step.num_qubits)
    if measure:
        circuit.add_register(ClassicalRegister(n_steps * n_symbol_qubits, REGISTER))
    preparation = _prepare_density_matrix(block_diag(*initial_blocks), n_memory_qubits)
    circuit.compose(preparation, range(n_memory_qubits + 1), inplace=True)
    for time in range(n_steps):
        if time:
            circuit.reset(range(n_memory_qubits, step.num_qubits))
        circuit.compose(step, inplace=True)
        if measure:
            bits = range(time * n_symbol_qubits, (time + 1) * n_symbol_qubits)
            circuit.measure(range(n_memory_qubits, n_memory_qubits + n_symbol_qubits), bits)
    return circuit


def build_step_isometry(kraus: ComplexArray, moves: Sequence[int]) -> ComplexArray:
    """Return V with axes (operator, symbol, memory, memory), each padded to a power of two.

    ``kraus`` has shape (symbols, sub-states, moves, operators, d, d). A move is injective on the
    sub-states, so they can share an operator index and the state stays block-diagonal.
    """
    n_symbols, n_blocks, n_moves, n_kraus, d, _ = kraus.shape
    n_states = n_blocks * d
    widths = _count_register_qubits(n_moves * n_kraus, n_symbols, n_states)
    if sum(widths) > _MAX_QUBITS:
        raise ValueError(
            f"A step of this model is a dense isometry on {sum(widths)} qubits, and the limit for "
            f"synthesis is {_MAX_QUBITS}. Use fewer states, operators or symbols."
        )
    dimension = 2 ** widths[2]
    isometry = np.zeros((2 ** widths[0], 2 ** widths[1], dimension, dimension), complex)
    for block, move in np.ndindex(n_blocks, n_moves):
        source = block * d
        target = (block + moves[move]) % n_blocks * d
        operators = isometry[move * n_kraus : (move + 1) * n_kraus, :n_symbols]
        operators[..., target : target + d, source : source + d] = kraus[:, block, move].swapaxes(
            0, 1
        )
    isometry[0, 0, n_states:, n_states:] = np.eye(dimension - n_states)  # only noise reaches these
    return np.asarray(polar(isometry.reshape(-1, dimension))[0].reshape(isometry.shape))


def sample_on_device(
    circuit: QuantumCircuit, n_symbols: int, n_sequences: int, device: Device
) -> IntArray:
    """Return codes of shape (sequences, steps). An invalid measurement becomes a missing step."""
    check_device(device)
    n_bits = _count_qubits(n_symbols)
    bits = device.bits(circuit, n_sequences)[0].reshape(n_sequences, -1, n_bits)
    codes: IntArray = bits @ 2 ** np.arange(n_bits)
    if n_invalid := np.count_nonzero(codes >= n_symbols):
        warnings.warn(
            f"Noise gave a code that is no symbol at {n_invalid:,} of {codes.size:,} steps. "
            "They are None, as missing steps are.",
            UserWarning,
            stacklevel=3,
        )
    return np.minimum(codes, n_symbols)


def _count_qubits(dimension: int) -> int:
    return max(1, (dimension - 1).bit_length())


def _synthesize_isometry(matrix: ComplexArray, max_seconds: float = math.inf) -> QuantumCircuit:
    """Return gates that apply ``matrix`` to the lowest qubits, while the others start in |0>."""
    n_rows, n_columns = matrix.shape
    empty = QuantumCircuit(_count_qubits(n_rows))
    _check_synthesis_time(
        matrix.size * _ISOMETRY_SECONDS_PER_ELEMENT, max_seconds, empty.num_qubits
    )
    # Qiskit's shorter construction is wrong for some matrices, so a probe state verifies it.
    probe = np.exp(1j * np.arange(n_columns) ** 2) / np.sqrt(n_columns)
    with suppress(QiskitError, ValueError):
        circuit = decompose_circuit(
            empty.compose(Isometry(matrix, 0, 0), empty.qubits), _BASIS_GATES
        )
        output = Statevector(np.pad(probe, (0, n_rows - n_columns))).evolve(circuit).data
        if abs(np.vdot(output, matrix @ probe)) > 1 - 1e-10:
            return circuit
    _check_synthesis_time(n_rows**2 * _UNITARY_SECONDS_PER_ELEMENT, max_seconds, empty.num_qubits)
    unitary = UnitaryGate(np.hstack([matrix, null_space(matrix.conj().T)]))
    return decompose_circuit(empty.compose(unitary, empty.qubits), _BASIS_GATES)


def _check_synthesis_time(seconds: float, max_seconds: float, n_qubits: int) -> None:
    if seconds > max_seconds:
        raise ValueError(
            f"A step of this model is a dense isometry on {n_qubits} qubits, whose synthesis takes "
            f"about {seconds:.3g} s, and the limit for export is {max_seconds:.3g} s per circuit. "
            "Use fewer states, operators or symbols, or call to_qiskit, which has no time limit."
        )


def _prepare_density_matrix(state: ComplexArray, n_qubits: int) -> QuantumCircuit:
    """Load the eigenvalues, dephase them with one ancilla, and rotate to the eigenvectors."""
    eigenvalues, eigenvectors = np.linalg.eigh(np.pad(state, (0, 2**n_qubits - len(state))))
    eigenvalues = np.maximum(eigenvalues[::-1], 0)
    eigenvectors = eigenvectors[:, ::-1]
    circuit = QuantumCircuit(n_qubits + 1)
    if eigenvalues[1] < 1e-12:  # a pure state
        circuit.compose(_synthesize_isometry(eigenvectors[:, :1]), range(n_qubits), inplace=True)
        return circuit
    amplitudes = np.sqrt(eigenvalues / eigenvalues.sum())
    circuit.compose(_synthesize_isometry(amplitudes[:, None]), range(n_qubits), inplace=True)
    ancilla = n_qubits
    for qubit in range(n_qubits):
        circuit.cx(qubit, ancilla)
        circuit.reset(ancilla)
    circuit.append(UnitaryGate(eigenvectors), range(n_qubits))
    return decompose_circuit(circuit, _BASIS_GATES)
