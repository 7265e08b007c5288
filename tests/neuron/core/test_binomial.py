"""The binomial sampler against SciPy's distribution."""

import numpy as np
import pytest
from scipy import stats

from ketfit.neuron.core.binomial import sample_frequencies


@pytest.mark.parametrize(
    ("shots", "probability"),
    [(1, 0.3), (19, 0.5), (20, 0.5), (1000, 0.005), (1000, 0.0101), (1000, 0.7), (10**5, 0.998)],
)
def test_samples_are_binomial(shots, probability):
    rng = np.random.default_rng(0)
    n_samples = 500_000
    assert sample_frequencies(np.array([0.0, 1.0]), shots, rng).tolist() == [0, 1]
    successes = np.rint(
        shots * sample_frequencies(np.full(n_samples, probability), shots, rng)
    ).astype(int)
    observed = np.bincount(successes, minlength=shots + 1)
    expected = n_samples * stats.binom.pmf(np.arange(shots + 1), shots, probability)
    frequent_mask = expected > 10
    statistic = np.sum((observed - expected)[frequent_mask] ** 2 / expected[frequent_mask])
    assert stats.chi2.sf(statistic, frequent_mask.sum()) > stats.norm.sf(5)
