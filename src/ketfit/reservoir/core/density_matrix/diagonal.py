"""Outcome probabilities without a table, from the diagonal of the state at each virtual node."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ketfit._core.arrays import Array, Backend, ComplexArray, FloatArray
from ketfit._core.parallel.threads import map_threads, resolve_n_jobs
from ketfit.reservoir.core.density_matrix.layout import Layout
from ketfit.reservoir.core.density_matrix.propagator import ExactPropagator

# Narrower panels skip more of a symmetric matrix, but their products are less efficient.
MIN_PANEL_WIDTH = 64
_MAX_PANELS = 8


class ColumnDiagonal:
    """Multiplies the state by the unitary of each node and setting.

    ``iterate_columns`` yields their split columns, which are kept if ``is_cached``.
    """

    def __init__(
        self,
        iterate_columns: Callable[[], Iterator[ComplexArray]],
        is_cached: bool,
        layout: Layout,
        backend: Backend,
    ) -> None:
        self._iterate_columns = iterate_columns
        self._layout = layout
        self._backend = backend
        self._columns = list(self._iterate_real_columns()) if is_cached else None

    def __call__(self, states: Array, inputs: FloatArray, dtype: str) -> FloatArray:
        """Return a row for each state, over nodes, settings and outcomes, computed in ``dtype``."""
        backend = replace(self._backend, dtype=dtype)
        xp = backend.xp
        layout = self._layout
        amplitudes = backend.to_device(layout.encoding.compute_amplitudes(inputs))
        packed = _unpack_blocks(states, layout, backend)

        def compute_chunk(columns: Array, rows: slice) -> Array:
            weights = amplitudes[rows, :]
            if layout.encoding.is_mixed:
                by_input = _compute_diagonal(backend, columns, packed[rows, None, ...])
                return xp.sum(by_input * weights[:, :, None], axis=1)
            isometries = weights @ xp.reshape(columns, (columns.shape[0], -1))
            isometries = xp.reshape(isometries, (-1, *columns.shape[1:]))
            return _compute_diagonal(backend, isometries, packed[rows, ...])

        distributions = []
        for columns in self._columns or self._iterate_real_columns():
            function = partial(compute_chunk, xp.astype(columns, packed.dtype, copy=False))
            distributions.append(_map_chunks(function, len(inputs), layout, backend))
        return np.hstack(distributions)

    def _iterate_real_columns(self) -> Iterator[Array]:
        """Yield each unitary as (amplitudes, blocks, real and then imaginary rows, dimension)."""
        for columns in self._iterate_columns():
            yield self._backend.to_device(np.concatenate([columns.real, columns.imag], axis=-2))


class SpectralDiagonal:
    """Evolves the state in the eigenbasis of a real Hamiltonian that conserves parity.

    With one input qubit, each parity sector has one basis state for each of the memory's. Its
    diagonal is that of V Re(rho) V', for the real eigenvectors V. Time only multiplies each entry
    of rho by a phase, and Re(rho) is symmetric, so a node takes one triangular real product.
    """

    def __init__(
        self, propagator: ExactPropagator, n_nodes: int, layout: Layout, backend: Backend
    ) -> None:
        self._n_nodes = n_nodes
        self._layout = layout
        self._backend = backend
        energies, vectors = map(np.stack, zip(*propagator.spectra, strict=True))
        self._vectors = backend.to_device(vectors)
        self._vectors_by_block = backend.to_device(vectors[:, layout.sectors])
        self._input_bits = (propagator.sectors & 1)[:, layout.sectors]
        self._outcome_order = np.argsort(propagator.sectors.ravel())
        phases = np.exp(-1j * propagator.interval * energies)
        dimension = energies.shape[1]
        width = min(dimension, max(MIN_PANEL_WIDTH, dimension // _MAX_PANELS))
        # Each panel holds some columns of rho, from the first row down to their diagonal block.
        self._panels = []
        for stop in range(width, dimension + 1, width):
            columns = slice(stop - width, stop)
            rotations = phases[:, :stop, None] * phases[:, None, columns].conj()
            weights = np.where(np.arange(stop) < columns.start, 1.0, 0.5)[:, None]
            self._panels.append((columns, backend.to_device(rotations), backend.to_device(weights)))

    def __call__(self, states: Array, inputs: FloatArray, dtype: str) -> FloatArray:
        """Return a row for each state, over nodes and outcomes, computed in ``dtype``."""
        backend = replace(self._backend, dtype=dtype)
        xp = backend.xp
        layout = self._layout
        amplitudes = layout.encoding.compute_amplitudes(inputs)
        if layout.encoding.is_mixed:
            amplitudes = np.sqrt(amplitudes)
        scales = backend.to_device(amplitudes[:, self._input_bits, None])
        packed = _unpack_blocks(states, layout, backend)
        cast = partial(xp.astype, copy=False)
        vectors = cast(self._vectors, packed.dtype)
        vectors_by_block = cast(self._vectors_by_block, packed.dtype)
        complex_dtype = xp.result_type(packed.dtype, xp.complex64)
        panels = [
            (columns, cast(rotations, complex_dtype), cast(weights, packed.dtype))
            for columns, rotations, weights in self._panels
        ]

        def compute_chunk(rows: slice) -> Array:
            isometries = scales[rows, ...] * vectors_by_block
            shape = (-1, *vectors.shape)
            product = xp.reshape(packed[rows, None, ...] @ isometries, shape)
            rotated = xp.reshape(isometries, shape).mT @ product
            diagonals = xp.zeros(
                (self._n_nodes, *rotated.shape[:-1]), dtype=packed.dtype, device=backend.device
            )
            for columns, rotations, weights in panels:
                upper = weights * rotated[..., : columns.stop, columns]
                lower = weights * rotated[..., columns, : columns.stop].mT
                panel = cast(upper - lower, complex_dtype) * 1j
                panel += upper + lower
                real_part = backend.empty(*panel.shape)
                for node in range(self._n_nodes):
                    panel *= rotations
                    real_part[...] = xp.real(panel)
                    product = vectors[..., : columns.stop] @ real_part
                    diagonals[node, ...] += xp.vecdot(product, vectors[..., columns])
            return xp.permute_dims(diagonals, (1, 0, 2, 3))

        values = _map_chunks(compute_chunk, len(inputs), layout, backend)
        by_outcome = values.reshape(len(inputs), self._n_nodes, -1)[..., self._outcome_order]
        return by_outcome.reshape(len(inputs), -1)


def _unpack_blocks(states: Array, layout: Layout, backend: Backend) -> Array:
    """Return (rows, blocks, block dimension, block dimension), in the backend's precision."""
    xp = backend.xp
    blocks = xp.reshape(states, (-1, *layout.sectors.shape, layout.sectors.shape[1]))
    return xp.astype(blocks, getattr(xp, backend.dtype), copy=False)


