"""The generator's building blocks: compiled on the host, and otherwise in the array API."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from scipy.linalg.blas import dgemm
from scipy.sparse import csr_array

from ketfit._core.arrays import HOST, Array, Backend, FloatArray
from ketfit.reservoir.core.lindblad.kernels import (
    PANEL_WIDTH,
    add_sparse_product,
    apply_local_terms,
)
from ketfit.reservoir.core.lindblad.series import Rectangle, Series
from ketfit.reservoir.core.noise import Rates

# (source, transposes_source, out, transposes_out): see ``add_sparse_product``.
type Product = Callable[[Array, bool, Array, bool], None]


def _is_compiled(dimension: int, backend: Backend) -> bool:
    return backend.on_host and dimension >= PANEL_WIDTH


def add_terms(coefficients: Array, terms: Array, out: Array, backend: Backend) -> None:
    """Add to each ``out[v]`` the sum over k of ``coefficients[v, k] * terms[k]``."""
    if not backend.on_host:
        out += backend.xp.tensordot(coefficients, terms, axes=1)
        return
    # NumPy has no product that accumulates, and its temporary makes this three times slower.
    columns, sums = (array.reshape(len(array), -1).T for array in (terms, out))
    dgemm(1.0, columns, coefficients.T, 1.0, sums, overwrite_c=True)


def combine_matrices(matrices: Array, coefficients: FloatArray, backend: Backend) -> Array:
    """Return A_0 + sum_c u_c A_c for each row u of ``coefficients``, or A_0 once if it is alone."""
    if matrices.shape[0] == 1:
        return matrices
    weights = backend.to_device(coefficients)
    return matrices[:1, ...] + backend.xp.tensordot(weights, matrices[1:, ...], axes=1)


class MatrixFamily:
    """The real matrices A(u) = A_0 + sum_c u_c A_c, given as [A_0, A_1, ...]."""

    def __init__(self, matrices: Sequence[csr_array], backend: Backend) -> None:
        self._backend = backend
        self._dimension = dimension = matrices[0].shape[0]
        pattern = reduce(csr_array.__add__, map(abs, matrices))
        self.is_zero = not pattern.count_nonzero()
        self._columns = None
        if self.is_zero:
            return
        if not _is_compiled(dimension, backend):
            self._values = backend.to_device(np.stack([each.toarray() for each in matrices]))
            return
        # Every row is padded with zeros to the length of the longest.
        lengths = np.diff(pattern.indptr)
        stored_mask = np.arange(lengths.max()) < lengths[:, None]
        self._columns = np.zeros(stored_mask.shape, np.int64)
        self._columns[stored_mask] = pattern.indices
        rows = np.repeat(np.arange(dimension), lengths)
        self._values = np.zeros((len(matrices), *stored_mask.shape))
        self._values[:, stored_mask] = [matrix[rows, pattern.indices] for matrix in matrices]

    def bind(self, coefficients: FloatArray, sign: float) -> Product:
        """Return the product with sign * A(u), for each row u of ``coefficients``."""
        backend = self._backend
        if self.is_zero:
            return lambda *_: None
        values = sign * combine_matrices(self._values, coefficients, backend)
        if (columns := self._columns) is not None:
            panels = HOST.empty(2, self._dimension, PANEL_WIDTH)
            return lambda *operands: add_sparse_product(columns, values, *operands, panels)

        def add_product(
            source: Array, transposes_source: bool, out: Array, transposes_out: bool
        ) -> None:
            product = values @ (source.mT if transposes_source else source)
            out += product.mT if transposes_out else product

        return add_product


def build_qubit_generator(rates: Rates) -> FloatArray:
    """Return one qubit's dissipator on its density matrix entries 00, 01, 10 and 11."""
    up = rates.depolarising / 2
    down = rates.damping + up
    generator = np.diag([-up, -rates.decoherence, -rates.decoherence, -down])
    generator[[0, 3], [3, 0]] = down, up
    return generator


def bound_local_terms(rates: Sequence[Rates]) -> Rectangle:
    """Return the bounds of the one-qubit dissipators. They commute, so their bounds add up."""
    generators = np.reshape(list(map(build_qubit_generator, rates)), (-1, 4, 4))
    eigenvalues = np.linalg.eigvalsh(generators + generators.mT).sum(axis=0) / 2
    return Rectangle(eigenvalues[0], eigenvalues[-1], sum(each.damping for each in rates) / 2)


class LocalTerms:
    """The one-qubit dissipators D, as (D - c) / p of a series."""

    def __init__(self, rates: Sequence[Rates], series: Series, backend: Backend) -> None:
        self._backend = backend
        generators = series.scale * np.array(list(map(build_qubit_generator, rates)))
        decay = np.full((1, 1), -series.scale * series.center)
        for generator in generators:
            by_bits = generator.diagonal().reshape(2, 1, 2, 1) + decay[:, None, :]
            decay = by_bits.reshape(2 * len(decay), -1)
        self._decay = backend.to_device(decay)
        self._qubit_flip_rates = generators[:, [0, 3], [3, 0]]
        bits = np.arange(len(decay)) >> np.arange(len(rates))[:, None, None] & 1
        self._flip_rates = self._qubit_flip_rates[..., None] * (bits == [[0], [1]])
        self._is_compiled = _is_compiled(len(decay), backend)

    def __call__(self, source: Array, weight: float, previous: Array, out: Array) -> None:
        """Write ``weight * previous`` plus the image of ``source`` into ``out``."""
        if self._is_compiled:
            apply_local_terms(self._decay, self._flip_rates, source, weight, previous, out)
            return
        xp = self._backend.xp
        out[...] = weight * previous + self._decay * source
        for qubit, bit in np.argwhere(self._qubit_flip_rates).tolist():
            shape = (-1, 2, source.shape[1] // 2, 2, 2**qubit)
            flipped = xp.reshape(source, shape)[:, 1 - bit, :, 1 - bit, :]
            xp.reshape(out, shape)[:, bit, :, bit, :] += (
                float(self._qubit_flip_rates[qubit, bit]) * flipped
            )
