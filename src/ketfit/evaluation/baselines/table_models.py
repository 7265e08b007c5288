"""scikit-learn's gradient boosting and kernel ridge, tuned on folds of the training rows."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_selection import f_classif, f_regression
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.metaestimators import available_if
from threadpoolctl import ThreadpoolController

from ketfit._core.arrays import FloatArray, GenericArray, IntArray
from ketfit._core.parallel.threads import limit_threads, map_threads, resolve_n_jobs
from ketfit.evaluation.supervised.copies import Matrix
from ketfit.evaluation.supervised.features import as_dense

N_TUNING_FOLDS = 4

_PREDICTION_ROWS = 4096
_MAX_BLOCK_VALUES = 2**22


@cache
def _find_openmp_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _limit_openmp() -> AbstractContextManager[object]:
    """Run OpenMP on the calling thread alone. Its spinning threads stall on a busy machine."""
    limit: AbstractContextManager[object] = _find_openmp_libraries().limit(limits=1)
    return limit


class TunedModel(BaseEstimator, ABC):  # type: ignore[misc]
    """A regressor or classifier that selects its settings on ``folds``, one index per row.

    Of more than ``max_columns`` columns it keeps those with the highest F statistic. It fits on one
    thread, so that no result depends on their number. It will predict ``n_test`` rows.

    Attributes
    ----------
    is_reduced_ : bool
        Whether the size of the data restricted the search or the model.
    """

    max_columns: ClassVar[int]

    def __init__(self, is_regression: bool, folds: IntArray, seed: int, n_test: int = 1) -> None:
        self.is_regression = is_regression
        self.folds = folds
        self.seed = seed
        self.n_test = n_test

    @classmethod
    @abstractmethod
    def get_max_rows(cls, n_columns: int, n_classes: int) -> int: ...

    @abstractmethod
    def describe_search(self) -> str: ...

    def fit(self, X: Matrix, y: GenericArray) -> Self:
        if not self.is_regression:
            self.classes_, y = np.unique(y, return_inverse=True)
        with limit_threads(1), _limit_openmp(), config_context(transform_output="default"):
            self.columns_ = self._select_columns(X, y)
            self._fit_dense(self._take_columns(X), y)
        return self

    def predict(self, X: Matrix) -> GenericArray:
        outputs = self._compute_outputs(X)
        return outputs[:, 0] if self.is_regression else self.classes_[outputs.argmax(axis=1)]

    @abstractmethod
    def _fit_dense(self, X: FloatArray, y: GenericArray) -> None:
        """Tune and fit. ``y`` holds numbers or class indices."""

    @abstractmethod
    def _compute_block(self, X: FloatArray) -> FloatArray:
        """Return the prediction as one column, or a score for each class."""

    def _compute_outputs(self, X: Matrix) -> FloatArray:
        values_per_row = max(1, X.size // X.shape[0])
        n_rows = max(1, min(_PREDICTION_ROWS, _MAX_BLOCK_VALUES // values_per_row))

        def compute_block(start: int) -> FloatArray:
            with _limit_openmp():
                return self._compute_block(self._take_columns(X[start : start + n_rows]))

        starts = range(0, X.shape[0], n_rows)
        return np.concatenate(map_threads(compute_block, starts, resolve_n_jobs(None)))

    def _select_columns(self, X: Matrix, y: GenericArray) -> IntArray:
        if X.shape[1] <= self.max_columns:
            return np.arange(X.shape[1])
        with np.errstate(divide="ignore", invalid="ignore"):
            statistics = (f_regression if self.is_regression else f_classif)(X, y)[0]
        return np.sort(np.argsort(-np.nan_to_num(statistics), kind="stable")[: self.max_columns])

    def _take_columns(self, X: Matrix) -> FloatArray:
        return as_dense(X if len(self.columns_) == X.shape[1] else X[:, self.columns_])


class GradientBoosting(TunedModel):
    """Histogram gradient boosting. The last fold selects the size and the number of the trees."""

    max_columns = 256

    _LEAF_COUNTS = (31, 4)
    _MAX_ROUNDS = 300
    _MAX_TREES = 1500
    # Of trees * test rows. With the depth, it bounds the time of prediction.
    _MAX_TREE_EVALUATIONS = 3 * 10**7
    _MAX_DEPTH = 8
    # With more, one tree size is tried, and the model of early stopping is not fitted again.
    _MAX_SEARCH_VALUES = 10**6
    _MAX_SEARCH_ROWS = 20_000

    @classmethod
    def get_max_rows(cls, n_columns: int, n_classes: int) -> int:
        n_trees_per_round = min(n_classes, 10) if n_classes > 2 else 1
        return min(
            100_000, 4 * 10**6 // (max(min(n_columns, cls.max_columns), 20) * n_trees_per_round)
        )

    def describe_search(self) -> str:
        return f"{self.n_candidates_} tree size(s), up to {self.max_rounds_} rounds"

    @available_if(lambda self: not self.is_regression)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Matrix) -> FloatArray:
        return self._compute_outputs(X)

    def _fit_dense(self, X: FloatArray, y: GenericArray) -> None:
        validation_mask = self.folds == self.folds.max()
        if self.is_regression:  # the tolerance of early stopping is absolute
            self.offset_ = y.mean()
            self.scale_ = y.std() or 1.0
            y = (y - self.offset_) / self.scale_
        else:
            validation_mask[np.unique(y, return_index=True)[1]] = False  # fit every class
        is_large = len(y) > self._MAX_SEARCH_ROWS or X.size > self._MAX_SEARCH_VALUES
        candidates = self._create_candidates(*X.shape)[: 1 if is_large else None]
        self.n_candidates_ = len(candidates)
        self.is_reduced_ = is_large or self.max_rounds_ < self._MAX_ROUNDS
        if not 0 < validation_mask.sum() < len(y) - 1:
            self.model_ = candidates[0].set_params(early_stopping=False).fit(X, y)
            return
        validation = {"X_val": X[validation_mask], "y_val": y[validation_mask]}
        for candidate in candidates:
            candidate.fit(X[~validation_mask], y[~validation_mask], **validation)
        self.model_ = max(candidates, key=lambda model: model.validation_score_.max())
        if not is_large:
            n_rounds = max(1, int(self.model_.validation_score_.argmax()))
            self.model_ = clone(self.model_).set_params(max_iter=n_rounds, early_stopping=False)
            self.model_.fit(X, y)

    def _create_candidates(self, n_rows: int, n_columns: int) -> list[Any]:
        n_outputs = 1 if self.is_regression else len(self.classes_)
        max_trees = min(self._MAX_TREES, self._MAX_TREE_EVALUATIONS // self.n_test)
        self.max_rounds_ = max(10, min(self._MAX_ROUNDS, max_trees // n_outputs))
        learning_rate = min(0.25, 0.1 * self._MAX_ROUNDS / self.max_rounds_)
        model_class = (
            HistGradientBoostingRegressor if self.is_regression else HistGradientBoostingClassifier
        )
        return [
            model_class(
                learning_rate=learning_rate if n_leaves > 4 else 0.25,
                max_iter=self.max_rounds_,
                max_leaf_nodes=n_leaves,
                max_depth=self._MAX_DEPTH,
                max_bins=255 if n_columns <= 100 else 63,
                min_samples_leaf=max(2, min(20, n_rows // 20)),
                l2_regularization=1.0,
                early_stopping=True,
                tol=0.3 / n_rows,  # a smaller gain is within the noise of the validation rows
                random_state=self.seed % 2**32,
            )
            for n_leaves in self._LEAF_COUNTS
        ]

    def _compute_block(self, X: FloatArray) -> FloatArray:
        if self.is_regression:
            return np.asarray(self.model_.predict(X)[:, None] * self.scale_ + self.offset_)
        return np.asarray(self.model_.predict_proba(X))


class KernelRidgeModel(TunedModel):
    """Ridge regression with a Gaussian kernel, on the target or on each class's indicator.

    Cross-validation selects the width and the penalty. Large tables use Nystroem's approximation.
    """

    max_columns = 1024

    # In units of one over the total variance of the features.
    _GAMMAS = (0.03, 0.2, 1.0, 4.0)
    _ALPHAS = np.logspace(-6, 2, 9)
    _MAX_EXACT_ROWS = 2000
    _MAX_TUNING_ROWS = 4000
    _N_LANDMARKS = 500

    @classmethod
    def get_max_rows(cls, n_columns: int, n_classes: int) -> int:
        return min(20_000, 10**7 // min(n_columns, cls.max_columns))

    def describe_search(self) -> str:
        search = f"{len(self._GAMMAS) * len(self._ALPHAS)} settings"
        return f"{search}, {self._N_LANDMARKS} landmarks" if self.is_reduced_ else search

    @available_if(lambda self: not self.is_regression)  # type: ignore[untyped-decorator]
    def decision_function(self, X: Matrix) -> FloatArray:
        return self._compute_outputs(X)

    def _fit_dense(self, X: FloatArray, y: GenericArray) -> None:
        # Standardizing the indicator of a rare category would put its rows far from all others.
        is_indicator = ((X == 0) | (X == 1)).all(axis=0)
        self.center_ = X.mean(axis=0)
        self.scale_ = np.where(is_indicator | (np.ptp(X, axis=0) == 0), 1.0, X.std(axis=0))
        X = (X - self.center_) / self.scale_
        targets = y[:, None] if self.is_regression else np.eye(len(self.classes_))[y]
        self.offset_ = targets.mean(axis=0)
        targets = targets - self.offset_
        rows = slice(None, None, -(-len(X) // self._MAX_TUNING_ROWS))
        gammas = np.array(self._GAMMAS) / (X.var(axis=0).sum() or 1.0)
        errors = [
            self._cross_validate(X[rows], targets[rows], self.folds[rows], gamma)
            for gamma in gammas
        ]
        gamma_index, alpha_index = np.unravel_index(np.argmin(errors), np.shape(errors))
        self.gamma_ = gammas[gamma_index]
        self.alpha_ = self._ALPHAS[alpha_index]
        self.is_reduced_ = len(X) > self._MAX_EXACT_ROWS
        if self.is_reduced_:
            mapping = self._create_mapping(self.gamma_, self._N_LANDMARKS)
            ridge = Ridge(self.alpha_, fit_intercept=False).fit(mapping.fit_transform(X), targets)
            self.landmarks_ = mapping.components_
            self.dual_coef_ = mapping.normalization_.T @ np.atleast_2d(ridge.coef_).T
        else:
            model = KernelRidge(self.alpha_, kernel="rbf", gamma=self.gamma_).fit(X, targets)
            self.landmarks_ = X
            self.dual_coef_ = model.dual_coef_

    def _create_mapping(self, gamma: float, n_landmarks: int) -> Nystroem:
        return Nystroem(gamma=gamma, n_components=n_landmarks, random_state=self.seed % 2**32)

    def _cross_validate(
        self, X: FloatArray, targets: FloatArray, folds: IntArray, gamma: float
    ) -> FloatArray:
        """Return the squared error at each penalty, from one eigendecomposition per fold."""
        is_exact = len(X) <= 250
        if is_exact:
            kernel = rbf_kernel(X, gamma=gamma)
        else:
            features = self._create_mapping(gamma, min(300, 100 + len(X) // 10)).fit_transform(X)
        errors = np.zeros(len(self._ALPHAS))
        for fold in np.unique(folds):
            mask = folds == fold
            if is_exact:
                gram = kernel[np.ix_(~mask, ~mask)]
                design = kernel[np.ix_(mask, ~mask)]
                moments = targets[~mask]
            else:
                fitted_features = features[~mask]
                gram = fitted_features.T @ fitted_features
                design = features[mask]
                moments = fitted_features.T @ targets[~mask]
            eigenvalues, basis = np.linalg.eigh(gram)
            design = design @ basis
            moments = basis.T @ moments
            for index, alpha in enumerate(self._ALPHAS):
                residuals = design @ (moments / (eigenvalues + alpha)[:, None]) - targets[mask]
                errors[index] += np.sum(residuals**2)
        return errors

    def _compute_block(self, X: FloatArray) -> FloatArray:
        kernel = rbf_kernel((X - self.center_) / self.scale_, self.landmarks_, gamma=self.gamma_)
        return np.asarray(kernel @ self.dual_coef_ + self.offset_)
