"""The loss and its gradient, against SciPy and finite differences."""

import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn import datasets

from ketfit.neuron import approximate
from ketfit.neuron.circuits.qsp import QspDesign
from ketfit.neuron.core.training import Trainer, TrainingOptions
from ketfit.neuron.core.training_kernels import compute_cross_entropy

X = datasets.make_moons(200, noise=0.15, random_state=0)[0]


@pytest.mark.parametrize(("classify", "width"), [(True, 1), (True, 3), (False, 1), (False, 2)])
def test_gradients_match_finite_differences(classify, width):
    rng = np.random.default_rng(0)
    rows = np.arange(9)
    targets = np.eye(3)[rows % 3, :width].copy() if classify else rng.normal(size=(9, width))
    designs = [QspDesign(approximate(name, gain=2, degree=6)) for name in ("gelu", "sin", "tanh")]
    options = TrainingOptions(
        hidden_layer_sizes=[3, 2],
        shots=None,
        learning_rate=0.03,
        batch_size=9,
        max_updates=1,
        validation_fraction=0,
    )
    trainer = Trainer(X[:9], targets, designs, options, rng, classify=classify)
    trainer.compute_gradient(rows)
    parameters, gradient = trainer.state[:2].copy()

    def compute_loss(change):
        trainer.state[0] = parameters + change
        return trainer.compute_gradient(rows)

    expected = [
        (compute_loss(step) - compute_loss(-step)) / 2e-6 for step in 1e-6 * np.eye(len(parameters))
    ]
    np.testing.assert_allclose(gradient, expected, atol=1e-7, rtol=1e-6)


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("log_scale", [0, 5])
def test_cross_entropy_matches_scipy(width, log_scale):
    values = np.random.default_rng(0).uniform(-1, 1, (width, 50))
    rows = np.arange(50)
    head = np.outer([log_scale, 0.3], np.ones(width))
    classes = rows % max(width, 2)
    logits = np.r_[np.zeros((int(width == 1), 50)), np.exp(log_scale) * values + 0.3]
    actual = compute_cross_entropy(
        values, head, classes - (width == 1), rows, np.empty((width, 50))
    )
    assert actual == pytest.approx(-log_softmax(logits, axis=0)[classes, rows].mean(), rel=1e-11)
