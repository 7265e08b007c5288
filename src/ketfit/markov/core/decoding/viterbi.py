"""The most probable state path of a hidden Markov chain."""

from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray, pad_with_zeros
from ketfit._core.jit.decorators import kernel
from ketfit._core.simd import FULL_WIDTH, SIMD_WIDTH, load_vector, select_maximum, store_vector
from ketfit.markov.core.chains import Chain
from ketfit.markov.core.inference.products import broadcast_element


class Path(NamedTuple):
    """A hidden path, and the logarithm of its joint probability with the sequence."""

    log_probability: float
    path: IntArray


def find_viterbi_path(chain: Chain, codes: IntArray) -> Path:
    weights = np.vstack([chain.emission.T, np.ones_like(chain.initial)])
    tables = [
        pad_with_zeros(table, SIMD_WIDTH) for table in (chain.initial, chain.transition, weights)
    ]
    with np.errstate(divide="ignore"):
        log_tables = [np.log(table, out=table) for table in tables]
    scores = np.empty((len(codes) + 1) * len(tables[0]))
    path = np.empty(len(codes), np.intp)
    return Path(_run_viterbi(*log_tables, codes, scores, path), path)


@kernel
def _run_viterbi(
    initial: FloatArray,
    transition: FloatArray,
    weights: FloatArray,
    codes: IntArray,
    scores: FloatArray,
    path: IntArray,
) -> float:
    """Write ``path``. The tables hold padded logarithms, and ``weights`` has one row per code.

    The forward pass stores only the maximum ``scores``. Backpointers are recomputed along the path.
    """
    n_states, width = transition.shape
    if not len(codes):
        return 0.0
    for k in range(0, width, SIMD_WIDTH):
        weight = load_vector(weights, codes[0] * width + k, FULL_WIDTH)
        store_vector(scores, k, load_vector(initial, k, FULL_WIDTH) + weight)
    for t in range(1, len(codes)):
        previous = (t - 1) * width
        for k in range(0, width, SIMD_WIDTH):
            # Two independent maxima hide the comparison's latency.
            source = broadcast_element(scores, previous + n_states - 1, FULL_WIDTH)
            even = odd = source + load_vector(transition, (n_states - 1) * width + k, FULL_WIDTH)
            for i in range(0, n_states - 1, 2):
                offset = i * width + k
                source = broadcast_element(scores, previous + i, FULL_WIDTH)
                even = select_maximum(even, source + load_vector(transition, offset, FULL_WIDTH))
                source = broadcast_element(scores, previous + i + 1, FULL_WIDTH)
                odd = select_maximum(
                    odd, source + load_vector(transition, offset + width, FULL_WIDTH)
                )
            weight = load_vector(weights, codes[t] * width + k, FULL_WIDTH)
            store_vector(scores, t * width + k, select_maximum(even, odd) + weight)
    last = len(codes) - 1
    state = np.uintp(0)
    log_probability = 0.0
    for t in range(last, -1, -1):
        best_score = -np.inf
        best_state = 0
        for i in range(n_states):
            score = scores[np.uintp(t * width + i)] + (transition[i, state] if t < last else 0.0)
            best_score, best_state = (score, i) if score > best_score else (best_score, best_state)
        path[t] = best_state
        state = np.uintp(best_state)
        if t == last:
            log_probability = best_score
    return log_probability
