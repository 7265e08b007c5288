"""Covariates and future rows in a file, for a fit and for a saved forecaster."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ketfit.files.datasets.continuation import extract_tail, read_continuation
from ketfit.files.datasets.covariates import read_series_with_exog
from ketfit.files.tables.file_format import FileFormat

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "date": pd.date_range("2021-03-01", periods=100),
        "demand": RNG.normal(50, 5, 100).round(3),
        "price": RNG.normal(8, 1, 100).round(2),
        "holiday": np.where(np.arange(100) % 9 == 2, "Bank", ""),
    }
)
FEATURES = np.column_stack([TABLE["price"], TABLE["holiday"] == "Bank"])


def hide_demand(start, table=TABLE):
    return table.assign(demand=table["demand"].mask(table.index >= start))


@pytest.fixture
def read(write_file):
    def read_frame(frame, horizon=None, exog=("price", "holiday"), columns=("demand",)):
        path = write_file(frame.to_csv(index=False))
        return read_series_with_exog(path, columns, exog, None, None, horizon)

    return read_frame


@pytest.mark.parametrize(
    "arrange", [lambda t: t, lambda t: t[::-1], lambda t: t.drop(columns="date")]
)
def test_future_rows_give_the_horizon(arrange, read):
    series, exog = read(arrange(hide_demand(90)), columns=())
    assert_array_equal(series.values[:, 0], TABLE["demand"][:90])
    assert exog.horizon == 10
    assert_array_equal(exog.features, FEATURES)
    assert not any("left out" in note for note in series.notes)
    assert_array_equal(read(arrange(hide_demand(90)), 3)[1].features, FEATURES[:93])


def test_rows_without_numbers_are_not_future_rows(read):
    table = hide_demand(90)
    table.loc[95:, "price"] = np.nan
    assert read(table)[1].horizon == 5
    assert read(table, exog=["holiday"])[1].horizon == 10


def test_missing_covariates_are_interpolated_with_a_note(read):
    table = hide_demand(90)
    table.loc[30, "price"] = np.nan
    series, exog = read(table.drop([50, 95]))
    expected = TABLE["price"].mask(TABLE.index.isin([30, 50, 95])).interpolate()
    assert_allclose(exog.features[:, 0], expected)
    notes = " ".join(series.notes)
    assert "'price' has no value at 1 of 89 observed steps, the first at 2021-03-31" in notes
    assert "1 of 10 future steps have no row, the first at 2021-06-04" in notes


@pytest.mark.parametrize(("start", "horizon"), [("2021-03-24 12:00", 21), ("2021-10-27 12:00", 19)])
@pytest.mark.parametrize("has_offsets", [True, False])
def test_future_rows_cross_a_clock_change(start, horizon, has_offsets, read):
    times = pd.date_range(start, periods=100, freq="h", tz="Europe/Berlin")
    table = TABLE.assign(date=times if has_offsets else times.tz_localize(None))
    _, exog = read(hide_demand(80, table))
    assert exog.horizon == horizon
    assert_array_equal(exog.features[-5:], FEATURES[-5:])


def set_cell(column, value):
    table = hide_demand(90)
    table.loc[93, column] = value
    return table


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        (TABLE, {}, "covariates for 0 step.*Add a row for each step"),
        (hide_demand(90), {"horizon": 11}, "for 10 step.*needs 11.*lower --horizon"),
        (set_cell("price", np.nan), {}, "'price' has no value at 2021-06-02"),
        (set_cell("holiday", "Easter"), {}, "category 'Easter'"),
        (set_cell("date", TABLE["date"][92]), {}, "row 95.*occurs twice"),
        (set_cell("date", pd.Timestamp("2120-01-01")), {}, "future steps have no row"),
        (hide_demand(90), {"exog": ["Demand"]}, "is forecast, so it is not known"),
        (hide_demand(90), {"exog": ["date"]}, "holds dates"),
    ],
)
def test_invalid_files_are_rejected(table, arguments, message, read):
    with pytest.raises(ValueError, match=message):
        read(table, **arguments)


@pytest.mark.parametrize("start", [0, 70, 80])
@pytest.mark.parametrize("n_observed", [80, 92])
@pytest.mark.parametrize("has_times", [True, False])
def test_a_continuation_has_new_rows_and_future_rows(
    start, n_observed, has_times, read, write_file
):
    table = TABLE if has_times else TABLE.drop(columns="date")
    series, exog = read(hide_demand(80, table))
    new_table = hide_demand(n_observed, table)[start:].replace("Bank", "BANK")
    path = write_file(new_table.to_csv(index=False), name="new.csv")
    for n_new_rows in (None, n_observed - 80):
        tail = extract_tail(series, None)
        result = read_continuation(
            tail, ["demand"], path, FileFormat(), n_new_rows, exog.covariates
        )
        assert_array_equal(result.new_values[:, 0], TABLE["demand"][80:n_observed])
        assert result.exog.horizon == 100 - n_observed
        assert_array_equal(result.exog.features, FEATURES[80:])
