"""The option that ``ketfit price`` values, from its command-line options and the file's returns."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ketfit._core.arrays import FloatArray
from ketfit._core.validation import check_number
from ketfit.cli.options import broadcast_option
from ketfit.files.datasets.returns import AssetReturns
from ketfit.loading import model_log_prices
from ketfit.loading.core.discretization.distributions import JointDistribution

# Assets times dates. The time to build and simulate the circuits grows faster than this.
MAX_VARIABLES = 64
_REBASED_SPOT = 100.0
_DEFAULT_BARRIER_DATES = 12
_MAX_RATE = 0.5
_MAX_VOLATILITY = 3.0
# Of the log price at maturity. Beyond it, most of a call's value lies outside the default grid.
_MAX_DEVIATION = 2.0


@dataclass(frozen=True)
class ContractOptions:
    """The command's options of these names, as typed."""

    strike: list[float]
    kind: str
    weights: list[str]
    spot: list[str]
    volatility: list[float]
    dividend: list[float]
    maturity: float
    rate: float
    dates: int | None
    barrier: list[float]
    knock: str


@dataclass(frozen=True)
class Contract:
    """An option on ``weights`` units of each asset, and its risk-neutral market."""

    kind: str
    strike: float | list[float]
    maturity: float
    rate: float
    n_dates: int
    barrier: tuple[float | None, float | None] | None
    knock: str
    weights: FloatArray
    spots: FloatArray
    volatilities: FloatArray
    dividend_yields: FloatArray
    correlation: FloatArray

    @classmethod
    def from_options(cls, options: ContractOptions, returns: AssetReturns) -> Self:
        n_assets = len(returns.names)
        weights = _parse_weights(options.weights, n_assets)
        spots = _parse_spots(options.spot, returns)
        value = float(weights @ spots)
        strike = _parse_strike(options, value)
        if not options.spot and returns.last_prices is not None and (weights >= 0).all():
            _check_strike_unit(options.strike, value, float(weights @ returns.last_prices))
        if not check_number("--maturity", options.maturity, low=0):
            raise ValueError("--maturity must be above 0 years, got 0.")
        n_dates = options.dates or (_DEFAULT_BARRIER_DATES if options.barrier else 1)
        if n_assets * n_dates > MAX_VARIABLES:
            raise ValueError(
                f"{n_assets} asset(s) at {n_dates} date(s) are {n_assets * n_dates} variables, "
                f"and at most {MAX_VARIABLES} are priced. Use fewer --dates or columns."
            )
        _check_fractions("--rate", [options.rate], _MAX_RATE)
        _check_fractions("--dividend", options.dividend, _MAX_RATE)
        return cls(
            kind=options.kind.replace("-", "_"),
            strike=strike,
            maturity=options.maturity,
            rate=options.rate,
            n_dates=n_dates,
            barrier=_parse_barrier(options, spots),
            knock=options.knock,
            weights=weights,
            spots=spots,
            volatilities=_select_volatilities(options, returns),
            dividend_yields=np.array(
                broadcast_option("--dividend", options.dividend or [0.0], n_assets)
            ),
            correlation=returns.correlation,
        )

    def get_pricing_arguments(self) -> dict[str, Any]:
        """Return those of ``price_option``. The payoff is on the mean, or a barrier's last date."""
        date_weights = np.full(self.n_dates, 1 / self.n_dates)
        if self.barrier:
            date_weights = np.eye(self.n_dates)[-1]
        return {
            "strike": self.strike,
            "kind": self.kind,
            "weights": np.kron(date_weights, self.weights),
            "barrier": self.barrier,
            "knock": self.knock,
            "discount": math.exp(-self.rate * self.maturity),
        }

    def model_log_prices(self) -> JointDistribution:
        return model_log_prices(
            self.spots,
            self.volatilities,
            maturity=self.maturity,
            rate=self.rate - self.dividend_yields,
            correlation=self.correlation,
            n_dates=self.n_dates,
        )

    def describe_terms(self, returns: AssetReturns) -> list[str]:
        """Return sentences on the payoff, the model, and the unit of the strike."""
        strikes = " and ".join(f"{strike:g}" for strike in np.ravel(self.strike))
        name = self.kind.replace("_", " ") + " spread" * isinstance(self.strike, list)
        underlying = "the basket" if len(self.weights) > 1 else returns.names[0]
        if self.n_dates > 1 and not self.barrier:
            underlying = f"the mean of {underlying} at {self.n_dates} evenly spaced dates"
        lines = [f"A {name} on {underlying}, struck at {strikes}, in {self.maturity:g} year(s)."]
        if self.barrier:
            levels = zip(("below", "above"), self.barrier, strict=True)
            condition = " or ".join(f"{side} {level:g}" for side, level in levels if level)
            lines.append(
                f"It knocks {self.knock} if the price is {condition} at any of {self.n_dates} "
                "evenly spaced date(s)."
            )
        lines.append(
            f"Prices are risk-neutral log-normal, at a rate of {100 * self.rate:g}%, with the "
            "correlations of the file's log returns."
        )
        value = self.weights @ self.spots
        if (self.spots == _REBASED_SPOT).all():
            remedy = "--spot last uses the file's own prices"
            lines.append(
                f"Each asset is rebased to {_REBASED_SPOT:g} today, so a strike of {value:g} is at "
                f"the money ({'--spot sets prices' if returns.last_prices is None else remedy})."
            )
        else:
            lines.append(f"In the units of the spot prices, {value:g} is at the money.")
        return lines


