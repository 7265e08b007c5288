"""The colors and style of all plots, and figures that need no display."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from ketfit.report.text import escape_control_characters

DATA_COLOR = "#333333"
QUANTUM_COLOR = "#0072b2"
CLASSICAL_COLOR = "#e69f00"

_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 10,
}


def escape_label(text: object) -> str:
    """Escape user text for an axis, title or legend, where a dollar sign would start mathtext."""
    return escape_control_characters(str(text)).replace("$", r"\$")


@contextmanager
def create_figure(path: Path, width: float = 9, height: float = 4.5) -> Iterator[Figure]:
    """Yield a figure, and save it on exit in the format of the suffix of ``path``."""
    with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        figure.savefig(path, dpi=130)
