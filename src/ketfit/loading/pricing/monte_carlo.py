"""The classical baseline of a price: scrambled Sobol points on the principal components."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri, stdtrit
lazy from scipy.stats import qmc

from ketfit._core.arrays import FloatArray
from ketfit._core.parallel.threads import limit_threads
from ketfit.evaluation.timing import time_call
from ketfit.loading.core.gaussian.fitting import LatentModel

# The independent scrambles from which an estimate gets its interval.
N_SCRAMBLES = 8
# More of them measure the error, which is then within about 13%.
_N_MEASURED_SCRAMBLES = 32
_MIN_POINTS = 2**4
_MAX_MEASURED_POINTS = 2**16
# Points times variables: in one scramble of the measurement, of an estimate, and in memory.
_MAX_MEASURED_VALUES = 2**19
_MAX_ESTIMATE_VALUES = 2**24
_CHUNK_VALUES = 2**16
# The largest sizes, whose errors give the rate of convergence.
_N_FITTED_SIZES = 8
# The error of a scrambled net falls as n^-rate: between plain sampling's rate and n^-1.5.
_RATE_RANGE = (0.5, 1.5)
_SOBOL_BITS = 30


@dataclass(frozen=True)
class PayoffSampler:
    """``compute_payoffs`` maps the variables of ``model``, one row per path, to their payoffs."""

    model: LatentModel
    compute_payoffs: Callable[[FloatArray], FloatArray]

    def iterate_payoffs(self, n_points: int, rng: np.random.Generator) -> Iterator[FloatArray]:
        """Yield the payoffs at the first ``n_points`` of one scramble, a power of 2, in chunks."""
        engine = qmc.Sobol(self.model.uniform_count, bits=_SOBOL_BITS, rng=rng)
        chunk_size = min(n_points, _round_down_to_power(_CHUNK_VALUES / self.model.uniform_count))
        for _ in range(n_points // chunk_size):
            uniforms = engine.random(chunk_size) + 2.0 ** -(_SOBOL_BITS + 1)
            yield self.compute_payoffs(self.model.transform_uniforms(uniforms))


@dataclass(frozen=True)
class SobolEstimate:
    """The mean over ``n_points`` in all, the half-width of its interval, and its time."""

    estimate: float
    half_width: float
    n_points: int
    seconds: float


@dataclass(frozen=True)
class SobolConvergence:
    """The standard deviation ``errors`` of one scramble's mean, at each number of points."""

    sizes: FloatArray
    errors: FloatArray
    payoff_deviation: float
    confidence: float
    point_seconds: float

    @cached_property
    def _power_law(self) -> tuple[float, float]:
        """The rate, and the fitted error at the largest size."""
        log_sizes = np.log(self.sizes[-_N_FITTED_SIZES:] / self.sizes[-1])
        log_errors = np.log(self._envelope[-_N_FITTED_SIZES:])
        rate = float(np.clip(-np.polyfit(log_sizes, log_errors, 1)[0], *_RATE_RANGE))
        return rate, float(np.exp(np.mean(log_errors + rate * log_sizes)))

    @cached_property
    def _envelope(self) -> FloatArray:
        """Non-increasing errors. Few points can all miss a rare payoff, and so agree exactly."""
        return np.maximum.accumulate(self.errors[::-1].clip(np.finfo(float).tiny))[::-1]

    @property
    def rate(self) -> float:
        """The error falls as n^-rate."""
        return self._power_law[0]

    def count_points(self, precision: float) -> float:
        """Return the points, over all ``N_SCRAMBLES``, for an interval of this half-width."""
        error = precision / _compute_interval_factor(self.confidence)
        rate, last_error = self._power_law
        if self.is_extrapolated(precision):
            size = self.sizes[-1] * max((last_error / error) ** (1 / rate), 1)
        else:
            size = np.exp(np.interp(-np.log(error), -np.log(self._envelope), np.log(self.sizes)))
        return float(N_SCRAMBLES * size)

    def is_extrapolated(self, precision: float) -> bool:
        return bool(precision < _compute_interval_factor(self.confidence) * self._envelope[-1])

    def count_random_points(self, precision: float) -> float:
        """Return the points that plain Monte Carlo needs, by the central limit theorem."""
        return float((ndtri((1 + self.confidence) / 2) * self.payoff_deviation / precision) ** 2)


def measure_convergence(
    sampler: PayoffSampler, confidence: float, rng: np.random.Generator
) -> SobolConvergence:
    """Measure the spread over scrambles at each power of 2."""
    n_points = _round_down_to_power(_MAX_MEASURED_VALUES / sampler.model.uniform_count)
    n_points = min(n_points, _MAX_MEASURED_POINTS)
    sizes = 2 ** np.arange(_MIN_POINTS.bit_length() - 1, n_points.bit_length())

    def compute_scrambles() -> list[FloatArray]:
        return [
            np.concatenate(list(sampler.iterate_payoffs(n_points, rng)))
            for _ in range(_N_MEASURED_SCRAMBLES)
        ]

    with limit_threads(1):
        scrambles, seconds = time_call(compute_scrambles)
    payoffs = np.array(scrambles)
    errors = np.array([payoffs[:, :size].mean(axis=1).std(ddof=1) for size in sizes])
    return SobolConvergence(
        sizes.astype(float), errors, float(payoffs.std()), confidence, seconds / payoffs.size
    )


def estimate_with_sobol(
    sampler: PayoffSampler,
    convergence: SobolConvergence,
    precision: float,
    rng: np.random.Generator,
) -> SobolEstimate:
    """Double the points until the half-width is ``precision``, up to ``_MAX_ESTIMATE_VALUES``.

    The first size is the one that ``convergence`` predicts. The time, on one thread, is that of all
    sizes tried.
    """
    max_points = _round_down_to_power(
        _MAX_ESTIMATE_VALUES / sampler.model.uniform_count / N_SCRAMBLES
    )
    required_points = convergence.count_points(precision) / N_SCRAMBLES if precision else 1

    def run_estimate() -> tuple[float, float, int]:
        n_points = 2 ** math.ceil(math.log2(min(max(required_points, _MIN_POINTS), max_points)))
        while True:
            means = [
                sum(chunk.sum() for chunk in sampler.iterate_payoffs(n_points, rng)) / n_points
                for _ in range(N_SCRAMBLES)
            ]
            half_width = _compute_interval_factor(convergence.confidence) * np.std(means, ddof=1)
            if half_width <= precision or n_points >= max_points:
                return float(np.mean(means)), float(half_width), N_SCRAMBLES * n_points
            n_points *= 2

    with limit_threads(1):
        result, seconds = time_call(run_estimate)
    return SobolEstimate(*result, seconds)


def _compute_interval_factor(confidence: float) -> float:
    """Return the half-width of Student's interval, per standard deviation of one scramble."""
    return float(stdtrit(N_SCRAMBLES - 1, (1 + confidence) / 2) / math.sqrt(N_SCRAMBLES))


def _round_down_to_power(value: float) -> int:
    return 1 << int(value).bit_length() - 1
