"""A hidden process as inference sees it: a real row vector and one linear map per symbol."""

from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import HOST, FloatArray, pad_with_zeros
from ketfit.markov.core.inference.steps import GroupedMatrices, SmallMatrices, Transfer

MAX_SMALL_WIDTH = 16
# Disables an optional input or output of a kernel.
EMPTY = np.empty(0)

_WIDTH_MULTIPLE = 4
_MIN_CALL_NANOSECONDS = 2e5


class Process(NamedTuple):
    """A model with padded rows. Symbols have codes from 0, and the next code is a missing step."""

    transfer: Transfer
    weights: FloatArray  # flat, with one row for each code; or EMPTY
    trace: FloatArray  # its dot product with a state is the state's total probability
    initial: FloatArray
    gradient_size: int
    step_nanoseconds: float  # an estimate, which decides how work is divided between threads
    # Whether a state's entries can cancel, so that small ones have the largest's rounding error.
    is_signed: bool

    @property
    def width(self) -> int:
        return len(self.trace)

    def choose_batch_size(self, length: int) -> int:
        """Return how many sequences of ``length`` steps to process in one kernel call."""
        match self.transfer:
            case GroupedMatrices(matrices=matrices):
                batch_size = min(256, 20 * len(matrices))
            case SmallMatrices():
                batch_size = 16
            case _:
                batch_size = 1
        # Short sequences need a larger batch to amortize the call.
        amortizing_size = int(_MIN_CALL_NANOSECONDS / self.step_nanoseconds / (length + 1))
        return max(batch_size, min(512, amortizing_size))

    def compute_work_size(self, batch_size: int, history_length: int) -> int:
        """Return the number of elements of the kernels' ``work`` array."""
        return self.transfer.scratch_size + (history_length + 3) * batch_size * self.width


def allocate_aligned(*shape: int) -> FloatArray:
    """Return an uninitialized float64 array that starts on a cache line."""
    array: FloatArray = HOST.empty(*shape)
    return array


def compute_padded_width(size: int) -> int:
    return _WIDTH_MULTIPLE * -(-size // _WIDTH_MULTIPLE)


def pad_rows(rows: FloatArray) -> FloatArray:
    """Zero-pad the last axis to the width that the kernels use."""
    return pad_with_zeros(rows, _WIDTH_MULTIPLE)


def build_matrix_transfer(matrices: FloatArray) -> SmallMatrices | GroupedMatrices:
    """Return the faster representation of padded, aligned ``matrices`` (codes, width, width)."""
    width = matrices.shape[-1]
    transposed = allocate_aligned(*matrices.shape)
    transposed[:] = matrices.mT
    if width <= MAX_SMALL_WIDTH:
        return SmallMatrices((0,) * width, matrices, transposed)
    return GroupedMatrices((0,) * (4 if width % 16 else 16), matrices, transposed)
