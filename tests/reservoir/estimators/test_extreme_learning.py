from functools import reduce

import numpy as np
import pandas as pd
import pytest
from qiskit.quantum_info import DensityMatrix, Pauli, SparsePauliOp
from scipy.linalg import expm
from sklearn.base import clone
from sklearn.datasets import make_circles
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

import ketfit
from ketfit import QuantumFeatureMap
from ketfit._core.estimator import ExportRequest
from ketfit.cli import app
from tests.saving import assert_same_after_saving

X = np.random.default_rng(0).normal(size=(21, 6))
COMPLEX = SparsePauliOp(["XYI", "IZY", "ZIZ", "IIX"], [0.7, -0.4, 0.3, 0.9])
DRIVES = [SparsePauliOp(["XIZ", "IZI"], [1, 0.5]), SparsePauliOp("YII"), np.diag(np.arange(8.0))]
LOWERING = np.array([[0, 1], [0, 0]])


def embed_operator(matrix, qubit):
    return reduce(np.kron, [matrix if q == qubit else np.eye(2) for q in (2, 1, 0)])


def compute_expected_features(model, rows):
    """Exponentiate each row's Liouvillian, on 3 qubits."""
    jumps = [np.sqrt(model.damping) * embed_operator(LOWERING, qubit) for qubit in range(3)]
    jumps += [np.asarray(jump) for jump in model.jump_operators or []]
    identity = np.eye(8)
    features = []
    for row in model.input_gain * rows:
        u = np.resize(row, 6)
        polar = np.zeros(3) if model.encoding == "field" else np.pi * (1 - u[:3]) / 2
        phases = np.exp(0.5j * np.pi * u[3:] * (model.encoding == "dense"))
        state = reduce(np.kron, np.c_[np.cos(polar / 2), phases * np.sin(polar / 2)][::-1])
        for terms in model.hamiltonians_:
            H = terms if isinstance(terms, np.ndarray) else SparsePauliOp.from_list(terms)
            H = np.asarray(H)
            if model.encoding == "field":
                numbers = [embed_operator(np.diag([0, -model.drive_strength]), q) for q in range(3)]
                drives = numbers if model.drive == "detuning" else map(np.asarray, model.drive)
                H = H + sum(value * drive for value, drive in zip(u, drives, strict=False))
            G = -1j * H - sum(jump.conj().T @ jump for jump in jumps) / 2
            generator = np.kron(G, identity) + np.kron(identity, G.conj())
            generator += sum(np.kron(jump, jump.conj()) for jump in jumps)
            propagator = expm(generator * model.time / model.virtual_nodes)
            rho = np.outer(state, state.conj()).ravel()
            for _ in range(model.virtual_nodes):
                rho = propagator @ rho
                features += [
                    (1 - 2 * model.readout_error) ** (3 - label.count("I"))
                    * np.vdot(Pauli(label).to_matrix(), rho).real
                    for label in model.observables_
                ]
    return np.reshape(features, (len(rows), -1))


@pytest.mark.parametrize(
    ("n_columns", "parameters"),
    [
        (3, {"hamiltonian": "ising", "copies": 2}),
        (2, {"hamiltonian": "xxz", "observables": "xyz", "readout_error": 0.1}),
        (3, {"hamiltonian": COMPLEX, "observables": ["XYZ", "IYI"], "input_gain": 3}),
        (6, {"encoding": "dense", "observables": "xyz"}),
        (5, {"encoding": "dense", "hamiltonian": COMPLEX.to_matrix()}),
        (3, {"hamiltonian": np.zeros((8, 8)), "observables": "xyz"}),
        (3, {"time": 0}),
        (3, {"time": 2000, "virtual_nodes": 2}),
        (3, {"encoding": "field", "field": 6, "observables": "xyz"}),
        (2, {"encoding": "field", "virtual_nodes": 35}),
        (3, {"encoding": "field", "drive": DRIVES, "observables": "xyz"}),
        (1, {"encoding": "field", "drive": DRIVES[:1]}),
        (6, {"encoding": "dense", "damping": 0.3, "observables": "xyz", "readout_error": 0.1}),
        (3, {"encoding": "field", "damping": 0.2, "copies": 2}),
        (3, {"encoding": "field", "drive": DRIVES, "jump_operators": [COMPLEX.to_matrix() / 3]}),
    ],
)
def test_features_equal_the_matrix_exponential(n_columns, parameters):
    rows = X[:11, :n_columns]
    model = QuantumFeatureMap(3, scaling=None, random_state=0, **parameters).fit(rows)
    expected = compute_expected_features(model, rows)
    np.testing.assert_allclose(model.transform(rows), expected, atol=2e-9)
    # Many rows use a table of propagators if H has no drive, and two use the series.
    np.testing.assert_allclose(model.transform(np.tile(rows, (9, 1)))[-11:], expected, atol=2e-9)
    np.testing.assert_allclose(model.transform(rows[:2]), expected[:2], atol=2e-9)


