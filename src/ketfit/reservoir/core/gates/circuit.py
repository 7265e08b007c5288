"""One step's gates as plain arrays, whose angles depend on the inputs and on trainable weights.

Each angle is a sum of terms ``factor * weight * monomial``. The weight may be absent, and the
monomial is a product of inputs, such as 1 or u_0.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import TypedDict

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.reservoir.core.hamiltonians import Connectivity, list_connectivity_edges

NO_WEIGHT = -1
MAX_QUBITS = 10
MAX_INPUT_DEGREE = 2


class Gate(IntEnum):
    """Model files store these values. A rotation's value is the index of its axis."""

    RX = 0
    RY = 1
    RZ = 2
    CZ = 3


class StepCircuit(TypedDict):
    """Model files store these keys."""

    n_qubits: int
    n_weights: int
    gates: IntArray  # (gates, 3): the ``Gate``, its qubit, and a CZ's second qubit
    terms: IntArray  # (terms, 3): the index of the gate, of the weight and of the monomial
    factors: FloatArray  # (terms,)
    input_powers: IntArray  # (monomials, channels), of which the first is the constant


def build_layered_circuit(
    n_qubits: int, n_channels: int, depth: int, edges: Sequence[tuple[int, int]]
) -> StepCircuit:
    """Return ``depth + 1`` layers of RZ(c) RY(a + g . u) RZ(b), with a CZ on each edge between.

    The weights have shape (layers, qubits, 3 + channels), with b, a, c and g on the last axis.
    """
    gates: list[tuple[int, int, int]] = []
    terms: list[tuple[int, int, int]] = []
    for layer in range(depth + 1):
        if layer:
            gates += [(Gate.CZ, first, second) for first, second in edges]
        for qubit in range(n_qubits):
            terms += [(len(gates) + offset, len(terms) + offset, 0) for offset in range(3)]
            terms += [(len(gates) + 1, len(terms) + c, 1 + c) for c in range(n_channels)]
            gates += [(gate, qubit, qubit) for gate in (Gate.RZ, Gate.RY, Gate.RZ)]
    return StepCircuit(
        n_qubits=n_qubits,
        n_weights=len(terms),
        gates=np.array(gates, np.int64),
        terms=np.array(terms, np.int64),
        factors=np.ones(len(terms)),
        input_powers=np.eye(1 + n_channels, n_channels, -1, np.int64),
    )


def resolve_edges(
    connectivity: Connectivity, n_qubits: int, n_readout: int
) -> list[tuple[int, int]]:
    """Return the distinct edges, in the order of their gates.

    A line has the readout qubits in its middle, which trains best, and a ring closes it. Their
    edges run as two sets of disjoint CZs.
    """
    edges = list_connectivity_edges(connectivity, n_qubits)
    if isinstance(connectivity, str):
        order = np.roll(np.arange(n_qubits), (n_qubits - n_readout) // 2)
        edges = [(order[first], order[second]) for first, second in edges[::2] + edges[1::2]]
    return list(dict.fromkeys((min(map(int, edge)), max(map(int, edge))) for edge in edges))


def sample_weights(
    circuit: StepCircuit, angle_scale: float, input_gain: float, rng: np.random.Generator
) -> FloatArray:
    """Return normal weights, scaled by ``input_gain`` if they multiply an input."""
    _, weight_indices, monomial_indices = circuit["terms"].T
    scales = np.full(circuit["n_weights"] + 1, float(angle_scale))
    scales[weight_indices[monomial_indices > 0]] = input_gain
    return rng.normal(0, scales[:-1])


def list_edges(circuit: StepCircuit) -> list[tuple[int, int]]:
    """Return the qubits of each CZ, in order and with repeats."""
    return [(first, second) for gate, first, second in circuit["gates"].tolist() if gate == Gate.CZ]


def compute_monomials(circuit: StepCircuit, inputs: FloatArray) -> FloatArray:
    """Map ``inputs`` (..., channels) to (..., monomials)."""
    return np.asarray(np.prod(inputs[..., None, :] ** circuit["input_powers"], axis=-1))


def compute_coefficients(circuit: StepCircuit, weights: FloatArray) -> FloatArray:
    """Return each angle's coefficient of each monomial for one copy: (gates, monomials)."""
    gate_indices, weight_indices, monomial_indices = circuit["terms"].T
    shape = (len(circuit["gates"]), len(circuit["input_powers"]))
    values = circuit["factors"] * np.append(weights, 1.0)[weight_indices]
    flat_indices = gate_indices * shape[1] + monomial_indices
    return np.bincount(flat_indices, values, shape[0] * shape[1]).astype(float).reshape(shape)


def compute_weight_gradient(circuit: StepCircuit, coefficient_gradient: FloatArray) -> FloatArray:
    """Apply the adjoint of ``compute_coefficients``."""
    gate_indices, weight_indices, monomial_indices = circuit["terms"].T
    values = circuit["factors"] * coefficient_gradient[gate_indices, monomial_indices]
    return np.bincount(weight_indices + 1, values, circuit["n_weights"] + 1)[1:].astype(float)
