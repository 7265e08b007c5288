"""Fill a table with the observables evolved to the start of a step: the Heisenberg picture.

With W the unitary restricted to one frame component and one block, an entry is W† O W, packed. The
``columns`` of a unitary are those of ``Layout.split_columns``, in the basis where O is diagonal.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ketfit._core.arrays import Backend, ComplexArray, FloatArray, IntArray
from ketfit.reservoir.core.density_matrix.layout import Layout
from ketfit.reservoir.core.density_matrix.propagator import list_sectors
from ketfit.reservoir.core.density_matrix.sampler import OutcomeSampler
from ketfit.reservoir.core.observables import Observables
from ketfit.reservoir.core.paulis import list_support

# The qubits that a group of observables acts on, and the indices of those observables.
type _Group = tuple[set[int], list[int]]

_MAX_GROUP_QUBITS = 5
_MAX_HOST_TILE_SIZE = 64
_MAX_GPU_TILE_SIZE = 256


def evolve_projectors(all_columns: Iterable[ComplexArray], layout: Layout) -> FloatArray:
    """Return W† |j><j| W, packed, as (components, nodes and settings, outcomes j, state)."""
    columns = np.stack(list(all_columns), axis=1)
    isometries = np.tensordot(layout.encoding.frame, columns, 1).swapaxes(2, 3)
    p = isometries.real
    q = isometries.imag
    projectors = np.stack([p, q], axis=-1) @ np.stack([p + q, q - p], axis=-2)
    return np.asarray(projectors.reshape(*projectors.shape[:3], -1))


def sum_projectors(
    projectors: FloatArray, observables: Observables, sampler: OutcomeSampler
) -> FloatArray:
    """Return the table of ``evolve_observables`` in a few array calls, for a small reservoir."""
    n_settings = len(observables.settings)
    n_components, n_distributions, _, state_size = projectors.shape
    table = np.empty((n_components, observables.n_nodes, len(observables.labels), state_size))
    for start, setting in enumerate(observables.settings):
        indices = range(start, n_distributions, n_settings)
        values = np.array([sampler.compute_noisy_values(index) for index in indices])
        table[:, :, setting.observables] = values @ projectors[:, start::n_settings]
    return table.reshape(n_components, -1, state_size)


def evolve_observables(
    table: FloatArray,
    all_columns: Iterable[ComplexArray],
    observables: Observables,
    sampler: OutcomeSampler,
    layout: Layout,
    backend: Backend,
) -> None:
    """Fill ``table`` (components, features, state) from the columns of each node and setting."""
    n_blocks, dimension = layout.sectors.shape
    table = table.reshape(*table.shape[:2], n_blocks, dimension, dimension, copy=False)
    frame = layout.encoding.frame
    sectors = list_sectors(2**observables.n_qubits, split_by_parity=True)
    groups = [
        group_observables(observables.get_setting_labels(index))
        for index in range(len(observables.settings))
    ]
    for index, columns in enumerate(all_columns):
        node, setting_index = divmod(index, len(observables.settings))
        values = sampler.compute_noisy_values(index)
        members = np.array(observables.settings[setting_index].observables)
        features = node * len(observables.labels) + members
        isometries = np.tensordot(frame, columns, 1)
        for component, block in np.ndindex(isometries.shape[:2]):
            isometry = isometries[component, block]
            is_reached = isometry.any(axis=1)[sectors].any(axis=1)  # parity excludes half
            outcomes = sectors[is_reached].ravel()
            for group, row, column, tiles in iterate_tiles(
                isometry[outcomes], outcomes, values, groups[setting_index], backend
            ):
                size = tiles.shape[-1]
                target = table[component, :, block, row : row + size, column : column + size]
                target[features[group]] = tiles


def group_observables(labels: Sequence[str]) -> list[_Group]:
    """Assign each label to the first group that then acts on few qubits. Long labels share one."""
    max_qubits = min(_MAX_GROUP_QUBITS, (len(labels[0]) + 1) // 2)
    groups: list[_Group] = []
    for index, label in enumerate(labels):
        support = set(list_support(label))
        for qubits, members in groups:
            if len(qubits | support) <= max_qubits or min(len(qubits), len(support)) > max_qubits:
                qubits |= support
                members.append(index)
                break
        else:
            groups.append((support, [index]))
    return groups


def iterate_tiles(
    isometry: ComplexArray,
    outcomes: IntArray,
    values: FloatArray,
    groups: Sequence[_Group],
    backend: Backend,
) -> Iterator[tuple[list[int], int, int, FloatArray]]:
    """Yield W† diag(v) W for each row v of ``values``, in tiles that fit the cache.

    Each item has the indices of some v, a first row and column, and their square tiles, none of
    which spans the middle of a matrix. The rows of W are ``outcomes``. A group's values depend on
    its qubits alone, so the projectors on the states of those qubits are evolved, which together
    cost as much as one observable.
    """
    backend = replace(backend, dtype="float64")
    xp = backend.xp
    (matmul,) = backend.get_inplace_functions("matmul")
    dimension = isometry.shape[1]
    max_size = _MAX_HOST_TILE_SIZE if backend.on_host else _MAX_GPU_TILE_SIZE
    size = max(1, min(dimension // 2, max_size))
    by_tile = isometry.reshape(len(outcomes), -1, size).swapaxes(0, 1)
    # [P, Q] and [P + Q, Q - P] for W = P + iQ, as (2, tiles, outcomes, 2, size).
    factors = np.empty((2, *by_tile.shape[:2], 2, size))
    p, q = np.moveaxis(factors[0], 2, 0)
    p[...] = by_tile.real
    q[...] = by_tile.imag
    np.add(p, q, factors[1, :, :, 0])
    np.subtract(q, p, factors[1, :, :, 1])
    for qubits, members in groups:
        keys = outcomes & sum(1 << qubit for qubit in qubits)
        order = np.argsort(keys, stable=True).reshape(len(np.unique(keys)), -1)
        by_projector = factors.take(order, axis=2).reshape(2, len(by_tile), len(order), -1, size)
        left, right = map(backend.to_device, by_projector)
        weights = backend.to_device(values[members][:, outcomes[order[:, 0]]])
        projectors = backend.empty(len(order), size, size)
        for row, column in np.ndindex(len(by_tile), len(by_tile)):
            matmul(left[row, ...].mT, right[column, ...], projectors)
            tiles = backend.to_host(weights @ xp.reshape(projectors, (len(order), -1)))
            yield members, row * size, column * size, tiles.reshape(-1, size, size)
