"""Tensor products, outcome probabilities and partial traces of packed states (batch, d, d)."""

import math

import numpy as np

from ketfit._core.arrays import HOST, Array, Backend
from ketfit.reservoir.core.full_state.kernels import multiply_kronecker, sum_partial_trace

# Below this dimension, array calls take less time than loading a kernel does.
_MIN_COMPILED_DIMENSION = 64


def append_lowest_qubits(
    memory: Array, injected: Array, backend: Backend, out: Array | None = None
) -> Array:
    """Return the product of flattened states with real density matrices (batch, size, size)."""
    (multiply,) = backend.get_inplace_functions("multiply")
    batch_size, size, _ = injected.shape
    dimension = math.isqrt(memory.shape[1])
    matrices = backend.xp.reshape(memory, (batch_size, dimension, dimension))
    product = backend.empty(batch_size, dimension * size, dimension * size) if out is None else out
    if backend == HOST and dimension * size >= _MIN_COMPILED_DIMENSION:
        multiply_kronecker(np.ascontiguousarray(matrices), injected, product)
        return product
    for row, column in np.ndindex(size, size):
        multiply(
            injected[:, row, column, None, None], matrices, product[:, row::size, column::size]
        )
    return product


def compute_probabilities(states: Array, basis: str, backend: Backend) -> Array:
    """Return the probability of each outcome in ``basis``, of shape (batch, d).

    Each qubit's row and column bits are contracted in turn, which halves the entries: with I and
    its Pauli matrix, or for Z with both projectors. Y is i times a real matrix, so all are real.
    """
    xp = backend.xp
    add, subtract = backend.get_inplace_functions("add", "subtract")
    batch_size, dimension, _ = states.shape
    rotated = basis.rstrip("IZ")
    size = dimension >> len(rotated)
    n_blocks = dimension // size
    # The remaining qubits are measured along Z, so only their diagonal is needed.
    blocks = xp.reshape(states, (batch_size, n_blocks, size, n_blocks, size))
    values = xp.linalg.diagonal(xp.permute_dims(blocks, (0, 1, 3, 2, 4)))
    if not rotated:
        return xp.reshape(values, (batch_size, dimension))
    for letter in rotated:
        n_blocks //= 2
        pairs = xp.reshape(values, (-1, 2, n_blocks, 2, n_blocks * size))
        values = backend.empty(pairs.shape[0], 2, n_blocks, n_blocks * size)
        if letter in "XY":
            add(pairs[:, 0, :, 0, :], pairs[:, 1, :, 1, :], values[:, 0, ...])
            combine = add if letter == "X" else subtract
            combine(pairs[:, 1, :, 0, :], pairs[:, 0, :, 1, :], values[:, 1, ...])
        else:
            values[:, 0, ...] = pairs[:, 0, :, 0, :]
            values[:, 1, ...] = pairs[:, 1, :, 1, :]
    # A string with k letters Y is packed as Re i^k + Im i^k times its real matrix.
    y_mask = int("".join("01"[letter == "Y"] for letter in basis), 2)
    signs = 1.0 - (np.bitwise_count(np.arange(dimension) & y_mask) & 2)
    values = xp.reshape(values, (batch_size, dimension)) * backend.to_device(signs)
    to_outcomes = backend.to_device(np.array([[0.5, 0.5], [0.5, -0.5]]))
    for position, letter in enumerate(rotated):
        if letter in "XY":
            values = to_outcomes @ xp.reshape(values, (-1, 2, dimension >> position + 1))
    return xp.reshape(values, (batch_size, dimension))


def trace_lowest_qubits(states: Array, n_traced: int, backend: Backend) -> Array:
    """Return the state of the other qubits as a new array, with one flattened matrix per row."""
    xp = backend.xp
    batch_size, dimension, _ = states.shape
    size = 2**n_traced
    reduced = backend.empty(batch_size, dimension // size, dimension // size)
    if backend == HOST and n_traced and dimension >= _MIN_COMPILED_DIMENSION:
        sum_partial_trace(states, reduced)
    else:
        reduced[...] = states[:, ::size, ::size]
        for index in range(1, size):
            reduced += states[:, index::size, index::size]
    return xp.reshape(reduced, (batch_size, -1))
