"""Random splits of a histogram, and kernel smoothing with a cross-validated bandwidth."""

from dataclasses import dataclass

import numpy as np
from scipy.fft import dctn, idctn

from ketfit._core.arrays import FloatArray
from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.statevector.losses import PROBABILITY_EPSILON

_N_FOLDS = 5
# A larger grid holds so many samples, or needs such a wide kernel, that one fold is enough.
_MAX_CROSS_VALIDATED_BINS = 2**16
_MAX_BANDWIDTHS = 24
_PSEUDOCOUNTS = (0.0, 0.3, 1.0, 3.0, 10.0)


def split_counts(
    counts: FloatArray, fraction: float, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Hold out each sample with probability ``fraction``. Return the rest, and those held out.

    The fractional part of a count is treated as one more sample.
    """
    bins = np.flatnonzero(counts)
    integers = np.floor(counts[bins] + 1e-9)
    remainders = np.where(counts[bins] - integers > 1e-9, counts[bins] - integers, 0.0)
    held_out_integers = rng.binomial(integers.astype(np.int64), fraction)
    held_out_mask = rng.random(len(bins)) < fraction
    train_counts = np.zeros_like(counts)
    held_out_counts = np.zeros_like(counts)
    train_counts[bins] = integers - held_out_integers + remainders * ~held_out_mask
    held_out_counts[bins] = held_out_integers + remainders * held_out_mask
    return train_counts, held_out_counts


def split_into_folds(
    counts: FloatArray, n_folds: int, rng: np.random.Generator
) -> list[FloatArray]:
    folds = []
    for n_remaining in range(n_folds, 0, -1):
        counts, fold = split_counts(counts, 1 / n_remaining, rng)
        folds.append(fold)
    return folds


@dataclass(frozen=True)
class Smoother:
    """A Gaussian kernel reflected at the bounds, plus a pseudocount spread as a Student t."""

    grid: Grid
    # In bins, for each variable.
    bandwidths: FloatArray
    pseudocount: float

    def __call__(self, counts: FloatArray) -> FloatArray:
        """Return the smoothed probabilities."""
        smoothed = _convolve_gaussian(self.grid, counts, self.bandwidths)
        total = float(smoothed.sum()) + self.pseudocount
        return (smoothed + self.pseudocount * _compute_prior(self.grid, counts)) / total


def select_smoother(grid: Grid, counts: FloatArray, rng: np.random.Generator) -> Smoother:
    """Return the bandwidths and pseudocount with the lowest held-out log loss. Both may be 0."""
    deviations = compute_moments(grid, counts / counts.sum())[1]
    n_bandwidths = min(int(2 * np.log2(max(5 * float(deviations.max()), 1))), _MAX_BANDWIDTHS)
    candidates = [deviations * 2 ** (-k / 2) for k in range(n_bandwidths)] + [0 * deviations]
    losses = np.zeros((len(candidates), len(_PSEUDOCOUNTS)))
    # A kernel's tails underflow, so without a pseudocount distant bins would have probability 0.
    losses[:-1, 0] = np.inf
    folds = split_into_folds(counts, _N_FOLDS, rng)
    for fold in folds if grid.size <= _MAX_CROSS_VALIDATED_BINS else folds[:1]:
        train_counts = np.maximum(counts - fold, 0)
        bins = np.flatnonzero(fold)
        if not len(bins) or (total := train_counts.sum()) < 0.5:
            continue
        prior = _compute_prior(grid, train_counts)[bins]
        for i, bandwidths in enumerate(candidates):
            smoothed = _convolve_gaussian(grid, train_counts, bandwidths)[bins]
            for j, pseudocount in enumerate(_PSEUDOCOUNTS):
                probabilities = (smoothed + pseudocount * prior) / (total + pseudocount)
                losses[i, j] -= fold[bins] @ np.log(probabilities + PROBABILITY_EPSILON)
    i, j = divmod(int(losses.argmin()), len(_PSEUDOCOUNTS))
    return Smoother(grid, candidates[i], _PSEUDOCOUNTS[j])


def compute_moments(grid: Grid, probabilities: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each variable's mean and standard deviation, in bins."""
    table = grid.reshape_by_variable(probabilities)
    means, deviations = np.empty((2, table.ndim))
    for axis, size in enumerate(table.shape):
        marginal = table.swapaxes(0, axis).reshape(size, -1).sum(axis=1)
        bins = np.arange(size)
        means[axis] = marginal @ bins
        deviations[axis] = np.sqrt(marginal @ (bins - means[axis]) ** 2)
    return means, deviations


def _compute_prior(grid: Grid, counts: FloatArray) -> FloatArray:
    """Return independent t distributions of 3 degrees of freedom, scaled by the counts' deviations.

    A uniform prior on a grid that keeps the tails would inflate the expected shortfalls.
    """
    prior = np.ones(1)
    moments = compute_moments(grid, counts / counts.sum())
    for size, mean, deviation in zip(grid.shape, *moments, strict=True):
        weights = (1 + ((np.arange(size) - mean) / max(deviation, 1)) ** 2 / 3) ** -2
        prior = np.outer(weights / weights.sum(), prior).ravel()
    return prior


def _convolve_gaussian(grid: Grid, counts: FloatArray, bandwidths: FloatArray) -> FloatArray:
    """Solve the discrete heat equation by cosine transform, at the same cost for any bandwidth."""
    if not bandwidths.any():
        return counts
    spectrum = dctn(grid.reshape_by_variable(counts))
    for bandwidth, modes in zip(bandwidths, np.indices(grid.shape, sparse=True), strict=True):
        spectrum *= np.exp(-2 * (bandwidth * np.sin(np.pi * modes / (2 * modes.size))) ** 2)
    return np.asarray(np.maximum(idctn(spectrum).ravel(order="F"), 0))
