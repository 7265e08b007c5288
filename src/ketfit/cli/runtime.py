"""What every command does around its work: path checks, progress, warnings, errors and output."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import typer
lazy from rich import progress
lazy from rich.console import Console

from ketfit._core.optional_dependencies import MissingExtraError
from ketfit._core.progress import ProgressCallback, ignore_progress
from ketfit.files.output import check_outputs, write_atomically, write_csv
from ketfit.files.tables.file_format import FileFormat
from ketfit.report import Report
from ketfit.report.json import to_json
from ketfit.report.text import escape_control_characters
lazy from ketfit._core.estimator import Estimator
lazy from ketfit._core.jit.decorators import notify_on_first_compile
lazy from ketfit.files.models.archive import save
lazy from ketfit.report.html import to_html
lazy from ketfit.report.terminal import print_line

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_EXIT_BAD_INPUT = 2


def _log_message(level: str, message: object) -> None:
    line = escape_control_characters(" ".join(str(message).splitlines()))
    print(f"{level}: {line}", file=sys.stderr)


def _log_compilation() -> None:
    _log_message("Note", "Compiling for this machine, which takes some seconds on first use.")


@contextmanager
def guard_command(
    inputs: Sequence[Path | None] = (),
    outputs: Sequence[Path | None] = (),
    plot: Path | None = None,
) -> Iterator[None]:
    """Check the paths first, and then convert bad input to one message and exit status 2."""
    try:
        if plot is not None and plot.suffix.lower() not in _PLOT_SUFFIXES:
            raise ValueError(f"--plot must end in {', '.join(_PLOT_SUFFIXES)}, got {plot}.")
        check_outputs([*outputs, plot], inputs)
        with warnings.catch_warnings(), notify_on_first_compile(_log_compilation):
            warnings.showwarning = lambda message, *_, **__: _log_message("Warning", message)
            yield
    except BrokenPipeError:
        raise  # the reader has exited, as after `| head`, and Typer exits silently
    except (ValueError, MissingExtraError, OSError, MemoryError) as error:
        if isinstance(error, OSError) and error.filename:
            _log_message("Error", f"{error.filename}: {error.strerror}.")
        else:
            _log_message("Error", error)
        raise typer.Exit(_EXIT_BAD_INPUT) from None


@contextmanager
def show_progress_bar() -> Iterator[ProgressCallback]:
    """Yield a ``progress`` callback that renders on standard error if that is a terminal."""
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda description, completed, total: bar.update(
            task,
            description=escape_control_characters(description),
            completed=completed,
            total=total,
        )


def write_report(
    report: Report,
    seed: int,
    as_json: bool,
    csv_path: Path | None,
    plot_path: Path | None,
    html_path: Path | None,
) -> None:
    """Write the requested files, and print the result."""
    if csv_path:
        write_csv(report.to_frame(), csv_path)
    if plot_path:
        with write_atomically(plot_path) as temporary_path:
            report.save_plot(temporary_path)
    if html_path:
        html = to_html(report, sys.argv[1:], seed)
        with write_atomically(html_path) as temporary_path:
            temporary_path.write_text(html, "utf-8", "backslashreplace")
    if as_json:
        print(to_json(report.to_dict() | {"seed": seed}))
    else:
        report.print()
        print_line(f"Seed: {seed}")


def save_model(
    path: Path | None, model: Estimator, file_format: FileFormat, **context: object
) -> None:
    """Save ``model`` if requested, with the ``context`` that ``ketfit predict`` reads files by."""
    if path:
        save(model, path, context | {"file_format": file_format.to_context()})
