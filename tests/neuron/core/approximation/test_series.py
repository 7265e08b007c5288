"""The compiled Chebyshev series against NumPy's."""

import numpy as np
import pytest
from numpy.polynomial.chebyshev import chebval

from ketfit.neuron.core.approximation.series import evaluate_series


@pytest.mark.parametrize("degree", [0, 1, 2, 7, 30])
def test_clenshaw_matches_numpy(degree):
    rng = np.random.default_rng(degree)
    c = rng.normal(size=degree + 1)
    z = rng.uniform(-1, 1, (3, 700))
    np.testing.assert_allclose(evaluate_series(c, z.T), chebval(z.T, c), atol=1e-12)
