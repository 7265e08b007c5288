"""A heuristic search for the most accurate circuit at each number of two-qubit gates.

The candidates are shorter circuits grown by a gate or two, matrix-product staircases, and exact
loaders of the leading qubits. Successive halving under BFGS selects one. All circuits here are
leading circuits, as ``leading`` defines them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ketfit._core.arrays import Array, GenericArray
from ketfit.loading.core.ansatz import compute_snake_order
from ketfit.loading.core.circuit import RZ, Circuit
from ketfit.loading.core.search import growth
from ketfit.loading.core.search.bfgs import BFGS
from ketfit.loading.core.search.leading import LeadingTarget
from ketfit.loading.core.search.matrix_product import build_staircases
from ketfit.loading.core.state_preparation import build_exact_state, count_exact_gates
from ketfit.loading.core.statevector.embedding import embed_circuit, extract_state
from ketfit.loading.core.statevector.losses import OVERLAP_WEIGHT, Loss, Objective
from ketfit.loading.core.statevector.simulator import Simulator, create_simulator
from ketfit.loading.core.statevector.workspace import Workspace
from ketfit.loading.core.synthesis.euler import fuse_rotations

# Above this many gates, only exact loaders are tried.
MAX_SEARCHED_GATES = 500
# An error below this is rounding error.
MIN_ERROR = 1e-13
# Work is counted, never timed, so that results are reproducible. The unit is one gate applied to
# one amplitude. These are the budget for each gate count, and the overhead of one evaluation.
_WORK_BUDGET = 1.2e9
_WORK_PER_CALL = 6e4
# For each round of successive halving: the surviving candidates, and the evaluations of each.
_HALVING_ROUNDS = ((20, 20), (5, 40), (2, 80), (1, 300))
_REFINEMENT_ROUNDS = ((1, 2000),)
_MAX_GROWN_CANDIDATES = 8
_MAX_JACOBIAN_SIZE = 2**21
# More qubits are simulated until the residual of the others is below this fraction of the error.
_RESIDUAL_FRACTION = 0.05
# Up to this many qubits, growth may add any number of them in one step.
_MAX_CHEAP_QUBITS = 10


@dataclass(frozen=True)
class FittedCircuit:
    """A leading circuit, and its error over all qubits."""

    circuit: Circuit
    error: float


class CircuitSearch:
    """The search for one target."""

    def __init__(
        self, target: LeadingTarget, rng: np.random.Generator, workspace: Workspace
    ) -> None:
        self.target = target
        self._on_line = target.on_line
        self._rng = rng
        self._workspace = workspace
        snake_order = compute_snake_order(target.qubits_per_variable)
        self._snake_order = list(map(target.order.index, snake_order))
        # The weights for each number of qubits are transferred to a GPU once.
        self._device_weights: dict[int, Array] = {}

    def iterate_path(self, budget: int) -> Iterator[FittedCircuit]:
        """Yield circuits of increasing gate count and decreasing error, up to ``budget`` gates."""
        residuals = self.target.residuals
        best = FittedCircuit(self.target.widen_circuit(Circuit.from_gates(0, []), 1), residuals[1])
        yield best
        # The best circuit of each exact count, even if a shorter one is better.
        best_by_count = {0: best}
        count = 0
        max_count = min(budget, MAX_SEARCHED_GATES)
        while count < max_count and best.error > MIN_ERROR:
            previous_count = count
            count = min(count + (1 if count < 40 else 2 * (count // 20)), max_count)
            candidates = [
                *self._grow_candidates(best_by_count, count),
                *self._construct_candidates(previous_count, count, best.error),
            ]
            if candidates:
                fit = self._run_successive_halving(candidates, best.error, _HALVING_ROUNDS)
                best_by_count[count] = fit
                if fit.error < best.error * (1 - 1e-6):
                    yield (best := fit)
        for m in range(2, self.target.n_qubits + 1):
            is_allowed = count < count_exact_gates(m) <= budget and not self._on_line
            if is_allowed and best.error > max(residuals[m], MIN_ERROR):
                yield (best := self._fit_exactly(m))

    def refine_circuit(self, circuit: Circuit) -> FittedCircuit:
        """Optimize the angles further, on this search's target."""
        m = circuit.n_qubits
        if circuit.n_two_qubit_gates >= count_exact_gates(m) and self._allows_exact_circuit(m):
            return self._fit_exactly(m)
        error = self.target.convert_loss(self._create_objective(circuit)(circuit.angles)[0], m)
        fit = self._run_successive_halving([circuit], error, _REFINEMENT_ROUNDS, 8 * _WORK_BUDGET)
        return FittedCircuit(fit.circuit, self.target.compute_error(self._simulate(fit.circuit)))

    def compute_state(self, circuit: Circuit) -> GenericArray:
        """Return the state of the full circuit, by simulating only the leading qubits."""
        return self.target.to_full_state(self._simulate(circuit))

    def _simulate(self, circuit: Circuit) -> GenericArray:
        if circuit.n_two_qubit_gates > MAX_SEARCHED_GATES:  # an exact loader
            return self.target.get_state(circuit.n_qubits)
        state = self._create_simulator(circuit).compute_amplitudes(circuit.angles)
        return extract_state(state) if self.target.is_complex else state

    def _allows_exact_circuit(self, m: int) -> bool:
        return not self._on_line or m <= 2

    def _fit_exactly(self, m: int) -> FittedCircuit:
        circuit = build_exact_state(self.target.get_state(m))
        return FittedCircuit(circuit, self.target.residuals[m])

    def _count_required_qubits(self, error: float) -> int:
        max_residual = max(_RESIDUAL_FRACTION * error, MIN_ERROR)
        sufficient = (m for m, value in enumerate(self.target.residuals) if value <= max_residual)
        return next(sufficient, self.target.n_qubits)

    def _grow_candidates(
        self, best_by_count: dict[int, FittedCircuit], count: int
    ) -> Iterator[Circuit]:
        """Yield the last two circuits, with their steepest insertions up to ``count`` gates."""
        for base_count, base in list(best_by_count.items())[-2:]:
            n_new_gates = count - base_count
            max_qubits = max(base.circuit.n_qubits + 2, _MAX_CHEAP_QUBITS)
            m = max(base.circuit.n_qubits, min(self._count_required_qubits(base.error), max_qubits))
            circuit = growth.defer_unentangled_qubits(self.target.widen_circuit(base.circuit, m))
            sites = [
                site
                for site in growth.list_sites(circuit, self._on_line)
                if site.n_two_qubit_gates == n_new_gates or n_new_gates > 2
            ]
            max_sites = int(min(max(_WORK_BUDGET / (100 * 2**m), 8), 400))
            sites = [sites[i] for i in self._rng.permutation(len(sites))[:max_sites]]
            if not sites:
                continue
            if self.target.is_complex:
                sites = [growth.randomize_basis(site, self._rng) for site in sites]
            insertions = growth.rank_insertions(
                circuit, sites, lambda probe: self._create_objective(probe)(probe.angles)[1]
            )
            n_affordable = max(_WORK_BUDGET / (200 * _estimate_work(circuit)), 1)
            n_insertions = max(1, n_new_gates // 2)
            for start in range(int(min(n_affordable, _MAX_GROWN_CANDIDATES, len(insertions)))):
                grown = growth.grow_circuit(circuit, insertions[start : start + n_insertions])
                candidate = _drop_trailing_qubits(grown)
                # The noise moves the candidate off saddle points.
                noise = self._rng.normal(0, 0.02 * min(base.error, 1) ** 0.5, len(candidate.angles))
                candidate = candidate.with_angles(candidate.angles + noise)
                yield fuse_rotations(candidate) if self.target.is_complex else candidate

    def _construct_candidates(
        self, previous_count: int, count: int, error: float
    ) -> Iterator[Circuit]:
        """Yield the staircases and exact loaders with gate counts in (previous_count, count]."""
        for m in range(2, max(self._count_required_qubits(0.1 * error), 2) + 1):
            if m > self.target.n_qubits or self.target.residuals[m] >= error:
                continue
            if previous_count < count_exact_gates(m) <= count and self._allows_exact_circuit(m):
                yield self._fit_exactly(m).circuit
            n_layers = count // (2 * m - 2)
            if n_layers * (2 * m - 2) > previous_count:
                amplitudes = self.target.get_state(m)
                chains = [list(range(m)), [qubit for qubit in self._snake_order[::-1] if qubit < m]]
                for chain in chains[: 1 if self._on_line or chains[0] == chains[1] else 2]:
                    staircases = build_staircases(amplitudes, chain, n_layers)
                    yield self._maximize_overlap(staircases, error)

    def _maximize_overlap(self, circuit: Circuit, error: float) -> Circuit:
        """Align the state with the target. The overlap converges faster than the cross-entropy."""
        optimizer = self._create_optimizer(circuit, Loss.OVERLAP, error)
        optimizer.run_evaluations(int(min(300, _WORK_BUDGET / 4 / _estimate_work(circuit))))
        return circuit.with_angles(optimizer.angles)

    def _run_successive_halving(
        self,
        circuits: Sequence[Circuit],
        expected_error: float,
        rounds: Sequence[tuple[int, int]],
        work_budget: float = _WORK_BUDGET,
    ) -> FittedCircuit:
        """Optimize ``circuits``, drop the worst after each round, and return the best."""
        n_requested = sum(min(n_kept, len(circuits)) * n_calls for n_kept, n_calls in rounds)
        budget_fraction = min(1.0, work_budget / (n_requested * max(map(_estimate_work, circuits))))
        candidates = [
            (circuit, self._create_optimizer(circuit, self.target.loss, expected_error))
            for circuit in circuits
        ]

        def compute_error(candidate: tuple[Circuit, BFGS]) -> float:
            circuit, optimizer = candidate
            return self.target.convert_loss(optimizer.value, circuit.n_qubits)

        for round_index, (n_kept, n_calls) in enumerate(rounds):
            if round_index:
                candidates = sorted(candidates, key=compute_error)[:n_kept]
            for _, optimizer in candidates:
                optimizer.run_evaluations(max(2, int(n_calls * budget_fraction)))
        circuit, optimizer = best = min(candidates, key=compute_error)
        return FittedCircuit(circuit.with_angles(optimizer.angles), compute_error(best))

    def _create_optimizer(self, circuit: Circuit, loss: Loss, expected_error: float) -> BFGS:
        """Start BFGS from the damped Fisher information, which is the Hessian at an exact fit."""
        simulator = self._create_simulator(circuit)
        n_angles = len(circuit.angles)
        inverse_hessian = np.eye(n_angles)
        if n_angles * 2**circuit.n_qubits <= _MAX_JACOBIAN_SIZE:
            jacobian = simulator.compute_shifted_states(circuit.angles, 0, n_angles)
            damping = 0.3 * max(min(expected_error, 1.0), MIN_ERROR) ** 0.5
            inverse_hessian = np.linalg.inv(jacobian @ jacobian.T + damping * inverse_hessian)
        weights = self._get_device_weights(simulator, circuit.n_qubits)
        if loss != self.target.loss:  # the overlap with the root of a distribution
            weights = OVERLAP_WEIGHT * simulator.backend.xp.sqrt(weights)
        return BFGS(simulator.create_objective(loss, weights), circuit.angles, inverse_hessian)

    def _create_simulator(self, circuit: Circuit) -> Simulator:
        real_circuit = embed_circuit(circuit) if self.target.is_complex else circuit
        return create_simulator(real_circuit, self._workspace)

    def _create_objective(self, circuit: Circuit) -> Objective:
        simulator = self._create_simulator(circuit)
        weights = self._get_device_weights(simulator, circuit.n_qubits)
        return simulator.create_objective(self.target.loss, weights)

    def _get_device_weights(self, simulator: Simulator, m: int) -> Array:
        if m not in self._device_weights:
            self._device_weights[m] = simulator.backend.to_device(self.target.get_weights(m))
        return self._device_weights[m]


def _drop_trailing_qubits(circuit: Circuit) -> Circuit:
    """Remove the qubits above the last one that has a CZ."""
    m = 1 + int(circuit.cz_pairs.max(initial=0))
    return Circuit.from_gates(m, [gate for gate in circuit.to_list() if gate[0] < m])


def _estimate_work(circuit: Circuit) -> float:
    """Return the work of one loss and gradient evaluation and its BFGS update."""
    if RZ in circuit.gates[:, 1]:
        circuit = embed_circuit(circuit)
    gate_work = (len(circuit.gates) + 30) * 2**circuit.n_qubits
    return float(_WORK_PER_CALL + gate_work + 3 * len(circuit.angles) ** 2)
