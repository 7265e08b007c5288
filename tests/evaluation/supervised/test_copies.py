"""Copied rows, against rows that coincide by chance."""

import numpy as np
import pytest
from scipy import sparse

from ketfit.evaluation.supervised.copies import find_copies, find_near_copies, hash_rows


def test_hashes_are_equal_exactly_where_rows_are_in_any_format():
    X = np.random.default_rng(0).choice([-1.0, -0.0, 0.0, 1.0, 2.0], size=(3000, 5))
    hashes = hash_rows(X)
    row_indices = np.unique(X + 0.0, axis=0, return_inverse=True)[1]
    assert len(set(zip(hashes, row_indices, strict=True))) == len(set(hashes))
    assert len(set(hashes)) == len(set(row_indices))
    for converted in (sparse.csr_array(X), np.asfortranarray(X, np.float32)):
        assert (hash_rows(converted) == hashes).all()


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_levels", [2, 5, 10**9])
def test_copies_share_a_group_although_their_identifiers_differ(n_levels, convert):
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(80), 4)
    X = np.c_[np.arange(320), rng.integers(n_levels, size=(80, 10))[rows]].astype(float)
    y = rng.integers(2, size=80)[rows]
    groups = find_copies(convert(X), y, [0], is_regression=False)
    assert (np.ptp(groups.reshape(80, 4), axis=1) == 0).all()
    assert len(set(groups)) == len(np.unique(X[:, 1:], axis=0))
    assert find_copies(convert(X), y, [], is_regression=False) is None


@pytest.mark.parametrize("n_rows", [100, 500, 5000])
@pytest.mark.parametrize("seed", range(5))
def test_dependent_discrete_columns_coincide_by_chance(n_rows, seed):
    rng = np.random.default_rng(seed)
    deck = rng.choice(4, n_rows, p=[0.15, 0.15, 0.3, 0.4])
    is_male = rng.random(n_rows) < np.where(deck == 3, 0.97, 0.6)
    is_child = (rng.random(n_rows) < 0.1) & (deck < 3)
    y = (rng.random(n_rows) < np.where(is_male, 0.2, 0.75)).astype(int)
    for X in (np.c_[deck, is_male, is_child], np.c_[np.eye(4)[deck], is_male, is_child]):
        assert find_copies(X.astype(float), y, [], is_regression=False) is None


def test_a_truth_table_is_no_set_of_copies():
    X = np.random.default_rng(0).integers(2, size=(600, 6))
    assert find_copies(X.astype(float), X[:, 0] ^ X[:, 1], [], is_regression=False) is None


def test_a_continuous_target_reveals_copies_of_discrete_rows():
    rng = np.random.default_rng(0)
    X = np.tile(rng.integers(2, size=(50, 2)), (2, 1)).astype(float)
    groups = find_copies(X, np.tile(rng.normal(size=50), 2), [], is_regression=True)
    assert groups.tolist() == [*range(50)] * 2


def test_copies_may_differ_in_one_column():
    rng = np.random.default_rng(0)
    rows = np.tile(np.arange(80), 3)
    X = np.c_[rng.normal(size=(80, 4))[rows], np.repeat([18_000, 18_030, 18_060], 80)]
    groups = find_near_copies(X, rng.normal(size=80)[rows], [], is_regression=True)
    assert groups.tolist() == rows.tolist()
    discrete = np.c_[rng.integers(3, size=(500, 4)), rng.normal(size=500)]
    assert find_near_copies(discrete, rng.integers(2, size=500), [], is_regression=False) is None
