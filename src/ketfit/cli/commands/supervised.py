"""``ketfit regress`` and ``ketfit classify``."""

from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any

from typer import Option

from ketfit.cli import options
from ketfit.cli.file_options import add_file_options
from ketfit.cli.runtime import guard_command, save_model, show_progress_bar, write_report
from ketfit.files.tables.file_format import FileFormat
lazy from ketfit import neuron, sampling
lazy from ketfit.files.datasets.features import list_feature_names
lazy from ketfit.files.datasets.supervised import read_dataset
lazy from ketfit.report.supervised import SupervisedReport


def _create_family_option(
    model: str, summary: str, default: str, minimum: int | None = None
) -> Any:
    """Return an option of one family. If it is omitted, the estimator's default applies."""
    panel = f"With --model {model}"
    return Option(help=summary, show_default=default, rich_help_panel=panel, min=minimum)


class Model(StrEnum):
    SAMPLING = "sampling"
    NEURON = "neuron"


class Method(StrEnum):
    REFIT = "refit"
    GLT = "glt"


def _collect_settings(model: Model, families: dict[Model, dict[str, Any]]) -> dict[str, Any]:
    """Return the options that were given, all of which must belong to ``model``."""
    settings = {}
    for family, values in families.items():
        for name, value in values.items():
            if value is None:
                continue
            if family != model:
                raise ValueError(
                    f"--{name} is for --model {family}, and the model is {model}. "
                    f"Omit it, or use --model {family}."
                )
            settings[name] = value
    if "layers" in settings:
        sizes = (text := settings.pop("layers")).strip("()[] ").replace(",", " ").split()
        if not sizes or not all(size.isdecimal() and int(size) for size in sizes):
            raise ValueError(f"--layers must be positive integers, as in 32,16, got {text!r}.")
        settings["hidden_layer_sizes"] = tuple(map(int, sizes))
    return settings


def create_supervised_command(task: str) -> Callable[..., None]:
    @add_file_options
    def run_supervised(
        file: options.File,
        target: Annotated[str, Option(help="The column to predict; its number if unnamed.")],
        model: Annotated[Model, Option(help="The family of models.")] = Model.SAMPLING,
        ignore: Annotated[
            list[str] | None, Option(help="A column to exclude. Repeat it for several.")
        ] = None,
        categorical: Annotated[
            list[str] | None, Option(help="A column whose numbers are categories. Repeatable.")
        ] = None,
        keep: Annotated[
            list[str] | None,
            Option(help="A column to use although it looks like an identifier. Repeatable."),
        ] = None,
        group: Annotated[
            str | None, Option(help="A column whose equal values stay on one side of each split.")
        ] = None,
        time: Annotated[
            str | None, Option(help="A column of dates or numbers: hold out the latest rows.")
        ] = None,
        test_size: Annotated[
            float, Option(min=0.01, max=0.9, help="The fraction of rows that is held out.")
        ] = 0.25,
        repeats: options.Repeats = None,
        tol: Annotated[
            float | None,
            _create_family_option("sampling", "Accepted excess of squared error.", "0.01"),
        ] = None,
        rank: Annotated[
            int | None,
            _create_family_option(
                "sampling", "Keep this many principal directions.", "all", minimum=1
            ),
        ] = None,
        alpha: Annotated[
            float | None, _create_family_option("sampling", "The ridge penalty.", "0")
        ] = None,
        method: Annotated[
            Method | None,
            _create_family_option("sampling", "Sample then refit, or Gilyén-Lloyd-Tang.", "refit"),
        ] = None,
        layers: Annotated[
            str | None,
            _create_family_option(
                "neuron", "Neurons in each hidden layer.", "16,16, or by --backend"
            ),
        ] = None,
        shots: Annotated[
            int | None,
            _create_family_option("neuron", "Shots for each neuron and row.", "1000", minimum=1),
        ] = None,
        activation: Annotated[
            str | None,
            _create_family_option("neuron", "tanh, sigmoid, sin, swish, gelu or relu.", "tanh"),
        ] = None,
        gain: Annotated[
            float | None,
            _create_family_option(
                "neuron", "The factor inside the activation.", "4, or by --backend"
            ),
        ] = None,
        degree: Annotated[
            int | None,
            _create_family_option(
                "neuron", "The degree of its polynomial.", "13, or by --backend", minimum=1
            ),
        ] = None,
        backend: Annotated[
            str | None,
            _create_family_option(
                "neuron",
                "Size, train and score the network for this fake IBM backend's noise, such as fez "
                "(needs the ibm extra).",
                "none",
            ),
        ] = None,
        seed: options.Seed = 0,
        as_json: options.AsJson = False,
        output: options.Output = None,
        plot: options.Plot = None,
        save: options.Save = None,
        html_report: options.HtmlReport = None,
        *,
        file_format: FileFormat,
    ) -> None:
        with guard_command([file], [output, save, html_report], plot):
            sampling_options = {
                "tol": tol,
                "rank": rank,
                "alpha": alpha,
                "method": method and method.value,
            }
            neuron_options = {
                "layers": layers,
                "shots": shots,
                "activation": activation,
                "gain": gain,
                "degree": degree,
                "backend": backend,
            }
            settings = _collect_settings(
                model, {Model.SAMPLING: sampling_options, Model.NEURON: neuron_options}
            )
            compare = neuron.compare if model is Model.NEURON else sampling.compare
            data = read_dataset(
                file,
                target,
                is_classification=task == "classification",
                ignore=ignore or (),
                categorical=categorical or (),
                keep=keep or (),
                group=group,
                time=time,
                file_format=file_format,
            )
            with show_progress_bar() as progress:
                result = compare(
                    data.X,
                    data.y,
                    task,
                    test_size=test_size,
                    repeats=repeats,
                    random_state=seed,
                    progress=progress,
                    **settings,
                )
            encodings = data.X.fit_encodings(result.holdout.train)
            names = list_feature_names(encodings)
            report = SupervisedReport(result, data.target, names, data.row_numbers, data.notes)
            save_model(save, result.model, data.file_format, encoding=encodings, target=data.target)
            write_report(report, seed, as_json, output, plot, html_report)

    return run_supervised
