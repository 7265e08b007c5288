"""Both simulators against Qiskit and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ketfit._core.arrays import Backend
from ketfit.loading.core.ansatz import build_ansatz
from ketfit.loading.core.circuit import RY, Circuit
from ketfit.loading.core.statevector import workspace
from ketfit.loading.core.statevector.large import LargeSimulator
from ketfit.loading.core.statevector.losses import Loss
from ketfit.loading.core.statevector.simulator import SmallSimulator
from ketfit.loading.core.statevector.workspace import Workspace
from tests.loading.reference import generate_circuit, simulate_in_qiskit

SIMULATORS = {
    "small": SmallSimulator,
    "large": lambda circuit: LargeSimulator(circuit, Workspace()),
    "array API": lambda circuit: LargeSimulator(
        circuit, Workspace(Backend(namespace="array_api_strict"))
    ),
}


@pytest.mark.parametrize("kind", SIMULATORS)
@pytest.mark.parametrize(("n", "n_gates"), [(1, 3), (2, 9), (3, 20), (5, 6), (7, 50), (10, 70)])
def test_states_match_qiskit(kind, n, n_gates):
    for seed in range(3):
        circuit = generate_circuit(n, n_gates, np.random.default_rng(seed))
        simulator = SIMULATORS[kind](circuit)
        angles = circuit.angles
        assert_allclose(
            simulator.compute_amplitudes(angles), simulate_in_qiskit(circuit), atol=1e-13
        )
        shifted = circuit.with_angles(angles + np.pi * (np.arange(len(angles)) == len(angles) - 1))
        assert_allclose(
            simulator.compute_shifted_states(angles, len(angles) - 1, 1)[0],
            simulate_in_qiskit(shifted),
            atol=1e-13,
        )


@pytest.mark.parametrize("kind", SIMULATORS)
@pytest.mark.parametrize("loss", Loss)
@pytest.mark.parametrize("n", [1, 2, 4, 8])
def test_gradients_match_finite_differences(kind, loss, n):
    rng = np.random.default_rng(n)
    rotations = Circuit.from_gates(n, [(qubit, RY, 1.2) for qubit in range(n)])
    circuit = rotations.append_circuit(generate_circuit(n, 8 * n, rng))
    weights = rng.dirichlet(np.ones(2**n))
    reference = SmallSimulator(circuit)

    def compute_loss(angles):
        state = reference.compute_amplitudes(angles)
        threshold = 0.2 * np.sqrt(weights)
        tangent = np.log(threshold) + state / threshold - 1
        logarithm = np.where(state < threshold, tangent, np.log(np.abs(state)))
        return weights @ [state**2, state, -2 * logarithm][loss]

    value, gradient = SIMULATORS[kind](circuit).create_objective(loss, weights)(circuit.angles)
    steps = 1e-6 * np.eye(len(circuit.angles))
    expected = [
        (compute_loss(circuit.angles + h) - compute_loss(circuit.angles - h)) / 2e-6 for h in steps
    ]
    assert value == pytest.approx(compute_loss(circuit.angles), abs=1e-11)
    assert_allclose(gradient, expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("entanglement", ["ring", "brick", "line"])
def test_chunks_and_threads_do_not_change_the_result(monkeypatch, entanglement):
    monkeypatch.setattr(workspace, "_CPU_CHUNK_SIZE", 2**11)
    rng = np.random.default_rng(0)
    circuit = build_ansatz([14], 3, entanglement)
    angles = rng.normal(size=len(circuit.angles))
    weights = rng.random(2**14)
    simulators = [
        SmallSimulator(circuit),
        *(LargeSimulator(circuit, Workspace(n_threads=k)) for k in (1, 3)),
    ]
    expected, one_thread, three_threads = (
        np.append(*simulator.create_objective(Loss.EXPECTATION, weights)(angles))
        for simulator in simulators
    )
    assert_allclose(one_thread, expected, atol=1e-13)
    assert_array_equal(one_thread, three_threads)


def test_simulators_that_share_a_workspace_are_independent():
    rng = np.random.default_rng(0)
    shared = Workspace()
    ring = build_ansatz([6], 2, "ring")
    circuits = [ring, ring.relabel_qubits([3, 0, 4, 1, 5, 2])]
    pairs = [(LargeSimulator(circuit, shared), SmallSimulator(circuit)) for circuit in circuits]
    points = rng.normal(size=(2, len(circuits[0].angles)))
    weights = rng.random(64)
    for index, point, use_gradient in rng.integers(2, size=(60, 3)):
        actual, expected = (
            simulator.create_objective(Loss.EXPECTATION, weights)(points[point])[1]
            if use_gradient
            else simulator.compute_probabilities(points[point])
            for simulator in pairs[index]
        )
        assert_allclose(actual, expected, atol=1e-13)
