"""Execution of runs on a Dask cluster.

joblib's Dask backend is not used: it scatters the data, which are then lost with a worker, and it
never reports a task that Dask has abandoned.
"""

import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

lazy from distributed import Client, KilledWorker, as_completed

from ketfit._core.optional_dependencies import import_optional
from ketfit.studies.execution.local import WORKER_TERMINATED
from ketfit.studies.execution.runner import build_failure_record, execute_run
from ketfit.studies.execution.store import Record, write_record
from ketfit.studies.tasks.base import Data

_CONNECT_TIMEOUT_SECONDS = 10


@contextmanager
def connect_to_scheduler(scheduler: str | Client) -> Iterator[Client]:
    """Yield a client. One that the caller passed is left open."""
    import_optional("distributed", extra="cluster", purpose="A Dask scheduler")
    connection: AbstractContextManager[Client]
    if isinstance(scheduler, Client):
        connection = nullcontext(scheduler)
    else:
        try:
            connection = Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise ConnectionError(
                f"No Dask scheduler answers at {scheduler}: {error}. Start one with "
                "`dask scheduler`, and give its address, such as tcp://127.0.0.1:8786."
            ) from None
    with connection as client:
        thread_counts = client.nthreads().values()
        if not thread_counts:
            warnings.warn(
                "The scheduler has no workers yet. The study waits for one.", stacklevel=4
            )
        elif max(thread_counts) > 1:
            warnings.warn(
                "A worker executes one run at a time, however many threads it has. To use all its "
                "cores, start it with --nworkers CORES --nthreads 1.",
                stacklevel=4,
            )
        try:
            yield client
        except CancelledError:
            raise ConnectionError(
                "The connection to the Dask scheduler was lost. Finished runs are stored: start "
                "the study again to resume."
            ) from None


def submit_call(client: Client, function: Callable[..., object], *arguments: object) -> Any:
    """Return the future of one call, which the scheduler repeats if its worker terminates."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # The partial stops Dask from searching the arguments for tasks.
        return client.submit(partial(function, *arguments), pure=False)


def run_on_cluster(
    client: Client, run_specs: Sequence[Record], data: Data, directory: Path
) -> Generator[Record]:
    """Yield each record once it is stored locally. Dask repeats a terminated worker's runs."""
    # Dask abandons every run queued on a repeatedly terminated worker, so each is retried alone.
    batches = [list(run_specs)]
    for batch_index, batch in enumerate(batches):
        data_future = submit_call(client, Data, *data)
        futures = client.map(execute_run, batch, data=data_future, pure=False)
        pending = dict(zip(futures, batch, strict=True))
        try:
            for future in as_completed(futures, loop=client.loop):
                run_spec = pending.pop(future)
                try:
                    record = future.result()
                except KilledWorker:
                    if batch_index == 0:
                        batches.append([run_spec])
                        continue
                    record = build_failure_record(run_spec, WORKER_TERMINATED)
                write_record(directory, record)
                yield record
        finally:
            if pending and client.status == "running":
                client.cancel(list(pending))
