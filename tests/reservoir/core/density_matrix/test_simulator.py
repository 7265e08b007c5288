"""Every code path of the density matrix simulator and its scheduler, against the oracle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ketfit import QuantumReservoir
from ketfit._core.arrays import Backend
from ketfit.reservoir.core.density_matrix import diagonal, measurement, simulator, step
from ketfit.reservoir.core.density_matrix.sampler import OutcomeSampler
from ketfit.reservoir.core.scheduler import Scheduler
from tests.reservoir import oracle

ENCODINGS = ["mixed", "amplitude", "angle"]


def create_reservoir(n_qubits=4, **parameters):
    defaults = {"virtual_nodes": 2, "disorder": 0.5, "input_range": (-1, 1), "random_state": 0}
    return QuantumReservoir(n_qubits, **defaults | parameters)


def sample_inputs(*shape):
    return np.random.default_rng(1).uniform(-1, 1, shape)


def create_hamiltonian(kind, n_qubits):
    if kind in ("ising", "xxz", "rydberg"):
        return kind
    matrix = np.random.default_rng(2).normal(size=(2**n_qubits,) * 2 + (2,)) @ [1, 1j]
    if kind == "complex with parity":
        parity = oracle.build_pauli("Z" * n_qubits)
        matrix = matrix + parity @ matrix @ parity
    return (matrix + matrix.conj().T) / 8


@pytest.fixture(params=["transfer", "kraus", "outcome table", "diagonal", "uncached diagonal"])
def code_path(request, monkeypatch):
    """Force, on a few qubits, the code paths that larger sizes select."""
    if request.param != "transfer":
        monkeypatch.setattr(step, "MAX_TRANSFER_ENTRIES", 0)
        monkeypatch.setattr(measurement, "MAX_SUMMED_PROJECTOR_BYTES", 0)
    if request.param in ("transfer", "kraus"):
        monkeypatch.setattr(step, "MAX_COMPILED_DIMENSION", 0)
    if request.param not in ("transfer", "kraus"):
        monkeypatch.setattr(simulator, "compute_table_budget", lambda *_: 0)
    if "diagonal" in request.param:
        monkeypatch.setattr(measurement, "MAX_OUTCOME_TABLE_BYTES", 0)
        monkeypatch.setattr(diagonal, "MIN_PANEL_WIDTH", 2)
    if request.param == "uncached diagonal":
        monkeypatch.setattr(measurement, "MAX_COLUMN_BYTES", 0)


@pytest.mark.usefixtures("code_path")
@pytest.mark.parametrize("channels", [1, 2, 4])
@pytest.mark.parametrize("kind", ["ising", "xxz", "rydberg", "complex", "complex with parity"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_features_match_the_oracle(encoding, kind, channels):
    u = sample_inputs(12, channels)
    u[:2] = [[1], [-1]]
    reservoir = create_reservoir(
        hamiltonian=create_hamiltonian(kind, 4),
        encoding=encoding,
        observables=["IIIZ", "ZIZI", "IIXI", "YIII", "XYIZ", "IYYI", "IIII"],
        initial_state="mixed" if channels == 2 else "zero",
    )
    assert_allclose(
        reservoir.fit_transform(u), oracle.compute_features(reservoir, u), atol=1e-10, rtol=0
    )


@pytest.mark.usefixtures("code_path")
@pytest.mark.parametrize("n_qubits", [1, 2, 5])
@pytest.mark.parametrize("kind", ["ising", "xxz", "rydberg", "complex with parity"])
@pytest.mark.parametrize("encoding", ["mixed", "amplitude"])
def test_z_strings_match_the_oracle(encoding, kind, n_qubits):
    labels = ["IIIIZ", "ZZZZZ", "IIIII", "IZIIZ", "ZIIII", "IZZZZ", "IIZZI"]
    reservoir = create_reservoir(
        n_qubits,
        hamiltonian=create_hamiltonian(kind, n_qubits),
        encoding=encoding,
        observables=[label[-n_qubits:] for label in labels],
        virtual_nodes=3,
    )
    u = np.append([1, -1], sample_inputs(5))
    assert_allclose(
        reservoir.fit_transform(u), oracle.compute_features(reservoir, u), atol=1e-10, rtol=0
    )


@pytest.mark.parametrize("parameters", [{"reset_qubits": [3]}, {"input_qubits": [1]}])
@pytest.mark.parametrize("kind", ["ising", "complex"])
@pytest.mark.parametrize("encoding", ["mixed", "amplitude", "field"])
def test_compiled_steps_match_array_calls(encoding, kind, parameters, monkeypatch):
    parameters = {"reset_qubits": [2], "hamiltonian": create_hamiltonian(kind, 6)} | parameters
    monkeypatch.setattr(step, "MAX_TRANSFER_ENTRIES", 0)
    reservoir = create_reservoir(6, encoding=encoding, time=0.5, virtual_nodes=1, **parameters)
    u = sample_inputs(2, 5, 1)
    actual = reservoir.fit_transform(u)
    assert isinstance(reservoir._feature_map.runners[0]._step, step.CompiledStep)
    monkeypatch.setattr(step, "MAX_COMPILED_DIMENSION", 0)
    assert_allclose(actual, reservoir.fit_transform(u), atol=1e-12, rtol=0)


@pytest.mark.parametrize("kind", ["ising", "rydberg"])
@pytest.mark.parametrize("encoding", ["mixed", "amplitude"])
def test_sampled_probabilities_have_errors_far_below_the_shot_noise(encoding, kind, monkeypatch):
    sample = OutcomeSampler.__call__
    monkeypatch.setattr(OutcomeSampler, "__call__", lambda self, p, _: sample(self, p, None))
    u = sample_inputs(4)
    reservoir = create_reservoir(7, hamiltonian=kind, encoding=encoding, virtual_nodes=30)
    expected = oracle.compute_features(reservoir.fit(u), u)
    for shots, tolerance in [(10**8, 2e-6), (10**8 + 1, 1e-12)]:
        actual = reservoir.set_params(shots=shots).transform(u)
        assert_allclose(actual, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("kind", ["ising", "rydberg"])
def test_samples_from_float32_are_equal_for_any_thread_count(kind):
    one, three = (
        create_reservoir(9, hamiltonian=kind, shots=10**8, n_jobs=n).fit_transform(sample_inputs(3))
        for n in (1, 3)
    )
    assert_array_equal(one, three)


@pytest.mark.parametrize("n_qubits", [1, 2, 3, 5, 6, 7])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_sizes_copies_gain_and_offset(encoding, n_qubits):
    u = sample_inputs(9)
    reservoir = create_reservoir(
        n_qubits, encoding=encoding, copies=2, observables="zz", input_gain=-0.6, input_offset=0.3
    )
    assert_allclose(
        reservoir.fit_transform(u), oracle.compute_features(reservoir, u), atol=1e-10, rtol=0
    )


@pytest.mark.parametrize("encoding", ["mixed", "amplitude"])
def test_sequences_of_any_lengths_start_from_the_initial_state(encoding):
    reservoir = create_reservoir(6, encoding=encoding)
    sequences = [sample_inputs(length)[::-1] for length in [3, 0, 1, *range(2, 45)]]
    actual = reservoir.fit_transform(sequences)
    assert [len(rows) for rows in actual] == [len(sequence) for sequence in sequences]
    for index in (0, 2, 20, 45):
        assert_allclose(
            actual[index], oracle.compute_features(reservoir, sequences[index]), atol=1e-10
        )
    batch = sample_inputs(5, 7, 1)
    assert_allclose(
        reservoir.transform(batch)[3], oracle.compute_features(reservoir, batch[3]), atol=1e-10
    )


@pytest.mark.parametrize("encoding", ["mixed", "amplitude"])
@pytest.mark.parametrize("time", [4.0, 1.0, 0.2, 0.0])
@pytest.mark.parametrize("is_misestimated", [False, True])
def test_a_chunked_series_is_exact_for_any_memory_time(
    encoding, time, is_misestimated, monkeypatch
):
    if is_misestimated:
        monkeypatch.setattr(Scheduler, "_estimate_memory_time", lambda *_: 20.0)
    reservoir = create_reservoir(3, encoding=encoding, time=time, virtual_nodes=1)
    sequences = [sample_inputs(2500), sample_inputs(30), -sample_inputs(1100)]
    actual, state = reservoir.fit(sequences).stream(sequences)
    continuations, _ = reservoir.stream(np.zeros((3, 2, 1)), state)
    for sequence, rows, continuation in zip(sequences, actual, continuations, strict=True):
        expected = oracle.compute_features(reservoir, np.append(sequence, [0, 0]))
        assert_allclose(np.vstack([rows, continuation]), expected, atol=1e-10, rtol=0)


@pytest.mark.parametrize("encoding", ["mixed", "amplitude"])
@pytest.mark.parametrize("n_qubits", [4, 6])
def test_float32_does_not_drift(encoding, n_qubits):
    u = sample_inputs(20_000)
    single = create_reservoir(n_qubits, encoding=encoding, dtype=np.float32).fit_transform(u)
    assert single.dtype == np.float32
    assert_allclose(
        single, create_reservoir(n_qubits, encoding=encoding).fit_transform(u), atol=3e-5
    )


@pytest.mark.parametrize("shots", [None, 100])
@pytest.mark.parametrize("shape", [(12_000,), (70, 20, 1)])
def test_features_are_bitwise_equal_for_any_thread_count(shape, shots):
    one, two = (
        create_reservoir(6, shots=shots, n_jobs=n).fit_transform(sample_inputs(*shape))
        for n in (1, 2)
    )
    assert_array_equal(one, two)


@pytest.mark.usefixtures("code_path")
@pytest.mark.parametrize("encoding", ["mixed", "amplitude"])
def test_the_same_code_runs_on_a_strict_array_api_library(encoding, monkeypatch):
    monkeypatch.setattr(
        "ketfit.reservoir.core.config.resolve_backend",
        lambda *_: Backend(namespace="array_api_strict"),
    )
    for observables in ("z", "xyz"):
        reservoir = create_reservoir(3, encoding=encoding, observables=observables, damping=0.1)
        actual = reservoir.fit_transform(sample_inputs(3, 6, 1))
        assert_allclose(
            actual[2], oracle.compute_features(reservoir, sample_inputs(3, 6, 1)[2]), atol=1e-10
        )


@pytest.mark.usefixtures("code_path")
@pytest.mark.parametrize(
    "parameters",
    [
        {"encoding": "mixed", "dephasing": 0.1},
        {"encoding": "mixed", "depolarising": 0.1, "feedback": 0.3, "copies": 2},
        {"encoding": "amplitude", "observables": "xyz", "damping": 0.1, "readout_error": 0.02},
        {"encoding": "field", "damping": 0.2, "time": 1.0},
        {"encoding": "angle", "shots": 100, "back_action": 0.5},
    ],
)
def test_pytorch_matches_numpy_in_features_and_states(parameters):
    sequences = [sample_inputs(9), sample_inputs(4)[::-1], sample_inputs(0)]
    actual, expected = (
        create_reservoir(device=d, **parameters).fit(sequences) for d in ("torch:cpu", "cpu")
    )
    features, state = actual.stream(sequences)
    assert_allclose(np.vstack(features), np.vstack(expected.stream(sequences)[0]), atol=1e-12)
    assert_allclose(state, expected.stream(sequences)[1], atol=1e-12)
    assert_allclose(*(r.forgetting_curve(sample_inputs(9)) for r in (actual, expected)), atol=1e-12)


@pytest.mark.parametrize("shots", [None, 50])
@pytest.mark.parametrize("shape", [(4000,), (70, 6, 1)])
def test_pytorch_matches_numpy_with_small_batches(shape, shots, monkeypatch):
    expected = create_reservoir(6, shots=shots).fit_transform(sample_inputs(*shape))
    monkeypatch.setattr(Backend, "get_available_bytes", lambda _: 2**25)
    actual = create_reservoir(6, shots=shots, device="torch:cpu").fit_transform(
        sample_inputs(*shape)
    )
    assert_allclose(actual, expected, atol=1e-11, rtol=0)


@pytest.mark.parametrize(
    ("parameters", "max_width"),
    [
        ({}, 12),
        ({"feedback": 0.1}, 12),
        ({"damping": 0.1, "noise_model": "layer"}, 12),
        ({"damping": 0.1, "time": 0.01}, 64),
    ],
)
def test_states_stay_on_the_device_between_steps(parameters, max_width, monkeypatch):
    """PyTorch's meta device rejects host arrays, as a GPU does, and stores no values."""
    transferred_shapes = []

    class MetaBackend(Backend):
        def to_host(self, values):
            assert values.device.type == "meta"
            transferred_shapes.append(tuple(values.shape))
            return np.full(values.shape, 1e-3)

        def get_batch_bytes(self):
            return 2**15

    meta = MetaBackend("float64", "array_api_compat.torch", "meta")
    monkeypatch.setattr("ketfit.reservoir.core.config.resolve_backend", lambda *_: meta)
    reservoir = create_reservoir(6, **parameters).fit(sample_inputs(40))
    transferred_shapes.clear()
    assert reservoir.transform(sample_inputs(40)).shape == (40, 12)
    assert len(transferred_shapes) > 2
    assert max(shape[-1] for shape in transferred_shapes) == max_width


