"""What prices and risk measures share: a loader's underlying, and the estimate of one payoff."""

from collections.abc import Mapping
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.arrays import FloatArray
from ketfit._core.validation import as_finite
from ketfit.loading.core.estimation.iterative import AmplitudeEstimate
from ketfit.loading.core.estimation.simulation import EncodedMean
from ketfit.loading.estimators.base import Loader

# The default half-width of an interval, as a fraction of the value.
RELATIVE_PRECISION = 1e-3


def check_loader_weights(loader: Loader, weights: ArrayLike | None) -> FloatArray:
    """Return one weight for each variable. A Series is matched to the loader's column names."""
    if not isinstance(loader, Loader):
        raise ValueError(f"loader must be a fitted loader, got a {type(loader).__name__}.")
    loader._check_fitted()
    n_variables = len(loader.qubits_)
    if weights is None and n_variables > 1:
        raise ValueError(
            f"The loader has {n_variables} variables. Pass weights, one for each: for instance "
            f"np.full({n_variables}, 1 / {n_variables}) for their mean."
        )
    names = list(getattr(loader, "feature_names_in_", []))
    if hasattr(weights, "keys"):
        by_name = dict(cast(Mapping[str, float], weights))
        if names and by_name.keys() == set(names):
            weights = [by_name[name] for name in names]
        elif any(isinstance(key, str) for key in by_name):
            raise ValueError(
                f"weights has the labels {list(by_name)}, but the loader has {names or 'none'}. "
                "Use its labels, or pass an array in the order of its variables."
            )
    values = np.atleast_1d(as_finite("weights", 1 if weights is None else weights))
    if values.shape != (n_variables,) or not values.any():
        raise ValueError(
            f"weights must have one number for each of the loader's {n_variables} variable(s), "
            f"not all 0, got {np.array2string(values, threshold=12)}."
        )
    return values


def simulate_mean(
    encoded: EncodedMean, confidence: float, precision: float | None, rng: np.random.Generator
) -> AmplitudeEstimate:
    """Estimate to ``precision``, or by default to ``RELATIVE_PRECISION`` of the estimate itself."""
    if precision is not None:
        return encoded.simulate_estimation(precision, confidence, rng)
    return encoded.simulate_estimation(
        RELATIVE_PRECISION**3 * encoded.scale,
        confidence,
        rng,
        is_sufficient=lambda low, high: high - low <= RELATIVE_PRECISION * abs(low + high),
    )
