"""Over-relaxed Baum-Welch, with a stepwise EM warm-up for large data."""

from dataclasses import dataclass, replace

import numpy as np

from ketfit._core.arrays import IntArray
from ketfit.markov.core.chains import (
    Chain,
    build_process,
    compute_expected_counts,
    normalize_counts,
    run_baum_welch_step,
)
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.core.inference.engine import run_inference
from ketfit.markov.core.training.minibatches import (
    ITERATIONS_AFTER_WARM_UP,
    WARM_UP_WINDOW,
    create_minibatches,
)
from ketfit.markov.core.training.monitor import Monitor, TrainingTask

_STEPWISE_BATCH_STEPS = 2000
_MIN_STEPWISE_BATCHES = 12
_STEPWISE_UPDATES_PER_ITERATION = 6
_MIN_POOLED_SYMBOLS = 100


@dataclass(frozen=True)
class SymbolPooling:
    """One last symbol in place of all that the data lack, which would end up equally probable."""

    pooled_codes: IntArray  # the new code of each original symbol
    n_present: int
    n_pooled: int

    def pool_sequences(self, data: EncodedSequences) -> EncodedSequences:
        n_symbols = self.n_present + 1
        codes = np.append(self.pooled_codes, n_symbols).astype(np.int32)[data.codes]
        return EncodedSequences(codes, data.lengths, n_symbols)

    def expand_chain(self, chain: Chain) -> Chain:
        emission = chain.emission / np.append(np.ones(self.n_present), self.n_pooled)
        return chain._replace(emission=emission.take(self.pooled_codes, axis=1))


def plan_symbol_pooling(data: EncodedSequences) -> SymbolPooling | None:
    """Return None unless enough symbols are absent for pooling to save time."""
    present_mask = data.count_symbols() > 0
    n_present = int(np.count_nonzero(present_mask))
    n_absent = data.n_symbols - n_present
    if n_absent < max(n_present, _MIN_POOLED_SYMBOLS):
        return None
    pooled_codes = np.where(present_mask, present_mask.cumsum() - 1, n_present)
    return SymbolPooling(pooled_codes, n_present, n_absent)


@dataclass(frozen=True)
class BaumWelchLearner:
    """Baum-Welch whose steps lengthen for as long as that increases the objective."""

    n_states: int
    smoothing: float
    n_pooled: int = 1  # the number of symbols that the last one represents
    is_edge_emitting: bool = False

    def compute_score(self, parameters: Chain, data: EncodedSequences, n_threads: int) -> float:
        result = run_inference(build_process(parameters), data, n_threads=n_threads)
        return result.log_likelihood / data.n_observed

    def run_restart(
        self, task: TrainingTask, full_data: EncodedSequences, rng: np.random.Generator
    ) -> Chain:
        n_states = self.n_states
        # Skewed rows start away from the plateau on which all states are alike.
        symbol_axis = (task.data.n_symbols,) if self.is_edge_emitting else ()
        transition = rng.gamma(0.5, size=(*symbol_axis, n_states, n_states)) + 0.01
        emission = rng.gamma(0.5, size=(n_states, task.data.n_symbols)) + 0.01
        if self.n_pooled > 1:
            emission[:, -1] = self.n_pooled * emission.mean()
        emission *= task.data.count_symbols() + 1
        chain = normalize_counts(Chain(np.ones(n_states), transition, emission))
        # A batch must cost more than an update, and the data must hold many batches.
        batch_steps = max(_STEPWISE_BATCH_STEPS, emission.size // 2)
        if task.data.n_observed >= _MIN_STEPWISE_BATCHES * batch_steps:
            chain = self._run_stepwise_em(chain, task, full_data, batch_steps, rng)
            task = replace(task, max_iter=min(task.max_iter, ITERATIONS_AFTER_WARM_UP))
        return self.optimize_parameters(chain, task, rng).best_parameters

    def _run_stepwise_em(
        self,
        chain: Chain,
        task: TrainingTask,
        data: EncodedSequences,
        batch_steps: int,
        rng: np.random.Generator,
    ) -> Chain:
        """Let each minibatch replace a fraction of the expected counts.

        This needs a tenth of the epochs, and its noise tends to find better optima.
        """
        n_updates = _STEPWISE_UPDATES_PER_ITERATION * task.max_iter
        batches = create_minibatches(data, WARM_UP_WINDOW, batch_steps, n_updates, rng)
        totals = [table * (data.n_observed / self.n_states) for table in chain]
        for update in range(n_updates):
            if task.cancellation.is_set():
                break
            batch = batches[update % len(batches)]
            fraction = 0.9 * min(1, 3 * (1 - update / n_updates))
            weight = fraction * data.n_observed / batch.n_observed
            for total, counts in zip(totals, compute_expected_counts(chain, batch)[1], strict=True):
                total *= 1 - fraction
                total += weight * counts
            counts_copy = Chain(*(total.copy() for total in totals))
            chain = normalize_counts(counts_copy, self.smoothing, self.n_pooled)
        return chain

    def optimize_parameters(
        self, parameters: Chain, task: TrainingTask, rng: np.random.Generator
    ) -> Monitor[Chain]:
        def run_step(chain: Chain) -> tuple[float, Chain]:
            return run_baum_welch_step(
                chain, task.data, self.smoothing, task.n_threads, self.n_pooled
            )

        monitor = Monitor(task, self.compute_score)
        relaxation = 1.0
        objective, update = run_step(parameters)
        while not monitor.record_iteration(objective / task.data.n_observed, parameters):
            trial = _extrapolate_update(parameters, update, relaxation)
            trial_objective, trial_update = run_step(trial)
            if trial_objective >= objective or relaxation == 1:
                relaxation = min(1.3 * relaxation, 50)
            else:
                relaxation = 1.0
                trial = update
                trial_objective, trial_update = run_step(trial)
            parameters = trial
            objective = trial_objective
            update = trial_update
        return monitor


def _extrapolate_update(current: Chain, update: Chain, relaxation: float) -> Chain:
    """Step ``relaxation`` times as far in the logarithms, by at most a further factor of e^3."""
    if relaxation == 1:
        return update
    tables = [new / old for old, new in zip(current, update, strict=True)]
    for table, new in zip(tables, update, strict=True):
        np.log(table, out=table)
        table *= relaxation - 1
        np.exp(table.clip(-3.0, 3.0, out=table), out=table)
        table *= new
    return normalize_counts(Chain(*tables))
