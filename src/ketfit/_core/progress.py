"""The ``progress`` callback of long-running functions."""

from collections.abc import Callable

# Called with a description of the current task, the completed count and the total count.
type ProgressCallback = Callable[[str, int, int], None]


def ignore_progress(description: str, completed: int, total: int) -> None:
    """Do nothing. This is the default ``progress`` callback."""
