"""The comparison's rows, its isolation from the held-out symbols, and its validation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ketfit._core.errors import ParameterError
from ketfit.evaluation.baselines import Baseline
from ketfit.markov import HiddenMarkovModel, NGramModel, compare, comparison, published_process
from ketfit.markov.baselines import ModelSpec

TEXT = "aab" * 40
OPTIONS = {
    "tokens": "characters",
    "test_size": 0.25,
    "shots": 100,
    "baselines": (),
    "repeats": 1,
    "n_jobs": None,
    "random_state": 0,
}


class SymbolFrequencies:
    def fit(self, sequences):
        self.labels = [label for sequence in sequences for label in sequence]

    def log_probabilities(self, sequences):
        counts = [[self.labels.count(label) or 1 for label in sequence] for sequence in sequences]
        return [np.log(np.array(row) / len(self.labels)) for row in counts]


def get_scores(result):
    return {score.model: score for score in result.comparison.scores}


def create_split(sequences, seed=0):
    return comparison.prepare_comparison(sequences, 2, 1, 3, **OPTIONS).create_split(seed)


def test_a_table_entry_becomes_a_row(monkeypatch):
    entry = Baseline("short n-gram", lambda _: ModelSpec(NGramModel(), {"order": [1, 3]}))
    monkeypatch.setattr(comparison, "BASELINES", [entry])
    result = compare(TEXT, **OPTIONS)
    assert [
        (s.model, s.quantum, s.ideal, s.details["states"]) for s in result.comparison.scores
    ] == [
        ("quantum", True, True, 2),
        ("quantum, 100 shots", True, False, 2),
        ("split quantum", True, True, 6),
        ("split quantum, 100 shots", True, False, 6),
        ("short n-gram", False, False, None),
    ]
    assert result.models["short n-gram"].order == 3


def test_held_out_ends_are_conditioned_on_the_past_and_unknown_symbols_cost_alike():
    sequence = [*TEXT[:100], "z", *TEXT[101:]]
    result = compare([sequence], **OPTIONS)
    sequence[100] = None
    for name, score in get_scores(result).items():
        assert np.isfinite(score.value)
        if not name.endswith("shots"):
            expected = np.exp(result.models[name].log_probabilities([sequence])[0][90:])
            expected[10] = 0
            assert score.value == pytest.approx(-np.log2((90 * expected + 1 / 3) / 91).mean())


@pytest.mark.parametrize(("seed", "shape"), [(0, (1, 300)), (1, (12, 40)), (2, (3, 100))])
def test_changing_a_held_out_symbol_changes_no_scored_model(seed, shape):
    rng = np.random.default_rng(seed)
    sequences = rng.integers(1, 4, shape)
    options = OPTIONS | {"random_state": seed}
    before = compare(sequences, **options)
    split = before.repeats[0].split
    held_out = split.symbols[split.test.codes[: shape[1]]]
    row = np.flatnonzero((sequences == held_out).all(axis=1))[0]
    sequences[row, -2:] = 0, sequences[row, -1] % 3 + 1
    after = compare(sequences, **options)
    probe = rng.integers(1, 4, (2, 50))
    for name, model in after.models.items():
        assert model.symbols_.tolist() == [1, 2, 3]
        assert model.score(probe) == before.models[name].score(probe)
    assert after.comparison.scores[0].value != before.comparison.scores[0].value


def test_shots_add_the_binomial_cost():
    result = compare(np.random.default_rng(0).integers(4, size=(4, 2000)), 1, 1, 1, **OPTIONS)
    scores = get_scores(result)
    curve = result.compute_shot_curves()["quantum"]
    assert curve[100] == scores["quantum, 100 shots"].value
    # To second order, E[-ln(estimate / p)] = (1 - p) / (2 p shots).
    expected = {shots: 3 / (2 * shots * np.log(2)) for shots in (30, 100, 100_000)}
    actual = [curve[shots] - scores["quantum"].value for shots in expected]
    assert_allclose(actual, list(expected.values()), rtol=0.4, atol=0.01)


def test_the_clock_wins_at_equal_memory_only():
    result = compare(published_process("clock").sample(300, 10, random_state=0), random_state=0)
    assert result.equal_memory.outcome == "quantum"
    assert [score.details["states"] for score in result.equal_memory.scores] == [2, 2, 2]
    assert result.comparison.contribution.effect == "gain"
    assert result.comparison.outcome == "tie"
    assert result.comparison.winner.n_repeats == 3


def test_a_classical_process_with_two_states_gives_no_win_at_equal_memory():
    even_process = "".join(np.random.default_rng(0).choice(["0", "11"], 1000))
    result = compare(even_process, **OPTIONS | {"shots": 1000})
    scores = get_scores(result)
    assert scores["quantum, 1,000 shots"].value < 0.9 * scores["HMM, equal states"].value
    assert result.equal_memory.outcome != "quantum"
    assert result.comparison.contributes_nothing


def test_user_baselines_are_rows_and_a_failure_is_a_note():
    baselines = {
        "plain": SymbolFrequencies(),
        "unigram": NGramModel(1),
        "broken": HiddenMarkovModel(0),
    }
    result = compare(TEXT, **OPTIONS | {"baselines": baselines})
    scores = get_scores(result)
    assert scores["plain"].value == pytest.approx(scores["unigram"].value, abs=0.001)
    assert np.isnan(scores["broken"].value)
    assert any(note.startswith("broken failed") for note in result.comparison.notes)


@pytest.mark.parametrize("seed", range(3))
def test_copied_sequences_stay_on_one_side_and_in_one_fold(seed):
    rows = np.tile(np.random.default_rng(seed).integers(4, size=(12, 30)), (3, 1))
    split = create_split(rows, seed)
    train, test = (
        list(map(bytes, side.codes.reshape(-1, 30))) for side in (split.train, split.test)
    )
    assert set(train).isdisjoint(test)
    assert (
        len(set(zip(test, map(bytes, split.folds.reshape(-1, 30)), strict=True))) == len(test) / 3
    )


def test_copies_of_one_sequence_hold_out_their_ends():
    split = create_split(np.tile(np.random.default_rng(0).integers(4, size=40), (20, 1)))
    assert split.train.lengths.tolist() == [30] * 20


def test_short_sequences_that_coincide_are_not_copies():
    split = create_split(np.random.default_rng(0).integers(2, size=(400, 3)))
    train, test = (set(map(bytes, side.codes.reshape(-1, 3))) for side in (split.train, split.test))
    assert len(train) == len(test) == 8
    assert np.ptp(split.folds.reshape(-1, 3), axis=1).max() == 0


@pytest.mark.parametrize(
    ("name", "value"), [("shots", 0), ("repeats", 0), ("baselines", {"n-gram": NGramModel()})]
)
def test_preparation_names_the_invalid_parameter(name, value):
    with pytest.raises(ParameterError) as raised:
        comparison.prepare_comparison(TEXT, 2, 1, 3, **OPTIONS | {name: value})
    assert raised.value.parameters == (name,)
    with pytest.raises(ParameterError, match="n_substates"):
        comparison.prepare_comparison(TEXT, 2, 1, 0, **OPTIONS)


def test_smoothing_alone_gives_no_win_on_a_deterministic_sequence():
    assert compare([["a", None, "b"] * 40] * 2, repeats=1, random_state=0).comparison.is_tie
