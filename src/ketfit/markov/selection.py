"""Selection of a model's size by held-out likelihood."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from ketfit._core.parallel.distributed import map_jobs
from ketfit._core.rng import create_rng, resolve_seed
from ketfit._core.validation import check_number
from ketfit.markov.core.encoding.encoder import Sequences
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.estimators.base import SequenceModel

_SPLIT_STREAM = 300


class Selection(NamedTuple):
    model: SequenceModel  # the best size, refitted to all the data
    settings: dict[str, Any]
    # Each size's settings, "n_parameters", held-out "score" and, if it iterates, "stop_reason".
    scores: list[dict[str, Any]]


def split_sequences(
    data: EncodedSequences, fraction: float, seed: int
) -> tuple[EncodedSequences, EncodedSequences]:
    """Return training data and a held-out ``fraction``, each with at least one observed symbol."""
    train, test = data.split_holdout(fraction, create_rng(seed, _SPLIT_STREAM))
    if not (train.n_observed and test.n_observed):
        raise ValueError(
            f"{data.n_observed} symbol(s) in {len(data.lengths)} sequence(s) are too few to hold "
            f"{fraction:.0%} of them out. Pass more or longer sequences."
        )
    return train, test


def select_size(
    model: SequenceModel, sequences: Sequences, *, fraction: float = 0.2, **sizes: Iterable[object]
) -> Selection:
    """Fit every combination of ``sizes``, and refit the one that scores best on held-out data.

    Entire sequences are held out if there are enough, and else the end of each.

    >>> from ketfit import NGramModel
    >>> select_size(NGramModel(tokens="characters"), "aab" * 50, order=[1, 2, 3]).settings
    {'order': 3}
    """
    if not sizes:
        raise ValueError("Name the sizes to try, such as n_states=[2, 3, 4].")
    fraction = check_number("fraction", fraction, 0.01, 0.9)
    data, symbols = model._encode_training_data(sequences)
    train, validation = split_sequences(data, fraction, resolve_seed(model.random_state))
    grid = list(ParameterGrid({name: list(values) for name, values in sizes.items()}))

    def create_candidate(settings: dict[str, object]) -> SequenceModel:
        # The training set may lack some symbols.
        candidate: SequenceModel = clone(model).set_params(symbols=symbols.tolist(), **settings)
        return candidate

    def score_candidate(settings: dict[str, object]) -> dict[str, Any]:
        fitted = create_candidate(settings).fit(train)
        row = settings | {"n_parameters": fitted.n_parameters_, "score": fitted.score(validation)}
        # A ConvergenceWarning in a worker process does not reach the caller.
        if hasattr(fitted, "stop_reason_"):
            row["stop_reason"] = fitted.stop_reason_
        return row

    scores = list(map_jobs(score_candidate, grid))
    best_settings = grid[int(np.argmax([row["score"] for row in scores]))]
    return Selection(create_candidate(best_settings).fit(data), best_settings, scores)
