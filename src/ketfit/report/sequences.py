"""A comparison of sequence models as a table, JSON and a plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ketfit._core.estimator import Estimator
from ketfit.markov import SequenceComparison
from ketfit.report import terminal
from ketfit.report.score_plots import add_verdict_title, plot_scores, plot_shot_curves
lazy from ketfit.report import figures

_MAX_PRINTED_SYMBOLS = 40


@dataclass(frozen=True)
class SequenceReport:
    result: SequenceComparison
    notes: Sequence[str]

    def to_frame(self) -> pd.DataFrame:
        frame = pd.DataFrame(self.result.comparison.to_dict()["scores"])
        return frame.rename(columns={"value": "bits_a_symbol"}).astype({"states": "Int64"})

    def to_dict(self) -> dict[str, Any]:
        comparison = self.result.comparison.to_dict()
        notes = [*self.notes, *comparison["notes"]]
        return comparison | {
            "notes": notes,
            "symbols": self.result.symbols,
            "equal_memory": self.result.equal_memory and self.result.equal_memory.to_dict(),
        }

    @property
    def quantum_model(self) -> Estimator | None:
        return None if self.result.comparison.contributes_nothing else self.result.models["quantum"]

    def print(self) -> None:
        symbols = self.result.symbols.tolist()
        listing = " ".join(f"{symbol!r:.30}" for symbol in symbols[:_MAX_PRINTED_SYMBOLS])
        ellipsis = " ..." if len(symbols) > _MAX_PRINTED_SYMBOLS else ""
        for line in [*self.notes, f"Symbols: {listing}{ellipsis}", ""]:
            terminal.print_line(line)
        terminal.print_comparison(self.result.comparison)
        if (equal_memory := self.result.equal_memory) is not None:
            terminal.print_line("")
            terminal.print_line(f"{equal_memory.title}. {equal_memory.verdict}")

    def save_plot(self, path: Path) -> None:
        comparison = self.result.comparison
        with figures.create_figure(path, 12, 4.8) as figure:
            add_verdict_title(figure, comparison)
            score_axes, shot_axes = figure.subplots(1, 2)
            plot_scores(score_axes, comparison)
            plot_shot_curves(shot_axes, comparison, self.result.compute_shot_curves())
