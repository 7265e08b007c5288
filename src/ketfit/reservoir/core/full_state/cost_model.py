"""Estimates of the nanoseconds per input of each way to apply Trotter steps to a density matrix.

The constants were measured on one core. No estimate depends on the number of threads, so that the
result does not either.
"""

import math

from ketfit._core.arrays import Backend
from ketfit.reservoir.core.config import ReservoirConfig
from ketfit.reservoir.core.density_matrix.measurement import MAX_TABLE_BYTES
from ketfit.reservoir.core.hamiltonians import PauliTerms
from ketfit.reservoir.core.paulis import group_measurements
from ketfit.reservoir.core.trajectories.decomposition import count_entangling_groups

# The number of inputs over which a set-up is amortized.
_SERIES_LENGTH = 1000
_NS_PER_FLOP = 0.028
_NS_PER_CALL = 3000
# For each entry of a matrix. A group is one diagonal and one layer, and costs this for each qubit.
_NS_PER_GROUP = 0.45
_NS_PER_PASS = 1.0
_NS_PER_TERM = 10.0
_NS_PER_TABLE_ENTRY = 0.2


def estimate_gate_time(config: ReservoirConfig, terms: PauliTerms) -> float:
    """Return the time of ``GateDynamics`` from node to node, in units of the backend's products."""
    n_steps = config.trotter_steps or 1
    n_groups = count_entangling_groups(terms) + config.encoder.drives_hamiltonian
    # Before a measurement or noise, the state returns to the computational basis.
    n_layers = n_steps * n_groups + (n_steps if config.is_open else 1)
    group_time = _NS_PER_GROUP * config.n_qubits * 4.0**config.n_qubits + 2 * _NS_PER_CALL
    return config.virtual_nodes * n_layers * group_time * _get_product_speedup(config)


def estimate_full_state_overhead(config: ReservoirConfig) -> float:
    """Return the time to prepare, measure and trace the state of all qubits."""
    pass_time = _NS_PER_PASS * 4.0**config.n_qubits * _get_product_speedup(config)
    rotated_time = 3 * pass_time + 6 * config.n_qubits * _NS_PER_CALL
    node_time = sum(
        6 * _NS_PER_CALL + rotated_time * bool(setting.basis.strip("IZ"))
        for setting in group_measurements(config.labels)
    )
    return 2 * pass_time + 30 * _NS_PER_CALL + config.virtual_nodes * node_time


def estimate_dense_dynamics_time(config: ReservoirConfig, terms: PauliTerms) -> float:
    """Return the time of ``DenseDynamics`` from node to node."""
    n_repeats = config.virtual_nodes * ((config.trotter_steps or 1) if config.is_open else 1)
    dimension = 2.0**config.n_qubits
    product_time = 10 * dimension**3 * _NS_PER_FLOP + 10 * dimension**2 * _NS_PER_PASS
    set_up_time = len(terms) * dimension**2 * _NS_PER_TERM
    return n_repeats * (product_time + 7 * _NS_PER_CALL) + set_up_time / _SERIES_LENGTH


def estimate_unitary_time(config: ReservoirConfig, terms: PauliTerms, n_blocks: int) -> float:
    """Return the time of ``density_matrix``, whose states have ``n_blocks``, with measurement."""
    encoding = config.encoder
    dimension = 2.0**config.n_qubits
    input_size = 2.0**encoding.n_replaced
    state_size = (dimension / input_size) ** 2 / n_blocks
    n_unitaries = encoding.frame_size if encoding.drives_hamiltonian else 1
    n_input_states = input_size if encoding.is_mixed else 1
    # The product of a state with the columns of a unitary.
    column_flops = 4 * dimension * state_size
    step_time = 2.5 * n_input_states * column_flops / n_blocks * _NS_PER_FLOP
    step_time += 3 * n_unitaries * dimension**2 * _NS_PER_PASS

    n_products = config.virtual_nodes + 2 * math.log2(config.trotter_steps or 1) - 1
    set_up_time = n_unitaries * (
        len(terms) * dimension**2 * _NS_PER_TERM + 8 * n_products * dimension**3 * _NS_PER_FLOP
    )
    n_table_rows = config.n_features_per_copy * encoding.frame_size
    if config.shots is None and 8 * n_table_rows * state_size <= MAX_TABLE_BYTES:
        step_time += n_table_rows * state_size * _NS_PER_TABLE_ENTRY
        set_up_time += n_table_rows * column_flops * _NS_PER_FLOP
    else:
        n_distributions = config.virtual_nodes * len(group_measurements(config.labels))
        precision = 1 if config.shots is None else 0.5  # shots need only float32
        step_time += (
            precision
            * n_distributions
            * (
                n_input_states * column_flops * _NS_PER_FLOP
                + 2 * n_unitaries * dimension**2 * _NS_PER_PASS
            )
        )
    return step_time + set_up_time / _SERIES_LENGTH


def _get_product_speedup(config: ReservoirConfig) -> float:
    """Return how much more the backend favors matrix products than float64 on the host does."""
    # The same shots on every device need the same simulator.
    backend = config.resolve_backend()
    if config.shots is not None:
        backend = Backend(backend.dtype)
    if backend.on_host:
        return 1 if backend.dtype == "float64" else 2.5
    # A GPU's value is estimated from its ratio of arithmetic to memory bandwidth.
    return 6 if backend.device == "cpu" else 30
