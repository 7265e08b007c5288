"""Which rows of a file are new to a saved forecaster."""

import numpy as np
import pandas as pd
import pytest

from ketfit.files.datasets.continuation import extract_tail, read_continuation
from ketfit.files.datasets.series import read_series
from ketfit.files.models.migrations import migrate_context
from ketfit.files.tables.file_format import FileFormat

VALUES = np.random.default_rng(0).normal(50, 5, 130).round(3)
DATES = pd.date_range("2018-01-01", periods=130)


@pytest.fixture
def continue_series(write_file):
    def read_new_values(old, new, n_new_rows=None):
        has_times = not isinstance(old, np.ndarray)
        paths = [
            write_file(pd.Series(rows, name="x").to_csv(index=has_times), name=name)
            for rows, name in [(old, "old.csv"), (new, "new.csv")]
        ]
        tail = extract_tail(read_series(paths[0]), None)
        return read_continuation(tail, ["x"], paths[1], FileFormat(), n_new_rows)

    return read_new_values


@pytest.mark.parametrize("start", [0, 30, 90, 119, 120])
@pytest.mark.parametrize("has_times", [True, False])
def test_repeated_rows_are_never_new(start, has_times, continue_series):
    rows = pd.Series(VALUES, DATES) if has_times else VALUES
    assert continue_series(rows[:120], rows[start:])[1][:, 0].tolist() == VALUES[120:].tolist()


@pytest.mark.parametrize("revised", [slice(119, 120), slice(100, 103), slice(None)])
@pytest.mark.parametrize("has_times", [True, False])
def test_revised_rows_stop_it(revised, has_times, continue_series):
    old = pd.Series(VALUES, DATES) if has_times else VALUES
    new = old.copy()
    new[revised] *= 1.1
    with pytest.raises(ValueError, match=r"revise.*--new-rows"):
        continue_series(old[:120], new)
    assert len(continue_series(old[:120], new, n_new_rows=10)[1]) == 10


def test_start_of_the_old_series_is_not_new(continue_series):
    with pytest.raises(ValueError, match="omits some"):
        continue_series(VALUES[:120], VALUES[:40])


def test_overlap_that_may_be_chance_needs_the_option(continue_series):
    counts = np.random.default_rng(0).integers(0, 3, 100)
    with pytest.raises(ValueError, match=r"by chance.*--new-rows"):
        continue_series(counts, np.array([counts[-1], 7, 8]))


def test_schedule_and_offset_continue(continue_series):
    times = pd.date_range("2016-05-02", periods=6000, freq="5min", tz="Asia/Tokyo")
    times = times[(times.day_of_week < 5) & (times.hour >= 9) & (times.hour < 15)]
    rows = pd.Series(np.arange(len(times)), times)
    series, new_values, _ = continue_series(rows[:700], rows[690:720].tz_convert("UTC"))
    assert len(new_values) == 20
    assert str(series.get_times(70, 71)[0]) == str(times[720])


def test_model_of_version_1_reads_in_its_own_units(write_file):
    tail = {
        "values": np.array([[4.0], [5.0]]),
        "times": np.array(["2020-01-01T10", "2020-01-01T11"], "datetime64[us]"),
        "time_name": "time",
        "date_column": None,
        "n_steps": 2,
    }
    context = migrate_context({"columns": ["x"], "tail": tail}, file_version=1)
    path = write_file("time,x\n2020-01-01 13:00+02:00,5%\n2020-01-01 14:00+02:00,6%\n")
    file_format = FileFormat().apply_defaults(context["file_format"])
    assert read_continuation(tail, ["x"], path, file_format)[1].tolist() == [[6]]
