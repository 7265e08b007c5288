"""The reservoir that runs as one dynamic circuit, as a scikit-learn transformer."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted
lazy from qiskit import QuantumCircuit

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.errors import ParameterError
from ketfit._core.estimator import ExportOption, check_input_features
from ketfit._core.memory import check_memory
from ketfit._core.parallel.threads import check_n_jobs, limit_threads
from ketfit._core.rng import RandomState, check_random_state, create_rng, resolve_seed
from ketfit._core.schema import Validator
from ketfit._core.validation import check_choice, check_integer, check_number
from ketfit.hardware.aer import build_aer_simulator
from ketfit.hardware.local_noise import LocalNoise
from ketfit.hardware.noise import DeviceNoise
from ketfit.reservoir.circuits.approximation import select_probe_inputs
from ketfit.reservoir.circuits.construction import OptionalCircuit
from ketfit.reservoir.circuits.dynamic import DynamicCircuitBuilder
from ketfit.reservoir.circuits.segments import DEFAULT_MAX_STEPS, SegmentPlan
from ketfit.reservoir.core.feature_map import SETTINGS_STREAM, FeatureMap
from ketfit.reservoir.core.gates.circuit import (
    MAX_QUBITS,
    StepCircuit,
    build_layered_circuit,
    compute_coefficients,
    list_edges,
    resolve_edges,
    sample_weights,
)
from ketfit.reservoir.core.gates.instrument import Instrument, list_z_strings
from ketfit.reservoir.core.gates.simulator import build_simulator
from ketfit.reservoir.core.gates.trajectories import ShotSimulator
from ketfit.reservoir.core.hamiltonians import Connectivity
from ketfit.reservoir.core.scaling import InputScaling, check_input_range
from ketfit.reservoir.core.sequences import SequenceOutput, SequencesLike, as_sequences
from ketfit.reservoir.core.training.circuit import DifferentiableCircuit
from ketfit.reservoir.core.training.differentiable import TrainedWeights
from ketfit.reservoir.estimators.search_space import sample_log_uniform
from ketfit.reservoir.estimators.step_conversion import convert_step
from ketfit.reservoir.estimators.trainable import (
    TrainableReservoir,
    check_weights,
    resolve_weights,
)
from ketfit.reservoir.invariants.reservoirs import check_circuit_reservoir, check_step
from ketfit.reservoir.invariants.states import is_pauli_state
lazy from ketfit.hardware import Batch
lazy from ketfit.hardware.costs import SHOTS_KEY

MAX_CHANNELS = 100
# For each gate and Pauli string: the compiled programs, and the tapes of the adjoint pass.
_BYTES_PER_GATE_AND_STRING = 25


class CircuitReservoir(TrainableReservoir):
    """Map sequences to the mid-circuit measurements of a gate circuit.

    Each step applies gates U(u) to all qubits, and then measures and resets the readout qubits.
    The others are the memory, which averaged over the outcomes a follows::

        sigma <- sum_a K_a(u) sigma K_a(u)†,    K_a(u) = <a| U(u) |0>

    One circuit therefore runs a whole series. The features are the means of all Z strings on the
    readout qubits, and columns run over copy, then string. Random angles give poor features, so
    pass the reservoir to ``ketfit.reservoir.train_reservoir``.

    Parameters
    ----------
    n_qubits : int
        Qubits in each copy, at most 10.
    n_readout : int
        Qubits 0 to ``n_readout - 1`` are measured, which gives 2^n_readout - 1 features per copy.
    depth : int
        U has ``depth + 1`` layers of RZ(c) RY(a + g . u) RZ(b) on every qubit, with a CZ on each
        edge between two layers. u holds every channel.
    copies : int
        Independent circuits, each with its own angles.
    connectivity : {"line", "ring", "full"} or pairs of qubits
        The edges. A line has the readout qubits in its middle: by default it is 3, 0, 1, 2.
    circuit : QuantumCircuit or None
        A parameterized U that replaces the layers. Its angles must be linear in the weights, and
        at most quadratic in the inputs.
    input_name : str
        The name of the ``Parameter`` or ``ParameterVector`` of ``circuit`` that is the input. All
        its other parameters are weights.
    memory : {"quantum", "classical"}
        "classical" dephases the memory completely after each step, as a control.
    input_range : (low, high) or None
        Mapped onto [-1, 1]; each bound is a number or one per channel. Input outside the range is
        an error. None learns the range in ``fit``, with a margin if the series drifts, and clips
        later input beyond that with a warning.
    angle_scale, input_gain : float
        The standard deviations of the random weights that are angles, and that multiply an input.
    weights : dict or None
        Trained "values", which replace the random ones, and their "input_range", which is used
        if ``input_range`` is None. ``train_reservoir`` sets it.
    shots : int or None
        Runs of each copy's circuit. None gives exact expectation values.
    noise : ketfit.hardware.DeviceNoise or None
    method : {"density_matrix", "trajectories"}
        The first samples each step's shots independently. The second runs each shot through the
        series, so its outcomes are correlated between steps, as on a device.
    n_jobs : int or None
        Threads. None uses every core, within any limit set on BLAS.
    random_state : int, Generator or None
        Seeds the weights and the shots.

    Attributes
    ----------
    weights_ : array of shape (copies, weights)
        By layer, then qubit, then b, a, c and g; or in the order of ``circuit.parameters``.
    step_ : dict
        The gates of U, as arrays.
    observables_ : list of str
    input_range_ : array of shape (2, channels)
    n_features_out_ : int
    seed_ : int
        The ``random_state`` that reproduces this reservoir.

    Examples
    --------
    >>> reservoir = CircuitReservoir(4, n_readout=2, copies=5, shots=1000, random_state=0)
    >>> reservoir.fit_transform(np.sin(np.arange(100))).shape
    (100, 15)
    """

    export_options = ExportOption.INPUTS | ExportOption.STEPS

    def __init__(
        self,
        n_qubits: int = 4,
        *,
        n_readout: int = 2,
        depth: int = 4,
        copies: int = 12,
        connectivity: Connectivity = "line",
        circuit: OptionalCircuit | StepCircuit = None,
        input_name: str = "input",
        memory: str = "quantum",
        input_range: ArrayLike | None = None,
        angle_scale: float = 0.5,
        input_gain: float = 0.2,
        weights: TrainedWeights | None = None,
        shots: int | None = None,
        noise: DeviceNoise | None = None,
        method: str = "density_matrix",
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_qubits = n_qubits
        self.n_readout = n_readout
        self.depth = depth
        self.copies = copies
        self.connectivity = connectivity
        self.circuit = circuit
        self.input_name = input_name
        self.memory = memory
        self.input_range = input_range
        self.angle_scale = angle_scale
        self.input_gain = input_gain
        self.weights = weights
        self.shots = shots
        self.noise = noise
        self.method = method
        self.n_jobs = n_jobs
        self.random_state = random_state

    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for a parameter that is invalid, or too large, for all inputs."""
        check_integer("n_qubits", self.n_qubits, minimum=2, maximum=MAX_QUBITS)
        if check_integer("n_readout", self.n_readout) >= self.n_qubits:
            raise ParameterError(
                f"n_readout={self.n_readout} leaves none of n_qubits={self.n_qubits} for the "
                "memory. Lower n_readout, or use more qubits.",
                "n_readout",
                "n_qubits",
            )
        check_integer("depth", self.depth, maximum=1000)
        check_integer("copies", self.copies, maximum=10_000)
        check_number("angle_scale", self.angle_scale, low=0)
        check_number("input_gain", self.input_gain, low=0)
        check_random_state(self.random_state)
        check_input_range(self.input_range)
        check_weights(self.weights)
        self._validate_simulation()
        self._select_qubits(self._build_step(n_channels=1), self.n_readout)

    def fit(self, X: SequencesLike, y: object = None) -> Self:
        """Sample the weights and fix the input range. Nothing is trained; ``y`` is unused."""
        self.validate_parameters()
        sequences = as_sequences("X", X)
        step = self._build_step(min(sequences.n_channels, MAX_CHANNELS))
        if (n_channels := step["input_powers"].shape[1]) != sequences.n_channels:
            subject = "the limit is" if self.circuit is None else "the inputs of circuit are"
            raise ValueError(
                f"X has {sequences.n_channels} channel(s), but {subject} {n_channels}. If the rows "
                "of X are sequences, pass X[:, :, None]."
            )
        bounds = self._resolve_bounds(sequences)
        if self.input_range is not None:
            InputScaling(bounds, "raise")(sequences.steps)
        seed = resolve_seed(self.random_state)
        if self.weights is None:
            rngs = (create_rng(seed, SETTINGS_STREAM, index) for index in range(self.copies))
            weights = np.array(
                [sample_weights(step, self.angle_scale, self.input_gain, rng) for rng in rngs]
            )
        else:
            weights = resolve_weights(self.weights, (self.copies, step["n_weights"]))

        check_input_features(self, X, sequences.n_channels, reset=True)
        self.seed_ = seed
        self.step_ = step
        self.weights_ = weights
        self.input_range_ = bounds
        self.observables_ = [
            label.rjust(self.n_qubits, "I") for label in list_z_strings(self.n_readout)
        ]
        self.n_features_out_ = self.copies * len(self.observables_)
        self._feature_map = self._build_feature_map()
        return self

    def transform_with_errors(self, X: SequencesLike) -> tuple[SequenceOutput, SequenceOutput]:
        """Return the features of ``transform``, and their standard errors from the shots."""
        sequences = self._check_input(X)
        features, errors = self._feature_map.estimate_features(sequences)
        return sequences.restore_layout(features), sequences.restore_layout(errors)

    def to_qiskit(self, X: SequencesLike, measure: bool = True) -> list[QuantumCircuit]:
        """Return each copy's circuit for the whole of one sequence, in U and CZ gates.

        Step t measures qubit q into the classical bit ``t * n_readout + q``.
        """
        sequences = self._check_input(X)
        sequences.check_single()
        return self._circuit_builder.build_circuits(self._scaling(sequences.steps), measure)

    def batches(self, X: SequencesLike, max_steps: int = DEFAULT_MAX_STEPS) -> list[Batch]:
        """Return everything that a device would run, for ``ketfit.hardware.cost``.

        That is one circuit for each copy and sequence. A sequence of more than ``max_steps`` is
        split into segments that overlap by the reservoir's memory time.
        """
        sequences = self._check_input(X)
        batches = self._plan_segments(X, max_steps=max_steps).list_batches(sequences, None)
        for batch in batches:
            batch.circuit.metadata[SHOTS_KEY] = self.shots
        return batches

    def to_aer(self) -> Any:
        """Return an ``AerSimulator`` that runs this reservoir's circuits under its ``noise``."""
        return build_aer_simulator(self._local_noise, self._instrument.n_readout)

    def draw_settings(self, rng: np.random.Generator) -> dict[str, float]:
        """Return one random sample of the most influential parameters, for tuning."""
        return {
            "angle_scale": sample_log_uniform(rng, 0.15, 1.5),
            "input_gain": sample_log_uniform(rng, 0.05, 1.0),
        }

    def get_feature_names_out(self, input_features: object = None) -> GenericArray:
        """Return each feature's copy and Pauli label, such as ``copy0_IIIZ``."""
        check_is_fitted(self, "n_features_out_")
        copies = range(len(self.weights_))
        names = [f"copy{index}_{label}" for index in copies for label in self.observables_]
        return np.array(names, dtype=object)

    def _validate_simulation(self) -> None:
        """Validate the parameters that take effect without another ``fit``."""
        check_choice("memory", self.memory, ("quantum", "classical"))
        check_choice("method", self.method, ("density_matrix", "trajectories"))
        check_n_jobs(self.n_jobs)
        if self.shots is not None:
            check_integer("shots", self.shots, maximum=10**15)
        elif self.method == "trajectories":
            raise ParameterError(
                "method='trajectories' simulates each shot, so it needs shots, such as 1000.",
                "method",
                "shots",
            )
        if not isinstance(self.noise, DeviceNoise | None):
            raise ParameterError(
                "noise must be a ketfit.hardware.DeviceNoise or None, got a "
                f"{type(self.noise).__name__}. For a backend, use DeviceNoise.from_backend.",
                "noise",
            )

    def _validate_state(self, state: Validator) -> None:
        check_circuit_reservoir(state)

    def _is_valid_state(self, row: FloatArray) -> bool | None:
        n_memory = self.step_["n_qubits"] - len(self.observables_).bit_length()
        n_shots = self.shots if self.method == "trajectories" and self.shots else 1
        return is_pauli_state(row, len(self.weights_) * n_shots, n_memory)

    def _build_step(self, n_channels: int) -> StepCircuit:
        if self.circuit is None:
            edges = resolve_edges(self.connectivity, self.n_qubits, self.n_readout)
            step = build_layered_circuit(self.n_qubits, n_channels, self.depth, edges)
        elif isinstance(self.circuit, Mapping):  # as a model file stores it
            check_step(Validator(type(self).__name__, {}), "circuit", self.circuit)
            step = cast(StepCircuit, self.circuit)
        else:
            step = convert_step(self.circuit, self.input_name)
        if step["n_qubits"] != self.n_qubits:
            raise ParameterError(
                f"circuit must act on n_qubits={self.n_qubits}, got {step['n_qubits']} qubits.",
                "circuit",
                "n_qubits",
            )
        check_memory(
            f"A step of {len(step['gates']):,} gates on {self.n_qubits} qubits",
            _BYTES_PER_GATE_AND_STRING * len(step["gates"]) * 4.0**self.n_qubits,
            "Use fewer qubits, or a lower depth.",
        )
        return step

    def _select_qubits(self, step: StepCircuit, n_readout: int) -> LocalNoise:
        noise = self.noise or DeviceNoise()
        return noise.select_qubits(step["n_qubits"], list_edges(step), range(n_readout))

    def _plan_segments(self, X: SequencesLike | None, **settings: Any) -> SegmentPlan:
        exact = copy(self)
        exact.shots = None
        exact.method = "density_matrix"
        probe = select_probe_inputs(self.input_range_, self.seed_, X)
        return SegmentPlan(self._circuit_builder, exact._feature_map, probe, **settings)

    def _plan_circuits(self, window: int | None) -> SegmentPlan:
        check_is_fitted(self, "n_features_out_")
        if window is None:
            return self._plan_segments(None)
        return self._plan_segments(
            None, fixed_window=check_integer("window", window), max_steps=window
        )

    @property
    def _circuit_builder(self) -> DynamicCircuitBuilder:
        backend_name = None if self.noise is None else self.noise.backend_name
        return DynamicCircuitBuilder(self._instrument, self.weights_, backend_name)

    def _get_saved_parameters(self) -> dict[str, Any]:
        parameters = super()._get_saved_parameters()
        if self.circuit is not None:
            parameters["circuit"] = self._build_step(n_channels=1)
        return parameters

    @property
    def _scaling(self) -> InputScaling:
        return InputScaling(self.input_range_, "clip" if self.input_range is None else "raise")

    @property
    def _local_noise(self) -> LocalNoise:
        return self._instrument.noise

    @cached_property
    def _instrument(self) -> Instrument:
        """The fitted gates, under the current noise."""
        check_is_fitted(self, "n_features_out_")
        self._validate_simulation()
        n_readout = len(self.observables_).bit_length()
        noise = self._select_qubits(self.step_, n_readout)
        return Instrument(self.step_, n_readout, noise, self.memory == "classical")

    @cached_property
    def _density_matrix_map(self) -> FeatureMap:
        with limit_threads(1):
            runners = [
                build_simulator(self._instrument, compute_coefficients(self.step_, row), self.shots)
                for row in self.weights_
            ]
        return FeatureMap(
            self._scaling, runners, self.n_features_out_, self.seed_, self.n_jobs, self.shots
        )

    def _build_feature_map(self) -> FeatureMap:
        feature_map = self._density_matrix_map
        if self.method == "density_matrix" or self.shots is None:
            return feature_map
        instrument = self._instrument
        n_outputs = instrument.state_size * 2**instrument.n_readout
        check_memory(
            f"method='trajectories' with shots={self.shots:,}",
            32.0 * instrument.state_size * (self.shots * len(self.weights_) + n_outputs),
            "Use fewer shots, or method='density_matrix'.",
        )
        runners = [
            ShotSimulator(instrument, compute_coefficients(self.step_, row), self.shots)
            for row in self.weights_
        ]
        return replace(feature_map, runners=runners)

    def forgetting_curve(self, X: SequencesLike, floor: float = 0.0) -> FloatArray:
        """Return, for each step, the largest feature difference between two distant initial states.

        ``X`` is one sequence. The curve is exact, and ends early once a block of steps lies below
        ``floor``.
        """
        sequences = self._check_input(X)
        sequences.check_single()
        return self._density_matrix_map.compute_forgetting_curve(sequences.steps, floor)

    def _build_differentiable(self) -> DifferentiableCircuit:
        if not self.step_["n_weights"]:
            raise ParameterError(
                f"circuit has no parameter beside {self.input_name!r}, so there is nothing to "
                "train. Add a Parameter for each weight.",
                "circuit",
            )
        return DifferentiableCircuit(self._instrument, self.weights_, self.shots)
