"""Dated and incomplete series, through the forecaster."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone

import ketfit
from ketfit.reservoir.estimators.forecaster import MAX_SEASON

INDEXES = {
    "month start": (pd.date_range("2001-01-01", periods=66, freq="MS", name="month"), [12]),
    "month end": (pd.date_range("2001-01-01", periods=66, freq="ME"), [12]),
    "last weekday": (pd.date_range("2001-01-01", periods=90, freq="BME"), [12]),
    "first weekday": (pd.date_range("2001-01-01", periods=90, freq="BMS"), [12]),
    "quarter": (pd.date_range("2001-01-01", periods=66, freq="QE"), [4]),
    "year": (pd.date_range("1500-01-01", periods=66, freq="YS", unit="s"), []),
    "week": (pd.date_range("2001-01-01", periods=66, freq="W"), [52]),
    "day": (pd.date_range("2001-01-01", periods=66, unit="ns"), [7, 365]),
    "weekday": (pd.bdate_range("2001-01-01", periods=66), [5, 261]),
    "business hour": (pd.date_range("2001-01-01 09:00", periods=203, freq="bh"), [8, 40]),
    "hour": (pd.date_range("2001-01-01", periods=100, freq="h"), [24, 168, 8766]),
    "half hour": (pd.date_range("2001-01-01", periods=200, freq="30min"), [48, 336]),
    "local day": (pd.date_range("2024-02-01", periods=63, tz="Europe/Berlin"), [7, 365]),
    "utc day": (
        pd.date_range("2024-03-01", periods=66, tz="UTC").tz_convert("America/New_York"),
        [7, 365],
    ),
    "offset": (pd.date_range("2024-03-01", periods=66, tz="UTC+05:30"), [7, 365]),
    "dateutil": (pd.date_range("2024-02-01", periods=63, tz="dateutil/Europe/Paris"), [7, 365]),
    "monthly period": (pd.period_range("2001-01", periods=66, freq="M"), [12]),
    "fiscal quarter": (pd.period_range("2001Q1", periods=66, freq="Q-NOV"), [4]),
    "weekly period": (pd.period_range("2001-01-01", periods=66, freq="W-WED"), [52]),
    "years": (pd.Index(np.arange(1700, 2030, 5), name="year"), []),
    "rows": (pd.RangeIndex(66), []),
}


@pytest.mark.parametrize(("index", "seasons"), INDEXES.values(), ids=INDEXES)
def test_the_forecast_continues_the_index(
    index, seasons, forecaster, make_values, engine_calls, tmp_path
):
    series = pd.Series(make_values(len(index)), index)
    frame = forecaster.fit(series.iloc[:-6]).forecast_frame(6)
    assert frame.index.astype(str).tolist() == index[-6:].astype(str).tolist()
    assert frame.index.name == index.name
    assert frame.columns.tolist() == ["median", "mean", "lower", "upper"]
    assert engine_calls["_fit_arrays"][2] == [season for season in seasons if season <= MAX_SEASON]
    assert_array_equal(frame["median"], forecaster.forecast(6))
    assert_array_equal(frame["mean"], forecaster.forecast(6, statistic="mean"))
    assert_array_equal(frame[["lower", "upper"]].T, forecaster.forecast_interval(6))

    ketfit.save(forecaster, tmp_path / "model.ketfit")
    loaded = ketfit.load(tmp_path / "model.ketfit")
    assert_frame_equal(loaded.forecast_frame(6), frame)
    assert loaded.update(series.iloc[-6:-1]).forecast_frame(1).index[0] == index[-1]


def test_absent_dates_in_any_order_are_missing_values(forecaster, make_values):
    values = make_values(100)
    values[[10, 11, 50, 98]] = np.nan
    expected = clone(forecaster).set_params(usual_season=[7, 365]).fit(values).forecast(7)
    series = pd.Series(values, pd.date_range("2020-01-01", periods=100))
    variants = [
        series.dropna().sample(frac=1, random_state=0),
        series.astype("Float64"),
        series.set_axis(series.index.date),
        series.dropna().reset_index(),
    ]
    for variant in variants:
        assert_array_equal(forecaster.fit(variant).forecast(7).ravel(), expected)


def test_missing_values_at_the_ends_keep_the_time_axis(forecaster, make_values, engine_calls):
    values = make_values(107)
    incomplete = np.concatenate([[np.nan] * 3, values[3:97], [np.nan] * 3])
    frame = forecaster.fit(incomplete).forecast_frame(7)
    assert_array_equal(engine_calls["_fit_arrays"][0][:, 0], values[3:97])
    assert frame.index.tolist() == list(range(100, 107))
    assert_allclose(frame["median"], values[100:], atol=1)


def test_too_few_observed_values_are_rejected(forecaster):
    for values in (np.full(30, np.nan), np.where(np.arange(30) % 5, np.nan, np.arange(30))):
        with pytest.raises(ValueError, match="too many missing values"):
            forecaster.fit(values)


def test_a_table_has_each_statistic_for_each_column(forecaster, make_values):
    index = pd.date_range("2020-01-01", periods=60)
    table = pd.DataFrame({"a": make_values(60), "b": make_values(60, seed=1) + 100}, index)
    frame = forecaster.fit(table).forecast_frame(3)
    assert frame["median"].columns.tolist() == ["a", "b"]
    assert_array_equal(frame["median"], forecaster.forecast(3))
    assert_array_equal(frame["upper"], forecaster.forecast_interval(3).upper)


def test_backtests_have_one_forecast_for_each_row(forecaster, make_values):
    complete = pd.Series(make_values(140, season=5), pd.bdate_range("2023-01-02", periods=140))
    trading = complete.drop(complete.index[[20, 41, 100, 101, 110, *range(120, 130)]])
    train, later = trading.iloc[:98], trading.iloc[98:]
    forecaster.fit(train)
    forecasts = forecaster.backtest(later, 3)
    assert forecasts.shape == (len(later) - 2, 3)
    for origin, actual in enumerate(forecasts):
        model = clone(forecaster).fit(train)
        frame = (model.update(later.iloc[:origin]) if origin else model).forecast_frame(20)
        assert_allclose(actual, frame.loc[later.index[origin : origin + 3], "median"])
    lower, upper = forecaster.backtest_interval(later, 3)
    assert ((lower < forecasts) & (forecasts < upper)).all()

    predictions = forecaster.rolling_forecast(later)
    assert_allclose(predictions[:-2], forecasts[:, 0])
    assert_array_equal(forecaster.rolling_forecast(later[::-1]), predictions[::-1])
    beyond = forecaster.backtest(later, 3, [len(later)])
    assert_allclose(beyond[0], forecaster.update(later).forecast(3))


@pytest.mark.parametrize("start", ["2024-03-10", "2024-10-06"])
def test_a_daily_pattern_follows_the_clock(start, forecaster):
    index = pd.date_range(start, periods=24 * 23, freq="h", tz="Europe/Berlin")
    noise = np.random.default_rng(0).normal(0, 0.01, len(index))
    series = pd.Series(10 + np.sin(index.hour * np.pi / 12) + noise, index)
    forecaster.fit(series.iloc[:500])
    frame = forecaster.forecast_frame(52)
    assert frame.index.tolist() == index[500:].tolist()
    assert_allclose(frame["median"], series.iloc[500:], atol=0.1)
    assert forecaster.score(series.iloc[500:]) > -0.3
    assert forecaster.rolling_forecast(series.iloc[500:]).shape == (52,)
    for row in range(500, 512):
        assert forecaster.forecast_frame(1).index[0] == index[row]
        forecaster.update(series.iloc[row : row + 1] if row % 2 else series.to_numpy()[[row]])
    assert_allclose(forecaster.forecast(24), series.iloc[512:536], atol=0.1)
    assert_allclose(forecaster.fit(series.iloc[:540]).forecast(12), series.iloc[540:], atol=0.1)
    naive = series.tz_localize(None)
    assert_allclose(forecaster.fit(naive.iloc[:540]).forecast(12), series.iloc[540:], atol=0.1)


def test_uneven_dates_are_consecutive_steps(forecaster, make_values):
    values = make_values(80)
    seconds = np.random.default_rng(0).integers(50, 5000, 80).cumsum()
    series = pd.Series(values, pd.to_datetime(seconds, unit="s"))
    expected = clone(forecaster).fit(values[:70])
    with pytest.warns(UserWarning, match="not evenly spaced") as records:
        forecaster.fit(series.iloc[:70])
    assert records[0].filename == __file__
    assert_frame_equal(forecaster.forecast_frame(3), expected.forecast_frame(3))
    assert_array_equal(
        forecaster.rolling_forecast(series.iloc[70:]), expected.rolling_forecast(values[70:])
    )


def test_invalid_dates_are_rejected(forecaster, make_values):
    series = pd.Series(make_values(80), pd.date_range("2020-01-01", periods=80))
    with pytest.raises(ValueError, match=r"several rows for 2020-01-01.*PanelForecaster"):
        forecaster.fit(pd.concat([series, series]))
    with pytest.raises(ValueError, match="no date in row 3"):
        forecaster.fit(series.set_axis(series.index.where(np.arange(80) != 3)))
    forecast = forecaster.fit(series.iloc[:60]).forecast(2)
    cases = {
        "starts at 2020-02-29, and the model has observed the series up to": series.iloc[59:],
        "Resample": pd.Series(1.0, pd.date_range("2020-03-01", periods=30, freq="h")),
        "skips": pd.Series(1.0, pd.date_range("2920-03-01", periods=2)),
    }
    for message, later in cases.items():
        with pytest.raises(ValueError, match=message):
            forecaster.update(later)
    assert_array_equal(forecaster.forecast(2), forecast)


@pytest.mark.parametrize(
    "change",
    [{"zone": "../etc"}, {"period": "x"}, {"utc_offset": 60}, {"grid": {"kind": "month"}}],
)
def test_an_impossible_timeline_is_not_saved(change, forecaster, make_values, tmp_path):
    forecaster.fit(pd.Series(make_values(40), pd.date_range("2020-01-01", periods=40)))
    forecaster.timeline_ |= change
    with pytest.raises(ValueError, match="timeline_"):
        ketfit.save(forecaster, tmp_path / "model.ketfit")
