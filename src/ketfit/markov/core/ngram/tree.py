"""Construction of the context tree from n-gram counts."""

from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.markov.core.encoding.sequences import EncodedSequences


class ContextTree(NamedTuple):
    """Contexts, read backwards from the present. Node 0 is empty, and node i is contexts[i - 1].

    The code ``n_symbols + 1`` is the sentinel that precedes a sequence. Model files store the five
    arrays under these names.
    """

    contexts: IntArray  # sorted: parent * (n_symbols + 2) + the code one step further back
    offsets: IntArray  # the index of each node's first follower
    followers: IntArray  # sorted within each node
    shares: FloatArray  # each follower's discounted relative frequency
    backoffs: FloatArray  # each node's weight on the next shorter context
    n_symbols: int

    def measure_depth(self) -> int:
        """Return the length of the longest context, which is the last node's."""
        node = len(self.contexts)
        depth = 0
        while node:
            node = int(self.contexts[node - 1]) // (self.n_symbols + 2)
            depth += 1
        return depth


def build_context_tree(
    data: EncodedSequences, order: int, discount: float, smoothing: float
) -> ContextTree:
    contexts, ngrams, counts = _count_ngrams(data, order)
    nodes, followers = np.divmod(ngrams, data.n_symbols)
    totals = np.bincount(nodes, counts) + smoothing
    follower_counts = np.bincount(nodes)
    return ContextTree(
        contexts=contexts,
        offsets=np.append(0, np.cumsum(follower_counts)),
        followers=np.ascontiguousarray(followers),
        shares=(counts - discount) / totals[nodes],
        backoffs=(smoothing + discount * follower_counts) / totals,
        n_symbols=data.n_symbols,
    )


def find_unique_keys(keys: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """Return ``np.unique`` with the inverse and the counts, without sorting if keys are dense."""
    if not len(keys) or keys.max() > 4 * len(keys):
        return np.unique(keys, return_inverse=True, return_counts=True)
    counts = np.bincount(keys)
    return np.flatnonzero(counts), (np.cumsum(counts > 0) - 1)[keys], counts[counts > 0]


def _count_ngrams(data: EncodedSequences, order: int) -> tuple[IntArray, IntArray, IntArray]:
    """Return the contexts, the n-grams as node * n_symbols + follower, and their counts."""
    missing_code = n_symbols = data.n_symbols
    # Each sequence starts with the sentinel, and a missing step before that ends its contexts.
    prefixes = np.tile([missing_code, n_symbols + 1], len(data.starts))
    codes = np.insert(data.codes, np.repeat(data.starts, 2), prefixes)
    positions = np.flatnonzero(codes < n_symbols)
    nodes: IntArray = np.zeros(len(positions), np.intp)
    contexts: list[IntArray] = [np.zeros(0, np.intp)]
    ngrams = []
    counts = []
    n_nodes = 1
    for depth in range(order):
        if depth:
            earlier_codes = codes[positions - depth]
            observed_mask = earlier_codes != missing_code
            positions = positions[observed_mask]
            keys = nodes[observed_mask] * (n_symbols + 2) + earlier_codes[observed_mask]
            new_contexts, nodes, _ = find_unique_keys(keys)
            nodes = nodes + n_nodes
            n_nodes += len(new_contexts)
            contexts.append(new_contexts)
        new_ngrams, _, new_counts = find_unique_keys(nodes * n_symbols + codes[positions])
        ngrams.append(new_ngrams)
        counts.append(new_counts)
    return np.concatenate(contexts), np.concatenate(ngrams), np.concatenate(counts)
