"""A reservoir too large for a density matrix, as an average over pure states.

A state is the concatenation of its trajectories, each the memory's 2^(n - inputs) amplitudes as
pairs of real numbers. All random numbers are assigned before the trajectories are divided among
threads, so the result does not depend on the threads or the device.
"""

from collections.abc import Iterator

import numpy as np

from ketfit._core.arrays import Array, Backend, FloatArray, IntArray
from ketfit._core.parallel.threads import map_threads, resolve_n_jobs
from ketfit.reservoir.core.config import ReservoirConfig
from ketfit.reservoir.core.observables import Observables
from ketfit.reservoir.core.runner import Runner
from ketfit.reservoir.core.trajectories.jumps import JumpSampler, MemorySampler, normalize_states
from ketfit.reservoir.core.trajectories.measurement import StateMeasurement
from ketfit.reservoir.core.trajectories.trotter import Evolution, NodeEvolution

# These limit a block of steps: the first so that Ctrl-C is handled promptly, the second for memory.
_MAX_BLOCK_AMPLITUDES = 2**26
_MAX_BLOCK_FEATURES = 2**22
# Memory in full state vectors: two buffers and a jump's temporaries; then those of the diagonals.
_STATES_PER_THREAD = 6
_STATES_PER_COPY = 10
# The copies of all trajectories that streaming holds at once.
_N_ENSEMBLES = 5


