"""Linear regression and classification from a sample of the rows."""

from abc import abstractmethod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d
lazy import pandas as pd

from ketfit._core.argmax import compute_row_argmax
from ketfit._core.arrays import FloatArray, GenericArray, IntArray
from ketfit._core.estimator import (
    Columns,
    Estimator,
    PredictionRequest,
    build_prediction_columns,
    check_input_features,
)
from ketfit._core.parallel.threads import check_n_jobs, limit_threads, resolve_n_jobs
from ketfit._core.rng import RandomState, check_random_state, create_rng, resolve_seed
from ketfit._core.schema import Validator
from ketfit._core.validation import (
    as_finite,
    check_boolean,
    check_integer,
    check_not_masked,
    check_target_present,
)
from ketfit.sampling.core.access.sources import Source, StoredSource
from ketfit.sampling.core.access.vector import Query, SQVector
from ketfit.sampling.core.prediction import (
    compute_row_products,
    estimate_row_products,
    predict_class_indices,
)
from ketfit.sampling.core.solvers.dispatch import SolverSettings, solve_stored
from ketfit.sampling.core.solvers.problem import Problem
from ketfit.sampling.core.storage.statistics import MatrixStatistics
from ketfit.sampling.core.storage.stored_matrix import StoredMatrix
from ketfit.sampling.invariants import check_classifier, check_regressor
from ketfit.sampling.linear_algebra import warn_if_not_converged
from ketfit.sampling.matrix import MatrixLike, SQMatrix, as_stored_matrix, resolve_source

_FIT_STREAM = 0
_PREDICTION_STREAM = 1
_MAX_CLASSES = 2000


