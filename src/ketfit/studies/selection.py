"""Selection of each model's best setting, on data other than the data that score it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ketfit._core.arrays import FloatArray
from ketfit.evaluation.comparison import Comparison
from ketfit.evaluation.scores import Detail, Score, combine_scores
from ketfit.studies.specification.study import Study

_SELECTION_NOTES = {
    "validation": "Each model's setting was chosen on the steps before the test, so these scores "
    "are held out.",
    "other seeds": "Each seed is scored at the setting that was best on the other seeds, which "
    "have other data, so these scores are held out.",
    "same data": "Each model's setting was chosen on the data that score it, so these scores are "
    "optimistic, and are not held out. Confirm them on new data.",
}


@dataclass(frozen=True)
class Choice:
    """Every model at its best setting, for one value of the parameters that define the problem."""

    problem: Mapping[str, Any]
    comparison: Comparison
    chosen_on: str  # "validation", "other seeds", "same data", or "not" with one setting

    @property
    def held_out(self) -> bool:
        return self.chosen_on != "same data"

    @property
    def verdict(self) -> str:
        caveat = "" if self.held_out else " The settings were chosen on these same data."
        return self.comparison.verdict + caveat


def select_best_settings(
    study: Study, problem: Mapping[str, Any], rows: pd.DataFrame
) -> Choice | None:
    """Compare the models in ``rows`` of a study's table, with each row's "score" and "criteria".

    Return None unless both a quantum and a classical model finished at every seed.
    """
    seed_counts = rows.groupby(["setting", "model"])["seed"].transform("size")
    rows = rows[seed_counts == len(study.seeds)]
    if rows["quantum"].nunique() < 2:
        return None
    chosen_on = _find_selection_basis(study, rows)
    criteria = rows["criteria"].iloc[0]
    # Exact settings would always be selected over those that a device could run.
    is_ideal = rows["score"].map(lambda score: score.ideal)
    needs_suffix = ~is_ideal & rows["model"].isin(rows.loc[is_ideal, "model"])
    names = rows["model"].mask(needs_suffix, rows["model"] + ", with shots")
    scores = [
        replace(
            _score_best_setting(study, model_rows, chosen_on, criteria.get("control_metric")),
            model=str(name),
        )
        for name, model_rows in rows.groupby(names, sort=False)
    ]
    scores.sort(key=lambda score: not score.quantum)
    title = (
        f"Mean over {len(study.seeds)} seed(s), at each model's best of "
        f"{rows['setting'].nunique():,} setting(s)"
    )
    title += "".join(f", {name} = {value}" for name, value in problem.items())
    notes = [_SELECTION_NOTES[chosen_on]] if chosen_on in _SELECTION_NOTES else []
    task = study.task
    comparison = Comparison(title, task.metric, scores, task.lower_is_better, notes, **criteria)
    return Choice(problem, task.refine_comparison(comparison), chosen_on)


def _find_selection_basis(study: Study, rows: pd.DataFrame) -> str:
    if rows["setting"].nunique() == 1:
        return "not"
    if "validation" in rows:
        return "validation"
    if study.data.X is None and len(study.seeds) > 1:
        return "other seeds"
    return "same data"


def _score_best_setting(
    study: Study, rows: pd.DataFrame, chosen_on: str, control_metric: str | None
) -> Score:
    """Score one model, whose ``rows`` are ordered by setting and then by seed."""
    n_seeds = len(study.seeds)
    scores = rows["score"].to_numpy().reshape(-1, n_seeds)
    criterion = rows["validation" if chosen_on == "validation" else "value"].to_numpy(float)
    sign = 1 if study.task.lower_is_better else -1
    losses = np.where(np.isfinite(criterion), sign * criterion, np.inf).reshape(-1, n_seeds)
    best_index = int(losses.sum(axis=1).argmin())
    if chosen_on == "other seeds":
        selected = scores[_compute_leave_one_out_sums(losses).argmin(axis=0), range(n_seeds)]
    else:
        selected = scores[best_index]
    # Each seed generates its own data, unless the study has a file or arrays.
    score = combine_scores(list(selected), 0.0 if study.data.X is None else selected[0].overlap)
    details: dict[str, Detail] = {"setting": int(rows["setting"].iloc[best_index * n_seeds])}
    if control_metric is not None:
        details[control_metric] = score.details.get(control_metric)
    # A baseline that ignores the swept parameters has the same scores at every setting.
    n_candidates = len(np.unique(losses, axis=0)) if chosen_on == "same data" else 1
    return replace(score, details=details, n_candidates=n_candidates)


def _compute_leave_one_out_sums(rows: FloatArray) -> FloatArray:
    """Replace each entry by the sum of the others in its row. Subtraction fails on infinity."""
    padded = np.pad(rows, [(0, 0), (1, 1)])
    prefix_sums = padded.cumsum(axis=1)
    suffix_sums = padded[:, ::-1].cumsum(axis=1)[:, ::-1]
    return np.asarray(prefix_sums[:, :-2] + suffix_sums[:, 2:])
