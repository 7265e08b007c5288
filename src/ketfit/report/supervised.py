"""Held-out scores of regression or classification as a table, JSON and a plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from ketfit._core.arrays import IntArray
from ketfit._core.estimator import Estimator
from ketfit.evaluation.supervised.run import SupervisedComparison
from ketfit.report import score_plots, terminal
lazy from ketfit.report import figures

_MAX_POINTS = 3000
_MAX_CLASSES = 15


@dataclass(frozen=True)
class SupervisedReport:
    result: SupervisedComparison
    target: str
    features: Sequence[str]
    row_numbers: IntArray  # in the file, of all the rows that were used
    notes: Sequence[str]

    def to_frame(self) -> pd.DataFrame:
        """Return each held-out row, with its true value and every model's prediction."""
        holdout = self.result.holdout
        columns = {"row": self.row_numbers[holdout.test], "actual": holdout.y[holdout.test]}
        return pd.DataFrame(columns | dict(self.result.predictions))

    def to_dict(self) -> dict[str, Any]:
        holdout = self.result.holdout
        comparison = self.result.comparison.to_dict()
        return comparison | {
            "notes": [*self.notes, *comparison["notes"]],
            "task": holdout.task,
            "target": self.target,
            "features": list(self.features),
            "n_train": len(holdout.train),
            "n_test": len(holdout.test),
        }

    @property
    def quantum_model(self) -> Estimator | None:
        return None if self.result.comparison.contributes_nothing else self.result.model

    def print(self) -> None:
        for note in self.notes:
            terminal.print_line(note)
        terminal.print_line(f"Predicting {self.target} from {len(self.features):,} feature(s).")
        terminal.print_comparison(self.result.comparison)

    def save_plot(self, path: Path) -> None:
        comparison = self.result.comparison
        curves = self.result.compute_shot_curves()
        plot_details = plot_predictions if self.result.holdout.is_regression else plot_confusion
        with figures.create_figure(path, width=15 if curves else 11, height=5.2) as figure:
            score_plots.add_verdict_title(figure, comparison)
            axes = figure.subplots(1, 3 if curves else 2)
            plot_scores(axes[0], self.result)
            plot_details(axes[1], self.result, self.target)
            if curves:
                score_plots.plot_shot_curves(axes[2], comparison, curves)


def plot_scores(axes: Axes, result: SupervisedComparison) -> None:
    """Plot each model's held-out score, with its standard error."""
    score_plots.plot_scores(axes, result.comparison)


def plot_predictions(axes: Axes, result: SupervisedComparison, target: str = "y") -> None:
    """Plot the first split's predictions by the verdict's quantum row, against the true values."""
    holdout = result.holdout
    model = result.comparison.best_quantum.model
    subsample = slice(None, None, -(-len(holdout.test) // _MAX_POINTS))
    actual = holdout.y[holdout.test][subsample]
    axes.scatter(
        actual,
        result.predictions[model][subsample],
        s=10,
        color=figures.QUANTUM_COLOR,
        alpha=0.5,
        lw=0,
    )
    axes.axline((actual[0], actual[0]), slope=1, color=figures.DATA_COLOR, lw=0.8)
    axes.set(
        xlabel=f"actual {figures.escape_label(target)}",
        ylabel="predicted",
        title=_format_title(result),
    )


def plot_confusion(axes: Axes, result: SupervisedComparison, target: str = "y") -> None:
    """Plot the confusion matrix of the same row and split, for the most frequent classes."""
    holdout = result.holdout
    model = result.comparison.best_quantum.model
    classes = pd.Series(holdout.y).value_counts().index[:_MAX_CLASSES].sort_values()
    table = pd.crosstab(holdout.y[holdout.test], result.predictions[model])
    counts = table.reindex(index=classes, columns=classes, fill_value=0).to_numpy()
    axes.imshow(counts, cmap="Blues", vmin=0, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        color = "white" if count > counts.max() / 2 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=color, fontsize=8)
    names = [figures.escape_label(str(name)[:24]) for name in classes]
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(
        xlabel="predicted",
        ylabel=f"actual {figures.escape_label(target)}",
        title=_format_title(result),
    )


def _format_title(result: SupervisedComparison) -> str:
    score = result.comparison.best_quantum
    return (
        score.model
        if score.n_repeats == 1
        else f"{score.model}\nfirst of {score.n_repeats} repeats"
    )
