"""States, entanglement, shadows and eigentasks, against the direct simulation and Qiskit."""

import numpy as np
import pennylane as qml
import pytest
from numpy.testing import assert_allclose
from qiskit import QuantumCircuit
from qiskit.quantum_info import DensityMatrix, entropy, negativity, partial_trace
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from ketfit import EchoStateNetwork, QuantumFeatureMap, QuantumReservoir
from ketfit.reservoir import (
    compute_density_matrices,
    compute_eigentasks,
    compute_entanglement_entropy,
    compute_negativity,
    compute_probabilities,
    sample_shadows,
)
from ketfit.reservoir.core.diagnostics import recording
from tests.reservoir.oracle import build_pauli, simulate_copy

U = np.random.default_rng(0).uniform(-1, 1, 5)


def create_reservoir(n_qubits=3, **parameters):
    parameters = {"virtual_nodes": 2, "input_range": (-1, 1), "random_state": 0} | parameters
    return QuantumReservoir(n_qubits, **parameters).fit(U)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"encoding": "mixed", "copies": 2, "shots": 10, "dtype": "float32"},
        {"damping": [0.1, 0.2, 0.0], "input_qubits": [1], "reset_qubits": [2]},
        {"damping": [0.1, 0.2, 0.0], "noise_model": "layer", "input_qubits": [2]},
        {"encoding": "field", "damping": 0.2, "feedback": 0.5},
        {"back_action": 0.5, "dephasing": 0.1, "noise_model": "layer"},
        {"method": "trajectories", "trotter_steps": 2, "depolarising": 0.1},
    ],
    ids=str,
)
def test_density_matrices_match_the_oracle(parameters):
    reservoir = create_reservoir(**parameters)
    expected = [simulate_copy(reservoir, copy, U)[1] for copy in range(reservoir.copies)]
    assert_allclose(compute_density_matrices(reservoir, U), np.stack(expected, axis=1), atol=1e-9)


def test_each_sequence_starts_from_the_initial_state(monkeypatch):
    reservoir = create_reservoir()
    sequences = [U, U[:2], U[:0], -U, U[::-1], U / 2]
    expected = [compute_probabilities(reservoir, each) for each in sequences if len(each)]
    monkeypatch.setattr(recording, "_BLOCK_ENTRIES", 3 * 2 * 64)
    actual = compute_probabilities(reservoir, sequences)
    assert list(map(len, actual)) == list(map(len, sequences))
    assert_allclose(np.concatenate(actual), np.concatenate(expected), atol=1e-12)


@pytest.mark.parametrize(
    "parameters", [{"encoding": "dense"}, {"encoding": "field", "damping": 0.1}]
)
def test_the_states_of_a_feature_map_give_its_features(parameters, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(40, 6))
    model = QuantumFeatureMap(3, copies=2, observables="xyz", random_state=0, **parameters)
    features = model.fit_transform(rows)
    monkeypatch.setattr(recording, "_BLOCK_ENTRIES", 7 * 4 * 64)
    observables = list(map(build_pauli, model.observables_))
    actual = np.einsum("oij,rcvji->rcvo", observables, compute_density_matrices(model, rows))
    assert_allclose(actual.reshape(features.shape), features, atol=1e-9)
    assert 1 < compute_eigentasks(model, rows).compute_capacity(100) < 40


def test_probabilities_match_qiskit_and_include_readout_errors():
    reservoir = create_reservoir(disorder=0.5, readout_error=0.1, observables=["YZX"])
    rotation = QuantumCircuit(3)
    rotation.sdg(2)
    rotation.h([0, 2])
    state = DensityMatrix(simulate_copy(reservoir, 0, U)[1][-1, -1])
    flip = np.array([[0.9, 0.1], [0.1, 0.9]])
    expected = np.kron(np.kron(flip, flip), flip) @ state.evolve(rotation).probabilities()
    assert_allclose(compute_probabilities(reservoir, U, "YZX")[-1, 0, -1], expected, atol=1e-12)