@pytest.mark.usefixtures("code_path")
@pytest.mark.parametrize("encoding", ["mixed", "amplitude"])
def test_shots_have_the_mean_and_covariance_of_real_measurements(encoding):
    shots = 50
    repeats = 4000
    labels = ["IIZ", "IZI", "IZZ", "XXI"]
    parameters = {"encoding": encoding, "observables": labels, "virtual_nodes": 1}
    u = np.tile(sample_inputs(3, 1), (repeats, 1, 1))
    exact = oracle.compute_features(create_reservoir(3, **parameters).fit(u), u[0])[-1]
    sampled = create_reservoir(3, shots=shots, **parameters).fit_transform(u)[:, -1]
    counts = (sampled + 1) * shots / 2
    assert_allclose(counts, np.rint(counts), atol=1e-9)
    assert np.all(np.abs(sampled.mean(axis=0) - exact) < 5 / np.sqrt(shots * repeats))
    covariance = np.cov(sampled.T) * shots
    five_sigma = 5 * np.sqrt(2 / repeats)
    assert_allclose(np.diag(covariance), 1 - exact**2, atol=five_sigma)
    # Z strings share their shots, and another basis has its own.
    assert covariance[0, 2] == pytest.approx(exact[1] - exact[0] * exact[2], abs=five_sigma)
    assert covariance[0, 3] == pytest.approx(0, abs=five_sigma)


