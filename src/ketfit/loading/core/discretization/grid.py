"""The values that basis states represent, and the binning of samples onto them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray, as_read_only
from ketfit._core.jit.decorators import kernel


@dataclass(frozen=True)
class Grid:
    """Variable i takes 2^qubits[i] evenly spaced values, both of ``bounds[i]`` included.

    The first variable takes the lowest qubits, so it varies fastest in every flat array.
    """

    qubits: tuple[int, ...]
    bounds: FloatArray

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(2**n for n in self.qubits)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def steps(self) -> FloatArray:
        return np.asarray((self.bounds[:, 1] - self.bounds[:, 0]) / np.subtract(self.shape, 1))

    def compute_values(self, variable: int) -> FloatArray:
        low, high = self.bounds[variable]
        return np.linspace(float(low), float(high), self.shape[variable])

    def compute_bin_edges(self, variable: int) -> FloatArray:
        values = self.compute_values(variable)
        half_step = self.steps[variable] / 2
        return np.append(values - half_step, values[-1] + half_step)

    def compute_points(self) -> FloatArray:
        """Return each basis state's value: (states,) for one variable, else (states, variables)."""
        axes = [self.compute_values(variable) for variable in range(len(self.qubits))]
        return axes[0] if len(axes) == 1 else compute_cartesian_product(axes)

    def reshape_by_variable(self, values: FloatArray) -> FloatArray:
        """Reshape one entry per basis state to one axis per variable."""
        return values.reshape(self.shape, order="F")

    def transfer_probabilities(self, probabilities: FloatArray, other: Grid) -> FloatArray:
        """Return the distribution on ``other``, with each bin's mass uniform within the bin."""
        if np.array_equal(self.bounds, other.bounds) and self.qubits == other.qubits:
            return probabilities
        table = self.reshape_by_variable(probabilities)
        for variable, size in enumerate(self.shape):
            rows = table.swapaxes(variable, -1)
            offsets = other.compute_bin_edges(variable) - self.bounds[variable, 0]
            edges = (offsets / self.steps[variable] + 0.5).clip(0, size)
            bins = np.minimum(edges.astype(np.intp), size - 1)
            cumulative = rows.cumsum(axis=-1)[..., bins] - (bins + 1 - edges) * rows[..., bins]
            table = np.maximum(np.diff(cumulative), 0).swapaxes(variable, -1)
        return np.asarray(table.ravel(order="F") / (table.sum() or 1))

    def locate_samples(self, samples: FloatArray) -> IntArray:
        """Return each row's nearest basis state, or -1 if it is more than half a step outside."""
        states = np.empty(len(samples), np.int64)
        _locate_samples(
            as_read_only(np.ascontiguousarray(samples, np.float64)),
            as_read_only(np.ascontiguousarray(self.bounds, np.float64)),
            np.array(self.qubits),
            states,
        )
        return states

    def count_samples(
        self, samples: FloatArray, weights: FloatArray | None
    ) -> tuple[FloatArray, float]:
        """Return the weight in each bin, and the fraction of the total weight that is outside."""
        states = self.locate_samples(samples)
        states += 1
        counts = np.bincount(states, weights, self.size + 1).astype(np.float64)
        return counts[1:], float(counts[0] / counts.sum())


@kernel
def _locate_samples(
    samples: FloatArray, bounds: FloatArray, qubits: IntArray, states: IntArray
) -> None:
    shift = 0
    for i in range(len(qubits)):
        size = 1 << qubits[i]
        low = bounds[i, 0]
        step = (bounds[i, 1] - bounds[i, 0]) / (size - 1)
        for row in range(len(samples)):
            position = (samples[row, i] - low) / step + 0.5
            bits = int(min(max(position, 0.0), size - 1.0)) << shift
            # -1 has every bit set, so later variables do not change it.
            states[row] = (states[row] if i else 0) | (bits if 0 <= position <= size else -1)
        shift += qubits[i]


def compute_cartesian_product(axes: Sequence[FloatArray]) -> FloatArray:
    """Return one row for each combination of values. The first axis varies fastest."""
    meshes = np.meshgrid(*axes, indexing="ij", copy=False)
    return np.stack([mesh.ravel(order="F") for mesh in meshes], axis=1)
