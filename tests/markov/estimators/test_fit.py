import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from ketfit import markov
from ketfit.markov import (
    HiddenMarkovModel,
    HiddenQuantumMarkovModel,
    SplitHiddenQuantumMarkovModel,
)
from tests.markov.helpers import (
    MODEL_CLASSES,
    sample_rows,
)


@pytest.mark.parametrize(
    ("process", "optimizer"),
    [
        (markov.published_process("clock"), "lbfgs"),
        (markov.published_process("monras"), "cayley"),
        (markov.published_process("six-symbol"), "lbfgs"),
        (markov.random_process(3, 5, random_state=0), "lbfgs"),
    ],
)
def test_known_processes_are_learnt(process, optimizer):
    model = HiddenQuantumMarkovModel(process.n_states, optimizer=optimizer, random_state=0)
    model.fit(sample_rows(process, 80))
    test = sample_rows(process, 40, seed=1)
    assert model.converged_
    assert model.score(test) > process.score(test) - 0.004
    total = np.einsum("yaji,yajk->ik", model.kraus_.conj(), model.kraus_)
    assert_allclose(total, np.eye(process.n_states), atol=1e-12)


def test_only_the_default_split_model_can_count_to_six():
    cycle = [[0, 0, 0, 0, 0, 1] * 40] * 50
    split = SplitHiddenQuantumMarkovModel(2, 3, random_state=0).fit(cycle)
    unsplit = HiddenQuantumMarkovModel(2, 3, random_state=0).fit(cycle)
    shared = SplitHiddenQuantumMarkovModel(2, 3, shared=True, random_state=0).fit(cycle)
    assert split.score(cycle) > -0.002
    assert unsplit.score(cycle) < -0.1
    assert shared.score(cycle) == pytest.approx(unsplit.score(cycle), abs=1e-9)
    totals = np.einsum("ynmaji,ynmajk->nik", split.kraus_.conj(), split.kraus_)
    assert_allclose(totals, [np.eye(2)] * 3, atol=1e-12)
    assert np.abs(np.diff(split.decode(cycle[0]).path)).max() == 1


@pytest.mark.parametrize("model_class", MODEL_CLASSES[:3])
def test_the_initial_state_is_learnt_and_threads_change_nothing(model_class):
    sequences = [
        ["start", *row] for row in sample_rows(markov.published_process("clock"), 200, 30).tolist()
    ]
    serial, threaded = (
        model_class(3, tol=1e-3, n_jobs=n, random_state=0).fit(sequences) for n in (1, 2)
    )
    assert serial.forecast([])[0, serial.symbols_.tolist().index("start")] > 0.98
    assert_array_equal(serial.score_samples(sequences), threaded.score_samples(sequences))


def test_reaching_max_iter_is_reported():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model = HiddenMarkovModel(4, max_iter=2, random_state=0).fit([[0, 1, 1, 2] * 500])
    assert (model.converged_, model.stop_reason_, model.n_iter_) == (False, "max_iter", 2)


def test_early_stopping_prevents_overfitting():
    train, test = np.random.default_rng(0).integers(4, size=(2, 20, 50))
    model = HiddenQuantumMarkovModel(4, 2, n_init=1, random_state=0)
    unregularized = clone(model).set_params(early_stopping=False, tol=1e-4).fit(train)
    assert model.fit(train).stop_reason_ == "held-out"
    assert model.score(test) > unregularized.score(test) + 0.05
