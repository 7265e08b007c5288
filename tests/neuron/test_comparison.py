"""The comparison's rows, and its validation before any fit."""

import numpy as np
import pytest
from sklearn import config_context, datasets

from ketfit._core.errors import ParameterError
from ketfit.hardware import DeviceNoise
from ketfit.neuron import QuantumMLPRegressor, compare
from ketfit.neuron.comparison import prepare_comparison

X, LABELS = datasets.make_moons(200, noise=0.15, random_state=0)
ARGUMENTS = {"shots": 1000, "test_size": 0.25, "repeats": 1, "random_state": 0}


def get_values(result):
    return [score.value for score in result.comparison.scores]


def test_text_labels_score_as_their_codes_do():
    result = compare(X, np.array(["a", "b"], object)[LABELS], "classification", **ARGUMENTS)
    assert get_values(result) == get_values(compare(X, LABELS, "classification", **ARGUMENTS))
    assert [score.stable_name or score.model for score in result.comparison.scores] == [
        "quantum network, exact",
        "quantum network, with shots",
        "variational classifier",
        "scikit-learn MLP",
        "scikit-learn MLP, stopped early",
        "logistic regression",
        "gradient boosting",
        "kernel ridge",
        "always the commonest",
    ]
    assert all(score.timing_keys == ("fit ms",) for score in result.comparison.scores[:-1])


def test_verdict_rests_on_shots_and_a_useless_activation_prices_no_device():
    noise = np.random.default_rng(0).normal(0, 0.1, len(X))
    for y, has_gain in [(X.sum(axis=1) + noise, False), (np.sin(2 * X[:, 0]) + noise, True)]:
        comparison = compare(X, y, **ARGUMENTS).comparison
        exact, sampled = comparison.scores[:2]
        assert exact.ideal
        assert comparison.best_quantum is sampled
        assert comparison.contribution.ablation == "ridge regression"
        assert comparison.contribution.effect == ("gain" if has_gain else "none")
        assert any("On a device" in note for note in comparison.notes) == has_gain


def test_with_noise_only_noisy_rows_contend_and_the_variational_row_is_quantum():
    noise = DeviceNoise(two_qubit_error=0.01, readout_error=0.02)
    result = compare(X, LABELS, "classification", noise=noise, **ARGUMENTS)
    assert {score.model: score.ideal for score in result.comparison.scores if score.quantum} == {
        "quantum network, exact": True,
        "quantum network, 1,000 shots": True,
        "quantum network, 1,000 shots, device noise": False,
        "variational classifier, 1,000 shots, device noise": False,
    }
    assert result.comparison.best_quantum.model.endswith("device noise")
    np.testing.assert_array_equal(
        result.model.predict(X[result.holdout.test]),
        result.predictions["quantum network, 1,000 shots, device noise"],
    )


def test_shot_curve_passes_through_the_scored_row():
    result = compare(X, X.prod(axis=1), **ARGUMENTS | {"repeats": 2})
    (curve,) = result.compute_shot_curves().values()
    exact_value, sampled_value = get_values(result)[:2]
    assert curve[1000] == pytest.approx(sampled_value)
    assert curve[100_000] == pytest.approx(exact_value, rel=0.1)
    assert curve[10] > 2 * sampled_value


def test_pandas_output_setting_changes_nothing():
    expected = get_values(compare(X, X.prod(axis=1), **ARGUMENTS))
    with config_context(transform_output="pandas"):
        assert get_values(compare(X, X.prod(axis=1), **ARGUMENTS)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"shots": 0}, "shots"),
        ({"noise": "fez"}, "noise"),
        ({"backend": 3}, "backend"),
        ({"repeats": 0}, "repeats"),
        ({"groups": [1, 2]}, "groups"),
        ({"times": ["1/2/2020"] * 200}, "times"),
        ({"baselines": ["forest"]}, "baselines"),
        ({"test_size": 2}, "test_size"),
        ({"max_updates": 0}, "max_updates"),
        ({"activation": "relu", "expansion": "taylor"}, "expansion"),
        ({"method": "ladder", "degree": 80}, "degree"),
    ],
)
def test_preparation_names_the_invalid_parameter(arguments, name):
    with pytest.raises(ParameterError) as raised:
        prepare_comparison(X, LABELS, "classification", **ARGUMENTS | arguments)
    assert name in raised.value.parameters


def test_preparation_fits_nothing_and_rejects_masked_values(monkeypatch):
    monkeypatch.delattr(QuantumMLPRegressor, "fit")
    assert len(prepare_comparison(X, LABELS, "regression", **ARGUMENTS).holdout.test) == 50
    with pytest.raises(ValueError, match="X has masked values"):
        prepare_comparison(np.ma.masked_greater(X, 1.5), LABELS, "regression", **ARGUMENTS)
