"""Each form of prices and returns gives the same result, or an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ketfit.files.datasets.returns import read_returns

LOG_RETURNS = np.random.default_rng(0).normal(0, 0.01, (300, 2))
DATES = pd.bdate_range("2023-01-02", periods=301, name="date")
PRICES = pd.DataFrame(50 * np.exp(np.vstack([[0, 0], LOG_RETURNS]).cumsum(0)), DATES, ["a", "b"])
RETURNS = PRICES.pct_change().iloc[1:]


@pytest.fixture
def read(tmp_path):
    def read_frame(frame, columns=("a", "b"), **options):
        frame.to_csv(tmp_path / "data.csv", index=frame.index.name is not None)
        return read_returns(tmp_path / "data.csv", columns, **options)

    return read_frame


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (PRICES, {}),
        (PRICES[::-1], {}),
        (PRICES.sample(frac=1, random_state=0), {}),
        (PRICES.asfreq("D"), {}),
        (PRICES.pct_change(), {}),
        (100 * RETURNS, {"is_percent": True}),
        (RETURNS.map("{:.10%}".format), {}),
        (np.log1p(RETURNS), {"quantity": "log-returns"}),
    ],
)
def test_every_form_gives_the_same_returns(read, frame, options):
    returns = read(frame, **options)
    assert_allclose(returns.log_returns, LOG_RETURNS, atol=1e-9)
    assert returns.periods_per_year == 261
    assert_allclose(returns.volatilities, LOG_RETURNS.std(0, ddof=1) * 261**0.5)
    if returns.quantity == "prices":
        assert_allclose(returns.last_prices, PRICES.iloc[-1])


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.date_range("2000", periods=301, freq="D", name="date"), 365),
        (pd.date_range("2000", periods=301, freq="W", name="date"), 52),
        (pd.date_range("2000", periods=301, freq="ME", name="date"), 12),
        (pd.date_range("2000", periods=301, freq="h", name="date"), 8766),
        (pd.Index(1991.5 + np.arange(301) / 260, name="time"), 260),
        (pd.RangeIndex(301, name="step"), 252),
        (pd.RangeIndex(301), 252),
    ],
)
def test_periods_per_year_come_from_the_times(read, index, expected):
    assert read(PRICES.set_axis(index)).periods_per_year == expected
    assert read(PRICES.set_axis(index), periods_per_year=4).periods_per_year == 4


def test_a_return_over_missing_weeks_is_left_out_and_one_over_a_holiday_is_kept(read):
    prices = PRICES.copy()
    prices.iloc[[50, *range(100, 120)], 0] = np.nan
    expected = np.delete(np.diff(np.log(prices.dropna()), axis=0), 98, axis=0)
    assert_allclose(read(prices).log_returns, expected, atol=1e-12)


def test_a_split_is_noted(read):
    prices = PRICES.copy()
    prices.iloc[200:, 1] /= 2
    assert any("'b' jumps" in note and "row 202" in note for note in read(prices).notes)
    assert not read(PRICES).notes


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (100 * RETURNS, {}, "give --percent"),
        (100 * RETURNS, {"quantity": "returns"}, "give --percent"),
        (10 * RETURNS, {}, "confirm that they are fractions"),
        (RETURNS.map("{:.2%}".format), {"is_percent": True}, "Omit --percent"),
        (1 + RETURNS, {}, "neither prices"),
        (PRICES, {"is_percent": True}, "look like prices"),
        (PRICES.assign(b=RETURNS["b"]), {}, "'a' looks like prices, and 'b' like returns"),
        (PRICES.assign(b=7), {}, "'b' is constant"),
        (PRICES.assign(b=1.001 ** np.arange(301)), {}, "'b' has constant returns"),
        (PRICES.assign(b=2 * PRICES["a"]), {}, "perfectly correlated"),
        (PRICES, {"columns": ["a", "A"]}, "named twice"),
        (PRICES.replace(PRICES.iloc[9, 0], 0), {}, "row 11, column 'a'.* not a positive price"),
        (pd.concat([PRICES, PRICES[-1:]]), {}, "occurs twice"),
        (PRICES[:10], {}, "20 or more"),
    ],
)
def test_an_ambiguous_or_invalid_file_names_its_cause(read, frame, options, message):
    with pytest.raises(ValueError, match=message):
        read(frame, **options)
