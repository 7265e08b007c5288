"""An activation as a polynomial, selected by its degree or by a tolerance."""

import warnings
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from numpy.polynomial.chebyshev import cheb2poly, poly2cheb
from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.errors import ParameterError
from ketfit._core.validation import (
    as_finite,
    check_choice,
    check_integer,
    check_not_masked,
    check_number,
)
from ketfit.neuron.core.approximation import expansions
from ketfit.neuron.core.approximation.functions import (
    ActivationFunction,
    apply_gain,
    require_real_and_finite,
    resolve_activation,
)
from ketfit.neuron.core.approximation.series import Function, create_chebyshev_grid, evaluate_series

type Activation = str | ActivationFunction | Approximation | Mapping[str, Any]

MAX_DEGREES = {"minimax": 2000, "chebyshev": 2000, "taylor": 60}
DEFAULT_TOL = 0.01
# The square of a polynomial with such coefficients is finite.
MAX_COEFFICIENT = 1e100


class NeuronWarning(UserWarning):
    """The circuit is built as requested, but it will not reproduce the activation."""


@dataclass(frozen=True, eq=False)
class Approximation:
    """p(z) = sum_k chebyshev[k] T_k(z), and its maximum ``error`` from the activation on [-1, 1].

    ``converged`` is False for a Taylor series that diverges, and for a minimax search that could
    not prove its result optimal. ``error`` is the actual error in both cases.
    """

    chebyshev: FloatArray
    error: float = 0.0
    converged: bool = True

    @property
    def degree(self) -> int:
        return len(self.chebyshev) - 1

    @property
    def monomials(self) -> FloatArray:
        """The coefficients of z^0 to z^degree. They lose precision as the degree grows."""
        return _pad_coefficients(cheb2poly(self.chebyshev), self.degree)

    def __call__(self, z: ArrayLike) -> FloatArray:
        """Return p(z), in the shape of ``z``."""
        check_not_masked("z", z)
        return evaluate_series(self.chebyshev, z)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as a dictionary, which is accepted wherever an activation is."""
        return asdict(self)


def approximate(
    activation: Activation = "tanh",
    *,
    gain: float = 1.0,
    degree: int | None = None,
    tol: float | None = None,
    expansion: str = "minimax",
) -> Approximation:
    """Return a polynomial for z -> activation(gain z) on [-1, 1].

    Parameters
    ----------
    activation : str, callable, Approximation or dict
        "tanh", "sigmoid", "sin", "swish", "gelu", "relu", or any function. A NumPy ``Polynomial``
        or ``Chebyshev`` keeps its own degree by default. An :class:`Approximation`, or its
        ``to_dict()``, is used unchanged: the other arguments do not apply to it.
    degree, tol : int, float or None
        The degree, or else the maximum error, by default 0.01.
    expansion : {"minimax", "chebyshev", "taylor"}

    Examples
    --------
    >>> polynomial = approximate("tanh", gain=2, tol=0.003)
    >>> polynomial.degree, round(polynomial.error, 4)
    (7, 0.0025)
    """
    if isinstance(activation, Mapping | Approximation):
        return _validate_approximation(activation)
    if isinstance(activation, Polynomial | Chebyshev) and degree is None and tol is None:
        degree = max(1, activation.degree())
    check_approximation_parameters(activation, gain, degree, tol, expansion)
    fit_polynomial = _fit_named_polynomial if isinstance(activation, str) else _fit_polynomial
    polynomial, warning = fit_polynomial(
        activation,
        float(gain),
        None if degree is None else int(degree),
        DEFAULT_TOL if tol is None else float(tol),
        expansion,
    )
    if warning:
        warnings.warn(warning, NeuronWarning, stacklevel=2)
    return replace(polynomial, chebyshev=polynomial.chebyshev.copy())


def check_approximation_parameters(
    activation: Activation, gain: float, degree: int | None, tol: float | None, expansion: str
) -> None:
    """Validate the arguments of :func:`approximate` without evaluating the activation."""
    if isinstance(activation, Mapping | Approximation):
        _validate_approximation(activation)
        return
    resolve_activation(activation)
    check_number("gain", gain)
    check_choice("expansion", expansion, MAX_DEGREES)
    if degree is not None and tol is not None:
        raise ParameterError(
            f"Give degree or tol, not both: got degree={degree!r} and tol={tol!r}.", "degree", "tol"
        )
    if degree is not None:
        check_integer("degree", degree, maximum=MAX_DEGREES[expansion])
    if tol is not None:
        check_number("tol", tol, 1e-14)


def _validate_approximation(activation: Mapping[str, Any] | Approximation) -> Approximation:
    """Return a validated copy of an existing polynomial."""
    polynomial = Approximation(**activation) if isinstance(activation, Mapping) else activation
    coefficients = as_finite("chebyshev", polynomial.chebyshev)
    max_length = MAX_DEGREES["chebyshev"] + 1
    if coefficients.ndim != 1 or not 2 <= len(coefficients) <= max_length:
        raise ParameterError(
            f"chebyshev must list 2 to {max_length:,} numbers, got shape {coefficients.shape}.",
            "activation",
        )
    if (magnitude := np.abs(coefficients).max()) > MAX_COEFFICIENT:
        raise ParameterError(
            f"chebyshev must have magnitudes of at most {MAX_COEFFICIENT:g}, got {magnitude:g}. "
            "Rescale the activation.",
            "activation",
        )
    return replace(polynomial, chebyshev=coefficients.copy())


def _fit_polynomial(
    activation: str | ActivationFunction,
    gain: float,
    degree: int | None,
    tol: float,
    expansion: str,
) -> tuple[Approximation, str]:
    """Return the polynomial, and a warning message that may be empty."""
    complex_function = apply_gain(activation, gain)
    function = require_real_and_finite(complex_function)
    if expansion == "taylor":
        monomials, radius = expansions.expand_taylor(complex_function, MAX_DEGREES["taylor"])

    @cache
    def fit_degree(degree: int, expansion: str) -> Approximation:
        if expansion == "taylor":
            coefficients = _pad_coefficients(poly2cheb(monomials[: degree + 1]), degree)
            converged = radius == 1
        elif expansion == "minimax":
            coefficients, converged = expansions.expand_minimax(function, degree)
        else:
            coefficients = expansions.expand_chebyshev(function, degree)
            converged = True
        coefficients = _enforce_parity(function, coefficients)
        error = expansions.compute_max_error(function, coefficients)
        return Approximation(coefficients, error, converged)

    warning = ""
    if expansion == "taylor" and radius < 1:
        warning = f"The Taylor series diverges beyond |z| of about {radius:.2f}"
        if degree is not None:
            error = fit_degree(degree, expansion).error
            warning += f", and its maximum error at degree {degree} is {error:.3g}"
        warning += '. A higher degree does not help: use expansion="minimax", or a lower gain.'
        if degree is None:
            raise ParameterError(warning, "expansion", "gain")
    return fit_degree(degree or _find_min_degree(fit_degree, tol, expansion), expansion), warning


_fit_named_polynomial = lru_cache(maxsize=64)(_fit_polynomial)


def _find_min_degree(
    fit_degree: Callable[[int, str], Approximation], tol: float, expansion: str
) -> int:
    """Return the lowest degree whose error is at most ``tol``, by doubling and then bisection."""
    max_degree = MAX_DEGREES[expansion]
    low = 0
    high = 1
    while (error := fit_degree(high, expansion).error) > tol:
        # Up to max_degree, no polynomial is 8 times as accurate as the cheap Chebyshev series.
        infeasible = high >= 64 and (error := fit_degree(max_degree, "chebyshev").error) > 8 * tol
        if infeasible or high == max_degree:
            raise ParameterError(
                f"tol={tol:g} cannot be met: the error is about {error:.2g} at the maximum "
                f"degree, {max_degree:,}. Raise tol, lower the gain, or use a smoother activation.",
                "tol",
            )
        low = high
        high = min(2 * high, max_degree)
    return bisect_left(
        range(high), True, low + 1, key=lambda degree: fit_degree(degree, expansion).error <= tol
    )


def _enforce_parity(function: Function, coefficients: FloatArray) -> FloatArray:
    """Zero the terms absent from an even, or an odd plus constant, function. This saves gates."""
    values = function(create_chebyshev_grid(1))
    rounding = 2e-15 * np.abs(values).max()
    result = coefficients.copy()
    if np.ptp(values - values[::-1]) <= rounding:
        result[1::2] = 0
    elif np.ptp(values + values[::-1]) <= rounding:
        result[0] = values[len(values) // 2]
        result[2::2] = 0
    return result


def _pad_coefficients(coefficients: GenericArray, degree: int) -> FloatArray:
    return np.pad(np.asarray(coefficients, np.float64), (0, degree + 1 - len(coefficients)))
