"""The features of independent rows: state vectors, or density matrices if there is dissipation."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ketfit._core.arrays import HOST, FloatArray, GenericArray
from ketfit._core.memory import check_memory
from ketfit._core.parallel.threads import limit_threads, map_threads, resolve_n_jobs
from ketfit._core.rng import create_rng
from ketfit._core.simd import SIMD_WIDTH
from ketfit.reservoir.core.config import ReservoirConfig
from ketfit.reservoir.core.density_matrix.sampler import OutcomeSampler
from ketfit.reservoir.core.diagnostics.recording import StateBlock, count_block_rows
from ketfit.reservoir.core.extreme_learning.encoding import prepare_states
from ketfit.reservoir.core.extreme_learning.evolution import SeriesEvolution, TabulatedEvolution
from ketfit.reservoir.core.extreme_learning.kernels import square_magnitudes
from ketfit.reservoir.core.feature_map import SHOT_STREAM
from ketfit.reservoir.core.full_state.states import compute_probabilities
from ketfit.reservoir.core.hamiltonians import Hamiltonian, scale_hamiltonian
from ketfit.reservoir.core.lindblad import dynamics as lindblad
from ketfit.reservoir.core.observables import Observables
from ketfit.reservoir.core.paulis import rotate_to_basis

# Maps initial states and the drive's inputs to probabilities (rows, nodes, settings, outcomes).
type _Measurement = Callable[[GenericArray, FloatArray], FloatArray]

_BATCH_AMPLITUDES = 2**17
_MAX_BATCH_ROWS = 4096
_MAX_TABLE_BYTES = 2**28
# A sampler takes other branches at p = 0 and p = 1/2, so it must not see the rounding errors,
# which depend on the other rows of a batch.
_PROBABILITY_GRID = 2.0**-32


class RowSimulator:
    """``config`` gives the evolution and the measurement, and ``encoding`` the initial state."""

    def __init__(
        self, config: ReservoirConfig, encoding: str, hamiltonians: list[Hamiltonian], seed: int
    ) -> None:
        check_simulation_memory(config, hamiltonians[0])
        self._config = config
        self._encoding = encoding
        self._hamiltonians = hamiltonians
        self._seed = seed
        self._observables = Observables(
            config.labels, config.time, config.virtual_nodes, config.noise
        )
        self._sampler = OutcomeSampler(self._observables, config.shots)

    def compute_features(self, inputs: FloatArray, rows: FloatArray) -> FloatArray:
        """Return the features of ``inputs``. Each of the raw ``rows`` seeds its own shots."""
        config = self._config
        width = config.n_features_per_copy
        check_memory(
            f"A result of {len(inputs):,} rows by {config.copies * width:,} features",
            8 * len(inputs) * config.copies * width,
            "Transform the rows in chunks, or use fewer features.",
        )
        features = np.empty((len(inputs), config.copies, width))
        batch_size = _get_batch_size(config)
        n_channels = len(config.encoder.drive_operators)
        # A series is as long as its batch's largest input needs, so similar rows go together.
        order = np.argsort(np.abs(inputs[:, :n_channels]).sum(axis=1), kind="stable")
        batches = np.split(order, range(batch_size, len(order), batch_size))

        def run_batch(indices: GenericArray) -> None:
            states = prepare_states(self._encoding, inputs[indices], config.n_qubits)
            probabilities = np.stack(
                [measure(states, inputs[indices, :n_channels]) for measure in measurements], axis=1
            ).reshape(len(indices), config.copies, -1)
            if config.shots is None:
                by_copy = probabilities.reshape(-1, probabilities.shape[2])
                expectations = self._sampler.compute_expectations(by_copy)
                features[indices] = expectations.reshape(len(indices), config.copies, width)
                return
            probabilities = np.rint(probabilities / _PROBABILITY_GRID) * _PROBABILITY_GRID
            for index, values in zip(indices, probabilities, strict=True):
                rng = create_rng(self._seed, SHOT_STREAM, _hash_row(rows[index]))
                features[index] = self._sampler(values, rng)

        n_threads = min(resolve_n_jobs(config.n_jobs), len(batches))
        with limit_threads(1):
            measurements = self._select_measurements(len(inputs))
            map_threads(run_batch, batches, n_threads)
        return features.reshape(len(inputs), -1)

    def iterate_states(self, inputs: FloatArray) -> Iterator[StateBlock]:
        """Yield the density matrices of every row and copy."""
        config = self._config
        n_channels = len(config.encoder.drive_operators)
        size = count_block_rows(config)
        dimension = 2**config.n_qubits
        for rows in np.split(np.arange(len(inputs)), range(size, len(inputs), size)):
            states = prepare_states(self._encoding, inputs[rows], config.n_qubits)
            arguments = (states, inputs[rows, :n_channels])
            for copy, hamiltonian in enumerate(self._hamiltonians):
                if config.is_open:
                    packed = np.empty((len(rows), config.virtual_nodes, dimension, dimension))
                    for batch, node, values in self._iterate_open_nodes(hamiltonian, *arguments):
                        packed[batch, node] = values
                else:
                    packed = _pack_projectors(self._series[copy].evolve_states(*arguments))
                yield StateBlock(rows, copy, packed)

    def _select_measurements(self, n_rows: int) -> list[_Measurement]:
        config = self._config
        if config.is_open:
            return [partial(self._measure_open, hamiltonian) for hamiltonian in self._hamiltonians]
        is_tabulated = (
            not config.encoder.drives_hamiltonian
            and 16 * config.copies * config.virtual_nodes * 4**config.n_qubits <= _MAX_TABLE_BYTES
            and self._series[0].is_table_faster(n_rows)
        )
        evolutions = self._tables if is_tabulated else self._series
        return [partial(self._measure_pure, evolution) for evolution in evolutions]

    @cached_property
    def _series(self) -> list[SeriesEvolution]:
        config = self._config
        drives = config.encoder.drive_operators
        return [
            SeriesEvolution([hamiltonian, *drives], config.node_interval, config.virtual_nodes)
            for hamiltonian in self._hamiltonians
        ]

    @cached_property
    def _tables(self) -> list[TabulatedEvolution]:
        return list(map(TabulatedEvolution, self._series))

    def _measure_pure(
        self,
        evolution: SeriesEvolution | TabulatedEvolution,
        states: GenericArray,
        inputs: FloatArray,
    ) -> FloatArray:
        evolved = evolution.evolve_states(states, inputs)
        columns = evolved.reshape(-1, states.shape[1]).T
        settings = self._observables.settings
        probabilities = np.empty((len(settings), *columns.T.shape))
        for index, (basis, _) in enumerate(settings):
            amplitudes = np.ascontiguousarray(rotate_to_basis(columns, basis).T)
            square_magnitudes(amplitudes, probabilities[index])
        return probabilities.swapaxes(0, 1).reshape(*evolved.shape[:2], len(settings), -1)

    def _measure_open(
        self, hamiltonian: Hamiltonian, states: GenericArray, inputs: FloatArray
    ) -> FloatArray:
        bases = [basis for basis, _ in self._observables.settings]
        shape = (len(states), self._config.virtual_nodes, len(bases), states.shape[1])
        probabilities = np.empty(shape)
        for rows, node, packed in self._iterate_open_nodes(hamiltonian, states, inputs):
            for index, basis in enumerate(bases):
                probabilities[rows, node, index] = compute_probabilities(packed, basis, HOST)
        return probabilities

    def _iterate_open_nodes(
        self, hamiltonian: Hamiltonian, states: GenericArray, inputs: FloatArray
    ) -> Iterator[tuple[slice, int, FloatArray]]:
        """Yield some rows, a node, and their packed density matrices there."""
        config = self._config
        if config.encoder.drives_hamiltonian:  # the dynamics require inputs in [-1, 1]
            limits = np.maximum(np.abs(inputs).max(axis=0), 1e-100)
            drive = map(scale_hamiltonian, config.encoder.drive_operators, limits, strict=True)
            config = replace(config, drive=list(drive))
            inputs = inputs / limits
        dynamics = lindblad.LindbladDynamics(config, hamiltonian, HOST)
        size = max(1, HOST.get_batch_bytes() // (8 * dynamics.working_set))
        for start in range(0, len(states), size):
            rows = slice(start, start + size)
            nodes = dynamics.iterate_nodes(_pack_projectors(states[rows]), inputs[rows])
            for node, packed in enumerate(nodes):
                yield rows, node, packed


def _pack_projectors(states: GenericArray) -> FloatArray:
    matrices = states[..., :, None] * states[..., None, :].conj()
    return np.asarray(matrices.real + matrices.imag)


def check_simulation_memory(config: ReservoirConfig, hamiltonian: Hamiltonian | None) -> None:
    """Reject a size that does not fit. None stands for a Hamiltonian that is not yet sampled."""
    n_qubits = config.n_qubits
    n_threads = resolve_n_jobs(config.n_jobs)
    n_terms = len(hamiltonian) if isinstance(hamiltonian, list) else n_qubits
    # For each amplitude: the sparse matrices, the observables' values, and each thread's batch.
    matrix_bytes = n_terms * (100 + 40 * config.copies) + 16 * len(config.labels)
    batch_bytes = _get_batch_size(config) * (config.virtual_nodes * (64 + 16 * config.copies) + 160)
    n_bytes = 2.0**n_qubits * (matrix_bytes + n_threads * batch_bytes)
    if config.is_open:
        n_bytes += n_threads * lindblad.estimate_peak_bytes(config, n_qubits)
    representation = "density matrices" if config.is_open else "state vectors"
    check_memory(
        f"n_qubits={n_qubits} with copies={config.copies}, as {representation},",
        n_bytes,
        "Use fewer qubits. Columns that outnumber them are reduced to principal components.",
    )


def _get_batch_size(config: ReservoirConfig) -> int:
    """Return a multiple of the SIMD width. It is independent of n_jobs, and so are the results."""
    n_rows = _BATCH_AMPLITUDES / (config.virtual_nodes * 2**config.n_qubits)
    if config.is_open:
        n_rows /= 2 ** (config.n_qubits / 2)
    return SIMD_WIDTH * math.ceil(min(n_rows, _MAX_BATCH_ROWS) / SIMD_WIDTH)


def _hash_row(row: FloatArray) -> int:
    """Adding zero converts -0.0 to 0.0."""
    return int.from_bytes(hashlib.blake2b((row + 0.0).tobytes(), digest_size=8).digest())
