"""The fidelity that a backend's calibration predicts for a circuit."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import reduce
from operator import or_

from qiskit import QuantumCircuit
from qiskit.circuit import Qubit
from qiskit.transpiler import Target


def estimate_fidelity(transpiled_circuit: QuantumCircuit, target: Target) -> float:
    """Return the probability that no gate or readout error occurs. Idle relaxation is excluded.

    An instruction without a published error rate counts as exact.
    """
    return float(math.prod(1 - rate for rate in _iterate_error_rates(transpiled_circuit, target)))


def estimate_signal_fidelity(
    circuit: QuantumCircuit, transpiled_circuit: QuantumCircuit, target: Target
) -> float:
    """Return the fidelity of the part of a circuit that one useful outcome depends on.

    A circuit that resets or measures its qubits repeatedly forgets errors as it forgets inputs, so
    that part is one step. Otherwise it is the light cone of the most reliable measurement.
    """
    rates = _iterate_error_rates(transpiled_circuit, target)
    logarithms = [math.log1p(-rate) if rate < 1 else -math.inf for rate in rates]
    repetitions = Counter(
        (item.name, item.qubits) for item in circuit.data if item.name in ("measure", "reset")
    )
    if (n_steps := max(repetitions.values(), default=1)) > 1:
        return math.exp(sum(logarithms) / n_steps)
    # Each mask has a bit for each measurement that a qubit or an instruction can still affect.
    masks: defaultdict[Qubit, int] = defaultdict(int)
    totals: defaultdict[int, float] = defaultdict(float)
    n_measurements = 0
    for instruction, logarithm in zip(transpiled_circuit.data[::-1], logarithms[::-1], strict=True):
        if instruction.name == "barrier":
            continue
        mask = reduce(or_, (masks[qubit] for qubit in instruction.qubits), 0)
        if instruction.clbits:
            mask |= 1 << n_measurements
            n_measurements += 1
        masks.update(dict.fromkeys(instruction.qubits, mask))
        totals[mask] += logarithm
    cones = (
        sum(total for mask, total in totals.items() if mask >> index & 1)
        for index in range(n_measurements)
    )
    return math.exp(max(cones, default=0))


def has_error_rates(target: Target) -> bool:
    """Return whether the target publishes the error rate of any instruction."""
    return any(
        getattr(properties, "error", None) is not None
        for name in target.operation_names
        for properties in target[name].values()
    )


def _iterate_error_rates(circuit: QuantumCircuit, target: Target) -> Iterator[float]:
    indices = {qubit: index for index, qubit in enumerate(circuit.qubits)}
    for instruction in circuit.data:
        qubits = tuple(indices[qubit] for qubit in instruction.qubits)
        properties = target[instruction.name].get(qubits) if instruction.name in target else None
        yield getattr(properties, "error", None) or 0
