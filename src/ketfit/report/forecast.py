"""A forecast and its backtest as a table, JSON and a plot."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.dates import ConciseDateFormatter
lazy from matplotlib.ticker import MaxNLocator

from ketfit._core.arrays import GenericArray
from ketfit._core.estimator import Estimator
from ketfit.evaluation.scores import format_number
from ketfit.report import score_plots, terminal
lazy from ketfit.report import figures
lazy from ketfit.reservoir import ForecastComparison
lazy from ketfit.reservoir.backtesting.quantum_rows import uses_reservoir

_COST_LABELS = {
    "circuits": "circuits",
    "qubits": "qubits in each",
    "two_qubit_gates": "two-qubit gates in the longest",
    "routed_two_qubit_gates": "the same, after routing",
    "shots": "shots in all",
    "seconds": "seconds on the device",
}
_MAX_MARKED_HORIZON = 24
_MAIN_KEYS = ("forecast", "lower", "upper")
# The mean and the median differ if they are further apart than this fraction of the interval.
_MIN_SHOWN_DIFFERENCE = 0.025


def build_forecast_frame(
    times: pd.Index, names: Sequence[str], arrays: Mapping[str, GenericArray], statistic: str | None
) -> pd.DataFrame:
    """Return each series' forecast and bounds, its other ``arrays``, and ``statistic``."""
    columns = [pd.Series(times)]
    for keys in (_MAIN_KEYS, [key for key in arrays if key not in _MAIN_KEYS]):
        for index, name in enumerate(names):
            prefix = f"{name} " if len(names) > 1 else ""
            columns += [pd.Series(arrays[key][:, index], name=prefix + key) for key in keys]
    if statistic is not None:
        columns.append(pd.Series([statistic] * len(times), name="statistic"))
    return pd.concat(columns, axis=1)


def find_other_statistic(result: ForecastComparison, column: int | None = None) -> str | None:
    """Name the statistic that is not the forecast, if it differs in ``column`` or in any."""
    differences = np.abs(result.mean - result.median).mean(axis=0)
    differs = differences > _MIN_SHOWN_DIFFERENCE * (result.upper - result.lower).mean(axis=0)
    if not np.any(differs if column is None else differs[column]):
        return None
    return "mean" if result.statistic == "median" else "median"


@dataclass(frozen=True)
class ForecastReport:
    result: ForecastComparison
    names: Sequence[str]
    times: pd.Index  # of the series and then of the forecast
    notes: Sequence[str]
    covariates: Sequence[str] = ()

    def to_frame(self) -> pd.DataFrame:
        return self._build_frame(["median", "mean"], self.result.statistic)

    @property
    def quantum_model(self) -> Estimator | None:
        """None if the reservoir adds nothing, or is a circuit, whose cost ``print`` states."""
        forecaster = self.result.forecaster
        is_useful = uses_reservoir(forecaster) and not self.result.comparison.contributes_nothing
        return forecaster if is_useful and not forecaster.train else None

    def to_dict(self) -> dict[str, Any]:
        result = self.result
        comparison = result.comparison.to_dict()
        future = self.times[len(result.series) :]
        selection = 0 if len(self.names) == 1 else slice(None)
        return comparison | {
            "notes": [*self.notes, *comparison["notes"]],
            "columns": list(self.names),
            "times": future.astype(str) if isinstance(future, pd.DatetimeIndex) else future,
            "forecast": result.forecast[:, selection],
            "statistic": result.statistic,
            "median": result.median[:, selection],
            "mean": result.mean[:, selection],
            "lower": result.lower[:, selection],
            "upper": result.upper[:, selection],
            "level": result.level,
            "seasons": self._list_seasons()[selection],
            "covariates": list(self.covariates),
            "model": "circuit" if result.forecaster.train else "exact",
            "reservoir_weight": np.reshape(result.forecaster.reservoir_weight_, -1)[selection],
            "horizon_errors": result.horizon_errors,
            "backend": result.backend_name,
            "cost": None if result.cost is None else asdict(result.cost),
        }

    def print(self) -> None:
        for note in self.notes:
            terminal.print_line(note)
        terminal.print_comparison(self.result.comparison)
        terminal.print_line("")
        self._print_cost()
        self._print_inputs()
        subject = (
            f"The {_describe_forecaster(self.result)}'s {self.result.statistic} forecast of "
            f"{', '.join(self.names)}"
        )
        if not uses_reservoir(self.result.forecaster):
            subject += " (the reservoir's weight is 0)"
        other = find_other_statistic(self.result)
        terminal.print_frame(
            f"{subject}, with a {100 * self.result.level:g}% interval",
            self._build_frame([other] if other else [], None),
        )

    def _build_frame(self, other_keys: list[str], statistic: str | None) -> pd.DataFrame:
        arrays = {key: getattr(self.result, key) for key in (*_MAIN_KEYS, *other_keys)}
        future = self.times[len(self.result.series) :]
        return build_forecast_frame(future, self.names, arrays, statistic)

    def _list_seasons(self) -> list[list[int]]:
        forecaster = self.result.forecaster
        return [forecaster.seasons_] if forecaster.is_flat_ else list(forecaster.seasons_)

    def _print_inputs(self) -> None:
        for name, seasons in zip(self.names, self._list_seasons(), strict=True):
            periods = f"{' and '.join(f'{season:,}' for season in seasons)} steps"
            terminal.print_line(f"Seasons of {name}: {periods if seasons else 'none'}.")
        if self.covariates:
            terminal.print_line(f"Covariates: {', '.join(self.covariates)}.")

    def _print_cost(self) -> None:
        if self.result.cost is None:
            return
        backend = f" on {self.result.backend_name}" if self.result.backend_name else ""
        amounts = asdict(self.result.cost)
        # A run's fidelity is not shown: the reservoir forgets an error after a few steps.
        rows = [
            [label, format_number(amounts[name], 3)]
            for name, label in _COST_LABELS.items()
            if amounts[name] is not None
        ]
        title = f"The cost of running the circuit over the series{backend}"
        terminal.print_table(title, ["resource", "amount"], rows)

    def save_plot(self, path: Path) -> None:
        result = self.result
        heights = [3.2] * len(self.names) + [3.4]
        with figures.create_figure(path, width=10, height=0.9 + sum(heights)) as figure:
            score_plots.add_verdict_title(figure, result.comparison)
            *panels, bottom = figure.subfigures(
                len(heights), squeeze=False, height_ratios=heights
            ).flat
            for column, panel in enumerate(panels):
                plot_forecast(panel.subplots(), result, self.times, column, self.names[column])
            left, right = bottom.subplots(1, 2)
            if len(result.horizon_errors[result.comparison.winner.model]) > 1:
                plot_horizon_errors(left, result)
            else:
                score_plots.plot_scores(left, result.comparison)
            score_plots.plot_shot_curves(right, result.comparison, result.compute_shot_curves())
            right.set_xlabel("shots (the first seed's models, not refitted)")


