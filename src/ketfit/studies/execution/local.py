"""Execution of runs on this machine's cores, through joblib."""

import os
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import joblib

from ketfit.studies.execution.runner import build_failure_record, execute_run
from ketfit.studies.execution.store import Record, find_finished_record, hash_run, write_record
from ketfit.studies.execution.worker_startup import initialize_worker
from ketfit.studies.tasks.base import Data

WORKER_TERMINATED = "The worker process terminated on every attempt, possibly out of memory."
# One terminated worker breaks the entire pool. After this many, a run is retried in isolation.
_MAX_SHARED_ATTEMPTS = 2


def run_locally(
    run_specs: Sequence[Record], data: Data, directory: Path, n_workers: int
) -> Generator[Record]:
    """Yield each record once it is stored. A terminated worker loses only the active runs."""
    if n_workers == 1:
        yield from (_execute_and_store(run_spec, data, directory) for run_spec in run_specs)
        return
    n_workers = min(n_workers, max(2, len(run_specs)))  # joblib starts no process for one worker
    pending = {hash_run(run_spec): run_spec for run_spec in run_specs}
    crash_counts = Counter[str]()
    while pending:
        isolated_keys = [key for key in pending if crash_counts[key] >= _MAX_SHARED_ATTEMPTS][:1]
        batch = {key: pending[key] for key in isolated_keys or pending}
        try:
            for record in _run_in_workers(list(batch.values()), data, directory, n_workers):
                del pending[hash_run(record)]
                yield record
        except BrokenProcessPool:
            for key in [key for key in batch if key in pending]:
                stored_record = find_finished_record(directory, pending[key])
                if isolated_keys and not stored_record:
                    stored_record = build_failure_record(pending[key], WORKER_TERMINATED)
                    write_record(directory, stored_record)
                if stored_record:
                    del pending[key]
                    yield stored_record
            if not isolated_keys:
                # Runs start in order, so the first pending ones were active.
                crash_counts.update(list(pending)[:n_workers])


def _run_in_workers(
    run_specs: Sequence[Record], data: Data, directory: Path, n_workers: int
) -> Iterator[Record]:
    with joblib.parallel_config(backend="loky", inner_max_num_threads=1):
        parallel = joblib.Parallel(
            n_workers,
            return_as="generator_unordered",
            batch_size=1,
            mmap_mode="c",
            initializer=initialize_worker,
            initargs=(os.getpid(),),
        )
    job = joblib.delayed(_execute_and_store)
    yield from parallel(job(run_spec, data, directory) for run_spec in run_specs)


def _execute_and_store(run_spec: Record, data: Data, directory: Path) -> Record:
    record = execute_run(run_spec, data)
    write_record(directory, record)
    return record
