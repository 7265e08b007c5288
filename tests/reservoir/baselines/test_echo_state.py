"""The echo state network against its equation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ketfit import (
    EchoStateNetwork,
)


@pytest.mark.parametrize("sparsity", [0.0, 0.9])
@pytest.mark.parametrize("shape", [(1, 3000, 2), (3, 20, 1), (11, 20, 2)])
def test_the_echo_state_network_follows_its_equation(shape, sparsity):
    u = np.random.default_rng(0).uniform(-40, 40, shape)
    network = EchoStateNetwork(
        50, sparsity=sparsity, leak_rate=0.7, input_range=(-1, 1), random_state=0
    ).fit(u)
    state = np.zeros(50)
    rows = []
    for step in u[-1]:
        drive = network.weights_ @ state + network.input_weights_ @ step + network.bias_
        state = 0.3 * state + 0.7 * np.tanh(drive)
        rows.append(state)
    assert_allclose(network.transform(u)[-1], rows, atol=1e-11)
    assert np.abs(np.linalg.eigvals(network.weights_)).max() == pytest.approx(0.9)
    assert network.weights_.min() < 0
