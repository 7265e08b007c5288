"""scikit-learn's estimator checks, on every public estimator."""

from importlib import import_module

import pytest
from sklearn.base import BaseEstimator
from sklearn.utils import estimator_checks

import ketfit
from ketfit.hardware import Device
from ketfit.reservoir import DeviceReservoir
from tests.hardware.repeating_sampler import RepeatingSampler

FAMILIES = ("reservoir", "loading", "markov", "sampling", "neuron")


def expect_failures(reason, *checks):
    return {f"check_{name}": reason for name in checks}


FIT_1D = expect_failures("A 1-D array is one sequence, or one variable.", "fit1d")
PREDICT_1D = expect_failures("A 1-D array is one sequence.", "fit2d_predict1d")
ONE_SEQUENCE = FIT_1D | PREDICT_1D
TIME_ORDERED = ONE_SEQUENCE | expect_failures(
    "Rows are steps in time, so each depends on those before it.",
    "methods_sample_order_invariance",
    "methods_subset_invariance",
)
TEN_CHANNELS = expect_failures(
    "Ten channels need ten qubits.", "dtype_object", "fit2d_1sample", "array_api_input"
)
ANY_LENGTH = expect_failures(
    "Columns are steps in time, and sequences may have any length.",
    "n_features_in",
    "n_features_in_after_fitting",
    "estimators_empty_data_messages",
)
PREDICT_ANY_LENGTH = expect_failures("It predicts sequences of other lengths.", "classifiers_train")
GRID_SIZE = FIT_1D | expect_failures(
    "Its 30 variables need a grid of 2**30 states.", "sample_weight_equivalence_on_dense_data"
)
SYMBOLS = (
    ANY_LENGTH
    | expect_failures("Complex numbers are labels like any others.", "complex_data")
    | expect_failures("A dict as a symbol is a ValueError, as all bad input is.", "dtype_object")
)
TEN_STEPS = expect_failures(
    "Its ten steps are too few to tune a forecast on.",
    "fit2d_1feature",
)
COVARIATES = expect_failures(
    "Beside y, X holds covariates, possibly none, and the features are the columns of y.",
    "n_features_in",
    "n_features_in_after_fitting",
    "estimators_empty_data_messages",
)

SHORT_FIT = {"n_init": 1, "max_iter": 3}
PURE_STATE_RESERVOIR = ketfit.QuantumReservoir(5, virtual_nodes=1, encoding="angle")
SAMPLER = Device(RepeatingSampler(), shots=10)

# Each estimator, with the checks that it fails and why. It must pass all others, and fail these.
ESTIMATORS = [
    (ketfit.QuantumReservoir(5, virtual_nodes=1, encoding="mixed"), TIME_ORDERED | TEN_CHANNELS),
    (ketfit.CircuitReservoir(copies=2, depth=1), TIME_ORDERED),
    # A longer window needs resets, which this sampler lacks, and ties rows together as above.
    (
        DeviceReservoir(PURE_STATE_RESERVOIR, SAMPLER, window=1, trotter_steps=1),
        ONE_SEQUENCE | TEN_CHANNELS,
    ),
    (ketfit.QuantumFeatureMap(4), {}),
    (ketfit.QuantumFeatureMap(3, encoding="field", shots=100), {}),
    (ketfit.EchoStateNetwork(20), TIME_ORDERED),
    (ketfit.ReservoirRegressor(ketfit.EchoStateNetwork(40, spectral_radius=0.1)), TIME_ORDERED),
    (ketfit.RecurrentRegressor(n_epochs=15, window=50, learning_rate=0.1), TIME_ORDERED),
    (ketfit.ReservoirClassifier(ketfit.EchoStateNetwork(20)), ANY_LENGTH | PREDICT_ANY_LENGTH),
    (
        ketfit.ReservoirForecaster(ketfit.EchoStateNetwork(5), n_candidates=1),
        FIT_1D | TEN_STEPS | COVARIATES,
    ),
    (ketfit.DistributionLoader(1, max_two_qubit_gates=2), FIT_1D),
    (ketfit.ExactLoader(1), GRID_SIZE),
    (ketfit.GaussianLoader(2), FIT_1D),
    (ketfit.QuantumGAN(1, n_steps=5), GRID_SIZE),
    (ketfit.HiddenQuantumMarkovModel(**SHORT_FIT), SYMBOLS | ONE_SEQUENCE),
    (ketfit.SplitHiddenQuantumMarkovModel(**SHORT_FIT), SYMBOLS | ONE_SEQUENCE),
    (ketfit.HiddenMarkovModel(**SHORT_FIT), SYMBOLS | ONE_SEQUENCE),
    (ketfit.NGramModel(2), SYMBOLS | ONE_SEQUENCE),
    (ketfit.SequenceClassifier(ketfit.NGramModel(2)), SYMBOLS | PREDICT_ANY_LENGTH | PREDICT_1D),
    (ketfit.QuantumInspiredRegressor(), {}),
    (ketfit.QuantumInspiredClassifier(), {}),
    (ketfit.QuantumMLPClassifier(8, random_state=0), {}),
    (ketfit.QuantumMLPClassifier(4, shots=1000, random_state=0), {}),
    (ketfit.QuantumMLPRegressor(8, random_state=0), {}),
    (ketfit.VariationalClassifier(2, 3, random_state=0), {}),
]
# Its weights are given and it has no fit, so only the checks of parameters apply.
NEVER_FITTED = ketfit.QuantumNeuron((0.5, -0.5))
# A panel is a table with named columns or a mapping, and the other checks pass arrays.
PARAMETERS_ONLY = [NEVER_FITTED, ketfit.PanelForecaster()]


def get_class_name(value):
    return type(value).__name__


def test_every_public_estimator_is_checked():
    packages = [ketfit, *(import_module(f"ketfit.{family}") for family in FAMILIES)]
    public = [getattr(package, name) for package in packages for name in package.__all__]
    estimators = {member for member in public if isinstance(member, type)}
    estimators = {member for member in estimators if issubclass(member, BaseEstimator)}
    assert estimators == {*map(type, PARAMETERS_ONLY), *(type(model) for model, _ in ESTIMATORS)}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "exceptions"), ESTIMATORS, ids=[get_class_name(row[0]) for row in ESTIMATORS]
)
def test_scikit_learn_checks(estimator, exceptions):
    results = estimator_checks.check_estimator(estimator, on_fail=None, on_skip=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert sum(r["status"] == "passed" for r in results) > 25  # some tags turn all checks off
    for name in failed.keys() - exceptions.keys():
        raise AssertionError(f"{name} fails, of {sorted(failed)}") from failed[name]
    executed = {r["check_name"] for r in results if r["status"] != "skipped"}
    assert exceptions.keys() & executed == failed.keys(), "An exception is no longer needed."


@pytest.mark.parametrize(
    "check",
    ["estimator_cloneable", "no_attributes_set_in_init", "get_params_invariance", "set_params"],
)
@pytest.mark.parametrize("estimator", PARAMETERS_ONLY, ids=get_class_name)
def test_parameter_checks(estimator, check):
    assert not hasattr(NEVER_FITTED, "fit")
    getattr(estimator_checks, f"check_{check}")(get_class_name(estimator), estimator)
