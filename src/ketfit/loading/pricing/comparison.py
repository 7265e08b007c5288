"""A price by amplitude estimation beside Monte Carlo, in queries and in time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray
from ketfit._core.rng import RandomState
from ketfit.loading.core.estimation.simulation import MIN_PRECISION
from ketfit.loading.estimators.gaussian import GaussianLoader
from ketfit.loading.pricing.monte_carlo import (
    PayoffSampler,
    SobolConvergence,
    SobolEstimate,
    estimate_with_sobol,
    measure_convergence,
)
from ketfit.loading.pricing.options import (
    BarrierLevels,
    Strike,
    create_underlying,
    parse_barrier,
    parse_payoff,
    price_option,
)
from ketfit.loading.pricing.results import OptionPrice
from ketfit.loading.pricing.valuation import RELATIVE_PRECISION

# An optimistic time for one layer of gates, with no error correction, routing or measurement.
LAYER_SECONDS = 50e-9
_SOBOL_STREAM = 110
# Half-widths as fractions of the price, two per decade.
_RELATIVE_PRECISIONS = np.logspace(-1, -7, 13)


class QueryCounts(NamedTuple):
    """Each method's evaluations of the payoff, for an interval of half-width ``precision``."""

    precision: float
    amplitude_estimation: int
    monte_carlo: float
    sobol: float
    is_extrapolated: bool  # Sobol's count
    is_below_bias: bool


class Crossover(NamedTuple):
    """The half-width below which amplitude estimation needs fewer queries than a baseline."""

    precision: float
    is_extrapolated: bool
    is_below_bias: bool


