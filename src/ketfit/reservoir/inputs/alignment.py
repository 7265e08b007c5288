"""The rows of ``exog`` for each step of a series: by date if both have dates, else by position."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from ketfit._core.arrays import BoolArray, FloatArray, IntArray
from ketfit.reservoir.inputs.covariates import (
    Columns,
    Covariate,
    describe_covariates,
    encode_covariates,
    fill_covariates,
    fit_covariates,
    list_columns,
    select_rows,
)
from ketfit.reservoir.inputs.frames import Dates, Rows
from ketfit.reservoir.inputs.timeline import Placement, Timeline, sort_dates, warn_caller


class Steps(NamedTuple):
    """The steps that covariates are needed for, which follow the observed ones of ``timeline``.

    ``placement`` and ``dates`` are those of the series' rows, and of any forecast beyond them.
    Covariates must be complete at the steps of ``forecast_mask``.
    """

    timeline: Timeline
    placement: Placement
    observed_mask: BoolArray
    forecast_mask: BoolArray
    dates: Dates | None = None

    def extend(self, n_rows: int) -> Steps:
        """Append the next ``n_rows`` times, if that is positive, as steps to forecast."""
        if n_rows <= 0:
            return self
        rows, row_steps = self.placement
        future_steps = self.timeline.advance(self.placement).list_future_steps(n_rows)
        future_mask = np.bincount(future_steps) > 0
        return self._replace(
            placement=Placement(
                np.append(rows, len(rows) + np.arange(n_rows)),
                np.append(row_steps, self.placement.n_steps + future_steps),
            ),
            observed_mask=np.append(self.observed_mask, np.zeros_like(future_mask)),
            forecast_mask=np.append(self.forecast_mask, future_mask),
        )


def fit_exog(exog: Rows | None, steps: Steps) -> tuple[list[Covariate], FloatArray]:
    """Return the encoding of ``exog`` on the training steps, and its features at them."""
    if exog is None or not _has_columns(exog):
        return [], np.empty((len(steps.observed_mask), 0))
    columns, row_steps = _select_rows(exog, steps, is_exact=True)
    covariates = fit_covariates(columns)
    return covariates, _build_features(covariates, columns, row_steps, steps)


def align_exog(
    covariates: Sequence[Covariate], exog: Rows | None, steps: Steps, *, is_exact: bool = True
) -> FloatArray:
    """Return the features at each step. Undated ones may have further rows unless ``is_exact``."""
    if not covariates:
        if exog is not None and _has_columns(exog):
            raise ValueError(
                "The model was fitted without covariates, so it cannot use exog. Fit it with "
                "fit(series, exog=...) first."
            )
        return np.empty((len(steps.observed_mask), 0))
    if exog is None or not _has_columns(exog):
        raise ValueError(
            f"The model was fitted with {describe_covariates(covariates)}, so it needs their "
            f"values at these {len(steps.placement.rows):,} step(s). Pass them as exog, or in a "
            "parameter search as X, with search.fit(X, y)."
        )
    return _build_features(covariates, *_select_rows(exog, steps, is_exact=is_exact), steps)


def _has_columns(exog: Rows) -> bool:
    return getattr(exog.data, "shape", ())[1:] != (0,)


def _select_rows(exog: Rows, steps: Steps, *, is_exact: bool) -> tuple[Columns, IntArray]:
    """Return the rows of ``exog`` that are used, in time order, and the step of each."""
    columns = list_columns(exog.data)
    placement = _place_exog(exog, steps, len(columns[0][1]), is_exact=is_exact)
    return select_rows(columns, placement.rows), placement.steps


def _build_features(
    covariates: Sequence[Covariate], columns: Columns, row_steps: IntArray, steps: Steps
) -> FloatArray:
    placement = Placement(np.arange(len(row_steps)), row_steps)
    features = placement.expand(encode_covariates(covariates, columns), len(steps.observed_mask))
    timeline = steps.timeline
    describe_step = timeline.describe_step if timeline.is_dated else "row {}".format
    features, notes = fill_covariates(
        covariates, features, steps.observed_mask, steps.forecast_mask, describe_step
    )
    for note in notes:
        warn_caller(note)
    return features


def _place_exog(exog: Rows, steps: Steps, n_rows: int, *, is_exact: bool) -> Placement:
    placement = steps.placement
    n_expected = len(placement.rows)
    dates = exog.dates
    if dates is not None and len(dates) == n_expected and dates.equals(steps.dates):
        return placement
    if dates is not None and steps.timeline.is_dated:
        order, dates = sort_dates("exog", dates)
        positions = steps.timeline.locate_dates(dates)
        used_mask = (positions == np.rint(positions)) & (positions >= 0)
        used_mask &= positions < len(steps.observed_mask)
        used_steps = positions[used_mask].astype(np.int64)
        if len(used_steps) > 2 * len(np.unique(used_steps)):
            raise ValueError(
                "exog has several rows for each step of the series. Resample it to the series' "
                "frequency."
            )
        if not used_mask.any():
            first, last = map(steps.timeline.describe_step, (0, len(steps.observed_mask) - 1))
            start, end = dates[[0, -1]].astype(str)
            raise ValueError(
                f"exog has no row for the steps from {first} to {last}: its dates run from {start} "
                f"to {end}. Pass the covariates at those steps."
            )
        return Placement(order[used_mask], used_steps)
    if dates is not None and steps.dates is not None and len(steps.dates) == n_expected:
        return _place_by_label(dates, steps.dates, placement)
    if n_rows < n_expected or (is_exact and n_rows > n_expected):
        raise ValueError(
            f"exog must have {'' if is_exact else 'at least '}{n_expected:,} row(s), one for each "
            f"step, got {n_rows:,}."
        )
    return placement


def _place_by_label(dates: Dates, series_dates: Dates, placement: Placement) -> Placement:
    """Match the dates of a series that has no regular calendar."""
    order, dates = sort_dates("exog", dates)
    indices: IntArray = pd.Index(dates).get_indexer(series_dates[placement.rows])
    if (indices < 0).any():
        absent = series_dates[placement.rows][indices < 0].astype(str)[0]
        raise ValueError(f"exog has no row for {absent}. Give it one for each date of the series.")
    return Placement(order[indices], placement.steps)