class SampledLinearModel(Estimator):
    """The parameters, the fit and the linear scores that both estimators share."""

    def __init__(
        self,
        *,
        rank: int | None = None,
        tol: float = 0.01,
        alpha: float = 0.0,
        fit_intercept: bool = True,
        standardize: bool | None = None,
        method: str = "refit",
        n_rows: int | None = None,
        n_columns: int | None = None,
        n_draws: int = 100_000,
        prediction_draws: int | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.rank = rank
        self.tol = tol
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.method = method
        self.n_rows = n_rows
        self.n_columns = n_columns
        self.n_draws = n_draws
        self.prediction_draws = prediction_draws
        self.n_jobs = n_jobs
        self.random_state = random_state

    def validate_parameters(self) -> None:
        self._build_settings()
        if self.prediction_draws is not None:
            check_integer("prediction_draws", self.prediction_draws, maximum=10**8)
        check_boolean("fit_intercept", self.fit_intercept)
        if self.standardize is not None:
            check_boolean("standardize", self.standardize)
        check_n_jobs(self.n_jobs)
        check_random_state(self.random_state)

    @abstractmethod
    def predict(self, X: MatrixLike) -> GenericArray: ...

    def predict_columns(self, request: PredictionRequest) -> Columns:
        return build_prediction_columns(self.predict(self._attach_feature_names(request.rows)))

    def _build_settings(self) -> SolverSettings:
        return SolverSettings(
            self.method, self.rank, self.tol, self.alpha, self.n_rows, self.n_columns, self.n_draws
        )

    def _fit_targets(
        self, X: MatrixLike, targets: Query, n_target_rows: int
    ) -> tuple[FloatArray, FloatArray]:
        """Set the attributes that both estimators have, and return coefficients and intercepts."""
        settings = self._build_settings()
        seed = resolve_seed(self.random_state)
        statistics = _require_stored(
            resolve_source(X, self.n_jobs, settings.should_sample)
        ).statistics
        n_rows, n_columns = statistics.matrix.shape
        if n_rows != n_target_rows:
            raise ValueError(
                f"X has {n_rows:,} rows and y has {n_target_rows:,}. Give one target for each row."
            )
        scales = self._compute_column_scales(statistics)
        standardize = self._should_standardize(scales[statistics.variance > 0])
        problem = Problem(
            statistics,
            targets,
            scale=scales if standardize else np.ones_like(scales),
            rank=self.rank,
            alpha=self.alpha,
            fit_intercept=bool(self.fit_intercept),
            n_threads=resolve_n_jobs(self.n_jobs),
        )
        fit = solve_stored(problem, settings, create_rng(seed, _FIT_STREAM))
        warn_if_not_converged(fit, stacklevel=4)
        check_input_features(self, X, n_columns, reset=True)
        self.solver_ = fit.solver
        self.n_rows_sampled_ = fit.n_rows
        self.excess_error_ = fit.excess_error
        self.converged_ = fit.converged
        self.center_ = problem.offset
        self.scale_ = scales
        self.seed_ = seed
        return np.ascontiguousarray(fit.coef.T), fit.intercept

    def _compute_column_scales(self, statistics: MatrixStatistics) -> FloatArray:
        """Return each column's standard deviation, or without an intercept its root mean square."""
        scales = np.sqrt(statistics.variance + (0 if self.fit_intercept else statistics.mean**2))
        return np.where(scales > 0, scales, np.maximum(np.abs(statistics.mean), 1.0))

    def _should_standardize(self, varying_scales: FloatArray) -> bool:
        if self.standardize is not None:
            return bool(self.standardize)
        if self.method == "glt":
            return True
        return bool(
            len(varying_scales) and varying_scales.max() > 10 * np.quantile(varying_scales, 0.25)
        )

    def _validate_features(self, X: MatrixLike) -> StoredMatrix:
        check_is_fitted(self, "coef_")
        self.validate_parameters()
        matrix = (
            _require_stored(X._source).matrix if isinstance(X, SQMatrix) else as_stored_matrix(X)
        )
        check_input_features(self, X, matrix.shape[1], reset=False)
        return matrix

    def _compute_scores(self, matrix: StoredMatrix) -> FloatArray:
        """Return X coef' + intercept, of shape (rows, targets)."""
        coef = self.coef_.reshape(-1, matrix.shape[1])
        if self.prediction_draws is None:
            with limit_threads(resolve_n_jobs(self.n_jobs)):
                scores = compute_row_products(matrix, coef)
            scores += self.intercept_
            return scores
        matrix.check_finite()
        products = [
            estimate_row_products(
                matrix,
                target_coef,
                self.center_,
                self.scale_,
                self.prediction_draws,
                create_rng(self.seed_, _PREDICTION_STREAM),
            )
            for target_coef in coef
        ]
        return np.asarray(np.column_stack(products) + self.intercept_ + coef @ self.center_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _require_stored(source: Source) -> StoredSource:
    if not isinstance(source, StoredSource):
        raise ValueError("Estimators need stored data. For callbacks, use ketfit.sampling.solve.")
    return source


class QuantumInspiredRegressor(RegressorMixin, SampledLinearModel):  # type: ignore[misc]
    """Minimize |X coef + intercept - y|² + alpha |coef|² from a weighted sample of the rows.

    ``X`` is an array, a memory map, a sparse matrix, a data frame, or an ``SQMatrix`` that is
    already built. Its columns need no centering or scaling. ``y`` may hold several targets,
    or be an ``SQVector``.

    Parameters
    ----------
    rank : int or None
        Keep only this many leading principal directions. None keeps all.
    tol : float
        The accepted excess error, (squared error) / (the exact solution's) - 1, for each target.
        Where the exact error is about zero, it bounds the error relative to the norm of y.
    alpha : float
        The ridge penalty, as in scikit-learn's ``Ridge``. GLT applies it after standardizing.
    fit_intercept : bool
    standardize : bool or None
        Whether ``rank``, and the choice among equally good solutions, refer to columns of unit
        variance. None does so for GLT, and if the largest standard deviation is over ten times
        their lower quartile.
    method : {"refit", "glt", "exact"}
        "refit" samples as many rows as ``tol`` needs, and solves exactly if that is as fast. "glt"
        is the algorithm of Gilyén, Lloyd and Tang: it always samples, and ignores ``tol``.
    n_rows, n_columns : int or None
        For GLT: the sketch's sample sizes. None is 10,000 if a dimension of X is at most
        200, and otherwise 500 or 20 times the rank.
    n_draws : int
        For GLT: the number of entries sampled to estimate the coefficients.
    prediction_draws : int or None
        Predict by sampled inner products with this sample size. None predicts exactly.
    n_jobs : int or None
        Threads. None uses every core, within any limit set on BLAS.
    random_state : int, Generator or None

    Attributes
    ----------
    coef_ : array of shape (features,) or (targets, features)
    intercept_ : float, or array of shape (targets,)
    solver_ : {"refit", "glt", "exact"}
        The method that was used.
    n_rows_sampled_ : int
        The number of distinct rows that were fitted.
    excess_error_ : float or None
        An estimated bound on the excess error, which holds with probability about 0.99. It is 0
        after an exact solve, and None for GLT.
    converged_ : bool
    center_, scale_ : arrays of shape (features,)
        The columns' means and standard deviations, which sampled predictions use.
    seed_ : int

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100_000, 3))
    >>> y = X @ [1.0, 2.0, 3.0] + rng.normal(size=100_000)
    >>> model = QuantumInspiredRegressor(tol=0.01, random_state=0).fit(X, y)
    >>> model.solver_, model.n_rows_sampled_ < 5000, model.coef_.round().tolist()
    ('refit', True, [1.0, 2.0, 3.0])
    """

    def fit(self, X: MatrixLike, y: ArrayLike | SQVector) -> Self:
        """``X`` is dense, sparse or memory-mapped, and ``y`` is (rows,) or (rows, targets)."""
        self.validate_parameters()
        check_target_present(y)
        targets = y if isinstance(y, SQVector) else as_finite("y", y)
        if len(targets.shape) not in (1, 2) or targets.shape[1:] == (0,):
            raise ValueError(f"y must have shape (rows,) or (rows, targets), got {targets.shape}.")
        query = targets.query if isinstance(targets, SQVector) else targets.__getitem__
        coef, intercept = self._fit_targets(
            X, lambda rows: query(rows).reshape(len(rows), -1), len(targets)
        )
        is_single_target = len(targets.shape) == 1
        self.coef_ = coef[0] if is_single_target else coef
        self.intercept_ = intercept[0] if is_single_target else intercept
        return self

    def predict(self, X: MatrixLike) -> FloatArray:
        """Return one value, or one row of values, for each row of ``X``."""
        scores = self._compute_scores(self._validate_features(X))
        return scores[:, 0] if self.coef_.ndim == 1 else scores

    def _validate_state(self, state: Validator) -> None:
        check_regressor(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class QuantumInspiredClassifier(ClassifierMixin, SampledLinearModel):  # type: ignore[misc]
    """A least-squares classifier: regress +1 for a class and -1 for the rest, from a sample.

    The parameters and attributes are those of ``QuantumInspiredRegressor``, and ``tol`` refers to
    the squared error on those targets. As in scikit-learn, ``classes_`` is sorted, and with two
    classes ``coef_`` has one row, which is positive towards ``classes_[1]``.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100_000, 2))
    >>> labels = np.where(X[:, 0] > 0, "up", "down")
    >>> model = QuantumInspiredClassifier(random_state=0).fit(X, labels)
    >>> model.predict([[2.0, 0.0], [-2.0, 0.0]]).tolist()
    ['up', 'down']
    """

    def fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """``X`` is dense, sparse or memory-mapped, and ``y`` holds one label per row."""
        self.validate_parameters()
        check_target_present(y)
        check_not_masked("y", y)
        labels = column_or_1d(y, warn=True)
        classes = find_classes(labels)
        positive_classes = classes[1:] if len(classes) == 2 else classes
        self.coef_, self.intercept_ = self._fit_targets(
            X, lambda rows: np.where(labels[rows, None] == positive_classes, 1.0, -1.0), len(labels)
        )
        self.classes_ = classes
        return self

    def decision_function(self, X: MatrixLike) -> FloatArray:
        """Return a score per class, or for two classes one that is positive for ``classes_[1]``."""
        scores = self._compute_scores(self._validate_features(X))
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: MatrixLike) -> GenericArray:
        """Return the class with the highest score for each row of ``X``."""
        matrix = self._validate_features(X)
        n_scores = len(self.coef_)
        class_indices: IntArray
        if n_scores == 1:
            class_indices = (self._compute_scores(matrix)[:, 0] > 0).view(np.uint8)
        elif self.prediction_draws is not None:
            class_indices = compute_row_argmax(self._compute_scores(matrix))
        else:
            with limit_threads(resolve_n_jobs(self.n_jobs)):
                class_indices = predict_class_indices(matrix, self.coef_, self.intercept_)
        return np.asarray(self.classes_.take(class_indices))

    def _validate_state(self, state: Validator) -> None:
        check_classifier(state)


def find_classes(labels: GenericArray) -> GenericArray:
    """Return the sorted distinct labels, and reject those that are not valid classes."""
    # Hashing finds a few labels among millions many times faster than sorting does.
    find_unique = np.unique if labels.dtype.kind in "US" else pd.unique
    classes = np.asarray(find_unique(labels), labels.dtype)
    if pd.isna(classes).any() or (classes.dtype.kind == "f" and np.isinf(classes).any()):
        raise ValueError("y contains NaN, infinity or a missing label. Remove those rows first.")
    if any(
        isinstance(label, float) and label % 1 for label in classes[: 2 * _MAX_CLASSES].tolist()
    ):
        raise ValueError(
            "Unknown label type: y is continuous. Use QuantumInspiredRegressor, or make the "
            "labels integers or strings."
        )
    if len(classes) < 2:
        description = f"one class, {classes.tolist()[0]!r}" if len(classes) else "no labels"
        raise ValueError(f"y has {description}. A classifier needs rows of at least two classes.")
    if len(classes) > _MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes, and the limit is {_MAX_CLASSES:,}. "
            "For a quantity, use QuantumInspiredRegressor."
        )
    try:
        return np.sort(classes)
    except TypeError:
        raise ValueError("y mixes labels of several types. Make them all strings.") from None
