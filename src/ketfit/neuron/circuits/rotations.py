"""Multiplexed and conditional rotations, appended to a Qiskit circuit as CX and one-qubit gates."""

from collections.abc import Iterator, Sequence

import numpy as np
lazy from qiskit import QuantumCircuit
lazy from qiskit.circuit import ParameterExpression

from ketfit.hardware.multiplexors import compute_control_sequence, compute_gate_angles

type Angle = float | ParameterExpression


def append_multiplexor(
    circuit: QuantumCircuit,
    gate_angles: Iterator[Angle],
    controls: Sequence[int],
    target: int,
    *,
    gate: str = "ry",
    n_steps: int | None = None,
) -> None:
    """Append a multiplexor, or only its first ``n_steps`` pairs of a rotation and a CX.

    Each rotation consumes one of ``gate_angles``.
    """
    append_rotation = getattr(circuit, gate)
    if not controls:
        append_rotation(next(gate_angles), target)
    for control_index in compute_control_sequence(len(controls))[:n_steps].tolist():
        append_rotation(next(gate_angles), target)
        circuit.cx(controls[control_index], target)


def append_conditional_rotation(
    circuit: QuantumCircuit,
    angle: float,
    controls: Sequence[int],
    control_value: int,
    target: int,
    gate: str = "ry",
) -> None:
    """Rotate ``target`` if ``controls``, least significant first, hold ``control_value``."""
    angles = np.where(np.arange(2 ** len(controls)) == control_value, angle, 0.0)
    append_multiplexor(circuit, iter(compute_gate_angles(angles)), controls, target, gate=gate)
