"""Validation and reduction of counts by bit string, as Qiskit returns them."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ketfit._core.validation import as_finite


def compute_zero_fraction(counts: Mapping[str, float], n_measured: int, n_qubits: int) -> float:
    """Return the fraction of ``counts`` whose first ``n_measured`` bits are 0.

    Each key has ``n_measured`` or ``n_qubits`` bits.
    """
    if not isinstance(counts, Mapping):
        raise ValueError(f"counts must be a dict by bit string, got a {type(counts).__name__}.")
    widths = sorted({n_measured, n_qubits})
    bit_strings = _parse_bit_strings(list(counts), widths)
    if bit_strings is None:
        invalid_key = next(key for key in counts if _parse_bit_strings([key], widths) is None)
        raise ValueError(
            f"counts must have strings of {' or '.join(map(str, widths))} bits as keys, "
            f"got {invalid_key!r}. Run this neuron's to_qiskit(x, measure=True) unchanged."
        )
    weights = as_finite("counts", list(counts.values()))
    if weights.min(initial=0) < 0 or not (total := weights.sum()):
        raise ValueError("counts must hold at least one shot, and no negative number.")
    # A bit string of any length sorts before this one only if it starts with n_measured zeros.
    return float(weights @ (bit_strings < b"1".rjust(n_measured, b"0")) / total)


def _parse_bit_strings(keys: list[str], widths: list[int]) -> NDArray[np.bytes_] | None:
    """Return the keys without spaces, or None unless all are bit strings of one of ``widths``."""
    try:
        text = "".join(keys).encode()
    except TypeError:
        return None
    if b" " in text:
        return _parse_bit_strings([key.replace(" ", "") for key in keys], widths)
    lengths = set(map(len, keys))
    if text.translate(None, b"01") or lengths.difference(widths):
        return None
    return np.frombuffer(text, f"S{lengths.pop()}") if len(lengths) == 1 else np.array(keys, "S")
