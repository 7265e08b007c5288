"""Validation accepts whatever a real fit leaves, across options and degenerate data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from qiskit.quantum_info import SparsePauliOp
from scipy.stats import norm
from sklearn.base import clone

import ketfit
from ketfit import (
    CircuitReservoir,
    DistributionLoader,
    EchoStateNetwork,
    ExactLoader,
    GaussianLoader,
    HiddenMarkovModel,
    HiddenQuantumMarkovModel,
    NGramModel,
    QuantumGAN,
    QuantumReservoir,
    ReservoirForecaster,
    ReservoirRegressor,
    SplitHiddenQuantumMarkovModel,
)
from ketfit.reservoir import train_reservoir
from tests.files.specimens import LABELS, SPECIMENS, TABLE, TARGET, WORDS, U

pytestmark = pytest.mark.filterwarnings("ignore")

STEPS = np.arange(80)
MATRIX = TABLE.to_numpy()
TRAJECTORIES = {"method": "trajectories", "trotter_steps": 1, "n_trajectories": 3}
RESERVOIRS = [
    *(
        QuantumReservoir(3, virtual_nodes=2, **settings)
        for settings in [
            {"encoding": "mixed", "initial_state": "mixed"},
            {"encoding": "field", "damping": 0.2, "hamiltonian": "rydberg"},
            {"encoding": "angle", "feedback": 3.0, "copies": np.int32(2), "observables": "xyz"},
            {"dtype": "float32", "shots": 5, "back_action": 1e-6},
            {"hamiltonian": np.zeros((8, 8)), "observables": ["III", "III"]},
            {"hamiltonian": np.eye(8, k=1) * 1j - np.eye(8, k=-1) * 1j, "copies": 2},
            {"hamiltonian": SparsePauliOp(["III"], [0]), "time": 0},
            TRAJECTORIES | {"damping": 2.0, "dephasing": 0.5, "back_action": 0.5, "feedback": 0.3},
            TRAJECTORIES | {"dtype": "float32", "encoding": "field", "damping": 0.3, "shots": 9},
        ]
    ),
    CircuitReservoir(3, depth=1, copies=2, connectivity="none", memory="classical"),
    CircuitReservoir(3, n_readout=1, depth=1, copies=2, shots=4, method="trajectories"),
    EchoStateNetwork(1, spectral_radius=0, input_scale=100),
]
SERIES = {
    "zero": np.zeros(12),
    "constant": np.full(30, -7.0),
    "one spike": np.eye(40)[39],
    "growth": np.exp(5 * STEPS + U),
    "seasonal": 10 + STEPS % 7 + U / 10,
    "huge": 1e306 * U,
    "tiny": 1e-310 * U,
    "offset": 1e15 + STEPS,
    "float32": U.astype(np.float32),
    "columns": TABLE.assign(c=1.0),
}
SEQUENCES = {
    "one symbol": [["a"] * 9],
    "one step": [[3]],
    "gaps": [["a", None, "b", None], [], [None, "a"]],
    "mixed labels": [[1, "1", (2, 3), 2.5, np.inf] * 3],
    "booleans": [U > 0],
    "long": [np.tile(np.arange(5), 100)],
}
TABLES = {
    "plain": (TABLE, TARGET),
    "float32": (MATRIX.astype(np.float32), TARGET.astype(np.float32)),
    "constant": (np.ones((80, 2), int), np.zeros(80)),
    "huge": (1e140 * MATRIX, 1e140 * TARGET),
    "tiny": (1e-140 * MATRIX, 1e140 * TARGET),
    "one column of targets": (MATRIX, TARGET[:, None]),
    "two targets": (MATRIX, MATRIX),
}


@pytest.fixture
def assert_round_trip(tmp_path):
    def save_twice(model):
        ketfit.save(model, tmp_path / "first")
        ketfit.save(ketfit.load(tmp_path / "first"), tmp_path / "second")
        assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()

    return save_twice


@pytest.mark.parametrize("name", SPECIMENS)
def test_unfitted_model_loads(name, assert_round_trip):
    assert_round_trip(clone(ketfit.load(Path(__file__).parents[1] / f"version-2/{name}.ketfit")))


@pytest.mark.parametrize("reservoir", RESERVOIRS, ids=range(len(RESERVOIRS)))
def test_models_of_every_kind_of_reservoir_load(reservoir, assert_round_trip):
    regressor = ReservoirRegressor(reservoir, washout=30, random_state=0)
    assert_round_trip(regressor.partial_fit(U[:20], MATRIX[:20]))  # still within the washout
    assert_round_trip(regressor.partial_fit(U[20:], MATRIX[20:]))
    assert_round_trip(regressor.fit([U, U], [TARGET, TARGET]))
    classifier = ketfit.ReservoirClassifier(reservoir, n_segments=1, random_state=0)
    assert_round_trip(classifier.fit(U.reshape(8, 10), [True, False] * 4))
    forecaster = ReservoirForecaster(reservoir, n_candidates=2, search={}, random_state=0)
    assert_round_trip(forecaster.fit(np.abs(U)).update(U[:5]))


def test_trained_classifier_loads(assert_round_trip):
    classifier = ketfit.ReservoirClassifier(CircuitReservoir(2, n_readout=1, depth=1, copies=1))
    X = U.reshape(20, 4)
    assert_round_trip(
        train_reservoir(classifier, X, LABELS[:20], max_updates=2, validation_fraction=0)
    )


@pytest.mark.parametrize("n_candidates", [0, 2])
@pytest.mark.parametrize("name", SERIES)
def test_forecaster_of_a_degenerate_series_loads(name, n_candidates, assert_round_trip):
    model = ReservoirForecaster(EchoStateNetwork(3), n_candidates=n_candidates, random_state=0)
    assert_round_trip(model.fit(SERIES[name]))


@pytest.mark.parametrize("name", SEQUENCES)
def test_sequence_models_load(name, assert_round_trip):
    settings = {"max_iter": 30, "n_init": 1, "random_state": 0}
    for model in [
        HiddenMarkovModel(1, **settings),
        HiddenMarkovModel(3, smoothing=1e-12, **settings),
        HiddenQuantumMarkovModel(1, **settings),
        HiddenQuantumMarkovModel(2, 2, optimizer="cayley", **settings),
        SplitHiddenQuantumMarkovModel(2, 1, **settings),
        SplitHiddenQuantumMarkovModel(1, 3, shared=True, **settings),
        SplitHiddenQuantumMarkovModel(1, 2, periodic=True, optimizer="cayley", **settings),
        NGramModel(1, discount=0, smoothing=1e-12),
        NGramModel(12, discount=1, smoothing=1e9),
    ]:
        assert_round_trip(model.fit(SEQUENCES[name]))


def test_sequence_models_from_matrices_load(assert_round_trip):
    hmm = HiddenMarkovModel.from_matrices(np.eye(2), np.eye(2, 3), [1, 0])
    assert_round_trip(hmm)
    assert_round_trip(HiddenQuantumMarkovModel.from_hmm(hmm))
    assert_round_trip(
        SplitHiddenQuantumMarkovModel.from_kraus(np.eye(1, 3).reshape(1, 1, 3, 1, 1, 1))
    )
    assert_round_trip(ketfit.SequenceClassifier(HiddenMarkovModel()).fit(WORDS, [1] * 4))


@pytest.mark.parametrize(
    "loader",
    [
        ExactLoader(1),
        DistributionLoader(2, max_two_qubit_gates=0, random_state=0),
        DistributionLoader(2, tol=1e-3, connectivity="line", random_state=0),
        QuantumGAN(2, n_steps=0, depth=0, first_state="normal", random_state=0),
        QuantumGAN(1, n_steps=50, shots=1, batch_size=1, first_state="random", random_state=0),
        QuantumGAN.paper(2, n_steps=2, hidden_layer_sizes=(), random_state=0),
    ],
    ids=range(6),
)
def test_loaders_load(loader, assert_round_trip):
    for samples in (np.ones(5), 1e150 * U, 1e-150 * U, TABLE):
        assert_round_trip(clone(loader).fit(samples))
    assert_round_trip(clone(loader).fit_density(np.eye(2**loader.n_qubits)[0]))
    assert_round_trip(clone(loader).set_params(bounds=(30, 31)).fit_density(norm(29)))
    assert_round_trip(clone(loader).fit(U, sample_weight=np.full(80, 1e9)))


@pytest.mark.parametrize("marginals", ["normal", "lognormal", "empirical"])
def test_gaussian_loaders_load(marginals, assert_round_trip):
    for samples in (np.array([1, 2]), 1e150 * (2 + U), 1e-150 * (2 + U), np.exp(TABLE)):
        assert_round_trip(GaussianLoader(marginals=marginals).fit(samples))
    assert_round_trip(GaussianLoader(1).fit(np.column_stack([U, U, -U])))


@pytest.mark.parametrize("name", TABLES)
def test_table_regressors_load(name, assert_round_trip):
    for model in [
        ketfit.QuantumMLPRegressor((), max_updates=5),
        ketfit.QuantumMLPRegressor((2, 2), np.exp, max_updates=5, method="ladder"),
        ketfit.QuantumInspiredRegressor(fit_intercept=False),
        ketfit.QuantumInspiredRegressor(rank=1, standardize=True),
        ketfit.RecurrentRegressor("gru", 1, n_epochs=1, validation_fraction=0),
        ReservoirRegressor(EchoStateNetwork(2, input_range=(-1, 1)), solver="pinv"),
    ]:
        assert_round_trip(model.set_params(random_state=0).fit(*TABLES[name]))


@pytest.mark.parametrize(
    "labels",
    [STEPS % 3, U > 0, STEPS % 2 * 1.0, pd.Series(LABELS, dtype="category"), LABELS.astype(object)],
    ids=range(5),
)
def test_table_classifiers_load(labels, assert_round_trip):
    assert_round_trip(ketfit.QuantumMLPClassifier(2, max_updates=5).fit(TABLE, labels))
    glt = ketfit.QuantumInspiredClassifier(method="glt", rank=2, n_rows=50, n_columns=50)
    assert_round_trip(glt.set_params(random_state=0).fit(TABLE, labels))


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        (QuantumReservoir(2, field=[0.1, 0.2]), {"n_qubits": 3}),
        (QuantumReservoir(2, observables=["ZZ"]), {"n_qubits": 3}),
        (QuantumReservoir(3, connectivity=[(0, 2)]), {"n_qubits": 2}),
        (QuantumReservoir(2, virtual_nodes=1, feedback=[[0.1, 0.2]]), {"observables": "zz"}),
        (QuantumReservoir(2), {"method": "trajectories"}),
        (ExactLoader([2], bounds=[(-1, 1)]), {"n_qubits": [2, 2]}),
    ],
    ids=range(6),
)
def test_parameters_that_conflict_after_the_fit_load(model, changes, assert_round_trip):
    model = clone(model).fit(U).set_params(**changes)
    with pytest.raises(ValueError, match=r"must|cannot"):
        model.validate_parameters()
    assert_round_trip(model)
