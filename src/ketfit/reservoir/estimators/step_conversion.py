"""Convert a user's parameterized ``QuantumCircuit`` to the arrays of a ``StepCircuit``."""

from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np
lazy from qiskit import QuantumCircuit
lazy from qiskit.circuit import Gate as UnitaryGate
lazy from qiskit.circuit import Parameter, ParameterExpression

from ketfit._core.arrays import IntArray
from ketfit._core.errors import ParameterError
from ketfit.reservoir.core.gates.circuit import MAX_INPUT_DEGREE, NO_WEIGHT, Gate, StepCircuit
lazy from ketfit.hardware.transpilation import decompose_circuit

_TOLERANCE = 1e-9

# A weight's index, and the channels whose product is the monomial.
type _Term = tuple[int, tuple[int, ...]]


def convert_step(circuit: object, input_name: str) -> StepCircuit:
    """The parameters named ``input_name`` are the channels, and the others are the weights."""
    if not isinstance(circuit, QuantumCircuit):
        raise ParameterError(
            f"circuit must be a QuantumCircuit or None, got a {type(circuit).__name__}.", "circuit"
        )
    inputs = [item for item in circuit.parameters if item.name.partition("[")[0] == input_name]
    if not inputs:
        names = sorted({item.name.partition("[")[0] for item in circuit.parameters})
        raise ParameterError(
            f"circuit has no Parameter or ParameterVector named {input_name!r}, so the input would "
            f"not enter it. Set input_name to one of its names, which are {names}.",
            "circuit",
            "input_name",
        )
    weights = [item for item in circuit.parameters if item not in inputs]
    gates: list[tuple[int, int, int]] = []
    terms: list[tuple[int, int, int]] = []
    factors: list[float] = []
    monomials: dict[tuple[int, ...], int] = {(): 0}
    decomposed = decompose_circuit(circuit, ("rx", "ry", "rz", "cz"))
    for instruction in decomposed.data:
        if instruction.name == "barrier":
            continue
        if not isinstance(instruction.operation, UnitaryGate):
            raise ParameterError(
                f"circuit must hold only gates, got {instruction.name!r}. The reservoir adds the "
                "measurement and the reset of the readout qubits itself.",
                "circuit",
            )
        for angle in instruction.params:
            for (weight, channels), factor in _expand_angle(angle, inputs, weights).items():
                terms.append((len(gates), weight, monomials.setdefault(channels, len(monomials))))
                factors.append(factor)
        qubits = [decomposed.find_bit(qubit).index for qubit in instruction.qubits]
        gates.append((Gate[instruction.name.upper()], qubits[0], qubits[-1]))
    return StepCircuit(
        n_qubits=circuit.num_qubits,
        n_weights=len(weights),
        gates=_as_rows(gates),
        terms=_as_rows(terms),
        factors=np.array(factors),
        input_powers=np.array([[key.count(c) for c in range(len(inputs))] for key in monomials]),
    )


def _as_rows(triples: list[tuple[int, int, int]]) -> IntArray:
    return np.array(triples, np.int64).reshape(-1, 3)


def _expand_angle(
    angle: Any, inputs: list[Parameter], weights: list[Parameter]
) -> dict[_Term, float]:
    """Return the factor of each term, by fitting the angle's values at random points."""
    if not isinstance(angle, ParameterExpression) or not angle.parameters:
        return {(NO_WEIGHT, ()): float(angle)}
    channels = [index for index, item in enumerate(inputs) if item in angle.parameters]
    weight_indices = [index for index, item in enumerate(weights) if item in angle.parameters]
    monomials = [
        monomial
        for degree in range(MAX_INPUT_DEGREE + 1)
        for monomial in combinations_with_replacement(channels, degree)
    ]
    terms = list(product([NO_WEIGHT, *weight_indices], monomials))
    rng = np.random.default_rng(0)
    n_points = len(terms) + 8
    input_values = rng.uniform(-1, 1, (n_points, len(inputs)))
    weight_values = np.column_stack([rng.uniform(-1, 1, (n_points, len(weights))), [1] * n_points])
    design = np.column_stack(
        [weight_values[:, j] * input_values[:, monomial].prod(axis=1) for j, monomial in terms]
    )
    points = np.hstack([input_values, weight_values[:, :-1]])
    values = [
        angle.bind_all(dict(zip(inputs + weights, row, strict=True))) for row in points.tolist()
    ]
    factors = np.linalg.lstsq(design, np.nan_to_num(np.real(values)))[0]
    if not np.allclose(design @ factors, values, rtol=0, atol=_TOLERANCE):
        raise ParameterError(
            "Each angle of circuit must be linear in the weights and at most quadratic in the "
            f"inputs, such as a + g * u, got {angle}. Apply other functions to X beforehand.",
            "circuit",
        )
    pairs = zip(terms, factors.tolist(), strict=True)
    return {term: factor for term, factor in pairs if abs(factor) > _TOLERANCE / 1000}
