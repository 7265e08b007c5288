"""A new encoding needs only its class and an entry in ``ENCODINGS``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qiskit.quantum_info import DensityMatrix, Pauli

from ketfit import QuantumReservoir
from ketfit.reservoir import DeviceReservoir
from ketfit.reservoir.core.encodings import ENCODINGS, ReplacementEncoding
from tests.reservoir import oracle

U = np.random.default_rng(0).uniform(-1, 1, (5, 2))


class CubicEncoding(ReplacementEncoding):
    """r(u) = Ry(2 u^3) |0>."""

    def compute_circuit_parameters(self, inputs):
        return 2 * inputs**3


def build_cubic_state(encoding, u):
    psi = np.array([np.cos(u**3), np.sin(u**3)])
    return np.outer(psi, psi)


@pytest.fixture
def cubic_reservoir(monkeypatch):
    monkeypatch.setitem(ENCODINGS, "cubic", CubicEncoding)
    monkeypatch.setattr(oracle, "build_input_state", build_cubic_state)
    return QuantumReservoir(
        4,
        encoding="cubic",
        observables="xyz",
        virtual_nodes=2,
        trotter_steps=2,
        input_range=(-1, 1),
        random_state=0,
    )


@pytest.mark.parametrize("n_qubits", [3, 6])
def test_a_new_encoding_runs_as_a_density_matrix(cubic_reservoir, n_qubits):
    features = cubic_reservoir.set_params(n_qubits=n_qubits).fit_transform(U)
    assert_allclose(features, oracle.compute_features(cubic_reservoir, U), atol=1e-10, rtol=0)


def test_a_new_encoding_runs_as_trajectories(cubic_reservoir):
    cubic_reservoir.set_params(method="trajectories", n_trajectories=10_000).fit(U)
    features, errors = cubic_reservoir.transform_with_errors(U)
    assert (np.abs(features - oracle.compute_features(cubic_reservoir, U)) <= 5 * errors).all()
    assert errors.max() < 0.02


def test_a_new_encoding_runs_as_circuits(cubic_reservoir):
    circuits = DeviceReservoir(cubic_reservoir, window=len(U)).fit(U).to_qiskit(U)
    # The circuits run over node and then basis, and each rotates its basis to Z.
    labels = ["IIIZ", "IIZI", "IZII", "ZIII"]
    values = [
        [DensityMatrix(circuit).expectation_value(Pauli(label)).real for label in labels]
        for circuit in circuits
    ]
    features = np.reshape(values, (2, 3, 4)).mT.ravel()
    assert_allclose(features, oracle.compute_features(cubic_reservoir.fit(U), U)[-1], atol=1e-10)
