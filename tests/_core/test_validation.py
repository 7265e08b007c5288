import numpy as np
import pytest

import ketfit
from ketfit._core.errors import ParameterError

X = np.ma.masked_greater(np.linspace(0, 1, 120).reshape(60, 2), 0.995)
y = np.arange(60) % 2


@pytest.mark.parametrize(
    "estimator",
    [
        ketfit.QuantumInspiredRegressor(),
        ketfit.QuantumInspiredClassifier(),
        ketfit.QuantumMLPRegressor(),
        ketfit.QuantumMLPClassifier(),
        ketfit.QuantumReservoir(2),
        ketfit.ReservoirRegressor(),
        ketfit.ReservoirClassifier(),
        ketfit.ReservoirForecaster(),
        ketfit.ExactLoader(2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_list_of_masked_rows_is_rejected(estimator):
    with pytest.raises(ValueError, match="has masked values"):
        estimator.fit(list(X), y)


@pytest.mark.parametrize(
    ("estimator_class", "name"),
    [
        (ketfit.SplitHiddenQuantumMarkovModel, "periodic"),
        (ketfit.SplitHiddenQuantumMarkovModel, "shared"),
        (ketfit.QuantumInspiredRegressor, "fit_intercept"),
        (ketfit.QuantumInspiredRegressor, "standardize"),
    ],
)
def test_string_is_not_a_boolean(estimator_class, name):
    estimator_class(**{name: np.True_}).validate_parameters()
    with pytest.raises(ParameterError) as caught:
        estimator_class(**{name: "no"}).validate_parameters()
    assert caught.value.parameters == (name,)
