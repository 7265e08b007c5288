"""Exact comparisons and ramps on one register, in a number of gates linear in its qubits.

Only the probability of the last qubit matters. So no ancilla is uncomputed, signs are free, and an
AND takes three CZs.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.loading.core.builder import CircuitBuilder
from ketfit.loading.core.circuit import RY


class Bit(NamedTuple):
    """A qubit's value or its negation. Without a qubit, the value is the constant 0."""

    qubit: int | None
    is_negated: bool = False

    def __invert__(self) -> Bit:
        return Bit(self.qubit, not self.is_negated)


ZERO = Bit(None)
ONE = ~ZERO


def add_flag(
    builder: CircuitBuilder, bits: Sequence[Bit], compute_probability: Callable[..., FloatArray]
) -> Bit:
    """Add a qubit that is 1 with a probability that depends on the values of ``bits``."""
    controls = list(dict.fromkeys(bit.qubit for bit in bits if bit.qubit is not None))
    states = np.arange(2 ** len(controls))
    values = [
        (0 * states if qubit is None else states >> controls.index(qubit) & 1) ^ is_negated
        for qubit, is_negated in bits
    ]
    probabilities = np.broadcast_to(np.clip(compute_probability(*values), 0, 1), states.shape)
    target = builder.allocate_qubit()
    builder.apply_multiplexor(2 * np.arcsin(np.sqrt(probabilities)), controls, target)
    return Bit(target)


def add_random_bit(builder: CircuitBuilder, probability: float) -> Bit:
    return add_flag(builder, [], lambda: np.array(probability)) if probability else ZERO


def add_conjunction(builder: CircuitBuilder, *bits: Bit) -> Bit:
    """Return the AND of the bits."""
    if ZERO in bits:
        return ZERO
    variables = [bit for bit in bits if bit != ONE] or [ONE]
    return reduce(lambda a, b: add_flag(builder, [a, b], np.multiply), variables)


def add_borrows(builder: CircuitBuilder, bits: Sequence[Bit], position: float) -> list[Bit]:
    """Return the borrow into each bit of x - ``position``, and lastly whether x < ``position``.

    The fractional part of ``position`` is the probability of the first borrow.
    """
    integer, fraction = divmod(position, 1)
    borrows = [add_random_bit(builder, fraction)]
    for index, bit in enumerate(bits):
        if int(integer) >> index & 1:
            borrows.append(~add_conjunction(builder, bit, ~borrows[-1]))
        else:
            borrows.append(add_conjunction(builder, ~bit, borrows[-1]))
    return borrows


def add_interval_test(
    builder: CircuitBuilder, bits: Sequence[Bit], interval: tuple[float, float]
) -> Bit:
    """Return a bit that is 1 with the fraction of the register's bin between these positions."""
    is_below_start, is_below_stop = (
        ONE if position >= 2 ** len(bits) else add_borrows(builder, bits, position)[-1]
        for position in interval
    )
    return add_conjunction(builder, ~is_below_start, is_below_stop)


def add_ramp(
    builder: CircuitBuilder, bits: Sequence[Bit], strike: float, width: float
) -> tuple[Bit, float, float]:
    """Encode min(max(x - ``strike``, 0), ``width``) as offset + scale P(flag); return those three.

    Each ancilla is 1 with the mean probability of the previous one and of the next bit of x -
    ceil(strike). After t bits, that probability is (x - strike) / 2^t.
    """
    max_index = 2 ** len(bits) - 1
    offset = min(max(-strike, 0), width)
    strike = max(strike, 0)
    width -= offset
    if strike >= max_index or not width:
        return add_flag(builder, [], lambda: np.array(0.0)), offset, 0.0
    start = math.ceil(strike)
    borrows = add_borrows(builder, bits, start)
    stop = max_index
    is_capped = ZERO
    if strike + width < max_index:
        stop = math.ceil(strike + width)
        is_capped = ~add_borrows(builder, bits, stop)[-1]
    n_bits = (stop - start).bit_length()
    mean = add_random_bit(builder, start - strike)
    for index in range(n_bits):
        constant = ONE if start >> index & 1 else ZERO
        mean = _add_mean(builder, [bits[index], borrows[index], constant], mean)
    cap = min(width / 2**n_bits, 1)
    flag = add_flag(
        builder,
        [mean, borrows[-1], is_capped],
        lambda value, is_below, is_above: np.where(is_above, cap, value * (1 - is_below)),
    )
    return flag, offset, 2.0**n_bits


def _add_mean(builder: CircuitBuilder, parity_bits: Sequence[Bit], previous: Bit) -> Bit:
    """Add a qubit that is 1 with probability (XOR of ``parity_bits`` + ``previous``) / 2."""
    target = builder.allocate_qubit()
    is_negated = sum(bit.is_negated for bit in parity_bits) % 2
    builder.apply_rotation(target, RY, math.pi / 4 if is_negated else -math.pi / 4)
    for group, angle in [(parity_bits, math.pi / 2), ([previous], -math.pi / 4)]:
        for qubit, _ in group:
            if qubit is not None:
                builder.apply_cz(qubit, target)
        builder.apply_rotation(target, RY, angle)
    return Bit(target)
