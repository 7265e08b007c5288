"""Transfer a model that was fitted in the simulator to a device."""

import warnings
from copy import copy, deepcopy
from typing import Any, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ketfit._core.arrays import FloatArray
from ketfit.reservoir.circuits.approximation import select_probe_inputs
from ketfit.reservoir.circuits.device import DeviceReservoir
from ketfit.reservoir.core.forecasting.correction.prediction import list_members
from ketfit.reservoir.core.forecasting.model import compute_recent_inputs
from ketfit.reservoir.core.sequences import SequencesLike
from ketfit.reservoir.estimators.base import Reservoir
from ketfit.reservoir.estimators.circuit import CircuitReservoir
from ketfit.reservoir.estimators.classifier import ReservoirClassifier, as_labeled_sequences
from ketfit.reservoir.estimators.forecaster import ReservoirForecaster
from ketfit.reservoir.estimators.quantum import QuantumReservoir
from ketfit.reservoir.estimators.regressor import ReservoirRegressor
lazy from ketfit.hardware import Device

type _Model = Reservoir | ReservoirRegressor | ReservoirClassifier | ReservoirForecaster

# A readout warns above this error, in standard deviations of its output.
_MAX_RELATIVE_ERROR = 0.5


def on_device(
    model: _Model,
    device: Device | None,
    X: SequencesLike | None = None,
    y: SequencesLike | None = None,
    **settings: Any,
) -> _Model:
    """Return a copy of a fitted reservoir, regressor, classifier or forecaster that uses a device.

    With ``X`` and ``y``, as for its ``fit``, a regressor's or classifier's readout is refitted on
    features that are measured now. The reservoir never changes. A model that was fitted on a
    device, such as one from ``ketfit.load``, keeps its circuits and moves to this device.

    ``settings`` are the parameters of ``DeviceReservoir``, whose errors are measured on the
    reservoir's inputs ``X``, or else on random ones. A forecaster's window is at most the inputs
    that it stores, and ``window_error_`` is for that window.
    """
    check_is_fitted(model)
    has_readout = isinstance(model, ReservoirRegressor | ReservoirClassifier)
    if y is not None and not has_readout:
        raise ValueError(
            "y refits the readout of a ReservoirRegressor or a ReservoirClassifier, got a "
            f"{type(model).__name__}. Omit y."
        )
    if y is not None and X is None:
        raise ValueError("Refitting the readout needs X as well as y.")
    inputs: Any = X
    if isinstance(model, ReservoirClassifier) and X is not None and y is not None:
        sequences = as_labeled_sequences(X, y)[0]
        inputs = np.split(sequences.steps, sequences.starts[1:])

    def convert_reservoir(fitted: object, window: int | None = None) -> DeviceReservoir:
        if isinstance(fitted, DeviceReservoir):
            if settings:
                raise ValueError(
                    f"The model's circuits are fixed by its DeviceReservoir. Omit {min(settings)}."
                )
            reservoir = copy(fitted).set_params(device=device)
            reservoir.validate_parameters()
            return cast(DeviceReservoir, reservoir)
        if not isinstance(fitted, QuantumReservoir | CircuitReservoir):
            raise ValueError(
                "Only a QuantumReservoir or a CircuitReservoir has circuits, got "
                f"{type(fitted).__name__}."
            )
        reservoir = DeviceReservoir(fitted, device, **settings)
        reservoir.window = window or reservoir.window
        reservoir._approximate_reservoir(fitted, inputs)
        if fitted.weights is not None and (reservoir.shots or np.inf) < (fitted.shots or 0):
            warnings.warn(
                f"The reservoir was trained for {fitted.shots:,} shots, and the device takes "
                f"{reservoir.shots:,}, so its error will be larger than predicted. Omit the "
                "device's shots, or train for them.",
                UserWarning,
                stacklevel=3,
            )
        return reservoir

    if isinstance(model, ReservoirRegressor | ReservoirClassifier):
        result = deepcopy(model)
        result.reservoir_ = reservoir = convert_reservoir(model.reservoir_)
        if X is not None and y is not None:
            result._refit_readout(X, y)
        elif isinstance(result, ReservoirRegressor):
            result.reset_state()
            if not isinstance(model.reservoir_, DeviceReservoir):  # else it was fitted with errors
                _check_readout(reservoir, result.coef_, X)
        return result
    if not isinstance(model, ReservoirForecaster):
        return convert_reservoir(model)

    forecaster = deepcopy(model)
    recent_inputs = compute_recent_inputs(model.model_, model.end_)
    for index, member in enumerate(list_members(forecaster.model_["corrections"])):
        steps = recent_inputs[index]
        reservoir = convert_reservoir(member["reservoir"])
        if reservoir.window_ > len(steps):
            reservoir = convert_reservoir(member["reservoir"], window=len(steps))
        member["reservoir"] = reservoir
        _check_readout(reservoir, member["coef"], X)
        values = reservoir._encode_inputs(steps)
        padded = np.vstack([np.full((reservoir.window_, steps.shape[1]), np.nan), values])
        # A forecaster's reservoirs have not yet received the newest value.
        forecaster.end_["states"][index] = padded[-reservoir.window_ - 1 : -1].reshape(1, -1)
    return forecaster


def _check_readout(reservoir: DeviceReservoir, coef: FloatArray, X: SequencesLike | None) -> None:
    """Warn if ``coef``, (features,) or (targets, features), amplifies errors above its signal."""
    if reservoir.shots is None:
        return
    simulated = reservoir.reservoir_
    probe = select_probe_inputs(simulated.input_range_, simulated.seed_, X)
    features = np.asarray(simulated.transform(probe))
    # A readout already allows for the shot noise that it was fitted under.
    fitted_shots = getattr(reservoir.reservoir, "shots", None) or np.inf
    variances = (1 - features**2).mean(axis=0) * max(0, 1 / reservoir.shots - 1 / fitted_shots)
    variances += reservoir.window_error_**2 + reservoir.trotter_error_**2
    signal_variance = (features @ coef.T).var(axis=0).sum()
    relative_error = np.sqrt(np.sum(coef**2 @ variances) / (signal_variance + 1e-300))
    if relative_error > _MAX_RELATIVE_ERROR:
        warnings.warn(
            "This readout magnifies shot noise and the circuits' errors to about "
            f"{relative_error:.2g} times the standard deviation of its output. Fit it with shots, "
            "pass X and y to refit it on the device, or increase the device's shots and lower tol.",
            UserWarning,
            stacklevel=3,
        )
