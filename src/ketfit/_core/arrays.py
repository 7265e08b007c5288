"""Array type aliases, and the backend that decides where arrays are stored."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ketfit._core.errors import ParameterError
from ketfit._core.optional_dependencies import import_optional
from ketfit._core.system_memory import get_available_host_bytes

type FloatArray = NDArray[np.floating[Any]]
type ComplexArray = NDArray[np.complexfloating[Any, Any]]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]
# A NumPy array of any dtype, such as class labels.
type GenericArray = NDArray[Any]
# An array of any library that follows the array API standard, which defines no static type.
type Array = Any
type InplaceFunction = Callable[[Array, Array, Array], object]

_TORCH_NAMESPACE = "array_api_compat.torch"
# Slightly more than one core's cache: longer array calls make threads contend less for the GIL.
_HOST_BATCH_BYTES = 3 * 2**20
# A batch of this size saturates any GPU. A larger one only takes memory from other processes.
_MAX_GPU_BATCH_BYTES = 2**32
_CACHE_LINE_BYTES = 64


@dataclass(frozen=True)
class Backend:
    """An array-API namespace, with the precision and the device to compute on."""

    dtype: str = "float64"
    # Stored by name, because a module cannot be pickled or deep-copied with its estimator.
    namespace: str = "numpy"
    device: Any = None

    @property
    def xp(self) -> ModuleType:
        return np if self.namespace == "numpy" else import_module(self.namespace)

    @property
    def itemsize(self) -> int:
        return 8 if self.dtype == "float64" else 4

    @property
    def on_host(self) -> bool:
        return self.namespace == "numpy"

    def get_available_bytes(self) -> int:
        """Return the number of bytes that this process can still allocate on the device."""
        if not str(self.device).startswith("cuda"):
            return get_available_host_bytes()
        cuda = import_module("torch").cuda
        # PyTorch caches freed memory, so the driver reports it as used.
        cached_bytes = cuda.memory_reserved(self.device) - cuda.memory_allocated(self.device)
        return int(cuda.mem_get_info(self.device)[0] + cached_bytes)

    def get_batch_bytes(self) -> int:
        """Return the working-set size of one batch: the CPU cache, or a fraction of GPU memory."""
        if self.on_host:
            return _HOST_BATCH_BYTES
        return min(_MAX_GPU_BATCH_BYTES, self.get_available_bytes() // 16)

    def empty(self, *shape: int) -> Array:
        """Allocate an uninitialized real array, as ``numpy.empty`` does."""
        if not self.on_host:
            return self.xp.empty(shape, dtype=getattr(self.xp, self.dtype), device=self.device)
        # NumPy aligns to 16 bytes, but products of small matrices are faster on cache lines.
        n_bytes = math.prod(shape) * self.itemsize
        buffer = np.empty(n_bytes + _CACHE_LINE_BYTES, np.uint8)
        offset = -buffer.ctypes.data % _CACHE_LINE_BYTES
        return buffer[offset : offset + n_bytes].view(self.dtype).reshape(shape)

    def to_device(self, values: GenericArray) -> Array:
        """Transfer real or complex host values to the device, in the backend's precision."""
        dtype = np.result_type(self.dtype, np.complex64) if values.dtype.kind == "c" else self.dtype
        contiguous = np.ascontiguousarray(values, dtype)
        if self.on_host:
            return contiguous
        # PyTorch cannot share read-only memory.
        return self.xp.asarray(np.require(contiguous, requirements=["W"]), device=self.device)

    def to_host(self, values: Array) -> FloatArray:
        """Transfer device values to a NumPy array."""
        if self.namespace == _TORCH_NAMESPACE:
            values = values.cpu()
        return np.asarray(values if self.on_host else np.from_dlpack(values))

    def view_as_real(self, values: Array) -> Array:
        """View complex values as (real, imaginary) pairs along the last axis."""
        return values.view(getattr(self.xp, self.dtype))

    def view_as_complex(self, pairs: Array) -> Array:
        """Invert :meth:`view_as_real`."""
        return pairs.view(self.xp.complex128 if self.dtype == "float64" else self.xp.complex64)

    def get_inplace_functions(self, *names: str) -> list[InplaceFunction]:
        """Return the named binary functions as ``f(a, b, out)``, which the standard lacks."""
        functions = [getattr(self.xp, name) for name in names]
        if self.on_host:
            return functions
        adapter = _call_with_out if self.namespace == _TORCH_NAMESPACE else _call_and_assign
        return [partial(adapter, function) for function in functions]


HOST = Backend()


def _call_with_out(function: Callable[..., Array], a: Array, b: Array, out: Array) -> None:
    function(a, b, out=out)


def _call_and_assign(function: Callable[..., Array], a: Array, b: Array, out: Array) -> None:
    out[...] = function(a, b)


def resolve_backend(device: object, dtype: str = "float64") -> Backend:
    """Return NumPy for "cpu", and PyTorch for "cuda", "cuda:N" and "torch:cpu"."""
    if not isinstance(device, str) or not re.fullmatch(r"cpu|torch:cpu|cuda(:\d{1,3})?", device):
        raise ParameterError(
            f"device must be 'cpu', 'cuda' or 'cuda:N' for GPU N, got {device!r}.", "device"
        )
    if device == "cpu":
        return Backend(dtype)
    torch = import_optional("torch", extra="torch", purpose=f"device={device!r}")
    import_optional("array_api_compat", extra="torch", purpose=f"device={device!r}")
    if device == "torch:cpu":
        return Backend(dtype, _TORCH_NAMESPACE, "cpu")
    if not torch.backends.cuda.is_built():
        raise ParameterError(
            f"device={device!r} needs a CUDA build of PyTorch, and {torch.__version__} is not one. "
            "Install one from pytorch.org, or use device='cpu'.",
            "device",
        )
    gpu_index = int(device.partition(":")[2] or 0)
    gpu_count = torch.cuda.device_count()
    if gpu_index >= gpu_count:
        raise ParameterError(
            f"device={device!r} is not available: PyTorch finds {gpu_count} GPU(s). Check "
            "nvidia-smi and CUDA_VISIBLE_DEVICES, or use device='cpu'.",
            "device",
        )
    return Backend(dtype, _TORCH_NAMESPACE, f"cuda:{gpu_index}")


def as_read_only(array: Array) -> Array:
    """Return a read-only view, so that Numba compiles one signature for writable arrays too."""
    view = array.view(np.ndarray)
    view.setflags(write=False)
    return view


def pad_with_zeros(values: FloatArray, multiple: int) -> FloatArray:
    """Return an aligned copy whose last axis is zero-padded to a multiple of ``multiple``."""
    width = values.shape[-1]
    padded: FloatArray = HOST.empty(*values.shape[:-1], -(-width // multiple) * multiple)
    padded[..., :width] = values
    padded[..., width:] = 0
    return padded