@pytest.mark.parametrize("qubits", [None, [3], [2, 0], [0, 1, 2, 3]])
def test_entropy_and_negativity_match_qiskit(qubits):
    reservoir = create_reservoir(4)
    state = DensityMatrix(simulate_copy(reservoir, 0, U)[1][1, 0])
    subset = qubits or [0, 1]
    others = [qubit for qubit in range(4) if qubit not in subset]
    actual = compute_entanglement_entropy(reservoir, U, qubits)[1, 0, 0]
    assert actual == pytest.approx(entropy(partial_trace(state, others)), abs=1e-9)
    expected = np.log2(1 + 2 * negativity(state, subset))
    assert compute_negativity(reservoir, U, qubits)[1, 0, 0] == pytest.approx(expected, abs=1e-9)


def test_the_control_has_entropy_but_no_negativity():
    control = create_reservoir().without_entanglement().fit(U)
    assert compute_entanglement_entropy(control, U).max() > 0.01
    assert compute_negativity(control, U).max() < 1e-9


def test_shadows_are_unbiased_with_the_stated_variance():
    labels = ["IIX", "IYI", "ZII", "IXX", "YZI", "XYZ"]
    reservoir = create_reservoir(hamiltonian="rydberg", readout_error=0.05, observables=labels)
    exact = reservoir.transform(U[:2])[-1]
    shadows = sample_shadows(reservoir, np.tile(U[:2, None], (1000, 1, 1)), 100, random_state=0)
    estimates = shadows.estimate_features(labels)[1::2]
    variances = (np.tile([3, 3, 3, 9, 9, 27], 2) - exact**2) / 100
    assert np.all(np.abs(estimates.mean(axis=0) - exact) < 5 * np.sqrt(variances / 1000))
    assert_allclose(estimates.var(axis=0), variances, rtol=0.25)

    peer = qml.ClassicalShadow(shadows.bits[1, 0, 0], shadows.bases[1, 0, 0])
    assert peer.expval(qml.Z(1) @ qml.Y(2)) == pytest.approx(estimates[0, 4])


def test_eigentasks_are_orthonormal_and_predict_the_sampled_noise():
    u = np.random.default_rng(1).uniform(-1, 1, 4000)
    labels = ["IIZ", "IZI", "IZZ", "XII", "IXI"]
    reservoir = create_reservoir(hamiltonian="rydberg", observables=labels, readout_error=0.02)
    eigentasks = compute_eigentasks(reservoir, u, washout=50)
    exact = eigentasks.project_features(reservoir.transform(u)[50:])
    assert_allclose(exact.T @ exact / len(exact), np.eye(10), atol=1e-8)
    sampled = clone(reservoir).set_params(shots=100).fit_transform(u)[50:]
    noise = (eigentasks.project_features(sampled) - exact) / np.sqrt(
        eigentasks.noise_to_signal / 100
    )
    assert_allclose(np.cov(noise.T), np.eye(10), atol=0.11)

    # Each eigentask's share of the capacity is the R² with which it is learned from the shots.
    design = np.column_stack([np.ones(len(sampled)), sampled])
    explained = 10 - np.linalg.lstsq(design, exact)[1].sum() / len(exact)
    assert eigentasks.compute_capacity(100) == pytest.approx(1 + explained, abs=0.1)
    n_resolved = np.sum(eigentasks.noise_to_signal < 100)
    assert 0 < n_resolved < 10
    assert eigentasks.project_features(sampled, 100).shape[1] == n_resolved


def test_constant_features_are_no_eigentasks():
    u = np.random.default_rng(1).uniform(-1, 1, 200)
    reservoir = create_reservoir(connectivity="none")
    # Only the input qubit varies, by u at both nodes, with the variance 1 - u² for each shot.
    expected = np.mean(1 - u**2) / u.var() / 2
    assert compute_eigentasks(reservoir, u).noise_to_signal == pytest.approx([expected])


def test_invalid_arguments_are_rejected():
    reservoir = create_reservoir()
    with pytest.raises(NotFittedError):
        compute_probabilities(QuantumReservoir(), U)
    with pytest.raises(TypeError, match="must be a QuantumReservoir"):
        compute_density_matrices(EchoStateNetwork().fit(U), U)
    with pytest.raises(ValueError, match="1 or 3 letters"):
        compute_probabilities(reservoir, U, "ZZ")
    with pytest.raises(ValueError, match="different qubits from 0 to 2"):
        compute_negativity(reservoir, U, [3])
    with pytest.raises(ValueError, match="fewer snapshots"):
        sample_shadows(reservoir, U, 10**13)
    with pytest.raises(ValueError, match="after washout=5"):
        compute_eigentasks(reservoir, U, washout=5)
