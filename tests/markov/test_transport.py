import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import expit

from ketfit.markov import DoubleQuantumDot, QuantumDot, count_statistics, solve_master_equation

FINITE_TEMPERATURE = {"bias": 1.5, "temperature": 0.3}
DOTS = [
    QuantumDot(1.0, 0.4),
    QuantumDot([1.0, 0.7], 0.4, levels=[-0.2, 0.5], interaction=0.6, **FINITE_TEMPERATURE),
    DoubleQuantumDot(1.0, 0.4, coupling=0.5, detuning=0.3),
    DoubleQuantumDot(
        1.0, 0.4, coupling=0.5, detuning=0.3, equation="lindblad", **FINITE_TEMPERATURE
    ),
]


def test_the_classical_master_equation_relaxes_exponentially():
    times = np.array([0, 0.3, 2])
    filled = (1 - np.exp(-1.4 * times)) / 1.4
    assert_allclose(solve_master_equation([[0, 1], [0.4, 0]], [1, 0], times)[:, 1], filled)
    assert_allclose(DOTS[0].evolve(times)[:, 1, 1], filled)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
def test_closed_forms_at_infinite_bias_in_any_unit(unit):
    left, right, g, e = unit * np.array([1.0, 0.4, 0.5, 0.3])
    dot = QuantumDot(left, right)
    pair = DoubleQuantumDot(left, right, coupling=g, detuning=e)
    assert dot.current() == pytest.approx(left * right / (left + right), rel=1e-12)
    assert dot.fano_factor() == pytest.approx((left**2 + right**2) / (left + right) ** 2, rel=1e-12)
    denominator = g**2 * (2 + right / left) + right**2 / 4 + e**2
    assert pair.current() == pytest.approx(right * g**2 / denominator, rel=1e-12)
    numerator = 4 * e**2 * (right - left) + 3 * left * right**2 + right**3 + 8 * right * g**2
    assert pair.fano_factor() == pytest.approx(
        1 - g**2 * numerator / (2 * left * denominator**2), rel=1e-12
    )


@pytest.mark.parametrize("equation", ["lindblad", "redfield"])
def test_free_levels_add_their_currents_and_noise(equation):
    levels = np.array([-0.4, 0.1, 0.9])
    left = expit((0.75 - levels) / 0.3)
    right = expit((-0.75 - levels) / 0.3)
    currents = 0.4 / 1.4 * (left - right)
    noise = 0.4 / 1.4 * (left + right - 2 * left * right) - 2 * currents**2 / 1.4
    dot = QuantumDot(1.0, 0.4, levels=levels, equation=equation, **FINITE_TEMPERATURE)
    assert dot.current() == pytest.approx(currents.sum(), rel=1e-12)
    assert dot.fano_factor() == pytest.approx(noise.sum() / currents.sum(), rel=1e-12)


def test_interaction_blocks_the_second_electron():
    dot = QuantumDot(1.0, 0.4, levels=[0, 0], interaction=10, bias=2)
    assert dot.current() == pytest.approx(2 * 0.4 / 2.4)


def test_the_default_double_dot_has_no_current_without_bias():
    pair = DoubleQuantumDot(1, 0.4, detuning=0.3, bias=0, temperature=0.5)
    assert pair.current() == pytest.approx(0, abs=1e-14)
    with pytest.raises(ValueError, match="No current"):
        pair.fano_factor()
    with pytest.raises(ValueError, match="no Kraus operators"):
        pair.to_model(0.1)


@pytest.mark.parametrize(
    "dot", [*DOTS, DoubleQuantumDot(detuning=0.3, equation="redfield", **FINITE_TEMPERATURE)]
)
def test_conditional_states_solve_the_conditional_master_equation(dot):
    hamiltonian = dot.hamiltonian
    start = np.zeros((41, *hamiltonian.shape), complex)
    start[0, 0, 0] = 1

    def compute_derivative(_, flat):
        states = flat.reshape(start.shape)
        half = -1j * hamiltonian @ states
        for operator, partner, count in dot.jumps:
            gain = operator @ np.roll(states, count, axis=0) @ partner.conj().T
            half += (gain - partner.conj().T @ operator @ states) / 2
        return (half + half.conj().mT).ravel()

    end = solve_ivp(compute_derivative, (0, 2), start.ravel(), "DOP853", rtol=1e-11, atol=1e-13).y[
        :, -1
    ]
    counts, states = dot.conditional_states(2)
    assert_allclose(states, end.reshape(start.shape)[counts], atol=1e-10)
    assert_allclose(states.sum(axis=0), dot.evolve(2), atol=1e-12)


@pytest.mark.parametrize("dot", DOTS)
def test_the_distribution_grows_at_the_current_and_the_noise(dot):
    counts, table = dot.count_distribution([100, 110])
    means = table @ counts
    assert np.diff(means)[0] / 10 == pytest.approx(dot.current(), rel=1e-7)
    growth = np.diff(table @ counts**2 - means**2) / np.diff(means)
    assert growth[0] == pytest.approx(dot.fano_factor(), rel=1e-6)


@pytest.mark.parametrize("dot", DOTS)
def test_models_keep_the_current_and_fano_factor(dot):
    exact = np.array([dot.current(), dot.fano_factor()])
    for dt in (0.01, 2.0):
        assert_allclose(count_statistics(dot.to_model(dt), dt), exact, rtol=1e-8)
    coarse, fine = (
        count_statistics(dot.to_model(dt, exact=False), dt) - exact for dt in (1e-2, 1e-3)
    )
    assert (np.abs(coarse) > 8.5 * np.abs(fine)).all()
    assert_allclose(fine, 0, atol=1e-3)


def test_the_split_model_holds_the_count_in_its_sub_state():
    dot = DOTS[3]
    split = dot.to_split_model(0.001, 12)
    unsplit = dot.to_model(0.001, exact=False)
    counts, states = dot.conditional_states(1, "steady")
    near_mask = np.abs(counts) <= 4
    assert_allclose(
        split.filter([None] * 1000)[-1][counts[near_mask]], states[near_mask], atol=5e-4
    )
    records = list(itertools.product([0, 1], [0], [0], [0, -1]))
    assert_allclose(split.score_samples(records), unsplit.score_samples(records), rtol=1e-8)


def test_records_have_the_exact_distribution():
    dot = DOTS[3]
    n = 20_000
    counts, expected = dot.count_distribution(4, "steady")
    totals = dot.records(8, 0.5, n, random_state=0).sum(axis=1)
    actual = np.bincount(totals - counts[0], minlength=len(counts))
    assert (np.abs(actual - n * expected) < 5 * np.sqrt(n * np.abs(expected)) + 1).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: QuantumDot(-1), "gamma_left"),
        (lambda: QuantumDot([1, 2], levels=0), "one for each"),
        (lambda: QuantumDot(temperature=1), "Give a bias"),
        (lambda: QuantumDot(0, 0).current(), "no unique steady state"),
        (lambda: QuantumDot().count_distribution(1e7), "too many|memory"),
    ],
)
def test_bad_input_is_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()
