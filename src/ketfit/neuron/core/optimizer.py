"""Adam with early stopping, for the networks and the variational classifier.

The loss is averaged over stages whose length grows with the run. When the stages or the validation
rows stop improving, the learning rate decays linearly to 0 while all rows are trained on.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ketfit._core.adam import take_adam_step
from ketfit._core.arrays import FloatArray, GenericArray, IntArray, as_read_only
from ketfit.neuron.core import training_kernels as kernels
from ketfit.neuron.core.network import compute_standardization

_MIN_STAGE_UPDATES = 40
# The lengths of a stage and of the final decay, as fractions of the updates before them.
_STAGE_FRACTION = 0.25
_DECAY_FRACTION = 0.5
# Over this many stages, the loss must fall by a relative and an absolute tolerance. The absolute
# one is per length of the first stage, so it grows with the run.
_PLATEAU_STAGES = 3
_RELATIVE_TOLERANCE = 0.02
_ABSOLUTE_TOLERANCE = 3e-4
_MAX_STAGES_NO_CHANGE = 4
# The best checkpoint is restored if the validation loss exceeds its loss by this factor.
_OVERFITTING_RATIO = 1.1
_MIN_VALIDATION_ROWS = 10
_MAX_VALIDATION_ROWS = 2000
_NOISE_POOL_SIZE = 2**14


@dataclass(frozen=True)
class OptimizerOptions:
    """The estimator parameters of the same names. ``shots`` are those simulated in training."""

    shots: int | None
    learning_rate: float
    batch_size: int
    max_updates: int
    validation_fraction: float


@dataclass(frozen=True)
class TrainingHistory:
    loss_curve: list[float]
    n_updates: int
    converged: bool


class Optimizer(ABC):
    """The training data, and the state of Adam. A subclass defines the model.

    The rows of ``state`` are the flattened parameters, their gradient and Adam's two moments. The
    parameters are the model's, and then the output head: a log scale and an offset.
    """

    def __init__(
        self,
        X: FloatArray,
        targets: GenericArray,
        options: OptimizerOptions,
        rng: np.random.Generator,
        *,
        classify: bool,
    ) -> None:
        self._options = options
        self._rng = rng
        self._table = as_read_only(np.ascontiguousarray(X))
        self.input_mean, self.input_deviations = compute_standardization("X", self._table)
        if classify:
            # Each row's class, or -1 for the first of two classes, which has no output.
            self._targets = np.where(targets.any(axis=1), targets.argmax(axis=1), -1)
            self._compute_loss = kernels.compute_cross_entropy
        else:
            self._targets = as_read_only(targets.copy())
            self._compute_loss = kernels.compute_squared_error
        self._initial_head = np.outer([np.log(4 if classify else 2), 0], np.ones(targets.shape[1]))
        self._n_updates = 0

    @abstractmethod
    def compute_gradient(self, rows: IntArray) -> float:
        """Return the loss on ``rows``, and write its gradient to ``state[1]``."""

    def minimize_loss(self) -> TrainingHistory:
        rows = self._rng.permutation(len(self._table))
        losses, converged, n_effective_updates = self._train_to_plateau(rows)
        n_decay_updates = max(1, int(_DECAY_FRACTION * n_effective_updates))
        rates = np.linspace(self._options.learning_rate, 0, n_decay_updates, endpoint=False)
        losses.append(self._run_stage(self._iterate_batches(rows), rates))
        return TrainingHistory(losses, self._n_updates, converged)

    def _initialize_state(self, parameters: Sequence[FloatArray], max_width: int) -> None:
        """``max_width`` is the most values per row that ``_add_noise`` is called with."""
        initial = [*parameters, self._initial_head]
        self.state = np.zeros((4, sum(array.size for array in initial)))
        self.state[0] = np.concatenate([array.ravel() for array in initial])
        self.parameters = _split_like(self.state[0], initial)
        self._gradients = _split_like(self.state[1], initial)
        if self._options.shots is not None:
            # Binomial sampling would dominate the time. Training adds normal noise of the same
            # variance instead, which it reads from a random offset in this pool.
            max_rows = min(max(self._options.batch_size, _MAX_VALIDATION_ROWS), len(self._table))
            pool = self._rng.standard_normal(_NOISE_POOL_SIZE + max_rows * max_width)
            self._noise_pool = pool / np.sqrt(self._options.shots)

    def _add_noise(self, values: FloatArray, shot_variances: FloatArray, residual: float) -> None:
        """Add noise of variance ``shot_variances`` / shots + ``residual``^2, in place."""
        assert self._options.shots is not None
        if residual:
            shot_variances = shot_variances + self._options.shots * residual**2
        noise = self._noise_pool[int(self._rng.random() * _NOISE_POOL_SIZE) :]
        kernels.add_noise(values.ravel(), shot_variances.ravel(), noise)

    def _backward_loss(self, values: FloatArray, rows: IntArray) -> float:
        """Return the loss of the head's inputs ``values``, and overwrite them with its gradient."""
        head = self.parameters[-1]
        output_gradient = np.empty(values.shape)
        loss = self._compute_loss(values, head, self._targets, rows, output_gradient)
        kernels.backward_head(output_gradient, values, head, self._gradients[-1])
        return float(loss)

    def _train_to_plateau(self, rows: IntArray) -> tuple[list[float], bool, int]:
        """Train at the constant rate.

        Returns each stage's loss, whether training converged, and the number of updates behind
        the final state, which is lower than the number run if a checkpoint was restored.
        """
        options = self._options
        n_validation_rows = min(int(options.validation_fraction * len(rows)), _MAX_VALIDATION_ROWS)
        if n_validation_rows < _MIN_VALIDATION_ROWS:
            n_validation_rows = 0
        batches = self._iterate_batches(rows[n_validation_rows:])
        max_updates = int(options.max_updates / (1 + _DECAY_FRACTION))
        first_stage_updates = max(_MIN_STAGE_UPDATES, int(np.sqrt(len(rows))))
        losses: list[float] = []
        converged = False
        validation_loss = 0.0
        checkpoint = _Checkpoint(np.inf, self.state, 0)
        n_stages_no_change = 0
        while not converged and self._n_updates < max_updates:
            n_updates = max(first_stage_updates, int(_STAGE_FRACTION * self._n_updates))
            n_updates = min(n_updates, max_updates - self._n_updates)
            loss = self._run_stage(batches, np.full(n_updates, options.learning_rate))
            if len(losses) >= _PLATEAU_STAGES:
                tolerance = _ABSOLUTE_TOLERANCE * self._n_updates / first_stage_updates
                converged = loss + tolerance > (1 - _RELATIVE_TOLERANCE) * losses[-_PLATEAU_STAGES]
            losses.append(loss)
            if n_validation_rows:
                validation_loss = self.compute_gradient(rows[:n_validation_rows])
                n_stages_no_change += 1
                if validation_loss < checkpoint.loss:
                    checkpoint = _Checkpoint(validation_loss, self.state.copy(), self._n_updates)
                    n_stages_no_change = 0
                converged |= n_stages_no_change >= _MAX_STAGES_NO_CHANGE
        if validation_loss > _OVERFITTING_RATIO * checkpoint.loss:
            self.state[:] = checkpoint.state
            return losses, converged, checkpoint.n_updates
        return losses, converged, self._n_updates

    def _run_stage(self, batches: Iterator[IntArray], rates: FloatArray) -> float:
        """Take one step at each learning rate, and return the mean loss."""
        total_loss = 0.0
        for rate in rates.tolist():
            total_loss += self.compute_gradient(next(batches))
            self._n_updates += 1
            take_adam_step(self.state, rate, self._n_updates)
        return total_loss / len(rates)

    def _iterate_batches(self, rows: IntArray) -> Iterator[IntArray]:
        """Yield batches of nearly equal size without end, shuffled in each epoch."""
        n_batches = -(-len(rows) // self._options.batch_size)
        boundaries = (np.arange(n_batches + 1) * len(rows) // n_batches).tolist()
        while True:
            order = self._rng.permutation(rows)
            yield from (order[start:stop] for start, stop in pairwise(boundaries))


@dataclass(frozen=True)
class _Checkpoint:
    loss: float
    state: FloatArray
    n_updates: int


def _split_like(flat: FloatArray, templates: Sequence[FloatArray]) -> list[FloatArray]:
    """Return consecutive views of ``flat`` with the shapes of ``templates``."""
    chunks = np.split(flat, np.cumsum([template.size for template in templates[:-1]]))
    return [chunk.reshape(array.shape) for chunk, array in zip(chunks, templates, strict=True)]
