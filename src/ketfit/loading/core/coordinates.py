"""The values that the indices of registers represent.

A *position* is a real number from 0 to 2^qubits, at which index i covers [i, i + 1].
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray

# Integers, or the fractional centers of groups of indices on an ``EvenAxis``.
type Indices = FloatArray | IntArray
type Axis = EvenAxis | TabulatedAxis


@dataclass(frozen=True)
class EvenAxis:
    """2^n_qubits evenly spaced values, both ``low`` and ``high`` included."""

    n_qubits: int
    low: float
    high: float

    @property
    def step(self) -> float:
        return float((self.high - self.low) / (2**self.n_qubits - 1))

    @property
    def has_consecutive_integers(self) -> bool:
        return self.step == 1 and self.low % 1 == 0

    def decode_indices(self, indices: Indices) -> FloatArray:
        return np.where(indices == 2**self.n_qubits - 1, self.high, self.low + self.step * indices)

    def encode_values(self, values: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return each value's nearest index, and its bin's log width, which is inf outside."""
        size = 2**self.n_qubits
        positions = (values - self.low) / self.step + 0.5
        log_widths = np.where((positions >= 0) & (positions <= size), math.log(self.step), np.inf)
        return positions.clip(0, size - 1).astype(np.int64), log_widths

    def locate_interval(self, low: float, high: float) -> tuple[float, float]:
        """Return the positions of the ends. Consecutive integers are exact values, and not bins."""
        offsets = (np.array([low, high]) - self.low) / self.step
        if self.has_consecutive_integers:
            positions = np.array([np.ceil(offsets[0]), np.floor(offsets[1]) + 1])
        else:
            positions = offsets + 0.5
        start, stop = positions.clip(0, 2**self.n_qubits).tolist()
        return start, stop


@dataclass(frozen=True)
class TabulatedAxis:
    """Non-decreasing ``values``, of which number i represents ``edges[i]`` to ``edges[i + 1]``."""

    values: FloatArray
    edges: FloatArray

    @property
    def n_qubits(self) -> int:
        return len(self.values).bit_length() - 1

    @property
    def low(self) -> float:
        return float(self.values[0])

    @property
    def high(self) -> float:
        return float(self.values[-1])

    def decode_indices(self, indices: Indices) -> FloatArray:
        return np.asarray(self.values[indices.astype(np.intp, copy=False)])

    def encode_values(self, values: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return each value's bin, and that bin's log width, which is inf outside."""
        bins = self.edges.searchsorted(values, side="right")
        widths = np.diff(self.edges, prepend=-np.inf, append=np.inf)
        return (bins - 1).clip(0, len(self.values) - 1), np.log(widths[bins])

    def locate_interval(self, low: float, high: float) -> tuple[float, float]:
        start, stop = np.interp([low, high], self.edges, np.arange(len(self.edges))).tolist()
        return start, stop


@dataclass(frozen=True)
class Coordinates:
    """The variables are ``mixing`` times the registers' values. Its determinant is 1."""

    axes: Sequence[Axis]
    mixing: FloatArray

    @classmethod
    def from_bounds(
        cls, qubits: Sequence[int], bounds: FloatArray, mixing: FloatArray | None = None
    ) -> Self:
        axes = [EvenAxis(int(n), *pair) for n, pair in zip(qubits, bounds.tolist(), strict=True)]
        return cls(axes, np.eye(len(axes)) if mixing is None else mixing)

    @property
    def is_mixed(self) -> bool:
        return not np.array_equal(self.mixing, np.eye(len(self.axes)))

    def decode_indices(self, indices: Indices) -> FloatArray:
        """Return the variables at ``indices``, both of shape (rows, variables)."""
        columns = [axis.decode_indices(indices[:, k]) for k, axis in enumerate(self.axes)]
        values = np.stack(columns, axis=1)
        return values @ self.mixing.T if self.is_mixed else values

    def encode_samples(self, samples: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return each row's nearest indices, and its bin's log volume, which is inf outside."""
        values = np.linalg.solve(self.mixing, samples.T) if self.is_mixed else samples.T
        encoded = [axis.encode_values(row) for axis, row in zip(self.axes, values, strict=True)]
        indices, log_widths = zip(*encoded, strict=True)
        return np.array(indices).T, np.sum(log_widths, axis=0)
