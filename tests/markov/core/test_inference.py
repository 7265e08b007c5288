import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ketfit.markov import (
    HiddenMarkovModel,
    HiddenQuantumMarkovModel,
    NGramModel,
    SplitHiddenQuantumMarkovModel,
)
from ketfit.markov.core.inference import engine
from tests.markov import oracle
from tests.markov.helpers import (
    MODEL_FACTORIES,
    create_random_quantum_model,
    encode_codes,
    sample_ragged_sequences,
)


@pytest.fixture(params=MODEL_FACTORIES)
def model(request):
    return MODEL_FACTORIES[request.param](np.random.default_rng(0))


def test_short_sequences_sum_to_one_and_match_brute_force(model):
    sequences = list(itertools.product(range(3), repeat=4))
    actual = np.exp(model.score_samples(sequences))
    assert actual.sum() == pytest.approx(1, abs=1e-12)
    assert_allclose(actual, [oracle.compute_probability(model, s) for s in sequences], rtol=1e-10)


def test_a_missing_step_sums_over_symbols_and_burn_in_conditions(model):
    marginal = np.exp(model.score_samples([[0, y, 2] for y in range(3)])).sum()
    total, first, empty = model.score_samples([[0, None, 2], [0], []])
    assert (total, empty) == (pytest.approx(np.log(marginal)), 0)
    assert_allclose(model.score_samples([[0], [0, None, 2], []], burn_in=1), [0, total - first, 0])
    assert model.score([[0, None, 2]]) == pytest.approx(total / 2)


def test_predictions_use_only_the_past(model):
    past = [2, None, 0]
    past_probability = oracle.compute_probability(model, past)
    future_probabilities = [
        [oracle.compute_probability(model, [*past, *[None] * k, y]) for y in range(3)]
        for k in range(3)
    ]
    assert_allclose(model.forecast(past, 3), np.array(future_probabilities) / past_probability)
    assert_allclose(
        model.predict_proba([*past, 1, 1])[3], np.array(future_probabilities[0]) / past_probability
    )
    assert_allclose(
        model.forecast([], 1)[0], [oracle.compute_probability(model, [y]) for y in range(3)]
    )
    assert model.predict_proba([]).shape == (0, 3)
    assert len(model.filter([])) == len(model.smooth([])) == len(model.decode([]).path) == 0


@pytest.mark.parametrize(
    "create_model",
    [MODEL_FACTORIES["qubit"], MODEL_FACTORIES["split"], MODEL_FACTORIES["hmm"], None],
)
def test_samples_follow_the_model(create_model):
    rng = np.random.default_rng(1)
    n = 20_000
    model = (
        create_model(rng) if create_model else NGramModel(3).fit(sample_ragged_sequences(rng, 9, 9))
    )
    expected = np.exp(model.score_samples(list(itertools.product(range(3), repeat=3))))
    counts = np.bincount(np.array(model.sample(3, n, random_state=0)) @ [9, 3, 1], minlength=27)
    assert (np.abs(counts - n * expected) < 5 * np.sqrt(n * expected) + 1).all()


def create_non_mixing_hmm(rng):
    return HiddenMarkovModel.from_matrices(np.eye(2), [[0.5, 0.3, 0.2], [0.5, 0.301, 0.199]])


def create_apparently_mixing_hmm(rng):
    """Each run of zeros implies state 0, but the first symbol rules that state out."""
    return HiddenMarkovModel.from_matrices(np.eye(2), [[0.99, 0.01, 0], [0.001, 0.009, 0.99]])


@pytest.mark.parametrize(
    "create_model",
    [
        MODEL_FACTORIES["qubit"],
        MODEL_FACTORIES["hmm"],
        create_non_mixing_hmm,
        create_apparently_mixing_hmm,
    ],
)
def test_chunking_long_sequences_changes_nothing(create_model, monkeypatch):
    rng = np.random.default_rng(5)
    model = create_model(rng)
    sequences = [model.sample(n, random_state=n) for n in (90_000, 7, 5000)]
    data = encode_codes(
        [[2] + [0] * 9000] if create_model is create_apparently_mixing_hmm else sequences, 3
    )
    process = model._build_process(data)
    chunked, threaded = (
        engine.run_inference(process, data, backward=True, n_threads=n) for n in (1, 3)
    )
    monkeypatch.setattr(engine, "_MAX_UNSPLIT_LENGTH", 10**9)
    unchunked = engine.run_inference(process, data, backward=True)
    assert np.isfinite(unchunked.log_likelihood)
    assert chunked.log_likelihood == pytest.approx(unchunked.log_likelihood, rel=1e-12)
    assert_allclose(chunked.states, unchunked.states, atol=1e-10)
    if (
        create_model is not create_apparently_mixing_hmm
    ):  # whose derivatives by its impossible events are infinite
        assert_allclose(chunked.effects, unchunked.effects, atol=1e-9)
        assert_allclose(chunked.gradient, unchunked.gradient, rtol=1e-8, atol=1e-6)
    for array, threaded_array in zip(chunked, threaded, strict=True):
        assert_array_equal(array, threaded_array)


@pytest.mark.parametrize("name", ["qubit", "split"])
def test_smoothed_states_average_to_the_filtered_state(name):
    model = MODEL_FACTORIES[name](np.random.default_rng(7))
    filtered = oracle.apply_symbol(model.kraus_, model.initial_state_, 1)
    futures = [[1, *rest] for rest in itertools.product(range(3), repeat=2)]
    assert_allclose(
        model.filter([1, 0])[0] * oracle.compute_probability(model, [1]), filtered, atol=1e-14
    )
    mean = sum(oracle.compute_probability(model, s) * model.smooth(s)[0] for s in futures)
    assert_allclose(mean, filtered, atol=1e-12)


def test_the_shared_split_model_is_the_unsplit_one_with_three_operators():
    rng = np.random.default_rng(9)
    model = create_random_quantum_model(rng, 3, 3, 2)
    sequences = sample_ragged_sequences(rng, 10, 40)
    for n in (1, 2, 5):
        operators = np.repeat(model.kraus_[:, None, :, None], n, axis=1)
        split = SplitHiddenQuantumMarkovModel.from_kraus(
            operators, [model.initial_state_ / n] * n, shared=True
        )
        assert_allclose(split.score_samples(sequences), model.score_samples(sequences), rtol=1e-12)


def test_unused_states_and_impossible_symbols_never_give_nan():
    hmm = HiddenMarkovModel.from_matrices(np.eye(2), [[0.01, 0.99, 0], [1, 0, 0]], [1, 0])
    assert_allclose(hmm.smooth([0] * 1000), [[1, 0]] * 1000)
    for model in (hmm, HiddenQuantumMarkovModel.from_hmm(hmm)):
        assert np.isfinite(model.smooth([0] * 1000)).all()
        assert model.score_samples([[0, 2, 0], [0] * 5000]).tolist() == [
            -np.inf,
            pytest.approx(5000 * np.log(0.01)),
        ]
        for method in (model.predict_proba, model.forecast, model.smooth, model.decode):
            with pytest.raises(ValueError, match="step 1 probability 0"):
                method([0, 2, 0])
