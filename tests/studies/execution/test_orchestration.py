import signal
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress

import joblib
import psutil
import pytest
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal
from threadpoolctl import threadpool_limits

import ketfit
from ketfit._core.parallel.threads import resolve_n_jobs
from ketfit.studies import read_runs
from ketfit.studies.execution import local
from ketfit.studies.tasks import reservoirs

SMALL = {"n_qubits": 2, "washout": 50, "n_train": 200, "n_test": 100}
STUDY = {
    "task": "narma",
    "seeds": 6,
    "fixed": SMALL,
    "grid": {"shots": [100, "none"], "time": [1, 2]},
}


@pytest.fixture(scope="module")
def table():
    return ketfit.sweep(STUDY, n_jobs=1).table


@pytest.fixture(autouse=True)
def _handle_interrupts():
    """A shell starts a background job with Ctrl-C ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def call_after_runs(n_runs, action):
    return lambda description, completed, total: completed == n_runs and action()


def call_before_each_run(monkeypatch, action):
    score_run = reservoirs.NarmaTask.score_run
    monkeypatch.setattr(
        reservoirs.NarmaTask,
        "score_run",
        lambda task, run, data: (action(run), score_run(task, run, data))[1],
    )


def test_interrupted_study_resumes_and_changed_study_does_not(tmp_path, table, monkeypatch):
    def run_sweep(progress=lambda *_: None, **changes):
        return ketfit.sweep(STUDY | changes, store=tmp_path, n_jobs=1, progress=progress)

    with pytest.raises(KeyboardInterrupt):
        run_sweep(call_after_runs(5, lambda: signal.raise_signal(signal.SIGINT)))
    next(tmp_path.iterdir()).write_text("")
    resumed = run_sweep()
    assert resumed.n_reused == 4
    assert_frame_equal(resumed.table, table, check_exact=True)
    assert run_sweep(seeds=7).n_reused == 24
    assert run_sweep(seeds=1, fixed=SMALL | {"order": 5}).n_reused == 0
    assert run_sweep(seeds=1, rival={"n_units": 5}).n_reused == 0
    monkeypatch.setattr(ketfit, "__version__", "99")
    assert run_sweep(seeds=1).n_reused == 0


def test_run_that_suppresses_ctrl_c_is_not_stored(tmp_path, monkeypatch):
    def suppress_interrupt(run):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)

    call_before_each_run(monkeypatch, suppress_interrupt)
    with pytest.raises(KeyboardInterrupt):
        ketfit.sweep(STUDY, store=tmp_path, n_jobs=1)
    assert not list(tmp_path.iterdir())


def test_failed_run_is_recorded_and_retried(tmp_path, table, monkeypatch):
    with monkeypatch.context() as patch:
        call_before_each_run(patch, lambda run: 1 / run.seed)
        result = ketfit.sweep(STUDY, store=tmp_path, n_jobs=1)
    assert result.n_failed == 4
    assert set(read_runs(tmp_path)["error"].dropna()) == {"ZeroDivisionError: division by zero"}
    result = ketfit.sweep(STUDY, store=tmp_path, n_jobs=1)
    assert result.n_reused == 20
    assert_frame_equal(result.table, table, check_exact=True)


def test_incompatible_values_fail_only_their_combination():
    grid = {"input_gain": [0.5, 1], "input_offset": [0, 0.5]}
    result = ketfit.sweep(STUDY | {"seeds": 1, "grid": grid}, n_jobs=1)
    assert result.table.dropna(subset="error")["setting"].tolist() == [4]


def test_run_has_one_thread(monkeypatch):
    thread_counts = set()
    call_before_each_run(
        monkeypatch,
        lambda _: thread_counts.add((resolve_n_jobs(None), joblib.effective_n_jobs(-1))),
    )
    with threadpool_limits(2), joblib.parallel_config(backend="threading"):
        ketfit.sweep(STUDY | {"seeds": 1}, n_jobs=1)
    assert thread_counts == {(1, 1)}


def test_table_is_unchanged_when_a_local_worker_is_killed(tmp_path, table):
    def kill_worker():
        # loky names each worker on its command line.
        children = psutil.Process().children()
        next(item for item in children if "LokyProcess" in " ".join(item.cmdline())).kill()
        stored.update({path: path.stat().st_mtime_ns for path in tmp_path.glob("[!.]*")})

    stored = {}
    result = ketfit.sweep(STUDY, store=tmp_path, n_jobs=2, progress=call_after_runs(3, kill_worker))
    assert_frame_equal(result.table, table, check_exact=True)
    assert len(stored) >= 3
    assert all(path.stat().st_mtime_ns == time for path, time in stored.items())


def test_run_that_always_kills_its_worker_fails_alone(monkeypatch):
    def run_in_workers(run_specs, data, directory, n_workers):
        for index, run_spec in enumerate(run_specs):
            active_runs = run_specs[index : index + n_workers]
            if any(item["seed"] == 3 and item["setting"]["time"] == 1 for item in active_runs):
                raise BrokenProcessPool
            yield local._execute_and_store(run_spec, data, directory)

    monkeypatch.setattr(local, "_run_in_workers", run_in_workers)
    failed = ketfit.sweep(STUDY, n_jobs=2).table.dropna(subset="error")
    assert failed[["setting", "seed"]].to_numpy().tolist() == [[1, 3], [3, 3]]


def test_table_is_unchanged_when_a_dask_worker_leaves(table):
    local_only = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **local_only) as pool,
        Client(pool) as client,
    ):
        address = pool.scheduler_address
        worker = next(iter(pool.workers.values()))
        close_worker = call_after_runs(3, lambda: client.loop.add_callback(worker.close))
        result = ketfit.sweep(STUDY, scheduler=address, progress=close_worker)
        assert len(client.nthreads()) == 1
        with pytest.raises(ValueError, match=r"grid\.time = -1"):
            ketfit.sweep(STUDY | {"grid": {"time": [-1]}}, scheduler=client)
    assert_frame_equal(result.table, table, check_exact=True)


def test_invalid_scheduler_address_is_reported():
    with pytest.raises(ConnectionError, match="No Dask scheduler answers at nonsense://"):
        ketfit.sweep(STUDY, scheduler="nonsense://127.0.0.1")
