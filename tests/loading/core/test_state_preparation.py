"""Exact state preparation against Qiskit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ketfit.loading.core.state_preparation import build_exact_circuit, count_exact_gates
from tests.loading.reference import simulate_in_qiskit


@pytest.mark.parametrize("n", [1, 2, 3, 6])
def test_exact_circuit(n):
    rng = np.random.default_rng(n)
    target = rng.random(2**n) * (rng.random(2**n) < 0.6) + np.eye(2**n)[1]
    circuit = build_exact_circuit(target / target.sum())
    assert_allclose(simulate_in_qiskit(circuit), np.sqrt(target / target.sum()), atol=1e-13)
    assert circuit.n_two_qubit_gates == count_exact_gates(n) == 2**n - n - 1