def _map_chunks(
    function: Callable[[slice], Array], n_rows: int, layout: Layout, backend: Backend
) -> FloatArray:
    """Apply ``function`` to chunks of rows that fit the cache, and concatenate on the host.

    Each chunk has one BLAS thread, so its rounding errors, which in float32 can change a sample,
    do not depend on the number of threads.
    """
    row_bytes = 48 * 2**layout.encoding.n_qubits * layout.sectors.size
    size = max(1, backend.get_batch_bytes() // row_bytes)
    chunks = [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
    if backend.on_host:
        return np.concatenate(map_threads(function, chunks, resolve_n_jobs(None)))
    return backend.to_host(backend.xp.concat(list(map(function, chunks))))


def _compute_diagonal(backend: Backend, stacked: Array, packed: Array) -> Array:
    """Return diag(W sigma W†), summed over blocks, for W = P + iQ given as P stacked on Q."""
    xp = backend.xp
    half = stacked.shape[-2] // 2
    product = stacked @ packed
    p = stacked[..., :half, :]
    q = stacked[..., half:, :]
    pm = product[..., :half, :]
    qm = product[..., half:, :]
    by_block = xp.vecdot(pm, p) + xp.vecdot(qm, q) + xp.vecdot(pm, q) - xp.vecdot(qm, p)
    return xp.sum(by_block, axis=-2)