class TrajectorySimulator(Runner):
    """Features and their standard errors from ``n_trajectories`` pure states."""

    is_random = True
    has_random_states = True
    has_errors = True
    is_exclusive = True
    max_batch_size = 1
    tolerance = 0.0

    def __init__(
        self,
        evolution: NodeEvolution,
        config: ReservoirConfig,
        observables: Observables,
        backend: Backend,
        rng: np.random.Generator,
    ) -> None:
        n_qubits = observables.n_qubits
        n_trajectories = config.n_trajectories
        encoding = config.encoder
        shots = config.shots
        self.backend = backend
        self._evolution = evolution
        self._encoding = encoding
        self._observables = observables
        self._n_trajectories = n_trajectories
        self._dissipate = JumpSampler(
            config.dissipation, range(n_qubits), evolution.interval, backend
        )
        self._sample_memory = MemorySampler(
            config.noise, config.time, n_qubits, encoding.n_replaced, backend
        )
        self._measurement = StateMeasurement(observables, shots is not None, backend)
        self._shot_counts: IntArray | None = None
        if shots is not None:
            self._shot_counts = (shots + np.arange(n_trajectories)) // n_trajectories
        state_bytes = 2 * backend.itemsize << n_qubits
        self._chunk_size = max(1, backend.get_batch_bytes() // (4 * state_bytes))
        max_trajectory_steps = min(
            _MAX_BLOCK_AMPLITUDES >> n_qubits, _MAX_BLOCK_FEATURES // observables.n_features
        )
        self.block_rows = max(1, max_trajectory_steps // n_trajectories)

        dimension = 2 ** (n_qubits - encoding.n_replaced)
        self.initial_state, self.distant_state = np.zeros(
            (2, n_trajectories * dimension * 2), backend.dtype
        )
        # Random basis states average to the maximally mixed state.
        basis_states = (
            0 if config.initial_state == "zero" else rng.integers(dimension, size=n_trajectories)
        )
        self.initial_state[2 * (dimension * np.arange(n_trajectories) + basis_states)] = 1
        self.distant_state[2 * dimension - 2 :: 2 * dimension] = 1

    def run_block(
        self, states: Array, inputs: FloatArray, rng: np.random.Generator | None
    ) -> tuple[FloatArray, Array]:
        assert rng is not None
        final_states = self.backend.empty(*states.shape)
        final_states[...] = states
        features = [
            self._run_ensemble(final_states[index, :], inputs[:, index], rng)
            for index in range(states.shape[0])
        ]
        return np.stack(features, axis=1), final_states

    def _run_ensemble(
        self, state: Array, inputs: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """Update ``state`` in place. Returns means and standard errors: (steps, 2, features)."""
        backend = self.backend
        observables = self._observables
        n_trajectories = self._n_trajectories
        ensemble = backend.view_as_complex(backend.xp.reshape(state, (n_trajectories, -1)))
        variates = rng.random((len(inputs), n_trajectories, 2 + observables.n_qubits))
        jump_seeds = rng.integers(2**63, size=len(inputs) * self._dissipate.is_noisy)
        shots = []
        if self._shot_counts is not None:
            shots = list(zip(self._shot_counts, rng.spawn(n_trajectories), strict=True))
        features = np.empty(
            (len(inputs), n_trajectories, observables.n_nodes, len(observables.labels))
        )

        def run_chunk(task: tuple[slice, range, Evolution]) -> None:
            chunk, steps, evolution = task
            memory = ensemble[chunk, :]
            buffers = backend.empty(2, memory.shape[0], 2 << observables.n_qubits)
            states, scratch = backend.xp.unstack(backend.view_as_complex(buffers))
            for t in steps:
                self._prepare_states(memory, inputs[t], variates[t, chunk, 0], states)
                jump_variates = self._iterate_jump_variates(jump_seeds[t : t + 1], chunk)
                for node in range(observables.n_nodes):
                    for _ in range(self._evolution.n_repeats):
                        states, scratch = evolution(states, scratch)
                        if self._dissipate.is_noisy:
                            self._dissipate(states, next(jump_variates))
                    if self._dissipate.is_noisy:
                        normalize_states(states, backend)
                    features[t, chunk, node] = self._measurement(
                        states, scratch, node, shots[chunk]
                    )
                memory[...] = self._sample_memory(states, variates[t, chunk, 1:])

        chunks = [
            slice(start, min(start + self._chunk_size, n_trajectories))
            for start in range(0, n_trajectories, self._chunk_size)
        ]
        # A driven Hamiltonian needs a new evolution at every step, which all chunks share.
        n_steps = 1 if self._encoding.drives_hamiltonian else len(inputs)
        for t in range(0, len(inputs), n_steps):
            evolution = self._evolution(inputs[t])
            tasks = [(chunk, range(t, t + n_steps), evolution) for chunk in chunks]
            map_threads(run_chunk, tasks, resolve_n_jobs(None) if backend.on_host else 1)
        samples = features.reshape(len(inputs), n_trajectories, -1)
        return _compute_mean_and_error(samples, self._shot_counts)

    def _iterate_jump_variates(self, seed: IntArray, chunk: slice) -> Iterator[FloatArray]:
        """Yield a chunk's rows of an array (Trotter steps, trajectories, 1 + n), never stored."""
        width = 1 + self._observables.n_qubits
        n_rows = chunk.stop - chunk.start
        # Each variate consumes one output of the bit generator.
        bit_generator = np.random.PCG64(seed).advance(chunk.start * width)
        rng = np.random.Generator(bit_generator)
        while True:
            yield rng.random((n_rows, width))
            bit_generator.advance((self._n_trajectories - n_rows) * width)

    def _prepare_states(
        self, memory: Array, inputs: FloatArray, variates: FloatArray, out: Array
    ) -> None:
        """Write the product of ``memory`` and the encoded input state into ``out``."""
        if not self._encoding.n_replaced:
            out[...] = memory
            return
        amplitudes: FloatArray = np.eye(1, 2**self._encoding.n_replaced)  # reset qubits alone
        if self._encoding.prepared_qubits:
            amplitudes = self._encoding.compute_amplitudes(inputs)[None]
        if self._encoding.is_mixed:
            outcomes = np.cumsum(amplitudes)[:-1].searchsorted(variates, side="right")
            amplitudes = (outcomes[:, None] == np.arange(amplitudes.size)).astype(float)
        (multiply,) = self.backend.get_inplace_functions("multiply")
        device_amplitudes = self.backend.to_device(amplitudes)
        by_input = self.backend.xp.reshape(out, (*memory.shape, -1))
        for basis_state in range(amplitudes.shape[1]):
            multiply(memory, device_amplitudes[:, basis_state, None], by_input[..., basis_state])


def _compute_mean_and_error(samples: FloatArray, shot_counts: IntArray | None) -> FloatArray:
    """Reduce axis 1, along which each sample is the mean of ``shot_counts`` shots."""
    n = samples.shape[1]
    weights = np.full(n, 1 / n) if shot_counts is None else shot_counts / shot_counts.sum()
    means = weights @ samples
    variances = weights**2 @ (samples - means[:, None]) ** 2 * n / (n - 1)
    return np.stack([means, np.sqrt(variances)], axis=1)


def estimate_peak_bytes(
    n_qubits: int, n_replaced: int, n_trajectories: int, copies: int, n_threads: int
) -> float:
    """Return an upper estimate of the memory for running the simulators in float64."""
    ensemble_states = _N_ENSEMBLES * copies * n_trajectories / 2.0**n_replaced
    working_states = _STATES_PER_THREAD * min(n_threads, n_trajectories) + _STATES_PER_COPY * copies
    return 16 * 2.0**n_qubits * (ensemble_states + working_states)
