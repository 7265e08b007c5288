"""Two-qubit decompositions and staircases."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qiskit.quantum_info import Operator, Statevector
from scipy.stats import special_ortho_group

from ketfit.loading.circuits.conversion import convert_to_qiskit
from ketfit.loading.core.circuit import Circuit
from ketfit.loading.core.search.matrix_product import build_staircases, decompose_rotation


def test_any_rotation_takes_two_cz():
    for rotation in [np.eye(4), -np.eye(4), *special_ortho_group(4, seed=0).rvs(10)]:
        circuit = Circuit.from_gates(2, decompose_rotation(rotation, 1, 0))
        assert_allclose(Operator(convert_to_qiskit(circuit)).data, rotation, atol=1e-12)


@pytest.mark.parametrize("factor", [0, 1j])
@pytest.mark.parametrize("seed", range(4))
def test_one_staircase_is_exact_on_three_qubits(factor, seed):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, 8))
    state = real + factor * imaginary
    state /= np.linalg.norm(state)
    circuit = build_staircases(state, [2, 0, 1], 1)
    assert circuit.n_two_qubit_gates == 4
    assert_allclose(Statevector(convert_to_qiskit(circuit)).data, state, atol=1e-13)
