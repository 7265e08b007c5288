"""The edge-emitting HMM, against sums over all paths."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ketfit.markov import HiddenMarkovModel
from ketfit.markov.baselines.hidden_markov import EdgeEmittingMarkovModel
from ketfit.markov.core.chains import Chain, compute_expected_counts
from ketfit.markov.core.encoding.sequences import EncodedSequences


@pytest.mark.parametrize(
    ("n_states", "codes"), [(2, [0, 2, 3, 1, 0]), (3, [1, 3, 2]), (17, [3, 1])]
)
def test_expected_counts_match_enumeration(n_states, codes):
    rng = np.random.default_rng(n_states)
    chain = Chain(
        rng.dirichlet(np.ones(n_states)),
        rng.dirichlet(np.ones(n_states), (3, n_states)),
        rng.dirichlet(np.ones(3), n_states),
    )
    edges = np.zeros_like(chain.transition)
    total = 0
    for symbols in product(*[range(3) if code == 3 else [code] for code in codes]):
        for path in product(range(n_states), repeat=len(codes) + 1):
            steps = list(zip(symbols, path, path[1:], strict=False))
            factors = [chain.emission[i, y] * chain.transition[y, i, j] for y, i, j in steps]
            probability = chain.initial[path[0]] * np.prod(factors)
            total += probability
            for step in steps:
                edges[step] += probability
    data = EncodedSequences(np.array(codes, np.int32), np.array([len(codes)]), 3)
    log_likelihood, counts = compute_expected_counts(chain, data)
    assert log_likelihood == pytest.approx(np.log(total))
    assert_allclose(counts.transition, edges / total, atol=1e-12)
    assert_allclose(counts.emission, edges.sum(axis=2).T / total, atol=1e-12)


def test_two_states_learn_the_even_process_which_a_state_emitting_hmm_cannot():
    text = "".join(np.random.default_rng(0).choice(["0", "11"], 2000))
    bits = [
        -model(2, tokens="characters", random_state=0).fit(text).score(text) / np.log(2)
        for model in (EdgeEmittingMarkovModel, HiddenMarkovModel)
    ]
    assert bits[0] == pytest.approx(2000 / len(text), abs=0.002)
    assert bits[1] > 0.75
