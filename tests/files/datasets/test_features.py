"""From a table to features."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ketfit.files.datasets import features
from ketfit.files.datasets.features import encode_table, list_feature_names
from ketfit.files.datasets.supervised import read_dataset
from ketfit.files.tables.reader import read_table

MIXED_TABLE = """size,town,sold,same,y
1,Oslo,1970-01-02,x,10
,oslo ,1970-01-03,x,20
5,Oslo,1970-01-04,x,
3,NA,1970-01-05,x,40
2,Bergen,1970-01-06,x,50
"""


@pytest.fixture
def write_table(tmp_path):
    def write_text(text):
        (tmp_path / "table.csv").write_text(text)
        return tmp_path / "table.csv"

    return write_text


def encode_all_rows(data):
    """Return the encodings, the features and the notes from training on every row."""
    rows = np.arange(len(data.y))
    X, _, notes = data.X.encode_split(rows, rows[:1])
    return data.X.fit_encodings(rows), X, [*data.notes, *notes]


def test_every_repair_is_applied_and_reported(write_table):
    data = read_dataset(write_table(MIXED_TABLE), "Y")
    encodings, X, notes = encode_all_rows(data)
    names = ["size", "size missing", "town missing", "town = Bergen", "town = Oslo", "sold"]
    assert list_feature_names(encodings) == names
    expected = [[1, 0, 0, 0, 1, 1], [2, 1, 0, 0, 1, 2], [3, 0, 1, 0, 0, 4], [2, 0, 0, 1, 0, 5]]
    assert_array_equal(X, expected)
    assert (data.y.tolist(), data.row_numbers.tolist()) == ([10, 20, 40, 50], [2, 3, 5, 6])
    for change in ["without a target", "filled with the mean", "letter case", "days", "constant"]:
        assert change in " ".join(notes)


def test_encoding_survives_json_and_applies_to_new_table(write_table):
    encodings = encode_all_rows(read_dataset(write_table(MIXED_TABLE), "y"))[0]
    encodings = json.loads(json.dumps(encodings))
    table = read_table(write_table("Town,sold,size\nBERGEN,1970-01-11,\nBodo,1970-01-01,7\n"))
    assert_array_equal(encode_table(table, encodings), [[2, 1, 0, 1, 0, 10], [7, 0, 0, 0, 0, 0]])
    assert table.notes == ["'town': 1 cell(s) hold a new category."]


def test_identifiers_row_numbers_and_rare_levels(write_table, monkeypatch):
    monkeypatch.setattr(features, "MAX_LEVELS", 2)
    rows = [f"{i},id{i},{'aaabbcd'[i % 7]},{i % 2},{i % 3}" for i in range(28)]
    path = write_table("\n".join([",id,kind,code,y", *rows]))
    data = read_dataset(path, "y", is_classification=True, categorical=["code"])
    encodings, X, _ = encode_all_rows(data)
    names = ["kind = a", "kind = b", "kind: other", "code = 0", "code = 1"]
    assert list_feature_names(encodings) == names
    assert_array_equal(X.sum(axis=0), [12, 8, 8, 14, 14])
    assert set(data.y) == {"0", "1", "2"}


def test_totals_row_is_dropped(write_table):
    rows = [f"{'ab'[i % 2]},{i},{i * i}" for i in range(20)]
    data = read_dataset(write_table("\n".join(["kind,x,y", *rows, "Total,190,2470"])), "y")
    assert len(data.y) == 20
    assert data.notes == ["1 row(s) below the table were skipped, from 'Total'."]


def test_array_keeps_a_counter_on_request(tmp_path):
    array = np.c_[np.arange(20), np.random.default_rng(0).normal(size=(20, 2))]
    np.save(tmp_path / "table.npy", array)
    for keep, expected in [([], array[:, 1:2]), (["1"], array[:, :2])]:
        data = read_dataset(tmp_path / "table.npy", "3", keep=keep)
        assert_array_equal(encode_all_rows(data)[1], expected)


@pytest.mark.parametrize(
    ("text", "is_classification", "message"),
    [
        ("x,y\n1,a\n2,b\n", False, "use ketfit classify"),
        ("x,y\n" + "".join(f"{i},{i}.5\n" for i in range(30)), True, "use ketfit regress"),
        ("x,y\n1,1\n2,2\noops,3\n4,4\n5,5\n", False, "row 4, column 'x'"),
        ("x,y\n0,1\n0,2\n", False, "no column besides the target"),
        ("y\n1\n2\n", False, "no column besides 'y'"),
    ],
)
def test_invalid_table_is_rejected(write_table, text, is_classification, message):
    with pytest.raises(ValueError, match=message):
        encode_all_rows(read_dataset(write_table(text), "y", is_classification=is_classification))
