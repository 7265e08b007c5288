"""The insertion of gates into a circuit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qiskit.quantum_info import Statevector

from ketfit.loading.circuits.conversion import convert_to_qiskit
from ketfit.loading.core.circuit import RY, Circuit
from ketfit.loading.core.search import growth
from tests.loading.reference import generate_circuit


@pytest.mark.parametrize("is_complex", [False, True])
def test_insertions_preserve_the_state_except_for_one_projection(is_complex):
    rng = np.random.default_rng(0)
    unentangled = Circuit.from_gates(5, [(3, RY, 0.7), (4, RY, 1.9)])
    circuit = growth.defer_unentangled_qubits(
        unentangled.append_circuit(generate_circuit(3, 14, rng))
    )
    state = Statevector(convert_to_qiskit(circuit))
    minus_projector = Statevector.from_label("--").to_operator()
    sites = growth.list_sites(circuit, on_line=False)
    assert {site.kind for site in sites} == set(growth.InsertionKind)
    if is_complex:
        sites = [growth.randomize_basis(site, rng) for site in sites]
    for site, gates in growth.rank_insertions(
        circuit, sites, lambda probe: rng.normal(size=len(probe.angles))
    ):
        longer = growth.grow_circuit(circuit, [(site, gates)])
        assert longer.n_two_qubit_gates == circuit.n_two_qubit_gates + site.n_two_qubit_gates
        expected = state
        if site.kind == growth.InsertionKind.APPEND:
            expected = state - 2 * state.evolve(minus_projector, [site.a, site.b])
        assert_allclose(Statevector(convert_to_qiskit(longer)).data, expected.data, atol=1e-13)
