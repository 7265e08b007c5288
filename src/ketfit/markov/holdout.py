"""A split of sequences, with an alphabet from its training side, and scores on its test side."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy import pandas as pd

from ketfit._core.arrays import BoolArray, FloatArray, GenericArray, IntArray
from ketfit.evaluation.pseudocounts import add_pseudocount
from ketfit.markov.baselines.ngram import NGramModel
from ketfit.markov.core.encoding.alphabet import build_alphabet, sort_labels
from ketfit.markov.core.encoding.sequences import EncodedSequences, split_indices

_MAX_FOLDS = 20
_MIN_FOLDS = 5
_MIN_BLOCK_LENGTH = 50
# Equal sequences are copies if chance would give fewer than this many more of them. The limit is
# low because real words are far more concentrated than those of a Markov chain.
_MAX_CHANCE_COUNT = 1e-6


@dataclass(frozen=True)
class SequenceSplit:
    """The training and the held-out symbols of one repeat, encoded by the training alphabet.

    ``test`` holds the entire sequences that have held-out symbols, so that a model is conditioned
    on all earlier steps. ``scored_mask`` selects those symbols. One that ``symbols`` lacks is a
    missing step of ``test``. ``folds`` has an entry for each scored symbol.
    """

    symbols: GenericArray
    train: EncodedSequences
    test: EncodedSequences
    scored_mask: BoolArray
    folds: IntArray
    is_by_sequence: bool

    @cached_property
    def known_mask(self) -> BoolArray:
        """Whether each scored symbol is in the alphabet."""
        return np.asarray(self.test.observed_mask[self.scored_mask])

    def compute_bits(self, probabilities: FloatArray) -> FloatArray:
        """Return the cost of each scored symbol. All unknown symbols are one further outcome."""
        values = np.where(self.known_mask, probabilities, 0.0)
        return -np.log2(add_pseudocount(values, self.train.n_observed, len(self.symbols) + 1))

    def estimate_probabilities(
        self, probabilities: FloatArray, shots: int, rng: np.random.Generator
    ) -> FloatArray:
        """Return the estimate of each probability from ``shots`` measurements of its step."""
        frequencies = rng.binomial(shots, np.nan_to_num(probabilities).clip(0, 1)) / shots
        return add_pseudocount(frequencies, shots, len(self.symbols))


def find_copies(data: EncodedSequences) -> IntArray:
    """Return a group index for each sequence, which copies share.

    Equal sequences are not copies if a Markov chain, fitted to the distinct sequences, would
    plausibly repeat them by chance.
    """
    keys = [row.tobytes() for row in np.split(data.codes, data.starts[1:])]
    groups = pd.factorize(np.array(keys, object))[0]
    first_indices, counts = np.unique(groups, return_index=True, return_counts=True)[1:]
    if counts.max() == 1:
        return np.asarray(groups)
    distinct = data.take_sequences(first_indices)
    chain = NGramModel(order=2, symbols=range(data.n_symbols)).fit(distinct)
    chance_counts = len(groups) * np.exp(chain.score_samples(distinct))
    copy_mask = (chance_counts < _MAX_CHANCE_COUNT)[groups]
    return np.asarray(pd.factorize(np.where(copy_mask, groups, -1 - np.arange(len(groups))))[0])


def create_split(
    data: EncodedSequences,
    symbols: GenericArray,
    groups: IntArray,
    fraction: float,
    rng: np.random.Generator,
) -> SequenceSplit:
    """Hold out random groups of sequences, or the end of each sequence if a group is too large."""
    group_sizes = np.bincount(groups, data.lengths).astype(np.intp)
    is_by_sequence = bool(group_sizes.max() <= fraction * len(data.codes))
    if is_by_sequence:
        tail_lengths = data.lengths * np.isin(groups, split_indices(group_sizes, fraction, rng)[1])
    else:
        tail_lengths = np.rint(data.lengths * fraction).astype(np.intp)
    train = data.take_heads(data.lengths - tail_lengths)
    test_indices = np.flatnonzero(tail_lengths)
    test = data.take_sequences(test_indices)
    tail_lengths = tail_lengths[test_indices]
    tail_starts = test.starts + test.lengths - tail_lengths
    offsets = np.arange(len(test.codes)) - np.repeat(tail_starts, test.lengths)
    scored_mask = (offsets >= 0) & test.observed_mask
    if not (train.n_observed and scored_mask.any()):
        raise ValueError(
            f"{data.n_observed} symbol(s) in {len(data.lengths)} sequence(s) are too few to hold "
            f"{fraction:.0%} of them out. Pass more or longer sequences."
        )
    test_groups = np.repeat(groups[test_indices], test.lengths)
    folds = _assign_folds(test_groups[scored_mask], offsets[scored_mask])
    train_symbols, codes = _select_alphabet(train, symbols)
    train, test = (
        EncodedSequences(codes[side.codes], side.lengths, len(train_symbols))
        for side in (train, test)
    )
    return SequenceSplit(train_symbols, train, test, scored_mask, folds, is_by_sequence)


def _select_alphabet(
    train: EncodedSequences, symbols: GenericArray
) -> tuple[GenericArray, IntArray]:
    """Return the symbols that ``train`` holds, and the new code for each old code."""
    # They are sorted again, because a held-out label of another type changes the order.
    alphabet = build_alphabet(sort_labels(symbols[train.count_symbols() > 0].tolist()))
    missing_code = len(alphabet.symbols)
    codes = [alphabet.code_by_label.get(label, missing_code) for label in symbols.tolist()]
    return alphabet.symbols, np.array([*codes, missing_code], np.int32)


def _assign_folds(groups: IntArray, offsets: IntArray) -> IntArray:
    """Return each symbol's fold: entire groups if there are enough, and else contiguous blocks."""
    indices = np.unique(groups, return_inverse=True)[1]
    n_groups = int(indices.max()) + 1
    if n_groups >= _MAX_FOLDS // 2:
        return np.asarray(indices % _MAX_FOLDS)
    # Copies have the same group and offsets, and so the same folds.
    positions = np.unique(indices * (offsets.max() + 1) + offsets, return_inverse=True)[1]
    n_positions = int(positions.max()) + 1
    n_folds = min(max(n_positions // _MIN_BLOCK_LENGTH, _MIN_FOLDS), _MAX_FOLDS)
    return np.asarray(positions * n_folds // n_positions)
