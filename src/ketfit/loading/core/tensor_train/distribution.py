"""The measurements of a state whose amplitudes are a tensor train with one core per qubit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ketfit._core.arrays import ComplexArray, FloatArray, IntArray
from ketfit._core.memory import check_memory
from ketfit.loading.core.registers import compute_offsets
from ketfit.loading.core.tensor_train.train import (
    Cores,
    compute_entries,
    compute_marginal,
    compute_state,
    merge_cores,
)

_CHUNK_ROWS = 4096
_CHUNK_ENTRIES = 2**21
# Limits on ``compute_product_means``: multiplications per product, and entries per register.
_MAX_PRODUCT_WORK = 2e8
_MAX_REGISTER_ENTRIES = 2**24
_BELOW_ONE = 1 - 2**-53


@dataclass(frozen=True)
class TrainDistribution:
    """A ``RegisterDistribution`` of squared amplitudes.

    ``cores`` are orthogonalized, and belong to the qubits ``sites``, in decreasing order. Every
    other qubit is in the state |+>, so it is uniform and independent.
    """

    qubits: tuple[int, ...]
    sites: IntArray
    cores: Cores

    @classmethod
    def from_cores(cls, qubits: tuple[int, ...], cores: Cores) -> TrainDistribution:
        """Create a distribution with a core for every qubit."""
        return cls(qubits, np.arange(len(cores))[::-1].copy(), cores)

    @property
    def uniform_count(self) -> int:
        return len(self.qubits)

    def sample_indices(self, uniforms: FloatArray) -> IntArray:
        indices = np.zeros(uniforms.shape, np.int64)
        for start in range(0, len(uniforms), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            self._sample_chunk(uniforms[chunk], indices[chunk])
        return indices

    def compute_amplitudes(self, indices: IntArray) -> FloatArray:
        variables = np.repeat(np.arange(len(self.qubits)), self.qubits)[self.sites]
        shifts = self.sites - compute_offsets(self.qubits)[variables]
        amplitudes = np.empty(len(indices))
        for start in range(0, len(indices), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            bits = (indices[chunk, variables] >> shifts) & 1
            amplitudes[chunk] = compute_entries(self.cores, bits)
        return np.asarray(amplitudes * 0.5 ** ((sum(self.qubits) - len(self.sites)) / 2))

    def compute_log_probabilities(self, indices: IntArray) -> FloatArray:
        with np.errstate(divide="ignore"):
            return np.asarray(2 * np.log(np.abs(self.compute_amplitudes(indices))))

    def compute_probabilities(self, n_dropped_qubits: int = 0) -> FloatArray:
        return self.compute_marginal(range(n_dropped_qubits, sum(self.qubits)))

    def compute_marginal(self, kept_qubits: Sequence[int]) -> FloatArray:
        """Return the dense distribution of ``kept_qubits``, which are in increasing order."""
        n_kept = len(kept_qubits)
        subject = f"A probability for each basis state of {n_kept} qubits"
        check_memory(subject, 16 * 2.0**n_kept, "Use sample or expectation instead.")
        marginal = compute_marginal(self.cores, [site in kept_qubits for site in self.sites])
        marginal *= len(marginal) / 2**n_kept
        return self._insert_uniform_qubits(marginal, kept_qubits)

    def compute_state(self) -> FloatArray:
        """Return the dense vector of amplitudes."""
        n_qubits = sum(self.qubits)
        state = compute_state(self.cores) * 0.5 ** ((n_qubits - len(self.sites)) / 2)
        return self._insert_uniform_qubits(state, range(n_qubits))

    def compute_product_means(self, factors: Sequence[ComplexArray]) -> ComplexArray | None:
        n_products = factors[0].shape[1]
        registers = []
        rank = 1
        work = 0
        for factor, qubits in zip(factors[::-1], self._list_register_qubits()[::-1], strict=True):
            cores = [np.eye(rank)[:, None], *(c for c in map(self._get_core, qubits) if c.size)]
            max_rank = max(core.shape[2] for core in cores)
            n_entries = 2 ** (len(cores) - 1) * rank * max_rank
            next_rank = cores[-1].shape[2]
            work += 2 ** (len(cores) - 1) * rank * next_rank * (rank + next_rank)
            if work > _MAX_PRODUCT_WORK or n_entries > _MAX_REGISTER_ENTRIES:
                return None
            uniform_axes = tuple(i for i, qubit in enumerate(qubits) if qubit not in self.sites)
            means = factor.reshape(*[2] * len(qubits), n_products).mean(axis=uniform_axes)
            registers.append((merge_cores(cores), means.reshape(-1, n_products)))
            rank = next_rank
        result = np.empty(n_products, np.complex128)
        chunk_size = max(1, _CHUNK_ENTRIES // max(core.size for core, _ in registers))
        for start in range(0, n_products, chunk_size):
            chunk = slice(start, start + chunk_size)
            result[chunk] = _contract_products([(core, f[:, chunk]) for core, f in registers])
        return result

    def _insert_uniform_qubits(self, values: FloatArray, qubits: Sequence[int]) -> FloatArray:
        if len(values) == 2 ** len(qubits):
            return values
        shape = [2 if qubit in self.sites else 1 for qubit in reversed(qubits)]
        return np.broadcast_to(values.reshape(shape), [2] * len(qubits)).flatten()

    def _list_register_qubits(self) -> list[range]:
        """Return the qubits of each register, most significant first."""
        offsets = compute_offsets(self.qubits).tolist()
        return [range(low, low + n)[::-1] for low, n in zip(offsets, self.qubits, strict=True)]

    def _get_core(self, qubit: int) -> FloatArray:
        """Return the core of ``qubit``, or an empty array if it is uniform."""
        matches = np.flatnonzero(self.sites == qubit)
        return self.cores[matches[0]] if len(matches) else np.empty(0)

    def _sample_chunk(self, uniforms: FloatArray, indices: IntArray) -> None:
        """Invert each variable's cumulative distribution, given the later variables."""
        rows = 2 * np.arange(len(uniforms))
        vectors = np.ones((len(uniforms), 1))
        for variable, qubits in reversed(list(enumerate(self._list_register_qubits()))):
            levels = np.minimum(uniforms[:, variable], _BELOW_ONE)
            for core in map(self._get_core, qubits):
                thresholds = np.full(len(levels), 0.5)
                if core.size:
                    branches = (vectors @ core.reshape(len(core), -1)).reshape(-1, core.shape[2])
                    weights = np.einsum("ij,ij->i", branches, branches)
                    thresholds = weights[::2] / (weights[::2] + weights[1::2])
                bits = levels >= thresholds
                widths = np.where(bits, 1 - thresholds, thresholds)
                levels = np.minimum((levels - bits * thresholds) / widths, _BELOW_ONE)
                indices[:, variable] = 2 * indices[:, variable] + bits
                if core.size:
                    vectors = branches.take(rows + bits, axis=0)
                    vectors /= np.sqrt(weights[rows + bits])[:, None]


