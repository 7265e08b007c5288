import numpy as np
import pytest
from numpy.testing import assert_allclose
from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
from sklearn.base import clone

from ketfit import QuantumReservoir
from ketfit._core.errors import ParameterError
from ketfit.reservoir.core.training.hamiltonian.weights import project_input_weights

NOISE = {
    "dephasing": 0.05,
    "damping": [0.1, 0.2, 0.05],
    "depolarising": 0.03,
    "noise_model": "layer",
    "readout_error": 0.02,
}
# The last term breaks parity, but only once its coefficient moves.
OPERATOR = SparsePauliOp(["XYI", "IZZ", "YIY", "ZII", "III", "IXI"], [0.4, -0.7, 0.3, 0.5, 1, 1e-9])
CASES = {
    "ising": (1, {}),
    "degenerate": (1, {"coupling": np.full((3, 3), 0.3), "initial_state": "mixed"}),
    "xxz": (1, {"hamiltonian": "xxz", "connectivity": "line", "observables": "xyz"}),
    "rydberg": (2, {"hamiltonian": "rydberg", "encoding": "angle", "observables": "zz"}),
    "operator": (1, {"hamiltonian": OPERATOR, "observables": ["XYZ", "IYZ", "ZZI"]}),
    "mixed": (2, {"encoding": "mixed", "back_action": 0.8, "observables": "zz"}),
    "no memory": (3, {}),
    "field": (1, {"encoding": "field", "drive": "all", "observables": "xyz"}),
    "two fields": (2, {"encoding": "field", "drive_strength": 0.1, "back_action": "projective"}),
    "trotter": (1, {"hamiltonian": OPERATOR, "trotter_steps": 3, "observables": "xyz"}),
    "many trotter steps": (2, {"hamiltonian": "xxz", "trotter_steps": 100, "encoding": "angle"}),
    "other qubits": (1, {"input_qubits": [2, 0], "hamiltonian": OPERATOR}),
    "reset": (1, {"encoding": "mixed", "input_qubits": [1], "reset_qubits": [2]}),
    "drive": (1, {"encoding": "field", "drive": [OPERATOR / 10], "reset_qubits": [1]}),
    "trotter field": (1, {"encoding": "field", "trotter_steps": 1}),
}


def create_problem(name):
    n_channels, settings = CASES[name]
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, (7, 3, n_channels))
    inputs[1:3, 0] = [[1], [-1]]
    row_weights = rng.random((7, 3))
    row_weights[:2] = 0
    reservoir = QuantumReservoir(
        3, time=1.5, virtual_nodes=2, copies=2, input_range=(-1, 1), random_state=0, **NOISE
    ).set_params(**settings)
    return reservoir.fit(inputs[:, 0]), inputs, row_weights / row_weights.sum()


def sample_weights(differentiable, n_channels):
    weights = differentiable.initial_weights.copy()
    rng = np.random.default_rng(1)
    weights[1] += rng.normal(0, 0.2, weights.shape[1])  # copy 0 keeps its symmetries
    weights[:, -2 * n_channels :] = rng.uniform(-0.49, 0.49, (2, 2 * n_channels))
    return weights


def apply_weights(reservoir, values, **changes):
    weights = {"values": values, "input_range": reservoir.input_range_}
    return clone(reservoir).set_params(weights=weights, **changes)


@pytest.mark.parametrize("name", CASES)
def test_forward_pass_equals_transform(name):
    reservoir, inputs, row_weights = create_problem(name)
    differentiable = reservoir._build_differentiable()
    weights = sample_weights(differentiable, inputs.shape[2])
    run_forward = differentiable.bind_inputs(inputs, row_weights)
    actual = np.concatenate([run_forward(row).features for row in weights], axis=-1)
    trained = apply_weights(reservoir, weights)
    expected = trained.fit_transform(inputs.swapaxes(0, 1)).swapaxes(0, 1)
    assert_allclose(actual, expected, rtol=0, atol=1e-10)
    assert_allclose(trained._build_differentiable().initial_weights, weights)


@pytest.mark.parametrize("name", CASES)
def test_gradient_matches_finite_differences(name):
    reservoir, inputs, row_weights = create_problem(name)
    differentiable = reservoir._build_differentiable()
    run_forward = differentiable.bind_inputs(inputs, row_weights)
    rng = np.random.default_rng(2)
    mask = differentiable.shot_mask
    feature_gradient = rng.normal(size=(*row_weights.shape, len(mask)))
    moment_gradient = rng.normal(size=mask.shape)
    moment_gradient = mask * (moment_gradient + moment_gradient.T)

    def compute_loss(weights):
        features, moments, _ = run_forward(weights)
        return np.vdot(feature_gradient, features) + np.vdot(moment_gradient, moments)

    for weights in sample_weights(differentiable, inputs.shape[2]):
        steps = 1e-5 * np.eye(len(weights))
        expected = [(compute_loss(weights + h) - compute_loss(weights - h)) / 2e-5 for h in steps]
        actual = run_forward(weights).run_backward(feature_gradient, moment_gradient)
        assert np.abs(expected).max() > 0.1
        assert_allclose(actual, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ["xxz", "operator", "mixed"])
