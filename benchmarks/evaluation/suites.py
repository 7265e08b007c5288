"""The data sets on which a command's verdict is checked. Each family defines its own suites."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ketfit.evaluation.comparison import Comparison


@dataclass(frozen=True)
class Suite:
    """The comparisons of one command, at its defaults."""

    name: str
    # From an index to the comparison on a generated data set where no quantum model has an edge.
    run_null: Callable[[int], Comparison]
    # By name of a real data set, from a seed to its comparison.
    real: Mapping[str, Callable[[int], Comparison]] = field(default_factory=dict)
    # As ``run_null``, where the quantum model has an edge.
    run_positive: Callable[[int], Comparison] | None = None
