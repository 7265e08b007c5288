"""Hidden Markov models, the classical counterparts of the quantum models."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ketfit._core.arrays import FloatArray
from ketfit._core.rng import RandomState
from ketfit._core.schema import Validator
from ketfit._core.validation import as_finite
from ketfit.markov.core.chains import Chain, build_process, compute_posteriors, normalize_counts
from ketfit.markov.core.decoding.viterbi import Path, find_viterbi_path
from ketfit.markov.core.encoding.encoder import SymbolSequence
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.core.inference.process import Process, pad_rows
from ketfit.markov.core.training.baum_welch import BaumWelchLearner, plan_symbol_pooling
from ketfit.markov.core.training.restarts import Learner
from ketfit.markov.core.validation import validate_distributions
from ketfit.markov.estimators.base import check_result_size
from ketfit.markov.estimators.hidden_state import HiddenStateModel, check_possible
from ketfit.markov.estimators.invariants import check_chain


class ChainModel(HiddenStateModel[Chain]):
    """A model whose parameters are a classical ``Chain``."""

    def __init__(
        self,
        n_states: int = 2,
        *,
        n_init: int | str = 6,
        max_iter: int = 1000,
        tol: float = 1e-6,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        smoothing: float = 0.05,
        tokens: str | None = None,
        symbols: Iterable[object] | None = None,
        handle_unknown: str = "error",
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_states = n_states
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.smoothing = smoothing
        self.tokens = tokens
        self.symbols = symbols
        self.handle_unknown = handle_unknown
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def _memory_size(self) -> int:
        return len(self.emission_)

    def transfer_matrices(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        chain = self._get_chain()
        return chain.initial.copy(), chain.compute_matrices(), np.ones_like(chain.initial)

    def _get_chain(self) -> Chain:
        check_is_fitted(self, "symbols_")
        return Chain(self.initial_state_, self.transition_, self.emission_)

    def _store_parameters(self, parameters: Chain) -> None:
        self.initial_state_, self.transition_, self.emission_ = parameters

    def _build_process(self, data: EncodedSequences) -> Process:
        return build_process(self._get_chain())

    def _build_readout(self) -> FloatArray:
        return pad_rows(self.emission_.T)


class HiddenMarkovModel(ChainModel):
    """A hidden Markov model of symbol sequences, learnt by Baum-Welch.

    ::

        p(y) = sum_i x_i emission[i, y],    x <- (x * emission[:, y]) @ transition / p(y)

    where x is the distribution of the state that emits the next symbol.

    Parameters
    ----------
    n_states : int
    smoothing : float
        Added to every expected count, so that unused states and unseen events stay possible.
    n_init, max_iter, tol, early_stopping, validation_fraction
    tokens, symbols, handle_unknown, n_jobs, random_state
        As in ``HiddenQuantumMarkovModel``.

    Attributes
    ----------
    initial_state_ : array of shape (n_states,)
    transition_ : array of shape (n_states, n_states)
        Row i is the distribution of the state after i.
    emission_ : array of shape (n_states, symbols)
    symbols_, n_parameters_, converged_, stop_reason_, n_iter_, history_, ...
        As in ``HiddenQuantumMarkovModel``.

    Examples
    --------
    >>> model = HiddenMarkovModel(n_states=2, tokens="characters", random_state=0).fit("ab" * 50)
    >>> model.forecast("aba", steps=2).round(2)
    array([[0., 1.],
           [1., 0.]])
    """

    @classmethod
    def from_matrices(
        cls,
        transition: ArrayLike,
        emission: ArrayLike,
        initial_state: ArrayLike | None = None,
        **settings: Any,
    ) -> Self:
        """Create a model from rows that each sum to 1. The initial state is uniform by default."""
        emission = as_finite("emission", emission)
        if emission.ndim != 2 or not emission.size:
            raise ValueError(f"emission must have shape (states, symbols), got {emission.shape}.")
        n_states, n_symbols = emission.shape
        if initial_state is None:
            initial_state = np.full(n_states, 1 / n_states)
        chain = Chain(
            validate_distributions("initial_state", initial_state, (n_states,)),
            validate_distributions("transition", transition, (n_states, n_states)),
            validate_distributions("emission", emission, (n_states, n_symbols)),
        )
        return cls(n_states, **settings)._adopt_parameters(normalize_counts(chain), n_symbols)

    def count_parameters(self, n_symbols: int) -> int:
        return int(self.n_states * (self.n_states + n_symbols - 2))

    def filter(self, sequence: SymbolSequence) -> FloatArray:
        """Return the distribution of the state that emitted each symbol, given those up to it."""
        data = self._encode_sequence(sequence)
        process = self._build_process(data)
        states = self._compute_trajectory(process, data).states
        weights = process.weights.reshape(-1, process.width)
        return compute_posteriors(states, weights, data.codes, self._memory_size)

    def smooth(self, sequence: SymbolSequence) -> FloatArray:
        """Return the distribution of the state that emitted each symbol, given all the symbols."""
        data = self._encode_sequence(sequence)
        trajectory = self._compute_trajectory(self._build_process(data), data, backward=True)
        steps = np.arange(len(data.codes), dtype=np.int32)
        return compute_posteriors(trajectory.states, trajectory.effects, steps, self._memory_size)

    def decode(self, sequence: SymbolSequence) -> Path:
        """Return the log-probability and the states of the most probable path, by Viterbi."""
        data = self._encode_sequence(sequence)
        check_result_size(len(data.codes), max(4, self._memory_size // 2))
        path = find_viterbi_path(self._get_chain(), data.codes)
        if path.log_probability == -np.inf:
            check_possible(self._compute_probabilities(data), data)
        return path

    def _validate_state(self, state: Validator) -> None:
        super()._validate_state(state)
        check_chain(state)

    def _prepare_training(
        self, data: EncodedSequences
    ) -> tuple[Learner[Chain], EncodedSequences, Callable[[Chain], Chain]]:
        if (pooling := plan_symbol_pooling(data)) is None:
            return BaumWelchLearner(self.n_states, self.smoothing), data, lambda chain: chain
        learner = BaumWelchLearner(self.n_states, self.smoothing, pooling.n_pooled)
        return learner, pooling.pool_sequences(data), pooling.expand_chain


class EdgeEmittingMarkovModel(ChainModel):
    """A hidden Markov model whose next state depends on the emitted symbol too.

    ::

        p(y) = sum_i x_i emission[i, y],    x <- (x * emission[:, y]) @ transition[y] / p(y)

    This is the most general classical model with ``n_states`` states of memory. A quantum model
    whose memory is measured after every step reduces to it, with emission[i, y] transition[y, i, j]
    = sum_a |K_ya[j, i]|^2. The parameters and attributes are those of ``HiddenMarkovModel``, but
    ``transition_`` has shape (symbols, n_states, n_states).

    Examples
    --------
    >>> model = EdgeEmittingMarkovModel(2, tokens="characters", random_state=0).fit("aabb" * 50)
    >>> model.transition_.shape
    (2, 2, 2)
    """

    def count_parameters(self, n_symbols: int) -> int:
        return int(self.n_states * (self.n_states * n_symbols - 1))

    def _prepare_training(
        self, data: EncodedSequences
    ) -> tuple[Learner[Chain], EncodedSequences, Callable[[Chain], Chain]]:
        learner = BaumWelchLearner(self.n_states, self.smoothing, is_edge_emitting=True)
        return learner, data, lambda chain: chain


def count_matching_states(n_parameters: int, n_symbols: int) -> int:
    """Return the fewest states with which an HMM has at least ``n_parameters`` parameters."""
    slope = n_symbols - 2
    return max(1, math.ceil((math.sqrt(slope**2 + 4 * n_parameters) - slope) / 2))
