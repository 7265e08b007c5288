"""A table with one row for each series and time, split into series and joined again."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
lazy import pandas as pd

from ketfit._core.arrays import FloatArray
from ketfit._core.calendar.grids import Grid
from ketfit._core.calendar.inference import infer_calendar, is_clock_change
from ketfit._core.errors import ParameterError

# From each series' id to its values, or to its covariates.
type Panel = Mapping[Hashable, Any]

# The limit on the steps that a series of numeric times skips.
_MAX_ABSENT_STEPS = 100_000


@dataclass(frozen=True)
class LongFormat:
    """The names of a table's columns. With several ``id_columns``, an id is a tuple."""

    id_columns: Sequence[str]
    time_column: str | None
    target_column: str
    exog_columns: Sequence[str]

    @classmethod
    def from_parameters(
        cls, id_column: Any, time_column: Any, target_column: Any, exog_columns: Any
    ) -> Self:
        """Validate the parameters of ``PanelForecaster`` that name columns."""
        names = {
            "id_column": _list_names("id_column", id_column),
            "time_column": _list_names("time_column", [] if time_column is None else [time_column]),
            "target_column": _list_names("target_column", [target_column]),
            "exog_columns": _list_names("exog_columns", exog_columns),
        }
        if not names["id_column"]:
            raise ParameterError("id_column must name at least one column, got none.", "id_column")
        all_names = list(chain.from_iterable(names.values()))
        for name in all_names:
            if all_names.count(name) > 1:
                parameters = [parameter for parameter in names if name in names[parameter]]
                raise ParameterError(
                    f"The column {name!r} is named twice, in {' and '.join(parameters)}. Give each "
                    "column one role.",
                    *parameters,
                )
        return cls(names["id_column"], time_column, target_column, names["exog_columns"])

    def split_series(self, frame: pd.DataFrame) -> tuple[Panel, Panel | None]:
        """Return each series and its covariates, in time order and indexed by time."""
        self._check_columns(frame, target_column=[self.target_column])
        rows = self._split_rows(frame, [self.target_column, *self.exog_columns])
        series = {key: table[self.target_column] for key, table in rows.items()}
        if not self.exog_columns:
            return series, None
        return series, {key: table.iloc[:, 1:] for key, table in rows.items()}

    def split_exog(self, frame: pd.DataFrame) -> Panel:
        return self._split_rows(frame, self.exog_columns)

    def join_series(
        self, parts: Mapping[Hashable, tuple[pd.Index, FloatArray]], names: Sequence[str]
    ) -> pd.DataFrame:
        """Return the rows of each series' times and values (steps, ``names``) in one table."""
        times, values = zip(*parts.values(), strict=True)
        keys = [key if len(self.id_columns) > 1 else (key,) for key in parts]
        frame = pd.DataFrame(keys, columns=self.id_columns)
        frame = frame.loc[frame.index.repeat(list(map(len, times)))].reset_index(drop=True)
        time_column = pd.Series(times[0].append(list(times[1:])), name=self.time_column or "step")
        return pd.concat(
            [frame, time_column, pd.DataFrame(np.vstack(values), columns=names)], axis=1
        )

    def _split_rows(self, frame: pd.DataFrame, columns: Sequence[str]) -> Panel:
        time_columns = [] if self.time_column is None else [self.time_column]
        self._check_columns(
            frame,
            id_column=self.id_columns,
            time_column=time_columns,
            exog_columns=self.exog_columns,
        )
        for name in [*self.id_columns, *time_columns]:
            if (missing_mask := frame[name].isna().to_numpy()).any():
                raise ValueError(
                    f"The column {name!r} has no value in row {missing_mask.argmax()}. Fill it in, "
                    "or remove the row."
                )
        table = frame[list(columns)]
        if self.time_column is not None:
            table = table.set_axis(_read_times(frame[self.time_column]))
        # Positions in order of first appearance, which ``indices`` does not keep for several keys.
        groups = frame.groupby(list(self.id_columns), sort=False, observed=True).indices
        rows = {}
        for key, positions in sorted(groups.items(), key=lambda item: item[1][0]):
            part = table.iloc[positions]
            is_timed = self.time_column is not None
            rows[as_builtin(key)] = (
                _sort_rows(key, part) if is_timed else part.reset_index(drop=True)
            )
        return rows

    def _check_columns(self, frame: pd.DataFrame, **parameters: Sequence[str]) -> None:
        for parameter, names in parameters.items():
            for name in names:
                if (count := list(frame.columns).count(name)) != 1:
                    raise ValueError(
                        f"{parameter} names {name!r}, and the table has {count} such columns "
                        f"among {list(frame.columns[:20])}. Set {parameter} to one of them."
                    )


