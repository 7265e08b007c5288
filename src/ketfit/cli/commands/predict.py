"""``ketfit predict``."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ketfit.cli import options
from ketfit.cli.file_options import add_file_options
from ketfit.cli.runtime import guard_command
from ketfit.files.tables.file_format import FileFormat
lazy from ketfit.cli.device_prediction import create_fake_device
lazy from ketfit.cli.prediction import apply_model
lazy from ketfit.files.models.archive import load_with_context
lazy from ketfit.files.output import write_csv
lazy from ketfit.report import terminal
lazy from ketfit.report.json import to_json


@add_file_options
def run_predict(
    model: Annotated[Path, typer.Argument(help="A file written by --save or ketfit.save.")],
    file: Annotated[
        Path | None,
        typer.Argument(help="New data, or - for standard input. Optional for a forecaster."),
    ] = None,
    horizon: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Steps to forecast.",
            show_default="as when saved, or with covariates the future rows",
        ),
    ] = None,
    new_rows: Annotated[
        int | None,
        typer.Option(min=0, help="How many of FILE's last rows a forecaster has not seen."),
    ] = None,
    statistic: Annotated[
        Literal["median", "mean"] | None,
        typer.Option(help="What the forecast column holds, if not the same as when saved."),
    ] = None,
    backend: Annotated[
        str | None,
        typer.Option(
            help="Run the circuits on this fake IBM backend, such as boston (needs the aer and ibm "
            "extras)."
        ),
    ] = None,
    shots: Annotated[
        int | None,
        typer.Option(
            min=1, help="Shots per circuit on --backend.", show_default="the model's, or 1,000"
        ),
    ] = None,
    min_fidelity: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            help="Reject circuits of a lower predicted fidelity on --backend.",
            show_default="0.05",
        ),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, max=2**31 - 1, help="Seeds the shots on --backend.")
    ] = None,
    device: options.Device = "cpu",
    as_json: options.AsJson = False,
    output: options.Output = None,
    *,
    file_format: FileFormat,
) -> None:
    """Apply a saved model to a new file."""
    with guard_command([model, file], [output]):
        saved = load_with_context(model, device)
        settings: dict[str, Any] = {"shots": shots, "min_fidelity": min_fidelity, "seed": seed}
        settings = {name: value for name, value in settings.items() if value is not None}
        if backend is None and settings:
            raise ValueError(f"--{min(settings).replace('_', '-')} needs --backend NAME.")
        fake_device = None if backend is None else create_fake_device(backend, **settings)
        frame, notes = apply_model(
            saved, file, file_format, horizon, new_rows, statistic, fake_device
        )
        if output:
            write_csv(frame, output)
        if as_json:
            columns = {
                name: cells.astype(str) if cells.dtype.kind == "M" else cells
                for name, cells in frame.items()
            }
            print(to_json(columns | {"notes": notes}))
        else:
            for note in notes:
                terminal.print_line(note)
            terminal.print_frame("Predictions", frame)
