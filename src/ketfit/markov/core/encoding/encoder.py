"""Conversion of users' sequences of labels, in any container, to integer codes."""

from collections.abc import Iterable, Mapping, Set
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from scipy.sparse import issparse
lazy import pandas as pd

from ketfit._core.arrays import GenericArray, IntArray
from ketfit._core.validation import check_choice
from ketfit.markov.core.encoding.alphabet import Alphabet, Labels, build_alphabet, sort_labels
from ketfit.markov.core.encoding.sequences import EncodedSequences

# A list, array, pandas column or string of labels.
type SymbolSequence = Iterable[object]
# An iterable of such sequences, an array with one per row, or data that is already encoded.
type Sequences = Iterable[object] | EncodedSequences

_MAX_SYMBOLS = 200_000


class _FlatLabels(NamedTuple):
    labels: Labels
    lengths: IntArray
    are_code_points: bool = False


def check_encoding_options(tokens: object, handle_unknown: object) -> None:
    if tokens is not None:
        check_choice("tokens", tokens, ("characters", "words"))
    check_choice("handle_unknown", handle_unknown, ("error", "gap"))


def encode_sequences(
    sequences: Sequences,
    tokens: str | None,
    alphabet: Alphabet | None = None,
    handle_unknown: str = "error",
) -> tuple[EncodedSequences, GenericArray]:
    """Return the codes and the symbols: those of ``alphabet``, or else the sorted labels."""
    if isinstance(sequences, EncodedSequences):
        assert alphabet is not None, "Encoded data needs the alphabet that encoded it."
        return sequences, alphabet.symbols
    check_encoding_options(tokens, handle_unknown)
    flat = _flatten_sequences(sequences, tokens)
    codes = None if alphabet is None else alphabet.look_up_codes(flat.labels, flat.are_code_points)
    if alphabet is None or codes is None:
        codes, alphabet = _factorize_labels(flat, alphabet, handle_unknown)
    return EncodedSequences(codes, flat.lengths, len(alphabet.symbols)), alphabet.symbols


def _factorize_labels(
    flat: _FlatLabels, alphabet: Alphabet | None, handle_unknown: str
) -> tuple[IntArray, Alphabet]:
    """Encode labels that may be new, missing or invalid."""
    labels = flat.labels
    if isinstance(labels, list):
        labels = np.fromiter(labels, object, len(labels))
    try:
        factors, uniques = pd.factorize(labels)
    except TypeError as error:
        raise ValueError(
            f"A symbol must be a label such as a string or a number ({error}). "
            "Pass a list of sequences, each a flat list of symbols."
        ) from None
    if len(uniques) > _MAX_SYMBOLS or _is_continuous(uniques, len(labels)):
        raise ValueError(
            f"The {len(labels):,} values have {len(uniques):,} distinct labels, too many for an "
            f"alphabet (the limit is {_MAX_SYMBOLS:,}). Put measurements into bins first, as "
            "pandas.qcut does, or merge rare labels."
        )
    distinct_labels = list(map(chr, uniques)) if flat.are_code_points else uniques.tolist()
    if alphabet is None:
        alphabet = build_alphabet(sort_labels(distinct_labels))
    code_by_label = alphabet.code_by_label
    unknown_labels = [label for label in distinct_labels if label not in code_by_label]
    if unknown_labels and handle_unknown == "error":
        raise ValueError(
            f"{len(unknown_labels)} symbol(s) are not in the model's alphabet, such as "
            f"{unknown_labels[0]!r}. List them in symbols= before fitting, or set "
            'handle_unknown="gap" to treat them as unobserved steps.'
        )
    missing_code = len(alphabet.symbols)
    codes = [code_by_label.get(label, missing_code) for label in distinct_labels]
    # pandas gives a missing value the factor -1, which selects the last entry.
    return np.array([*codes, missing_code], np.int32).take(factors), alphabet


def _is_continuous(uniques: GenericArray, n_values: int) -> bool:
    return len(uniques) > max(50, n_values // 2) and all(
        isinstance(label, float | np.floating) for label in uniques
    )


def _is_sequence(item: object) -> TypeGuard[Iterable[object]]:
    return isinstance(item, Iterable) and not isinstance(item, str | Set | Mapping)


