"""One copy of a reservoir as a density matrix: its step, its measurement and its initial state."""

from functools import lru_cache, partial
from types import ModuleType
from typing import Protocol

import numpy as np

from ketfit._core.arrays import HOST, Array, Backend, FloatArray, IntArray
from ketfit.reservoir.core.density_matrix.layout import Layout
from ketfit.reservoir.core.density_matrix.measurement import MAX_TABLE_BYTES, Measurement
from ketfit.reservoir.core.density_matrix.propagator import Propagator, list_sectors
from ketfit.reservoir.core.density_matrix.step import Evolver, Step, build_step
from ketfit.reservoir.core.encodings import Encoding
from ketfit.reservoir.core.noise import Noise
from ketfit.reservoir.core.observables import Observables
from ketfit.reservoir.core.readout import FoldedReadout, ReadoutStep, ReadoutTable
from ketfit.reservoir.core.runner import BlockFunction, Runner

# One array call costs as much as a batch element with this working set, on a CPU and on a GPU.
_HOST_CALL_ENTRIES = 800
_GPU_CALL_ENTRIES = 500_000
_BLOCK_BYTES = 2**23
_MAX_BLOCK_BYTES = 2**28
# Below this block dimension, threads run separate batches instead of sharing each product.
_MIN_THREADED_DIMENSION = 256


class StateLayout(Protocol):
    """How the memory's density matrix is stored as a vector."""

    @property
    def state_size(self) -> int: ...

    @property
    def sectors(self) -> IntArray:
        """The basis states of each diagonal block, of shape (blocks, block dimension)."""

    def compute_traces(self, xp: ModuleType, states: Array) -> Array: ...

    def pack_diagonal(self, diagonal: FloatArray) -> FloatArray: ...


class FeatureMeasurement(Protocol):
    width: int  # the number of intermediate values for each step

    def __call__(
        self, states: Array, inputs: FloatArray, rng: np.random.Generator | None
    ) -> FloatArray:
        """Map each step's initial state and inputs, as rows, to its features."""

    def fold_readout(self, coef: FloatArray) -> FoldedReadout | None:
        """Return the exact features ``@ coef`` on the host, or None if they are not tabulated."""


