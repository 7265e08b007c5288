"""The invariants of the fitted networks, which a model file is checked against."""

import math

import numpy as np

from ketfit._core.schema import (
    BOOLEAN,
    DIAGNOSTIC,
    FLOAT64,
    MAX_MAGNITUDE,
    SEED,
    Array,
    Choice,
    Instance,
    Integer,
    Labels,
    ListOf,
    Nullable,
    Number,
    Record,
    Validator,
)
from ketfit.hardware.noise import DeviceNoise
from ketfit.neuron.circuits.methods import METHODS
from ketfit.neuron.core.approximation.polynomials import MAX_COEFFICIENT, MAX_DEGREES
from ketfit.neuron.core.attenuation import MIN_FACTOR, Attenuation
from ketfit.neuron.core.reuploading import MAX_QUBITS

# Inputs and targets are at most 1e150, and an output's scale is a small multiple of its target's.
_MAX_SCALE = 1e180
_POLYNOMIAL = Record(
    {
        "chebyshev": Array(None, dtypes=FLOAT64, low=-MAX_COEFFICIENT, high=MAX_COEFFICIENT),
        "error": Number(0, math.inf),
        "converged": BOOLEAN,
    }
)
_ATTENUATION = Record(
    {
        "factor": Number(MIN_FACTOR, 1),
        "residual": Number(0, 2 / MIN_FACTOR),
        "one_given_zero": Number(0, 0.5),
        "zero_given_one": Number(0, 0.5),
    }
)


def check_classifier(state: Validator) -> None:
    state.check_attributes(classes_=Labels("classes", min_count=2))
    n_classes = state.sizes["classes"]
    _check_network(state, 1 if n_classes == 2 else n_classes)


def check_regressor(state: Validator) -> None:
    state.check_attributes(target_shape_=ListOf(Integer(1), allow_empty=True))
    shape = state["target_shape_"]
    state.require(len(shape) <= 1, "target_shape_", "have at most one axis", shape)
    _check_network(state, math.prod(shape))


def _check_network(state: Validator, n_outputs: int) -> None:
    state.sizes["outputs"] = n_outputs
    state.check_attributes(
        method_=Choice(*METHODS),
        gain_=Nullable(Number()),
        weights_=ListOf(Array(None, None), "layers"),
        polynomials_=ListOf(_POLYNOMIAL, "layers"),
        output_scale_=Array("outputs", low=-_MAX_SCALE, high=_MAX_SCALE),
        output_offset_=Array("outputs", low=-_MAX_SCALE, high=_MAX_SCALE),
    )
    _check_training_state(state, state.sizes["layers"])
    n_inputs = state.sizes["features"]
    series = [polynomial["chebyshev"] for polynomial in state["polynomials_"]]
    max_degree = MAX_DEGREES["chebyshev"]
    for index, weights in enumerate(state["weights_"]):
        is_last = index == state.sizes["layers"] - 1
        path = f"weights_[{index}]"
        state.check_shape(path, weights.shape, (n_inputs + 1, "outputs" if is_last else None))
        min_norm = float(np.abs(weights).max(axis=0).min())
        state.require(min_norm > 1 / MAX_MAGNITUDE, path, "have no column of zeros")
        n_inputs = weights.shape[1]

        path = f"polynomials_[{index}]"
        degree = len(series[index]) - 1
        state.require(1 <= degree <= max_degree, path, f"have degree 1 to {max_degree}", degree)
        is_shared = is_last or np.array_equal(series[index], series[0])
        state.require(is_shared, path, "equal the first hidden layer's polynomial")


def check_variational_classifier(state: Validator) -> None:
    state.check_attributes(classes_=Labels("classes", min_count=2))
    n_classes = state.sizes["classes"]
    state.sizes["outputs"] = 1 if n_classes == 2 else n_classes
    state.check_attributes(
        weights_=Array("layers", "rotations", "qubits", dtypes=FLOAT64),
        biases_=Array("layers", "rotations", "qubits", dtypes=FLOAT64),
        coef_=Array("outputs", "qubits"),
        intercept_=Array("outputs"),
    )
    n_qubits = state.sizes["qubits"]
    state.require(n_qubits <= MAX_QUBITS, "weights_", f"have at most {MAX_QUBITS} qubits", n_qubits)
    _check_training_state(state, n_qubits)


def _check_training_state(state: Validator, n_attenuations: int) -> None:
    state.check_input_features("features")
    state.check_attributes(
        seed_=SEED,
        noise_=Nullable(Instance(DeviceNoise)),
        attenuations_=ListOf(_ATTENUATION, allow_empty=True),
        input_mean_=Array("features", low=-_MAX_SCALE, high=_MAX_SCALE),
        input_scale_=Array("features", low=1 / _MAX_SCALE, high=_MAX_SCALE),
        loss_curve_=ListOf(DIAGNOSTIC, allow_empty=True),
        n_updates_=Integer(),
        converged_=BOOLEAN,
    )
    attenuations = [Attenuation(**fields) for fields in state["attenuations_"]]
    count = 0 if state["noise_"] is None else n_attenuations
    state.require(len(attenuations) == count, "attenuations_", f"have {count} entries")
    has_signal = all(attenuation.slope >= MIN_FACTOR for attenuation in attenuations)
    state.require(has_signal, "attenuations_", f"keep at least {MIN_FACTOR} of the signal")
