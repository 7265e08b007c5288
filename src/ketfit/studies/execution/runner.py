"""Execution of one run, on one thread, in whichever process receives it."""

import signal
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import joblib
from threadpoolctl import get_cached_controller

import ketfit
from ketfit._core.parallel.threads import limit_threads
from ketfit.studies.execution.store import Record, encode_score
from ketfit.studies.tasks.base import Data, Run
from ketfit.studies.tasks.registry import create_task

# Thread limits and warning filters are process-wide, so the runs of one process are sequential.
_RUN_LOCK = threading.Lock()


@contextmanager
def isolate_run(task_name: str, model: str | None) -> Iterator[list[warnings.WarningMessage]]:
    """Use one thread, so that sums round identically everywhere, and yield the warnings."""
    create_task(task_name, model)  # loads the libraries whose thread pools are limited below
    with (
        _RUN_LOCK,
        limit_threads(1),
        get_cached_controller().limit(limits=1, user_api="openmp"),
        joblib.parallel_config(backend="sequential"),
        warnings.catch_warnings(record=True, action="always") as caught_warnings,
    ):
        yield caught_warnings


@contextmanager
def _propagate_interrupt() -> Iterator[None]:
    """Re-raise Ctrl-C, which scikit-learn's MLP suppresses and Numba converts to another error."""
    previous_handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous_handler):
        yield
        return
    interrupted = False

    def record_interrupt(signal_number: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        interrupted = True
        previous_handler(signal_number, frame)

    signal.signal(signal.SIGINT, record_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if interrupted:
            raise KeyboardInterrupt


def build_failure_record(run_spec: Record, cause: str) -> Record:
    results: Record = {"scores": [], "criteria": {}, "notes": [], "warnings": []}
    return run_spec | results | {"error": cause, "seconds": None}


def execute_run(run_spec: Record, data: Data) -> Record:
    """Return the record of a run, with its scores or with the cause of its failure."""
    if run_spec["ketfit"] != ketfit.__version__:
        return build_failure_record(
            run_spec,
            f"The worker has ketfit {ketfit.__version__}, and the study {run_spec['ketfit']}. "
            "Install the same version on both.",
        )
    run = Run(run_spec["setting"], run_spec["rival"], run_spec["seed"])
    with (
        _propagate_interrupt(),
        isolate_run(run_spec["task"], run_spec["model"]) as caught_warnings,
    ):
        start_time = time.perf_counter()
        try:
            result = create_task(run_spec["task"], run_spec["model"]).score_run(run, data)
        except Exception as error:
            return build_failure_record(run_spec, f"{type(error).__name__}: {error}")
    messages = [str(warning.message) for warning in caught_warnings]
    messages += [
        f"{score.model} did not converge." for score in result.scores if not score.converged
    ]
    return run_spec | {
        "scores": list(map(encode_score, result.scores)),
        "criteria": dict(result.criteria),
        "notes": list(result.notes),
        "warnings": list(dict.fromkeys(messages)),
        "error": None,
        "seconds": round(time.perf_counter() - start_time, 3),
    }
