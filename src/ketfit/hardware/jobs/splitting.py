"""Splitting of work into jobs within the limits of IBM's guide "Job limits"."""

import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple

from qiskit import QuantumCircuit
from qiskit.circuit import Qubit

MAX_EXECUTIONS = 10_000_000
_MAX_CONTROL_INSTRUCTIONS = 26_800_000  # for each qubit, over all circuits of a job
_MAX_TWO_QUBIT_GATES = 5_000_000  # for each circuit
# The control instructions of each operation. Any other counts as a two-qubit gate does.
_CONTROL_INSTRUCTIONS = {
    "barrier": 0,
    "rz": 1,
    "delay": 1,
    "sx": 2,
    "x": 2,
    "measure": 10,
    "measure_2": 10,
    "reset": 17,
    "reset_2": 17,
}
_TWO_QUBIT_INSTRUCTIONS = 5
_INITIALIZATION_INSTRUCTIONS = 50
# These two bound the client's memory. Samplers unpack outcomes to several bytes per bit.
_MAX_BITS = 2**28
_MAX_OPERATIONS = 5_000_000


class Chunk(NamedTuple):
    """The rows and shots of one batch that one entry of a job covers."""

    batch_index: int
    rows: slice
    shots: slice


class CircuitSize(NamedTuple):
    n_bits: int
    n_operations: int
    n_control_instructions: int  # on the busiest qubit


class Twirling(NamedTuple):
    """IBM's options, which run each circuit as several randomized ones."""

    num_randomizations: int | Literal["auto"]
    shots_per_randomization: int | Literal["auto"]

    def resolve(self, shots: int) -> tuple[int, int]:
        """Return the randomizations and the shots of each, as ``TwirlingOptions`` documents."""
        count, size = self
        if size == "auto":
            size = max(64, math.ceil(shots / 32)) if count == "auto" else math.ceil(shots / count)
        return math.ceil(shots / size) if count == "auto" else count, size


@dataclass(frozen=True)
class JobLimits:
    max_circuits: int = sys.maxsize
    max_shots: int = MAX_EXECUTIONS
    max_shots_per_circuit: int = MAX_EXECUTIONS
    twirling: Twirling | None = None
    # What twirling and dynamical decoupling add to each two-qubit gate, measurement and reset.
    n_added_instructions: int = 0

    def measure_circuit(self, circuit: QuantumCircuit) -> CircuitSize:
        """Return the size of a transpiled circuit, and reject one that fits in no job."""
        counts: Counter[Qubit] = Counter()
        for instruction in circuit.data:
            count = _CONTROL_INSTRUCTIONS.get(instruction.name, _TWO_QUBIT_INSTRUCTIONS)
            if count >= _TWO_QUBIT_INSTRUCTIONS:
                count += self.n_added_instructions
            for qubit in instruction.qubits:
                counts[qubit] += count
        n_instructions = _INITIALIZATION_INSTRUCTIONS + max(counts.values(), default=0)
        _check_limit("control instructions on a qubit", n_instructions, _MAX_CONTROL_INSTRUCTIONS)
        _check_limit("two-qubit gates", circuit.num_nonlocal_gates(), _MAX_TWO_QUBIT_GATES)
        return CircuitSize(circuit.num_clbits, len(circuit), n_instructions)

    def split_into_jobs(
        self, sizes: Sequence[CircuitSize], row_counts: list[int], shots: int
    ) -> list[list[Chunk]]:
        """Return jobs that give ``shots`` to each row of each batch."""
        if not sizes:
            return []
        largest = CircuitSize(*(max(1, *values) for values in zip(*sizes, strict=True)))
        max_shots = min(self.max_shots, max(1, _MAX_BITS // largest.n_bits))
        shots_per_run = min(shots, max_shots, self.max_shots_per_circuit)
        n_variants, variant_shots = 1, shots_per_run
        if self.twirling:
            shots_per_run = min(shots_per_run, MAX_EXECUTIONS // 2)  # twirling rounds shots up
            n_variants, variant_shots = self.twirling.resolve(shots_per_run)
        n_executions = n_variants * variant_shots
        n_instructions = n_variants * largest.n_control_instructions
        _check_limit("executions with twirling", n_executions, MAX_EXECUTIONS)
        _check_limit("instructions with twirling", n_instructions, _MAX_CONTROL_INSTRUCTIONS)
        max_circuits = min(
            self.max_circuits,
            MAX_EXECUTIONS // n_executions,
            _MAX_CONTROL_INSTRUCTIONS // n_instructions,
            max(1, _MAX_OPERATIONS // largest.n_operations),
        )
        return list(_pack_chunks(row_counts, shots, shots_per_run, max_circuits, max_shots))


def _check_limit(name: str, count: int, limit: int) -> None:
    if count > limit:
        raise ValueError(
            f"One circuit has {count:,} {name}, and a job can have {limit:,}. "
            "Use a smaller model, fewer steps in each circuit, or fewer twirling randomizations."
        )


def _pack_chunks(
    row_counts: list[int], shots: int, shots_per_run: int, max_circuits: int, max_shots: int
) -> Iterator[list[Chunk]]:
    """Yield jobs that give each row of each batch ``shots``, at most ``shots_per_run`` at once."""
    remainder_start = shots - shots % shots_per_run
    # IBM's sampler requires one shot count throughout a job, so the remainder gets its own jobs.
    for n_shots, shot_starts in (
        (shots_per_run, range(0, remainder_start, shots_per_run)),
        (shots - remainder_start, range(remainder_start, remainder_start + 1)),
    ):
        if not n_shots:
            continue
        capacity = min(max_circuits, max_shots // n_shots)
        job = []
        remaining_capacity = capacity
        for shot_start, (batch_index, n_rows) in product(shot_starts, enumerate(row_counts)):
            shot_slice = slice(shot_start, shot_start + n_shots)
            row = 0
            while count := min(remaining_capacity, n_rows - row):
                job.append(Chunk(batch_index, slice(row, row + count), shot_slice))
                row += count
                remaining_capacity -= count
                if not remaining_capacity:
                    yield job
                    job = []
                    remaining_capacity = capacity
        if job:
            yield job
