"""``ketfit sweep``."""

from pathlib import Path
from typing import Annotated

import typer

from ketfit.cli import options
from ketfit.cli.runtime import guard_command, show_progress_bar, write_report
lazy from ketfit.files.output import check_outputs
lazy from ketfit.report.study import StudyReport
lazy from ketfit.studies import read_study, sweep

_EXIT_FAILED_RUNS = 1


def run_sweep(
    file: Annotated[Path, typer.Argument(metavar="STUDY", help="The study, as a TOML file.")],
    jobs: Annotated[
        int | None,
        typer.Option(min=1, help="Worker processes on this machine.", show_default="one per core"),
    ] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler: tcp://HOST:8786."),
    ] = None,
    store: Annotated[
        Path | None,
        typer.Option(help="The directory that stores finished runs.", show_default="STUDY.runs"),
    ] = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
    output: options.Output = None,
    plot: options.Plot = None,
    html_report: options.HtmlReport = None,
) -> None:
    """Score a method and its baselines over many settings and seeds. A stopped study resumes."""
    with guard_command([file], [output, html_report], plot):
        study = read_study(file, random_state=seed)
        check_outputs([output, plot, html_report], [study.data_file])
        with show_progress_bar() as progress:
            result = sweep(study, store=store, n_jobs=jobs, scheduler=scheduler, progress=progress)
        write_report(StudyReport(result), seed, as_json, output, plot, html_report)
    if result.n_failed:
        raise typer.Exit(_EXIT_FAILED_RUNS)
