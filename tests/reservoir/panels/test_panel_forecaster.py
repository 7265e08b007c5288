import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import ketfit
from ketfit import PanelForecaster, ReservoirForecaster
from ketfit._core.parallel import processes

STATISTICS = ["median", "mean", "lower", "upper"]


def create_panel(**parameters):
    return PanelForecaster(ReservoirForecaster(n_candidates=0), random_state=3, **parameters)


def create_single():
    return ReservoirForecaster(n_candidates=0, random_state=3)


def get_series(table, key):
    return table[table["id"] == key].set_index("time")["value"]


def append_rows(table, key, start, values):
    time = pd.date_range(start, periods=len(values), freq="MS")
    return pd.concat([table, pd.DataFrame({"id": key, "time": time, "value": values})])


def test_each_series_is_forecast_as_if_alone(sales):
    table = sales.drop([20, 95]).sample(frac=1, random_state=0)
    frame = create_panel().fit(table).forecast_frame(3, 0.8)
    assert list(frame) == ["id", "time", *STATISTICS]
    assert list(frame["id"].unique()) == list(table["id"].unique())
    for key, rows in frame.groupby("id"):
        expected = create_single().fit(get_series(table, key)).forecast_frame(3, 0.8)
        assert list(rows["time"]) == list(expected.index)
        np.testing.assert_array_equal(rows[STATISTICS], expected)


def test_worker_processes_give_the_same_result_and_warnings(sales, monkeypatch):
    series = {index: sales["value"].to_numpy()[index : index + 30] for index in range(4)}
    series["flat"] = np.full(30, 7.0)
    monkeypatch.setattr(processes, "MIN_PARALLEL_SECONDS", 0)
    frames = []
    for n_jobs in (1, 2):
        with pytest.warns(UserWarning, match="Series 'flat': The series is constant"):
            frames.append(create_panel(n_jobs=n_jobs).fit(series).forecast_frame(2))
    assert_frame_equal(*frames)
    assert list(frames[0]["median"][-2:]) == [7, 7]


def test_short_series_get_the_naive_forecast(sales, tmp_path):
    table = append_rows(sales, "new", "2023-10-01", [10, 13, 9.0])
    table = append_rows(table, "newest", "2023-12-01", [5.0])
    table = append_rows(table, "empty", "2023-12-01", [np.nan])
    with pytest.warns(UserWarning, match=r"3 series \('new', 'newest', 'empty'\): under 12"):
        model = create_panel().fit(table)
    frame = model.forecast_frame(2).set_index("id")
    assert (frame["time"].dt.strftime("%Y-%m") == ["2024-01", "2024-02"] * 6).all()
    # The changes are 3 and -4, and Student's t with two degrees of freedom has the quantile 2.92.
    width = 2.92 * np.sqrt(12.5 * np.array([1, 2]))
    np.testing.assert_allclose(frame.loc["new", "upper"], 9 + width, rtol=1e-4)
    assert list(frame.loc["new", "lower"]) == [0, 0]
    assert list(frame.loc["newest", "median"]) == [5, 5]
    assert frame.loc["empty", STATISTICS].isna().all(axis=None)
    ketfit.save(model, tmp_path / "panel.ketfit")
    assert_frame_equal(
        ketfit.load(tmp_path / "panel.ketfit").forecast_frame(2).set_index("id"), frame
    )
    model.update(append_rows(None, "newest", "2024-01-01", [6.0]))
    row = model.forecast_frame().set_index("id").loc["newest"]
    assert (row["time"], row["median"]) == (pd.Timestamp("2024-02-01"), 6)


def test_a_season_too_long_for_one_series_is_detected_there(sales):
    template = ReservoirForecaster(n_candidates=0, season=12)
    with pytest.warns(UserWarning, match="Series 'north': season=12 needs two"):
        model = PanelForecaster(template).fit(sales[30:])
    assert model.forecasters_["south"].season_ == 12
    assert model.forecasters_["north"].season is None


