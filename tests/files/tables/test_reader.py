import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ketfit.files.datasets.series import read_series
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.reader import read_table

DATES = pd.date_range("2020-01-05", periods=30)
VALUES = np.round(np.random.default_rng(0).normal(0, 3000, 30), 2)


@pytest.mark.parametrize("seed", range(120))
def test_format_variants_read_as_the_clean_file(seed, write_file):
    rng = np.random.default_rng(seed)

    def sample_option(*options):
        return options[rng.integers(len(options))]

    separator = sample_option(",", ";", "\t", "|")
    group = sample_option("", ",")
    translation = sample_option({}, {44: ".", 46: ","}, {44: " ", 46: ","})
    date_format = sample_option(
        "%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%d %B %Y", "%b %d, %Y", "%Y%m%d"
    )
    rows = [
        [date.strftime(date_format), f"{value:{group}.2f}".translate(translation)]
        for date, value in zip(DATES, VALUES, strict=True)
    ][:: sample_option(1, -1)]
    rows.insert(0, sample_option(["date", "débit"], [" Date ", " DÉBIT"]))
    lines = [separator.join(f'"{c}"' if separator in c else c for c in row) for row in rows]
    lines.insert(sample_option(0, 1, 12, 31), "")
    lines[:0] = sample_option([], ["River flow"], [f"River flow{separator}", "", "Source: a gauge"])
    text = sample_option("\n", "\r\n").join(lines) + "\n"
    series = read_series(
        write_file(text, sample_option("utf-8", "utf-8-sig", "utf-16", "cp1252")), ["débit"]
    )
    assert_allclose(series.values[:, 0], VALUES, rtol=1e-15)
    assert_array_equal(series.get_times(0, 30), DATES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.5\n2\n3.25\n", [1.5, 2, 3.25]),
        ("x\n1,5\n2\n3,25\n", [1.5, 2, 3.25]),
        ("1,5\n2\n3,25\n", [1.5, 2, 3.25]),
        ("level\n1\nNA\n3\n4\n5\n6\n", [1, 1, 3, 4, 5, 6]),
        ("year,x\n2000,1\n2001,2\n2002,3\n2004,5\n2005,6\n2006,7\n", [1, 2, 3, 3, 5, 6, 7]),
        ("year,x\n2000,1.234\n2001,2.345\n", [1.234, 2.345]),
        ('year,x\n2000,"$1,200.50"\n2001,($3.00)\n', [1200.5, -3]),
        ("year,month,x\n2000,Dec,1\n2001,Jan,2\n2001,Feb,3\n", [1, 2, 3]),
    ],
)
def test_small_files(text, expected, write_file):
    assert_allclose(read_series(write_file(text)).values[:, 0], expected)


def test_every_repair_is_reported(write_file):
    rows = "".join(f"{year},{year % 7}\n" for year in range(2020, 2000, -1) if year != 2010)
    notes = " ".join(read_series(write_file("Title\nyear,x\n2021,\n" + rows)).notes)
    for phrase in ("above the table", "oldest first", "start or end", "the first at 2010"):
        assert phrase in notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("year;x\n2000;1.234\n2001;2.345\n", "row 2, column 'x'.*ambiguous.*--decimal"),
        ("date,x\n01/02/2020,1\n01/03/2020,2\n", "ambiguous.*--date-format %d/%m/%Y"),
        ("year,x\n2000,1\n\n2001,two\n2002,3\n", "row 4, column 'x': 'two'"),
        ("year,x\n2000,1\n2001,inf\n2002,3\n", "row 3"),
        ("year,xs\n2000,1\n2001,2\n", "Did you mean 'xs'"),
        ("year,x\n2000,1\n2000,2\n2001,3\n", "row 3.*occurs twice"),
        ("t,x\n0,1\n2,1\n4,2\n5,3\n7,1\n", "even spacing"),
        ("year,x\n2000,1\n2001,1\n2002,2\n2020,3\n", "too many to fill"),
        ("year,x\n2000,1\n2001,2,5\n2002,3\n2003,4\n", "row 3.*more cells"),
        ("year,x,x\n2000,1,2\n", "several columns"),
        ("\n\n", "empty"),
        ("year,x\n", "no rows"),
    ],
)
def test_unreadable_file_is_rejected_with_its_cause(text, message, write_file):
    with pytest.raises(ValueError, match=message):
        read_series(write_file(text), ["x"])


def test_options_resolve_ambiguity(write_file):
    path = write_file("date;x\n01/02/2020;1.234\n01/03/2020;2.345\n")
    series = read_series(path, file_format=FileFormat(decimal=",", date_format="%d/%m/%Y"))
    assert series.values[:, 0].tolist() == [1234, 2345]
    assert series.get_times(2, 3)[0] == pd.Timestamp("2020-04-01")


