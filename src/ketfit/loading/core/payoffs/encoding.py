"""The payoff circuit with the fewest gates: a table, a carry chain or an accumulator."""

from functools import cached_property

import numpy as np

from ketfit._core.arrays import ComplexArray, FloatArray
from ketfit.loading.core.builder import CircuitBuilder
from ketfit.loading.core.circuit import Circuit
from ketfit.loading.core.coordinates import EvenAxis
from ketfit.loading.core.estimation.quantiles import expand_bracket
from ketfit.loading.core.estimation.simulation import EncodedMean
from ketfit.loading.core.payoffs.accumulator import Accumulator, design_accumulator
from ketfit.loading.core.payoffs.carry_chain import (
    Bit,
    add_conjunction,
    add_flag,
    add_interval_test,
    add_ramp,
)
from ketfit.loading.core.payoffs.contracts import Ramp, Underlying
from ketfit.loading.core.payoffs.expectations import create_integrator
from ketfit.loading.core.registers import RegisterDistribution, RegisterWeights, compute_offsets
from ketfit.loading.core.scenarios import generate_sobol_points

_N_PILOT_SAMPLES = 2**15
_CARRY_GATES_PER_QUBIT = 6


class PayoffEncoder:
    """Circuits and classical means of payoffs on one loader and one underlying.

    The accumulator's window includes ``strike``. ``accumulator_qubits`` None selects its size.
    """

    def __init__(
        self,
        loader: Circuit,
        model: RegisterDistribution,
        target: RegisterWeights,
        underlying: Underlying,
        strike: float | None,
        accumulator_qubits: int | None,
    ) -> None:
        self.loader = loader
        self.underlying = underlying
        self.integrator = create_integrator(underlying, model, target)
        self._offsets = compute_offsets(model.qubits).tolist()
        pilot = model.sample_indices(generate_sobol_points(model.uniform_count, _N_PILOT_SAMPLES))
        self.pilot_sums = underlying.compute_sums(list(pilot.T))
        active_axes = [underlying.axes[k] for k in underlying.active_registers]
        n_active_qubits = sum(axis.n_qubits for axis in active_axes)
        self.accumulator: Accumulator | None = None
        if len(active_axes) == 1 and isinstance(active_axes[0], EvenAxis):
            self._uses_table = 2**n_active_qubits <= _CARRY_GATES_PER_QUBIT * n_active_qubits
        else:
            accumulator = design_accumulator(
                underlying, self.pilot_sums, strike, accumulator_qubits
            )
            self._uses_table = (
                accumulator_qubits is None and 2**n_active_qubits <= accumulator.n_two_qubit_gates
            )
            self.accumulator = None if self._uses_table else accumulator

    @property
    def deviation(self) -> float:
        """The standard deviation of S, or a small part of its range if S is constant."""
        return (
            float(self.pilot_sums.std())
            if np.ptp(self.pilot_sums)
            else 0.01 * float(np.ptp(self.underlying.support))
        )

    def is_exact(self, ramp: Ramp) -> bool:
        return self.accumulator is None or self.underlying.is_threshold(ramp)

    def bracket_quantile(self, tail: float) -> tuple[float, float]:
        """Return a range of valid thresholds, in which P(S >= threshold) falls to ``tail``."""
        if self.accumulator is not None and not self.is_exact(Ramp(0, 0)):
            return self.accumulator.window
        low = float(self.pilot_sums.min())
        high = float(self.pilot_sums.max())
        margin = (high - low) / 10 or 1e-6 * float(np.ptp(self.underlying.support))
        return expand_bracket(lambda t: self.encode_tail(t).mean, tail, low - margin, high + margin)

    def encode_payoff(self, ramp: Ramp) -> tuple[Circuit, EncodedMean]:
        """Return the loader followed by the payoff, whose flag is the last qubit."""
        builder = CircuitBuilder(self.loader.n_qubits)
        if self.underlying.is_threshold(ramp):
            flag, offset, scale = self._add_threshold(builder, ramp)
        elif self.accumulator is not None:
            readout = self.accumulator.add_readout(builder, self._offsets)
            flag, offset, scale = _add_lookup(
                builder, readout, self.accumulator.compute_table(ramp)
            )
        elif self._uses_table:
            flag, offset, scale = self._add_table(builder, ramp)
        else:
            flag, offset, scale = self._add_carry_chain(builder, ramp)
        if self.underlying.barrier is not None:
            offset, scale = self._add_barrier(builder, flag, offset, scale)
        encoded = EncodedMean(offset, scale, self.compute_encoded_mean(ramp))
        return self.loader.append_circuit(builder.to_circuit()), encoded

    def encode_tail(self, threshold: float) -> EncodedMean:
        """Return the encoding of P(S >= ``threshold``) with no barrier, but build no circuit."""
        ramp = Ramp(threshold, 0)
        table: FloatArray = np.array([0.0, 1.0])
        if self.accumulator is not None and not self.is_exact(ramp):
            table = self.accumulator.compute_table(ramp)
        return EncodedMean(
            float(table.min()), float(np.ptp(table)), self.compute_encoded_mean(ramp)
        )

    def compute_encoded_mean(self, ramp: Ramp) -> float:
        if self.accumulator is None or self.is_exact(ramp):
            return self.integrator.compute_mean(ramp)[0]
        series = self.accumulator.compute_series(self.accumulator.compute_table(ramp))
        return float((series @ self._harmonics).real)

    @cached_property
    def _harmonics(self) -> ComplexArray:
        assert self.accumulator is not None
        return self.integrator.compute_harmonics(self.accumulator)

    def _get_bits(self, register: int) -> list[Bit]:
        n_qubits = self.underlying.axes[register].n_qubits
        return [Bit(self._offsets[register] + bit) for bit in range(n_qubits)]

    def _add_threshold(self, builder: CircuitBuilder, ramp: Ramp) -> tuple[Bit, float, float]:
        bits = self._get_bits(self.underlying.active_registers[0])
        is_exercised = add_interval_test(
            builder, bits, self.underlying.locate_exercise(ramp.strike)
        )
        return add_flag(builder, [is_exercised], np.asarray), 0.0, 1.0

    def _add_table(self, builder: CircuitBuilder, ramp: Ramp) -> tuple[Bit, float, float]:
        sums = np.zeros(1)
        bits = []
        for register in self.underlying.active_registers:
            sums = np.add.outer(self.underlying.compute_term(register), sums).ravel()
            bits += self._get_bits(register)
        return _add_lookup(builder, bits, ramp.evaluate(sums))

    def _add_carry_chain(self, builder: CircuitBuilder, ramp: Ramp) -> tuple[Bit, float, float]:
        (register,) = self.underlying.active_registers
        bits = self._get_bits(register)
        if self.underlying.register_weights[register] < 0:
            bits = [~bit for bit in bits]
        low, high = self.underlying.support
        step = (high - low) / (2 ** len(bits) - 1)
        flag, offset, scale = add_ramp(builder, bits, (ramp.strike - low) / step, ramp.width / step)
        return flag, offset * step, scale * step

    def _add_barrier(
        self, builder: CircuitBuilder, flag: Bit, offset: float, scale: float
    ) -> tuple[float, float]:
        """Add a flag for the payoff or 0, and return its offset and scale."""
        barrier = self.underlying.barrier
        assert barrier is not None
        tests = [
            add_interval_test(
                builder, self._get_bits(k), axis.locate_interval(barrier.low, barrier.high)
            )
            for k, axis in enumerate(self.underlying.axes)
        ]
        survives = add_conjunction(builder, *tests)
        payoffs = np.array([0, 0, offset, offset + scale])
        return _add_lookup(builder, [flag, ~survives if barrier.knocks_in else survives], payoffs)[
            1:
        ]


def _add_lookup(
    builder: CircuitBuilder, bits: list[Bit], table: FloatArray
) -> tuple[Bit, float, float]:
    """Encode table[x] as offset + scale P(flag), and return the three. ``bits`` hold x."""
    offset = float(table.min())
    scale = float(np.ptp(table))
    probabilities = (table - offset) / (scale or 1)
    flag = add_flag(
        builder, bits, lambda *values: probabilities[sum(v << i for i, v in enumerate(values))]
    )
    return flag, offset, scale
