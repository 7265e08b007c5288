"""A payoff: a ramp of a weighted sum of variables, which a barrier may cancel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from ketfit._core.arrays import ComplexArray, FloatArray
from ketfit.loading.core.coordinates import Axis, Coordinates, EvenAxis, Indices


@dataclass(frozen=True)
class Ramp:
    """min(max(S - strike, 0), width), or the indicator of S >= strike if ``width`` is 0."""

    strike: float
    width: float = math.inf

    def evaluate(self, sums: FloatArray) -> FloatArray:
        if not self.width:
            return (sums >= self.strike).astype(float)
        return np.asarray(np.clip(sums - self.strike, 0, self.width))

    def compute_fourier_series(
        self, low: float, period: float, n_terms: int, wrap_deviation: float
    ) -> ComplexArray:
        """Return the mean of ramp(S) exp(-2 pi i k (S - low) / period) over one period.

        Where the period wraps, the ramp is smoothed by a Gaussian of ``wrap_deviation`` periods.
        """
        first, last = self.evaluate(np.array([low, low + period]))
        start, stop = np.clip((np.array([0, self.width]) + self.strike - low) / period, 0, 1)
        frequencies = 2 * np.pi * np.arange(1, n_terms)
        wrap = np.exp(-((frequencies * wrap_deviation) ** 2) / 2)
        # The derivative is a box from start to stop, and a spike at the wrap.
        box, end = (wrap if x in (0, 1) else np.exp(-1j * frequencies * x) for x in (start, stop))
        mean = last - (last - first) * (start + stop) / 2
        if stop > start:
            box = (box - end) / (1j * frequencies * (stop - start))
            # Smoothing a kink changes the area by half its slope times the variance.
            n_kinks = int(start == 0) - int(stop == 1)
            mean += n_kinks * (last - first) / (stop - start) * wrap_deviation**2 / 2
        return np.asarray(np.append(mean, (last - first) * (box - wrap) / (1j * frequencies)))


@dataclass(frozen=True)
class Barrier:
    """The payoff is 0 if any variable is outside [low, high], or for ``knocks_in`` if none is."""

    low: float
    high: float
    knocks_in: bool

    def convert_survival(self, survival: FloatArray) -> FloatArray:
        """Return the probability of a payoff, from that of staying within the barrier."""
        return 1 - survival if self.knocks_in else survival


@dataclass(frozen=True)
class Underlying:
    """The sum S of the variables times ``weights``."""

    coordinates: Coordinates
    weights: FloatArray
    barrier: Barrier | None = None

    @property
    def axes(self) -> Sequence[Axis]:
        return self.coordinates.axes

    @cached_property
    def register_weights(self) -> FloatArray:
        return self.weights @ self.coordinates.mixing

    @cached_property
    def active_registers(self) -> list[int]:
        return np.flatnonzero(self.register_weights).tolist()

    @property
    def support(self) -> tuple[float, float]:
        ends = np.array([(axis.low, axis.high) for axis in self.axes])
        low, high = np.sort(self.register_weights[:, None] * ends).sum(axis=0).tolist()
        return low, high

    @property
    def is_integer(self) -> bool:
        """Whether S is an integer combination of integers, as a count of defaults is."""
        axes = [self.axes[k] for k in self.active_registers]
        has_integers = all(isinstance(a, EvenAxis) and a.has_consecutive_integers for a in axes)
        return has_integers and not (self.register_weights % 1).any()

    def compute_term(self, register: int, indices: Indices | None = None) -> FloatArray:
        """Return a register's contribution to S, by default at each of its indices."""
        axis = self.axes[register]
        indices = np.arange(2**axis.n_qubits) if indices is None else indices
        return np.asarray(self.register_weights[register] * axis.decode_indices(indices))

    def compute_sums(self, indices: Sequence[Indices]) -> FloatArray:
        """Return S. Here and below, ``indices`` has one broadcastable array for each register."""
        return reduce(np.add, (self.compute_term(k, indices[k]) for k in self.active_registers))

    def compute_survivals(self, indices: Sequence[Indices], cell_size: int = 1) -> list[FloatArray]:
        """Return, for each register, the fraction of each bin that is within the barrier."""
        assert self.barrier is not None
        return [
            compute_overlap(
                points, axis.locate_interval(self.barrier.low, self.barrier.high), cell_size
            )
            for axis, points in zip(self.axes, indices, strict=True)
        ]

    def compute_barrier_factors(self, samples: FloatArray) -> FloatArray:
        """Return 1 for each row of values at which the barrier allows a payoff, and else 0."""
        if self.barrier is None:
            return np.ones(len(samples))
        is_inside = ((samples >= self.barrier.low) & (samples <= self.barrier.high)).all(axis=1)
        return self.barrier.convert_survival(is_inside.astype(float))

    def locate_exercise(self, strike: float) -> tuple[float, float]:
        """Return the positions between which S >= ``strike``, on the one active register."""
        (register,) = self.active_registers
        weight = self.register_weights[register]
        ends = (strike / weight, math.inf) if weight > 0 else (-math.inf, strike / weight)
        return self.axes[register].locate_interval(*ends)

    def is_threshold(self, ramp: Ramp) -> bool:
        """Return whether the payoff is an indicator on one register, whose edge splits a bin."""
        return not ramp.width and len(self.active_registers) == 1


def compute_overlap(
    indices: Indices, interval: tuple[float, float], cell_size: int = 1
) -> FloatArray:
    """Return the fraction within ``interval`` of the ``cell_size`` bins centered on each index."""
    start, stop = ((indices + 0.5 - end) / cell_size for end in interval)
    return np.asarray(np.clip(0.5 + start, 0, 1) * np.clip(0.5 - stop, 0, 1))
