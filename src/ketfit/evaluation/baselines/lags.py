"""Regression on lagged values, in closed loop: kernel ridge, or any scikit-learn regressor.

A window is the latest values of every column, newest first, with shape (rows, width, columns).
Its last columns are the covariates, each of the step after its row.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from operator import add
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import lapack
from sklearn.base import BaseEstimator, clone
from sklearn.utils import gen_batches

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.evaluation.baselines.periods import ColumnSeasons, list_periods
from ketfit.evaluation.baselines.power_transform import PowerTransform, list_power_transforms

# The numbers of latest steps that are fitted.
MAX_KERNEL_STEPS = 3000
MAX_REGRESSOR_STEPS = 20_000

# The search runs on the first number of steps, and resumes from its result on the second.
_SEARCH_STEPS = (400, 1000)
_LAG_COUNTS = (1, 2, 3, 5, 7, 10, 14, 20, 30)
_REGRESSOR_LAG_COUNTS = (3, 10, 24)
# The kernel is exp(-gamma * the mean squared difference of the standardized lags).
_GAMMAS = 3.0 ** np.arange(-6, 4)
_PENALTIES = 10.0 ** np.arange(-10, 2.5)
_MAX_CROSS_LAGS = 5
_PREDICTION_BATCH_SIZE = 1024
_CACHED_PROBLEMS = 8


class _Regressor(Protocol):
    def predict(self, design: FloatArray, /) -> FloatArray: ...


class _Inputs(NamedTuple):
    """Which regressors predict one column. With ``difference`` d > 0, all are y[t] - y[t - d]."""

    column: int
    n_columns: int  # of the series, without the covariates
    transform: PowerTransform
    difference: int
    n_lags: int
    season: int  # adds the lags at this season and one step before, unless it is 1
    uses_other_columns: bool
    # 0 omits the covariates, 1 adds the target's, and 2 also those of the value that it follows.
    n_covariate_steps: int

    @property
    def lags(self) -> IntArray:
        seasonal_lags = [self.season - 1, self.season] if self.season > 1 else []
        return np.array(sorted({*range(self.n_lags), *seasonal_lags}))

    @property
    def width(self) -> int:
        n_rows = max(self.n_lags, self.season + 1 if self.season > 1 else 1) + self.difference
        return max(n_rows, self.n_covariate_steps)

    def select_covariates(self, windows: FloatArray) -> FloatArray:
        lags = [0, max(self.difference, 1)][: self.n_covariate_steps]
        return windows[:, lags, self.n_columns :].reshape(len(windows), -1)

    def build_design(self, windows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the regressors, and the transformed value that the prediction is added to."""
        values = windows[..., self.column]
        design = self.transform.apply(values[:, self.lags])
        base: FloatArray = np.zeros(len(windows))
        if self.difference:
            design -= self.transform.apply(values[:, self.lags + self.difference])
            base = self.transform.apply(values[:, self.difference - 1])
        if self.uses_other_columns:
            lags = np.arange(min(self.n_lags, _MAX_CROSS_LAGS))
            others = windows[:, lags, : self.n_columns]
            if self.difference:
                others -= windows[:, lags + self.difference, : self.n_columns]
            others = np.delete(others, self.column, axis=2).reshape(len(windows), -1)
            design = np.hstack([design, others])
        return design, base


class _Problem:
    """The standardized regression problem of the latest ``max_rows`` steps of ``train``."""

    def __init__(self, inputs: _Inputs, train: FloatArray, max_rows: int) -> None:
        self.inputs = inputs
        train = train[-max_rows - inputs.width :]
        windows = _build_windows(train[:-1], inputs.width)
        design, self.base = inputs.build_design(windows)
        self.actual = train[inputs.width :, inputs.column]
        rows = np.column_stack([design, inputs.transform.apply(self.actual) - self.base])
        # Dividing by the magnitude before squaring avoids overflow and underflow at any scale.
        magnitudes = np.abs(rows).max(axis=0) + np.finfo(float).tiny
        self._centers = rows.mean(axis=0)
        self._scales = magnitudes * np.maximum((rows / magnitudes).std(axis=0), 1e-9)
        rows = (rows - self._centers) / self._scales
        self.design = np.hstack([rows[:, :-1], inputs.select_covariates(windows)])
        self.targets = rows[:, -1]

    def restore_values(self, predictions: FloatArray, base: FloatArray) -> FloatArray:
        changes = self._centers[-1] + self._scales[-1] * predictions
        return self.inputs.transform.invert(base + changes)

    def predict_next(self, regressor: _Regressor, windows: FloatArray) -> FloatArray:
        design, base = self.inputs.build_design(windows)
        design = (design - self._centers[:-1]) / self._scales[:-1]
        design = np.hstack([design, self.inputs.select_covariates(windows)])
        return self.restore_values(np.ravel(regressor.predict(design)), base)

    def compute_error(self, predictions: FloatArray) -> float:
        """Return the MAE in the data's units of predictions of the last targets."""
        rows = slice(-len(predictions), None)
        errors = self.restore_values(predictions, self.base[rows]) - self.actual[rows]
        error = float(np.abs(errors).sum()) / len(errors)
        return math.inf if math.isnan(error) else error


