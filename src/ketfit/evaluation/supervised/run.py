"""The comparison on a table that the sampled solver and the quantum network both run."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
lazy import pandas as pd

from ketfit._core.arrays import GenericArray
from ketfit._core.estimator import Estimator
from ketfit._core.progress import ProgressCallback
from ketfit._core.rng import create_rng
from ketfit._core.validation import check_number
from ketfit.evaluation.baselines import UserBaselines, check_user_baselines
from ketfit.evaluation.comparison import Comparison, ComparisonResult
from ketfit.evaluation.repeats import list_repeat_seeds
from ketfit.evaluation.scores import combine_repeats
from ketfit.evaluation.supervised.copies import find_near_copies
from ketfit.evaluation.supervised.features import Features
from ketfit.evaluation.supervised.metrics import CONTROL_METRIC, Scorer, predict_constant
from ketfit.evaluation.supervised.splits import (
    Holdout,
    encode_row_labels,
    merge_groups,
    split_holdout,
)
from ketfit.evaluation.supervised.trial import Trial

_SPLIT_STREAM = 2
# The default number of repeats up to each size: the rows, or a fiftieth of the cells if larger.
_DEFAULT_REPEATS = ((3_000, 5), (10_000, 3))
_CELLS_PER_ROW = 50
# RMSEs tie if they differ by this fraction of the constant model's, or by rounding of the targets.
_RMSE_RESOLUTION = 1e-6
_TARGET_RESOLUTION = 1e-14
_PROGRESS_STEPS = 100


@dataclass(frozen=True)
class PreparedComparison:
    """The validated data, one seed per repeat, and the first repeat's split."""

    features: Features
    holdout: Holdout
    test_size: float
    seeds: Sequence[int]
    user_baselines: Mapping[str, BaseEstimator]
    notes: Sequence[str]

    def get_holdout(self, repeat_index: int) -> Holdout:
        first = self.holdout
        if repeat_index == 0 or first.times is not None:
            return first
        rng = create_rng(self.seeds[repeat_index], _SPLIT_STREAM)
        return split_holdout(first.y, first.task, self.test_size, rng, first.groups)


@dataclass(frozen=True, repr=False)
class SupervisedComparison(ComparisonResult):
    """The scores over all repeats, and the first repeat's split, predictions and quantum model.

    ``compute_shot_curves()`` returns a network's score at several numbers of shots, by row name.
    """

    comparison: Comparison
    holdout: Holdout
    predictions: Mapping[str, GenericArray]
    model: Estimator
    compute_shot_curves: Callable[[], Mapping[str, Mapping[int, float]]] = field(default=dict)


