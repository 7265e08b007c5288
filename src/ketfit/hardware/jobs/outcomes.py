"""Measured bits: their packed form, and the counts of their outcomes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ketfit._core.arrays import IntArray

_BLOCK_BITS = 2**18

# One circuit's (shots, bytes), with bits 0 to 7 in the last byte, as samplers return them.
type PackedBits = NDArray[np.uint8]


def unpack_bits(packed: PackedBits, n_bits: int) -> NDArray[np.uint8]:
    """Return one entry per bit along the last axis, bit 0 first."""
    return np.unpackbits(packed[..., ::-1], axis=-1, count=n_bits, bitorder="little")


def count_group_outcomes(packed: PackedBits, n_bits: int, group_size: int) -> IntArray:
    """Count the outcomes of each ``group_size`` consecutive bits: (groups, outcomes)."""
    n_groups = n_bits // group_size
    n_outcomes = 2**group_size
    if group_size == n_bits:
        indices = packed @ 256 ** np.arange(packed.shape[1])[::-1]
        return np.bincount(indices, minlength=n_outcomes)[None]
    counts = np.zeros(n_groups * n_outcomes, np.int64)
    block_shots = max(1, _BLOCK_BITS // n_bits)
    for start in range(0, len(packed), block_shots):
        bits = unpack_bits(packed[start : start + block_shots], n_groups * group_size)
        groups = bits.reshape(len(bits), n_groups, group_size)
        indices = groups @ (1 << np.arange(group_size)) + n_outcomes * np.arange(n_groups)
        counts += np.bincount(indices.ravel(), minlength=len(counts))
    return counts.reshape(n_groups, n_outcomes)


def serialize_outcomes(outcomes: Sequence[PackedBits]) -> bytes:
    """Return the number of circuits, each one's shape, and their bytes."""
    header = np.append(len(outcomes), [packed.shape for packed in outcomes]).astype("<i8")
    return b"".join(array.tobytes() for array in [header, *outcomes])


def deserialize_outcomes(data: bytes) -> list[PackedBits]:
    """Invert :func:`serialize_outcomes`."""
    n_circuits = int.from_bytes(data[:8], "little")
    shapes = np.frombuffer(data, "<i8", 2 * n_circuits, offset=8).reshape(-1, 2)
    content = np.frombuffer(data, np.uint8, offset=8 + shapes.nbytes)
    arrays = np.split(content, np.cumsum(shapes.prod(axis=1))[:-1])
    return [array.reshape(shape) for array, shape in zip(arrays, shapes, strict=True)]
