"""Results as terminal tables, JSON, plots and HTML."""

from pathlib import Path
from typing import Any, Protocol

lazy import pandas as pd

lazy from ketfit._core.estimator import Estimator


class Report(Protocol):
    """A command's result, in each output format."""

    @property
    def quantum_model(self) -> Estimator | None:
        """The model whose circuit cost the HTML report states."""

    def print(self) -> None: ...

    def to_dict(self) -> dict[str, Any]: ...

    def to_frame(self) -> pd.DataFrame: ...

    def save_plot(self, path: Path) -> None: ...
