"""A price and a portfolio's risk, with their circuits' cost, as tables, JSON and plots."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from ketfit._core.arrays import FloatArray
from ketfit.files.datasets.returns import AssetReturns
from ketfit.loading import PricingComparison
from ketfit.loading.pricing.results import CircuitEstimate, RiskEstimate
from ketfit.report import terminal
lazy from ketfit.report.figures import CLASSICAL_COLOR, DATA_COLOR, QUANTUM_COLOR, create_figure

_ERROR_NAMES = ("grid_error", "loader_error", "payoff_error", "estimation_error")
_COST_HEADINGS = {
    "qubits": "qubits",
    "two_qubit_gates": "two-qubit gates",
    "loader_two_qubit_gates": "of which in the loader",
    "depth": "depth",
    "grover_qubits": "Grover operator's qubits",
    "grover_two_qubit_gates": "Grover operator's two-qubit gates",
    "total_two_qubit_gates": "two-qubit gates in all queries",
}
# With fewer losses beyond VaR, its sampling error exceeds about 10%.
_MIN_TAIL_LOSSES = 10


@dataclass(frozen=True)
class PricingReport:
    """``terms`` has the contract's fields, and ``description`` the sentences that state them."""

    comparison: PricingComparison
    risk: RiskEstimate
    returns: AssetReturns
    historical_losses: FloatArray
    terms: Mapping[str, Any]
    description: Sequence[str]

    @property
    def quantum_model(self) -> None:
        """None, because the tables state the cost of the whole circuits."""

    @cached_property
    def historical_risk(self) -> tuple[float, float]:
        """VaR and CVaR of the file's own losses."""
        losses = self.historical_losses
        threshold = float(np.quantile(losses, self.risk.level, method="inverted_cdf"))
        mean_excess = float(np.maximum(losses - threshold, 0).mean())
        return threshold, threshold + mean_excess / (1 - self.risk.level)

    @property
    def notes(self) -> list[str]:
        notes = list(self.returns.notes)
        if len(self.risk.value_at_risk.loader.qubits_) < np.count_nonzero(self.terms["weights"]):
            notes.append(
                "The positions nearly cancel, so VaR and CVaR load the portfolio's own profit as "
                "one variable, in place of a copula of the assets."
            )
        n_tail = int((self.historical_losses > self.historical_risk[0]).sum())
        if n_tail < _MIN_TAIL_LOSSES:
            notes.append(
                f"Only {n_tail} of the file's {len(self.historical_losses):,} losses exceed VaR, "
                "so the data determine VaR and CVaR poorly. Use more rows, or a lower --level."
            )
        return notes

    def _get_estimates(self) -> dict[str, CircuitEstimate]:
        return {
            "price": self.comparison.price,
            "VaR": self.risk.value_at_risk,
            "CVaR": self.risk.conditional_value_at_risk,
        }

    def to_frame(self) -> pd.DataFrame:
        classical_values = [self.comparison.sobol.estimate, *self.historical_risk]
        return pd.DataFrame(
            {
                "quantity": name,
                "estimate": result.estimate,
                "low": result.interval[0],
                "high": result.interval[1],
                "classical": classical_value,
                **{key: getattr(result, key) for key in ("true", *_ERROR_NAMES, "n_queries")},
                **asdict(result.cost),
            }
            for (name, result), classical_value in zip(
                self._get_estimates().items(), classical_values, strict=True
            )
        )

    def to_dict(self) -> dict[str, Any]:
        value_at_risk, conditional = (
            {**_convert_estimate(result), "historical": historical}
            for result, historical in zip(
                (self.risk.value_at_risk, self.risk.conditional_value_at_risk),
                self.historical_risk,
                strict=True,
            )
        )
        comparison = self.comparison
        crossovers = {
            "monte_carlo": comparison.monte_carlo_crossover,
            "sobol": comparison.sobol_crossover,
        }
        return {
            "outcome": comparison.outcome,
            "verdict": comparison.verdict,
            "price": _convert_estimate(comparison.price),
            "precision": comparison.precision,
            "bias": comparison.bias,
            "device_seconds": comparison.device_seconds,
            "sobol": asdict(comparison.sobol) | {"convergence_rate": comparison.convergence.rate},
            "query_counts": [row._asdict() for row in comparison.query_counts],
            "crossovers": {name: item and item._asdict() for name, item in crossovers.items()},
            "level": self.risk.level,
            "value_at_risk": value_at_risk,
            "conditional_value_at_risk": conditional,
            "columns": self.returns.names,
            "input": self.returns.quantity,
            "n_returns": len(self.historical_losses),
            "periods_per_year": self.returns.periods_per_year,
            "last_prices": self.returns.last_prices,
            "contract": self.terms,
            "description": self.description,
            "notes": self.notes,
        }

    def print(self) -> None:
        for note in self.notes:
            terminal.print_line(note)
        self._print_assets()
        for line in [*self.description, ""]:
            terminal.print_line(line)
        self._print_price()
        self._print_risk()
        self._print_circuits()
        self._print_queries()
        terminal.print_line(self.comparison.verdict, "bold")

    def _print_assets(self) -> None:
        returns = self.returns
        source = {"prices": "prices", "returns": "simple returns", "log-returns": "log returns"}
        columns = {
            "asset": returns.names,
            "last price": returns.last_prices,
            "spot": self.terms["spots"],
            "weight": self.terms["weights"],
            "volatility": [f"{value:.1%}" for value in self.terms["volatilities"]],
            "dividend yield": [f"{value:.2%}" for value in self.terms["dividend_yields"]],
        }
        cells = {heading: values for heading, values in columns.items() if values is not None}
        terminal.print_table(
            f"{len(returns.log_returns):,} periods, {returns.periods_per_year:g} in a year, from "
            f"a file of {source[returns.quantity]}",
            list(cells),
            zip(*cells.values(), strict=True),
            digits=5,
        )

    def _print_price(self) -> None:
        price = self.comparison.price
        sobol = self.comparison.sobol
        quantum_row = [price.estimate, f"{np.ptp(price.interval) / 2:.2g}", f"{price.n_queries:,}"]
        sobol_row = [sobol.estimate, f"{sobol.half_width:.2g}", f"{sobol.n_points:,}"]
        terminal.print_table(
            "The price, with its 95% interval",
            ["method", "price", "±", "queries", "seconds"],
            [
                ["amplitude estimation (simulated, noiseless)", *quantum_row, None],
                ["Sobol Monte Carlo", *sobol_row, f"{sobol.seconds:.2g}"],
            ],
            digits=6,
        )

    def _print_risk(self) -> None:
        results = [self.risk.value_at_risk, self.risk.conditional_value_at_risk]
        terminal.print_table(
            f"{100 * self.risk.level:g}% risk of holding the assets for one period, in the units "
            "of the spot",
            ["method", "VaR", "CVaR"],
            [
                ["amplitude estimation, on a copula", *(result.estimate for result in results)],
                ["that copula, classically", *(result.true for result in results)],
                ["historical", *self.historical_risk],
            ],
        )

    def _print_circuits(self) -> None:
        estimates = self._get_estimates()
        errors = [
            [
                key.replace("_", " "),
                *(f"{getattr(result, key):+.1e}" for result in estimates.values()),
            ]
            for key in _ERROR_NAMES
        ]
        costs = [
            [heading, *(f"{getattr(result.cost, key):,}" for result in estimates.values())]
            for key, heading in _COST_HEADINGS.items()
        ]
        terminal.print_table(
            "The circuits' errors, and their cost before routing", ["", *estimates], errors + costs
        )

    def _print_queries(self) -> None:
        if not (counts := self.comparison.query_counts):
            return
        rows = [
            [
                f"{row.precision:.2g}" + " (within the bias)" * row.is_below_bias,
                f"{row.amplitude_estimation:.1e}",
                f"{row.monte_carlo:.1e}",
                "(extrapolated) " * row.is_extrapolated + f"{row.sobol:.1e}",
            ]
            for row in counts[::2]
        ]
        terminal.print_table(
            "Queries for a given precision of the price",
            ["±", "amplitude estimation", "plain Monte Carlo", "Sobol"],
            rows,
        )

    def save_plot(self, path: Path) -> None:
        with create_figure(path, width=12) as figure:
            query_axes, loss_axes = figure.subplots(1, 2)
            plot_queries(query_axes, self.comparison)
            loss_axes.hist(self.historical_losses, 60, log=True, color=DATA_COLOR, alpha=0.3)
            estimates = self._get_estimates()
            for name, historical, style in zip(
                ("VaR", "CVaR"), self.historical_risk, ("-", "--"), strict=True
            ):
                estimate = estimates[name].estimate
                loss_axes.axvline(estimate, color=QUANTUM_COLOR, ls=style, label=f"{name}, circuit")
                label = f"{name}, historical"
                loss_axes.axvline(historical, color=CLASSICAL_COLOR, ls=style, label=label)
            loss_axes.set(xlabel="loss in one period", ylabel="periods")
            loss_axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize=9)


