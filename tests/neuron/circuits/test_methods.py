"""Both circuits against Qiskit's state vectors, and their shot noise against its formula."""

import numpy as np
import pytest
from numpy.polynomial import Polynomial
from qiskit import transpile
from qiskit.primitives import StatevectorSampler
from qiskit.quantum_info import Statevector
from sklearn.base import clone

from ketfit import QuantumNeuron
from tests.neuron.reference import B, W, X, simulate_probabilities

parametrize_method = pytest.mark.parametrize("method", ["qsp", "ladder"])


def count_cx(circuit, level=None):
    transpiled = transpile(
        circuit, basis_gates=["u", "cx"], optimization_level=level, seed_transpiler=0
    )
    return transpiled.count_ops()["cx"]


@parametrize_method
@pytest.mark.parametrize("scaling", ["box", "cosine"])
@pytest.mark.parametrize(("n_inputs", "degree"), [(1, 1), (2, 2), (3, 6), (5, 5), (7, 3), (17, 4)])
def test_state_vectors_decode_to_the_closed_form(method, scaling, n_inputs, degree):
    rng = np.random.default_rng([n_inputs, degree])
    x, w, (b, *_) = rng.uniform(-1, 1, (3, n_inputs)) * (1 if scaling == "box" else 3)
    c = rng.normal(size=degree + 1)
    c[: degree // 3] = 0
    neuron = QuantumNeuron(w, b, Polynomial(c), method=method, scaling=scaling)
    norm = n_inputs + 1 if scaling == "box" else np.sqrt((x @ x + 1) * (w @ w + b * b))
    expected = pytest.approx(Polynomial(c)((w @ x + b) / norm), abs=1e-10)
    circuit = neuron.to_qiskit(x)
    assert neuron(x) == expected
    assert neuron.decode(simulate_probabilities(circuit)) == expected
    assert (circuit.num_qubits, count_cx(circuit, 0)) == (neuron.n_qubits, neuron.n_cx)
    amplitude, scale = neuron.amplitude_circuit(x)
    assert Statevector(amplitude).data[0] * scale == expected


@parametrize_method
def test_template_at_the_corners_of_the_box(method):
    neuron = QuantumNeuron([1, -1], 1, "sigmoid", gain=4, degree=3, method=method, peak=1)
    rows = np.array([[1, -1], [-1, 1], [0, 0], [0.3, -0.9]])
    template = neuron.template()
    actual = [
        neuron.decode(simulate_probabilities(template.assign_parameters(a)))
        for a in neuron.angles(rows)
    ]
    np.testing.assert_allclose(actual, neuron(rows), atol=1e-10)


def test_cost_of_tanh():
    neuron = QuantumNeuron(W, B, activation=lambda z: np.tanh(2 * z), degree=7, method="qsp")
    assert neuron.polynomial.error <= 0.003
    assert neuron.n_qubits == 5
    assert count_cx(neuron.to_qiskit(X, measure=True)) <= neuron.n_cx <= 110
    assert neuron.shots_for(0.01) < 10_000
    neuron.set_params(method="ladder")
    assert neuron.n_qubits == 11
    assert count_cx(neuron.to_qiskit(X, measure=True)) <= neuron.n_cx <= 340
    assert neuron.shots_for(0.01) > 10**7


@parametrize_method
def test_shots_for_gives_the_standard_error(method):
    neuron = QuantumNeuron(W, B, "tanh", degree=2, method=method)
    error = 0.06
    n_runs = 400
    shots = neuron.shots_for(error, X)
    rows = np.random.default_rng(0).uniform(-1, 1, (500, 4))
    assert max(shots, neuron.shots_for(error, rows)) <= neuron.shots_for(error)
    sampler = StatevectorSampler(seed=0)
    bits = (
        sampler.run([neuron.to_qiskit(X, measure=True)], shots=shots * n_runs).result()[0].data.meas
    )
    qiskit_values = [
        neuron.decode(bits.slice_shots(range(run * shots, (run + 1) * shots)).get_counts())
        for run in range(n_runs)
    ]
    sampled_values = clone(neuron).set_params(shots=shots, random_state=0)(np.tile(X, (20_000, 1)))
    for values in (qiskit_values, sampled_values):
        # The ladder's square root has a bias of about error² / 2K.
        assert abs(np.mean(values) - neuron(X)) < 5 * error / len(values) ** 0.5 + error**2 / 2
        assert np.std(values) == pytest.approx(error, rel=5 / (2 * len(values)) ** 0.5)


@parametrize_method
def test_oversized_circuit_is_rejected_before_it_is_built(method):
    weights = np.zeros(2**20)
    neuron = QuantumNeuron(weights, 0.5, degree=7, method=method)
    for build in (neuron.template, lambda: neuron.n_cx, lambda: neuron.amplitude_circuit(weights)):
        with pytest.raises(ValueError, match="at most 10,000,000"):
            build()
