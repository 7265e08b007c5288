"""Conversion of a backend's calibration to the parameters of ``DeviceNoise``."""

import math
from typing import Any

from qiskit.circuit import Gate
from qiskit.providers import BackendV2
from qiskit.transpiler import InstructionProperties, Target

_MAX_ERROR = 0.5
# Each is one CZ, up to one-qubit gates.
_ENTANGLING_GATES = ("cz", "ecr", "cx")
# Any one-qubit unitary is two SX pulses between RZ gates, which are changes of frame.
_PULSES_PER_RUN = 2

type Lifetimes = list[tuple[float, float]]


def has_calibration(backend: BackendV2) -> bool:
    """Return whether the backend publishes the error rate of any CZ, ECR or CX gate."""
    gates = _list_entangling_gates(backend.target)
    return any(properties.error is not None for _, properties in gates)


def select_mid_circuit_instruction(target: Target, name: str) -> str:
    """Return "measure_2" for "measure", or "reset_2" for "reset", if the target has it."""
    return f"{name}_2" if f"{name}_2" in target else name


def read_calibration(backend: BackendV2, asymmetric_readout: bool) -> dict[str, Any]:
    """Return the keywords of ``DeviceNoise``. Broken qubits are left without couplings."""
    if not isinstance(backend, BackendV2):
        raise ValueError(
            f"backend must be a Qiskit BackendV2, got {backend!r}. "
            "For one of IBM's fake backends, pass ketfit.hardware.load_fake_backend(name)."
        )
    target = backend.target
    if not has_calibration(backend):
        raise ValueError(
            f"{backend.name} publishes no error rates of a {', '.join(_ENTANGLING_GATES)} gate. "
            "Use a calibrated backend, or pass the errors to DeviceNoise directly."
        )
    qubits = range(target.num_qubits)
    lifetimes = [_read_lifetimes(target, qubit) for qubit in qubits]
    has_lifetimes = any(math.isfinite(t1) for t1, _ in lifetimes)
    errors = {
        "one_qubit_error": [_read_one_qubit_error(target, qubit, lifetimes) for qubit in qubits],
        "readout_error": [_get_value(target, "measure", qubit, "error") for qubit in qubits],
        "reset_error": [_get_value(target, "reset", qubit, "error") for qubit in qubits],
    }
    broken_qubits = {
        qubit
        for qubit in qubits
        if max(values[qubit] for values in errors.values()) >= _MAX_ERROR
        or not target.instruction_supported("measure", (qubit,))
        or (has_lifetimes and math.isinf(lifetimes[qubit][0]))
    }
    edge_errors: dict[tuple[int, ...], float] = {}
    for pair, properties in _list_entangling_gates(target):
        error = _compute_depolarising_parameter(properties, [lifetimes[qubit] for qubit in pair])
        edge = tuple(sorted(pair))
        if broken_qubits.isdisjoint(pair) and error < edge_errors.get(edge, _MAX_ERROR):
            edge_errors[edge] = error
    if not edge_errors:
        raise ValueError(f"{backend.name} has no working two-qubit gate. Use another backend.")
    keywords: dict[str, Any] = {
        name: [min(value, _MAX_ERROR) for value in values] for name, values in errors.items()
    }
    keywords["readout_error"] = (
        _read_readout_errors(backend)
        if asymmetric_readout
        else [(error, error) for error in keywords["readout_error"]]
    )
    if has_lifetimes:
        shortest = min(lifetimes)
        keywords["t1"], keywords["t2"] = zip(
            *(shortest if math.isinf(pair[0]) else pair for pair in lifetimes), strict=True
        )
    step_names = [select_mid_circuit_instruction(target, name) for name in ("measure", "reset")]
    return keywords | {
        "two_qubit_error": [edge_errors[edge] for edge in sorted(edge_errors)],
        "coupling_map": sorted(edge_errors),
        "measure_reset_time": [
            sum(_get_value(target, name, qubit, "duration") for name in step_names)
            for qubit in qubits
        ],
        "backend_name": backend.name,
    }


def _list_entangling_gates(target: Target) -> list[tuple[tuple[int, int], InstructionProperties]]:
    names = [name for name in _ENTANGLING_GATES if name in target]
    return [item for name in names for item in target[name].items() if None not in item]


def _get_value(target: Target, name: str, qubit: int, attribute: str) -> float:
    """Return an instruction's error or duration, or 0 if none is published."""
    return float(getattr(target.get(name, {}).get((qubit,)), attribute, None) or 0)


def _read_readout_errors(backend: BackendV2) -> list[list[float]]:
    """Return P(1 | 0) and P(0 | 1). A target has only their mean, and IBM's properties both."""
    names = ("prob_meas1_prep0", "prob_meas0_prep1")
    try:
        properties = backend.properties()
        return [
            [min(properties.qubit_property(qubit)[name][0], _MAX_ERROR) for name in names]
            for qubit in range(backend.target.num_qubits)
        ]
    except AttributeError, KeyError:
        raise ValueError(
            f"{backend.name} publishes only its mean readout errors. Set asymmetric_readout=False."
        ) from None


def _read_lifetimes(target: Target, qubit: int) -> tuple[float, float]:
    properties = target.qubit_properties[qubit] if target.qubit_properties else None
    t1 = getattr(properties, "t1", None) or math.inf
    # T1 and T2 are measured at different times, so a published T2 may exceed its bound.
    return t1, min(getattr(properties, "t2", None) or math.inf, 2 * t1)


def _read_one_qubit_error(target: Target, qubit: int, lifetimes: Lifetimes) -> float:
    """Return the depolarising parameter of an arbitrary one-qubit unitary."""
    error = max(
        (
            _compute_depolarising_parameter(target[name].get((qubit,)), [lifetimes[qubit]])
            for name in (["sx"] if "sx" in target else target.operation_names)
            if isinstance(target.operation_from_name(name), Gate)
        ),
        default=0,
    )
    return 1 - (1 - min(error, 1)) ** _PULSES_PER_RUN


def _compute_depolarising_parameter(
    properties: InstructionProperties | None, lifetimes: Lifetimes
) -> float:
    """Return p = r d / (d - 1) for the average gate infidelity r, which includes relaxation.

    Relaxation during the gate is a lower bound on the error.
    """
    if properties is None:
        return 0
    dimension = 2 ** len(lifetimes)
    duration = properties.duration or 0
    process_fidelity = math.prod(
        (1 + math.exp(-duration / t1) + 2 * math.exp(-duration / t2)) / 4 for t1, t2 in lifetimes
    )
    infidelity = max(properties.error or 0, (1 - process_fidelity) * dimension / (dimension + 1))
    return float(infidelity * dimension / (dimension - 1))
