"""Quantum jumps: the effect on one pure state of noise, and of discarding the input qubits.

Each qubit's Kraus operators are |0><1|, |1><0|, a diagonal D, and Z D. Every K†K is diagonal, so
the operators of all qubits are sampled exactly by sampling one basis state from |psi|², and then
each qubit's operator given its bit. An input qubit is measured, and its outcome is discarded.
"""

from collections.abc import Iterable

import numpy as np

from ketfit._core.arrays import Array, Backend, BoolArray, FloatArray, GenericArray
from ketfit.reservoir.core.encodings import compute_tensor_product
from ketfit.reservoir.core.noise import Noise


class JumpSampler:
    """The channels of ``qubits`` over ``time``, on states that hold only those, lowest first."""

    def __init__(self, noise: Noise, qubits: Iterable[int], time: float, backend: Backend) -> None:
        self._backend = backend
        superoperators = np.reshape(
            [noise.compute_superoperator(qubit, time) for qubit in qubits], (-1, 4, 4)
        )
        self._qubits = np.arange(len(superoperators))
        self.is_noisy = bool((superoperators != np.eye(4)).any())
        self._flip_probabilities = superoperators[:, [3, 0], [0, 3]].clip(0, 1)  # from 0 and 1
        diagonals = np.sqrt(1 - self._flip_probabilities)
        # D alone leaves this much coherence, and Z removes the excess.
        coherences = np.maximum(diagonals.prod(axis=1), 1e-300)
        self._phase_flip_probabilities = (1 - superoperators[:, 1, 1] / coherences) / 2
        self._weights = None  # D of all qubits, repeated for the real and imaginary parts
        if (diagonals[:, 0] != diagonals[:, 1]).any():
            weights = compute_tensor_product(diagonals / diagonals[:, :1])
            self._weights = backend.to_device(np.repeat(weights, 2))

    def __call__(self, states: Array, variates: FloatArray) -> None:
        """Update states (batch, 2^n), given (batch, 1 + n) uniform variates. Norms can fall.

        Most variates exclude a jump whatever the bit, and then no basis state is needed.
        """
        qubit_variates = variates[:, 1:]
        outcomes = np.zeros(len(variates), int)
        may_flip = (qubit_variates < self._flip_probabilities.max(axis=1)).any()
        if may_flip or (1 - qubit_variates < self._phase_flip_probabilities).any():
            outcomes = sample_basis_states(states, variates[:, 0], self._backend)
        self.apply_operators(states, outcomes, qubit_variates)
        if may_flip:
            normalize_states(states, self._backend)

    def apply_operators(self, states: Array, outcomes: GenericArray, variates: FloatArray) -> None:
        """Apply the operator that each qubit's variate selects, given its bit in ``outcomes``."""
        bits = outcomes[:, None] >> self._qubits & 1
        flip_probabilities = self._flip_probabilities[self._qubits, bits]
        flips = variates < flip_probabilities
        phase_flips = 1 - variates < (1 - flip_probabilities) * self._phase_flip_probabilities
        for qubit in np.flatnonzero((flips | phase_flips).any(axis=0)).tolist():
            by_bit = self._backend.xp.reshape(states, (len(outcomes), -1, 2, 2**qubit))
            for rows in self._select_rows(phase_flips[:, qubit]):
                by_bit[rows, :, 1, :] *= -1
            for bit in range(2):
                for rows in self._select_rows(flips[:, qubit] & (bits[:, qubit] == bit)):
                    by_bit[rows, :, 1 - bit, :] = by_bit[rows, :, bit, :]
                    by_bit[rows, :, bit, :] = 0
        # On a flipped qubit, which is in a basis state, D changes only the norm.
        if self._weights is not None:
            components = self._backend.view_as_real(states)
            components *= self._weights

    def _select_rows(self, mask: BoolArray) -> list[Array]:
        """Return the index of the rows in ``mask``, if any. That of a single row gives a view."""
        rows = np.flatnonzero(mask)
        if len(rows) <= 1:
            return list(map(int, rows))
        return [self._backend.xp.asarray(rows, device=self._backend.device)]


class MemorySampler:
    """Maps states (batch, 2^n) to states of the memory, given (batch, 1 + n) uniform variates."""

    def __init__(
        self, noise: Noise, time: float, n_qubits: int, n_replaced: int, backend: Backend
    ) -> None:
        self._backend = backend
        self._n_replaced = n_replaced
        self._jumps = JumpSampler(noise, range(n_replaced, n_qubits), time, backend)

    def __call__(self, states: Array, variates: FloatArray) -> Array:
        backend = self._backend
        xp = backend.xp
        n_replaced = self._n_replaced
        if self._jumps.is_noisy:
            outcomes = sample_basis_states(states, variates[:, 0], backend)
        elif n_replaced:
            outcomes = self._sample_input_bits(states, variates[:, 0])
        else:
            return states
        by_input = xp.reshape(states, (len(outcomes), -1, 2**n_replaced))
        memory = backend.view_as_complex(backend.empty(len(outcomes), 2 * by_input.shape[1]))
        memory[...] = _select_per_row(by_input.mT, outcomes % 2**n_replaced, backend)
        if self._jumps.is_noisy:
            self._jumps.apply_operators(
                memory, outcomes >> n_replaced, variates[:, 1 + n_replaced :]
            )
        normalize_states(memory, backend)
        return memory

    def _sample_input_bits(self, states: Array, variates: FloatArray) -> GenericArray:
        backend = self._backend
        squares = backend.view_as_real(states) ** 2
        by_outcome = backend.xp.reshape(squares, (len(variates), -1, 2 << self._n_replaced))
        # A matrix product sums a long axis far faster than sum does.
        marginals = backend.to_device(np.ones(by_outcome.shape[1])) @ by_outcome
        return _invert_distributions(backend.to_host(marginals), variates)[0] // 2


def normalize_states(states: Array, backend: Backend) -> None:
    components = backend.view_as_real(states)
    components *= backend.xp.vecdot(components, components)[:, None] ** -0.5


def sample_basis_states(states: Array, variates: FloatArray, backend: Backend) -> GenericArray:
    """Return a basis state from each state's distribution: the high bits first, then the low."""
    size = 2 ** (states.shape[1].bit_length() // 2)
    blocks = backend.xp.reshape(backend.view_as_real(states), (len(variates), -1, 2 * size))
    high, residuals = _invert_distributions(
        backend.to_host(backend.xp.vecdot(blocks, blocks)), variates
    )
    squares = backend.to_host(_select_per_row(blocks, high, backend) ** 2)
    return np.asarray(high * size + _invert_distributions(squares, residuals)[0] // 2)


def _select_per_row(values: Array, indices: GenericArray, backend: Backend) -> Array:
    """Return ``values[k, indices[k]]`` for every k."""
    xp = backend.xp
    rows = xp.arange(len(indices), device=backend.device)
    return values[rows, xp.asarray(indices, device=backend.device), ...]


def _invert_distributions(
    weights: FloatArray, variates: FloatArray
) -> tuple[GenericArray, FloatArray]:
    """Return the index at each row's quantile, and the quantile within that index's weight."""
    cumulative = np.cumulative_sum(weights, axis=1, dtype=np.float64, include_initial=True)
    totals = cumulative[:, -1]
    quantiles = np.minimum(variates * totals, np.nextafter(totals, 0))
    indices = np.count_nonzero(cumulative[:, 1:] <= quantiles[:, None], axis=1)
    rows = np.arange(len(indices))
    return indices, (quantiles - cumulative[rows, indices]) / weights[rows, indices]
