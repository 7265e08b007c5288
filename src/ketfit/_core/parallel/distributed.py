"""Independent restarts and candidates on the backend that ``joblib.parallel_config`` selects.

Without one they run in this process. So does all work that starts inside a worker, because the
outer job has already allocated the cores.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from threading import Event
from typing import Self

import joblib
from joblib.parallel import get_active_backend

from ketfit._core.parallel.threads import is_in_worker, limit_threads, map_threads


class Cancellation(Event):
    """Signals threads to stop. A copy in another process is never set: joblib ends those tasks."""

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()


def count_workers() -> int:
    """Return the number of workers of :func:`map_jobs`, or 1 if it runs in this process."""
    # Only a backend that was selected by name overrides the preference.
    backend, n_jobs = get_active_backend(prefer="threads")
    if (
        getattr(backend, "uses_threads", False)
        or not backend.supports_return_generator
        or is_in_worker()
    ):
        return 1
    return int(backend.effective_n_jobs(n_jobs or backend.default_n_jobs))


def map_jobs[Task, Result](
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    n_threads: int | None = None,
    on_error: Callable[[], None] = lambda: None,
) -> Iterable[Result]:
    """Return the result of each task, in order. ``function`` may run on a copy of its closure.

    In this process, ``n_threads`` and ``on_error`` are those of ``map_threads``. With
    ``n_threads=None`` the tasks run lazily and sequentially, and each may start its own threads.
    """
    if len(tasks) <= 1 or count_workers() == 1:
        if n_threads is None:
            return map(function, tasks)
        return map_threads(function, tasks, n_threads, on_error)
    job = joblib.delayed(function if n_threads is None else partial(_run_on_one_thread, function))
    # Memory maps are disabled: they are read-only, so Numba would recompile each kernel for them.
    parallel = joblib.Parallel(return_as="generator", max_nbytes=None, batch_size=1)
    results: Iterable[Result] = parallel(job(task) for task in tasks)
    return results


def _run_on_one_thread[Task, Result](function: Callable[[Task], Result], task: Task) -> Result:
    with limit_threads(1):
        return function(task)
