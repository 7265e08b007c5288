"""Two optimizers of Kraus operators: L-BFGS through the polar factor, and Cayley descent.

Both parametrize the initial state as rho_0 = B B† / tr(B B†), and call B its root.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from ketfit._core.arrays import ComplexArray, FloatArray, IntArray
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.core.kraus import Operators, conjugate_transpose
from ketfit.markov.core.training.likelihood import (
    compute_log_likelihood,
    compute_value_and_gradient,
)
from ketfit.markov.core.training.minibatches import (
    ITERATIONS_AFTER_WARM_UP,
    WARM_UP_WINDOW,
    create_minibatches,
)
from ketfit.markov.core.training.monitor import CONVERGED, STALLED, Monitor, TrainingTask
from ketfit.markov.core.training.stiefel import (
    compute_polar_factor,
    project_to_stiefel,
    take_cayley_step,
    truncate_kraus_rank,
)

# SciPy's first trial step has length 1 in its own variables, too far for a nearly fitted model.
_FIRST_STEP_LENGTH = 0.1
_WARM_UP_BATCH_STEPS = 4000
_MAX_WARM_UP_UPDATES = 200
_CAYLEY_WINDOW = 300
_CAYLEY_BATCH_STEPS = 6000


class _Evaluation(NamedTuple):
    """The objective per symbol at ``operators``, and its derivatives by conj(K) and conj(B)."""

    objective: float
    kraus_gradient: ComplexArray
    root_gradient: ComplexArray
    operators: Operators


@dataclass(frozen=True)
class _QuantumLearner:
    n_states: int
    n_kraus: int
    links: IntArray
    smoothing: float

    def compute_score(self, parameters: Operators, data: EncodedSequences, n_threads: int) -> float:
        return compute_log_likelihood(parameters, data, n_threads) / data.n_observed

    def _initialize_operators(
        self, data: EncodedSequences, n_kraus: int, rng: np.random.Generator
    ) -> Operators:
        """Return Gaussian operators scaled to the symbols' frequencies, and a mixed state."""
        d = self.n_states
        n_blocks = int(self.links.max()) + 1
        gaussian = rng.normal(size=(data.n_symbols, len(self.links), n_kraus, d, 2 * d)).view(
            complex
        )
        gaussian *= np.sqrt(data.count_symbols() + 1).reshape(-1, 1, 1, 1, 1)
        mixed = np.tile(np.eye(d) / (n_blocks * d), (n_blocks, 1, 1)).astype(np.complex128)
        return Operators(project_to_stiefel(gaussian, self.links), self.links, mixed)

    def _reproject_best(self, monitor: Monitor[Operators]) -> None:
        """Remove the rounding error that has accumulated in the trace constraint."""
        best = monitor.best_parameters
        monitor.best_parameters = best._replace(kraus=project_to_stiefel(best.kraus, self.links))

    def _evaluate_objective(
        self, kraus: ComplexArray, root: ComplexArray, data: EncodedSequences, n_threads: int
    ) -> _Evaluation:
        """Add to the log-likelihood a weak prior that keeps every symbol and state possible."""
        root_norm = float(np.vdot(root, root).real)
        operators = Operators(kraus, self.links, root @ conjugate_transpose(root) / root_norm)
        log_likelihood, kraus_gradient, state_gradient = compute_value_and_gradient(
            operators, data, n_threads
        )
        flattened = kraus.reshape(len(kraus), -1)
        symbol_norms = np.vecdot(flattened, flattened).real.reshape(-1, 1, 1, 1, 1)
        log_prior = np.log(symbol_norms).sum() + np.linalg.slogdet(operators.initial)[1].sum()
        kraus_gradient += self.smoothing / symbol_norms * kraus
        radial_derivative = np.vdot(operators.initial, state_gradient).real
        radial_derivative += self.smoothing * len(root) * self.n_states
        root_gradient = (state_gradient @ root - radial_derivative * root) / root_norm
        root_gradient += self.smoothing * conjugate_transpose(np.linalg.inv(root))
        return _Evaluation(
            (log_likelihood + self.smoothing * log_prior) / data.n_observed,
            kraus_gradient / data.n_observed,
            root_gradient / data.n_observed,
            operators,
        )


