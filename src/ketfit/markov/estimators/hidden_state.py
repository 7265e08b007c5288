"""The base class of models with a hidden state: fitting, and inference through the engine."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.errors import ParameterError
from ketfit._core.memory import check_memory
from ketfit._core.parallel.threads import check_n_jobs, resolve_n_jobs
from ketfit._core.rng import resolve_seed
from ketfit._core.schema import Validator
from ketfit._core.validation import check_integer, check_number
from ketfit.markov.core.encoding.alphabet import build_alphabet
from ketfit.markov.core.encoding.encoder import Sequences
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.core.inference.batching import InferenceResult, StepOutputs
from ketfit.markov.core.inference.engine import run_inference, sample_codes
from ketfit.markov.core.inference.process import EMPTY, Process
from ketfit.markov.core.training.monitor import CONVERGED, MAX_ITER, STALLED, Monitor, TrainingTask
from ketfit.markov.core.training.restarts import Learner, hold_out_validation, train_with_restarts
from ketfit.markov.estimators.base import Predictor, SequenceModel, check_result_size
from ketfit.markov.estimators.invariants import check_hidden_state_model

# With fewer symbols per parameter, overfitting can cost more than a validation set does.
_MIN_SYMBOLS_PER_PARAMETER = 50
_MIN_VALIDATION_SYMBOLS = 30
# From this many symbols on, a restart seldom fails.
_LARGE_SYMBOL_COUNT = 100_000
# The approximate memory of L-BFGS in each thread.
_BYTES_PER_PARAMETER = 1200
_REMEDIES = {MAX_ITER: "Raise max_iter.", STALLED: "No step improved it: try another random_state."}


class HiddenStateModel[Parameters](SequenceModel):
    """A model whose ``Parameters`` define a linear process on a hidden state."""

    n_states: int
    n_init: int | str
    max_iter: int
    tol: float
    early_stopping: bool | str
    validation_fraction: float
    smoothing: float
    n_jobs: int | None

    @abstractmethod
    def count_parameters(self, n_symbols: int) -> int:
        """Return the number of free real parameters of the dynamics, for this alphabet size."""

    @abstractmethod
    def transfer_matrices(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return real x, M and t with p(y_1, ..., y_T) = x M[y_1] ... M[y_T] t."""

    @abstractmethod
    def _prepare_training(
        self, data: EncodedSequences
    ) -> tuple[Learner[Parameters], EncodedSequences, Callable[[Parameters], Parameters]]:
        """Return the learner, its data, and the function that converts its result to store."""

    @abstractmethod
    def _store_parameters(self, parameters: Parameters) -> None: ...

    @abstractmethod
    def _build_process(self, data: EncodedSequences) -> Process: ...

    @abstractmethod
    def _build_readout(self) -> FloatArray:
        """Return one padded row per symbol, whose product with a state is its probability."""

    @property
    def _failed_to_converge(self) -> bool:
        return self.stop_reason_ in _REMEDIES

    def validate_parameters(self) -> None:
        super().validate_parameters()
        check_integer("n_states", self.n_states)
        if self.n_init != "auto":
            check_integer("n_init", self.n_init, maximum=10**5)
        check_integer("max_iter", self.max_iter)
        check_number("tol", self.tol, low=0)
        check_number("smoothing", self.smoothing, low=1e-12)
        check_number("validation_fraction", self.validation_fraction, 0.01, 0.5)
        if self.early_stopping not in (True, False, "auto"):
            raise ParameterError(
                f"early_stopping must be True, False or 'auto', got {self.early_stopping!r}.",
                "early_stopping",
            )
        check_n_jobs(self.n_jobs)

    def fit(self, sequences: Sequences, y: object = None) -> Self:
        """Learn from a list of sequences of any labels and lengths. ``y`` is unused."""
        data, symbols = self._prepare_fit(sequences)
        default_n_init = 2 if data.n_observed >= _LARGE_SYMBOL_COUNT else 4
        n_init = default_n_init if self.n_init == "auto" else int(self.n_init)
        n_parameters = self.count_parameters(len(symbols))
        n_threads = resolve_n_jobs(self.n_jobs)
        check_memory(
            f"A model with {n_parameters:,} parameters",
            _BYTES_PER_PARAMETER * n_parameters * min(n_threads, n_init),
            "Use fewer states or symbols.",
        )
        seed = resolve_seed(self.random_state)
        learner, data, convert_parameters = self._prepare_training(data)
        task = TrainingTask(data, None, self.max_iter, self.tol, n_threads)
        task = self._add_validation_data(task, n_parameters, seed)
        monitor, restart_scores = train_with_restarts(learner, task, n_init, n_parameters, seed)
        self._store_parameters(convert_parameters(monitor.best_parameters))
        self.symbols_ = symbols
        self.n_parameters_ = n_parameters
        self.seed_ = seed
        self.restart_scores_ = np.array(restart_scores)
        self._store_history(monitor)
        if self._failed_to_converge:
            warnings.warn(
                f"{type(self).__name__} did not converge in {self.n_iter_} iterations. "
                f"{_REMEDIES[self.stop_reason_]}",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _add_validation_data(
        self, task: TrainingTask, n_parameters: int, seed: int
    ) -> TrainingTask:
        """Hold out data for early stopping, if ``early_stopping`` calls for it."""
        if self.early_stopping == "auto":
            n_observed = task.data.n_observed
            can_hold_out = n_observed * self.validation_fraction >= _MIN_VALIDATION_SYMBOLS
            if can_hold_out and n_observed < _MIN_SYMBOLS_PER_PARAMETER * n_parameters:
                task = hold_out_validation(task, self.validation_fraction, seed)
        elif self.early_stopping:
            task = hold_out_validation(task, self.validation_fraction, seed)
            if task.validation_data is None:
                raise ValueError(
                    "There are too few symbols to hold any out. Use early_stopping=False."
                )
        return task

    def _store_history(self, monitor: Monitor[Parameters]) -> None:
        validation_history = monitor.validation_history
        self.history_ = np.array(monitor.history)
        self.validation_history_ = np.array(validation_history) if validation_history else None
        self.n_iter_ = len(monitor.history) - 1
        self.stop_reason_: str = monitor.stop_reason
        self.converged_ = monitor.stop_reason == CONVERGED

    def _adopt_parameters(self, parameters: Parameters, n_symbols: int) -> Self:
        """Store given parameters as if they had been fitted."""
        self.validate_parameters()
        symbols = (self._build_declared_alphabet() or build_alphabet(range(n_symbols))).symbols
        if len(symbols) != n_symbols:
            raise ValueError(f"symbols must hold {n_symbols} labels, got {len(symbols)}.")
        self._store_parameters(parameters)
        self.symbols_ = symbols
        self.n_parameters_ = self.count_parameters(n_symbols)
        return self

    def _validate_state(self, state: Validator) -> None:
        check_hidden_state_model(state)

    def _compute_probabilities(self, data: EncodedSequences) -> FloatArray:
        probabilities = np.empty(len(data.codes))
        self._run_inference(self._build_process(data), data, StepOutputs(probabilities))
        return np.minimum(probabilities, 1, out=probabilities)

    def _create_predictor(self, data: EncodedSequences) -> Predictor:
        states = self._compute_trajectory(self._build_process(data), data).states[:-1]
        readout = self._build_readout()
        return lambda steps: _compute_distributions(states[steps], readout)

    def _forecast_distributions(self, data: EncodedSequences, n_steps: int) -> FloatArray:
        process = self._build_process(data)
        probabilities = np.empty(len(data.codes))
        states = self._run_inference(process, data, StepOutputs(probabilities)).states
        check_possible(probabilities, data)
        if n_steps > 1:
            missing_codes = np.full(n_steps - 1, data.n_symbols, np.int32)
            future = EncodedSequences(missing_codes, np.array([n_steps - 1]), data.n_symbols)
            states = self._compute_trajectory(process._replace(initial=states[0]), future).states
        return _compute_distributions(states, self._build_readout())

    def _sample_codes(self, shape: tuple[int, int], rng: np.random.Generator) -> IntArray:
        # Only the number of steps selects the representation, so the codes are placeholders.
        n_steps = min(shape[0] * shape[1], 10**6)
        placeholder = EncodedSequences(np.zeros(n_steps, np.int32), np.array([n_steps]), 1)
        return sample_codes(self._build_process(placeholder), self._build_readout(), shape, rng)

    def _compute_trajectory(
        self, process: Process, data: EncodedSequences, backward: bool = False
    ) -> StepOutputs:
        """Return the states, and with ``backward`` the effects, of shape (steps + 1, width).

        Each row is from before a step, except that the last is from after the last sequence.
        """
        n_steps = len(data.codes)
        check_result_size(n_steps, process.width * (1 + backward))
        probabilities = np.empty(n_steps)
        states = np.empty((n_steps + 1, process.width))
        effects = np.empty_like(states) if backward else EMPTY
        outputs = StepOutputs(probabilities, states.ravel(), effects.ravel())
        states[-1] = self._run_inference(process, data, outputs).states[-1]
        check_possible(probabilities, data)
        if backward:
            effects[-1] = process.trace
        return StepOutputs(probabilities, states, effects)

    def _run_inference(
        self, process: Process, data: EncodedSequences, outputs: StepOutputs
    ) -> InferenceResult:
        backward = outputs.effects.size > 0
        n_threads = resolve_n_jobs(self.n_jobs)
        return run_inference(process, data, backward=backward, outputs=outputs, n_threads=n_threads)


def check_possible(probabilities: FloatArray, data: EncodedSequences) -> None:
    """Raise ``ValueError`` if a step has probability 0, after which the state is undefined."""
    if probabilities.all():
        return
    position = int(probabilities.argmin())
    sequence = int(np.searchsorted(data.starts, position, side="right")) - 1
    raise ValueError(
        f"The model gives step {position - data.starts[sequence]} probability 0, so it has no "
        "state from there on. Replace that step with None, or use a fitted model."
    )


def _compute_distributions(states: FloatArray, readout: FloatArray) -> FloatArray:
    distributions: FloatArray = states @ readout.T
    return np.maximum(distributions, 0.0, out=distributions)