def test_other_data_get_other_shot_noise():
    reservoir = create_reservoir(shots=1000).fit(sample_inputs(5))
    u = sample_inputs(300)
    longer = reservoir.transform(np.append(u, 0))[:-1]
    assert_array_equal(reservoir.transform(u), reservoir.transform(u))
    exact = create_reservoir().fit_transform(u)
    noises = [(actual - exact).ravel() for actual in (reservoir.transform(u), longer)]
    assert abs(np.corrcoef(noises)[0, 1]) < 5 / np.sqrt(exact.size)


NOISE_PARAMETERS = [
    {"dephasing": 0.1},
    {"damping": 0.1},
    {"depolarising": 0.05, "readout_error": 0.03},
    {"dephasing": 0.02, "damping": 0.1, "depolarising": 0.05, "trotter_steps": 3},
    {"back_action": 0.7, "observables": ["IIZI", "ZIZZ"]},
    {"back_action": "projective", "damping": 0.2, "observables": "zz"},
    {"feedback": 0.6, "copies": 2},
]


@pytest.mark.usefixtures("code_path")
@pytest.mark.parametrize(
    "parameters", NOISE_PARAMETERS, ids=lambda parameters: "-".join(parameters)
)
@pytest.mark.parametrize("encoding", ["mixed", "amplitude", "field"])
def test_noise_back_action_and_feedback_match_the_oracle(encoding, parameters):
    parameters = {"observables": ["IIIZ", "ZIZI", "IXXI", "YIIZ", "IZZI"], "time": 2.0} | parameters
    if encoding == "field":
        parameters = {"damping": 0.05} | parameters
    u = sample_inputs(6)
    reservoir = create_reservoir(encoding=encoding, noise_model="layer", **parameters)
    assert_allclose(
        reservoir.fit_transform(u), oracle.compute_features(reservoir, u), atol=1e-10, rtol=0
    )


@pytest.mark.parametrize(("drive", "channels"), [("one", 2), ("all", 1), ("all", 2)])
@pytest.mark.parametrize("kind", ["rydberg", "complex"])
def test_the_field_encoding_is_exact_between_its_interpolation_nodes(kind, drive, channels):
    u = np.vstack([sample_inputs(8, channels), [[1] * channels, [-1] * channels]])
    reservoir = create_reservoir(
        3,
        hamiltonian=create_hamiltonian(kind, 3),
        encoding="field",
        drive=drive,
        damping=0.1,
        time=2.0,
    )
    assert_allclose(
        reservoir.fit_transform(u), oracle.compute_features(reservoir, u), atol=1e-10, rtol=0
    )
