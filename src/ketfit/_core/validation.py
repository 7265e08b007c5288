"""Argument validation. Each error names the argument, the rule and the value received."""

import math
from collections.abc import Collection
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterError

_CONTAINER_TYPES = (list, tuple, np.ma.MaskedArray)


def check_integer(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> int:
    """Require an integer in the closed interval [``minimum``, ``maximum``]."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ParameterError(
            f"{name} must be an integer of at least {minimum}, got {value!r}.", name
        )
    if int(value) > maximum:
        raise ParameterError(f"{name} can be at most {maximum:,}, got {value!r}.", name)
    return int(value)


def check_number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """Require a finite number in the closed interval [``low``, ``high``]."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ParameterError(f"{name} must be a finite number, got {value!r}.", name)
    if not low <= float(value) <= high:
        rule = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ParameterError(f"{name} must be {rule}, got {value!r}.", name)
    return float(value)


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Require one of the strings in ``choices``."""
    if not isinstance(value, str) or value not in choices:
        raise ParameterError(
            f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.", name
        )
    return value


def check_boolean(name: str, value: object) -> bool:
    """Require True or False. Truthiness would make the string "no" true."""
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise ParameterError(f"{name} must be True or False, got {value!r}.", name)
    return bool(value)


def check_not_masked(name: str, values: object) -> None:
    """Reject masked entries, also within lists, because NumPy's conversions drop the mask."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values. Fill or remove them first.")
    if isinstance(values, list | tuple):
        item_types = set(map(type, values))
        if any(issubclass(item_type, _CONTAINER_TYPES) for item_type in item_types):
            for item in values:
                check_not_masked(name, item)


def as_finite(name: str, values: ArrayLike, *, allow_nan: bool = False) -> FloatArray:
    """Convert to a float64 array of finite real numbers, and of NaN if ``allow_nan``."""
    if issparse(values):
        raise TypeError(f"{name} is sparse, which is not supported. Pass {name}.toarray().")
    check_not_masked(name, values)
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            kind = "Complex data" if array.dtype.kind == "c" else "Dates and times"
            raise ValueError(f"{kind} not supported")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must hold real numbers only: {error}.") from None
    finite_mask = ~np.isinf(array) if allow_nan else np.isfinite(array)
    if not finite_mask.all():
        index = tuple(int(i) for i in np.unravel_index(finite_mask.argmin(), array.shape))
        description = "NaN" if np.isnan(array[index]) else "infinity"
        raise ValueError(
            f"{name} contains {description} at index {index[0] if len(index) == 1 else index} "
            f"({array.size - finite_mask.sum()} of {array.size} values are not finite). "
            "Fill or remove them first."
        )
    return array


def as_columns(
    name: str, values: ArrayLike, row_noun: str, *, allow_nan: bool = False
) -> FloatArray:
    """Convert to a non-empty finite matrix. A 1-D array becomes one column.

    ``row_noun`` is what error messages call a row, such as "step".
    """
    array = as_finite(name, values, allow_nan=allow_nan)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{name} must have shape ({row_noun}s,) or ({row_noun}s, columns), got {array.shape}."
        )
    matrix = array[:, None] if array.ndim == 1 else array
    check_not_empty(name, matrix, row_noun)
    return matrix


def check_not_empty(name: str, matrix: FloatArray, row_noun: str) -> None:
    if not matrix.size:
        raise ValueError(
            f"{name} is empty: it has {len(matrix)} {row_noun}s and {matrix.shape[1]} feature(s) "
            f"(shape={matrix.shape}) while a minimum of 1 is required."
        )


def check_target_present(y: object) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
