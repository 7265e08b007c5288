"""A study's scores against each swept parameter, with their standard deviation over seeds."""

from collections.abc import Sequence
from itertools import cycle
from numbers import Real

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ketfit.report.figures import CLASSICAL_COLOR, QUANTUM_COLOR, escape_label
from ketfit.report.score_plots import add_verdict_title, plot_heat_map
from ketfit.studies import StudyResult

_MAX_PANELS = 6
_MAX_PROBLEMS = 4
_MAX_HEAT_MAPS = 2
_MAX_LINES = 8
_MAX_TICKS = 12
_BASELINE_LINE_STYLES = ("--", ":")


def plot_study(figure: Figure, result: StudyResult) -> None:
    """Resize ``figure``, and plot one panel per swept parameter and one row per problem.

    A grid of two parameters also gets a heat map of each quantum model that depends on both.
    """
    study = result.study
    summary = result.summary
    task = study.task
    varied_names = [name for name in study.swept if summary[name].nunique() > 1]
    problem_names = [name for name in varied_names if name in task.problem_parameters]
    names = [name for name in varied_names if name not in problem_names]
    if not names:
        names = problem_names[:1] or ["setting"]
        problem_names = problem_names[1:]
    groups = list(summary.groupby(problem_names, sort=False)) if problem_names else [((), summary)]
    plotted_names = names[:_MAX_PANELS]
    is_planar = len(names) == 2 and all(study.tables[name] == "grid" for name in names)
    mapped_models = _list_mapped_models(summary, names) if is_planar else []
    n_columns = len(plotted_names) + len(mapped_models)
    n_rows = min(len(groups), _MAX_PROBLEMS)
    figure.set_size_inches(max(8, 4.6 * n_columns), 1 + 4.6 * n_rows)
    panels = figure.subplots(n_rows, n_columns, squeeze=False)
    direction = "lower" if task.lower_is_better else "higher"
    for panel_row, (problem_values, rows) in zip(panels, groups, strict=False):
        for axes in panel_row[1 : len(plotted_names)]:
            axes.sharey(panel_row[0])
        for axes, name in zip(panel_row, plotted_names, strict=False):
            others = [other for other in names if other != name]
            plot_parameter(axes, rows, name, others, task.lower_is_better)
            axes.set_title(_format_values(problem_names, problem_values), fontsize=10)
        label = f"{task.metric} ({direction} is better)"
        panel_row[0].set_ylabel(label)
        for axes, model in zip(panel_row[len(plotted_names) :], mapped_models, strict=True):
            means = rows[rows["model"] == model]
            plot_heat_map(
                axes, means, *names, value="mean", label=label, lower_is_better=task.lower_is_better
            )
            axes.set_title(escape_label(model), fontsize=10)
    title = f"Mean and standard deviation over {len(study.seeds)} seed(s)"
    if n_columns < len(names) or n_rows < len(groups):
        title += f" (the first {n_rows * n_columns} of {len(groups) * len(names)} panels)"
    figure.supxlabel(title if len(summary) else "Every run failed", fontsize=10)
    if len(result.choices) == 1:
        add_verdict_title(figure, result.choices[0].comparison)


def _list_mapped_models(summary: pd.DataFrame, names: list[str]) -> list[str]:
    counts = summary[summary["quantum"]].groupby("model", sort=False)[names].nunique()
    return list(counts.index[(counts > 1).all(axis=1)])[:_MAX_HEAT_MAPS]


def plot_parameter(
    axes: Axes, summary: pd.DataFrame, name: str, others: Sequence[str], lower_is_better: bool
) -> None:
    """Plot a ``StudyResult.summary`` against ``name``, with a line for each value of ``others``."""
    summary = summary[np.isfinite(summary["mean"])]
    if summary.empty:
        return
    summary = summary.assign(
        x=_set_up_x_axis(axes, summary[name]), loss=summary["mean"] * (1 if lower_is_better else -1)
    ).sort_values("x", kind="stable")
    _plot_quantum_models(axes, summary[summary["quantum"]].sort_index(), others)
    _plot_baselines(axes, summary[~summary["quantum"]], summary["setting"].nunique() > 1)
    if 0 < 10 * summary["mean"].min() < summary["mean"].max():
        axes.set_yscale("log")
    axes.set_xlabel(escape_label(name))
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), fontsize=8, handlelength=3)


def _plot_quantum_models(axes: Axes, summary: pd.DataFrame, others: Sequence[str]) -> None:
    keys = ["model", *others] if summary["model"].nunique() > 1 else list(others)
    groups = list(summary.groupby(keys, sort=False)) if keys else []
    connect_points = len(groups) <= _MAX_LINES and len(groups) < len(summary)
    if not connect_points or not keys:
        keys = ["model"]
        groups = list(summary.groupby(keys, sort=False))
    gradient = colormaps["winter"](np.linspace(0, 0.9, len(groups)))
    colors = gradient if len(groups) > 1 else [QUANTUM_COLOR]
    for (values, group), color, marker in zip(groups, colors, cycle("osD^v"), strict=False):
        rows = group.sort_values("x")
        axes.errorbar(
            rows["x"],
            rows["mean"],
            rows["std"].fillna(0),
            fmt=f"{marker}-" if connect_points else marker,
            color=color,
            capsize=2,
            markersize=4,
            label=_format_values(keys, values),
        )


def _plot_baselines(axes: Axes, summary: pd.DataFrame, has_several_settings: bool) -> None:
    best_models = summary.groupby("model")["loss"].min().nsmallest(len(_BASELINE_LINE_STYLES)).index
    for model, line_style in zip(best_models, _BASELINE_LINE_STYLES, strict=False):
        rows = summary[summary["model"] == model]
        if "features" in rows and rows["features"].notna().all():
            # An echo state network shares only its size with the quantum setting.
            best_by_size = rows.sort_values("loss").drop_duplicates("features")
            rows = rows[["x", "features"]].merge(best_by_size.drop(columns="x"), on="features")
        best = rows.sort_values("loss").drop_duplicates("x").sort_values("x")
        label = escape_label(f"{model}, at its best" if has_several_settings else model)
        axes.plot(
            best["x"], best["mean"], line_style, marker=".", color=CLASSICAL_COLOR, label=label
        )
        low, high = (best["mean"] + sign * best["std"].fillna(0) for sign in (-1, 1))
        axes.fill_between(best["x"], low, high, color=CLASSICAL_COLOR, alpha=0.15, linewidth=0)


def _format_values(names: Sequence[str], values: Sequence[object]) -> str:
    items = (
        str(value) if name == "model" else f"{name} = {value}"
        for name, value in zip(names, values, strict=True)
    )
    return escape_label(", ".join(items))


def _set_up_x_axis(axes: Axes, values: pd.Series) -> pd.Series:
    """Set the ticks and the scale, and return each value's coordinate.

    Numbers are their own coordinates, on a log scale if they span a decade. Other values are
    evenly spaced.
    """
    unique_values = list(values.unique())
    labels = [escape_label(f"{v:g}" if isinstance(v, float) else v) for v in unique_values]
    if not all(isinstance(value, Real) and not isinstance(value, bool) for value in unique_values):
        axes.set_xticks(range(len(unique_values)), labels)
        return values.map({value: index for index, value in enumerate(unique_values)}).astype(float)
    if 0 < 10 * min(unique_values) < max(unique_values):
        axes.set_xscale("log")
    if len(unique_values) <= _MAX_TICKS:
        axes.set_xticks(unique_values, labels)
        axes.set_xticks([], minor=True)
    return values.astype(float)
