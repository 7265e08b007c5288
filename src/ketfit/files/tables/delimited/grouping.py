"""Validation of thousands separators, which pandas removes wherever they stand."""

import numpy as np
from numpy.typing import NDArray

from ketfit._core.arrays import BoolArray
from ketfit._core.jit.decorators import kernel

_QUOTE = ord('"')
_NEWLINE = ord("\n")
_ZERO = ord("0")


@kernel
def has_valid_grouping(
    data: NDArray[np.uint8], separator: int, group: int, column_mask: BoolArray
) -> bool:
    """Return whether in the masked columns each ``group`` byte stands as in 12,345,678.9."""
    column = 0
    is_quoted = False
    n_digits = 0  # since the last byte that is no digit
    is_grouped = False  # whether that byte was ``group``
    is_integer_part = True
    for index in range(len(data) + 1):
        byte = data[index] if index < len(data) else _NEWLINE
        if _ZERO <= byte <= _ZERO + 9:
            n_digits += 1
            continue
        if is_grouped and n_digits != 3:
            return False
        is_boundary = not is_quoted and byte in (separator, _NEWLINE)
        is_checked = column < len(column_mask) and column_mask[column]
        if byte == group and is_checked and not is_boundary:
            if not (is_integer_part and 1 <= n_digits <= 3):
                return False
            if not is_grouped and data[index - n_digits] == _ZERO:
                return False
            is_grouped = True
        else:
            is_grouped = False
            is_integer_part = is_boundary or (
                is_integer_part and not n_digits and byte != 46 and byte != 44
            )
            is_quoted ^= byte == _QUOTE
            if is_boundary:
                column = 0 if byte == _NEWLINE else column + 1
        n_digits = 0
    return not is_quoted
