"""Rejection of jobs that do not fit in memory, before anything is allocated."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ketfit._core.arrays import HOST, Backend

# Querying the available memory takes longer than a job of this size.
MIN_CHECKED_BYTES = 2**26

_IS_SUSPENDED = ContextVar("is_suspended", default=False)


@contextmanager
def suspend_memory_checks() -> Iterator[None]:
    """Let every check pass, in order to validate the parameters of a job that will not be run."""
    with _IS_SUSPENDED.set(True):
        yield


def check_memory(subject: str, n_bytes: float, remedy: str, backend: Backend = HOST) -> None:
    """Raise ``ValueError``, naming ``subject`` and ``remedy``, unless ``n_bytes`` are available."""
    if n_bytes <= MIN_CHECKED_BYTES or _IS_SUSPENDED.get():
        return
    available_bytes = backend.get_available_bytes()
    if n_bytes > available_bytes:
        location = "" if backend.on_host else f" on {backend.device}"
        raise ValueError(
            f"{subject} needs about {_format_gibibytes(n_bytes)} of memory{location}, "
            f"and {_format_gibibytes(available_bytes)} are free. {remedy}"
        )


def _format_gibibytes(n_bytes: float) -> str:
    size = n_bytes / 2**30
    return f"{size:,.0f} GiB" if 100 <= size < 1e9 else f"{size:.3g} GiB"
