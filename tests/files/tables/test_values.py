"""Missing-value markers and codes, and labels that resemble each other."""

import numpy as np
import pytest

from ketfit.files.datasets.categories import read_categories
from ketfit.files.datasets.features import build_feature_matrix, encode_table, fit_category_encoding
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.reader import read_table


@pytest.fixture
def read_column(write_file):
    def read_cells(cells, **options):
        rows = "".join(f"{cell},{index}\n" for index, cell in enumerate(cells))
        return read_table(write_file("x,n\n" + rows), FileFormat(**options))

    return read_cells


@pytest.mark.parametrize("codes", [[-99.9], [-9999, -999], [-32768], [9.96921e36]])
def test_outlying_code_is_missing_with_a_note(codes, read_column):
    table = read_column([*range(-5, 25), *codes])
    assert np.isnan(table.read_numbers(0)).tolist() == [False] * 30 + [True] * len(codes)
    assert "--not-missing" in table.notes[0]
    table = read_column([*range(-5, 25), *codes], not_missing=list(map(str, codes)))
    assert table.read_numbers(0)[30:].tolist() == pytest.approx(codes)


def test_code_among_the_other_values_is_data(read_column):
    assert not np.isnan(read_column([*range(-90, 90), -99, 99]).read_numbers(0)).any()


def test_positive_code_needs_an_option(read_column):
    with pytest.raises(ValueError, match=r"row 32.*--missing 999.9 .*--not-missing 999.9"):
        read_column([*range(30), 999.9]).read_numbers(0)
    assert np.isnan(read_column([*range(30), "999.90"], missing=["999.9"]).read_numbers(0)[-1])


def test_further_marker(read_column):
    with pytest.raises(ValueError, match=r"'M' is not a number.*--missing"):
        read_column([*range(30), "M"]).read_numbers(0)
    assert np.isnan(read_column(["M", *range(30)], missing=["M"]).read_numbers(0)[0])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["BB", "Bb", "bb"] * 9, {"BB", "Bb", "bb"}),
        (["Co", "CO", "Ni"] * 9, {"Co", "CO", "Ni"}),
        (["Baa", "BAA", "Aaa"] * 9, {"Baa", "BAA", "Aaa"}),
        (["yes", "yes", "Yes", "no", "no", "NO"] * 9, {"yes", "no"}),
        (["m", "f"] * 20 + ["M", "f."], {"m", "f"}),
        (["NA", "SA", "APAC"] * 9, {"NA", "SA", "APAC"}),
        (["Na", "K", "Ca"] * 9, {"Na", "K", "Ca"}),
        (["low", "high"] * 20 + ["NA"], {"low", "high", ""}),
        (["1", "2", "3plus"] * 9, {"1", "2", "3plus"}),
    ],
)
def test_categories(cells, expected, read_column):
    table = read_column(cells)
    assert table.infer_kind(0) == "text"
    values = read_categories(table, 0, is_target=True)
    assert set(values) == expected
    features = build_feature_matrix([fit_category_encoding("x", values, [])], [values])
    assert sorted(features.sum(axis=0)) == sorted(values.value_counts())


def test_frequent_na_in_a_target_needs_an_option(read_column):
    cells = ["Europe", "Asia", "NA"] * 9
    with pytest.raises(ValueError, match="--not-missing NA or --missing NA"):
        read_categories(read_column(cells), 0, is_target=True)
    for option, label in [("not_missing", "NA"), ("missing", "")]:
        table = read_column(cells, **{option: ["NA"]})
        assert read_categories(table, 0, is_target=True)[2] == label


@pytest.mark.parametrize(("code", "low"), [(-200, -5), (-1, 0)])
def test_frequent_isolated_minimum_needs_an_option(code, low, read_column):
    with pytest.raises(ValueError, match=f"--missing {code} if"):
        read_column([*range(low, 30), *[code] * 5]).read_numbers(0)
    assert not np.isnan(read_column([*range(-1, 30)] * 5).read_numbers(0)).any()


@pytest.mark.parametrize(
    ("levels", "cells", "expected"),
    [
        (["BB", "Bb", "bb"], ["BB", "BB", "Bb"], [0, 0, 1]),
        (["no", "yes"], ["YES", "No", "yes"], [1, 0, 1]),
    ],
)
def test_new_table_matches_the_letter_case_of_the_levels(levels, cells, expected, read_column):
    encoding = {"name": "x", "kind": "category", "levels": levels, "other": False}
    actual = encode_table(read_column(cells), [encoding])
    assert actual.tolist() == np.eye(len(levels))[expected].tolist()
