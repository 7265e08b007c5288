"""A random split of samples, with a grid from its training side, and scores on its test side."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit.evaluation.pseudocounts import add_pseudocount
from ketfit.evaluation.scores import Score
from ketfit.evaluation.uncertainty import compute_fold_values
from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.discretization.grid_parameters import Bounds, QubitCounts
from ketfit.loading.core.discretization.smoothing import split_counts
from ketfit.loading.core.discretization.targets import create_sample_target
from ketfit.loading.core.distances import compute_distances
from ketfit.loading.core.statistics import Statistics, compute_errors, compute_statistics

TEST_FRACTION = 0.25

_N_FOLDS = 20
_MIN_SAMPLES = 20


@dataclass(frozen=True)
class SampleSplit:
    """The training and the held-out samples of one repeat.

    ``train_weights`` has one entry per row of the data. The ``test_`` arrays have one per held-out
    row and fold, and ``test_states`` is -1 for a sample outside the grid.
    """

    grid: Grid
    train_weights: FloatArray
    train_counts: FloatArray
    test_states: IntArray
    test_weights: FloatArray
    test_folds: IntArray

    @cached_property
    def test_counts(self) -> FloatArray:
        """The histogram of the held-out samples on the grid."""
        counts = np.bincount(self.test_states + 1, self.test_weights, self.grid.size + 1)
        return np.asarray(counts[1:], np.float64)

    @property
    def n_test_outside(self) -> float:
        return float(self.test_weights[self.test_states < 0].sum())

    def compute_losses(self, probabilities: FloatArray, shots: int | None = None) -> FloatArray:
        """Return -log(probability) for each of ``test_states``.

        With ``shots``, ``probabilities`` are the frequencies of that many measurements. Every
        model gives the outside of the grid one probability, by Laplace's rule of succession.
        """
        n_train = float(self.train_weights.sum())
        n_inside = float(self.train_counts.sum())
        outside_probability = (max(n_train - n_inside, 0) + 1) / (n_train + 2)
        values = probabilities[self.test_states]
        if shots is not None:
            values = add_pseudocount(values, shots, self.grid.size)
        values = (1 - outside_probability) * add_pseudocount(values, n_inside, self.grid.size)
        return -np.log(np.where(self.test_states < 0, outside_probability, values))

    def compute_log_loss(self, probabilities: FloatArray, shots: int | None = None) -> float:
        losses = self.compute_losses(probabilities, shots)
        return float(np.average(losses, weights=self.test_weights))

    def score_probabilities(
        self,
        name: str,
        probabilities: FloatArray,
        n_two_qubit_gates: int | None = None,
        shots: int | None = None,
    ) -> Score:
        """Score a model on the held-out samples. A classical model has no gate count."""
        distances = compute_distances(self.test_counts, probabilities, self.grid.shape)
        details = {
            "total variation": distances["total_variation"],
            "Kolmogorov-Smirnov": distances["kolmogorov_smirnov"],
            "two-qubit gates": n_two_qubit_gates,
        }
        losses = self.compute_losses(probabilities, shots)
        loss = float(np.average(losses, weights=self.test_weights))
        weighted_losses = loss + (losses - loss) * self.test_weights / self.test_weights.mean()
        fold_losses = compute_fold_values(weighted_losses, self.test_folds)
        return Score(name, n_two_qubit_gates is not None, loss, fold_losses, details)

    def compute_statistic_errors(self, probabilities: FloatArray) -> dict[str, float]:
        return compute_errors(compute_statistics(self.grid, probabilities), self._test_statistics)

    @cached_property
    def _test_statistics(self) -> Statistics:
        return compute_statistics(self.grid, self.test_counts / self.test_counts.sum())


def split_samples(
    samples: FloatArray,
    weights: FloatArray,
    groups: IntArray | None,
    n_qubits: QubitCounts,
    bounds: Bounds,
    rng: np.random.Generator,
) -> SampleSplit:
    """Hold out a quarter of the samples. Rows that share an index in ``groups`` stay together."""
    if groups is None and (weights != 1).any():
        train_weights, rows, test_weights, folds = _split_weights(weights, rng)
    else:
        groups = np.arange(len(samples)) if groups is None else groups
        train_weights, rows, test_weights, folds = _split_groups(weights, groups, rng)
    n_inside = weights.sum()
    if train_weights.any() and len(rows):
        target = create_sample_target(n_qubits, bounds, samples, train_weights)
        counts = target.grid.count_samples(samples, train_weights)[0]
        states = target.grid.locate_samples(samples[rows])
        split = SampleSplit(target.grid, train_weights, counts, states, test_weights, folds)
        n_inside = counts.sum() + split.test_counts.sum()
        # Of the minimum number of samples, some held-out ones may fall outside an automatic grid.
        is_enough = round(counts.sum() + test_weights.sum()) >= _MIN_SAMPLES
        if is_enough and n_inside >= (1 - TEST_FRACTION) * _MIN_SAMPLES and split.test_counts.any():
            return split
    raise ValueError(
        f"There are too few samples within the bounds to hold some out: {n_inside:.4g}, where "
        f"{_MIN_SAMPLES} or more are needed. Weights count as numbers of samples."
    )


def _split_groups(
    weights: FloatArray, groups: IntArray, rng: np.random.Generator
) -> tuple[FloatArray, IntArray, FloatArray, IntArray]:
    """Return the training weights, and the held-out rows with their weights and folds."""
    n_groups = int(groups.max()) + 1
    ranks = rng.permutation(n_groups)[groups]
    test_mask = ranks < round(TEST_FRACTION * n_groups)
    rows = np.flatnonzero(test_mask & (weights > 0))
    return weights * ~test_mask, rows, weights[rows], ranks[rows] % _N_FOLDS


def _split_weights(
    weights: FloatArray, rng: np.random.Generator
) -> tuple[FloatArray, IntArray, FloatArray, IntArray]:
    """As ``_split_groups``, but assign each of the samples that a weight counts independently."""
    train_weights, remaining_weights = split_counts(weights, TEST_FRACTION, rng)
    fold_rows = []
    fold_weights = []
    for n_remaining in range(_N_FOLDS, 0, -1):
        remaining_weights, fold = split_counts(remaining_weights, 1 / n_remaining, rng)
        fold_rows.append(np.flatnonzero(fold))
        fold_weights.append(fold[fold_rows[-1]])
    folds = np.repeat(np.arange(_N_FOLDS), list(map(len, fold_rows)))
    return train_weights, np.concatenate(fold_rows), np.concatenate(fold_weights), folds
