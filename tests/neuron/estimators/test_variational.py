"""The data re-uploading classifier, against Qiskit and finite differences."""

import numpy as np
import pytest
from qiskit.primitives import StatevectorSampler
from qiskit.quantum_info import Statevector
from scipy.special import softmax
from sklearn import datasets

from ketfit import VariationalClassifier
from ketfit.hardware import Device
from ketfit.neuron.core.attenuation import Attenuation
from ketfit.neuron.core.optimizer import OptimizerOptions
from ketfit.neuron.core.reuploading import ReuploadingTrainer

X, LABELS = datasets.make_blobs(90, 7, cluster_std=4, random_state=0)


@pytest.mark.parametrize("n_qubits", [1, 3, 4])
def test_probabilities_match_the_circuits(n_qubits):
    model = VariationalClassifier(n_qubits, 3, random_state=0).fit(X, LABELS)
    states = [Statevector(model.to_qiskit(x)) for x in X[:3]]
    z_values = [[2 * state.probabilities([q])[0] - 1 for q in range(n_qubits)] for state in states]
    expected = softmax(z_values @ model.coef_.T + model.intercept_, axis=1)
    np.testing.assert_allclose(model.predict_proba(X[:3]), expected, atol=1e-12)
    device = Device(StatevectorSampler(seed=np.random.default_rng(0)), shots=20_000)
    np.testing.assert_allclose(model.predict_proba(X[:3], device=device), expected, atol=0.04)
    assert model.score(X, LABELS) > 0.8


def test_gradient_matches_finite_differences():
    options = OptimizerOptions(None, 0.03, 128, 10, 0)
    targets = LABELS[:, None] == np.arange(3)
    rng = np.random.default_rng(0)
    trainer = ReuploadingTrainer(X, targets, (3, 3, 3), [Attenuation()] * 3, options, rng)
    rows = np.arange(21)
    trainer.compute_gradient(rows)
    gradient = trainer.state[1].copy()
    start = trainer.state[0].copy()

    def compute_loss(shift):
        trainer.state[0] = start + shift
        return trainer.compute_gradient(rows)

    expected = [(compute_loss(h) - compute_loss(-h)) / 2e-5 for h in 1e-5 * np.eye(len(start))]
    np.testing.assert_allclose(gradient, expected, atol=1e-7)
