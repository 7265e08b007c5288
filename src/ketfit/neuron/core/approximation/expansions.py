"""Taylor, Chebyshev and minimax coefficients of a function on [-1, 1]."""

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.fft import dct, fft

from ketfit._core.arrays import FloatArray
from ketfit._core.errors import ParameterError
from ketfit.neuron.core.approximation.series import (
    Function,
    create_chebyshev_grid,
    evaluate_series,
    find_extrema,
)

_UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(4096) / 4096)
_TAYLOR_REMEDY = 'Use expansion="minimax" or "chebyshev".'
_MAX_EXCHANGES = 40


def expand_taylor(function: Function, degree: int) -> tuple[FloatArray, float]:
    """Return the coefficients of z^0 to z^degree, and the radius of convergence, capped at 1.

    They are Cauchy integrals on the largest circle on which the function has no negative powers.
    """
    for radius in 0.98 ** np.arange(300):
        try:
            values = function(radius * _UNIT_CIRCLE)
        except TypeError as error:
            raise ParameterError(
                f"Taylor coefficients require an activation that accepts complex numbers, as "
                f"NumPy's functions do ({error}). {_TAYLOR_REMEDY}",
                "activation",
                "expansion",
            ) from None
        if not np.isfinite(values).all():
            continue
        laurent = fft(values) / len(values)
        magnitude = np.abs(values).max()
        if np.abs(laurent[len(laurent) // 2 :]).max() > 1e-13 * magnitude:
            continue
        # |z| is constant on a circle, so only the value at 0 distinguishes it from a constant.
        if abs(laurent[0] - function(np.zeros(1))[0]) <= 1e-12 * magnitude:
            coefficients = laurent[: degree + 1].real
            coefficients[np.abs(coefficients) < 4e-16 * magnitude] = 0
            return coefficients / radius ** np.arange(degree + 1), float(radius)
    raise ParameterError(
        f"The activation has no Taylor series: it is not smooth at 0. {_TAYLOR_REMEDY}",
        "activation",
        "expansion",
    )


def expand_chebyshev(function: Function, degree: int) -> FloatArray:
    """Return the Chebyshev series, truncated after T_degree."""
    values = function(create_chebyshev_grid(degree)[::-1])
    coefficients: FloatArray = dct(values, type=1)[: degree + 1] / (len(values) - 1)
    coefficients[0] /= 2
    coefficients[np.abs(coefficients) < 2e-16 * np.abs(values).max()] = 0
    return coefficients


def expand_minimax(function: Function, degree: int) -> tuple[FloatArray, bool]:
    """Return the Chebyshev coefficients that minimize the maximum error, by Remez's exchange.

    Also returns whether that error is proved to be within 0.01% of the optimum, or at rounding.
    """
    points = create_chebyshev_grid(degree)
    best_coefficients = expand_chebyshev(function, degree)
    min_error = compute_max_error(function, best_coefficients)
    lower_bound = 0.0
    rounding = 2e-15 * (degree + 4) * np.abs(function(points)).max()
    # One end is omitted: on symmetric points, an odd or even function has a levelled error of 0.
    reference = -np.cos(np.pi * np.arange(degree + 2) / (degree + 2))
    signs = (-1.0) ** np.arange(degree + 2)
    for _ in range(_MAX_EXCHANGES):
        is_optimal = min_error <= lower_bound * (1 + 1e-8) + rounding
        if is_optimal or len(np.unique(reference)) < degree + 2:
            break
        system = np.column_stack([chebvander(reference, degree), signs])
        solution = np.linalg.solve(system, function(reference))
        z, errors = _find_error_extrema(function, solution[:-1], points)
        lower_bound = max(lower_bound, abs(solution[-1]))  # de la Vallée Poussin's theorem
        if (max_error := float(np.abs(errors).max())) < min_error:
            best_coefficients = solution[:-1]
            min_error = max_error
        reference = _select_alternating_extrema(z, errors, degree + 2)
    return best_coefficients, bool(min_error <= lower_bound * (1 + 1e-4) + rounding)


def compute_max_error(function: Function, coefficients: FloatArray) -> float:
    """Return the maximum of |function - series| on [-1, 1]."""
    points = create_chebyshev_grid(len(coefficients))
    return float(np.abs(_find_error_extrema(function, coefficients, points)[1]).max())


def _find_error_extrema(
    function: Function, coefficients: FloatArray, points: FloatArray
) -> tuple[FloatArray, FloatArray]:
    return find_extrema(lambda z: function(z) - evaluate_series(coefficients, z), points)


def _select_alternating_extrema(z: FloatArray, errors: FloatArray, count: int) -> FloatArray:
    """Return up to ``count`` positions of the largest extrema whose signs alternate."""
    runs = np.split(np.arange(len(z)), np.flatnonzero(np.diff(errors > 0)) + 1)
    all_magnitudes = np.abs(errors)
    selected = np.array([run[all_magnitudes[run].argmax()] for run in runs])
    while len(selected) > count:
        magnitudes = all_magnitudes[selected]
        smallest = int(magnitudes.argmin())
        if len(selected) == count + 1 or smallest in (0, len(selected) - 1):
            selected = selected[1:] if magnitudes[0] < magnitudes[-1] else selected[:-1]
        else:
            neighbor = smallest + (1 if magnitudes[smallest + 1] < magnitudes[smallest - 1] else -1)
            selected = np.delete(selected, [smallest, neighbor])
    return np.take(z, selected)
