"""Numba decorators. Kernels compile on first use, release the GIL and are cached on disk."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from numba import njit
from numba.core import event
from numba.extending import overload

from ketfit._core.jit.cache import enable_disk_cache

type Kernel = Callable[..., Any]
type Decorator = Callable[[Kernel], Kernel]

_BASE_OPTIONS: Any = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INNER_OPTIONS: Any = {"no_cpython_wrapper": True, **_BASE_OPTIONS}
_NO_REFCOUNT_OPTIONS: Any = {"_nrt": False}


def create_kernel_decorator(*fastmath_flags: str, **extra_options: object) -> Decorator:
    """Return a decorator for kernels that Python calls, with these LLVM fast-math flags."""
    options = {"nogil": True, "fastmath": set(fastmath_flags), **_BASE_OPTIONS, **extra_options}

    def decorate_kernel(function: Kernel) -> Kernel:
        dispatcher: Kernel = njit(**options)(function)
        enable_disk_cache(dispatcher, function)
        return dispatcher

    return decorate_kernel


# Called from Python, with arithmetic in the order written.
kernel = create_kernel_decorator()
# Called from Python, with sums reassociated so that they vectorize. NaN still propagates.
summing_kernel = create_kernel_decorator("reassoc", "contract")
# Called from other kernels only.
inner_kernel: Decorator = njit(**_INNER_OPTIONS)
inline_kernel: Decorator = njit(forceinline=True, **_INNER_OPTIONS)
# For code that allocates nothing. Reference counting on a helper's array arguments can take many
# times as long as its arithmetic.
no_refcount_kernel = create_kernel_decorator(**_NO_REFCOUNT_OPTIONS)
inline_no_refcount_kernel: Decorator = njit(
    forceinline=True, **_NO_REFCOUNT_OPTIONS, **_INNER_OPTIONS
)


def overload_by_type(select_implementation: Callable[..., Kernel]) -> Kernel:
    """Return an inline kernel whose implementation is selected from its arguments' Numba types."""

    def call_overload(*_: object) -> Any:
        raise TypeError("This function can only be called from a Numba kernel.")

    options: Any = {"forceinline": True, **_BASE_OPTIONS}
    overload(call_overload, strict=False, jit_options=options)(select_implementation)
    return call_overload


class _FirstCompileListener(event.Listener):
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._notified = False

    def on_start(self, _: event.Event) -> None:
        if not self._notified:  # Numba compiles under a lock
            self._notified = True
            self._callback()

    def on_end(self, _: event.Event) -> None:
        pass


def notify_on_first_compile(callback: Callable[[], None]) -> AbstractContextManager[object]:
    """Within this context, call ``callback`` once, at the first cache miss of a kernel."""
    return event.install_listener("numba:compile", _FirstCompileListener(callback))
