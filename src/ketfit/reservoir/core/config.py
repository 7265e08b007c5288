"""The validated parameters of a quantum reservoir, and one sample of its random ones."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import Backend, ComplexArray, FloatArray, resolve_backend
from ketfit._core.errors import ParameterConflictError, ParameterError
from ketfit._core.parallel.threads import check_n_jobs
from ketfit._core.schema import MAX_MAGNITUDE
from ketfit._core.validation import check_choice, check_integer, check_number
from ketfit.reservoir.core.encodings import Encoding, get_encoding_class
from ketfit.reservoir.core.hamiltonians import Hamiltonian, Operator, check_terms, permute_qubits
from ketfit.reservoir.core.noise import Noise, Rates, resolve_rate
from ketfit.reservoir.core.paulis import list_support, permute_label, resolve_observables
from ketfit.reservoir.core.scaling import InputScaling

MAX_QUBITS = 256

_METHODS = ("density_matrix", "trajectories")
_NOISE_MODELS = ("lindblad", "layer")
_INITIAL_STATES = ("zero", "mixed")


@dataclass(frozen=True)
class Realization:
    """What fitting fixes: one sample of the random parameters, and the range of the inputs."""

    seed: int
    hamiltonians: list[Hamiltonian]  # one per copy, or none if ``unitary`` replaces them
    unitary: ComplexArray | None
    feedback: FloatArray | None  # (copies, channels, features of one copy)
    input_bounds: FloatArray  # (2, channels)
    # (copies, 2, channels): trained gains and offsets, which replace input_gain and input_offset.
    input_weights: FloatArray | None = None


@dataclass(frozen=True, kw_only=True)
class ReservoirConfig:
    """The parameters that decide how a ``Realization`` is simulated. Creating one validates them.

    The fields after the first three are the ``QuantumReservoir`` parameters of the same name,
    with operators converted to terms or matrices.
    """

    n_channels: int
    has_circuit: bool
    has_input_range: bool
    n_qubits: int
    trotter_steps: int | None
    time: float
    virtual_nodes: int
    copies: int
    encoding: str
    drive_strength: float
    drive_bias: float
    drive: str | list[Hamiltonian]
    input_qubits: Iterable[int] | None
    reset_qubits: Iterable[int] | None
    input_gain: float
    input_offset: float
    observables: object
    initial_state: str
    dephasing: ArrayLike
    damping: ArrayLike
    depolarising: ArrayLike
    jump_operators: list[Operator]
    noise_model: str
    readout_error: float
    back_action: float | str | None
    shots: int | None
    method: str
    n_trajectories: int
    device: str
    dtype: object
    n_jobs: int | None

    def __post_init__(self) -> None:
        check_integer("n_qubits", self.n_qubits, maximum=MAX_QUBITS)
        check_integer("virtual_nodes", self.virtual_nodes, maximum=10_000)
        check_integer("copies", self.copies, maximum=10_000)
        check_number("time", self.time, low=0)
        check_choice("initial_state", self.initial_state, _INITIAL_STATES)
        check_choice("method", self.method, _METHODS)
        check_n_jobs(self.n_jobs)
        for name in ("shots", "trotter_steps"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), maximum=10**15)
        self._validate_drive()
        self._validate_inputs()
        for name in ("time", "input_gain", "input_offset"):  # a larger angle could overflow
            check_number(name, getattr(self, name), -MAX_MAGNITUDE, MAX_MAGNITUDE)
        self._validate_noise()
        self.resolve_backend()
        if self.has_circuit and (self.encoder.drives_hamiltonian or self.trotter_steps is not None):
            raise ParameterError(
                "circuit replaces the Hamiltonian, which encoding='field' and trotter_steps need.",
                "circuit",
                "encoding" if self.encoder.drives_hamiltonian else "trotter_steps",
            )
        if self.method == "trajectories":
            self._validate_trajectories()

    def _validate_drive(self) -> None:
        if isinstance(self.drive, str):
            check_choice("drive", self.drive, ("one", "all"))
            return
        if not get_encoding_class(self.encoding).drives_hamiltonian:
            raise ParameterError(
                f"Operators in drive need encoding='field', got encoding={self.encoding!r}.",
                "drive",
                "encoding",
            )
        if len(self.drive) != self.n_channels:
            raise ParameterConflictError(
                f"drive has {len(self.drive)} operators, but X has {self.n_channels} channel(s). "
                "Pass one operator for each channel.",
                "drive",
            )
        if self.trotter_steps is not None:
            for operator in self.drive:
                check_terms("trotter_steps", "drive", operator, "trotter_steps")

    def _resolve_input_qubits(self) -> tuple[int, ...]:
        is_field = get_encoding_class(self.encoding).drives_hamiltonian
        has_operators = not isinstance(self.drive, str)
        if self.input_qubits is not None and is_field and self.drive != "one":
            raise ParameterError(
                "drive already selects the driven qubits. Set input_qubits=None, or drive='one'.",
                "input_qubits",
                "drive",
            )
        if has_operators:
            return ()
        if self.input_qubits is None:
            if self.n_channels > self.n_qubits:
                raise ParameterError(
                    f"X has {self.n_channels} channels, each of which enters its own qubit, but "
                    f"n_qubits={self.n_qubits}. Use more qubits or fewer channels. If the rows of "
                    "X are sequences, pass X[:, :, None].",
                    "n_qubits",
                )
            return tuple(range(self.n_channels))
        qubits = resolve_qubits("input_qubits", self.input_qubits, self.n_qubits)
        if len(qubits) < self.n_channels:
            raise ParameterError(
                f"input_qubits needs a qubit for each of the {self.n_channels} channel(s) of X, "
                f"got {list(qubits)}.",
                "input_qubits",
            )
        return qubits

    def _validate_inputs(self) -> None:
        if shared := set(self.encoder.prepared_qubits) & set(self.encoder.reset_qubits):
            raise ParameterError(
                f"Qubit {min(shared)} receives an input, so it cannot be in reset_qubits too. "
                "Remove it there, or set input_qubits.",
                "reset_qubits",
                "input_qubits",
            )
        gain = check_number("input_gain", self.input_gain)
        offset = check_number("input_offset", self.input_offset)
        limit = self.encoder.input_limit
        if abs(gain) + abs(offset) > limit + 1e-9:
            raise ParameterError(
                f"The {self.encoding} encoding is defined on [{-limit:g}, {limit:g}] only, so "
                f"|input_gain| + |input_offset| must be at most {limit:g}, got {gain:g} and "
                f"{offset:g}. Lower one of them, or use encoding='angle'.",
                "input_gain",
                "input_offset",
            )

    def _validate_noise(self) -> None:
        check_choice("noise_model", self.noise_model, _NOISE_MODELS)
        if self.is_open and self.jump_operators:
            self._validate_jump_operators()
        check_number("readout_error", self.readout_error, 0, 0.5)
        if isinstance(self.back_action, str):
            check_choice("back_action", self.back_action, ["projective"])
        elif self.back_action is not None:
            check_number("back_action", self.back_action, 1e-6, 1e6)
        if set("".join(self.labels)) & set("XY") and self.back_action is not None:
            raise ParameterError(
                "back_action measures Z, so observables must hold only the letters I and Z.",
                "back_action",
                "observables",
            )

    def _validate_jump_operators(self) -> None:
        conflicts = {
            "noise_model": self.noise_model != "lindblad",
            "method": self.method != "density_matrix",
            "trotter_steps": self.trotter_steps is not None,
            "circuit": self.has_circuit,
        }
        for name in filter(conflicts.get, conflicts):
            raise ParameterError(
                f"jump_operators need the exact Lindblad equation, so {name} must keep its "
                "default. Reset it, or use dephasing, damping and depolarising.",
                "jump_operators",
                name,
            )

    def _validate_trajectories(self) -> None:
        check_integer("n_trajectories", self.n_trajectories, minimum=2, maximum=10**7)
        if self.has_circuit:
            raise ParameterError(
                "method='trajectories' evolves by a Hamiltonian's terms, so it cannot take a "
                "circuit. Pass hamiltonian, or use method='density_matrix'.",
                "method",
                "circuit",
            )
        if self.trotter_steps is None:
            raise ParameterError(
                "method='trajectories' cannot evolve exactly. Set trotter_steps, the number of "
                "steps from one virtual node to the next, for instance to 1.",
                "method",
                "trotter_steps",
            )
        check_integer("trotter_steps", self.trotter_steps, maximum=10_000)
        if self.shots is not None and self.shots < self.n_trajectories:
            raise ParameterError(
                f"The shots are divided among the trajectories, so shots={self.shots} must be at "
                f"least n_trajectories={self.n_trajectories}. Lower n_trajectories: one per shot "
                "is already exact.",
                "shots",
                "n_trajectories",
            )

    def resolve_backend(self) -> Backend:
        name = self.dtype.__name__ if isinstance(self.dtype, type) else str(self.dtype)
        return resolve_backend(self.device, check_choice("dtype", name, ("float64", "float32")))

    @cached_property
    def encoder(self) -> Encoding:
        reset_qubits = () if self.reset_qubits is None else self.reset_qubits
        return get_encoding_class(self.encoding)(
            self.n_qubits,
            self.n_channels,
            self.time,
            self.drive_strength,
            self.drive_bias,
            self.drive,
            self._resolve_input_qubits(),
            resolve_qubits("reset_qubits", reset_qubits, self.n_qubits),
        )

    @cached_property
    def labels(self) -> list[str]:
        """The Pauli label of each observable."""
        return resolve_observables(self.observables, self.n_qubits)

    @property
    def n_features_per_copy(self) -> int:
        return self.virtual_nodes * len(self.labels)

    @cached_property
    def _qubit_rates(self) -> tuple[Rates, ...]:
        columns = [resolve_rate(name, getattr(self, name), self.n_qubits) for name in Rates._fields]
        return tuple(map(Rates, *columns, strict=True))

    @cached_property
    def rates(self) -> tuple[Rates, ...]:
        """The rates of each qubit, or none if all are zero."""
        return self._qubit_rates if any(map(any, self._qubit_rates)) else ()

    @property
    def is_open(self) -> bool:
        """Whether noise acts during the evolution, and not only after it."""
        return bool(self.dissipation.rates or self.jump_operators)

    @cached_property
    def dissipation(self) -> Noise:
        """The noise that acts with H, or else after each Trotter step or ``circuit``."""
        rates = self.rates
        return Noise(rates if self.noise_model == "lindblad" else ())

    @cached_property
    def noise(self) -> Noise:
        """The layer after each step. A node's measurement has one for the time up to that node."""
        return Noise(
            self.rates if self.noise_model == "layer" else (),
            float(self.readout_error),
            math.inf if isinstance(self.back_action, str) else self.back_action,
            frozenset(qubit for label in self.labels for qubit in list_support(label)),
        )

    def build_scaling(self, realization: Realization) -> InputScaling:
        """Return the part of the map to encoded inputs that all copies share."""
        scaling = InputScaling(
            realization.input_bounds, "raise" if self.has_input_range else "clip"
        )
        if realization.input_weights is not None:
            return scaling
        return replace(
            scaling,
            gain=float(self.input_gain),
            offset=float(self.input_offset),
            limit=self.encoder.input_limit,
        )

    @property
    def node_interval(self) -> float:
        """The evolution time from one virtual node to the next."""
        return self.time / self.virtual_nodes

    def renumber_qubits(self, realization: Realization) -> tuple[ReservoirConfig, Realization]:
        """Return the same reservoir with its replaced qubits lowest, as the simulators need."""
        order = self.qubit_order
        if order == sorted(order):
            return self, realization
        encoder = self.encoder
        is_driven = encoder.drives_hamiltonian
        config = replace(
            self,
            drive=[permute_qubits(each, order) for each in encoder.drive_operators] or "one",
            input_qubits=None if is_driven else range(len(encoder.input_qubits)),
            reset_qubits=[order.index(qubit) for qubit in encoder.reset_qubits],
            observables=[permute_label(label, order) for label in self.labels],
            jump_operators=[permute_qubits(jump, order) for jump in self.jump_operators],
            dephasing=[self._qubit_rates[qubit].dephasing for qubit in order],
            damping=[self._qubit_rates[qubit].damping for qubit in order],
            depolarising=[self._qubit_rates[qubit].depolarising for qubit in order],
        )
        unitary = realization.unitary
        return config, replace(
            realization,
            hamiltonians=[permute_qubits(each, order) for each in realization.hamiltonians],
            unitary=None if unitary is None else permute_qubits(unitary, order),
        )

    @property
    def qubit_order(self) -> list[int]:
        """The replaced qubits, and then the memory."""
        replaced = self.encoder.replaced_qubits
        return replaced + [qubit for qubit in range(self.n_qubits) if qubit not in replaced]


def resolve_qubits(name: str, qubits: Iterable[int], n_qubits: int) -> tuple[int, ...]:
    rule = f"{name} must be None or a list of different qubits from 0 to {n_qubits - 1}"
    if not isinstance(qubits, list | tuple | range | np.ndarray) or not np.ndim(qubits):
        raise ParameterError(f"{rule}, got {qubits!r}.", name)
    indices = tuple(check_integer(name, qubit, minimum=0) for qubit in qubits)
    if len(set(indices)) < len(indices) or max(indices, default=0) >= n_qubits:
        raise ParameterConflictError(f"{rule}, got {qubits!r}.", name)
    return indices
