"""d rho / dt = G rho + rho G† + sum_k L_k rho L_k†, with G = -i H(u) - sum_k L_k† L_k / 2.

On a packed state M, with ' the transpose, every term is a product with a real sparse matrix::

    G = P + iQ gives P M + Q M' + (P M' - Q M)'
    L = P + iQ gives (P X' + Q Y')', where X = P M + Q M' and Y = Q M - P M'

The one-qubit rates need no products. The arithmetic is in float64 whatever the backend's dtype.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from ketfit._core.arrays import Array, Backend, FloatArray
from ketfit.reservoir.core.config import ReservoirConfig
from ketfit.reservoir.core.hamiltonians import Hamiltonian, bound_spectrum, build_sparse_matrix
from ketfit.reservoir.core.lindblad.operations import (
    LocalTerms,
    MatrixFamily,
    add_terms,
    bound_local_terms,
    combine_matrices,
)
from ketfit.reservoir.core.lindblad.series import MAX_SEGMENT_NODES, Rectangle, plan_series

# (source, weight, previous, out): writes F_1(generator) source + weight * previous into out.
type _Recurrence = Callable[[Array, float, Array, Array], None]

# The terms that one matrix product adds to the states at the nodes.
_N_BUFFERED_TERMS = 16
# Up to this size, array calls cost more than a product with the whole generator.
_MAX_DENSE_QUBITS = 3


class LindbladDynamics:
    """Exact to about 1e-10, for any drive, rates and jump operators."""

    def __init__(self, config: ReservoirConfig, hamiltonian: Hamiltonian, backend: Backend) -> None:
        self._backend = replace(backend, dtype="float64")
        self._dtype = getattr(backend.xp, backend.dtype)
        self._n_nodes = config.virtual_nodes
        encoding = config.encoder
        central = build_sparse_matrix(encoding.add_drive(hamiltonian, np.zeros(config.n_channels)))
        drives = list(map(build_sparse_matrix, encoding.drive_operators))
        jumps = [build_sparse_matrix(operator) for operator in config.jump_operators]
        loss = sum((jump.conj().T @ jump for jump in jumps), csr_array(central.shape))
        rates = list(map(config.dissipation.get_rates, range(config.n_qubits)))
        bounds = np.add(bound_local_terms(rates), _bound_products(central, drives, jumps, loss))
        self._series = series = plan_series(Rectangle(*bounds), config.node_interval, self._n_nodes)

        self._local_terms = LocalTerms(rates, series, self._backend)
        effective = [-1j * central - loss / 2, *(-1j * drive for drive in drives)]
        self._effective = self._split_matrices([series.scale * each for each in effective])
        self._jumps = [self._split_matrices([series.scale**0.5 * jump]) for jump in jumps]
        self._coefficients = self._backend.to_device(series.coefficients)
        self.working_set = _count_matrices(config) * 4**config.n_qubits
        self._generators = None
        if config.n_qubits <= _MAX_DENSE_QUBITS:
            self._generators = self._tabulate_generators(2**config.n_qubits, len(drives))
            self.working_set += 16**config.n_qubits

    def iterate_nodes(self, states: Array, inputs: FloatArray) -> Iterator[Array]:
        backend = self._backend
        xp = backend.xp
        if self._generators is None:
            apply_recurrence = self._bind_products(inputs, states.shape)
        else:
            apply_recurrence = self._bind_matrices(self._generators, inputs)
        terms = backend.empty(_N_BUFFERED_TERMS, *states.shape)
        n_rows = len(self._series.coefficients)
        results = backend.empty(n_rows, *states.shape)
        for first_node in range(0, self._n_nodes, n_rows):
            for _ in range(self._series.n_substeps):
                terms[0, ...] = xp.astype(states, xp.float64, copy=False)
                self._sum_series(apply_recurrence, terms, results)
                states = results[-1, ...]
            for row in range(min(n_rows, self._n_nodes - first_node)):
                yield xp.astype(results[row, ...], self._dtype, copy=False)

    def _split_matrices(self, matrices: list[csr_array]) -> tuple[MatrixFamily, MatrixFamily]:
        """Return P and Q."""
        return (
            MatrixFamily([matrix.real for matrix in matrices], self._backend),
            MatrixFamily([matrix.imag for matrix in matrices], self._backend),
        )

    def _tabulate_generators(self, dimension: int, n_channels: int) -> Array:
        """Return F_1 at zero input and then its slope in each channel, as matrices on rows."""
        backend = self._backend
        size = dimension**2
        inputs = np.repeat(np.eye(1 + n_channels)[:, 1:], size, axis=0)
        basis = np.tile(np.eye(size), (1 + n_channels, 1)).reshape(-1, dimension, dimension)
        states = backend.to_device(basis)
        images = backend.empty(*basis.shape)
        self._bind_products(inputs, basis.shape)(states, 0.0, states, images)
        generators = backend.xp.reshape(images, (-1, size, size))
        generators[1:, ...] -= generators[:1, ...]
        return generators

    def _bind_matrices(self, generators: Array, inputs: FloatArray) -> _Recurrence:
        xp = self._backend.xp
        matrices = combine_matrices(generators, inputs, self._backend)

        def apply_recurrence(source: Array, weight: float, previous: Array, out: Array) -> None:
            image = xp.reshape(source, (len(inputs), 1, -1)) @ matrices
            out[...] = xp.reshape(image, source.shape) + weight * previous

        return apply_recurrence

    def _bind_products(self, inputs: FloatArray, shape: tuple[int, ...]) -> _Recurrence:
        p, q = self._effective
        add_p, add_q, subtract_q = p.bind(inputs, 1), q.bind(inputs, 1), q.bind(inputs, -1)
        jumps = [
            (p.bind(inputs, 1), p.bind(inputs, -1), None if q.is_zero else q.bind(inputs, 1))
            for p, q in self._jumps
        ]
        x, y = self._backend.xp.unstack(self._backend.empty(2, *shape))

        def apply_recurrence(source: Array, weight: float, previous: Array, out: Array) -> None:
            self._local_terms(source, weight, previous, out)
            add_p(source, False, out, False)
            add_p(source, True, out, True)
            add_q(source, True, out, False)
            subtract_q(source, False, out, True)
            for add_real, subtract_real, add_imaginary in jumps:
                x[...] = 0
                add_real(source, False, x, False)
                if add_imaginary is not None:
                    add_imaginary(source, True, x, False)
                    y[...] = 0
                    add_imaginary(source, False, y, False)
                    subtract_real(source, True, y, False)
                    add_imaginary(y, True, out, True)
                add_real(x, True, out, True)

        return apply_recurrence

    def _sum_series(self, apply_recurrence: _Recurrence, terms: Array, out: Array) -> None:
        """Write the state for each row of coefficients. ``terms`` is a ring that starts at F_0."""
        ring = self._backend.xp.unstack(terms)
        size = len(ring)
        n_terms = self._coefficients.shape[1]
        out[...] = 0
        for start in range(0, n_terms, size):
            stop = min(start + size, n_terms)
            for k in range(max(start, 1), stop):
                weight = -self._series.ratio * (0 if k == 1 else 2 if k == 2 else 1)
                previous = ring[max(k - 2, 0) % size]
                apply_recurrence(ring[(k - 1) % size], float(weight), previous, ring[k % size])
            coefficients = self._coefficients[:, start:stop]
            add_terms(coefficients, terms[: stop - start, ...], out, self._backend)


def _bound_products(
    central: csr_array, drives: Sequence[csr_array], jumps: Sequence[csr_array], loss: csr_array
) -> Rectangle:
    """Bound the generator without the one-qubit rates, for all inputs in [-1, 1]."""
    energies = np.linalg.eigvalsh(central.toarray())
    spread = np.ptp(energies) + sum(np.ptp(bound_spectrum(drive)) for drive in drives)
    if not jumps:
        return Rectangle(0.0, 0.0, spread)
    # By Cauchy-Schwarz, |sum_k Tr(A† L_k A L_k†)| <= sqrt(|sum L† L| |sum L L†|) Tr(A† A).
    gain = sum((jump @ jump.conj().T for jump in jumps), csr_array(central.shape))
    max_loss, max_gain = (np.linalg.eigvalsh(each.toarray())[-1] for each in (loss, gain))
    radius = np.sqrt(max(max_loss * max_gain, 0))
    return Rectangle(-max_loss - radius, radius, spread + radius)


def _count_matrices(config: ReservoirConfig) -> int:
    """Return the number of matrices of the state's size that one batch element needs at once."""
    return _N_BUFFERED_TERMS + 2 * min(config.virtual_nodes, MAX_SEGMENT_NODES) + 4


def estimate_peak_bytes(config: ReservoirConfig, n_qubits: int) -> float:
    """Return an upper estimate of the memory for building and running all copies."""
    return 8 * 4.0**n_qubits * (_count_matrices(config) + 2 * config.copies)
