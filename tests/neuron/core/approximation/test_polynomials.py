"""Polynomial approximations against dense grids and linear programming."""

import math

import numpy as np
import pytest
from numpy.polynomial import Polynomial
from numpy.polynomial.chebyshev import chebval
from scipy.optimize import linprog
from scipy.special import expit, ndtr

from ketfit.neuron import NeuronWarning, approximate

Z = np.linspace(-1, 1, 100_001)
FUNCTIONS = {
    "tanh": np.tanh,
    "sigmoid": expit,
    "sin": np.sin,
    "swish": lambda z: z * expit(z),
    "gelu": lambda z: z * ndtr(z),
    "relu": lambda z: np.maximum(z, 0),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("degree", [4, 7])
def test_errors_match_a_dense_grid_and_minimax_is_optimal(name, degree):
    polynomials = {
        expansion: approximate(name, gain=3, degree=degree, expansion=expansion)
        for expansion in ("minimax", "chebyshev")
    }
    for polynomial in polynomials.values():
        grid_error = np.abs(chebval(Z, polynomial.chebyshev) - FUNCTIONS[name](3 * Z)).max()
        assert grid_error - 1e-14 <= polynomial.error <= grid_error * (1 + 1e-6)
        assert polynomial.converged
    z = np.cos(np.linspace(0, np.pi, 301))
    basis = np.polynomial.chebyshev.chebvander(z, degree)
    ones = np.ones((len(z), 1))
    values = FUNCTIONS[name](3 * z)
    optimal_error = linprog(
        np.eye(degree + 2)[-1],
        np.block([[basis, -ones], [-basis, -ones]]),
        np.concatenate([values, -values]),
        bounds=(None, None),
    ).fun
    assert polynomials["minimax"].error == pytest.approx(optimal_error, rel=3e-3)
    assert polynomials["minimax"].error <= polynomials["chebyshev"].error


@pytest.mark.parametrize("function", [np.sign, np.floor, lambda z: 1 - abs(z - 0.3) ** 0.25])
def test_jumps_and_cusps_are_not_rejected_as_poles(function):
    assert 0.1 < approximate(function, gain=3, degree=9).error < 1.1


def test_error_includes_a_kink_between_grid_points():
    polynomial = approximate(lambda z: abs(z - 0.123456), degree=20, expansion="chebyshev")
    assert polynomial.error == pytest.approx(abs(polynomial(0.123456)), rel=1e-7)


@pytest.mark.parametrize(
    ("name", "expansion"), [("relu", "minimax"), ("gelu", "chebyshev"), ("sin", "taylor")]
)
def test_tolerance_selects_the_minimum_degree(name, expansion):
    selected = approximate(name, gain=2, tol=0.005, expansion=expansion)
    lower = approximate(name, gain=2, degree=selected.degree - 1, expansion=expansion)
    assert selected.error <= 0.005 < lower.error


@pytest.mark.parametrize(
    ("activation", "monomials"),
    [
        ("tanh", [0, 1, 0, -1 / 3, 0, 2 / 15]),
        ("sigmoid", [1 / 2, 1 / 4, 0, -1 / 48]),
        ("swish", [0, 1 / 2, 1 / 4, 0]),
        ("gelu", [0, 1 / 2, (2 * np.pi) ** -0.5]),
        (np.exp, [1, 1, 1 / 2, 1 / 6]),
    ],
)
def test_taylor_coefficients(activation, monomials):
    actual = approximate(activation, degree=len(monomials) - 1, expansion="taylor")
    np.testing.assert_allclose(actual.monomials, monomials, atol=1e-14)


def test_diverging_taylor_series_warns():
    with pytest.warns(NeuronWarning, match=r"diverges beyond \|z\| of about 0.7.*minimax"):
        actual = approximate("tanh", gain=2, degree=7, expansion="taylor")
    assert (round(actual.error, 2), actual.converged) == (4.27, False)


def test_scalar_functions_and_numpy_polynomials():
    np.testing.assert_allclose(approximate(math.tanh, degree=5)(Z), approximate(degree=5)(Z))
    assert approximate(lambda z: max(z, 0), degree=14).error == pytest.approx(0.00997, abs=1e-5)
    np.testing.assert_allclose(approximate(Polynomial([1, 2, 3]), gain=2).monomials, [1, 4, 12])


@pytest.mark.parametrize(
    ("activation", "parameters", "message"),
    [
        (np.log, {}, "nan at z = -1.*real and finite"),
        (math.log, {}, "fails on.*real and finite"),
        (lambda z: 1 / z, {}, "inf at z = 0"),
        (lambda z: np.log(abs(z - 0.3)), {"degree": 9}, "not finite near z = 0.3"),
        (np.tan, {"gain": 2}, "not finite near z = -?0.7853"),
        ("relu", {"expansion": "taylor", "degree": 3}, "no Taylor series.*minimax"),
        (abs, {"expansion": "taylor", "degree": 3}, "no Taylor series"),
        (math.tanh, {"expansion": "taylor", "degree": 3}, "complex numbers.*minimax"),
        ("tanh", {"expansion": "taylor", "gain": 2}, "diverges"),
        ("relu", {"tol": 1e-8}, "cannot be met.*Raise tol"),
        ("tanh", {"degree": 3, "tol": 0.1}, "not both"),
        ("tanh", {"degree": 10**6}, "at most 2,000"),
        ("softmax", {}, "must be one of"),
        ([0, 1], {}, "Polynomial or Chebyshev"),
    ],
)
def test_invalid_arguments_are_rejected(activation, parameters, message):
    with pytest.raises(ValueError, match=message):
        approximate(activation, **parameters)
