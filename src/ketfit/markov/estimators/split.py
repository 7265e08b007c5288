"""The split hidden quantum Markov model, whose state is a chain of linked sub-states."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ketfit._core.arrays import BoolArray, IntArray
from ketfit._core.rng import RandomState
from ketfit._core.schema import BOOLEAN, Validator
from ketfit._core.validation import check_boolean, check_integer
from ketfit.markov.core.decoding.beam_search import BeamPath
from ketfit.markov.core.encoding.encoder import SymbolSequence
from ketfit.markov.core.kraus import SINGLE_LINK, Operators
from ketfit.markov.core.validation import as_square_matrices, validate_initial_state, validate_kraus
from ketfit.markov.estimators.invariants import check_operator_shapes, check_operators
from ketfit.markov.estimators.operators import OperatorModel

# The change of the sub-state under each family of operators.
MOVES = (0, 1, -1)
MAX_SUBSTATES = 10_000


def _build_links(n_substates: int, periodic: bool) -> tuple[IntArray, BoolArray]:
    """Return the (source, target) links, and the mask of the (sub-state, move) pairs with one."""
    targets = np.arange(n_substates)[:, None] + np.array(MOVES)
    link_mask = (targets >= 0) & (targets < n_substates) | periodic
    return np.column_stack([np.nonzero(link_mask)[0], targets[link_mask] % n_substates]), link_mask


class SplitHiddenQuantumMarkovModel(OperatorModel):
    """A hidden quantum Markov model with sub-states rho_n, each linked to its neighbours.

    ::

        rho_n <- K_(y,n,0) rho_n K† + K_(y,n-1,1) rho_(n-1) K† + K_(y,n+1,2) rho_(n+1) K†

    The three families stay, move up and move down. For each sub-state, the operators that leave it
    have sum K† K = I, and p(y) is the total trace. The memory is ``n_states * n_substates``.

    Parameters
    ----------
    n_states : int
        The dimension of each rho_n.
    n_substates : int
    n_kraus : int
        Operators for each symbol in each family.
    shared : bool
        The same operators for every sub-state, on a ring. That is exactly the unsplit model with
        ``3 * n_kraus`` operators: the sub-state then counts moves, and changes no probability.
    periodic : bool
        Link the last sub-state to the first. ``shared`` implies it.
    optimizer, n_init, max_iter, tol, early_stopping, validation_fraction, smoothing
    learning_rate, decay, momentum, tokens, symbols, handle_unknown, n_jobs, random_state
        As in ``HiddenQuantumMarkovModel``.

    Attributes
    ----------
    kraus_ : array of shape (symbols, n_substates, 3, n_kraus, n_states, n_states)
        Indexed by the source sub-state and the move. A move past an edge has zeros.
    initial_state_ : array of shape (n_substates, n_states, n_states)
        The trace of each block is the probability of that sub-state.
    periodic_ : bool
    symbols_, n_parameters_, converged_, stop_reason_, n_iter_, history_, ...
        As in ``HiddenQuantumMarkovModel``.

    Examples
    --------
    >>> model = SplitHiddenQuantumMarkovModel(2, 3, tokens="characters", random_state=0)
    >>> "".join(model.fit(["aaaab" * 20] * 2).predict("aaaabaaaab"))
    'aaaabaaaab'
    """

    _moves = MOVES

    def __init__(
        self,
        n_states: int = 2,
        n_substates: int = 3,
        n_kraus: int = 1,
        *,
        shared: bool = False,
        periodic: bool = False,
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
        self.n_substates = n_substates
        self.n_kraus = n_kraus
        self.shared = shared
        self.periodic = periodic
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
        """Create a model from operators of the shape of ``kraus_``.

        The initial state is maximally mixed unless given.
        """
        matrices = as_square_matrices("kraus", kraus)
        if matrices.ndim != 6 or matrices.shape[2] != len(MOVES):
            raise ValueError(
                "kraus must have shape (symbols, n_substates, 3, n_kraus, d, d), "
                f"got {matrices.shape}."
            )
        n_symbols, n_substates, _, n_kraus, d, _ = matrices.shape
        model = cls(d, n_substates, n_kraus, **settings)
        links, link_mask = model._build_parameter_links()
        if matrices[:, ~link_mask].any():
            raise ValueError(
                "kraus moves past an edge. Zero those operators, or use periodic=True."
            )
        if model.shared and not np.allclose(matrices, matrices[:, :1]):
            raise ValueError("With shared=True, every sub-state must have the same operators.")
        matrices = validate_kraus(matrices[:, link_mask], links)
        state = validate_initial_state(initial_state, (n_substates, d, d))
        return model._adopt_parameters(Operators(matrices, links, state), n_symbols)

    def validate_parameters(self) -> None:
        super().validate_parameters()
        check_boolean("shared", self.shared)
        check_boolean("periodic", self.periodic)
        self._build_parameter_links()

    def count_parameters(self, n_symbols: int) -> int:
        n_blocks = 1 if self.shared else self.n_substates
        n_links = len(MOVES) if self.shared else len(self._build_parameter_links()[0])
        n_operators = n_symbols * n_links * check_integer("n_kraus", self.n_kraus)
        return int((2 * n_operators - n_blocks) * self.n_states**2)

    def decode(self, sequence: SymbolSequence, beam_width: int = 32) -> BeamPath:
        """Return the most probable path of sub-states, and whether the beam search is exact.

        On a ring of one or two, where two moves reach the same sub-state, each is its own path.
        """
        link_path = self._search_path(sequence, beam_width, by_operator=False)
        return link_path._replace(path=self._get_operators().links[link_path.path, 1])

    def _build_parameter_links(self) -> tuple[IntArray, BoolArray]:
        """Return the links that the parameters specify, which a fitted model may not have."""
        n_substates = check_integer("n_substates", self.n_substates, maximum=MAX_SUBSTATES)
        return _build_links(n_substates, bool(self.periodic or self.shared))

    def _get_training_layout(self) -> tuple[IntArray, int]:
        if self.shared:
            return SINGLE_LINK, len(MOVES) * self.n_kraus
        return self._build_parameter_links()[0], self.n_kraus

    def _store_parameters(self, parameters: Operators) -> None:
        matrices, links, initial = parameters
        link_mask = self._build_parameter_links()[1]
        family_shape = self.n_kraus, self.n_states, self.n_states
        self.kraus_ = np.zeros((len(matrices), *link_mask.shape, *family_shape), complex)
        if len(links) < np.count_nonzero(link_mask):  # shared operators, trained on one link
            self.kraus_[:] = matrices.reshape(len(matrices), 1, len(MOVES), *family_shape)
        else:
            self.kraus_[:, link_mask] = matrices
        self.initial_state_ = np.zeros((self.n_substates, self.n_states, self.n_states), complex)
        self.initial_state_[: len(initial)] = initial
        self.periodic_ = bool(link_mask.all())

    def _validate_state(self, state: Validator) -> None:
        super()._validate_state(state)
        state.check_attributes(periodic_=BOOLEAN)
        check_operator_shapes(state, ("sub-states", len(MOVES)), ("sub-states",))
        link_mask = _build_links(len(self.initial_state_), self.periodic_)[1]
        state.require(not self.kraus_[:, ~link_mask].any(), "kraus_", "be 0 for moves past an edge")
        check_operators(state, self._get_operators())

    def _get_operators(self) -> Operators:
        check_is_fitted(self, "symbols_")
        links, link_mask = _build_links(len(self.initial_state_), self.periodic_)
        return Operators(self.kraus_[:, link_mask], links, self.initial_state_)
