"""Any function of a sum of registers, by phase estimation of the sum.

With theta = 2 pi (S - low) / period, qubit a of the accumulator gets the phase 2^a theta from each
register in turn. A Fourier transform reads one of M values, and a table sets the flag. The readout
multiplies the table's harmonic k by the autocorrelation of the accumulator's initial state. So the
table holds the payoff's harmonics below M / 2, each divided by that factor.

The initial state is half a sine wave, and the payoff wraps around smoothly in a guard band. A
uniform state or a jump would leak the largest payoffs into all others.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import erfc, ndtr

from ketfit._core.arrays import ComplexArray, FloatArray, IntArray
from ketfit.hardware.multiplexors import compute_gate_angles
from ketfit.loading.core.builder import CircuitBuilder
from ketfit.loading.core.circuit import RY, RZ
from ketfit.loading.core.coordinates import EvenAxis, Indices
from ketfit.loading.core.payoffs.carry_chain import Bit
from ketfit.loading.core.payoffs.contracts import Ramp, Underlying

MAX_ACCUMULATOR_QUBITS = 12
_MIN_DEFAULT_QUBITS = 5
# The window's ends are the quantiles of S at this normal score, extrapolated from the pilot's.
_WINDOW_SCORE = 5.5
_PILOT_SCORE = 1.5
# The largest step between readout values, in standard deviations of S.
_MAX_STEP = 0.5
_GUARD_FRACTION = 0.1
_MAX_GUARD_STEPS = 16
# Parity terms are omitted while they change S by at most this many standard deviations in all.
_TERM_TOLERANCE = 1e-5


@dataclass(frozen=True)
class ParityExpansion:
    """A register's term, as the sum of coefficients[i] (-1)^(parity of index & masks[i])."""

    masks: IntArray
    coefficients: FloatArray
    # The sum at each index, or None if it is the exact term.
    table: FloatArray | None = None

    def list_walk(self) -> tuple[list[int], list[float]]:
        """Return the bits whose CXs tour the parities, and the coefficient at each stop."""
        bits: list[int] = []
        coefficients = [0.0]
        current = 0
        for mask, coefficient in zip(
            [*self.masks.tolist(), 0], [*self.coefficients, 0], strict=True
        ):
            changed = current ^ mask
            bits += [bit for bit in range(changed.bit_length()) if changed >> bit & 1]
            coefficients += [0.0] * changed.bit_count()
            coefficients[-1] += coefficient
            current = mask
        return bits, coefficients


