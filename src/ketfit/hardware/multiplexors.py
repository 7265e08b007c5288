"""The angles and the control sequence of multiplexed rotations. This module needs no Qiskit.

A multiplexor rotates its target by an angle that depends on the value of k control qubits. It
consists of 2^k rotations, each followed by a two-qubit gate that negates the later rotations if
one control is 1. The gates do not depend on the angles, so one circuit template serves any input.
"""

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray


def compute_tree_angles(
    amplitudes: FloatArray, probabilities: FloatArray | None = None
) -> list[FloatArray]:
    """Return the RY angles that prepare real ``amplitudes`` of shape (..., 2^n).

    Entry k has shape (..., 2^k): the angle of qubit n - 1 - k for each value of the qubits above
    it. ``probabilities`` are the squared amplitudes, if the caller has them without rounding.
    """
    if probabilities is None:
        probabilities = amplitudes * amplitudes
    levels: list[FloatArray] = []
    while amplitudes.shape[-1] > 1:
        levels.insert(0, 2 * np.arctan2(amplitudes[..., 1::2], amplitudes[..., ::2]))
        probabilities = probabilities[..., ::2] + probabilities[..., 1::2]
        amplitudes = np.sqrt(probabilities)
    return levels


def compute_gate_angles(*blocks: FloatArray) -> FloatArray:
    """Convert the angle for each control value to the angle of each rotation gate.

    The ``blocks`` are broadcast and concatenated along their last axis, to shape (..., 2^k). Two
    blocks are thus the angles for the highest control at 0 and at 1. The result is their
    Walsh-Hadamard transform in Gray-code order.
    """
    # The control value becomes the first axis, so that each butterfly works on contiguous runs.
    transposed_blocks = [block.T for block in np.broadcast_arrays(*blocks)]
    angles = np.ascontiguousarray(np.concatenate(transposed_blocks))
    size = len(angles)
    for bit in range(size.bit_length() - 1):
        pairs = angles.reshape(size >> (bit + 1), 2, angles.size // size << bit)
        difference = pairs[:, 0] - pairs[:, 1]
        pairs[:, 0] += pairs[:, 1]
        pairs[:, 1] = difference
    angles /= size
    steps = np.arange(size)
    return np.asarray(angles[steps ^ (steps >> 1)].T)


def compute_control_sequence(n_controls: int) -> IntArray:
    """Return the index of the control that follows each rotation, or nothing without controls.

    It is the bit in which the cyclic Gray code changes.
    """
    steps = np.arange(1, 2**n_controls + 1 if n_controls else 1)
    changed_bits = np.bitwise_count((steps & -steps) - 1).astype(np.int64)
    return np.minimum(changed_bits, n_controls - 1)
