"""The baselines of every comparison on a table, and the training rows that their budget allows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import issparse
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ketfit._core.arrays import IntArray
from ketfit._core.rng import create_rng
from ketfit.evaluation.baselines import Baseline
from ketfit.evaluation.baselines.table_models import (
    N_TUNING_FOLDS,
    GradientBoosting,
    KernelRidgeModel,
    TunedModel,
)
from ketfit.evaluation.supervised.trial import BaselineModel, FitResult, ModelSpec, Trial

_SUBSAMPLE_STREAM = 3
# Of the rows that a model reads, before it selects columns.
_MAX_STORED_VALUES = 2 * 10**7
# Of stored values * classes.
_LOGISTIC_BUDGET = 2 * 10**7
_MIN_BUDGET_ROWS = 1000


@dataclass(frozen=True)
class TableContext:
    """The split that a baseline is created for. Each family adds its quantum model."""

    trial: Trial

    @property
    def is_regression(self) -> bool:
        return self.trial.holdout.is_regression

    @property
    def seed(self) -> int:
        return self.trial.seed

    @property
    def n_train(self) -> int:
        return len(self.trial.y_train)

    @cached_property
    def n_classes(self) -> int:
        return 0 if self.is_regression else len(np.unique(self.trial.y_train))

    def sample_rows(self, size: int) -> IntArray:
        """Sample indices of training rows uniformly, and add a row of each class that is absent."""
        if size >= self.n_train:
            return np.arange(self.n_train)
        rng = create_rng(self.seed, _SUBSAMPLE_STREAM)
        rows = rng.choice(self.n_train, max(size, 2), replace=False)
        if not self.is_regression:
            labels = self.trial.y_train
            absent_rows = np.flatnonzero(~np.isin(labels, np.unique(labels[rows])))
            first_indices = np.unique(labels[absent_rows], return_index=True)[1]
            rows = np.append(rows, absent_rows[first_indices])
        return np.sort(rows)

    def assign_tuning_folds(self, rows: IntArray) -> IntArray:
        """Return a fold for each of the training rows ``rows``, with every group in one fold."""
        holdout = self.trial.holdout
        order = create_rng(self.seed, _SUBSAMPLE_STREAM, 1).permutation(len(rows))
        folds = np.empty(len(rows), np.intp)
        folds[order] = holdout.assign_folds(holdout.train[rows[order]], N_TUNING_FOLDS)
        return folds

    def describe_row_budget(self, rows: IntArray) -> Callable[[FitResult], list[str]]:
        """Return a ``describe`` that states the budget of a model which ``rows`` restricts."""
        limit = f"{len(rows):,} of {self.n_train:,} training rows"
        is_bounded = len(rows) < self.n_train
        return lambda result: [f"Budget of {result.score.model}: {limit}."] * is_bounded


def create_logistic(context: TableContext) -> ModelSpec:
    X = context.trial.X_train
    scaler = StandardScaler(with_mean=not issparse(X))
    scaler.set_output(transform="default")  # a data frame cannot hold sparse features
    n_outputs = context.n_classes if context.n_classes > 2 else 1
    max_rows = _LOGISTIC_BUDGET * context.n_train // max(X.size * n_outputs, 1)
    rows = context.sample_rows(max(max_rows, _MIN_BUDGET_ROWS))
    model = make_pipeline(scaler, LogisticRegression(max_iter=300))
    return ModelSpec(model, rows, context.describe_row_budget(rows), predicts_argmax=True)


def _create_tuned(context: TableContext, model_class: type[TunedModel]) -> ModelSpec:
    X = context.trial.X_train
    max_rows = min(
        model_class.get_max_rows(X.shape[1], context.n_classes),
        _MAX_STORED_VALUES * context.n_train // max(X.size, 1),
    )
    rows = context.sample_rows(max(max_rows, _MIN_BUDGET_ROWS))
    folds = context.assign_tuning_folds(rows)
    model = model_class(context.is_regression, folds, context.seed, len(context.trial.holdout.test))

    def describe_budget(result: FitResult) -> list[str]:
        n_columns = len(model.columns_)
        if len(rows) == context.n_train and n_columns == X.shape[1] and not model.is_reduced_:
            return []
        return [
            f"Budget of {result.score.model}: {len(rows):,} of {context.n_train:,} training rows, "
            f"{n_columns:,} of {X.shape[1]:,} features, {model.describe_search()}."
        ]

    return ModelSpec(model, rows, describe_budget, predicts_argmax=True)


TABLE_BASELINES: tuple[Baseline[TableContext, BaselineModel], ...] = (
    Baseline("gradient boosting", lambda context: _create_tuned(context, GradientBoosting)),
    Baseline("kernel ridge", lambda context: _create_tuned(context, KernelRidgeModel)),
)