@dataclass(frozen=True)
class Accumulator:
    """Reads the ``underlying`` within ``window``. With the guard band, that is one period."""

    underlying: Underlying
    expansions: dict[int, ParityExpansion]
    n_qubits: int
    window: tuple[float, float]

    @property
    def guard_steps(self) -> float:
        return float(min(_GUARD_FRACTION * 2**self.n_qubits, _MAX_GUARD_STEPS))

    @property
    def period(self) -> float:
        return (self.window[1] - self.window[0]) / (1 - self.guard_steps / 2.0**self.n_qubits)

    @property
    def low(self) -> float:
        return (sum(self.window) - self.period) / 2

    @property
    def n_two_qubit_gates(self) -> int:
        n_walk_gates = sum(len(item.list_walk()[0]) for item in self.expansions.values())
        return int(self.n_qubits * (n_walk_gates + self.n_qubits + 1) + 2**self.n_qubits - 3)

    def compute_phases(self, register: int, indices: Indices) -> FloatArray:
        """Return a register's contribution to theta."""
        if register not in self.expansions:
            return np.zeros(indices.shape)
        table = self.expansions[register].table
        term = (
            self.underlying.compute_term(register, indices)
            if table is None
            else table[indices.astype(np.intp)]
        )
        return np.asarray(2 * np.pi * (term - self.low / len(self.expansions)) / self.period)

    def compute_table(self, ramp: Ramp) -> FloatArray:
        """Return the payoff that each readout value gives."""
        size = 2**self.n_qubits
        if not ramp.width and self.underlying.is_integer:
            # A threshold on a value of S would count half of that value's probability.
            ramp = Ramp(math.ceil(ramp.strike) - 0.5, 0)
        # This balances the wrap's tails beyond the guard band against its harmonics beyond M / 2.
        wrap_deviation = 0.4 * math.sqrt(self.guard_steps) / size
        series = ramp.compute_fourier_series(self.low, self.period, size // 2, wrap_deviation)
        if not ramp.width:
            # An abrupt end of the series would ripple from a threshold into the far tails.
            series *= erfc(np.linspace(-7.5, 2.5, size // 2)) / 2
        return np.fft.irfft(series / self._compute_response()[: size // 2], size, norm="forward")

    def compute_series(self, table: FloatArray) -> ComplexArray:
        """Return the c for which the mean entry of ``table`` is Re sum_k c[k] exp(i k theta)."""
        series = 2 * np.fft.fft(table, norm="forward") * self._compute_response()
        series[0] /= 2
        return np.asarray(series)

    def _compute_response(self) -> FloatArray:
        """Return the autocorrelation of sqrt(2 / M) sin(pi (y + 1/2) / M), at the lags below M."""
        size = 2**self.n_qubits
        angles = np.pi * np.arange(size) / size
        response = (1 - angles / np.pi) * np.cos(angles) + np.sin(angles) / (
            size * np.sin(np.pi / size)
        )
        return np.asarray(response)

    def add_readout(self, builder: CircuitBuilder, offsets: Sequence[int]) -> list[Bit]:
        """Add the accumulator's qubits, and return the bits of the readout, lowest first."""
        controls: list[int] = []
        coefficients = [-self.low]
        for register, expansion in self.expansions.items():
            bits, (first, *others) = expansion.list_walk()
            controls += [offsets[register] + bit for bit in bits]
            coefficients[-1] += first
            coefficients += others
        qubits = [builder.allocate_qubit() for _ in range(self.n_qubits)]
        # Half a sine wave is the sum of two plane waves.
        builder.apply_rotation(qubits[0], RY, math.pi / 2)
        builder.apply_rotation(qubits[0], RZ, math.pi * (2.0**-self.n_qubits - 1))
        builder.apply_fourier_transform(qubits[::-1], 1)
        for power, qubit in enumerate(reversed(qubits)):
            builder.apply_phase(qubit, -math.pi * 2.0 ** (power - self.n_qubits))
            angles = np.multiply(coefficients, 2 * np.pi * 2**power / self.period)
            builder.apply_parity_walk(qubit, controls, angles.tolist())
        builder.apply_fourier_transform(qubits, self.n_qubits, sign=-1)
        return [Bit(qubit) for qubit in qubits]


def design_accumulator(
    underlying: Underlying, pilot_sums: FloatArray, strike: float | None, n_qubits: int | None
) -> Accumulator:
    """Select the window and the resolution from samples of S. The payoff's mean is not used."""
    quantiles = np.quantile(pilot_sums, ndtr(_PILOT_SCORE * np.arange(-2, 3)))
    min_sum, max_sum = underlying.support
    min_spacing = 1e-4 * (max_sum - min_sum)
    spacings = np.maximum(np.diff(quantiles), min_spacing)
    deviation = float(spacings[1:3].min()) / _PILOT_SCORE
    required = [float(pilot_sums.min()), float(pilot_sums.max())]
    if strike is not None and min_sum < strike < max_sum:
        required += [strike - deviation, strike + deviation]
    low = min(quantiles[0] - _extrapolate_tail(spacings[1], spacings[0]), *required)
    high = max(quantiles[-1] + _extrapolate_tail(spacings[2], spacings[3]), *required)
    # The margin keeps the extreme sums away from the jump where the period wraps.
    low = max(low, min_sum - deviation)
    high = min(high, max_sum + deviation)
    if n_qubits is None:
        n_steps = (high - low) / (_MAX_STEP * deviation * (1 - _GUARD_FRACTION))
        n_qubits = int(
            np.clip(math.ceil(math.log2(n_steps)), _MIN_DEFAULT_QUBITS, MAX_ACCUMULATOR_QUBITS)
        )
    tolerance = _TERM_TOLERANCE * deviation / len(underlying.active_registers)
    expansions = {k: _expand_term(underlying, k, tolerance) for k in underlying.active_registers}
    return Accumulator(underlying, expansions, n_qubits, (float(low), float(high)))


def _extrapolate_tail(inner_spacing: float, outer_spacing: float) -> float:
    """Return the distance from the outer quantile to the window's end, exact for a log-normal."""
    ratio = min(outer_spacing / inner_spacing, 10)
    exponents = np.linspace(0, _WINDOW_SCORE / _PILOT_SCORE - 2, 50)
    slope = outer_spacing / float(np.mean(ratio ** np.linspace(-1, 0, 50)))
    return slope * float(np.trapezoid(ratio**exponents, exponents))


def _expand_term(underlying: Underlying, register: int, tolerance: float) -> ParityExpansion:
    axis = underlying.axes[register]
    if isinstance(axis, EvenAxis):
        masks = np.append(0, 2 ** np.arange(axis.n_qubits))
        coefficients = np.append((axis.low + axis.high) / 2, -axis.step * masks[1:] / 2)
        return ParityExpansion(masks, underlying.register_weights[register] * coefficients)
    coefficients = compute_gate_angles(underlying.compute_term(register))
    order = np.abs(coefficients).argsort()
    steps = np.sort(order[np.abs(coefficients[order]).cumsum() > tolerance])
    masks = steps ^ steps >> 1
    parities = np.bitwise_count(np.arange(len(coefficients))[:, None] & masks) % 2
    return ParityExpansion(masks, coefficients[steps], (1 - 2.0 * parities) @ coefficients[steps])
