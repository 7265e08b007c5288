"""The affine map from a table's columns to the few components that are encoded."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from ketfit._core.arrays import FloatArray
from ketfit._core.schema import MAX_MAGNITUDE

# The standard deviation of the widest component. An angle repeats at u = +-2, four deviations out.
_COMPONENT_DEVIATION = 0.5
# A column that varies by less than this fraction of its magnitude holds only rounding errors.
_MIN_RELATIVE_RANGE = 1e-14


class Projection(NamedTuple):
    """u = components @ ((row - mean) / scale). An infinite scale omits a column."""

    mean: FloatArray
    scale: FloatArray
    components: FloatArray | None

    def project_rows(self, rows: FloatArray, gain: float) -> FloatArray:
        with np.errstate(over="ignore", invalid="ignore"):
            inputs = (rows - self.mean) / self.scale
            if self.components is not None:
                inputs = inputs @ self.components.T
            inputs *= gain
        valid_mask = (np.abs(inputs) <= MAX_MAGNITUDE).all(axis=1)
        if not valid_mask.all():
            raise ValueError(
                f"Row {valid_mask.argmin()} of X exceeds {MAX_MAGNITUDE:g} after scaling. Check "
                "that it has the units of the training data."
            )
        return inputs


def fit_projection(rows: FloatArray, scaling: str | None, n_components: int) -> Projection:
    """``scaling`` is "standard", "shared" or None, as ``QuantumFeatureMap`` documents them."""
    n_columns = rows.shape[1]
    is_reduced = n_components < n_columns
    if scaling is None and not is_reduced:
        return Projection(np.zeros(n_columns), np.ones(n_columns), None)
    # Dividing by a power of two is exact, and keeps the squares below from overflowing.
    highs, lows = rows.max(axis=0), rows.min(axis=0)
    magnitudes = np.maximum(highs, -lows)
    units = np.ldexp(0.5, np.frexp(magnitudes if scaling == "standard" else magnitudes.max())[1])
    centered = rows / units
    mean = centered.mean(axis=0)
    centered -= mean
    is_constant = highs / units - lows / units <= _MIN_RELATIVE_RANGE * magnitudes / units
    scale = np.where(is_constant, np.inf, 1.0)
    if scaling == "standard":
        scale[~is_constant] = centered.std(axis=0)[~is_constant]
    centered /= scale
    components = _find_principal_components(centered, n_components) if is_reduced else None
    if scaling is None:
        return Projection(mean * units, np.ones(n_columns), components)
    deviation = (centered if components is None else centered @ components[:1].T).std(axis=0).max()
    with np.errstate(over="ignore"):
        scale *= (deviation or 1) / _COMPONENT_DEVIATION * units
    return Projection(mean * units, np.clip(scale, np.finfo(float).tiny, None), components)


def _find_principal_components(centered: FloatArray, n_components: int) -> FloatArray:
    """Return unit rows by decreasing variance, and rows of zeros beyond the data's rank."""
    is_tall = len(centered) >= centered.shape[1]
    gram = centered.T @ centered if is_tall else centered @ centered.T
    size = len(gram)
    variances, vectors = eigh(gram, subset_by_index=[max(size - n_components, 0), size - 1])
    vectors = vectors[:, variances > 1e-12 * variances[-1]][:, ::-1].T
    if not is_tall:
        vectors = vectors @ centered
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    components = np.zeros((n_components, centered.shape[1]))
    # A sign from a generic direction, unlike that of the largest entry, has no ties to break.
    signs = np.where(vectors @ np.sqrt(np.arange(2, centered.shape[1] + 2)) < 0, -1, 1)
    components[: len(vectors)] = signs[:, None] * vectors
    return components
