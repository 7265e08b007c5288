"""The estimator's conventions, its Hamiltonians, and its errors for invalid input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qiskit import QuantumCircuit
from qiskit.circuit.library import PauliEvolutionGate
from qiskit.quantum_info import DensityMatrix, Kraus, Operator, Pauli, SparsePauliOp
from qiskit.synthesis import LieTrotter
from scipy.linalg import expm

from ketfit import EchoStateNetwork, QuantumReservoir
from tests.reservoir import oracle

U = np.random.default_rng(0).uniform(-1, 1, 40)


def create_reservoir(n_qubits=3, **parameters):
    defaults = {"virtual_nodes": 2, "input_range": (-1, 1), "random_state": 0}
    return QuantumReservoir(n_qubits, **defaults | parameters)


def test_qubit_0_is_least_significant_and_takes_channel_0():
    reservoir = create_reservoir(time=0.0, virtual_nodes=1, encoding="mixed")
    assert_allclose(reservoir.fit_transform([[0.3, -0.7]]), [[0.3, -0.7, 1]], atol=1e-14)
    assert list(reservoir.get_feature_names_out()) == [
        f"copy0_node1_{label}" for label in ("IIZ", "IZI", "ZII")
    ]


def test_named_hamiltonians_follow_their_formulas():
    x, y, z = ([oracle.embed_operator(oracle.PAULI[p], q, 3) for q in range(3)] for p in "XYZ")
    n = [(np.eye(8) - zq) / 2 for zq in z]
    couplings = np.array([[0, 1, 2], [1, 0, 3], [2, 3, 0]])

    def build_matrix(**parameters):
        return create_reservoir(field=0.4, **parameters).fit(U).hamiltonian_matrix()

    ising = x[0] @ x[1] + 3 * x[1] @ x[2] + 0.4 * sum(z)
    assert_allclose(build_matrix(coupling=couplings, connectivity="line"), ising, atol=1e-14)
    xxz = 2 * (x[0] @ x[2] + y[0] @ y[2] + 0.7 * z[0] @ z[2]) + 0.4 * sum(z)
    actual = build_matrix(
        hamiltonian="xxz", coupling=couplings, connectivity=[(2, 0)], anisotropy=0.7
    )
    assert_allclose(actual, xxz, atol=1e-14)
    rydberg = 0.2 * sum(x) - 0.3 * sum(n) + 5 * (n[0] @ n[1] + n[1] @ n[2] + n[0] @ n[2] / 64)
    actual = build_matrix(hamiltonian="rydberg", coupling=5, detuning=0.3)
    assert_allclose(actual, rydberg - np.trace(rydberg) / 8 * np.eye(8), atol=1e-14)


def test_a_sparse_pauli_op_and_its_trotter_steps_match_qiskit():
    operator = SparsePauliOp(["XYI", "IZX", "ZIZ", "IIY"], [0.3, -0.8, 0.5, 0.2])
    exact = create_reservoir(hamiltonian=operator).fit(U)
    assert_allclose(exact.hamiltonian_matrix(), operator.to_matrix(), atol=1e-14)
    gate = PauliEvolutionGate(operator, time=exact.time / exact.virtual_nodes)
    circuit = LieTrotter(reps=3).synthesize(gate)
    trotter = create_reservoir(hamiltonian=operator, trotter_steps=3).fit_transform(U)
    by_circuit = create_reservoir(circuit=circuit).fit(U)
    assert_allclose(trotter, by_circuit.transform(U), atol=1e-10)
    assert_allclose(
        trotter, oracle.compute_features(by_circuit, U, Operator(circuit).data), atol=1e-10
    )
    assert np.abs(trotter - exact.transform(U)).max() > 0.01


@pytest.mark.parametrize("channel", ["dephasing", "damping", "depolarising"])
def test_noise_matches_qiskit_and_leaves_a_physical_state(channel):
    reservoir = create_reservoir(
        virtual_nodes=1, observables="xyz", noise_model="layer", **{channel: 0.05}
    ).fit(U)
    survival = np.exp(-0.05 * reservoir.time)
    paulis = oracle.PAULI
    kraus = {
        "dephasing": [
            np.sqrt((1 + s * survival) / 2) * paulis[p] for s, p in [(1, "I"), (-1, "Z")]
        ],
        "damping": [np.diag([1, np.sqrt(survival)]), np.diag([np.sqrt(1 - survival)], 1)],
        "depolarising": [
            np.sqrt((1 - survival) / 4 + survival * (p == "I")) * paulis[p] for p in "IXYZ"
        ],
    }[channel]
    rho = DensityMatrix.from_label("000")
    rows = []
    for u in U:
        preparation = QuantumCircuit(3)
        preparation.ry(np.arccos(u), 0)
        rho = (
            rho.reset([0])
            .evolve(preparation)
            .evolve(Operator(expm(-1j * reservoir.time * reservoir.hamiltonian_matrix())))
        )
        for qubit in range(3):
            rho = rho.evolve(Kraus(kraus), [qubit])
        rows.append([rho.expectation_value(Pauli(label)).real for label in reservoir.observables_])
    actual, state = reservoir.stream(U)
    assert_allclose(actual, rows, atol=1e-9, rtol=0)
    packed = state.reshape(4, 4)
    eigenvalues = np.linalg.eigvalsh((packed + packed.T) / 2 + 0.5j * (packed - packed.T))
    assert eigenvalues.min() > -1e-12
    assert eigenvalues.sum() == pytest.approx(1, abs=1e-12)


def test_a_weak_measurement_adds_its_variance():
    parameters = {"back_action": 0.5, "observables": ["IIZ", "IZZ"], "virtual_nodes": 1}
    u = np.tile(U[:3, None], (4000, 1, 1))
    exact = create_reservoir(**parameters).fit_transform(u[0])[-1]
    variance = 100 * create_reservoir(shots=100, **parameters).fit_transform(u)[:, -1].var(axis=0)
    assert_allclose(variance, np.array([5, 25]) - exact**2, rtol=5 * np.sqrt(2 / 4000))


def test_the_control_stays_a_product_state_and_depends_on_the_input():
    control = create_reservoir(observables="zz", virtual_nodes=1).without_entanglement()
    features = control.fit_transform(U)
    assert_allclose(features[:, 3], features[:, 0] * features[:, 1], atol=1e-12)
    assert np.abs(features - control.transform(U[::-1])).max(axis=0).min() > 0.01


@pytest.mark.parametrize(
    "reservoir",
    [
        create_reservoir(6, copies=2),
        create_reservoir(5, encoding="mixed", damping=0.1),
        create_reservoir(feedback=0.5),
        create_reservoir(encoding="field", damping=0.2),
        EchoStateNetwork(40, leak_rate=0.5, random_state=0),
    ],
)
def test_streamed_chunks_give_the_features_of_the_full_sequence(reservoir):
    expected = reservoir.fit_transform(U)
    state = None
    outputs = []
    for chunk in np.split(U, [1, 2, 17]):
        features, state = pickle.loads(pickle.dumps(reservoir)).stream(chunk, state)
        outputs.append(features)
    assert_allclose(np.vstack(outputs), expected, atol=1e-12)


def test_the_range_is_learned_for_each_channel_and_leaving_it_is_reported():
    values = np.array([0.25, -1, 0.5, 0, 1, -0.5, 0.75, -0.25, -0.75])  # without a trend
    unit = np.column_stack([values, -values])
    frame = pd.DataFrame(unit * [1e-9, 1e12] + [0, 5e12], columns=["a", "b"])
    reservoir = create_reservoir(input_range=None, encoding="angle").fit(frame)
    assert_allclose(
        reservoir.transform(frame), oracle.compute_features(reservoir, unit), atol=1e-10
    )
    with pytest.warns(UserWarning, match="clipped"):
        assert np.abs(reservoir.transform(frame * 10)).max() <= 1 + 1e-12
    with pytest.raises(ValueError, match="same order"):
        reservoir.transform(frame[["b", "a"]])


def test_a_seed_reproduces_a_reservoir_and_global_state_is_unchanged():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first = create_reservoir(random_state=None, shots=10).fit(U)
    assert_array_equal(
        first.transform(U), create_reservoir(random_state=first.seed_, shots=10).fit_transform(U)
    )
    assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


@pytest.mark.parametrize(
    ("parameters", "data", "message"),
    [
        ({}, [0.1, np.nan], "NaN at index 1"),
        ({}, [0.1, np.inf], "infinity"),
        ({}, [], "empty"),
        ({}, ["a"], "real numbers"),
        ({}, [0.1, 1.5], "1.5 at step 1.*Widen input_range"),
        ({}, np.zeros((5, 4)), "4 channels"),
        ({"input_range": None}, np.ones(5), "constant"),
        ({"input_range": (1, -1)}, U, "low < high"),
        ({"input_gain": 0.8, "input_offset": 0.3}, U, "at most 1"),
        ({"hamiltonian": np.triu(np.ones((8, 8)))}, U, "Hermitian"),
        ({"hamiltonian": SparsePauliOp("XXX", 1j)}, U, "Hermitian"),
        ({"hamiltonian": np.eye(4)}, U, "Set n_qubits"),
        ({"hamiltonian": "heisenberg"}, U, "'ising', 'xxz'"),
        ({"hamiltonian": np.eye(8), "trotter_steps": 2}, U, "SparsePauliOp"),
        ({"connectivity": [(0, 3)]}, U, "pairs of different"),
        ({"connectivity": iter([(0, 1)])}, U, "a list of pairs"),
        ({"input_range": [[0, 0], [1, 1]]}, U, "2 channels, but X has 1"),
        ({"feedback": np.ones((2, 6))}, U, r"shape \(1, 6\)"),
        ({"observables": ["ZZ"]}, U, "3 letters"),
        ({"observables": "xyz", "back_action": 1.0}, U, "I and Z"),
        ({"circuit": QuantumCircuit(2)}, U, "n_qubits=3"),
        ({"shots": 0}, U, "shots"),
        ({"damping": -1}, U, "at least 0"),
        ({"dtype": "int8"}, U, "float32"),
        ({"n_qubits": 20}, U, r"needs about .* GiB.*at most \d+ qubits"),
        ({"n_qubits": 200}, U, "needs about"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(parameters, data, message):
    with pytest.raises(ValueError, match=message):
        create_reservoir(**parameters).fit(data)


def test_a_field_without_damping_is_reported():
    with pytest.warns(UserWarning, match="never forgets"):
        create_reservoir(encoding="field").fit(U)


def test_shots_that_are_set_after_fit_take_effect():
    reservoir = create_reservoir().fit(U)
    exact = reservoir.transform(U)
    noisy = reservoir.set_params(shots=10).transform(U)
    assert_array_equal(noisy, create_reservoir(shots=10).fit_transform(U))
    assert np.abs(noisy - exact).max() > 0.1


@pytest.mark.parametrize("name", ["n_qubits", "copies", "virtual_nodes"])
def test_a_change_of_size_after_fit_requires_another_fit(name):
    reservoir = create_reservoir().fit(U).set_params(**{name: 4})
    with pytest.raises(ValueError, match=f"{name}.*Call fit again"):
        reservoir.transform(U)
    assert reservoir.fit_transform(U).shape == (len(U), reservoir.n_features_out_)
