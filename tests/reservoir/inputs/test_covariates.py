"""Covariates, ``fit(X, y)`` and ``score``, through the forecaster."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

import ketfit


@pytest.fixture
def table(make_values):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {
            "temperature": rng.normal(15, 5, 200),
            "promotion": rng.random(200) < 0.3,
            "holiday": rng.choice([None, "bank", "school"], 200, p=[0.7, 0.2, 0.1]),
        },
        pd.date_range("2022-01-01", periods=200),
    )
    effects = 0.5 * table["temperature"] + 4 * table["promotion"] - 6 * (table["holiday"] == "bank")
    return table.assign(demand=make_values(200) + effects)


@pytest.fixture
def X(table):
    return table.drop(columns="demand")


@pytest.fixture
def y(table):
    return table["demand"]


def encode(X):
    holidays = [X["holiday"] == name for name in ("bank", "school")]
    return np.column_stack([X["temperature"], X["promotion"], *holidays]).astype(float)


def test_covariates_take_effect(forecaster, X, y, tmp_path):
    ketfit.save(forecaster.fit(y[:180], exog=X), tmp_path / "model.ketfit")
    assert_allclose(ketfit.load(tmp_path / "model.ketfit").forecast(20, exog=X), y[180:], atol=0.6)
    assert_allclose(forecaster.rolling_forecast(y[180:], exog=X), y[180:], atol=0.6)
    forecaster.update(y[180:190], exog=X)
    assert_allclose(forecaster.forecast_frame(10, exog=X)["mean"], y[190:], atol=0.6)


def test_covariates_are_matched_by_date_and_name_or_else_by_position(
    forecaster, X, y, engine_calls
):
    shuffled = X.sample(frac=1, random_state=0)
    for exog in (X[:180], shuffled, shuffled.reset_index(), X[:180].reset_index(drop=True)):
        forecaster.fit(y[:180], exog=exog)
        assert_array_equal(engine_calls["_fit_arrays"][1], encode(X[:180]))
    future = X[180:185]
    variants = [
        shuffled.iloc[:, ::-1].assign(unused=1),
        future.to_numpy(),
        future.to_dict("list"),
        future.convert_dtypes().astype({"holiday": "category"}),
        future.to_period("D"),
    ]
    for exog in variants:
        forecaster.forecast(5, exog=exog)
        assert_array_equal(engine_calls["_forecast_arrays"][1], encode(future))
    forecaster.backtest(y[180:190], 4, [2, 10], exog=shuffled)
    assert_array_equal(engine_calls["_backtest_arrays"][3], encode(X[180:194]))


def test_undated_covariates_follow_the_rows_of_a_dated_series(forecaster, X, y, engine_calls):
    rows = np.delete(np.arange(200), 50)[::-1]
    forecaster.fit(y.iloc[rows], exog=X["temperature"].to_numpy()[rows])
    expected = X["temperature"].mask(np.arange(200) == 50).interpolate()
    assert_allclose(engine_calls["_fit_arrays"][1][:, 0], expected)


def test_missing_covariates_are_interpolated_in_the_past_only(forecaster, X, y, engine_calls):
    temperature = X["temperature"].mask(np.isin(np.arange(200), [30, 31, 182]))
    with pytest.warns(UserWarning, match="'temperature' has no value at 2 of 180 .* 2022-01-31"):
        forecaster.fit(y[:180], exog=temperature)
    assert_allclose(engine_calls["_fit_arrays"][1][:, 0], temperature.interpolate()[:180])
    with pytest.raises(ValueError, match="'temperature' has no value at 2022-07-02"):
        forecaster.forecast(5, exog=temperature)
    with pytest.raises(ValueError, match="too many to interpolate"):
        forecaster.fit(y, exog=X["promotion"].astype(float).replace(0, np.nan))


def test_invalid_covariates_are_rejected(forecaster, X, y):
    forecaster.fit(y[:180], exog=X)
    cases = {
        r"3 covariate\(s\) \('temperature', 'promotion', 'holiday'\).*Pass them as exog": None,
        r"lacks the column\(s\) 'holiday'": X.iloc[:, :2],
        r"exog has 2 column\(s\)": np.ones((5, 2)),
        r"must have 5 row\(s\), one for each step, got 200": X.to_numpy(),
        "no row for the steps from 2022-06-30 to 2022-07-04": X[:180],
        "no value at 2022-07-03": X[:183],
        "'holiday' has the category 'easter'": X.assign(holiday="easter"),
        "'temperature' must hold real numbers": X.assign(temperature="warm"),
        "'temperature' contains infinity": X.assign(temperature=np.inf),
    }
    for message, exog in cases.items():
        with pytest.raises(ValueError, match=message):
            forecaster.forecast(5, exog=exog)
    with pytest.raises(ValueError, match="Pass them as exog"):
        forecaster.update(y[180:])
    with pytest.raises(ValueError, match=r"at most 100 covariates.*'id' has 200"):
        forecaster.fit(y, exog=X.assign(id=list(map(str, range(200)))))
    with pytest.raises(ValueError, match="fitted without covariates"):
        forecaster.fit(y[:180]).forecast(5, exog=X)


def test_x_beside_y_holds_the_covariates(forecaster, table, X, y):
    expected = clone(forecaster).fit(y[:180], exog=X)
    forecaster.fit(X[:180], y[:180].to_numpy())
    assert forecaster.forecast_frame(5, exog=X).equals(expected.forecast_frame(5, exog=X))
    assert forecaster.score(X[180:], y[180:]) == expected.score(y[180:], exog=X)
    with pytest.raises(ValueError, match="one of its columns is y itself"):
        forecaster.fit(table, y)
    with pytest.raises(ValueError, match="exog must be None"):
        forecaster.fit(X, y, exog=X)


def test_x_that_is_the_dates_or_y_holds_no_covariates(forecaster, y):
    expected = clone(forecaster).fit(y).forecast_frame(3)
    for inputs in (y, y.to_frame(), y.index, y.index.to_numpy(), y.index.to_frame(index=False)):
        frame = forecaster.fit(inputs, y.to_numpy()).forecast_frame(3)
        assert frame.index.tolist() == expected.index.tolist()
        assert_array_equal(frame, expected)


def test_the_score_is_minus_the_mean_absolute_scaled_error(forecaster, y):
    forecaster.set_params(max_steps=100).fit(y[:180])
    errors = (y[180:] - forecaster.forecast(20)).abs() / y[:180].diff().abs().mean()
    assert forecaster.score(y[180:]) == pytest.approx(-errors.mean())
    assert forecaster.score(y[185::2]) == pytest.approx(-errors[5::2].mean())
    incomplete = np.append(np.nan, y[181:])
    assert forecaster.score(incomplete) == pytest.approx(-errors[1:].mean())
    with pytest.raises(ValueError, match="only missing values"):
        forecaster.score([np.nan])


@pytest.mark.parametrize("is_dated", [True, False])
@pytest.mark.parametrize("has_covariates", [True, False])
def test_grid_search(is_dated, has_covariates, forecaster, X, y):
    rng = np.random.default_rng(0)
    series = pd.Series(np.resize(rng.normal(50, 10, 31), 200) + rng.normal(size=200), y.index)
    data = (X, series + X["temperature"]) if has_covariates else (series,)
    data = data if is_dated else [item.to_numpy() for item in data]
    splits = TimeSeriesSplit(2, test_size=30)
    grid = {"season": [1, 31]}
    search = GridSearchCV(forecaster, grid, cv=splits, error_score="raise").fit(*data)
    assert search.best_params_ == {"season": 31}
    expected = clone(forecaster).set_params(season=31).fit(*(item[:170] for item in data))
    score = expected.score(*(item[170:] for item in data))
    assert search.cv_results_["split1_test_score"][1] == score
