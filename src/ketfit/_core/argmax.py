"""The index of each row's maximum."""

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.jit.decorators import kernel

_MIN_KERNEL_ROWS = 256


def compute_row_argmax(scores: FloatArray) -> IntArray:
    """Return ``scores.argmax(axis=1)``, several times faster for tall column-major arrays."""
    if len(scores) < _MIN_KERNEL_ROWS or not scores.flags.f_contiguous:
        return np.asarray(scores.argmax(axis=1))
    indices = np.zeros(len(scores), np.int64)
    _update_argmax(scores.T, scores[:, 0].copy(), indices)
    return indices


@kernel
def _update_argmax(columns: FloatArray, maxima: FloatArray, indices: IntArray) -> None:
    for column in range(1, len(columns)):
        for row in range(len(maxima)):
            score = columns[column, row]
            maximum = maxima[row]
            index = indices[row]
            maxima[row] = max(maximum, score)
            indices[row] = index + (column - index) * (score > maximum)  # branch-free
