"""A study's runs as tidy tables."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from ketfit.studies.execution.store import Record, decode_score, read_records
from ketfit.studies.selection import Choice, select_best_settings
from ketfit.studies.specification.settings import serialize_value
from ketfit.studies.specification.study import Study

_MAX_NOTES = 5


@dataclass(frozen=True, repr=False)
class StudyResult:
    """The record of each run of a study. ``n_reused`` of them were already in the store."""

    study: Study
    records: Sequence[Record]  # in the order of study.runs
    n_reused: int
    store: Path | None

    @property
    def n_failed(self) -> int:
        return sum(record["error"] is not None for record in self.records)

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each setting, seed and model. A failed run has one row, with its error."""
        study = self.study
        return _build_table(
            (
                {"setting": index // len(study.seeds) + 1} | _format_setting(record, study.swept),
                record,
            )
            for index, record in enumerate(self.records)
        )

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row for each setting and model, with statistics over the seeds that finished."""
        scored = self.table[self.table["error"].isna()]
        keys = ["setting", "model"]
        statistics = scored.groupby(keys, sort=False)["value"].agg(
            ["mean", "std", "min", "median", "max", "count"]
        )
        sizes = ["features"] if "features" in scored else []
        settings = scored.drop_duplicates(keys)[
            ["setting", *self.study.swept, "model", "quantum", *sizes]
        ]
        return settings.join(statistics.rename(columns={"count": "seeds"}), on=keys).reset_index(
            drop=True
        )

    @cached_property
    def choices(self) -> list[Choice]:
        """One choice, or one for each swept value of a problem parameter, such as order."""
        names = [name for name in self.study.swept if name in self.study.task.problem_parameters]
        entries = [(row, record) for record in self.records for row in record["scores"]]
        scored = self.table[self.table["error"].isna()].assign(
            score=[decode_score(row) for row, _ in entries],
            criteria=[record["criteria"] for _, record in entries],
        )
        groups = scored.groupby(names, sort=False) if names else [((), scored)]
        choices = (
            select_best_settings(self.study, dict(zip(names, key, strict=True)), rows)
            for key, rows in groups
        )
        return list(filter(None, choices))

    @cached_property
    def notes(self) -> list[str]:
        """The reader's notes, and the most frequent failures and warnings with their counts."""
        notes = list(self.study.notes)
        errors = [record["error"] for record in self.records if record["error"]]
        warnings = [text for record in self.records for text in record["warnings"]]
        for verb, counts in [("failed", Counter(errors)), ("warned", Counter(warnings))]:
            notes += [f"{n:,} run(s) {verb}: {text}" for text, n in counts.most_common(_MAX_NOTES)]
            if len(counts) > _MAX_NOTES:
                notes.append(f"Runs {verb} in {len(counts) - _MAX_NOTES:,} more ways.")
        if errors:
            notes.append("A setting with a failed run is never chosen. Resuming retries it.")
        return notes

    def __repr__(self) -> str:
        counts = f"{len(self.records):,} runs of {self.study.task_name}, {self.n_failed:,} failed"
        return (
            " ".join([f"<StudyResult: {counts}.", *(choice.verdict for choice in self.choices[:3])])
            + ">"
        )

    def _repr_html_(self) -> str | None:
        return "".join(choice.comparison._repr_html_() for choice in self.choices) or None


def read_runs(store: str | os.PathLike[str]) -> pd.DataFrame:
    """Return every run in a store as one tidy table, from any study or release of ketfit."""
    records = read_records(Path(store))
    names = list(dict.fromkeys(name for record in records for name in record["setting"]))
    return _build_table(
        (
            {key: record[key] for key in ("ketfit", "task", "data", "metric")}
            | _format_setting(record, names),
            record,
        )
        for record in records
    )


def _format_setting(record: Record, names: Sequence[str]) -> dict[str, object]:
    """Return a setting as a study file spells it, so that None differs from a missing cell."""
    setting = record["setting"]
    return {name: _format_value(setting[name]) for name in names if name in setting}


def _format_value(value: object) -> object:
    if value is None:
        return "none"
    return serialize_value(value) if isinstance(value, list) else value


def _build_table(runs: Iterable[tuple[dict[str, object], Record]]) -> pd.DataFrame:
    """Return one row per score of each (leading cells, record) pair."""
    rows = []
    errors = []
    leading_cells: dict[str, object] = {}
    for cells, record in runs:
        leading_cells |= cells
        run_cells = cells | {"seed": record["seed"]}
        run_rows = [
            {
                **score.details,
                **run_cells,
                "model": score.model,
                "quantum": score.quantum,
                "value": score.value,
            }
            for score in map(decode_score, record["scores"])
        ] or [run_cells | {"value": math.nan}]
        rows += run_rows
        errors += [record["error"]] * len(run_rows)
    leading_columns = [*leading_cells, "seed", "model", "quantum", "value"]
    columns = dict.fromkeys([*leading_columns, *(name for row in rows for name in row)])
    frame = pd.DataFrame(rows, columns=list(columns))
    return frame.astype({"quantum": "boolean"}).assign(error=pd.Series(errors, dtype=object))