def _flatten_sequences(sequences: object, tokens: str | None) -> _FlatLabels:
    if issparse(sequences):
        raise TypeError("sequences is sparse, which is not supported. Pass sequences.toarray().")
    if hasattr(sequences, "__array__"):
        array = np.asanyarray(sequences)
        _check_array_shape(array)
        if len(array) and (array.ndim == 2 or array.dtype.kind in "iufb"):
            lengths = np.full(len(array) if array.ndim == 2 else 1, array.shape[-1], np.intp)
            return _FlatLabels(_convert_to_labels(array).ravel(), lengths)
        return _flatten_items(list(array), tokens)
    if isinstance(sequences, str):
        return _flatten_items([sequences], tokens)
    if not _is_sequence(sequences):
        raise ValueError(f"sequences must be a list of sequences, got {type(sequences).__name__}.")
    return _flatten_items(list(sequences), tokens)


def _check_array_shape(array: GenericArray) -> None:
    if array.ndim not in (1, 2):
        raise ValueError(f"An array of sequences has 1 or 2 axes, got shape {array.shape}.")
    if array.ndim == 2 and array.shape[1] == 1 and len(array) > 1:
        raise ValueError(
            f"Shape {array.shape} is ambiguous: each row is a sequence, and n_features=1 "
            "leaves each one symbol. Pass the column itself, such as X[:, 0], or lists."
        )


def _flatten_items(items: list[Any], tokens: str | None) -> _FlatLabels:
    """Flatten a list of sequences or strings, or the labels of one sequence."""
    if not items:
        raise ValueError("There are no sequences. Pass at least one.")
    item_types = set(map(type, items))
    if tokens is None and any(issubclass(item_type, str) for item_type in item_types):
        raise ValueError(
            "A string, or a flat list of strings, is ambiguous. If each string is a sequence, "
            'create the model with tokens="characters" or "words". If each is a symbol, put the '
            "list inside another: [symbols]."
        )
    if not any(issubclass(item_type, Iterable) for item_type in item_types):
        return _FlatLabels(items, np.array([len(items)], np.intp))
    if tokens == "characters" and all(issubclass(item_type, str) for item_type in item_types):
        code_points = np.frombuffer("".join(items).encode("utf-32-le", "surrogatepass"), "<u4")
        return _FlatLabels(code_points, _measure_lengths(items), are_code_points=True)
    if not item_types <= {list, tuple}:
        items = [_convert_sequence(item, tokens, index) for index, item in enumerate(items)]
    return _FlatLabels(_concatenate_labels(items), _measure_lengths(items))


def _measure_lengths(sequences: list[Any]) -> IntArray:
    return np.fromiter(map(len, sequences), np.intp, len(sequences))


def _concatenate_labels(sequences: list[Any]) -> Labels:
    first = sequences[0]
    if len(sequences) == 1 and isinstance(first, list | np.ndarray):
        return first
    if np.ndarray in set(map(type, sequences)):
        if len({getattr(sequence, "dtype", type(None)) for sequence in sequences}) == 1:
            return np.concatenate(sequences)
        sequences = [item.tolist() if isinstance(item, np.ndarray) else item for item in sequences]
    return reduce(iadd, sequences, [])


def _convert_sequence(item: object, tokens: str | None, index: int) -> Iterable[object]:
    if isinstance(item, np.ndarray) and item.ndim == 1:
        return _convert_to_labels(item)
    if isinstance(item, list | tuple):
        return item
    if isinstance(item, str):
        return item.split() if tokens == "words" else item
    if not _is_sequence(item) or getattr(item, "ndim", 1) != 1:
        actual = f"an array of shape {item.shape}" if hasattr(item, "shape") else f"{item!r:.60}"
        raise ValueError(f"Sequence {index} must be a flat list of symbols, got {actual}.")
    return _convert_to_labels(item) if hasattr(item, "dtype") else list(item)


def _convert_to_labels(values: Any) -> GenericArray:
    """Convert an array or a pandas column without changing any label. Masked values are missing."""
    if np.ma.isMaskedArray(values):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data.astype(object))
    array = np.asarray(values)
    if array.dtype.kind in "iubO" or (array.dtype == values.dtype and array.dtype.char in "fd"):
        return array
    return np.asarray(values.astype(object))
