"""Random minibatches of sequence windows, for the stochastic optimizers."""

import math
from itertools import islice

import numpy as np

from ketfit.markov.core.encoding.sequences import EncodedSequences

WARM_UP_WINDOW = 250
# After a stochastic warm-up, a restart needs only this many full iterations.
ITERATIONS_AFTER_WARM_UP = 6


def create_minibatches(
    data: EncodedSequences,
    window_length: int,
    batch_steps: int,
    max_batches: int | None,
    rng: np.random.Generator,
) -> list[EncodedSequences]:
    """Partition windows of ``data`` at random into batches of about ``batch_steps`` symbols."""
    windows = data.split_into_windows(window_length)
    order = rng.permutation(len(windows.lengths))
    groups = np.array_split(order, min(len(order), math.ceil(windows.n_observed / batch_steps)))
    batches = map(windows.take_sequences, groups)
    return list(islice((batch for batch in batches if batch.n_observed), max_batches))
