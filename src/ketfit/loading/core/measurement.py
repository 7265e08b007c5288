"""Simulated measurements: single shots, and the frequencies of many."""

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import kernel

_MIN_GUIDE_TABLE_SAMPLES = 4096


def sample_frequencies(
    probabilities: FloatArray, shots: int, rng: np.random.Generator
) -> FloatArray:
    """Return the fraction of ``shots`` in each bin, for each distribution along the last axis."""
    return rng.multinomial(shots, np.minimum(probabilities, 1.0)) / shots


def sample_states(probabilities: FloatArray, uniforms: FloatArray) -> IntArray:
    """Invert the cumulative distribution at ``uniforms``, as ``Generator.choice`` does."""
    cumulative = probabilities.cumsum()
    cumulative /= cumulative[-1]
    # With fewer samples, building the guide table takes longer than it saves.
    if len(uniforms) < max(_MIN_GUIDE_TABLE_SAMPLES, len(cumulative) // 8):
        return cumulative.searchsorted(uniforms, side="right")
    # A power of two, so that scaling by it is exact.
    guide_size = 1 << min(32 * len(cumulative), len(uniforms) // 8).bit_length()
    guide = cumulative.searchsorted(np.arange(guide_size) / guide_size, side="right")
    states = np.empty(len(uniforms), np.intp)
    _search_guide_table(cumulative, guide, uniforms, states)
    return states


@kernel
def _search_guide_table(
    cumulative: FloatArray, guide: IntArray, uniforms: FloatArray, states: IntArray
) -> None:
    for i in range(len(uniforms)):
        state = guide[np.uintp(uniforms[i] * len(guide))]
        while cumulative[np.uintp(state)] <= uniforms[i]:
            state += 1
        states[i] = state
