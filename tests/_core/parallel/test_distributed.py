"""Restarts and candidates on joblib's backends, against the same work in this process."""

import os
import threading

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_array_equal

from ketfit import EchoStateNetwork, HiddenMarkovModel, ReservoirForecaster
from ketfit._core.parallel.distributed import count_workers, map_jobs
from ketfit._core.parallel.threads import resolve_n_jobs
from ketfit.markov import select_size
from ketfit.reservoir import tasks, tune

SYMBOLS = [np.random.default_rng(0).integers(3, size=300).cumsum() % 4]


@pytest.fixture(scope="module", params=["loky", "dask"])
def backend(request):
    if request.param == "loky":
        yield {"backend": "loky", "n_jobs": 2}
        return
    distributed = pytest.importorskip("distributed")
    # Tasks travel over TCP as to any worker, but one in this process need not import ketfit again.
    cluster_options = {
        "n_workers": 1,
        "threads_per_worker": 2,
        "processes": False,
        "protocol": "tcp",
    }
    with (
        distributed.LocalCluster(
            host="127.0.0.1", dashboard_address=None, **cluster_options
        ) as cluster,
        distributed.Client(cluster),
    ):
        yield {"backend": "dask"}


def run_locally_and_remotely(backend, function):
    local = function()
    with parallel_config(**backend):
        return local, function()


@pytest.mark.parametrize("config", [{}, {"n_jobs": 2}, {"backend": "threading", "n_jobs": 2}])
def test_tasks_run_in_process_without_process_backend(config):
    with parallel_config(**config):
        assert set(map_jobs(lambda _: os.getpid(), range(3), 2)) == {os.getpid()}


def test_tasks_run_in_workers_and_nested_tasks_stay_there(backend):
    def run_outer_task(number):
        def get_worker_id(
            _=None,
        ):  # a local function is sent by value, so workers need not find this file
            return os.getpid(), threading.get_ident()

        inner = set(map_jobs(get_worker_id, range(3), resolve_n_jobs(None)))
        return number, get_worker_id(), inner, count_workers(), resolve_n_jobs(-1)

    with parallel_config(**backend):
        results = list(map_jobs(run_outer_task, range(4)))
    assert [result[0] for result in results] == [0, 1, 2, 3]
    for _, worker, inner, n_workers, n_threads in results:
        assert worker != (os.getpid(), threading.get_ident())
        assert (inner, n_workers, n_threads) == ({worker}, 1, 1)


def test_restarts_and_size_selection_are_backend_independent(backend):
    model = HiddenMarkovModel(n_init=3, tol=1e-3, random_state=0)
    local, remote = run_locally_and_remotely(
        backend, lambda: select_size(model, SYMBOLS, n_states=[2, 3])
    )
    assert local.scores == remote.scores
    assert_array_equal(local.model.restart_scores_, remote.model.restart_scores_)
    assert_array_equal(local.model.history_, remote.model.history_)


def test_forecasts_are_backend_independent(backend):
    series = [0.3]
    while len(series) < 150:
        series.append(3.9 * series[-1] * (1 - series[-1]))
    columns = np.column_stack([series, np.sin(np.arange(150))])
    model = ReservoirForecaster(EchoStateNetwork(10), n_candidates=3, random_state=0)
    local, remote = run_locally_and_remotely(backend, lambda: model.fit(columns).forecast(5))
    assert model.reservoir_weight_[0] > 0.5
    assert_array_equal(local, remote)


def test_tuning_and_progress_are_backend_independent(backend):
    u, y = tasks.narma(300, order=2, random_state=0)

    def run_tuning():
        steps = []
        best = tune(
            EchoStateNetwork(10),
            u,
            y,
            n_candidates=14,
            random_state=0,
            progress=lambda _, completed, total: steps.append(completed),
        )
        assert steps == list(range(15))
        return best

    local, remote = run_locally_and_remotely(backend, run_tuning)
    assert local.reservoir.get_params() == remote.reservoir.get_params()
    assert_array_equal(local.predict(u), remote.predict(u))


# Last, because loky responds to an exception by starting new workers.
def test_worker_exception_reaches_caller(backend):
    with parallel_config(**backend), pytest.raises(ValueError, match="n_states"):
        select_size(HiddenMarkovModel(), SYMBOLS, n_states=[0, -1])
