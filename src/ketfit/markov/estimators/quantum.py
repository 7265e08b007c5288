"""The hidden quantum Markov model as a scikit-learn estimator."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ketfit._core.arrays import IntArray
from ketfit._core.rng import RandomState
from ketfit._core.schema import Validator
from ketfit._core.validation import check_integer
from ketfit.markov.baselines.hidden_markov import HiddenMarkovModel
from ketfit.markov.core.chains import convert_to_kraus
from ketfit.markov.core.decoding.beam_search import BeamPath
from ketfit.markov.core.encoding.encoder import SymbolSequence
from ketfit.markov.core.kraus import SINGLE_LINK, Operators
from ketfit.markov.core.validation import as_square_matrices, validate_initial_state, validate_kraus
from ketfit.markov.estimators.invariants import check_operator_shapes, check_operators
from ketfit.markov.estimators.operators import OperatorModel


class HiddenQuantumMarkovModel(OperatorModel):
    """A model of symbol sequences whose memory is a density matrix.

    ::

        p(y) = tr sum_a K_ya rho K_ya†,    rho <- sum_a K_ya rho K_ya† / p(y)

    with sum_(y,a) K_ya† K_ya = I. A step that was not observed sums over y.

    Parameters
    ----------
    n_states : int
        The dimension of rho. One qubit is 2.
    n_kraus : int
        Kraus operators per symbol. With ``n_states`` of them, every HMM of that size is included.
    optimizer : {"lbfgs", "cayley"}
        L-BFGS through the polar factor, or gradient descent on the Stiefel manifold.
    n_init : int or "auto"
        Restarts. Each is a short fit to a subsample, and the best continues on all the data.
        "auto" is 4, or 2 from 100,000 symbols on, where a restart seldom fails.
    max_iter : int
        The iteration limit of that last stage. For "cayley" each iteration is an epoch.
    tol : float
        Stop when three iterations change the objective by less, in nats per symbol.
    early_stopping : bool or "auto"
        Hold out ``validation_fraction`` and keep the parameters that do best on it. "auto" does
        so with fewer than 50 symbols per parameter, if that holds out at least 30.
    validation_fraction : float
    smoothing : float
        The weight, in observations, of a prior that keeps each symbol and initial state possible.
    learning_rate, decay, momentum : float
        For "cayley" only: the first step size, its factor after each batch, and the momentum.
    tokens : {"characters", "words"} or None
        How a string becomes a sequence. With None, strings are rejected as ambiguous.
    symbols : list of labels or None
        The alphabet in order, which may hold symbols that training lacks. None infers it.
    handle_unknown : {"error", "gap"}
        Whether a symbol outside the alphabet is an error or a missing step.
    n_jobs : int or None
        Threads. None uses every core, within any limit set on BLAS.
    random_state : int, Generator or None

    Attributes
    ----------
    symbols_ : array
    kraus_ : array of shape (symbols, n_kraus, n_states, n_states)
    initial_state_ : array of shape (n_states, n_states)
    n_parameters_ : int
        Free real parameters of the operators.
    converged_ : bool
    stop_reason_ : {"converged", "held-out", "max_iter", "stalled"}
        The last two also warn.
    n_iter_ : int
    history_, validation_history_ : array, and array or None
        The objective and the held-out log-likelihood per symbol, through the last stage.
    restart_scores_ : array
        Each restart's log-likelihood per symbol. A wide range indicates local optima.
    seed_ : int
        The ``random_state`` that reproduces this fit.

    Examples
    --------
    >>> model = HiddenQuantumMarkovModel(n_states=2, random_state=0)
    >>> model = model.fit([["rain", "sun", None, "sun"], ["sun", "rain"]])
    >>> model.symbols_.tolist(), model.kraus_.shape
    (['rain', 'sun'], (2, 1, 2, 2))
    """

    def __init__(
        self,
        n_states: int = 2,
        n_kraus: int = 1,
        *,
        optimizer: str = "lbfgs",
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-5,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        smoothing: float = 0.1,
        learning_rate: float = 0.75,
        decay: float = 0.99,
        momentum: float = 0.9,
        tokens: str | None = None,
        symbols: Iterable[object] | None = None,
        handle_unknown: str = "error",
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_states = n_states
        self.n_kraus = n_kraus
        self.optimizer = optimizer
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.smoothing = smoothing
        self.learning_rate = learning_rate
        self.decay = decay
        self.momentum = momentum
        self.tokens = tokens
        self.symbols = symbols
        self.handle_unknown = handle_unknown
        self.n_jobs = n_jobs
        self.random_state = random_state

    @classmethod
    def from_kraus(
        cls, kraus: ArrayLike, initial_state: ArrayLike | None = None, **settings: Any
    ) -> Self:
        """Create a model from operators of shape (symbols, n_kraus, d, d), or (symbols, d, d).

        The initial state is maximally mixed unless given. ``symbols=`` names the symbols.
        """
        matrices = as_square_matrices("kraus", kraus)
        if matrices.ndim not in (3, 4):
            raise ValueError(
                f"kraus must have shape (symbols, n_kraus, d, d), got {matrices.shape}."
            )
        n_symbols = len(matrices)
        d = matrices.shape[-1]
        matrices = validate_kraus(matrices.reshape(n_symbols, 1, -1, d, d), SINGLE_LINK)
        state = validate_initial_state(initial_state, (d, d))
        model = cls(d, matrices.shape[2], **settings)
        return model._adopt_parameters(Operators(matrices, SINGLE_LINK, state[None]), n_symbols)

    @classmethod
    def from_hmm(cls, hmm: HiddenMarkovModel) -> Self:
        """Create a model with the distribution of a fitted HMM, and one operator per state."""
        chain = hmm._get_chain()
        return cls.from_kraus(
            convert_to_kraus(chain),
            np.diag(chain.initial),
            tokens=hmm.tokens,
            symbols=hmm.symbols_.tolist(),
            handle_unknown=hmm.handle_unknown,
            n_jobs=hmm.n_jobs,
            random_state=hmm.random_state,
        )

    def count_parameters(self, n_symbols: int) -> int:
        return int((2 * n_symbols * check_integer("n_kraus", self.n_kraus) - 1) * self.n_states**2)

    def decode(self, sequence: SymbolSequence, beam_width: int = 32) -> BeamPath:
        """Return the most probable path of Kraus indices, and whether the beam search is exact."""
        return self._search_path(sequence, beam_width, by_operator=True)

    def _get_training_layout(self) -> tuple[IntArray, int]:
        return SINGLE_LINK, self.n_kraus

    def _store_parameters(self, parameters: Operators) -> None:
        self.kraus_ = parameters.kraus[:, 0]
        self.initial_state_ = parameters.initial[0]

    def _validate_state(self, state: Validator) -> None:
        super()._validate_state(state)
        check_operator_shapes(state, (), ())
        check_operators(state, self._get_operators())

    def _get_operators(self) -> Operators:
        check_is_fitted(self, "symbols_")
        return Operators(self.kraus_[:, None], SINGLE_LINK, self.initial_state_[None])
