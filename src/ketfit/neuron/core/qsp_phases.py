"""The phases of symmetric quantum signal processing.

With R(h) the real rotation by h and W = diag(1, w), the palindrome
R(h_0) W R(h_1) ... W R(h_d) W ... R(h_1) W R(h_0) maps (1, 0) to two polynomials (D(w), B(w)).
The phases are those for which B(e^(it)) = e^(idt) p(cos t). Below, ``d`` and ``b`` hold the
coefficients of D and B, and ``target`` holds the 2d + 1 coefficients that B must have.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.fft import irfft, rfft

from ketfit._core.arrays import FloatArray
from ketfit._core.jit.decorators import summing_kernel
from ketfit._core.memory import check_memory
from ketfit._core.validation import as_finite, check_integer
from ketfit.neuron.core.approximation.series import find_series_range

# The solvers stop at the first error, and a result above the second is rejected.
_TARGET_ERROR = 1e-13
_MAX_ERROR = 1e-12
_MAX_DEGREE = 20_000
_MAX_NEWTON_STEPS = 40
_MAX_STEPS_NO_CHANGE = 4


def solve_phases(chebyshev: ArrayLike) -> FloatArray:
    """Return h_0 to h_d for p(z) = sum_k chebyshev[k] T_k(z), of any parity, with |p| <= 1.

    An inverse nonlinear Fourier transform finds them, and Newton's method refines them if |p|
    approaches 1 on [-1, 1]. The result reproduces p to 1e-12, or an error is raised.

    Examples
    --------
    >>> solve_phases([0.1, 0.5, 0.2]).round(4)
    array([0.1104, 0.2822, 0.1422])
    """
    c = as_finite("chebyshev", chebyshev)
    if c.ndim != 1:
        raise ValueError(f"chebyshev must be a list of coefficients, got shape {c.shape}.")
    degree = check_integer("The degree", len(c) - 1, maximum=_MAX_DEGREE)
    target = np.concatenate([c[:0:-1] / 2, c[:1], c[1:] / 2])
    for oversampling in (16, 64, 256):
        fft_length = max(1024, 1 << (oversampling * 2 * degree).bit_length())
        phases = _solve_by_fourier(target, fft_length)
        if _compute_error(phases, target) <= _TARGET_ERROR:
            return phases
    if (peak := np.abs(find_series_range(c)).max()) > 1 + 1e-14:
        raise ValueError(
            f"|p| reaches {peak:.15g} on [-1, 1], and must not exceed 1. Scale it down."
        )
    subject = f"Newton's method at degree {degree:,}, which |p| near 1 requires,"
    check_memory(subject, 24 * degree**2, "Scale p down by 1%.")
    for initial_phases in (phases, np.zeros(degree + 1)):
        phases, error = _solve_by_newton(initial_phases, target)
        if error <= _MAX_ERROR:
            return phases
    raise ValueError(
        f"The phases did not converge: the error in p is {error:.2g}, as |p| reaches {peak:.15g}. "
        "Scale it down slightly."
    )


def _solve_by_fourier(target: FloatArray, fft_length: int) -> FloatArray:
    """Find the D with |D|^2 + |B|^2 = 1 and no zero in the unit disk, then strip the layers."""
    spectrum = rfft(target, fft_length)
    complement_power = np.maximum(1 - spectrum.real**2 - spectrum.imag**2, 1e-16)
    cepstrum = irfft(np.log(complement_power))[: fft_length // 2 + 1]
    cepstrum[[0, -1]] /= 2
    n_phases = len(target) // 2 + 1
    complement = irfft(np.exp(rfft(cepstrum, fft_length)))[:n_phases]
    phases: FloatArray = _strip_layers(complement, target[:n_phases].copy())
    return phases


@summing_kernel
def _strip_layers(d: FloatArray, b: FloatArray) -> FloatArray:
    """Return the phases, by undoing one rotation of (D, B) after another."""
    phases = np.empty(len(b))
    for j in range(len(b)):
        phases[j] = np.arctan2(b[j], d[0])
        _rotate_pair(d, b[j:], -phases[j])
    return phases


@summing_kernel
def _compute_polynomials(phases: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the coefficients of the D and B that ``phases`` produce."""
    degree = len(phases) - 1
    d = np.zeros(2 * degree + 1)
    b = np.zeros(2 * degree + 1)
    d[0] = 1.0
    for j in range(2 * degree, -1, -1):
        _rotate_pair(d, b[j:], phases[degree - abs(degree - j)])
    return d, b


@summing_kernel
def _rotate_pair(d: FloatArray, b: FloatArray, angle: float) -> None:
    cos = np.cos(angle)
    sin = np.sin(angle)
    for i in range(len(b)):
        d_value = d[i]
        b_value = b[i]
        d[i] = cos * d_value - sin * b_value
        b[i] = cos * b_value + sin * d_value


def _compute_error(phases: FloatArray, target: FloatArray) -> float:
    """Return the maximum error in p, on a grid that is fine enough to find it within 10%."""
    residual = _compute_polynomials(phases)[1] - target
    return float(np.abs(rfft(residual, 1 << (4 * len(residual)).bit_length())).max())


def _solve_by_newton(phases: FloatArray, target: FloatArray) -> tuple[FloatArray, float]:
    """Return the best iterate of Newton's method from ``phases``, and its error."""
    best_phases = phases
    min_error = _compute_error(phases, target)
    n_steps_no_change = 0
    for _ in range(_MAX_NEWTON_STEPS):
        phases = phases - _compute_newton_step(phases, target)
        n_steps_no_change += 1
        if (error := _compute_error(phases, target)) < min_error:
            best_phases = phases
            min_error = error
            n_steps_no_change = 0
        if min_error <= _TARGET_ERROR or n_steps_no_change > _MAX_STEPS_NO_CHANGE:
            break
    return best_phases, min_error


def _compute_newton_step(phases: FloatArray, target: FloatArray) -> FloatArray:
    """Match p at d + 1 roots of unity. Each phase but the middle one occurs twice."""
    n_phases = len(phases)
    d, b = _compute_polynomials(phases)
    exponents = 2j * np.pi * np.arange(n_phases) / len(target)
    w = np.exp(-exponents)
    centering = np.exp(exponents * (n_phases - 1))
    # Each component has two rows: the bra before rotation j, and the ket from rotation j on.
    upper = np.array([0 * w, rfft(d)])
    lower = np.array([centering, rfft(b)])
    shift = np.array([w, w.conj()])
    jacobian = np.empty((n_phases, n_phases))
    for j, (cos, sin) in enumerate(zip(np.cos(phases), np.sin(phases), strict=True)):
        jacobian[j] = (lower[0] * upper[1] - upper[0] * lower[1]).real
        rotated_upper = cos * upper + sin * lower
        lower = (cos * lower - sin * upper) * shift
        upper = rotated_upper
    jacobian[:-1] *= 2
    return np.linalg.solve(jacobian.T, (centering * rfft(b - target)).real)
