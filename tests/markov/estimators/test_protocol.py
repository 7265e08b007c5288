"""The protocol through which commands, studies and reports use these models."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal

import ketfit
from ketfit._core.errors import NoCircuitError, ParameterError
from ketfit._core.estimator import ExportRequest, PredictionRequest
from ketfit.markov import (
    HiddenMarkovModel,
    HiddenQuantumMarkovModel,
    NGramModel,
    SequenceClassifier,
    SplitHiddenQuantumMarkovModel,
    random_process,
)
from tests.markov.helpers import MODEL_CLASSES

SEQUENCES = [[0, 0, 1] * 8, [0, 1] * 12]
CLASS_LABELS = ["x", "y"]
ALL_CLASSES = [*MODEL_CLASSES, SequenceClassifier]
NEW_VALUES = {
    "n_states": 3,
    "n_substates": 2,
    "n_kraus": 2,
    "shared": True,
    "periodic": True,
    "optimizer": "cayley",
    "n_init": 2,
    "max_iter": 2,
    "tol": 0.5,
    "early_stopping": True,
    "validation_fraction": 0.3,
    "smoothing": 2.0,
    "learning_rate": 0.1,
    "decay": 0.6,
    "momentum": 0.1,
    "tokens": "words",
    "symbols": [5, 6, 7],
    "handle_unknown": "gap",
    "n_jobs": 2,
    "random_state": 1,
    "order": 1,
    "discount": 0.1,
    "estimator": HiddenMarkovModel(),
    "priors": "uniform",
}


def fit_model(model_class):
    return model_class(random_state=0).fit(SEQUENCES, CLASS_LABELS)


def compute_outputs(model):
    if isinstance(model, SequenceClassifier):
        return model.predict_proba(SEQUENCES)
    return np.vstack([model.forecast([0, 1, 0, 0], 3), model.score_samples(SEQUENCES)])


@pytest.mark.parametrize("model_class", ALL_CLASSES)
def test_set_params_after_fit_changes_no_prediction_before_or_after_saving(model_class, tmp_path):
    model = fit_model(model_class)
    expected = compute_outputs(model)
    for name, old_value in model.get_params(deep=False).items():
        ketfit.save(model.set_params(**{name: NEW_VALUES[name]}), tmp_path / "model.ketfit")
        loaded = ketfit.load(tmp_path / "model.ketfit")
        assert_array_equal(compute_outputs(model), expected, err_msg=name)
        assert_array_equal(compute_outputs(loaded), expected, err_msg=name)
        if model_class is not SequenceClassifier:
            assert loaded.sample(20) == model.sample(20), name
        model.set_params(**{name: old_value})


@pytest.mark.parametrize("model_class", ALL_CLASSES)
def test_pandas_output_changes_nothing(model_class):
    with sklearn.config_context(transform_output="pandas"):
        actual = compute_outputs(fit_model(model_class))
    assert_array_equal(actual, compute_outputs(fit_model(model_class)))


@pytest.mark.parametrize("model_class", MODEL_CLASSES)
def test_masked_symbols_are_missing_steps(model_class):
    masked = np.ma.masked_equal([[0, 9, 1, 1] * 5, [1, 0, 9, 0] * 5], 9)
    actual = model_class(random_state=0).fit(masked)
    expected = model_class(random_state=0).fit(masked.tolist())
    assert actual.symbols_.tolist() == [0, 1]
    assert_array_equal(actual.score_samples(masked), expected.score_samples(masked.tolist()))
    assert_allclose(actual.predict_proba(masked)[1], expected.predict_proba(masked[1].tolist()))


def test_masked_class_labels_are_rejected():
    with pytest.raises(ValueError, match="y has masked values"):
        SequenceClassifier().fit(SEQUENCES, np.ma.masked_equal([0, 1], 1))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (HiddenQuantumMarkovModel(n_kraus=0), "n_kraus"),
        (HiddenQuantumMarkovModel(optimizer="cayley", decay=2), "decay"),
        (HiddenQuantumMarkovModel(symbols=[1, 1]), "symbols"),
        (SplitHiddenQuantumMarkovModel(n_substates=10**9), "n_substates"),
        (HiddenMarkovModel(early_stopping="yes"), "early_stopping"),
        (HiddenMarkovModel(n_init="many"), "n_init"),
        (NGramModel(symbols=3), "symbols"),
        (SequenceClassifier(NGramModel(order=0)), "order"),
        (SequenceClassifier(tokens="letters"), "tokens"),
        (SequenceClassifier("hmm"), "estimator"),
    ],
)
def test_invalid_parameters_are_named_without_data(model, name):
    with pytest.raises(ParameterError) as raised:
        model.validate_parameters()
    assert raised.value.parameters == (name,)


def test_prediction_columns_parse_numeric_symbols_from_text():
    request = PredictionRequest(sequences=[["0", "0"], ["0", None, "1"]])
    sequences = [[0, 0], [0, None, 1]]
    model = fit_model(HiddenMarkovModel)
    columns = model.predict_columns(request)
    forecasts = np.vstack([model.forecast(sequence) for sequence in sequences])
    assert_allclose(columns["log likelihood"], model.score_samples(sequences))
    assert_array_equal(columns["likeliest next"], forecasts.argmax(axis=1))
    assert_allclose(columns["its probability"], forecasts.max(axis=1))
    classifier = SequenceClassifier(NGramModel()).fit(SEQUENCES, CLASS_LABELS)
    columns = classifier.predict_columns(request)
    assert_array_equal(columns["prediction"], classifier.predict(sequences))
    assert_allclose(columns["P(y)"], classifier.predict_proba(sequences)[:, 1])


def test_export_has_one_circuit_per_quantum_model():
    template = HiddenQuantumMarkovModel(random_state=0)
    classifier = SequenceClassifier(template).fit(SEQUENCES, CLASS_LABELS)
    circuits = classifier.export_circuits(ExportRequest(steps=3)).circuits
    assert list(circuits) == ["class0", "class1"]
    assert circuits["class1"] == classifier.estimators_[1].to_qiskit(3, measure=True)
    with pytest.raises(NoCircuitError):
        SequenceClassifier(NGramModel()).fit(SEQUENCES, CLASS_LABELS).export_circuits(
            ExportRequest()
        )


@pytest.mark.parametrize(
    ("n_states", "n_symbols", "message"), [(64, 30, "limit for export"), (2, 2000, "12 qubits")]
)
def test_export_rejects_a_large_synthesis(n_states, n_symbols, message):
    with pytest.raises(ValueError, match=message):
        random_process(n_states, n_symbols, random_state=0).export_circuits(ExportRequest())


@pytest.mark.parametrize("model_class", [NGramModel, HiddenMarkovModel])
def test_batches_of_rows_are_predicted_as_separate_sequences(model_class):
    rows = np.random.default_rng(0).integers(2, size=(70, 1000))
    model = fit_model(model_class)
    probabilities = model.predict_proba(rows)
    assert_allclose(probabilities, [model.predict_proba(row) for row in rows])
    assert_array_equal(model.predict(rows), probabilities.argmax(axis=2))