class DensityMatrixSimulator(Runner):
    """Exact features, or features sampled from the exact outcome distributions."""

    def __init__(
        self,
        step: Step,
        measurement: FeatureMeasurement,
        layout: StateLayout,
        initial_state: str,
        shots: int | None,
        backend: Backend,
    ) -> None:
        self.backend = backend
        self._layout = layout
        self._step = step
        self._measurement = measurement

        dimension = layout.sectors.size
        self.initial_state, self.distant_state = build_start_states(layout, initial_state, backend)
        self.is_random = shots is not None
        self.uses_blas_threads = layout.sectors.shape[1] >= _MIN_THREADED_DIMENSION
        self.is_exclusive = not backend.on_host
        # States this close in the Euclidean norm give features within 1e-12 (1e-5 in float32) at
        # all later steps: the trace norm is at most sqrt(dimension) times larger, and no channel
        # increases it.
        self.tolerance = (1e-12 if backend.dtype == "float64" else 1e-5) / np.sqrt(dimension)
        # Shots are sampled on the host for each batch, so equal batches give equal samples.
        self._plan_batches(HOST if self.is_random else backend)

    def _plan_batches(self, planned_backend: Backend) -> None:
        itemsize = self.backend.itemsize
        budget = planned_backend.get_batch_bytes()
        batch_size = budget // (self._step.working_set * itemsize)
        self.max_batch_size = batch_size if batch_size > 2 else 1
        call_entries = _HOST_CALL_ENTRIES if planned_backend.on_host else _GPU_CALL_ENTRIES
        self.step_overhead = call_entries * self._step.n_array_calls / self._step.working_set
        # A block is measured at once, so it needs enough rows for a fast product with the table.
        row_bytes = (self._layout.state_size + 4 * self._measurement.width) * itemsize
        if planned_backend.on_host:
            max_rows = 1 + _MAX_BLOCK_BYTES // row_bytes
            self.block_rows = min(max(128, _BLOCK_BYTES // row_bytes), max_rows)
        else:
            self.block_rows = 1 + 2 * budget // row_bytes

    def run_block(
        self, states: Array, inputs: FloatArray, rng: np.random.Generator | None
    ) -> tuple[FloatArray, Array]:
        return self.bind_batch(states.shape[0])(states, inputs, rng)

    def bind_batch(self, batch_size: int) -> BlockFunction:
        return partial(self._evolve_and_measure, self._step.create_evolver(batch_size))

    def tabulate_readout(self, coef: FloatArray) -> ReadoutTable | None:
        step = self._step.transfer
        if step is None or self.backend != HOST:
            return None
        if (readout := self._measurement.fold_readout(coef)) is None:
            return None
        traces = self._layout.compute_traces(np, step.matrix)
        columns = np.hstack([step.matrix, readout.effects.reshape(-1, 1), traces])
        return ReadoutTable(columns.reshape(*readout.effects.shape, -1), step.compute_weights)

    def bind_readout(self, coef: FloatArray) -> ReadoutStep:
        readout = self._measurement.fold_readout(coef) if self.backend == HOST else None
        if readout is None:
            return super().bind_readout(coef)
        # A chunked batch alternates between two sizes.
        get_evolver = lru_cache(maxsize=2)(self._step.create_evolver)

        def run_step(states: FloatArray, inputs: FloatArray) -> tuple[FloatArray, FloatArray]:
            history = np.empty((2, *states.shape))
            history[0] = states
            get_evolver(len(states))(history, self._step.encode_inputs(inputs[None]))
            outputs = np.vecdot(states @ readout.effects.T, readout.compute_weights(inputs))
            return outputs, history[1] / self._layout.compute_traces(np, history[1])

        return run_step

    def _evolve_and_measure(
        self,
        evolve_states: Evolver,
        states: Array,
        inputs: FloatArray,
        rng: np.random.Generator | None,
    ) -> tuple[FloatArray, Array]:
        backend = self.backend
        n_steps, batch_size, n_channels = inputs.shape
        history = backend.empty(n_steps + 1, *states.shape)
        history[0, ...] = states
        evolve_states(history, backend.to_device(self._step.encode_inputs(inputs)))
        step_states = backend.xp.reshape(history[:-1, ...], (n_steps * batch_size, -1))
        features = self._measurement(step_states, inputs.reshape(-1, n_channels), rng)
        # The trace is conserved, so its rounding errors would accumulate instead of fading.
        states = history[-1, ...]
        states = states / self._layout.compute_traces(backend.xp, states)
        return features.reshape(n_steps, batch_size, -1), states


def build_start_states(
    layout: StateLayout, initial_state: str, backend: Backend
) -> tuple[FloatArray, FloatArray]:
    """Return a runner's ``initial_state`` and ``distant_state``."""
    dimension = layout.sectors.size
    populations = np.full(dimension, 1 / dimension)
    if initial_state == "zero":
        populations = np.eye(1, dimension)[0]
    distant_state = layout.pack_diagonal(np.eye(1, dimension, dimension - 1)[0])
    return layout.pack_diagonal(populations).astype(backend.dtype), distant_state


def build_simulator(
    propagator: Propagator,
    *,
    time: float,
    encoding: Encoding,
    noise: Noise,
    observables: Observables,
    initial_state: str,
    shots: int | None,
    backend: Backend,
    table_bytes: int,
) -> DensityMatrixSimulator:
    """Return the simulator of a reservoir whose step is a unitary between encoding and noise."""
    dimension = propagator.dimension >> encoding.n_replaced
    split_by_parity = propagator.conserves_parity and encoding.is_mixed and dimension > 1
    layout = Layout(encoding, list_sectors(dimension, split_by_parity))
    step = build_step(propagator(observables.n_nodes), layout, backend, noise, time)
    measurement = Measurement(propagator, observables, shots, layout, backend, table_bytes)
    return DensityMatrixSimulator(step, measurement, layout, initial_state, shots, backend)


def compute_table_budget(backend: Backend, copies: int) -> int:
    """Return the bytes allowed for one copy's table of observables. It is filled on the host."""
    if backend.on_host:
        return MAX_TABLE_BYTES
    return min(backend.get_available_bytes(), HOST.get_available_bytes()) // (4 * copies)


def estimate_peak_bytes(n_qubits: int, encoding: Encoding, n_features: int, copies: int) -> float:
    """Return an upper estimate of the memory for building and running the simulators."""
    n_unitaries = encoding.frame_size if encoding.drives_hamiltonian else 1.0
    frame_entries = encoding.frame_size * n_unitaries * 2.0**encoding.n_replaced
    matrix_bytes = 8 * 4.0**n_qubits * n_unitaries
    bytes_per_copy = 6 * matrix_bytes + min(MAX_TABLE_BYTES, n_features * matrix_bytes)
    return copies * bytes_per_copy + 12 * matrix_bytes + 24 * frame_entries
