"""Each series' scaled errors, and their combination into one table."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from ketfit.evaluation.comparison import Comparison
from ketfit.evaluation.scores import Score, combine_scores
from ketfit.reservoir.backtesting.execution import (
    COVERAGE,
    ComparisonPlan,
    backtest_rows,
    fit_context,
)
from ketfit.reservoir.baselines.table import ETS
from ketfit.reservoir.panels.execution import describe_ids

_PERSISTENCE = "persistence"
_SEASONAL_PERSISTENCE = "seasonal persistence"


class SeriesBacktest(NamedTuple):
    """One series' result, in units of its training values' mean absolute change."""

    scores: dict[str, list[Score]]  # of each row in each repeat
    failures: dict[str, str]  # the note on each baseline that has no score
    horizon: int
    min_difference: float


def backtest_series(plan: ComparisonPlan) -> SeriesBacktest:
    split = plan.split
    scale = float(np.abs(np.diff(split.observed_train[~np.isnan(split.observed_train)])).mean())
    runs = backtest_rows(plan, fit_context(plan))
    scores = {
        name: [replace(run.backtest.score, value=run.backtest.score.value / scale) for run in row]
        for name, row in runs.items()
    }
    failures = {name: run.failure for name, row in runs.items() for run in row if run.failure}
    return SeriesBacktest(scores, failures, split.horizon, split.min_difference / scale)


def combine_series(
    backtests: Mapping[Hashable, SeriesBacktest], n_series: int, notes: Sequence[str]
) -> tuple[Comparison, pd.DataFrame, pd.DataFrame]:
    """Return the comparison, and the MASE and the coverage by series and row."""
    results = list(backtests.values())
    longest = max(results, key=lambda result: len(result.scores))
    names = [*dict.fromkeys(name for result in [longest, *results] for name in result.scores)]
    scores = []
    errors = {}
    coverages = {}
    row_notes = []
    for name in names:
        failed_keys = [key for key, result in backtests.items() if name in result.failures]
        is_failed = len(failed_keys) == len(results)
        row = [
            result.scores[name] if is_failed else _select_scores(result, name) for result in results
        ]
        values = np.array([[score.value for score in repeats] for repeats in row])
        errors[name] = values.mean(axis=1)
        coverages[name] = np.array([repeats[0].details.get(COVERAGE) for repeats in row], float)
        has_own_intervals = any(
            name in result.scores and result.scores[name][0].details.get(COVERAGE) is not None
            for result in results
        )
        if not has_own_intervals:
            coverages[name][:] = np.nan
        template = replace(
            row[0][0],
            model=name,
            details={COVERAGE: float(np.nanmean(coverages[name])) if has_own_intervals else None},
            unused=all(score.unused for repeats in row for score in repeats),
        )
        repeats = [replace(template, value=float(part.mean()), parts=part) for part in values.T]
        scores.append(combine_scores(repeats, overlap=1))
        if failed_keys:
            effect = "" if is_failed else " There it takes the score of persistence."
            failure = backtests[failed_keys[0]].failures[name]
            row_notes.append(f"{describe_ids(failed_keys)}: {failure.rstrip('.')}.{effect}")
        if n_absent := sum(name not in result.scores for result in results):
            row_notes.append(
                f"On {n_absent:,} series {name} does not apply, and takes the score of "
                f"{_get_substitute(name)}."
            )
    horizon = max(result.horizon for result in results)
    comparison = Comparison(
        f"Backtest {f'1 to {horizon} steps' if horizon > 1 else '1 step'} ahead, in the last "
        f"quarter of {len(results):,} of {n_series:,} series",
        "MASE",
        scores,
        notes=[*row_notes, *notes],
        quantum_part="reservoir",
        min_difference=float(np.mean([result.min_difference for result in results])),
        # One series gives no estimate of the variance between series.
        min_standard_error=0.0 if len(results) > 1 else np.inf,
    )
    index = pd.Index(list(backtests))
    return comparison, pd.DataFrame(errors, index), pd.DataFrame(coverages, index)


def _get_substitute(name: str) -> str:
    return _PERSISTENCE if name == _SEASONAL_PERSISTENCE else ETS


def _select_scores(result: SeriesBacktest, name: str) -> list[Score]:
    """Substitute another baseline, so that one series does not remove a row from the table."""
    if name not in result.scores:
        name = _get_substitute(name)
    return result.scores[_PERSISTENCE if name in result.failures else name]
