"""A train's circuit has the train's amplitudes, and the predicted number of gates."""

import numpy as np
import pytest
from qiskit.quantum_info import Statevector

from ketfit.loading.circuits.conversion import convert_to_qiskit
from ketfit.loading.core.tensor_train.distribution import TrainDistribution
from ketfit.loading.core.tensor_train.synthesis import build_train_circuit, count_train_gates
from ketfit.loading.core.tensor_train.train import split_into_bits
from ketfit.loading.core.tensor_train.truncation import TruncationPlanner
from tests.loading.core.tensor_train.oracles import compute_state, create_random_train


def check_circuit(train, expected):
    circuit = build_train_circuit(train)
    actual = Statevector(convert_to_qiskit(circuit, False)).data
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-11)
    assert circuit.n_two_qubit_gates == count_train_gates(train)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("qubits", "max_rank", "uniform_qubits"),
    [
        ((1,), 1, ()),
        ((5,), 1, (2,)),
        ((6,), 2, ()),
        ((4, 4), 3, (0, 4)),
        ((5, 4), 8, (8,)),
        ((9,), 11, ()),
        ((10,), [2, 4, 2, 1, 2, 3, 5, 4, 2, 1], ()),
    ],
)
def test_circuit_prepares_the_train(qubits, max_rank, uniform_qubits, seed):
    train = create_random_train(qubits, max_rank, seed, uniform_qubits)
    check_circuit(train, compute_state(train))


@pytest.mark.parametrize("seed", range(12))
def test_degenerate_isometries(seed):
    """Sparse states of equal magnitudes give repeated singular values and real eigenvalues."""
    rng = np.random.default_rng(seed)
    state = np.zeros(2**8)
    state[rng.choice(len(state), 1 + seed, replace=False)] = rng.choice([-1, 1], 1 + seed)
    state /= np.linalg.norm(state)
    cores = split_into_bits([state.reshape(1, -1, 1)])[0]
    check_circuit(TrainDistribution.from_cores((8,), cores), state)


def test_truncations_meet_their_gate_counts_and_end_exactly():
    train = create_random_train((4, 4), 7, seed=0)
    state = compute_state(train)
    planner = TruncationPlanner(train, 10_000)
    overlaps = []
    for count in planner.gate_counts:
        model = planner.truncate_train(count)
        assert count_train_gates(model) <= count
        overlaps.append(compute_state(model) @ state)
    assert planner.gate_counts[0] == 0
    assert min(overlaps) > 0
    assert overlaps[-1] == pytest.approx(1, abs=1e-12)


def test_uniform_qubits_inside_a_bond_cost_no_gate():
    sparse = create_random_train((5, 5), 4, seed=0, uniform_qubits=(5, 6, 7))
    state = compute_state(sparse)
    train = TrainDistribution.from_cores((5, 5), split_into_bits([state.reshape(1, -1, 1)])[0])
    planner = TruncationPlanner(train, count_train_gates(sparse))
    assert count_train_gates(train) > count_train_gates(sparse)
    check_circuit(planner.truncate_train(planner.gate_counts[-1]), state)
