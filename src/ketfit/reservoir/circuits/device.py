"""A quantum reservoir whose features are measured on a device."""

from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted
lazy from qiskit import QuantumCircuit

from ketfit._core.arrays import FloatArray, GenericArray, IntArray
from ketfit._core.errors import ParameterError
from ketfit._core.estimator import ExportOption, Fitted
from ketfit._core.rng import RandomState, check_random_state, resolve_seed
from ketfit._core.schema import Integer, Number, Validator
from ketfit._core.validation import check_integer, check_number
from ketfit.reservoir.circuits.approximation import DEFAULT_TOLERANCE, CircuitPlan, plan_circuits
from ketfit.reservoir.circuits.construction import CircuitSpec
from ketfit.reservoir.circuits.export import Plan, export_plans
from ketfit.reservoir.circuits.segments import (
    DEFAULT_MAX_STEPS,
    DEFAULT_SEGMENT_TOLERANCE,
    SegmentPlan,
)
from ketfit.reservoir.core.readout import ReadoutStep
from ketfit.reservoir.core.sequences import SequenceOutput, Sequences, SequencesLike
from ketfit.reservoir.estimators.base import Reservoir, clone_with_seed
from ketfit.reservoir.estimators.circuit import CircuitReservoir
from ketfit.reservoir.estimators.quantum import QuantumReservoir
lazy from ketfit.hardware import Batch, Device

_MAX_STORED_STEPS = 1_000_000

# A batch of circuits, the rows of the features that it measures, and its specification.
type _Job = tuple[Batch, IntArray, CircuitSpec]


