"""Tables and sentences for a terminal. Text from the user's file is never interpreted."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table
lazy import pandas as pd

from ketfit.evaluation.comparison import Comparison
from ketfit.evaluation.scores import format_number
from ketfit.report.text import escape_control_characters

_MAX_ROWS = 60
_MAX_COLUMNS = 10


class LineBlock(NamedTuple):
    text: str
    style: str | None


class TableBlock(NamedTuple):
    headings: Sequence[str]
    cells: list[list[str]]


class DrawingBlock(NamedTuple):
    lines: Sequence[str]


type Block = LineBlock | TableBlock | DrawingBlock

_RECORDED_BLOCKS: ContextVar[list[Block] | None] = ContextVar("recorded_blocks", default=None)


@contextmanager
def record_output() -> Iterator[list[Block]]:
    """Collect the output in place of printing it, so that the HTML report has the same content."""
    blocks: list[Block] = []
    with _RECORDED_BLOCKS.set(blocks):
        yield blocks


def get_console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000  # do not wrap lines in a pipe
    return console


def format_value(value: object, digits: int = 4) -> str:
    if value is None:
        return ""
    if (
        isinstance(value, Integral) and abs(int(value)) >= 10**6
    ):  # years and row numbers get no commas
        return f"{value:,}"
    if isinstance(value, Integral) or not isinstance(value, Real):
        return escape_control_characters(str(value))
    return format_number(float(value), digits)


def print_line(text: str, style: str | None = None) -> None:
    if (blocks := _RECORDED_BLOCKS.get()) is not None:
        blocks.append(LineBlock(text, style))
    else:
        get_console().print(escape_control_characters(text), style=style, soft_wrap=True)


def print_drawing(drawing: str) -> None:
    """Print text whose columns must stay aligned."""
    lines = [line.rstrip() for line in drawing.splitlines()]
    if (blocks := _RECORDED_BLOCKS.get()) is not None:
        blocks.append(DrawingBlock(lines))
        return
    encoding = get_console().encoding
    for line in lines:
        print_line(line.encode(encoding, "replace").decode(encoding))


def print_table(
    title: str, headings: Sequence[str], rows: Iterable[Sequence[object]], digits: int = 4
) -> None:
    """Print a table with the first column left-aligned and the others right-aligned."""
    cells = [[format_value(value, digits) for value in row] for row in rows]
    print_line(title, "bold")
    if (blocks := _RECORDED_BLOCKS.get()) is not None:
        blocks.append(TableBlock(headings, cells))
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(
            escape_control_characters(heading),
            justify="right" if index else "left",
            overflow="fold",
        )
    for row in cells:
        table.add_row(*row)
    get_console().print(table)


def print_frame(title: str, frame: pd.DataFrame) -> None:
    """Print the first rows and columns of a frame."""
    head = frame.iloc[:_MAX_ROWS, :_MAX_COLUMNS]
    columns = [cells.astype(str) if cells.dtype.kind == "M" else cells for _, cells in head.items()]
    print_table(title, [str(name) for name in head.columns], zip(*columns, strict=True), digits=5)
    if head.shape != frame.shape:
        print_line(
            f"Use --output or --json for all {len(frame):,} rows and {frame.shape[1]:,} columns."
        )


def print_comparison(comparison: Comparison) -> None:
    details = list(dict.fromkeys(key for score in comparison.scores for key in score.details))
    has_errors = any(score.standard_error is not None for score in comparison.scores)
    rows = [
        [
            comparison.format_label(score),
            score.value,
            *[format_value(score.standard_error, 2)] * has_errors,
            *(score.details.get(key) for key in details),
        ]
        for score in comparison.scores
    ]
    print_table(comparison.title, ["model", comparison.metric, *["±"] * has_errors, *details], rows)
    for line in comparison.verdict_lines:
        print_line(line, "bold")
    for note in comparison.notes:
        print_line(note)
