"""A seeded subset of ``python -m benchmarks.evaluation.verdicts``."""

import pytest

from benchmarks.evaluation.verdicts import load_suites, run_job

N_DATA_SETS = 4


@pytest.mark.parametrize("suite", load_suites())
def test_no_quantum_win_without_an_edge(suite):
    records = [run_job((suite, "null", index)) for index in range(N_DATA_SETS)]
    assert [record for record in records if record["outcome"] == "quantum"] == []


def test_clock_process_is_found_at_equal_memory():
    records = [run_job(("sequences", "positive", index)) for index in range(N_DATA_SETS)]
    assert [record for record in records if record["outcome"] != "quantum"] == []
