"""The training procedure of every model: short restarts on a subsample, then one full run."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from ketfit._core.parallel.distributed import count_workers, map_jobs
from ketfit._core.parallel.threads import limit_threads
from ketfit._core.rng import create_rng
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.core.training.monitor import Monitor, TrainingTask

_SPLIT_STREAM, _SAMPLE_STREAM, _START_STREAM, _FINISH_STREAM = range(4)
# A restart only has to find the right basin, which a subsample reveals.
_MIN_SUBSAMPLE_STEPS = 6000
_SUBSAMPLE_STEPS_PER_PARAMETER = 40
_SUBSAMPLE_WINDOW = 500
_RESTART_TOLERANCE = 1e-4
_MAX_RESTART_ITERATIONS = 100


class Learner[Parameters](Protocol):
    """An optimizer of one kind of parameters."""

    def compute_score(
        self, parameters: Parameters, data: EncodedSequences, n_threads: int
    ) -> float:
        """Return the log-likelihood per symbol."""

    def run_restart(
        self, task: TrainingTask, full_data: EncodedSequences, rng: np.random.Generator
    ) -> Parameters:
        """Optimize from a random start. ``task.data`` is ``full_data`` or a subsample of it."""

    def optimize_parameters(
        self, parameters: Parameters, task: TrainingTask, rng: np.random.Generator
    ) -> Monitor[Parameters]:
        """Optimize from ``parameters`` until a stopping rule applies."""


def hold_out_validation(task: TrainingTask, fraction: float, seed: int) -> TrainingTask:
    """Move ``fraction`` of the data to the validation set, unless either set would be empty."""
    data, validation_data = task.data.split_holdout(fraction, create_rng(seed, _SPLIT_STREAM))
    if not (data.n_observed and validation_data.n_observed):
        return task
    return replace(task, data=data, validation_data=validation_data)


def train_with_restarts[Parameters](
    learner: Learner[Parameters], task: TrainingTask, n_init: int, n_parameters: int, seed: int
) -> tuple[Monitor[Parameters], list[float]]:
    """Return the record of the final optimization, and the score of each restart."""
    restart_task = replace(
        task,
        data=_subsample_data(task.data, n_parameters, seed),
        max_iter=min(task.max_iter, _MAX_RESTART_ITERATIONS),
        tol=max(task.tol, _RESTART_TOLERANCE),
        n_threads=1 if min(n_init, count_workers()) > 1 else max(1, task.n_threads // n_init),
    )

    def run_restart(index: int) -> tuple[Parameters, float]:
        rng = create_rng(seed, _START_STREAM, index)
        parameters = learner.run_restart(restart_task, task.data, rng)
        scoring_data = task.validation_data or task.data
        return parameters, learner.compute_score(parameters, scoring_data, restart_task.n_threads)

    restarts = list(
        map_jobs(run_restart, range(n_init), task.n_threads, on_error=task.cancellation.set)
    )
    scores = [score for _, score in restarts]
    best_parameters = restarts[int(np.argmax(scores))][0]
    rng = create_rng(seed, _FINISH_STREAM)
    with limit_threads(1):
        return learner.optimize_parameters(best_parameters, task, rng), scores


def _subsample_data(data: EncodedSequences, n_parameters: int, seed: int) -> EncodedSequences:
    n_observed = max(_MIN_SUBSAMPLE_STEPS, _SUBSAMPLE_STEPS_PER_PARAMETER * n_parameters)
    if data.n_observed <= 1.5 * n_observed:
        return data
    n_steps = n_observed * len(data.codes) // data.n_observed
    windows = data.split_into_windows(_SUBSAMPLE_WINDOW)
    return windows.sample_sequences(n_steps, create_rng(seed, _SAMPLE_STREAM))
