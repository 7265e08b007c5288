"""One call for each series of a panel, whose errors and warnings name the series."""

import operator
import reprlib
import warnings
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice

from ketfit._core.parallel.processes import map_processes
from ketfit._core.parallel.threads import resolve_n_jobs
from ketfit._core.progress import ProgressCallback, ignore_progress
from ketfit.reservoir.inputs.timeline import warn_caller

_MAX_LISTED_IDS = 5
_MAX_WARNINGS = 5


def map_series[Result](
    tasks: Mapping[Hashable, Callable[[], Result]],
    n_jobs: int | None,
    progress: ProgressCallback = ignore_progress,
    description: str = "",
) -> dict[Hashable, Result]:
    """Run each series' task. Series that give the same warning share one."""
    results: dict[Hashable, Result] = {}
    keys_by_message: dict[str, list[Hashable]] = {}
    progress(description, 0, len(tasks))
    calls = [partial(_run_task, key, task) for key, task in tasks.items()]
    outcomes = map_processes(operator.call, calls, resolve_n_jobs(n_jobs))
    for key, (result, messages) in zip(tasks, outcomes, strict=True):
        results[key] = result
        for message in messages:
            keys_by_message.setdefault(message, []).append(key)
        progress(description, len(results), len(tasks))
    for message, keys in islice(keys_by_message.items(), _MAX_WARNINGS):
        warn_caller(f"{describe_ids(keys)}: {message}")
    other_keys = {key: None for keys in [*keys_by_message.values()][_MAX_WARNINGS:] for key in keys}
    if other_keys:
        warn_caller(f"{describe_ids(other_keys)} gave further warnings. Fit one alone to see them.")
    return results


def describe_ids(keys: Collection[Hashable]) -> str:
    """Return "Series 'a'" or "7 series ('a', 'b', ...)"."""
    listed = ", ".join(map(reprlib.Repr(maxstring=60).repr, islice(keys, _MAX_LISTED_IDS)))
    if len(keys) == 1:
        return f"Series {listed}"
    return f"{len(keys):,} series ({listed}{', ...' * (len(keys) > _MAX_LISTED_IDS)})"


@contextmanager
def name_series(key: Hashable) -> Iterator[None]:
    """Prefix the message of a ``ValueError`` with the series' id."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{describe_ids([key])}: {error}") from error


def _run_task[Result](key: Hashable, task: Callable[[], Result]) -> tuple[Result, list[str]]:
    with name_series(key), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        result = task()
    return result, list(dict.fromkeys(str(warning.message) for warning in caught))
