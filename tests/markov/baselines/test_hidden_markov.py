import numpy as np
import pytest
from numpy.testing import assert_allclose

from ketfit.markov import (
    HiddenMarkovModel,
)
from ketfit.markov.baselines.hidden_markov import count_matching_states
from ketfit.markov.core import chains
from ketfit.markov.core.training import baum_welch
from tests.markov.helpers import (
    sample_rows,
)


def test_baum_welch_never_decreases_and_finds_the_chain():
    process = HiddenMarkovModel.from_matrices(
        [[0.9, 0.1], [0.3, 0.7]], [[0.8, 0.2, 0], [0, 0.3, 0.7]]
    )
    model = HiddenMarkovModel(2, random_state=0).fit(sample_rows(process, 1, 50_000))
    assert (np.diff(model.history_) > -1e-12).all()
    order = np.argsort(-model.emission_[:, 0])
    assert_allclose(model.transition_[order][:, order], process.transition_, atol=0.03)
    assert_allclose(model.emission_[order], process.emission_, atol=0.03)


@pytest.mark.parametrize(("n_parameters", "n_symbols"), [(12, 2), (44, 6), (3392, 27), (3, 900)])
def test_the_matching_hmm_is_the_smallest_with_enough_parameters(n_parameters, n_symbols):
    n = count_matching_states(n_parameters, n_symbols)
    smaller, selected = (HiddenMarkovModel(k).count_parameters(n_symbols) for k in (n - 1, n))
    assert smaller < n_parameters <= selected


def test_stepwise_restarts_find_the_chain(monkeypatch):
    monkeypatch.setattr(baum_welch, "_STEPWISE_BATCH_STEPS", 400)
    transition = 0.8 * np.roll(np.eye(3), 1, axis=1) + 0.2 / 3
    process = HiddenMarkovModel.from_matrices(transition, 0.7 * np.eye(3) + 0.1)
    rows = np.array(process.sample(100, 60, random_state=0))
    model = HiddenMarkovModel(3, n_init=2, random_state=0).fit(rows)
    assert model.restart_scores_.max() > process.score(rows) - 0.003


def test_pooling_absent_symbols_reaches_a_fixed_point_of_the_full_problem():
    sequences = [[5, 5, 90, None, 299, 90] * 20]
    settings = {"symbols": range(300), "tol": 1e-12, "early_stopping": False, "random_state": 0}
    model = HiddenMarkovModel(2, n_init=1, **settings).fit(sequences)
    data = model._encode_sequences(sequences)
    value, update = chains.run_baum_welch_step(model._get_chain(), data, model.smoothing)
    assert value / data.n_observed == pytest.approx(model.history_.max(), rel=1e-12)
    assert_allclose(update.emission, model.emission_, rtol=1e-4)
