"""A target that prescribes each amplitude's sign or phase."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import GenericArray
from ketfit._core.validation import as_finite, check_not_masked
from ketfit.loading.core.discretization.grid_parameters import Bounds, QubitCounts, check_qubits
from ketfit.loading.core.discretization.targets import Target, create_density_target


@dataclass(frozen=True, kw_only=True)
class AmplitudeTarget(Target):
    # A unit vector, of float64 unless an imaginary part is non-zero.
    amplitudes: GenericArray


def get_amplitudes(target: Target) -> GenericArray:
    """Return the state that a loader prepares for ``target``."""
    if isinstance(target, AmplitudeTarget):
        return target.amplitudes
    return np.sqrt(target.probabilities)


def create_amplitude_target(
    n_qubits: QubitCounts, bounds: Bounds, amplitudes: ArrayLike
) -> AmplitudeTarget:
    """Normalize ``amplitudes``, which are flat or have one axis per variable."""
    if callable(amplitudes) or hasattr(amplitudes, "cdf"):
        raise TypeError(
            f"amplitudes must be an array, got {type(amplitudes).__name__}. Pass one value for "
            "each basis state, or use fit_density for a distribution."
        )
    check_not_masked("amplitudes", amplitudes)
    values = np.asarray(amplitudes)
    state: GenericArray = as_finite("amplitudes", values.real)
    imaginary = as_finite("amplitudes", values.imag) if np.iscomplexobj(values) else np.zeros(1)
    scale = max(np.abs(state).max(initial=0), np.abs(imaginary).max(initial=0))
    if not scale:
        raise ValueError("amplitudes must have at least one non-zero value, but have none.")
    # Scaled, so that the squares cannot overflow.
    state = state / scale + 1j * (imaginary / scale) if imaginary.any() else state / scale
    n_variables = state.ndim if state.ndim > 1 and min(state.shape) > 1 else None
    qubits = check_qubits(n_qubits, n_variables)
    shape = tuple(2**count for count in qubits)
    if state.squeeze().shape not in [(2 ** sum(qubits),), shape]:
        raise ValueError(
            f"n_qubits={n_qubits!r} needs {2 ** sum(qubits):,} amplitudes, one per basis state, "
            f"got shape {state.shape}. Change n_qubits, or pad the amplitudes with zeros."
        )
    target = create_density_target(n_qubits, bounds, np.abs(state) ** 2)
    state = state.ravel(order="F") / np.linalg.norm(state)
    return AmplitudeTarget(target.grid, target.probabilities, 0.0, amplitudes=state)
