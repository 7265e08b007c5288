"""The classical models that a quantum network is compared with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import PredefinedSplit
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ketfit.evaluation.baselines import Baseline
from ketfit.evaluation.baselines.tables import TABLE_BASELINES, TableContext, create_logistic
from ketfit.evaluation.supervised.trial import BaselineModel, ModelSpec

# By task, the network without its activation.
LINEAR_MODEL_NAMES = {"regression": "ridge regression", "classification": "logistic regression"}

# With fewer rows, the validation set of early stopping is too small.
_MIN_EARLY_STOPPING_ROWS = 100
# With more rows, training to convergence is slow and no better than early stopping.
_MAX_CONVERGENCE_ROWS = 20_000
_MAX_MLP_ROWS = 50_000
# Of rows * columns, for ridge regression.
_MAX_RIDGE_VALUES = 10**7
_RIDGE_ALPHAS = np.logspace(-6, 4, 11)


@dataclass(frozen=True)
class BaselineContext(TableContext):
    """The split, and the quantum network's hidden layers."""

    hidden_layer_sizes: Sequence[int]


def _add_standardization(context: BaselineContext, model: BaseEstimator) -> BaseEstimator:
    """Standardize the inputs and any regression targets, as the quantum network does."""
    pipeline = make_pipeline(StandardScaler(), model)
    if context.is_regression:
        return TransformedTargetRegressor(pipeline, transformer=StandardScaler())
    return pipeline


def _create_mlp(context: BaselineContext, early_stopping: bool) -> ModelSpec:
    model = (MLPRegressor if context.is_regression else MLPClassifier)(
        hidden_layer_sizes=context.hidden_layer_sizes,
        # On standardized data, ten times the default rate converges sooner and scores as well.
        learning_rate_init=0.01,
        max_iter=1000,
        early_stopping=early_stopping,
        random_state=context.seed % 2**32,
    )
    rows = context.sample_rows(_MAX_MLP_ROWS)
    return ModelSpec(_add_standardization(context, model), rows, context.describe_row_budget(rows))


def _create_ridge(context: BaselineContext) -> ModelSpec:
    n_columns = context.trial.X_train.shape[1]
    rows = context.sample_rows(max(_MAX_RIDGE_VALUES // n_columns, 20 * n_columns))
    splitter = None  # leave-one-out, which a row's group or neighbors in time would inform
    if context.trial.holdout.groups is not None or context.trial.holdout.times is not None:
        folds = context.assign_tuning_folds(rows)
        splitter = PredefinedSplit(folds) if np.ptp(folds) else None
    scoring = splitter and "neg_mean_squared_error"
    model = _add_standardization(context, RidgeCV(_RIDGE_ALPHAS, scoring=scoring, cv=splitter))
    return ModelSpec(model, rows, context.describe_row_budget(rows))


def _can_stop_early(context: BaselineContext) -> bool:
    n_rows = context.n_train
    if n_rows < _MIN_EARLY_STOPPING_ROWS:
        return False
    if context.is_regression:
        return True
    # The validation set is a stratified tenth of the rows.
    class_counts = np.unique(
        context.trial.y_train[context.sample_rows(_MAX_MLP_ROWS)], return_counts=True
    )[1]
    return int(class_counts.min()) >= 2 and n_rows >= 10 * len(class_counts)


def _should_train_to_convergence(context: BaselineContext) -> bool:
    return context.n_train <= _MAX_CONVERGENCE_ROWS or not _can_stop_early(context)


BASELINES: tuple[Baseline[BaselineContext, BaselineModel], ...] = (
    Baseline(
        "scikit-learn MLP", partial(_create_mlp, early_stopping=False), _should_train_to_convergence
    ),
    Baseline(
        "scikit-learn MLP, stopped early",
        partial(_create_mlp, early_stopping=True),
        _can_stop_early,
    ),
    Baseline(
        LINEAR_MODEL_NAMES["regression"], _create_ridge, lambda context: context.is_regression
    ),
    Baseline(
        LINEAR_MODEL_NAMES["classification"],
        create_logistic,
        lambda context: not context.is_regression,
    ),
    *TABLE_BASELINES,
)
