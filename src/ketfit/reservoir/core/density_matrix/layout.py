"""The packed representation of a density matrix.

Only sigma, the state of the memory qubits, is stored: the input qubits are replaced at each step.
A Hermitian matrix is packed into the real matrix M = Re + Im, so every product is real and Tr(AB)
is a dot product. If H conserves parity and the input is diagonal, sigma has an even and an odd
block, and only those are stored. A state is its flattened blocks, and a batch has one per row.
"""

from dataclasses import dataclass
from types import ModuleType

import numpy as np

from ketfit._core.arrays import Array, ComplexArray, FloatArray, IntArray
from ketfit.reservoir.core.encodings import Encoding


@dataclass(frozen=True)
class Layout:
    """The division of the qubits into inputs and memory, and of the memory into blocks."""

    encoding: Encoding
    sectors: IntArray  # (blocks, block dimension): the memory's basis states in each block

    @property
    def state_size(self) -> int:
        return int(self.sectors.size * self.sectors.shape[1])

    def compute_traces(self, xp: ModuleType, states: Array) -> Array:
        """Return each state's trace, as a column."""
        n_blocks, dimension = self.sectors.shape
        diagonals = xp.reshape(states, (-1, n_blocks, dimension**2))[:, :, :: dimension + 1]
        return xp.sum(diagonals, axis=(1, 2))[:, None]

    def split_columns(self, unitary: ComplexArray) -> ComplexArray:
        """Return the columns of U with shape (amplitudes, blocks, rows of U, block dimension)."""
        # A driven Hamiltonian has a stack of unitaries, which is the faster index of an amplitude.
        shape = (-1, unitary.shape[-1], self.sectors.size, 2**self.encoding.n_replaced)
        columns = unitary.reshape(shape)[:, :, self.sectors].transpose(4, 0, 2, 1, 3)
        return columns.reshape(-1, *columns.shape[2:])

    def pack_diagonal(self, diagonal: FloatArray) -> FloatArray:
        """Return the state whose density matrix has this diagonal and no other entries."""
        return (diagonal[self.sectors][..., None] * np.eye(self.sectors.shape[1])).ravel()
