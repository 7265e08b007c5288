"""Memory checks under the limits of a process and of a container."""

import subprocess
import sys

import pytest

from ketfit._core import system_memory
from ketfit._core.memory import check_memory

MIB = 2**20

FIT_UNDER_LIMIT = """
import resource, psutil, ketfit

reservoir = ketfit.QuantumReservoir(12)
limit = psutil.Process().memory_info().{usage} + 2**29
resource.setrlimit(resource.{resource}, (limit, limit))
reservoir.fit([0, 1])
"""


@pytest.fixture
def create_cgroups(tmp_path, monkeypatch):
    def write_files(membership, files):
        for name, content in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    monkeypatch.setattr(system_memory, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(system_memory, "_CGROUP_ROOT", tmp_path)
    return write_files


def test_cgroup_v2_uses_the_tightest_ancestor_and_reclaims_page_cache(create_cgroups):
    create_cgroups(
        "0::/job/step",
        {
            "job/step/memory.max": "max",
            "job/memory.max": 300 * MIB,
            "job/memory.current": 250 * MIB,
            "job/memory.stat": f"anon 1\nactive_file {20 * MIB}\ninactive_file {30 * MIB}",
            "memory.max": 900 * MIB,
            "memory.current": 250 * MIB,
            "memory.stat": "anon 1",
        },
    )
    assert system_memory.get_available_host_bytes() == 100 * MIB
    check_memory("The job", 100 * MIB, "")
    with pytest.raises(ValueError, match=r"The job needs about 0\.125 GiB.*0\.0977 GiB are free"):
        check_memory("The job", 128 * MIB, "")


def test_cgroup_v1_container_sees_its_group_at_the_root(create_cgroups):
    create_cgroups(
        "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc",
        {
            "memory/memory.limit_in_bytes": 200 * MIB,
            "memory/memory.usage_in_bytes": 150 * MIB,
            "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {10 * MIB}",
        },
    )
    assert system_memory.get_available_host_bytes() == 60 * MIB


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems do not enforce these limits.")
@pytest.mark.parametrize(("resource", "usage"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_fit_is_rejected_under_a_process_limit(resource, usage):
    program = FIT_UNDER_LIMIT.format(resource=resource, usage=usage)
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "GiB are free" in process.stderr.splitlines()[-1]
