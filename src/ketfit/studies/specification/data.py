"""A study's ``[data]`` table. Files are read here, once, because workers may not see them."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from ketfit._core.validation import check_choice, check_not_masked
from ketfit.files.errors import InputError
from ketfit.files.tables.file_format import LIST_OPTIONS, FileFormat
from ketfit.reservoir.estimators.forecaster import check_seasons
from ketfit.reservoir.estimators.forecaster_engine import list_seasons
from ketfit.studies.specification.settings import check_table
from ketfit.studies.tasks.base import Data, DataKind, Task
lazy from ketfit.files.datasets.samples import read_samples
lazy from ketfit.files.datasets.supervised import read_dataset
lazy from ketfit.files.datasets.symbols import read_symbols
lazy from ketfit.studies.specification.series import read_series_data

_FORMAT_KEYS = tuple(field.name for field in fields(FileFormat) if field.name != "conventions")
_SUPERVISED_KEYS = ("target", "ignore", "categorical", "keep", "group", "time", *_FORMAT_KEYS)
_READER_KEYS: dict[DataKind, tuple[str, ...]] = {
    "series": ("column", "date_column", "exog", *_FORMAT_KEYS),
    "samples": ("column", "weights", *_FORMAT_KEYS),
    "symbols": ("column", "group", "tokens", "gap", *_FORMAT_KEYS),
    "regression": _SUPERVISED_KEYS,
    "classification": _SUPERVISED_KEYS,
}


def read_data(
    task: Task, table: object, directory: Path, arrays: Data
) -> tuple[Data, Path | None, list[str]]:
    """Return the data, their file and the reader's notes. ``arrays`` were passed from Python."""
    if task.data_kind is None:
        if table or arrays.X is not None:
            raise ValueError("data: this task generates its inputs from each seed. Omit data.")
        if arrays.baselines:
            raise ValueError(
                "This task compares reservoirs with each other, and takes no baselines. Set the "
                "echo state network's parameters under [rival]."
            )
        return Data(), None, []
    source_keys = ["file", "generator"] if task.generators else ["file"]
    valid_keys = [*source_keys, *_READER_KEYS[task.data_kind]]
    valid_keys += ["season"] * (task.data_kind == "series")
    entries = dict(check_table("data", table, valid_keys))
    season = entries.pop("season", None)
    check_seasons("data.season", season)
    seasons = list_seasons(season) or None
    if arrays.X is not None:
        _reject_other_keys(list(entries), "X")
        if arrays.y is None and "target" in valid_keys:
            raise ValueError("This task needs y as well as X.")
        return _convert_masked_arrays(arrays, task.data_kind)._replace(season=seasons), None, []
    if "generator" in entries:
        _reject_other_keys([key for key in entries if key != "generator"], "data.generator")
        generator = check_choice("data.generator", entries["generator"], task.generators)
        return Data(generator=generator, season=seasons), None, []
    for key in ("file", "target"):
        if key in valid_keys and key not in entries:
            raise ValueError(f'data.{key} is missing. Under [data], write {key} = "...".')
    options = {key: _parse_option(key, value, task.data_kind) for key, value in entries.items()}
    file = directory / Path(str(options.pop("file"))).expanduser()
    if not file.exists():
        raise ValueError(f"data.file: {file} does not exist. The path is relative to the study.")
    try:
        data, notes = _read_file(task.data_kind, file, options)
    except InputError as error:
        raise ValueError(f"data: {error.format_message(lambda name: f'data.{name}')}") from None
    except ValueError as error:
        raise ValueError(f"data: {error}") from None
    return data._replace(season=seasons), file, notes


def _convert_masked_arrays(arrays: Data, data_kind: DataKind) -> Data:
    """Remove NumPy's masks, which joblib cannot hash. Only a symbol may be masked."""

    def remove_masks(values: object) -> object:
        if isinstance(values, np.ma.MaskedArray):
            return values.tolist() if np.ma.is_masked(values) else values.data
        if isinstance(values, list) and any(map(np.ma.isMaskedArray, values)):
            return list(map(remove_masks, values))
        return values

    if data_kind != "symbols":
        check_not_masked("X", arrays.X)
        check_not_masked("y", arrays.y)
    return Data(remove_masks(arrays.X), remove_masks(arrays.y))


def _reject_other_keys(keys: list[str], source: str) -> None:
    if keys:
        raise ValueError(f"data.{keys[0]} cannot be used with {source}. Omit one of them.")


def _parse_option(key: str, value: object, data_kind: DataKind) -> str | list[str]:
    accepts_list = key in ("ignore", "categorical", "keep", "exog", *LIST_OPTIONS) or (
        key == "column" and data_kind != "symbols"
    )
    items = value if accepts_list and isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str | Path) or type(item) in (int, float) for item in items):
        rule = "a string or a list of strings" if accepts_list else "a string"
        raise ValueError(f"data.{key} must be {rule}, got {value!r}.")
    return [str(item) for item in items] if accepts_list else str(value)


def _read_file(
    data_kind: DataKind, file: Path, options: Mapping[str, Any]
) -> tuple[Data, list[str]]:
    arguments = {key: value for key, value in options.items() if key not in _FORMAT_KEYS}
    arguments["file_format"] = FileFormat(
        **{key: options[key] for key in _FORMAT_KEYS if key in options}
    )
    match data_kind:
        case "series":
            return read_series_data(file, **arguments)
        case "samples":
            samples = read_samples(file, arguments.pop("column", ()), **arguments)
            return Data(samples.values, samples.weights), samples.notes
        case "symbols":
            symbols = read_symbols(file, **arguments)
            return Data(symbols.sequences), symbols.notes
        case "regression" | "classification":
            dataset = read_dataset(
                file, is_classification=data_kind == "classification", **arguments
            )
            return Data(dataset.X, dataset.y), dataset.notes
