"""Training and test rows, at random or by time, with each group of rows on one side."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components
lazy import pandas as pd

from ketfit._core.arrays import BoolArray, GenericArray, IntArray
from ketfit._core.errors import ParameterError
from ketfit._core.validation import check_not_masked

TASKS = ("regression", "classification")
MIN_ROWS = 8

_N_FOLDS = 20
_N_TIME_FOLDS = 10


@dataclass(frozen=True)
class Holdout:
    """The targets ``y`` of all rows, and the increasing row indices ``train`` and ``test``.

    Rows with the same index in ``groups`` are dependent. ``times`` holds the rank of each row's
    time, if the split is by time.
    """

    task: str
    y: GenericArray
    train: IntArray
    test: IntArray
    groups: IntArray | None = None
    times: IntArray | None = None

    @property
    def is_regression(self) -> bool:
        return self.task == "regression"

    @property
    def metric(self) -> str:
        return "RMSE" if self.is_regression else "balanced accuracy"

    @cached_property
    def test_folds(self) -> IntArray:
        """The fold of each test row, for the standard error."""
        if self.times is not None:
            return self.assign_folds(self.test, _N_TIME_FOLDS)
        n_groups = len(self.test if self.groups is None else np.unique(self.groups[self.test]))
        # With few groups the folds would have very unequal sizes, so each is then one fold.
        return self.assign_folds(self.test, _N_FOLDS if n_groups > _N_FOLDS**2 else n_groups)

    def assign_folds(self, rows: IntArray, n_folds: int) -> IntArray:
        """Return a fold for each of ``rows``: interleaved, or contiguous and in order of time."""
        groups = np.arange(len(rows)) if self.groups is None else pd.factorize(self.groups[rows])[0]
        if self.times is None:
            return np.asarray(groups % n_folds)
        start_times = np.full(groups.max() + 1, self.times.max())
        np.minimum.at(start_times, groups, self.times[rows])
        row_times = start_times[groups]
        return np.searchsorted(np.sort(row_times), row_times) * n_folds // len(rows)


def encode_row_labels(name: str, values: ArrayLike, n_rows: int, *, sort: bool) -> IntArray:
    """Return the index of each row's value among the distinct ones, by rank if ``sort``."""
    check_not_masked(name, values)
    if np.shape(values) != (n_rows,):
        raise ParameterError(
            f"{name} must have one value for each of the {n_rows:,} rows, got shape "
            f"{np.shape(values)}.",
            name,
        )
    series = pd.Series(values)
    if series.isna().any():
        index = series.isna().to_numpy().argmax()
        raise ParameterError(f"{name} has no value at index {index}. Remove that row.", name)
    if sort and isinstance(series.iloc[0], str):
        raise ParameterError(
            f"{name} must hold numbers or dates, got text such as {series.iloc[0]!r:.40}. "
            "Convert it with pandas.to_datetime.",
            name,
        )
    return np.asarray(pd.factorize(series, sort=sort)[0])


def merge_groups(first: IntArray | None, second: IntArray | None) -> IntArray | None:
    """Return the finest grouping that keeps the groups of both together."""
    if first is None or second is None:
        return second if first is None else first
    offset = first.max() + 1
    n_nodes = offset + second.max() + 1
    graph = sparse.coo_array((np.ones(len(first)), (first, second + offset)), (n_nodes, n_nodes))
    return np.asarray(connected_components(graph, directed=False)[1][first])


def split_holdout(
    y: GenericArray,
    task: str,
    test_size: float,
    rng: np.random.Generator,
    groups: IntArray | None = None,
    times: IntArray | None = None,
) -> Holdout:
    """Hold out a fraction of the groups, stratified by class, or else the latest rows.

    In a split by time, a late row whose group has a training row is in neither set.
    """
    if len(y) < MIN_ROWS:
        raise ValueError(f"There are {len(y)} rows, and a held-out score needs {MIN_ROWS}.")
    classes = None
    if task == "classification":
        classes, labels = pd.factorize(y, sort=True)
        if len(labels) < 2:
            raise ValueError(
                f"The target has one class, {labels.tolist()[0]!r}. Classifying needs two or more."
            )
    if times is None:
        test_mask = _select_at_random(len(y), classes, groups, test_size, rng)
        train_mask = ~test_mask
    else:
        train_mask = _select_earliest(times, test_size)
        test_mask = ~train_mask if groups is None else ~np.isin(groups, groups[train_mask])
    holdout = Holdout(task, y, np.flatnonzero(train_mask), np.flatnonzero(test_mask), groups, times)
    _check_sizes(holdout, test_size)
    if classes is not None and np.ptp(classes[train_mask]) == 0:
        raise ValueError(
            f"All {len(holdout.train):,} training rows are of class {y[train_mask].tolist()[0]!r}. "
            "Use a smaller test size, or do not split by time or by group."
        )
    return holdout


def _select_earliest(times: IntArray, test_size: float) -> BoolArray:
    """Return the training rows, up to the change of time that is closest to ``test_size``."""
    later_fractions = 1 - np.cumsum(np.bincount(times))[:-1] / len(times)
    last_time = np.abs(later_fractions - test_size).argmin() if len(later_fractions) else 0
    return np.asarray(times <= last_time)


def _select_at_random(
    n_rows: int,
    classes: IntArray | None,
    groups: IntArray | None,
    test_size: float,
    rng: np.random.Generator,
) -> BoolArray:
    n_groups = n_rows if groups is None else int(groups.max()) + 1
    order = rng.permutation(n_groups)
    selected_mask = np.diff(np.floor(test_size * np.arange(n_groups + 1))) > 0
    if classes is not None:
        strata = classes if groups is None else _find_rarest_classes(classes, groups)
        order = order[np.argsort(strata[order], kind="stable")]
        strata = strata[order]
        is_eligible = np.diff(strata, prepend=-1) == 0  # the first of each class is trained on
        selected_mask &= is_eligible
        if len(selected_strata := np.unique(strata[selected_mask])) == 1:
            # A score on one class would favor the constant model.
            selected_mask[np.flatnonzero(is_eligible & (strata != selected_strata))[:1]] = True
    test_mask = np.zeros(n_groups, bool)
    test_mask[order[selected_mask]] = True
    return test_mask if groups is None else test_mask[groups]


def _find_rarest_classes(classes: IntArray, groups: IntArray) -> IntArray:
    """Return for each group the rank, by frequency, of its rarest class."""
    ranks = np.bincount(classes).argsort(kind="stable").argsort()
    strata = np.full(groups.max() + 1, len(ranks))
    np.minimum.at(strata, groups, ranks[classes])
    return strata


def _check_sizes(holdout: Holdout, test_size: float) -> None:
    if min(len(holdout.train), len(holdout.test)) >= 2:
        return
    if holdout.times is not None:
        rule = "rows of the same time stay together"
        if holdout.groups is not None:
            rule += ", and a row whose group or copy is trained on is not held out"
    elif holdout.groups is not None:
        rule = f"each of the {holdout.groups.max() + 1:,} groups or sets of copies stays together"
    else:
        rule = "a class of one row is never held out"
    raise ValueError(
        f"A test size of {test_size:g} holds out {len(holdout.test)} of {len(holdout.y)} rows. The "
        f"training and test sets need at least 2 each, and {rule}."
    )
