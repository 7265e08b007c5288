"""The seasonal periods that a classical forecaster tries."""

from collections.abc import Sequence

import numpy as np

# For each column, the steps in its season or in each of its seasons. 1 is no season.
type ColumnSeasons = Sequence[int | Sequence[int]]

_STEPS_PER_DAY = (24, 48, 96, 144, 288)


def list_periods(seasons: int | Sequence[int]) -> list[int]:
    """Return ``seasons`` in increasing order, or [1]. A day or a week alone gives both."""
    periods = sorted({int(season) for season in np.ravel(seasons)} - {1}) or [1]
    if len(periods) > 1:
        return periods
    (season,) = periods
    if season in _STEPS_PER_DAY:
        return [season, 7 * season]
    return [season // 7, season] if season / 7 in _STEPS_PER_DAY else [season]
