"""The options that describe a file, which every command that reads one has."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from ketfit.cli.runtime import guard_command
from ketfit.files.tables.file_format import LIST_OPTIONS, FileFormat

_PANEL = "Reading the file (detected unless given)"
_HELP = {
    "encoding": "Such as utf-8 or cp1251.",
    "separator": "One character, or tab, space or none.",
    "decimal": "The decimal separator: a point or a comma.",
    "date_format": "Such as %d/%m/%Y.",
    "sheet": "A workbook's sheet, by name or number.",
    "header": "The row of the column names, from 1, or none.",
    "skip_rows": "A number of leading rows, or ranges of rows such as 2-2,90-.",
    "missing": "A further marker of a missing value, such as -99.99. Repeatable.",
    "not_missing": "A marker or code that is a real value here, such as NA. Repeatable.",
}


def add_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter ``file_format`` of ``command`` by one option for each of its fields."""

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        with guard_command():
            file_format = FileFormat(**{name: arguments.pop(name) for name in _HELP})
        command(**arguments, file_format=file_format)

    parameters = dict(inspect.signature(command).parameters)
    del parameters["file_format"]
    for name, text in _HELP.items():
        value_type: Any = (list[str] if name in LIST_OPTIONS else str) | None
        annotation = Annotated[value_type, Option(help=text, rich_help_panel=_PANEL)]
        parameters[name] = inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )
    # Typer reads both the signature and the annotations.
    run_command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    run_command.__annotations__ = {name: value.annotation for name, value in parameters.items()}
    return run_command
