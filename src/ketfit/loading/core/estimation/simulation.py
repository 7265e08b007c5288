"""Amplitude estimation on a noiseless device, simulated from the exact probability of the flag."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ketfit._core.errors import ParameterError
from ketfit._core.validation import check_number
from ketfit.loading.core.estimation.iterative import (
    AmplitudeEstimate,
    create_simulated_counter,
    estimate_amplitude,
)

# As a fraction of the payoff's range.
MIN_PRECISION = 1e-10
DEFAULT_SHOTS = 100


@dataclass(frozen=True)
class EncodedMean:
    """A payoff's ``mean`` is offset + scale times the probability that a flag qubit is 1."""

    offset: float
    scale: float
    mean: float

    def simulate_estimation(
        self,
        precision: float,
        confidence: float,
        rng: np.random.Generator,
        shots: int = DEFAULT_SHOTS,
        is_sufficient: Callable[[float, float], bool] = lambda low, high: False,
    ) -> AmplitudeEstimate:
        """Stop at a half-width of ``precision``, or once the interval ``is_sufficient``."""
        if not self.scale:
            return AmplitudeEstimate(self.offset, (self.offset, self.offset), confidence, ())
        result = estimate_amplitude(
            create_simulated_counter((self.mean - self.offset) / self.scale, rng),
            max(precision / self.scale, MIN_PRECISION),
            confidence,
            shots,
            lambda *ends: is_sufficient(*(self.offset + self.scale * end for end in ends)),
        )
        return result.rescale_values(self.offset, self.scale)

    def rescale_values(self, offset: float, scale: float) -> EncodedMean:
        """Return the encoding of offset + scale times this mean, by the same flag."""
        return EncodedMean(
            offset + scale * self.offset, scale * self.scale, offset + scale * self.mean
        )

    def check_precision(self, precision: float) -> float:
        return check_number("precision", precision, low=MIN_PRECISION * self.scale)


def check_probability(name: str, value: float) -> float:
    if check_number(name, value, 0, 1) in (0, 1):
        raise ParameterError(f"{name} must be above 0 and below 1, got {value!r}.", name)
    return float(value)
