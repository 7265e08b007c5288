"""Atomic output files, which never replace an input."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

lazy import pandas as pd

# A spreadsheet evaluates a cell with this prefix as a formula, unless the cell is a number.
_FORMULA_PREFIX = r"^(?![+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$)(?=\s*[=+\-@]|[\t\r])"


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Reject an output path that cannot or must not be written. None entries are skipped."""
    existing_inputs = [path for path in inputs if path and path.exists()]
    resolved_outputs = set()
    for path in filter(None, outputs):
        target = path.resolve()
        if path.exists() and any(map(path.samefile, existing_inputs)):
            raise ValueError(f"{path} is the input file and would be lost. Choose another name.")
        if target in resolved_outputs:
            raise ValueError(f"{path} is given for two outputs. Give each its own name.")
        if path.is_dir():
            raise ValueError(f"{path} is a directory. Give the name of a file.")
        if not _is_stream(path):
            if not target.parent.is_dir():
                raise ValueError(f"The directory {path.parent} does not exist. Create it first.")
            if not all(os.access(p, os.W_OK) for p in (target.parent, target) if p.exists()):
                raise ValueError(f"{path} cannot be written: permission denied.")
        resolved_outputs.add(target)


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces ``path`` on success."""
    path = Path(path)
    if _is_stream(path):  # a pipe or a device is written to, never replaced
        yield path
        return
    target = path.resolve()
    temporary_path = target.with_name(f".ketfit-{secrets.token_hex(6)}{path.suffix}")
    try:
        # An existing file keeps its permissions.
        temporary_path.touch(target.stat().st_mode & 0o777 if target.exists() else 0o666)
        yield temporary_path
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write UTF-8, with an apostrophe before any text that a spreadsheet would evaluate."""
    escaped = frame.copy(deep=False)
    for index, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            escaped.isetitem(index, _escape_formulas(frame.iloc[:, index]).array)
    escaped.columns = pd.Index(_escape_formulas(frame.columns.to_series()))
    with write_atomically(path) as temporary_path:
        escaped.to_csv(temporary_path, index=False)


def _escape_formulas(cells: pd.Series) -> pd.Series:
    return cells.astype("string[python]").str.replace(_FORMULA_PREFIX, "'", regex=True)
