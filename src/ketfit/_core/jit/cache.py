"""The disk cache of compiled kernels, keyed on the source of the entire package.

Numba's own cache is keyed on the file that defines a kernel. It therefore returns outdated machine
code after an upgrade that changes only an inlined helper or a constant in another file.
"""

import hashlib
import pickle
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching, serialize

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_CORRUPTION_ERRORS = (EOFError, pickle.UnpicklingError)
# Numba annotates neither class.
_IndexDataCacheFile: Any = caching.IndexDataCacheFile
_FunctionCache: Any = caching.FunctionCache


@cache
def hash_package_source() -> str:
    """Return a digest of the path and content of every module in the package."""
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py")):
        digest.update(path.relative_to(_PACKAGE_DIRECTORY).as_posix().encode())
        digest.update(path.read_bytes())
    return digest.hexdigest()


class _CacheFile(_IndexDataCacheFile):  # type: ignore[misc]
    """Index and data files that are valid for one version of the source only.

    Numba writes the index before the data and reuses data file names. After a failed or concurrent
    write, a current index can refer to another kernel's data, so the data repeat their own key.
    """

    def __init__(self, cache_path: str, filename_base: str) -> None:
        super().__init__(cache_path, filename_base, source_stamp=None)
        # Numba compares the version before it unpickles the index, which may name removed classes.
        self._version: object = (self._version, hash_package_source())

    def _load_index(self) -> dict[Hashable, str]:
        try:
            return dict(super()._load_index())
        except _CORRUPTION_ERRORS:  # a corrupt index counts as empty, so that it is rewritten
            return {}

    def save(self, key: Hashable, data: object) -> None:
        payload = serialize.dumps((key, data))  # type: ignore[no-untyped-call]
        super().save(key, (self._version, payload))

    def load(self, key: Hashable) -> object:
        match super().load(key):
            case (version, bytes(payload)) if version == self._version:
                stored_key, data = pickle.loads(payload)
                return data if stored_key == key else None
        return None


class _KernelCache(_FunctionCache):  # type: ignore[misc]
    """A cache whose I/O errors and corrupt files cost a compilation, and never abort the caller."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        self._cache_file = _CacheFile(self.cache_path, self._impl.filename_base)

    def _guard_against_spurious_io_errors(self) -> suppress:
        return suppress(OSError, *_CORRUPTION_ERRORS)


def enable_disk_cache(dispatcher: Callable[..., object], function: Callable[..., object]) -> None:
    """Cache ``dispatcher``, the compiled ``function``, if any cache directory is writable."""
    with suppress(RuntimeError):  # Numba found no writable directory
        vars(dispatcher)["_cache"] = _KernelCache(function)
