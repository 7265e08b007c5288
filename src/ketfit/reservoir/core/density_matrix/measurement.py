"""Expectation values at the virtual nodes, for many steps at once, from their initial states.

No state is evolved to a node. Where memory allows, the observables are evolved to the start of the
step once (the Heisenberg picture), and the features are one matrix product with that table.
Otherwise they come from the diagonal of the evolved state: the outcome distribution, which is also
what shots sample.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ketfit._core.arrays import Array, Backend, ComplexArray, FloatArray
from ketfit.reservoir.core.density_matrix import heisenberg
from ketfit.reservoir.core.density_matrix.diagonal import ColumnDiagonal, SpectralDiagonal
from ketfit.reservoir.core.density_matrix.layout import Layout
from ketfit.reservoir.core.density_matrix.parity_table import ParityTable
from ketfit.reservoir.core.density_matrix.propagator import ExactPropagator, Propagator
from ketfit.reservoir.core.density_matrix.sampler import OutcomeSampler
from ketfit.reservoir.core.density_matrix.table import TabulatedMeasurement
from ketfit.reservoir.core.observables import Observables
from ketfit.reservoir.core.paulis import rotate_to_basis
from ketfit.reservoir.core.readout import FoldedReadout

MAX_TABLE_BYTES = 2**30
MAX_COLUMN_BYTES = 2**30
# A table of outcome projectors saves overhead but no arithmetic, so it must fit the cache.
MAX_OUTCOME_TABLE_BYTES = 2**24
# Below this size, array calls cost more than evolving every projector does.
MAX_SUMMED_PROJECTOR_BYTES = 2**21
# Up to this count, shot noise is a hundred times the error of probabilities in float32.
_MAX_FLOAT32_SHOTS = 10**8

_Table = TabulatedMeasurement | ParityTable


class Measurement:
    """Maps states (rows, state size) and inputs (rows, channels) to features (rows, features)."""

    def __init__(
        self,
        propagator: Propagator,
        observables: Observables,
        shots: int | None,
        layout: Layout,
        backend: Backend,
        table_bytes: int,
    ) -> None:
        self._propagator = propagator
        self._observables = observables
        self._sampler = OutcomeSampler(observables, shots)
        self._layout = layout
        self._backend = backend
        self._samples_in_float32 = shots is not None and shots <= _MAX_FLOAT32_SHOTS

        n_components, n_amplitudes = layout.encoding.frame.shape
        row_bytes = n_components * layout.state_size * backend.itemsize
        column_bytes = 2 * n_amplitudes * layout.sectors.size * backend.itemsize
        n_probabilities = len(observables.confusion_matrices) * 2**observables.n_qubits
        projector_bytes = n_probabilities * row_bytes
        is_small = projector_bytes <= MAX_SUMMED_PROJECTOR_BYTES
        has_parity_blocks = (
            propagator.conserves_parity
            and layout.encoding.n_replaced == 1
            and observables.n_qubits > 1
            and all(set(label) <= set("IZ") for label in observables.labels)
        )
        halves_table = has_parity_blocks and not (layout.encoding.is_mixed or is_small)
        n_table_bytes = observables.n_features * row_bytes // (2 if halves_table else 1)
        self._tabulates_observables = shots is None and n_table_bytes <= table_bytes
        # The number of intermediate values for each step: expectation values, or probabilities.
        self.width = observables.n_features if self._tabulates_observables else n_probabilities
        self._method: _Table | SpectralDiagonal | ColumnDiagonal
        if self._tabulates_observables and halves_table:
            self._method = ParityTable(propagator, observables, self._sampler, layout, backend)
        elif self._tabulates_observables or projector_bytes <= MAX_OUTCOME_TABLE_BYTES:
            self._method = TabulatedMeasurement(
                partial(self._fill_table, is_small),
                self.width,
                None if self._tabulates_observables else self._sampler,
                layout,
                backend,
            )
        elif (
            has_parity_blocks
            and isinstance(propagator, ExactPropagator)
            and np.isrealobj(propagator.spectra[0][1])
        ):
            self._method = SpectralDiagonal(propagator, observables.n_nodes, layout, backend)
        else:
            is_cached = self.width * column_bytes <= max(table_bytes, MAX_COLUMN_BYTES)
            self._method = ColumnDiagonal(self._iterate_columns, is_cached, layout, backend)

    def __call__(
        self, states: Array, inputs: FloatArray, rng: np.random.Generator | None
    ) -> FloatArray:
        if isinstance(self._method, _Table):
            return self._method(states, inputs, rng)
        dtype = "float32" if self._samples_in_float32 and rng is not None else self._backend.dtype
        return self._sampler(self._method(states, inputs, dtype), rng)

    def fold_readout(self, coef: FloatArray) -> FoldedReadout | None:
        method = self._method
        return method.fold_readout(coef) if isinstance(method, _Table) else None

    def _iterate_columns(self) -> Iterator[ComplexArray]:
        """Yield the split columns of the unitary for each node, and then each setting."""
        for unitary in map(self._propagator, range(1, self._observables.n_nodes + 1)):
            for setting in self._observables.settings:
                yield self._layout.split_columns(rotate_to_basis(unitary, setting.basis))

    def _fill_table(self, is_small: bool, table: FloatArray) -> None:
        columns = self._iterate_columns()
        if not self._tabulates_observables:
            table[...] = heisenberg.evolve_projectors(columns, self._layout).reshape(table.shape)
        elif is_small:
            projectors = heisenberg.evolve_projectors(columns, self._layout)
            table[...] = heisenberg.sum_projectors(projectors, self._observables, self._sampler)
        else:
            heisenberg.evolve_observables(
                table, columns, self._observables, self._sampler, self._layout, self._backend
            )
