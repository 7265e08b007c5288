"""The neuron's parameters, validation and saving."""

import numpy as np
import pytest
from numpy.polynomial import Chebyshev

import ketfit
from ketfit import QuantumNeuron
from ketfit._core.estimator import ExportRequest, PredictionRequest
from ketfit.neuron.core import encoding
from tests.neuron.reference import B, W, X
from tests.saving import assert_same_after_saving


def test_noise_follows_the_seed_and_differs_between_inputs():
    neuron = QuantumNeuron(W, B, shots=10**6, random_state=1)
    assert neuron(X) == neuron(X) != neuron(X + 1e-12)
    for scaling in encoding.SCALINGS:
        assert neuron.set_params(scaling=scaling)(np.empty((0, 4))).shape == (0,)


@pytest.mark.parametrize("activation", ["gelu", lambda z: np.tanh(2 * z), Chebyshev([0.1, 0.5])])
def test_saving(activation, tmp_path):
    neuron = QuantumNeuron(W, B, activation, gain=1.5, degree=7, shots=100, random_state=0)
    ketfit.save(neuron, tmp_path / "neuron")
    loaded = ketfit.load(tmp_path / "neuron")
    assert (loaded(X), loaded.polynomial.error) == (neuron(X), neuron.polynomial.error)
    assert (loaded.polynomial.chebyshev == neuron.polynomial.chebyshev).all()
    assert loaded.to_qiskit(X) == neuron.to_qiskit(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: QuantumNeuron(W, B)([0, 0, 0, 1.5]),
            "x must lie between -1 and 1, got 1.5.*cosine",
        ),
        (lambda: QuantumNeuron(2 * W, B).to_qiskit(X), "weights must lie.*Rescale"),
        (lambda: QuantumNeuron(W, B)(2 * X), "x must lie"),
        (lambda: QuantumNeuron(W, B)(X * np.nan), "x contains NaN"),
        (lambda: QuantumNeuron(W, B)(np.ma.masked_less(X, 0)), "x has masked"),
        (lambda: QuantumNeuron(W, -3)(X), "bias must lie"),
        (lambda: QuantumNeuron(W, B)([0, np.nan, 0, 0]), "x contains NaN"),
        (lambda: QuantumNeuron(W, B)(X[:3]), "one value for each weight"),
        (lambda: QuantumNeuron(W, B).to_qiskit([X, X]), "takes one input"),
        (lambda: QuantumNeuron(0 * W, scaling="cosine")(X), "all 0"),
        (lambda: QuantumNeuron(W, B, np.cos, degree=1)(X), "constant.*Raise the degree"),
        (lambda: QuantumNeuron(W, B, "relu", degree=30, method="ladder")(X), "no number.*qsp"),
        (lambda: QuantumNeuron(W, B, "relu", degree=80, method="ladder")(X), "no number.*qsp"),
        (lambda: QuantumNeuron(W, B).decode({"01": 5}), "1 or 5 bits"),
        (lambda: QuantumNeuron(W, B).decode({}), "at least one shot"),
        (lambda: QuantumNeuron(W, B, shots=0)(X), "shots must be"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()


NEW_VALUES = {
    "weights": -W,
    "bias": -0.2,
    "activation": "sin",
    "gain": 2.0,
    "degree": 5,
    "tol": 1e-4,
    "expansion": "chebyshev",
    "method": "ladder",
    "scaling": "cosine",
    "peak": 0.5,
    "shots": 10,
    "random_state": 1,
}


@pytest.mark.parametrize("name", QuantumNeuron(W).get_params())
def test_set_params_after_use_equals_a_new_neuron(name, tmp_path):
    neuron = QuantumNeuron(W, B, shots=10**6, random_state=0)
    original_value = neuron(X)
    neuron.set_params(**{name: NEW_VALUES[name]})
    assert neuron(X) == QuantumNeuron(**neuron.get_params())(X) != original_value
    assert_same_after_saving(neuron, [lambda n: n(X), lambda n: n.to_qiskit(X)], tmp_path)


def test_estimator_protocol():
    neuron = QuantumNeuron(W, B)
    rows = np.array([-X, X])
    columns = neuron.predict_columns(PredictionRequest(rows))
    np.testing.assert_equal(columns, {"prediction": neuron(rows)})
    export = neuron.export_circuits(ExportRequest(rows, measure=False))
    assert export.circuits == {"neuron": neuron.to_qiskit(X)}
    default_export = neuron.export_circuits(ExportRequest())
    assert default_export.circuits == {"neuron": neuron.to_qiskit(0 * X, measure=True)}
