"""Workbooks, Parquet and compressed files, and a round trip through every format."""

import csv
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ketfit.files.datasets.series import read_series
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.reader import read_table


@pytest.fixture
def write_workbook(tmp_path):
    def write_sheets(hidden=(), **sheets):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            sheet.sheet_state = "hidden" if title in hidden else "visible"
            for row in rows:
                sheet.append(row)
        workbook.active = len(sheets) - 1
        workbook.save(tmp_path / "data.xlsx")
        return tmp_path / "data.xlsx"

    return write_sheets


def test_first_visible_sheet_is_the_default(write_workbook):
    path = write_workbook(["a"], a=[["x"], [1]], b=[["x"], [2]], c=[["x"], [3]])
    for sheet, expected in [(None, 2), ("C", 3), ("1", 1)]:
        assert read_table(path, FileFormat(sheet=sheet)).read_numbers(0).tolist() == [expected]
    with pytest.raises(ValueError, match="--sheet one of 'a', 'b', 'c'"):
        read_table(path, FileFormat(sheet="d"))


def test_typed_number_is_not_parsed_again_beside_text(write_workbook):
    path = write_workbook(a=[["x"], [2.125], ["3,5"], ["4.000"], [0.05], ["NA"]])
    actual = read_table(path, FileFormat(decimal=",")).read_numbers(0)
    assert_array_equal(actual, [2.125, 3.5, 4000, 0.05, np.nan])


@pytest.mark.parametrize(("cell", "cause"), [("=A2+1", "formula"), ("#DIV/0!", "error value")])
def test_cell_without_a_value_is_named_if_its_column_is_read(cell, cause, write_workbook):
    table = read_table(write_workbook(a=[["x", "y"], [1, 5], [2, cell], [3, "#N/A"], [4, 7]]))
    assert table.read_numbers(0).tolist() == [1, 2, 3, 4]
    for read in (table.read_numbers, table.read_labels):
        with pytest.raises(ValueError, match=f"row 3, column 'y'.*{cause}"):
            read(1)


def test_percentage_is_a_fraction_in_every_format(write_workbook, write_file):
    paths = [write_workbook(a=[["x"], [0.07], ["12.5%"]]), write_file("x\n7%\n0.125\n")]
    for path in paths:
        assert read_table(path).read_numbers(0).tolist() == [0.07, 0.125]
    with pytest.raises(ValueError, match=r"'12.5' has no percent sign"):
        read_table(write_file("x\n7%\n12.5\n")).read_numbers(0)


@pytest.mark.parametrize(
    "index",
    [
        pd.period_range("2001Q1", periods=7, freq="Q"),
        pd.date_range("2001-03-23", periods=7, tz="Europe/Paris"),
        pd.Index(range(2001, 2008)),
    ],
)
def test_parquet_index_and_decimals(index, tmp_path):
    values = [Decimal(f"{i}.375") for i in range(6)]
    pd.DataFrame({"x": values}, index[:6]).to_parquet(tmp_path / "a.parquet")
    series = read_series(tmp_path / "a.parquet")
    assert series.values[:, 0].tolist() == list(map(float, values))
    expected = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    assert series.get_times(0, 7).tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.xlsx", "a.parquet", "a.xls"])
def test_damaged_or_unsupported_file_is_named(name, write_file):
    with pytest.raises(ValueError, match=name):
        read_table(write_file("x\n1\n", name=name))


@pytest.mark.parametrize("seed", range(150))
def test_random_table_survives_every_format(seed, tmp_path):
    rng = np.random.default_rng(seed)

    def sample_option(*options):
        return options[rng.integers(len(options))]

    n_rows = int(rng.integers(15, 260))
    numbers = (rng.normal(size=n_rows) * 10.0 ** rng.integers(0, 7)).round(2)
    numbers[rng.random(n_rows) < sample_option(0, 0.1)] = np.nan
    frame = pd.DataFrame(
        {
            "date": pd.date_range("2019-12-20", periods=n_rows),
            "coût": numbers,
            "count": rng.integers(0, 90, n_rows),
            "label": rng.choice(["a b", "c,d", 'e"f', "g;h", "é"], n_rows),
        }
    )
    frame = frame.iloc[:, rng.permutation(4)[: rng.integers(2, 5)]]
    suffix = sample_option("xlsx", "parquet", "csv", "csv", "csv", "csv", "csv")
    path = tmp_path / f"a.{suffix}"
    if suffix == "xlsx":
        frame.to_excel(
            path, index=False, startrow=sample_option(0, 3), startcol=sample_option(0, 2)
        )
    elif suffix == "parquet":
        frame.to_parquet(path)
    else:
        path = path.with_name(path.name + sample_option("", "", ".gz", ".bz2", ".xz", ".zip"))
        separator = sample_option(",", ";", "\t", "|", " ")
        style = str.maketrans(
            sample_option({",": ""}, {}, {",": ".", ".": ","}, {",": "", ".": ","})
        )
        date_format = sample_option("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%B %d, %Y")
        frame.to_csv(
            path,
            index=False,
            sep=separator,
            float_format=lambda value: f"{value:,.2f}".translate(style),
            date_format=date_format,
            na_rep=sample_option("NA", "NaN", "..", "NA" if separator == " " else ""),
            quoting=sample_option(csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
            lineterminator=sample_option("\n", "\r\n"),
            encoding=sample_option("utf-8", "utf-8-sig", "cp1252"),
        )
    table = read_table(path, expected_names=sample_option((), frame.columns[:1].tolist()))
    assert table.names == frame.columns.tolist()
    for column, (name, expected) in enumerate(frame.items()):
        if name == "label":
            assert table.read_labels(column).tolist() == expected.tolist()
        elif name == "date":
            assert_array_equal(table.read_dates(column), expected)
        else:
            assert_allclose(table.read_numbers(column), expected, rtol=1e-15)
