"""``TrainDistribution`` against its dense vector."""

import numpy as np
import pytest

from ketfit.loading.core.distances import compute_distances
from ketfit.loading.core.registers import split_states
from ketfit.loading.core.tensor_train.distribution import concatenate_trains
from ketfit.loading.core.tensor_train.divergence import estimate_distances
from tests.loading.core.tensor_train.oracles import compute_state, create_random_train


@pytest.fixture(params=[(), (0, 3, 7), (3, 4)])
def train(request):
    return create_random_train((3, 2, 3), 5, seed=0, uniform_qubits=request.param)


def test_probabilities(train):
    expected = compute_state(train) ** 2
    indices = split_states(np.arange(256), train.qubits)
    np.testing.assert_allclose(np.exp(train.compute_log_probabilities(indices)), expected)
    for n_dropped in range(4):
        marginal = expected.reshape(-1, 2**n_dropped).sum(axis=1)
        np.testing.assert_allclose(train.compute_probabilities(n_dropped), marginal, atol=1e-15)
    marginal = expected.reshape([2] * 8).sum(axis=(0, 3, 4, 7)).ravel()
    np.testing.assert_allclose(train.compute_marginal([1, 2, 5, 6]), marginal, atol=1e-15)


def test_samples_follow_the_probabilities(train):
    n_samples = 100_000
    indices = train.sample_indices(np.random.default_rng(0).random((n_samples, 3)))
    counts = np.bincount(indices @ [1, 8, 32], minlength=256)
    expected = n_samples * compute_state(train) ** 2
    assert (np.abs(counts - expected) < 5 * np.sqrt(expected) + 3).all()


def test_one_variable_inverts_its_cumulative_distribution():
    train = create_random_train((7,), 4, seed=1, uniform_qubits=(0, 1))
    uniforms = np.random.default_rng(0).random(1000)
    expected = np.searchsorted(np.cumsum(compute_state(train) ** 2), uniforms)
    np.testing.assert_array_equal(train.sample_indices(uniforms[:, None])[:, 0], expected)


def test_product_means(train):
    rng = np.random.default_rng(0)
    factors = [np.exp(2j * np.pi * rng.random((2**n, 6))) for n in train.qubits]
    table = (compute_state(train) ** 2).reshape(8, 4, 8)
    expected = np.einsum("cba,ap,bp,cp->p", table, *factors)
    np.testing.assert_allclose(train.compute_product_means(factors), expected, atol=1e-14)


def test_concatenation():
    trains = [create_random_train((3,), 2, 0, (0,)), create_random_train((4,), 3, 1)]
    expected = np.kron(compute_state(trains[1]), compute_state(trains[0]))
    np.testing.assert_allclose(compute_state(concatenate_trains(trains)), expected)


@pytest.mark.parametrize("qubits", [(6,), (3, 3)])
def test_estimated_distances(qubits):
    target, model = (create_random_train(qubits, 3, seed) for seed in range(2))
    shape = [2**n for n in qubits]
    expected = compute_distances(compute_state(target) ** 2, compute_state(model) ** 2, shape)
    assert estimate_distances(target, model) == pytest.approx(expected, rel=0.05)