@dataclass(frozen=True)
class LagForecaster:
    """One fitted regressor per column, whose predictions are fed back."""

    train: FloatArray
    exog: FloatArray | None
    models: list[tuple[_Problem, _Regressor]]

    def backtest(self, new_values: FloatArray, horizon: int, origins: IntArray) -> FloatArray:
        width = max(problem.inputs.width for problem, _ in self.models)
        # Only the covariates of the rows after an origin are used.
        padding = np.zeros((horizon - 1, len(self.models)))
        values = np.vstack([self.train, new_values[: origins[-1]], padding])
        rows = _append_covariates(values, self.exog)[len(self.train) - width :]
        all_windows = _build_windows(rows, width)
        forecasts = np.empty((len(origins), horizon, len(self.models)))
        for batch in gen_batches(len(origins), _PREDICTION_BATCH_SIZE):
            windows = all_windows[origins[batch]]
            for step in range(horizon):
                if step:
                    newest = rows[origins[batch] + width - 1 + step]
                    newest[:, : len(self.models)] = forecasts[batch, step - 1]
                    windows = np.concatenate([newest[:, None], windows[:, :-1]], axis=1)
                for column, (problem, regressor) in enumerate(self.models):
                    forecasts[batch, step, column] = problem.predict_next(regressor, windows)
        return forecasts


class KernelRegressor:
    """Ridge regression with the kernel exp(-gamma * mean squared difference).

    scikit-learn's validation would take most of a closed loop's time on a short series.
    """

    def __init__(
        self, design: FloatArray, targets: FloatArray, gamma: float, penalty: float
    ) -> None:
        self._design = design
        self._gamma = gamma
        gram = self._compute_kernel(design)
        gram.flat[:: len(gram) + 1] += penalty
        _, self._dual_coef, status = lapack.dposv(gram.T, targets, lower=True)
        if status:  # rounding errors exceed the penalty
            self._dual_coef = np.linalg.lstsq(gram, targets)[0]

    def predict(self, design: FloatArray) -> FloatArray:
        return np.asarray(self._compute_kernel(design) @ self._dual_coef)

    def _compute_kernel(self, design: FloatArray) -> FloatArray:
        exponents = _compute_distances(design, self._design)
        exponents *= -self._gamma
        return np.exp(exponents, out=exponents)


def fit_kernel_ridge(
    train: FloatArray, seasons: ColumnSeasons, exog: FloatArray | None = None
) -> LagForecaster:
    """Fit a Gaussian kernel ridge regression for each column of ``train`` (steps, columns).

    The lags, the differencing, a power transform, the kernel's width and the penalty minimize the
    one-step MAE on the later training steps, each predicted from the steps before it.
    """
    rows = _append_covariates(train, exog)
    models: list[tuple[_Problem, _Regressor]] = []
    for column, season in enumerate(seasons):
        search = _KernelSearch(rows, column, len(seasons), list_periods(season))
        inputs, gamma, penalty = search.select_parameters()
        problem = _Problem(inputs, rows, MAX_KERNEL_STEPS)
        models.append((problem, KernelRegressor(problem.design, problem.targets, gamma, penalty)))
    return LagForecaster(train, exog, models)


def fit_lag_regressor(
    regressor: BaseEstimator,
    train: FloatArray,
    seasons: ColumnSeasons,
    exog: FloatArray | None = None,
) -> LagForecaster:
    """Fit clones of ``regressor`` on the lags and differencing that suit the last quarter best."""
    n_validation = min(len(train), MAX_REGRESSOR_STEPS) // 4
    rows = _append_covariates(train, exog)

    def compute_error(inputs: _Inputs) -> float:
        problem = _Problem(inputs, rows, MAX_REGRESSOR_STEPS)
        model = clone(regressor, safe=False)
        model.fit(problem.design[:-n_validation], problem.targets[:-n_validation])
        return problem.compute_error(np.ravel(model.predict(problem.design[-n_validation:])))

    models = []
    for column, season in enumerate(seasons):
        identity = list_power_transforms(train[:, column])[0]
        periods = [period for period in list_periods(season) if 3 * period <= len(train)] or [1]
        candidates = [
            _Inputs(column, len(seasons), identity, *settings, len(seasons) > 1, 2)
            for settings in itertools.product((0, 1), _REGRESSOR_LAG_COUNTS, periods)
        ]
        candidates = [inputs for inputs in candidates if 2 * inputs.width <= len(train)]
        problem = _Problem(min(candidates, key=compute_error), rows, MAX_REGRESSOR_STEPS)
        model = clone(regressor, safe=False)
        model.fit(problem.design, problem.targets)
        models.append((problem, model))
    return LagForecaster(train, exog, models)


