"""A panel's forecasts and its backtest as a table, JSON and a plot."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.dates import ConciseDateFormatter

from ketfit.report import score_plots, terminal
lazy from ketfit.report import figures
lazy from ketfit.reservoir import PanelComparison
lazy from ketfit.reservoir.backtesting.quantum_rows import uses_reservoir

_PLOT_COLUMNS = 3
_MAX_PLOTTED_SERIES = 6
_MIN_PLOTTED_STEPS = 60
_N_STATISTICS = 4


def build_panel_frame(forecasts: pd.DataFrame, statistic: str) -> pd.DataFrame:
    """Return the ids and times of ``forecast_frame``, and then the columns of one series' table."""
    values = forecasts.iloc[:, -_N_STATISTICS:].assign(statistic=statistic)
    values["forecast"] = values[statistic]
    columns = ["forecast", "lower", "upper", "median", "mean", "statistic"]
    return pd.concat([forecasts.iloc[:, :-_N_STATISTICS], values[columns]], axis=1)


@dataclass(frozen=True)
class PanelReport:
    result: PanelComparison
    notes: Sequence[str]
    covariates: Sequence[str] = ()

    @property
    def quantum_model(self) -> None:
        """No cost is stated, because each series has its own circuits."""

    def to_frame(self) -> pd.DataFrame:
        return build_panel_frame(self.result.forecasts, self.result.statistic)

    def to_dict(self) -> dict[str, Any]:
        result = self.result
        comparison = result.comparison.to_dict()
        layout = result.forecaster._get_format()
        scores = dict(
            zip(result.series_scores.index, result.series_scores.to_dict("records"), strict=True)
        )
        series: list[dict[str, Any]] = []
        for key in result.forecaster.ids_:
            times, values = self._get_forecast(len(series))
            member = result.forecaster.forecasters_.get(key)
            series.append(
                {
                    "id": key,
                    "times": times.astype(str) if times.dtype.kind == "M" else times,
                    "forecast": values[result.statistic],
                    **dict(values.items()),
                    "model": self._describe_model(key),
                    "seasons": [] if member is None else member.seasons_,
                    "reservoir_weight": 0.0 if member is None else member.reservoir_weight_,
                    "scores": scores.get(key),
                }
            )
        return comparison | {
            "notes": [*self.notes, *comparison["notes"]],
            "columns": [layout.target_column],
            "id_columns": list(layout.id_columns),
            "covariates": list(self.covariates),
            "statistic": result.statistic,
            "level": result.level,
            "series": series,
        }

    def print(self) -> None:
        result = self.result
        for note in self.notes:
            terminal.print_line(note)
        terminal.print_comparison(result.comparison)
        terminal.print_line("")
        if self.covariates:
            terminal.print_line(f"Covariates: {', '.join(self.covariates)}.")
        terminal.print_frame(
            f"The {result.statistic} forecast of {result.forecaster.target_column} in "
            f"{len(result.series):,} series, with a {100 * result.level:g}% interval",
            self.to_frame().iloc[:, :-3],
        )

    def save_plot(self, path: Path) -> None:
        n_plotted = min(len(self.result.series), _MAX_PLOTTED_SERIES)
        n_columns = min(n_plotted, _PLOT_COLUMNS)
        n_rows = -(-n_plotted // n_columns)
        heights = [0.3 + 2.2 * n_rows, 3.4]
        with figures.create_figure(path, width=10, height=0.9 + sum(heights)) as figure:
            score_plots.add_verdict_title(figure, self.result.comparison)
            top, bottom = figure.subfigures(2, squeeze=False, height_ratios=heights).flat
            top.suptitle(
                f"The {self.result.statistic} forecast and {100 * self.result.level:g}% interval "
                f"of the first {n_plotted} of {len(self.result.series):,} series",
                fontsize=10,
            )
            for index in range(n_plotted):
                self._plot_series(top.add_subplot(n_rows, n_columns, index + 1), index)
            left, right = bottom.subplots(1, 2)
            score_plots.plot_scores(left, self.result.comparison)
            self._plot_paired_scores(right)

    def _get_forecast(self, index: int) -> tuple[pd.Index, pd.DataFrame]:
        """Return the times and the statistics of the series at ``index``."""
        horizon = len(self.result.forecasts) // len(self.result.series)
        rows = self.result.forecasts.iloc[index * horizon : (index + 1) * horizon]
        return pd.Index(rows.iloc[:, -_N_STATISTICS - 1]), rows.iloc[:, -_N_STATISTICS:]

    def _describe_model(self, key: Hashable) -> str:
        member = self.result.forecaster.forecasters_.get(key)
        if member is None:
            return "naive"
        if not uses_reservoir(member):
            return "linear"
        return "circuit" if member.train else "exact"

    def _plot_series(self, axes: Axes, index: int) -> None:
        key = self.result.forecaster.ids_[index]
        times, values = self._get_forecast(index)
        history = self.result.series[key].iloc[-max(_MIN_PLOTTED_STEPS, 4 * len(times)) :]
        axes.plot(history.index, history.to_numpy(), color=figures.DATA_COLOR, lw=1.2)
        x = np.append(history.index[-1:], times)
        forecast, lower, upper = (
            np.append(history.iloc[-1], values[name])
            for name in (self.result.statistic, "lower", "upper")
        )
        model = self._describe_model(key)
        color = figures.CLASSICAL_COLOR if model in ("naive", "linear") else figures.QUANTUM_COLOR
        axes.plot(x, forecast, color=color, lw=2)
        axes.fill_between(x, lower, upper, color=color, alpha=0.2, lw=0)
        axes.tick_params(labelsize=8)
        if isinstance(times, pd.DatetimeIndex):
            axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
        label = ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)
        axes.set_title(figures.escape_label(f"{label:.30} ({model})"), fontsize=9)

    def _plot_paired_scores(self, axes: Axes) -> None:
        """A series below the diagonal is one on which the quantum row has the smaller error."""
        comparison = self.result.comparison
        names = [comparison.best_classical.model, comparison.best_quantum.model]
        errors = self.result.series_scores[names].to_numpy()
        axes.scatter(errors[:, 0], errors[:, 1], s=14, color=figures.QUANTUM_COLOR, alpha=0.6)
        axes.axline((0, 0), slope=1, color=figures.DATA_COLOR, lw=1, ls=":")
        x_label, y_label = map(figures.escape_label, names)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.set_title(f"{comparison.metric} of each series", fontsize=9)
