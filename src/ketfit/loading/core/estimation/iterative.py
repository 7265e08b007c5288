"""Iterative amplitude estimation (Grinko, Gacon, Zoufal and Woerner).

A circuit leaves its last qubit in |1> with probability a = sin^2(theta). After k Grover steps that
is sin^2((2k + 1) theta). Each round takes the largest k at which the confidence interval of theta
still lies on one monotonic branch of this curve, and narrows the interval by measuring.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaincinv

# Maps the Grover steps and the shots to the number of ones measured.
type OnesCounter = Callable[[int, int], int]


@dataclass(frozen=True)
class AmplitudeEstimate:
    """``interval`` contains the exact value with probability ``confidence``.

    ``method`` is "iterative" in a simulation. On a device it is "likelihood" for Grover steps with
    a fitted decay, or "sampling" if the noise allows none.
    """

    value: float
    interval: tuple[float, float]
    confidence: float
    # (Grover steps, shots) of each circuit that was run.
    rounds: tuple[tuple[int, int], ...]
    method: str = "iterative"

    @property
    def n_queries(self) -> int:
        """Applications of the loader or its inverse. Direct sampling takes one per sample."""
        return sum((2 * grover_steps + 1) * shots for grover_steps, shots in self.rounds)

    def rescale_values(self, offset: float, scale: float) -> AmplitudeEstimate:
        """Return the estimate of offset + scale times this value, for a positive ``scale``."""
        value, low, high = (offset + scale * a for a in (self.value, *self.interval))
        return replace(self, value=value, interval=(low, high))


def create_simulated_counter(amplitude: float, rng: np.random.Generator) -> OnesCounter:
    """Return the measurements of a noiseless device, for a = ``amplitude``."""
    theta = math.asin(math.sqrt(min(max(amplitude, 0.0), 1.0)))
    return lambda steps, shots: int(rng.binomial(shots, math.sin((2 * steps + 1) * theta) ** 2))


def estimate_amplitude(
    count_ones: OnesCounter,
    precision: float,
    confidence: float,
    shots: int,
    is_sufficient: Callable[[float, float], bool] = lambda low, high: False,
) -> AmplitudeEstimate:
    """Narrow the interval of a to a half-width of ``precision``, or until it suffices."""
    # The factor 2k + 1 more than doubles and stays below 1 / (high - low), which bounds this.
    max_factors = max(1, math.ceil(math.log2(math.pi / (4 * precision))) + 1)
    # The interval of theta, in units of pi / 2.
    low = 0.0
    high = 1.0
    factor = 1
    branch = 0
    # These accumulate over the rounds at the current factor.
    n_ones = n_shots = n_rounds = 0
    rounds: list[tuple[int, int]] = []
    while True:
        interval = (math.sin(low * math.pi / 2) ** 2, math.sin(high * math.pi / 2) ** 2)
        if interval[1] - interval[0] <= 2 * precision or is_sufficient(*interval):
            return AmplitudeEstimate(sum(interval) / 2, interval, confidence, tuple(rounds))
        next_factor, branch = _find_next_factor(factor, branch, low, high)
        if next_factor != factor:
            factor = next_factor
            n_ones = n_shots = n_rounds = 0
        round_shots = max(shots, n_shots // 2)
        rounds.append((factor // 2, round_shots))
        n_ones += count_ones(factor // 2, round_shots)
        n_shots += round_shots
        n_rounds += 1
        # These error probabilities sum to at most 1 - confidence over all rounds and factors.
        alpha = (1 - confidence) / (max_factors * n_rounds * (n_rounds + 1))
        angles = [
            2 / math.pi * math.asin(probability**0.5)
            for probability in _compute_clopper_pearson(n_ones, n_shots, alpha)
        ]
        low, high = sorted(
            (branch + (1 - angle if branch % 2 else angle)) / factor for angle in angles
        )


def _compute_clopper_pearson(n_ones: int, n_shots: int, alpha: float) -> tuple[float, float]:
    low = betaincinv(n_ones, n_shots - n_ones + 1, alpha / 2) if n_ones else 0.0
    high = 1 - betaincinv(n_shots - n_ones, n_ones + 1, alpha / 2) if n_ones < n_shots else 1.0
    return float(low), float(high)


def _find_next_factor(factor: int, branch: int, low: float, high: float) -> tuple[int, int]:
    """Return the largest odd factor above 2 ``factor`` that keeps [low, high] on one branch.

    Branch b spans [b, b + 1] in units of pi / 2. Without such a factor, nothing changes.
    """
    max_factor = int(1 / (high - low) - 1) // 2 * 2 + 1
    candidates = np.arange(max_factor, max(2 * factor, max_factor - 20_000), -2)
    feasible = candidates[candidates * high <= np.floor(candidates * low) + 1]
    return (int(feasible[0]), int(feasible[0] * low)) if len(feasible) else (factor, branch)
