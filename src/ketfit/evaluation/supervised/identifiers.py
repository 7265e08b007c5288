"""Detection of columns that number or name the rows, and measure nothing."""

import re

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray

# A column of which this fraction of the values differ could identify the rows.
_MIN_DISTINCT_FRACTION = 0.9
_MIN_VALUES = 6
_MIN_EQUAL_STEP_FRACTION = 0.75
# Independent values miss this many expected repetitions with probability 0.001.
_MIN_EXPECTED_REPETITIONS = 7.0
_YEAR_RANGE = (1850, 2050)

_IDENTIFIER_WORDS = {"id", "uid", "uuid", "guid", "identifier", "unnamed", "rownames", "rowid"}
_IDENTIFIER_SUFFIXES = {"no", "nr", "number", "key", "code", "serial"}
_IDENTIFIER_NAMES = {"index", "idx", "row", "#"}
_QUANTITY_WORDS = {"year", "years", "yr", "age", "price", "dose", "temperature", "size"}


def has_identifier_name(name: str) -> bool:
    """Return whether a header is one such as "id", "PassengerId" or "order no."."""
    words = _split_words(name)
    return (
        name.casefold() in _IDENTIFIER_NAMES
        or not _IDENTIFIER_WORDS.isdisjoint(words)
        or not _IDENTIFIER_SUFFIXES.isdisjoint(words[-1:])
    )


def is_mostly_distinct(n_distinct: int, n_values: int) -> bool:
    return n_values >= _MIN_VALUES and n_distinct > _MIN_DISTINCT_FRACTION * n_values


def is_row_counter(values: FloatArray, rows: IntArray, name: str = "") -> bool:
    """Return whether ``values`` are integers that were assigned to the rows with indices ``rows``.

    They are if they follow the index in equal steps. In any other order, measured integers repeat
    once they lie close together, and assigned ones never do. Where they lie too far apart for that
    test, only ``name`` marks an identifier. Years are a quantity.
    """
    if (values[:100] % 1 > 0).any():
        return False
    rows = rows[~np.isnan(values)]
    values = values[~np.isnan(values)]
    if (values != np.rint(values)).any():
        return False
    distinct = np.unique(values)
    if not is_mostly_distinct(len(distinct), len(values)):
        return False
    if has_identifier_name(name):
        return True
    is_year = _YEAR_RANGE[0] <= distinct[0] and distinct[-1] <= _YEAR_RANGE[1]
    if is_year or not _QUANTITY_WORDS.isdisjoint(_split_words(name)):
        return False
    if np.abs(distinct).max() > 2**53:  # every float of this size is an integer
        return False
    steps = np.diff(values) / np.diff(rows)
    if np.mean(steps == np.median(steps)) >= _MIN_EQUAL_STEP_FRACTION:
        return True
    n_expected = _estimate_repetitions(distinct)
    n_repetitions = len(values) - len(distinct)
    return n_expected >= max(_MIN_EXPECTED_REPETITIONS, 10 * n_repetitions)


def _estimate_repetitions(distinct: FloatArray) -> float:
    """Return -log of the probability that as many independent values on this lattice all differ.

    The uniform distribution bounds it from below. For values in separate ranges, pairs one step
    apart give a better estimate: they are twice as frequent as equal pairs would be.
    """
    differences = np.diff(distinct).astype(np.int64)
    step = np.gcd.reduce(differences)
    n_lattice_points = differences.sum() // step + 1
    uniform_bound = -np.log1p(-np.arange(len(distinct)) / n_lattice_points).sum()
    return float(max(uniform_bound, np.count_nonzero(differences == step) / 2))


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
