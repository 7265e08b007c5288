"""Quantum sequence models beside their classical baselines, on the same held-out data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import BaseEstimator

from ketfit._core.arrays import GenericArray, IntArray
from ketfit._core.progress import ProgressCallback, ignore_progress
from ketfit._core.rng import RandomState, create_rng, resolve_seed
from ketfit._core.validation import check_integer, check_number
from ketfit.evaluation.baselines import UserBaselines, check_user_baselines, select_baselines
from ketfit.evaluation.comparison import Comparison, ComparisonResult
from ketfit.evaluation.repeats import list_repeat_seeds
from ketfit.evaluation.scores import Score, combine_repeats
from ketfit.markov.baselines import (
    ABLATION_NAME,
    BASELINES,
    EQUAL_STATES_NAME,
    BaselineContext,
    ModelSpec,
)
from ketfit.markov.comparison_rows import ABLATIONS, Repeat, format_shot_name, get_iteration_limit
from ketfit.markov.core.encoding.encoder import Sequences, encode_sequences
from ketfit.markov.core.encoding.sequences import EncodedSequences
from ketfit.markov.estimators.base import SequenceModel
from ketfit.markov.estimators.quantum import HiddenQuantumMarkovModel
from ketfit.markov.estimators.split import SplitHiddenQuantumMarkovModel
from ketfit.markov.holdout import SequenceSplit, create_split, find_copies

_SPLIT_STREAM = 300
_MIN_SYMBOL_COUNT = 50
_MAX_SHOTS = 10**15
_DEFAULT_REPEATS = 3
# Of the number of symbols times the size of the alphabet, which the time of a fit grows with.
_MAX_REPEATED_SIZE = 200_000
# In bits. It replaces the relative margin on sequences that are nearly deterministic.
_MIN_DIFFERENCE = 0.005
_CURVE_SHOTS = (10, 30, 100, 300, 1000, 10_000, 100_000)


@dataclass(frozen=True, repr=False)
class SequenceComparison(ComparisonResult):
    """The result of :func:`compare`.

    Attributes
    ----------
    comparison : Comparison
        The quantum models against all baselines.
    models : dict
        Each row's model, fitted to the first repeat's training data and with its alphabet.
    symbols : array
        The alphabet of all the data.
    equal_memory : Comparison or None
        The quantum model with shots against only the HMMs that have as many states.
    repeats : sequence
        Each repeat's ``split`` and ``models``.
    """

    comparison: Comparison
    models: dict[str, SequenceModel]
    symbols: GenericArray
    equal_memory: Comparison | None = None
    repeats: Sequence[Repeat] = ()

    def compute_shot_curves(self) -> dict[str, dict[int, float]]:
        """Return each quantum model's bits per symbol at several numbers of shots."""

        def compute_score(name: str, shots: int) -> float:
            return float(np.mean([r.compute_shot_bits(name, shots).mean() for r in self.repeats]))

        return {
            name: {shots: compute_score(name, shots) for shots in _CURVE_SHOTS}
            for name in ABLATIONS
        }


@dataclass(frozen=True)
class PreparedComparison:
    """The encoded data, with ``groups`` that copies share, and the unfitted models."""

    data: EncodedSequences
    symbols: GenericArray
    groups: IntArray
    test_size: float
    quantum: HiddenQuantumMarkovModel
    split_quantum: SplitHiddenQuantumMarkovModel
    user_baselines: Mapping[str, BaseEstimator]
    seeds: Sequence[int]

    def create_split(self, seed: int) -> SequenceSplit:
        rng = create_rng(seed, _SPLIT_STREAM)
        return create_split(self.data, self.symbols, self.groups, self.test_size, rng)

    def create_baseline_specs(self, n_symbols: int) -> dict[str, ModelSpec]:
        context = BaselineContext(
            n_symbols=n_symbols,
            n_states=self.quantum.n_states,
            n_split_states=self.split_quantum.n_states * self.split_quantum.n_substates,
            n_quantum_parameters=self.quantum.count_parameters(n_symbols),
            n_split_parameters=self.split_quantum.count_parameters(n_symbols),
            n_jobs=self.quantum.n_jobs,
        )
        return {entry.name: entry.create(context) for entry in select_baselines(BASELINES, context)}


