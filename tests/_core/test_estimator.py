from functools import cached_property

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.validation import check_array

from ketfit import QuantumInspiredRegressor
from ketfit._core.estimator import Estimator, as_real_matrix

FRAME = pd.DataFrame({"a": [1.5, 2.5, 4.0], "b": [True, False, True], "c": [1, 2, 7]})


@pytest.mark.parametrize(
    "X",
    [
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.astype(object),
        FRAME.astype({"c": "category"}),
        FRAME.to_numpy(">f8"),
        FRAME.to_numpy(np.float16),
        [[1, 2]],
    ],
)
def test_real_matrix_matches_check_array(X):
    table = as_real_matrix(X)
    assert table.dtype in (np.float64, np.int64)
    np.testing.assert_array_equal(table, check_array(X))


@pytest.mark.parametrize(
    "X", [FRAME[:0], FRAME["a"], FRAME.assign(c="x"), FRAME * 1j, np.ma.masked_less([[1, 2]], 2)]
)
def test_invalid_matrix_is_rejected(X):
    with pytest.raises(ValueError, match=r"0 sample|2-dimensional|string|Complex|masked"):
        as_real_matrix(X)


def test_feature_names_are_enforced():
    model = QuantumInspiredRegressor().fit(FRAME, [1, 2, 3])
    with pytest.raises(ValueError, match="same order"):
        model.predict(FRAME[["b", "a", "c"]])
    assert not hasattr(model.fit(FRAME.to_numpy(float), [1, 2, 3]), "feature_names_in_")


def test_assignment_clears_cached_properties():
    class Model(Estimator):
        validate_parameters = predict_columns = None

        def __init__(self, scale=1):
            self.scale = scale

        @cached_property
        def _weights(self):
            return [self.scale * self.coef_]

    model = Model()
    model.coef_ = 2
    assert model._weights is model._weights
    assert model.set_params(scale=3)._weights == [6]
    model.coef_ = 5
    assert model._weights == [15]
