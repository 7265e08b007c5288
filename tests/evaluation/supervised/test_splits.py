import numpy as np
import pytest

from ketfit.evaluation.supervised.splits import merge_groups, split_holdout


def test_split_is_stratified_and_keeps_a_training_row_per_class():
    y = np.repeat(list("abcd"), [400, 1, 39, 1])
    for seed in range(20):
        split = split_holdout(y, "classification", 0.25, np.random.default_rng(seed))
        assert sorted([*split.train, *split.test]) == list(range(len(y)))
        assert set(y[split.train]) == set("abcd")
        assert abs(np.sum(y[split.test] == "c") - 39 / 4) < 2


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_groups_stay_on_one_side_and_in_one_fold(task):
    rng = np.random.default_rng(0)
    groups = np.unique(rng.integers(60, size=300), return_inverse=True)[1]
    y = rng.integers(3, size=300)
    for seed in range(10):
        split = split_holdout(y, task, 0.25, np.random.default_rng(seed), groups)
        assert not set(groups[split.train]) & set(groups[split.test])
        assert len(split.train) + len(split.test) == 300
        assert 45 < len(split.test) < 105
        for rows, folds in [
            (split.test, split.test_folds),
            (split.train, split.assign_folds(split.train, 4)),
        ]:
            assert len(set(zip(groups[rows], folds, strict=True))) == len(set(groups[rows]))


def test_split_by_time_holds_out_whole_latest_times_in_contiguous_folds():
    times = np.random.default_rng(0).permutation(np.arange(200) // 5)
    groups = np.arange(200)
    groups[times.argmax()] = times.argmin()
    split = split_holdout(np.arange(200.0), "regression", 0.25, None, groups, times)
    assert (times[split.train].max(), times[split.test].min()) == (29, 30)
    assert set(np.flatnonzero(times >= 30)) - set(split.test) == {times.argmax()}
    folds_by_time = split.test_folds[times[split.test].argsort()]
    assert (np.diff(folds_by_time) >= 0).all()
    assert len(set(folds_by_time)) >= 8


def test_a_class_of_two_rows_is_scored_beside_the_majority():
    y = np.repeat(["a", "b"], [40, 2])
    split = split_holdout(y, "classification", 0.25, np.random.default_rng(0))
    assert set(y[split.test]) == set(y[split.train]) == {"a", "b"}


def test_merged_groups_are_transitive():
    merged = merge_groups(np.array([0, 0, 1, 1, 2]), np.array([0, 1, 1, 2, 3]))
    assert merged.tolist() == [0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": np.arange(20) % 2}, "each of the 2 groups"),
        ({"times": np.zeros(20, int)}, "same time"),
        ({"times": np.arange(20)}, "All 15 training rows are of class 0"),
    ],
)
def test_impossible_split_names_its_cause(options, message):
    y = np.repeat([0, 1], [16, 4])
    with pytest.raises(ValueError, match=message):
        split_holdout(y, "classification", 0.25, np.random.default_rng(0), **options)