def prepare_comparison(
    sequences: Sequences,
    n_states: int,
    n_kraus: int,
    n_substates: int,
    *,
    tokens: str | None,
    test_size: float,
    shots: int,
    baselines: UserBaselines,
    repeats: int | None,
    n_jobs: int | None,
    random_state: RandomState,
) -> PreparedComparison:
    """Validate the arguments of :func:`compare`, and its first split. No row is fitted."""
    test_size = check_number("test_size", test_size, 0.01, 0.9)
    shots = check_integer("shots", shots, maximum=_MAX_SHOTS)
    quantum = HiddenQuantumMarkovModel(n_states, n_kraus, tokens=tokens, n_jobs=n_jobs)
    split = SplitHiddenQuantumMarkovModel(n_states, n_substates, n_kraus, n_jobs=n_jobs)
    quantum.validate_parameters()
    split.validate_parameters()
    names = [*ABLATIONS, *(format_shot_name(name, shots) for name in ABLATIONS)]
    names += [entry.name for entry in BASELINES]
    user_baselines = check_user_baselines(baselines, names, ["log_probabilities"])
    data, symbols = encode_sequences(sequences, tokens)
    _check_comparable(data, symbols)
    is_large = data.n_observed * len(symbols) > _MAX_REPEATED_SIZE
    seeds = list_repeat_seeds(
        resolve_seed(random_state), repeats, 1 if is_large else _DEFAULT_REPEATS
    )
    prepared = PreparedComparison(
        data, symbols, find_copies(data), test_size, quantum, split, user_baselines, seeds
    )
    prepared.create_split(seeds[0])
    return prepared


def compare(
    sequences: Sequences,
    n_states: int = 2,
    n_kraus: int = 1,
    n_substates: int = 3,
    *,
    tokens: str | None = None,
    test_size: float = 0.2,
    shots: int = 1000,
    baselines: UserBaselines = (),
    repeats: int | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    progress: ProgressCallback = ignore_progress,
) -> SequenceComparison:
    """Score the quantum and split models, HMMs and an n-gram model, in held-out bits per symbol.

    One HMM matches the quantum model's states, one its parameters, and one the split model's
    parameters. Two edge-emitting HMMs are the quantum models without coherence. The n-gram's order
    is selected within the training data.

    Parameters
    ----------
    test_size : float
        The fraction of the symbols that is held out.
    shots : int
        The verdict rests on next-symbol probabilities that are each estimated from this many
        noiseless measurements of one step on the filtered state.
    baselines : list of estimators, or a mapping from names to them
        Further rows. Each has ``fit`` and ``log_probabilities``, as ketfit's sequence models do.
        Both receive lists of labels, with None for a missing step.
    repeats : int or None
        The number of seeds, each with a new split if entire sequences are held out. None is 3, or
        1 if the number of symbols times the size of the alphabet exceeds 200,000.
    n_states, n_kraus, n_substates, tokens, n_jobs, random_state
        As for ``SplitHiddenQuantumMarkovModel``.
    """
    prepared = prepare_comparison(
        sequences,
        n_states,
        n_kraus,
        n_substates,
        tokens=tokens,
        test_size=test_size,
        shots=shots,
        baselines=baselines,
        repeats=repeats,
        n_jobs=n_jobs,
        random_state=random_state,
    )
    results = [Repeat(seed, prepared.create_split(seed)) for seed in prepared.seeds]
    quantum_specs = [ModelSpec(prepared.quantum), ModelSpec(prepared.split_quantum)]
    for repeat_index, repeat in enumerate(results):
        baseline_specs = prepared.create_baseline_specs(len(repeat.split.symbols))
        specs = dict(zip(ABLATIONS, quantum_specs, strict=True)) | baseline_specs
        specs |= prepared.user_baselines
        for index, (name, spec) in enumerate(specs.items(), repeat_index * len(specs)):
            progress(f"Fitting: {name}", index, len(results) * len(specs))
            if name in ABLATIONS:
                repeat.add_quantum_model(name, spec, tokens, shots)
            else:
                repeat.add_baseline(name, spec, tokens)
    comparison = _build_comparison(prepared, results, shots)
    equal_memory = _compare_equal_memory(comparison, n_states, shots)
    return SequenceComparison(
        comparison, results[0].models, prepared.symbols, equal_memory, results
    )


