"""Data and assertions that several test modules use."""

import numpy as np
from scipy import stats


def assert_sampled_from(samples, weights):
    """No index of zero weight, and a chi-square test at five sigma."""
    counts = np.bincount(samples, minlength=np.size(weights))
    weights = np.ravel(weights)
    assert not counts[weights == 0].any()
    expected = weights / weights.sum() * len(samples)
    rare = expected < 10
    cells = [np.append(values[~rare], values[rare].sum()) for values in (counts, expected)]
    assert stats.chisquare(*(values[cells[1] > 0] for values in cells)).pvalue > 6e-7


def generate_with_zeros(*shape, seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(-4, 5, shape) * (rng.random(shape) < 0.6) * 1.0
