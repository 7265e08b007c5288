"""``ketfit reproduce``."""

from importlib import import_module
from typing import Annotated

import typer

from ketfit.cli import options
from ketfit.cli.runtime import guard_command, show_progress_bar, write_report
from ketfit.experiments import EXPERIMENTS
from ketfit.report.json import to_json


def run_reproduce(
    name: Annotated[str | None, typer.Argument(help="Omit it to list the experiments.")] = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
    output: options.Output = None,
    plot: options.Plot = None,
    html_report: options.HtmlReport = None,
) -> None:
    """Rerun a published experiment, and print the results beside the published ones."""
    with guard_command(outputs=[output, html_report], plot=plot):
        if name is None:
            lines = [f"{key:19}{summary}" for key, summary in EXPERIMENTS.items()]
            print(to_json({"experiments": EXPERIMENTS}) if as_json else "\n".join(lines))
            return
        if name not in EXPERIMENTS:
            raise ValueError(
                f"There is no experiment {name!r}. Choose from {', '.join(EXPERIMENTS)}."
            )
        experiment = import_module(f"ketfit.experiments.{name.replace('-', '_')}")
        with show_progress_bar() as progress:
            result = experiment.run_experiment(seed, progress)
        write_report(result, seed, as_json, output, plot, html_report)
