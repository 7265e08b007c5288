"""The quantum rows of a comparison, and the notes on their circuits."""

import warnings
from copy import copy
from dataclasses import replace
from typing import Any

from sklearn.exceptions import ConvergenceWarning
lazy from qiskit.providers import BackendV2

from ketfit.evaluation.supervised.trial import ModelSpec, Trial
from ketfit.evaluation.timing import time_fit
from ketfit.hardware.noise import DeviceNoise
from ketfit.neuron.baselines import LINEAR_MODEL_NAMES
from ketfit.neuron.core.reuploading import count_rotations
from ketfit.neuron.estimators.mlp import QuantumMLPClassifier, QuantumMLPRegressor
from ketfit.neuron.estimators.network import QuantumMLP
from ketfit.neuron.estimators.variational import VariationalClassifier
lazy from ketfit.hardware import cost

VARIATIONAL_STABLE_NAME = "variational classifier"
_NETWORK_NAME = "quantum network"
_EXACT_NAME = f"{_NETWORK_NAME}, exact"
# Building and transpiling a longer circuit, only to state its cost, would take several seconds.
_MAX_COUNTED_CX = 100_000
# The variational circuit has a gate for each column and layer, and is simulated gate by gate.
_MAX_VARIATIONAL_COLUMNS = 64
_MAX_VARIATIONAL_GATE_UPDATES = 500_000


def list_row_names(shots: int, noise: DeviceNoise | None) -> list[str]:
    return [
        _EXACT_NAME,
        _format_name(_NETWORK_NAME, shots, None),
        _format_name(_NETWORK_NAME, shots, noise),
        _format_name(VARIATIONAL_STABLE_NAME, shots, noise),
    ]


def create_network(
    is_regression: bool, shots: int, noise: DeviceNoise | None, seed: int, settings: dict[str, Any]
) -> QuantumMLP:
    """Return a network that predicts exact values, or with ``noise`` those of the device."""
    model_class = QuantumMLPRegressor if is_regression else QuantumMLPClassifier
    defaults = {"shots": noise and shots, "train_shots": shots, "random_state": seed}
    return model_class(noise=noise, **(defaults | settings))  # type: ignore[arg-type]


def add_network_rows(trial: Trial, model: QuantumMLP, shots: int) -> None:
    """Fit ``model``, and score it exactly, with shots, and with shots and its noise."""
    trial.report_progress(_NETWORK_NAME, 0)
    seconds = time_fit(model, trial.X_train, trial.y_train, warm=trial.is_first)
    variants: list[tuple[str, str | None, int | None, DeviceNoise | None]] = [
        (_EXACT_NAME, None, None, None),
        (_format_name(_NETWORK_NAME, shots, None), f"{_NETWORK_NAME}, with shots", shots, None),
    ]
    if model.noise is not None:
        name = _format_name(_NETWORK_NAME, shots, model.noise)
        variants.append((name, f"{_NETWORK_NAME}, with noise", shots, model.noise))
    for name, stable_name, row_shots, noise in variants:
        variant = copy(model).set_params(shots=row_shots, noise=noise)
        is_ideal = row_shots is None or noise is not model.noise
        _add_row(trial, name, variant, seconds, ideal=is_ideal, stable_name=stable_name)


def add_variational_row(trial: Trial, shots: int, noise: DeviceNoise | None) -> None:
    name = _format_name(VARIATIONAL_STABLE_NAME, shots, noise)
    if (n_columns := trial.X_train.shape[1]) > _MAX_VARIATIONAL_COLUMNS:
        trial.notes.append(
            f"The variational classifier is omitted above {_MAX_VARIATIONAL_COLUMNS} features."
        )
        return
    model = VariationalClassifier(shots=shots, noise=noise, random_state=trial.seed)
    n_gates = model.n_layers * model.n_qubits * count_rotations(n_columns, model.n_qubits)
    model.set_params(max_updates=_MAX_VARIATIONAL_GATE_UPDATES // n_gates)
    trial.report_progress(name, 0)
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            seconds = time_fit(model, trial.X_train, trial.y_train, warm=False)
    except ValueError as error:  # such as a device with fewer qubits
        trial.failures[name] = str(error).rstrip(".")
        return
    if not model.converged_:
        trial.notes.append(f"Stopped after {model.n_updates_:,} updates: {name}.")
    _add_row(trial, name, model, seconds, stable_name=VARIATIONAL_STABLE_NAME)


def describe_architecture(model: QuantumMLP) -> str:
    sizes = ",".join(str(weights.shape[1]) for weights in model.weights_[:-1])
    degrees = ", ".join(str(len(item["chebyshev"]) - 1) for item in model.polynomials_)
    factors = ", ".join(f"{item['factor']:.0%}" for item in model.attenuations_)
    return (
        f"The network has hidden layers ({sizes}) of gain {model.gain_:g}. Layer by layer, its "
        f"degrees are {degrees}, and gate errors leave {factors} of the signal."
    )


def describe_cost(model: QuantumMLP, shots: int, backend: BackendV2 | None) -> str:
    """Describe the cost of one row's prediction by the network."""
    caveat = " The scores leave out gate errors." if model.noise is None else ""
    if (cx_count := model._get_circuits().estimate_largest_cx_count()) > _MAX_COUNTED_CX:
        return (
            f"On a device, one prediction takes circuits of up to about {cx_count:,} CX gates."
            f"{caveat}"
        )
    logical = model._get_circuits().compute_cost(shots)
    totals = (
        f"one prediction of the network takes {logical.circuits:,} circuits in {logical.rounds} "
        f"rounds and {logical.shots:,} shots"
    )
    if backend is None:
        return (
            f"On a device, {totals}, with up to {logical.qubits} qubits and "
            f"{logical.largest_cx:,} CX gates in a circuit.{caveat}"
        )
    batches = model.batches(model._attach_feature_names(model.input_mean_[None]))
    routed = cost(batches, backend, shots=shots)
    duration = "" if routed.seconds is None else f", in {routed.seconds:.3g} s"
    return (
        f"On {backend.name}, {totals}{duration}, with up to {routed.qubits} qubits and "
        f"{routed.routed_two_qubit_gates:,} routed two-qubit gates in a circuit."
    )


def _format_name(model_name: str, shots: int, noise: DeviceNoise | None) -> str:
    suffix = "" if noise is None else f", {noise.backend_name or 'device'} noise"
    return f"{model_name}, {shots:,} shots{suffix}"


def _add_row(
    trial: Trial, name: str, model: QuantumMLP | VariationalClassifier, seconds: float, **roles: Any
) -> None:
    result = trial.score_model(name, ModelSpec(model, predicts_argmax=True), seconds, quantum=True)
    ablation = LINEAR_MODEL_NAMES[trial.holdout.task]
    trial.scores[name] = replace(result.score, ablation=ablation, **roles)
