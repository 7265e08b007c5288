"""The result of reproducing a published experiment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
lazy from matplotlib.figure import Figure

from ketfit.report import terminal
lazy from ketfit.report.figures import create_figure

type PlotFunction = Callable[[Figure], None]


@dataclass(frozen=True)
class Reproduction:
    """The reproduced values beside the published ones. Empty cells are None or NaN."""

    title: str
    tables: Mapping[str, pd.DataFrame]
    plot: PlotFunction
    notes: Sequence[str] = ()
    figure_size: tuple[float, float] = (10, 4.5)

    def to_frame(self) -> pd.DataFrame:
        return pd.concat(self.tables, names=["table", None]).reset_index("table")

    def to_dict(self) -> dict[str, Any]:
        tables = {name: frame.to_dict("records") for name, frame in self.tables.items()}
        return {"title": self.title, "tables": tables, "notes": list(self.notes)}

    @property
    def quantum_model(self) -> None:
        return None

    def print(self) -> None:
        terminal.print_line(self.title, "bold")
        terminal.print_line("")
        for name, frame in self.tables.items():
            cells = frame.astype(object).where(frame.notna(), None)
            terminal.print_table(name, list(frame.columns), cells.itertuples(index=False))
        for note in self.notes:
            terminal.print_line(note)

    def save_plot(self, path: Path) -> None:
        with create_figure(path, *self.figure_size) as figure:
            self.plot(figure)
