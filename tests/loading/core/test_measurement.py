"""Simulated measurements against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ketfit.loading.core.measurement import sample_states


@pytest.mark.parametrize("n", [10, 20_000])
def test_states_match_numpy_choice(n):
    probabilities = np.random.default_rng(0).dirichlet(np.full(64, 0.1)) * (np.arange(64) % 7 > 0)
    probabilities /= probabilities.sum()
    actual = sample_states(probabilities, np.random.default_rng(1).random(n))
    assert_array_equal(actual, np.random.default_rng(1).choice(64, n, p=probabilities))