@dataclass(frozen=True)
class LbfgsLearner(_QuantumLearner):
    """L-BFGS on unconstrained matrices, whose polar factor is the Kraus operators."""

    def run_restart(
        self, task: TrainingTask, full_data: EncodedSequences, rng: np.random.Generator
    ) -> Operators:
        """Fit with an extra operator, which turns most local optima into saddles, then drop it."""
        n_extra = int(self.n_kraus < self.n_states**2)
        operators = self._initialize_operators(full_data, self.n_kraus + n_extra, rng)
        # With ample data, the warm-up finds the basin and L-BFGS only refines.
        if task.validation_data is None and full_data is not task.data:
            warm = self._run_warm_up(operators, full_data, rng)
            if self.compute_score(warm, task.data, 1) > self.compute_score(operators, task.data, 1):
                operators = warm
                task = replace(task, max_iter=min(task.max_iter, ITERATIONS_AFTER_WARM_UP))
        if n_extra:
            operators = self.optimize_parameters(operators, task, rng).best_parameters
            truncated = truncate_kraus_rank(operators.kraus, self.links, self.n_kraus)
            operators = operators._replace(kraus=truncated)
        return self.optimize_parameters(operators, task, rng).best_parameters

    def _run_warm_up(
        self, operators: Operators, data: EncodedSequences, rng: np.random.Generator
    ) -> Operators:
        """Iterate the fixed point K <- polar(gradient), with momentum, on minibatches.

        Its noise escapes plateaus on which L-BFGS would stop. On some processes it diverges from
        the optimum, so the caller checks the result.
        """
        # The plateau is longer for a larger state.
        n_updates = min(_MAX_WARM_UP_UPDATES, 13 * operators.initial.size)
        batches = create_minibatches(data, WARM_UP_WINDOW, _WARM_UP_BATCH_STEPS, n_updates, rng)
        velocity = np.zeros_like(operators.kraus)
        for update in range(n_updates):
            batch = batches[update % len(batches)]
            gradient = compute_value_and_gradient(operators, batch)[1]
            # Damping keeps full rank, and preserves the symbols that the batch lacks.
            damping = 0.02 * batch.n_observed / operators.initial[:, 0].size
            target = compute_polar_factor(gradient + damping * operators.kraus, self.links)[0]
            velocity = 0.9 * velocity + target - operators.kraus
            step_size = min(1, 5 * (1 - update / n_updates))
            kraus = compute_polar_factor(operators.kraus + step_size * velocity, self.links)[0]
            operators = operators._replace(kraus=kraus)
        return operators

    def optimize_parameters(
        self, parameters: Operators, task: TrainingTask, rng: np.random.Generator
    ) -> Monitor[Operators]:
        monitor = Monitor(task, self.compute_score)
        kraus_size = parameters.kraus.size
        root = np.linalg.cholesky(parameters.initial)
        # Only the start of each sequence informs the initial state, so it needs longer steps.
        n_starts = len(task.data.lengths) + self.smoothing * len(root) * self.n_states
        root_scale = math.sqrt(task.data.n_observed / (n_starts * len(root) * self.n_states))
        scales = _FIRST_STEP_LENGTH * np.repeat([1, root_scale], [kraus_size, root.size])
        latest: _Evaluation | None = None

        def compute_loss(variables: FloatArray) -> tuple[float, FloatArray]:
            nonlocal latest
            unconstrained = variables.view(complex) * scales
            kraus, backpropagate_gradient = compute_polar_factor(
                unconstrained[:kraus_size].reshape(parameters.kraus.shape), self.links
            )
            latest = self._evaluate_objective(
                kraus, unconstrained[kraus_size:].reshape(root.shape), task.data, task.n_threads
            )
            if not monitor.history:
                monitor.record_iteration(latest.objective, latest.operators)
            kraus_gradient = backpropagate_gradient(latest.kraus_gradient)
            gradient = np.concatenate([kraus_gradient.ravel(), latest.root_gradient.ravel()])
            return -latest.objective, (-2 * scales * gradient).view(float)

        def record_iteration(_: FloatArray) -> None:
            if latest and monitor.record_iteration(latest.objective, latest.operators):
                raise StopIteration

        start = np.concatenate([parameters.kraus.ravel(), root.ravel()]) / scales
        result = minimize(
            compute_loss,
            start.view(float),
            method="L-BFGS-B",
            jac=True,
            callback=record_iteration,
            options={
                "maxiter": task.max_iter + 1,
                "maxfun": 10**9,
                "ftol": 0,
                "gtol": 1e-12,
                "maxcor": 20,
            },
        )
        # SciPy also stops when its line search fails, which is convergence only at zero gradient.
        if monitor.stop_reason == STALLED and np.abs(result.jac).max() < 1e-6:
            monitor.stop_reason = CONVERGED
        self._reproject_best(monitor)
        return monitor


