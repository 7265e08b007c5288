"""Interpolated targets against dense bin masses."""

import numpy as np
import pytest
from scipy import stats

from ketfit import ExactLoader
from ketfit.loading.core.discretization.bin_rules import BinRule
from ketfit.loading.core.discretization.distributions import integrate_bins
from ketfit.loading.core.discretization.grid import Grid
from ketfit.loading.core.distances import relative_entropy
from ketfit.loading.core.registers import split_states
from ketfit.loading.core.tensor_train.cross import CrossInterpolation
from ketfit.loading.core.tensor_train.joint import JointTarget, bin_density
from ketfit.loading.core.tensor_train.mixture import BinMixture
from ketfit.loading.core.tensor_train.train import merge_cores
from ketfit.loading.core.tensor_train.truncation import TruncationPlanner
from ketfit.loading.core.tensor_train.univariate import UnivariateTarget


def create_grid(qubits, bounds):
    return Grid(qubits, np.tile(np.array(bounds, float), (len(qubits), 1)))


def create_correlation(n_variables, correlation):
    return correlation + (1 - correlation) * np.eye(n_variables)


def truncate_train(train, max_gates):
    planner = TruncationPlanner(train, max_gates)
    return planner.truncate_train(planner.gate_counts[-1])


def test_cross_interpolation_recovers_a_tensor_of_low_rank():
    rng = np.random.default_rng(0)
    sizes = [4, 7, 3, 8, 5]
    ranks = [1, 3, 5, 6, 4, 1]
    cores = [rng.standard_normal(shape) for shape in zip(ranks, sizes, ranks[1:], strict=False)]
    tensor = merge_cores(cores).reshape(sizes)
    cross = CrossInterpolation(sizes)
    for sweep in range(4):
        points = rng.integers(sizes, size=(4, 5))
        result = cross.run_sweep(lambda indices: tensor[*indices.T], points, max_rank=10)
        if sweep > 1:
            np.testing.assert_allclose(merge_cores(result).reshape(sizes), tensor, atol=1e-9)
            assert [len(core) for core in result] == ranks[:-1]


@pytest.mark.parametrize(
    ("distribution", "bounds"),
    [
        (stats.lognorm(0.25), (0.2, 4)),
        (stats.beta(0.3, 0.6), (0, 1)),
        (stats.uniform(0.1, 0.37), (0, 1)),
        (stats.norm(0.3, 1e-5), (-1, 1)),
        (stats.poisson(3), (0, 2**19 - 1)),
        (stats.binom(9, 0.4), (0, 9)),
    ],
)
def test_one_variable_matches_the_cumulative_distribution(distribution, bounds):
    grid = create_grid((19,), bounds)
    masses = np.diff(distribution.cdf(grid.compute_bin_edges(0)))
    target = UnivariateTarget(distribution, grid)
    assert target.mass_outside == pytest.approx(1 - masses.sum(), abs=1e-12)
    roots = np.sqrt(masses / masses.sum())
    assert np.sum((target.train.compute_amplitudes(np.arange(2**19)[:, None]) - roots) ** 2) < 3e-8
    model = truncate_train(target.train, 30)
    expected = relative_entropy(masses, model.compute_probabilities() + 1e-30 * masses)
    assert target.measure_errors(model)[0] == pytest.approx(expected, rel=0.03, abs=1e-12)


@pytest.mark.parametrize("qubits", [(4, 4, 4), (7, 6)])
def test_joint_density_matches_gauss_legendre_masses(qubits):
    distribution = stats.multivariate_t(shape=create_correlation(len(qubits), 0.5), df=4)
    grid = create_grid(qubits, (-6, 6))
    masses = integrate_bins(distribution.pdf, grid, order=5)
    target = JointTarget(bin_density(distribution, grid), tol=1e-7)
    assert relative_entropy(masses, target.train.compute_probabilities()) < 3e-5
    assert target.mass_outside == pytest.approx(1 - masses.sum(), abs=1e-3)
    model = truncate_train(target.train, 100)
    expected = relative_entropy(masses, model.compute_probabilities())
    assert target.measure_errors(model)[0] == pytest.approx(expected, rel=0.1)


class TwoNormals:
    def __init__(self, distance, second_variance):
        self.components = [
            stats.multivariate_normal(np.full(3, -distance / 2), 0.1),
            stats.multivariate_normal(np.full(3, distance / 2), second_variance),
        ]

    def pdf(self, x):
        return 0.95 * self.components[0].pdf(x) + 0.05 * self.components[1].pdf(x)

    def rvs(self, size, random_state):
        rng = np.random.default_rng(random_state)
        first, second = (component.rvs(size, random_state=rng) for component in self.components)
        return np.where(rng.random((size, 1)) < 0.95, first, second)


def test_a_distant_mode_is_found():
    target = JointTarget(bin_density(TwoNormals(40, 0.1), create_grid((9,) * 3, (-25, 25))), 1e-5)
    assert target.train.compute_marginal([26])[1] == pytest.approx(0.05, abs=1e-4)


def test_a_peak_between_the_nodes_is_rejected():
    with pytest.raises(ValueError, match="too narrow"):
        JointTarget(bin_density(TwoNormals(1, 1e-12), create_grid((5,) * 3, (-3, 3))), 1e-5)


def test_bin_rule_integrates_cubic_polynomials():
    class Cubic:
        def pdf(self, x):
            return 20 + x[:, 0] ** 3 + x[:, 1] ** 2 * x[:, 2] + x[:, 0] * x[:, 2]

    grid = create_grid((1, 2, 1), (0, 2))
    indices = split_states(np.arange(16), grid.qubits)
    actual = BinRule.create_sobol(3, 8).compute_masses(Cubic().pdf, grid, indices)
    np.testing.assert_allclose(actual, integrate_bins(Cubic().pdf, grid, order=2))


def test_a_dense_grid_of_five_variables_is_integrated():
    distribution = stats.multivariate_normal(cov=create_correlation(5, 0.5))
    loader = ExactLoader(3, bounds=(-3.5, 3.5)).fit_density(distribution)
    for state in np.argsort(loader.target_)[[-1, -300, -2000]]:
        center = loader.grid_[state]
        grid = Grid((1,) * 5, np.column_stack([center - 0.25, center + 0.25]))
        expected = integrate_bins(distribution.pdf, grid, order=3).sum()
        assert loader.target_[state] == pytest.approx(expected, rel=0.02)


def test_mixture_masses_are_near_the_bin_integrals():
    covariance = 2 * create_correlation(2, 0.6)
    mixture = BinMixture(np.ones(1), np.array([[7.3, 8.1]]), covariance[None])
    grid = create_grid((4, 4), (0, 15))
    expected = integrate_bins(stats.multivariate_normal([7.3, 8.1], covariance).pdf, grid, order=6)
    actual = mixture.compute_masses(split_states(np.arange(256), grid.qubits))
    np.testing.assert_allclose(actual, expected, atol=2e-4)