def _check_comparable(data: EncodedSequences, symbols: GenericArray) -> None:
    if data.n_observed < _MIN_SYMBOL_COUNT:
        raise ValueError(
            f"A comparison needs at least {_MIN_SYMBOL_COUNT} symbols, got {data.n_observed}."
        )
    if len(symbols) == 1:
        raise ValueError(
            f"Every symbol is {symbols.tolist()[0]!r}, so there is nothing to predict."
        )


def _build_comparison(
    prepared: PreparedComparison, repeats: Sequence[Repeat], shots: int
) -> Comparison:
    overlap = prepared.test_size if repeats[0].split.is_by_sequence else 1
    scores = list(map(_round_seconds, combine_repeats([r.scores for r in repeats], overlap)))
    notes = [
        *_describe_splits(prepared, [repeat.split for repeat in repeats]),
        f"A row with shots estimates each next-symbol probability from {shots:,} noiseless "
        "measurements of one step on the filtered state.",
        *_describe_selections(prepared, repeats),
        *dict.fromkeys(note for repeat in repeats for note in repeat.notes),
    ]
    uniform_bits = math.log2(len(prepared.symbols))
    if min(score.value for score in scores if score.quantum) >= uniform_bits:
        notes.append("Neither quantum model predicts better than the uniform distribution.")
    return Comparison(
        f"Held-out cost of the next symbol, over {len(repeats)} seed(s) "
        f"(uniform: {uniform_bits:.4g} bits)",
        "bits a symbol",
        scores,
        notes=notes,
        quantum_part="coherence",
        min_difference=_MIN_DIFFERENCE,
        # The folds cannot show the cost of an event that is too rare to be among them.
        min_standard_error=1 / len(repeats[0].split.folds),
    )


def _round_seconds(score: Score) -> Score:
    seconds = {key: round(float(score.details[key] or 0), 2) for key in score.timing_keys}
    return replace(score, details={**score.details, **seconds})


def _compare_equal_memory(comparison: Comparison, n_states: int, shots: int) -> Comparison | None:
    names = (format_shot_name("quantum", shots), EQUAL_STATES_NAME, ABLATION_NAME)
    scores = [replace(score, ablation=None) for score in comparison.scores if score.model in names]
    if len(scores) == 1:
        return None
    title = f"At equal memory, against only the HMMs with {n_states} state(s)"
    return replace(comparison, title=title, scores=scores, notes=())


def _describe_selections(prepared: PreparedComparison, repeats: Sequence[Repeat]) -> list[str]:
    notes = []
    for name, spec in prepared.create_baseline_specs(len(prepared.symbols)).items():
        models = [repeat.models[name] for repeat in repeats if name in repeat.models]
        for parameter in spec.size_grid if models else ():
            values = sorted({getattr(model, parameter) for model in models})
            notes.append(
                f"The {name}'s {parameter}, {' or '.join(map(str, values))}, was chosen within "
                "the training data."
            )
    return notes


def _describe_splits(prepared: PreparedComparison, splits: Sequence[SequenceSplit]) -> list[str]:
    data = prepared.data
    split = splits[0]
    if split.is_by_sequence:
        held_out = f"{len(split.test.lengths):,} complete sequence(s)"
    else:
        held_out = "the end of each sequence"
    n_missing = len(data.codes) - data.n_observed
    missing = f", with {n_missing:,} gap(s)" if n_missing else ""
    notes = [
        f"{data.n_observed:,} symbols ({data.n_symbols:,} distinct) in {len(data.lengths):,} "
        f"sequence(s){missing}. Held out: {held_out}, {len(split.folds):,} symbols."
    ]
    if n_copies := len(prepared.groups) - prepared.groups.max() - 1:
        notes.append(f"{n_copies:,} sequence(s) are copies, and are split as their original is.")
    if n_unknown := max(np.count_nonzero(~other.known_mask) for other in splits):
        notes.append(
            f"Up to {n_unknown:,} held-out symbol(s) of a split are absent from its training data, "
            "and cost the same in every row."
        )
    if (n_iterations := get_iteration_limit(split)) < prepared.quantum.max_iter:
        notes.append(
            f"Budget: the quantum models and the HMMs each restart on a subsample, and then take "
            f"at most {n_iterations} iterations on all the training symbols."
        )
    return notes
