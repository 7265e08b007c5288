"""Validation of the operators, states and probability tables that a user supplies."""

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import ComplexArray, FloatArray, IntArray
from ketfit._core.validation import as_finite, check_not_masked
from ketfit.markov.core.kraus import conjugate_transpose
from ketfit.markov.core.training.stiefel import compute_gram_matrices, project_to_stiefel

_TOLERANCE = 1e-6


def as_square_matrices(name: str, values: ArrayLike) -> ComplexArray:
    """Copy to a finite complex array of shape (..., d, d)."""
    check_not_masked(name, values)
    try:
        array = np.array(values, complex)
    except TypeError, ValueError:
        raise ValueError(
            f"{name} must be one array of numbers. Pad with zero matrices where symbols have "
            "different numbers of operators."
        ) from None
    if array.ndim < 2 or not array.size or array.shape[-1] != array.shape[-2]:
        raise ValueError(f"{name} must hold square matrices, got shape {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


def validate_kraus(kraus: ComplexArray, links: IntArray) -> ComplexArray:
    """Require trace-preserving operators, and return them with their rounding error removed."""
    error = np.abs(compute_gram_matrices(kraus, links) - np.eye(kraus.shape[-1])).max()
    if error > _TOLERANCE:
        raise ValueError(
            f"kraus must preserve the trace, but sum K†K differs from the identity by {error:.3g}."
        )
    # Operators that are already exact keep their exact zeros.
    return kraus if error < 1e-13 else project_to_stiefel(kraus, links)


def validate_initial_state(initial_state: ArrayLike | None, shape: tuple[int, ...]) -> ComplexArray:
    """Require a density matrix of ``shape`` (d, d) or (blocks, d, d). None is maximally mixed."""
    if initial_state is None:
        initial_state = np.broadcast_to(np.eye(shape[-1]) / np.prod(shape[:-1]), shape)
    state = as_square_matrices("initial_state", initial_state)
    if state.shape != shape:
        raise ValueError(f"initial_state must have shape {shape}, got {state.shape}.")
    if not is_density_matrix(state):
        raise ValueError("initial_state must be a density matrix: Hermitian, positive, of trace 1.")
    trace = np.linalg.trace(state).real.sum()
    return np.asarray((state + conjugate_transpose(state)) / (2 * trace))


def is_density_matrix(blocks: ComplexArray) -> bool:
    """Return whether the matrices are Hermitian and positive, with a total trace of 1."""
    eigenvalues = np.linalg.eigvalsh(blocks)
    asymmetry = np.abs(blocks - conjugate_transpose(blocks)).max()
    return bool(max(asymmetry, -eigenvalues.min(), abs(eigenvalues.sum() - 1)) <= _TOLERANCE)


def validate_distributions(name: str, values: ArrayLike, shape: tuple[int, ...]) -> FloatArray:
    """Copy to an array of ``shape`` whose last axis holds probabilities."""
    array = as_finite(name, values)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}.")
    if (array < 0).any() or np.abs(array.sum(axis=-1) - 1).max() > _TOLERANCE:
        raise ValueError(f"Each row of {name} must be probabilities that sum to 1.")
    return array.copy()
