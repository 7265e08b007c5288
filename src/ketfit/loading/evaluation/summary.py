"""The table, notes and mean errors of all repeats of ``compare``."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ketfit.evaluation.comparison import Comparison
from ketfit.evaluation.scores import combine_repeats
from ketfit.loading.baselines import (
    MAX_FITTED_SAMPLES,
)
from ketfit.loading.evaluation.holdout import TEST_FRACTION
from ketfit.loading.evaluation.scoring import PreparedComparison, Repeat

# In nats. It replaces the relative margin where one bin holds nearly all samples.
_MIN_DIFFERENCE = 0.01


def average_errors(repeats: Sequence[Repeat]) -> dict[str, dict[str, float]]:
    """Return the statistics' errors for each row that has a model in every repeat."""
    errors: dict[str, dict[str, float]] = {}
    for name in repeats[0].probabilities:
        if all(name in repeat.probabilities for repeat in repeats):
            means: defaultdict[str, float] = defaultdict(float)
            for repeat in repeats:
                repeat_errors = repeat.split.compute_statistic_errors(repeat.probabilities[name])
                for statistic, error in repeat_errors.items():
                    means[statistic] += error / len(repeats)
            errors[name] = dict(means)
    return errors


def build_comparison(prepared: PreparedComparison, repeats: Sequence[Repeat]) -> Comparison:
    splits = [repeat.split for repeat in repeats]
    n_test = np.mean([split.test_weights.sum() for split in splits])
    n_samples = prepared.weights.sum()
    notes = [
        f"A row with shots is scored by the histogram of {prepared.shots:,} measurements of its "
        "circuit, which is what a device returns.",
        *prepared.notes,
    ]
    if prepared.groups is not None:
        n_copies = len(prepared.groups) - prepared.groups.max() - 1
        notes.append(f"{n_copies:,} row(s) are copies, and stay on the side of their original.")
    if n_outside := sum(split.n_test_outside for split in splits):
        notes.append(
            f"{100 * n_outside / (n_test * len(splits)):.2g}% of the held-out samples lie outside "
            "their split's grid, and have the same probability in every row."
        )
    if n_samples - n_test > MAX_FITTED_SAMPLES:
        notes.append(
            "The kernel density and the loaders use all training samples, and the other baselines "
            f"a random {MAX_FITTED_SAMPLES:,}."
        )
    notes += dict.fromkeys(note for repeat in repeats for note in repeat.notes)
    return Comparison(
        f"Scores on {n_test:,.0f} held-out samples of {n_samples:,.0f}, over {len(repeats)} "
        "split(s) (lower is better)",
        "log loss",
        combine_repeats([repeat.scores for repeat in repeats], overlap=TEST_FRACTION),
        notes=notes,
        quantum_part="entanglement",
        min_difference=_MIN_DIFFERENCE,
        # The folds cannot show the cost of an event that is too rare to be among them.
        min_standard_error=float(1 / n_test),
    )
