"""The size and the range of each register, for standard normal variables of a given correlation.

A register of N values that spans +-W standard deviations loses the weight erfc(W / sqrt(2)) at its
ends. A conditional deviation s loses erfc(sqrt(2) pi s N / (2 W)) between its values. The two are
equal at W^2 = pi s N.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from ketfit._core.arrays import FloatArray
from ketfit.loading.core.gaussian.chain import GaussianChain

MAX_VARIABLES = 512
MAX_REGISTER_QUBITS = 12
# A register's spectrum takes at most this many of its qubits.
MAX_MODE_QUBITS = 10
_MAX_DEFAULT_QUBITS = 8
_MAX_HALF_WIDTH = 5.0
# A price weights the upper tail exponentially. At 5 deviations, far calls lose up to 0.5%.
_LOGNORMAL_WIDENING = 1.1
# No narrower range is used to resolve a conditional deviation. It loses 2e-5 of the weight.
_MIN_HALF_WIDTH = 4.25
# On 3 qubits or fewer, the range shrinks to resolve a conditional deviation of this size.
_COARSE_DEVIATION = 0.45
_MIN_EIGENVALUE = 1e-12
_MIN_COUPLING = 1e-10


@dataclass(frozen=True)
class Layout:
    """The variables are ``basis @ u``, for the centered indices u of ``chain``."""

    chain: GaussianChain
    basis: FloatArray
    half_widths: FloatArray
    # The requested one, unless the registers cannot resolve that.
    correlation: FloatArray


def select_qubits(correlation: FloatArray, min_scale: float) -> tuple[int, ...]:
    """Return 7 qubits for one variable, 6 for up to three, and else 5; more where that is too few.

    A sum of many registers has a finer resolution than each. ``min_scale`` is the relative standard
    deviation of a mixture's narrowest component.
    """
    n_variables = len(correlation)
    minimum = 7 if n_variables == 1 else 6 if n_variables <= 3 else 5
    deviations = min_scale * np.diag(_factorize(correlation))
    required = np.ceil(np.log2(_MIN_HALF_WIDTH**2 / (np.pi * deviations)))
    return tuple(required.clip(minimum, _MAX_DEFAULT_QUBITS).astype(int).tolist())


def plan_layout(
    correlation: FloatArray,
    qubits: tuple[int, ...],
    half_width: float | None,
    scales: FloatArray,
    weights: FloatArray,
    marginals: str,
) -> Layout:
    """Lay out a mixture whose components have the standard deviations ``scales``, at most 1.

    A variable that the earlier ones nearly determine falls between its register's values. With
    normal ``marginals``, the register holds its residual. Otherwise the correlation is reduced.
    """
    sizes = 2 ** np.minimum(qubits, MAX_MODE_QUBITS)
    min_widths = np.minimum(_MIN_HALF_WIDTH, np.sqrt(np.pi * _COARSE_DEVIATION * sizes))
    min_deviations = min_widths * (half_width or min_widths) / (np.pi * sizes * scales.min())
    min_deviations = np.minimum(min_deviations, 0.9)
    factor = _factorize(correlation)
    if marginals != "normal" and (np.diag(factor) < min_deviations).any():
        factor = _factorize_with_min_deviations(correlation, min_deviations)
    is_residual = np.diag(factor) < min_deviations
    # This maps independent standard normals to the registers' standardized values.
    register_factor = np.where(is_residual[:, None], np.eye(len(factor)), factor)
    inverse = solve_triangular(register_factor, np.eye(len(factor)), lower=True)
    deviations = np.diag(register_factor)
    balanced_widths = np.sqrt(np.pi * scales.min() * deviations * sizes)
    half_widths = np.minimum(balanced_widths, _MAX_HALF_WIDTH)
    if half_width is not None:
        half_widths[:] = half_width
    elif marginals == "lognormal":
        half_widths *= _LOGNORMAL_WIDENING
    steps = 2 * half_widths / 2.0 ** np.array(qubits)
    coupling = -np.tril(deviations[:, None] * inverse, -1)
    coupling[np.abs(coupling) < _MIN_COUPLING] = 0
    chain = GaussianChain(
        qubits, coupling * steps / steps[:, None], np.outer(scales, deviations / steps), weights
    )
    mixing = np.where(is_residual[:, None], np.tril(factor @ inverse), np.eye(len(factor)))
    return Layout(chain, mixing * steps, half_widths, factor @ factor.T)


def convert_to_correlation(covariance: FloatArray) -> FloatArray:
    deviations = np.sqrt(np.diag(covariance))
    return np.asarray(covariance / deviations / deviations[:, None])


def raise_eigenvalues(correlation: FloatArray, minimum: float) -> FloatArray:
    """Return a correlation matrix that differs only along the eigenvalues below ``minimum``."""
    eigenvalues, vectors = np.linalg.eigh(correlation)
    increase = (vectors * np.maximum(minimum - eigenvalues, 0)) @ vectors.T
    return convert_to_correlation(correlation + increase)


def _factorize(correlation: FloatArray, min_eigenvalue: float = _MIN_EIGENVALUE) -> FloatArray:
    return np.linalg.cholesky(raise_eigenvalues(correlation, min_eigenvalue))


def _factorize_with_min_deviations(
    correlation: FloatArray, min_deviations: FloatArray
) -> FloatArray:
    """Bisect the logarithm of the least eigenvalue that gives these conditional deviations."""
    low = _MIN_EIGENVALUE
    high = float(len(correlation))  # which gives the identity
    for _ in range(16):
        middle = np.sqrt(low * high)
        if (np.diag(_factorize(correlation, middle)) >= min_deviations).all():
            high = middle
        else:
            low = middle
    return _factorize(correlation, high)
