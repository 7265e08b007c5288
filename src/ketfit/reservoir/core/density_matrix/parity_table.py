"""A table of half the size, for Z strings, one pure input qubit and dynamics that conserve parity.

An entry of sigma between two basis states of equal parity is multiplied only by a population of
the input qubit, and any other entry only by its coherence.
"""

import numpy as np

from ketfit._core.arrays import Array, Backend, FloatArray
from ketfit.reservoir.core.density_matrix.heisenberg import group_observables, iterate_tiles
from ketfit.reservoir.core.density_matrix.layout import Layout
from ketfit.reservoir.core.density_matrix.propagator import (
    Propagator,
    compute_parity_blocks,
    list_sectors,
)
from ketfit.reservoir.core.density_matrix.sampler import OutcomeSampler
from ketfit.reservoir.core.observables import Observables
from ketfit.reservoir.core.readout import FoldedReadout


class ParityTable:
    """Exact features. The table's components are the two populations, and then the coherence."""

    def __init__(
        self,
        propagator: Propagator,
        observables: Observables,
        sampler: OutcomeSampler,
        layout: Layout,
        backend: Backend,
    ) -> None:
        self._layout = layout
        self._backend = backend
        dimension = layout.sectors.size
        memory_sectors = list_sectors(dimension, split_by_parity=True)
        rows = dimension * memory_sectors[:, :, None]
        # The entries of sigma whose row and column have equal parity, and then the others.
        entries = np.stack([rows + memory_sectors[:, None], rows + memory_sectors[::-1, None]])
        self._entries = backend.xp.asarray(entries.ravel(), device=backend.device)
        half = dimension // 2
        shape = (3, observables.n_nodes, len(observables.labels), 2, half, half)
        table = np.empty(shape, backend.dtype)
        groups = group_observables(observables.labels)
        sectors = list_sectors(2 * dimension, split_by_parity=True)
        for node in range(observables.n_nodes):
            values = sampler.compute_noisy_values(node)
            for sector, block in enumerate(compute_parity_blocks(propagator, node + 1)):
                isometry = block.take(memory_sectors.ravel(), axis=1)
                for group, row, column, tiles in iterate_tiles(
                    isometry, sectors[sector], values, groups, backend
                ):
                    parity, top = divmod(row, half)
                    column_parity, left = divmod(column, half)
                    size = tiles.shape[-1]
                    target = table[:, node, :, parity, top : top + size, left : left + size]
                    if parity == column_parity:
                        target[sector ^ parity, group] = tiles
                    else:
                        target[2, group] = target[2, group] + tiles if sector else tiles
        self._table = backend.to_device(table.reshape(3 * observables.n_features, -1))

    def __call__(
        self, states: Array, inputs: FloatArray, rng: np.random.Generator | None
    ) -> FloatArray:
        backend = self._backend
        xp = backend.xp
        amplitudes = self._layout.encoding.compute_amplitudes(inputs)
        weights = backend.to_device(_compute_weights(amplitudes))
        weights /= self._layout.compute_traces(xp, states)
        entries = xp.take(states, self._entries, axis=1)
        n_rows, size = self._table.shape
        split = 2 * n_rows // 3
        products = [
            entries[:, :size] @ self._table[:split, :].mT,
            entries[:, size:] @ self._table[split:, :].mT,
        ]
        by_component = xp.reshape(xp.concat(products, axis=1), (len(inputs), 3, -1))
        return backend.to_host((weights[:, None, :] @ by_component)[:, 0, :])

    def fold_readout(self, coef: FloatArray) -> FoldedReadout:
        encoding = self._layout.encoding
        effects = np.zeros((3, self._layout.state_size))
        indices = self._entries.reshape(2, -1)[[0, 0, 1]]
        np.put_along_axis(effects, indices, coef @ self._table.reshape(3, len(coef), -1), axis=1)
        return FoldedReadout(_compute_weights(encoding.frame) @ effects, encoding.compute_weights)


def _compute_weights(amplitudes: FloatArray) -> FloatArray:
    """Return the two populations and the coherence of each row of ``amplitudes``."""
    return amplitudes[:, [0, 1, 0]] * amplitudes[:, [0, 1, 1]]