def test_second_moments_match_single_shots(name):
    reservoir, inputs, _ = create_problem(name)
    differentiable = reservoir._build_differentiable()
    weights = sample_weights(differentiable, inputs.shape[2])
    row_weights = np.array([[0], [0], [0], [0.5], [0.5]])
    moments = differentiable.bind_inputs(inputs[:5, :1], row_weights)(weights[0]).second_moments
    mask = differentiable.shot_mask
    repeats = np.tile(inputs[:5, 0], (10_000, 1, 1))
    shots = apply_weights(reservoir, weights, shots=1).fit_transform(repeats)[:, 3:, : len(mask)]
    products = np.einsum("nti,ntj->ntij", shots, shots).reshape(-1, *mask.shape)
    tolerance = 5 * products.std(axis=0) / np.sqrt(len(products)) + 1e-12
    assert (np.abs(moments - products.mean(axis=0)) <= tolerance)[mask].all()
    features = shots[:, 0] - shots[:, 0].mean(axis=0)
    assert np.abs(np.corrcoef(features.T)[~mask]).max() < 0.05


def test_initial_weights_are_the_sampled_reservoir_with_finite_gradient():
    reservoir, inputs, row_weights = create_problem("xxz")
    differentiable = reservoir._build_differentiable()
    weights = differentiable.initial_weights
    assert apply_weights(reservoir, weights).fit(inputs[:, 0]).hamiltonians_ == (
        reservoir.hamiltonians_
    )
    assert_allclose(weights[:, -2:], [[1, 0]] * 2, atol=0.002)
    features, moments, run_backward = differentiable.bind_inputs(inputs, row_weights)(weights[0])
    assert np.abs(run_backward(np.ones_like(features), 0 * moments)).max() < 1e3


def test_only_strong_random_couplings_are_reduced_before_training():
    def get_initial_weights(**settings):
        reservoir = QuantumReservoir(3, random_state=0, **settings).fit([0, 1])
        return reservoir._build_differentiable().initial_weights[0]

    reduced = get_initial_weights(coupling=5)
    assert 4 * np.sqrt(2 * np.sum(reduced[:3] ** 2) / 3) == pytest.approx(1.2)
    assert_allclose(reduced[3:6], 0.5)
    assert_allclose(get_initial_weights(coupling=np.full((3, 3), 5.0))[:3], 5)
    weights = {"values": [[5, 5, 5, 1, 1, 1, 0.5, 0]], "input_range": [[0], [1]]}
    assert_allclose(get_initial_weights(weights=weights), weights["values"][0])


def test_xxz_weights_keep_connectivity_and_anisotropy():
    reservoir, inputs, _ = create_problem("xxz")
    weights = sample_weights(reservoir._build_differentiable(), 1)
    terms = dict(apply_weights(reservoir, weights).fit(inputs[:, 0]).hamiltonians_[1])
    assert terms["IXX"] == terms["IYY"] == 2 * terms["IZZ"] == weights[1, 0]
    assert "XIX" not in terms


def test_projection_is_the_nearest_point_within_the_limit():
    points = np.random.default_rng(0).normal(size=(200, 2, 1))
    projected = project_input_weights(points, 1.0)
    assert np.abs(projected).sum(axis=1).max() <= 1 + 1e-12
    for vertex in np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])[..., None]:
        assert np.sum((points - projected) * (vertex - projected), axis=1).max() < 1e-12
    assert_allclose(project_input_weights(points, np.inf), points)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"feedback": 0.1}, "feedback=0"),
        ({"method": "trajectories", "trotter_steps": 1}, "method='density_matrix'"),
        ({"hamiltonian": np.eye(4)}, "SparsePauliOp.from_operator"),
        ({"circuit": QuantumCircuit(2)}, "CircuitReservoir"),
    ],
)
def test_untrainable_reservoir_is_rejected_with_remedy(settings, remedy):
    with pytest.raises(ParameterError, match=remedy):
        QuantumReservoir(2, **settings).fit([0, 1])._build_differentiable()


def test_lindblad_noise_is_rejected_with_the_remedy():
    reservoir = QuantumReservoir(2, damping=0.1).fit(np.arange(3.0))
    with pytest.raises(ParameterError, match="noise_model='layer'"):
        reservoir._build_differentiable()
