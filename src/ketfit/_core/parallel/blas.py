"""The thread count of the BLAS libraries, which concurrent callers must share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  Loads SciPy's BLAS, so that it is found beside NumPy's.
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController


@cache
def _find_libraries() -> list[LibController]:
    """Return the multithreaded BLAS libraries that threadpoolctl controls.

    Apple's Accelerate is not one. Nor is Qiskit Aer's serial OpenBLAS, whose count is no limit.
    """
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [item for item in libraries if getattr(item, "threading_layer", None) != "disabled"]


def _has_thread_local_limit(library: LibController) -> bool:
    return library.internal_api == "mkl" or getattr(library, "threading_layer", None) == "openmp"


class _ProcessWideLimits:
    """The limits that are active in any thread. The libraries run at the lowest of them.

    If each thread saved and restored the count itself, one would save another's temporary limit
    and restore it last.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._active_limits: list[int] = []
        # The libraries that are limited now, and the thread count of each before that.
        self.original_counts: dict[LibController, int] = {}

    @contextmanager
    def hold_limit(self, n_threads: int) -> Iterator[None]:
        try:
            with self.lock:
                self._active_limits.append(n_threads)
                self._apply_limits()
            yield
        finally:
            with self.lock:
                self._active_limits.remove(n_threads)
                self._apply_limits()

    def _apply_limits(self) -> None:
        # threadpoolctl ignores every thread but the first that set OpenBLAS's count, until that
        # thread releases control. A limit set here may have to be lifted from another thread.
        had_control = bool(self.original_counts)
        for library in _find_libraries():
            if _has_thread_local_limit(library):
                continue
            current_count = library.num_threads
            original_count = self.original_counts.get(library, current_count)
            new_count = min([original_count, *self._active_limits])
            if new_count != current_count:
                if had_control:
                    OpenBLASController.clear_controlling_thread(force=True)
                library.set_num_threads(new_count)
            if library.num_threads == original_count:
                self.original_counts.pop(library, None)
            else:
                self.original_counts[library] = original_count
        if had_control and not self.original_counts:
            OpenBLASController.clear_controlling_thread(force=True)


_LIMITS = _ProcessWideLimits()


def get_blas_thread_count() -> int | None:
    """Return the thread count that was set outside ketfit, or None if no library is visible."""
    with _LIMITS.lock:
        counts = [
            int(_LIMITS.original_counts.get(library, library.num_threads))
            for library in _find_libraries()
        ]
    return min(counts, default=None)


@contextmanager
def limit_blas_threads(n_threads: int) -> Iterator[None]:
    """Run BLAS on at most ``n_threads`` threads. This is safe to nest and to call concurrently."""
    local_counts = {
        library: count
        for library in _find_libraries()
        if _has_thread_local_limit(library) and (count := library.num_threads) > n_threads
    }
    try:
        for library in local_counts:
            library.set_num_threads(n_threads)
        with _LIMITS.hold_limit(n_threads):
            yield
    finally:
        for library, count in local_counts.items():
            library.set_num_threads(count)
