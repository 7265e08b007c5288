"""Dynamics that repeat one dense unitary, each time followed by the dissipation."""

from collections.abc import Iterator

import numpy as np

from ketfit._core.arrays import Array, Backend, ComplexArray, FloatArray
from ketfit.reservoir.core.config import ReservoirConfig
from ketfit.reservoir.core.density_matrix.step import KrausSum
from ketfit.reservoir.core.full_state.channels import QubitChannels

# The state, the result and the buffers of ``KrausSum``.
_N_MATRICES = 10


class DenseDynamics:
    """Applies ``unitary`` ``n_repeats`` times from one virtual node to the next."""

    def __init__(
        self, config: ReservoirConfig, unitary: ComplexArray, n_repeats: int, backend: Backend
    ) -> None:
        self._backend = backend
        self._n_nodes = config.virtual_nodes
        self._n_repeats = n_repeats
        components = np.stack([unitary.real, unitary.imag, unitary.imag - unitary.real])
        self._components = backend.to_device(components[:, None])
        self._dissipate = QubitChannels(
            config.dissipation, range(config.n_qubits), config.node_interval / n_repeats, backend
        )
        self.working_set = _N_MATRICES * 4**config.n_qubits

    def iterate_nodes(self, states: Array, inputs: FloatArray) -> Iterator[Array]:
        left = self._components
        apply_unitary = KrausSum(self._backend, states.shape, left, left[:2, :, None, ...].mT)
        for _ in range(self._n_nodes):
            for _ in range(self._n_repeats):
                apply_unitary(states, states[:, None, ...])
                self._dissipate(states)
            yield states


def estimate_peak_bytes(config: ReservoirConfig, n_qubits: int) -> float:
    """Return an upper estimate of the memory for building and running all copies."""
    return 8 * 4.0**n_qubits * (2 * _N_MATRICES + 8 * config.copies)
