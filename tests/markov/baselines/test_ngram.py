import itertools
from collections import Counter

import numpy as np
from numpy.testing import assert_allclose

from ketfit.markov import (
    NGramModel,
)


def test_ngram_matches_its_formula():
    rng = np.random.default_rng(0)
    train, test = rng.choice(np.array([0, 0, 1, 2, 0, 1, None]), (2, 6, 15)).tolist()

    def list_contexts(sequence, t):
        past = ("start", *sequence[:t])
        tails = [past[len(past) - k :] for k in range(min(4, len(past) + 1))]
        return [tail for tail in tails if None not in tail]

    counts = Counter((h, y) for s in train for t, y in enumerate(s) for h in list_contexts(s, t))

    def compute_probability(sequence, t, y):
        p = 1 / 3
        for h in list_contexts(sequence, t):
            row = np.array([counts[h, k] for k in range(3)])
            p = (max(row[y] - 0.75, 0) + (1 + 0.75 * (row > 0).sum()) * p) / (row.sum() + 1)
        return p

    model = NGramModel(4).fit(train)
    for s, actual in zip(test, model.log_probabilities(test), strict=True):
        table = np.array([[compute_probability(s, t, y) for y in range(3)] for t in range(len(s))])
        assert_allclose(model.predict_proba(s), table)
        assert_allclose(np.exp(actual), [1 if y is None else table[t, y] for t, y in enumerate(s)])
    for past in ([], [0], [1, 0, 0, 2, 0]):
        futures = [[*past, *rest] for rest in itertools.product(range(3), repeat=5)]
        joint = np.exp(model.score_samples(futures, burn_in=len(past)))
        assert_allclose(model.forecast(past, 5)[-1], joint.reshape(-1, 3).sum(axis=0))
