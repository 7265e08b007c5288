import pytest

from tests.files.fuzz_tables import check_case


@pytest.mark.parametrize("kind", ["header", "number", "date"])
def test_mutated_tables_are_read_or_rejected_with_a_message(kind, tmp_path):
    path = tmp_path / "case.csv"
    assert [failure for seed in range(60) for failure in check_case(kind, seed, path)] == []


@pytest.mark.parametrize(("kind", "seed"), [("header", 2400), ("date", 252), ("date", 876)])
def test_dates_outside_the_range_of_nanoseconds(kind, seed, tmp_path):
    assert check_case(kind, seed, tmp_path / "case.csv") == []
