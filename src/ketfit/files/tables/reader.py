"""The entry point for every table: delimited text, .xlsx, Parquet and .npy."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ketfit._core.optional_dependencies import import_optional
from ketfit.files.tables.delimited.parser import parse_delimited
from ketfit.files.tables.file_format import FileFormat
from ketfit.files.tables.table import Table
from ketfit.files.tables.text import get_content_suffix, get_source_name, read_utf8
from ketfit.files.tables.workbook import read_workbook

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_TYPED_SUFFIXES = (".npy", ".parquet", ".pq")
_UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", *_WORKBOOK_SUFFIXES, *_TYPED_SUFFIXES)


def read_table(
    path: str | os.PathLike[str],
    file_format: FileFormat | None = None,
    expected_names: Sequence[str] = (),
) -> Table:
    """Read a file, or standard input for "-". ``expected_names`` help to find the header.

    The columns of a file without a header are named "1", "2" and so on.
    """
    path = Path(path)
    file_format = file_format or FileFormat()
    source = get_source_name(path)
    suffix = get_content_suffix(path)
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise ValueError(f"{source}: {suffix} files are not read. Save it as .xlsx or CSV.")
    if suffix in _WORKBOOK_SUFFIXES + _TYPED_SUFFIXES and suffix != path.suffix.lower():
        raise ValueError(f"{source}: only text files are decompressed. Extract it first.")
    if suffix in _TYPED_SUFFIXES:
        frame = _read_array(path) if suffix == ".npy" else _read_parquet(path)
        frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
        for start, stop in file_format.list_skipped_ranges():
            frame = frame[(frame.index <= start) | (frame.index > stop)]
        table = Table(source, [str(name) for name in frame.columns], frame, file_format)
    elif suffix in _WORKBOOK_SUFFIXES:
        table = read_workbook(path, file_format, expected_names)
    else:
        data = read_utf8(path, file_format.encoding)
        table = parse_delimited(source, data, file_format, expected_names)
    if table.frame.empty:
        raise ValueError(f"{source} has no rows of data.")
    return table


def _read_array(path: Path) -> pd.DataFrame:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError, EOFError:
        raise ValueError(f"{path} is not a complete .npy array of numbers or text.") from None
    if not isinstance(array, np.ndarray) or array.ndim not in (1, 2):
        raise ValueError(f"{path} must hold one array of one or two dimensions.")
    frame = pd.DataFrame(array, copy=False)
    return frame if array.dtype.names else frame.set_axis(frame.columns + 1, axis=1)


def _read_parquet(path: Path) -> pd.DataFrame:
    pyarrow = import_optional("pyarrow", extra="parquet", purpose="Reading Parquet")
    try:
        frame = pd.read_parquet(path)
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} is not a complete Parquet file: {error}") from None
    if isinstance(frame.columns, pd.MultiIndex):
        frame.columns = [" ".join(map(str, levels)).strip() for levels in frame.columns]
    # An unnamed index of integers only numbers the rows, unless they are years.
    index = frame.index
    if any(index.names) or index.dtype.kind not in "iu" or index.isin(range(1800, 2200)).all():
        frame = frame.reset_index(allow_duplicates=True)
    for position, (_, cells) in enumerate(frame.items()):
        if isinstance(cells.dtype, pd.PeriodDtype):
            frame.isetitem(position, cells.dt.to_timestamp())
        elif isinstance(cells.dtype, pd.CategoricalDtype):
            frame.isetitem(position, cells.astype(object))
        elif cells.dtype.kind == "m":
            frame.isetitem(position, cells.dt.total_seconds())
    return frame
