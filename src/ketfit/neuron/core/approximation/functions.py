"""Activations by name or as callables, validated to be real and finite on [-1, 1]."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import erf

from ketfit._core.arrays import FloatArray, GenericArray
from ketfit._core.errors import ParameterError
from ketfit._core.validation import check_choice
from ketfit.neuron.core.approximation.series import Function, create_chebyshev_grid, find_extrema

# A user's function, of an array or of one number.
type ActivationFunction = Callable[[Any], Any]


def _compute_sigmoid(z: GenericArray) -> GenericArray:
    return np.asarray((1 + np.tanh(z / 2)) / 2)


# All accept complex numbers, which the computation of Taylor coefficients requires.
ACTIVATIONS: dict[str, Function] = {
    "tanh": np.tanh,
    "sigmoid": _compute_sigmoid,
    "sin": np.sin,
    "swish": lambda z: z * _compute_sigmoid(z),
    "gelu": lambda z: z * (1 + erf(z / np.sqrt(2))) / 2,
    "relu": lambda z: (z + abs(z)) / 2,
}


def resolve_activation(activation: object) -> ActivationFunction:
    """Return the function that ``activation`` names, or ``activation`` itself if it is callable."""
    if isinstance(activation, str):
        return ACTIVATIONS[check_choice("activation", activation, ACTIVATIONS)]
    if not callable(activation):
        raise ParameterError(
            f"activation must be a name or a function, got a {type(activation).__name__}. Wrap "
            "coefficients in numpy.polynomial.Polynomial or Chebyshev, to specify their basis.",
            "activation",
        )
    return activation


def apply_gain(activation: str | ActivationFunction, gain: float) -> Function:
    """Return z -> activation(gain z) on arrays, also if the activation accepts only scalars."""
    function = resolve_activation(activation)

    def evaluate_function(z: GenericArray) -> GenericArray:
        with np.errstate(all="ignore"):
            try:
                return np.broadcast_to(function(gain * z.ravel()), z.size).reshape(z.shape)
            except TypeError, ValueError:
                return np.reshape([function(gain * value) for value in z.ravel().tolist()], z.shape)

    return evaluate_function


def require_real_and_finite(function: Function) -> Function:
    """Reject a ``function`` with a pole. Return one that raises for any non-real result."""

    def evaluate_checked(z: FloatArray) -> FloatArray:
        try:
            values = function(z)
        except (ArithmeticError, ValueError) as error:
            raise _create_activation_error(f"fails on [-1, 1] ({error})") from error
        if (invalid_mask := ~np.isfinite(values) | (np.imag(values) != 0)).any():
            raise _create_activation_error(
                f"is {values[invalid_mask][0]} at z = {z[invalid_mask][0]:.6g}, which is not a "
                "finite real number"
            )
        return np.asarray(np.real(values), np.float64)

    # Near a bounded extremum, each hundredfold step closer adds less than the step before.
    z, peaks = find_extrema(evaluate_checked, create_chebyshev_grid(1))
    probes = np.clip(z + np.multiply.outer([-1, 1], [[1e-4], [1e-6], [1e-8]]), -1, 1)
    far_growth, near_growth = np.diff(np.abs(evaluate_checked(probes)).max(axis=0), axis=0)
    if (pole_mask := near_growth > 0.9 * np.abs(far_growth) + 1e-6 * np.abs(peaks)).any():
        raise _create_activation_error(
            f"is not finite near z = {z[pole_mask][0]:.6g}: it grows without bound"
        )
    return evaluate_checked


def _create_activation_error(problem: str) -> ParameterError:
    return ParameterError(
        f"The activation {problem}. Change the activation or its gain so that it is real and "
        "finite from -1 to 1.",
        "activation",
        "gain",
    )
