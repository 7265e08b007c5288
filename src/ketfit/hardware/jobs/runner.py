"""Submission of each job exactly once, across failures, interruptions and processes."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ketfit.hardware.jobs.checkpoint import Checkpoint, Record
from ketfit.hardware.jobs.outcomes import PackedBits, deserialize_outcomes, serialize_outcomes
from ketfit.hardware.jobs.providers import Provider, Pub

# By tag, the jobs of this process whose results are not recorded yet. Any Device may resume them.
_pending_jobs: dict[str, Any] = {}


class JobError(RuntimeError):
    """A job failed or could not be reached. Repeating the call resumes from the recorded jobs."""


class Request(NamedTuple):
    """One job. Its digest is the same in every process that makes the same request."""

    digest: bytes
    pubs: list[Pub]


class JobRunner:
    def __init__(
        self, provider: Provider, checkpoint: Checkpoint, resubmit_lost_jobs: bool
    ) -> None:
        self.provider = provider
        self.checkpoint = checkpoint
        self.n_jobs_run = 0
        self.n_circuits_run = 0
        self.n_shots_run = 0
        self.n_jobs_reused = 0
        self._resubmit_lost_jobs = resubmit_lost_jobs
        self._n_requests = 0
        # By thread, the tags that the outermost block of keeping_results has claimed.
        self._claimed_tags: dict[int, list[str]] = {}

    @contextmanager
    def keeping_results(self) -> Iterator[None]:
        """If the block raises, release its jobs, so that the same requests claim them again."""
        thread = threading.get_ident()
        if thread in self._claimed_tags:
            yield
            return
        tags = self._claimed_tags[thread] = []
        try:
            yield
        except BaseException:
            if tags:
                self.checkpoint.report_failure(True)
                self.checkpoint.release_jobs(tags)
            raise
        else:
            self.checkpoint.report_failure(False)
            if self.checkpoint.directory is None:
                self.checkpoint.delete_jobs(tags)
        finally:
            del self._claimed_tags[thread]

    def iterate_results(self, requests: Sequence[Request]) -> Iterator[list[PackedBits]]:
        """Yield the outcomes of each row of each job. Call it within ``keeping_results``.

        A service receives all jobs before any is awaited, and a simulator one at a time.
        """
        tags: Iterator[str] = map(self._start_job, requests)
        n_finished = 0
        try:
            if not self.provider.is_local:
                tags = iter(list(tags))
            for tag, request in zip(tags, requests, strict=True):
                yield self._finish_job(tag, request)
                n_finished += 1
        except JobError:
            raise
        except Exception as error:  # each provider defines its own exceptions
            directory = self.checkpoint.directory
            remedy = "with this same Device" if directory is None else "or rerun the program"
            location = "" if directory is None else f" in {directory}"
            raise JobError(
                f"A job failed ({error}). The {n_finished:,} finished before it, and any that were "
                f"submitted, are kept{location}: repeat the call {remedy}, and only the rest are "
                "run."
            ) from error

    def _start_job(self, request: Request) -> str:
        """Return the tag of a job that has a result or is pending, and submit it if need be."""
        claimed_tags = self._claimed_tags[threading.get_ident()]
        seed = self._derive_seed()
        if record := self.checkpoint.claim_job(request.digest):
            claimed_tags.append(record.tag)
            if record.has_result or record.tag in _pending_jobs or self._reattach_job(record):
                self._report_reuse(record)
                return record.tag
            tag = record.tag
            self.checkpoint.write_job_id(tag, None)
        else:
            claimed_tags.append(tag := self.checkpoint.create_job(request.digest))
        try:
            job = _pending_jobs[tag] = self.provider.submit_job(request.pubs, tag, seed)
        except Exception as error:
            if not self.provider.can_find_by_tag and not _is_network_error(error):
                self.checkpoint.delete_jobs([tag])
            raise
        if not self.provider.is_local:
            self.checkpoint.write_job_id(tag, job.job_id())
        return tag

    def _reattach_job(self, record: Record) -> bool:
        """Return whether the job was found. False means that it may be submitted."""
        provider = self.provider
        if provider.is_local:
            return False
        cause = None
        try:
            job = provider.find_job(record.tag, record.job_id)
        except Exception as error:  # each provider defines its own exceptions
            job = None
            cause = error
        if job is not None:
            _pending_jobs[record.tag] = job
            self.checkpoint.write_job_id(record.tag, job.job_id())
            return True
        if self._resubmit_lost_jobs or (provider.can_find_by_tag and cause is None):
            return False
        state = f"was submitted as {record.job_id}" if record.job_id else "may have been submitted"
        reason = (
            f"{type(provider.sampler).__name__} cannot retrieve it"
            if cause is None
            else f"retrieving it failed ({cause})"
        )
        raise JobError(
            f"A job of {_format_time(record)} {state}, and {reason}. It is not submitted again, "
            "since it could be charged twice. Check the provider's list of jobs. To submit it "
            "again, pass resubmit_lost_jobs=True to Device."
        ) from cause

    def _finish_job(self, tag: str, request: Request) -> list[PackedBits]:
        if (data := self.checkpoint.read_result(tag)) is not None:
            return deserialize_outcomes(data)
        job = _pending_jobs[tag]
        try:
            outcomes = self.provider.read_outcomes(job, request.pubs)
        except Exception:
            if self.provider.is_local or _has_failed(job):
                self._discard_job(tag)
            raise
        n_circuits = sum(len(pub.rows) for pub in request.pubs)
        if (n_returned := sum(len(packed) > 0 for packed in outcomes)) != n_circuits:
            self._discard_job(tag)
            raise ValueError(f"it returned shots of {n_returned:,} of {n_circuits:,} circuits")
        self.checkpoint.write_result(tag, serialize_outcomes(outcomes))
        del _pending_jobs[tag]
        self.n_jobs_run += 1
        self.n_circuits_run += n_circuits
        self.n_shots_run += sum(map(len, outcomes))
        return outcomes

    def _discard_job(self, tag: str) -> None:
        self.checkpoint.delete_jobs([tag])
        del _pending_jobs[tag]

    def _derive_seed(self) -> int | None:
        """Return a seeded simulator's own seed for the first job, and another for each next."""
        index = self._n_requests
        self._n_requests += 1
        if (seed := self.provider.get_seed()) is None or index == 0:
            return seed
        # Aer adds small offsets to a seed, so consecutive seeds would share their noise.
        return int(np.random.default_rng([seed, index]).integers(1, 2**31))

    def _report_reuse(self, record: Record) -> None:
        if record.is_from_earlier_run:
            self.n_jobs_reused += 1
            if self.n_jobs_reused == 1:
                warnings.warn(
                    f"Resuming the jobs of {_format_time(record)} from {self.checkpoint.directory}"
                    ". For a new experiment with fresh results, pass a new checkpoint_directory.",
                    skip_file_prefixes=(str(Path(__file__).parents[2]),),
                )


def _format_time(record: Record) -> str:
    return f"{datetime.fromtimestamp(record.created_at):%Y-%m-%d %H:%M}"


def _is_network_error(error: BaseException | None) -> bool:
    """Return whether the connection failed, possibly after the service accepted the job."""
    if error is None:
        return False
    return isinstance(error, OSError) or _is_network_error(error.__cause__ or error.__context__)


def _has_failed(job: Any) -> bool:
    """Return whether the service confirms that the job will have no result."""
    with suppress(Exception):
        status = job.status()
        return getattr(status, "name", status) in ("ERROR", "CANCELLED")
    return False
