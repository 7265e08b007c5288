"""Fusion of a circuit's gates into blocks on a few neighboring qubits, in a cheap order.

A qubit is inactive until its first gate: it is still |0>, so the state omits it. Applying as many
gates as possible before the last qubits are activated keeps most blocks on a small state.
Sets of qubits are bit masks.
"""

from dataclasses import dataclass

import numpy as np

from ketfit._core.arrays import BoolArray, IntArray
from ketfit._core.jit.decorators import kernel
from ketfit.loading.core.circuit import RY, Circuit
from ketfit.loading.core.statevector.kernels import build_program

_MAX_WIDTH = 5
# The cost per amplitude of a block of each width, and the fixed cost of a call in the same unit.
_COST_BY_WIDTH = (0.0, 1.0, 1.0, 1.0, 1.2, 1.9)
_CALL_COST = 8000.0


@dataclass(frozen=True)
class Block:
    """A matrix on the middle axis of the state, viewed with shape (outer, len(columns), inner)."""

    outer: int
    inner: int
    dimension: int
    # The basis states of the block's qubits that the state contains before it.
    columns: IntArray
    # Acts on the row index of a flattened dimension x dimension matrix.
    program: IntArray
    # The indices of the block's angles among the circuit's.
    angle_indices: IntArray


@dataclass(frozen=True)
class DistantCZ:
    """A CZ between distant qubits, on axes 1 and 3 of the state viewed with this shape."""

    shape: tuple[int, int, int, int, int]


type Operation = Block | DistantCZ


def fuse_gates(circuit: Circuit) -> list[Operation]:
    """Return the cheapest of a few schedules, which activate the qubits from the lowest up.

    A CZ that closes a ring splits the blocks around it, so it can be cheaper to activate the
    highest qubits early and apply that CZ while the state is small.
    """
    n = circuit.n_qubits
    has_distant_cz = (np.ptp(circuit.cz_pairs, axis=1) >= _MAX_WIDTH - 1).any()
    schedules = []
    for n_early in range(0, max(1, n // 2) if has_distant_cz else 1, 2):
        early_mask = _build_mask(n - n_early, n_early)
        for stride in (2, 3):
            stages = [early_mask | _build_mask(0, k) for k in range(n - n_early, 0, -stride)]
            schedules.append(_schedule_greedily(circuit, stages))
    return min(schedules, key=lambda schedule: schedule[0])[1]


@kernel
def _mark_ready_gates(gates: IntArray, pending: BoolArray, window: int, out: BoolArray) -> int:
    """Mark and count the pending gates that can be applied now on the qubits of ``window``."""
    # CZs commute, so a blocked CZ blocks only rotations. A blocked rotation blocks every gate.
    blocked_for_ry = blocked_for_cz = ~window
    count = 0
    for g in range(len(gates)):
        out[g] = False
        if pending[g]:
            a = gates[g, 0]
            b = gates[g, 1]
            mask = (1 << a) if b < 0 else (1 << a) | (1 << b)
            if mask & (blocked_for_ry if b < 0 else blocked_for_cz):
                blocked_for_ry |= mask
                blocked_for_cz |= mask if b < 0 else 0
            else:
                out[g] = True
                count += 1
    return count


def _build_mask(low: int, width: int) -> int:
    return ((1 << width) - 1) << low


def _count_states_below(active: int, qubit: int) -> int:
    """Return the number of basis states of the active qubits below ``qubit``."""
    return 1 << (active & ((1 << qubit) - 1)).bit_count()


def _estimate_block_cost(active: int, low: int, width: int) -> float:
    size = 1 << (active | _build_mask(low, width)).bit_count()
    has_tiny_products = 1 < _count_states_below(active, low) < 16
    return _CALL_COST + size * _COST_BY_WIDTH[width] * (4 if has_tiny_products else 1)


def _schedule_greedily(circuit: Circuit, stages: list[int]) -> tuple[float, list[Operation]]:
    """Repeatedly fuse the window of qubits that applies the most gates per cost.

    ``stages`` is a stack of the masks of allowed qubits. Returns the total cost and the schedule.
    """
    n = circuit.n_qubits
    gates = circuit.gates
    is_rotation = gates[:, 1] == RY
    angle_indices = np.cumsum(is_rotation) - 1
    is_distant = ~is_rotation & (np.abs(gates[:, 0] - gates[:, 1]) >= _MAX_WIDTH - 1)
    pending = np.ones(len(gates), bool)
    ready = np.empty(len(gates), bool)
    windows = [(low, width) for width in range(1, _MAX_WIDTH + 1) for low in range(n - width + 1)]
    operations: list[Operation] = []
    active = 0
    total_cost = 0.0

    def score_window(window: tuple[int, int]) -> float:
        """Return the gates applied per cost, and mark those gates in ``ready``."""
        mask = _build_mask(*window)
        if mask & ~stages[-1]:
            return 0.0
        # The second term activates qubits that have no gate.
        gain = _mark_ready_gates(gates, pending, mask, ready) + 1e-9 * (mask & ~active).bit_count()
        return float(gain / _estimate_block_cost(active, *window))

    while stages:
        low, width = max(windows, key=score_window)
        if not score_window((low, width)):
            stages.pop()
            continue
        pending &= ~ready
        total_cost += _estimate_block_cost(active, low, width)
        local_gates = np.where(gates[ready] == RY, RY, gates[ready] - low + width)
        states = np.arange(2**width)
        operations.append(
            Block(
                outer=1 << (active >> (low + width)).bit_count(),
                inner=_count_states_below(active, low),
                dimension=2**width,
                columns=states[states & ~(active >> low) == 0],
                program=build_program(local_gates, np.full(len(local_gates), 4**width)),
                angle_indices=angle_indices[ready & is_rotation],
            )
        )
        active |= _build_mask(low, width)
        for g in np.flatnonzero(is_distant & pending):
            a, b = sorted(gates[g].tolist())
            shares_qubit = (gates[:g, 0] == a) | (gates[:g, 0] == b)
            if not (pending[:g] & is_rotation[:g] & shares_qubit).any():
                pending[g] = False
                if active >> a & active >> b & 1:  # on an inactive qubit, a CZ is the identity
                    inner = _count_states_below(active, a)
                    below_b = _count_states_below(active, b)
                    outer = _count_states_below(active, n) // (2 * below_b)
                    operations.append(DistantCZ((outer, 2, below_b // (2 * inner), 2, inner)))
    return total_cost, operations
