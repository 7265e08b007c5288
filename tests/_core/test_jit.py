"""The disk cache of compiled kernels, each time in a new process."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ketfit

SOURCE = Path(ketfit.__file__).parent

KERNEL_MODULE = """
from ketfit._core.jit.decorators import kernel
from ketfit.helper import get_value

@kernel
def call_helper():
    return get_value()
"""
HELPER_MODULE = """
from ketfit._core.jit.decorators import inline_kernel

@inline_kernel
def get_value():
    return {}
"""
CALL_KERNEL = """
from ketfit.probe import call_helper
print(call_helper(), sum(call_helper.stats.cache_hits.values()))
"""
# The index is written and the data are not, as when the disk fills up between the two.
FAIL_DATA_WRITE = """
from numba.core import caching

def raise_disk_full(*_):
    raise OSError(28, "No space left on device")

caching.IndexDataCacheFile._save_data = raise_disk_full
"""
# Numba tests a directory by writing to it. File permissions would not stop a test run as root.
DENY_ALL_DIRECTORIES = """
from numba.core import caching

def deny_access(locator):
    raise PermissionError

for locator in vars(caching).values():
    if hasattr(locator, "ensure_cache_path"):
        locator.ensure_cache_path = deny_access
"""
IMPORT_EVERY_MODULE = """
import importlib, pkgutil, ketfit

for module in pkgutil.walk_packages(ketfit.__path__, "ketfit."):
    importlib.import_module(module.name)
"""


def run_python(*arguments, **variables):
    process = subprocess.run(
        [sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process


@pytest.fixture
def run_installed(tmp_path):
    """Return a function that installs a release whose helper returns ``value``, and calls it."""
    package = tmp_path / "ketfit"
    shutil.copytree(SOURCE, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "probe.py").write_text(KERNEL_MODULE)

    def install_and_run(value, preamble=""):
        (package / "helper.py").write_text(HELPER_MODULE.format(value))
        process = run_python(
            "-B",
            "-c",
            preamble + CALL_KERNEL,
            PYTHONPATH=str(tmp_path),
            NUMBA_CACHE_DIR=str(tmp_path / "cache"),
        )
        result, n_cache_hits = map(int, process.stdout.split())
        return {"result": result, "cached": bool(n_cache_hits)}

    return install_and_run


def test_change_to_inlined_helper_invalidates_cache(run_installed):
    assert run_installed(1) == {"result": 1, "cached": False}
    assert run_installed(1) == {"result": 1, "cached": True}
    assert run_installed(2) == {"result": 2, "cached": False}


def test_failed_cache_write_neither_aborts_nor_revives_old_code(run_installed):
    run_installed(1)
    assert run_installed(2, FAIL_DATA_WRITE) == {"result": 2, "cached": False}
    assert run_installed(2) == {"result": 2, "cached": False}
    assert run_installed(2) == {"result": 2, "cached": True}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_truncated_cache_file_is_replaced(run_installed, tmp_path, suffix):
    run_installed(1)
    (path,) = (tmp_path / "cache").rglob(f"*.{suffix}")
    path.write_bytes(b"")
    assert run_installed(1) == {"result": 1, "cached": False}
    assert run_installed(1) == {"result": 1, "cached": True}


def test_kernel_runs_without_writable_cache_directory(run_installed, tmp_path):
    assert run_installed(1, DENY_ALL_DIRECTORIES + IMPORT_EVERY_MODULE)["result"] == 1
    assert not list(tmp_path.rglob("*.nbi"))


def test_numba_options_are_set_in_one_module():
    pattern = re.compile(r"cache=True|\bnjit\b|numba\.jit|import jit\b|jit_options")
    paths = [path for path in SOURCE.rglob("*.py") if pattern.search(path.read_text("utf-8"))]
    assert paths == [SOURCE / "_core" / "jit" / "decorators.py"]


def test_command_reports_compilation_on_first_run_only(tmp_path):
    model_path = tmp_path / "model.ketfit"
    data_path = tmp_path / "days.txt"
    cache_directory = tmp_path / "cache"
    ketfit.save(ketfit.NGramModel(2, tokens="characters").fit("abaabbab" * 10), model_path)
    data_path.write_text("abaab\nbabba\n")
    command = "-m", "ketfit", "predict", str(model_path), str(data_path)
    first, second = (run_python(*command, NUMBA_CACHE_DIR=str(cache_directory)) for _ in range(2))
    assert len(list(cache_directory.rglob("*.nbi"))) > 1
    assert [process.stderr.count("Compiling") for process in (first, second)] == [1, 0]
    assert first.stdout == second.stdout
