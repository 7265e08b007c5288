"""The forecasts of a saved panel, after the new rows of a file."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.estimator import PredictionRequest
from ketfit.files.datasets.panel import PanelReading, PanelTable, read_later_panel
from ketfit.files.models.archive import SavedModel
from ketfit.files.tables.file_format import FileFormat
from ketfit.report.panel import build_panel_frame
from ketfit.reservoir import PanelForecaster
from ketfit.reservoir.inputs.covariates import Covariate
from ketfit.reservoir.panels.execution import describe_ids

TAIL_STEPS = 50


def extract_panel_tails(model: PanelForecaster, panel: PanelTable) -> FloatArray:
    """Return each series' last observed steps, by which a revised file is recognized."""
    tails = np.full((len(model.ids_), TAIL_STEPS), np.nan)
    for index, rows, steps in _locate_rows(model, panel):
        tail_mask = (steps >= -TAIL_STEPS) & (steps < 0)
        tails[index, steps[tail_mask]] = rows[panel.layout.target_column].to_numpy()[tail_mask]
    return tails


def predict_panel(
    saved: SavedModel,
    file: Path | None,
    file_format: FileFormat,
    horizon: int | None,
    n_new_rows: int | None,
    statistic: str | None,
) -> tuple[pd.DataFrame, list[str]]:
    model, context = saved
    assert isinstance(model, PanelForecaster)
    layout = model._get_format()
    request = PredictionRequest(
        horizon=horizon or context.get("horizon", 1), level=context.get("level", 0.9)
    )
    notes = []
    if file is None and layout.exog_columns:
        raise ValueError(
            "The model needs its covariates at the steps to forecast. Give a FILE with a row for "
            f"each series and future step, in which {layout.target_column!r} is empty."
        )
    if file is not None:
        reading = context["panel"]["reading"] if "panel" in context else _infer_reading(model)
        panel = read_later_panel(file, layout, reading, _spell_ids(model), file_format)
        new_rows, future_rows = _select_rows(model, panel, context.get("panel", {}), n_new_rows)
        request = replace(
            request, panel=new_rows, exog=future_rows if layout.exog_columns else None
        )
        n_series = len(new_rows.drop_duplicates(layout.id_columns))
        notes = [
            *panel.table.notes,
            f"{len(new_rows):,} new row(s) of {n_series:,} series follow those that the model was "
            "fitted on.",
        ]
    frame = pd.DataFrame(model.predict_columns(request))
    saved_statistic = context.get("panel", {}).get("statistic", "median")
    return build_panel_frame(frame, statistic or saved_statistic), notes


def _infer_reading(model: PanelForecaster) -> PanelReading:
    """Describe the columns of a panel that was saved from Python."""
    covariates = [Covariate(name=name, levels=None) for name in model._get_format().exog_columns]
    fitted = [c for member in model.forecasters_.values() for c in member.covariates_]
    if len(fitted) != len(covariates) * len(model.forecasters_) or any(c["levels"] for c in fitted):
        raise ValueError(
            "A file can supply only numeric exog_columns to a panel that was saved from Python. "
            "Call its forecast_frame, or save one with ketfit forecast --id."
        )
    has_times = model.time_column is not None
    return PanelReading(
        date_column=model.time_column, has_times=has_times, is_utc=False, covariates=covariates
    )


def _spell_ids(model: PanelForecaster) -> list[tuple[str, ...]]:
    """A file's ids are text, and those of a panel from Python may be numbers."""
    return [tuple(map(str, key if isinstance(key, tuple) else [key])) for key in model.ids_]


def _locate_rows(
    model: PanelForecaster, panel: PanelTable
) -> Iterator[tuple[int, pd.DataFrame, IntArray]]:
    """Yield each known series' position in ``ids_``, its rows, and their steps from its end."""
    indices = {labels: index for index, labels in enumerate(_spell_ids(model))}
    for labels, rows in panel.frame.groupby(list(panel.layout.id_columns), sort=False):
        if (index := indices.get(labels)) is not None:
            times = pd.Index(rows[panel.layout.time_column])
            yield index, rows, model._locate_times(model.ids_[index], times)


def _select_rows(
    model: PanelForecaster, panel: PanelTable, context: dict[str, Any], n_new_rows: int | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows that the model has not seen: those up to each last value, and later ones."""
    layout = panel.layout
    frame = panel.frame.astype(dict.fromkeys(layout.id_columns, object))
    has_times = panel.reading["has_times"]
    if has_times and n_new_rows is not None:
        raise ValueError("A panel's new rows are recognized by their times. Omit --new-rows.")
    if not has_times and n_new_rows is None:
        raise ValueError(
            f"{panel.table.source} has no times. Say how many of each series' last values are new "
            "with --new-rows."
        )
    future_mask = panel.find_future_rows().sort_index().reindex(range(len(panel.table.frame)))
    new_mask = np.ones(len(future_mask), bool)
    ids = np.empty((len(new_mask), len(layout.id_columns)), object)
    ids[frame.index] = frame[list(layout.id_columns)].to_numpy()
    shifts = np.zeros(len(new_mask), np.int64)
    for index, rows, steps in _locate_rows(model, panel):
        key = model.ids_[index]
        if n_new_rows is not None:
            n_seen = len(rows) - int(future_mask[rows.index].sum()) - n_new_rows
            if n_seen < 0:
                raise ValueError(f"{describe_ids([key])} has fewer values than --new-rows.")
            shifts[rows.index] = np.arange(len(rows)) - n_seen - steps
            steps = steps + shifts[rows.index]
        elif "tails" in context:
            _reject_revisions(panel, rows, steps, context["tails"][index])
        new_mask[rows.index] = steps >= 0
        ids[rows.index] = np.array(key if isinstance(key, tuple) else [key], object)
    frame[list(layout.id_columns)] = ids[frame.index]
    if n_new_rows is not None:
        frame[layout.time_column] += shifts[frame.index]
    saved = model._get_format()  # whose names may differ from the file's in letter case
    names = dict(zip(layout.id_columns, saved.id_columns, strict=True))
    names[layout.target_column] = saved.target_column
    names[str(layout.time_column)] = saved.time_column or "(time)"
    frame = frame.rename(columns=names)
    frame = frame[new_mask[frame.index]]
    is_future = future_mask[frame.index].to_numpy(bool)
    return frame[~is_future], frame[is_future]


def _reject_revisions(
    panel: PanelTable, rows: pd.DataFrame, steps: IntArray, tail: FloatArray
) -> None:
    values = rows[panel.layout.target_column].to_numpy()
    is_stored = (steps >= -len(tail)) & (steps < 0) & ~pd.Index(steps).duplicated(keep=False)
    stored = np.where(is_stored, tail.take(steps, mode="wrap"), np.nan)
    revised_mask = np.abs(values - stored) > 1e-9 * np.abs(stored)
    if revised_mask.any():
        first = revised_mask.argmax()
        panel.table.reject_cell(
            panel.table.find_column(panel.layout.target_column),
            np.arange(len(panel.table.frame)) == rows.index[first],
            t"is in a revised row: the model was fitted on {stored[first]:g}. Fit it again on this "
            t"file, or give only the new rows.",
        )
