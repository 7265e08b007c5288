import numpy as np
import pytest

from ketfit.evaluation.repeats import list_repeat_seeds
from ketfit.evaluation.scores import Score, combine_repeats
from ketfit.evaluation.uncertainty import compute_fold_values, estimate_standard_error


def estimate_error(table, overlap):
    indices = np.repeat(np.arange(len(table)), table.shape[1])
    return estimate_standard_error(table.ravel(), indices, overlap)


def test_one_repeat_gives_the_standard_error_of_the_mean():
    folds = np.random.default_rng(0).normal(size=20)
    error = estimate_standard_error(folds, None, 0.25)
    assert error == pytest.approx((folds.std(ddof=1) / np.sqrt(20), 19))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_error_scales_without_overflow(scale):
    table = np.random.default_rng(0).normal(size=(3, 20))
    assert estimate_error(scale * table, 1).value / scale == pytest.approx(
        estimate_error(table, 1).value
    )


@pytest.mark.parametrize(("fold_deviation", "seed_deviation"), [(1, 0), (0, 1), (1, 0.3)])
def test_fixed_split_matches_the_variance_of_simulated_means(fold_deviation, seed_deviation):
    rng = np.random.default_rng(0)
    tables = fold_deviation * rng.normal(size=(1000, 1, 20))
    tables = tables + seed_deviation * rng.normal(size=(1000, 3, 1))
    variances = [estimate_error(table, 1).value ** 2 for table in tables]
    assert np.mean(variances) == pytest.approx(tables.mean(axis=(1, 2)).var(), rel=0.15)


def test_repeated_splits_never_claim_more_than_all_rows_could_show():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=400)
    table = np.array([rng.permutation(rows)[:100].reshape(20, 5).mean(axis=1) for _ in range(100)])
    assert estimate_error(table, 0.25).value == pytest.approx(rows.std() / 20, rel=0.15)


def test_repeated_splits_give_the_corrected_resampled_variance():
    means = np.array([1.0, 2.0, 4.0, 7.0, 9.0])
    table = np.repeat(means[:, None], 20, axis=1)
    expected = np.sqrt((1 / 5 + 25 / 75) * means.var(ddof=1))
    assert estimate_error(table, 0.25) == pytest.approx((expected, 4))


def test_unequal_folds_keep_the_mean():
    folds = compute_fold_values([1, 1, 1, 9], np.array([0, 0, 0, 2]))
    assert folds.tolist() == [0, 6]


def test_repeats_are_averaged_by_model():
    def build_scores(value, unused):
        details = {"gates": int(value), "error": value / 2, "name": "a", "absent": None}
        return [Score("model", True, value, np.full(4, value), details, unused=unused)]

    extra = [Score("only once", False, 1.0)]
    (score,) = combine_repeats([build_scores(1.0, True) + extra, build_scores(3.0, False)], 1)
    assert (score.value, score.n_repeats, score.unused) == (2, 2, False)
    assert score.standard_error == pytest.approx(1)
    assert score.details == {"gates": 2, "error": 1, "name": "a", "absent": None}


def test_more_repeats_extend_the_seeds_and_other_seeds_share_none():
    assert list_repeat_seeds(7, 5, 1)[:3] == list_repeat_seeds(7, None, 3)
    assert list_repeat_seeds(7, 1, 3) == [7]
    assert set(list_repeat_seeds(0, 5, 1)).isdisjoint(list_repeat_seeds(1, 5, 1))
    with pytest.raises(ValueError, match="repeats"):
        list_repeat_seeds(0, 0, 3)
