"""Properties of a training series (steps, columns) that has NaN for a missing value."""

import warnings

import numpy as np

from ketfit._core.arrays import FloatArray


def find_fitted_range(values: FloatArray, max_steps: int) -> tuple[int, int]:
    """Return the latest ``max_steps`` up to the last value, once every column has started."""
    observed_mask = ~np.isnan(values)
    stop = len(values) - int(observed_mask.any(axis=1)[::-1].argmax())
    start = max(stop - max_steps, 0)
    return start + int(observed_mask[start:].argmax(axis=0).max()), stop


def compute_error_scale(values: FloatArray) -> FloatArray:
    """Return each column's mean absolute change between observed values, or 1 if it is constant."""
    scales = np.array([np.abs(np.diff(column[~np.isnan(column)])).mean() for column in values.T])
    return np.where(scales > 0, scales, 1.0)


def warn_if_constant(values: FloatArray) -> None:
    minima = np.fmin.reduce(values)
    for column in np.flatnonzero(minima == np.fmax.reduce(values)):
        subject = "The series" if values.shape[1] == 1 else f"Column {column}"
        warnings.warn(
            f"{subject} is constant, so its forecast is that constant, {minima[column]:g}.",
            UserWarning,
            stacklevel=3,
        )
