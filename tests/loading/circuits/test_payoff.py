"""Payoff circuits against the probabilities that amplitude estimation assumes."""

import numpy as np
import pytest
from qiskit.quantum_info import Statevector

from ketfit import DistributionLoader


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_grover_steps_amplify_the_expectation(steps):
    model = DistributionLoader(3, max_two_qubit_gates=2, random_state=0)
    model.fit_density([3, 1, 4, 1, 5, 9, 2, 6])
    payoff = np.array([-2, 0, 5, 1, 1, 8, 3, 0.5])
    theta = np.arcsin(np.sqrt((model.expectation(payoff) + 2) / 10))
    probability = Statevector(model.payoff_circuit(payoff, steps)).probabilities([3])[1]
    assert probability == pytest.approx(np.sin((2 * steps + 1) * theta) ** 2, abs=1e-12)