@pytest.mark.parametrize(("start", "step"), [(1900, 5), (2000.0, 0.25)])
def test_numeric_times_keep_their_missing_steps(sales, start, step):
    table = sales.assign(time=np.tile(start + step * np.arange(48), 3))
    model = create_panel().fit(table[table["time"] < start + 40 * step].drop(7))
    model.update(table.loc[42:45])
    values = sales["value"].to_numpy(copy=True)[:46]
    values[[7, 40, 41]] = np.nan
    expected = create_single().fit(values[:40]).update(values[40:]).forecast(2)
    frame = model.forecast_frame(2)
    assert list(frame["time"][:4]) == [start + step * index for index in (46, 47, 40, 41)]
    np.testing.assert_allclose(frame["median"][:2], expected)
    with pytest.raises(ValueError, match=r"Series 'north'.*has observed the series up to"):
        model.update(table.loc[45:46])


@pytest.mark.parametrize("is_dated", [True, False])
def test_covariates_reach_each_series(sales, is_dated):
    is_past = sales["time"] < "2023-07"
    table = sales if is_dated else sales.assign(time=sales.index % 48)
    model = create_panel(exog_columns=["promotion"]).fit(table[is_past])
    frame = model.forecast_frame(6, exog=table.drop(columns="value")[::-1])
    rows = sales[sales["id"] == "east"]
    rows = rows.set_index("time") if is_dated else rows.reset_index()
    single = create_single().fit(rows["value"][:42], exog=rows[["promotion"]][:42])
    expected = single.forecast(6, exog=rows[["promotion"]][42:])
    np.testing.assert_allclose(frame["median"][6:12], expected)
    with pytest.raises(ValueError, match=r"Series 'south'.*Pass them as exog"):
        model.forecast_frame(6, exog=table[table["id"] != "south"])


def test_compound_ids_and_text_dates(sales, tmp_path):
    table = sales.assign(time=sales["time"].astype(str), item=np.int64(4))
    ketfit.save(create_panel(id_column=["id", "item"]).fit(table), tmp_path / "panel.ketfit")
    model = ketfit.load(tmp_path / "panel.ketfit")
    assert model.ids_ == [("north", 4), ("east", 4), ("south", 4)]
    assert list(model.forecast_frame().iloc[1, :3]) == ["east", 4, pd.Timestamp("2024-01-01")]


def test_score_is_the_mean_over_series(sales):
    past, later = (sales[mask] for mask in (sales["time"] < "2023-07", sales["time"] >= "2023-07"))
    expected = [
        create_single().fit(get_series(past, key)).score(get_series(later, key))
        for key in ["north", "east", "south"]
    ]
    assert create_panel().fit(past).score(later) == pytest.approx(np.mean(expected))


def test_update_fits_new_ids_and_is_atomic(sales):
    model = create_panel().fit(sales[:90])
    before = model.forecast_frame()
    with pytest.raises(ValueError, match="Series 'north': later starts at"):
        model.update(sales.loc[[90, 47]])
    assert_frame_equal(model.forecast_frame(), before)
    frame = model.update(sales[90:]).forecast_frame()
    assert list(frame["time"]) == [pd.Timestamp("2024-01-01")] * 3
    assert frame["median"][2] == create_single().fit(get_series(sales, "south")).forecast()[0]


@pytest.mark.parametrize(
    ("edit_table", "message"),
    [
        (lambda table: table.rename(columns={"id": "store"}), "id_column names 'id'.*'store'"),
        (lambda table: pd.concat([table, table[50:51]]), "'east' has several rows for 2020-03-01"),
        (lambda table: table.assign(id=table["id"].mask(table.index == 5)), "no value in row 5"),
        (lambda table: table.assign(time="spring"), "must hold dates or numbers, got 'spring'"),
        (lambda table: table.assign(id=table.index), "Every series is too short"),
        (lambda table: table.replace(table["value"][50], np.inf), "Series 'east'"),
        (lambda table: table.to_numpy(), "DataFrame in long format or a mapping"),
    ],
)
def test_bad_tables_are_rejected(sales, edit_table, message):
    with pytest.raises(ValueError, match=message):
        create_panel().fit(edit_table(sales))
