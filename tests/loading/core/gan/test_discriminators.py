"""The adversarial losses, and the network's gradient against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from ketfit.loading.core.gan.bin_formulas import get_bin_formulas
from ketfit.loading.core.gan.discriminators import compute_network_gradient


def test_reference_losses():
    logits = logit([0.581, 0.597, 0.498, 0.392])
    real, fake = np.array([[13, 45, 31, 11], [1, 63, 23, 13]]) / 100
    losses = get_bin_formulas(np).compute_losses(logits, real, fake)[:2]
    assert losses == pytest.approx((-1.4263, 0.6125), abs=5e-5)


def test_network_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    widths = np.array([2, 5, 3, 1])
    parameters = rng.normal(size=15 + 18 + 4)
    inputs = rng.normal(size=(6, 2))
    real, fake = rng.dirichlet(np.ones(6), 2)

    def compute_logits(parameters, x):
        for i, layer in enumerate(np.split(parameters, [15, 33])):
            layer = layer.reshape(widths[i] + 1, -1)
            x = x @ layer[:-1] + layer[-1]
            x = np.maximum(x, 0.2 * x) if i < 2 else x[:, 0]
        return x

    def compute_loss(parameters):
        logits = compute_logits(parameters, inputs)
        slopes = [
            (compute_logits(parameters, inputs + h) - logits) / 1e-4 for h in 1e-4 * np.eye(2)
        ]
        penalty = 0.7 * real @ np.square(slopes).sum(axis=0)
        return penalty - real @ np.log(expit(logits)) - fake @ np.log(expit(-logits))

    expected = [
        (compute_loss(parameters + h) - compute_loss(parameters - h)) / 2e-4
        for h in 1e-4 * np.eye(len(parameters))
    ]
    assert_allclose(
        compute_network_gradient(parameters, widths, inputs, real, fake, 0.7), expected, atol=1e-5
    )
