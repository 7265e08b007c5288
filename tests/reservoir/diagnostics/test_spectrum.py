"""The level-spacing ratio, against the values of random matrix theory."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp, random_hermitian, random_unitary

from ketfit import EchoStateNetwork, QuantumReservoir
from ketfit.reservoir import compute_level_spacing_ratio

POISSON, ORTHOGONAL, UNITARY = 0.386, 0.531, 0.600


def swap_x_and_z(reservoir):
    terms = reservoir._sample_without_data()[1].hamiltonians[0]
    table = str.maketrans("XZ", "ZX")
    return SparsePauliOp.from_list([(label.translate(table), weight) for label, weight in terms])


def build_random_circuit(n_qubits):
    circuit = QuantumCircuit(n_qubits)
    circuit.unitary(random_unitary(2**n_qubits, seed=0), range(n_qubits))
    return circuit


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"copies": 4}, ORTHOGONAL),  # parity
        ({"copies": 4, "disorder": 50.0}, POISSON),
        ({"copies": 4, "connectivity": "line", "disorder": 0.5}, POISSON),  # free fermions
        ({"copies": 4, "hamiltonian": "xxz", "disorder": 0.3}, ORTHOGONAL),  # magnetization
        ({"hamiltonian": "rydberg", "coupling": 2.0, "field": 1.0, "detuning": 1.1}, ORTHOGONAL),
        ({"hamiltonian": swap_x_and_z(QuantumReservoir(8, random_state=0))}, ORTHOGONAL),
        ({"hamiltonian": random_hermitian(256, seed=0).data}, UNITARY),
        ({"circuit": build_random_circuit(8)}, UNITARY),
    ],
)
def test_the_ratio_is_that_of_the_ensemble_within_each_sector(parameters, expected):
    ratio = compute_level_spacing_ratio(QuantumReservoir(8, **parameters), random_state=0)
    assert ratio == pytest.approx(expected, abs=0.04)


def test_a_fitted_reservoir_gives_the_ratio_of_its_parity_blocks():
    reservoir = QuantumReservoir(5, virtual_nodes=1, random_state=3).fit(np.arange(3.0))
    parity = np.bitwise_count(np.arange(32)) % 2
    ratios = []
    for mask in (parity == 0, parity == 1):
        spacings = np.diff(np.linalg.eigvalsh(reservoir.hamiltonian_matrix()[mask][:, mask]))
        ratios += [min(a / b, b / a) for a, b in zip(spacings[1:], spacings[:-1], strict=True)]
    assert compute_level_spacing_ratio(reservoir) == pytest.approx(np.mean(ratios), abs=1e-9)
    unfitted = QuantumReservoir(5)
    assert compute_level_spacing_ratio(unfitted, random_state=3) == compute_level_spacing_ratio(
        reservoir
    )


def test_reservoirs_without_a_ratio_are_rejected():
    with pytest.raises(ValueError, match="three distinct levels"):
        compute_level_spacing_ratio(QuantumReservoir(3, connectivity="none"))
    with pytest.raises(TypeError, match="must be a QuantumReservoir"):
        compute_level_spacing_ratio(EchoStateNetwork())
    with pytest.raises(ValueError, match="fewer qubits"):
        compute_level_spacing_ratio(QuantumReservoir(24))