def _list_names(parameter: str, value: Any) -> list[str]:
    names = [value] if isinstance(value, str) or not np.iterable(value) else list(value)
    if not all(isinstance(name, str) for name in names):
        raise ParameterError(f"{parameter} must name columns by strings, got {value!r}.", parameter)
    return names


def as_builtin(key: Hashable) -> Hashable:
    """Replace NumPy's numbers and strings in an id by Python's."""
    if isinstance(key, tuple):
        return tuple(map(as_builtin, key))
    return key.item() if isinstance(key, np.number | np.str_ | np.bool_) else key


def _read_times(cells: pd.Series) -> pd.Index:
    times = pd.Index(
        cells.astype(cells.cat.categories.dtype) if cells.dtype == "category" else cells
    )
    if times.dtype.kind in "iufM" or isinstance(times, pd.PeriodIndex):
        return times
    try:
        return pd.to_datetime(times, format="ISO8601")
    except ValueError, TypeError:
        raise ValueError(
            f"The column {cells.name!r} must hold dates or numbers, got {cells.iloc[0]!r}. Convert "
            "it with pandas.to_datetime."
        ) from None


def _sort_rows(key: Hashable, rows: pd.DataFrame) -> pd.DataFrame:
    if not rows.index.is_monotonic_increasing:
        # Reversing rows that are newest first keeps the order within a repeated hour.
        rows = (rows[::-1] if rows.index[0] > rows.index[-1] else rows).sort_index(kind="stable")
    times = rows.index
    if not times.is_unique and (getattr(times, "tz", None) or not is_clock_change(times)):
        raise ValueError(
            f"Series {as_builtin(key)!r} has several rows for {times[times.duplicated()][0]}. Keep "
            "one row for each time, or add the column that tells them apart to id_column."
        )
    return rows


def has_numeric_times(data: object) -> bool:
    """Return whether ``data`` has a named index of numbers. An unnamed one may count rows."""
    is_table = isinstance(data, pd.Series | pd.DataFrame)
    index: Any = getattr(data, "index", None)
    return is_table and index.name is not None and index.dtype.kind in "iuf"


def infer_number_grid(series: Panel) -> Grid | None:
    """Return the grid that all series share, if their times are numbers."""
    if not all(map(has_numeric_times, series.values())):
        return None
    times = np.unique(np.concatenate([values.index.to_numpy(float) for values in series.values()]))
    return infer_calendar(times if len(times) > 1 else times[0] + np.arange(2.0)).grid


def index_by_step(data: Any, grid: Grid | None, start: int | None = None) -> Any:
    """Give ``data`` a row for each step of ``grid``, from ``start`` or from its first.

    Data without numeric times are returned unchanged. An absent step has missing values.
    """
    if grid is None or not has_numeric_times(data) or not len(data):
        return data
    steps = grid.locate_times(data.index.to_numpy(float))
    invalid_mask = (steps != np.rint(steps)) | pd.Index(steps).duplicated()
    if invalid_mask.any():
        raise ValueError(
            f"The time {data.index[invalid_mask.argmax()]} breaks the even spacing of the panel's "
            "times. Resample the series."
        )
    start = int(steps.min()) if start is None else start
    if steps.max() - start - len(steps) > _MAX_ABSENT_STEPS:
        raise ValueError(
            f"The times up to {data.index.max()} skip over {_MAX_ABSENT_STEPS:,} steps. Check them."
        )
    return data.set_axis(steps.astype(np.int64)).reindex(range(start, int(steps.max()) + 1))
