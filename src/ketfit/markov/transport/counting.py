"""Master equations, and full counting statistics.

A counted process has three generators that act on a column state. One keeps the count n, one
increments it, and one decrements it::

    d x_n / dt = stay x_n + up x_(n-1) + down x_(n+1)

Their sum is the ordinary master equation. A density matrix is vectorized in row-major order.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import expm

from ketfit._core.arrays import ComplexArray, FloatArray, GenericArray, IntArray
from ketfit._core.memory import check_memory
from ketfit._core.validation import as_finite

_MIN_AMPLITUDE = 1e-14
# The limit on the number of exponentials, each weighted by its cost relative to 16 x 16.
_MAX_EXPONENTIALS = 5e6
_BLOCK_ELEMENTS = 2**18


class CountedProcess(NamedTuple):
    stay: ComplexArray
    up: ComplexArray
    down: ComplexArray
    trace: FloatArray  # its dot product with a state is the state's total probability

    @property
    def generator(self) -> ComplexArray:
        return self.stay + self.up + self.down


class CountDistribution(NamedTuple):
    counts: IntArray
    probabilities: FloatArray  # (counts,), or (times, counts)


def validate_times(times: ArrayLike) -> FloatArray:
    array = as_finite("times", times)
    if array.ndim > 1 or not array.size or array.min() < 0:
        raise ValueError("times must be one time or a flat list of them, and none negative.")
    return array


def evolve_state(generator: GenericArray, state: GenericArray, times: FloatArray) -> GenericArray:
    """Return exp(generator t) state for each time, with shape (*times.shape, len(state))."""
    states = [expm(generator * time) @ state for time in times.ravel()]
    return np.reshape(states, (*times.shape, -1))


def solve_master_equation(rates: ArrayLike, initial: ArrayLike, times: ArrayLike) -> FloatArray:
    """Solve dP(y)/dt = sum_z W(z, y) P(z) - W(y, z) P(y), with ``rates[z, y]`` from z to y.

    >>> solve_master_equation([[0, 1.0], [3.0, 0]], [1, 0], 100).round(3)
    array([0.75, 0.25])
    """
    rates = as_finite("rates", rates)
    initial = as_finite("initial", initial)
    if initial.ndim != 1 or rates.shape != initial.shape * 2:
        raise ValueError(
            f"rates must be square with a row for each entry of initial, got shapes {rates.shape} "
            f"and {initial.shape}."
        )
    rates = rates - np.diag(np.diag(rates))
    if rates.min() < 0 or initial.min() < 0 or abs(initial.sum() - 1) > 1e-6:
        raise ValueError("rates must not be negative, and initial must be probabilities of sum 1.")
    return evolve_state(rates.T - np.diag(rates.sum(axis=1)), initial, validate_times(times))


def find_steady_state(generator: GenericArray, trace: FloatArray) -> GenericArray:
    """Return the null vector of ``generator`` that has total probability 1."""
    _, singular_values, right_vectors = np.linalg.svd(generator)
    if len(singular_values) > 1 and singular_values[-2] <= 1e-13 * singular_values[0]:
        raise ValueError(
            "There is no unique steady state: some states are disconnected, so long-run values "
            "depend on the initial state. Connect every state by a non-zero rate or coupling."
        )
    null_vector = right_vectors[-1].conj()
    return np.asarray(null_vector / (trace @ null_vector))


def compute_cumulant_rates(
    generator: GenericArray,
    first_moment: GenericArray,
    second_moment: GenericArray,
    trace: FloatArray,
) -> tuple[float, float]:
    """Return the steady-state growth rates of the count's mean and variance.

    The moments are the jump operators weighted by their count and by its square.
    """
    state = find_steady_state(generator, trace)
    mean = trace @ first_moment @ state
    # The projector makes the generator invertible, and annihilates every column of trace 0.
    projector = np.abs(generator).max() * np.outer(state, trace) if len(state) > 1 else 1
    response = np.linalg.solve(generator - projector, first_moment @ state - mean * state)
    variance = trace @ second_moment @ state - 2 * trace @ first_moment @ response
    return float(mean.real), float(variance.real)


def compute_fano_factor(mean: float, variance: float) -> float:
    if abs(mean) <= 1e-12 * abs(variance):
        raise ValueError("No current flows, so the Fano factor is not defined. Apply a bias.")
    return variance / abs(mean)


def evolve_by_count(
    process: CountedProcess, initial_states: GenericArray, time: float
) -> tuple[IntArray, ComplexArray]:
    """Return the non-negligible counts n after ``time``, and x_n for each.

    Each column of ``initial_states`` is a state at n = 0. The x_n are the Fourier coefficients of
    x(chi) = exp(time (stay + e^(i chi) up + e^(-i chi) down)) initial_states.
    """
    stay, up, down, trace = process
    min_count = -_bound_jump_count(trace @ down, time)
    max_count = _bound_jump_count(trace @ up, time)
    n_counts = max_count - min_count + 1
    n_bytes = 64 * n_counts * (initial_states.size + 1)
    check_memory(f"Resolving {n_counts:,} counts", n_bytes, "Use a shorter time.")
    if n_counts * max(1, len(stay) / 16) ** 3 > _MAX_EXPONENTIALS:
        raise ValueError(
            f"By time {time:g} the count can reach {max_count:,}, too many values to resolve. "
            "It is then close to normally distributed: use the current and the Fano factor."
        )
    transforms = np.empty((n_counts, *initial_states.shape), complex)
    block_size = max(1, _BLOCK_ELEMENTS // stay.size)
    for start in range(0, n_counts, block_size):
        frequencies = np.arange(start, min(n_counts, start + block_size))
        phases = np.exp(2j * np.pi * frequencies / n_counts)[:, None, None]
        transforms[frequencies] = expm(time * (stay + phases * up + down / phases)) @ initial_states
    counts = np.arange(min_count, max_count + 1)
    states = (np.fft.fft(transforms, axis=0) / n_counts)[counts % n_counts]
    # The rounding error of the exponential grows with the time.
    threshold = _MIN_AMPLITUDE * max(1.0, np.abs(stay).max() * time / n_counts)
    significant = np.flatnonzero(np.abs(states).max(axis=(1, 2)) > threshold)
    support = slice(significant[0], significant[-1] + 1)
    return counts[support], np.asarray(states[support], complex)


def _bound_jump_count(rate_operator: GenericArray, time: float) -> int:
    """Return a count that a Poisson process at the maximum rate exceeds with probability 1e-17."""
    d = math.isqrt(len(rate_operator))
    mean = time * float(np.linalg.norm(rate_operator.reshape(d, d), 2))
    return math.ceil(mean + 9 * math.sqrt(mean) + 14) if mean else 0
