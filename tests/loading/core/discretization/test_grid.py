"""The binning of samples against NumPy's rounding."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ketfit import ExactLoader
from ketfit.loading.core.discretization import grid


@pytest.mark.parametrize("n", [5, 500])
def test_every_array_layout_scores_equally_with_one_compilation(n):
    X = np.random.default_rng(0).uniform(-1, 4, (n, 2)).astype(np.float32)
    X[0] = 1
    model = ExactLoader(2, bounds=(0, 3)).fit_density(np.arange(1, 17).reshape(4, 4))
    bins = np.rint(X).astype(int)
    inside_mask = (np.abs(X - 1.5) <= 2).all(axis=1)
    expected = np.where(inside_mask, np.log((bins.clip(0, 3) @ [4, 1] + 1) / 136), -np.inf)
    read_only = X.astype(float)
    read_only.flags.writeable = False
    for samples in (X, read_only, np.asfortranarray(read_only)):
        assert_allclose(model.score_samples(samples), expected)
        assert model.score(samples[inside_mask]) == pytest.approx(expected[inside_mask].mean())
    assert len(grid._locate_samples.signatures) == 1
