"""The unit vectors of inputs and weights."""

import numpy as np
import pytest

from ketfit.neuron.core import encoding
from tests.neuron.reference import B, W, X


def test_reference_encodings():
    u = encoding.encode_inputs(X, "box")
    v = encoding.encode_weights(W, B, "box")
    np.testing.assert_allclose(u * 5**0.5, [*X, 1, 1.73493516, 0, 0])
    np.testing.assert_allclose(v * 5**0.5, [*W, B, 0, 1.77200451, 0])
    assert u @ v == pytest.approx(0.312)
