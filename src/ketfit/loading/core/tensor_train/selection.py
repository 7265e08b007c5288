"""The better of two circuits for a large target: its train's, or the search's on leading bits."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ketfit._core.arrays import FloatArray, GenericArray, IntArray
from ketfit.loading.core.circuit import RY, Circuit
from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.discretization.targets import Target
from ketfit.loading.core.registers import compute_offsets
from ketfit.loading.core.search.circuit_search import MAX_SEARCHED_GATES
from ketfit.loading.core.search.size_selection import select_circuit
from ketfit.loading.core.statevector.simulator import create_simulator
from ketfit.loading.core.statevector.workspace import Workspace
from ketfit.loading.core.tensor_train.distribution import TrainDistribution, concatenate_trains
from ketfit.loading.core.tensor_train.divergence import TrainTarget
from ketfit.loading.core.tensor_train.synthesis import build_train_circuit, count_train_gates
from ketfit.loading.core.tensor_train.train import split_into_bits
from ketfit.loading.core.tensor_train.truncation import (
    MAX_TRAIN_GATES,
    TruncationPlanner,
    compute_uniform_losses,
)

# A two-qubit gate count, and the relative entropy and total variation at it.
type PathRow = tuple[int, float, float]

# The relative entropy per variable that a fit without a budget or a tolerance aims at.
DEFAULT_TOL_PER_VARIABLE = 1e-3
MAX_SEARCHED_QUBITS = 16
# The ratio of consecutive gate counts on the path, and the bisections after it meets a tolerance.
_PATH_RATIO = 1.5
_N_BISECTIONS = 3
# Below this relative entropy, which is near that of the train itself, the search is not tried.
_MIN_SEARCHED_ERROR = 1e-7


@dataclass(frozen=True)
class SearchSettings:
    """With ``is_budget_flexible``, ``budget`` is exceeded if it misses the default tolerance."""

    budget: int
    is_budget_flexible: bool
    tol: float
    on_line: bool
    seed: int
    workspace: Workspace


@dataclass(frozen=True)
class TrainFit:
    """A circuit, its exact distribution, and the path that ends with it."""

    circuit: Circuit
    model: TrainDistribution
    rows: list[PathRow]

    @property
    def error(self) -> float:
        return self.rows[-1][1]


def convert_to_columns(rows: Sequence[PathRow]) -> dict[str, GenericArray]:
    names = ["two_qubit_gates", "relative_entropy", "total_variation"]
    return {name: np.array([row[index] for row in rows]) for index, name in enumerate(names)}


def fit_independent_targets(
    targets: Sequence[TrainTarget], settings: SearchSettings
) -> tuple[TrainFit, float]:
    """Fit each target on its own qubits, with its fraction of what remains of both limits.

    Returns the joint fit, and its fidelity.
    """
    fits: list[TrainFit] = []
    for index, target in enumerate(targets):
        n_remaining = len(targets) - index
        budget = settings.budget // len(targets)
        if not settings.is_budget_flexible:
            budget = (settings.budget - sum(fit.rows[-1][0] for fit in fits)) // n_remaining
        remaining_tol = max(
            settings.tol - sum(fit.error for fit in fits), settings.tol / len(targets)
        )
        tol = remaining_tol / n_remaining
        fits.append(_fit_target(target, replace(settings, budget=budget, tol=tol)))
    circuit = Circuit.from_gates(0, [])
    for fit in fits:
        labels = range(circuit.n_qubits, circuit.n_qubits + fit.circuit.n_qubits)
        circuit = _embed_circuit(fit.circuit, labels, labels.stop, circuit)
    models = [fit.model for fit in fits]
    fidelity = math.prod(t.measure_errors(m).fidelity for t, m in zip(targets, models, strict=True))
    return TrainFit(circuit, concatenate_trains(models), _merge_paths(fits)), fidelity


def list_truncations(
    target: TrainTarget, budget: int, tol: float
) -> list[tuple[TrainDistribution, PathRow]]:
    """Return ever longer and better truncations, up to the first that meets ``tol``."""
    planner = TruncationPlanner(target.train, budget)
    counts = planner.gate_counts
    results: dict[int, tuple[TrainDistribution, PathRow]] = {}

    def meets_tolerance(index: int) -> bool:
        if index not in results:
            model = planner.truncate_train(int(counts[index]))
            results[index] = model, _measure_row(target, model, count_train_gates(model))
        return results[index][1][1] <= tol

    low = high = 0
    while not meets_tolerance(high) and high < len(counts) - 1:
        low = high
        next_count = max(_PATH_RATIO * counts[low], counts[low] + len(target.train.cores) / 2)
        high = min(int(counts.searchsorted(next_count)), len(counts) - 1)
    for _ in range(_N_BISECTIONS if meets_tolerance(high) else 0):
        middle = (low + high) // 2
        low, high = (low, middle) if meets_tolerance(middle) else (middle, high)
    path: list[tuple[TrainDistribution, PathRow]] = []
    for model, row in sorted((results[i] for i in results if i <= high), key=lambda r: r[1]):
        # If the tolerance is out of reach, a gain of under 1% is not worth a longer circuit.
        if not path or row[1] < 0.99 * path[-1][1][1] or row[1] <= tol < path[-1][1][1]:
            path.append((model, row))
    return path


def _fit_target(target: TrainTarget, settings: SearchSettings) -> TrainFit:
    sites, residual = _select_leading_qubits(target.train)
    if settings.on_line:
        return _search_leading_qubits(target, sites, residual, settings)
    path = list_truncations(target, settings.budget, settings.tol)
    n_gates, error, _ = path[-1][1]
    default_tol = DEFAULT_TOL_PER_VARIABLE * len(target.train.qubits)
    max_error = default_tol if settings.is_budget_flexible else np.inf
    budget = n_gates if error <= settings.tol else settings.budget
    required_error = min(max(error, settings.tol), max_error)
    if budget <= MAX_SEARCHED_GATES and max(residual, _MIN_SEARCHED_ERROR) < required_error:
        fit = _search_leading_qubits(target, sites, residual, replace(settings, budget=budget))
        if fit.error <= required_error:
            return fit
    if error > max_error:
        path = list_truncations(target, MAX_TRAIN_GATES, default_tol)
    model = path[-1][0]
    return TrainFit(build_train_circuit(model), model, [row for _, row in path])


def _select_leading_qubits(train: TrainDistribution) -> tuple[IntArray, float]:
    """Return the qubits to search, in increasing order, and about what the others add to KL."""
    # For nearby distributions, the relative entropy is twice the infidelity.
    losses = 2 * compute_uniform_losses(train.cores)[::-1]
    registers = np.split(losses, compute_offsets(train.qubits)[1:])
    # A qubit's priority is the loss of leaving it and all the lower ones of its register uniform.
    priorities = np.concatenate([register.cumsum() for register in registers])
    order = np.argsort(priorities, kind="stable")
    residual = float(losses[order[:-MAX_SEARCHED_QUBITS]].sum())
    return np.sort(order[-MAX_SEARCHED_QUBITS:]), residual


def _search_leading_qubits(
    target: TrainTarget, sites: IntArray, residual: float, settings: SearchSettings
) -> TrainFit:
    qubits = target.train.qubits
    variables = np.repeat(np.arange(len(qubits)), qubits)[sites]
    leading_qubits = tuple(np.unique_counts(variables).counts.tolist())
    grid = Grid(leading_qubits, np.tile([0.0, 1.0], (len(leading_qubits), 1)))
    marginal: FloatArray = target.train.compute_marginal(sites.tolist())
    selection = select_circuit(
        Target(grid, marginal / marginal.sum(), 0.0),
        settings.budget if settings.tol == 0 else min(settings.budget, MAX_SEARCHED_GATES),
        max(0.98 * settings.tol - residual, 0.02 * residual),
        settings.on_line,
        settings.seed,
        settings.workspace,
    )
    leading = selection.circuit
    amplitudes = create_simulator(leading).compute_amplitudes(leading.angles)
    cores = split_into_bits([amplitudes.reshape(1, -1, 1)])[0]
    model = TrainDistribution(qubits, sites[::-1].copy(), cores)
    uniform = [(qubit, RY, np.pi / 2) for qubit in range(sum(qubits)) if qubit not in sites]
    circuit = _embed_circuit(leading, sites.tolist(), sum(qubits), Circuit.from_gates(0, uniform))
    last_row = _measure_row(target, model, circuit.n_two_qubit_gates)
    # By the chain rule, the uniform qubits add the same amount to every circuit's error.
    offset = max(last_row[1] - selection.error, 0.0)
    columns = (selection.path[name].tolist() for name in convert_to_columns([]))
    rows = [(n, kl + offset, tv) for n, kl, tv in zip(*columns, strict=True) if n < last_row[0]]
    return TrainFit(circuit, model, [*rows, last_row])


def _measure_row(target: TrainTarget, model: TrainDistribution, n_gates: int) -> PathRow:
    return n_gates, *target.measure_errors(model)[:2]


def _embed_circuit(
    circuit: Circuit, labels: Sequence[int], n_qubits: int, base: Circuit
) -> Circuit:
    """Return ``base`` followed by ``circuit`` on the qubits ``labels``."""
    return replace(base.append_circuit(circuit.relabel_qubits(labels)), n_qubits=n_qubits)


def _merge_paths(fits: Sequence[TrainFit]) -> list[PathRow]:
    """Lengthen one circuit at a time. Relative entropies add, and total variations at most add."""
    current = [fit.rows[0] for fit in fits]
    totals = [np.sum(current, axis=0)]
    steps = ([(row, index) for row in fit.rows[1:]] for index, fit in enumerate(fits))
    for row, index in heapq.merge(*steps):
        current[index] = row
        totals.append(np.sum(current, axis=0))
    return [(int(n_gates), float(kl), min(float(tv), 1.0)) for n_gates, kl, tv in totals]
