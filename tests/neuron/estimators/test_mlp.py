"""The networks' predictions, circuits, scores, validation and saving."""

import numpy as np
import pandas as pd
import pytest
from qiskit.quantum_info import Statevector
from scipy.special import softmax
from sklearn import config_context, datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize

import ketfit
from ketfit import QuantumMLPClassifier, QuantumMLPRegressor
from ketfit._core.errors import ParameterError
from ketfit._core.estimator import ExportRequest, PredictionRequest
from ketfit.neuron import NeuronWarning
from ketfit.neuron.core.layer_kernels import backward_layer, forward_layer, gather_rows
from tests.saving import assert_same_after_saving

X, LABELS = datasets.make_moons(200, noise=0.15, random_state=0)
Y = np.column_stack([np.sin(2 * X[:, 0]), 100 + 50 * X[:, 0] * X[:, 1]])

parametrize_task = pytest.mark.parametrize(
    ("model_class", "y"), [(QuantumMLPClassifier, LABELS), (QuantumMLPRegressor, Y)]
)


def run_layer_in_qiskit(neurons, inputs):
    return [
        [n.decode(Statevector(n.to_qiskit(x)).probabilities_dict()) for n in neurons]
        for x in inputs
    ]


def test_predictions_match_qiskit():
    classifier = QuantumMLPClassifier((3, 2), random_state=0).fit(X, LABELS)
    actual = classifier.predict_proba(X[:3], run_layer=run_layer_in_qiskit)
    np.testing.assert_allclose(actual, classifier.predict_proba(X[:3]), atol=1e-10)
    regressor = QuantumMLPRegressor(2, "swish", gain=2, degree=4, method="ladder", random_state=0)
    with pytest.warns(NeuronWarning, match="ladder"):
        regressor.set_params(train_shots=1000).fit(X, Y)
    actual = regressor.predict(X[:1], run_layer=run_layer_in_qiskit)
    np.testing.assert_allclose(actual, regressor.predict(X[:1]), atol=1e-8)
    with pytest.raises(ValueError, match="must return shape"):
        classifier.predict(X, run_layer=lambda neurons, inputs: inputs)


def test_cost_matches_the_circuits():
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = QuantumMLPRegressor((4, 2), random_state=0).fit(frame, Y[:, 0])
    layers = model.to_qiskit(frame.iloc[0])
    output = model.neurons()[-1][0].decode(Statevector(layers[-1][0]).probabilities_dict())
    assert output * model.output_scale_ + model.output_offset_ == pytest.approx(
        model.predict(frame[:1])
    )
    circuits = [circuit for row in layers for circuit in row]
    cost = model.set_params(shots=50).cost()
    cx_counts = [circuit.count_ops()["cx"] for circuit in circuits]
    assert (cost.circuits, cost.rounds, cost.shots) == (7, 3, 350)
    assert (cost.largest_cx, cost.total_cx) == (max(cx_counts), sum(cx_counts))
    assert cost.qubits == max(circuit.num_qubits for circuit in circuits)


@pytest.mark.parametrize(
    ("model_class", "data", "min_score"),
    [
        (QuantumMLPClassifier, datasets.load_digits(return_X_y=True), 0.94),
        (QuantumMLPClassifier, datasets.make_moons(1000, noise=0.2, random_state=0), 0.95),
        (QuantumMLPRegressor, datasets.make_friedman1(2000, noise=1, random_state=0), 0.9),
    ],
)
def test_scores_at_a_thousand_shots(model_class, data, min_score):
    X_train, X_test, y_train, y_test = train_test_split(*data, random_state=0)
    assert (
        model_class(shots=1000, random_state=0).fit(X_train, y_train).score(X_test, y_test)
        > min_score
    )


def test_early_stopping_prevents_overfitting():
    X_train, X_test, y_train, y_test = train_test_split(
        *datasets.load_diabetes(return_X_y=True), random_state=1
    )
    stopped_early, unstopped = (
        QuantumMLPRegressor(validation_fraction=fraction, random_state=0).fit(X_train, y_train)
        for fraction in (0.1, 0)
    )
    assert stopped_early.score(X_test, y_test) > unstopped.score(X_test, y_test) + 0.2


