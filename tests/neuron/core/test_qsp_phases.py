"""Phases against a direct product of the signal-processing sequence."""

import numpy as np
import pytest
from numpy.polynomial import Chebyshev
from numpy.polynomial.chebyshev import chebval

from ketfit.neuron import solve_phases
from ketfit.neuron.core import qsp_phases
from ketfit.neuron.core.approximation.series import find_series_range


def evaluate_qsp_sequence(h, z):
    """Return the corner entry of exp(i h_0 Z) W ... exp(i h_0 Z), with signal sqrt((1 + z) / 2)."""
    a = np.sqrt((1 + z) / 2)
    b = 1j * np.sqrt((1 - z) / 2)
    upper = np.exp(1j * h[0]) + 0 * b
    lower = 0 * b
    for phase in np.exp(1j * np.concatenate([h[1:], h[-2::-1]])):
        next_upper = phase * (a * upper + b * lower)
        lower = (b * upper + a * lower) / phase
        upper = next_upper
    return upper.imag


@pytest.mark.parametrize(
    ("c", "h", "value"),
    [
        ([0, 0.5], [0.26179939, 0], 0.156),
        ([0.1, 0.5, 0.2], [0.11040375, 0.28216328, 0.14216115], 0.0949376),
        ([0, 0.8, 0, -0.1], [-0.06179411, 0, 0.44949286, 0], 0.33105147),
    ],
)
def test_reference_phases(c, h, value):
    np.testing.assert_allclose(solve_phases(c), h, atol=1e-8)
    assert evaluate_qsp_sequence(solve_phases(c), 0.312) == pytest.approx(value, abs=1e-8)


@pytest.mark.parametrize("peak", [0.99, 0.999999])
@pytest.mark.parametrize("degree", [1, 2, 13, 101, 1000])
def test_phases_reproduce_the_polynomial(degree, peak):
    c = np.random.default_rng(degree).normal(size=degree + 1)
    c *= peak / np.abs(find_series_range(c)).max()
    t = np.linspace(0.3, 2.8, 200)  # nearer the ends, rounding z alone moves p by 1e-12
    actual = evaluate_qsp_sequence(solve_phases(c), np.cos(t))
    np.testing.assert_allclose(
        actual, np.cos(np.outer(t, range(degree + 1))) @ c, atol=1e-12, rtol=0
    )


@pytest.mark.parametrize("peak", [1 - 1e-9, 1])
def test_newton_method_converges_near_peak_one(peak, monkeypatch):
    c = (Chebyshev.basis(40) * 0.5 + Chebyshev.basis(3) * 0.5).coef * peak
    z = np.linspace(-0.99, 0.99, 200)
    np.testing.assert_allclose(
        evaluate_qsp_sequence(solve_phases(c), z), chebval(z, c), atol=1e-12, rtol=0
    )
    monkeypatch.setattr(qsp_phases, "_MAX_NEWTON_STEPS", 0)
    with pytest.raises(ValueError, match="did not converge"):
        solve_phases(c)


def test_polynomial_above_one_is_rejected():
    with pytest.raises(ValueError, match=r"reaches 1.2.*Scale it down"):
        solve_phases([0.2, 1.0])
