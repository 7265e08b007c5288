"""The validation and the outputs that the networks and the variational classifier share."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from ketfit._core.argmax import compute_row_argmax
from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.estimator import Estimator
from ketfit._core.memory import check_memory
from ketfit._core.validation import check_integer, check_not_masked, check_number
from ketfit.hardware.noise import DeviceNoise
from ketfit.neuron.core.optimizer import OptimizerOptions, TrainingHistory
from ketfit.neuron.core.shot_noise import check_shots
lazy from ketfit.hardware import Device

# scikit-learn evaluates the annotations of predict when a class is defined. An alias stays
# unevaluated, so Qiskit is not imported then.
type OptionalDevice = Device | None

# Any other dtype is converted to the first.
FLOAT_DTYPES = (np.float64, np.float32)
_UNLIMITED_SHOTS = 10**15


def resolve_shots(shots: int | None, noise: DeviceNoise | None) -> int | None:
    """Return ``shots``. Under ``noise``, None becomes so many that only device errors remain."""
    return _UNLIMITED_SHOTS if shots is None and noise is not None else shots


def check_optimizer_options(model: Any) -> OptimizerOptions:
    shots = check_shots("shots", model.shots)
    if model.train_shots != "same":
        shots = check_shots("train_shots", model.train_shots)
    return OptimizerOptions(
        shots=resolve_shots(shots, model.noise),
        learning_rate=check_number("learning_rate", model.learning_rate, 1e-9, 1),
        batch_size=check_integer("batch_size", model.batch_size),
        max_updates=check_integer("max_updates", model.max_updates),
        validation_fraction=check_number("validation_fraction", model.validation_fraction, 0, 0.5),
    )


def store_history(model: Any, history: TrainingHistory) -> None:
    model.loss_curve_ = history.loss_curve
    model.n_updates_ = history.n_updates
    model.converged_ = history.converged


def warn_if_unconverged(model: Any, stacklevel: int) -> None:
    if not model.converged_:
        warnings.warn(
            f"The loss did not converge within max_updates={model.max_updates:,}. Raise it.",
            ConvergenceWarning,
            stacklevel=stacklevel,
        )


def validate_labelled_table(
    model: Estimator, X: ArrayLike, y: ArrayLike
) -> tuple[FloatArray, GenericArray, GenericArray]:
    """Return the rows, the classes, and one-hot targets that omit the first of two classes."""
    check_not_masked("X", X)
    check_not_masked("y", y)
    rows, labels = validate_data(model, X, y, dtype=FLOAT_DTYPES)
    check_classification_targets(labels)
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}. Give at least two.")
    n_bytes = 9 * len(labels) * len(classes)
    check_memory(f"y with {len(classes):,} classes", n_bytes, "Use fewer classes or rows.")
    return rows, classes, codes[:, None] == np.arange(int(len(classes) == 2), len(classes))


def as_row_matrix(x: ArrayLike) -> ArrayLike:
    """Return one row as a table, which keeps the names of a series."""
    check_not_masked("x", x)
    if np.ndim(x) == 1:
        x = x.to_frame().T if hasattr(x, "to_frame") else np.asarray(x)[None]
    if np.ndim(x) == 2 and (n_rows := np.shape(x)[0]) != 1:
        raise ValueError(f"x must be one row, got {n_rows:,}.")
    return x


def compute_softmax(outputs: FloatArray) -> FloatArray:
    """Return probabilities (rows, classes). ``outputs`` (outputs, rows) may be overwritten."""
    softmax = _as_logits(outputs)
    softmax -= softmax.max(axis=0)
    np.exp(softmax, out=softmax)
    softmax *= 1 / softmax.sum(axis=0)
    return softmax.T


def select_classes(outputs: FloatArray, classes: GenericArray) -> GenericArray:
    """Return each row's most probable class, for ``outputs`` of shape (outputs, rows)."""
    return np.asarray(classes.take(compute_row_argmax(_as_logits(outputs).T)))


def _as_logits(outputs: FloatArray) -> FloatArray:
    return np.concatenate([0 * outputs, outputs]) if len(outputs) == 1 else outputs
