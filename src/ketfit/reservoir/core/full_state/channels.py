"""One-qubit noise channels on packed states (batch, d, d)."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from ketfit._core.arrays import HOST, Array, Backend
from ketfit._core.parallel.threads import ThreadPool
from ketfit._core.simd import SIMD_WIDTH
from ketfit.reservoir.core.full_state.kernels import apply_channels
from ketfit.reservoir.core.noise import Noise
from ketfit.reservoir.core.trajectories.butterflies import N_TASK_BITS


class QubitChannels:
    """The channels of ``qubits`` over ``time``, on states that hold only those, lowest first.

    They are real and commute with transposition, so they act on packed matrices unchanged.
    """

    def __init__(self, noise: Noise, qubits: Iterable[int], time: float, backend: Backend) -> None:
        self._backend = backend
        matrices = [noise.compute_superoperator(qubit, time) for qubit in qubits]
        self._superoperators = np.reshape(matrices, (-1, 4, 4))
        self._is_identity = bool((self._superoperators == np.eye(4)).all())
        self._lane_coefficients = None
        if backend == HOST and 2 ** len(matrices) >= SIMD_WIDTH:
            indices = np.arange(len(matrices))[:, None, None]
            column_bits = np.arange(SIMD_WIDTH) >> np.minimum(indices, 2) & 1
            entries = column_bits + np.array([[0], [0], [2], [2]])
            sources = entries ^ np.array([[0], [3], [0], [3]])
            self._lane_coefficients = self._superoperators[indices, entries, sources]

    def __call__(self, states: Array, pool: ThreadPool | None = None) -> None:
        """Update contiguous ``states`` in place."""
        if self._is_identity:
            return
        if self._lane_coefficients is not None:
            rows = states.reshape(-1, states.shape[2])
            apply_range = partial(apply_channels, coefficients=self._lane_coefficients)
            last = len(self._superoperators) - 1
            first = 0
            if pool is not None:
                first = last + 1 - N_TASK_BITS
                blocks = list(rows.reshape(-1, 2**first, rows.shape[1]))
                pool.map(partial(apply_range, first=0, last=first - 1), blocks)
            apply_range(rows, first=first, last=last)
            return
        for qubit, matrix in enumerate(self._superoperators.tolist()):
            shape = (-1, 2, states.shape[1] // 2, 2, 2**qubit)
            by_bits = self._backend.xp.reshape(states, shape)
            decayed = matrix[0][3] * by_bits[:, 1, :, 1, :] - matrix[3][0] * by_bits[:, 0, :, 0, :]
            by_bits[:, 0, :, 0, :] += decayed
            by_bits[:, 1, :, 1, :] -= decayed
            by_bits[:, 0, :, 1, :] *= matrix[1][1]
            by_bits[:, 1, :, 0, :] *= matrix[1][1]