def test_training_under_noise_helps_at_few_shots():
    exact, noisy = (
        QuantumMLPRegressor(shots=10, train_shots=shots, random_state=0).fit(X, Y).score(X, Y)
        for shots in (None, "same")
    )
    assert noisy > exact + 0.05


def test_shot_noise_falls_as_the_root_of_the_shots():
    model = QuantumMLPRegressor(4, random_state=0).fit(X, Y[:, 0])
    rows = np.tile(X[0], (5000, 1))
    few_shots, many_shots = (
        model.set_params(shots=shots).predict(rows) for shots in (10**4, 10**6)
    )
    assert few_shots.std() / many_shots.std() == pytest.approx(10, rel=5 / 5000**0.5)
    exact = model.set_params(shots=None).predict(X[:1])[0]
    assert abs(many_shots.mean() - exact) < 5 * many_shots.std() / 5000**0.5


@pytest.mark.parametrize("convert", [np.asarray, np.float32, np.asfortranarray, pd.DataFrame])
def test_predictions_follow_the_equations(convert):
    model = QuantumMLPClassifier((5, 3), "gelu", gain=2, degree=6, random_state=0).fit(X, LABELS)
    rows = np.random.default_rng(0).normal(size=(2101, 2)).astype(np.float32).astype(float)
    values = (rows - X.mean(axis=0)) / (X.std(axis=0) * np.sqrt(2))
    for weights, polynomial in zip(model.weights_, model.polynomials_, strict=True):
        u = normalize(np.c_[values, np.ones(len(rows))])
        v = normalize(weights, axis=0)
        values = np.polynomial.chebyshev.chebval(u @ v, polynomial["chebyshev"])
    logits = values * model.output_scale_ + model.output_offset_
    logits = np.c_[np.zeros((len(rows), len(model.classes_) - logits.shape[1])), logits]
    np.testing.assert_allclose(
        model.predict_proba(convert(rows)), softmax(logits, axis=1), atol=1e-12
    )
    assert (model.predict(convert(rows)) == model.classes_[logits.argmax(axis=1)]).all()
    rows[2000, 1] = np.nan
    with pytest.raises(ValueError, match=r"NaN at index \(2000, 1\)"):
        model.predict(convert(rows))


def test_read_only_input_compiles_nothing():
    rows = np.ascontiguousarray(X).copy()
    model = QuantumMLPClassifier(2, random_state=0).fit(rows, LABELS)
    expected = model.predict_proba(rows)
    kernels = (gather_rows, forward_layer, backward_layer)
    signature_counts = [len(kernel.signatures) for kernel in kernels]
    for array in (rows, model.input_mean_, *model.weights_):
        array.flags.writeable = False
    assert (model.predict_proba(rows) == expected).all()
    assert (model.fit(rows, LABELS).predict_proba(rows) == expected).all()
    assert [len(kernel.signatures) for kernel in kernels] == signature_counts


def test_units_and_constant_columns_do_not_matter():
    rescaled = np.column_stack([1e9 * X[:, 0] + 7e9, 1e-9 * X[:, 1], np.full(len(X), 0.1)])
    model = QuantumMLPRegressor(random_state=0).fit(rescaled, np.column_stack([Y, rescaled[:, 2]]))
    actual = model.predict(rescaled)
    assert (np.std(actual[:, :2] - Y, axis=0) < 0.1 * Y.std(axis=0)).all()
    np.testing.assert_allclose(actual[:, 2], 0.1)


def test_reaching_max_updates_warns():
    with pytest.warns(ConvergenceWarning, match="max_updates=30"):
        model = QuantumMLPClassifier(max_updates=30).fit(X, LABELS)
    assert not model.converged_
    assert model.n_updates_ <= 30


