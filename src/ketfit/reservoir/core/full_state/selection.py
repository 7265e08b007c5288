"""Decide when the state of all qubits is evolved, and by which dynamics."""

from ketfit._core.arrays import HOST, Backend
from ketfit._core.memory import MIN_CHECKED_BYTES
from ketfit.reservoir.core.config import Realization, ReservoirConfig
from ketfit.reservoir.core.density_matrix import simulator as density_matrix
from ketfit.reservoir.core.density_matrix.propagator import build_propagator
from ketfit.reservoir.core.full_state import cost_model, dense, gates
from ketfit.reservoir.core.full_state.simulator import (
    Dynamics,
    FullStateSimulator,
    count_table_rows,
)
from ketfit.reservoir.core.hamiltonians import PauliTerms
from ketfit.reservoir.core.lindblad import dynamics as lindblad
from ketfit.reservoir.core.observables import Observables
from ketfit.reservoir.core.runner import Runner

# The rows times 4^n_qubits of a table that is built at once, as for 5 qubits with one input.
_MAX_IMMEDIATE_TABLE_WORK = 768 * 4**5
_MIN_THREADED_DENSE_QUBITS = 8


def is_required(config: ReservoirConfig) -> bool:
    """Return whether ``density_matrix``, which needs the unitary of a step, is unfit."""
    # The unitaries from which a driven Hamiltonian is interpolated multiply across channels.
    has_several_drives = len(config.encoder.drive_operators) > 1
    return config.is_open or has_several_drives


def is_preferred(config: ReservoirConfig, realization: Realization) -> bool:
    """Return whether ``density_matrix`` is unfit, or for Trotter steps, slower or too large."""
    if is_required(config) or config.trotter_steps is None:
        return is_required(config)
    terms = _get_terms(realization, 0)
    n_blocks = 1 + _has_parity_blocks(config, terms)
    gate_time = cost_model.estimate_gate_time(config, terms)
    gate_time += cost_model.estimate_full_state_overhead(config)
    if gate_time < cost_model.estimate_unitary_time(config, terms, n_blocks):
        return True
    n_bytes = density_matrix.estimate_peak_bytes(
        config.n_qubits, config.encoder, config.n_features_per_copy, config.copies
    )
    return not _fits_in_memory(n_bytes, config)


def build_simulator(
    config: ReservoirConfig,
    realization: Realization,
    copy: int,
    observables: Observables,
    backend: Backend,
) -> Runner:
    table_work = count_table_rows(config, observables) * 4**config.n_qubits
    is_tabulated = table_work <= _MAX_IMMEDIATE_TABLE_WORK
    working_backend = HOST if is_tabulated else backend
    dynamics = build_dynamics(config, realization, copy, working_backend)
    # A saved state has the layout of ``density_matrix`` wherever that can run.
    split_by_parity = not is_required(config) and _has_parity_blocks(
        config, _get_terms(realization, copy)
    )
    arguments = (config, observables, working_backend, split_by_parity)
    simulator = (
        gates.GateSimulator(dynamics, *arguments)
        if isinstance(dynamics, gates.GateDynamics)
        else FullStateSimulator(dynamics, *arguments)
    )
    if isinstance(dynamics, dense.DenseDynamics):
        simulator.uses_blas_threads = config.n_qubits >= _MIN_THREADED_DENSE_QUBITS
    return simulator.tabulate(backend) if is_tabulated else simulator


def build_dynamics(
    config: ReservoirConfig, realization: Realization, copy: int, backend: Backend
) -> Dynamics:
    """Return the dynamics of one copy of any reservoir whose replaced qubits are the lowest."""
    if realization.unitary is not None:
        return dense.DenseDynamics(config, realization.unitary, 1, backend)
    hamiltonian = realization.hamiltonians[copy]
    n_steps = config.trotter_steps
    if n_steps is not None and _prefers_gates(config, terms := _get_terms(realization, copy)):
        return gates.GateDynamics(config, terms, backend)
    if n_steps is None and _needs_series(config):
        return lindblad.LindbladDynamics(config, hamiltonian, backend)
    n_repeats = (n_steps or 1) if config.is_open else 1
    propagator = build_propagator(
        hamiltonian,
        config.encoder,
        config.node_interval / n_repeats,
        n_steps and n_steps // n_repeats,
    )
    return dense.DenseDynamics(config, propagator(1), n_repeats, backend)


def estimate_peak_bytes(config: ReservoirConfig, n_qubits: int) -> float:
    """Return an upper estimate of the memory for building and running the simulators.

    Trotter steps count as gates, because dense matrices are selected only where they fit.
    """
    if config.trotter_steps is not None:
        return gates.estimate_peak_bytes(config, n_qubits)
    if _needs_series(config):
        return lindblad.estimate_peak_bytes(config, n_qubits)
    return dense.estimate_peak_bytes(config, n_qubits)


def _get_terms(realization: Realization, copy: int) -> PauliTerms:
    terms = realization.hamiltonians[copy]
    assert isinstance(terms, list)
    return terms


def _has_parity_blocks(config: ReservoirConfig, terms: PauliTerms) -> bool:
    """Return whether the memory stays block diagonal, with an even and an odd block."""
    conserves_parity = not any(
        config.time * weight and (label.count("X") + label.count("Y")) % 2
        for label, weight in terms
    )
    encoding = config.encoder
    return conserves_parity and encoding.is_mixed and encoding.n_replaced < config.n_qubits


def _prefers_gates(config: ReservoirConfig, terms: PauliTerms) -> bool:
    """Return whether ``DenseDynamics`` is unfit for these Trotter steps, slower or too large."""
    return (
        config.encoder.drives_hamiltonian
        or cost_model.estimate_gate_time(config, terms)
        < cost_model.estimate_dense_dynamics_time(config, terms)
        or not _fits_in_memory(dense.estimate_peak_bytes(config, config.n_qubits), config)
    )


def _fits_in_memory(n_bytes: float, config: ReservoirConfig) -> bool:
    return n_bytes <= MIN_CHECKED_BYTES or all(
        n_bytes <= backend.get_available_bytes() for backend in (HOST, config.resolve_backend())
    )


def _needs_series(config: ReservoirConfig) -> bool:
    """Without Trotter steps, return whether no fixed unitary leads from one node to the next."""
    return not config.has_circuit and (config.is_open or config.encoder.drives_hamiltonian)
