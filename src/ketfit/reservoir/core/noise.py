"""One-qubit noise, and its effect on the state and on measurement outcomes.

Damping, dephasing and depolarising together map one qubit's Bloch vector as
(x, y, z) -> (c x, c y, a z + b).
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterConflictError, ParameterError
from ketfit._core.validation import check_number
from ketfit.reservoir.core.hamiltonians import as_finite_parameter


class Rates(NamedTuple):
    """One qubit's rates, per unit of time."""

    dephasing: float = 0.0
    damping: float = 0.0
    depolarising: float = 0.0

    def compute_bloch_map(self, time: float) -> tuple[float, float, float]:
        """Return c, a and b, the exact solution of the one-qubit Lindblad equation."""
        relaxation_rate = self.damping + self.depolarising
        z_scale = math.exp(-relaxation_rate * time)
        coherence = math.exp(-self.decoherence * time)
        return coherence, z_scale, (1 - z_scale) * self.damping / (relaxation_rate or 1)

    @property
    def decoherence(self) -> float:
        """The decay rate of the off-diagonal entries, 1 / T2."""
        return self.dephasing + self.damping / 2 + self.depolarising


@dataclass(frozen=True)
class Noise:
    """One layer of one-qubit channels, and the noise of a measurement that follows it."""

    rates: tuple[Rates, ...] = ()  # of each qubit, or empty if all are zero
    readout_error: float = 0.0
    # The strength of a measurement whose back-action stays in the system, and its qubits.
    measurement_strength: float | None = None
    measured_qubits: frozenset[int] = frozenset()

    @property
    def changes_outcomes(self) -> bool:
        """Whether a confusion matrix can differ from the identity."""
        return bool(self.rates or self.readout_error)

    def get_rates(self, qubit: int) -> Rates:
        return self.rates[qubit] if self.rates else Rates()

    def compute_confusion_matrices(self, basis: str, time: float) -> list[FloatArray]:
        """Return P(observed bit | noiseless bit) for each letter of ``basis``."""
        matrices = []
        for position, letter in enumerate(basis):
            rates = self.get_rates(len(basis) - 1 - position)
            coherence, scale, shift = rates.compute_bloch_map(time)
            means = np.array([shift + scale, shift - scale])
            if letter in "XY":
                means = np.array([coherence, -coherence])
            means *= 1 - 2 * self.readout_error
            matrices.append(np.stack([(1 + means) / 2, (1 - means) / 2]))
        return matrices

    def compute_superoperator(self, qubit: int, time: float) -> FloatArray:
        """Return the channel on one qubit's density matrix entries 00, 01, 10 and 11."""
        coherence, scale, shift = self.get_rates(qubit).compute_bloch_map(time)
        if self.measurement_strength is not None and qubit in self.measured_qubits:
            coherence *= math.exp(-(self.measurement_strength**2) / 2)
        ground_populations = (1 + shift + np.array([scale, -scale])) / 2
        matrix = np.diag([0.0, coherence, coherence, 0.0])
        matrix[::3, ::3] = [ground_populations, 1 - ground_populations]
        return matrix

    def compute_added_variance(self, label: str) -> float:
        """Return the variance that a weak measurement adds to one shot of a Pauli string."""
        if self.measurement_strength is None:
            return 0.0
        weight = len(label) - label.count("I")
        return (1 + self.measurement_strength**-2) ** weight - 1


def resolve_rate(name: str, value: ArrayLike, n_qubits: int) -> list[float]:
    """Return the rate of each qubit, from one number or from one for each."""
    if not isinstance(value, list | tuple | np.ndarray):
        return [check_number(name, value, low=0)] * n_qubits
    rates = as_finite_parameter(name, value)
    if (rates < 0).any():
        raise ParameterError(f"{name} must be at least 0, got {value!r}.", name)
    if rates.shape not in ((), (n_qubits,)):
        raise ParameterConflictError(
            f"{name} must be a number or {n_qubits} numbers, one for each qubit, got shape "
            f"{rates.shape}.",
            name,
        )
    return list(map(float, np.broadcast_to(rates, n_qubits)))


def apply_confusion(probabilities: FloatArray, confusion_matrices: list[FloatArray]) -> FloatArray:
    """Apply one 2 x 2 matrix per qubit, highest first, to rows of outcome probabilities."""
    n_rows = len(probabilities)
    for start in range(0, len(confusion_matrices), 4):
        matrix = reduce(np.kron, confusion_matrices[start : start + 4])
        # The leading qubits move to the last axis, so the original order returns after the loop.
        probabilities = probabilities.reshape(n_rows, len(matrix), -1).mT @ matrix.T
    return probabilities.reshape(n_rows, -1)