@pytest.mark.parametrize("activation", ["relu", lambda z: np.sin(z) ** 3])
@pytest.mark.parametrize(
    ("model_class", "y"),
    [(QuantumMLPClassifier, np.array(["a", "b"])[LABELS]), (QuantumMLPRegressor, Y)],
)
def test_saving(model_class, y, activation, tmp_path):
    model = model_class(4, activation, shots=100, random_state=0).fit(X, y)
    ketfit.save(model, tmp_path / "model")
    loaded = ketfit.load(tmp_path / "model")
    expected = model.predict(X)
    assert (loaded.predict(X) == expected).all()
    assert loaded.to_qiskit(X[0]) == model.to_qiskit(X[0])
    assert (loaded.fit(X, y).predict(X) == expected).all()


@parametrize_task
def test_masked_values_are_rejected(model_class, y):
    masked_X = np.ma.masked_greater(X, 1.5)
    model = model_class(2, random_state=0)
    with pytest.raises(ValueError, match="X has masked values"):
        model.fit(masked_X, y)
    with pytest.raises(ValueError, match="y has masked values"):
        model.fit(X, np.ma.masked_equal(y, y.flat[0]))
    with pytest.raises(ValueError, match="X has masked values"):
        model.fit(X, y).predict(masked_X)
    with pytest.raises(ValueError, match="x has masked values"):
        model.to_qiskit(np.ma.masked_array(X[0], [True, False]))


@parametrize_task
def test_pandas_output_setting_changes_nothing(model_class, y):
    expected = model_class(2, random_state=0).fit(X, y).predict(X)
    with config_context(transform_output="pandas"):
        np.testing.assert_equal(model_class(2, random_state=0).fit(X, y).predict(X), expected)


# For each parameter, another valid value and an invalid one.
PARAMETER_VALUES = {
    "hidden_layer_sizes": ((3, 3), (2, 0)),
    "activation": (np.arctan, "softmax"),
    "gain": (2.0, np.nan),
    "degree": (5, 0),
    "expansion": ("chebyshev", "fourier"),
    "method": ("ladder", "rus"),
    "shots": (10, 0),
    "train_shots": (10, "all"),
    "noise": (ketfit.hardware.DeviceNoise(readout_error=0.1), "fez"),
    "learning_rate": (0.1, 2),
    "batch_size": (16, 0.5),
    "max_updates": (10, 0),
    "validation_fraction": (0.2, 0.9),
    "random_state": (1, -1),
}


@pytest.mark.parametrize("name", QuantumMLPClassifier().get_params())
def test_invalid_parameter_is_rejected_without_data(name):
    with pytest.raises(ParameterError) as raised:
        QuantumMLPClassifier(**{name: PARAMETER_VALUES[name][1]}).validate_parameters()
    assert raised.value.parameters == (name,)


@parametrize_task
def test_set_params_after_fit_survives_saving(model_class, y, tmp_path):
    model = model_class(2, shots=1000, random_state=0).fit(X, y)
    calls = [lambda m: m.predict(X), lambda m: m.cost(), lambda m: m.to_qiskit(X[0])]
    for name, original_value in model.get_params().items():
        for value in (*PARAMETER_VALUES[name], original_value):
            assert_same_after_saving(model.set_params(**{name: value}), calls, tmp_path)


def test_estimator_protocol():
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = QuantumMLPClassifier(2, random_state=0).fit(frame, LABELS)
    probabilities = model.predict_proba(frame)
    np.testing.assert_equal(
        model.predict_columns(PredictionRequest(X)),
        {
            "prediction": model.predict(frame),
            "P(0)": probabilities[:, 0],
            "P(1)": probabilities[:, 1],
        },
    )
    (first, second), (output,) = model.to_qiskit(frame.iloc[-1], measure=True)
    assert model.export_circuits(ExportRequest(X)).circuits == {
        "layer0-neuron0": first,
        "layer0-neuron1": second,
        "layer1-neuron0": output,
    }
    assert first == model.neurons()[0][0].to_qiskit(model.scale_inputs(frame)[-1], measure=True)


def test_oversized_export_is_rejected():
    wide_X = np.random.default_rng(0).normal(size=(4, 5000))
    with pytest.warns(ConvergenceWarning):
        model = QuantumMLPRegressor(100, max_updates=1).fit(wide_X, np.arange(4))
    with pytest.raises(ValueError, match="at most 10,000,000 are exported"):
        model.export_circuits(ExportRequest())