def _parse_numbers(option: str, texts: list[str]) -> list[float]:
    try:
        numbers = [float(text) for text in texts]
    except ValueError:
        raise ValueError(f"{option} takes numbers, got {', '.join(map(repr, texts))}.") from None
    return [check_number(option, number) for number in numbers]


def _parse_weights(texts: list[str], n_assets: int) -> FloatArray:
    if not texts:
        return np.full(n_assets, 1 / n_assets)
    numbers = _parse_numbers("--weights", ",".join(texts).split(","))
    if len(numbers) != n_assets or not any(numbers):
        raise ValueError(
            f"--weights needs one number for each of {n_assets} column(s), not all 0, "
            f"got {numbers}."
        )
    return np.array(numbers)


def _parse_spots(texts: list[str], returns: AssetReturns) -> FloatArray:
    if texts == ["last"]:
        if returns.last_prices is None:
            raise ValueError("--spot last needs a file of prices. With returns, give numbers.")
        return returns.last_prices
    numbers = _parse_numbers("--spot", texts) or [_REBASED_SPOT]
    if min(numbers) <= 0:
        raise ValueError(f"--spot must be above 0, got {min(numbers):g}.")
    return np.array(broadcast_option("--spot", numbers, len(returns.names)))


def _parse_strike(options: ContractOptions, at_the_money: float) -> float | list[float]:
    strikes = sorted(check_number("--strike", strike) for strike in options.strike)
    if len(strikes) < 2:
        return strikes[0] if strikes else at_the_money
    if len(strikes) > 2 or strikes[0] == strikes[1] or options.kind not in ("call", "put"):
        raise ValueError(
            "Give --strike once, or twice with different values for a call or put spread. Got "
            f"{options.strike} with --kind {options.kind}."
        )
    return strikes


def _check_strike_unit(strikes: list[float], rebased_value: float, last_value: float) -> None:
    """Reject a strike that could as well be in the units of the file's prices."""
    if any(math.isclose(strike, rebased_value) for strike in strikes):
        return
    for strike in strikes:
        if strike <= 0:
            continue
        rebased_distance, distance = np.abs(np.log(np.array([rebased_value, last_value]) / strike))
        if distance < max(rebased_distance, math.log(2)):
            raise ValueError(
                f"--strike {strike:g} is ambiguous: the underlying is at {last_value:g} in the "
                f"file, and at {rebased_value:g} if each asset is rebased to 100. Give --spot last "
                "for a strike in the file's units, or --spot 100 for one in percent."
            )


def _check_fractions(option: str, values: list[float], maximum: float) -> None:
    for value in values:
        if abs(check_number(option, value)) >= maximum:
            raise ValueError(
                f"{option} is a fraction per year, below {maximum:g}, got {value:g}. "
                f"For {value:g}%, give {value / 100:g}."
            )


def _select_volatilities(options: ContractOptions, returns: AssetReturns) -> FloatArray:
    volatilities = returns.volatilities
    if options.volatility:
        _check_fractions("--volatility", options.volatility, _MAX_VOLATILITY)
        if min(options.volatility) <= 0:
            raise ValueError(f"--volatility must be above 0, got {min(options.volatility):g}.")
        volatilities = np.array(
            broadcast_option("--volatility", options.volatility, len(returns.names))
        )
    if (deviation := volatilities.max() * math.sqrt(options.maturity)) > _MAX_DEVIATION:
        raise ValueError(
            f"{returns.names[volatilities.argmax()]!r} has a volatility of {volatilities.max():.0%}"
            f", so after --maturity {options.maturity:g} years its log price has a standard "
            f"deviation of {deviation:.3g}, above the limit of {_MAX_DEVIATION:g}. Check the unit "
            "of --maturity, and the file for splits and typos."
        )
    return volatilities


def _parse_barrier(
    options: ContractOptions, spots: FloatArray
) -> tuple[float | None, float | None] | None:
    """Return (low, high). A level below the spot is the first, and one above it the second."""
    if not options.barrier:
        if options.knock == "in":
            raise ValueError("--knock in needs a --barrier.")
        return None
    if len(spots) > 1:
        raise ValueError(f"--barrier is for one asset, got {len(spots)} columns.")
    lows = [level for level in options.barrier if 0 < level < spots[0]]
    highs = [level for level in options.barrier if spots[0] < level < math.inf]
    if max(len(lows), len(highs)) > 1 or len(lows + highs) < len(options.barrier):
        raise ValueError(
            f"--barrier takes a positive level below the spot of {spots[0]:g}, one above it, or "
            f"one of each, got {options.barrier}."
        )
    return next(iter(lows), None), next(iter(highs), None)
