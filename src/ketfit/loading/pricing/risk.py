"""Value at risk and conditional value at risk of a portfolio of loaded variables."""

import math
from functools import partial

from numpy.typing import ArrayLike

from ketfit._core.rng import RandomState
from ketfit._core.validation import check_number
from ketfit.loading.core.estimation.quantiles import estimate_threshold, find_threshold
from ketfit.loading.core.estimation.simulation import MIN_PRECISION, EncodedMean, check_probability
from ketfit.loading.core.payoffs.contracts import Ramp, Underlying
from ketfit.loading.core.payoffs.encoding import PayoffEncoder
from ketfit.loading.estimators.base import ESTIMATE_STREAM, Loader
from ketfit.loading.pricing.results import CircuitEstimate, Procedure, RiskEstimate
from ketfit.loading.pricing.sizing import Stages, select_sizes
from ketfit.loading.pricing.sources import Source, TrueMean, create_true_mean
from ketfit.loading.pricing.valuation import (
    RELATIVE_PRECISION,
    check_loader_weights,
    simulate_mean,
)

# A smaller tail is below the mass that default grids and windows leave out.
_MIN_TAIL = 1e-5
# As a fraction of the distance from the mean loss.
_BIAS_TOLERANCE = 0.01


def estimate_value_at_risk(
    loader: Loader,
    level: float = 0.99,
    *,
    weights: ArrayLike | None = None,
    source: Source | None = None,
    precision: float | None = None,
    confidence: float = 0.95,
    accumulator_qubits: int | None = None,
    random_state: RandomState = None,
) -> RiskEstimate:
    """Estimate the ``level`` quantile of the loss L = -(weights . variables), and its mean beyond.

    The loader holds returns or profits, so a loss is positive. For losses, pass negative weights.
    VaR is found by bisection, with one amplitude estimation of P(L >= t) at each threshold t. CVaR
    is t + E[max(L - t, 0)] / (1 - level) at the upper end of VaR's interval. ``precision`` is the
    maximum half-width of both intervals; None is 0.2% of the standard deviation of L. The rest is
    as in ``price_option``.

    >>> from scipy.stats import norm
    >>> from ketfit import GaussianLoader
    >>> risk = estimate_value_at_risk(GaussianLoader().fit_density(norm()), random_state=0)
    >>> round(risk.value_at_risk.estimate, 1), round(risk.conditional_value_at_risk.estimate, 1)
    (2.3, 2.7)
    """
    tail = 1 - check_number("level", level, 0.5, 1 - _MIN_TAIL)
    check_probability("confidence", confidence)
    loss_weights = -check_loader_weights(loader, weights)
    underlying = Underlying(loader._get_coordinates(), loss_weights)
    compute_true_mean = None if source is None else create_true_mean(loader, source, underlying)
    measure_risk = partial(_measure_risk, create_true_mean(loader, None, underlying), tail)
    sized = select_sizes(
        loader, underlying, None, accumulator_qubits, measure_risk, _BIAS_TOLERANCE
    )
    encoder = sized.encoder
    bracket = encoder.bracket_quantile(tail)
    span = bracket[1] - bracket[0]
    if precision is None:
        precision = 2 * RELATIVE_PRECISION * max(encoder.deviation, 1e-4 * span)
    check_number("precision", precision, low=100 * MIN_PRECISION * span)
    true_values = [stages.model for stages in sized.values]
    if compute_true_mean is not None:
        true_values = list(_compute_measures(compute_true_mean, tail, bracket))

    def create_estimate(
        index: int, encoded: float, flag: EncodedMean, procedure: Procedure
    ) -> CircuitEstimate:
        stages = sized.values[index]
        true = true_values[index]
        return CircuitEstimate(
            true=None if true is None else true[0],
            on_grid=stages.on_grid,
            loaded=stages.loaded,
            encoded=encoded,
            mass_outside=sized.loader.mass_outside_,
            standard_error=math.hypot(stages.standard_error, true[1] if true else 0),
            offset=flag.offset,
            scale=flag.scale,
            loader=sized.loader,
            _procedure=procedure,
        )

    rng = loader._create_rng(random_state, ESTIMATE_STREAM)
    search = partial(estimate_threshold, encoder.encode_tail, tail, bracket, confidence)
    quantile = search(precision, rng)
    preparation, flag = encoder.encode_payoff(Ramp(quantile.value, 0))
    procedure = Procedure(preparation, quantile, search)
    value_at_risk = create_estimate(0, sized.values[0].encoded, flag, procedure)

    # Below a point mass, the error of the threshold would be divided by the tail's probability.
    threshold = quantile.interval[1]
    preparation, excess = encoder.encode_payoff(Ramp(threshold))
    flag = excess.rescale_values(threshold, 1 / tail)
    simulate = partial(simulate_mean, flag, confidence)
    procedure = Procedure(preparation, simulate(precision, rng), simulate)
    return RiskEstimate(level, value_at_risk, create_estimate(1, flag.mean, flag, procedure))


def _compute_measures(
    compute_mean: TrueMean, tail: float, bracket: tuple[float, float]
) -> list[tuple[float, float]]:
    """Return VaR and CVaR, each with its standard error."""
    threshold = find_threshold(lambda t: compute_mean(Ramp(t, 0))[0], tail, *bracket)
    excess, excess_error = compute_mean(Ramp(threshold))
    # In an exponential tail, the density is the tail's probability over its mean excess.
    threshold_error = compute_mean(Ramp(threshold, 0))[1] * excess / tail**2
    return [(threshold, threshold_error), (threshold + excess / tail, excess_error / tail)]


def _measure_risk(
    compute_model_mean: TrueMean | None, tail: float, encoder: PayoffEncoder
) -> list[Stages]:
    measure = partial(_compute_measures, tail=tail, bracket=encoder.bracket_quantile(tail))
    on_grid = measure(partial(encoder.integrator.compute_mean, of_target=True))
    encoded = loaded = measure(encoder.integrator.compute_mean)
    if encoder.accumulator is not None:
        encoded = measure(lambda ramp: (encoder.compute_encoded_mean(ramp), 0.0))
    model = None if compute_model_mean is None else measure(compute_model_mean)
    # VaR near the median is judged against the spread of the losses.
    unit = encoder.deviation
    origin = min(float(encoder.pilot_sums.mean()), on_grid[0][0] - unit)
    return [
        Stages(
            model[i] if model else None,
            on_grid[i][0],
            loaded[i][0],
            encoded[i][0],
            loaded[i][1],
            origin,
            unit,
        )
        for i in range(2)
    ]
