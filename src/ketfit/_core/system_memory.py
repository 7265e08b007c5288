"""The host memory that this process can still allocate."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


class _CgroupLayout(NamedTuple):
    subdirectory: str
    limit_file: str
    usage_file: str
    # The prefix of the page-cache counters in memory.stat that include child groups.
    statistic_prefix: str


_CGROUP_V2 = _CgroupLayout("", "memory.max", "memory.current", "")
_CGROUP_V1 = _CgroupLayout("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_")


def get_available_host_bytes() -> int:
    """Return the least headroom under the machine's, the process's and the container's limits."""
    machine_bytes = int(psutil.virtual_memory().available)
    return max(0, min([machine_bytes, *_iterate_rlimit_headroom(), *_iterate_cgroup_headroom()]))


def _iterate_rlimit_headroom() -> Iterator[int]:
    """Yield the bytes left under ``ulimit -v`` and ``ulimit -d``, where the system has them."""
    if not hasattr(psutil.Process, "rlimit"):
        return
    process = psutil.Process()
    for resource, usage_field in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
        soft_limit = process.rlimit(resource)[0]
        if soft_limit != psutil.RLIM_INFINITY:
            yield soft_limit - getattr(process.memory_info(), usage_field)


def _iterate_cgroup_headroom() -> Iterator[int]:
    """Yield the bytes left in the process's control group and in each ancestor with a limit.

    Docker, Kubernetes and Slurm limit memory this way.
    """
    if not _CGROUP_MEMBERSHIP_FILE.exists():
        return
    for line in _CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
        _, controllers, group_name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        layout = _CGROUP_V1 if controllers else _CGROUP_V2
        group = Path(group_name.lstrip("/"))
        for ancestor in (group, *group.parents):
            # A container mounts only its own group, as the root, and "max" means no limit.
            with suppress(OSError, ValueError):
                yield _read_cgroup_headroom(_CGROUP_ROOT / layout.subdirectory / ancestor, layout)


def _read_cgroup_headroom(directory: Path, layout: _CgroupLayout) -> int:
    limit = int((directory / layout.limit_file).read_text())
    usage = int((directory / layout.usage_file).read_text())
    statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
    # The usage includes the page cache, which the kernel reclaims before it enforces the limit.
    page_cache = sum(
        int(statistics.get(layout.statistic_prefix + name, 0))
        for name in ("active_file", "inactive_file")
    )
    return limit - usage + page_cache
