"""Probabilities, forecasts and samples from a context tree.

``start`` is the index in ``codes`` at which the current sequence begins. ``cache`` is a
direct-mapped table of (key, result) for the binary searches.
"""

from collections.abc import Callable

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import inline_no_refcount_kernel, no_refcount_kernel
from ketfit._core.memory import check_memory
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.core.ngram.tree import ContextTree, find_unique_keys

_MAX_CACHE_SLOTS = 2**16
_HASH_MULTIPLIER = 0x4F1BBCDCBFA53E0B


def compute_probabilities(tree: ContextTree, data: EncodedSequences) -> FloatArray:
    """Return the probability of each step's symbol, given the preceding steps."""
    probabilities = np.empty(len(data.codes))
    _fill_probabilities(
        tree, data.codes, data.lengths, _create_cache(len(data.codes)), probabilities
    )
    return probabilities


def create_predictor(tree: ContextTree, data: EncodedSequences) -> Callable[[slice], FloatArray]:
    """Return a function from a slice of steps to their distributions, of shape (steps, symbols)."""
    positions = np.arange(len(data.codes))
    starts = np.repeat(data.starts, data.lengths)
    cache = _create_cache(len(data.codes))
    return lambda steps: _compute_distributions(
        tree, data.codes, positions[steps], starts[steps], cache
    )


def sample_codes(tree: ContextTree, shape: tuple[int, int], rng: np.random.Generator) -> IntArray:
    codes = np.empty(shape, np.int32)
    _fill_samples(
        tree, rng.random(shape), _create_cache(codes.size), np.empty(tree.n_symbols), codes
    )
    return codes


