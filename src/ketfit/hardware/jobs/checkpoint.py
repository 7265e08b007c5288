"""The durable record of each job: its tag before submission, then its id, then its result.

A process owns the records that it has claimed, until it ends or releases them. A request claims the
oldest record of the same circuits without a living owner. So two identical calls get two jobs, and
a rerun gets those two in their order.
"""

import atexit
import os
import secrets
import socket
import sqlite3
import sys
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import psutil

# Among the released tags, this marks a failed call that may have left no record.
_FAILURE_SENTINEL = ""
_FILE_NAME = "jobs.sqlite"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS jobs (
    tag TEXT PRIMARY KEY, request BLOB, owner TEXT, creator TEXT, created_at REAL, job_id TEXT);
CREATE INDEX IF NOT EXISTS jobs_by_request ON jobs (request);
CREATE TABLE IF NOT EXISTS results (
    tag TEXT PRIMARY KEY REFERENCES jobs ON DELETE CASCADE, outcomes BLOB);
CREATE TABLE IF NOT EXISTS circuits (
    key BLOB PRIMARY KEY, owner TEXT, qpy BLOB, fidelity REAL, signal_fidelity REAL);
PRAGMA foreign_keys = ON;
"""


class Record(NamedTuple):
    tag: str
    job_id: str | None
    created_at: float
    is_from_earlier_run: bool
    has_result: bool


class Checkpoint:
    """An SQLite database in ``directory``, or a temporary one for None."""

    def __init__(self, directory: Path | None, is_cleared_on_success: bool = False) -> None:
        self.directory = directory
        self._is_cleared_on_success = is_cleared_on_success
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.directory, self._is_cleared_on_success)

    def claim_job(self, request: bytes) -> Record | None:
        """Take ownership of an existing record of ``request``, if one is free."""
        process_id = _get_process_id()
        with self._begin_transaction() as connection:
            rows = connection.execute(
                "SELECT owner, tag, job_id, created_at, creator != ?1, "
                "EXISTS (SELECT 1 FROM results WHERE results.tag = jobs.tag) "
                "FROM jobs WHERE request = ?2 AND owner IS NOT ?1 ORDER BY rowid",
                (process_id, request),
            ).fetchall()
            for owner, *fields in rows:
                if not _is_running(owner):
                    record = Record(*fields)
                    query = "UPDATE jobs SET owner = ? WHERE tag = ?"
                    connection.execute(query, (process_id, record.tag))
                    _get_released_tags(self.directory).discard(record.tag)
                    return record
        return None

    def create_job(self, request: bytes) -> str:
        """Record that a job is about to be submitted, and return its unique tag."""
        tag = f"ketfit-{secrets.token_hex(8)}"
        values = (tag, request, _get_process_id(), time.time())
        self._execute("INSERT INTO jobs VALUES (?1, ?2, ?3, ?3, ?4, NULL)", *values)
        return tag

    def write_job_id(self, tag: str, job_id: str | None) -> None:
        self._execute("UPDATE jobs SET job_id = ? WHERE tag = ?", job_id, tag)

    def write_result(self, tag: str, outcomes: bytes) -> None:
        self._execute("INSERT INTO results VALUES (?, ?)", tag, outcomes)

    def read_result(self, tag: str) -> bytes | None:
        row = self._execute("SELECT outcomes FROM results WHERE tag = ?", tag)
        return None if row is None else bytes(row[0])

    def release_jobs(self, tags: Iterable[str]) -> None:
        """Let the same requests claim these records again."""
        with self._begin_transaction() as connection:
            for tag in tags:
                query = "UPDATE jobs SET owner = NULL WHERE tag = ?"
                if connection.execute(query, (tag,)).rowcount and self._is_cleared_on_success:
                    _get_released_tags(self.directory).add(tag)

    def delete_jobs(self, tags: Iterable[str]) -> None:
        with self._begin_transaction() as connection:
            connection.executemany("DELETE FROM jobs WHERE tag = ?", [(tag,) for tag in tags])

    def read_circuit(self, key: bytes) -> tuple[bytes, float | None, float | None] | None:
        """Return the QPY of a transpiled circuit, and its two fidelities."""
        query = (
            "UPDATE circuits SET owner = ? WHERE key = ? RETURNING qpy, fidelity, signal_fidelity"
        )
        return self._execute(query, _get_process_id(), key)

    def write_circuit(self, key: bytes, qpy: bytes, *fidelities: float | None) -> None:
        query = "INSERT OR REPLACE INTO circuits VALUES (?, ?, ?, ?, ?)"
        self._execute(query, key, _get_process_id(), qpy, *fidelities)

    def report_failure(self, has_failed: bool) -> None:
        """Record whether the latest call failed, in which case the program is unfinished."""
        if self._is_cleared_on_success:
            tags = _get_released_tags(self.directory)
            (tags.add if has_failed else tags.discard)(_FAILURE_SENTINEL)

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        if self.directory is not None:
            self.directory.mkdir(parents=True, exist_ok=True)
        path = "" if self.directory is None else self.directory / _FILE_NAME
        connection = sqlite3.connect(path, timeout=60, autocommit=True, check_same_thread=False)
        weakref.finalize(self, connection.close)
        connection.executescript(_SCHEMA)
        if self._is_cleared_on_success:
            _register_cleanup(self.directory)
        return connection

    @contextmanager
    def _begin_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                connection = self._connection
                try:
                    connection.execute("BEGIN IMMEDIATE")
                    yield connection
                    connection.execute("COMMIT")
                finally:
                    if connection.in_transaction:
                        connection.execute("ROLLBACK")
            except (sqlite3.DatabaseError, OSError) as error:
                raise ValueError(
                    f"checkpoint_directory={str(self.directory)!r} cannot be used ({error}). "
                    f"It must be a writable directory with free space, and its {_FILE_NAME} intact."
                ) from error

    def _execute(self, query: str, *values: object) -> tuple[Any, ...] | None:
        with self._begin_transaction() as connection:
            return next(iter(connection.execute(query, values).fetchall()), None)


@cache
def _get_released_tags(directory: Path | None) -> set[str]:
    """Return the records of this process's failed calls that no later call has claimed."""
    return set()


@cache
def _register_cleanup(directory: Path) -> None:
    atexit.register(_clear_finished_run, directory)


def _clear_finished_run(directory: Path) -> None:
    """Delete this process's records if it ends without an error, so that a new run is fresh."""
    # In an interactive session, last_exc may be any earlier error.
    has_crashed = hasattr(sys, "last_exc") and not hasattr(sys, "ps1")
    if has_crashed or _get_released_tags(directory) or not (directory / _FILE_NAME).exists():
        return
    with Checkpoint(directory)._begin_transaction() as connection:
        connection.execute("DELETE FROM jobs WHERE owner = ?", (_get_process_id(),))
        connection.execute("DELETE FROM circuits WHERE owner = ?", (_get_process_id(),))


def _get_process_id() -> str:
    return _describe_current_process(os.getpid())


@cache
def _describe_current_process(pid: int) -> str:
    return _describe_process(psutil.Process(pid))


def _describe_process(process: psutil.Process) -> str:
    # The start time distinguishes processes that reuse a pid.
    return f"{process.pid} {process.create_time():.2f} {socket.gethostname()}"


def _is_running(owner: str | None) -> bool:
    """Return whether the owner is a living process of this machine."""
    if owner is None:
        return False
    try:
        process = psutil.Process(int(owner.split()[0]))
        return process.status() != psutil.STATUS_ZOMBIE and _describe_process(process) == owner
    except psutil.Error:
        return False
