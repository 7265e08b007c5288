"""The memory, parity and information-processing capacities of any reservoir."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import eval_legendre

from ketfit._core.arrays import FloatArray
from ketfit._core.rng import RandomState, create_rng, resolve_seed
from ketfit._core.svd import compute_svd
from ketfit.reservoir.core.diagnostics.capacity_targets import (
    TARGETS_PER_BATCH,
    Delays,
    list_memory_targets,
    list_parity_targets,
    list_polynomial_targets,
    plan_capacity,
)
from ketfit.reservoir.core.ridge import RowDecomposition
from ketfit.reservoir.estimators.base import Reservoir, clone_with_seed


@dataclass(frozen=True)
class Capacity:
    """Each target's squared correlation with its held-out prediction, or 0 if insignificant."""

    targets: Sequence[Delays]
    values: FloatArray
    threshold: float
    n_features: int

    @property
    def total(self) -> float:
        return float(self.values.sum())

    @property
    def by_degree(self) -> dict[int, float]:
        degrees = np.array([len(delays) for delays in self.targets])
        return {int(d): float(self.values[degrees == d].sum()) for d in np.unique(degrees)}


def memory_capacity(
    reservoir: Reservoir, *, max_delay: int = 99, inputs: str = "uniform", **options: Any
) -> Capacity:
    """Measure short-term memory: the targets are u[t - k] for k = 0..max_delay.

    ``inputs`` is "uniform" or "binary". ``options`` are those of :func:`capacity`.
    """
    return capacity(reservoir, list_memory_targets(max_delay), inputs=inputs, **options)


def parity_capacity(reservoir: Reservoir, *, max_delay: int = 99, **options: Any) -> Capacity:
    """The targets are the parities of the random bits t - k..t, for k = 0..max_delay."""
    return capacity(reservoir, list_parity_targets(max_delay), inputs="binary", **options)


def information_processing_capacity(
    reservoir: Reservoir, *, max_delays: Sequence[int] = (99, 29, 11, 7, 5), **options: Any
) -> Capacity:
    """The targets are all products of Legendre polynomials of delayed uniform inputs.

    ``max_delays`` gives the longest delay for total degree 1, 2 and so on.
    """
    options = {"n_train": 10_000, "n_test": 10_000, **options}
    return capacity(reservoir, list_polynomial_targets(max_delays), **options)


def capacity(
    reservoir: Reservoir,
    targets: Sequence[Delays],
    *,
    inputs: str = "uniform",
    washout: int = 1000,
    n_train: int = 3000,
    n_test: int = 1000,
    significance: float | None = 0.01,
    random_state: RandomState = None,
) -> Capacity:
    """Drive ``reservoir`` with random inputs in [-1, 1], and fit each target from its features.

    The threshold is set so that the probability of counting any target that is pure noise is
    ``significance``. None counts every target, as some papers do, which adds 1 / n_test for each.
    """
    n_skipped, n_steps, threshold = plan_capacity(
        targets, inputs, washout, n_train, n_test, significance
    )
    seed = resolve_seed(random_state)
    u = create_rng(seed).uniform(-1, 1, n_steps)
    if inputs == "binary":
        u = np.sign(u)
    reservoir = clone_with_seed(reservoir, seed, input_range=(-1, 1))
    features = np.asarray(reservoir.fit_transform(u), float)[n_skipped:]
    train_features, test_features = np.split(features, [n_train])
    decomposition = RowDecomposition(train_features)
    test_features = test_features - decomposition.feature_means
    rounding_level = 1e-12 * float(np.linalg.norm(train_features))
    max_degree = max(int(np.bincount(delays).max()) for delays in targets)
    polynomials = [eval_legendre(degree, u) for degree in range(max_degree + 1)]

    def compute_target(delays: Delays) -> FloatArray:
        factors = [polynomials[delays.count(d)][n_skipped - d : n_steps - d] for d in set(delays)]
        return np.asarray(np.prod(factors, axis=0))

    significant_indices = []
    prediction_batches = []
    target_batches = []
    for start in range(0, len(targets), TARGETS_PER_BATCH):
        batch = targets[start : start + TARGETS_PER_BATCH]
        columns = np.column_stack([compute_target(delays) for delays in batch])
        readout = decomposition.build_problem(columns[:n_train]).solve_truncated(rounding_level)
        predicted = _normalize_columns(test_features @ readout.coef)
        actual = _normalize_columns(columns[n_train:])
        indices = np.flatnonzero(np.vecdot(predicted.T, actual.T) ** 2 > threshold)
        significant_indices.append(start + indices)
        prediction_batches.append(predicted[:, indices])
        target_batches.append(actual[:, indices])
    predicted = np.hstack(prediction_batches)
    actual = np.hstack(target_batches)
    if significance is not None and actual.size:
        # The targets are orthogonal only in expectation. With the nearest orthonormal set on this
        # sample, nothing counts twice, and by Bessel's inequality the total is at most the rank.
        left, _, right = compute_svd(actual)
        actual = left @ right
    values = np.zeros(len(targets))
    values[np.concatenate(significant_indices)] = np.vecdot(predicted.T, actual.T) ** 2
    return Capacity(list(targets), values, threshold, features.shape[1])


def _normalize_columns(columns: FloatArray) -> FloatArray:
    """Center each column and scale it to unit norm, so that dot products are correlations."""
    centered = columns - columns.mean(axis=0)
    return np.asarray(centered / (np.linalg.norm(centered, axis=0) + 1e-300))
