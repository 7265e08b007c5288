"""The trained circuit reservoir of ``compare``: its default noise, its cost and its description."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
lazy from qiskit.providers import BackendV2

from ketfit._core.arrays import FloatArray
from ketfit.hardware.noise import DeviceNoise
from ketfit.reservoir.circuits.dynamic import DynamicCircuitBuilder
from ketfit.reservoir.circuits.segments import DEFAULT_MAX_STEPS
from ketfit.reservoir.core.forecasting.model import compute_recent_inputs
from ketfit.reservoir.core.sequences import as_sequences
from ketfit.reservoir.estimators.circuit import CircuitReservoir
from ketfit.reservoir.estimators.forecaster import ReservoirForecaster
lazy from ketfit.hardware.costs import Cost, cost, estimate_job_seconds, route_circuit
lazy from ketfit.hardware.jobs.splitting import CircuitSize, JobLimits

# Aliases are evaluated lazily. A dataclass field that named these classes would import Qiskit.
type OptionalBackend = BackendV2 | None
type OptionalCost = Cost | None

# The order of magnitude of a superconducting device's errors.
DEFAULT_NOISE = DeviceNoise(
    two_qubit_error=0.005, readout_error=0.015, t1=150e-6, t2=100e-6, measure_reset_time=4e-6
)

_PROBE_STEPS = 3
_ADDITIVE_FIELDS = ("two_qubit_gates", "depth", "routed_two_qubit_gates", "routed_depth")


def compute_series_cost(
    forecaster: ReservoirForecaster, series: FloatArray, backend: OptionalBackend
) -> tuple[Cost, list[str]]:
    """Return the cost of running the fitted forecaster's circuits over ``series``, and notes.

    The reservoirs differ only in their angles. Segments overlap by the longest memory time among
    them, so all run the circuits of one, whose cost is multiplied.
    """
    reservoirs = cast(list[CircuitReservoir], forecaster.reservoirs_)
    # The inputs affect the cost only through the memory time, which the latest ones measure.
    recent_inputs = compute_recent_inputs(forecaster.model_, forecaster.end_)
    inputs = [steps[np.arange(len(series)) % len(steps)] for steps in recent_inputs]
    plans = map(CircuitReservoir._plan_segments, reservoirs, inputs, strict=True)
    is_split = len(series) > DEFAULT_MAX_STEPS
    plan = max(plans, key=lambda plan: plan.window) if is_split else next(plans)
    notes = []
    if is_split and plan.window_error > plan.tol:
        notes.append(
            f"The trained circuit's memory fades slowly. The segments that are priced overlap by "
            f"{plan.window - 1} steps, which changes its features by {plan.window_error:.2g}."
        )
        plan = replace(plan, fixed_window=plan.window)
    counts = plan.count_circuits(as_sequences("X", inputs[0]))
    counts = {n_steps: len(reservoirs) * count for n_steps, count in counts.items()}
    return _extrapolate_cost(plan.builder, counts, backend, cast(int, reservoirs[0].shots)), notes


def _extrapolate_cost(
    builder: DynamicCircuitBuilder, counts: Mapping[int, int], backend: OptionalBackend, shots: int
) -> Cost:
    """Return ``cost`` of circuits that are counted by their steps, without building long ones.

    A barrier ends each step and nothing is routed, so every step after the second adds the same.
    """
    probes = [builder.build_template(n_steps) for n_steps in (_PROBE_STEPS, _PROBE_STEPS + 1)]
    short, longer = (cost(probe, backend, shots=shots) for probe in probes)

    def extrapolate(first: Any, second: Any, n_steps: int) -> Any:
        return first and first + (n_steps - _PROBE_STEPS) * (second - first)

    max_steps = max(counts)
    fields = {
        name: extrapolate(getattr(short, name), getattr(longer, name), max_steps)
        for name in _ADDITIVE_FIELDS
    }
    if short.seconds and longer.seconds:
        sizes = [JobLimits().measure_circuit(route_circuit(probe, backend)) for probe in probes]
        first, second = (
            seconds - estimate_job_seconds([size], [1], shots)
            for seconds, size in zip((short.seconds, longer.seconds), sizes, strict=True)
        )
        full_sizes = [
            CircuitSize(*(extrapolate(a, b, steps) for a, b in zip(*sizes, strict=True)))
            for steps in counts
        ]
        fields["seconds"] = estimate_job_seconds(full_sizes, list(counts.values()), shots) + sum(
            n * extrapolate(first, second, steps) for steps, n in counts.items()
        )
    if short.fidelity and longer.fidelity:
        step_fidelity = longer.fidelity / short.fidelity
        fields["fidelity"] = short.fidelity * step_fidelity ** (max_steps - _PROBE_STEPS)
    n_circuits = sum(counts.values())
    return replace(short, circuits=n_circuits, shots=n_circuits * shots, **fields)


def describe_circuit(forecaster: ReservoirForecaster) -> str:
    """Return a note on the fitted forecaster's reservoir, its noise and its shrinkage weight."""
    reservoir: Any = forecaster.reservoirs_[0]
    noise = reservoir.noise
    noise_text = "no noise" if noise is None else repr(noise)
    if noise is not None and noise.backend_name:
        noise_text = f"the noise of {noise.backend_name}"
    elif noise == DEFAULT_NOISE:
        noise_text = (
            f"{noise.two_qubit_error:.1%} two-qubit error, {noise.readout_error:.1%} readout error "
            "and idle relaxation"
        )
    weight = np.max(forecaster.reservoir_weight_)
    name = "trained circuit" if forecaster.train else "circuit"
    return (
        f"The {name} is {reservoir.copies} copies of {reservoir.n_qubits} qubits, under "
        f"{noise_text}. From 0 (unused) to 1, its weight is {weight:.2f} in the backtest."
    )