def _describe_forecaster(result: ForecastComparison, column: int | None = None) -> str:
    """Name the model behind the forecast of ``column``, or of any column."""
    weights = np.reshape(result.forecaster.reservoir_weight_, -1)
    if not np.any(weights if column is None else weights[column]):
        return "linear filter"
    return "trained circuit" if result.forecaster.train else "exact quantum reservoir"


def plot_horizon_errors(axes: Axes, result: ForecastComparison) -> None:
    """Plot the error against the steps ahead, for the rows that decide and for the ablation."""
    comparison = result.comparison
    quantum = comparison.best_quantum
    styles = {
        quantum.ablation: (figures.DATA_COLOR, ":"),
        comparison.best_classical.model: (figures.CLASSICAL_COLOR, "-"),
        quantum.model: (figures.QUANTUM_COLOR, "--"),
    }
    for score in comparison.scores:
        if score.model in styles:
            errors = result.horizon_errors[score.model]
            color, line_style = styles[score.model]
            axes.plot(
                np.arange(len(errors)) + 1,
                errors,
                color=color,
                ls=line_style,
                marker="." if len(errors) <= _MAX_MARKED_HORIZON else "",
                label=figures.escape_label(comparison.format_label(score)),
            )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.update_datalim(
        [(1, 0)]
    )  # so that the margin above the lines is a fraction of their height
    axes.autoscale_view()
    axes.set(xlabel="steps ahead", ylabel=comparison.metric, ylim=0)
    axes.legend(fontsize=8)


def plot_forecast(
    axes: Axes,
    result: ForecastComparison,
    times: pd.Index | None = None,
    column: int = 0,
    name: str = "",
) -> None:
    """Plot the recent data, the backtests of the two rows that decide, and the forecast."""
    n_steps = len(result.series)
    horizon = len(result.forecast)
    times = pd.RangeIndex(n_steps + horizon) if times is None else times
    x = times.to_numpy()
    start = max(0, n_steps - max(130, 4 * horizon))
    axes.plot(
        x[start:n_steps],
        result.series[start:, column],
        color=figures.DATA_COLOR,
        lw=1.2,
        label="data",
    )
    comparison = result.comparison
    for score in (comparison.best_classical, comparison.best_quantum):
        backtest = result.backtests[score.model][start - n_steps :, column]
        axes.plot(
            x[n_steps - len(backtest) : n_steps],
            backtest,
            color=figures.QUANTUM_COLOR if score.quantum else figures.CLASSICAL_COLOR,
            lw=1,
            ls=":" if score.quantum else "--",
            label=figures.escape_label(f"{comparison.format_label(score)}, 1 step ahead"),
        )
    last_value = result.series[-1, column]
    forecast, lower, upper = (
        np.append(last_value, values[:, column])
        for values in (result.forecast, result.lower, result.upper)
    )
    interval = f"{100 * result.level:g}% interval"
    label = f"{result.statistic} forecast of the {_describe_forecaster(result, column)}"
    is_quantum = np.reshape(result.forecaster.reservoir_weight_, -1)[column] > 0
    color = figures.QUANTUM_COLOR if is_quantum else figures.CLASSICAL_COLOR
    axes.plot(x[n_steps - 1 :], forecast, color=color, lw=2, label=label)
    if other := find_other_statistic(result, column):
        values = np.append(last_value, getattr(result, other)[:, column])
        axes.plot(x[n_steps - 1 :], values, color=color, lw=1.2, ls="-.", label=f"its {other}")
    axes.fill_between(x[n_steps - 1 :], lower, upper, color=color, alpha=0.2, lw=0, label=interval)
    if isinstance(times, pd.DatetimeIndex):
        locator = axes.xaxis.get_major_locator()
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, times.tz))  # type: ignore[no-untyped-call]
    axes.set(xlabel=figures.escape_label(times.name or "step"), ylabel=figures.escape_label(name))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize=9)
