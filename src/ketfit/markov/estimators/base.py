"""The methods that every model of symbol sequences offers."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ketfit._core.arrays import FloatArray, GenericArray, IntArray
from ketfit._core.estimator import Columns, Estimator, InputKind, PredictionRequest, TextSequences
from ketfit._core.memory import check_memory
from ketfit._core.rng import RandomState, check_random_state, create_rng, resolve_seed
from ketfit._core.validation import check_integer
from ketfit.markov.core.encoding.alphabet import Alphabet, build_alphabet
from ketfit.markov.core.encoding.encoder import (
    Sequences,
    SymbolSequence,
    check_encoding_options,
    encode_sequences,
)
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.core.inference.kernels import sum_log_probabilities

# Maps a slice of steps to their distributions given the preceding steps: (steps, symbols).
type Predictor = Callable[[slice], FloatArray]

_SAMPLE_STREAM = 100
# ``predict`` computes this many probabilities at a time, so that they stay in the cache.
_BLOCK_ELEMENTS = 2**15
# The rows of a 2-D input are processed in batches of about this many steps.
_BATCH_STEPS = 2**16


def check_result_size(n_rows: int, n_columns: int) -> None:
    """Reject a table that, with its temporary copies, does not fit in memory."""
    subject = f"A result of {n_rows:,} by {n_columns:,} numbers"
    check_memory(subject, 24 * n_rows * n_columns, "Request fewer steps at a time.")


class SequenceModel(DensityMixin, Estimator):  # type: ignore[misc]
    """A distribution over sequences of labels. None, NaN and masked values are missing steps.

    Nothing is cached between calls, so that in-place edits of the fitted arrays take effect.
    """

    input_kind = InputKind.SEQUENCES

    tokens: str | None
    symbols: Iterable[object] | None
    handle_unknown: str
    random_state: RandomState
    symbols_: GenericArray
    n_parameters_: int

    @abstractmethod
    def fit(self, sequences: Sequences, y: object = None) -> Self: ...

    @abstractmethod
    def _compute_probabilities(self, data: EncodedSequences) -> FloatArray:
        """Return the probability of each step's symbol, given the preceding steps."""

    @abstractmethod
    def _create_predictor(self, data: EncodedSequences) -> Predictor: ...

    @abstractmethod
    def _forecast_distributions(self, data: EncodedSequences, n_steps: int) -> FloatArray: ...

    @abstractmethod
    def _sample_codes(self, shape: tuple[int, int], rng: np.random.Generator) -> IntArray: ...

    @property
    def _memory_size(self) -> int | None:
        """The dimension of the fitted hidden state, if the model has one."""
        return None

    @property
    def _failed_to_converge(self) -> bool:
        return False

    def validate_parameters(self) -> None:
        check_encoding_options(self.tokens, self.handle_unknown)
        check_random_state(self.random_state)
        self._build_declared_alphabet()

    def predict_columns(self, request: PredictionRequest) -> Columns:
        data = self._encode_sequences(self._parse_symbols(request.sequences))
        n_sequences = len(data.lengths)
        codes = np.empty(n_sequences, np.intp)
        probabilities = np.empty(n_sequences)
        for index in range(n_sequences):
            distribution = self._forecast_distributions(data.slice_sequences(index, index + 1), 1)[
                0
            ]
            codes[index] = distribution.argmax()
            probabilities[index] = distribution.max()
        return {
            "log likelihood": self.score_samples(data),
            "likeliest next": self.symbols_[codes],
            "its probability": probabilities,
        }

    def score_samples(self, sequences: Sequences, burn_in: int = 0) -> FloatArray:
        """Return the natural-log likelihood of each sequence: -inf if impossible, and 0 if empty.

        The first ``burn_in`` steps of each are conditioned on, and not scored.
        """
        return self._sum_log_probabilities(sequences, burn_in)[0]

    def score(self, sequences: Sequences, y: object = None, burn_in: int = 0) -> float:
        """Return the natural-log likelihood per observed symbol. ``y`` is unused."""
        totals, counts = self._sum_log_probabilities(sequences, burn_in)
        _check_any_scored(counts, burn_in)
        return float(totals.sum() / counts.sum())

    def description_accuracy(self, sequences: Sequences, burn_in: int = 0) -> float:
        """Return the mean over sequences of f(1 + LL / (length ln symbols)).

        f(x) is x if x > 0, and else tanh(x / 8). 1 is certainty and 0 is a uniform guess.
        """
        totals, counts = self._sum_log_probabilities(sequences, burn_in)
        _check_any_scored(counts, burn_in)
        if len(self.symbols_) == 1:
            return 1.0
        scored_mask = counts > 0
        x = 1 + totals[scored_mask] / counts[scored_mask] / math.log(len(self.symbols_))
        return float(np.where(x > 0, x, np.tanh(x / 8)).mean())

    def log_probabilities(self, sequences: Sequences) -> list[FloatArray]:
        """Return, for each sequence, ln p of each symbol given those before it, or 0 if missing."""
        data = self._encode_sequences(sequences)
        values = self._compute_probabilities(data)
        values[~data.observed_mask] = 1.0
        with np.errstate(divide="ignore"):
            np.log(values, out=values)
        lengths = data.lengths
        if lengths.min() == lengths.max():  # several times faster than slicing many short rows
            return list(values.reshape(len(lengths), lengths[0]))
        return [values[start:end] for start, end in pairwise([0, *lengths.cumsum().tolist()])]

    def predict_proba(self, sequence: SymbolSequence) -> FloatArray:
        """Return each step's distribution over ``symbols_``, given only the steps before it.

        The shape is (steps, symbols). A 2-D array holds one sequence per row, and gives
        (rows, steps, symbols).
        """
        data, shape = self._encode_rows(sequence)
        check_result_size(len(data.codes), data.n_symbols)
        tables = [self._create_predictor(batch)(slice(None)) for batch in _iterate_batches(data)]
        table = tables[0] if len(tables) == 1 else np.concatenate(tables)
        return table.reshape(*shape, data.n_symbols)

    def predict(self, sequence: SymbolSequence) -> GenericArray:
        """Return the most probable symbol at each step, given only the steps before it.

        A 2-D array holds one sequence per row, and gives an array of the same shape.
        """
        data, shape = self._encode_rows(sequence)
        codes = np.concatenate([self._predict_codes(batch) for batch in _iterate_batches(data)])
        return self.symbols_.take(codes).reshape(shape)

    def forecast(self, sequence: SymbolSequence, steps: int = 1) -> FloatArray:
        """Return the distribution over ``symbols_`` of each of the next ``steps`` symbols."""
        data = self._encode_sequence(sequence)
        check_result_size(check_integer("steps", steps), len(self.symbols_))
        return self._forecast_distributions(data, steps)

    def sample(
        self, n_steps: int, n_sequences: int | None = None, random_state: RandomState = None
    ) -> list[Any]:
        """Return one list of labels, or a list of ``n_sequences`` such lists.

        Without a ``random_state`` the model's own is used, so a seeded model repeats its sample.
        """
        check_is_fitted(self, "symbols_")
        n_rows = 1 if n_sequences is None else check_integer("n_sequences", n_sequences)
        shape = n_rows, check_integer("n_steps", n_steps, minimum=0)
        check_result_size(*shape)
        seed = resolve_seed(self.random_state if random_state is None else random_state)
        labels = self._decode_labels(self._sample_codes(shape, create_rng(seed, _SAMPLE_STREAM)))
        return labels[0] if n_sequences is None else labels

    def _build_declared_alphabet(self) -> Alphabet | None:
        return None if self.symbols is None else build_alphabet(self.symbols)

    def _encode_training_data(self, sequences: Sequences) -> tuple[EncodedSequences, GenericArray]:
        """Encode by the parameter ``symbols``, or else by the labels present."""
        alphabet = self._build_declared_alphabet()
        return encode_sequences(sequences, self.tokens, alphabet, self.handle_unknown)

    def _prepare_fit(self, sequences: Sequences) -> tuple[EncodedSequences, GenericArray]:
        """Validate the parameters, and return the non-empty sequences and the symbols."""
        self.validate_parameters()
        data, symbols = self._encode_training_data(sequences)
        if not data.n_observed:
            raise ValueError(
                "There is nothing to fit: every sequence is empty or entirely missing."
            )
        return EncodedSequences(data.codes, data.lengths[data.lengths > 0], data.n_symbols), symbols

    def _encode_sequences(self, sequences: Sequences) -> EncodedSequences:
        check_is_fitted(self, "symbols_")
        alphabet = Alphabet(np.ascontiguousarray(self.symbols_))
        return encode_sequences(sequences, self.tokens, alphabet, self.handle_unknown)[0]

    def _encode_sequence(self, sequence: SymbolSequence) -> EncodedSequences:
        if isinstance(sequence, list) and sequence and isinstance(sequence[0], list):
            raise ValueError("This method takes one sequence, not a list of them.")
        return self._encode_sequences([sequence])

    def _encode_rows(self, sequence: SymbolSequence) -> tuple[EncodedSequences, tuple[int, ...]]:
        """Encode one sequence or the rows of a 2-D array, and return the input's shape too."""
        if getattr(sequence, "ndim", 1) == 2:
            data = self._encode_sequences(sequence)
            return data, (len(data.lengths), int(data.lengths[0]))
        data = self._encode_sequence(sequence)
        return data, data.codes.shape

    def _parse_symbols(self, sequences: TextSequences) -> list[list[object]]:
        """Map a file's text to the symbols, which are numbers in a model fitted on numbers."""
        symbol_by_text = {str(symbol): symbol for symbol in self.symbols_.tolist()}
        return [[text and symbol_by_text.get(text, text) for text in row] for row in sequences]

    def _decode_labels(self, codes: IntArray) -> list[list[object]]:
        labels = np.append(self.symbols_.astype(object), np.array([None]))
        rows: list[list[object]] = labels.take(codes).tolist()
        return rows

    def _predict_codes(self, data: EncodedSequences) -> IntArray:
        predictor = self._create_predictor(data)
        codes = np.empty(len(data.codes), np.intp)
        block_length = max(16, _BLOCK_ELEMENTS // data.n_symbols)
        for start in range(0, len(codes), block_length):
            steps = slice(start, start + block_length)
            predictor(steps).argmax(axis=1, out=codes[steps])
        return codes

    def _sum_log_probabilities(
        self, sequences: Sequences, burn_in: int
    ) -> tuple[FloatArray, IntArray]:
        """Return each sequence's log-likelihood and count of observed steps, after ``burn_in``."""
        burn_in = min(check_integer("burn_in", burn_in, minimum=0), 2**62)
        data = self._encode_sequences(sequences)
        totals = np.empty(len(data.lengths))
        counts = np.empty(len(data.lengths), np.intp)
        probabilities = self._compute_probabilities(data)
        sum_log_probabilities(
            probabilities, data.codes, data.lengths, data.n_symbols, burn_in, totals, counts
        )
        return totals, counts

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        tags.input_tags.allow_nan = True
        return tags


def _iterate_batches(data: EncodedSequences) -> Iterator[EncodedSequences]:
    """Yield consecutive batches of sequences, which all have the same length."""
    batch_size = max(1, _BATCH_STEPS // max(1, int(data.lengths[0])))
    for start in range(0, len(data.lengths), batch_size):
        yield data.slice_sequences(start, start + batch_size)


def _check_any_scored(counts: IntArray, burn_in: int) -> None:
    if not counts.any():
        raise ValueError(
            f"No observed symbol is left to score after burn_in={burn_in}. "
            "Pass longer sequences, or a shorter burn_in."
        )
