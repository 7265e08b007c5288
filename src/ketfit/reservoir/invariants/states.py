"""The normalization of the reservoir states that a regressor or a forecaster stores.

Each function takes one row of states, and returns None if its size does not fit the reservoir.
None builds a simulator, which would compile kernels.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.reservoir.core.config import ReservoirConfig
from ketfit.reservoir.core.sequences import COUNTER_SIZE, is_step_counter

# Simulators renormalize their states, so this only has to admit float32.
_TOLERANCE = 0.01


def is_quantum_state(row: FloatArray, config: ReservoirConfig, has_feedback: bool) -> bool | None:
    """Return whether each copy has a density matrix of trace 1, or trajectories of norm 1."""
    return _check_with_counter(row, partial(_is_quantum_state, config, has_feedback))


def is_pauli_state(row: FloatArray, n_states: int, n_qubits: int) -> bool | None:
    """Return whether ``row`` holds the Pauli coefficients of ``n_states`` density matrices."""
    return _check_with_counter(row, partial(_is_pauli_state, n_states, n_qubits))


def _check_with_counter(
    row: FloatArray, is_state: Callable[[FloatArray], bool | None]
) -> bool | None:
    """Apply ``is_state`` to a row that may end with a step counter."""
    is_valid = is_state(row)
    if is_valid or (is_prefix_valid := is_state(row[:-COUNTER_SIZE])) is None:
        return is_valid
    return is_prefix_valid and is_step_counter(row[-COUNTER_SIZE:])


def _is_quantum_state(config: ReservoirConfig, has_feedback: bool, row: FloatArray) -> bool | None:
    if not len(row) or len(row) % config.copies:
        return None
    states = row.reshape(config.copies, -1)
    if has_feedback:
        states = states[:, : -config.n_channels]
    size = states.shape[1]
    dimension = 2 ** int(config.n_qubits - config.encoder.n_replaced)
    if config.method == "trajectories":
        if size != 2 * dimension * int(config.n_trajectories):
            return None
        return _is_one(np.linalg.norm(states.reshape(-1, 2 * dimension), axis=1))
    if size not in (dimension**2, dimension**2 / 2):  # one block, or one for each parity
        return None
    width = size // dimension
    diagonals = states.reshape(config.copies, -1, width**2)[..., :: width + 1]
    return _is_one(diagonals.sum(axis=(1, 2))) and is_bounded(states)


def _is_pauli_state(n_states: int, n_qubits: int, row: FloatArray) -> bool | None:
    if len(row) != n_states * 4**n_qubits:
        return None
    return _is_one(row[:: 4**n_qubits]) and is_bounded(row)


def is_bounded(values: FloatArray) -> bool:
    return bool(np.abs(values).max() <= 1 + _TOLERANCE)


def _is_one(values: FloatArray) -> bool:
    return bool(np.abs(values - 1).max() <= _TOLERANCE)
