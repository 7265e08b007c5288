"""Comments, headers, footers and whitespace around the same three columns."""

import pytest
from numpy.testing import assert_array_equal

from ketfit.files.datasets.series import read_series
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.reader import read_table

ROWS = [(1990 + index, 500.25 + index, index % 3) for index in range(12)]


def format_body(template="{},{},{}"):
    return "".join(template.format(*row) + "\n" for row in ROWS)


CSV = format_body()
ALIGNED = format_body("  {}   {:9}  {}")


@pytest.mark.parametrize(
    "text",
    [
        '# a "gauge, of flow\n#\nyear,flow,flag\n' + CSV,
        "# A gauge\n" * 500 + "year,flow,flag\n" + CSV,
        "# year,flow,flag\n" + CSV,
        "% A gauge on a river\n%\n% year   flow  flag\n" + ALIGNED,
        "#year flow flag\n#yr m3/s -\n" + ALIGNED,
        "year flow flag\n" + format_body("{} {} {}"),
        "year\t\tflow\tflag\n" + format_body("{}\t\t{} {}"),
        "A gauge, in m3/s\n\n year flow flag\n ---- ---- ----\n"
        + ALIGNED
        + "\nSource: the agency\n",
        "year,flow,flag\n,m3/s,\n" + CSV,
        "year,flow,flag\nStation,A7,A7\nyyyy,[m3/s],\n" + CSV,
        "Station,A7,\nLatitude,52.1,\n\nyear,flow,flag\n" + CSV,
        "year,flow,flag\n" + CSV + "Total,6069,12\n",
        "year,flow,flag\n" + CSV + '\nNotes\n1,"Provisional, as of May"\n"Source: a, b"\n\n',
        "year,flow,flag\n" + CSV.replace("1995", "# recalibrated\n1995"),
        "year,flow,flag,\n" + format_body("{},{},{},"),
    ],
)
@pytest.mark.parametrize("expected_names", [(), ("flow",)])
def test_layouts_give_the_same_table(text, expected_names, write_file):
    table = read_table(write_file(text), expected_names=expected_names)
    assert table.names == ["year", "flow", "flag"]
    assert_array_equal(table.read_number_matrix(range(3)), ROWS)


@pytest.mark.parametrize(
    "text", [CSV, ALIGNED, "# three more words\n" + ALIGNED, "A gauge\n" + CSV]
)
def test_columns_without_a_header_are_numbered(text, write_file):
    table = read_table(write_file(text), expected_names=["3"])
    assert table.names == ["1", "2", "3"]
    assert_array_equal(table.read_number_matrix(range(3)), ROWS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("t level\n1 300.5\n2 301.5\n3 302.5\n", [300.5, 301.5, 302.5]),
        ("level\n1 300.5\n2 301.5\n3 302.5\n", [1300.5, 2301.5, 3302.5]),
        ("t,level\n1,1 300\n2,2 301\n3,3 302\n", [1300, 2301, 3302]),
        ("level\n" + "5\n" * 9 + "45\n", [5] * 9),
    ],
)
def test_series_values(text, expected, write_file):
    assert read_series(write_file(text)).values[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("text", "message", "options", "shape"),
    [
        ("1 300.5\n2 301.5\n", "--separator space", {"separator": "space"}, (2, 2)),
        (
            "year,flow\n" + CSV,
            "2 names, 1 fewer.*--header none --skip-rows 1",
            {"header": "none", "skip_rows": "1"},
            (12, 3),
        ),
        (
            "red,small\nred,large\nblue,tiny\n",
            "--header 1 or --header none",
            {"header": "1"},
            (2, 2),
        ),
        (
            "year flow flag\n" + ALIGNED.replace("503.25", ""),
            "row 5: it has fewer cells.*--skip-rows",
            {"skip_rows": "5-5"},
            (11, 3),
        ),
        (
            "year,flow,flag\n" + CSV + "1,2,3,4\n",
            "row 14.*more cells.*--skip-rows",
            {"skip_rows": "14-"},
            (12, 3),
        ),
    ],
)
def test_ambiguous_layout_names_the_option_that_settles_it(
    text, message, options, shape, write_file
):
    with pytest.raises(ValueError, match=message):
        read_table(write_file(text))
    assert read_table(write_file(text), FileFormat(**options)).frame.shape == shape


def test_first_row_of_labels_is_data_if_it_recurs(write_file):
    body = "oak,tall,dry\nelm,low,wet\noak,low,dry\nelm,tall,wet\n"
    assert read_table(write_file(body)).frame.shape == (4, 3)
    assert read_table(write_file("tree,height,soil\n" + body)).names == ["tree", "height", "soil"]


def test_repeated_names_take_the_rows_below_them(write_file):
    table = read_table(
        write_file("Price,Close,Close\nTicker,AB,CD\n" + CSV), expected_names=["Close"]
    )
    assert table.names == ["Price", "Close AB", "Close CD"]


def test_row_names_of_r_need_no_heading(write_file):
    assert read_table(write_file('"x" "y"\n"1" 0.5 7\n"2" 0.25 8\n')).names == ["1", "x", "y"]


def test_bad_value_in_the_first_or_last_row_is_not_skipped(write_file):
    for text in (CSV.replace("500.25", "5oo"), CSV.replace("511.25", "5ll")):
        with pytest.raises(ValueError, match=r"'5..' is not a number"):
            read_series(write_file("year,flow,flag\n" + text), ["flow"])


def test_wide_layout_is_named(write_file):
    path = write_file("country,2001,2002,2003,2004\n" + "A,1.5,2,3,4\nB,5,6.5,7,8\n")
    for columns in ([], ["2003"]):
        with pytest.raises(ValueError, match="wide layout, with one column per year"):
            read_series(path, columns)


@pytest.mark.parametrize("options", [{"header": "0"}, {"skip_rows": "5-2"}, {"skip_rows": "-1"}])
def test_invalid_option_is_named(options):
    with pytest.raises(ValueError, match=f"--{next(iter(options))[:4]}.* must be"):
        FileFormat(**options)


@pytest.mark.parametrize("comment", ["# Mean flow values.\n", "# Mean river flow\n# a\n# b\n"])
def test_prose_is_no_header(comment, write_file):
    with pytest.raises(ValueError, match="no column 'flow'"):
        read_series(write_file(comment + ALIGNED), ["flow"])


def test_second_table_is_named(write_file):
    path = write_file("year,flow,flag\n" + CSV * 20 + "\nDecades\nyear,flow,flag\n" + CSV)
    with pytest.raises(ValueError, match=r"second table.*--skip-rows 243-"):
        read_table(path)
    assert len(read_table(path, FileFormat(skip_rows="243-")).frame) == 240


def test_remark_after_aligned_columns(write_file):
    text = "year flow flag\n" + ALIGNED * 20 + "2002 3.5 1 Not final\n"
    assert read_table(write_file(text)).read_number_matrix(range(3))[-1].tolist() == [2002, 3.5, 1]


def test_repeated_name_is_selected_by_number(write_file):
    table = read_table(write_file("year,x,x\n" + CSV))
    assert table.find_column("3") == 2


@pytest.mark.parametrize("months", [(11, 12, 1), ("November", "December", "January")])
def test_year_and_month_without_a_header(months, write_file):
    rows = [
        f"{year};{month};{year}.5\n" for year, month in zip((1999, 1999, 2000), months, strict=True)
    ]
    series = read_series(write_file("".join(rows[::-1])), ["3"])
    assert str(series.get_times(3, 4)[0].date()) == "2000-02-01"
