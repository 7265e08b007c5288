"""Capacities against their theoretical bounds, and the echo state test."""

import pytest

from ketfit import EchoStateNetwork, QuantumReservoir
from ketfit.reservoir import (
    echo_state_test,
    information_processing_capacity,
    memory_capacity,
    parity_capacity,
)


def test_a_linear_network_has_only_linear_capacity():
    linear = EchoStateNetwork(8, input_scale=1e-5, bias_scale=0, sparsity=0, random_state=0)
    result = information_processing_capacity(linear, max_delays=(99, 5), random_state=0)
    assert 7.8 < result.by_degree[1] <= 8
    assert result.by_degree[2] < 0.01


@pytest.mark.parametrize("seed", range(4))
def test_capacity_never_exceeds_the_number_of_features(seed):
    for reservoir in (QuantumReservoir(3, virtual_nodes=1), EchoStateNetwork(3)):
        result = information_processing_capacity(
            reservoir, max_delays=(30, 8, 4), n_train=2000, n_test=500, random_state=seed
        )
        assert 1 < result.total <= 3


def test_noise_is_not_counted():
    # Without evolution, the features hold the current input and nothing else.
    frozen = QuantumReservoir(2, time=0.0, virtual_nodes=1, encoding="mixed", shots=10**6)
    assert memory_capacity(frozen, random_state=0).values.nonzero()[0].tolist() == [0]
    assert parity_capacity(frozen, random_state=0).total == pytest.approx(1, abs=1e-3)
    assert memory_capacity(frozen, significance=None, random_state=0).total > 1.05


def test_the_echo_state_test_detects_fading_memory():
    fading = echo_state_test(QuantumReservoir(4), random_state=0)
    assert fading.holds
    assert fading.gaps[fading.washout - 1] > 1e-6 >= fading.gaps[fading.washout :].max()
    assert not echo_state_test(QuantumReservoir(3, connectivity="none"), random_state=0).holds
    chaotic = EchoStateNetwork(spectral_radius=3.0, input_scale=0.01)
    assert not echo_state_test(chaotic, random_state=0).holds
