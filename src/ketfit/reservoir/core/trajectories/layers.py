"""A real 2 x 2 matrix on each bit of the index of a real array.

A layer is a few small matrix products, or on the CPU in float64, a compiled in-place pass.
"""

from collections.abc import Iterable
from functools import reduce
from itertools import pairwise

import numpy as np

from ketfit._core.arrays import HOST, Array, Backend
from ketfit._core.parallel.threads import ThreadPool
from ketfit.reservoir.core.trajectories.butterflies import (
    MIN_BITS,
    apply_butterflies,
    apply_threaded_butterflies,
    build_butterfly_layer,
)
from ketfit.reservoir.core.trajectories.decomposition import RealLayer

_BITS_PER_MATRIX = 4


class CompiledLayer:
    """Applies the matrix of qubit q to bit q + offset of ``n_bits``, for each of ``offsets``."""

    def __init__(
        self, layer: RealLayer, offsets: Iterable[int], n_bits: int, backend: Backend
    ) -> None:
        self._backend = backend
        self._n_bits = n_bits
        (self._matmul,) = backend.get_inplace_functions("matmul")
        matrices = {
            qubit + offset: np.reshape(entries, (2, 2))
            for offset in offsets
            for qubit, entries in layer
        }
        self._butterflies = None
        # Matrices on a few consecutive bits each, with the stride of their lowest bit.
        self._factors: list[tuple[Array, int]] = []
        if matrices and is_in_place(n_bits, backend):
            self._butterflies = build_butterfly_layer(matrices, n_bits)
            return
        n_matrices = max(1, round(n_bits / _BITS_PER_MATRIX))
        for low, high in pairwise(np.linspace(0, n_bits, n_matrices + 1).astype(int).tolist()):
            bits = range(high - 1, low - 1, -1)
            if matrices.keys() & bits:
                matrix = reduce(np.kron, [matrices.get(bit, np.eye(2)) for bit in bits])
                self._factors.append((backend.to_device(matrix), 1 << low))

    def __call__(
        self, values: Array, scratch: Array, pool: ThreadPool | None = None
    ) -> tuple[Array, Array]:
        """Overwrite both arrays. Returns the one that holds the result, and then the other."""
        if self._butterflies is not None and pool is not None:
            apply_threaded_butterflies(values.ravel(), self._n_bits, self._butterflies, pool)
        elif self._butterflies is not None:
            apply_butterflies(values.ravel(), *self._butterflies)
        for matrix, stride in self._factors:
            shape = (-1, matrix.shape[0], stride)
            source = self._backend.xp.reshape(values, shape)
            out = self._backend.xp.reshape(scratch, shape)
            if stride > 1:
                self._matmul(matrix, source, out)
            else:
                self._matmul(source[..., 0], matrix.mT, out[..., 0])
            values, scratch = scratch, values
        return values, scratch


def is_in_place(n_bits: int, backend: Backend) -> bool:
    """Return whether a layer is compiled, in which case it does not use ``scratch``."""
    return backend == HOST and n_bits >= MIN_BITS
