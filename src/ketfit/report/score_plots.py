"""The plots of scores that reports share: by model, against shots, and over a grid."""

import math
import textwrap
from collections.abc import Mapping
from numbers import Real

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import LogNorm, Normalize
lazy from matplotlib.figure import Figure

from ketfit.evaluation.comparison import Comparison
from ketfit.evaluation.scores import Score, format_number
lazy from ketfit.report import figures

# For each quantum row by name, the held-out score at each number of shots.
type ShotCurves = Mapping[str, Mapping[int, float]]

_TITLE_CHARACTERS_PER_INCH = 12
# A logarithmic axis keeps the best scores apart if the worst is this many times larger.
_MAX_LINEAR_RATIO = 20

_MAX_TICKS = 12
_MAX_ANNOTATED_SIDE = 6


def add_verdict_title(figure: Figure, comparison: Comparison) -> None:
    """Write the verdict and the ablation above the figure. They need about 0.7 inches."""
    width = int(_TITLE_CHARACTERS_PER_INCH * figure.get_figwidth())
    lines = [textwrap.fill(figures.escape_label(line), width) for line in comparison.verdict_lines]
    figure.suptitle("\n".join(lines), x=0.01, ha="left", fontsize=10)


def plot_scores(axes: Axes, comparison: Comparison) -> None:
    """Plot each model's score with its standard error, the best on top. Ideal rows are hollow."""
    ranking = comparison.ranking[::-1]
    for row, score in enumerate(ranking):
        color = _get_color(score)
        face_color = "white" if score.ideal else color
        axes.errorbar(
            score.value, row, xerr=score.standard_error, fmt="o", color=color, mfc=face_color
        )
    labels = [
        figures.escape_label(f"{comparison.format_label(score)}: {format_number(score.value)}")
        for score in ranking
    ]
    axes.set_yticks(range(len(ranking)), labels, fontsize=9)
    axes.set_xscale(_select_scale([score.value for score in ranking]))
    axes.set_xlabel(_describe_metric(comparison))
    axes.grid(axis="y", alpha=0.3)


def plot_shot_curves(axes: Axes, comparison: Comparison, curves: ShotCurves) -> None:
    """Plot the score against shots, between the ideal limit and the best baseline."""
    values: list[float] = []
    for (name, curve), marker in zip(curves.items(), "osD^", strict=False):
        label = figures.escape_label(name)
        axes.plot(
            list(curve),
            list(curve.values()),
            marker=marker,
            color=figures.QUANTUM_COLOR,
            label=label,
        )
        values += curve.values()
    ideal_scores = [score for score in comparison.ranking if score.ideal]
    for score in [*ideal_scores[:1], comparison.best_classical]:
        label = figures.escape_label(comparison.format_label(score))
        axes.axhline(score.value, color=_get_color(score), ls="--", lw=1, label=label)
        values.append(score.value)
    axes.set(xscale="log", yscale=_select_scale(values), xlabel="shots", ylabel=comparison.metric)
    axes.legend(fontsize=8)


def _get_color(score: Score) -> str:
    return figures.QUANTUM_COLOR if score.quantum else figures.CLASSICAL_COLOR


def _select_scale(values: list[float]) -> str:
    finite = [value for value in values if math.isfinite(value)] or [0.0]
    return "log" if 0 < _MAX_LINEAR_RATIO * min(finite) < max(finite) else "linear"


def _describe_metric(comparison: Comparison) -> str:
    direction = "lower" if comparison.lower_is_better else "higher"
    return f"held-out {comparison.metric} ({direction} is better)"


def plot_heat_map(
    axes: Axes,
    table: pd.DataFrame,
    x: str,
    y: str,
    *,
    value: str,
    label: str,
    lower_is_better: bool = False,
    limits: tuple[float, float] | None = None,
) -> None:
    """Plot the column ``value``, with a cell for each pair of values in ``x`` and ``y``.

    Better values are brighter, and missing or infinite ones are blank. The colors span ``limits``,
    or all values, and are logarithmic if that is more than a decade.
    """
    x_values, y_values = (_list_axis_values(table[name]) for name in (x, y))
    cells = np.full((len(y_values), len(x_values)), np.nan)
    for x_value, y_value, number in zip(table[x], table[y], table[value], strict=True):
        if math.isfinite(number):
            cells[y_values.index(y_value), x_values.index(x_value)] = number
    if np.isnan(cells).all():
        axes.set_axis_off()
        return
    low, high = limits or (np.nanmin(cells), np.nanmax(cells))
    norm = (LogNorm if 0 < 10 * low < high else Normalize)(low, high)
    colors = "viridis_r" if lower_is_better else "viridis"
    image = axes.imshow(cells, colors, norm, aspect="auto", origin="lower")
    axes.figure.colorbar(
        image, ax=axes, label=figures.escape_label(label), extend="both" if limits else "neither"
    )
    for axis, name, values in [(axes.xaxis, x, x_values), (axes.yaxis, y, y_values)]:
        stride = math.ceil(len(values) / _MAX_TICKS)
        texts = [
            figures.escape_label(f"{v:.3g}" if isinstance(v, float) else v)
            for v in values[::stride]
        ]
        axis.set_ticks(range(0, len(values), stride), texts, fontsize=8)
        axis.set_label_text(figures.escape_label(name))
    if max(cells.shape) <= _MAX_ANNOTATED_SIDE:
        for row, column in np.argwhere(~np.isnan(cells)):
            number = cells[row, column]
            color = "black" if (norm(number) > 0.5) != lower_is_better else "white"
            axes.text(column, row, f"{number:.3g}", ha="center", va="center", color=color, size=8)


def _list_axis_values(column: pd.Series) -> list[object]:
    """Return the numbers in increasing order, and then any other values in their own order."""
    values = list(dict.fromkeys(column))
    return sorted(values, key=lambda value: float(value) if isinstance(value, Real) else math.inf)
