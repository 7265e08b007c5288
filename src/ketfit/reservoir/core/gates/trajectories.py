"""Shots that each run through the whole series, with the memory conditioned on their outcomes.

As on a device, the outcomes of one shot are then correlated between steps.
"""

import numpy as np

from ketfit._core.arrays import Array, FloatArray, IntArray
from ketfit._core.jit.decorators import summing_kernel
from ketfit.reservoir.core.gates.circuit import compute_monomials
from ketfit.reservoir.core.gates.instrument import Instrument
from ketfit.reservoir.core.gates.kernels import run_program
from ketfit.reservoir.core.runner import Runner


class ShotSimulator(Runner):
    """One copy, whose state is the memory of every shot."""

    is_random = True
    has_random_states = True
    tolerance = 0.0
    max_batch_size = 1
    block_rows = 64

    def __init__(self, instrument: Instrument, angle_coefficients: FloatArray, shots: int) -> None:
        self._instrument = instrument
        self._program = instrument.branching_program
        self._angle_coefficients = angle_coefficients
        self._shots = shots
        self.initial_state = np.tile(instrument.initial_state, shots)

    def run_block(
        self, states: Array, inputs: FloatArray, rng: np.random.Generator | None
    ) -> tuple[FloatArray, Array]:
        assert rng is not None
        state_size = self._instrument.state_size
        outcome_values = self._instrument.outcome_values
        n_outcomes = outcome_values.shape[1]
        memories = np.array(states).reshape(len(states), self._shots, state_size)
        basis_states = np.eye(state_size)[None]
        images = np.empty((1, state_size, state_size * n_outcomes))
        monomials = compute_monomials(self._instrument.circuit, inputs)
        counts = np.zeros((*inputs.shape[:2], n_outcomes), np.int64)
        for index in np.ndindex(inputs.shape[:2]):
            rows = np.tile(monomials[index], (1, state_size, 1))
            run_program(self._program, self._angle_coefficients, rows, basis_states, images)
            maps = images.reshape(state_size, state_size, n_outcomes).transpose(2, 0, 1).copy()
            _sample_outcomes(maps, memories[index[1]], rng.random(self._shots), counts[index])
        return counts @ outcome_values.T / self._shots, memories.reshape(len(states), -1)


@summing_kernel
def _sample_outcomes(
    maps: FloatArray, memories: FloatArray, uniforms: FloatArray, counts: IntArray
) -> None:
    """Count each shot's outcome a, and replace its memory by the normalized memory @ maps[a]."""
    n_outcomes = len(maps)
    n_shots = len(memories)
    probabilities = memories @ np.ascontiguousarray(maps[:, :, 0].T)
    outcomes = np.zeros(n_shots, np.int64)
    for shot in range(n_shots):
        remainder = uniforms[shot] * probabilities[shot].sum()
        for outcome in range(n_outcomes - 1):
            remainder -= probabilities[shot, outcome]
            outcomes[shot] += remainder >= 0
    for outcome in range(n_outcomes):
        shots = np.flatnonzero(outcomes == outcome)
        counts[outcome] = len(shots)
        selected = np.empty((len(shots), memories.shape[1]))
        for row in range(len(shots)):
            scale = 1 / probabilities[shots[row], outcome]
            for index in range(memories.shape[1]):
                selected[row, index] = scale * memories[shots[row], index]
        conditioned = selected @ maps[outcome]
        for row in range(len(shots)):
            for index in range(memories.shape[1]):
                memories[shots[row], index] = conditioned[row, index]
