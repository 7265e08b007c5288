"""Trained recurrent networks."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from ketfit._core.arrays import FloatArray
from ketfit._core.estimator import (
    Columns,
    Estimator,
    PredictionRequest,
    build_prediction_columns,
    check_input_features,
)
from ketfit._core.memory import check_memory
from ketfit._core.parallel.threads import limit_threads
from ketfit._core.rng import RandomState, check_random_state, create_rng, resolve_seed
from ketfit._core.schema import Validator
from ketfit._core.validation import check_choice, check_integer, check_number
from ketfit.reservoir.core.recurrent.cells import CELLS, LSTM
from ketfit.reservoir.core.recurrent.network import create_network, pack_weights, run_network
from ketfit.reservoir.core.recurrent.training import TrainingData, train_network
from ketfit.reservoir.core.sequences import (
    SequenceOutput,
    Sequences,
    SequencesLike,
    as_sequences,
    as_states,
    as_targets,
)
from ketfit.reservoir.estimators.base import check_sequences
from ketfit.reservoir.estimators.regressor import check_washout
from ketfit.reservoir.invariants.readouts import check_recurrent_regressor

_MAX_PREDICTION_BATCH = 32
_MAX_WASHOUT = 50


class RecurrentRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """An RNN, LSTM or GRU with a linear output, mapping input sequences to target sequences.

    The sequences are split into chunks, which are trained as one batch on consecutive windows. The
    state is carried from one window into the next, and the gradient is not. Adam trains the cell,
    and the output layer is solved by least squares. It takes the same shapes as
    :class:`ReservoirRegressor`.

    Parameters
    ----------
    cell : {"rnn", "lstm", "gru"}
    n_units : int
    window : int
        Steps of each chunk in one update. It must exceed the longest dependency to be learned.
    n_epochs : int or None
        None gives about 5,000 updates, in 10 to 2,000 epochs.
    batch_size : int
        Chunks in one update, or fewer if they would be shorter than about 40 steps.
    learning_rate : float
        The initial rate, which cosine annealing reduces to zero.
    validation_fraction : float
        If above 0, this fraction at the end of each sequence is held out. It selects the epoch that
        is kept and the output layer's ridge penalty. Training stops after a third of the epochs,
        and at least 30, without a lower error on it.
    washout : int or "auto"
        Steps at the start of each sequence that are excluded from the loss. "auto" is a tenth of a
        single sequence, up to 50 steps, and 0 for several sequences, whose start can be learned.
    random_state : int, Generator or None

    Attributes
    ----------
    weights_ : dict of arrays, named as in PyTorch
    loss_curve_, validation_curve_ : list of float
        The mean squared error of each epoch, in the targets' units.

    Examples
    --------
    >>> u = np.sin(np.arange(200) / 3)
    >>> model = RecurrentRegressor("gru", n_epochs=100, random_state=0).fit(u, np.roll(u, 2))
    >>> model.loss_curve_[-1] < model.loss_curve_[0] / 10
    True
    """

    def __init__(
        self,
        cell: str = "lstm",
        n_units: int = 10,
        *,
        window: int = 100,
        n_epochs: int | None = None,
        batch_size: int = 16,
        learning_rate: float = 0.02,
        validation_fraction: float = 0.1,
        washout: int | str = "auto",
        random_state: RandomState = None,
    ) -> None:
        self.cell = cell
        self.n_units = n_units
        self.window = window
        self.n_epochs = n_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.validation_fraction = validation_fraction
        self.washout = washout
        self.random_state = random_state

    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for an invalid parameter."""
        check_choice("cell", self.cell, CELLS)
        check_integer("n_units", self.n_units, maximum=10_000)
        for name in ("window", "batch_size"):
            check_integer(name, getattr(self, name))
        if self.n_epochs is not None:
            check_integer("n_epochs", self.n_epochs)
        check_washout(self.washout)
        check_number("learning_rate", self.learning_rate, 0, 10)
        check_number("validation_fraction", self.validation_fraction, 0, 0.9)
        check_random_state(self.random_state)

    def fit(self, X: SequencesLike, y: SequencesLike) -> Self:
        """Train on one sequence or several. ``y`` has a value, or a row, for each step of ``X``."""
        self.validate_parameters()
        sequences = as_sequences("X", X)
        targets = as_targets(y, sequences)
        check_memory(
            f"Training n_units={self.n_units:,}",
            200.0 * self.n_units * (self.n_units + sequences.n_channels),
            "Lower n_units.",
        )
        input_scaling = _compute_scaling(sequences.steps)
        target_scaling = _compute_scaling(targets)
        n_training_steps = np.ceil(sequences.lengths * (1 - self.validation_fraction))
        washout = self._resolve_washout(sequences, int(n_training_steps.max()))
        usable_mask = sequences.step_indices >= washout
        validation_mask = sequences.step_indices >= n_training_steps.repeat(sequences.lengths)
        data = TrainingData(
            inputs=_standardize_rows(sequences.steps, input_scaling),
            targets=_standardize_rows(targets, target_scaling).reshape(len(targets), -1),
            starts=sequences.starts,
            training_mask=usable_mask & ~validation_mask,
            validation_mask=usable_mask & validation_mask,
            target_scales=np.ravel(target_scaling[1]),
        )
        rng = create_rng(resolve_seed(self.random_state))
        with limit_threads(1):
            network = create_network(
                CELLS.index(self.cell), sequences.n_channels, self.n_units, targets[0].size, rng
            )
            self.weights_, self.loss_curve_, self.validation_curve_ = train_network(
                network,
                data,
                window=self.window,
                n_epochs=self.n_epochs,
                batch_size=self.batch_size,
                learning_rate=self.learning_rate,
                rng=rng,
            )
        check_input_features(self, X, sequences.n_channels, reset=True)
        self.input_scaling_ = input_scaling
        self.target_scaling_ = target_scaling
        return self

    def predict(self, X: SequencesLike) -> SequenceOutput:
        """Return one prediction per step, starting each sequence from a zero state."""
        return self.stream(X)[0]

    def stream(
        self, X: SequencesLike, state: ArrayLike | None = None
    ) -> tuple[SequenceOutput, FloatArray]:
        """Like ``predict``, but resume from ``state``, and also return the final state."""
        sequences = check_sequences(self, X, "weights_")
        predictions, final_state = self._predict_steps(sequences, state)
        return sequences.restore_layout(predictions), final_state

    def score(
        self, X: SequencesLike, y: SequencesLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return R² over all steps."""
        sequences = check_sequences(self, X, "weights_")
        predictions, _ = self._predict_steps(sequences, None)
        return float(r2_score(as_targets(y, sequences), predictions, sample_weight=sample_weight))

    def predict_columns(self, request: PredictionRequest) -> Columns:
        """Return a prediction for each row, with the rows as one sequence."""
        predictions = self.predict(self._attach_feature_names(request.rows))
        return build_prediction_columns(np.asarray(predictions))

    def _validate_state(self, state: Validator) -> None:
        check_recurrent_regressor(state)

    def _resolve_washout(self, sequences: Sequences, max_training_steps: int) -> int:
        if isinstance(self.washout, str):
            return min(_MAX_WASHOUT, max_training_steps // 10) if len(sequences.lengths) == 1 else 0
        if self.washout >= max_training_steps:
            raise ValueError(
                f"X is too short: washout={self.washout} excludes all {max_training_steps} "
                "training steps of its longest sequence. Pass longer sequences or lower washout."
            )
        return int(self.washout)

    def _predict_steps(
        self, sequences: Sequences, state: ArrayLike | None
    ) -> tuple[FloatArray, FloatArray]:
        network = pack_weights(self.weights_)
        shape = (len(sequences.lengths), network.n_units * (2 if network.cell == LSTM else 1))
        states = np.zeros(shape) if state is None else as_states(state, shape).copy()
        inputs = _standardize_rows(sequences.steps, self.input_scaling_)
        mean, scale = self.target_scaling_
        outputs = np.empty((len(inputs), mean.size))
        starts = sequences.starts
        with limit_threads(1):
            for length in np.unique(sequences.lengths[sequences.lengths > 0]):
                indices = np.flatnonzero(sequences.lengths == length)
                for batch in np.array_split(indices, -(-len(indices) // _MAX_PREDICTION_BATCH)):
                    rows = np.arange(length)[:, None] + starts[batch]
                    outputs[rows], states[batch] = run_network(network, inputs[rows], states[batch])
        return outputs.reshape(-1, *mean.shape) * scale + mean, states

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.target_tags.multi_output = True
        return tags


def _compute_scaling(values: FloatArray) -> FloatArray:
    """Return the columns' means stacked on their standard deviations, which are 1 if zero."""
    deviations = values.std(axis=0)
    return np.stack([values.mean(axis=0), np.where(deviations > 0, deviations, 1.0)])


def _standardize_rows(values: FloatArray, scaling: FloatArray) -> FloatArray:
    return np.asarray((values - scaling[0]) / scaling[1])
