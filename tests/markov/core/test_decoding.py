import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ketfit.markov import (
    HiddenQuantumMarkovModel,
)
from tests.markov import oracle
from tests.markov.helpers import (
    MODEL_FACTORIES,
)


def test_hmm_filtering_smoothing_and_decoding_match_all_paths():
    hmm = oracle.create_random_hmm(np.random.default_rng(6), 3, 3)
    sequence = [0, 2, None, 1, 1]

    def compute_posterior(steps, t):
        paths = oracle.compute_path_probabilities(hmm, steps)
        return np.bincount([path[t] for path in paths], list(paths.values())) / sum(paths.values())

    assert_allclose(hmm.smooth(sequence), [compute_posterior(sequence, t) for t in range(5)])
    assert_allclose(
        hmm.filter(sequence), [compute_posterior(sequence[: t + 1], t) for t in range(5)]
    )
    paths = oracle.compute_path_probabilities(hmm, sequence)
    quantum = HiddenQuantumMarkovModel.from_hmm(hmm)
    for actual in (hmm.decode(sequence), quantum.decode(sequence, beam_width=3)):
        assert tuple(actual.path) == max(paths, key=paths.get)
        assert actual.log_probability == pytest.approx(np.log(max(paths.values())))
    assert quantum.score([sequence]) == pytest.approx(hmm.score([sequence]))
    # The quantum state after a step is the classical state that emits the next symbol.
    diagonals = np.einsum("tii->ti", quantum.filter(sequence))
    assert_allclose(diagonals, hmm.filter(sequence) @ hmm.transition_)


def test_the_beam_finds_the_best_kraus_path_and_reports_when_it_is_inexact():
    model = MODEL_FACTORIES["qubit"](np.random.default_rng(8))
    sequence = [0, 1, 2, 2, 0, 1]
    branches = model.kraus_.reshape(6, 1, 2, 2)
    scores = {
        path: oracle.compute_log_likelihood(
            branches, model.initial_state_, 2 * np.array(sequence) + path
        )
        for path in itertools.product(range(2), repeat=6)
    }
    actual = model.decode(sequence, beam_width=64)
    assert (tuple(actual.path), actual.exact) == (max(scores, key=scores.get), True)
    assert actual.log_probability == pytest.approx(max(scores.values()))
    assert not model.decode(sequence, beam_width=1).exact


@pytest.mark.parametrize("n_states", [1, 8, 19])
def test_viterbi_matches_the_reference_recursion(n_states):
    rng = np.random.default_rng(0)
    model = oracle.create_random_hmm(rng, n_states, 3)
    codes = rng.integers(3, size=60)
    log_transition = np.log(model.transition_)
    weights = np.log(model.emission_.T)[codes]
    scores = np.log(model.initial_state_) + weights[0]
    for weight in weights[1:]:
        scores = (scores[:, None] + log_transition).max(axis=0) + weight
    value, path = model.decode(codes)
    path_score = log_transition[path[:-1], path[1:]].sum() + weights[np.arange(60), path].sum()
    assert_allclose([value, path_score + np.log(model.initial_state_[path[0]])], scores.max())
