"""One-qubit noise channels on a batch of packed density matrices."""

from functools import reduce

import numpy as np

from ketfit._core.arrays import Array, Backend, FloatArray, IntArray
from ketfit.reservoir.core.density_matrix.layout import Layout
from ketfit.reservoir.core.noise import Noise


class NoiseLayer:
    """Applies a channel to each memory qubit, in place.

    ``superoperators`` has one for each qubit, lowest first. They are real and commute with
    transposition, so they act on packed matrices unchanged.
    """

    def __init__(
        self, superoperators: list[FloatArray], sectors: IntArray, backend: Backend
    ) -> None:
        self._backend = backend
        rows, columns = np.broadcast_arrays(sectors[:, :, None], sectors[:, None, :])
        # The index of each stored entry when every qubit's row and column bits are interleaved.
        indices = sum(
            (2 * (rows.ravel() >> qubit & 1) + (columns.ravel() >> qubit & 1)) << 2 * qubit
            for qubit in range(len(superoperators))
        )
        highest_first = superoperators[::-1]
        self._dephasing_factors: Array | None = None
        if all(matrix[0, 0] == matrix[3, 3] == 1 for matrix in superoperators):
            factors = reduce(np.kron, map(np.diag, highest_first))
            self._dephasing_factors = backend.to_device(factors[indices])
            return
        sources = np.zeros(sectors.size**2, int)
        sources[indices] = np.arange(np.size(indices))
        stored_mask = np.zeros(sectors.size**2)
        stored_mask[indices] = 1
        self._sources = backend.xp.asarray(sources, device=backend.device)
        self._indices = backend.xp.asarray(indices, device=backend.device)
        self._stored_mask = None if stored_mask.all() else backend.to_device(stored_mask)
        self._pair_channels = [
            backend.to_device(reduce(np.kron, highest_first[start : start + 2]).T)
            for start in range(0, len(superoperators), 2)
        ]

    def __call__(self, states: Array) -> None:
        if self._dephasing_factors is not None:
            states *= self._dephasing_factors
            return
        xp = self._backend.xp
        batch_size = states.shape[0]
        entries = xp.take(states, self._sources, axis=1)
        if self._stored_mask is not None:
            entries *= self._stored_mask
        for channel in self._pair_channels:
            entries = xp.reshape(entries, (batch_size, channel.shape[0], -1)).mT @ channel
        states[...] = xp.take(xp.reshape(entries, (batch_size, -1)), self._indices, axis=1)


def build_noise_layer(
    noise: Noise, time: float, layout: Layout, backend: Backend
) -> NoiseLayer | None:
    """Return the layer on the memory qubits, or None if it is the identity."""
    qubits = range(layout.encoding.n_replaced, layout.encoding.n_qubits)
    superoperators = [noise.compute_superoperator(qubit, time) for qubit in qubits]
    if all(np.array_equal(matrix, np.eye(4)) for matrix in superoperators):
        return None
    return NoiseLayer(superoperators, layout.sectors, backend)
