"""The model from which ``ketfit price`` estimates a portfolio's VaR and CVaR."""

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit.loading import GaussianLoader, RiskEstimate, estimate_value_at_risk

# The portfolio's standard deviation, over the sum of its positions'. Below this, the risk is in
# differences that a copula of the assets' marginals does not model.
_MIN_UNHEDGED_FRACTION = 0.1


def estimate_portfolio_risk(
    returns: FloatArray, positions: FloatArray, level: float, n_qubits: int | None, seed: int
) -> RiskEstimate:
    """Load a copula of the assets that are held, or the profit itself if they nearly cancel."""
    profits = returns[:, positions != 0] * positions[positions != 0]
    total = profits.sum(axis=1, keepdims=True)
    if total.std() < _MIN_UNHEDGED_FRACTION * profits.std(axis=0).sum():
        profits = total
    loader = GaussianLoader(n_qubits, marginals="empirical", n_components=2, random_state=seed)
    return estimate_value_at_risk(loader.fit(profits), level, weights=np.ones(profits.shape[1]))
