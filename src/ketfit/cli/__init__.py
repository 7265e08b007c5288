"""The ``ketfit`` command. Its modules import numerical libraries lazily, so that help is fast."""

import gc
import io
import signal
import sys
from typing import Annotated

import typer

import ketfit
from ketfit.cli.commands.distribution import run_distribution
from ketfit.cli.commands.export import run_export
from ketfit.cli.commands.forecast import run_forecast
from ketfit.cli.commands.predict import run_predict
from ketfit.cli.commands.price import run_price
from ketfit.cli.commands.reproduce import run_reproduce
from ketfit.cli.commands.sequences import run_sequences
from ketfit.cli.commands.supervised import create_supervised_command
from ketfit.cli.commands.sweep import run_sweep

_EXIT_INTERRUPTED = 130

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("forecast")(run_forecast)
app.command("distribution")(run_distribution)
app.command("price")(run_price)
app.command("sequences")(run_sequences)
app.command(
    "regress", help="Predict a column of numbers from the others, beside classical baselines."
)(create_supervised_command("regression"))
app.command(
    "classify", help="Predict a column of labels from the others, beside classical baselines."
)(create_supervised_command("classification"))
app.command("predict")(run_predict)
app.command("export")(run_export)
app.command("sweep")(run_sweep)
app.command("reproduce")(run_reproduce)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"ketfit {ketfit.__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Quantum machine learning on your own files, next to a good classical method."""


def main() -> None:
    # Imports create many long-lived objects. Scanning them, during the run and again at exit,
    # takes a fifth of a short command's time.
    gc.set_threshold(200_000)
    # A terminal that is not UTF-8 shows a question mark for a character such as ±.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    interrupted = False

    def handle_interrupt(*_: object) -> None:
        # Not KeyboardInterrupt, which scikit-learn's MLP catches to return a half-trained model.
        nonlocal interrupted
        interrupted = True
        sys.exit(_EXIT_INTERRUPTED)

    signal.signal(signal.SIGINT, handle_interrupt)
    try:
        app(prog_name="ketfit")
    except Exception:
        if not interrupted:
            raise
        sys.exit(_EXIT_INTERRUPTED)  # inside a Numba call, SystemExit surfaces as a SystemError
    finally:
        gc.freeze()
