import numpy as np

from ketfit._core.svd import compute_svd


def test_a_failure_to_converge_is_retried_with_the_other_driver(monkeypatch):
    def fail_to_converge(*_, **__):
        raise np.linalg.LinAlgError("SVD did not converge")

    monkeypatch.setattr(np.linalg, "svd", fail_to_converge)
    matrix = np.arange(15.0).reshape(5, 3)
    left, values, right = compute_svd(matrix)
    np.testing.assert_allclose(left * values @ right, matrix, atol=1e-12)
