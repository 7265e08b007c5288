"""The sizes of the registers and of the accumulator at which a result's bias is negligible.

A barrier, a far tail or a hedged portfolio needs finer registers than the distribution alone
suggests. So the sizes that the caller left to their defaults grow until the circuit's value, which
is computed classically, is close to that of the loader's continuous model.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ketfit._core.validation import check_integer
from ketfit.loading.core.gaussian.layout import MAX_REGISTER_QUBITS
from ketfit.loading.core.payoffs.accumulator import MAX_ACCUMULATOR_QUBITS
from ketfit.loading.core.payoffs.contracts import Underlying
from ketfit.loading.core.payoffs.encoding import PayoffEncoder
from ketfit.loading.estimators.base import Loader
from ketfit.loading.estimators.gaussian import GaussianLoader

_MAX_ATTEMPTS = 7
# The values of all registers together.
_MAX_TABLE_SIZE = 2**13
# As fractions of the value. Default sizes reject a bias above the second.
_WARNED_BIAS = 0.02
_REJECTED_BIAS = 0.05
# A value counts as at least this many standard deviations of the underlying: in selecting sizes,
# and in those two checks.
_MIN_MAGNITUDE = 1e-5
_MIN_CHECKED_MAGNITUDE = 1e-3


@dataclass(frozen=True)
class Stages:
    """A value, as in ``CircuitEstimate``."""

    # Under the continuous model, if the loader has one, with its standard error.
    model: tuple[float, float] | None
    on_grid: float
    loaded: float
    encoded: float
    standard_error: float
    # The value of no exposure, and the natural unit of a value.
    origin: float
    unit: float

    @property
    def reference(self) -> float:
        return self.on_grid if self.model is None else self.model[0]

    def measure_error(self, error: float, min_magnitude: float = _MIN_MAGNITUDE) -> float:
        """Return ``error`` as a fraction of the value, or 0 if it is within the sampling noise."""
        noise = math.hypot(self.standard_error, 0 if self.model is None else self.model[1])
        magnitude = max(abs(self.reference - self.origin), min_magnitude * self.unit)
        return abs(error) / magnitude if abs(error) > 3 * noise and magnitude else 0.0

    @property
    def bias(self) -> float:
        return self.measure_error(self.encoded - self.reference)


@dataclass(frozen=True)
class SizedCircuit:
    loader: Loader
    encoder: PayoffEncoder
    values: Sequence[Stages]

    @property
    def worst(self) -> Stages:
        return max(self.values, key=lambda stages: stages.bias)


def select_sizes(
    loader: Loader,
    underlying: Underlying,
    strike: float | None,
    accumulator_qubits: int | None,
    measure_values: Callable[[PayoffEncoder], Sequence[Stages]],
    tolerance: float,
    allows_refinement: bool = True,
) -> SizedCircuit:
    """Enlarge the part with the largest error until the bias is within ``tolerance``."""
    if accumulator_qubits is not None:
        check_integer("accumulator_qubits", accumulator_qubits, 2, MAX_ACCUMULATOR_QUBITS)
    is_refinable = (
        allows_refinement and isinstance(loader, GaussianLoader) and loader.n_qubits is None
    )
    n_readout_qubits = accumulator_qubits
    attempts: list[SizedCircuit] = []
    while len(attempts) < _MAX_ATTEMPTS:
        encoder = PayoffEncoder(
            loader._get_circuit(),
            loader._get_model(),
            loader._get_target_distribution(),
            replace(underlying, coordinates=loader._get_coordinates()),
            strike,
            n_readout_qubits,
        )
        attempts.append(SizedCircuit(loader, encoder, measure_values(encoder)))
        worst = attempts[-1].worst
        if worst.bias <= tolerance:
            break
        # Each qubit divides an error by about 4.
        increment = 2 if worst.bias > 8 * tolerance else 1
        payoff_error = worst.measure_error(worst.encoded - worst.loaded)
        other_error = worst.measure_error(worst.loaded - worst.reference) if is_refinable else 0
        n_current = MAX_ACCUMULATOR_QUBITS
        if accumulator_qubits is None and encoder.accumulator is not None:
            n_current = encoder.accumulator.n_qubits
        if payoff_error > max(other_error, tolerance / 2) and n_current < MAX_ACCUMULATOR_QUBITS:
            n_readout_qubits = min(n_current + increment, MAX_ACCUMULATOR_QUBITS)
        elif is_refinable and (refined := _refine_loader(loader, worst, increment)):
            loader = refined
        else:
            break
    best = min(attempts, key=lambda attempt: attempt.worst.bias)
    _check_bias(best.worst, rejects=is_refinable and accumulator_qubits is None)
    return best


def _refine_loader(loader: Loader, stages: Stages, increment: int) -> Loader | None:
    """Return a copy with larger registers, or None at their limit."""
    assert isinstance(loader, GaussianLoader)
    limit = min((_MAX_TABLE_SIZE // len(loader.qubits_)).bit_length() - 1, MAX_REGISTER_QUBITS)
    qubits = tuple(max(min(count + increment, limit), count) for count in loader.qubits_)
    # The loader's error is from the registers' ends, where the tails wrap around.
    needs_tails = 2 * abs(stages.loaded - stages.on_grid) > abs(stages.on_grid - stages.reference)
    return (
        None if qubits == tuple(loader.qubits_) else loader._copy_with_qubits(qubits, needs_tails)
    )


def _check_bias(stages: Stages, rejects: bool) -> None:
    bias = stages.measure_error(stages.encoded - stages.reference, _MIN_CHECKED_MAGNITUDE)
    if bias <= _WARNED_BIAS:
        return
    source = "target" if stages.model is None else "continuous model"
    message = (
        f"The circuit encodes {stages.encoded:.4g}, where the loader's {source} gives "
        f"{stages.reference:.4g}. "
    )
    if rejects and bias > _REJECTED_BIAS:
        raise ValueError(
            f"{message}No registers within the size limits resolve this payoff. If the variables "
            'nearly cancel, load their weighted sum as one variable, or use marginals="normal". '
            "To accept the bias, set n_qubits."
        )
    remedy = "Raise n_qubits, or leave it as None."
    if abs(stages.encoded - stages.loaded) > abs(stages.loaded - stages.reference):
        remedy = "Raise accumulator_qubits."
    elif stages.model is None:
        remedy = "Use a loader with more gates, or a GaussianLoader."
    warnings.warn(message + remedy, stacklevel=4)
