"""A tensor train's circuit for a dense grid, where the default budget is too small."""

from functools import cached_property

from ketfit._core.arrays import FloatArray
from ketfit._core.parallel.threads import limit_threads
from ketfit.loading.core.discretization.targets import Target
from ketfit.loading.core.tensor_train.divergence import (
    DenseTarget,
    TrainTarget,
    measure_dense_errors,
)
from ketfit.loading.core.tensor_train.selection import (
    DEFAULT_TOL_PER_VARIABLE,
    TrainFit,
    list_truncations,
)
from ketfit.loading.core.tensor_train.synthesis import build_train_circuit
from ketfit.loading.core.tensor_train.truncation import MAX_TRAIN_GATES, TruncationPlanner
from ketfit.loading.estimators.mixtures import fit_bin_mixture

# In nats. A smaller gain does not justify exceeding the default budget.
_MIN_GAIN = 0.02
# Up to this many qubits the search is cheap, and always runs.
_MAX_CHEAP_QUBITS = 12
# If a train loses more nats than this within the budget, the search loses well over _MIN_GAIN.
_MAX_SEARCHED_ERROR = 0.2
# Fewer samples per variable show no dependence that is worth a long circuit.
_MIN_SAMPLES_PER_VARIABLE = 10


class DenseAlternative:
    """The train of an exact ``target``, or of a mixture that is fitted to its ``samples``."""

    def __init__(
        self, target: Target, samples: FloatArray | None, weights: FloatArray | None
    ) -> None:
        self._target = target
        self._samples = samples
        self._weights = weights
        n_variables = len(target.grid.qubits)
        self._tol = DEFAULT_TOL_PER_VARIABLE * n_variables
        self._is_applicable = (
            target.n_samples is None or target.n_samples >= _MIN_SAMPLES_PER_VARIABLE * n_variables
        )

    def makes_search_unnecessary(self, budget: int) -> bool:
        """Return whether ``budget`` is far too small for a target that the train represents."""
        if sum(self._target.grid.qubits) <= _MAX_CHEAP_QUBITS or not self._is_applicable:
            return False
        target = self._train_target[0]
        with limit_threads(1):
            planner = TruncationPlanner(target.train, budget)
            model = planner.truncate_train(int(planner.gate_counts[-1]))
            error = target.measure_errors(model).relative_entropy
            return error > _MAX_SEARCHED_ERROR and self._is_represented()

    def improves_on(self, relative_entropy: float) -> bool:
        """Return whether the train is clearly nearer to the target than ``relative_entropy``."""
        max_error = relative_entropy - _MIN_GAIN
        if max_error <= 0 or not self._is_applicable:
            return False
        with limit_threads(1):
            if not self._is_represented():
                return False
        return self.result[0].error + self._train_target[1] < max_error

    @cached_property
    def result(self) -> tuple[TrainFit, float]:
        """The fit and its fidelity, with errors from the dense target."""
        with limit_threads(1):
            path = list_truncations(self._train_target[0], MAX_TRAIN_GATES, self._tol)
            errors = [measure_dense_errors(self._target.probabilities, model) for model, _ in path]
            rows = [(row[0], *error[:2]) for (_, row), error in zip(path, errors, strict=True)]
            model = path[-1][0]
            return TrainFit(build_train_circuit(model), model, rows), errors[-1].fidelity

    @cached_property
    def _train_target(self) -> tuple[TrainTarget, float]:
        """The target, and Akaike's correction for scoring it on its own training samples."""
        grid = self._target.grid
        with limit_threads(1):
            if self._samples is None:
                return DenseTarget(self._target), 0.0
            mixture, n_samples, _ = fit_bin_mixture(grid, self._samples, self._weights)
            target = mixture.create_target(grid.qubits, self._tol / 20)
            return target, mixture.n_parameters / n_samples

    def _is_represented(self) -> bool:
        """Return whether the ranks suffice, which they do not for weights without structure."""
        target = self._train_target[0]
        return target.measure_errors(target.train).relative_entropy < _MIN_GAIN
