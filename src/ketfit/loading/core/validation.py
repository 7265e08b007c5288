"""Validation of samples and weights."""

from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray
from ketfit._core.validation import as_columns, as_finite


def check_samples(
    X: ArrayLike, sample_weight: ArrayLike | None = None
) -> tuple[FloatArray, FloatArray | None]:
    """Return the samples with shape (rows, variables), and their weights."""
    if hasattr(X, "rvs") or hasattr(X, "cdf"):
        raise TypeError("X must hold samples. For a distribution, use fit_density.")
    samples = as_columns("X", X, "sample")
    weights = None if sample_weight is None else check_weights("sample_weight", sample_weight)
    if weights is not None and weights.shape != (len(samples),):
        raise ValueError(
            f"sample_weight must have one number for each of the {len(samples):,} samples, "
            f"got shape {weights.shape}."
        )
    return samples, weights


def check_weights(name: str, values: ArrayLike) -> FloatArray:
    """Require finite, non-negative values that are not all zero."""
    weights = as_finite(name, values)
    if (weights < 0).any():
        raise ValueError(
            f"{name} must not be negative, got {weights.min():g} at index {weights.argmin()}."
        )
    if not weights.any():
        raise ValueError(f"{name} must have at least one value above zero, but all are zero.")
    return weights
