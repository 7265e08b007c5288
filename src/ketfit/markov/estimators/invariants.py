"""The invariants of the fitted sequence models, which a model file is checked against."""

import numpy as np

from ketfit._core.arrays import GenericArray
from ketfit._core.schema import (
    BOOLEAN,
    COMPLEX128,
    FLOAT64,
    INT64,
    SEED,
    TOLERANCE,
    Array,
    Choice,
    Diagnostics,
    Dimension,
    Integer,
    Labels,
    ListOf,
    Nullable,
    Probabilities,
    Record,
    Rule,
    Size,
    Validator,
)
from ketfit.markov.core.kraus import Operators
from ketfit.markov.core.training.monitor import CONVERGED, HELD_OUT, MAX_ITER, STALLED
from ketfit.markov.core.training.stiefel import compute_gram_matrices
from ketfit.markov.core.validation import is_density_matrix

_TRAINING_RULES: dict[str, Rule] = {
    "seed_": SEED,
    "restart_scores_": Diagnostics(None),
    "history_": Diagnostics(None),
    "validation_history_": Nullable(Diagnostics(None)),
    "n_iter_": Integer(),
    "stop_reason_": Choice(CONVERGED, HELD_OUT, MAX_ITER, STALLED),
    "converged_": BOOLEAN,
}
_TREE = Record(
    {
        "contexts": Array(None, dtypes=INT64, low=0, allow_empty=True),
        "offsets": Array(None, dtypes=INT64, low=0),
        "followers": Array("n-grams", dtypes=INT64, low=0),
        "shares": Array("n-grams", dtypes=FLOAT64, low=0, high=1),
        "backoffs": Array("nodes", dtypes=FLOAT64, low=1e-300, high=1 + TOLERANCE),
    }
)


def check_hidden_state_model(state: Validator) -> None:
    """Check all but the dynamics. A model built from given matrices has no training attributes."""
    state.check_attributes(symbols_=Labels("symbols"), n_parameters_=Integer())
    if any(name in state for name in _TRAINING_RULES):
        state.check_attributes(**_TRAINING_RULES)


def check_chain(state: Validator) -> None:
    state.check_attributes(
        initial_state_=Probabilities("states"),
        transition_=Probabilities("states", "states"),
        emission_=Probabilities("states", "symbols"),
    )


def check_operator_shapes(
    state: Validator, link_shape: tuple[Dimension, ...], block_shape: tuple[Dimension, ...]
) -> None:
    """The two shapes are the axes that the split model adds to each attribute."""
    matrix_shape = ("states", "states")
    state.check_attributes(
        kraus_=Array("symbols", *link_shape, "operators", *matrix_shape, dtypes=COMPLEX128),
        initial_state_=Array(*block_shape, *matrix_shape, dtypes=COMPLEX128),
    )


def check_operators(state: Validator, operators: Operators) -> None:
    gram_matrices = compute_gram_matrices(operators.kraus, operators.links)
    error = np.abs(gram_matrices - np.eye(state.sizes["states"])).max()
    state.require(error <= TOLERANCE, "kraus_", "preserve the trace: sum K†K = I")
    rule = "be a density matrix: Hermitian, positive, of trace 1"
    state.require(is_density_matrix(operators.initial), "initial_state_", rule)


def check_ngram_model(state: Validator) -> None:
    state.check_attributes(symbols_=Labels("symbols"), tree_=_TREE, n_parameters_=Size("n-grams"))
    tree = state["tree_"]
    n_symbols = state.sizes["symbols"]
    n_nodes = state.sizes["nodes"]

    path = "tree_['contexts']"
    state.check_shape(path, tree["contexts"].shape, (n_nodes - 1,))
    state.require(_is_increasing(tree["contexts"]), path, "be strictly increasing")
    parents, codes = np.divmod(tree["contexts"], n_symbols + 2)
    is_tree = np.all((parents < np.arange(1, n_nodes)) & (codes != n_symbols))
    state.require(is_tree, path, "extend an earlier node by a symbol")

    path = "tree_['offsets']"
    offsets = tree["offsets"]
    n_ngrams = state.sizes["n-grams"]
    state.check_shape(path, offsets.shape, (n_nodes + 1,))
    is_partition = offsets[0] == 0 and offsets[-1] == n_ngrams and _is_increasing(offsets)
    state.require(is_partition, path, f"increase from 0 to {n_ngrams}")

    path = "tree_['followers']"
    nodes = np.arange(n_nodes).repeat(np.diff(offsets))
    state.require(tree["followers"].max() < n_symbols, path, f"be below symbols={n_symbols}")
    is_sorted = _is_increasing(nodes * n_symbols + tree["followers"])
    state.require(is_sorted, path, "be strictly increasing within each node")

    error = np.abs(np.bincount(nodes, tree["shares"]) + tree["backoffs"] - 1).max()
    state.require(error <= TOLERANCE, "tree_['shares']", "sum to 1 with each node's backoff")


def check_classifier(state: Validator, model_rule: Rule) -> None:
    state.check_attributes(
        classes_=Labels("classes"),
        class_prior_=Probabilities("classes"),
        estimators_=ListOf(model_rule, "classes"),
    )
    first, *others = state["estimators_"]
    for model in others:
        is_alike = type(model) is type(first) and model.symbols_.tolist() == first.symbols_.tolist()
        state.require(is_alike, "estimators_", "all have the same class and the same symbols_")


def _is_increasing(values: GenericArray) -> bool:
    return bool(np.all(values[1:] > values[:-1]))
