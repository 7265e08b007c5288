"""The entry point of a study: validate it, execute the runs that are not stored, collect all."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
lazy from distributed import Client

from ketfit._core.parallel.threads import resolve_n_jobs
from ketfit._core.progress import ProgressCallback, ignore_progress
from ketfit.evaluation.baselines import UserBaselines
from ketfit.studies.execution import cluster
from ketfit.studies.execution.local import run_locally
from ketfit.studies.execution.store import build_run_specs, find_finished_record, hash_run
from ketfit.studies.results import StudyResult
from ketfit.studies.specification.study import Study, read_study
from ketfit.studies.specification.validation import validate_study


def sweep(
    study: str | os.PathLike[str] | Mapping[str, Any] | Study,
    X: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    baselines: UserBaselines = (),
    store: str | os.PathLike[str] | None = None,
    n_jobs: int | None = None,
    scheduler: str | Client | None = None,
    random_state: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> StudyResult:
    """Score a quantum model and its baselines at every setting and seed of a study.

    Parameters
    ----------
    study : path of a TOML file, a dictionary with the same keys, or a Study
    X, y : arrays that replace ``[data]``. For a distribution, ``y`` holds the samples' counts.
    baselines : estimators by name, or a list of them
        Further classical rows, as for the task's ``compare``. They must be picklable.
    store : path or None
        The directory that stores each finished run, from which a study resumes. None is NAME.runs
        beside NAME.toml; a dictionary's runs are then not stored.
    n_jobs : int or None
        Worker processes of one thread each. None is one per core, and 1 stays in this process.
    scheduler : the address of a Dask scheduler, a ``distributed.Client``, or None
    random_state : int
        Seeds the random settings. With ``seeds = n``, the runs' seeds start at n times this.

    Examples
    --------
    >>> study = {"task": "memory", "seeds": 2, "grid": {"n_qubits": [2, 3]}}
    >>> sweep(study, n_jobs=1).table.columns.tolist()[:6]
    ['setting', 'n_qubits', 'seed', 'model', 'quantum', 'value']
    """
    if scheduler is not None and n_jobs is not None:
        raise ValueError("Give a number of jobs for this machine, or a scheduler, but not both.")
    n_workers = resolve_n_jobs(-1 if n_jobs is None else n_jobs)
    if not isinstance(study, Study):
        study = read_study(study, X, y, baselines=baselines, random_state=random_state)
    with ExitStack() as stack:
        store_path = store or (study.path and study.path.with_suffix(".runs"))
        directory = Path(
            store_path or stack.enter_context(tempfile.TemporaryDirectory())
        ).absolute()
        if directory.exists() and not directory.is_dir():
            raise ValueError(
                f"{store_path} is a file, and a store is a directory. Choose another store."
            )
        run_specs = {hash_run(run_spec): run_spec for run_spec in build_run_specs(study)}
        records = {
            key: find_finished_record(directory, run_spec) for key, run_spec in run_specs.items()
        }
        pending = [run_specs[key] for key, record in records.items() if record is None]
        n_reused = len(run_specs) - len(pending)
        if pending:
            progress("Checking the study", n_reused, len(run_specs))
            finished_runs = [
                run for run, record in zip(study.runs, records.values(), strict=True) if record
            ]
            if scheduler is None:
                validate_study(study, finished_runs)
                new_records = run_locally(pending, study.data, directory, n_workers)
            else:
                client = stack.enter_context(cluster.connect_to_scheduler(scheduler))
                # On a worker, because its memory and devices are the ones that count.
                cluster.submit_call(client, validate_study, study, finished_runs).result()
                new_records = cluster.run_on_cluster(client, pending, study.data, directory)
            directory.mkdir(parents=True, exist_ok=True)
            for n_finished, record in enumerate(
                stack.enter_context(closing(new_records)), n_reused + 1
            ):
                records[hash_run(record)] = record
                progress(f"Run {n_finished:,} of {len(run_specs):,}", n_finished, len(run_specs))
    return StudyResult(
        study,
        list(filter(None, records.values())),
        n_reused,
        Path(store_path) if store_path else None,
    )
