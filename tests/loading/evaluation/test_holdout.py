"""Copies, and splits that keep them together."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ketfit.loading.evaluation.copies import find_copies
from ketfit.loading.evaluation.holdout import split_samples

COPIED = {
    "doubled": lambda rng: np.tile(rng.normal(size=200), 2),
    "fifty times": lambda rng: np.repeat(rng.normal(size=40), 50),
    "a tenth": lambda rng: np.resize(rng.normal(size=1000), 1100),
    "bootstrap": lambda rng: rng.choice(rng.normal(size=300), 600),
    "finely rounded": lambda rng: np.resize(rng.normal(size=200).round(4), 500),
    "with a binary column": lambda rng: np.tile(
        np.column_stack([rng.normal(size=100), rng.integers(2, size=100)]), (2, 1)
    ),
}
REPEATED_BY_CHANCE = {
    "binary": lambda rng: rng.integers(2, size=100),
    "Poisson": lambda rng: rng.poisson(100, 300),
    "rounded": lambda rng: rng.normal(size=500).round(2),
    "rounded sums": lambda rng: rng.normal(size=(300, 2)).round(1).sum(axis=1).round(1),
    "rounded pair": lambda rng: (rng.normal(size=(400, 1)) + rng.normal(size=(400, 2))).round(1),
    "heaped": lambda rng: np.append(rng.normal(0, 5, 150).round(2), rng.normal(0, 5, 100).round()),
    "zero-inflated": lambda rng: rng.exponential(size=300) * (rng.random(300) < 0.5),
    "irregular levels": lambda rng: rng.choice(rng.random(30), 3000),
    "balanced levels": lambda rng: np.tile(np.arange(24), 100),
}


def generate_rows(generate, seed):
    values = generate(np.random.default_rng(seed)).astype(float)
    return values.reshape(len(values), -1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", COPIED)
def test_copies_stay_on_one_side_and_in_one_fold(kind, seed):
    samples = generate_rows(COPIED[kind], seed)
    rng = np.random.default_rng(seed)
    split = split_samples(samples, np.ones(len(samples)), find_copies(samples), 3, None, rng)
    test_rows = list(map(tuple, samples[split.train_weights == 0]))
    assert set(test_rows).isdisjoint(map(tuple, samples[split.train_weights > 0]))
    assert len(set(zip(test_rows, split.test_folds, strict=True))) == len(set(test_rows))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", REPEATED_BY_CHANCE)
def test_discrete_and_rounded_values_are_not_copies(kind, seed):
    assert find_copies(generate_rows(REPEATED_BY_CHANCE[kind], seed)) is None


def test_the_samples_that_a_weight_counts_are_split():
    samples = np.array([[0.1], [0.7], [2.3]])
    weights = np.array([4000.0, 8000.0, 2000.0])
    split = split_samples(samples, weights, None, 3, None, np.random.default_rng(0))
    assert_allclose(split.train_weights / weights, 0.75, atol=0.05)
    assert split.train_counts.sum() + split.test_counts.sum() == weights.sum()
    score = split.score_probabilities("histogram", split.train_counts / split.train_counts.sum())
    losses = -np.log(weights / weights.sum())
    variance = np.cov(losses, aweights=weights, ddof=0)
    assert score.standard_error == pytest.approx(np.sqrt(variance / 3500), rel=0.5)


def test_a_repeated_table_of_counts_keeps_its_chance_repeats():
    values = np.random.default_rng(0).poisson(100, 300).astype(float)
    groups = find_copies(np.tile(values, 3)[:, None])
    assert np.bincount(groups).tolist() == [3] * 300
    assert_allclose(np.bincount(groups, np.tile(values, 3))[groups], 3 * np.tile(values, 3))
