"""Select the input window and the Trotter steps of a reservoir's circuits, by simulation."""

from dataclasses import dataclass, replace

import numpy as np
lazy from qiskit.quantum_info import SparsePauliOp

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import NoCircuitError, ParameterError
from ketfit._core.rng import create_rng
from ketfit.reservoir.circuits.construction import CircuitBuilder
from ketfit.reservoir.core.assembly import build_feature_map
from ketfit.reservoir.core.feature_map import FeatureMap
from ketfit.reservoir.core.hamiltonians import Hamiltonian
from ketfit.reservoir.core.sequences import SequencesLike, as_sequences

DEFAULT_TOLERANCE = 0.02

_WINDOWS = (*range(1, 9), 10, 12, 16, 20, 24, 32, 48, 64, 96, 128)
TROTTER_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)
_PROBE_STEPS = 300
_N_PROBE_WINDOWS = 32


@dataclass(frozen=True)
class CircuitPlan:
    """Circuits that approximate a reservoir, and the RMS feature error of each approximation."""

    builder: CircuitBuilder
    window: int
    trotter_steps: int
    window_error: float
    trotter_error: float


def select_probe_inputs(bounds: FloatArray, seed: int, X: SequencesLike | None) -> FloatArray:
    """Return the start of the longest sequence of ``X``, or else uniform random inputs."""
    if X is None:
        low, high = bounds
        return create_rng(seed).uniform(low, high, (_PROBE_STEPS, len(low)))
    sequences = as_sequences("X", X)
    if sequences.n_channels != bounds.shape[1]:
        raise ValueError(
            f"X has {sequences.n_channels} channels, but the reservoir has {bounds.shape[1]}."
        )
    longest = sequences.lengths.argmax()
    start = sequences.starts[longest]
    return sequences.steps[start : start + min(sequences.lengths[longest], _PROBE_STEPS)]


def plan_circuits(
    reservoir: CircuitBuilder,
    X: SequencesLike | None = None,
    *,
    window: int | None = None,
    trotter_steps: int | None = None,
    tol: float = DEFAULT_TOLERANCE,
) -> CircuitPlan:
    """Approximate ``reservoir``. None selects the smallest value whose error is within ``tol``."""
    if reservoir.realization.feedback is not None:
        raise NoCircuitError(
            "With feedback, each input depends on earlier measurements, so no circuit can replay "
            "a window of inputs. Set feedback=0."
        )
    if reservoir.config.jump_operators:
        raise NoCircuitError(
            "jump_operators have no circuit. Use dephasing, damping and depolarising, which "
            "ancillas implement."
        )
    probe = select_probe_inputs(reservoir.realization.input_bounds, reservoir.realization.seed, X)
    reservoir = replace(reservoir, config=replace(reservoir.config, shots=None))
    exact = _estimate_features(build_feature_map(reservoir.config, reservoir.realization), probe)

    fixed_steps = trotter_steps or reservoir.config.trotter_steps
    for n_steps in [fixed_steps] if fixed_steps else TROTTER_STEPS:
        builder = apply_trotter_steps(reservoir, n_steps)
        feature_map = build_feature_map(builder.config, builder.realization)
        trotterized = _estimate_features(feature_map, probe)
        if (trotter_error := _compute_rms_error(trotterized, exact)) <= tol:
            break
    if not fixed_steps:
        _check_tolerance("trotter_steps", n_steps, trotter_error, tol)

    ends = np.unique(np.linspace(len(probe) // 2, len(probe) - 1, _N_PROBE_WINDOWS).astype(int))
    for length in [window] if window else _WINDOWS:
        windows = [probe[max(0, end + 1 - length) : end + 1] for end in ends]
        last_rows = np.cumsum([len(steps) for steps in windows]) - 1
        windowed = _estimate_features(feature_map, windows)[:, last_rows]
        if (window_error := _compute_rms_error(windowed, trotterized[:, ends])) <= tol:
            break
    if not window:
        _check_tolerance("window", length, window_error, tol)
    return CircuitPlan(builder, length, n_steps, window_error, trotter_error)


def apply_trotter_steps(reservoir: CircuitBuilder, n_steps: int) -> CircuitBuilder:
    """Return the same realization with these Trotter steps, unless its dynamics are a circuit."""
    if reservoir.circuit is not None:
        return reservoir
    config = reservoir.config
    realization = reservoir.realization
    if isinstance(matrix := realization.hamiltonians[0], np.ndarray):
        realization = replace(realization, hamiltonians=[_expand_in_paulis(matrix)] * config.copies)
    drive = config.drive
    if not isinstance(drive, str):
        drive = list(map(_expand_in_paulis, drive))
    return CircuitBuilder(replace(config, trotter_steps=n_steps, drive=drive), realization, None)


def _expand_in_paulis(hamiltonian: Hamiltonian) -> Hamiltonian:
    if isinstance(hamiltonian, list):
        return hamiltonian
    operator = SparsePauliOp.from_operator(hamiltonian, atol=1e-12, rtol=1e-12)
    terms = [(label, coefficient.real) for label, coefficient in operator.to_list()]
    return terms or [("I" * operator.num_qubits, 0.0)]  # the matrix is zero


def _estimate_features(feature_map: FeatureMap, X: SequencesLike) -> FloatArray:
    """Return the features stacked on their standard errors: (2, steps, features)."""
    return np.array(feature_map.estimate_features(as_sequences("X", X)))


def _compute_rms_error(actual: FloatArray, expected: FloatArray) -> float:
    """Return the RMS difference, less the part that the sampling of trajectories explains."""
    excess = (actual[0] - expected[0]) ** 2 - actual[1] ** 2 - expected[1] ** 2
    return float(np.sqrt(max(0.0, excess.mean())))


def _check_tolerance(name: str, value: int, error: float, tol: float) -> None:
    if error > tol:
        raise ParameterError(
            f"Even {name}={value} changes the features by {error:.2g}, above tol={tol:g}. "
            f"Set {name} explicitly, or increase tol.",
            name,
            "tol",
        )