def concatenate_trains(trains: Sequence[TrainDistribution]) -> TrainDistribution:
    """Return the joint distribution of independent ones. The first takes the lowest qubits."""
    offsets = compute_offsets([sum(train.qubits) for train in trains])
    sites = [train.sites + offset for train, offset in zip(trains, offsets, strict=True)]
    return TrainDistribution(
        tuple(count for train in trains for count in train.qubits),
        np.concatenate(sites[::-1]),
        [core for train in reversed(trains) for core in train.cores],
    )


def _contract_products(registers: Sequence[tuple[FloatArray, ComplexArray]]) -> ComplexArray:
    """Apply E <- sum_x factor[x] A_x^T E A_x for each register's core A and factor."""
    environments = np.ones((1, 1, registers[0][1].shape[1]), np.complex128)
    for core, factor in registers:
        rank, size, next_rank = core.shape
        # The products are the last axis, so that complex numbers can be viewed as pairs of floats.
        half = core.reshape(rank, -1).T @ environments.view(np.float64)
        weighted = half.view(np.complex128).reshape(rank, size, next_rank, -1) * factor[:, None]
        rows = np.ascontiguousarray(weighted).view(np.float64).reshape(rank * size, -1)
        full = core.reshape(-1, next_rank).T @ rows
        environments = full.view(np.complex128).reshape(next_rank, next_rank, -1)
    return np.asarray(environments[0, 0])
