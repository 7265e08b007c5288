"""The layered circuits that a quantum GAN trains."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ketfit.loading.core.circuit import RY, Circuit, Gate, build_rotation_layer

ENTANGLEMENTS = ("brick", "line", "ring")


def compute_snake_order(qubits_per_variable: Sequence[int]) -> list[int]:
    """Return all qubits, with every second variable reversed so that leading bits are adjacent."""
    boundaries = np.cumsum([0, *qubits_per_variable]).tolist()
    ranges = [range(start, stop) for start, stop in pairwise(boundaries)]
    return [qubit for i, qubits in enumerate(ranges) for qubit in qubits[:: -1 if i % 2 else 1]]


def build_ansatz(qubits_per_variable: Sequence[int], depth: int, entanglement: str) -> Circuit:
    """Return a layer of RY, then ``depth`` layers of CZ between neighbors and RY, at angles of 0.

    "ring" applies all of a layer's CZs before its RYs. From four qubits it cannot reach every
    distribution at any depth, so "brick" has RYs after each CZ. "line" is "brick" without the CZ
    that closes the ring.
    """
    n = sum(qubits_per_variable)
    order = compute_snake_order(qubits_per_variable) if entanglement == "brick" else list(range(n))
    is_closed = n > 2 and entanglement != "line"
    pairs = list(pairwise([*order, order[0]] if is_closed else order))
    rotations = build_rotation_layer([0.0] * n)
    layer: list[Gate] = []
    if entanglement == "ring":
        layer = [(a, b, 0.0) for a, b in pairs] + (rotations if n > 1 else [])
    else:
        for a, b in pairs[::2] + pairs[1::2]:
            layer += [(a, b, 0.0), (a, RY, 0.0), (b, RY, 0.0)]
    return Circuit.from_gates(n, rotations + layer * depth)
