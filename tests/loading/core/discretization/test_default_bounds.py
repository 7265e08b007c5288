"""Default grids keep option prices and tail risk, and still resolve the bulk."""

import numpy as np
import pytest
from scipy import stats

from ketfit.loading.core.discretization.targets import create_density_target, create_sample_target


def compute_tail_risk(values, probabilities, level):
    """Return the upper quantile and expected shortfall of a discrete distribution."""
    order = np.argsort(-values)
    weights = np.diff(np.minimum(probabilities[order].cumsum(), 1 - level), prepend=0)
    return values[order][weights > 1e-15][-1], values[order] @ weights / (1 - level)


def create_target(samples, n_qubits, weights=None):
    return create_sample_target(n_qubits, None, np.reshape(samples, (len(samples), -1)), weights)


@pytest.mark.parametrize("n_qubits", [6, 7, 10, 14])
@pytest.mark.parametrize("volatility", [0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
def test_log_normal_options_are_within_two_percent(volatility, n_qubits):
    target = create_density_target(n_qubits, None, stats.lognorm(volatility, scale=100))
    scores = np.linspace(-3, 3, 241)
    strikes = 100 * np.exp(volatility * scores)
    forward = 100 * np.exp(volatility**2 / 2)
    calls = forward * stats.norm.cdf(volatility - scores) - strikes * stats.norm.cdf(-scores)
    payoffs = target.grid.compute_points() - strikes[:, np.newaxis]
    assert payoffs.clip(0) @ target.probabilities == pytest.approx(calls, rel=0.02)
    # Rounding changes a price by about step^2 * density / 12, which dominates for a far put.
    rounding = target.grid.steps[0] ** 2 * stats.lognorm(volatility, scale=100).pdf(strikes) / 6
    puts = calls - forward + strikes
    errors = np.abs((-payoffs).clip(0) @ target.probabilities - puts)
    assert (errors <= 0.02 * puts + rounding).all()


@pytest.mark.parametrize("n_qubits", [6, 8, 12])
@pytest.mark.parametrize("degrees", [3, 4, 5, 8, 30])
@pytest.mark.parametrize("level", [0.99, 0.999])
def test_student_tail_risk_is_within_one_step(degrees, n_qubits, level):
    density = stats.t(degrees)
    target = create_density_target(n_qubits, None, density)
    quantile = density.ppf(level)
    shortfall = density.pdf(quantile) * (degrees + quantile**2) / (degrees - 1) / (1 - level)
    actual = compute_tail_risk(target.grid.compute_points(), target.probabilities, level)
    assert actual == pytest.approx((quantile, shortfall), abs=target.grid.steps[0])
    assert target.probabilities.max() < 0.42 * (64 / 2**n_qubits) ** 0.5


@pytest.mark.parametrize("n_qubits", [6, 9])
@pytest.mark.parametrize("n_samples", [250, 2500, 100_000])
@pytest.mark.parametrize("seed", range(3))
def test_sample_tail_risk_is_within_one_step(n_samples, n_qubits, seed):
    returns = 0.01 * np.random.default_rng(seed).standard_t(4, n_samples)
    returns[0] = -0.3  # a crash of 21 standard deviations
    target = create_target(returns, n_qubits)
    for level in (0.99, 0.999):
        expected = compute_tail_risk(-returns, np.full(n_samples, 1 / n_samples), level)
        actual = compute_tail_risk(-target.grid.compute_points(), target.probabilities, level)
        assert actual == pytest.approx(expected, abs=target.grid.steps[0])


@pytest.mark.parametrize(
    ("n_qubits", "max_probability", "max_outside"),
    [(3, 0.45, 0.11), (4, 0.45, 0.06), (6, 0.45, 0.014), (10, 0.13, 0.004), (16, 0.02, 5e-4)],
)
def test_cauchy_tails_do_not_compress_the_bulk(n_qubits, max_probability, max_outside):
    target = create_density_target(n_qubits, None, stats.cauchy())
    assert target.probabilities.max() < max_probability
    assert target.mass_outside < max_outside


@pytest.mark.parametrize("n_qubits", [3, 6, 12])
@pytest.mark.parametrize("n_samples", [30, 1000])
@pytest.mark.parametrize("outlier", [-1e4, 1e12, 1e308])
def test_only_a_mistyped_value_is_left_out(n_qubits, n_samples, outlier):
    clean = np.random.default_rng(0).normal(size=n_samples - 1)
    target = create_target(np.append(clean, outlier), n_qubits)
    assert target.mass_outside == pytest.approx(1 / n_samples)
    assert np.abs(target.grid.bounds).max() <= np.abs(clean).max()


@pytest.mark.parametrize("n_qubits", [4, 6, 10])
def test_a_distant_mode_and_the_tail_beside_a_point_mass_are_kept(n_qubits):
    rng = np.random.default_rng(0)
    for samples in [
        np.append(rng.normal(size=900), rng.normal(1e4, 1, 100)),
        np.append(np.zeros(800), rng.uniform(size=200)),
        np.append(np.zeros(999), 0.5),
    ]:
        assert create_target(samples, n_qubits).mass_outside == 0


def test_weights_equal_repeated_samples():
    rng = np.random.default_rng(0)
    values = rng.standard_cauchy(500)
    counts = rng.integers(0, 5, 500)
    expected = create_target(np.repeat(values, counts), 6).grid.bounds
    assert create_target(values, 6, counts.astype(float)).grid.bounds.tolist() == expected.tolist()
