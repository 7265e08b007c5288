"""Multiplexed single-qubit unitaries up to a diagonal, with 2^k - 1 CZ gates for k controls.

Two unitaries A and B that one control selects are U V and D^-1 U Z V for a diagonal D: two
multiplexors with one control fewer, around a CZ. D is absorbed by the next multiplexor.
"""

from collections.abc import Sequence

import numpy as np

from ketfit._core.arrays import ComplexArray
from ketfit._core.jit.decorators import kernel
from ketfit.hardware.multiplexors import compute_control_sequence
from ketfit.loading.core.circuit import RY, RZ, Circuit
from ketfit.loading.core.synthesis.euler import compute_euler_angles


def build_unitary_multiplexor(
    unitaries: ComplexArray, controls: Sequence[int], target: int
) -> tuple[Circuit, ComplexArray]:
    """Return a circuit, and the matrix that it applies to ``target`` if ``controls`` hold x.

    That matrix is ``unitaries[x]`` with a phase on each row. ``controls`` are lowest first.
    """
    size = len(unitaries)
    factors = np.array(unitaries, np.complex128)
    diagonals = _factor_multiplexor(factors)
    roots = np.sqrt(factors[:, 0, 0] * factors[:, 1, 1] - factors[:, 0, 1] * factors[:, 1, 0])
    roots /= np.abs(roots)
    angles = compute_euler_angles(factors[:, :, 0] / roots[:, None])
    angles[1:, 0] += angles[:-1, 2]
    gates = np.tile(np.array([(target, RZ), (target, RY), (target, RZ)], np.int64), (size, 1))
    gates[2:-1:3, 1] = np.array(controls, np.int64)[compute_control_sequence(len(controls))[:-1]]
    circuit = Circuit(max([target, *controls]) + 1, gates, np.append(angles[:, :2], angles[-1, 2]))
    return circuit, diagonals[:, :, None] / roots.prod() * unitaries


def build_disentangler(
    pairs: ComplexArray, controls: Sequence[int], target: int
) -> tuple[Circuit, ComplexArray]:
    """Return a multiplexor that maps each state ``pairs[x]`` of ``target`` to a multiple of |0>."""
    zero, one = np.exp(1j * np.angle(pairs.T))
    half_angles = np.arctan2(np.abs(pairs[:, 1]), np.abs(pairs[:, 0]))
    zero *= np.cos(half_angles)
    one *= np.sin(half_angles)
    unitaries = np.stack([zero.conj(), one.conj(), -one, zero], axis=1).reshape(-1, 2, 2)
    return build_unitary_multiplexor(unitaries, controls, target)


@kernel
def _factor_multiplexor(gates: ComplexArray) -> ComplexArray:
    """Overwrite ``gates`` by those between the CZs, and return the remaining diagonals."""
    size = len(gates)
    diagonals = np.ones((size, 2), np.complex128)
    half = size // 2
    while half:
        for start in range(0, size, 2 * half):
            for i in range(start, start + half):
                j = i + half
                a00, a01, a10, a11 = gates[i, 0, 0], gates[i, 0, 1], gates[i, 1, 0], gates[i, 1, 1]
                b00, b01, b10, b11 = gates[j, 0, 0], gates[j, 0, 1], gates[j, 1, 0], gates[j, 1, 1]
                # D B A^-1 is the reflection [[c, s*], [s, -c]] = U Z U^-1.
                corner = b00 * np.conj(a00) + b01 * np.conj(a01)
                determinant = (b00 * b11 - b01 * b10) * np.conj(a00 * a11 - a01 * a10)
                d0 = np.conj(corner) / abs(corner) if abs(corner) > 1e-100 else 1.0 + 0j
                d1 = -np.conj(determinant * d0) / abs(determinant)
                s = d1 * (b10 * np.conj(a00) + b11 * np.conj(a01))
                norm = np.hypot(1 + abs(corner), abs(s))
                cos = (1 + abs(corner)) / norm
                sin = s / norm
                gates[j, 0, 0] = gates[j, 1, 1] = cos
                gates[j, 0, 1] = -np.conj(sin)
                gates[j, 1, 0] = sin
                gates[i, 0, 0] = cos * a00 + np.conj(sin) * a10
                gates[i, 0, 1] = cos * a01 + np.conj(sin) * a11
                gates[i, 1, 0] = cos * a10 - sin * a00
                gates[i, 1, 1] = cos * a11 - sin * a01
                if j + 2 * half < size:
                    for row in range(2):
                        gates[j + 2 * half, row, 0] *= np.conj(d0)
                        gates[j + 2 * half, row, 1] *= np.conj(d1)
                else:
                    for x in range(j - start, size, 2 * half):
                        diagonals[x, 0] *= d0
                        diagonals[x, 1] *= d1
        half //= 2
    return diagonals