class DeviceReservoir(Reservoir):
    """A quantum reservoir as circuits, for ``ReservoirRegressor`` and ``ReservoirClassifier``.

    For a ``QuantumReservoir``, each step, copy, virtual node and measurement basis is one circuit,
    which replays the last ``window`` inputs by Trotter steps. For a ``CircuitReservoir``, each copy
    is one circuit for up to ``max_steps`` steps, and the next circuit or call of ``stream`` starts
    with the last ``window - 1`` inputs. The simulator measures what these approximations change.

    Parameters
    ----------
    reservoir : QuantumReservoir, CircuitReservoir or None
    device : ketfit.hardware.Device or None
        Its shots, if it was given any, override the reservoir's. Without one, as after
        ``ketfit.load``, there are circuits and errors, but no features.
    window, trotter_steps : int or None
        The inputs replayed, and the steps from one node to the next. None selects the fewest that
        meet ``tol``, or the reservoir's ``trotter_steps`` if it has any.
    tol : float or None
        The root-mean-square change of the features that each approximation may cause. None is 0.02,
        or 0.001 for a ``CircuitReservoir``.
    max_steps : int
        The steps in one circuit of a ``CircuitReservoir``.
    random_state : int, Generator or None
        Seeds the reservoir if its ``random_state`` is None.

    Attributes
    ----------
    reservoir_ : the fitted reservoir, with the circuits' dynamics and no shots
    window_, trotter_steps_ : int
    window_error_, trotter_error_ : float
        Those changes, on up to 300 steps of the longest sequence.

    Examples
    --------
    >>> reservoir = QuantumReservoir(3, virtual_nodes=2, random_state=0)
    >>> plan = DeviceReservoir(reservoir, window=4).fit(np.sin(np.arange(100)))
    >>> len(plan.to_qiskit([0.1, 0.5, -0.3, 0.2], measure=True)), plan.trotter_error_ <= 0.02
    (2, True)
    """

    export_options = ExportOption.INPUTS | ExportOption.STEPS

    def __init__(
        self,
        reservoir: QuantumReservoir | CircuitReservoir | None = None,
        device: Device | None = None,
        *,
        window: int | None = None,
        trotter_steps: int | None = None,
        tol: float | None = None,
        max_steps: int = DEFAULT_MAX_STEPS,
        random_state: RandomState = None,
    ) -> None:
        self.reservoir = reservoir
        self.device = device
        self.window = window
        self.trotter_steps = trotter_steps
        self.tol = tol
        self.max_steps = max_steps
        self.random_state = random_state

    @property
    def shots(self) -> int | None:
        model_shots = getattr(self.reservoir, "shots", None)
        return None if self.device is None else self.device.resolve_shots(model_shots)

    @property
    def n_jobs(self) -> int | None:
        return None if self.reservoir is None else self.reservoir.n_jobs

    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for an invalid parameter, including those of the reservoir."""
        self._validate_circuit_parameters()
        check_random_state(self.random_state)
        if self.reservoir is not None:
            self.reservoir.validate_parameters()

    def _validate_circuit_parameters(self) -> None:
        if not isinstance(self.reservoir, QuantumReservoir | CircuitReservoir | None):
            raise ParameterError(
                "Only a QuantumReservoir or a CircuitReservoir has circuits, got "
                f"{type(self.reservoir).__name__}.",
                "reservoir",
            )
        if self.device is not None and not isinstance(self.device, Device):
            raise ParameterError(
                f"device must be a ketfit.hardware.Device or None, got a "
                f"{type(self.device).__name__}. For a sampler, pass Device(sampler).",
                "device",
            )
        if isinstance(self.reservoir, CircuitReservoir) and self.trotter_steps is not None:
            raise ParameterError(
                f"A CircuitReservoir has no Trotter steps, got trotter_steps={self.trotter_steps}. "
                "Omit it.",
                "trotter_steps",
            )
        if self.tol is not None:
            check_number("tol", self.tol, low=0)
        check_integer("max_steps", self.max_steps)
        for name in ("window", "trotter_steps"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name))

    def fit(self, X: SequencesLike, y: object = None) -> Self:
        """Fit the reservoir, and select the window and the Trotter steps. Nothing is submitted."""
        self.validate_parameters()
        template = QuantumReservoir() if self.reservoir is None else self.reservoir
        reservoir = clone_with_seed(template, resolve_seed(self.random_state)).fit(X)
        return self._approximate_reservoir(reservoir, X)

    def _approximate_reservoir(
        self, fitted: QuantumReservoir | CircuitReservoir, X: SequencesLike | None
    ) -> Self:
        """Set the fitted attributes from a fitted reservoir, measuring the errors on ``X``."""
        self._validate_circuit_parameters()
        reservoir = copy(fitted)
        reservoir.shots = None
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(fitted, "feature_names_in_"):  # only the outer estimator checks them
            self.feature_names_in_ = reservoir.__dict__.pop("feature_names_in_")
        plan: Plan
        if isinstance(reservoir, CircuitReservoir):
            reservoir.method = "density_matrix"
            tol = DEFAULT_SEGMENT_TOLERANCE if self.tol is None else self.tol
            plan = reservoir._plan_segments(
                X, fixed_window=self.window, max_steps=self.max_steps, tol=tol
            )
        else:
            plan = plan_circuits(
                reservoir._circuit_builder,
                X,
                window=self.window,
                trotter_steps=self.trotter_steps,
                tol=DEFAULT_TOLERANCE if self.tol is None else self.tol,
            )
            reservoir.trotter_steps = plan.builder.config.trotter_steps
            reservoir.hamiltonians_ = plan.builder.realization.hamiltonians
        self.reservoir_: QuantumReservoir | CircuitReservoir = reservoir
        self.window_ = plan.window
        self.window_error_ = plan.window_error
        self.trotter_steps_ = plan.trotter_steps if isinstance(plan, CircuitPlan) else 0
        self.trotter_error_ = plan.trotter_error if isinstance(plan, CircuitPlan) else 0.0
        self.n_features_in_ = fitted.n_features_in_
        self.n_features_out_ = fitted.n_features_out_
        self._plan = plan
        return self

    @cached_property
    def _plan(self) -> Plan:
        """Rebuild the plan from the fitted attributes."""
        reservoir = self.reservoir_
        if isinstance(reservoir, QuantumReservoir):
            errors = (self.window_error_, self.trotter_error_)
            return CircuitPlan(
                reservoir._circuit_builder, self.window_, self.trotter_steps_, *errors
            )
        tol = DEFAULT_SEGMENT_TOLERANCE if self.tol is None else self.tol
        # If no window met tol, the plan must still reject splitting.
        is_accepted = self.window is not None or self.window_error_ <= tol
        window = self.window_ if is_accepted else None
        return reservoir._plan_segments(
            None, fixed_window=window, max_steps=self.max_steps, tol=tol
        )

    def _get_saved_parameters(self) -> dict[str, Any]:
        return super()._get_saved_parameters() | {"device": None}

    def _validate_state(self, state: Validator) -> None:
        state.check_input_features("channels")
        state.check_attributes(
            reservoir_=Fitted(QuantumReservoir, CircuitReservoir),
            window_=Integer(1, _MAX_STORED_STEPS),
            trotter_steps_=Integer(0, _MAX_STORED_STEPS),
            window_error_=Number(0, 2),
            trotter_error_=Number(0, 2),
            n_features_out_=Integer(1),
        )
        for name in ("n_features_in_", "n_features_out_"):
            expected = getattr(state["reservoir_"], name)
            state.require(state[name] == expected, name, f"be {expected}", state[name])

    def _is_valid_state(self, row: FloatArray) -> bool | None:
        return True if len(row) == self.window_ * self.n_features_in_ else None

    def to_qiskit(self, X: SequencesLike, measure: bool = False) -> list[QuantumCircuit]:
        """Return the circuits for the last step of one sequence: by copy, node, then basis.

        A ``CircuitReservoir`` has one for each copy, which runs up to ``max_steps`` last steps.
        """
        sequences = self._check_input(X)
        sequences.check_single()
        return list(export_plans([self._plan], [sequences.steps], measure).circuits.values())

    def batches(self, X: SequencesLike) -> list[Batch]:
        """Return everything that ``transform`` would run, for ``ketfit.hardware.cost``."""
        sequences = self._check_input(X)
        if isinstance(self._plan, SegmentPlan):
            return self._plan.list_batches(sequences, None)
        return [batch for batch, _, _ in self._plan_jobs(sequences, None)[0]]

    def stream(
        self, X: SequencesLike, state: ArrayLike | None = None
    ) -> tuple[SequenceOutput, FloatArray]:
        """Like ``transform``, but resume from ``state``: each sequence's latest inputs."""
        return super().stream(X, state)

    def forgetting_curve(self, X: SequencesLike, floor: float = 0.0) -> FloatArray:
        """Return the simulator's curve, which is zero beyond the window of replay circuits."""
        check_is_fitted(self, "reservoir_")
        curve = self.reservoir_.forgetting_curve(X, floor)
        if isinstance(self._plan, CircuitPlan):
            curve[self.window_ - 1 :] = 0
        return curve

    def get_feature_names_out(self, input_features: object = None) -> GenericArray:
        """Return each feature's copy, virtual node and Pauli label, such as ``copy0_node1_IZ``."""
        check_is_fitted(self, "reservoir_")
        return self.reservoir_.get_feature_names_out()

    def _bind_readout(self, coef: FloatArray, is_exact: bool) -> ReadoutStep:
        """Run identical rows once: all paths of a forecast interval share their first step."""
        run_step = super()._bind_readout(coef, is_exact)

        def run_distinct(states: FloatArray, inputs: FloatArray) -> tuple[FloatArray, FloatArray]:
            rows = np.nan_to_num(np.hstack([states, inputs]), nan=np.inf)
            _, first, inverse = np.unique(rows, axis=0, return_index=True, return_inverse=True)
            outputs, new_states = run_step(states[first], inputs[first])
            return outputs[inverse], new_states[inverse]

        return run_distinct

    def _plan_circuits(self, window: int | None) -> Plan:
        check_is_fitted(self, "reservoir_")
        return self._plan if window is None else self.reservoir_._plan_circuits(window)

    def _encode_inputs(self, steps: FloatArray) -> FloatArray:
        """Map the user's inputs to the values that a state holds."""
        if isinstance(self._plan, SegmentPlan):
            return self._plan.exact_map.scaling(steps)
        return self._plan.builder.scale_inputs(steps)

    def _compute_features(self, sequences: Sequences) -> FloatArray:
        return self._stream_features(sequences, None)[0]

    def _stream_features(
        self, sequences: Sequences, state: ArrayLike | None
    ) -> tuple[FloatArray, FloatArray]:
        if self.device is None:
            raise ValueError(
                "Features need a device. Pass device=ketfit.hardware.Device(sampler), or call "
                "on_device(model, device) on a loaded model, or add --backend to ketfit predict."
            )
        if isinstance(self._plan, SegmentPlan):
            states = self._resolve_states(sequences, state)
            values = np.split(self._encode_inputs(sequences.steps), sequences.starts[1:])
            final_states = [
                np.append(previous_values, new_values)[-states.shape[1] :]
                for previous_values, new_values in zip(states, values, strict=True)
            ]
            histories = states.reshape(len(states), self.window_, -1)
            features = self._plan.measure_features(sequences, histories, self.device, self.shots)
            return features, np.array(final_states)
        jobs, final_state = self._plan_jobs(sequences, state)
        features = np.empty((len(sequences.steps), self.n_features_out_))
        results = self.device.frequencies([batch for batch, _, _ in jobs], self.shots)
        for (_, rows, spec), frequencies in zip(jobs, results, strict=True):
            features[np.ix_(rows, spec.columns)] = frequencies @ spec.outcome_values.T
        return features, final_state

    def _resolve_states(self, sequences: Sequences, state: ArrayLike | None) -> FloatArray:
        shape = (len(sequences.lengths), self.window_ * self.n_features_in_)
        states = np.full(shape, np.nan) if state is None else np.asarray(state)
        if states.shape != shape:
            raise ValueError(f"state must have shape {shape}, got {states.shape}.")
        return states

    def _plan_jobs(
        self, sequences: Sequences, state: ArrayLike | None
    ) -> tuple[list[_Job], FloatArray]:
        """Return the jobs that measure every step, and the final state.

        A state is a window of scaled inputs. NaN marks the steps before a sequence's start,
        where the circuits are shorter.
        """
        assert isinstance(self._plan, CircuitPlan)
        builder = self._plan.builder
        n_channels = self.n_features_in_
        states = self._resolve_states(sequences, state)
        shape = states.shape
        values = np.split(builder.scale_inputs(sequences.steps), sequences.starts[1:])
        windows_by_sequence = [
            sliding_window_view(np.append(previous_values, new_values), shape[1])[::n_channels]
            for previous_values, new_values in zip(states, values, strict=True)
        ]
        windows = np.concatenate([windows[1:] for windows in windows_by_sequence])
        lengths = np.isfinite(windows).sum(axis=1) // n_channels
        specs = builder.list_specs()
        jobs: list[_Job] = []
        for length in np.unique(lengths).tolist():
            rows = np.flatnonzero(lengths == length)
            inputs = windows[rows, -length * n_channels :]
            values_by_copy = [
                builder.encode_windows(inputs, c) for c in range(builder.config.copies)
            ]
            for spec in specs:
                template = builder.build_template(spec, length, measure=True)
                jobs.append((Batch(template, values_by_copy[spec.copy]), rows, spec))
        return jobs, np.array([windows[-1] for windows in windows_by_sequence])
