import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import RidgeClassifier

import ketfit
from benchmarks.sampling import problems
from ketfit import QuantumInspiredClassifier, QuantumInspiredRegressor
from ketfit._core.errors import NoCircuitError, ParameterError
from ketfit._core.estimator import ExportRequest, PredictionRequest
from ketfit.experiments.iris import load_tutorial_split


def test_iris_coefficients():
    X, _, y, _ = load_tutorial_split()
    model = QuantumInspiredClassifier().fit(X, y)
    actual = np.append(model.intercept_, model.coef_)
    assert_allclose(-actual, [2.64301213, 0.66176535, -1.37653241], atol=1e-8)


@pytest.mark.parametrize("settings", [{}, {"method": "glt", "prediction_draws": 1000}])
def test_iris_accuracy(settings):
    X, X_test, y, y_test = load_tutorial_split()
    models = [QuantumInspiredClassifier(random_state=s, **settings).fit(X, y) for s in range(100)]
    assert sum(model.score(X_test, y_test) >= 0.92 for model in models) >= 95
    assert len({model.coef_[0, 0] for model in models}) == (100 if settings else 1)


@pytest.mark.parametrize("layout", [np.asarray, np.float32, pd.DataFrame, sparse.csr_array])
def test_many_classes_are_predicted_in_blocks(layout):
    X = np.random.default_rng(0).normal(size=(3001, 5)).astype(np.float32).astype(float)
    model = QuantumInspiredClassifier().fit(X, np.arange(3001) % 50)
    expected = (X @ model.coef_.T + model.intercept_).argmax(axis=1)
    assert_array_equal(model.predict(layout(X)), expected)
    X[2999, 3] = np.inf
    with pytest.raises(ValueError, match="infinity at row 2999, column 3"):
        model.predict(layout(X))


def test_classes_follow_scikit_learn():
    X, y = problems.generate_tall_table("gaussian", 30_000, 5)
    labels = pd.Series(np.array(["c", "a", "b"])[np.digitize(y, [-1, 1])])
    frame = pd.DataFrame(X, columns=list("vwxyz"))
    oracle = RidgeClassifier(1e-9).fit(X, labels)
    model = QuantumInspiredClassifier(method="exact").fit(frame, labels)
    assert_allclose(model.decision_function(frame), oracle.decision_function(X), atol=1e-9)
    for samples in (None, 3000):
        model = QuantumInspiredClassifier(prediction_draws=samples, random_state=0).fit(
            frame, labels
        )
        assert model.solver_ == "refit"
        assert np.mean(model.predict(frame) == oracle.predict(X)) > 0.9


def test_threads_do_not_change_the_result():
    X, y = problems.generate_tall_table("gaussian", 70_000, 90)
    serial, threaded = (
        QuantumInspiredRegressor(n_jobs=n, random_state=0).fit(X, y) for n in (1, 2)
    )
    assert_array_equal(serial.coef_, threaded.coef_)
    assert not [name for name in vars(serial) if name.startswith("_")]


@pytest.mark.parametrize("model_class", [QuantumInspiredRegressor, QuantumInspiredClassifier])
def test_memory_is_forty_bytes_per_row(model_class):
    X, y = problems.generate_tall_table("heavy-tailed rows", 500_000, 12)
    X = X.astype(np.float32)
    y = y if model_class is QuantumInspiredRegressor else np.digitize(y, [-1, 1])
    model_class().fit(X[:50_000], y[:50_000])
    tracemalloc.start()
    model_class(random_state=0).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * len(y)