def prepare_splits(
    features: Features,
    y: GenericArray,
    task: str,
    *,
    test_size: float,
    repeats: int | None,
    groups: ArrayLike | None,
    times: ArrayLike | None,
    baselines: UserBaselines,
    reserved_names: Collection[str],
    seed: int,
) -> PreparedComparison:
    """Validate the arguments that both families take, find copied rows, and split once."""
    test_size = check_number("test_size", test_size, 0.01, 0.9)
    cells = features.get_cell_values()
    if cells.shape[0] != len(y):
        raise ValueError(f"X has {cells.shape[0]:,} rows and y has {len(y):,}. They must match.")
    size = max(len(y), cells.size // _CELLS_PER_ROW)
    default_repeats = next((count for limit, count in _DEFAULT_REPEATS if size <= limit), 1)
    seeds = list_repeat_seeds(seed, repeats, default_repeats)
    reserved_names = [*reserved_names, "always the mean", "always the commonest"]
    user_baselines = check_user_baselines(baselines, reserved_names, ["predict"])
    groups = features.groups if groups is None else groups
    times = features.times if times is None else times
    group_codes = (
        None if groups is None else encode_row_labels("groups", groups, len(y), sort=False)
    )
    time_ranks = None if times is None else encode_row_labels("times", times, len(y), sort=True)

    is_regression = task == "regression"
    target_values = y if is_regression else pd.factorize(y)[0]
    copies = find_near_copies(cells, target_values, features.find_identifiers(), is_regression)
    rng = create_rng(seed, _SPLIT_STREAM)
    holdout = split_holdout(y, task, test_size, rng, merge_groups(group_codes, copies), time_ranks)
    notes = []
    if copies is not None:
        notes.append(
            f"{len(y) - copies.max() - 1:,} row(s) repeat another. Copies stay on one side of "
            "each split."
        )
    if n_unused := len(y) - len(holdout.train) - len(holdout.test):
        notes.append(
            f"{n_unused:,} of the latest rows are not scored, because their group or a copy of "
            "them is trained on."
        )
    return PreparedComparison(features, holdout, test_size, seeds, user_baselines, notes)


def run_comparison[Model: Estimator](
    prepared: PreparedComparison,
    fit_models: Callable[[Trial], Model],
    quantum_part: str,
    progress: ProgressCallback,
) -> tuple[SupervisedComparison, list[Model]]:
    """Run each repeat, and return the result with the quantum model of each.

    ``fit_models`` adds a family's rows to a trial, and returns its quantum model.
    """
    n_repeats = len(prepared.seeds)

    def report_progress(repeat_index: int, name: str, fraction: float) -> None:
        completed = round(_PROGRESS_STEPS * (repeat_index + fraction))
        progress(f"Fitting: {name}", completed, _PROGRESS_STEPS * n_repeats)

    models = []
    repeats = []
    failures: dict[str, str] = {}
    for index, seed in enumerate(prepared.seeds):
        holdout = prepared.get_holdout(index)
        X_train, X_test, encoding_notes = prepared.features.encode_split(
            holdout.train, holdout.test
        )
        trial = Trial(
            holdout,
            X_train,
            X_test,
            seed,
            index == 0,
            partial(report_progress, index),
            prepared.user_baselines,
        )
        models.append(fit_models(trial))
        repeats.append(list(trial.scores.values()))
        failures = trial.failures | failures
        if index == 0:
            predictions = trial.predictions
            notes = [*encoding_notes, *prepared.notes, *trial.notes]
        del trial, X_train, X_test  # or two splits would be in memory at once

    holdout = prepared.holdout
    overlap = 1.0 if holdout.times is not None else len(holdout.test) / len(holdout.y)
    scores = combine_repeats(repeats, overlap)
    notes += [f"No score for {name}: {reason}." for name, reason in failures.items()]
    if names := [score.model for score in scores if not (score.converged or score.quantum)]:
        notes.append(f"Stopped before it converged: {'; '.join(names)}.")
    constant_name = predict_constant(holdout)[0]
    constant = next(score for score in scores if score.model == constant_name)
    comparison = Comparison(
        _format_title(holdout, n_repeats),
        holdout.metric,
        scores,
        holdout.is_regression,
        notes,
        quantum_part=quantum_part,
        min_difference=_compute_min_difference(holdout, constant.value),
        min_standard_error=Scorer(holdout).compute_min_standard_error(),
        control_metric=None if holdout.is_regression else CONTROL_METRIC,
    )
    has_learnt = comparison.rule.is_ahead(comparison.winner, constant) or (
        not comparison.is_tie and comparison.rule.compute_lead(comparison.rival, constant) > 0
    )
    if not has_learnt:
        note = f"No model is clearly better than {constant.model}, which uses no column."
        comparison = replace(comparison, notes=[note, *notes])
    return SupervisedComparison(comparison, holdout, predictions, models[0]), models


def _compute_min_difference(holdout: Holdout, constant_value: float) -> float:
    if not holdout.is_regression:
        return 0.0
    return float(_RMSE_RESOLUTION * constant_value + _TARGET_RESOLUTION * np.abs(holdout.y).max())


def _format_title(holdout: Holdout, n_repeats: int) -> str:
    is_by_time = holdout.times is not None
    title = (
        f"Fitted on {len(holdout.train):,} rows, scored on {len(holdout.test):,} "
        f"{'later ones' if is_by_time else 'others'}"
    )
    if n_repeats == 1:
        return f"{title}, once"
    return f"{title}, mean of {n_repeats} {'seeds' if is_by_time else 'random splits'}"