@dataclass(frozen=True)
class CayleyLearner(_QuantumLearner):
    """Descent on the Stiefel manifold with momentum, on minibatches (Adhikary et al., 2020)."""

    learning_rate: float
    decay: float
    momentum: float

    def run_restart(
        self, task: TrainingTask, full_data: EncodedSequences, rng: np.random.Generator
    ) -> Operators:
        operators = self._initialize_operators(task.data, self.n_kraus, rng)
        return self.optimize_parameters(operators, task, rng).best_parameters

    def optimize_parameters(
        self, parameters: Operators, task: TrainingTask, rng: np.random.Generator
    ) -> Monitor[Operators]:
        """An iteration is one epoch. The root is a unit vector, so it takes Cayley steps too."""
        monitor = Monitor(task, self.compute_score)
        batches = create_minibatches(task.data, _CAYLEY_WINDOW, _CAYLEY_BATCH_STEPS, None, rng)
        kraus = parameters.kraus.copy()
        root = np.linalg.cholesky(parameters.initial)
        kraus_velocity = np.zeros_like(kraus)
        root_velocity = np.zeros_like(root)
        step_size = self.learning_rate
        while not monitor.record_iteration(
            self.compute_score(parameters, task.data, task.n_threads), parameters
        ):
            for index in rng.permutation(len(batches)):
                evaluation = self._evaluate_objective(kraus, root, batches[index], task.n_threads)
                kraus_descent = self._update_velocity(kraus_velocity, evaluation.kraus_gradient)
                root_descent = self._update_velocity(root_velocity, evaluation.root_gradient)
                for block in range(len(root)):
                    outgoing = np.s_[:, self.links[:, 0] == block]
                    kraus[outgoing] = _step_stacked(
                        kraus[outgoing], kraus_descent[outgoing], self.n_states, step_size
                    )
                root = _step_stacked(root, root_descent, 1, step_size)
                step_size *= self.decay
            parameters = Operators(kraus.copy(), self.links, root @ conjugate_transpose(root))
        self._reproject_best(monitor)
        return monitor

    def _update_velocity(self, velocity: ComplexArray, gradient: ComplexArray) -> ComplexArray:
        """Mix the unit descent direction into ``velocity``, and return that at unit norm."""
        velocity *= self.momentum
        velocity -= (1 - self.momentum) * gradient / (np.linalg.norm(gradient) or 1.0)
        return velocity / (np.linalg.norm(velocity) or 1.0)


def _step_stacked(
    point: ComplexArray, descent: ComplexArray, n_columns: int, step_size: float
) -> ComplexArray:
    """Take a Cayley step on ``point`` viewed as an isometry with ``n_columns`` columns."""
    stacked = point.reshape(-1, n_columns)
    return take_cayley_step(stacked, descent.reshape(stacked.shape), step_size).reshape(point.shape)
