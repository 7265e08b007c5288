"""Many independent tasks that hold the GIL, on worker processes if those repay their start."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import joblib

from ketfit._core.parallel.distributed import count_workers, map_jobs
from ketfit._core.parallel.threads import is_in_worker, limit_threads

# A worker takes about two seconds to import the libraries and load the compiled kernels.
MIN_PARALLEL_SECONDS = 6.0
# The first task may compile or load kernels, so it alone says little about the others.
_MIN_TIMED_TASKS = 2


def map_processes[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], n_workers: int
) -> Iterator[Result]:
    """Yield the result of each task, in order. ``function`` may run on a copy of its task.

    Tasks run in this thread, each with up to ``n_workers`` threads, until their times show that the
    others need ``MIN_PARALLEL_SECONDS``. A backend from ``joblib.parallel_config`` gets all tasks.
    """
    if count_workers() > 1:
        yield from map_jobs(function, tasks, 1)
        return
    can_start_workers = n_workers > 1 and not is_in_worker()
    later_seconds = 0.0  # of the tasks after the first
    for index, task in enumerate(tasks):
        n_remaining = len(tasks) - index
        if can_start_workers and min(index, n_remaining) >= _MIN_TIMED_TASKS:
            task_seconds = later_seconds / (index - 1)
            if n_remaining * task_seconds >= MIN_PARALLEL_SECONDS:
                # Memory maps are read-only, so Numba would recompile each kernel for them.
                parallel = joblib.Parallel(n_workers, return_as="generator", max_nbytes=None)
                job = joblib.delayed(partial(_run_limited, function, 1))
                yield from parallel(map(job, tasks[index:]))
                return
        start_time = time.perf_counter()
        result = _run_limited(function, n_workers, task)
        if index:
            later_seconds += time.perf_counter() - start_time
        yield result


def _run_limited[Task, Result](
    function: Callable[[Task], Result], n_threads: int, task: Task
) -> Result:
    with limit_threads(n_threads):
        return function(task)
