import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator

from ketfit import QuantumReservoir
from ketfit.reservoir import compare_panel

FAST = {"reservoir": QuantumReservoir(2, random_state=0), "repeats": 1, "random_state": 0}


class SmallValuesFail(BaseEstimator):
    def fit(self, train):
        if train.mean() < 50:
            raise RuntimeError("too small")
        self.mean_ = train.mean()
        return self

    def backtest(self, later, horizon, origins):
        return np.full((len(origins), horizon), self.mean_)


def get_row(result, name):
    return next(score for score in result.comparison.scores if score.model == name)


def test_rows_are_scaled_errors_paired_by_series(sales):
    series = {key: rows["value"].to_numpy() for key, rows in sales.groupby("id")}
    series["flat"] = np.full(48, 2.0)
    with pytest.warns(UserWarning, match="Series 'flat': The series is constant"):
        result = compare_panel(series, baselines={"mean": SmallValuesFail()}, **FAST)
    changes = [np.abs(np.diff(series[key])) for key in ["east", "north", "south"]]
    expected = np.array([change[35:].mean() / change[:35].mean() for change in changes])
    np.testing.assert_allclose(result.series_scores["persistence"], expected)
    row = get_row(result, "persistence")
    assert row.value == pytest.approx(expected.mean())
    assert row.standard_error == pytest.approx(expected.std(ddof=1) / np.sqrt(3))
    assert result.series_scores.loc["east", "mean"] == pytest.approx(expected[0])
    assert result.comparison.contribution.ablation == "readout without reservoir"
    assert result.series_coverage["mean"].isna().all()
    assert result.series_coverage["ETS"].between(0, 1).all()
    notes = " ".join(result.comparison.notes)
    assert "Series 'flat' could not be backtested" in notes
    assert "Series 'east': mean has no score" in notes
    assert list(result.forecasts["id"]) == list(series)


def test_a_table_with_future_rows_and_absent_dates(sales):
    table = sales.assign(value=sales["value"].mask(sales["time"] >= "2023-11")).drop([40, 88, 136])
    result = compare_panel(table, 2, exog_columns=["promotion"], max_series=2, **FAST)
    assert "2 of 3 series" in result.comparison.title
    assert list(result.forecasts["time"]) == list(pd.to_datetime(["2023-11", "2023-12"])) * 3
    # The absent month is not scored, and persistence repeats the month before it.
    key = result.series_scores.index[0]
    values = sales.loc[sales["id"] == key, "value"].to_numpy(copy=True)[:46]
    values[40] = np.nan
    filled = pd.Series(values).ffill().to_numpy()
    errors = [np.abs(values[origin : origin + 2] - filled[origin - 1]) for origin in range(35, 45)]
    expected = np.nanmean(errors) / np.abs(np.diff(values[:35])).mean()
    assert result.series_scores.loc[key, "persistence"] == pytest.approx(expected)
    with pytest.raises(ValueError, match="add future rows with an empty value"):
        compare_panel(table, 3, exog_columns=["promotion"], **FAST)


def test_a_bad_argument_is_not_blamed_on_a_series(sales):
    with pytest.raises(ValueError, match=r"^level must lie between 0 and 1"):
        compare_panel(sales, level=90)
