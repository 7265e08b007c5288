"""The times of a series: formats, wall clocks and schedules."""

import numpy as np
import pandas as pd
import pytest

from ketfit.files.datasets.series import read_series
from ketfit.files.tables.file_format import FileFormat


@pytest.fixture
def read_times(write_file):
    def read_rows(labels, header="when", values=None, date_column=None, **options):
        values = range(len(labels)) if values is None else values
        rows = "".join(f"{label};{x}\n" for label, x in zip(labels, values, strict=True))
        return read_series(
            write_file(f"{header};x\n{rows}"), ["x"], date_column, FileFormat(**options)
        )

    return read_rows


@pytest.mark.parametrize(
    ("header", "labels", "next_time"),
    [
        ("when", "2015-W52|2015-W53|2016-W01", "2016-01-11"),
        ("when", "KW51 2015|KW52 2015|KW53 2015", "2016-01-04"),
        ("when", "2015 Q3|2015 Q4|2016 Q1", "2016-04-01"),
        ("when", "3Q2015|4Q2015|1Q2016", "2016-04-01"),
        ("when", "2015-S2|2016-S1|2016-S2", "2017-01-01"),
        ("when", "2015M11|2015M12|2016M01", "2016-02-01"),
        ("when", "2009/10|2010/11|2011/12", "2012"),
        ("when", "1998-99|1999-00|2000-01", "2001"),
        ("when", "FY2019|FY2020|FY2021", "2022"),
        ("when", "juin 2015|juil. 2015|août 2015", "2015-09-01"),
        ("when", "Feb 2015|Mrz 2015|Apr 2015|Mai 2015", "2015-06-01"),
        ("when", "lokakuu 2015|marraskuu 2015|joulukuu 2015", "2016-01-01"),
        ("when", "30 de enero de 2015|31 de enero de 2015|1 de febrero de 2015", "2015-02-02"),
        ("when", "2015年11月|2015年12月|2016年1月", "2016-02-01"),
        ("when", "Nov-58|Dec-58|Jan-59", "1959-02-01"),
        ("when", "Nov-99|Dec-99|Jan-00", "2000-02-01"),
        ("when", "Fri, 13 Mar 2015 11:00 PM|Sat, 14 Mar 2015 12:00 AM", "2015-03-14 01:00:00"),
        ("time", "1500000000|1500000060|1500000120", "2017-07-14 02:43:00"),
        ("timestamp", "1500000000000|1500000060000", "2017-07-14 02:42:00"),
        ("date", "2015123123|2016010100|2016010101", "2016-01-01 02:00:00"),
        ("date;time", "31.12.2015;22:30|31.12.2015;23:15|01.01.2016;00:00", "2016-01-01 00:45:00"),
        ("date;hour", "2015-12-31;23|2015-12-31;24|2016-01-01;1", "2016-01-01 02:00:00"),
        ("#YY;MM;DD;hh;mm", "2015;12;31;23;40|2015;12;31;23;50", "2016-01-01"),
        ("year;quarter", "2015;3|2015;4|2016;1", "2016-04-01"),
        ("year;week", "2015;52|2015;53|2016;1", "2016-01-11"),
        ("year;doy", "2016;365|2016;366|2017;1", "2017-01-02"),
        ("Jahr;Monat", "2015;Oktober|2015;November|2015;Dezember", "2016-01-01"),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_time_formats_sort_and_continue(header, labels, next_time, order, read_times):
    labels = labels.split("|")
    n_rows = len(labels)
    series = read_times(labels[::order], header, range(n_rows)[::order])
    assert series.values[:, 0].tolist() == list(range(n_rows))
    assert series.get_times(n_rows, n_rows + 1).astype(str)[0] == next_time


def test_named_columns_are_joined(read_times):
    series = read_times(["2015;12;31", "2016;1;1"], "a;b;c", date_column="a+b+c")
    assert series.get_times(2, 3)[0] == pd.Timestamp("2016-01-02")


@pytest.mark.parametrize(
    ("header", "labels"),
    [
        ("when", ["Spring 2015", "Winter 2014", "Autumn 2014"]),
        ("month", ["Mar", "Feb", "Jan"]),
        ("when", ["23:00", "00:00", "01:00"]),
    ],
)
def test_unreadable_times_stop_the_command(header, labels, read_times):
    with pytest.raises(ValueError, match=r"order of the rows is unknown.*--date-column none"):
        read_times(labels, header)
    assert len(read_times(labels, header, date_column="none").values) == 3


def test_days_without_a_year_are_not_years(read_times):
    labels = [f"Mar {day:02}" for day in range(1, 21)]
    with pytest.raises(ValueError, match="--date-format '%b %d'"):
        read_times(labels)
    assert read_times(labels, date_format="%b %d").get_times(20, 21)[0].day == 21


@pytest.mark.parametrize("zone", ["Asia/Kolkata", "America/Chicago", "Australia/Sydney"])
@pytest.mark.parametrize("frequency", ["MS", "B", "D"])
def test_calendar_is_local_and_continues_with_its_offset(zone, frequency, read_times):
    times = pd.date_range("2016-02-01", periods=102, freq=frequency, tz=zone)
    series = read_times(times[:100].astype(str))
    assert series.notes == []
    assert series.get_times(100, 102).astype(str).tolist() == times[100:].astype(str).tolist()


@pytest.mark.parametrize("start", ["2016-03-20", "2016-10-23"])
@pytest.mark.parametrize("has_offsets", [True, False])
def test_daily_pattern_stays_on_the_wall_clock(start, has_offsets, read_times):
    times = pd.date_range(start, periods=600, freq="30min", tz="Europe/Berlin")
    labels = times if has_offsets else times.tz_localize(None)
    series = read_times(labels.astype(str), values=times.hour)
    hours = series.get_times(0, len(series.values)).hour
    observed = series.observed[:, 0]
    assert series.calendar.seasons == [48, 336]
    assert series.values[observed, 0].tolist() == hours[observed].tolist()


def test_fixed_times_of_utc_are_even_despite_a_clock_change(read_times):
    times = pd.date_range("2016-03-20", periods=61, freq="6h", tz="UTC").tz_convert("Europe/Berlin")
    series = read_times(times[:60].astype(str))
    assert (series.notes, series.get_times(60, 61)[0]) == ([], times[60])


def test_repeated_hour_outside_a_clock_change_is_rejected(read_times):
    times = pd.date_range("2016-07-01", periods=50, freq="h")
    with pytest.raises(ValueError, match="occurs twice"):
        read_times(times.insert(2, times[2]).astype(str))


@pytest.mark.parametrize("weekdays", [(0, 1, 2, 3, 4), (6, 0, 1, 2, 3), range(7)])
def test_business_hours(weekdays, read_times):
    times = pd.date_range("2016-05-02 12:00", periods=2000, freq="30min")
    times = times[np.isin(times.day_of_week, weekdays) & (times.hour >= 9) & (times.hour < 16)]
    series = read_times(times[:300].astype(str))
    assert (series.notes, series.calendar.seasons) == ([], [14, 14 * len(weekdays)])
    assert series.get_times(0, 400).tolist() == times[:400].tolist()