MEMORY_LIMITED_PROGRAM = """
import re, resource, sys, numpy as np
from ketfit import QuantumInspiredRegressor
X = np.load(sys.argv[1], mmap_mode="r")
QuantumInspiredRegressor().fit(X[:20_000], X[:20_000, 0])
cap = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) + 2**27
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
try:
    np.array(X)
except MemoryError:
    print(QuantumInspiredRegressor().fit(X, X[:, 0]).coef_[0].round(6))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_mapped_file_beyond_the_memory_limit(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", float, (1_500_000, 64))
    X[:30_000] = np.random.default_rng(0).normal(size=(30_000, 64))
    X.flush()
    threads = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", MEMORY_LIMITED_PROGRAM, tmp_path / "X.npy"]
    assert subprocess.check_output(command, env=os.environ | threads).split() == [b"1.0"]


X_OK = np.arange(12.0).reshape(6, 2)


@pytest.mark.parametrize(
    ("model", "X", "y", "message"),
    [
        (QuantumInspiredRegressor(), 0 * X_OK, range(6), "X is all zero"),
        (QuantumInspiredRegressor(), np.where(X_OK == 7, np.nan, 1), range(6), "row 3, column 1"),
        (QuantumInspiredRegressor(), X_OK, [0, 1, np.nan, 3, 4, 5], "y contains NaN at index 2"),
        (QuantumInspiredRegressor(), X_OK, range(5), "6 rows and y has 5"),
        (QuantumInspiredRegressor(tol=-1), X_OK, range(6), "tol must be between 0 and 1"),
        (QuantumInspiredRegressor(rank=0), X_OK, range(6), "rank must be an integer"),
        (QuantumInspiredClassifier(), X_OK, ["a"] * 6, "one class, 'a'"),
        (QuantumInspiredClassifier(), X_OK, ["a", "b", None] * 2, "missing label"),
    ],
)
def test_invalid_input_is_rejected(model, X, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, list(y))


ESTIMATOR_CLASSES = [QuantumInspiredRegressor, QuantumInspiredClassifier]


LABELS = np.array([0, 0, 0, 1, 1, 1])


NEW_VALUES = {
    "rank": 1,
    "tol": 0.5,
    "alpha": 9.0,
    "fit_intercept": False,
    "standardize": True,
    "method": "glt",
    "n_rows": 5,
    "n_columns": 5,
    "n_draws": 9,
    "prediction_draws": 9,
    "n_jobs": 2,
    "random_state": 1,
}


@pytest.mark.parametrize("model_class", ESTIMATOR_CLASSES)
def test_set_params_after_fit_acts_the_same_after_saving(model_class, tmp_path):
    X, y = problems.generate_tall_table("gaussian", 200, 4)
    model = model_class(random_state=0).fit(X, y > 0)
    original = model.predict(X)
    for name, old_value in model.get_params().items():
        ketfit.save(model.set_params(**{name: NEW_VALUES[name]}), tmp_path / "model.ketfit")
        assert_array_equal(ketfit.load(tmp_path / "model.ketfit").predict(X), model.predict(X))
        assert np.array_equal(model.predict(X), original) == (name != "prediction_draws")
        model.set_params(**{name: old_value})
    with pytest.raises(ParameterError, match="prediction_draws"):
        model.set_params(prediction_draws=0).predict(X)


@pytest.mark.parametrize("model_class", ESTIMATOR_CLASSES)
def test_pandas_output_changes_nothing(model_class):
    with sklearn.config_context(transform_output="pandas"):
        actual = model_class().fit(X_OK, LABELS).predict(X_OK)
    assert_array_equal(actual, model_class().fit(X_OK, LABELS).predict(X_OK))


@pytest.mark.parametrize("model_class", ESTIMATOR_CLASSES)
def test_masked_arrays_are_rejected(model_class):
    masked = np.ma.masked_equal(X_OK, 3)
    with pytest.raises(ValueError, match="X has masked values"):
        model_class().fit(masked, LABELS)
    with pytest.raises(ValueError, match="y has masked values"):
        model_class().fit(X_OK, np.ma.masked_equal(LABELS, 1))
    with pytest.raises(ValueError, match="X has masked values"):
        model_class().fit(X_OK, LABELS).predict(masked)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("method", "svd"),
        ("n_rows", 10**9),
        ("fit_intercept", "no"),
        ("standardize", 2),
        ("n_jobs", 0),
        ("random_state", -1),
    ],
)
def test_invalid_parameters_are_named_without_data(name, value):
    with pytest.raises(ParameterError) as raised:
        QuantumInspiredRegressor(**{name: value}).validate_parameters()
    assert raised.value.parameters == (name,)


def test_prediction_columns_name_each_target_and_there_is_no_circuit():
    frame = pd.DataFrame(X_OK, columns=["a", "b"])
    model = QuantumInspiredRegressor().fit(frame, 2 * X_OK)
    columns = model.predict_columns(PredictionRequest(X_OK))
    assert list(columns) == ["prediction 1", "prediction 2"]
    assert_allclose(columns["prediction 2"], 2 * X_OK[:, 1])
    with pytest.raises(NoCircuitError):
        model.export_circuits(ExportRequest())
