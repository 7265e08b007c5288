"""Wall-clock times that exclude JIT compilation."""

import time
from collections.abc import Callable
from functools import partial

from numba.core import event
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

_MAX_REPEATED_SECONDS = 1.0


def time_call[Result](function: Callable[[], Result]) -> tuple[Result, float]:
    """Return the result of ``function``, and its seconds less those of loading or compiling."""
    compile_seconds = [0.0]
    with event.install_timer("numba:compiler_lock", compile_seconds.append):
        start_time = time.perf_counter()
        result = function()
        seconds = time.perf_counter() - start_time
    return result, max(0.0, seconds - sum(compile_seconds))


def time_fit(model: BaseEstimator, X: ArrayLike, y: ArrayLike, warm: bool = False) -> float:
    """Fit ``model`` and return the seconds.

    With ``warm``, a short fit is repeated, because the first one may include imports.
    """
    fit = partial(model.fit, X, y)
    seconds = time_call(fit)[1]
    if warm and seconds < _MAX_REPEATED_SECONDS:
        return min(seconds, time_call(fit)[1])
    return seconds