@pytest.mark.parametrize(
    "frequency", ["MS", "ME", "QS", "QE", "YS", "YE", "W", "B", "D", "h", "15min"]
)
def test_dates_are_continued_at_their_frequency(frequency, write_file):
    dates = pd.date_range("2001-01-01", periods=60, freq=frequency)
    series = read_series(write_file(pd.DataFrame({"x": range(40)}, index=dates[:40]).to_csv()))
    assert_array_equal(series.get_times(0, 60), dates)
    assert not series.notes


def test_workbooks_parquet_arrays_and_standard_input(tmp_path, monkeypatch):
    frame = pd.DataFrame({"date": DATES, "x": VALUES})
    frame.to_excel(tmp_path / "a.xlsx", index=False, startrow=2)
    frame.set_index("date").to_parquet(tmp_path / "a.parquet")
    np.save(tmp_path / "a.npy", VALUES)
    monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BytesIO(frame.to_csv(index=False).encode()))
    )
    for path in [*tmp_path.iterdir(), "-"]:
        assert_allclose(read_series(path).values[:, 0], VALUES)


def test_column_number_is_not_mistaken_for_a_header(write_file):
    table = read_table(write_file("3,0.5,7\n4,0.25,8\n"), expected_names=["3"])
    assert table.read_numbers(table.find_column("3")).tolist() == [7, 8]


def test_labels_are_preserved(write_file):
    assert read_table(write_file("code,x\n007,1\n1.50,2\n")).read_labels(0).tolist() == [
        "007",
        "1.50",
    ]


@pytest.mark.parametrize(
    ("last_cell", "value"), [("7,25", 7.25), ("1.234", 1234), ("1.234,5", 1234.5)]
)
def test_decimal_commas_apply_beyond_the_leading_rows(last_cell, value, write_file):
    table = read_table(
        write_file("x;y;z\n" + "0,5;1.000;0,25\n" * 5000 + f"{last_cell};2.000;NA\n")
    )
    assert [table.read_numbers(column)[-1] for column in (0, 1)] == [value, 2000]
    assert_array_equal(table.read_numbers(2)[-2:], [0.25, np.nan])
    assert table.read_labels(0).iloc[[0, -1]].tolist() == ["0,5", last_cell]


def test_late_decimal_point_among_decimal_commas_is_rejected(write_file):
    table = read_table(write_file("x;y\n" + "0,5;1\n" * 5000 + "1.5;2\n"))
    with pytest.raises(ValueError, match=r"row 5002, column 'x': '1\.5' is not a number like"):
        table.read_numbers(0)


def test_decimal_comma_column_disambiguates_the_others(write_file):
    table = read_table(write_file("x;y\n0,5;1.000\n1,5;2.000\n"))
    assert table.read_numbers(1).tolist() == [1000, 2000]


@pytest.mark.parametrize("other", ["0,5", "1.000,5"])
def test_float_overflow_is_reported(other, write_file):
    with pytest.raises(ValueError, match="row 3, column 'x': '1,5e400' is not"):
        read_table(write_file(f"x;y\n{other};1\n1,5e400;2\n")).read_numbers(0)


@pytest.mark.parametrize(
    ("encoding", "name", "label"),
    [("cp1251", "город", "Москва"), ("cp1253", "πόλη", "Αθήνα"), ("gbk", "城市", "北京")],
)
def test_other_encodings_are_rejected_unless_named(encoding, name, label, write_file):
    path = write_file(f"x,{name}\n" + "".join(f"{i},{label}\n" for i in range(200)), encoding)
    with pytest.raises(ValueError, match="--encoding"):
        read_table(path)
    assert set(read_table(path, FileFormat(encoding)).read_labels(1)) == {label}


@pytest.mark.parametrize("label", ["été", "Straße", "£5", "µg/m³", "São Paulo", "°C", "it\u2019s"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le"])
@pytest.mark.parametrize("n_ascii_rows", [0, 40_000])
def test_accents_are_decoded_wherever_they_start(label, encoding, n_ascii_rows, write_file):
    text = "label;x\r\n" + "a;1,5\r\n" * n_ascii_rows + f"{label};2,5\r\n" * 3
    assert read_table(write_file(text, encoding)).read_labels(0).iloc[-1] == label


@pytest.mark.parametrize(("separator", "group", "decimal"), [",,.", ";.,", "; ,", ";'."])
def test_thousands_separators_in_a_large_file(separator, group, decimal, write_file):
    def format_rows(*cells):
        translation = str.maketrans({",": group, ".": decimal})
        return "".join(f'"a{group}1"{separator}"{cell.translate(translation)}"\n' for cell in cells)

    text = f"label{separator}x\n" + format_rows("-1,234,567.5", "12.25") * 60_000
    table = read_table(write_file(text))
    assert table.frame.dtypes.iloc[1].kind == "f"
    assert table.read_numbers(1)[-2:].tolist() == [-1234567.5, 12.25]
    for cell in ["1,23.5", "1234,567.5", "1.234,567", "0,123.5", "1,2345.5", "1,,234.5"]:
        with pytest.raises(ValueError, match="row 120002, column 'x'"):
            read_table(write_file(text + format_rows(cell))).read_numbers(1)
