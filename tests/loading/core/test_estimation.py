"""The coverage and the query count of iterative amplitude estimation."""

import numpy as np
import pytest

from ketfit import ExactLoader
from ketfit.loading.core.estimation.iterative import create_simulated_counter, estimate_amplitude


@pytest.mark.parametrize(("confidence", "shots"), [(0.5, 100), (0.95, 100), (0.9, 1)])
def test_intervals_cover_at_their_stated_rate(confidence, shots):
    rng = np.random.default_rng(0)
    amplitudes = [0, 1, 0.5, 0.25, 0.75, 1e-7, *rng.random(294)]
    n_misses = 0
    for a in amplitudes:
        low, high = estimate_amplitude(
            create_simulated_counter(a, rng), 1e-3, confidence, shots
        ).interval
        assert high - low <= 2e-3
        n_misses += not low <= a <= high
    assert n_misses <= (1 - confidence) * len(amplitudes)


def test_queries_grow_as_the_inverse_of_the_precision():
    model = ExactLoader(2, random_state=0).fit_density([1, 2, 3, 5])
    coarse, fine = (model.estimate(np.sin, precision=p).n_queries for p in (1e-4, 1e-7))
    assert 100 < fine / coarse < 10_000  # direct sampling would take a million times as many


def test_constant_and_invalid_payoffs():
    model = ExactLoader(2).fit_density([1, 2, 3, 4])
    assert model.estimate(lambda x: 3).interval == (3, 3)
    with pytest.raises(ValueError, match="each of the 4"):
        model.expectation([1, 2])
