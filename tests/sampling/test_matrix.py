import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from ketfit import SQMatrix, SQVector
from ketfit.sampling import solve
from tests.sampling.helpers import assert_sampled_from, generate_with_zeros


def save_and_map(X, directory):
    np.save(directory / "X.npy", X)
    return np.load(directory / "X.npy", mmap_mode="r")


LAYOUTS = {
    "dense": lambda X, _: X,
    "float32": lambda X, _: X.astype(np.float32),
    "integers": lambda X, _: X.astype(np.int16),
    "by columns": lambda X, _: np.asfortranarray(X),
    "strided": lambda X, _: np.repeat(X, 2, axis=1)[:, ::2],
    "sparse": lambda X, _: sparse.csr_array(X),
    "mapped": save_and_map,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_matrix_samples_and_queries(layout, tmp_path):
    X = generate_with_zeros(39, 11)
    X[[0, 38]] = 0
    data = LAYOUTS[layout](X, tmp_path)
    A = SQMatrix(data)
    rows, columns = A.sample(10**5, rng=0)
    assert_sampled_from(rows * 11 + columns, X**2)
    assert_array_equal(A.query(np.arange(39)[:, None], np.arange(11)), X)
    assert_allclose(A.row_norms(np.arange(39)), np.linalg.norm(X, axis=1))
    assert A.norm() == pytest.approx(np.linalg.norm(X))
    stored = A._source.matrix.data
    assert np.shares_memory(*((stored.data, data.data) if layout == "sparse" else (stored, data)))
    with pytest.raises(ValueError, match="Row 38 is all zero"):
        A.sample_columns([3, 38])


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_matrix_is_exact_after_a_million_updates(layout):
    rng = np.random.default_rng(0)
    final = generate_with_zeros(200, 10, seed=1)
    data = LAYOUTS[layout](generate_with_zeros(200, 10), None)
    A = SQMatrix(data)
    for _ in range(20):
        rows, columns = rng.integers((200, 10), size=(50_000, 2)).T
        A.update(rows, columns, 10 ** rng.uniform(-20, 20, 50_000))
    A.update(np.arange(200)[:, None], np.arange(10), final)
    assert A.norm() == np.linalg.norm(final)
    assert_array_equal(sparse.csr_array(data).toarray(), final)
    rows, columns = A.sample(10**5, rng)
    assert_sampled_from(rows * 10 + columns, final**2)
    b = rng.normal(size=200)
    assert_allclose(solve(A, b).to_array(), np.linalg.lstsq(final, b)[0])
    assert_allclose(A._source.statistics.variance, final.var(axis=0))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: SQVector([0, 0]), "all zero"),
        (lambda: SQVector([1, np.nan]), "NaN at index 1"),
        (lambda: SQVector([1e200]), "too large"),
        (lambda: SQVector([1.0]).query([1]), "between 0 and 0, got 1"),
        (lambda: SQVector([1.0]).dot([1, 2]), "must have 1 entries"),
        (lambda: SQMatrix(np.zeros((3, 3))), "all zero"),
        (lambda: SQMatrix(sparse.csr_array((3, 3))), "all zero"),
        (lambda: SQMatrix([[1, 2], [np.inf, 1]]), "infinity at row 1, column 0"),
        (lambda: SQMatrix(sparse.csr_array([[0, np.nan]])), "NaN at row 0, column 1"),
        (lambda: SQMatrix([[1e200]]), "too large"),
        (lambda: SQMatrix([[1]]).update(0, 0, 0.5), "does not hold floats"),
        (lambda: SQMatrix([[1.0]]).query(-1, 0), "between 0 and 0"),
    ],
)
def test_invalid_data_is_rejected(build, message):
    with pytest.raises((ValueError, IndexError), match=message):
        build()
