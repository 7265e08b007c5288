"""Run a reservoir exactly, and apply any function to its density matrix at each node."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import HOST, ComplexArray, FloatArray, GenericArray, IntArray
from ketfit._core.memory import check_memory
from ketfit._core.parallel.threads import limit_threads, resolve_n_jobs
from ketfit.reservoir.core.assembly import wrap_runner
from ketfit.reservoir.core.config import Realization, ReservoirConfig
from ketfit.reservoir.core.full_state.channels import QubitChannels
from ketfit.reservoir.core.full_state.selection import build_dynamics
from ketfit.reservoir.core.full_state.simulator import Dynamics, FullStateSimulator
from ketfit.reservoir.core.hamiltonians import permute_qubits
from ketfit.reservoir.core.observables import Observables
from ketfit.reservoir.core.sequences import Sequences

# Maps packed states (rows, d, d), with the user's numbering of the qubits, to one row for each.
type StateFunction = Callable[[FloatArray], GenericArray]

# The states that are passed to the function at once.
_BLOCK_ENTRIES = 2**18
# The matrices of the state's size that the dynamics and the function hold, beside the nodes'.
_N_WORKING_MATRICES = 80


class StateBlock(NamedTuple):
    rows: IntArray
    copy: int
    states: FloatArray  # packed, in the order (rows, nodes, d, d)


class _RecordingDynamics:
    """Keeps a copy of each state, after the noise layer that a measurement there would see."""

    def __init__(self, dynamics: Dynamics, config: ReservoirConfig) -> None:
        self.working_set = dynamics.working_set
        self._states: list[FloatArray] = []
        self._dynamics = dynamics
        noise = replace(config.noise, measurement_strength=None)
        self._layers = [
            QubitChannels(noise, range(config.n_qubits), node * config.node_interval, HOST)
            for node in range(1, config.virtual_nodes + 1)
        ]

    def iterate_nodes(self, states: FloatArray, inputs: FloatArray) -> Iterator[FloatArray]:
        nodes = self._dynamics.iterate_nodes(states, inputs)
        for node_states, apply_layer in zip(nodes, self._layers, strict=True):
            self._states.append(node_states.copy())
            apply_layer(self._states[-1])
            yield node_states

    def pop_states(self) -> FloatArray:
        """Return the recorded states as (steps, batch, nodes, d, d)."""
        states = np.reshape(self._states, (-1, len(self._layers), *self._states[0].shape))
        self._states = []
        return states.swapaxes(1, 2)


def iterate_states(
    config: ReservoirConfig, realization: Realization, sequences: Sequences
) -> Iterator[StateBlock]:
    """Yield the states of every step and copy of a reservoir."""
    inputs = config.build_scaling(realization)(sequences.steps)
    user_order = np.argsort(config.qubit_order).tolist()
    exact = replace(config, method="density_matrix", shots=None, device="cpu", dtype="float64")
    config, realization = exact.renumber_qubits(realization)
    observables = Observables(config.labels, config.time, config.virtual_nodes, config.noise)
    for copy in range(config.copies):
        dynamics = _RecordingDynamics(build_dynamics(config, realization, copy, HOST), config)
        simulator = FullStateSimulator(dynamics, config, observables, HOST)
        runner = wrap_runner(simulator, config, realization, copy)
        for is_first, rows in _plan_blocks(sequences, count_block_rows(config)):
            if is_first:
                states = np.tile(runner.initial_state, (rows.shape[1], 1))
            _, states = runner.run_block(states, inputs[rows], None)
            yield StateBlock(rows.ravel(), copy, permute_qubits(dynamics.pop_states(), user_order))


def count_block_rows(config: ReservoirConfig) -> int:
    return max(1, _BLOCK_ENTRIES // (config.virtual_nodes << 2 * config.n_qubits))


def map_states(
    function: StateFunction, blocks: Iterator[StateBlock], config: ReservoirConfig, n_rows: int
) -> GenericArray:
    """Return the function's values, of shape (n_rows, copies, nodes, ...)."""
    dimension = 2**config.n_qubits
    check_memory(
        f"The density matrices of n_qubits={config.n_qubits}",
        8.0 * (8 * config.virtual_nodes + _N_WORKING_MATRICES) * dimension**2,
        "Use fewer qubits or virtual nodes.",
    )
    result = None
    with limit_threads(resolve_n_jobs(config.n_jobs) if count_block_rows(config) == 1 else 1):
        for rows, copy, states in blocks:
            values = function(states.reshape(-1, dimension, dimension))
            if result is None:
                result = _allocate_result(n_rows, config, values)
            result[rows, copy] = values.reshape(len(rows), *result.shape[2:])
    assert result is not None
    return result


def unpack_states(packed: FloatArray) -> ComplexArray:
    return np.asarray((packed + packed.mT) / 2 + 0.5j * (packed - packed.mT))


def _plan_blocks(sequences: Sequences, block_rows: int) -> Iterator[tuple[bool, GenericArray]]:
    """Yield the rows (steps, batch) of sequences of equal length, and whether they start there."""
    for length in np.unique(sequences.lengths):
        starts = sequences.starts[sequences.lengths == length]
        for batch in np.array_split(starts, -(-len(starts) // block_rows)):
            n_steps = block_rows // len(batch)
            for step in range(0, length, n_steps):
                yield not step, np.arange(step, min(step + n_steps, length))[:, None] + batch


def _allocate_result(n_steps: int, config: ReservoirConfig, values: GenericArray) -> GenericArray:
    shape = (n_steps, config.copies, config.virtual_nodes, *values.shape[1:])
    n_bytes = np.prod(shape, dtype=float) * values.itemsize
    check_memory(f"A result of shape {shape}", n_bytes, "Pass fewer steps.")
    return np.empty(shape, values.dtype)
