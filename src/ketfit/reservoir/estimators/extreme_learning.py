"""The quantum extreme learning machine as a scikit-learn transformer."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.errors import ParameterConflictError, ParameterError
from ketfit._core.estimator import (
    CircuitExport,
    Columns,
    Estimator,
    ExportOption,
    ExportRequest,
    PredictionRequest,
)
from ketfit._core.rng import RandomState, check_random_state, resolve_seed
from ketfit._core.schema import MAX_MAGNITUDE, Validator
from ketfit._core.validation import check_choice, check_integer, check_not_masked, check_number
from ketfit.reservoir.core.config import ReservoirConfig
from ketfit.reservoir.core.extreme_learning.encoding import (
    COMPONENTS_PER_QUBIT,
    build_detuning_operators,
)
from ketfit.reservoir.core.extreme_learning.projection import Projection, fit_projection
from ketfit.reservoir.core.extreme_learning.simulator import RowSimulator, check_simulation_memory
from ketfit.reservoir.core.hamiltonians import Connectivity
from ketfit.reservoir.core.observables import list_feature_names
from ketfit.reservoir.estimators.conversion import HamiltonianLike
from ketfit.reservoir.estimators.dynamics import sample_hamiltonians
from ketfit.reservoir.estimators.quantum import QuantumReservoir
from ketfit.reservoir.invariants.reservoirs import check_quantum_feature_map
lazy from ketfit.reservoir.circuits.single_row import export_row_circuits

# The parameters that a QuantumReservoir does not have, or interprets differently.
_LOCAL_PARAMETERS = ("n_components", "scaling", "encoding", "drive", "input_gain")


class QuantumFeatureMap(TransformerMixin, Estimator):  # type: ignore[misc]
    """Map each row of a table, or each image, to the expectation values of a quantum system.

    This is a quantum extreme learning machine. A row is scaled and reduced to components u, which
    set the initial state or the Hamiltonian. Rows are independent::

        features = <psi(t)| P |psi(t)>,    psi(t) = exp(-i H(u) t) psi_0(u)

    Columns run over copy, then virtual node, then observable P.

    Parameters
    ----------
    n_qubits : int
    encoding : {"angle", "dense", "field"}
        "angle" starts qubit q in Ry(pi (1 - u_q) / 2) |0>. "dense" follows that by
        Rz(pi u_(n_qubits + q) / 2), so a qubit takes two components. "field" starts in |0...0> and
        evolves by H + sum_c u_c H_c. Too few components are repeated cyclically over the qubits.
    drive : "detuning" or list of SparsePauliOp or Hermitian matrices
        The H_c of "field". "detuning" is -drive_strength |1><1| on the component's qubits.
    drive_strength : float
    n_components : int or None
        Principal components to keep. None keeps the columns if the encoding can take them all,
        and otherwise as many principal components as it can take.
    scaling : {"auto", "standard", "shared"} or None
        "standard" centers the columns and gives them equal variance. "shared" centers them and
        keeps their relative scales. Both then give the widest component a standard deviation of
        1/2, and omit constant columns. "auto" is "shared" for images and else "standard". None
        keeps the values, which principal components still center. Nothing is ever clipped.
    input_gain : float
        Multiplies u. A smaller gain gives smoother features.
    hamiltonian, coupling, field, disorder, connectivity, anisotropy, detuning
        As for ``QuantumReservoir``, but the default is a chain of Rydberg atoms.
    time, virtual_nodes, copies, observables, readout_error
        As for ``QuantumReservoir``.
    dephasing, damping, depolarising, jump_operators
        As for ``QuantumReservoir``. They need density matrices, whose cost grows as 4^n_qubits.
    shots : int or None
        Samples for each node and measurement basis. A row's values seed its samples, so equal rows
        get equal features. None gives exact expectation values.
    n_jobs : int or None
        Threads. None uses every core, within any limit set on BLAS.
    random_state : int, Generator or None
        Seeds the Hamiltonians and the shots.

    Attributes
    ----------
    mean_, scale_ : arrays of shape (columns,)
    components_ : array of shape (n_components_, columns), or None
        u is ``input_gain * components_ @ ((row - mean_) / scale_)``.
    n_components_ : int
    image_shape_ : list of int, empty for a table
    hamiltonians_ : list
        For each copy, its (Pauli label, coefficient) terms, or the matrix that was given.
    observables_ : list of str
    n_features_out_ : int
    seed_ : int

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 20))
    >>> QuantumFeatureMap(n_qubits=4, virtual_nodes=2, random_state=0).fit_transform(X).shape
    (100, 20)
    """

    export_options = ExportOption.INPUTS | ExportOption.STEPS

    def __init__(
        self,
        n_qubits: int = 8,
        *,
        encoding: str = "angle",
        drive: str | Sequence[HamiltonianLike] = "detuning",
        drive_strength: float = 2.0,
        n_components: int | None = None,
        scaling: str | None = "auto",
        input_gain: float = 1.0,
        hamiltonian: str | HamiltonianLike = "rydberg",
        coupling: ArrayLike = 1.0,
        field: ArrayLike = 2.0,
        disorder: float = 0.5,
        connectivity: Connectivity = "full",
        anisotropy: float = 0.5,
        detuning: float = 0.0,
        time: float = 2.0,
        virtual_nodes: int = 4,
        copies: int = 1,
        observables: str | Iterable[str] = "zz",
        dephasing: ArrayLike = 0.0,
        damping: ArrayLike = 0.0,
        depolarising: ArrayLike = 0.0,
        jump_operators: Sequence[HamiltonianLike] | None = None,
        readout_error: float = 0.0,
        shots: int | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_qubits = n_qubits
        self.encoding = encoding
        self.drive = drive
        self.drive_strength = drive_strength
        self.n_components = n_components
        self.scaling = scaling
        self.input_gain = input_gain
        self.hamiltonian = hamiltonian
        self.coupling = coupling
        self.field = field
        self.disorder = disorder
        self.connectivity = connectivity
        self.anisotropy = anisotropy
        self.detuning = detuning
        self.time = time
        self.virtual_nodes = virtual_nodes
        self.copies = copies
        self.observables = observables
        self.dephasing = dephasing
        self.damping = damping
        self.depolarising = depolarising
        self.jump_operators = jump_operators
        self.readout_error = readout_error
        self.shots = shots
        self.n_jobs = n_jobs
        self.random_state = random_state

    def validate_parameters(self) -> None:
        """Raise ``ValueError`` for a parameter that is invalid, or too large, for all inputs."""
        check_random_state(self.random_state)
        if self.scaling is not None:
            check_choice("scaling", self.scaling, ("auto", "standard", "shared"))
        check_simulation_memory(self._create_config(n_channels=1), None)
        self._create_reservoir()._resolve_hamiltonian()
        if self.n_components is not None:
            self._check_component_count(check_integer("n_components", self.n_components))

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn the scaling and the components, and sample the Hamiltonians. ``y`` is unused.

        ``X`` has shape (rows, columns), or (rows, height, width) or more axes for images.
        """
        self.validate_parameters()
        table = _flatten_images(X)
        # A failure must leave an earlier fit whole, so its attributes are assigned last.
        rows = validate_data(type(self)(), table, dtype=np.float64)
        n_components = min(self.n_components or self._capacity, rows.shape[1])
        self._check_component_count(n_components)
        scaling = self.scaling
        if scaling == "auto":
            scaling = "standard" if table is X else "shared"
        projection = fit_projection(rows, scaling, n_components)
        config = self._create_config(n_components)
        seed = resolve_seed(self.random_state)
        source = self._create_reservoir()._resolve_hamiltonian()
        assert source is not None
        hamiltonians = sample_hamiltonians(source, seed, self.copies)
        simulator = RowSimulator(config, self.encoding, hamiltonians, seed)

        validate_data(self, table, skip_check_array=True)
        self.n_features_in_ = rows.shape[1]
        self.image_shape_ = [] if table is X else list(np.shape(X)[1:])
        self.mean_, self.scale_, self.components_ = projection
        self.n_components_ = n_components
        self.hamiltonians_ = hamiltonians
        self.observables_ = config.labels
        self.n_features_out_ = self.copies * config.n_features_per_copy
        self.seed_ = seed
        self._simulator = simulator
        return self

    def transform(self, X: ArrayLike) -> FloatArray:
        """Return the features, of shape (rows, n_features_out_)."""
        return self._compute_features(X)

    def get_feature_names_out(self, input_features: object = None) -> GenericArray:
        """Return each feature's copy, virtual node and Pauli label, such as ``copy0_node1_IZ``."""
        config = self._config
        _check_feature_names_in(self, input_features, generate_names=False)
        return list_feature_names(config.copies, config.virtual_nodes, config.labels)

    def predict_columns(self, request: PredictionRequest) -> Columns:
        """Return each feature by name."""
        features = self._compute_features(self._attach_feature_names(request.rows))
        return dict(zip(self.get_feature_names_out(), features.T, strict=True))

    def export_circuits(self, request: ExportRequest) -> CircuitExport:
        """Return the last row's circuits. ``request.steps`` is the Trotter steps for each node."""
        config = self._config
        rows = self.mean_[None] if request.inputs is None else request.inputs[-1:]
        inputs = self._project_rows(self._check_rows(self._attach_feature_names(rows)))
        export = export_row_circuits(
            config, self.encoding, self.hamiltonians_, inputs, request.steps, request.measure
        )
        if request.inputs is not None:
            return export
        return replace(export, notes=[*export.notes, "The circuits are for u = 0."])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _validate_state(self, state: Validator) -> None:
        check_quantum_feature_map(state)

    def _compute_features(self, X: ArrayLike) -> FloatArray:
        simulator = self._simulator
        rows = self._check_rows(X)
        return simulator.compute_features(self._project_rows(rows), rows)

    def _check_rows(self, X: ArrayLike) -> FloatArray:
        table = _flatten_images(X)
        if table is not X and self.image_shape_ not in ([], shape := list(np.shape(X)[1:])):
            raise ValueError(
                f"X has images of shape {tuple(shape)}, but {type(self).__name__} was fitted on "
                f"{tuple(self.image_shape_)}. Pass images with the same axes."
            )
        rows: FloatArray = validate_data(self, table, dtype=np.float64, reset=False)
        return rows

    def _project_rows(self, rows: FloatArray) -> FloatArray:
        projection = Projection(self.mean_, self.scale_, self.components_)
        return projection.project_rows(rows, float(self.input_gain))

    @property
    def _capacity(self) -> int:
        """The largest number of components that the encoding takes."""
        if isinstance(self.drive, str):
            return COMPONENTS_PER_QUBIT[self.encoding] * self.n_qubits
        return len(self.drive)

    def _check_component_count(self, n_components: int) -> None:
        if not isinstance(self.drive, str) and n_components != self._capacity:
            raise ParameterConflictError(
                f"drive has {self._capacity} operators, but n_components or the columns of X give "
                f"{n_components} component(s). Pass one operator for each.",
                "drive",
            )
        if n_components > self._capacity:
            raise ParameterConflictError(
                f"encoding={self.encoding!r} on n_qubits={self.n_qubits} takes at most "
                f"{self._capacity} components, got {n_components}. Lower n_components, or use "
                "more qubits.",
                "n_components",
            )

    def _create_reservoir(self) -> QuantumReservoir:
        """Return an unfitted reservoir, which validates and converts the shared parameters."""
        parameters = self.get_params(deep=False)
        return QuantumReservoir(
            **{name: value for name, value in parameters.items() if name not in _LOCAL_PARAMETERS}
        )

    def _create_config(self, n_channels: int, **overrides: object) -> ReservoirConfig:
        """``n_channels`` applies to the named drive."""
        check_choice("encoding", self.encoding, COMPONENTS_PER_QUBIT)
        check_number("input_gain", self.input_gain, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        strength = check_number("drive_strength", self.drive_strength)
        reservoir = self._create_reservoir()
        if not isinstance(self.drive, str):
            if self.encoding != "field":
                raise ParameterError(
                    f"Operators in drive need encoding='field', got encoding={self.encoding!r}.",
                    "drive",
                    "encoding",
                )
            reservoir.set_params(encoding="field", drive=self.drive)
            return reservoir._create_config(n_channels=None, **overrides)
        check_choice("drive", self.drive, ["detuning"])
        config = reservoir._create_config(n_channels=None, **overrides)
        if self.encoding != "field":
            return config
        drive = build_detuning_operators(self.n_qubits, n_channels, strength)
        return replace(config, encoding="field", drive=drive, drive_bias=0.0, n_channels=n_channels)

    @cached_property
    def _config(self) -> ReservoirConfig:
        """The current parameters, which must still describe the fitted attributes' shapes."""
        check_is_fitted(self, "n_features_out_")
        self.validate_parameters()
        n_copies = len(self.hamiltonians_)
        n_nodes = self.n_features_out_ // (n_copies * len(self.observables_))
        fitted_sizes = (len(self.observables_[0]), n_copies, n_nodes)
        if (self.n_qubits, self.copies, self.virtual_nodes) != fitted_sizes:
            raise ValueError(
                "n_qubits, copies or virtual_nodes was changed after fit. Call fit again."
            )
        self._check_component_count(self.n_components_)
        return self._create_config(self.n_components_, observables=self.observables_)

    @cached_property
    def _simulator(self) -> RowSimulator:
        return RowSimulator(self._config, self.encoding, self.hamiltonians_, self.seed_)


def _flatten_images(X: ArrayLike) -> ArrayLike:
    """Return a table of the pixels if ``X`` has more than two axes, and otherwise ``X`` itself."""
    check_not_masked("X", X)
    if issparse(X) or getattr(X, "ndim", None) == 2:
        return X
    array = np.asarray(X)
    return array.reshape(len(array), math.prod(array.shape[1:])) if array.ndim > 2 else X
