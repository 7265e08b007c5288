"""The behavior that every loader shares."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qiskit.quantum_info import Statevector
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ketfit import DistributionLoader, ExactLoader, QuantumGAN
from ketfit._core.errors import ParameterError
from ketfit._core.estimator import ExportRequest, PredictionRequest
from tests.saving import assert_same_after_saving

MODELS = [
    ExactLoader(),
    DistributionLoader(max_two_qubit_gates=7),
    DistributionLoader(max_two_qubit_gates=9, connectivity="line"),
    QuantumGAN(n_steps=20, depth=2, first_state="normal"),
    QuantumGAN.paper(n_steps=20, depth=1, first_state="shallow_normal"),
]
SAMPLES = np.random.default_rng(0).gamma(2, size=200)
# For each parameter, another valid value and an invalid one.
PARAMETER_VALUES = {
    "n_qubits": (2, 51),
    "bounds": ((0, None), (1, 0)),
    "max_two_qubit_gates": (1, -1),
    "tol": (0.1, -1),
    "connectivity": ("line", "ring"),
    "depth": (2, -1),
    "entanglement": ("ring", "full"),
    "first_state": ("random", "zero"),
    "discriminator": ("network", "forest"),
    "hidden_layer_sizes": ((3,), (0,)),
    "generator_loss": ("non_saturating", "hinge"),
    "gradient_penalty": (0, 0.1),
    "learning_rate": (0.01, -1),
    "learning_rate_decay": (0.5, -1),
    "discriminator_rate": (0.5, 2),
    "betas": ((0.5, 0.9), (0.5, 1)),
    "n_steps": (3, -1),
    "batch_size": (10, 0),
    "shots": (10, 0),
    "n_jobs": (2, 0),
    "device": ("cpu", "tpu"),
    "random_state": (1, -1),
}

parametrize_loader = pytest.mark.parametrize(
    "model",
    [
        ExactLoader(3, random_state=0),
        DistributionLoader(3, random_state=0),
        QuantumGAN(3, n_steps=5, random_state=0),
    ],
)


def is_serializable(value):
    if isinstance(value, dict):
        return all(map(is_serializable, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_serializable, value))
    return value is None or isinstance(value, int | float | str | np.ndarray)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("qubits", [(1,), (5,), (2, 3), (1, 3, 2)])
def test_qiskit_gives_the_probabilities(model, qubits):
    samples = np.random.default_rng(0).gamma(2, size=(800, len(qubits))).cumsum(axis=1)
    model = clone(model).set_params(n_qubits=qubits, random_state=0).fit(samples)
    circuit = model.to_qiskit()
    assert_allclose(Statevector(circuit).probabilities(), model.probabilities_, atol=1e-10, rtol=0)
    assert circuit.num_nonlocal_gates() == model.n_two_qubit_gates_
    assert model.to_qiskit(measure=True).num_clbits == sum(qubits)
    fitted = {key: value for key, value in vars(model).items() if key not in model.get_params()}
    assert is_serializable(fitted)
    assert all(key.endswith("_") and not key.startswith("_") for key in fitted)
    assert_array_equal(clone(model).fit(samples).angles_, model.angles_)


def test_y_is_ignored_with_a_warning_that_names_sample_weight():
    values = np.linspace(0, 1, 20)[:, None]
    model = ExactLoader(2)
    with pytest.warns(UserWarning, match="sample_weight=weights"):
        make_pipeline(StandardScaler(), model).fit(values, np.arange(20))
    assert model.n_samples_ == 20
    assert model.fit(values, np.arange(20), sample_weight=np.full(20, 2)).n_samples_ == 40


def test_samples_follow_the_probabilities():
    model = ExactLoader(2, random_state=0).fit_density([1, 0, 2, 7])
    n = 100_000
    frequencies = np.bincount(model.sample(n).astype(int)) / n
    assert (np.abs(frequencies - model.target_) <= 5 * np.sqrt(model.target_ / n)).all()
    with pytest.raises(NotFittedError):
        ExactLoader().sample()


@parametrize_loader
def test_invalid_parameter_is_rejected_without_data(model):
    for name in model.get_params():
        with pytest.raises(ParameterError) as raised:
            clone(model).set_params(**{name: PARAMETER_VALUES[name][1]}).validate_parameters()
        assert name in raised.value.parameters


@parametrize_loader
def test_set_params_after_fit_survives_saving(model, tmp_path):
    model = clone(model).fit(SAMPLES)
    calls = [
        lambda m: m.sample(20),
        lambda m: m.score_samples(SAMPLES),
        lambda m: m.estimate(np.sqrt).value,
        lambda m: m.to_qiskit(),
    ]
    if isinstance(model, QuantumGAN):
        calls.append(lambda m: m.resume().angles_)
    for name, original_value in model.get_params().items():
        # ketfit.load replaces the device, so an invalid one does not survive.
        for value in (*PARAMETER_VALUES[name][: 1 if name == "device" else 2], original_value):
            assert_same_after_saving(model.set_params(**{name: value}), calls, tmp_path)


@parametrize_loader
def test_masked_values_are_rejected(model):
    masked = np.ma.masked_greater(SAMPLES, 4)
    model = clone(model).fit(SAMPLES)
    for call in (
        model.fit,
        model.score_samples,
        lambda weights: model.fit(SAMPLES, sample_weight=weights),
    ):
        with pytest.raises(ValueError, match="has masked values"):
            call(masked)
    with pytest.raises(ValueError, match="density has masked values"):
        model.fit_density(np.ma.masked_equal(np.arange(8), 3))


@parametrize_loader
def test_pandas_output_setting_changes_nothing(model):
    X = SAMPLES[:, None]
    pipeline = make_pipeline(StandardScaler(), clone(model))
    expected = pipeline.fit(X).score_samples(X)
    with config_context(transform_output="pandas"):
        assert_array_equal(pipeline.fit(X).score_samples(X), expected)


def test_estimator_protocol():
    frame = pd.DataFrame({"x": SAMPLES})
    model = ExactLoader(3).fit(frame)
    columns = model.predict_columns(PredictionRequest(frame.to_numpy()))
    np.testing.assert_equal(columns, {"log density": model.score_samples(frame)})
    assert model.export_circuits(ExportRequest()).circuits == {
        "loader": model.to_qiskit(measure=True)
    }


def test_a_search_over_bounds_keeps_the_samples():
    X = np.random.default_rng(0).normal(size=(1000, 1))
    candidates = [(-0.1, 0.1), (-1, 1), (-4, 4), (-40, 40)]
    search = GridSearchCV(ExactLoader(4), {"bounds": candidates}).fit(X)
    assert search.best_params_ == {"bounds": (-4, 4)}
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
