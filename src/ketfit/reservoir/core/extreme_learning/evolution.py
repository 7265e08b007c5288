"""State vectors at evenly spaced times under H(u) = H_0 + sum_c u_c H_c, exact to about 1e-10."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array, vstack
from scipy.sparse.csgraph import connected_components

from ketfit._core.arrays import (
    HOST,
    ComplexArray,
    FloatArray,
    GenericArray,
    IntArray,
    pad_with_zeros,
)
from ketfit._core.errors import ParameterError
from ketfit._core.simd import SIMD_WIDTH
from ketfit.reservoir.core.extreme_learning.kernels import N_BUFFERED_TERMS, OffDiagonal, sum_series
from ketfit.reservoir.core.hamiltonians import Hamiltonian, build_sparse_matrix
from ketfit.reservoir.core.lindblad.series import Rectangle, Series, plan_series

_MIN_COEFFICIENT = 1e-13
# Buffers whose distance is a power of two would compete for the same cache sets.
_BUFFER_PADDING = 9 * SIMD_WIDTH
# The time of a multiply-add in the series, relative to one in a dense matrix product.
_SPARSE_COST = 2.5


class SeriesEvolution:
    """Chebyshev's series, in real arithmetic. ``operators`` are H_0 and then the H_c.

    A real H maps a real state v to cos(Ht) v - i sin(Ht) v, the terms of even and of odd order.
    Otherwise H = A + iB acts as the real symmetric [[A, -B], [B, A]] on (Re v, Im v).
    """

    def __init__(self, operators: Sequence[Hamiltonian], interval: float, n_nodes: int) -> None:
        self._interval = interval
        self._n_nodes = n_nodes
        matrices = list(map(build_sparse_matrix, operators))
        self._diagonals = np.array([matrix.diagonal().real for matrix in matrices])
        remainders = [matrix - diags_array(matrix.diagonal()) for matrix in matrices]
        self._radii = np.array([abs(matrix).sum(axis=1) for matrix in remainders])
        self._coupled_indices = [0, *(1 + np.flatnonzero(self._radii[1:].any(axis=1)))]
        remainders = [remainders[index] for index in self._coupled_indices]
        self._pattern = remainders[0] != 0
        self._real_matrices = None
        if not any(matrix.data.imag.any() for matrix in remainders):
            self._real_matrices = _interleave_rows([matrix.real for matrix in remainders])
        self._remainders = remainders

    @cached_property
    def _embedded_matrices(self) -> OffDiagonal:
        return _interleave_rows(
            [block_array([[m.real, -m.imag], [m.imag, m.real]]) for m in self._remainders]
        )

    @cached_property
    def blocks(self) -> list[IntArray]:
        """The basis states of subspaces that H_0 never mixes."""
        n_blocks, labels = connected_components(self._pattern, directed=False)
        if n_blocks > len(labels).bit_length():  # the calls would cost more than the arithmetic
            return [np.arange(len(labels))]
        return [np.flatnonzero(labels == label) for label in range(n_blocks)]

    def is_table_faster(self, n_rows: int) -> bool:
        """Return whether a ``TabulatedEvolution`` of H_0 would save time on these many rows."""
        diagonal, radii = self._diagonals[0], self._radii[0]
        series = self._plan_series(float(np.ptp([diagonal - radii, diagonal + radii])) / 2)
        segment_nodes, n_terms = series.coefficients.shape
        n_terms *= series.n_substeps * -(-self._n_nodes // segment_nodes)
        row_cost = _SPARSE_COST * n_terms * (self._pattern.nnz + (1 + segment_nodes) * len(radii))
        sizes = np.array(list(map(len, self.blocks)))
        table_cost = sizes.max() * row_cost + n_rows * 2 * self._n_nodes * np.sum(sizes**2)
        return bool(table_cost < n_rows * row_cost)

    def evolve_states(self, states: GenericArray, inputs: FloatArray) -> ComplexArray:
        """Map states (rows, d) and their u (rows, channels) to states (rows, nodes, d)."""
        weights = np.column_stack([np.ones(len(inputs)), inputs])
        if not inputs.shape[1]:  # one group of equal rows serves all
            weights = np.ones((SIMD_WIDTH, 1))
        diagonals = weights @ self._diagonals
        # Gershgorin's bounds on each row's spectrum. Centering it only changes the state's phase.
        radii = np.abs(weights) @ self._radii
        lows = (diagonals - radii).min(axis=1, keepdims=True)
        highs = (diagonals + radii).max(axis=1, keepdims=True)
        half_width = max(float((highs - lows).max()) / 2, 1e-100)
        diagonals = (diagonals - (highs + lows) / 2) / half_width
        weights = weights[:, self._coupled_indices] / half_width
        series = self._plan_series(half_width)
        coefficients = _convert_coefficients(series)
        segments = []
        for _ in range(0, self._n_nodes, len(coefficients)):
            for _ in range(series.n_substeps):
                segment = self._run_segment(states, diagonals, weights, coefficients)
                states = segment[:, -1]
            segments.append(segment)
        return segment if len(segments) == 1 else np.hstack(segments)[:, : self._n_nodes]

    def _plan_series(self, half_width: float) -> Series:
        try:
            return plan_series(Rectangle(0, 0, half_width), self._interval, self._n_nodes)
        except ParameterError:
            raise ParameterError(
                f"time={self._interval * self._n_nodes:g} is too long for energies of up to "
                f"{half_width:.3g}. Lower time or input_gain, or remove the rows of X that lie "
                "far outside the training data.",
                "time",
            ) from None

    def _run_segment(
        self,
        states: GenericArray,
        diagonals: FloatArray,
        weights: FloatArray,
        coefficients: FloatArray,
    ) -> ComplexArray:
        n_rows, dimension = states.shape
        matrices = None if np.iscomplexobj(states) else self._real_matrices
        if matrices is None:
            matrices = self._embedded_matrices
            states = np.hstack([states.real, states.imag])
            diagonals = np.hstack([diagonals, diagonals])
        size = states.shape[1]
        grouped_states = _group_rows(states)
        results = np.empty((len(grouped_states) * SIMD_WIDTH, len(coefficients), size, 2))
        sum_series(
            matrices,
            _group_rows(diagonals),
            _group_rows(weights),
            grouped_states,
            coefficients,
            HOST.empty(N_BUFFERED_TERMS, size * SIMD_WIDTH + _BUFFER_PADDING),
            HOST.empty(len(coefficients), 2, size, SIMD_WIDTH),
            results,
        )
        evolved = results.view(complex)[:n_rows, ..., 0]
        if size == dimension:
            return evolved
        return np.asarray(evolved[..., :dimension] + 1j * evolved[..., dimension:])


class TabulatedEvolution:
    """The propagators of an H without a drive, as one matrix for each of its invariant blocks."""

    def __init__(self, evolution: SeriesEvolution) -> None:
        self._blocks = evolution.blocks
        dimension = sum(map(len, self._blocks))
        # The blocks never mix, so one state holds a basis vector of each.
        states = np.zeros((max(map(len, self._blocks)), dimension))
        for block in self._blocks:
            states[np.arange(len(block)), block] = 1
        images = evolution.evolve_states(states, np.empty((len(states), 0)))
        self._tables = [images[: len(block)].take(block, axis=2) for block in self._blocks]

    def evolve_states(self, states: GenericArray, inputs: FloatArray) -> ComplexArray:
        n_rows, dimension = states.shape
        n_nodes = self._tables[0].shape[1]
        evolved = np.empty((n_rows, n_nodes, dimension), complex)
        for block, table in zip(self._blocks, self._tables, strict=True):
            # A real state multiplies both parts of the table in one real product.
            product = states.take(block, axis=1) @ table.reshape(len(block), -1).view(states.dtype)
            product = product.view(complex).reshape(n_rows, n_nodes, -1)
            if len(block) == dimension:
                return np.asarray(product)
            evolved[..., block] = product
        return evolved


def _interleave_rows(matrices: list[csr_array]) -> OffDiagonal:
    stacked = csr_array(vstack(matrices))
    stacked = stacked[np.arange(stacked.shape[0]).reshape(len(matrices), -1).T.ravel()]
    stacked.eliminate_zeros()
    offsets = stacked.indices.astype(np.uint32) * np.uint32(SIMD_WIDTH)
    return OffDiagonal(stacked.indptr.astype(np.int64), offsets, stacked.data.astype(float))


def _group_rows(values: FloatArray) -> FloatArray:
    """Map (rows, size) to aligned (groups, size, lanes), padded with zeros."""
    padded = pad_with_zeros(values.T, SIMD_WIDTH).reshape(values.shape[1], -1, SIMD_WIDTH)
    return pad_with_zeros(padded.swapaxes(0, 1), SIMD_WIDTH)


def _convert_coefficients(series: Series) -> FloatArray:
    """Use F_k(-iH) = 2 (-i)^k T_k(H) for k > 0, and leave the i of odd k to the imaginary part."""
    coefficients = pad_with_zeros(2 * series.coefficients, N_BUFFERED_TERMS)
    coefficients[:, 0] /= 2
    coefficients *= np.tile([1, -1, -1, 1], coefficients.shape[1] // 4)
    tails = np.maximum.accumulate(np.abs(coefficients[:, ::-1]), axis=1)[:, ::-1]
    coefficients[tails < _MIN_COEFFICIENT] = 0
    return coefficients
