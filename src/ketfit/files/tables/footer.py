"""Detection of the totals, sources and footnotes that follow a table."""

import re
from collections.abc import Sequence

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.files.tables.header import LeadingRows, Row, get_filled_width

TRAILING_ROWS = 100

_SUMMARY_LABEL = re.compile(
    r"(grand |annual )?(totals?|totale|totaal|totalt|sum|summe|suma|somme|gesamt|insgesamt|"
    r"average|mean|median)\W*( \(?[\w ]{1,20}\)?)?",
    re.IGNORECASE,
)


def find_footer(leading: LeadingRows, trailing_rows: Sequence[Row]) -> tuple[int, list[str]]:
    """Return how many of the body's ``trailing_rows`` are blank or a footer, and a note.

    A row that holds a value is a footer only if it is labelled as a total, or if it is not like
    the data and a blank row separates it from them.
    """
    start = len(trailing_rows)
    for index, row in reversed(list(enumerate(trailing_rows))):
        if not any(row) or (start == index + 1 and _is_annotation(leading, row)):
            start = index
        elif _is_annotation(leading, row):
            continue
        elif (
            not leading.value_columns
            or leading.count_cells(row)[1] == 0
            or leading.is_data_row(row)
        ):
            break
    labels = [next(filter(None, row)) for row in trailing_rows[start:] if any(row)]
    if labels and not start:  # no data would remain, or the footer's start is unknown
        return 0, []
    notes = [
        f"{len(labels)} row(s) below the table were skipped, from {label[:60]!r}."
        for label in labels[:1]
    ]
    return len(trailing_rows) - start, notes


def _is_annotation(leading: LeadingRows, row: Row) -> bool:
    column, label = next((index, cell) for index, cell in enumerate(row) if cell)
    if leading.is_recurring(row, column):
        return False
    if leading.value_columns and _SUMMARY_LABEL.fullmatch(label):
        return True
    n_values, n_words = leading.count_cells(row)
    is_sentence = get_filled_width(row) == 1 < leading.width and (" " in label or len(row) == 1)
    # A lone word in a single column is a bad value, which reading that column reports.
    return not n_values and (is_sentence or n_words > (leading.width == 1 and " " not in label))


def ends_with_total(values: FloatArray) -> bool:
    """Return whether the last value is the sum of the others, and far larger than each."""
    last_value = values[-1]
    others = values[:-1]
    if not abs(last_value) > 3 * np.abs(np.nan_to_num(others[:100])).max(initial=0):
        return False
    is_sum = np.isclose(last_value, np.nansum(others), 1e-4, 0)
    return bool(np.count_nonzero(others) >= 8 and is_sum)
