"""A singular value decomposition that converges on rank-deficient matrices."""

import numpy as np
from scipy import linalg

from ketfit._core.arrays import GenericArray


def compute_svd(matrix: GenericArray) -> tuple[GenericArray, GenericArray, GenericArray]:
    """Return the thin U, S and V†.

    LAPACK's divide-and-conquer driver is several times faster than QR iteration, but can fail to
    converge where many singular values are at the level of rounding.
    """
    try:
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
    except np.linalg.LinAlgError:
        left, values, right = linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")
    return left, values, right
