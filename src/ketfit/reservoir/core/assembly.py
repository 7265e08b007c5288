"""Select and build the simulators of a quantum reservoir, and check that they fit in memory."""

from dataclasses import replace

import numpy as np

from ketfit._core.arrays import HOST, Backend
from ketfit._core.errors import ParameterError
from ketfit._core.memory import MIN_CHECKED_BYTES, check_memory
from ketfit._core.parallel.threads import limit_threads, resolve_n_jobs
from ketfit._core.rng import create_rng
from ketfit.reservoir.core.config import Realization, ReservoirConfig
from ketfit.reservoir.core.density_matrix import simulator as density_matrix
from ketfit.reservoir.core.density_matrix.propagator import RepeatedPropagator, build_propagator
from ketfit.reservoir.core.feature_map import SETTINGS_STREAM, FeatureMap
from ketfit.reservoir.core.full_state import selection as full_state
from ketfit.reservoir.core.observables import Observables
from ketfit.reservoir.core.runner import AffineInputRunner, FeedbackRunner, Runner
from ketfit.reservoir.core.trajectories import simulator as trajectories
from ketfit.reservoir.core.trajectories.trotter import NodeEvolution

_MAX_QUBITS_FOR_ONE_THREAD = 8


def build_feature_map(config: ReservoirConfig, realization: Realization) -> FeatureMap:
    """Build one simulator for each copy."""
    check_simulation_memory(config)  # a loaded model may come from a larger machine
    config, realization = config.renumber_qubits(realization)
    backend = config.resolve_backend()
    observables = Observables(config.labels, config.time, config.virtual_nodes, config.noise)
    build_simulator = _build_unitary_simulator
    if config.method == "trajectories":
        build_simulator = _build_trajectory_simulator
    elif full_state.is_preferred(config, realization):
        build_simulator = full_state.build_simulator
    is_large = config.n_qubits > _MAX_QUBITS_FOR_ONE_THREAD
    with limit_threads(resolve_n_jobs(config.n_jobs) if is_large else 1):
        runners = [
            build_simulator(config, realization, copy, observables, backend)
            for copy in range(config.copies)
        ]
    return FeatureMap(
        config.build_scaling(realization),
        [wrap_runner(runner, config, realization, copy) for copy, runner in enumerate(runners)],
        config.copies * config.n_features_per_copy,
        realization.seed,
        config.n_jobs,
        config.shots,
        np.tile(observables.added_variance, config.copies * config.virtual_nodes),
    )


def wrap_runner(
    runner: Runner, config: ReservoirConfig, realization: Realization, copy: int
) -> Runner:
    """Add the copy's feedback and trained input weights, if it has any."""
    if realization.feedback is not None:
        runner = FeedbackRunner(runner, realization.feedback[copy])
    if (input_weights := realization.input_weights) is not None:
        runner = AffineInputRunner(runner, input_weights[copy], config.encoder.input_limit)
    return runner


def _build_unitary_simulator(
    config: ReservoirConfig,
    realization: Realization,
    copy: int,
    observables: Observables,
    backend: Backend,
) -> Runner:
    return density_matrix.build_simulator(
        RepeatedPropagator(realization.unitary)
        if realization.unitary is not None
        else build_propagator(
            realization.hamiltonians[copy],
            config.encoder,
            config.node_interval,
            config.trotter_steps,
        ),
        time=config.time,
        encoding=config.encoder,
        noise=config.noise,
        observables=observables,
        initial_state=config.initial_state,
        shots=config.shots,
        backend=backend,
        table_bytes=density_matrix.compute_table_budget(backend, config.copies),
    )


def _build_trajectory_simulator(
    config: ReservoirConfig,
    realization: Realization,
    copy: int,
    observables: Observables,
    backend: Backend,
) -> Runner:
    terms = realization.hamiltonians[copy]
    assert isinstance(terms, list)
    rng = create_rng(realization.seed, SETTINGS_STREAM, copy, 1)
    evolution = NodeEvolution(terms, config, backend)
    return trajectories.TrajectorySimulator(evolution, config, observables, backend, rng)


def check_simulation_memory(config: ReservoirConfig) -> None:
    """Reject a reservoir that does not fit the host, which builds it, or the device."""
    n_bytes = _estimate_peak_bytes(config, config.n_qubits)
    if n_bytes <= MIN_CHECKED_BYTES:
        return
    backend = min(HOST, config.resolve_backend(), key=Backend.get_available_bytes)
    available_bytes = backend.get_available_bytes()
    feasible_sizes = [
        n_qubits
        for n_qubits in range(max(1, config.encoder.n_replaced), config.n_qubits)
        if _estimate_peak_bytes(config, n_qubits) <= available_bytes
    ]
    reduction = "fewer copies or channels"
    if feasible_sizes:
        reduction = f"at most {feasible_sizes[-1]} qubits"
    representation = "a density matrix"
    alternative = "QuantumReservoir(method='trajectories')"
    if config.method == "trajectories":
        representation = f"{config.n_trajectories:,} trajectories"
        alternative = "fewer trajectories"
    subject = (
        f"n_qubits={config.n_qubits} with copies={config.copies} and {config.n_channels} "
        f"channel(s), as {representation},"
    )
    try:
        check_memory(subject, n_bytes, f"Use {alternative}, or {reduction}.", backend)
    except ValueError as error:
        raise ParameterError(str(error), "n_qubits") from None


def check_memory_for_any_input(config: ReservoirConfig) -> None:
    """Like ``check_simulation_memory``, but pass if more channels would make the reservoir fit."""
    # The states of trajectories exclude the input qubits.
    if config.method == "trajectories" and config.input_qubits is None:
        n_free = min(config.encoder.reset_qubits, default=config.n_qubits)
        widest = replace(config, n_channels=n_free) if config.encoder.prepared_qubits else config
        if _estimate_peak_bytes(widest, config.n_qubits) <= HOST.get_available_bytes():
            return
    check_simulation_memory(config)


def _estimate_peak_bytes(config: ReservoirConfig, n_qubits: int) -> float:
    if config.method == "trajectories":
        n_threads = resolve_n_jobs(config.n_jobs)
        return trajectories.estimate_peak_bytes(
            n_qubits, config.encoder.n_replaced, config.n_trajectories, config.copies, n_threads
        )
    if full_state.is_required(config) or config.trotter_steps is not None:
        return full_state.estimate_peak_bytes(config, n_qubits)
    return density_matrix.estimate_peak_bytes(
        n_qubits, config.encoder, config.n_features_per_copy, config.copies
    )
