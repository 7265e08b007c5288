"""``ketfit distribution``."""

from typing import Annotated

import typer

from ketfit.cli import options
from ketfit.cli.file_options import add_file_options
from ketfit.cli.runtime import guard_command, save_model, show_progress_bar, write_report
from ketfit.files.tables.file_format import FileFormat
lazy from ketfit.files.datasets.samples import read_samples
lazy from ketfit.loading import compare
lazy from ketfit.loading.core.discretization.grid_parameters import check_qubits
lazy from ketfit.report.distribution import DistributionReport

# Each row has a probability for every bin, so more qubits take minutes and gigabytes.
_MAX_DEFAULT_QUBITS = 22
_LARGE_GRID_HINT = (
    "The comparison needs a probability for every bin. For finer grids of many columns, use "
    "ketfit price, or GaussianLoader or DistributionLoader from Python."
)


@add_file_options
def run_distribution(
    file: options.File,
    column: Annotated[
        list[str] | None,
        typer.Option(help="The column of samples. Repeat it to load several jointly."),
    ] = None,
    qubits: Annotated[
        list[int] | None,
        typer.Option(
            min=1,
            help=f"Qubits per column: 6, 3 for several, 2 from 8 columns. {options.REPEAT_HINT}",
        ),
    ] = None,
    low: Annotated[
        list[float] | None,
        typer.Option(help=f"The grid's first value, if not automatic. {options.REPEAT_HINT}"),
    ] = None,
    high: Annotated[
        list[float] | None,
        typer.Option(help=f"The grid's last value, if not automatic. {options.REPEAT_HINT}"),
    ] = None,
    weights: Annotated[str | None, typer.Option(help="A column that counts each row.")] = None,
    gates: Annotated[
        int | None, typer.Option(min=0, help="Maximum two-qubit gates: 4 per qubit without --tol.")
    ] = None,
    tol: Annotated[
        float | None, typer.Option(min=0, help="Stop once the relative entropy is this low.")
    ] = None,
    line: Annotated[bool, typer.Option("--line", help="Couple only neighboring qubits.")] = False,
    shots: options.Shots = 2000,
    backend: options.Backend = None,
    repeats: options.Repeats = None,
    device: options.Device = "cpu",
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
    output: options.Output = None,
    plot: options.Plot = None,
    save: options.Save = None,
    html_report: options.HtmlReport = None,
    *,
    file_format: FileFormat,
) -> None:
    """Load samples' distribution into a short circuit, and score it against classical models."""
    with guard_command([file], [output, save, html_report], plot):
        samples = read_samples(file, column or (), weights, file_format)
        n_columns = len(samples.names)
        notes = list(samples.notes)
        qubits = _select_qubits(qubits, n_columns, notes)
        lows = options.broadcast_option("--low", low or [None], n_columns)
        highs = options.broadcast_option("--high", high or [None], n_columns)
        with show_progress_bar() as progress:
            result = compare(
                samples.values,
                qubits,
                bounds=list(zip(lows, highs, strict=True)),
                sample_weight=samples.weights,
                max_two_qubit_gates=gates,
                tol=tol,
                connectivity="line" if line else "full",
                shots=shots,
                backend=backend,
                repeats=repeats,
                device=device,
                random_state=seed,
                progress=progress,
            )
        save_model(save, result.loader, samples.file_format, columns=samples.names)
        report = DistributionReport(result, samples.names, notes)
        write_report(report, seed, as_json, output, plot, html_report)


def _select_qubits(qubits: list[int] | None, n_columns: int, notes: list[str]) -> list[int]:
    """Return one count for each column, and append a note if the default is reduced."""
    if not qubits:
        count = min(6 if n_columns == 1 else 3, _MAX_DEFAULT_QUBITS // n_columns)
        if count < 2:
            raise ValueError(
                f"{n_columns} columns of 2 qubits are over the default limit of "
                f"{_MAX_DEFAULT_QUBITS}. Select fewer, or give --qubits. {_LARGE_GRID_HINT}"
            )
        if count == 2:
            notes.append(f"Each of the {n_columns} columns has only 2 qubits. {_LARGE_GRID_HINT}")
        qubits = [count]
    qubits = options.broadcast_option("--qubits", qubits, n_columns)
    try:
        check_qubits(qubits)
    except ValueError as error:
        raise ValueError(f"{error} {_LARGE_GRID_HINT}") from None
    return qubits
