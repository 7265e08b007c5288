"""The comparison's rows, its isolation from the held-out samples, and its validation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity

from ketfit._core.errors import ParameterError
from ketfit.loading import compare
from ketfit.loading.comparison import prepare_comparison

SAMPLES = np.random.default_rng(0).normal(size=200)
ARGUMENTS = {
    "n_qubits": 3,
    "bounds": None,
    "sample_weight": None,
    "max_two_qubit_gates": None,
    "tol": None,
    "connectivity": "full",
    "shots": 100,
    "backend": None,
    "baselines": (),
    "repeats": 1,
    "n_jobs": None,
    "device": "cpu",
    "random_state": 0,
}


def get_scores(result):
    return {score.model: score for score in result.comparison.scores}


def test_only_measured_rows_decide_the_verdict():
    result = compare(SAMPLES, **ARGUMENTS)
    assert [(s.stable_name or s.model, s.quantum, s.ideal) for s in result.comparison.scores] == [
        ("shallow loader", True, True),
        ("quantum GAN", True, True),
        ("quantum GAN, with shots", True, False),
        ("exact loader", True, True),
        ("shallow loader, with shots", True, False),
        ("kernel density", False, False),
        ("Gaussian mixture", False, False),
        ("normal", False, False),
        ("Student t", False, False),
        ("unentangled loader", False, False),
    ]
    for name in ("quantum GAN, 100 shots", "shallow loader, 100 shots"):
        counts = 100 * result.repeats[0].probabilities[name]
        assert_allclose(counts, counts.round())
    assert result.loader.n_samples_ == pytest.approx(200 * (1 - result.loader.mass_outside_))


def test_scores_match_a_direct_computation_with_samples_off_the_grid():
    result = compare(SAMPLES, **ARGUMENTS | {"bounds": (-1.4, 1.4)})
    train_mask = result.repeats[0].split.train_weights > 0
    bins = np.round((SAMPLES + 1.4) / 0.4).astype(int)
    inside_mask = (bins >= 0) & (bins < 8)
    n_inside = np.count_nonzero(train_mask & inside_mask)
    outside_probability = (150 - n_inside + 1) / 152
    assert (~train_mask & ~inside_mask).any()
    histogram = np.bincount(bins[train_mask & inside_mask]) / n_inside
    assert_allclose(result.models["exact loader"], histogram)
    for name, score in get_scores(result).items():
        model = result.models[name]
        if name.endswith("shots"):
            model = (100 * model + 1 / 8) / 101
        model = (1 - outside_probability) * (n_inside * model + 1 / 8) / (n_inside + 1)
        expected = [model[i] if 0 <= i < 8 else outside_probability for i in bins[~train_mask]]
        assert score.value == pytest.approx(-np.log(expected).mean())
        assert score.parts.mean() == pytest.approx(score.value)


@pytest.mark.parametrize("seed", range(4))
def test_changing_a_held_out_sample_changes_no_scored_model(seed):
    rng = np.random.default_rng(seed)
    n_columns = 1 + seed % 2
    samples = rng.standard_t(4, (120, n_columns))
    weights = None if seed < 2 else rng.integers(1, 3, 120)
    arguments = ARGUMENTS | {"n_qubits": 4 // n_columns, "sample_weight": weights}
    arguments |= {"random_state": seed, "baselines": [KernelDensity()]}
    before = compare(samples, **arguments).repeats[0]
    samples[rng.choice(np.flatnonzero(before.split.train_weights == 0), 5)] += 1000
    result = compare(samples, **arguments)
    after = result.repeats[0]
    assert_array_equal(after.split.grid.bounds, before.split.grid.bounds)
    np.testing.assert_equal(after.probabilities, before.probabilities)
    assert after.scores[0].value != before.scores[0].value
    assert np.isfinite([score.value for score in result.comparison.scores]).all()


def test_repeats_use_new_splits_and_average_their_scores():
    result = compare(SAMPLES, **ARGUMENTS | {"repeats": 2})
    first, second = result.repeats
    assert (first.split.train_weights != second.split.train_weights).any()
    score = result.comparison.scores[0]
    assert score.value == pytest.approx((first.scores[0].value + second.scores[0].value) / 2)
    assert (score.n_repeats, score.overlap) == (2, 0.25)
    curve = next(iter(result.compute_shot_curves().values()))
    assert curve[100] == pytest.approx(get_scores(result)["shallow loader, 100 shots"].value)
    assert curve[100_000] == pytest.approx(score.value, abs=0.01)


def test_user_baselines_are_rows_and_a_failure_is_a_note():
    baselines = {"mine": GaussianMixture(), "broken": GaussianMixture(1000)}
    result = compare(SAMPLES, **ARGUMENTS | {"baselines": baselines})
    scores = get_scores(result)
    assert scores["mine"].value == pytest.approx(scores["normal"].value, abs=0.005)
    assert np.isnan(scores["broken"].value)
    assert any(note.startswith("broken failed: ValueError") for note in result.comparison.notes)
    assert not hasattr(baselines["mine"], "means_")


def test_a_backend_moves_the_verdict_to_the_noisy_row():
    pytest.importorskip("qiskit_aer")
    pytest.importorskip("qiskit_ibm_runtime")
    samples = np.repeat([0, 7], 200)
    result = compare(samples, **ARGUMENTS | {"backend": "manila", "shots": 2000})
    name = "shallow loader, 2,000 shots on manila"
    assert [s.model for s in result.comparison.scores if s.quantum and not s.ideal] == [name]
    assert result.models[name][1:7].sum() > 0.02
    assert result.comparison.outcome == "classical"
    with pytest.raises(ParameterError, match="At most 5 qubits"):
        prepare_comparison(SAMPLES, **ARGUMENTS | {"backend": "manila", "n_qubits": 6})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_qubits", 0),
        ("bounds", (1, 0)),
        ("tol", -1),
        ("connectivity", "ring"),
        ("shots", 0),
        ("repeats", 0),
        ("backend", 3),
        ("baselines", {"normal": GaussianMixture()}),
        ("device", "tpu"),
    ],
)
def test_preparation_names_the_invalid_parameter(name, value):
    with pytest.raises(ParameterError) as raised:
        prepare_comparison(SAMPLES, **ARGUMENTS | {name: value})
    assert raised.value.parameters == (name,)


def test_equal_held_out_samples_give_no_win():
    samples = np.append(np.random.default_rng(0).normal(size=100), [1e300, -1e300])
    assert compare(samples, **ARGUMENTS | {"shots": 2000}).comparison.is_tie