@dataclass(frozen=True)
class PricingComparison:
    """The result of :func:`compare_pricing`.

    Attributes
    ----------
    price : OptionPrice
    sobol : SobolEstimate
        ``estimate``, ``half_width``, ``n_points`` and ``seconds`` of a run to the same precision.
    precision : float
        The half-width that both were run to.
    convergence : SobolConvergence
        The measured ``errors`` of one scramble at each of ``sizes``, and their ``rate``.
    """

    price: OptionPrice
    sobol: SobolEstimate
    precision: float
    convergence: SobolConvergence

    @property
    def bias(self) -> float:
        """The sum of the grid, loader and payoff errors, which no number of queries removes."""
        assert self.price.true is not None
        return self.price.encoded - self.price.true

    @property
    def max_bias(self) -> float:
        """The size of ``bias``, or twice its standard error if that is larger."""
        return max(abs(self.bias), 2 * self.price.standard_error)

    @cached_property
    def query_counts(self) -> list[QueryCounts]:
        """The counts from 10% of the price down to 1e-7 of it. A constant payoff has none."""
        if not (self.price.scale and self.convergence.payoff_deviation):
            return []
        precisions = _RELATIVE_PRECISIONS * (abs(self.sobol.estimate) or abs(self.price.estimate))
        return [
            QueryCounts(
                precision,
                self.price.count_queries(precision),
                self.convergence.count_random_points(precision),
                self.convergence.count_points(precision),
                self.convergence.is_extrapolated(precision),
                precision < self.max_bias,
            )
            for precision in precisions[precisions >= MIN_PRECISION * self.price.scale].tolist()
        ]

    @property
    def monte_carlo_crossover(self) -> Crossover | None:
        """None if plain Monte Carlo needs fewer queries at the finest of ``query_counts``."""
        precision = self._find_crossover([row.monte_carlo for row in self.query_counts])
        return None if precision is None else Crossover(precision, False, precision < self.max_bias)

    @property
    def sobol_crossover(self) -> Crossover | None:
        """None if Sobol needs fewer queries at the finest of ``query_counts``."""
        if (precision := self._find_crossover([row.sobol for row in self.query_counts])) is None:
            return None
        is_extrapolated = self.convergence.is_extrapolated(precision)
        return Crossover(precision, is_extrapolated, precision < self.max_bias)

    @property
    def device_seconds(self) -> float:
        """The time of all queries on a noiseless device, at ``LAYER_SECONDS`` per layer."""
        return self.price.n_queries * self.price.cost.depth * LAYER_SECONDS

    @property
    def sobol_seconds(self) -> float:
        """Sobol's time to ``precision``: measured, or extrapolated if its run stopped short."""
        if self.sobol.half_width <= self.precision or not self.precision:
            return self.sobol.seconds
        shortfall = self.sobol.half_width / self.precision
        return float(self.sobol.seconds * shortfall ** (1 / self.convergence.rate))

    @property
    def outcome(self) -> Literal["quantum", "classical", "tie"]:
        """Whether amplitude estimation reaches ``precision`` sooner, and with fewer queries.

        A circuit with a larger bias never reaches it.
        """
        if not (self.price.scale and self.convergence.payoff_deviation):
            return "tie"
        # With few points, Sobol's time is that of its setup, which the device's time omits.
        has_fewer_queries = 0 < self.price.n_queries < self.convergence.count_points(self.precision)
        is_faster = has_fewer_queries and self.device_seconds < self.sobol_seconds
        return "quantum" if is_faster and self.max_bias <= self.precision else "classical"

    @property
    def verdict_lines(self) -> list[str]:
        if self.outcome == "tie":
            return [
                "The payoff is the same on every Sobol path or on the whole grid, so there is no "
                "convergence to compare. Check the strike and the barrier against the spot."
            ]
        lines = [self._describe_time()]
        if self.query_counts:
            lines += [
                self._describe_crossover("plain Monte Carlo", self.monte_carlo_crossover, False),
                self._describe_crossover(
                    f"Sobol, whose error falls as n^-{self.convergence.rate:.2f}",
                    self.sobol_crossover,
                    self.query_counts[-1].is_extrapolated,
                ),
            ]
        bias = f"{self.bias:+.2g}"
        if not self._is_bias_resolved:
            bias = f"within ±{self.max_bias:.2g}, the accuracy of the classical reference"
        point_nanoseconds = 1e9 * self.convergence.point_seconds
        lines.append(
            f"A query costs {self.price.cost.two_qubit_gates:,} two-qubit gates, where a Sobol "
            f"point takes {point_nanoseconds:,.0f} ns. The circuit's bias, which no number of "
            f"queries removes, is {bias}."
        )
        return lines

    @property
    def verdict(self) -> str:
        return " ".join(self.verdict_lines)

    def __str__(self) -> str:
        sobol = self.sobol
        summary = (
            f"Sobol       {sobol.estimate:12.6g}  ± {sobol.half_width:.2g} from "
            f"{sobol.n_points:,} points in {sobol.seconds:.2g} s"
        )
        return "\n".join([str(self.price), summary, *self.verdict_lines])

    @property
    def _is_bias_resolved(self) -> bool:
        return self.max_bias == abs(self.bias)

    @property
    def _bias_warning(self) -> str:
        return f"{'is' if self._is_bias_resolved else 'may be'} finer than the circuit's bias"

    def _find_crossover(self, baseline_counts: Sequence[float]) -> float | None:
        """Interpolate the last precision at which the baseline still needs no more queries."""
        counts = [max(row.amplitude_estimation, 1) for row in self.query_counts]
        log_ratios = np.log(np.divide(counts, baseline_counts))
        if not counts or log_ratios[-1] >= 0:
            return None
        precisions = [row.precision for row in self.query_counts]
        if (log_ratios < 0).all():
            return precisions[0]
        index = int(np.flatnonzero(log_ratios >= 0)[-1])
        fraction = log_ratios[index] / (log_ratios[index] - log_ratios[index + 1])
        return float(precisions[index] ** (1 - fraction) * precisions[index + 1] ** fraction)

    def _describe_time(self) -> str:
        is_measured = self.sobol.half_width <= self.precision
        winner = "Sobol Monte Carlo wins"
        if self.outcome == "quantum":
            winner = "Amplitude estimation would win in time, on a device that does not exist"
        elif self.device_seconds >= self.sobol_seconds:
            winner += " in time"
        text = (
            f"{winner}: to ±{self.precision:.2g}, Sobol "
            f"{'took' if is_measured else 'would take, by extrapolation,'} "
            f"{_format_seconds(self.sobol_seconds)} on one core, and amplitude estimation would "
            f"take {_format_seconds(self.device_seconds)} on a noiseless device at "
            f"{1e9 * LAYER_SECONDS:.0f} ns per layer of gates."
        )
        if self.max_bias > self.precision:
            text += f" That precision {self._bias_warning}."
        return text

    def _describe_crossover(
        self, baseline: str, crossover: Crossover | None, is_extrapolated: bool
    ) -> str:
        """``is_extrapolated`` is of the baseline's count at the finest precision."""
        if crossover is None:
            claim = f"needs more queries even at ±{self.query_counts[-1].precision:.1g}"
        else:
            is_extrapolated = crossover.is_extrapolated
            claim = f"needs fewer queries below about ±{crossover.precision:.1g}"
            if crossover.is_below_bias:
                claim += f", which {self._bias_warning}"
        return f"Against {baseline}, amplitude estimation {claim}" + (
            " (an extrapolation)." if is_extrapolated else "."
        )


