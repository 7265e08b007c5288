"""Rows that are copies of each other, as opposed to values that repeat by chance."""

import numpy as np
lazy import pandas as pd

from ketfit._core.arrays import FloatArray, IntArray

# A row that occurs more often is an atom of the distribution, unless all rows occur as often.
_MAX_COPIES = 20
_MIN_DISTINCT_ROWS = 20
# The resolution of a column is this quantile of the gaps between its values. The minimum would
# be that of one value with a rounding error or an extra digit.
_RESOLUTION_QUANTILE = 0.01
# In units of the resolution.
_CELL_WIDTH = 3
_ROUND_MULTIPLE = 5
# Of pairs of equal rows to pairs of neighbors. Chance gives about 0.5.
_MAX_CHANCE_RATIO = 3
# Of the mean count of round values to that of the others.
_MIN_HEAPING_RATIO = 1.25
_MIN_ROUND_VALUES = 10


def find_copies(samples: FloatArray) -> IntArray | None:
    """Return a group index for each row, which copies share, or None if there are no copies."""
    groups = _factorize_rows(samples)
    counts = np.bincount(groups)
    if counts.max() == 1 or len(counts) < _MIN_DISTINCT_ROWS:
        return None
    divisor = np.gcd.reduce(counts)
    if divisor > 1 and counts.max() > counts.min():
        # The entire table is repeated. Only so many equal rows are copies, and the rest is chance.
        return np.asarray(np.argsort(np.argsort(groups, stable=True)) // divisor)
    eligible_mask = counts <= max(_MAX_COPIES, divisor)
    rows = samples[np.unique(groups, return_index=True)[1]]
    if not _exceeds_chance(rows[eligible_mask], counts[eligible_mask]):
        return None
    keys = np.where(eligible_mask[groups], groups, -1 - np.arange(len(groups)))
    return np.asarray(pd.factorize(keys)[0])


def _exceeds_chance(rows: FloatArray, counts: IntArray) -> bool:
    """Return whether rounding cannot explain the ``counts`` of these distinct rows.

    Rounding makes rows that differ by one unit of the resolution about as common as equal rows.
    Where only some values are rounded, round ones repeat more often than the others.
    """
    if len(rows) < _MIN_DISTINCT_ROWS:
        return False
    units = np.column_stack([_convert_to_units(column) for column in rows.T])
    multiples = units / _ROUND_MULTIPLE
    round_mask = (np.abs(multiples - multiples.round()) < 1e-3).all(axis=1)
    if (
        _MIN_ROUND_VALUES <= round_mask.sum() < len(rows)
        and counts[round_mask].mean() > _MIN_HEAPING_RATIO * counts[~round_mask].mean()
    ):
        return False
    cell_counts = np.bincount(_factorize_rows(np.floor((units + 0.5) / _CELL_WIDTH)), counts)
    n_equal_pairs = counts @ (counts - 1) / 2
    n_neighbor_pairs = cell_counts @ (cell_counts - 1) / 2 - n_equal_pairs
    return bool(n_equal_pairs > _MAX_CHANCE_RATIO * (n_neighbor_pairs + 1))


def _factorize_rows(rows: FloatArray) -> IntArray:
    frame = pd.DataFrame(rows)
    return np.asarray(frame.groupby(list(frame.columns), sort=False).ngroup())


def _convert_to_units(column: FloatArray) -> FloatArray:
    """Divide by the resolution. The result is limited to the range of exact integers."""
    gaps = np.diff(np.unique(column))
    if not len(gaps):
        return np.zeros(len(column))
    with np.errstate(over="ignore"):
        units = column / np.quantile(gaps, _RESOLUTION_QUANTILE, method="lower")
    return np.asarray(units.clip(-(2.0**52), 2.0**52))
