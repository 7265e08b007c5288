"""What both families' comparisons on a table share."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from ketfit.sampling import compare

RNG = np.random.default_rng(0)
X = RNG.normal(size=(160, 3))
NOISE = RNG.normal(size=160)


class FaultyRegressor(BaseEstimator):
    def __init__(self, fault):
        self.fault = fault

    def fit(self, X, y):
        X[:] = 0
        if self.fault == "raise":
            raise RuntimeError("no\nlicense")
        return self

    def predict(self, X):
        return np.full(len(X), np.nan)


def get_values(result):
    return {score.model: score.value for score in result.comparison.scores}


def test_repeats_are_new_splits_and_the_result_holds_the_first():
    single, repeated = (compare(X, NOISE, repeats=count, random_state=0) for count in (1, None))
    assert repeated.comparison.title.endswith("mean of 5 random splits")
    assert (repeated.holdout.test == single.holdout.test).all()
    assert (repeated.model.coef_ == single.model.coef_).all()
    constant = repeated.comparison.scores[-1]
    assert constant.overlap == 0.25
    values = constant.parts.reshape(5, -1).mean(axis=1)
    assert values[0] == pytest.approx(single.comparison.scores[-1].value)
    assert len(set(values)) == 5


def test_failing_baselines_become_nan_rows_and_affect_no_other():
    forest = ExtraTreesRegressor(5)
    faulty = {"raises": FaultyRegressor("raise"), "diverges": FaultyRegressor("nan")}
    result, expected = (
        compare(X, X[:, 0], baselines=extra | {"forest": forest}, repeats=2, random_state=0)
        for extra in (faulty, {})
    )
    values = get_values(result)
    assert np.isnan([values.pop("raises"), values.pop("diverges")]).all()
    assert values == get_values(expected)
    assert result.comparison.notes[-2:] == [
        "No score for raises: it raised RuntimeError: no license.",
        "No score for diverges: its predictions are not finite.",
    ]
    assert not hasattr(forest, "estimators_")


def test_random_labels_on_copied_rows_score_at_chance():
    rows = np.repeat(np.arange(160), 4)
    neighbor = {"neighbor": KNeighborsClassifier(1)}
    result = compare(
        X[rows], NOISE[rows] > 0, "classification", baselines=neighbor, repeats=2, random_state=0
    )
    assert max(get_values(result).values()) < 0.65
    assert any("480 row(s) repeat" in note for note in result.comparison.notes)


def test_groups_prevent_recognizing_a_subject():
    subjects = np.repeat(np.arange(40), 4)
    options = {"baselines": [KNeighborsRegressor(1)], "repeats": 1, "random_state": 0}
    arguments = (X[subjects] + 1e-3 * X, NOISE[subjects])
    assert get_values(compare(*arguments, **options))["KNeighborsRegressor"] < 0.3
    result = compare(*arguments, groups=subjects.astype(str), **options)
    assert min(get_values(result).values()) > 0.5


def test_split_by_time_is_the_same_in_every_repeat():
    times = pd.date_range("2020-01-01", periods=160)[::-1]
    result = compare(X, NOISE, times=times, repeats=2, random_state=0)
    assert result.holdout.test.tolist() == [*range(40)]
    constant = result.comparison.scores[-1]
    assert constant.overlap == 1
    assert constant.parts[:10].tolist() == constant.parts[10:].tolist()


def test_a_counter_from_python_is_named_and_kept():
    frame = pd.DataFrame({"a": X[:, 0], "serial": np.arange(160)})
    result = compare(frame, NOISE, repeats=1, random_state=0)
    assert len(result.model.coef_) == 2
    assert sum("Column 'serial' of X" in note for note in result.comparison.notes) == 1


def test_errors_at_the_level_of_rounding_tie():
    result = compare(X, X @ [1e6, 2.0, 3.0], method="exact", repeats=2, random_state=0)
    assert result.comparison.is_tie
    assert result.comparison.contributes_nothing


def test_few_rows_all_right_prove_no_equivalence():
    labels = X[:, 0] > 0
    result = compare(X + 20 * labels[:, None], labels, "classification", random_state=0)
    assert result.comparison.best_quantum.value == result.comparison.best_classical.value == 1
    assert result.comparison.tie_kind == "undecided"


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_every_baseline_fits_the_smallest_table(task):
    result = compare(X[:8], np.arange(8) % 2, task, random_state=0)
    assert np.isfinite(list(get_values(result).values())).all()
