"""Pure-state trajectories against the density matrix under the same Trotter steps."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qiskit.quantum_info import SparsePauliOp

import ketfit
from ketfit import QuantumReservoir, ReservoirRegressor
from ketfit.reservoir import tasks
from ketfit.reservoir.core.sequences import as_sequences
from tests.reservoir import oracle

U = np.random.default_rng(0).uniform(-1, 1, (6, 2))
DRIVES = [SparsePauliOp(["IXYI", "ZIIZ"], [0.7, -0.4]), SparsePauliOp("IIIY")]
for_each_noise_model = pytest.mark.parametrize("noise_model", ["lindblad", "layer"])


def create_reservoir(n_qubits=4, **parameters):
    defaults = {
        "method": "trajectories",
        "trotter_steps": 2,
        "virtual_nodes": 2,
        "time": 2.0,
        "disorder": 0.5,
        "input_range": (-1, 1),
        "random_state": 0,
    }
    return QuantumReservoir(n_qubits, **defaults | parameters)


def estimate_without_error_floor(reservoir, X):
    sequences = as_sequences("X", X)
    return tuple(map(sequences.restore_layout, reservoir._feature_map.estimate_features(sequences)))


def assert_within_five_sigma(actual, errors, expected):
    assert (np.abs(actual - expected) <= 5 * errors + 1e-10).all()
    assert errors.max() < 0.03  # a larger error would make the test vacuous


@pytest.mark.parametrize(
    "parameters",
    [
        {"encoding": "amplitude", "observables": "zz"},
        {"encoding": "mixed", "damping": 0.1, "dephasing": 0.1, "depolarising": 0.05},
    ],
)
def test_eight_qubits_agree_with_the_density_matrix_within_five_sigma(parameters):
    reservoir = create_reservoir(8, n_trajectories=2000, **parameters).fit(U[:, 0])
    exact = create_reservoir(8, method="density_matrix", **parameters).fit_transform(U[:, 0])
    assert_within_five_sigma(*reservoir.transform_with_errors(U[:, 0]), exact)


@pytest.mark.parametrize(
    "parameters",
    [
        {"encoding": "angle", "hamiltonian": "xxz", "observables": "xyz", "copies": 2},
        {"encoding": "mixed", "hamiltonian": "rydberg", "field": 2.0, "initial_state": "mixed"},
        {"encoding": "field", "drive": "all", "damping": 0.3, "observables": "xyz"},
        {"damping": 0.4, "observables": ["XYIZ", "IIZZ", "XXII", "IIII"], "readout_error": 0.05},
        {"dephasing": 0.4, "observables": "xyz"},
        {"depolarising": 0.2, "observables": "xyz"},
        {"damping": 1e4},
        {"back_action": "projective", "observables": ["ZIII", "IIIZ"]},
        {"back_action": 0.8, "shots": 123_457, "damping": 0.1},
        {"shots": 10**9, "observables": "xyz", "readout_error": 0.1, "n_trajectories": 1000},
        {"input_qubits": [3, 1], "reset_qubits": [0], "damping": [0.1, 0, 0.5, 0.3]},
        {"encoding": "mixed", "reset_qubits": [3], "dephasing": [0.3, 0, 0.2, 0]},
        {"encoding": "field", "drive": DRIVES, "reset_qubits": [2], "depolarising": 0.1},
    ],
)
@for_each_noise_model
def test_features_match_the_oracle_within_five_sigma(parameters, noise_model):
    parameters = parameters | {"noise_model": noise_model}
    n_trajectories = 2000 if "shots" in parameters else 20_000
    reservoir = create_reservoir(**{"n_trajectories": n_trajectories} | parameters).fit(U)
    assert_within_five_sigma(
        *reservoir.transform_with_errors(U), oracle.compute_features(reservoir, U)
    )


@pytest.mark.parametrize("n_qubits", [1, 2])
def test_a_reservoir_without_memory(n_qubits):
    u = U[:, :n_qubits]
    reservoir = create_reservoir(n_qubits, damping=0.1, noise_model="layer").fit(u)
    assert_allclose(reservoir.transform(u), oracle.compute_features(reservoir, u), atol=1e-12)


def test_feedback_uses_the_mean_of_all_trajectories():
    reservoir = create_reservoir(feedback=0.5, n_trajectories=40_000).fit(U)
    assert_allclose(reservoir.transform(U), oracle.compute_features(reservoir, U), atol=0.02)
    assert (
        np.abs(
            reservoir.transform(U) - create_reservoir(n_trajectories=40_000).fit_transform(U)
        ).max()
        > 0.1
    )


@pytest.mark.parametrize(
    "parameters",
    [{}, {"shots": 50}, {"method": "density_matrix", "shots": 200, "back_action": 0.7}],
)
@for_each_noise_model
def test_standard_errors_match_the_variance_of_repeated_runs(parameters, noise_model):
    parameters = parameters | {"noise_model": noise_model}
    repeats = np.tile(U[:3, :1], (200, 1, 1))
    reservoir = create_reservoir(3, n_trajectories=40, damping=0.2, **parameters).fit(repeats)
    features, errors = estimate_without_error_floor(reservoir, repeats)
    ratio = features[:, -1].var(axis=0, ddof=1) / (errors[:, -1] ** 2).mean(axis=0)
    assert_allclose(ratio, 1, atol=5 * np.sqrt(2 / 200))


def test_errors_allow_for_jumps_that_no_trajectory_sampled():
    u = np.array([0.01, 0.5])  # the first input leaves almost no population to decay
    reservoir = create_reservoir(encoding="field", damping=0.2, coupling=0.03).fit(u)
    differences = np.abs(reservoir.transform(u) - oracle.compute_features(reservoir, u))
    assert (differences > 5 * estimate_without_error_floor(reservoir, u)[1] + 1e-9).any()
    assert (differences < 5 * reservoir.transform_with_errors(u)[1]).all()


def test_the_density_matrix_has_no_error():
    features, errors = (
        create_reservoir(method="density_matrix").fit(U).transform_with_errors([U, U[:2]])
    )
    assert [rows.shape for rows in errors] == [rows.shape for rows in features] == [(6, 8), (2, 8)]
    assert not np.vstack(errors).any()


@pytest.mark.parametrize(
    "parameters", [{"damping": 0.1, "observables": "xyz"}, {"shots": 500, "encoding": "mixed"}]
)
@for_each_noise_model
def test_threads_and_devices_sample_the_same_trajectories(parameters, noise_model):
    parameters = parameters | {"noise_model": noise_model}

    def compute_features(**overrides):
        return create_reservoir(12, n_trajectories=30, **parameters, **overrides).fit_transform(
            U[:3]
        )

    expected = compute_features(n_jobs=1)
    assert_array_equal(compute_features(n_jobs=2), expected)
    assert_allclose(compute_features(device="torch:cpu"), expected, atol=1e-12)


def test_float32_matches_float64():
    single = create_reservoir(6, dtype="float32", damping=0.1).fit_transform(U)
    assert single.dtype == np.float32
    assert_allclose(single, create_reservoir(6, damping=0.1).fit_transform(U), atol=1e-5)


def test_a_stream_resumes_from_its_state_in_a_saved_model(tmp_path):
    reservoir = create_reservoir(n_trajectories=5000, damping=0.05).fit(U)
    _, state = pickle.loads(pickle.dumps(reservoir)).stream(U[:4])
    ketfit.save(reservoir, tmp_path / "model.ketfit")
    actual, _ = ketfit.load(tmp_path / "model.ketfit").stream(U[4:], state)
    expected = oracle.compute_features(reservoir, U)[4:]
    assert_allclose(actual, expected, atol=5 / np.sqrt(5000))
    assert np.abs(reservoir.transform(U[4:]) - expected).max() > 0.2


def test_a_regressor_measures_its_washout_and_learns():
    u = tasks.narma(300, random_state=0)[0]
    model = ReservoirRegressor(create_reservoir(input_range=None, n_trajectories=200)).fit(
        u, np.roll(u, 1)
    )
    assert 0 < model.washout_ < 100
    assert model.score(u, np.roll(u, 1)) > 0.5


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"method": "auto"}, "method must be one of"),
        ({"trotter_steps": None}, "Set trotter_steps"),
        ({"n_trajectories": 1}, "n_trajectories must be"),
        ({"shots": 10}, "at least n_trajectories=64"),
        ({"hamiltonian": np.eye(16)}, "needs the terms of hamiltonian"),
        ({"circuit": object(), "trotter_steps": None}, "cannot take a circuit"),
        ({"n_qubits": 40}, r"as 64 trajectories, needs about .* fewer trajectories, or at most"),
        ({"n_qubits": 22, "method": "density_matrix"}, r"method='trajectories'\), or at most"),
    ],
)
def test_invalid_parameters_are_rejected_without_a_change_of_method(parameters, message):
    with pytest.raises(ValueError, match=message):
        create_reservoir(**parameters).fit(U)


def test_a_custom_hamiltonian_matches_the_oracle():
    operator = SparsePauliOp(["XYIZ", "IZZI", "YIIX", "IIXI"], [0.7, -0.4, 0.9, 0.3])
    reservoir = create_reservoir(hamiltonian=operator, n_trajectories=10_000).fit(U)
    assert_within_five_sigma(
        *reservoir.transform_with_errors(U), oracle.compute_features(reservoir, U)
    )
