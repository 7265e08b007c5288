"""Reservoirs whose dynamics can be trained by gradient, and the training of their weights."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterError
from ketfit._core.memory import check_memory
from ketfit._core.parallel.threads import ThreadPool, limit_threads, resolve_n_jobs
from ketfit._core.progress import ProgressCallback, ignore_progress
from ketfit._core.rng import create_rng
from ketfit.reservoir.core.hamiltonians import as_finite_parameter
from ketfit.reservoir.core.scaling import (
    InputScaling,
    check_input_range,
    resolve_bounds,
    widen_for_drift,
)
from ketfit.reservoir.core.sequences import Sequences
from ketfit.reservoir.core.training.differentiable import DifferentiableReservoir, TrainedWeights
from ketfit.reservoir.core.training.loss import ShotAwareLoss
from ketfit.reservoir.core.training.optimizer import (
    MAX_VALIDATION_BATCHES,
    History,
    Trainer,
    TrainingSettings,
)
from ketfit.reservoir.core.training.windows import TrainingData
from ketfit.reservoir.estimators.base import SimulatedReservoir, clone_with_seed

_TRAINING_STREAM = 2
_MIN_TRAINING_SAMPLES = 8


class TrainableReservoir(SimulatedReservoir):
    """A quantum reservoir whose parameter ``weights`` replaces its randomly sampled values."""

    weights: TrainedWeights | None
    shots: int | None
    input_range: ArrayLike | None
    input_range_: FloatArray

    @abstractmethod
    def _build_differentiable(self) -> DifferentiableReservoir:
        """Return the fitted reservoir as a function of its weights, or raise ``ParameterError``."""

    def _resolve_bounds(self, sequences: Sequences) -> FloatArray:
        """Return ``input_range``, or else the range that training learned, or else learn one."""
        steps = sequences.steps
        if self.weights is None or self.input_range is not None:
            bounds = resolve_bounds(steps, self.input_range)
            may_continue = self.input_range is None and len(sequences.lengths) == 1
            return widen_for_drift(bounds, steps) if may_continue else bounds
        bounds = np.array(self.weights["input_range"], float)
        if bounds.shape != (2, steps.shape[1]):
            raise ParameterError(
                f"weights were trained on {bounds.shape[-1]} channel(s), but X has "
                f"{steps.shape[1]}. Set weights=None, and train again.",
                "weights",
            )
        return bounds


class TrainedReservoir[R: TrainableReservoir](NamedTuple):
    reservoir: R  # unfitted, with ``weights``
    history: History


def check_weights(weights: object) -> None:
    """Require None, or a ``TrainedWeights`` with finite values."""
    if weights is None:
        return
    if not isinstance(weights, Mapping) or set(weights) != {"values", "input_range"}:
        raise ParameterError(
            "weights must be None or a dict with the keys 'values' and 'input_range', as "
            f"train_reservoir sets it, got a {type(weights).__name__}.",
            "weights",
        )
    as_finite_parameter("weights", weights["values"])
    check_input_range(weights["input_range"])


def resolve_weights(weights: TrainedWeights, shape: tuple[int, int]) -> FloatArray:
    """Return a copy of the values, which must have ``shape`` (copies, weights of one copy)."""
    values = np.array(weights["values"], float)
    if values.shape != shape:
        raise ParameterError(
            f"weights has values of shape {values.shape}, but this reservoir has {shape[0]} "
            f"copies of {shape[1]} weights. Set weights=None, and train again.",
            "weights",
        )
    return values


def train_weights[R: TrainableReservoir](
    reservoir: R,
    sequences: Sequences,
    targets: FloatArray,
    settings: TrainingSettings,
    seed: int,
    *,
    covariates: FloatArray | None = None,
    n_segments: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> TrainedReservoir[R]:
    """Train a clone of ``reservoir``, starting from its ``weights`` if it has any.

    ``targets`` and ``covariates``, the exact regressors beside the features, have one row per step.
    With ``n_segments`` they have one per sequence, whose features are pooled as in the classifier.
    """
    fitted = clone_with_seed(reservoir, seed).fit(sequences.restore_inputs())
    differentiable = fitted._build_differentiable()
    targets = targets.reshape(len(targets), -1)
    if not np.ptp(targets, axis=0).any():
        raise ValueError("y is constant, so there is nothing to train for. Pass varying targets.")
    data = TrainingData(
        InputScaling(fitted.input_range_, "clip")(sequences.steps),
        sequences.lengths,
        _standardize_columns(targets),
        np.empty((len(targets), 0)) if covariates is None else _standardize_columns(covariates),
        n_segments,
    )
    rng = create_rng(seed, _TRAINING_STREAM)
    batch_steps = settings.resolve_batch_steps(len(data.inputs))
    split = data.split_windows(settings.validation_fraction, settings.washout, batch_steps, rng)
    starts, first_rows, stops = split.training.T
    n_samples = len(stops) if n_segments else int(np.sum(stops - first_rows))
    if n_samples < _MIN_TRAINING_SAMPLES:
        unit = "sequences" if n_segments else "steps"
        raise ValueError(
            f"Training needs at least {_MIN_TRAINING_SAMPLES} {unit} beside the washout and the "
            f"validation data, got {n_samples}. Pass more data."
        )
    batch_size = data.count_batch_windows(split.training, batch_steps)
    n_rows = np.max(stops - starts) * min(len(stops), MAX_VALIDATION_BATCHES * batch_size)
    check_memory(
        f"A training batch of {n_rows:,} steps",
        float(n_rows) * len(differentiable.initial_weights) * differentiable.bytes_per_step,
        "Lower batch_steps, or use shorter sequences, fewer copies or fewer qubits.",
    )
    with closing(ThreadPool(resolve_n_jobs(fitted.n_jobs))) as pool, limit_threads(1):
        loss = ShotAwareLoss(differentiable, fitted.shots, pool)
        values, history = Trainer(differentiable, loss, data, settings, rng, progress).train(split)
    weights = TrainedWeights(values=values, input_range=fitted.input_range_)
    return TrainedReservoir(clone(fitted).set_params(weights=weights), history)


def _standardize_columns(values: FloatArray) -> FloatArray:
    """Return columns with zero mean and unit variance. A constant column becomes zero."""
    # Scaling by the magnitude first keeps the squares from overflowing.
    scaled = values / np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
    scaled -= scaled.mean(axis=0)
    deviations = scaled.std(axis=0)
    return np.asarray(scaled / np.where(deviations > 1e-14, deviations, np.inf))
