"""The stopping rules of one optimization, and the record of its progress."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ketfit._core.parallel.distributed import Cancellation
from ketfit.markov.core.encoding.sequences import EncodedSequences

# The values of ``stop_reason_``.
CONVERGED = "converged"
HELD_OUT = "held-out"
MAX_ITER = "max_iter"
STALLED = "stalled"

_CONVERGENCE_WINDOW = 3
_N_ITER_NO_CHANGE = 15


@dataclass(frozen=True)
class TrainingTask:
    """The data and the limits of one optimization."""

    data: EncodedSequences
    validation_data: EncodedSequences | None
    max_iter: int
    tol: float
    n_threads: int
    cancellation: Cancellation = field(default_factory=Cancellation)


class Monitor[Parameters]:
    """Records an optimization, keeps its best parameters, and decides when and why it stops."""

    best_parameters: Parameters

    def __init__(
        self,
        task: TrainingTask,
        compute_score: Callable[[Parameters, EncodedSequences, int], float],
    ) -> None:
        self._task = task
        self._compute_score = compute_score
        self._best_iteration = 0
        self.history: list[float] = []
        self.validation_history: list[float] = []
        # It stays STALLED if the optimizer ends before any rule applies.
        self.stop_reason = STALLED

    def record_iteration(self, objective: float, parameters: Parameters) -> bool:
        """Record the objective per symbol at ``parameters``, and return whether to stop."""
        task = self._task
        self.history.append(objective)
        scores = self.history
        if task.validation_data is not None:
            scores = self.validation_history
            scores.append(self._compute_score(parameters, task.validation_data, task.n_threads))
        iteration = len(scores) - 1
        if not iteration or scores[-1] > scores[self._best_iteration]:
            self.best_parameters = parameters
            self._best_iteration = iteration
        # The range and not the gain, because a decreasing objective has not converged.
        recent = self.history[-1 - _CONVERGENCE_WINDOW :]
        is_overfitting = iteration - self._best_iteration >= _N_ITER_NO_CHANGE
        if iteration >= _CONVERGENCE_WINDOW and max(recent) - min(recent) < task.tol:
            self.stop_reason = CONVERGED
        elif task.validation_data is not None and is_overfitting:
            self.stop_reason = HELD_OUT
        elif iteration >= task.max_iter or task.cancellation.is_set():
            self.stop_reason = MAX_ITER
        return self.stop_reason != STALLED
