"""European, basket, Asian and barrier options on a loaded distribution."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ketfit._core.rng import RandomState
from ketfit._core.validation import as_finite, check_choice, check_number
from ketfit.loading.circuits.estimation import estimate_on_device
from ketfit.loading.core.estimation.simulation import DEFAULT_SHOTS, check_probability
from ketfit.loading.core.payoffs.contracts import Barrier, Ramp, Underlying
from ketfit.loading.core.payoffs.encoding import PayoffEncoder
from ketfit.loading.estimators.base import ESTIMATE_STREAM, Loader
from ketfit.loading.pricing.results import OptionPrice, Procedure
from ketfit.loading.pricing.sizing import Stages, select_sizes
from ketfit.loading.pricing.sources import Source, create_true_mean
from ketfit.loading.pricing.valuation import RELATIVE_PRECISION, check_loader_weights, simulate_mean
lazy from ketfit.hardware import Device

KINDS = ("call", "put", "digital_call", "digital_put")

type Strike = float | Sequence[float]
type BarrierLevels = Sequence[float | None] | None


def price_option(
    loader: Loader,
    strike: Strike,
    kind: str = "call",
    *,
    weights: ArrayLike | None = None,
    barrier: BarrierLevels = None,
    knock: str = "out",
    source: Source | None = None,
    discount: float = 1.0,
    precision: float | None = None,
    confidence: float = 0.95,
    accumulator_qubits: int | None = None,
    random_state: RandomState = None,
    device: Device | None = None,
) -> OptionPrice:
    """Price discount * E[payoff(S)], where S is the loader's variables times ``weights``.

    For a ``GaussianLoader`` with ``n_qubits=None`` and no ``device``, the circuit uses a copy with
    larger registers if the bias would otherwise exceed 0.1%. The result's ``loader`` is that copy.

    Parameters
    ----------
    strike : float, or (low, high) for a spread
    kind : {"call", "put", "digital_call", "digital_put"}
        The payoff is max(S - strike, 0), max(strike - S, 0), or 1 if S >= strike or S <= strike.
        A spread pays as the call struck at low, or the put at high, up to high - low.
    weights : one number for each variable
        Of a basket's assets, or an Asian option's dates. With a ``barrier``, None is the last date.
    barrier : (low, high), of which one may be None
        With ``knock="out"`` nothing is paid if any variable is outside, and with "in" if none is.
    source : SciPy distribution or samples
        What the loader was fitted to, for the true price. A ``GaussianLoader`` needs none.
    precision : float or None
        The maximum half-width of the interval. None is 0.1% of the price, or on a ``device`` a
        thousandth of the payoff's range.
    accumulator_qubits : int or None
        The qubits that read S from several variables. None takes as many as the bias needs.

    Examples
    --------
    >>> from scipy.stats import lognorm
    >>> from ketfit import ExactLoader
    >>> spot = lognorm(1, scale=np.e)
    >>> price = price_option(ExactLoader(3, bounds=(0, 7)).fit_density(spot), 2, source=spot)
    >>> round(price.true, 3), round(price.on_grid, 4)
    (2.812, 1.0622)
    """
    sign, ramp = parse_payoff(strike, kind)
    check_number("discount", discount, low=0)
    check_probability("confidence", confidence)
    underlying = create_underlying(loader, weights, sign, parse_barrier(barrier, knock))
    compute_model_mean = create_true_mean(loader, None, underlying)
    true = model = None if compute_model_mean is None else compute_model_mean(ramp)
    if source is not None and (compute_true_mean := create_true_mean(loader, source, underlying)):
        true = compute_true_mean(ramp)
    measure_price = partial(_measure_price, ramp, model)
    sized = select_sizes(
        loader,
        underlying,
        ramp.strike,
        accumulator_qubits,
        measure_price,
        RELATIVE_PRECISION,
        allows_refinement=device is None,
    )
    encoder = sized.encoder
    (stages,) = sized.values
    preparation, undiscounted = encoder.encode_payoff(ramp)
    encoded = undiscounted.rescale_values(0, discount)
    if precision is not None:
        encoded.check_precision(precision)
    simulate = partial(simulate_mean, encoded, confidence)
    if device is None or not encoded.scale:
        result = simulate(precision, loader._create_rng(random_state, ESTIMATE_STREAM))
    else:
        payoffs = encoder.integrator.tabulate_payoff(ramp)
        result = estimate_on_device(
            encoder.loader,
            preparation,
            encoded,
            None if payoffs is None else discount * payoffs,
            device,
            precision or encoded.scale / 1000,
            confidence,
            DEFAULT_SHOTS,
        )
    return OptionPrice(
        true=None if true is None else discount * true[0],
        on_grid=discount * stages.on_grid,
        loaded=discount * stages.loaded,
        encoded=encoded.mean,
        mass_outside=sized.loader.mass_outside_,
        standard_error=discount * math.hypot(stages.standard_error, true[1] if true else 0),
        offset=encoded.offset,
        scale=encoded.scale,
        loader=sized.loader,
        _procedure=Procedure(preparation, result, simulate),
    )


def _measure_price(
    ramp: Ramp, model: tuple[float, float] | None, encoder: PayoffEncoder
) -> list[Stages]:
    on_grid, _ = encoder.integrator.compute_mean(ramp, of_target=True)
    loaded, error = encoder.integrator.compute_mean(ramp)
    unit = encoder.deviation if ramp.width else 1.0
    return [Stages(model, on_grid, loaded, encoder.compute_encoded_mean(ramp), error, 0.0, unit)]


def parse_payoff(strike: Strike, kind: str) -> tuple[int, Ramp]:
    """Return the sign and the ramp for which the payoff is ramp(sign S)."""
    sign = 1 if check_choice("kind", kind, KINDS) in ("call", "digital_call") else -1
    is_digital = kind in ("digital_call", "digital_put")
    if not np.ndim(strike):
        return sign, Ramp(sign * check_number("strike", strike), 0.0 if is_digital else math.inf)
    strikes = as_finite("strike", strike)
    if is_digital or strikes.shape != (2,) or strikes[0] >= strikes[1]:
        raise ValueError(
            "strike must be a number, or for a call or put spread (low, high) with low below "
            f"high, got {strike!r} with kind={kind!r}."
        )
    return sign, Ramp(float(min(sign * strikes)), float(strikes[1] - strikes[0]))


def parse_barrier(barrier: BarrierLevels, knock: str) -> Barrier | None:
    knocks_in = check_choice("knock", knock, ("out", "in")) == "in"
    if barrier is None:
        if knocks_in:
            raise ValueError('knock="in" requires barrier=(low, high), got barrier=None.')
        return None
    if np.shape(np.array(barrier, object)) == (2,):
        low, high = (
            default if level is None or level == default else check_number("barrier", level)
            for level, default in zip(barrier, [-math.inf, math.inf], strict=True)
        )
        if low < high:
            return Barrier(low, high, knocks_in)
    raise ValueError(
        "barrier must be (low, high) with low below high, such as (None, 130) for an upper "
        f"barrier or (80, None) for a lower one, got {barrier!r}."
    )


def create_underlying(
    loader: Loader, weights: ArrayLike | None, sign: int, barrier: Barrier | None
) -> Underlying:
    if weights is None and barrier is not None and hasattr(loader, "qubits_"):
        weights = np.eye(len(loader.qubits_))[-1]
    values = check_loader_weights(loader, weights)
    coordinates = loader._get_coordinates()
    if barrier is not None and coordinates.is_mixed:
        raise ValueError(
            "A barrier needs each variable in its own register, but these are so correlated that "
            f"some of the registers of {loader.qubits_} qubits hold residuals. Raise n_qubits."
        )
    return Underlying(coordinates, sign * values, barrier)
