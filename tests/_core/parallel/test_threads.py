"""Thread limits under concurrency, with and without a BLAS that threadpoolctl can see."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

import ketfit
from ketfit._core.parallel import blas, threads
from ketfit._core.parallel.threads import limit_threads, map_threads, resolve_n_jobs


def get_blas_thread_counts():
    return {library.num_threads for library in blas._find_libraries()}


@pytest.fixture
def blas_on_three_threads():
    """Set three threads as the environment would, so that no Python thread controls the count."""
    if not blas._find_libraries():
        pytest.skip("threadpoolctl cannot see this BLAS.")
    limiter = ThreadpoolController().limit(limits=3, user_api="blas")
    blas.OpenBLASController.clear_controlling_thread()
    yield
    limiter.restore_original_limits()
    blas.OpenBLASController.clear_controlling_thread()


@pytest.mark.usefixtures("blas_on_three_threads")
def test_overlapping_limits_are_lifted_by_the_last_thread():
    entered = threading.Event()
    released = threading.Event()

    def hold_limit():
        with limit_threads(1):
            entered.set()
            released.wait(30)
            return get_blas_thread_counts()

    with ThreadPoolExecutor(1) as pool:
        with limit_threads(1):
            future = pool.submit(hold_limit)
            assert entered.wait(30)
        # The other thread's limit is not this thread's default.
        n_threads = resolve_n_jobs(None)
        released.set()
        assert future.result() == {1}
    assert n_threads == 3
    assert get_blas_thread_counts() == {3}


@pytest.mark.usefixtures("blas_on_three_threads")
def test_concurrent_transforms_restore_blas_threads():
    inputs = np.random.default_rng(0).uniform(size=300)
    reservoir = ketfit.QuantumReservoir(4, random_state=0).fit(inputs)
    expected = reservoir.transform(inputs)
    with ThreadPoolExecutor(4) as pool:
        for actual in pool.map(reservoir.transform, [inputs] * 40):
            np.testing.assert_array_equal(actual, expected)
    assert get_blas_thread_counts() == {3}


@pytest.mark.usefixtures("blas_on_three_threads")
def test_nested_limits_apply_the_minimum_and_survive_exceptions():
    def raise_under_limit():
        with limit_threads(1), limit_threads(8):
            raise KeyError(get_blas_thread_counts())

    with limit_threads(2):
        with pytest.raises(KeyError, match=r"\{1\}"):
            raise_under_limit()
        assert get_blas_thread_counts() == {2}
    assert get_blas_thread_counts() == {3}


def test_limits_hold_without_a_visible_blas(monkeypatch):
    monkeypatch.setattr(blas, "_find_libraries", list)
    monkeypatch.setattr(threads, "_count_cores", lambda: 8)
    for name in threads._THREAD_COUNT_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    assert resolve_n_jobs(None) == 8
    with limit_threads(2):
        assert resolve_n_jobs(None) == 2
    assert map_threads(lambda _: resolve_n_jobs(None), range(4), 2) == [1] * 4
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "3")
    assert resolve_n_jobs(None) == 3


@pytest.mark.usefixtures("blas_on_three_threads")
def test_serial_blas_of_another_library_is_not_a_limit():
    pytest.importorskip("qiskit_aer")
    blas._find_libraries.cache_clear()
    assert resolve_n_jobs(None) == 3


def test_an_exception_cancels_a_running_task_at_its_next_map():
    started = threading.Event()
    failed = threading.Event()
    completed = []

    def run_task(should_fail):
        if should_fail:
            started.wait(60)
            raise KeyError
        started.set()
        failed.wait(60)
        map_threads(completed.append, [1], 1)

    with pytest.raises(KeyError):
        map_threads(run_task, [True, False], 2, on_error=failed.set)
    assert completed == []
