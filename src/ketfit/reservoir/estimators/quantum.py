"""The quantum reservoir as a scikit-learn transformer."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.estimator import ExportOption, check_input_features
from ketfit._core.rng import RandomState, check_random_state, create_rng, resolve_seed
from ketfit._core.schema import Validator
from ketfit._core.validation import check_integer
from ketfit.reservoir.circuits.approximation import CircuitPlan, plan_circuits
from ketfit.reservoir.circuits.construction import CircuitBuilder, OptionalCircuit
from ketfit.reservoir.core.assembly import (
    build_feature_map,
    check_memory_for_any_input,
    check_simulation_memory,
)
from ketfit.reservoir.core.config import MAX_QUBITS, Realization, ReservoirConfig
from ketfit.reservoir.core.feature_map import SETTINGS_STREAM, FeatureMap
from ketfit.reservoir.core.hamiltonians import (
    Connectivity,
    HamiltonianFamily,
    build_matrix,
)
from ketfit.reservoir.core.observables import list_feature_names
from ketfit.reservoir.core.runner import check_feedback, sample_feedback
from ketfit.reservoir.core.scaling import check_input_range
from ketfit.reservoir.core.sequences import SequenceOutput, SequencesLike, as_sequences
from ketfit.reservoir.core.training.differentiable import DifferentiableReservoir, TrainedWeights
from ketfit.reservoir.core.training.hamiltonian.weights import build_weight_layout
from ketfit.reservoir.diagnostics.control import select_control_parameters
from ketfit.reservoir.estimators.conversion import (
    HamiltonianLike,
    check_circuit,
    convert_circuit,
    convert_drive,
    convert_hamiltonian,
    convert_jump_operators,
)
from ketfit.reservoir.estimators.dynamics import (
    HamiltonianSource,
    check_trainable,
    check_trotterizable,
    sample_hamiltonians,
)
from ketfit.reservoir.estimators.search_space import sample_quantum_settings
from ketfit.reservoir.estimators.trainable import TrainableReservoir, check_weights, resolve_weights
from ketfit.reservoir.invariants.reservoirs import check_quantum_reservoir
from ketfit.reservoir.invariants.states import is_quantum_state
lazy from ketfit.reservoir.core.training.hamiltonian.reservoir import DifferentiableHamiltonian


class QuantumReservoir(TrainableReservoir):
    """Map sequences to the expectation values of a driven quantum system.

    At each step the input qubits are reset to the state r(u), and then all qubits evolve for
    ``time`` by the Lindblad equation, which is unitary if there is no noise::

        rho <- Tr_inputs(rho) x r(u),    d rho / dt = -i [H, rho] + sum_k D[L_k](rho)

    The features are the expectation values of Pauli observables at ``virtual_nodes`` evenly spaced
    times within the step. Columns run over copy, then virtual node, then observable.

    Parameters
    ----------
    n_qubits : int
        Qubits in each copy. Those that are not replaced at each step are the memory.
    hamiltonian : {"ising", "xxz", "rydberg"}, SparsePauliOp or Hermitian matrix
        Ising: sum J_ij X_i X_j + sum h_i Z_i.
        XXZ: sum J_ij (X_i X_j + Y_i Y_j + anisotropy Z_i Z_j) + sum h_i Z_i.
        Rydberg: sum (field / 2) X_i - sum Delta_i n_i + sum coupling n_i n_j / r_ij^6.
        An operator or matrix is used unchanged, in every copy.
    coupling : float or symmetric matrix
        J_ij is uniform in [-coupling, coupling]. A matrix gives each pair's strength exactly.
    field : float or one float per qubit
        The mean of h_i, or the Rabi frequency.
    disorder : float
        Each h_i, or Delta_i, is shifted by a uniform sample from [-disorder, disorder].
    connectivity : {"full", "line", "ring", "none"} or pairs of qubits
        Which qubits interact. Connected Rydberg atoms are at r = 1, except that "full" is a
        chain with r_ij = |i - j|.
    anisotropy, detuning : float
        The ZZ weight of XXZ, and the mean of Rydberg's Delta_i.
    circuit : QuantumCircuit or None
        Unitary dynamics that replace the Hamiltonian, applied once for each node.
    trotter_steps : int or None
        First-order Trotter steps from one node to the next. None evolves exactly.
    time : float
        Evolution time between two inputs.
    virtual_nodes : int
        Observables are measured at ``time * v / virtual_nodes`` for v = 1..virtual_nodes.
    copies : int
        Independent reservoirs, each with its own sample of the Hamiltonian.
    encoding : {"amplitude", "angle", "mixed", "field"}
        r(u) is sqrt((1+u)/2)|0> + sqrt((1-u)/2)|1>, Ry(pi (1-u)/2)|0>, or (I + u Z)/2.
        "field" evolves by H + sum_c (u_c + drive_bias) H_c instead; it needs damping, jump
        operators or ``reset_qubits`` for fading memory.
    drive : {"one", "all"} or list of SparsePauliOp or Hermitian matrices
        The H_c, one for each channel. "one" is ``drive_strength * X`` on the channel's input
        qubits, and "all" is that on every qubit q with q % channels = c.
    drive_strength : float
        It scales "one" and "all" only. Like them, it has no effect on other encodings.
    drive_bias : float or None
        None is 0 for a list of operators, and 1 for "one" and "all", because the Z features of
        the Ising and XXZ models do not depend on the sign of an X field.
    input_qubits : list of int or None
        The k-th receives channel k % channels. None puts channel c on qubit c.
    reset_qubits : list of int or None
        Further qubits that each step resets to |0>, with any encoding.
    input_range : (low, high) or None
        Mapped onto [-1, 1]; each bound is a number or one per channel. Input outside the range is
        an error. None learns the range in ``fit``, with a margin if the series drifts, and clips
        later input beyond that with a warning.
    input_gain, input_offset : float
        The encoded value is ``input_gain * u + input_offset``, with u in [-1, 1].
    observables : {"z", "zz", "xyz"} or Pauli labels
        Z on each qubit; those and all pairs; X, Y and Z on each qubit; or labels in Qiskit's
        order, where the last letter is qubit 0.
    initial_state : {"zero", "mixed"}
        The state from which every sequence starts.
    dephasing, damping, depolarising : float or one float per qubit
        Rates. Alone, they multiply a qubit's coherence, its population of |1>, and its Bloch
        vector, respectively, by exp(-rate t) over a time t.
    jump_operators : list of SparsePauliOp or matrices, or None
        Further L_k, each including the square root of its rate.
    noise_model : {"lindblad", "layer"}
        With "lindblad" the rates act together with H, or after each Trotter step or ``circuit``.
        "layer" is a gate model: one layer of noise follows the unitary of a whole step.
    readout_error : float
        The probability that a measured bit is flipped.
    back_action : None, "projective" or float
        The qubits in ``observables``, which must be Z strings, are measured at the end of each
        step, and the run continues. A number is the strength g of a weak measurement.
    feedback : float or array of shape (channels, features of one copy)
        A linear map of each copy's last features is added to its next encoded input, which is then
        clipped to [-1, 1]. A number samples a random map with rows of that norm.
    shots : int or None
        Samples for each node and measurement basis. None gives exact expectation values.
    weights : dict or None
        The result of ``train_reservoir``: each copy's couplings and fields, and its gain and offset
        for each channel. They replace the sampled values, ``input_gain`` and ``input_offset``.
        Without them, training starts from the sampled values, with strong random couplings reduced.
    method : {"density_matrix", "trajectories"}
        The density matrix is exact, and its memory grows as 4^n_qubits. Trajectories are pure
        states, of 2^n_qubits amplitudes, whose average estimates it; they need ``trotter_steps``.
    n_trajectories : int
        The standard errors of the features fall as one over its square root.
    device : {"cpu", "cuda", "cuda:N"}
        Where to simulate. A GPU needs the extra ``torch``. Input and features are NumPy arrays.
    dtype : {"float64", "float32"}
    n_jobs : int or None
        Threads. None uses every core, within any limit set on BLAS.
    random_state : int, Generator or None
        Seeds the Hamiltonians, the shots and the trajectories.

    Attributes
    ----------
    hamiltonians_ : list
        For each copy, its (Pauli label, coefficient) terms, or the matrix that was given.
    unitary_ : the matrix of ``circuit``, or None
    observables_ : list of str
    feedback_ : array of shape (copies, channels, features of one copy), or None
    input_weights_ : each copy's trained gains and offsets, (copies, 2, channels), or None
    input_range_ : array of shape (2, channels)
    n_features_out_ : int
    seed_ : int
        The ``random_state`` that reproduces this reservoir.

    Examples
    --------
    >>> reservoir = QuantumReservoir(n_qubits=4, virtual_nodes=5, random_state=0)
    >>> reservoir.fit_transform(np.sin(np.arange(100))).shape
    (100, 20)
    """

    export_options = ExportOption.INPUTS | ExportOption.STEPS

    def __init__(
        self,
        n_qubits: int = 6,
        *,
        hamiltonian: str | HamiltonianLike = "ising",
        coupling: ArrayLike = 0.5,
        field: ArrayLike = 0.5,
        disorder: float = 0.0,
        connectivity: Connectivity = "full",
        anisotropy: float = 0.5,
        detuning: float = 0.0,
        circuit: OptionalCircuit = None,
        trotter_steps: int | None = None,
        time: float = 4.0,
        virtual_nodes: int = 10,
        copies: int = 1,
        encoding: str = "amplitude",
        drive_strength: float = 0.5,
        drive_bias: float | None = None,
        drive: str | Sequence[HamiltonianLike] = "one",
        input_qubits: Iterable[int] | None = None,
        reset_qubits: Iterable[int] | None = None,
        input_range: ArrayLike | None = None,
        input_gain: float = 1.0,
        input_offset: float = 0.0,
        observables: str | Iterable[str] = "z",
        initial_state: str = "zero",
        dephasing: ArrayLike = 0.0,
        damping: ArrayLike = 0.0,
        depolarising: ArrayLike = 0.0,
        jump_operators: Sequence[HamiltonianLike] | None = None,
        noise_model: str = "lindblad",
        readout_error: float = 0.0,
        back_action: float | str | None = None,
        feedback: ArrayLike = 0.0,
        shots: int | None = None,
        weights: TrainedWeights | None = None,
        method: str = "density_matrix",
        n_trajectories: int = 64,
        device: str = "cpu",
        dtype: DTypeLike = "float64",
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_qubits = n_qubits
        self.hamiltonian = hamiltonian
        self.coupling = coupling
        self.field = field
        self.disorder = disorder
        self.connectivity = connectivity
        self.anisotropy = anisotropy
        self.detuning = detuning
        self.circuit = circuit
        self.trotter_steps = trotter_steps
        self.time = time
        self.virtual_nodes = virtual_nodes
        self.copies = copies
        self.encoding = encoding
        self.drive_strength = drive_strength
        self.drive_bias = drive_bias
        self.drive = drive
        self.input_qubits = input_qubits
        self.reset_qubits = reset_qubits
        self.input_range = input_range
        self.input_gain = input_gain
        self.input_offset = input_offset
        self.observables = observables
        self.initial_state = initial_state
        self.dephasing = dephasing
        self.damping = damping
        self.depolarising = depolarising
        self.jump_operators = jump_operators
        self.noise_model = noise_model
        self.readout_error = readout_error
        self.back_action = back_action
        self.feedback = feedback
        self.shots = shots
        self.weights = weights
        self.method = method
        self.n_trajectories = n_trajectories
        self.device = device
        self.dtype = dtype
        self.n_jobs = n_jobs
        self.random_state = random_state

    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for a parameter that is invalid, or too large, for all inputs."""
        config = self._create_config(n_channels=None)
        check_random_state(self.random_state)
        check_input_range(self.input_range)
        check_feedback(self.feedback, config.n_features_per_copy)
        check_memory_for_any_input(config)
        check_weights(self.weights)
        source = self._resolve_hamiltonian()
        if source is None:
            check_circuit(self.circuit, self.n_qubits)
        if self.weights is not None:
            check_trainable(source)

    def fit(self, X: SequencesLike, y: object = None) -> Self:
        """Sample the Hamiltonians and fix the input range. Nothing is trained; ``y`` is unused."""
        self.validate_parameters()
        sequences = as_sequences("X", X)
        config = self._create_config(n_channels=sequences.n_channels)
        check_simulation_memory(config)
        has_damping = any(rates.damping for rates in config.rates) or config.jump_operators
        if not (config.encoder.n_replaced or has_damping):
            warnings.warn(
                f"encoding={self.encoding!r} replaces no qubit, so without damping it never "
                "forgets its initial state, or with other noise it loses the input too. Set "
                "damping, for instance to 0.1, or reset_qubits.",
                UserWarning,
                stacklevel=2,
            )
        realization = self._sample_realization(config, self._resolve_bounds(sequences))
        config.build_scaling(realization)(sequences.steps)  # rejects input outside input_range
        feature_map = build_feature_map(config, realization)

        check_input_features(self, X, sequences.n_channels, reset=True)
        self.seed_ = realization.seed
        self.hamiltonians_ = realization.hamiltonians
        self.unitary_ = realization.unitary
        self.feedback_ = realization.feedback
        self.input_weights_ = realization.input_weights
        self.input_range_ = realization.input_bounds
        self.observables_ = config.labels
        self.n_features_out_ = feature_map.n_features
        self._feature_map = feature_map
        return self

    def transform_with_errors(self, X: SequencesLike) -> tuple[SequenceOutput, SequenceOutput]:
        """Return the features of ``transform``, and their standard errors in the same shape.

        The errors come from the trajectories and the shots, and are zero if there are neither.
        That of trajectories is at least 1 / n_trajectories, for a jump that none of them sampled.
        """
        sequences = self._check_input(X)
        features, errors = self._feature_map.estimate_features(sequences, 1 / self.n_trajectories)
        return sequences.restore_layout(features), sequences.restore_layout(errors)

    def hamiltonian_matrix(self, copy: int = 0) -> GenericArray:
        """Return one copy's Hamiltonian as a matrix, with qubit 0 the least significant bit."""
        check_is_fitted(self, "n_features_out_")
        if not self.hamiltonians_:
            raise ValueError("This reservoir evolves by a circuit, and has no Hamiltonian.")
        return build_matrix(self.hamiltonians_[copy]).copy()

    def without_entanglement(self) -> QuantumReservoir:
        """Return an unfitted control with the same features, whose qubits never interact.

        Only a replaced qubit would then receive the input, so a field drives every qubit instead,
        with disorder to make the qubits differ and damping of at least 0.3 / time for fading
        memory. Jump operators, which can entangle, and resets are dropped.
        Trained weights do not carry over: train the control too.
        """
        control: QuantumReservoir = clone(self)
        control.set_params(**select_control_parameters(self.get_params()))
        return control

    def draw_settings(self, rng: np.random.Generator) -> dict[str, float]:
        """Return one random sample of the most influential parameters, for tuning."""
        return sample_quantum_settings(vars(self), rng)

    def get_feature_names_out(self, input_features: object = None) -> GenericArray:
        """Return each feature's copy, virtual node and Pauli label, such as ``copy0_node1_IZ``."""
        check_is_fitted(self, "n_features_out_")
        return list_feature_names(self.copies, self.virtual_nodes, self.observables_)

    def _validate_state(self, state: Validator) -> None:
        check_quantum_reservoir(state)

    def _is_valid_state(self, row: FloatArray) -> bool | None:
        try:
            config = self._config
        except ValueError:  # the parameters conflict with the fit, so nothing can be simulated
            return None
        return is_quantum_state(row, config, has_feedback=self.feedback_ is not None)

    def _create_config(self, **overrides: object) -> ReservoirConfig:
        """``n_channels=None`` stands for the fewest channels that the parameters allow."""
        values: dict[str, Any] = vars(self) | overrides
        n_qubits = check_integer("n_qubits", self.n_qubits, maximum=MAX_QUBITS)
        values["drive"] = drive = convert_drive(self.drive, n_qubits)
        values["jump_operators"] = convert_jump_operators(self.jump_operators, n_qubits)
        if values["n_channels"] is None:
            values["n_channels"] = 1 if isinstance(drive, str) else len(drive)
        if self.drive_bias is None:
            values["drive_bias"] = float(isinstance(drive, str))
        values["has_circuit"] = self.circuit is not None
        values["has_input_range"] = self.input_range is not None
        return ReservoirConfig(
            **{field.name: values[field.name] for field in fields(ReservoirConfig)}
        )

    def _sample_realization(self, config: ReservoirConfig, bounds: FloatArray) -> Realization:
        seed = resolve_seed(self.random_state)
        source = self._resolve_hamiltonian()
        hamiltonians = [] if source is None else sample_hamiltonians(source, seed, self.copies)
        input_weights = None
        if self.weights is not None:
            layout = build_weight_layout(hamiltonians[0], source, config.n_channels)
            values = resolve_weights(self.weights, (self.copies, layout.size))
            hamiltonians, input_weights = layout.unpack_weights(values, config.encoder.input_limit)
        feedback_shape = (self.copies, config.n_channels, config.n_features_per_copy)
        feedback_rng = create_rng(seed, SETTINGS_STREAM, 0, 0)
        return Realization(
            seed,
            hamiltonians,
            None if self.circuit is None else convert_circuit(self.circuit),
            sample_feedback(self.feedback, feedback_shape, feedback_rng),
            bounds,
            input_weights,
        )

    def _sample_without_data(self) -> tuple[ReservoirConfig, Realization]:
        """Return what ``fit`` would sample for the fewest channels, but build no simulator."""
        check_weights(self.weights)
        n_channels = None if self.weights is None else np.shape(self.weights["input_range"])[-1]
        config = self._create_config(n_channels=n_channels)
        return config, self._sample_realization(config, np.tile([[-1.0], [1.0]], config.n_channels))

    def _resolve_hamiltonian(self) -> HamiltonianSource | None:
        """Return None if ``circuit`` replaces the Hamiltonian."""
        if self.circuit is not None:
            return None
        if isinstance(self.hamiltonian, str):
            return HamiltonianFamily(
                self.hamiltonian,
                self.n_qubits,
                self.coupling,
                self.field,
                self.disorder,
                self.connectivity,
                self.anisotropy,
                self.detuning,
            )
        hamiltonian = convert_hamiltonian(self.hamiltonian, self.n_qubits)
        check_trotterizable(hamiltonian, self.trotter_steps)
        return hamiltonian

    def _build_differentiable(self) -> DifferentiableReservoir:
        source = self._resolve_hamiltonian()
        check_trainable(source)
        config, realization = self._config.renumber_qubits(self._realization)
        layout = build_weight_layout(realization.hamiltonians[0], source, self.n_features_in_)
        return DifferentiableHamiltonian(config, realization, layout)

    @property
    def _realization(self) -> Realization:
        return Realization(
            self.seed_,
            self.hamiltonians_,
            self.unitary_,
            self.feedback_,
            self.input_range_,
            self.input_weights_,
        )

    @cached_property
    def _config(self) -> ReservoirConfig:
        """The current parameters, which must still describe the fitted attributes' shapes."""
        check_is_fitted(self, "n_features_out_")
        n_copies = len(self.hamiltonians_) or self.copies
        if self.feedback_ is not None:
            n_copies = len(self.feedback_)
        n_features = self.copies * self.virtual_nodes * len(self.observables_)
        if (
            self.n_qubits != len(self.observables_[0])
            or (self.copies, n_features) != (n_copies, self.n_features_out_)
            or (self.circuit is None) != (self.unitary_ is None)
        ):
            raise ValueError(
                "n_qubits, copies, virtual_nodes or circuit was changed after fit. Call fit again."
            )
        for hamiltonian in self.hamiltonians_:
            check_trotterizable(hamiltonian, self.trotter_steps)
        return self._create_config(n_channels=self.n_features_in_, observables=self.observables_)

    @property
    def _circuit_builder(self) -> CircuitBuilder:
        return CircuitBuilder(self._config, self._realization, self.circuit)

    def _build_feature_map(self) -> FeatureMap:
        return build_feature_map(self._config, self._realization)

    def _plan_circuits(self, window: int | None) -> CircuitPlan:
        if window is not None:
            check_integer("window", window)
        return plan_circuits(self._circuit_builder, window=window)
