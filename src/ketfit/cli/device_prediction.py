"""``ketfit predict --backend``: each family's model, with its circuits run on a device."""

import inspect
import math
from collections.abc import Callable
from copy import copy
from functools import singledispatch
from typing import Any, cast

import numpy as np

from ketfit._core.errors import NoCircuitError
from ketfit._core.estimator import (
    Columns,
    Estimator,
    PredictionRequest,
    build_prediction_columns,
    build_probability_columns,
)
from ketfit._core.optional_dependencies import import_optional
from ketfit.hardware import Device, load_fake_backend
from ketfit.loading.core.registers import DenseDistribution
from ketfit.loading.estimators.base import Loader
from ketfit.markov import NGramModel, SequenceClassifier
from ketfit.markov.estimators.operators import OperatorModel
from ketfit.neuron import QuantumNeuron
from ketfit.reservoir import (
    PanelForecaster,
    ReservoirClassifier,
    ReservoirForecaster,
    ReservoirRegressor,
    on_device,
)
from ketfit.reservoir.estimators.base import Reservoir

_SAMPLED_STEPS = 32
# The n-gram has the highest order at which an average context is sampled this often.
_MIN_CONTEXT_COUNT = 200
_MAX_ORDER = 8

# A model whose predict_columns uses the device, and notes on how it does.
type BoundModel = tuple[Estimator, list[str]]


def create_fake_device(name: str, seed: int | None = None, **options: Any) -> Device:
    """Return a device that samples in Aer with the noise of one of IBM's fake backends."""
    backend = load_fake_backend(name)
    aer = import_optional("qiskit_aer.primitives", extra="aer", purpose="--backend")
    return Device(aer.SamplerV2.from_backend(backend, seed=seed), backend, **options)


def _replace_prediction(
    model: Estimator, predict_columns: Callable[[PredictionRequest], Columns]
) -> Estimator:
    """Return a copy that predicts this way. No circuit runs before the input has been read."""
    result = copy(model)
    result.predict_columns = predict_columns  # type: ignore[assignment, method-assign]
    return result


@singledispatch
def bind_device(model: Any, device: Device) -> BoundModel:
    """By default the model is a network, whose methods take ``device``."""
    if "device" not in inspect.signature(getattr(model, "predict", model.get_params)).parameters:
        raise NoCircuitError(
            f"A {type(model).__name__} is classical, so it has no circuit to run. Omit --backend."
        )
    device.shots = device.resolve_shots(model.shots)

    def predict_columns(request: PredictionRequest) -> Columns:
        X = model._attach_feature_names(request.rows)
        if not hasattr(model, "classes_"):
            return build_prediction_columns(model.predict(X, device=device))
        probabilities = model.predict_proba(X, device=device)
        columns = build_prediction_columns(model.classes_[probabilities.argmax(axis=1)])
        return columns | build_probability_columns(model.classes_, probabilities)

    return _replace_prediction(model, predict_columns), []


@bind_device.register
def _bind_neuron(model: QuantumNeuron, device: Device) -> BoundModel:
    def predict_columns(request: PredictionRequest) -> Columns:
        return build_prediction_columns(np.asarray(model(request.rows, device=device)))

    return _replace_prediction(model, predict_columns), []


@bind_device.register
def _bind_reservoir(
    model: Reservoir | ReservoirRegressor | ReservoirClassifier | ReservoirForecaster,
    device: Device,
) -> BoundModel:
    return on_device(model, device), []


@bind_device.register
def _bind_panel(model: PanelForecaster, device: Device) -> BoundModel:
    result = copy(model)
    result.n_jobs = 1  # the series share the device
    result.forecasters_ = {
        key: cast(ReservoirForecaster, on_device(member, device))
        for key, member in model.forecasters_.items()
    }
    return result, []


@bind_device.register
def _bind_loader(model: Loader, device: Device) -> BoundModel:
    def predict_columns(request: PredictionRequest) -> Columns:
        shots = device.resolve_shots(None)
        counts = shots * model.measure(device, shots) + 0.5
        measured = DenseDistribution(tuple(model.qubits_), counts / counts.sum())
        return model._predict_columns_under(measured, request)

    note = "Densities are from the measured counts, with half a count added to each bin."
    return _replace_prediction(model, predict_columns), [note]


@bind_device.register
def _bind_markov_model(model: OperatorModel | SequenceClassifier, device: Device) -> BoundModel:
    """A device cannot condition on a given sequence, so an n-gram summarizes its samples."""
    members = model.estimators_ if isinstance(model, SequenceClassifier) else [model]
    if not isinstance(members[0], OperatorModel):
        return bind_device(members[0], device)
    n_symbols = max(2, len(members[0].symbols_))
    n_contexts = device.shots * _SAMPLED_STEPS / _MIN_CONTEXT_COUNT
    order = int(np.clip(math.log(n_contexts, n_symbols), 1, _MAX_ORDER))

    def fit_ngram(member: Any) -> Any:
        samples = member.sample(_SAMPLED_STEPS, device.shots, device=device)
        symbols = member.symbols_.tolist()
        return NGramModel(order, symbols=symbols, handle_unknown=member.handle_unknown).fit(samples)

    def predict_columns(request: PredictionRequest) -> Columns:
        model.predict_columns(request)  # rejects unknown symbols before any job
        if not isinstance(model, SequenceClassifier):
            return cast(Estimator, fit_ngram(model)).predict_columns(request)
        measured = copy(model)
        measured.estimators_ = list(map(fit_ngram, members))
        return measured.predict_columns(request)

    note = (
        f"A device can only sample a Markov model, so these come from an n-gram of order {order}, "
        f"fitted to {device.shots:,} sampled sequences of {_SAMPLED_STEPS} steps."
    )
    return _replace_prediction(model, predict_columns), [note]
