"""The base classes of reservoirs: transformers from sequences to one row of features per step."""

from abc import abstractmethod
from functools import cache, cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.errors import NoCircuitError, ParameterError
from ketfit._core.estimator import (
    CircuitExport,
    Columns,
    Estimator,
    ExportRequest,
    PredictionRequest,
    check_input_features,
)
from ketfit._core.rng import RandomState
from ketfit.reservoir.circuits.export import Plan, export_plans, get_input_bounds
from ketfit.reservoir.core.feature_map import FeatureMap
from ketfit.reservoir.core.readout import ReadoutStep
from ketfit.reservoir.core.sequences import (
    SequenceOutput,
    Sequences,
    SequencesLike,
    as_sequences,
    is_sequence_list,
)


class _TableTransformer(TransformerMixin, Estimator):  # type: ignore[misc]
    """scikit-learn wraps this ``transform``, to convert its result as ``set_output`` requests."""

    def transform(self, X: SequencesLike) -> SequenceOutput:
        return self._transform_to_arrays(X)

    @abstractmethod
    def _transform_to_arrays(self, X: SequencesLike) -> SequenceOutput: ...


# The wrapper is disabled for the overrides below: the features of several sequences are no table.
class Reservoir(_TableTransformer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A fixed dynamical system that maps sequences to features, one row per step.

    The readouts call its underscored methods, which take validated sequences and return arrays of
    shape (all steps, features) whatever ``set_output`` requests.
    """

    random_state: RandomState
    n_features_in_: int
    n_features_out_: int

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """scikit-learn would inspect the signature three times for each candidate of a search."""
        return list(super()._get_param_names())

    @abstractmethod
    def fit(self, X: SequencesLike, y: object = None) -> Self: ...

    @abstractmethod
    def forgetting_curve(self, X: SequencesLike, floor: float = 0.0) -> FloatArray: ...

    @abstractmethod
    def get_feature_names_out(self, input_features: object = None) -> GenericArray: ...

    @abstractmethod
    def _compute_features(self, sequences: Sequences) -> FloatArray: ...

    @abstractmethod
    def _stream_features(
        self, sequences: Sequences, state: ArrayLike | None
    ) -> tuple[FloatArray, FloatArray]: ...

    def transform(self, X: SequencesLike) -> SequenceOutput:
        """Return one row of features per step, starting each sequence from the initial state.

        (steps,) and (steps, channels) give (steps, features); (sequences, steps, channels) gives
        (sequences, steps, features); a list of sequences of any lengths gives a list.
        ``set_output`` applies to the first two only.
        """
        if is_sequence_list(X) or np.asarray(X).ndim == 3:
            return self._transform_to_arrays(X)
        return super().transform(X)

    def fit_transform(self, X: SequencesLike, y: object = None) -> SequenceOutput:
        """Call ``fit`` and then ``transform``."""
        return self.fit(X, y).transform(X)

    def stream(
        self, X: SequencesLike, state: ArrayLike | None = None
    ) -> tuple[SequenceOutput, FloatArray]:
        """Like ``transform``, but resume from ``state``, and also return the final state.

        ``state`` has one row per sequence, and None is the initial state. It is never modified.
        """
        sequences = self._check_input(X)
        features, final_state = self._stream_features(sequences, state)
        return sequences.restore_layout(features), final_state

    def predict_columns(self, request: PredictionRequest) -> Columns:
        """Return each feature by name, with the rows as one sequence."""
        features = self._compute_features(
            self._check_input(self._attach_feature_names(request.rows))
        )
        return dict(zip(self.get_feature_names_out(), features.T, strict=True))

    def export_circuits(self, request: ExportRequest) -> CircuitExport:
        """Return the circuits that measure the last input. ``request.steps`` is their window."""
        plan = self._plan_circuits(request.steps)
        if request.inputs is not None:
            sequences = self._check_input(self._attach_feature_names(request.inputs))
            return export_plans([plan], [sequences.steps], request.measure)
        center = get_input_bounds(plan).mean(axis=0)
        note = "The circuits are for a constant input at the center of the input range."
        return export_plans([plan], [np.tile(center, (plan.window, 1))], request.measure, [note])

    def _bind_readout(self, coef: FloatArray, is_exact: bool) -> ReadoutStep:
        """Return one step of ``stream`` for a batch, which outputs ``features @ coef``.

        It maps states (batch, state size) and inputs (batch, channels) to outputs (batch,) and new
        states, and is for one thread at a time. ``is_exact`` omits the shot noise, except on a
        device and with trajectories, whose states are themselves samples.
        """

        def run_step(states: FloatArray, inputs: FloatArray) -> tuple[FloatArray, FloatArray]:
            features, states = self._stream_features(as_sequences("X", inputs[:, None]), states)
            return features @ coef, states

        return run_step

    def _plan_circuits(self, window: int | None) -> Plan:
        raise NoCircuitError(f"{type(self).__name__} is classical, so it has no circuit to export.")

    def _transform_to_arrays(self, X: SequencesLike) -> SequenceOutput:
        sequences = self._check_input(X)
        return sequences.restore_layout(self._compute_features(sequences))

    def _check_input(self, X: SequencesLike) -> Sequences:
        return check_sequences(self, X, "n_features_out_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


class SimulatedReservoir(Reservoir):
    """A reservoir whose features are computed by a ``FeatureMap``, and which can be tuned."""

    n_jobs: int | None
    seed_: int

    @abstractmethod
    def draw_settings(self, rng: np.random.Generator) -> dict[str, float]:
        """Return one random sample of the most influential parameters, for tuning."""

    @abstractmethod
    def _build_feature_map(self) -> FeatureMap:
        """Build the simulation from the parameters and the fitted attributes."""

    @abstractmethod
    def _is_valid_state(self, row: FloatArray) -> bool | None:
        """Return whether ``stream`` could have returned this state, or None for another size."""

    @cached_property
    def _feature_map(self) -> FeatureMap:
        return self._build_feature_map()

    def forgetting_curve(self, X: SequencesLike, floor: float = 0.0) -> FloatArray:
        """Return, for each step, the largest feature difference between two distant initial states.

        ``X`` is one sequence. The curve has no shot noise, and ends early once a block of steps
        lies below ``floor``. With trajectories it is the excess over five standard errors.
        """
        sequences = self._check_input(X)
        sequences.check_single()
        return self._feature_map.compute_forgetting_curve(sequences.steps, floor)

    def _compute_features(self, sequences: Sequences) -> FloatArray:
        return self._feature_map.compute_features(sequences)

    def _stream_features(
        self, sequences: Sequences, state: ArrayLike | None
    ) -> tuple[FloatArray, FloatArray]:
        return self._feature_map.stream_features(sequences, state)

    def _bind_readout(self, coef: FloatArray, is_exact: bool) -> ReadoutStep:
        run_step = self._feature_map.bind_readout(coef, is_exact)
        return run_step or super()._bind_readout(coef, is_exact)


def check_sequences(estimator: Estimator, X: SequencesLike, fitted_attribute: str) -> Sequences:
    """Validate the input of a fitted estimator, including its number and names of channels."""
    check_is_fitted(estimator, fitted_attribute)
    sequences = as_sequences("X", X)
    check_input_features(estimator, X, sequences.n_channels, reset=False)
    return sequences


def check_reservoir(reservoir: object, base_class: type = Reservoir) -> None:
    """Require a ``reservoir`` argument to be an instance of ``base_class``."""
    if not isinstance(reservoir, base_class):
        raise ParameterError(
            "reservoir must be a QuantumReservoir, a CircuitReservoir or an EchoStateNetwork, got "
            f"{type(reservoir).__name__}.",
            "reservoir",
        )


def clone_with_seed[R: Reservoir](reservoir: R, seed: int, **changes: object) -> R:
    """Return an unfitted clone, whose ``random_state`` is ``seed`` if it was None."""
    random_state = seed if reservoir.random_state is None else reservoir.random_state
    result: R = clone(reservoir).set_params(random_state=random_state, **changes)
    return result
