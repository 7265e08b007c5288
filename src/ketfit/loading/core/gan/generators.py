"""The GAN's quantum generators: the frequencies and gradients that running the circuit yields.

The first ``n_fixed_angles`` angles belong to the initial state, and are not trained.
"""

from typing import Protocol

import numpy as np

from ketfit._core.arrays import Array, FloatArray
from ketfit.loading.core.measurement import sample_frequencies
from ketfit.loading.core.statevector.losses import Loss
from ketfit.loading.core.statevector.simulator import Simulator

# The amplitudes of the shifted states that are held at once.
_MAX_SHIFTED_AMPLITUDES = 2**20
_SHIFT_SIGNS = np.array([1.0, -1.0]).reshape(2, 1, 1)


class Generator(Protocol):
    """The two operations of a training step, which are called in this order."""

    def measure_frequencies(self, angles: FloatArray, probabilities: Array) -> Array:
        """Return each basis state's frequency, where the exact values are ``probabilities``."""

    def compute_gradient(self, angles: FloatArray, costs: Array) -> FloatArray:
        """Return the gradient of a measurement's mean cost with respect to the trained angles."""


class ExactGenerator:
    """Exact probabilities, and gradients by the adjoint method."""

    def __init__(self, simulator: Simulator, n_fixed_angles: int) -> None:
        self._simulator = simulator
        self._n_fixed_angles = n_fixed_angles

    def measure_frequencies(self, angles: FloatArray, probabilities: Array) -> Array:
        return probabilities

    def compute_gradient(self, angles: FloatArray, costs: Array) -> FloatArray:
        objective = self._simulator.create_objective(Loss.EXPECTATION, costs)
        return objective(angles)[1][self._n_fixed_angles :]


class SampledGenerator:
    """Frequencies from ``shots`` runs of each circuit, and gradients by the parameter-shift rule::

    dE / d angle = (E(angle + pi/2) - E(angle - pi/2)) / 2
    """

    def __init__(
        self, simulator: Simulator, n_fixed_angles: int, shots: int, rng: np.random.Generator
    ) -> None:
        self._simulator = simulator
        self._n_fixed_angles = n_fixed_angles
        self._shots = shots
        self._rng = rng

    def measure_frequencies(self, angles: FloatArray, probabilities: FloatArray) -> FloatArray:
        return sample_frequencies(probabilities, self._shots, self._rng)

    def compute_gradient(self, angles: FloatArray, costs: FloatArray) -> FloatArray:
        batch_size = max(1, _MAX_SHIFTED_AMPLITUDES // len(costs))
        gradient = np.empty(len(angles))
        for start in range(self._n_fixed_angles, len(angles), batch_size):
            count = min(batch_size, len(angles) - start)
            raised, lowered = self._measure_shifted_circuits(angles, start, count) @ costs
            gradient[start : start + count] = (raised - lowered) / 2
        return gradient[self._n_fixed_angles :]

    def _measure_shifted_circuits(self, angles: FloatArray, start: int, count: int) -> FloatArray:
        """Return frequencies (2, count, states), each angle from ``start`` shifted by ±pi/2."""
        state = self._simulator.compute_amplitudes(angles)
        shifted_states = self._simulator.compute_shifted_states(angles, start, count)
        # RY(a ± pi/2) = (RY(a) ± RY(a + pi)) / sqrt(2), so one state serves both shifts.
        probabilities = np.square(state + _SHIFT_SIGNS * shifted_states) / 2
        return sample_frequencies(probabilities, self._shots, self._rng)
