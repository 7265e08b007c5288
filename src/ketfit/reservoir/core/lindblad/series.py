"""exp(t A) as a series of Faber polynomials, given a rectangle around A's numerical range.

The ellipse z(w) = c + p w + q / w, |w| = 1, encloses the rectangle. Its polynomials are F_0 = 1,
F_1 = (z - c) / p and F_k+1 = F_1 F_k - (q / p) F_k-1, with twice that last term for F_2. The
coefficients are the Fourier coefficients of exp(t z(w)). Since |F_k(A)| <= 2 even if A is not
normal (Beckermann, 2005), they bound the error. Without dissipation this is Chebyshev's series.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterError

_MIN_COEFFICIENT = 1e-11
# The logarithm of the largest coefficient, which multiplies the rounding errors.
_MAX_GROWTH = 7.0
# For one series: the largest t p, which is about half its terms, and the nodes that share it.
_MAX_SEGMENT_PHASE = 500.0
MAX_SEGMENT_NODES = 16
_MAX_STEP_PHASE = 1e5


class Rectangle(NamedTuple):
    """Real parts in [low, high], and imaginary parts in [-frequency, frequency]."""

    low: float
    high: float
    frequency: float


@dataclass(frozen=True)
class Series:
    """Row v of ``coefficients`` evolves over v + 1 intervals. A node takes ``n_substeps``."""

    center: float  # c
    scale: float  # 1 / p
    ratio: float  # q / p
    coefficients: FloatArray
    n_substeps: int


def plan_series(bounds: Rectangle, node_interval: float, n_nodes: int) -> Series:
    """Return the series that spans as many nodes as its rounding errors allow."""
    center = (bounds.low + bounds.high) / 2
    # The enclosing ellipse with the smallest sum of semi-axes. The floor keeps it from vanishing.
    half_sides = np.array([bounds.high - center, max(bounds.frequency, 1e-100)]) ** (2 / 3)
    real_axis, imaginary_axis = half_sides * np.sqrt(half_sides.sum())
    p = (real_axis + imaginary_axis) / 2
    q = (real_axis - imaginary_axis) / 2
    if not p * node_interval * n_nodes <= _MAX_STEP_PHASE:
        raise ParameterError(
            "The Lindblad equation is too stiff: time multiplied by its energies and rates is "
            f"{p * node_interval * n_nodes:.3g}, above the limit of {_MAX_STEP_PHASE:g}. Lower "
            "time or the rates, or set noise_model='layer'.",
            "time",
            "noise_model",
        )
    # The fraction of one series that a node takes.
    load = node_interval * max((center + real_axis) / _MAX_GROWTH, p / _MAX_SEGMENT_PHASE)
    n_substeps = max(1, math.ceil(load))
    max_nodes = max(1, int(1 / max(load, 1 / MAX_SEGMENT_NODES)))
    n_rows = math.ceil(n_nodes / math.ceil(n_nodes / max_nodes))
    times = node_interval / n_substeps * np.arange(1, n_rows + 1)
    n_points = 2 ** math.ceil(math.log2(8 * p * times[-1] + 128))
    w = np.exp(2j * np.pi * np.arange(n_points) / n_points)
    spectrum = np.fft.fft(np.exp(np.outer(times, center + p * w + q / w)), norm="forward")
    coefficients = spectrum.real[:, : n_points // 2]
    n_terms = np.flatnonzero((np.abs(coefficients) > _MIN_COEFFICIENT).any(axis=0))[-1] + 1
    return Series(center, 1 / p, q / p, coefficients[:, :n_terms], n_substeps)
