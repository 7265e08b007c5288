"""Distributions: short circuits whose measurements follow samples or a density."""

from ketfit.loading.comparison import DistributionComparison, compare
from ketfit.loading.core.distances import kolmogorov_smirnov, relative_entropy, total_variation
from ketfit.loading.core.estimation.iterative import AmplitudeEstimate
from ketfit.loading.depth_selection import DepthChoice, choose_depth
from ketfit.loading.estimators.exact import ExactLoader
from ketfit.loading.estimators.gan import QuantumGAN
from ketfit.loading.estimators.gaussian import GaussianLoader
from ketfit.loading.estimators.loader import DistributionLoader
from ketfit.loading.pricing.comparison import PricingComparison, compare_pricing
from ketfit.loading.pricing.market import model_log_prices
from ketfit.loading.pricing.options import price_option
from ketfit.loading.pricing.results import (
    CircuitEstimate,
    EstimationCost,
    OptionPrice,
    RiskEstimate,
)
from ketfit.loading.pricing.risk import estimate_value_at_risk

__all__ = [
    "AmplitudeEstimate",
    "CircuitEstimate",
    "DepthChoice",
    "DistributionComparison",
    "DistributionLoader",
    "EstimationCost",
    "ExactLoader",
    "GaussianLoader",
    "OptionPrice",
    "PricingComparison",
    "QuantumGAN",
    "RiskEstimate",
    "choose_depth",
    "compare",
    "compare_pricing",
    "estimate_value_at_risk",
    "kolmogorov_smirnov",
    "model_log_prices",
    "price_option",
    "relative_entropy",
    "total_variation",
]
