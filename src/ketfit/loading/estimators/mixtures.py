"""The density that represents samples on a grid with far more bins than samples."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from ketfit._core.arrays import FloatArray
from ketfit.loading.baselines import resample_rows
from ketfit.loading.core.coordinates import Coordinates
from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.discretization.targets import check_mass_inside
from ketfit.loading.core.tensor_train.mixture import BinMixture

_COMPONENT_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16)
_MAX_COUNTS_NO_CHANGE = 2
# In bins, so that a constant variable stays in one.
_MIN_SCALE = 0.1


def fit_bin_mixture(
    grid: Grid, samples: FloatArray, weights: FloatArray | None
) -> tuple[BinMixture, float, float]:
    """Fit the samples near the grid by the Gaussian mixture with the lowest Bayesian criterion.

    Returns the mixture, the weight on the grid, and the fraction of the weight outside it.
    """
    counts = np.ones(len(samples)) if weights is None else weights
    coordinates = Coordinates.from_bounds(grid.qubits, grid.bounds)
    is_inside = np.isfinite(coordinates.encode_samples(samples)[1])
    check_mass_inside(grid, counts[is_inside])
    n_samples = float(counts[is_inside].sum())
    if n_samples < 1.5 and np.count_nonzero(counts[is_inside]) > 1:
        raise ValueError(
            f"sample_weight holds counts, but these sum to {n_samples:.3g} on the grid. "
            "Scale them to the number of samples that they represent."
        )
    # The grid truncates the mixture, so fitting only the samples on it would truncate twice.
    low, high = grid.bounds.T
    margins = (high - low) / 2 + grid.steps
    is_near = ((samples >= low - margins) & (samples <= high + margins)).all(axis=1)
    rows = resample_rows(samples[is_near], counts[is_near], np.random.default_rng(0))
    positions = (rows - low) / grid.steps
    center = positions.mean(axis=0)
    scales = np.maximum(positions.std(axis=0), _MIN_SCALE)
    best = _select_mixture((positions - center) / scales)
    mixture = BinMixture(
        best.weights_, center + scales * best.means_, best.covariances_ * np.outer(scales, scales)
    )
    return mixture, n_samples, float(counts[~is_inside].sum() / counts.sum())


def _select_mixture(points: FloatArray) -> GaussianMixture:
    n_distinct = len(np.unique(points, axis=0))
    mixtures: list[GaussianMixture] = []
    criteria: list[float] = []
    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        for count in _COMPONENT_COUNTS:
            if count > n_distinct or (
                criteria and np.argmin(criteria) < len(criteria) - _MAX_COUNTS_NO_CHANGE
            ):
                break
            mixtures.append(GaussianMixture(count, tol=3e-4, random_state=0).fit(points))
            criteria.append(mixtures[-1].bic(points))
    return mixtures[int(np.argmin(criteria))]
