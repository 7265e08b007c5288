"""A smoothed n-gram model, the simplest strong baseline."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from ketfit._core.arrays import FloatArray, IntArray
from ketfit._core.rng import RandomState
from ketfit._core.schema import Validator
from ketfit._core.validation import check_integer, check_number
from ketfit.markov.core.encoding.encoder import Sequences
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.core.ngram.prediction import (
    compute_probabilities,
    create_predictor,
    forecast_distributions,
    sample_codes,
)
from ketfit.markov.core.ngram.tree import ContextTree, build_context_tree
from ketfit.markov.estimators.base import Predictor, SequenceModel, check_result_size
from ketfit.markov.estimators.invariants import check_ngram_model


class NGramModel(SequenceModel):
    """Each symbol given the ``order - 1`` before it, with interpolated absolute discounting.

    ::

        p(y | h) = (max(c(h y) - D, 0) + (smoothing + D k(h)) p(y | h')) / (c(h) + smoothing)

    c counts occurrences, k(h) is the number of distinct symbols after h, and h' is h without its
    oldest symbol. The empty context backs off to the uniform distribution. A context ends at a
    missing step.

    Parameters
    ----------
    order : int
        1 counts symbols alone, 2 pairs, and 3 triples.
    discount : float
        D, from 0 to 1.
    smoothing : float
    tokens, symbols, handle_unknown
        As in ``HiddenQuantumMarkovModel``.
    random_state : int, Generator or None
        Used only by ``sample``.

    Attributes
    ----------
    symbols_ : array
    n_parameters_ : int
        The number of distinct n-grams in the training data, of all orders.
    tree_ : dict of arrays
        The contexts, and the probabilities of what follows each.

    Examples
    --------
    >>> "".join(NGramModel(order=3, tokens="characters").fit("aab" * 20).predict("aabaab"))
    'aabaab'
    """

    def __init__(
        self,
        order: int = 3,
        *,
        discount: float = 0.75,
        smoothing: float = 1.0,
        tokens: str | None = None,
        symbols: Iterable[object] | None = None,
        handle_unknown: str = "error",
        random_state: RandomState = None,
    ) -> None:
        self.order = order
        self.discount = discount
        self.smoothing = smoothing
        self.tokens = tokens
        self.symbols = symbols
        self.handle_unknown = handle_unknown
        self.random_state = random_state

    def validate_parameters(self) -> None:
        super().validate_parameters()
        check_integer("order", self.order, maximum=1000)
        check_number("discount", self.discount, 0, 1)
        check_number("smoothing", self.smoothing, low=1e-12)

    def fit(self, sequences: Sequences, y: object = None) -> Self:
        """Count the n-grams of a list of sequences. ``y`` is unused."""
        data, symbols = self._prepare_fit(sequences)
        check_result_size(len(data.codes), self.order + 2)
        tree = build_context_tree(data, self.order, float(self.discount), float(self.smoothing))
        self.tree_ = {name: array for name, array in tree._asdict().items() if name != "n_symbols"}
        self.symbols_ = symbols
        self.n_parameters_ = len(tree.followers)
        return self

    def _validate_state(self, state: Validator) -> None:
        check_ngram_model(state)

    def _get_tree(self) -> ContextTree:
        return ContextTree(**self.tree_, n_symbols=len(self.symbols_))

    def _compute_probabilities(self, data: EncodedSequences) -> FloatArray:
        return compute_probabilities(self._get_tree(), data)

    def _create_predictor(self, data: EncodedSequences) -> Predictor:
        return create_predictor(self._get_tree(), data)

    def _forecast_distributions(self, data: EncodedSequences, n_steps: int) -> FloatArray:
        return forecast_distributions(self._get_tree(), data.codes, n_steps)

    def _sample_codes(self, shape: tuple[int, int], rng: np.random.Generator) -> IntArray:
        return sample_codes(self._get_tree(), shape, rng)
