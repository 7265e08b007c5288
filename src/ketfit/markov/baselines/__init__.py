"""The classical models that ``compare`` scores beside the quantum ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ketfit.evaluation.baselines import Baseline
from ketfit.markov.baselines.hidden_markov import (
    EdgeEmittingMarkovModel,
    HiddenMarkovModel,
    count_matching_states,
)
from ketfit.markov.baselines.ngram import NGramModel
from ketfit.markov.estimators.base import SequenceModel

EQUAL_STATES_NAME = "HMM, equal states"
# The quantum model and the split model without coherence.
ABLATION_NAME = "edge HMM, equal states"
SPLIT_ABLATION_NAME = "edge HMM, split's states"

_NGRAM_ORDERS = (1, 2, 3, 4, 5, 6, 8)


@dataclass(frozen=True)
class BaselineContext:
    """The sizes of the alphabet and of the two quantum models."""

    n_symbols: int
    n_states: int
    n_split_states: int
    n_quantum_parameters: int
    n_split_parameters: int
    n_jobs: int | None


@dataclass(frozen=True)
class ModelSpec:
    """An unfitted model, and the parameter values to select from within the training data.

    ``compare`` sets the model's ``tokens``, ``symbols`` and ``random_state``.
    """

    model: SequenceModel
    size_grid: Mapping[str, Sequence[int]] = field(default_factory=dict)


def _create_matching_hmm(context: BaselineContext, n_parameters: int) -> ModelSpec:
    n_states = count_matching_states(n_parameters, context.n_symbols)
    return ModelSpec(HiddenMarkovModel(n_states, n_jobs=context.n_jobs))


def _create_edge_hmm(context: BaselineContext, n_states: int) -> ModelSpec:
    return ModelSpec(EdgeEmittingMarkovModel(n_states, n_jobs=context.n_jobs))


BASELINES: tuple[Baseline[BaselineContext, ModelSpec], ...] = (
    Baseline(
        EQUAL_STATES_NAME,
        lambda context: ModelSpec(HiddenMarkovModel(context.n_states, n_jobs=context.n_jobs)),
    ),
    Baseline(
        "HMM, equal parameters",
        lambda context: _create_matching_hmm(context, context.n_quantum_parameters),
    ),
    Baseline(
        "HMM, split's parameters",
        lambda context: _create_matching_hmm(context, context.n_split_parameters),
    ),
    Baseline("n-gram", lambda _: ModelSpec(NGramModel(), {"order": _NGRAM_ORDERS})),
    Baseline(ABLATION_NAME, lambda context: _create_edge_hmm(context, context.n_states)),
    Baseline(
        SPLIT_ABLATION_NAME, lambda context: _create_edge_hmm(context, context.n_split_states)
    ),
)
