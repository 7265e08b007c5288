import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from ketfit.markov import (
    HiddenQuantumMarkovModel,
    NGramModel,
    SequenceClassifier,
)
from ketfit.markov.core.encoding.alphabet import build_alphabet
from ketfit.markov.core.encoding.encoder import encode_sequences


@pytest.mark.parametrize(
    ("sequences", "tokens"),
    [
        ([[7, 3, None, 7]], None),
        ([7, 3, None, 7], None),
        (np.array([[7, 3, np.nan, 7]]), None),
        (np.ma.array([7, 3, 0, 7], mask=[0, 0, 1, 0]), None),
        ([pd.Series([7, 3, None, 7], dtype="Int64")], None),
        ([pd.Series(["y", "x", None, "y"], dtype="category")], None),
        (pd.DataFrame([["y", "x", None, "y"]]), None),
        (iter([iter([(2, 0), (1, 5), None, (2, 0)])]), None),
        ([["y", 1, float("nan"), "y"]], "words"),
    ],
)
def test_any_container_and_label_gives_the_same_model(sequences, tokens):
    model = NGramModel(2, tokens=tokens).fit(sequences)
    assert_allclose(model.forecast([], 2), NGramModel(2).fit([[1, 0, None, 1]]).forecast([], 2))


@pytest.mark.parametrize(
    ("sequences", "message"),
    [
        (["rain", "sun"], "ambiguous"),
        ("rain", "ambiguous"),
        (np.zeros((5, 1)), "ambiguous"),
        ([np.zeros((5, 1))], "flat list"),
        ([[[1], [2]]], "must be a label"),
        ([[1, 2], None], "Sequence 1"),
        ([], "no sequences"),
        (np.linspace(0, 1, 200), "bins"),
    ],
)
def test_bad_sequences_are_rejected(sequences, message):
    with pytest.raises(ValueError, match=message):
        HiddenQuantumMarkovModel().fit(sequences)


def test_sparse_input_and_missing_labels_are_named():
    with pytest.raises(TypeError, match=r"sequences\.toarray"):
        NGramModel().fit(csr_array(np.eye(3)))
    with pytest.raises(ValueError, match="y is None"):
        SequenceClassifier().fit([[0, 1], [1, 0]], None)


SYMBOLS = [7, -2, 3, 200]


ALPHABET = build_alphabet(SYMBOLS)


LABELS = [3, 200, 7, 7] * 30


def create_read_only_array(values, dtype):
    array = np.array(values, dtype)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "sequence",
    [
        LABELS,
        [*LABELS, -2, None],
        [*LABELS, 3.0, np.nan],
        *(create_read_only_array(LABELS, dtype) for dtype in ("u1", "u8", "i2", "f4", "f8", "O")),
        create_read_only_array([-2, np.nan, 7], "f4"),
        create_read_only_array(LABELS, "i8")[::-2],
        pd.Series([*LABELS, None], dtype="Int64"),
        pd.Series([*LABELS, None], dtype="category"),
    ],
    ids=lambda sequence: str(getattr(sequence, "dtype", "list")),
)
def test_labels_are_encoded_identically_in_any_container(sequence):
    expected = [4 if pd.isna(label) else SYMBOLS.index(label) for label in sequence]
    assert encode_sequences([sequence], None, ALPHABET)[0].codes.tolist() == expected
    assert encode_sequences([sequence, sequence], None, ALPHABET)[0].codes.tolist() == 2 * expected


@pytest.mark.parametrize(
    "unknown_number", [4, -3, 201, 3.5, np.inf, 2**63 - 1, -(2**63), 2**64 - 2]
)
def test_a_number_outside_the_alphabet_is_never_mistaken_for_a_symbol(unknown_number):
    for sequence in ([*LABELS, unknown_number], np.array([unknown_number])):
        with pytest.raises(ValueError, match="not in the model's alphabet"):
            encode_sequences([sequence], None, ALPHABET)
        assert encode_sequences([sequence], None, ALPHABET, "gap")[0].codes[-1] == 4


def test_characters_are_not_their_code_points():
    for sequences, symbols in [("a", [97]), ([[97]], ["a"]), (np.array([97]), ["a"])]:
        with pytest.raises(ValueError, match="not in the model's alphabet"):
            encode_sequences(sequences, "characters", build_alphabet(symbols))
