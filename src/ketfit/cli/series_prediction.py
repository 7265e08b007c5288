"""A saved forecaster's forecast after the steps of a file."""

from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from ketfit._core.estimator import PredictionRequest
from ketfit.files.datasets.continuation import read_continuation
from ketfit.files.datasets.covariates import read_covariates
from ketfit.files.datasets.time_columns import find_time_columns, read_times
from ketfit.files.models.archive import SavedModel
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.reader import read_table
from ketfit.files.tables.table import Table
from ketfit.report.forecast import build_forecast_frame
from ketfit.reservoir.estimators.forecaster import DEFAULT_LEVEL, ReservoirForecaster
from ketfit.reservoir.inputs.covariates import describe_covariates
from ketfit.reservoir.inputs.timeline import Timeline


def predict_series(
    saved: SavedModel,
    file: Path | None,
    file_format: FileFormat,
    horizon: int | None,
    n_new_rows: int | None,
    statistic: str | None,
) -> tuple[pd.DataFrame, list[str]]:
    """Return the output table, and notes on how the file was read."""
    context = saved.context
    model = copy(cast(ReservoirForecaster, saved.model))
    names = list(context.get("columns", getattr(model, "feature_names_in_", [])))
    command_context = context if "tail" in context else {}
    covariates = command_context.get("exog", model.covariates_)
    if covariates and file is None:
        raise ValueError(
            f"The model was fitted with {describe_covariates(covariates)}, so it needs a FILE "
            "with their values at the steps to forecast: ketfit predict MODEL FILE."
        )
    if not covariates:
        horizon = horizon or context.get("horizon", 1)
    request = PredictionRequest(
        level=context.get("level", DEFAULT_LEVEL),
        statistic=statistic or command_context.get("statistic", "median"),
    )
    notes = []
    if command_context:
        series, new_values, exog = read_continuation(
            context["tail"], names, file, file_format, n_new_rows, covariates, horizon
        )
        request = replace(request, rows=new_values, horizon=horizon or 1)
        if exog is not None:
            request = replace(request, exog=exog.features, horizon=exog.horizon)
        n_steps = len(series.values)
        times = series.get_times(n_steps, n_steps + request.horizon).rename(series.time_name)
        n_new_steps = len(new_values)
        notes = series.notes
    else:  # saved from Python
        n_new_steps = 0
        future = None
        if file is not None:
            table = read_table(file, file_format, names)
            n_new_steps, future = _observe_table(model, table, names)
            notes = table.notes
        horizon = horizon or max(1, 0 if future is None else len(future))
        request = replace(
            request, horizon=horizon, exog=None if future is None else future[:horizon]
        )
        times = pd.RangeIndex(1, horizon + 1, name="steps ahead")
        if timeline := _get_dated_timeline(model):
            labels = timeline.list_future_labels(horizon).rename(timeline.name or "time")
            times = labels.astype(str) if timeline.period else labels
    if file is not None:
        notes.append(f"{n_new_steps:,} new step(s) follow those that the model was fitted on.")
    names = names or [str(index + 1) for index in range(model.n_features_in_)]
    columns = model.predict_columns(request)
    return build_forecast_frame(times, names, columns, request.statistic), notes


def _get_dated_timeline(model: ReservoirForecaster) -> Timeline | None:
    timeline = None if model.timeline_ is None else Timeline.from_record(model.timeline_)
    return timeline if timeline and timeline.is_dated else None


def _observe_table(
    model: ReservoirForecaster, table: Table, names: list[str]
) -> tuple[int, pd.DataFrame | None]:
    """Update ``model`` with the new rows. Return their number, and the covariates after them."""
    exog = pd.DataFrame(dict(read_covariates(table, model.covariates_)), range(len(table.frame)))
    columns = [table.find_column(name) for name in names]
    excluded = [table.find_column(name) for name in exog]
    timeline = _get_dated_timeline(model)
    if timeline and (time_columns := find_time_columns(table, None, [*columns, *excluded])):
        local = read_times(table, time_columns)
        if isinstance(local.times, pd.DatetimeIndex):
            is_aware = local.offsets is not None and timeline.zone is not None
            exog.index = local.to_utc().tz_localize("UTC") if is_aware else local.times
            excluded += time_columns.values()
    columns = columns or [index for index in range(len(table.names)) if index not in excluded]
    frame = pd.DataFrame(table.read_number_matrix(columns), exog.index, names or None)
    if timeline and isinstance(frame.index, pd.DatetimeIndex):
        rows = np.flatnonzero(frame.index.notna())
        rows = rows[frame.index[rows].argsort(kind="stable")]
        rows = rows[timeline.locate_dates(frame.index[rows]) > -0.5]
        frame = frame.iloc[rows]
        exog = exog.iloc[rows]
    n_rows = int(np.flatnonzero(frame.notna().any(axis=1)).max(initial=-1)) + 1
    if n_rows:
        model.update(frame[:n_rows], exog=exog[:n_rows])
    return n_rows, exog[n_rows:] if model.covariates_ else None