def compute_rolling_errors(gram: FloatArray, targets: FloatArray, penalty: float) -> FloatArray:
    """Return each target's error under a kernel ridge regression on the rows before it.

    With gram + penalty I = L L', those errors are diag(L) L^-1 targets.
    """
    regularized = gram.copy()
    regularized.flat[:: len(gram) + 1] += penalty
    factor, status = lapack.dpotrf(regularized.T, lower=True, clean=False, overwrite_a=True)
    if status:
        return np.full(len(targets), np.nan)
    whitened = lapack.dtrtrs(factor, targets, lower=True)[0]
    return np.asarray(factor.diagonal() * whitened)


class _KernelSearch:
    """A local search on a grid, from one start for each differencing. A point is its indices."""

    def __init__(
        self, train: FloatArray, column: int, n_columns: int, periods: Sequence[int]
    ) -> None:
        self._train = train
        self._column = column
        self._n_columns = n_columns
        seasons = sorted({1, *periods})
        self._axes: tuple[Sequence[Any], ...] = (
            list_power_transforms(train[:, column]),
            [0, *seasons],
            _LAG_COUNTS,
            seasons,
            [False, True][: min(2, n_columns)],
            [2, 1, 0] if train.shape[1] > n_columns else [0],
            _GAMMAS.tolist(),
            _PENALTIES.tolist(),
        )

    def select_parameters(self) -> tuple[_Inputs, float, float]:
        """Return the inputs, gamma and the penalty."""
        starts: list[tuple[int, ...]] = [
            (0, difference, n_lags, 0, 0, covariates, 4, 8)
            for difference in range(len(self._axes[1]))
            for n_lags in (0, 4)
            for covariates in sorted({0, len(self._axes[5]) - 1})
        ]
        for max_rows in _SEARCH_STEPS:
            # Most moves change only gamma or the penalty, and return to the same few inputs.
            build_problem = lru_cache(_CACHED_PROBLEMS)(partial(self._build_problem, max_rows))
            compute_error = cache(partial(self._compute_error, max_rows, build_problem))
            ends = [self._descend(point, compute_error) for point in starts]
            starts = [min(ends, key=compute_error)]
            if len(self._train) <= max_rows:
                break
        return self._decode_point(starts[0])

    def _descend(
        self, point: tuple[int, ...], compute_error: Callable[[tuple[int, ...]], float]
    ) -> tuple[int, ...]:
        moves = [move.tolist() for move in self._iterate_moves()]
        start = None
        while point != start:
            start = point
            for move in moves:
                moved = tuple(map(add, point, move, strict=True))
                while compute_error(moved) < compute_error(point):
                    point = moved
                    moved = tuple(map(add, point, move, strict=True))
        return point

    def _iterate_moves(self) -> Iterator[IntArray]:
        *others, gamma, penalty = np.eye(len(self._axes), dtype=int)
        del others[1]  # the differencing stays that of the start
        # A wider kernel needs a smaller penalty, so the two also move together.
        for move in (penalty, gamma, gamma + penalty, *others):
            yield from (move, -move)

    def _decode_point(self, point: tuple[int, ...]) -> tuple[_Inputs, float, float]:
        *settings, gamma, penalty = (axis[i] for axis, i in zip(self._axes, point, strict=True))
        return _Inputs(self._column, self._n_columns, *settings), gamma, penalty

    def _build_problem(self, max_rows: int, inputs: _Inputs) -> tuple[_Problem, FloatArray]:
        problem = _Problem(inputs, self._train, max_rows)
        return problem, _compute_distances(problem.design, problem.design)

    def _compute_error(
        self,
        max_rows: int,
        build_problem: Callable[[_Inputs], tuple[_Problem, FloatArray]],
        point: tuple[int, ...],
    ) -> float:
        if not all(0 <= i < len(axis) for axis, i in zip(self._axes, point, strict=True)):
            return math.inf
        inputs, gamma, penalty = self._decode_point(point)
        # Every point is scored on the same steps.
        n_validation = min(len(self._train) // 2, max_rows * 3 // 5)
        if inputs.width + 3 + n_validation > len(self._train):
            return math.inf
        problem, distances = build_problem(inputs)
        gram = -gamma * distances
        errors = compute_rolling_errors(np.exp(gram, out=gram), problem.targets, penalty)
        return problem.compute_error((problem.targets - errors)[-n_validation:])


def _compute_distances(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the mean squared difference between each pair of rows, as one matrix product."""
    left = np.column_stack([-2 * first, np.vecdot(first, first), np.ones(len(first))])
    right = np.column_stack([second, np.ones(len(second)), np.vecdot(second, second)])
    distances: FloatArray = (left / first.shape[1]) @ right.T
    return np.maximum(distances, 0, out=distances)


def _append_covariates(values: FloatArray, exog: FloatArray | None) -> FloatArray:
    """Append to each row the next step's covariates. The last row's are 0 if there is none."""
    if exog is None:
        return values
    following = exog[1 : len(values) + 1]
    return np.hstack([values, np.pad(following, [(0, len(values) - len(following)), (0, 0)])])


def _build_windows(values: FloatArray, width: int) -> FloatArray:
    return sliding_window_view(values, width, axis=0).swapaxes(1, 2)[:, ::-1]