def compare_pricing(
    loader: GaussianLoader,
    strike: Strike,
    kind: str = "call",
    *,
    weights: ArrayLike | None = None,
    barrier: BarrierLevels = None,
    knock: str = "out",
    discount: float = 1.0,
    precision: float | None = None,
    confidence: float = 0.95,
    accumulator_qubits: int | None = None,
    random_state: RandomState = None,
) -> PricingComparison:
    """Run ``price_option``, and Sobol Monte Carlo on the loader's continuous model.

    Both return an interval of the same half-width and confidence. Sobol's comes from 8 scrambles,
    with the principal components on the leading coordinates. Its error is measured over 32 more,
    and extrapolated by a power law. The parameters are those of ``price_option``.

    >>> from ketfit.loading import model_log_prices
    >>> loader = GaussianLoader(marginals="lognormal").fit_density(model_log_prices(100, 0.2))
    >>> result = compare_pricing(loader, 100, random_state=0)
    >>> round(result.sobol.estimate, 1), result.outcome
    (8.0, 'classical')
    """
    if not isinstance(loader, GaussianLoader):
        raise ValueError(
            "loader must be a fitted GaussianLoader, whose continuous model Monte Carlo samples, "
            f"got a {type(loader).__name__}. For other loaders, use price_option."
        )
    price = price_option(
        loader,
        strike,
        kind,
        weights=weights,
        barrier=barrier,
        knock=knock,
        discount=discount,
        precision=precision,
        confidence=confidence,
        accumulator_qubits=accumulator_qubits,
        random_state=random_state,
    )
    sign, ramp = parse_payoff(strike, kind)
    underlying = create_underlying(loader, weights, sign, parse_barrier(barrier, knock))

    def compute_payoffs(paths: FloatArray) -> FloatArray:
        payoffs = discount * ramp.evaluate(paths @ underlying.weights)
        return payoffs * underlying.compute_barrier_factors(paths)

    sampler = PayoffSampler(loader._get_latent_model(), compute_payoffs)
    rng = loader._create_rng(random_state, _SOBOL_STREAM)
    convergence = measure_convergence(sampler, confidence, rng)
    precision = precision or RELATIVE_PRECISION * abs(price.estimate)
    sobol = estimate_with_sobol(sampler, convergence, precision, rng)
    return PricingComparison(price, sobol, precision, convergence)


def _format_seconds(seconds: float) -> str:
    return f"{seconds:,.0f} s" if seconds >= 10 else f"{seconds:.2g} s"
