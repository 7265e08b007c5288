"""Trotter steps on state vectors, against dense matrices and Qiskit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector

from ketfit import QuantumReservoir
from ketfit._core.arrays import Backend
from ketfit.reservoir.core.density_matrix.propagator import build_trotter_unitary
from ketfit.reservoir.core.trajectories.trotter import Evolution


@pytest.mark.parametrize("seed", range(24))
def test_any_terms_evolve_as_their_product_formula(seed):
    rng = np.random.default_rng(seed)
    n = 1 + seed % 9
    identity_probability = rng.choice([0.2, 0.8])
    letters = rng.choice(
        list("IXYZ"), (12, n), p=[identity_probability, *[(1 - identity_probability) / 3] * 3]
    )
    # Multiples of pi / 4 give rotations that are exactly real, diagonal or anti-diagonal.
    weights = rng.normal(size=12) if seed % 2 else rng.integers(-4, 5, 12) * np.pi / 4
    terms = list(zip(map("".join, letters), weights, strict=True))
    states = rng.normal(size=(3, 2**n, 2)) @ [1, 1j]
    expected = states @ build_trotter_unitary(terms, 3.0, 3).T
    actual, _ = Evolution.from_terms(terms, 3.0, 3, Backend())(states, np.empty_like(states))
    phase = np.vdot(actual, expected) / np.vdot(actual, actual)
    assert abs(phase) == pytest.approx(1)
    assert_allclose(actual * phase, expected, atol=1e-11)


def test_a_state_of_several_cache_chunks_evolves_as_in_qiskit():
    n = 15
    circuit = QuantumCircuit(n)
    reservoir = QuantumReservoir(
        n, connectivity="line", disorder=0.5, method="trajectories", trotter_steps=1, random_state=0
    )
    terms = [*reservoir.fit([0, 1]).hamiltonians_[0], ("I" * 13 + "YX", 0.3)]
    for label, weight in terms[:-1]:
        qubits = [q for q in range(n) if label[-1 - q] != "I"]
        (circuit.rxx if "X" in label else circuit.rz)(2 * weight, *qubits)
    circuit.sdg(1)
    circuit.rxx(0.6, 0, 1)
    circuit.s(1)
    states = np.eye(1, 2**n, dtype=complex)
    actual, _ = Evolution.from_terms(terms, 1.0, 1, Backend())(states, np.empty_like(states))
    assert abs(np.vdot(actual, Statevector(circuit).data)) == pytest.approx(1, abs=1e-12)