@pytest.mark.parametrize("encoding", ["angle", "field"])
def test_shots_depend_on_the_row_alone_and_have_binomial_variance(encoding):
    rows = np.random.default_rng(1).normal(size=(1500, 4))
    model = QuantumFeatureMap(4, encoding=encoding, copies=2, random_state=0).fit(rows)
    exact = model.transform(rows)
    sampled = model.set_params(shots=200).transform(rows)
    np.testing.assert_allclose(model.transform(rows[9::-3]), sampled[9::-3], atol=1e-12)
    errors = (sampled - exact) / np.sqrt((1 - exact**2) / 200)
    assert abs(errors.mean()) < 0.02
    assert errors.std() == pytest.approx(1, abs=0.03)
    nearly_equal = model.transform(rows[0] + 1e-12 * np.arange(100)[:, None])
    assert len(np.unique(nearly_equal.round(9), axis=0)) == 100


def test_threads_do_not_change_the_features():
    rows = np.random.default_rng(1).normal(size=(600, 8))
    model = QuantumFeatureMap(encoding="field", n_jobs=1, random_state=0)
    np.testing.assert_array_equal(
        model.fit_transform(rows), clone(model).set_params(n_jobs=2).fit_transform(rows)
    )


@pytest.mark.parametrize("n_rows", [5, 21])
def test_extra_columns_become_principal_components_of_the_standardized_table(n_rows):
    rows = X[:n_rows] * np.logspace(-200, 200, 6)
    model = QuantumFeatureMap(3).fit(rows)
    expected = make_pipeline(StandardScaler(), PCA(3)).fit_transform(X[:n_rows])
    actual = ((rows - model.mean_) / model.scale_) @ model.components_.T
    np.testing.assert_allclose(abs(actual), abs(expected) / 2 / expected[:, 0].std(), atol=1e-9)


def test_images_keep_the_relative_scales_of_their_pixels():
    model = QuantumFeatureMap(3, random_state=0)
    expected = clone(model).set_params(scaling="shared").fit_transform(X)
    np.testing.assert_allclose(model.fit_transform(X.reshape(-1, 2, 3)), expected)
    assert not np.allclose(model.fit_transform(X), expected)


def test_constant_columns_are_omitted_and_later_rows_are_not_clipped():
    model = QuantumFeatureMap(3, random_state=0).fit(np.c_[X[:, 0], np.full(21, 0.1)])
    high = X[:, 0].max()
    features = model.transform([[high, 0.1], [high, 7], [high + 0.5, 0.1]])
    np.testing.assert_array_equal(features[0], features[1])
    assert np.abs(features[0] - features[2]).max() > 0.05


@pytest.mark.parametrize("rows", [X[:1], np.zeros((4, 9)), 1e307 * X, 1e-320 * X, X[:, :1]])
@pytest.mark.parametrize("scaling", ["standard", "shared"])
def test_degenerate_tables_give_finite_features_and_load(rows, scaling, tmp_path):
    model = QuantumFeatureMap(3, scaling=scaling, shots=10, random_state=0).fit(rows)
    assert np.isfinite(model.transform(rows)).all()
    assert_same_after_saving(model, [lambda model: model.transform(rows)], tmp_path)


