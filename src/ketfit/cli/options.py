"""The options that commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

REPEAT_HINT = "Give it once for all columns, or once for each."
_RESULTS = "Results"

File = Annotated[
    Path, Argument(help="A table as text, .xlsx, Parquet or .npy, or - for standard input.")
]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
Shots = Annotated[int, Option(min=1, help="Shots for the row that has sampling noise.")]
Repeats = Annotated[
    int | None,
    Option(min=1, help="How many seeds the verdict covers.", show_default="by the data's size"),
]
Backend = Annotated[
    str | None,
    Option(help="Score under this fake IBM backend's noise, such as fez (needs the ibm extra)."),
]
Device = Annotated[
    str, Option(help="Where to simulate: cpu, or cuda or cuda:N for a GPU (needs the torch extra).")
]

AsJson = Annotated[
    bool,
    Option("--json", help="Print one JSON object instead of tables.", rich_help_panel=_RESULTS),
]
Output = Annotated[Path | None, Option(help="Write the results as CSV.", rich_help_panel=_RESULTS)]
Plot = Annotated[
    Path | None, Option(help="Write a plot: .png, .svg or .pdf.", rich_help_panel=_RESULTS)
]
Save = Annotated[
    Path | None,
    Option(help="Write the quantum model, for ketfit predict.", rich_help_panel=_RESULTS),
]
HtmlReport = Annotated[
    Path | None, Option("--report", help="Write one HTML page to share.", rich_help_panel=_RESULTS)
]


def broadcast_option[Value](option: str, values: Sequence[Value], n_columns: int) -> list[Value]:
    if len(values) not in (1, n_columns):
        raise ValueError(
            f"{option} is given {len(values)} times for {n_columns} column(s). {REPEAT_HINT}"
        )
    return list(values) * (n_columns // len(values))
