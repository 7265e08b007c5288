"""The registry of what ``suite.py`` times. Each directory's ``jobs.py`` registers its own jobs.

A job is a generator that takes a size and a random generator, creates its input, and yields one
``Benchmark`` for each method. Each benchmark runs before the next is requested, so a job can yield
``fit`` and then use the fitted model. Peers are imported inside the jobs that use them.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

PACKAGES = ("reservoir", "loading", "markov", "sampling", "neuron", "cli")
ACCESSOR_BASELINE = "get_params"


@dataclass(frozen=True)
class Benchmark:
    """One ketfit call, and the alternatives that it is timed beside.

    ``peers`` do the same work, and the fastest one counts. ``check(actual, expected)`` compares
    ketfit's result with a peer's. Where no library does that work, ``baselines`` are reference
    points, which may do less. ``limit`` explains a speedup below the target.
    """

    method: str  # such as "HiddenMarkovModel.decode"
    run: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]] = field(default_factory=dict)
    check: Callable[[Any, Any], bool] | None = None
    baselines: Mapping[str, Callable[[], Any]] = field(default_factory=dict)
    limit: str = ""

    def __post_init__(self):
        if bool(self.peers) == bool(self.baselines) or bool(self.peers) != bool(self.check):
            raise ValueError(f"{self.method} needs either peers and check, or baselines.")


class Job(NamedTuple):
    create_benchmarks: Callable[..., Iterator[Benchmark]]
    shape: str
    unit: str
    small: int
    large: int


JOBS: dict[str, Job] = {}


def register_job(shape, unit, small, large):
    """Register a job whose work is proportional to its size, which counts ``unit``.

    The function ``benchmark_NAME`` in ``benchmarks/PACKAGE/`` becomes the job ``PACKAGE.NAME``.
    """

    def decorate_job(function):
        package = function.__module__.split(".")[1]
        name = function.__name__.removeprefix("benchmark_")
        JOBS[f"{package}.{name}"] = Job(function, shape, unit, small, large)
        return function

    return decorate_job


def create_accessor_benchmarks(model, **calls):
    """Yield benchmarks of methods that take no data, beside scikit-learn's ``get_params``."""
    for name, call in calls.items():
        yield Benchmark(
            f"{type(model).__name__}.{name}", call, baselines={ACCESSOR_BASELINE: model.get_params}
        )