@pytest.mark.parametrize("encoding", ["angle", "dense", "field"])
def test_defaults_separate_circles_in_cross_validation(encoding):
    rows, labels = make_circles(200, noise=0.08, factor=0.5, random_state=0)
    model = make_pipeline(QuantumFeatureMap(encoding=encoding, random_state=0), RidgeClassifierCV())
    assert cross_val_score(model, rows, labels, cv=3).mean() > 0.95


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"encoding": "amplitude"}, "encoding must be one of"),
        ({"n_components": 4}, "at most 3 components"),
        ({"drive": DRIVES}, "need encoding='field'"),
        ({"encoding": "field", "drive": DRIVES * 3}, "drive has 9 operators"),
        ({"n_qubits": 64}, "Use fewer qubits"),
        ({"n_qubits": 20, "damping": 0.1}, "density matrices"),
        ({"scaling": "minmax"}, "scaling must be one of"),
        ({"time": 1e9}, "too long for energies"),
    ],
)
def test_invalid_parameters_are_rejected(parameters, message):
    with pytest.raises(ValueError, match=message):
        QuantumFeatureMap(3).set_params(**parameters).fit_transform(X)


def test_failed_fit_keeps_the_model_and_a_changed_size_needs_a_new_fit():
    model = QuantumFeatureMap(3, encoding="field", drive=DRIVES, random_state=0)
    expected = model.fit_transform(X)
    with pytest.raises(ValueError, match="drive has 3 operators"):
        model.fit(X[:, :2])
    np.testing.assert_array_equal(model.transform(X), expected)
    with pytest.raises(ValueError, match="Call fit again"):
        model.set_params(copies=2).transform(X)


@pytest.mark.parametrize(
    "parameters",
    [{"encoding": "dense", "observables": "xyz"}, {"encoding": "field", "drive": DRIVES}],
)
def test_circuits_measure_the_features(parameters):
    model = QuantumFeatureMap(3, virtual_nodes=1, random_state=0, **parameters).fit(X)
    actual = []
    circuits = model.export_circuits(ExportRequest(X[:2], measure=False)).circuits
    for label in model.observables_:
        letter = label.replace("I", "")[0]
        state = DensityMatrix(circuits[f"copy0-node1-{3 * letter}"])
        actual.append(state.expectation_value(Pauli(label.replace(letter, "Z"))).real)
    assert np.sqrt(np.mean((actual - model.transform(X)[1]) ** 2)) < 0.02


def test_commands_apply_and_export_a_saved_map(tmp_path):
    table = pd.DataFrame(X, columns=list("abcdef"))
    model = QuantumFeatureMap(3, shots=50, random_state=0).set_output(transform="pandas").fit(table)
    model_path, table_path, output = (str(tmp_path / name) for name in ("m", "in.csv", "out.csv"))
    ketfit.save(model, model_path)
    table.iloc[:, ::-1].to_csv(table_path, index=False)
    CliRunner().invoke(app, ["predict", model_path, table_path, "--output", output])
    expected = model.transform(table)
    pd.testing.assert_frame_equal(pd.read_csv(output)[expected.columns], expected)
    result = CliRunner().invoke(app, ["export", model_path, "--qasm", str(tmp_path / "out.qasm")])
    assert "Trotter step" in result.output
    assert len(list(tmp_path.glob("**/*.qasm"))) == 4


def test_images_of_another_shape_are_rejected():
    images = np.random.default_rng(0).normal(size=(10, 4, 2))
    model = QuantumFeatureMap(2, random_state=0).fit(images)
    np.testing.assert_array_equal(model.transform(images.reshape(10, 8)), model.transform(images))
    with pytest.raises(ValueError, match=r"fitted on \(4, 2\)"):
        model.transform(images.mT)
