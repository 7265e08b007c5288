"""Reading of a file as a saved model's input, and assembly of the model's output table."""

from pathlib import Path

import numpy as np
import pandas as pd

from ketfit._core.arrays import FloatArray
from ketfit._core.estimator import InputKind, PredictionRequest
from ketfit.files.datasets.features import encode_table
from ketfit.files.datasets.samples import extract_samples
from ketfit.files.datasets.symbols import read_symbols
from ketfit.files.models.archive import SavedModel
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.reader import read_table
from ketfit.files.tables.table import Table
lazy from ketfit.cli.device_prediction import bind_device
lazy from ketfit.cli.panel_prediction import predict_panel
lazy from ketfit.cli.series_prediction import predict_series
lazy from ketfit.hardware import Device

# The output table, and notes on how the file was read.
type Predictions = tuple[pd.DataFrame, list[str]]


def apply_model(
    saved: SavedModel,
    file: Path | None,
    file_format: FileFormat,
    horizon: int | None,
    n_new_rows: int | None,
    statistic: str | None = None,
    device: Device | None = None,
) -> Predictions:
    saved.model._check_usable()
    if device is not None:
        model, device_notes = bind_device(saved.model, device)
        saved = saved._replace(model=model)
        if model.input_kind in (InputKind.SERIES, InputKind.PANEL):
            horizon = horizon or 1  # each further step runs circuits for every simulated path
        frame, notes = apply_model(saved, file, file_format, horizon, n_new_rows, statistic)
        summary = f"Ran {device.n_circuits_run:,} circuit(s) and {device.n_shots_run:,} shots."
        if not device.n_circuits_run:
            summary = "No circuit was run, because the fitted model does not use one for this."
        return frame, [*notes, *device_notes, summary]
    model = saved.model
    file_format = file_format.apply_defaults(saved.context.get("file_format", {}))
    if n_new_rows is not None and (file is None or not {"tail", "panel"} & saved.context.keys()):
        raise ValueError("--new-rows needs a FILE, and a model that ketfit forecast saved.")
    if model.input_kind is InputKind.SERIES:
        return predict_series(saved, file, file_format, horizon, n_new_rows, statistic)
    if model.input_kind is InputKind.PANEL:
        return predict_panel(saved, file, file_format, horizon, n_new_rows, statistic)
    class_name = type(model).__name__
    if horizon is not None or statistic is not None:
        option = "--statistic" if horizon is None else "--horizon"
        raise ValueError(f"{option} is for forecasters, and this model is a {class_name}.")
    if file is None:
        raise ValueError(f"A {class_name} needs a FILE to apply to: ketfit predict MODEL FILE.")
    match model.input_kind:
        case InputKind.SEQUENCES:
            return _predict_sequences(saved, file, file_format)
        case InputKind.SAMPLES:
            return _predict_samples(saved, file, file_format)
        case InputKind.TABLE:
            return _predict_table(saved, file, file_format)


def read_model_inputs(
    saved: SavedModel, file: Path, file_format: FileFormat
) -> tuple[Table, FloatArray]:
    """Return a file's table, and its rows as the model's features."""
    encodings = saved.context.get("encoding", [])
    names = [encoding["name"] for encoding in encodings] or _get_column_names(saved)
    table = read_table(file, file_format, names)
    if names and all(map(str.isdecimal, names)):
        table.add_note(f"The model uses columns by position: {', '.join(names)}.")
    return table, encode_table(table, encodings) if encodings else _read_complete_rows(table, names)


def _get_column_names(saved: SavedModel) -> list[str]:
    return list(saved.context.get("columns", getattr(saved.model, "feature_names_in_", [])))


def _read_complete_rows(table: Table, names: list[str]) -> FloatArray:
    """Return the named columns, or all columns for a model that was fitted without names."""
    columns = [table.find_column(name) for name in names] or list(range(len(table.names)))
    values = table.read_number_matrix(columns)
    for column, missing_mask in zip(columns, np.isnan(values).T, strict=True):
        if missing_mask.any():
            reason = t"is a missing value, and the model needs a number. Fill it in."
            table.reject_cell(column, missing_mask, reason)
    return values


def _predict_table(saved: SavedModel, file: Path, file_format: FileFormat) -> Predictions:
    table, rows = read_model_inputs(saved, file, file_format)
    columns = saved.model.predict_columns(PredictionRequest(rows))
    return pd.DataFrame({"row": table.frame.index.to_numpy(), **columns}), table.notes


def _predict_samples(saved: SavedModel, file: Path, file_format: FileFormat) -> Predictions:
    names = _get_column_names(saved)
    table = read_table(file, file_format, names)
    samples = extract_samples(table, names or table.names)
    columns = saved.model.predict_columns(PredictionRequest(samples.values))
    return pd.DataFrame({"row": samples.row_numbers, **columns}), samples.notes


def _predict_sequences(saved: SavedModel, file: Path, file_format: FileFormat) -> Predictions:
    symbols = read_symbols(file, **saved.context.get("reading", {}), file_format=file_format)
    sequences = [list(sequence) for sequence in symbols.sequences]
    columns = saved.model.predict_columns(PredictionRequest(sequences=sequences))
    index = {"sequence": np.arange(len(sequences)) + 1, "length": list(map(len, sequences))}
    return pd.DataFrame(index | columns), symbols.notes
