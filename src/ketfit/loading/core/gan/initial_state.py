"""The fixed gates before a generator's trained ones, which ``first_state`` selects."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from ketfit._core.errors import ParameterError
from ketfit._core.validation import check_choice
from ketfit.loading.core.circuit import Circuit, build_rotation_layer
from ketfit.loading.core.discretization.smoothing import compute_moments
from ketfit.loading.core.discretization.targets import Target
from ketfit.loading.core.search.circuit_search import CircuitSearch
from ketfit.loading.core.search.marginals import LeadingMarginals
from ketfit.loading.core.state_preparation import build_exact_circuit
from ketfit.loading.core.statevector.workspace import Workspace

INITIAL_STATES = ("uniform", "normal", "shallow_normal", "random")
_MAX_EXACT_NORMAL_QUBITS = 12


def check_initial_state(name: str, qubits: Sequence[int]) -> None:
    check_choice("first_state", name, INITIAL_STATES)
    if name == "normal" and max(qubits) > _MAX_EXACT_NORMAL_QUBITS:
        raise ParameterError(
            f"first_state='normal' is loaded exactly, on at most {_MAX_EXACT_NORMAL_QUBITS} "
            f"qubits per variable, got n_qubits={max(qubits)}. Use 'shallow_normal'.",
            "first_state",
            "n_qubits",
        )


def build_initial_state(name: str, target: Target, rng: np.random.Generator) -> Circuit:
    """Return gates that depend at most on each variable's mean and standard deviation."""
    grid = target.grid
    n = sum(grid.qubits)
    if name == "uniform":
        return Circuit.from_gates(n, build_rotation_layer([np.pi / 2] * n))
    circuit = Circuit.from_gates(n, [])
    if name == "random":
        return circuit
    first_qubit = 0
    means, deviations = compute_moments(grid, target.probabilities)
    for n_qubits, mean, deviation in zip(grid.qubits, means, deviations, strict=True):
        normal = softmax(-0.5 * ((np.arange(2**n_qubits) - mean) / max(deviation, 0.1)) ** 2)
        if name == "normal":
            loader = build_exact_circuit(normal)
        else:
            search = CircuitSearch(LeadingMarginals(normal, [n_qubits], False), rng, Workspace())
            *_, best = search.iterate_path(budget=n_qubits)
            loader = search.target.to_full_circuit(best.circuit)
        qubits = range(first_qubit, first_qubit + n_qubits)
        circuit = circuit.append_circuit(loader.relabel_qubits(qubits))
        first_qubit += n_qubits
    return circuit
