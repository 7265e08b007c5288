"""A reservoir followed by a trained linear readout."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Self, overload

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ketfit._core.arrays import FloatArray, GenericArray, IntArray
from ketfit._core.errors import ParameterError
from ketfit._core.estimator import (
    CircuitExport,
    Columns,
    Estimator,
    ExportOption,
    ExportRequest,
    Fitted,
    PredictionRequest,
    build_prediction_columns,
    check_input_features,
)
from ketfit._core.memory import check_memory
from ketfit._core.parallel.threads import limit_threads, map_threads, resolve_n_jobs
from ketfit._core.rng import RandomState, check_random_state, resolve_seed
from ketfit._core.schema import Validator
from ketfit._core.validation import as_finite, check_choice, check_integer, check_number
from ketfit.reservoir.core.feature_map import count_washout_steps
from ketfit.reservoir.core.ridge import (
    Readout,
    RidgeProblem,
    cross_validate_penalties,
    extend_factor,
    merge_factors,
)
from ketfit.reservoir.core.sequences import (
    SequenceOutput,
    Sequences,
    SequencesLike,
    as_sequences,
    as_targets,
)
from ketfit.reservoir.estimators.base import (
    Reservoir,
    check_reservoir,
    check_sequences,
    clone_with_seed,
)
from ketfit.reservoir.estimators.quantum import QuantumReservoir
from ketfit.reservoir.invariants.readouts import check_regressor

_N_FOLDS = 5
# partial_fit assigns steps to the folds cyclically, in blocks long enough to be nearly independent.
_ONLINE_BLOCK_STEPS = 40
_MAX_WASHOUT = 1000
_WASHOUT_TOLERANCE = 1e-4
_MIN_THREADED_TERMS = 50
# A long sequence is streamed in chunks of this many feature values, which bounds the memory.
_CHUNK_VALUES = 2**23
_MIN_CHUNK_STEPS = 2**14


class ReservoirRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """Learn a map from input sequences to target sequences: y_t = coef . features_t + intercept.

    Parameters
    ----------
    reservoir : QuantumReservoir, CircuitReservoir, EchoStateNetwork or None
        It is cloned, and None is the default quantum reservoir. If it has ``shots``, the readout
        is trained and validated under that noise.
    solver : {"ridge", "pinv"}
    alpha : float or None
        The ridge penalty. None selects one for each target by five-fold cross-validation.
    cutoff : float
        For "pinv": singular values below this fraction of the largest are dropped.
    washout : int or "auto"
        Steps at the start of each sequence that are excluded from the fit. "auto" measures the
        reservoir's memory time, up to a fifth of the median length or 1,000 steps.
    random_state : int, Generator or None
        Seeds the reservoir if its ``random_state`` is None.

    Attributes
    ----------
    reservoir_ : the fitted reservoir
    coef_ : array of shape (features,) or (targets, features)
    intercept_, alpha_ : float, or array of shape (targets,)
    washout_ : int
    validation_error_ : float or None
        The NMSE on the held-out folds, if the penalty was selected by cross-validation.
    state_ : array or None
        The reservoir's state after the last ``fit`` or ``partial_fit`` on a single sequence.

    Examples
    --------
    >>> u = np.random.default_rng(0).uniform(-1, 1, 600)
    >>> model = ReservoirRegressor(random_state=0).fit(u, np.roll(u, 2))
    >>> bool(np.abs(model.predict(u) - np.roll(u, 2))[100:].mean() < 0.1)
    True
    """

    export_options = ExportOption.INPUTS | ExportOption.STEPS

    def __init__(
        self,
        reservoir: Reservoir | None = None,
        *,
        solver: str = "ridge",
        alpha: float | None = None,
        cutoff: float = 1e-12,
        washout: int | str = "auto",
        random_state: RandomState = None,
    ) -> None:
        self.reservoir = reservoir
        self.solver = solver
        self.alpha = alpha
        self.cutoff = cutoff
        self.washout = washout
        self.random_state = random_state

    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for an invalid parameter, including those of the reservoir."""
        self._validate_solver()
        check_washout(self.washout)
        check_random_state(self.random_state)
        if self.reservoir is not None:
            check_reservoir(self.reservoir)
            self.reservoir.validate_parameters()

    def fit(self, X: SequencesLike, y: SequencesLike) -> Self:
        """``y`` has the leading axes of ``X``, and one more if there are several targets."""
        self.validate_parameters()
        sequences = as_sequences("X", X)
        targets = as_targets(y, sequences)
        self._initialize_fit(X, sequences, targets)
        return self._fit_readout(sequences, targets)

    def _refit_readout(self, X: SequencesLike, y: SequencesLike) -> None:
        """Fit the readout from the start, keeping ``reservoir_`` and ``washout_``."""
        sequences = check_sequences(self, X, "factors_")
        targets = as_targets(y, sequences)
        n_steps = np.maximum(sequences.lengths - self.washout_, 0).sum()
        if n_steps < (min_steps := 2 * (self.reservoir_.n_features_out_ + 1)):
            raise ValueError(
                f"Refitting {self.reservoir_.n_features_out_} features needs at least {min_steps} "
                f"steps after the washout of {self.washout_}, got {n_steps}. Pass a longer X, or "
                "omit y to keep the readout."
            )
        self._reset_readout(targets)
        self._fit_readout(sequences, targets)

    def _fit_readout(self, sequences: Sequences, targets: FloatArray) -> Self:
        n_usable_steps = np.maximum(sequences.lengths - self.washout_, 0).sum()
        if n_usable_steps < 2:
            del self.factors_
            raise ValueError(
                f"X is too short: n_samples={n_usable_steps} step(s) remain after "
                f"washout={self.washout_}, and the fit needs at least 2. Pass longer sequences or "
                "lower washout."
            )
        self._add_steps(sequences, targets, lambda rows: np.array_split(rows, _N_FOLDS))
        self._readout = self._solve_readout()
        return self

    def partial_fit(self, X: SequencesLike, y: SequencesLike) -> Self:
        """Add steps to the fit. With ``alpha`` and ``washout`` set, the result equals ``fit``'s.

        A single sequence continues the previous one, until ``reset_state`` is called. Several
        sequences each start from the initial state. The first call fixes the input range and the
        washout.
        """
        sequences = as_sequences("X", X)
        targets = as_targets(y, sequences)
        if not hasattr(self, "factors_"):
            self.validate_parameters()
            self._initialize_fit(X, sequences, targets)
        check_input_features(self, X, sequences.n_channels, reset=False)
        if list(targets.shape[1:]) != self.target_shape_:
            raise ValueError(
                f"y must have shape {('steps', *self.target_shape_)} as before, "
                f"got {targets.shape}."
            )

        def assign_folds(rows: IntArray) -> list[IntArray]:
            folds = (self.n_steps_ + np.arange(len(rows))) // _ONLINE_BLOCK_STEPS % _N_FOLDS
            return [rows[folds == fold] for fold in range(_N_FOLDS)]

        self._add_steps(sequences, targets, assign_folds)
        return self

    def reset_state(self) -> Self:
        """Make the next ``partial_fit`` start a new sequence. The readout is unchanged."""
        self.state_: FloatArray | None = None
        self.position_ = 0
        return self

    @property
    def coef_(self) -> FloatArray:
        return self._readout.coef.T.reshape(*self.target_shape_, -1)

    @property
    def intercept_(self) -> FloatArray | float:
        return self._readout.intercept.reshape(self.target_shape_)[()]

    @property
    def alpha_(self) -> FloatArray | float | None:
        _ = self._readout  # solving it selects the penalties
        return None if self.solver == "pinv" else self.penalties_.reshape(self.target_shape_)[()]

    def predict(self, X: SequencesLike) -> SequenceOutput:
        """Return one prediction per step, including the washout, in the layout of ``X``."""
        sequences = check_sequences(self, X, "factors_")
        return sequences.restore_layout(self._predict_steps(sequences))

    @overload
    def stream(
        self, X: GenericArray, state: ArrayLike | None = None
    ) -> tuple[FloatArray, FloatArray]: ...
    @overload
    def stream(
        self, X: SequencesLike, state: ArrayLike | None = None
    ) -> tuple[SequenceOutput, FloatArray]: ...
    def stream(
        self, X: SequencesLike, state: ArrayLike | None = None
    ) -> tuple[SequenceOutput, FloatArray]:
        """Like ``predict``, but resume from ``state``, and also return the final state."""
        sequences = check_sequences(self, X, "factors_")
        features, final_state = self.reservoir_._stream_features(sequences, state)
        return sequences.restore_layout(self._apply_readout(features)), final_state

    def score(
        self, X: SequencesLike, y: SequencesLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return R² over the steps after each sequence's washout, or over all if none remain."""
        sequences = check_sequences(self, X, "factors_")
        mask = sequences.step_indices >= self.washout_
        mask |= mask.sum() < 2
        if sample_weight is not None:
            sample_weight = as_finite("sample_weight", sample_weight).ravel()[mask]
        targets = as_targets(y, sequences)[mask]
        predictions = self._predict_steps(sequences)[mask]
        return float(r2_score(targets, predictions, sample_weight=sample_weight))

    def predict_columns(self, request: PredictionRequest) -> Columns:
        """Return a prediction for each row, with the rows as one sequence."""
        predictions = self.predict(self._attach_feature_names(request.rows))
        return build_prediction_columns(np.asarray(predictions))

    def export_circuits(self, request: ExportRequest) -> CircuitExport:
        """Return the circuits of the fitted reservoir."""
        check_is_fitted(self, "factors_")
        return self.reservoir_.export_circuits(request)

    def _validate_state(self, state: Validator) -> None:
        check_regressor(state, Fitted(Reservoir), _N_FOLDS)

    def _validate_solver(self) -> None:
        check_choice("solver", self.solver, ("ridge", "pinv"))
        check_number("cutoff", self.cutoff, 0, 1)
        if self.alpha is not None:
            check_number("alpha", self.alpha, low=0)

    def _predict_steps(self, sequences: Sequences) -> FloatArray:
        if sequences.layout != "single" or len(sequences.steps) <= self._count_chunk_steps():
            return self._apply_readout(self.reservoir_._compute_features(sequences))
        chunks = self._stream_chunks(sequences.steps, None)
        return np.concatenate([self._apply_readout(features) for features, _ in chunks])

    def _count_chunk_steps(self) -> int:
        return max(_MIN_CHUNK_STEPS, _CHUNK_VALUES // self.reservoir_.n_features_out_)

    def _stream_chunks(
        self, steps: FloatArray, state: FloatArray | None
    ) -> Iterator[tuple[FloatArray, FloatArray]]:
        """Yield the features of each chunk of one sequence, and the state after it."""
        for chunk in np.array_split(steps, math.ceil(len(steps) / self._count_chunk_steps())):
            sequences = Sequences(chunk, np.array([len(chunk)]), "single")
            features, state = self.reservoir_._stream_features(sequences, state)
            yield features, state

    def _apply_readout(self, features: FloatArray) -> FloatArray:
        coef, intercept = self._readout
        return (features @ coef + intercept).reshape(len(features), *self.target_shape_)

    def _initialize_fit(self, X: SequencesLike, sequences: Sequences, targets: FloatArray) -> None:
        template = QuantumReservoir() if self.reservoir is None else self.reservoir
        reservoir = clone_with_seed(template, resolve_seed(self.random_state)).fit(
            sequences.restore_inputs()
        )
        n_terms = 1 + reservoir.n_features_out_ + targets[0].size
        check_memory(f"A readout of {n_terms:,} terms", 160.0 * n_terms**2, "Use fewer features.")
        check_input_features(self, X, sequences.n_channels, reset=True)
        self.__dict__.pop("history_", None)  # train_reservoir sets it after its own fit
        self.reservoir_: Reservoir = reservoir
        is_automatic = isinstance(self.washout, str)
        self.washout_ = (
            _measure_washout(reservoir, sequences) if is_automatic else int(self.washout)
        )
        self._reset_readout(targets)

    def _reset_readout(self, targets: FloatArray) -> None:
        n_targets = targets[0].size
        n_terms = 1 + self.reservoir_.n_features_out_ + n_targets
        self.target_shape_ = list(targets.shape[1:])
        # Each fold's triangular factor of [1, features, targets].
        self.factors_: list[FloatArray] = [np.zeros((n_terms, n_terms)) for _ in range(_N_FOLDS)]
        self.penalties_: FloatArray = np.full(n_targets, float(self.alpha or 0))
        self.validation_error_: float | None = None
        self.n_steps_ = 0
        self.n_steps_validated_ = 0
        self.reset_state()

    def _add_steps(
        self,
        sequences: Sequences,
        targets: FloatArray,
        assign_folds: Callable[[IntArray], list[IntArray]],
    ) -> None:
        """Add the steps after the washout to the folds' triangular factors."""
        is_single = sequences.layout == "single"
        step_indices = sequences.step_indices + (self.position_ if is_single else 0)
        rows = np.flatnonzero(step_indices >= self.washout_)
        fold_rows = assign_folds(rows)
        target_columns = targets.reshape(len(targets), -1)
        factors = self.factors_
        state = None
        if is_single:
            start = 0
            for features, state in self._stream_chunks(sequences.steps, self.state_):  # noqa: B007
                stop = start + len(features)
                chunk_rows = [r[slice(*r.searchsorted([start, stop]))] - start for r in fold_rows]
                factors = self._extend_folds(factors, features, target_columns[start:], chunk_rows)
                start = stop
        else:
            features = self.reservoir_._compute_features(sequences)
            factors = self._extend_folds(factors, features, target_columns, fold_rows)
        self.factors_ = factors
        self.state_ = state
        self.position_ = self.position_ + len(targets) if is_single else 0
        self.n_steps_ += len(rows)

    def _extend_folds(
        self,
        factors: list[FloatArray],
        features: FloatArray,
        targets: FloatArray,
        fold_rows: list[IntArray],
    ) -> list[FloatArray]:
        is_noisy = getattr(self.reservoir_, "shots", None) is not None

        def extend_fold(fold: int) -> FloatArray:
            return extend_factor(factors[fold], features, targets, fold_rows[fold], is_noisy)

        folds = [fold for fold in range(_N_FOLDS) if fold_rows[fold].size]
        extended = dict(
            zip(folds, map_threads(extend_fold, folds, self._count_threads()), strict=True)
        )
        return [extended.get(fold, factor) for fold, factor in enumerate(factors)]

    def _count_threads(self) -> int:
        is_large = len(self.factors_[0]) > _MIN_THREADED_TERMS
        return resolve_n_jobs(self.reservoir_.n_jobs) if is_large else 1

    @cached_property
    def _readout(self) -> Readout:
        """It is solved on demand, so that consecutive calls of ``partial_fit`` are cheap."""
        check_is_fitted(self, "factors_")
        self._validate_solver()
        return self._solve_readout()

    def _solve_readout(self) -> Readout:
        """Solve, and first cross-validate again if the data have grown by a tenth."""
        if not self.n_steps_:
            raise NotFittedError(f"No step after washout={self.washout_} has been fitted yet.")
        n_features = self.reservoir_.n_features_out_
        fold_factors = [factor for factor in self.factors_ if factor[0, 0]]
        with limit_threads(1):
            factor = merge_factors(fold_factors)
            problem = RidgeProblem.from_factor(factor, n_features)
            if self.solver == "pinv":
                return problem.solve_truncated(self.cutoff * np.sqrt(problem.max_eigenvalue))
            if self.alpha is None and len(fold_factors) == 1:  # too few steps to hold any out
                self.penalties_ = np.full_like(self.penalties_, 1e-3 * problem.max_eigenvalue)
            elif self.alpha is None and self.n_steps_ > 1.1 * self.n_steps_validated_:
                self.penalties_, errors = cross_validate_penalties(
                    fold_factors, n_features, problem.max_eigenvalue, self._count_threads()
                )
                total_squares = np.sum(factor[1:, 1 + n_features :] ** 2, axis=0)
                self.validation_error_ = float(np.mean(errors / (total_squares + 1e-300)))
                self.n_steps_validated_ = self.n_steps_
            return problem.solve_ridge(self.penalties_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.target_tags.multi_output = True
        return tags


def check_washout(washout: object) -> None:
    if not isinstance(washout, str):
        check_integer("washout", washout, minimum=0)
    elif washout != "auto":
        raise ParameterError(f"washout must be an integer or 'auto', got {washout!r}.", "washout")


def _measure_washout(reservoir: Reservoir, sequences: Sequences) -> int:
    """Return the steps until the initial state is negligible, up to a fifth of a sequence."""
    median_length = int(np.median(sequences.lengths[sequences.lengths > 0]))
    max_washout = min(_MAX_WASHOUT, median_length // 5)
    if not max_washout:
        return 0
    curve = reservoir.forgetting_curve(sequences.steps[:max_washout], floor=_WASHOUT_TOLERANCE)
    return count_washout_steps(curve, _WASHOUT_TOLERANCE)
