"""Compiled evaluation of Chebyshev series, and the extrema of a function on [-1, 1]."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.jit.decorators import kernel
from ketfit._core.simd import broadcast_scalar, load_vector, store_vector

# An elementwise function of a real or complex array.
type Function = Callable[[GenericArray], GenericArray]

# Four registers, so that a step of the recurrence need not wait for the previous one.
_N_LANES = 32
_WIDTH = (0,) * _N_LANES


@kernel
def run_clenshaw(coefficients: FloatArray, z: FloatArray, out: FloatArray) -> None:
    """Compute out <- sum_k c_k T_k(z) for flat arrays, by Clenshaw's recurrence.

    The even and the odd terms each obey T_(k+2) = 2 T_2 T_k - T_(k-2). Apart from a constant, most
    activations have only one parity, which halves the work.
    """
    degree_by_parity = np.zeros(2, np.int64)
    for k in range(len(coefficients)):
        if coefficients[k] != 0:
            degree_by_parity[k % 2] = k
    scratch = np.zeros(_N_LANES)
    zero = broadcast_scalar(0.0, _WIDTH)
    one = broadcast_scalar(1.0, _WIDTH)
    for start in range(0, len(z), _N_LANES):
        n_remaining = len(z) - start
        if n_remaining >= _N_LANES:
            x = load_vector(z, start, _WIDTH)
        else:
            for i in range(n_remaining):
                scratch[i] = z[start + i]
            x = load_vector(scratch, 0, _WIDTH)
        t2 = (x + x) * x - one
        twice_t2 = t2 + t2
        current = previous = zero
        for k in range(degree_by_parity[0], 0, -2):
            term = broadcast_scalar(coefficients[k], _WIDTH) - previous + twice_t2 * current
            previous = current
            current = term
        even_sum = broadcast_scalar(coefficients[0], _WIDTH) - previous + t2 * current
        current = previous = zero
        for k in range(degree_by_parity[1], 0, -2):
            term = broadcast_scalar(coefficients[k], _WIDTH) - previous + twice_t2 * current
            previous = current
            current = term
        values = even_sum + x * (current - previous)
        if n_remaining >= _N_LANES:
            store_vector(out, start, values)
        else:
            store_vector(scratch, 0, values)
            for i in range(n_remaining):
                out[start + i] = scratch[i]


def evaluate_series(coefficients: FloatArray, z: ArrayLike) -> FloatArray:
    """Return sum_k c_k T_k(z), in the shape of ``z``."""
    points = np.require(z, np.float64, ["C", "W"])
    values = np.empty(points.shape)
    run_clenshaw(np.array(coefficients, np.float64), points.reshape(-1), values.reshape(-1))
    return values


def create_chebyshev_grid(degree: int) -> FloatArray:
    """Return exactly symmetric points on [-1, 1], with 16 or more between extrema of T_degree."""
    half_size = max(1024, 1 << (8 * degree).bit_length())
    return np.sin(np.pi / 2 * np.arange(-half_size, half_size + 1) / half_size)


def find_extrema(function: Function, points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the positions and values of the positive maxima and the negative minima.

    Each is located on ``points`` and refined on ever finer grids, which also works at a kink.
    """
    values = function(points)
    signs = np.where(values < 0, -1.0, 1.0)
    padded = np.pad(values, 1, constant_values=np.nan)
    magnitudes = np.abs(values)
    extremum_mask = ~(signs * padded[:-2] > magnitudes) & ~(signs * padded[2:] >= magnitudes)
    z = points[extremum_mask]
    signs = signs[extremum_mask, None]
    radii = 1.5 * np.gradient(points)[extremum_mask, None]
    rows = np.arange(len(z))
    for _ in range(8):
        candidates = np.clip(z[:, None] + radii * np.linspace(-1, 1, 17), -1, 1)
        z = candidates[rows, (signs * function(candidates)).argmax(axis=1)]
        radii = radii / 8
    z = np.sort(z)
    return z, function(z)


def find_series_range(coefficients: FloatArray) -> tuple[float, float]:
    """Return the minimum and the maximum of a Chebyshev series on [-1, 1]."""
    centered = np.append(0.0, coefficients[1:])
    points = create_chebyshev_grid(len(centered))
    values = find_extrema(lambda z: evaluate_series(centered, z), points)[1] + coefficients[0]
    return float(values.min()), float(values.max())
