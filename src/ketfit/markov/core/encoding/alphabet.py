"""The labels that a model knows, and the lookup of their codes."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from ketfit._core.arrays import GenericArray, IntArray
from ketfit._core.errors import ParameterError

# Every label of a collection of sequences, concatenated.
type Labels = list[Any] | GenericArray

# Integers of smaller magnitude are looked up in a dense table.
_MAX_TABLE_VALUE = 2**21
# A string array stores every label at the longest one's size, so longer labels are objects.
_MAX_ITEM_BYTES = 256
_NUMPY_SCALARS = (np.number, np.str_, np.bool_)


class _CodeTable(NamedTuple):
    """``codes[i]`` is the code of the integer ``offset + i``, or -1, as it is at both ends."""

    offset: int
    codes: IntArray


@dataclass(frozen=True)
class Alphabet:
    """Distinct ``symbols``, whose indices are their codes. None has the code ``len(symbols)``."""

    symbols: GenericArray

    @cached_property
    def code_by_label(self) -> dict[object, int]:
        labels = [*self.symbols.tolist(), None]
        return dict(zip(labels, range(len(labels)), strict=True))

    def look_up_codes(self, labels: Labels, are_code_points: bool) -> IntArray | None:
        """Return each label's code, or None if any label is NaN, unknown or unhashable."""
        if isinstance(labels, list) and self._number_table:
            with suppress(TypeError, ValueError):  # several times faster than a dictionary
                labels = np.frombuffer(bytearray(labels), np.uint8)
        if not isinstance(labels, list) and labels.dtype != object:
            table = self._character_table if are_code_points else self._number_table
            return _look_up_numbers(labels, table) if table else None
        try:
            return np.fromiter(map(self.code_by_label.__getitem__, labels), np.int32, len(labels))
        except KeyError, TypeError:
            return None

    @cached_property
    def _number_table(self) -> _CodeTable | None:
        return _build_code_table(self.symbols) if self.symbols.dtype.kind in "if" else None

    @cached_property
    def _character_table(self) -> _CodeTable | None:
        if self.symbols.dtype != "U1":
            return None
        return _build_code_table(self.symbols.view(np.int32))


def build_alphabet(symbols: Iterable[object]) -> Alphabet:
    """Validate ``symbols``, and store them as numbers or strings if that is lossless."""
    if isinstance(symbols, np.ndarray) and symbols.dtype.kind in "iufbU":
        symbols = symbols.tolist()
    try:
        labels = list(symbols)
        n_distinct = len(set(labels))
    except TypeError as error:
        raise ParameterError(f"symbols must be a list of labels: {error}.", "symbols") from None
    if any(issubclass(label_type, _NUMPY_SCALARS) for label_type in set(map(type, labels))):
        labels = [label.item() if isinstance(label, _NUMPY_SCALARS) else label for label in labels]
    array = _convert_to_array(labels)
    # NaN differs from itself, so it always ends up in an object array.
    if n_distinct < len(labels) or (array.dtype == object and pd.isna(array).any()):
        raise ParameterError(
            "symbols must be distinct, and none may be None or NaN, which denote missing steps.",
            "symbols",
        )
    return Alphabet(array)


def sort_labels(labels: list[Any]) -> list[Any]:
    """Sort by value, or by type name and ``repr`` if the labels are not comparable."""
    try:
        return sorted(labels)
    except TypeError:
        return sorted(labels, key=lambda label: (type(label).__name__, repr(label)))


def _convert_to_array(labels: list[object]) -> GenericArray:
    if set(map(type, labels)) in ({int}, {float}, {str}, {bool}):
        array = np.array(labels)
        if array.itemsize <= _MAX_ITEM_BYTES and array.tolist() == labels:
            return array
    return np.fromiter(labels, object, len(labels))


def _build_code_table(numbers: GenericArray) -> _CodeTable | None:
    if not len(numbers) or (numbers != np.rint(numbers)).any():
        return None
    if not -_MAX_TABLE_VALUE < numbers.min() <= numbers.max() < _MAX_TABLE_VALUE:
        return None
    integers = numbers.astype(np.intp)
    offset = int(integers.min()) - 1
    codes = np.full(integers.max() - offset + 2, -1, np.int32)
    codes[integers - offset] = np.arange(len(integers))
    return _CodeTable(offset, codes)


def _look_up_numbers(labels: GenericArray, table: _CodeTable) -> IntArray | None:
    if labels.dtype.kind == "f":
        with np.errstate(invalid="ignore"):  # NaN and infinity then differ, as fractions do
            indices = labels.astype(np.intp)
        if (indices != labels).any():
            return None
        indices -= table.offset
    elif labels.dtype == np.uint64:
        return None
    else:
        indices = np.subtract(labels, table.offset, dtype=np.intp)
    codes = table.codes.take(indices, mode="clip")
    return None if codes.min(initial=0) < 0 else codes
