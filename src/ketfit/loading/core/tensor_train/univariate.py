"""One variable on a fine grid, as a histogram on adaptively halved intervals."""

import numpy as np
from scipy.special import kl_div

from ketfit._core.arrays import BoolArray, FloatArray, IntArray
from ketfit._core.svd import compute_svd
from ketfit.loading.core.discretization.distributions import (
    CumulativeDistribution,
    compute_bin_masses,
)
from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.discretization.targets import check_mass_inside
from ketfit.loading.core.tensor_train.distribution import TrainDistribution
from ketfit.loading.core.tensor_train.divergence import Errors, PairedMasses
from ketfit.loading.core.tensor_train.train import Cores, split_into_bits

# Every interval is halved this many times.
_MIN_DEPTH = 14
# Deeper ones are halved while their quarters are this far from uniform, in nats of the whole.
_MAX_RESIDUAL = 1e-12
_MAX_SPLITS_PER_LEVEL = 2**14
_MAX_RANK = 64
_MIN_SINGULAR_VALUE = 1e-8


class UnivariateTarget:
    """A ``TrainTarget`` whose intervals have exact masses, from the cumulative distribution.

    No peak is missed, however narrow, because every part of the grid lies in some interval.
    """

    def __init__(self, distribution: CumulativeDistribution, grid: Grid) -> None:
        self._distribution = distribution
        self._grid = grid
        (n_qubits,) = grid.qubits
        edges = self._compute_edges(np.array([[0, 2**n_qubits]]))
        total, self.mass_outside = compute_bin_masses(distribution, edges)
        check_mass_inside(grid, total)
        # The relative entropy of the target from the histogram, estimated from the quarters.
        self._residual = 0.0
        # For each depth, the masses of its intervals, and which of them are halved.
        levels: list[tuple[FloatArray, IntArray]] = []
        leaves = []
        rng = np.random.default_rng(0)
        starts = np.zeros(1, np.int64)
        while len(starts):
            width = 2 ** (n_qubits - len(levels))
            offsets = np.arange(0, width + 1, max(width // 4, 1))
            edges = self._compute_edges(starts[:, None] + offsets)
            quarters = compute_bin_masses(distribution, edges)[0] / total
            masses = quarters.sum(axis=1)
            is_leaf = self._select_leaves(quarters, len(levels))
            levels.append((masses, np.flatnonzero(~is_leaf)))
            # The model is evaluated at one random index of each leaf.
            points = starts + rng.integers(width, size=len(starts))
            leaves.append((points[is_leaf], masses[is_leaf], np.full(is_leaf.sum(), float(width))))
            starts = (starts[~is_leaf, None] + [0, width // 2]).ravel()
        self._points, self._masses, self._widths = map(np.concatenate, zip(*leaves, strict=True))
        self.train = TrainDistribution.from_cores(grid.qubits, _compress_tree(levels, n_qubits))

    def measure_errors(self, model: TrainDistribution) -> Errors:
        indices = self._points[:, None]
        amplitudes = model.compute_amplitudes(indices)
        # A short interval of a tail may have no mass in the model, for rounding errors alone.
        masses = np.maximum(amplitudes**2 * self._widths, 1e-30 * self._masses)
        pair = PairedMasses(indices, self._masses, masses, np.copysign(1, amplitudes))
        return pair.compute_errors(self._residual)

    def _compute_edges(self, indices: IntArray) -> FloatArray:
        return np.asarray(self._grid.bounds[0, 0] + (indices - 0.5) * self._grid.steps[0])

    def _select_leaves(self, quarters: FloatArray, depth: int) -> BoolArray:
        """Return a mask of the intervals that are not halved, and add up their residuals."""
        if depth < min(_MIN_DEPTH, self._grid.qubits[0]):
            return np.zeros(len(quarters), bool)
        means = np.maximum(quarters.mean(axis=1, keepdims=True), 1e-300)
        residuals = np.maximum(kl_div(quarters, means).sum(axis=1), 0)
        is_leaf: BoolArray = residuals <= _MAX_RESIDUAL
        is_leaf[np.argsort(residuals)[:-_MAX_SPLITS_PER_LEVEL]] = True
        self._residual += float(residuals[is_leaf].sum())
        return is_leaf


def _compress_tree(levels: list[tuple[FloatArray, IntArray]], n_qubits: int) -> Cores:
    """Return the train of the histogram's square root, by an SVD for each depth from the last.

    The first basis function of each bond is the constant, which continues the shallower leaves.
    """
    constant = np.full((1, 2, 1), np.sqrt(0.5))
    cores = [constant] * (n_qubits + 1 - len(levels))
    vectors = np.sqrt(levels[-1][0])[:, None]
    for masses, halved in levels[-2::-1]:
        rows = vectors.reshape(len(halved), -1)
        first = (constant * np.eye(1, vectors.shape[1])).reshape(1, -1)
        _, values, right = compute_svd(rows - rows @ first.T @ first)
        basis = np.vstack([first, right[values > _MIN_SINGULAR_VALUE][: _MAX_RANK - 1]])
        cores.insert(0, basis.reshape(len(basis), 2, -1))
        vectors = np.sqrt(masses)[:, None] * np.eye(1, len(basis))
        vectors[halved] = rows @ basis.T
    cores[0] = np.tensordot(vectors, cores[0], 1)
    return split_into_bits(cores, cutoff=_MIN_SINGULAR_VALUE)[0]
