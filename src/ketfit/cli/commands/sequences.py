"""``ketfit sequences``."""

from pathlib import Path
from typing import Annotated

import typer
lazy from sklearn.base import clone

from ketfit.cli import options
from ketfit.cli.file_options import add_file_options
from ketfit.cli.runtime import guard_command, save_model, show_progress_bar, write_report
from ketfit.files.tables.file_format import FileFormat
lazy from ketfit.files.datasets.symbols import read_symbols
lazy from ketfit.markov import compare
lazy from ketfit.report.sequences import SequenceReport


@add_file_options
def run_sequences(
    file: Annotated[
        Path,
        typer.Argument(
            help="Text with one sequence per line, FASTA, a table, or - for standard input."
        ),
    ],
    states: Annotated[int, typer.Option(min=1, help="Hidden states. One qubit is 2.")] = 2,
    kraus: Annotated[int, typer.Option(min=1, help="Kraus operators per symbol.")] = 1,
    substates: Annotated[int, typer.Option(min=1, help="Sub-states of the split model.")] = 3,
    column: Annotated[
        str | None, typer.Option(help="The table's column of symbols, or of whole sequences.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(help="The column that says which sequence a row belongs to.")
    ] = None,
    tokens: Annotated[
        str | None,
        typer.Option(help="What one symbol is: characters, words or cells. Detected if not given."),
    ] = None,
    gap: Annotated[str | None, typer.Option(help="A symbol that marks an unobserved step.")] = None,
    test_size: Annotated[
        float, typer.Option(min=0.01, max=0.9, help="The fraction that is held out.")
    ] = 0.2,
    shots: options.Shots = 1000,
    repeats: options.Repeats = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
    output: options.Output = None,
    plot: options.Plot = None,
    save: options.Save = None,
    html_report: options.HtmlReport = None,
    *,
    file_format: FileFormat,
) -> None:
    """Model symbol sequences with hidden quantum Markov models, beside HMMs and n-grams."""
    with guard_command([file], [output, save, html_report], plot):
        symbols = read_symbols(
            file, column, group=group, tokens=tokens, gap=gap, file_format=file_format
        )
        with show_progress_bar() as progress:
            result = compare(
                symbols.sequences,
                states,
                kraus,
                substates,
                tokens="characters",
                test_size=test_size,
                shots=shots,
                repeats=repeats,
                random_state=seed,
                progress=progress,
            )
        reader_options = {"column": column, "group": group, "tokens": symbols.tokens, "gap": gap}
        model = result.models["quantum"]
        notes = list(symbols.notes)
        if save is not None and len(model.symbols_) < len(result.symbols):
            model = clone(model).set_params(symbols=None).fit(symbols.sequences)
            notes.append("The saved model is fitted to all the data, so that it has every symbol.")
        save_model(save, model, file_format, reading=reader_options)
        write_report(SequenceReport(result, notes), seed, as_json, output, plot, html_report)
