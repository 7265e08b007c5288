"""The one cost model: the resources that circuits need on a device, before anything is run."""

import math
from dataclasses import dataclass, replace

from qiskit import QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.providers import BackendV2

from ketfit._core.validation import check_integer
from ketfit.hardware.batches import Batch, Circuits, as_batches
from ketfit.hardware.fidelity import estimate_fidelity, has_error_rates
from ketfit.hardware.jobs.splitting import CircuitSize, JobLimits
from ketfit.hardware.transpilation import (
    decompose_circuit,
    get_configuration_value,
    transpile_for_backend,
    use_mid_circuit_instructions,
)

# In a circuit's metadata: the shots that its model is for.
SHOTS_KEY = "ketfit_shots"
# IBM's estimate, for loading a job into the control electronics.
_SECONDS_PER_JOB = 2


@dataclass(frozen=True)
class Cost:
    """Gates, depth and fidelity are those of the worst circuit; shots and seconds are totals.

    The first five fields assume all-to-all connectivity. The others need a backend, and the last
    two are None if it publishes no durations or no error rates.
    """

    qubits: int
    two_qubit_gates: int
    depth: int
    circuits: int
    shots: int
    routed_two_qubit_gates: int | None = None
    routed_depth: int | None = None
    # Of gates, measurements, the delay between shots and 2 s for each job, without queueing.
    seconds: float | None = None
    # The probability of no gate or measurement error. Idle relaxation is excluded.
    fidelity: float | None = None

    def __str__(self) -> str:
        return "\n".join(
            f"{name.replace('_', ' '):<24}{value:>12{',' if isinstance(value, int) else '.3g'}}"
            for name, value in vars(self).items()
            if value is not None
        )


def cost(circuit: Circuits, backend: BackendV2 | None = None, *, shots: int | None = None) -> Cost:
    """Return the cost of a circuit, a ``Batch``, or lists of them, at ``shots`` per circuit.

    None is the shots of the ``CircuitReservoir`` that the batches are from, and else 1,000.
    A backend that cannot run them raises ``ValueError``.

    >>> from ketfit import ExactLoader
    >>> cost(ExactLoader(3).fit_density(range(8)).to_qiskit(measure=True)).two_qubit_gates
    4
    """
    batches = as_batches(circuit)
    if not batches:
        raise ValueError("cost needs at least one circuit, got an empty list.")
    run_counts = [_count_runs(batch) for batch in batches]
    if shots is None:
        shots = max(batch.circuit.metadata.get(SHOTS_KEY) or 0 for batch in batches) or 1000
    check_integer("shots", shots)
    decomposed = [decompose_circuit(batch.circuit) for batch in batches]
    logical_cost = Cost(
        qubits=max(item.num_qubits for item in decomposed),
        two_qubit_gates=max(item.num_nonlocal_gates() for item in decomposed),
        depth=max(item.depth() for item in decomposed),
        circuits=sum(run_counts),
        shots=sum(run_counts) * shots,
    )
    if backend is None:
        return logical_cost
    routed = [route_circuit(batch.circuit, backend) for batch in batches]
    fidelities = (estimate_fidelity(item, backend.target) for item in routed)
    return replace(
        logical_cost,
        routed_two_qubit_gates=max(item.num_nonlocal_gates() for item in routed),
        routed_depth=max(item.depth() for item in routed),
        seconds=_estimate_seconds(routed, run_counts, shots, backend),
        fidelity=min(fidelities) if has_error_rates(backend.target) else None,
    )


def route_circuit(circuit: QuantumCircuit, backend: BackendV2) -> QuantumCircuit:
    """Return the circuit that the physical device would receive from a default ``Device``."""
    return use_mid_circuit_instructions(transpile_for_backend(circuit, backend), backend.target)


def estimate_job_seconds(sizes: list[CircuitSize], run_counts: list[int], shots: int) -> int:
    """Return the time to load the jobs that IBM's limits split these circuits into."""
    return _SECONDS_PER_JOB * len(JobLimits().split_into_jobs(sizes, run_counts, shots))


def _count_runs(batch: Batch) -> int:
    """Count a parameterized circuit without values as one run."""
    if batch.values is None and isinstance(batch.circuit, QuantumCircuit):
        return 1
    return len(batch.rows())


def _estimate_seconds(
    circuits: list[QuantumCircuit], run_counts: list[int], shots: int, backend: BackendV2
) -> float | None:
    delay = get_configuration_value(backend, "default_rep_delay") or 0
    try:
        durations = [circuit.estimate_duration(backend.target) + delay for circuit in circuits]
    except QiskitError:
        return None
    sizes = [JobLimits().measure_circuit(circuit) for circuit in circuits]
    job_seconds = estimate_job_seconds(sizes, run_counts, shots)
    return float(shots * math.sumprod(run_counts, durations) + job_seconds)
