"""Features that are tabulated as linear functions of a step's initial state."""

from collections.abc import Callable

import numpy as np

from ketfit._core.arrays import Array, Backend, FloatArray
from ketfit.reservoir.core.density_matrix.layout import Layout
from ketfit.reservoir.core.density_matrix.sampler import OutcomeSampler
from ketfit.reservoir.core.readout import FoldedReadout


class TabulatedMeasurement:
    """One product with a table gives ``width`` values for each step.

    They are the features, or with a ``sampler`` the outcome probabilities that it converts.
    ``fill_table`` writes their packed operators into an array (components, width, state size).
    """

    def __init__(
        self,
        fill_table: Callable[[FloatArray], object],
        width: int,
        sampler: OutcomeSampler | None,
        layout: Layout,
        backend: Backend,
    ) -> None:
        self.width = width
        self._sampler = sampler
        self._layout = layout
        self._backend = backend
        # The frame weights multiply the narrower of the product's input and output.
        self._weights_states = layout.state_size < width
        n_components = len(layout.encoding.frame)
        shape = (width, n_components) if self._weights_states else (n_components, width)
        table = np.empty((*shape, layout.state_size), backend.dtype)
        fill_table(table.swapaxes(0, 1) if self._weights_states else table)
        n_rows = width if self._weights_states else n_components * width
        self._table = backend.to_device(table.reshape(n_rows, -1))

    def __call__(
        self, states: Array, inputs: FloatArray, rng: np.random.Generator | None
    ) -> FloatArray:
        values = self._backend.to_host(self._apply_table(states, inputs))
        return values if self._sampler is None else self._sampler(values, rng)

    def fold_readout(self, coef: FloatArray) -> FoldedReadout:
        if self._sampler is not None:
            coef = self._sampler.compute_outcome_coefficients(coef)
        state_size = self._layout.state_size
        if self._weights_states:
            effects = coef @ self._table
        else:
            effects = coef @ self._table.reshape(-1, self.width, state_size)
        return FoldedReadout(effects.reshape(-1, state_size), self._layout.encoding.compute_weights)

    def _apply_table(self, states: Array, inputs: FloatArray) -> Array:
        xp = self._backend.xp
        weights = self._backend.to_device(self._layout.encoding.compute_weights(inputs))
        weights /= self._layout.compute_traces(xp, states)
        if self._weights_states:
            weighted = weights[:, :, None] * states[:, None, :]
            return xp.reshape(weighted, (len(inputs), -1)) @ self._table.mT
        by_component = xp.reshape(states @ self._table.mT, (*weights.shape, -1))
        return (weights[:, None, :] @ by_component)[:, 0, :]