def _convert_estimate(result: CircuitEstimate) -> dict[str, Any]:
    names: tuple[str, ...] = (
        "estimate",
        "interval",
        "true",
        *_ERROR_NAMES,
        "standard_error",
        "n_queries",
    )
    names += ("offset", "scale")
    return {name: getattr(result, name) for name in names} | {"cost": asdict(result.cost)}


def plot_queries(axes: Axes, comparison: PricingComparison) -> None:
    """Plot each method's queries against the precision, and mark the circuit's bias."""
    axes.set(xlabel="half-width of the price's interval", ylabel="queries")
    if not comparison.query_counts:
        return
    counts = pd.DataFrame(comparison.query_counts).set_index("precision")
    axes.loglog(counts["amplitude_estimation"], color=QUANTUM_COLOR, label="amplitude estimation")
    axes.loglog(counts["monte_carlo"], color=DATA_COLOR, label="plain Monte Carlo")
    axes.loglog(counts["sobol"][~counts["is_extrapolated"]], color=CLASSICAL_COLOR, label="Sobol")
    axes.loglog(counts["sobol"], color=CLASSICAL_COLOR, ls=":", label="Sobol, extrapolated")
    axes.axvspan(0, comparison.max_bias, color=DATA_COLOR, alpha=0.08, label="within the bias")
    axes.set_xlim(counts.index.max(), counts.index.min())
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, fontsize=9)
