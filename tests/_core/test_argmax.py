import numpy as np

from ketfit._core.argmax import compute_row_argmax


def test_argmax_returns_first_maximum():
    scores = np.random.default_rng(0).integers(3, size=(5, 300)).astype(float).T
    np.testing.assert_array_equal(compute_row_argmax(scores), scores.argmax(axis=1))
