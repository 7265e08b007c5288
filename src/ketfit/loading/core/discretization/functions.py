"""A plain function as a density, normalized on a grid."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import qmc

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterError
from ketfit._core.validation import as_finite
from ketfit.loading.core.discretization.grid import Grid

_N_POINTS = 2**20
_N_CHUNKS = 16
_MIN_EFFECTIVE_POINTS = 500


class FunctionDensity:
    """A ``JointDistribution`` on the bins of ``grid``, sampled by weighting Sobol points.

    ``function`` takes rows of ``grid_``, and need not be normalized.
    """

    def __init__(self, function: Callable[[FloatArray], ArrayLike], grid: Grid) -> None:
        self._function = function
        widths = grid.steps * grid.shape
        points = qmc.Sobol(len(widths), rng=0).random(_N_POINTS)
        self._points: FloatArray = grid.bounds[:, 0] - grid.steps / 2 + widths * points
        values = np.concatenate(
            [self._evaluate(rows) for rows in np.split(self._points, _N_CHUNKS)]
        )
        self._total = float(values.mean() * widths.prod())
        self._weights = values / (values.sum() or 1)
        if not self._total > 0 or self._weights @ self._weights > 1 / _MIN_EFFECTIVE_POINTS:
            raise ParameterError(
                f"The density is negligible on nearly all of bounds={grid.bounds.tolist()}. "
                "Use tighter bounds, or pass an object with pdf and rvs methods.",
                "bounds",
            )

    def pdf(self, x: ArrayLike) -> FloatArray:
        return self._evaluate(np.asarray(x)) / self._total

    def rvs(self, size: int, random_state: int) -> FloatArray:
        return np.random.default_rng(random_state).choice(self._points, size, p=self._weights)

    def _evaluate(self, points: FloatArray) -> FloatArray:
        rows = points[:, 0] if points.shape[1] == 1 else points
        values = as_finite("density", self._function(rows.copy()))
        if values.shape != (len(points),) or values.min() < 0:
            raise ValueError(
                f"The density function must map an array of shape {rows.shape} to one non-negative "
                f"number per row, got shape {values.shape} with minimum {values.min():g}."
            )
        return values
