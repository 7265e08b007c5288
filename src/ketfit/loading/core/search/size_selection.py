"""Selection of a circuit from the search path, by a tolerance or by held-out samples."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.parallel.threads import limit_threads
from ketfit._core.rng import create_rng
from ketfit.loading.core.circuit import Circuit
from ketfit.loading.core.discretization.smoothing import select_smoother, split_counts
from ketfit.loading.core.discretization.targets import Target
from ketfit.loading.core.distances import relative_entropy, total_variation
from ketfit.loading.core.search.amplitude_target import AmplitudeTarget, get_amplitudes
from ketfit.loading.core.search.amplitudes import LeadingAmplitudes
from ketfit.loading.core.search.circuit_search import MIN_ERROR, CircuitSearch, FittedCircuit
from ketfit.loading.core.search.leading import LeadingTarget
from ketfit.loading.core.search.marginals import LeadingMarginals
from ketfit.loading.core.statevector.losses import PROBABILITY_EPSILON
from ketfit.loading.core.statevector.workspace import Workspace
from ketfit.loading.core.synthesis.euler import apply_global_phase

_SPLIT_STREAM = 0
_SEARCH_STREAM = 1
_HELD_OUT_FRACTION = 0.2
# The search stops this many gates after 1.25 times the gate count with the best score.
_MAX_GATES_NO_CHANGE = 12
# In nats per gate, over all the held-out samples.
_GATE_PENALTY = 0.1
# Beside the states, a GPU holds all the marginals of two searches, and an overlap's weights twice.
_GPU_VECTOR_COUNT = 6


@dataclass(frozen=True)
class Selection:
    """The selected circuit on all qubits, and the columns of ``DistributionLoader.path_``."""

    circuit: Circuit
    probabilities: FloatArray
    fidelity: float
    # The relative entropy from the target, which is smoothed if it is a histogram, or the
    # infidelity with an ``AmplitudeTarget``.
    error: float
    meets_tolerance: bool
    used_held_out_samples: bool
    path: dict[str, GenericArray]


def select_circuit(
    target: Target, budget: int, tol: float, on_line: bool, seed: int, workspace: Workspace
) -> Selection:
    """Search up to ``budget`` gates, select a circuit, and refine it on the full target."""
    is_complex = isinstance(target, AmplitudeTarget) and np.iscomplexobj(target.amplitudes)
    workspace.check_gpu_memory(sum(target.grid.qubits) + is_complex, _GPU_VECTOR_COUNT)
    tol = max(tol, MIN_ERROR)
    rng = create_rng(seed, _SEARCH_STREAM)
    with limit_threads(1):
        full_target, train_target, held_out_counts = _split_target(target, on_line, seed)
        full_search = train_search = CircuitSearch(full_target, rng, workspace)
        if held_out_counts is not None:
            train_search = CircuitSearch(train_target, rng, workspace)
        selected, path = _follow_path(
            train_search, full_search.refine_circuit, budget, tol, target, held_out_counts
        )
        refined = full_search.refine_circuit(selected.circuit)
        state = full_search.compute_state(refined.circuit)
        circuit = full_search.target.to_full_circuit(refined.circuit)
        if is_complex:  # the optimizer leaves the global phase only nearly aligned
            overlap = complex(np.vdot(state, get_amplitudes(target)))
            circuit = apply_global_phase(circuit, overlap).merge_rotations()
        return Selection(
            circuit=circuit,
            probabilities=np.abs(state) ** 2,
            fidelity=_compute_fidelity(target, state),
            error=refined.error,
            meets_tolerance=refined.error <= tol,
            used_held_out_samples=held_out_counts is not None,
            path=path,
        )


def _compute_fidelity(target: Target, state: GenericArray) -> float:
    return min(float(abs(np.vdot(get_amplitudes(target), state))) ** 2, 1.0)


def _split_target(
    target: Target, on_line: bool, seed: int
) -> tuple[LeadingTarget, LeadingTarget, FloatArray | None]:
    """Return the final target, the search's target, and the held-out counts if there are any."""
    qubits = target.grid.qubits
    full_target: LeadingTarget
    if target.n_samples is None:
        if isinstance(target, AmplitudeTarget):
            full_target = LeadingAmplitudes(target.amplitudes, qubits, on_line)
        else:
            full_target = LeadingMarginals(target.probabilities, qubits, on_line)
        return full_target, full_target, None
    if target.n_samples < 1.5 and np.count_nonzero(target.probabilities) > 1:
        raise ValueError(
            f"sample_weight holds counts, but these sum to {target.n_samples:.3g} on the grid. "
            "Scale them to the number of samples that they represent, or use fit_density."
        )
    rng = create_rng(seed, _SPLIT_STREAM)
    counts = target.probabilities * target.n_samples
    smoother = select_smoother(target.grid, counts, rng)
    train_counts, held_out_counts = split_counts(counts, _HELD_OUT_FRACTION, rng)
    full_target = LeadingMarginals(smoother(counts), qubits, on_line)
    if not (train_counts.any() and held_out_counts.any()):
        return full_target, full_target, None
    return full_target, LeadingMarginals(smoother(train_counts), qubits, on_line), held_out_counts


def _follow_path(
    search: CircuitSearch,
    refine_circuit: Callable[[Circuit], FittedCircuit],
    budget: int,
    tol: float,
    target: Target,
    held_out_counts: FloatArray | None,
) -> tuple[FittedCircuit, dict[str, GenericArray]]:
    """Return the best circuit of the search path, and the errors of every circuit visited."""
    rows: list[dict[str, float]] = []
    best: FittedCircuit | None = None
    min_score = np.inf
    for fit in search.iterate_path(budget):
        state = search.compute_state(fit.circuit)
        probabilities = np.abs(state) ** 2
        n_gates = fit.circuit.n_two_qubit_gates
        row = {
            "two_qubit_gates": n_gates,
            "relative_entropy": relative_entropy(target.probabilities, probabilities),
            "total_variation": total_variation(target.probabilities, probabilities),
        }
        if isinstance(target, AmplitudeTarget):
            row["fidelity"] = _compute_fidelity(target, state)
        rows.append(row)
        score = fit.error
        if held_out_counts is not None:
            row["held_out_log_loss"] = _compute_finite_log_loss(held_out_counts, probabilities)
            # Fitting noise lowers the training error as much as it raises the held-out loss, so
            # their sum has less variance than either.
            penalty = _GATE_PENALTY * n_gates / float(held_out_counts.sum())
            score += row["held_out_log_loss"] + penalty
        if best is None or score < min_score:
            best = fit
            min_score = score
        if fit.error <= 2 * tol and (refined := refine_circuit(best.circuit)).error <= tol:
            best = refined
            break
        if n_gates >= _MAX_GATES_NO_CHANGE + 1.25 * best.circuit.n_two_qubit_gates:
            break
    assert best is not None
    return best, {key: np.array([row[key] for row in rows]) for key in rows[0]}


def _compute_finite_log_loss(counts: FloatArray, probabilities: FloatArray) -> float:
    """Return the mean of -log p over the counted samples, kept finite so that it ranks models."""
    bins = np.flatnonzero(counts)
    log_probabilities = np.log(probabilities[bins] + PROBABILITY_EPSILON)
    return float(-counts[bins] @ log_probabilities / counts.sum())