def forecast_distributions(tree: ContextTree, codes: IntArray, n_steps: int) -> FloatArray:
    """Sum over all continuations of ``codes``, merging those that end in the same context."""
    n_symbols = tree.n_symbols
    forecast = np.empty((n_steps, n_symbols))
    cache = _create_cache(100 * n_steps)
    # One step longer than any context, so that a truncated history never reaches the sentinel.
    max_length = tree.measure_depth() + 1
    histories = codes[None, -max_length:]
    weights: FloatArray = np.ones(1)
    for step in range(n_steps):
        n_histories, length = histories.shape
        subject = f"A forecast over {n_histories:,} contexts of {n_symbols:,} symbols"
        check_memory(subject, 48 * n_histories * n_symbols, "Forecast fewer steps.")
        starts = length * np.arange(n_histories)
        distributions = _compute_distributions(
            tree, histories.ravel(), starts + length, starts, cache
        )
        forecast[step] = weights @ distributions
        if step == n_steps - 1:
            break
        extended = np.hstack([histories, np.zeros((n_histories, 1), np.int32)])
        histories = extended[:, -max_length:].copy()
        nodes = np.empty(distributions.shape, np.intp)
        _fill_next_contexts(tree, histories, cache, nodes)
        _, groups, counts = find_unique_keys(nodes.ravel())
        weights = np.asarray(np.bincount(groups, (weights[:, None] * distributions).ravel()), float)
        representatives = np.empty_like(counts)
        representatives[groups] = np.arange(len(groups))
        histories = histories[representatives // n_symbols]
        histories[:, -1] = representatives % n_symbols
    return forecast


def _create_cache(n_steps: int) -> IntArray:
    return np.full((min(_MAX_CACHE_SLOTS, 1 << n_steps.bit_length()), 2), -1, np.intp)


def _compute_distributions(
    tree: ContextTree, codes: IntArray, positions: IntArray, starts: IntArray, cache: IntArray
) -> FloatArray:
    distributions = np.empty((len(positions), tree.n_symbols))
    _fill_distributions(tree, codes, positions, starts, cache, distributions)
    return distributions


@inline_no_refcount_kernel
def _search_sorted(
    values: IntArray, low: int, high: int, target: int, cache: IntArray, key: int
) -> int:
    """Return the index of ``target`` in ``values[low:high]``, or -1. ``key`` names the search."""
    slot = np.uintp(((key * _HASH_MULTIPLIER) >> 40) & (len(cache) - 1))
    if cache[slot, 0] != key:
        span = high - low
        while span > 1:  # branch-free
            half = span // 2
            low = low + half * (values[np.uintp(low + half)] <= target)
            span -= half
        index = low if span and values[low] == target else -1
        cache[slot, 0] = key
        cache[slot, 1] = index
    return int(cache[slot, 1])


@inline_no_refcount_kernel
def _find_child(
    tree: ContextTree, node: int, codes: IntArray, position: int, start: int, cache: IntArray
) -> int:
    """Return the node that extends the context ``node`` by ``codes[position]``, or 0."""
    if position < start - 1:
        return 0
    code = codes[position] if position >= start else tree.n_symbols + 1
    key = node * (tree.n_symbols + 2) + code
    if not len(tree.contexts) or key > tree.contexts[-1]:  # true for every leaf of full depth
        return 0
    return int(1 + _search_sorted(tree.contexts, 0, len(tree.contexts), key, cache, 2 * key))


@inline_no_refcount_kernel
def _fill_distribution(
    tree: ContextTree,
    codes: IntArray,
    position: int,
    start: int,
    cache: IntArray,
    distribution: FloatArray,
) -> None:
    for symbol in range(tree.n_symbols):
        distribution[symbol] = 1 / tree.n_symbols
    node = 0
    depth = 0
    while node or not depth:
        backoff = tree.backoffs[node]
        for symbol in range(tree.n_symbols):
            distribution[symbol] *= backoff
        for i in range(np.uintp(tree.offsets[node]), np.uintp(tree.offsets[node + 1])):
            distribution[np.uintp(tree.followers[i])] += tree.shares[i]
        depth += 1
        node = _find_child(tree, node, codes, position - depth, start, cache)


@no_refcount_kernel
def _fill_probabilities(
    tree: ContextTree,
    codes: IntArray,
    lengths: IntArray,
    cache: IntArray,
    probabilities: FloatArray,
) -> None:
    start = 0
    for length in lengths:
        for position in range(start, start + length):
            probability = 1 / tree.n_symbols
            node = 0
            depth = 0
            while node or not depth:
                key = 2 * (node * (tree.n_symbols + 2) + codes[position]) + 1
                low = tree.offsets[node]
                high = tree.offsets[node + 1]
                i = _search_sorted(tree.followers, low, high, codes[position], cache, key)
                probability = probability * tree.backoffs[node] + (tree.shares[i] if i >= 0 else 0)
                depth += 1
                node = _find_child(tree, node, codes, position - depth, start, cache)
            probabilities[position] = probability
        start += length


@no_refcount_kernel
def _fill_distributions(
    tree: ContextTree,
    codes: IntArray,
    positions: IntArray,
    starts: IntArray,
    cache: IntArray,
    distributions: FloatArray,
) -> None:
    for row in range(len(positions)):
        _fill_distribution(tree, codes, positions[row], starts[row], cache, distributions[row])


@no_refcount_kernel
def _fill_next_contexts(
    tree: ContextTree, histories: IntArray, cache: IntArray, nodes: IntArray
) -> None:
    """Write the longest context of each history, with each symbol as its last step."""
    length = histories.shape[1]
    for row in range(len(histories)):
        for symbol in range(tree.n_symbols):
            histories[row, length - 1] = symbol
            node = 0
            for position in range(length - 1, -2, -1):
                child = _find_child(tree, node, histories[row], position, 0, cache)
                if not child:
                    break
                node = child
            nodes[row, symbol] = node


@no_refcount_kernel
def _fill_samples(
    tree: ContextTree,
    uniforms: FloatArray,
    cache: IntArray,
    distribution: FloatArray,
    codes: IntArray,
) -> None:
    for row in range(len(codes)):
        for position in range(codes.shape[1]):
            _fill_distribution(tree, codes[row], position, 0, cache, distribution)
            symbol = 0
            remainder = uniforms[row, position] - distribution[0]
            while remainder >= 0 and symbol < tree.n_symbols - 1:
                symbol += 1
                remainder -= distribution[symbol]
            codes[row, position] = symbol
