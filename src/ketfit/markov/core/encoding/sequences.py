"""Sequences as one flat array of integer codes, and the ways to subdivide that array."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from ketfit._core.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class EncodedSequences:
    """Concatenated sequences. A code is an index into the alphabet, or ``n_symbols`` if missing."""

    codes: IntArray
    lengths: IntArray
    n_symbols: int
    # Work arrays that successive passes reuse: page faults cost as much as the steps themselves.
    buffer_pool: list[FloatArray] = field(default_factory=list, repr=False)

    def __reduce__(self) -> tuple[type[Self], tuple[IntArray, IntArray, int]]:
        """Pickle without the buffers."""
        return type(self), (self.codes, self.lengths, self.n_symbols)

    @cached_property
    def starts(self) -> IntArray:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def observed_mask(self) -> BoolArray:
        return np.asarray(self.codes < self.n_symbols)

    @cached_property
    def n_observed(self) -> int:
        return int(np.count_nonzero(self.observed_mask))

    @cached_property
    def compacted(self) -> tuple[IntArray | slice, EncodedSequences]:
        """The symbols that the likelihood depends on, and the data recoded with only those."""
        # A new object, because a reference to self would keep the buffers until garbage collection.
        unchanged = slice(None), self._derive_sequences(self.codes, self.lengths)
        if len(self.codes) > 1000 * self.n_symbols:  # the steps cost far more than the matrices
            return unchanged
        counts = np.bincount(self.codes, minlength=self.n_symbols + 1)
        present = np.flatnonzero(counts)
        # A missing step sums over every symbol.
        if counts[-1] or not 0 < len(present) < 0.8 * self.n_symbols:
            return unchanged
        codes = (np.cumsum(counts > 0) - 1).astype(np.int32)[self.codes]
        return present, EncodedSequences(codes, self.lengths, len(present), self.buffer_pool)

    def count_symbols(self) -> IntArray:
        """Return the number of occurrences of each symbol."""
        return np.bincount(self.codes, minlength=self.n_symbols)[: self.n_symbols]

    def take_sequences(self, indices: IntArray) -> EncodedSequences:
        return self._take_segments(self.starts[indices], self.lengths[indices])

    def take_heads(self, lengths: IntArray) -> EncodedSequences:
        """Return the first ``lengths[i]`` steps of each sequence i, without the empty ones."""
        return self._take_segments(self.starts[lengths > 0], lengths[lengths > 0])

    def slice_sequences(self, start: int, stop: int) -> EncodedSequences:
        """Return a view of the sequences from index ``start`` up to ``stop``."""
        lengths = self.lengths[start:stop]
        offset = self.starts[start]
        return self._derive_sequences(self.codes[offset : offset + lengths.sum()], lengths)

    def split_into_chunks(self, counts: IntArray) -> EncodedSequences:
        """Split sequence i into ``counts[i]`` chunks of nearly equal length."""
        positions = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        sizes, remainders = (np.repeat(array, counts) for array in np.divmod(self.lengths, counts))
        return self._derive_sequences(self.codes, sizes + (positions < remainders))

    def split_into_windows(self, max_length: int) -> EncodedSequences:
        return self.split_into_chunks(np.maximum(1, -(-self.lengths // max_length)))

    def sample_sequences(self, n_steps: int, rng: np.random.Generator) -> EncodedSequences:
        """Sample sequences without replacement until they hold ``n_steps`` steps."""
        order = rng.permutation(len(self.lengths))
        count = np.searchsorted(np.cumsum(self.lengths[order]), n_steps) + 1
        return self.take_sequences(order[:count])

    def can_split_by_sequence(self, fraction: float) -> bool:
        """Return whether entire sequences are short enough to make up a held-out ``fraction``."""
        return bool(self.lengths.max() <= fraction * len(self.codes))

    def split_holdout(
        self, fraction: float, rng: np.random.Generator
    ) -> tuple[EncodedSequences, EncodedSequences]:
        """Return training and held-out data: random entire sequences, or else the end of each."""
        if self.can_split_by_sequence(fraction):
            train_indices, test_indices = split_indices(self.lengths, fraction, rng)
            return self.take_sequences(train_indices), self.take_sequences(test_indices)
        tail_lengths = np.rint(self.lengths * fraction).astype(np.intp)
        head_lengths = self.lengths - tail_lengths
        train = self._take_segments(self.starts, head_lengths)
        return train, self._take_segments(self.starts + head_lengths, tail_lengths)

    def _take_segments(self, starts: IntArray, lengths: IntArray) -> EncodedSequences:
        indices = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        indices += np.arange(len(indices))
        return self._derive_sequences(self.codes[indices], lengths)

    def _derive_sequences(self, codes: IntArray, lengths: IntArray) -> EncodedSequences:
        return EncodedSequences(codes, lengths, self.n_symbols, self.buffer_pool)


def split_indices(
    sizes: IntArray, fraction: float, rng: np.random.Generator
) -> tuple[IntArray, IntArray]:
    """Return the remaining indices, and random ones that hold ``fraction`` of the total size."""
    order = rng.permutation(len(sizes))
    count = np.searchsorted(np.cumsum(sizes[order]), fraction * sizes.sum()) + 1
    count = np.minimum(count, len(order) - 1)
    return np.sort(order[count:]), np.sort(order[:count])
