"""A forecast study's file: a series and its covariates, which need no future rows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ketfit.files.datasets.covariates import read_covariate
from ketfit.files.datasets.series import extract_series
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.reader import read_table
from ketfit.reservoir.estimators.forecaster import suggest_seasons
from ketfit.reservoir.inputs.covariates import (
    Columns,
    encode_covariates,
    fill_covariates,
    fit_covariates,
)
from ketfit.reservoir.inputs.timeline import Placement
from ketfit.studies.tasks.base import Data


def read_series_data(
    file: Path,
    file_format: FileFormat,
    column: Sequence[str] = (),
    exog: Sequence[str] = (),
    date_column: str | None = None,
) -> tuple[Data, list[str]]:
    """Return the data and the reader's notes. The last three arguments are keys of ``[data]``."""
    table = read_table(file, file_format, [*column, *exog])
    indices = list(dict.fromkeys(map(table.find_column, exog)))
    for index in set(indices).intersection(map(table.find_column, column)):
        raise ValueError(
            f"{table.names[index]!r} is forecast, so it is not known in advance. Leave it out of "
            "data.exog."
        )
    series = extract_series(table, column, date_column, exog_columns=indices or None)
    usual_seasons = suggest_seasons(series.calendar.grid) or None
    data = Data(series.values, observed=series.observed, usual_season=usual_seasons)
    if not indices:
        return data, series.notes
    columns: Columns = [
        (table.names[index], read_covariate(table, index)[series.rows]) for index in indices
    ]
    covariates = fit_covariates(columns)
    placement = Placement(np.arange(len(series.rows)), series.calendar.offsets.astype(np.int64))
    features, notes = fill_covariates(
        covariates,
        placement.expand(encode_covariates(covariates, columns), len(series.values)),
        series.observed.any(axis=1),
        np.zeros(len(series.values), bool),
        series.describe_step,
    )
    return data._replace(exog=features), series.notes + notes
