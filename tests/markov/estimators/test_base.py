import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from ketfit.markov import (
    HiddenMarkovModel,
    HiddenQuantumMarkovModel,
    NGramModel,
    random_process,
)
from tests.markov.helpers import (
    MODEL_CLASSES,
)


@pytest.mark.parametrize("model_class", MODEL_CLASSES)
def test_edge_cases(model_class):
    with pytest.raises(NotFittedError):
        model_class().score([[0]])
    with pytest.raises(ValueError, match="nothing to fit"):
        model_class().fit([[], [None]])
    single_symbol = model_class(random_state=0).fit([["a"] * 5, []])
    assert single_symbol.score([["a", None, "a"]]) == pytest.approx(0, abs=1e-12)
    assert (single_symbol.description_accuracy([["a"]]), single_symbol.sample(2)) == (1, ["a", "a"])
    with pytest.raises(ValueError, match=r"such as 'b'.*handle_unknown"):
        single_symbol.score([["b"]])
    with pytest.raises(ValueError, match="No observed symbol"):
        single_symbol.score([[]])
    assert single_symbol.set_params(handle_unknown="gap").score_samples([["b"], []]).tolist() == [
        0,
        0,
    ]
    declared = model_class(symbols=["z", "b", "a"], random_state=0).fit([list("abba") * 10])
    assert -30 < declared.score([["a", "z"]]) < -1
    assert_allclose(declared.predict_proba(["z", None, "a"]).sum(axis=1), 1)


@pytest.mark.parametrize("model_class", MODEL_CLASSES)
def test_public_attributes_are_the_entire_model(model_class):
    model = model_class(tokens="words", random_state=0).fit(["to be or not to be", "not to"])
    copy = clone(model)
    vars(copy).update({k: v for k, v in vars(model).items() if k.endswith("_") and k[0] != "_"})
    assert_array_equal(copy.forecast("to be", 3), model.forecast(["to", "be"], 3))


def test_bad_parameters_are_rejected():
    with pytest.raises(ValueError, match="preserve the trace"):
        HiddenQuantumMarkovModel.from_kraus([np.eye(2), np.eye(2)])
    with pytest.raises(ValueError, match="density matrix"):
        HiddenQuantumMarkovModel.from_kraus([np.eye(2)], np.diag([2, -1]))
    with pytest.raises(ValueError, match="Each row of transition"):
        HiddenMarkovModel.from_matrices([[1, 1], [0, 0]], np.eye(2))
    with pytest.raises(ValueError, match="GiB"):
        HiddenQuantumMarkovModel(10**5).fit([[0, 1]])


def test_description_accuracy_follows_its_definition():
    coin = HiddenMarkovModel.from_matrices([[1]], [[0.75, 0.25]])
    expected = (1 + np.log2(0.75) + np.tanh(-1 / 8)) / 2
    assert coin.description_accuracy([[1, 0, 0], [0, 1], [1]], burn_in=1) == pytest.approx(expected)


@pytest.mark.parametrize("model", [NGramModel(2), HiddenMarkovModel(n_init=1, random_state=0)])
def test_each_row_of_a_table_is_predicted_as_its_own_sequence(model):
    rows = np.tile([["a", "b", "b", "c"], ["c", None, "a", "b"], ["b", "c", "a", "b"]], 3)
    model.fit(rows)
    for method in (model.predict, model.predict_proba):
        expected = [method(row.tolist()).tolist() for row in rows]
        assert method(rows).tolist() == method(pd.DataFrame(rows)).tolist() == expected


def test_arrays_edited_in_place_take_effect():
    model = HiddenMarkovModel.from_matrices(np.eye(2), [[0.9, 0.1], [0.2, 0.8]], [1, 0])
    assert_allclose(model.forecast([0]), [[0.9, 0.1]])
    assert model.decode([0, 0]).path.tolist() == [0, 0]
    model.transition_[:] = model.transition_[::-1].copy()
    assert_allclose(model.forecast([0]), [[0.2, 0.8]])
    assert model.decode([0, 0]).path.tolist() == [0, 1]
    model.symbols_[:] = 1, 0
    assert model.score([[0]]) == pytest.approx(np.log(0.1))
    quantum = random_process(2, 2, random_state=0)
    before = quantum.predict_proba([0, 1, 1])
    quantum.kraus_[:] = quantum.kraus_[::-1].copy()
    assert_allclose(quantum.predict_proba([1, 0, 0]), before[:, ::-1])


def test_predictions_in_blocks_are_the_most_probable_symbols():
    codes = np.random.default_rng(0).integers(300, size=1000)
    for model in (NGramModel(2).fit(codes), random_process(2, 300, random_state=0)):
        expected_codes = model.predict_proba(codes).argmax(axis=1)
        assert_array_equal(model.predict(codes), model.symbols_[expected_codes])
