"""Convert a user's operators or circuit, which may be Qiskit objects, to terms and arrays."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
lazy from qiskit import QuantumCircuit, quantum_info
lazy from qiskit.exceptions import QiskitError
lazy from qiskit.quantum_info import SparsePauliOp

from ketfit._core.arrays import ComplexArray, GenericArray
from ketfit._core.errors import ParameterError
from ketfit.reservoir.core.hamiltonians import FAMILIES, Hamiltonian, Operator, as_real_if_possible

type HamiltonianLike = SparsePauliOp | ArrayLike


def convert_hamiltonian(
    hamiltonian: HamiltonianLike, n_qubits: int, name: str = "hamiltonian"
) -> Hamiltonian:
    """Return the terms of a ``SparsePauliOp``, or a dense matrix, if it is Hermitian."""
    operator = _convert_operator(hamiltonian, n_qubits, name)
    if isinstance(operator, np.ndarray):
        _check_hermitian(operator, operator.conj().T, name)
        return as_real_if_possible((operator + operator.conj().T) / 2)
    coefficients = np.array([coefficient for _, coefficient in operator])
    _check_hermitian(coefficients, coefficients.conj(), name)
    return [(label, coefficient.real) for label, coefficient in operator]


def convert_drive(drive: str | Sequence[HamiltonianLike], n_qubits: int) -> str | list[Hamiltonian]:
    if isinstance(drive, str):
        return drive
    _check_operator_list(drive, "drive", "'one', 'all'")
    if not len(drive):
        raise ParameterError("drive is empty. Pass one operator for each channel.", "drive")
    return [convert_hamiltonian(operator, n_qubits, "drive") for operator in drive]


def convert_jump_operators(
    operators: Sequence[HamiltonianLike] | None, n_qubits: int
) -> list[Operator]:
    if operators is None:
        return []
    _check_operator_list(operators, "jump_operators", "None")
    return [_convert_operator(operator, n_qubits, "jump_operators") for operator in operators]


def _check_operator_list(operators: object, name: str, alternatives: str) -> None:
    """A single operator is iterable too, over its terms or rows, so it is rejected."""
    is_stack = isinstance(operators, np.ndarray) and operators.ndim == 3
    if not (is_stack or isinstance(operators, list | tuple)):
        raise ParameterError(
            f"{name} must be {alternatives} or a list of operators, got a "
            f"{type(operators).__name__}. Pass one operator as [operator].",
            name,
        )


def _convert_operator(operator: HamiltonianLike, n_qubits: int, name: str) -> Operator:
    if not hasattr(operator, "paulis"):  # isinstance would import Qiskit for a matrix too
        matrix = _as_complex(operator, name)
        _check_shape(matrix.shape, n_qubits, name)
        return as_real_if_possible(matrix)
    labels, values = zip(*cast("SparsePauliOp", operator).simplify(atol=0).to_list(), strict=True)
    coefficients = _as_complex(values, name)
    _check_shape((2 ** len(labels[0]),) * 2, n_qubits, name)
    return list(zip(labels, coefficients.tolist(), strict=True))


def _as_complex(values: HamiltonianLike, name: str) -> ComplexArray:
    try:
        array = np.asarray(values.toarray() if issparse(values) else values, dtype=complex)  # type: ignore[union-attr]
    except TypeError, ValueError, RuntimeError:
        subject = f"Each operator in {name} must be"
        if name == "hamiltonian":
            subject = f"hamiltonian must be one of {', '.join(map(repr, FAMILIES))},"
        raise ParameterError(
            f"{subject} a SparsePauliOp with numeric coefficients or a matrix, got a "
            f"{type(values).__name__}. Pass a QuTiP operator as operator.full(), whose last "
            "tensor factor is qubit 0.",
            name,
        ) from None
    if not np.isfinite(array).all():
        raise ParameterError(f"{name} contains NaN or infinity; every entry must be finite.", name)
    return array


def _check_shape(shape: tuple[int, ...], n_qubits: int, name: str) -> None:
    expected_shape = (2**n_qubits, 2**n_qubits)
    if shape != expected_shape:
        subject = name if name == "hamiltonian" else f"Each operator in {name}"
        raise ParameterError(
            f"{subject} must have shape {expected_shape} for n_qubits={n_qubits}, got {shape}. "
            "Set n_qubits to the number of qubits that it acts on, or extend a SparsePauliOp with "
            "apply_layout(qubits, n_qubits).",
            name,
            "n_qubits",
        )


def _check_hermitian(values: GenericArray, adjoint: GenericArray, name: str) -> None:
    difference = np.abs(values - adjoint).max()
    if difference > 1e-10 * np.abs(values).max():
        raise ParameterError(
            f"{name} must be Hermitian, but differs from its adjoint by up to "
            f"{difference:.3g}. Pass (H + H†)/2 to use its Hermitian part.",
            name,
        )


def check_circuit(circuit: object, n_qubits: int) -> None:
    """Require a ``QuantumCircuit`` on ``n_qubits`` without unbound parameters."""
    rule = f"circuit must be a QuantumCircuit on n_qubits={n_qubits}"
    if not isinstance(circuit, QuantumCircuit):
        raise ParameterError(f"{rule}, got a {type(circuit).__name__}.", "circuit")
    if circuit.num_qubits != n_qubits:
        raise ParameterError(f"{rule}, got {circuit.num_qubits}.", "circuit", "n_qubits")
    if circuit.num_parameters:
        raise ParameterError(
            "circuit has unbound parameters. Bind them with assign_parameters.", "circuit"
        )


def convert_circuit(circuit: QuantumCircuit) -> ComplexArray:
    """Return the circuit's unitary matrix."""
    try:
        return np.asarray(quantum_info.Operator(circuit).data)
    except QiskitError as error:
        raise ParameterError(
            f"circuit must be unitary, with no measurement or reset: {error}.", "circuit"
        ) from None
