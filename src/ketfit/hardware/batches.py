"""A parameterized circuit with the parameter values of each of its runs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit

from ketfit._core.arrays import FloatArray
from ketfit._core.validation import as_finite


class Batch(NamedTuple):
    """A circuit, and one row of values of its ``parameters`` for each run."""

    circuit: QuantumCircuit
    values: ArrayLike | None = None

    def rows(self) -> FloatArray:
        """Return the validated ``values``, of shape (runs, parameters). None is one run."""
        if not isinstance(self.circuit, QuantumCircuit):
            raise ValueError(
                f"Expected a QuantumCircuit, got a {type(self.circuit).__name__}. "
                "A model returns its circuits from to_qiskit or batches."
            )
        rows = np.empty((1, 0)) if self.values is None else as_finite("values", self.values)
        if rows.ndim != 2 or rows.shape[1] != self.circuit.num_parameters:
            raise ValueError(
                f"values must have shape (runs, {self.circuit.num_parameters}), one column for "
                f"each parameter of the circuit, got {None if self.values is None else rows.shape}."
            )
        return rows


type Circuits = QuantumCircuit | Batch | Sequence[Circuits]


def as_batches(circuits: Circuits) -> list[Batch]:
    """Flatten a circuit, a batch, or nested lists of them."""
    if isinstance(circuits, Batch):
        return [circuits]
    if isinstance(circuits, list | tuple):
        return [batch for item in circuits for batch in as_batches(item)]
    return [Batch(circuits)]
