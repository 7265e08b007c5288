"""The ladder's reference values and its warning."""

import numpy as np
import pytest

from ketfit import QuantumNeuron
from ketfit.neuron import NeuronWarning
from ketfit.neuron.circuits.ladder import compute_summation_angles
from tests.neuron.reference import B, W, X, simulate_probabilities


@pytest.mark.parametrize(
    ("name", "angles", "norm", "p0", "value"),
    [
        ("tanh", [-np.pi / 2, 0, 0.32175055], 1.05409255, 0.30318919, 0.30187622),
        ("sigmoid", [-0.46364761, 0, 0.03725056], 0.55940507, 0.46574196, 0.57736726),
        ("sin", [-np.pi / 2, 0, 0.16514868], 1.01379376, 0.30638577, 0.30693811),
        ("swish", [-np.pi / 2, -0.46364761, 0], 0.55901699, 0.31027936, 0.18033600),
    ],
)
def test_reference_ladders(name, angles, norm, p0, value):
    neuron = QuantumNeuron(W, B, name, degree=3, expansion="taylor", method="ladder")
    actual = [*np.hstack(compute_summation_angles(neuron.polynomial.monomials)), neuron(X)]
    np.testing.assert_allclose(actual, [*angles, norm, value], atol=1e-8)
    assert simulate_probabilities(neuron.to_qiskit(X))["0" * 7] == pytest.approx(p0, abs=1e-8)


@pytest.mark.parametrize(("degree", "shots"), [(14, None), (8, 1000)])
def test_unresolvable_ladder_warns(degree, shots):
    with pytest.warns(NeuronWarning, match=r"divides the activation by K.*shots.*qsp"):
        QuantumNeuron(W, B, "relu", degree=degree, method="ladder", shots=shots)(X)
