"""One copy of a reservoir, for any dynamics that evolve the state of all qubits.

As in ``density_matrix``, a state between two steps is the memory's packed density matrix. A step
that is small enough is tabulated once, and then runs as that simulator's matrix products.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from ketfit._core.arrays import HOST, Array, Backend, FloatArray
from ketfit._core.parallel.threads import limit_threads
from ketfit.reservoir.core.config import ReservoirConfig
from ketfit.reservoir.core.density_matrix.layout import Layout
from ketfit.reservoir.core.density_matrix.propagator import list_sectors
from ketfit.reservoir.core.density_matrix.sampler import OutcomeSampler
from ketfit.reservoir.core.density_matrix.simulator import (
    DensityMatrixSimulator,
    build_start_states,
)
from ketfit.reservoir.core.density_matrix.step import TransferStep
from ketfit.reservoir.core.density_matrix.table import TabulatedMeasurement
from ketfit.reservoir.core.full_state.channels import QubitChannels
from ketfit.reservoir.core.full_state.states import (
    append_lowest_qubits,
    compute_probabilities,
    trace_lowest_qubits,
)
from ketfit.reservoir.core.observables import Observables
from ketfit.reservoir.core.runner import Runner

# A block's steps times 4^n_qubits, so that Ctrl-C is handled promptly.
_BLOCK_ENTRIES = 2**19
# One step's array calls cost as much as a batch element with this many entries.
_STEP_OVERHEAD_ENTRIES = 1000
# This admits 6 qubits with one input qubit, and 3 with a drive.
_MAX_TABLE_ROWS = 3072
_MAX_TABLE_ENTRIES = 2**24


def count_table_rows(config: ReservoirConfig, observables: Observables) -> float:
    """Return the number of steps that tabulating costs, or infinity if a table gains nothing."""
    encoding = config.encoder
    state_size = 4.0 ** (config.n_qubits - encoding.n_replaced)
    n_rows = encoding.frame_size * state_size
    n_outcomes = len(observables.confusion_matrices) * 2.0**config.n_qubits
    is_small = n_rows <= _MAX_TABLE_ROWS and n_rows * n_outcomes <= _MAX_TABLE_ENTRIES
    return n_rows if is_small and len(encoding.drive_operators) <= 1 else np.inf


class Dynamics(Protocol):
    """The evolution within one step."""

    working_set: int  # the entries that one batch element touches, which decide the batch size

    def iterate_nodes(self, states: Array, inputs: FloatArray) -> Iterator[Array]:
        """Yield packed states (batch, d, d) at each virtual node, given inputs (batch, channels).

        It may overwrite ``states``, and each result once the next one is requested.
        """


class FullStateSimulator(Runner):
    """Exact features, or features sampled from the exact outcome distributions."""

    def __init__(
        self,
        dynamics: Dynamics,
        config: ReservoirConfig,
        observables: Observables,
        backend: Backend,
        split_by_parity: bool = False,
    ) -> None:
        self.backend = backend
        self._dynamics = dynamics
        self._config = config
        self._observables = observables
        self._sampler = OutcomeSampler(observables, config.shots)
        dimension = 2 ** (config.n_qubits - config.encoder.n_replaced)
        self._layout = layout = Layout(config.encoder, list_sectors(dimension, split_by_parity))
        self._memory_shape = (dimension, dimension)
        self._block_indices = None  # the rows and columns of the stored blocks, if there are two
        if split_by_parity:
            sectors = backend.xp.asarray(layout.sectors, device=backend.device)
            self._block_indices = (slice(None), sectors[:, :, None], sectors[:, None, :])
        memory_qubits = range(config.encoder.n_replaced, config.n_qubits)
        self._noise = QubitChannels(config.noise, memory_qubits, config.time, backend)

        self.initial_state, self.distant_state = build_start_states(
            layout, config.initial_state, backend
        )
        self.is_random = config.shots is not None
        self.is_exclusive = not backend.on_host
        self.tolerance = (1e-10 if backend.dtype == "float64" else 1e-5) / np.sqrt(dimension)
        # Shots are sampled on the host for each batch, so equal batches give equal samples.
        budget = (HOST if self.is_random else backend).get_batch_bytes()
        self.max_batch_size = max(1, budget // (dynamics.working_set * backend.itemsize))
        self.block_rows = max(self.max_batch_size, _BLOCK_ENTRIES // 4**config.n_qubits)
        self.step_overhead = _STEP_OVERHEAD_ENTRIES / 4**config.n_qubits

    def run_block(
        self, states: Array, inputs: FloatArray, rng: np.random.Generator | None
    ) -> tuple[FloatArray, Array]:
        features = []
        buffer = self._allocate_buffer(states.shape[0])
        for step in inputs:
            injected = self._layout.encoding.compute_states(step)
            probabilities, states = self._run_step(states, injected, step, buffer)
            features.append(self._sampler(probabilities, rng))
        # The trace is conserved, so its rounding errors would accumulate instead of fading.
        states /= self._layout.compute_traces(self.backend.xp, states)
        return np.stack(features), states

    def select_runner(self, n_steps: int) -> Runner:
        n_rows = count_table_rows(self._config, self._observables)
        is_repaid = self.backend.on_host and self._config.is_open and n_steps >= 2 * n_rows
        return self._tabulated if is_repaid else self

    @cached_property
    def _tabulated(self) -> DensityMatrixSimulator:
        with limit_threads(1):
            return self.tabulate(self.backend)

    def tabulate(self, backend: Backend) -> DensityMatrixSimulator:
        """Return the same simulation, as products with the image of each basis state.

        This simulator must be on the host.
        """
        config = self._config
        layout = self._layout
        encoding = layout.encoding
        frame = encoding.frame
        state_size = layout.state_size
        basis_states = np.tile(np.eye(state_size), (len(frame), 1))
        if encoding.drives_hamiltonian:
            inputs = encoding.interpolation_nodes
            injected = encoding.compute_states(inputs)
        else:
            inputs = np.zeros((len(frame), config.n_channels))
            injected = frame[:, :, None] * frame[:, None, :]
        inputs, injected = (np.repeat(each, state_size, axis=0) for each in (inputs, injected))
        batches = np.array_split(np.arange(len(inputs)), -(-len(inputs) // self.max_batch_size))
        images = [
            self._run_step(basis_states[k], injected[k], inputs[k], self._allocate_buffer(len(k)))
            for k in batches
        ]
        values, matrix = map(np.vstack, zip(*images, strict=True))
        if config.shots is None:
            values = self._sampler.compute_expectations(values)
        measurement = TabulatedMeasurement(
            partial(np.copyto, src=values.reshape(len(frame), state_size, -1).mT),
            values.shape[1],
            None if config.shots is None else self._sampler,
            layout,
            backend,
        )
        step = TransferStep(matrix, encoding.compute_weights, backend)
        return DensityMatrixSimulator(
            step, measurement, layout, config.initial_state, config.shots, backend
        )

    def _allocate_buffer(self, batch_size: int) -> Array:
        dimension = 2**self._config.n_qubits
        return self.backend.empty(batch_size, dimension, dimension)

    def _iterate_nodes(
        self, memory: Array, injected: FloatArray, inputs: FloatArray, buffer: Array
    ) -> Iterator[Array]:
        backend = self.backend
        product = append_lowest_qubits(memory, backend.to_device(injected), backend, buffer)
        return self._dynamics.iterate_nodes(product, inputs)

    def _run_step(
        self, states: Array, injected: FloatArray, inputs: FloatArray, buffer: Array
    ) -> tuple[FloatArray, Array]:
        """Return the probabilities over nodes, settings and outcomes, and the next states."""
        backend = self.backend
        xp = backend.xp
        batch_size = states.shape[0]
        if self._block_indices is not None:
            blocks = xp.reshape(states, (batch_size, *self._layout.sectors.shape, -1))
            memory = backend.empty(batch_size, *self._memory_shape)
            memory[...] = 0
            memory[self._block_indices] = blocks
            states = xp.reshape(memory, (batch_size, -1))
        probabilities = []
        for node_states in self._iterate_nodes(states, injected, inputs, buffer):
            probabilities += [
                backend.to_host(compute_probabilities(node_states, basis, backend)).copy()
                for basis, _ in self._observables.settings
            ]
        states = trace_lowest_qubits(node_states, self._layout.encoding.n_replaced, backend)
        memory = xp.reshape(states, (batch_size, *self._memory_shape))
        self._noise(memory)
        if self._block_indices is not None:
            states = xp.reshape(memory[self._block_indices], (batch_size, -1))
        return np.hstack(probabilities), states
