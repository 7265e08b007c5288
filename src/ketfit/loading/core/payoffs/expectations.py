"""The mean of a payoff under a loader's target and under its circuit, computed classically."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.special import erfc

from ketfit._core.arrays import ComplexArray, FloatArray
from ketfit.loading.core.coordinates import Indices
from ketfit.loading.core.payoffs.accumulator import Accumulator
from ketfit.loading.core.payoffs.contracts import Ramp, Underlying, compute_overlap
from ketfit.loading.core.registers import RegisterDistribution, RegisterWeights
from ketfit.loading.core.scenarios import (
    Scenarios,
    compute_standard_error,
    enumerate_scenarios,
    sample_scenarios,
)

# A contraction has one factor for each index, so it takes no larger register.
_MAX_CONTRACTED_QUBITS = 10
_N_HARMONICS = 1024
# The distribution of S is evaluated at this many points, from its harmonics.
_N_DENSITY_POINTS = 2**17
_CHUNK_ROWS = 2**13


class PayoffIntegrator(ABC):
    """Means of payoffs on one underlying, as sums over its values ``_sums``.

    The weights include the probability that the barrier allows a payoff.
    """

    _underlying: Underlying
    _scenarios: Scenarios
    _sums: FloatArray

    def compute_mean(self, ramp: Ramp, of_target: bool = False) -> tuple[float, float]:
        """Return the mean under the circuit or the target, and its standard error."""
        scenarios = self._scenarios
        weights = scenarios.target_weights if of_target else scenarios.model_weights
        terms = weights * self._evaluate_ramp(ramp)
        return float(terms.sum()), compute_standard_error(terms) if scenarios.is_sampled else 0.0

    def tabulate_payoff(self, ramp: Ramp) -> FloatArray | None:
        """Return the payoff of each basis state, or None if they are not enumerated."""
        return None

    def _evaluate_ramp(self, ramp: Ramp) -> FloatArray:
        if not self._underlying.is_threshold(ramp):
            return ramp.evaluate(self._sums)
        indices = self._scenarios.indices[self._underlying.active_registers[0]]
        interval = self._underlying.locate_exercise(ramp.strike)
        return compute_overlap(indices, interval, self._scenarios.cell_size)

    @abstractmethod
    def compute_harmonics(self, accumulator: Accumulator) -> ComplexArray:
        """Return the circuit's mean of exp(i k theta), for each k below the accumulator's size."""


class ScenarioIntegrator(PayoffIntegrator):
    """Sums over all basis states, or over samples."""

    def __init__(self, underlying: Underlying, scenarios: Scenarios) -> None:
        self._underlying = underlying
        self._sums = underlying.compute_sums(scenarios.indices)
        self._barrier_factors: FloatArray = np.ones(1)
        if underlying.barrier is not None:
            survivals = underlying.compute_survivals(scenarios.indices, scenarios.cell_size)
            factors = underlying.barrier.convert_survival(reduce(np.multiply, survivals))
            self._barrier_factors = factors
            scenarios = replace(
                scenarios,
                model_weights=factors * scenarios.model_weights,
                target_weights=factors * scenarios.target_weights,
            )
        self._scenarios = scenarios

    def tabulate_payoff(self, ramp: Ramp) -> FloatArray | None:
        if self._scenarios.is_sampled or self._scenarios.cell_size > 1:
            return None
        payoffs = self._barrier_factors * self._evaluate_ramp(ramp)
        return np.broadcast_to(payoffs, self._scenarios.model_weights.shape).ravel()

    def compute_harmonics(self, accumulator: Accumulator) -> ComplexArray:
        indices = self._scenarios.indices
        phases = reduce(
            np.add, (accumulator.compute_phases(*item) for item in enumerate(indices))
        ).ravel()
        weights = self._scenarios.model_weights.ravel()
        harmonics = np.zeros(2**accumulator.n_qubits, complex)
        for start in range(0, len(weights), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            rotations = np.exp(1j * phases[rows])
            terms = weights[rows].astype(complex)
            for k in range(len(harmonics)):
                harmonics[k] += terms.sum()
                terms *= rotations
        return harmonics


class ContractionIntegrator(PayoffIntegrator):
    """Inverts the characteristic function of S, which is a mean of products over the registers."""

    def __init__(
        self, underlying: Underlying, model: RegisterDistribution, target: RegisterWeights
    ) -> None:
        self._underlying = underlying
        self._model = model
        self._indices: list[Indices] = [np.arange(2**count) for count in model.qubits]
        if len(underlying.active_registers) == 1:
            self._sums = underlying.compute_sums(self._indices)
            factors = [np.ones((len(row), len(self._sums)), complex) for row in self._indices]
            factors[underlying.active_registers[0]] = np.eye(len(self._sums), dtype=complex)
            weights = [self._contract_factors(item, factors).real for item in (model, target)]
        else:
            low, high = underlying.support
            period = 1.02 * (high - low)
            start = (low + high - period) / 2
            self._sums = start + period * np.arange(_N_DENSITY_POINTS) / _N_DENSITY_POINTS
            terms = [
                underlying.compute_term(k) - start / len(model.qubits)
                for k in range(len(model.qubits))
            ]
            factors = _compute_powers([-2 * np.pi * term / period for term in terms], _N_HARMONICS)
            # A smooth end of the series keeps the ripples of a lattice of sums out of the tails.
            taper = erfc(np.linspace(-16, 5, _N_HARMONICS)) / 2
            weights = [
                np.fft.irfft(taper * self._contract_factors(item, factors), _N_DENSITY_POINTS)
                for item in (model, target)
            ]
        self._scenarios = Scenarios(self._indices, weights[0], weights[1])

    def compute_harmonics(self, accumulator: Accumulator) -> ComplexArray:
        phases = [accumulator.compute_phases(*item) for item in enumerate(self._indices)]
        return self._contract_factors(self._model, _compute_powers(phases, 2**accumulator.n_qubits))

    def _contract_factors(
        self, distribution: RegisterWeights, factors: Sequence[ComplexArray]
    ) -> ComplexArray:
        def compute_product_means(factors: Sequence[ComplexArray]) -> ComplexArray:
            means = distribution.compute_product_means(factors)
            assert means is not None
            return means

        if (barrier := self._underlying.barrier) is None:
            return compute_product_means(factors)
        survivals = self._underlying.compute_survivals(self._indices)
        means = compute_product_means(
            [a * b[:, None] for a, b in zip(factors, survivals, strict=True)]
        )
        return compute_product_means(factors) - means if barrier.knocks_in else means


def create_integrator(
    underlying: Underlying, model: RegisterDistribution, target: RegisterWeights
) -> PayoffIntegrator:
    """Enumerate few basis states, contract if that is tractable, and else sample."""
    if (scenarios := enumerate_scenarios(model, target)) is not None:
        return ScenarioIntegrator(underlying, scenarios)
    if max(model.qubits) <= _MAX_CONTRACTED_QUBITS:
        ones = [np.ones((2**count, 1), complex) for count in model.qubits]
        if all(item.compute_product_means(ones) is not None for item in (model, target)):
            return ContractionIntegrator(underlying, model, target)
    return ScenarioIntegrator(underlying, sample_scenarios(model, target))


def _compute_powers(phases: Sequence[FloatArray], n_powers: int) -> list[ComplexArray]:
    return [np.exp(1j * np.outer(row, np.arange(n_powers))) for row in phases]
