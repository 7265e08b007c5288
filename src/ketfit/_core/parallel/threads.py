"""Thread limits, and the one thread pool implementation."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from threading import Event

import joblib
from joblib.parallel import get_active_backend

from ketfit._core.errors import ParameterError
from ketfit._core.parallel.blas import get_blas_thread_count, limit_blas_threads

# Recorded here as well as in BLAS, because threadpoolctl cannot see every BLAS.
_THREAD_LIMIT = ContextVar("thread_limit", default=sys.maxsize)
# In a pool's task, the event that is set once nothing waits for its result.
_ABANDONED = ContextVar[Event | None]("abandoned", default=None)
# joblib sets both in its worker processes. The first is Accelerate's.
_THREAD_COUNT_VARIABLES = ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")


def _is_in_dask_task() -> bool:
    if "distributed" not in sys.modules:
        return False
    try:
        sys.modules["distributed"].get_worker()
    except ValueError:
        return False
    return True


def is_in_worker() -> bool:
    """Return whether this thread is running a task for joblib or Dask."""
    return bool(get_active_backend()[0].nesting_level) or _is_in_dask_task()


@cache
def _count_cores() -> int:
    return int(joblib.cpu_count())


def _get_default_thread_count() -> int:
    if _is_in_dask_task():
        return 1
    n_threads = get_blas_thread_count()
    if n_threads is None:
        values = [os.environ.get(name, "") for name in _THREAD_COUNT_VARIABLES]
        limits = [int(value) for value in values if value.isdecimal() and int(value)]
        n_threads = min([_count_cores(), *limits])
    return min(n_threads, _THREAD_LIMIT.get())


def check_n_jobs(n_jobs: object) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ParameterError(
            f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.", "n_jobs"
        )


def resolve_n_jobs(n_jobs: int | None) -> int:
    """Convert ``n_jobs`` to a thread count. None is every core that outer limits allow.

    In a worker, None and -1 are the worker's allocation: joblib sets it, and Dask's is one thread.
    """
    check_n_jobs(n_jobs)
    if n_jobs is None:
        return _get_default_thread_count()
    if n_jobs > 0:
        return n_jobs
    n_cores = _get_default_thread_count() if is_in_worker() else _count_cores()
    return max(1, n_cores + 1 + n_jobs)


@contextmanager
def limit_threads(n_threads: int) -> Iterator[None]:
    """Limit BLAS, and what ``n_jobs=None`` resolves to in this thread, to ``n_threads``."""
    with _THREAD_LIMIT.set(min(n_threads, _THREAD_LIMIT.get())), limit_blas_threads(n_threads):
        yield


class ThreadPool:
    """Worker threads that persist between calls of :meth:`map`, each with one BLAS thread.

    joblib's pool is not used: it polls for results every 10 ms, longer than many tasks take.
    """

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads
        self._executor = ThreadPoolExecutor(n_threads)  # starts its threads on first use

    def map[Task, Result](
        self,
        function: Callable[[Task], Result],
        tasks: Sequence[Task],
        on_error: Callable[[], None] = lambda: None,
    ) -> list[Result]:
        """Apply ``function`` to each task, and return the results in order.

        ``on_error`` is called on Ctrl-C or an exception, to cancel long tasks that are running.
        A task that calls ``map`` itself is also cancelled at its next call.
        """
        if (outer_event := _ABANDONED.get()) is not None and outer_event.is_set():
            raise CancelledError
        abandoned = Event()

        def run_task(task: Task) -> Result:
            with _ABANDONED.set(abandoned), limit_threads(1):
                return function(task)

        with limit_threads(1):
            if min(self.n_threads, len(tasks)) <= 1:
                return [function(task) for task in tasks]
            try:
                return list(self._executor.map(run_task, tasks))
            except BaseException:
                abandoned.set()
                on_error()
                raise

    def close(self) -> None:
        """Wait for running tasks, and stop the threads. Garbage collection also stops them."""
        self._executor.shutdown()


def map_threads[Task, Result](
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    n_threads: int,
    on_error: Callable[[], None] = lambda: None,
) -> list[Result]:
    """Run :meth:`ThreadPool.map` on a temporary pool."""
    pool = ThreadPool(max(n_threads, 1))
    try:
        return pool.map(function, tasks, on_error)
    finally:
        pool.close()
