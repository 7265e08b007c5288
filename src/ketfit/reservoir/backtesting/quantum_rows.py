"""The quantum rows of ``compare``, from its defaults or from the user's reservoir."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from ketfit._core.errors import ParameterError
from ketfit._core.rng import resolve_seed
from ketfit.hardware.noise import DeviceNoise
from ketfit.reservoir.circuit_forecaster import DEFAULT_NOISE
from ketfit.reservoir.core.paulis import resolve_observables
from ketfit.reservoir.estimators.circuit import CircuitReservoir
from ketfit.reservoir.estimators.forecaster import ReservoirForecaster
from ketfit.reservoir.estimators.quantum import QuantumReservoir

QUANTUM = "quantum reservoir"
CIRCUIT = "trained circuit"

type UserReservoir = QuantumReservoir | CircuitReservoir


@dataclass(frozen=True)
class QuantumRow:
    name: str
    forecaster: ReservoirForecaster  # unfitted
    ideal: bool
    stable_name: str | None = None


def list_default_rows(
    template: ReservoirForecaster, shots: int, noise: DeviceNoise | None, is_trained: bool
) -> list[QuantumRow]:
    """Return the exact, the finite-shot and the trained row. ``noise`` is a named device's."""
    rows = [
        QuantumRow(QUANTUM, template, ideal=True),
        _create_shots_row(template, shots, ideal=noise is not None),
    ]
    if is_trained:
        reservoir = CircuitReservoir(noise=DEFAULT_NOISE if noise is None else noise)
        rows.append(_create_trained_row(_configure(template, reservoir=reservoir), shots))
    return rows


def list_user_rows(
    template: ReservoirForecaster,
    reservoir: UserReservoir,
    shots: int,
    noise: DeviceNoise | None,
    is_trained: bool,
) -> list[QuantumRow]:
    """Return rows that keep the parameters of ``reservoir``. Only a missing seed is searched."""
    device_model = _configure(template, reservoir=clone(reservoir), search={})
    if reservoir.random_state is not None:
        search = {"random_state": [resolve_seed(reservoir.random_state)]}
        device_model.set_params(search=search, n_candidates=1)
    elif reservoir.weights is not None:
        device_model.set_params(n_candidates=1)
    exact_model = _configure(device_model, reservoir__shots=None)
    if isinstance(reservoir, CircuitReservoir):
        exact_model.set_params(reservoir__noise=None, reservoir__method="density_matrix")
        if noise is not None:
            device_model.set_params(reservoir__noise=noise)
    rows = [
        QuantumRow(QUANTUM, exact_model, ideal=True),
        _create_shots_row(device_model, shots, ideal=False),
    ]
    return [*rows, _create_trained_row(device_model, shots)] if is_trained else rows


def check_user_reservoir(reservoir: object) -> None:
    if not isinstance(reservoir, QuantumReservoir | CircuitReservoir):
        raise ParameterError(
            "reservoir must be a QuantumReservoir, a CircuitReservoir or None, got a "
            f"{type(reservoir).__name__}. Pass a classical model in baselines.",
            "reservoir",
        )


def count_features(reservoir: UserReservoir) -> int:
    """Return the number of features that the valid ``reservoir`` has once it is fitted."""
    if isinstance(reservoir, CircuitReservoir):
        return int(reservoir.copies * (2**reservoir.n_readout - 1))
    n_observables = len(resolve_observables(reservoir.observables, reservoir.n_qubits))
    return reservoir.copies * reservoir.virtual_nodes * n_observables


def uses_reservoir(forecaster: ReservoirForecaster) -> bool:
    """Return whether a reservoir of the fitted ``forecaster`` has a weight above 0."""
    return bool(forecaster.reservoirs_) and bool(np.any(forecaster.reservoir_weight_))


def _configure(forecaster: ReservoirForecaster, **parameters: Any) -> ReservoirForecaster:
    result: ReservoirForecaster = clone(forecaster).set_params(**parameters)
    return result


def _describe_shots(forecaster: ReservoirForecaster, shots: int) -> str:
    is_noisy = getattr(forecaster.reservoir, "noise", None) is not None
    return f"{shots:,} noisy shots" if is_noisy else f"{shots:,} shots"


def _create_shots_row(template: ReservoirForecaster, shots: int, ideal: bool) -> QuantumRow:
    name = f"{QUANTUM}, {_describe_shots(template, shots)}"
    return QuantumRow(name, _configure(template, shots=shots), ideal, f"{QUANTUM}, with shots")


def _create_trained_row(template: ReservoirForecaster, shots: int) -> QuantumRow:
    name = f"{CIRCUIT}, {_describe_shots(template, shots)}"
    return QuantumRow(name, _configure(template, shots=shots, train=True), False, CIRCUIT)
