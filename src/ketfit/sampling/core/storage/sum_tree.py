"""Sampling of an index with probability proportional to its weight, while the weights change."""

from itertools import accumulate

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import kernel
from ketfit._core.simd import prefetch_element, prefetch_row

# Eight sums fill a cache line, and the inner nodes then take a seventh of the leaves' memory.
_ARITY = 8


class SumTree:
    """Each node is the sum of its children. A sample or an update visits one node per level."""

    def __init__(self, size: int) -> None:
        """All weights start at zero: write them to ``weights``, then call ``rebuild_sums``."""
        level_sizes = [-(-size // _ARITY) * _ARITY]
        while level_sizes[-1] > _ARITY:
            level_sizes.append(-(-level_sizes[-1] // _ARITY**2) * _ARITY)
        self._level_starts = np.array([0, *accumulate(level_sizes)])
        self._nodes = np.zeros(self._level_starts[-1])
        self._size = size
        self._alias_table: tuple[FloatArray, IntArray] | None = None

    @property
    def weights(self) -> FloatArray:
        return self._nodes[: self._size]

    @property
    def total(self) -> float:
        return float(sum(self._nodes[-_ARITY:].tolist()))

    def rebuild_sums(self) -> None:
        _rebuild_sums(self._nodes, self._level_starts)
        self._alias_table = None

    def update_weights(self, indices: IntArray, weights: FloatArray) -> None:
        _update_weights(self._nodes, self._level_starts, indices, weights)
        self._alias_table = None

    def find_quantiles(self, fractions: FloatArray) -> IntArray:
        """Return the index at each fraction of the total weight. Sorted fractions are fastest."""
        indices = np.zeros(len(fractions), np.int64)
        _descend_tree(self._nodes, self._level_starts, fractions * self.total, indices)
        return indices

    def sample_indices(self, size: int, rng: np.random.Generator) -> IntArray:
        if 4 * size < self._size:
            return self.find_quantiles(rng.random(size))
        # This many samples amortize an alias table, which needs one lookup for each.
        if self._alias_table is None:
            support = np.flatnonzero(self.weights)
            thresholds = self.weights[support] / self.total * len(support)
            pairs = np.repeat(support, 2)
            _build_alias_table(thresholds, pairs, np.empty_like(support))
            self._alias_table = thresholds, pairs
        indices = np.empty(size, np.int64)
        _sample_alias_table(*self._alias_table, rng.random(size), indices)
        return indices


@kernel
def _sum_children(nodes: FloatArray, level_starts: IntArray, level: int, parent: int) -> None:
    # Recomputing the sum, rather than adding the change, keeps rounding error from accumulating.
    first_child = level_starts[level] + _ARITY * parent
    total = 0.0
    for child in range(_ARITY):
        total += nodes[first_child + child]
    nodes[level_starts[level + 1] + parent] = total


@kernel
def _rebuild_sums(nodes: FloatArray, level_starts: IntArray) -> None:
    for level in range(len(level_starts) - 2):
        for parent in range((level_starts[level + 1] - level_starts[level]) // _ARITY):
            _sum_children(nodes, level_starts, level, parent)


@kernel
def _update_weights(
    nodes: FloatArray, level_starts: IntArray, indices: IntArray, weights: FloatArray
) -> None:
    for k in range(len(indices)):
        node = indices[k]
        nodes[node] = weights[k]
        for level in range(len(level_starts) - 2):
            node //= _ARITY
            _sum_children(nodes, level_starts, level, node)


@kernel
def _descend_tree(
    nodes: FloatArray, level_starts: IntArray, points: FloatArray, indices: IntArray
) -> None:
    prefix_sums = np.zeros(_ARITY)
    # One level at a time, so that the cache misses of different points overlap.
    for level in range(len(level_starts) - 2, -1, -1):
        children = nodes[level_starts[level] : level_starts[level + 1]].reshape(-1, _ARITY)
        for k in range(len(points)):
            upcoming = indices[min(k + 16, len(points) - 1)]
            prefetch_row(children, upcoming, _ARITY - 1)
            prefetch_row(children, upcoming, 0)
            parent = np.uint64(indices[k])
            point = points[k]
            selected = 0
            running_sum = 0.0
            for child in range(_ARITY - 1):
                running_sum += children[parent, child]
                prefix_sums[child + 1] = running_sum
                selected += running_sum <= point
            while selected > 0 and children[parent, selected] == 0:  # an overshoot by rounding
                selected -= 1
            points[k] = point - prefix_sums[selected]
            indices[k] = _ARITY * indices[k] + selected


@kernel
def _build_alias_table(thresholds: FloatArray, pairs: IntArray, stack: IntArray) -> None:
    """Vose's method: slot k gives pairs[2k] with probability thresholds[k], else pairs[2k + 1]."""
    n_small = 0
    first_large = len(thresholds)
    for slot in range(len(thresholds)):
        if thresholds[slot] < 1:
            stack[n_small] = slot
            n_small += 1
        else:
            first_large -= 1
            stack[first_large] = slot
    while n_small > 0 and first_large < len(thresholds):
        small = stack[n_small - 1]
        large = stack[first_large]
        pairs[2 * small + 1] = pairs[2 * large]
        thresholds[large] -= 1 - thresholds[small]
        if thresholds[large] < 1:
            stack[n_small - 1] = large
            first_large += 1
        else:
            n_small -= 1


@kernel
def _sample_alias_table(
    thresholds: FloatArray, pairs: IntArray, uniforms: FloatArray, indices: IntArray
) -> None:
    for k in range(len(uniforms)):
        upcoming = int(uniforms[min(k + 24, len(uniforms) - 1)] * len(thresholds))
        prefetch_element(thresholds, upcoming)
        prefetch_element(pairs, 2 * upcoming)
        point = uniforms[k] * len(thresholds)
        slot = min(int(point), len(thresholds) - 1)
        indices[k] = pairs[np.uint64(2 * slot + (point - slot >= thresholds[np.uint64(slot)]))]
