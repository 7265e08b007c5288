"""Distances against values in closed form."""

import numpy as np
import pytest

from ketfit.loading import kolmogorov_smirnov, relative_entropy, total_variation


def test_distances():
    p = [0.5, 0.5, 0, 0]
    q = [0.25, 0.25, 0.4, 0.1]
    assert relative_entropy(p, q) == pytest.approx(np.log(2))
    assert relative_entropy(q, p) == np.inf
    assert total_variation(p, q) == pytest.approx(0.5)
    assert kolmogorov_smirnov([1, 0, 1, 0], [0, 1, 0, 1]) == pytest.approx(0.5)
    assert kolmogorov_smirnov([[1, 0], [0, 1]], [[1, 1], [1, 1]]) == pytest.approx(0.25)
