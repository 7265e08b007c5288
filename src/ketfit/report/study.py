"""A study's result as tables, JSON and a plot."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ketfit.report import terminal
from ketfit.studies import StudyResult
lazy from ketfit.report.figures import create_figure
lazy from ketfit.report.study_plots import plot_study

_MAX_SETTINGS = 40
_MAX_CHOICES = 10


@dataclass(frozen=True)
class StudyReport:
    result: StudyResult

    def to_frame(self) -> pd.DataFrame:
        return self.result.table

    def to_dict(self) -> dict[str, Any]:
        result = self.result
        choices = [
            choice.comparison.to_dict()
            | {key: getattr(choice, key) for key in ("problem", "chosen_on", "held_out", "verdict")}
            for choice in result.choices
        ]
        return {
            "task": result.study.task_name,
            "metric": result.study.task.metric,
            **{
                key: choices[0][key] if len(choices) == 1 else None
                for key in ("verdict", "outcome", "contribution")
            },
            "choices": choices,
            "summary": _convert_to_records(result.summary),
            "runs": _convert_to_records(result.table),
            "n_runs": len(result.records),
            "n_reused": result.n_reused,
            "n_failed": result.n_failed,
            "store": result.store and str(result.store),
            "notes": result.notes,
        }

    @property
    def quantum_model(self) -> None:
        return None

    def print(self) -> None:
        result = self.result
        if len(result.summary):
            self._print_settings()
        for choice in result.choices[:_MAX_CHOICES]:
            terminal.print_comparison(choice.comparison)
            terminal.print_line("")
        if len(result.choices) > _MAX_CHOICES:
            terminal.print_line(f"Use --json for all {len(result.choices):,} comparisons.")
        for note in result.notes:
            terminal.print_line(note)
        location = f" They are stored in {result.store}." if result.store else ""
        terminal.print_line(
            f"{len(result.records):,} runs: {result.n_reused:,} reused, "
            f"{result.n_failed:,} failed.{location}"
        )

    def _print_settings(self) -> None:
        """Print one row per setting, for the quantum models and the best baseline."""
        summary = self.result.summary
        study = self.result.study
        sign = 1 if study.task.lower_is_better else -1
        # A control, such as the classical memory, replaces the quantum model in its settings.
        models = list(
            dict.fromkeys(
                [
                    *summary.loc[summary["quantum"], "model"],
                    *summary.drop_duplicates("setting")["model"],
                ]
            )
        )
        baselines = summary[~summary["model"].isin(models)]
        best_baseline = (
            (sign * baselines["mean"]).fillna(math.inf).groupby(baselines["model"]).min().idxmin()
        )
        # If any baseline has per-setting parameters, it is the first one.
        models += dict.fromkeys([*baselines["model"].head(int(any(study.rivals))), best_baseline])
        cells = {
            (row.setting, row.model): terminal.format_value(row.mean)
            + (f" ± {terminal.format_value(row.std, 2)}" if pd.notna(row.std) else "")
            + (f" ({row.seeds} seeds)" if row.seeds < len(study.seeds) else "")
            for row in summary[["setting", "model", "mean", "std", "seeds"]].itertuples()
        }
        settings = summary.drop_duplicates("setting")
        title = f"{study.task.metric}: mean ± standard deviation over {len(study.seeds)} seed(s)"
        if len(settings) > _MAX_SETTINGS:
            title += f", for the best {_MAX_SETTINGS} of {len(settings):,} settings (see --output)"
            settings = settings.loc[(sign * settings["mean"]).nsmallest(_MAX_SETTINGS).index]
        columns = ["setting", *study.swept]
        rows = [
            [*row, *(cells.get((row[0], model)) for model in models)]
            for row in settings[columns].itertuples(index=False)
        ]
        terminal.print_table(title, [*columns, *models], rows, digits=6)
        if any(parameters != study.rivals[0] for parameters in study.rivals):
            terminal.print_line(
                "In each row the echo state network has different parameters (see --output)."
            )
            terminal.print_line("")

    def save_plot(self, path: Path) -> None:
        with create_figure(path) as figure:
            plot_study(figure, self.result)


def _convert_to_records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))
