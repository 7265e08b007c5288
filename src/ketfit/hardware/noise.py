"""A device's gate, readout, reset and relaxation errors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy from qiskit.providers import BackendV2

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterConflictError, ParameterError
from ketfit._core.validation import check_boolean, check_integer, check_number
from ketfit.hardware.layout import find_best_layout
from ketfit.hardware.local_noise import LocalNoise
lazy from ketfit.hardware.calibration import read_calibration

type Values = float | tuple[float, ...]

_PER_QUBIT_FIELDS = ("one_qubit_error", "reset_error", "t1", "t2", "measure_reset_time")
_MAX_PRINTED_VALUES = 4
# The errors of all pairs of qubits form a dense matrix.
_MAX_QUBIT_INDEX = 4095
# Larger values are almost certainly in microseconds. Trapped ions have the slowest measurements.
_MAX_MEASURE_RESET_SECONDS = 0.1

# Lifetimes in microseconds exceed this many idle times. Those of trapped ions stay below it.
_MAX_LIFETIME_STEPS = 1e6

_check_error = partial(check_number, low=0, high=0.5)


@dataclass(frozen=True, kw_only=True, repr=False)
class DeviceNoise:
    """The errors of a device, given directly or read by ``from_backend``. The default is none.

    A depolarising parameter p maps rho to (1 - p) rho + p I / d on the gate's qubits. Each value
    is one number for all qubits, or a sequence with one for each qubit. Errors are at most 0.5.

    Parameters
    ----------
    two_qubit_error : float, or one for each pair of ``coupling_map``
        The depolarising parameter after each two-qubit gate.
    one_qubit_error : float
        The depolarising parameter after each run of consecutive one-qubit gates.
    readout_error : float, pair, or one pair for each qubit
        The probability of reading the wrong bit. A pair is P(read 1 | 0) and P(read 0 | 1).
    reset_error : float
        The probability of |1> after a reset.
    t1, t2 : float or None
        Relaxation and coherence times in seconds. None is an infinite ``t1``, and ``t2 = 2 t1``.
    measure_reset_time : float
        The seconds that a measurement and a reset take, during which the other qubits idle.
    coupling_map : pairs of qubits, or None
        The pairs that have a two-qubit gate. None couples all pairs.
    qubits : sequence of int or None
        The physical qubit of each circuit qubit. None selects the best ones of ``coupling_map``.
    backend_name : str or None
        The backend whose qubits these are.

    Examples
    --------
    >>> noise = DeviceNoise(two_qubit_error=(0.02, 0.005), coupling_map=[(0, 1), (1, 2)])
    >>> sorted(noise.select_qubits(2, edges=[(0, 1)], measured_qubits=[0]).physical_qubits)
    [1, 2]
    """

    two_qubit_error: Values = 0.0
    one_qubit_error: Values = 0.0
    readout_error: Values | tuple[tuple[float, float], ...] = 0.0
    reset_error: Values = 0.0
    t1: Values | None = None
    t2: Values | None = None
    measure_reset_time: Values = 0.0
    coupling_map: tuple[tuple[int, int], ...] | None = None
    qubits: tuple[int, ...] | None = None
    backend_name: str | None = None

    def __post_init__(self) -> None:
        for name in ("two_qubit_error", "one_qubit_error", "reset_error"):
            self._normalize_field(name, _check_error, (0, 1))
        self._normalize_field("readout_error", _check_error, (0, 1, 2))
        self._normalize_field("measure_reset_time", _check_duration, (0, 1))
        check_index = partial(check_integer, minimum=0, maximum=_MAX_QUBIT_INDEX)
        for name, check, ranks in (
            ("t1", _check_lifetime, (0, 1)),
            ("t2", _check_lifetime, (0, 1)),
            ("coupling_map", check_index, (2,)),
            ("qubits", check_index, (1,)),
        ):
            if getattr(self, name) is not None:
                self._normalize_field(name, check, ranks)
        if not isinstance(self.backend_name, str | None):
            raise ParameterError(
                f"backend_name must be a string or None, got {self.backend_name!r}.", "backend_name"
            )
        self._validate_shapes()
        t1, t2 = self._get_lifetimes(self._count_qubits() or 1)
        if (t2 > 2 * t1).any():
            index = int(np.argmax(t2 > 2 * t1))
            raise ParameterError(
                f"t2 can be at most 2 * t1, got t1={t1[index]:g} and t2={t2[index]:g}.", "t1", "t2"
            )
        if self.backend_name is None:
            self._check_relaxation_has_effect(float(np.minimum(t1, t2).min()))
        elif self.coupling_map is None and not np.any(
            [self.two_qubit_error, np.max(self.readout_error)]
        ):
            raise ParameterError(
                f"backend_name={self.backend_name!r} only labels the errors, and none were given. "
                "Use DeviceNoise.from_backend(load_fake_backend(name)).",
                "backend_name",
            )

    @classmethod
    def from_backend(
        cls,
        backend: BackendV2,
        qubits: Sequence[int] | None = None,
        *,
        asymmetric_readout: bool = False,
    ) -> Self:
        """Read the calibration of every working qubit and coupling of ``backend``.

        A circuit then runs on ``qubits`` in that order, or on the best ones for its gates.
        ``asymmetric_readout`` reads P(1 | 0) and P(0 | 1), as a physical device has them, and not
        their mean, which Aer and IBM's local sampler simulate.
        """
        check_boolean("asymmetric_readout", asymmetric_readout)
        return cls(**read_calibration(backend, asymmetric_readout), qubits=qubits)  # type: ignore[arg-type]

    def select_qubits(
        self, n_qubits: int, edges: Sequence[tuple[int, int]], measured_qubits: Sequence[int]
    ) -> LocalNoise:
        """Return the errors on the physical qubits that a circuit will use.

        ``edges`` has the qubits of each two-qubit gate, with repeats. The qubits that are not
        among ``measured_qubits`` idle while those are measured and reset.
        """
        n_physical = self._count_qubits() or max(self.qubits or (), default=n_qubits - 1) + 1
        gate_counts = np.zeros((n_qubits, n_qubits))
        for first, second in edges:
            gate_counts[[first, second], [second, first]] += 1
        is_measured = np.isin(np.arange(n_qubits), measured_qubits)
        edge_errors = self._build_edge_errors(n_physical)
        layout = list(self._select_layout(gate_counts, is_measured, edge_errors))
        durations = self._broadcast("measure_reset_time", n_physical)[layout]
        idle_time = durations[is_measured].max(initial=0)
        t1, t2 = self._get_lifetimes(n_physical)
        is_physical = self.coupling_map is not None or self.qubits is not None
        return LocalNoise(
            one_qubit_error=self._broadcast("one_qubit_error", n_physical)[layout],
            two_qubit_error=np.nan_to_num(edge_errors[np.ix_(layout, layout)], posinf=0),
            readout_error=self._broadcast("readout_error", (n_physical, 2))[layout],
            reset_error=self._broadcast("reset_error", n_physical)[layout],
            population_decay=np.exp(-idle_time / t1[layout]),
            coherence_decay=np.exp(-idle_time / t2[layout]),
            physical_qubits=tuple(layout) if is_physical else None,
            idle_time=float(idle_time),
        )

    def __repr__(self) -> str:
        parts = []
        for field in fields(self):
            value = getattr(self, field.name)
            if value == field.default:
                continue
            if field.name == "qubits" or np.size(value) <= _MAX_PRINTED_VALUES:
                parts.append(f"{field.name}={value!r}")
            elif field.name == "coupling_map":
                parts.append(f"{field.name}=<{len(value)} pairs>")
            else:
                parts.append(f"{field.name}=<median {np.median(value):.2g}>")
        return f"DeviceNoise({', '.join(parts)})"

    def _check_relaxation_has_effect(self, lifetime: float) -> None:
        idle_time = float(np.max(self.measure_reset_time))
        if _MAX_LIFETIME_STEPS * idle_time < lifetime < math.inf:
            raise ParameterError(
                f"A t1 or t2 of {lifetime:g} s has no effect within measure_reset_time="
                f"{idle_time:g} s. Give all three in seconds, such as t1=150e-6, t2=100e-6 and "
                "measure_reset_time=4e-6, or omit t1 and t2.",
                "t1",
                "t2",
                "measure_reset_time",
            )

    def _normalize_field(
        self, name: str, check: Callable[[str, Any], float], ranks: tuple[int, ...]
    ) -> None:
        """Validate each entry, and store Python numbers in nested tuples."""
        value = getattr(self, name)
        array = np.array(value, object)
        has_pairs = array.ndim == 2 or (name == "readout_error" and array.ndim == 1)
        if array.ndim not in ranks or not array.size or (has_pairs and array.shape[-1] != 2):
            expected = {
                "readout_error": "a number, a pair, or a sequence of pairs",
                "coupling_map": "a non-empty sequence of pairs of qubits",
                "qubits": "a non-empty sequence of qubits",
            }.get(name, "a number or a non-empty sequence of numbers")
            raise ParameterError(f"{name} must be {expected}, got shape {array.shape}.", name)

        def convert(item: Any) -> Any:
            return tuple(map(convert, item)) if isinstance(item, list) else check(name, item)

        object.__setattr__(self, name, convert(array.tolist()))

    def _list_lengths(self) -> dict[str, int]:
        """Return the length of each field that has a value for each qubit."""
        ranks = dict.fromkeys(_PER_QUBIT_FIELDS, 1) | {"readout_error": 2}
        values = {name: getattr(self, name) for name in ranks}
        return {name: len(value) for name, value in values.items() if np.ndim(value) == ranks[name]}

    def _count_qubits(self) -> int | None:
        """Return the number of physical qubits, or None if the errors hold for any number."""
        if lengths := self._list_lengths():
            return max(lengths.values())
        return None if self.coupling_map is None else int(np.max(self.coupling_map)) + 1

    def _validate_shapes(self) -> None:
        lengths = self._list_lengths()
        for name, length in lengths.items():
            check_integer(f"len({name})", length, maximum=_MAX_QUBIT_INDEX + 1)
        if len(set(lengths.values())) > 1:
            raise ParameterError(
                f"Values for each qubit must have equal lengths, got {lengths}.", *lengths
            )
        pairs = self.coupling_map or ()
        if isinstance(self.two_qubit_error, tuple) and len(self.two_qubit_error) != len(pairs):
            raise ParameterError(
                f"two_qubit_error must be a number or have one value for each of the {len(pairs)} "
                f"pairs of coupling_map, got {len(self.two_qubit_error)} values.",
                "two_qubit_error",
                "coupling_map",
            )
        if any(first == second for first, second in pairs):
            raise ParameterError("coupling_map must not couple a qubit to itself.", "coupling_map")
        if self.qubits and len(set(self.qubits)) < len(self.qubits):
            raise ParameterError(f"qubits must be distinct, got {self.qubits}.", "qubits")
        n_physical = self._count_qubits() or math.inf
        for name in ("coupling_map", "qubits"):
            if (index := np.max(getattr(self, name) or 0)) >= n_physical:
                raise ParameterError(
                    f"{name} has qubit {index}, and the device has {n_physical} qubits.", name
                )

    def _broadcast(self, name: str, shape: int | tuple[int, int]) -> FloatArray:
        value = getattr(self, name)
        return np.broadcast_to(math.inf if value is None else value, shape)

    def _get_lifetimes(self, n_physical: int) -> tuple[FloatArray, FloatArray]:
        t1 = self._broadcast("t1", n_physical)
        return t1, 2 * t1 if self.t2 is None else self._broadcast("t2", n_physical)

    def _build_edge_errors(self, n_physical: int) -> FloatArray:
        """Return the symmetric matrix of two-qubit errors, with infinity for uncoupled pairs."""
        errors = np.full((n_physical, n_physical), np.inf)
        if self.coupling_map is None:
            errors[~np.eye(n_physical, dtype=bool)] = self.two_qubit_error
        else:
            np.minimum.at(errors, tuple(np.transpose(self.coupling_map)), self.two_qubit_error)
        return np.asarray(np.minimum(errors, errors.T))

    def _select_layout(
        self, gate_counts: FloatArray, is_measured: NDArray[np.bool_], edge_errors: FloatArray
    ) -> Sequence[int]:
        n_qubits = len(gate_counts)
        candidates = self.qubits or range(len(edge_errors))
        if len(candidates) < n_qubits:
            raise ParameterConflictError(
                f"The circuit needs {n_qubits} qubits, and noise describes {len(candidates)}. "
                "Use fewer qubits, or the noise of more.",
                "noise",
            )
        device_name = self.backend_name or "the device"
        if self.qubits is None and self.coupling_map is not None:
            qubit_costs = self._estimate_qubit_errors(gate_counts, is_measured, edge_errors)
            if layout := find_best_layout(qubit_costs, gate_counts, edge_errors):
                return layout
            pairs = [tuple(pair) for pair in np.argwhere(np.triu(gate_counts)).tolist()]
            raise ParameterConflictError(
                f"The circuit couples the qubits {pairs}, and no {n_qubits} working qubits of "
                f"{device_name} were found with those couplings. Use a sparser connectivity, "
                "such as a line, or fewer qubits.",
                "noise",
            )
        for first, second in np.argwhere(gate_counts):
            if np.isinf(edge_errors[candidates[first], candidates[second]]):
                raise ParameterConflictError(
                    f"The circuit couples its qubits {first} and {second}, but {device_name} has "
                    f"no working gate between qubits {candidates[first]} and {candidates[second]}. "
                    "Change qubits, or pass qubits=None to select them automatically.",
                    "noise",
                )
        return candidates[:n_qubits]

    def _estimate_qubit_errors(
        self, gate_counts: FloatArray, is_measured: NDArray[np.bool_], edge_errors: FloatArray
    ) -> FloatArray:
        """Return the error per step of each circuit qubit on each physical qubit."""
        n_physical = len(edge_errors)
        t1, t2 = self._get_lifetimes(n_physical)
        idle_errors = np.median(self.measure_reset_time) * (1 / t1 + 2 / t2) / 3
        measurement_errors = self._broadcast("readout_error", (n_physical, 2)).sum(axis=1)
        measurement_errors += 2 * self._broadcast("reset_error", n_physical)
        run_counts = 1 + gate_counts.max(axis=1)
        errors = np.outer(run_counts, self._broadcast("one_qubit_error", n_physical))
        errors += np.where(is_measured[:, None], measurement_errors, idle_errors)
        # A broken qubit has no couplings.
        return np.where(np.isfinite(edge_errors).any(axis=1), errors, np.inf)


def _check_lifetime(name: str, value: object) -> float:
    if (seconds := check_number(name, value)) <= 0:
        raise ParameterError(f"{name} must be positive seconds or None, got {value!r}.", name)
    return seconds


def _check_duration(name: str, value: object) -> float:
    if (seconds := check_number(name, value, 0)) > _MAX_MEASURE_RESET_SECONDS:
        raise ParameterError(
            f"{name} is in seconds and can be at most {_MAX_MEASURE_RESET_SECONDS}, got {value!r}. "
            "For 4 microseconds, pass 4e-6.",
            name,
        )
    return seconds
